"""Converts a partition's row numbers to those of the whole stream.

The stream numbers its labelled rows call by call, and within a call partition by partition.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..events import Event

MAX_SPANS = 200_000
"""Beyond this many calls, a partition's older half is dropped. Its rows can no longer be corrected."""
INITIAL_CAPACITY = 64


class RowNumbering:
    """The spans of rows that one partition has learned, one for each call.

    Parameters
    ----------
    spans : ndarray of shape (3, spans), optional
        What `get_spans` returned.
    """

    def __init__(self, spans: np.ndarray | None = None) -> None:
        self._buffer = np.zeros((3, 1), np.int64) if spans is None else spans.copy()
        self._span_count = self._buffer.shape[1]

    def get_spans(self) -> np.ndarray:
        """Return the row counts at the end of each span: in the partition, the stream, and the whole call."""
        return self._buffer[:, : self._span_count]

    def add_span(self, partition_end: int, stream_end: int, call_end: int) -> None:
        if self._span_count == self._buffer.shape[1]:
            retained = self.get_spans()[:, -MAX_SPANS // 2 :]
            self._span_count = retained.shape[1]
            self._buffer = np.pad(retained, [(0, 0), (0, max(self._span_count, INITIAL_CAPACITY))])
        self._buffer[:, self._span_count] = partition_end, stream_end, call_end
        self._span_count += 1

    def convert_row_numbers(self, row_numbers: np.ndarray) -> np.ndarray:
        """Return the stream's number of each row, as a float. It is NaN for a row in no retained span."""
        partition_ends, stream_ends, _ = self.get_spans()
        indices = np.searchsorted(partition_ends, row_numbers, "right")
        is_known = (indices > 0) & (indices < self._span_count)
        indices = np.where(is_known, indices, 0)
        return np.where(is_known, row_numbers + stream_ends[indices] - partition_ends[indices], np.nan)

    def convert_row_counts(self, row_counts: np.ndarray) -> np.ndarray:
        """Return the stream's row count after the call in which the partition reached `row_counts`."""
        partition_ends, _, call_ends = self.get_spans()
        indices = np.searchsorted(partition_ends, row_counts, "right") - 1
        return np.where(np.isnan(row_counts), np.nan, call_ends[np.maximum(indices, 0)])

    def interpolate_row_counts(self, row_counts: Any) -> np.ndarray:
        """Return the stream's row count when the partition reached `row_counts`, if all advance evenly."""
        partition_ends, _, call_ends = self.get_spans()
        return np.interp(row_counts, partition_ends, call_ends).round().astype(np.int64)

    def interpolate_event(self, event: Event, partition: int) -> Event:
        """Return an `event` of this `partition`, with its rows converted by `interpolate_row_counts`."""
        details = {**event.details, "partition": partition, "partition_row": event.row}
        if "change_row" in details:
            details["change_row"] = int(self.interpolate_row_counts(details["change_row"]))
        return replace(event, row=int(self.interpolate_row_counts(event.row)), details=details)
