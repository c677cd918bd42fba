"""The `label_window` setting: how long after its row a label can still arrive."""

from collections import deque
from collections.abc import Hashable
from itertools import takewhile

import numpy as np

from ..data.durations import DurationLike, parse_duration
from ..data.schema import Schema
from ..storage.persistent import Persistent
from .row_store import PredictedRows, RowStore

CLOCK_ROWS = 5
"""The stream's time is the median of this many latest timestamps, so one mistyped date closes no window."""


class LabelWindow(Persistent, tag="label_window"):
    """Finds the pending rows whose window has closed, by the event times of the rows observed since.

    Parameters
    ----------
    length : int, str or timedelta
        A time; or a whole number, which counts rows, or the units of a `time_column` that holds numbers.
    time_column : hashable, optional
        The user's setting of that name.
    """

    def __init__(self, length: DurationLike, time_column: Hashable | None) -> None:
        self.length, self.unit = parse_duration(length, "label_window")
        if not self.length:
            raise ValueError(f"label_window must be above 0; got {length!r}.")
        self._time_column = time_column
        self._latest_times: deque[float] = deque(maxlen=CLOCK_ROWS)
        self._current_time = -np.inf

    def check_schema(self, schema: Schema) -> None:
        """Raise if the window is a time, and rows of `schema` have no timestamps."""
        if self.unit == "seconds" and self._find_time_column(schema) is None:
            raise ValueError(
                "label_window is a time, but X has no column of timestamps. "
                "Set time_column, or give label_window as a number of rows."
            )

    def advance_time(self, arrived: PredictedRows) -> np.ndarray:
        """Take newly observed rows, and return the event time from which each one's window is measured."""
        time_column = self._find_time_column(arrived.rows.schema)
        if time_column is None:
            self._current_time = float(arrived.sequence_numbers[-1])
            return arrived.sequence_numbers
        times = arrived.rows.column(time_column)
        self._latest_times.extend(np.sort(times[~np.isnan(times)])[-CLOCK_ROWS:].tolist())
        if not self._latest_times:
            return times
        ordered = sorted(self._latest_times)
        self._current_time = ordered[(len(ordered) - 1) // 2]
        # A missing time, or one that is over a window ahead of the stream, counts as the present.
        return np.where(times <= self._current_time + self.length, times, self._current_time)

    def find_overdue_ids(self, pending: RowStore) -> list[Hashable]:
        """Return the ids of the oldest `pending` rows, up to the first whose window is still open."""
        oldest_open_time = self._current_time - self.length
        return list(takewhile(lambda row_id: not pending.get_event_time(row_id) >= oldest_open_time, pending))

    def _find_time_column(self, schema: Schema) -> Hashable | None:
        """Return the column that the window is measured in, or None if it is measured in rows."""
        timestamp_columns = [schema.names[column] for _, column in schema.slots["time"]]
        is_given = self._time_column in schema.names
        if self.unit == "rows":
            return self._time_column if is_given and self._time_column not in timestamp_columns else None
        if is_given:
            return self._time_column
        if schema.time_column in timestamp_columns:
            return schema.time_column
        return next(iter(timestamp_columns), None)
