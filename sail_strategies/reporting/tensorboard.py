"""Scores, drift markers and searches in TensorBoard."""

import os
import struct
import time
from pathlib import Path
from typing import Any

from ..display.text import describe_event
from ..events import Event
from ..storage.files import open_owner_only
from .monitor import Monitor, import_optional_module


class TensorBoard(Monitor):
    """Writes the scores at intervals, and each event as it happens. A step is a labelled row.

    Parameters
    ----------
    log_dir : path
        The directory to show in TensorBoard. Each instance adds a file that only its owner can read.
    every : int, default 100
        The labelled rows between two readings of the scores.
    """

    def __init__(self, log_dir: str | os.PathLike[str], every: int = 100) -> None:
        super().__init__(every)
        import_optional_module("tensorboardX", "tensorboard")
        # TensorBoard reads the files in the order of their names.
        self.path = (
            Path(log_dir).absolute() / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}.{id(self)}"
        )
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._append_record(file_version="brain.Event:2")

    def on_scores(self, row: int, cumulative: dict[str, float], recent: dict[str, float]) -> None:
        for window, scores in (("cumulative", cumulative), ("recent", recent)):
            for name, value in scores.items():
                self._write_scalar(f"{window}/{name}", value, row)

    def on_event(self, model: Any, event: Event) -> None:
        from tensorboardX.summary import text

        # TensorBoard reads text as Markdown; an indented line is shown as it is.
        self._append_record(
            summary=text(f"events/{event.kind}", f"    {describe_event(event)}"), step=event.row
        )
        if event.kind == "drift":
            for step, level in enumerate((0, 1, 0), event.row - 1):
                self._write_scalar("drift/alarm", level, step)
        elif event.kind == "search":
            values = {"seconds": event.seconds, **event.details}
            for name in ("best_score", "evaluations", "seconds"):
                if values.get(name) is not None:
                    self._write_scalar(f"search/{name}", values[name], event.row)

    def _write_scalar(self, tag: str, value: float, step: int) -> None:
        from tensorboardX.summary import scalar

        self._append_record(summary=scalar(tag, value), step=step)

    def _append_record(self, **fields: Any) -> None:
        """Write one record at once. The library's writer is asynchronous, so its file size is unreliable."""
        from tensorboardX.proto import event_pb2
        from tensorboardX.record_writer import masked_crc32c

        record = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        with open(self.path, "ab", opener=open_owner_only) as file:
            for part in struct.pack("<Q", len(record)), record:
                file.write(part + struct.pack("<I", masked_crc32c(part)))
