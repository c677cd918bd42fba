"""The saved-model file: a zip of `manifest.json`, `state.json`, `arrays.zst` and `pickles/`."""

import json
import os
import platform
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from .codec import Decoder, Encoded, LoadFailure, Owners, PlainDecoder, encode_graph
from .files import FilePath, open_atomic
from .migrations import format1
from .migrations.steps import migrate_components, needs_migration
from .persistent import FORMAT_VERSION, ModelFileError

FORMAT_NAME = "sail-strategies model"
LIBRARIES = ("sail-strategies", "river", "scikit-learn", "lightgbm", "numpy", "scipy", "pandas")
"""The distributions whose versions the manifest records."""

PARTITION_INDEX_FILE = "partitions.index"
"""The entry that a saved `PartitionedPipeline` has in place of a manifest."""

File = FilePath | IO[bytes]


@dataclass(frozen=True)
class Archive:
    """A file that has been read.

    Attributes
    ----------
    manifest : dict
        The content of `manifest.json`.
    content : dict
        The objects that were passed to `write_archive`.
    lost : list of LoadFailure
        The pickles that could not be loaded.
    """

    manifest: dict[str, Any]
    content: dict[str, Any]
    failures: list[LoadFailure]


@cache
def get_library_versions() -> dict[str, str]:
    """Return the installed version of Python and of each of `LIBRARIES`."""
    return {"python": platform.python_version(), **{name: metadata.version(name) for name in LIBRARIES}}


def find_changed_libraries(manifest: dict[str, Any]) -> dict[str, str]:
    """Return a message for each library whose installed minor version is not the one in `manifest`."""
    messages = {}
    for name, version in get_library_versions().items():
        saved_version = manifest["versions"].get(name, version)
        if name != "sail-strategies" and saved_version.split(".")[:2] != version.split(".")[:2]:
            messages[name] = f"It was saved under {name} {saved_version}, and {version} is installed."
    return messages


def write_archive(path: File, content: dict[str, Any]) -> None:
    """Save `content` to an open binary file, or atomically to an owner-only file at `path`."""
    if not isinstance(path, str | os.PathLike):
        _write_zip(path, encode_graph(content))
        return
    if Path(path).is_dir():
        raise IsADirectoryError(f"path must be a file, such as 'model.sail'; got the directory {path}.")
    with open_atomic(path, private=True) as file:
        _write_zip(file, encode_graph(content))


def read_archive(path: File, should_discard: Callable[[Owners], bool] | None = None) -> Archive:
    """Read a file of this format or an older one.

    Parameters
    ----------
    path : path or binary file
        What `write_archive` wrote.
    should_discard : callable, optional
        Given the components that contain an estimator, returns whether to build it unfitted instead of
        unpickling it.

    Raises
    ------
    ModelFileError
        If the file is damaged, is not a saved model, is newer than this release, or needs missing code.
    """
    try:
        with zipfile.ZipFile(path) as zip_file:
            if PARTITION_INDEX_FILE in zip_file.namelist():
                raise ModelFileError(f"{path} holds partitions. Open it with PartitionedPipeline.load_model.")
            manifest = json.loads(zip_file.read("manifest.json"))
            _check_manifest(path, manifest)
            changed_libraries = find_changed_libraries(manifest)
            encoded = _read_zip(zip_file, manifest)
    except (ModelFileError, FileNotFoundError, IsADirectoryError, PermissionError, MemoryError):
        raise
    except Exception as error:  # Damaged zip headers raise many exception types.
        message = f"{path} is not a saved model, or it is truncated or damaged: {error}"
        raise ModelFileError(message) from error
    try:
        encoded = _migrate_to_current_format(encoded, manifest["format_version"])
        decoder = Decoder(encoded, changed_libraries, manifest["format_version"], should_discard)
        content = decoder.decode(encoded.tree)
    except Exception as error:  # A pickle or a recipe can raise any exception.
        needs_code = isinstance(error, ImportError | AttributeError)
        problem = "needs code that cannot be imported here" if needs_code else "cannot be opened"
        message = f"{path} {problem}: {str(error).rstrip('.')}."
        raise ModelFileError(" ".join([message, *changed_libraries.values()])) from error
    return Archive(manifest, content, decoder.failures)


def _write_zip(file: IO[bytes], encoded: Encoded) -> None:
    manifest = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "versions": get_library_versions(),
        "components": encoded.versions,
        "arrays": len(encoded.arrays),
    }
    # Deflating the arrays would take ten times as long as the rest of the save, so they use zstd.
    compressed_arrays = pa.BufferOutputStream()
    with pa.CompressedOutputStream(compressed_arrays, "zstd") as stream:
        for array in encoded.arrays:
            np.lib.format.write_array(stream, array, allow_pickle=False)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file:
        zip_file.writestr("manifest.json", json.dumps(manifest, indent=2))
        zip_file.writestr("state.json", json.dumps(encoded.tree, separators=(",", ":")))
        zip_file.writestr("arrays.zst", memoryview(compressed_arrays.getvalue()), zipfile.ZIP_STORED)
        for name, content in encoded.files.items():
            zip_file.writestr(name, content)


def _read_zip(zip_file: zipfile.ZipFile, manifest: dict[str, Any]) -> Encoded:
    files = {name: zip_file.read(name) for name in zip_file.namelist()}
    encoded = Encoded(json.loads(files["state.json"]), files=files)
    if manifest["format_version"] > 1:  # Format 1 has one member for each array, and no component versions.
        stream = pa.CompressedInputStream(pa.BufferReader(files.pop("arrays.zst")), "zstd")
        encoded.arrays = [np.lib.format.read_array(stream) for _ in range(manifest["arrays"])]
        encoded.versions = manifest["components"]
    return encoded


def _check_manifest(path: File, manifest: Any) -> None:
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT_NAME:
        raise ModelFileError(f"{path} is not a saved model: its manifest.json has no format={FORMAT_NAME!r}.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format {manifest['format_version']}, which is newer than this release reads "
            f"(format {FORMAT_VERSION}). Upgrade sail-strategies."
        )


def _migrate_to_current_format(encoded: Encoded, format_version: int) -> Encoded:
    """Upgrade the components in the tree. Those inside pickles are upgraded when they are unpickled."""
    if format_version == 1:
        encoded = encode_graph(format1.convert_file(encoded))
    if not needs_migration(encoded.versions):
        return encoded
    decoder = PlainDecoder(encoded)
    content = decoder.decode(encoded.tree)
    migrate_components(decoder.components)
    return encode_graph(content)
