"""Resolve a path, a directory, a glob pattern or a list of them to files, and read these as one table."""

import glob
import os
import re
import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..data.values.column_names import normalize_name
from .blocks import BadLineHandler, Block, ReadContext, align_to_batches
from .errors import InputError
from .footers import reject_footers
from .opening import STANDARD_INPUT, read_file_blocks

PathLike = str | os.PathLike[str]
Source = PathLike | Sequence[PathLike]
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@runtime_checkable
class MessageSource(Protocol):
    """A live input that is not a file, such as a topic. It decides where its batches end."""

    name: str

    def read_blocks(self, context: ReadContext) -> Generator[Block]: ...


def is_live(source: Source) -> bool:
    """Return whether reading `source` may have to wait for a writer, as reading a pipe does."""
    paths = list_paths(source)
    if paths == [STANDARD_INPUT]:
        return not sys.stdin.seekable()
    return len(paths) == 1 and not (_names_several_files(paths[0]) or Path(paths[0]).is_file())


def list_paths(source: Source) -> list[str]:
    """Return the paths of `source` as they were given."""
    paths = [source] if isinstance(source, str | os.PathLike) else source
    return [os.fspath(path) for path in paths]


def list_files(source: Source) -> list[str]:
    """Return the files of `source`. Those of a directory or a glob pattern are sorted by name."""
    files: list[str] = []
    for path in list_paths(source):
        matches = _expand_glob(path) if _is_glob(path) else [path]
        found = [file for match in matches for file in _list_directory(match)]
        if not found:
            raise InputError(f"{path} matches no file." if _is_glob(path) else f"{path} holds no file.")
        files += sorted(found, key=_make_sort_key)
    if not files:
        raise InputError("the list of files is empty.")
    return list(dict.fromkeys(files))


def _is_glob(path: str) -> bool:
    return re.search(r"[*?[]", path) is not None and not Path(path).exists()


def _expand_glob(pattern: str) -> list[str]:
    """Return the matches, apart from metadata such as _SUCCESS."""
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207
    return [match for match in matches if not Path(match).name.startswith("_")]


def _names_several_files(path: str) -> bool:
    return _is_glob(path) or Path(path).is_dir()


def _list_directory(path: str) -> list[str]:
    """Return the files under `path`, or `path` itself if it is no directory."""
    if path == STANDARD_INPUT or not Path(path).is_dir():
        return [path]
    from pyarrow import dataset  # It is slow to import.

    # Arrow skips names that start with "." or "_". Given a schema, it opens no file.
    return dataset.dataset(Path(path), schema=pa.schema([])).files


def _make_sort_key(path: str) -> list[Any]:
    """Order numbers by value, so that part-2 precedes part-10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", os.path.normpath(path))]


def read_blocks(source: Source, context: ReadContext) -> Generator[Block]:
    """Yield the rows of all files of `source`, one file after another."""
    paths = list_paths(source)
    if len(paths) == 1 and not _names_several_files(paths[0]):
        yield from reject_footers(read_file_blocks(paths[0], context), context)
        return
    files = list_files(source)
    root = os.path.commonpath([_get_base_directory(path) for path in paths])
    names = tuple(os.path.relpath(file, root) for file in files)
    blocks = (
        block for index, file in enumerate(files) for block in _read_member(file, index, names, context)
    )
    yield from align_to_batches(blocks, context.batch_size)


def _get_base_directory(path: str) -> Path:
    """Return the directory that holds all files of `path`. Partition keys are read below it."""
    if Path(path).is_dir():
        return Path(path).absolute()
    fixed_prefix = re.split(r"[*?[]", path)[0] if _is_glob(path) else path
    return Path(f"{fixed_prefix}_").absolute().parent


def _read_member(file: str, index: int, names: tuple[str, ...], context: ReadContext) -> Iterator[Block]:
    """Read `file`, which is number `index` of `names`, and add the partition keys of its directories."""
    name = names[index]
    partition = _parse_partition_keys(name)
    if context.on_bad_line:
        context = replace(context, on_bad_line=partial(_report_bad_line, context.on_bad_line, name))
    try:
        for block in reject_footers(read_file_blocks(file, context), context):
            keys = {key: pa.repeat(value, block.row_count) for key, value in partition.items()}
            columns = block.columns | {key: cells for key, cells in keys.items() if key not in block.columns}
            _check_key_column(list(columns), block, context)
            file_indices = np.full(block.row_count, index)
            yield replace(block, columns=columns, file_names=names, file_indices=file_indices)
    except InputError as error:
        raise InputError(f"in {name}, {error}", error.line, error.column) from error


def _parse_partition_keys(relative_path: str) -> dict[str, pa.Scalar]:
    """Return the values of Hive-style directories, such as shop=A/year=2024."""
    pairs = [part.split("=", 1) for part in Path(relative_path).parent.parts if "=" in part]
    return {
        unquote(key): pa.scalar(None if text == HIVE_NULL else unquote(text), pa.string())
        for key, text in pairs
    }


def _report_bad_line(handler: BadLineHandler, file_name: str, line: int, cause: str, content: Any) -> None:
    handler(line, f"in {file_name}, {cause}", content)


def _check_key_column(names: list[str], block: Block, context: ReadContext) -> None:
    """Refuse a file without the target, which is probably not part of the table."""
    target = context.options.target and context.find_key_name(names)
    if target and block.syntax != "json" and normalize_name(target) not in map(normalize_name, names):
        raise InputError(
            f"there is no column {target!r}. If the file is not part of the table, select the others with a "
            "pattern such as '*.csv'."
        )
