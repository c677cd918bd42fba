"""Estimates how many rows share a time step."""

import math

import numpy as np

from ..storage.persistent import Persistent

SECONDS_PER_DAY = 86_400
MIN_PANEL_ROWS = 3
"""A stream is a panel if a timestamp has at least this many rows on average."""
MAX_SHOCK_STEPS = 32
MAX_SHOCK_ROWS = 8000
"""These two bound the length of a shock, and with it the number of errors that are stored."""
MEMORY_DAYS = 100
"""The counts are halved after this many days, so that they follow a panel that grows."""


class StepCounter(Persistent, tag="steps"):
    """Counts the rows in a time step. Outside a panel, a batch counts as one step.

    Attributes
    ----------
    has_times : bool
        Whether the stream has a time column.
    is_panel : bool
        Whether several rows share each timestamp.
    rows_per_step : int
        The mean number of rows in a step.
    rows_per_shock : int
        The number of rows that one shared shock can affect: a step, or a day of shorter steps.
    """

    def __init__(self) -> None:
        self.has_times = False
        self.is_panel = False
        self.rows_per_step = 1
        self.rows_per_shock = 1
        self._last_time = np.nan
        self._row_count = 0.0
        self._time_count = 0.0
        self._day_count = 0.0

    @property
    def is_single_series(self) -> bool:
        return self.has_times and not self.is_panel

    def update(self, row_count: int, times: np.ndarray | None) -> None:
        """Count a batch of `row_count` rows, with their `times` in seconds if the stream has any."""
        self.has_times = times is not None
        self.rows_per_step = self.rows_per_shock = min(row_count, MAX_SHOCK_ROWS)
        if times is None:
            return
        self._count_times(times)
        rows_per_time = self._row_count / max(self._time_count, 1)
        self.is_panel = rows_per_time >= MIN_PANEL_ROWS
        if self.is_panel:
            rows_per_day = self._row_count / max(self._day_count, 1)
            self.rows_per_step = round(min(rows_per_time, MAX_SHOCK_ROWS))
            self.rows_per_shock = round(min(rows_per_day, MAX_SHOCK_STEPS * rows_per_time, MAX_SHOCK_ROWS))
        if self._day_count > MEMORY_DAYS:
            self._row_count /= 2
            self._time_count /= 2
            self._day_count /= 2

    def _count_times(self, times: np.ndarray) -> None:
        self._row_count += len(times)
        for time in times.tolist():
            if time != self._last_time and not math.isnan(time):
                self._time_count += 1
                if time // SECONDS_PER_DAY != self._last_time // SECONDS_PER_DAY:
                    self._day_count += 1
                self._last_time = time
