"""Writes a service's checkpoints, and trims its journal."""

import logging
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from ..storage.files import copy_atomic
from ..storage.versions import VersionStore, schedule_next_checkpoint
from .errors import RequestError, describe_error
from .journaled_model import JournaledModel
from .recovery import CHECKPOINT_FILE, PREVIOUS_CHECKPOINT_FILE
from .served_model import ServedModel

MAX_UNSAVED_BYTES = 2**24
"""A checkpoint is due when the requests since the last one reach this size, which bounds a replay."""

logger = logging.getLogger("sail_strategies")


class CheckpointWriter:
    """Maintains `model.sail`, `previous.sail` and `versions/`. Only the learning thread may write.

    The journal is kept back to `previous.sail`, so the loss of `model.sail` loses no request.

    Parameters
    ----------
    directory : Path
        The directory of the service.
    state : JournaledModel
        The model to save.
    saved_position, saved_version : int
        The journal position and the model version that `model.sail` holds.
    interval_seconds : float
        The time between checkpoints.

    Attributes
    ----------
    retained_versions : list of Version
        The versions that a rollback can go to.
    error : str or None
        Why the latest save failed, if it did.
    """

    def __init__(
        self,
        directory: Path,
        state: JournaledModel,
        saved_position: int,
        saved_version: int,
        interval_seconds: float,
    ) -> None:
        self._checkpoint_path = directory / CHECKPOINT_FILE
        self._previous_path = directory / PREVIOUS_CHECKPOINT_FILE
        self._state = state
        self._interval_seconds = interval_seconds
        self._due_time = time.monotonic() + interval_seconds
        self._saved_position = saved_position
        self._saved_bytes = 0
        self._versions = VersionStore(directory)
        self.saved_version = saved_version
        self.retained_versions = self._versions.list_versions()
        self.error: str | None = None

    @property
    def is_due(self) -> bool:
        journal = self._state.journal
        if journal.position == self._saved_position:
            return False
        is_journal_large = journal.appended_bytes - self._saved_bytes >= MAX_UNSAVED_BYTES
        return (is_journal_large and not self.error) or time.monotonic() >= self._due_time

    def save_changes(self) -> None:
        """Write a checkpoint if anything has changed since the last one, or raise `RequestError`."""
        start_time = time.monotonic()
        try:
            with self._state.lock_for_writing() as position:
                if position != self._saved_position or self.error:
                    self._write_checkpoint(self._state.served, position, continues_journal=True)
        finally:
            self._due_time = schedule_next_checkpoint(start_time, self._interval_seconds)

    def try_save_changes(self) -> None:
        """As `save_changes`, but only log the first failure. The journal still has every request."""
        was_failing = self.error is not None
        try:
            self.save_changes()
        except RequestError as error:
            if not was_failing:
                logger.error("%s", error)

    def save_baseline(self, served: ServedModel, position: int) -> None:
        """Save a model that replaying the journal would not reproduce, such as after a rollback.

        It becomes the previous checkpoint too. `position` is the last journal entry that it accounts for.
        """
        self._write_checkpoint(served, position, continues_journal=False)

    def _write_checkpoint(self, served: ServedModel, position: int, continues_journal: bool) -> None:
        """Each file is synced with its directory before the journal loses the entries that it holds."""
        appended_bytes = self._state.journal.appended_bytes
        previous_position = None
        if continues_journal:
            with suppress(OSError):  # The older `previous.sail` then stays, and so does the journal.
                copy_atomic(self._checkpoint_path, self._previous_path)
                previous_position = self._saved_position
        try:
            served.save_checkpoint(self._checkpoint_path, position)
        except Exception as error:  # Pickling a user's estimator can raise any exception.
            self.error = describe_error(error)
            detail = f"The checkpoint cannot be saved: {self.error}"
            raise RequestError(HTTPStatus.INSUFFICIENT_STORAGE, detail) from error
        self.saved_version = served.version
        self._saved_position = position
        self._saved_bytes = appended_bytes
        try:
            if not continues_journal:
                copy_atomic(self._checkpoint_path, self._previous_path)
                previous_position = position
            if previous_position is not None:
                self._state.journal.trim_entries(previous_position)
            self._versions.add_version(self._checkpoint_path, served.version, served.model)
            self.error = None
        except OSError as error:  # `model.sail` has been written, so the save has taken effect.
            self.error = describe_error(error)
        self.retained_versions = self._versions.list_versions()
