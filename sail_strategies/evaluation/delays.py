"""Holds labels back for a number of rows, for a duration, or until their timestamp has passed."""

import heapq
from collections.abc import Container, Hashable
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from ..data.cells import extract_cells, split_into_columns
from ..data.durations import Duration, DurationLike, parse_duration
from ..data.inputs import to_epoch_seconds
from ..io import Piece
from ..naming import look_up_name
from ..storage.persistent import Persistent

SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "min": 60}
MIN_ROWS_TO_DETECT_REVERSAL = 10

QueuedLabel = tuple[float, int, Any, float | None]
"""When the label is due, its row's index in the stream, its value, and its row's timestamp in a panel."""


def parse_delay(delay: DurationLike) -> Duration:
    """Return the amount of `delay`, and its unit: "rows" or "seconds"."""
    return parse_duration(delay, "A label delay")


class LabelQueue(Persistent, tag="late_labels"):
    """Labels that have been read from the stream, and not yet delivered to the model.

    Parameters
    ----------
    amount, unit
        The delay, as `parse_delay` returns it.
    """

    def __init__(self, amount: float, unit: str) -> None:
        self.amount = amount
        self.unit = unit
        self._heap: list[QueuedLabel] = []
        self._due_by_timestamp: dict[float | None, list[QueuedLabel]] = {}
        """Labels whose delay has passed, but whose timestamp still has rows to predict."""

    def __len__(self) -> int:
        return len(self._heap) + sum(map(len, self._due_by_timestamp.values()))

    def __str__(self) -> str:
        if self.unit == "rows":
            return "1 row" if self.amount == 1 else f"{self.amount:,} rows"
        for unit, unit_seconds in SECONDS_BY_UNIT.items():
            if self.amount % unit_seconds == 0:
                return f"{self.amount / unit_seconds:.12g} {unit}"
        return f"{self.amount:.12g} s"

    def compute_arrivals(self, piece: Piece, start: int, time_column: Hashable | None) -> list[float]:
        """Return when each row of `piece` arrives, in the delay's unit. `start` is the first row's index."""
        if self.unit == "rows":
            return list(range(start, start + len(piece.y)))
        times = _get_column(piece.X, time_column) if piece.times is None else piece.times
        return _convert_to_seconds(times, start)

    def add_labels(
        self,
        start: int,
        labels: list[Any],
        arrivals: list[float],
        timestamps: np.ndarray | None,
        excluded_rows: Container[int] = (),
    ) -> None:
        """Queue the `labels` of the rows from index `start` on, except those of `excluded_rows`.

        `timestamps` is None outside a panel.
        """
        # A delay of n rows lets n more rows be predicted first.
        delay = self.amount + 1 if self.unit == "rows" else self.amount
        for offset, (arrival, label) in enumerate(zip(arrivals, labels, strict=True)):
            if start + offset in excluded_rows:
                continue
            timestamp = (
                None if timestamps is None or np.isnan(timestamps[offset]) else float(timestamps[offset])
            )
            heapq.heappush(self._heap, (arrival + delay, start + offset, label, timestamp))

    def pop_due_labels(self, now: float, open_timestamps: Container[float | None] = ()) -> list[QueuedLabel]:
        """Remove and return the labels that are due at `now`, except those of `open_timestamps`."""
        if not self._heap and not self._due_by_timestamp:
            return []
        while self._heap and self._heap[0][0] <= now:
            entry = heapq.heappop(self._heap)
            self._due_by_timestamp.setdefault(entry[3], []).append(entry)
        closed_timestamps = [
            timestamp for timestamp in self._due_by_timestamp if timestamp not in open_timestamps
        ]
        return sorted(
            entry for timestamp in closed_timestamps for entry in self._due_by_timestamp.pop(timestamp)
        )


def _get_column(X: Any, name: Hashable | None) -> Any:
    if name is None:
        raise ValueError("A label delay in time needs a time column: name it, or give the delay in rows.")
    if isinstance(X, pd.DataFrame) and name in X.columns:
        return X[name]
    names, cells, _ = extract_cells(X, None)
    columns = dict(zip(map(str, names or count()), split_into_columns(cells), strict=False))
    return look_up_name(str(name), columns, "time column")


def _convert_to_seconds(times: Any, start: int) -> list[float]:
    try:
        seconds = to_epoch_seconds(times)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A label delay in time needs timestamps. {error}") from None
    missing_mask = np.isnan(seconds)
    if missing_mask.any():
        raise ValueError(f"Row {start + missing_mask.argmax():,} has no time, which a label delay needs.")
    is_reversed = seconds[-1] < seconds[0] and (np.diff(seconds) <= 0).all()
    if is_reversed and len(seconds) >= MIN_ROWS_TO_DETECT_REVERSAL:
        raise ValueError("The time column runs backwards. Sort the rows with the oldest first.")
    return seconds.tolist()
