"""Events as JSON Lines."""

import json
import os
from pathlib import Path
from typing import Any

from ..events import Callback, Event, replace_non_finite, to_plain_data
from ..storage.files import open_owner_only


class EventFile(Callback):
    """Appends one JSON object for each event: `kind`, `row`, `seconds` and `details`.

    Parameters
    ----------
    path : path
        The file, which is created if necessary. Only its owner can read it, as events can quote the data.
    keep_bytes : int, optional
        To resume a run without repeating events, save `size` with the model and pass it here.
    """

    def __init__(self, path: str | os.PathLike[str], keep_bytes: int | None = None) -> None:
        self.path = Path(path).absolute()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with open(self.path, "ab", opener=open_owner_only) as file:
            if keep_bytes is not None and keep_bytes < file.tell():
                file.truncate(keep_bytes)

    @property
    def size(self) -> int:
        """The length of the file, in bytes."""
        return self.path.stat().st_size

    def on_event(self, model: Any, event: Event) -> None:
        record = {"kind": event.kind, "row": event.row, "seconds": event.seconds, "details": event.details}
        # Events are rare. Opening the file for each leaves nothing to flush or close, and survives rotation.
        with open(self.path, "ab", opener=open_owner_only) as file:
            file.write(json.dumps(replace_non_finite(to_plain_data(record))).encode() + b"\n")
