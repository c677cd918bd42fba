"""Keeps the files and the requests that recovery has had to remove."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from ..storage.files import copy_atomic, create_directory, open_atomic

QUARANTINE_DIRECTORY = "quarantine"
MAX_QUARANTINED_FILES = 20
"""Beyond this number, the oldest files are deleted."""

logger = logging.getLogger("sail_strategies")


class Quarantine:
    """The directory `quarantine/` of a service. A full disk loses the copy, and does not stop recovery.

    Parameters
    ----------
    service_directory : Path
        The directory of the service.

    Attributes
    ----------
    notes : list of str
        The latest messages about recovery.
    """

    def __init__(self, service_directory: Path) -> None:
        self._directory = service_directory / QUARANTINE_DIRECTORY
        self.notes: list[str] = []

    def add_note(self, note: str) -> None:
        logger.warning("%s", note)
        self.notes = [*self.notes, note][-MAX_QUARANTINED_FILES:]

    def store_request(self, operation: str, body: bytes) -> None:
        """Write the `body` of a request to a file that is named after its `operation`."""
        with suppress(OSError), open_atomic(self._allocate_path(f"{operation}.json"), private=True) as file:
            file.write(body)

    def store_copy(self, path: Path) -> None:
        """Copy the file at `path`, if there is one."""
        with suppress(OSError):
            copy_atomic(path, self._allocate_path(path.name))

    def _allocate_path(self, name: str) -> Path:
        """Return an unused path that ends in `name`, and delete the oldest files beyond the limit."""
        create_directory(self._directory, mode=0o700)
        paths = sorted(self._directory.glob("[0-9]*-*"))
        for path in paths[: 1 - MAX_QUARANTINED_FILES]:
            path.unlink()
        return self._directory / f"{time.time_ns()}-{name}"
