"""A saved partitioned model: an ordinary model file for each partition, and an index that names them.

They lie in a directory, or in one zip file, which the commands use as a checkpoint.
"""

import io
import os
import secrets
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..data.schema import Schema
from ..engine import Settings
from ..events import EventLog
from ..features.entities import EntityKey
from ..storage.archive import PARTITION_INDEX_FILE, File, read_archive, write_archive
from ..storage.files import FilePath, copy_atomic, open_atomic
from ..storage.persistent import ModelFileError
from .layout import StreamLayout

MODEL_FILE_PATTERN = "partition-*-" + "[0-9a-f]" * 12 + ".sail"
SINGLE_FILE_SUFFIX = ".sail"


@dataclass(frozen=True)
class Snapshot:
    """A partitioned model between two calls.

    Attributes
    ----------
    row_spans : list of ndarray
        The spans of each partition's `RowNumbering`.
    extras : dict
        What was passed to `save_model`.
    model_paths : list of Path
        A file for each partition, in order.

    The other fields are those of `PartitionedState`.
    """

    settings: Settings
    partition_key: EntityKey
    layout: StreamLayout | None
    schema: Schema | None
    event_log: EventLog
    version: int
    row_spans: list[np.ndarray]
    extras: dict[str, Any]
    model_paths: list[Path]


def write_snapshot(path: File, snapshot: Snapshot) -> None:
    """Write one file if `path` is an open file or ends in ".sail", and otherwise a directory."""
    suffix = secrets.token_hex(6)
    names = [f"partition-{partition}-{suffix}.sail" for partition in range(len(snapshot.model_paths))]
    index = vars(snapshot) | {"layout": snapshot.layout and vars(snapshot.layout), "model_paths": names}
    sources = dict(zip(names, snapshot.model_paths, strict=True))
    if not isinstance(path, str | os.PathLike):
        _write_zip(path, index, sources)
    elif Path(path).suffix == SINGLE_FILE_SUFFIX and not Path(path).is_dir():
        with open_atomic(path, private=True) as file:
            _write_zip(file, index, sources)
    else:
        _write_directory(Path(path), index, sources)


@contextmanager
def open_snapshot(path: File) -> Iterator[Snapshot]:
    """Yield the snapshot at `path`, whose model files exist within the block. Raises `ModelFileError`."""
    with ExitStack() as stack:
        if isinstance(path, str | os.PathLike) and Path(path).is_dir():
            directory = Path(path)
        else:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sail-snapshot-")))
            _extract_zip(path, directory)
        if not (directory / PARTITION_INDEX_FILE).is_file():
            raise ModelFileError(
                f"{path} is not a saved PartitionedPipeline: it has no {PARTITION_INDEX_FILE}."
            )
        index = read_archive(directory / PARTITION_INDEX_FILE).content
        model_paths = [directory / name for name in index["model_paths"]]
        for model_path in model_paths:
            if not model_path.is_file():
                raise ModelFileError(f"{path} is incomplete: {model_path.name} is missing.")
        layout = index["layout"] and StreamLayout(**index["layout"])
        yield replace(Snapshot(**index), layout=layout, model_paths=model_paths)


def is_snapshot(path: FilePath) -> bool:
    """Return whether `path` holds a partitioned model. A file that cannot be read does not."""
    if Path(path).is_dir():
        return Path(path, PARTITION_INDEX_FILE).is_file()
    # Damaged zip headers raise many exception types.
    with suppress(Exception), zipfile.ZipFile(path) as zip_file:
        return PARTITION_INDEX_FILE in zip_file.namelist()
    return False


def _write_directory(directory: Path, index: dict[str, Any], sources: dict[str, Path]) -> None:
    """Copy the model files under new names, and then replace the index. A crash leaves the old snapshot."""
    for name, source in sources.items():
        copy_atomic(source, directory / name)
    write_archive(directory / PARTITION_INDEX_FILE, index)
    for path in directory.glob(MODEL_FILE_PATTERN):
        if path.name not in sources:
            path.unlink()


def _write_zip(file: IO[bytes], index: dict[str, Any], sources: dict[str, Path]) -> None:
    index_file = io.BytesIO()
    write_archive(index_file, index)
    with zipfile.ZipFile(file, "w") as zip_file:
        zip_file.writestr(PARTITION_INDEX_FILE, index_file.getvalue())
        for name, source in sources.items():
            zip_file.write(source, name)


def _extract_zip(path: File, directory: Path) -> None:
    try:
        with zipfile.ZipFile(path) as zip_file:
            zip_file.extractall(directory)
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # Damaged zip headers raise many exception types.
        raise ModelFileError(
            f"{path} is not a saved model, or it is truncated or damaged: {error}"
        ) from error
