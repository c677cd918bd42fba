"""Atomic, durable and owner-only file writes."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

FilePath = str | os.PathLike[str]

DIRECTORY_SYNC_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EACCES)
"""Some network file systems cannot sync a directory. Windows, or a write-only mode, refuses to open one."""


def open_owner_only(path: str, flags: int) -> int:
    """Open `path` with `flags`, and create it with mode 0o600. It is an `opener` for the built-in `open`."""
    return os.open(path, flags, 0o600)


@contextmanager
def open_atomic(path: FilePath, *, text: bool = False, private: bool = False) -> Iterator[IO[Any]]:
    """Yield a temporary file that replaces `path` when the block ends without an error.

    After a crash, `path` holds either the old content or the new. When the block has ended, the new content
    survives a power loss. A pipe or a device is written to directly.

    Parameters
    ----------
    path : path
        The file to replace or create. Missing parent directories are created.
    text : bool
        Whether to write UTF-8 text, without newline translation, instead of bytes.
    private : bool
        Whether only the owner may read the file. Otherwise it keeps the permissions of the old file.
    """
    mode = "t" if text else "b"
    options: dict[str, Any] = {"encoding": "utf-8", "newline": ""} if text else {}
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open(f"w{mode}", **options) as file:
            yield file
        return
    target = Path(path).resolve()
    create_directory(target.parent)
    temporary_path = target.with_name(f".{target.name}.{secrets.token_hex(6)}.part")
    with open(temporary_path, f"x{mode}", opener=open_owner_only if private else None, **options) as file:
        try:
            if target.exists() and not private:
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    sync_directory(target.parent)


def copy_atomic(source: Path, target: Path) -> None:
    """Replace `target` with an owner-only copy of `source`, so that damage to one spares the other."""
    with source.open("rb") as source_file, open_atomic(target, private=True) as target_file:
        shutil.copyfileobj(source_file, target_file)


def create_directory(directory: Path, mode: int = 0o777) -> None:
    """Create `directory` with `mode`, and any missing parents, so that they survive a power loss."""
    missing_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(mode, parents=True, exist_ok=True)
    for created_directory in missing_directories:
        sync_directory(created_directory.parent)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk. Until then, a power loss can undo a rename in it."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in DIRECTORY_SYNC_UNSUPPORTED:
            raise
