"""Find the columns that may give the time order of a file, and track whether the rows follow them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data.values import Kind
from ..data.values.date_parts import match_part_names, select_date_parts
from ..data.values.dates import SECONDS_PER_DAY, parse_month
from .blocks import Block, map_cells

KeyReader = Callable[[Block], np.ndarray]

DAYS_PER_UNIT = {"year": 372, "quarter": 93, "month": 31, "week": 7, "day": 1}
"""Upper bounds, so that a weighted sum of the parts of a date is in time order."""
ROWS_PER_SAMPLE = 101
"""The interval of the keys that are kept to partition a sort. It is prime, to avoid a panel's period."""
MIN_NET_STEP_SHARE = 0.3
MIN_NET_STEP_DEVIATIONS = 1.75
"""Event times have a net direction of at least this share of their steps, and so many standard deviations."""


@dataclass
class TimeKey:
    """A candidate sort key, with statistics of its order in the rows so far.

    Attributes
    ----------
    name : str
        The column, for messages.
    read_times : callable
        Returns the key of each row of a block.
    read_hours : callable, optional
        Returns the hours that order the rows of one date.
    is_declared : bool
        Whether the user named this column as the time column.
    late_count : int
        Rows that lay in the earlier half of the time span that had been seen when they arrived.
    """

    name: str
    read_times: KeyReader
    read_hours: KeyReader | None
    is_declared: bool
    row_count: int = 0
    increase_count: int = 0
    decrease_count: int = 0
    late_count: int = 0
    is_sorted_in_each_file: bool = True
    last_time: float = math.nan
    last_file_index: int = -1
    min_time: float = math.inf
    max_time: float = -math.inf

    def add_block(self, block: Block) -> list[tuple[float, int]]:
        """Update the statistics, and return a sample of the keys with their approximate row numbers."""
        times = self.read_times(block)
        is_known = np.isfinite(times)
        times = times[is_known]
        if not len(times):
            return []
        steps = np.diff(times, prepend=self.last_time)
        running_min = np.minimum(np.minimum.accumulate(times), self.min_time)
        running_max = np.maximum(np.maximum.accumulate(times), self.max_time)
        self.increase_count += int(np.count_nonzero(steps > 0))
        self.decrease_count += int(np.count_nonzero(steps < 0))
        self.late_count += int(np.count_nonzero(times < (running_min + running_max) / 2))
        self.last_time = times[-1]
        self.min_time = running_min[-1]
        self.max_time = running_max[-1]
        self._track_files(None if block.file_indices is None else block.file_indices[is_known], steps)
        row_numbers = range(self.row_count, self.row_count + len(times), ROWS_PER_SAMPLE)
        self.row_count += len(times)
        return list(zip(times[::ROWS_PER_SAMPLE].tolist(), row_numbers, strict=True))

    def read_sort_keys(self, block: Block) -> np.ndarray:
        times = self.read_times(block)
        if self.read_hours is None:
            return times
        is_midnight = times % SECONDS_PER_DAY == 0
        return times + np.where(is_midnight, np.fmax(self.read_hours(block), 0) * 3600, 0)

    @property
    def net_step_count(self) -> int:
        return abs(self.increase_count - self.decrease_count)

    @property
    def is_event_time(self) -> bool:
        """Whether the keys run mostly in one direction. Times in no order may be dates of birth."""
        step_count = self.increase_count + self.decrease_count
        if self.is_declared or self.is_sorted_in_each_file or self.net_step_count == step_count > 0:
            return True
        threshold = max(MIN_NET_STEP_SHARE * step_count, MIN_NET_STEP_DEVIATIONS * math.sqrt(step_count))
        return self.net_step_count > threshold

    def _track_files(self, file_indices: np.ndarray | None, steps: np.ndarray) -> None:
        is_decrease = steps < 0
        if file_indices is not None:
            is_decrease &= np.diff(file_indices, prepend=self.last_file_index) == 0
            self.last_file_index = file_indices[-1]
        if is_decrease.any():
            self.is_sorted_in_each_file = False


def find_time_keys(
    kinds: Mapping[str, Kind], readers: Mapping[str, KeyReader], sample: Block, time_column: str | None
) -> list[TimeKey]:
    """Return the keys of `time_column`, or else of each column of times, or else of a year with its parts.

    `kinds` and `readers` have an entry for each column other than the target.
    """
    is_declared = time_column is not None
    time_names = [time_column] if time_column else [name for name, kind in kinds.items() if kind == "time"]
    columns = match_part_names(name for name, kind in kinds.items() if kind == "number")
    hour_reader = readers[columns["hour"]] if "hour" in columns else None
    text_columns = match_part_names(name for name, kind in kinds.items() if kind == "text")
    month_name = text_columns.get("month", text_columns.get("quarter"))
    part_readers = dict(readers)
    if month_name and "month" not in columns:
        columns["month"] = month_name
        part_readers[month_name] = partial(_read_month_names, month_name)
    if "month" in columns:  # The first days of January can be in week 52, so the month is the safer key.
        columns.pop("week", None)
    parts = select_date_parts(columns, lambda name: part_readers[name](sample))
    if not parts or time_names not in ([], [parts["year"]]):
        return [
            TimeKey(name, readers[name], hour_reader if kinds[name] == "time" else None, is_declared)
            for name in time_names
        ]

    day_counts = {name: DAYS_PER_UNIT[part] for part, name in parts.items() if part in DAYS_PER_UNIT}

    def read_dates(block: Block) -> np.ndarray:
        days = np.dot(list(day_counts.values()), [part_readers[name](block) for name in day_counts])
        return SECONDS_PER_DAY * days

    return [TimeKey(parts["year"], read_dates, hour_reader if "hour" in parts else None, is_declared)]


def _read_month_names(name: str, block: Block) -> np.ndarray:
    return map_cells(block.get_cells(name), lambda text: parse_month(text) or 0, int)
