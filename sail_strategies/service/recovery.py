"""Finds the newest checkpoint of a service directory that can be loaded."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..auto_pipeline import SAILAutoPipeline
from ..display.text import describe_event
from ..distributed.pipeline import close_model, load_any_model
from ..storage.persistent import ModelFileError
from ..storage.versions import VersionStore
from .quarantine import QUARANTINE_DIRECTORY, Quarantine
from .served_model import get_service_record

CHECKPOINT_FILE = "model.sail"
PREVIOUS_CHECKPOINT_FILE = "previous.sail"


class LoadedCheckpoint(NamedTuple):
    """A model, and how it was found.

    Attributes
    ----------
    is_fallback : bool
        Whether it stands in for a `model.sail` that could not be loaded.
    is_complete : bool
        Whether the journal still has every request since.
    """

    model: SAILAutoPipeline
    is_fallback: bool
    is_complete: bool


def load_checkpoint(
    directory: Path, trimmed_position: int, quarantine: Quarantine, ray_address: str | None
) -> LoadedCheckpoint | None:
    """Load `model.sail`, or else its retained copy, the previous checkpoint or an older version.

    Parameters
    ----------
    directory : Path
        The directory of a service or a run.
    trimmed_position : int
        The position up to which the journal's entries have been deleted.
    quarantine : Quarantine
        Receives a damaged `model.sail`.
    ray_address : str or None
        The cluster for a partitioned model.

    Returns
    -------
    LoadedCheckpoint or None
        None if the directory has no checkpoint.

    Raises
    ------
    ModelFileError
        If none can be loaded. Also if an intact one cannot be, as when a module is missing, and the next one
        would lose requests.
    """
    errors: dict[Path, ModelFileError] = {}
    for path in _list_checkpoints(directory):
        try:
            model = load_any_model(path, ray_address)
        except ModelFileError as error:
            errors[path] = error
            continue
        for event in model.events[-1:]:
            if event.kind == "recovered":
                quarantine.add_note(f"{path.name}: {describe_event(event)}")
        if path == directory / CHECKPOINT_FILE:
            return LoadedCheckpoint(model, is_fallback=False, is_complete=True)
        is_complete = get_service_record(model).get("position", -1) >= trimmed_position
        if not is_complete and not all(map(_is_damaged, errors)):
            break
        cause = "is missing."
        if directory / CHECKPOINT_FILE in errors:
            quarantine.store_copy(directory / CHECKPOINT_FILE)
            cause = f"cannot be loaded, and a copy of it is in {QUARANTINE_DIRECTORY}/."
        consequence = (
            "The journal covers all requests since." if is_complete else "Later requests may be lost."
        )
        quarantine.add_note(
            f"{CHECKPOINT_FILE} {cause} The service has started from {path.relative_to(directory)}. "
            f"{consequence}"
        )
        return LoadedCheckpoint(model, is_fallback=True, is_complete=is_complete)
    if errors:
        raise next(iter(errors.values()))
    return None


def repair_descriptions(versions: VersionStore, ray_address: str | None) -> None:
    """Describe again each retained version whose description is missing or damaged."""
    for version in versions.list_undescribed_numbers():
        with suppress(ModelFileError, OSError):
            model = load_any_model(versions.get_model_path(version), ray_address)
            versions.write_description(version, model)
            close_model(model)


def _list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoints in `directory`, in the order in which they are tried."""
    versions = VersionStore(directory)
    version_paths = [versions.get_model_path(version) for version in reversed(versions.list_numbers())]
    newest_paths = [directory / CHECKPOINT_FILE, *version_paths[:1], directory / PREVIOUS_CHECKPOINT_FILE]
    return [path for path in newest_paths + version_paths[1:] if path.exists()]


def _is_damaged(path: Path) -> bool:
    """Return whether the checksums of the saved model at `path` fail."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is not None
    except Exception:  # Damaged zip headers raise many exception types.
        return True
