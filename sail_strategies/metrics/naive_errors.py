"""Tracks each series' mean absolute naive error, which is the denominator of MASE."""

import math
from bisect import bisect_left, bisect_right
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..storage.persistent import Persistent

HOUR = 3600.0
DAY = 24 * HOUR
MIN_DIFFERENCES = 3
"""The reciprocal of a mean of fewer absolute differences has no finite variance."""
MIN_SEASONAL_SHARE = 0.1
"""Seasonal differences are used once there are this many for each one-step difference."""
MIN_RETAINED_LABELS = 64
MAX_RETAINED_LABELS = 4000
"""Between these bounds, a series retains two seasons, within which labels can be late or corrected."""
MAX_SERIES_COUNT = 200_000
"""Beyond this, the series with the oldest update is dropped."""


class Season(NamedTuple):
    """The season of series whose time step is at most `max_step`. All fields are in seconds."""

    max_step: float
    period: float
    tolerance: float
    """Allows for daylight saving time, and for years that are not a whole number of steps."""


SEASONS = (
    Season(12 * HOUR, DAY, 0.5),
    Season(3.5 * DAY, 7 * DAY, 2 * HOUR),
    Season(185 * DAY, 365.25 * DAY, 1.75 * DAY),
)


class SeriesDifferences(Persistent, tag="series_differences"):
    """The sums of one series' absolute one-step and seasonal differences. Labels may come in any order."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._labels: list[float] = []
        self._season_index = len(SEASONS)
        """An index into `SEASONS`, or its length if there is no season."""
        self._step_sum = 0.0
        self._step_count = 0
        self._seasonal_sum = 0.0
        self._seasonal_count = 0

    def get_naive_error(self) -> float:
        """Return the mean absolute seasonal difference, or else the one-step one, or else NaN."""
        if self._seasonal_count >= max(MIN_DIFFERENCES, MIN_SEASONAL_SHARE * self._step_count):
            return self._seasonal_sum / self._seasonal_count
        return self._step_sum / self._step_count if self._step_count >= MIN_DIFFERENCES else math.nan

    def add_label(self, time: float, label: float, is_timestamp: bool) -> None:
        """Insert `label` at `time`. Only a series whose time `is_timestamp` can have a season."""
        index = bisect_right(self._times, time)
        self._times.insert(index, time)
        self._labels.insert(index, label)
        self._count_differences(index, 1)
        if is_timestamp:
            self._update_season(index)
        self._drop_old_labels()

    def correct_label(self, time: float, label: float) -> None:
        """Replace the label at `time`, if it is still retained."""
        index = bisect_left(self._times, time)
        if index < len(self._times) and self._times[index] == time:
            self._count_differences(index, -1)
            self._labels[index] = label
            self._count_differences(index, 1)

    def _count_differences(self, index: int, sign: int) -> None:
        """Add the differences that involve the label at `index` to the sums, or subtract them."""
        labels = self._labels
        neighbors = labels[max(index - 1, 0) : index] + labels[index + 1 : index + 2]
        for neighbor in neighbors:
            self._step_sum += sign * abs(labels[index] - neighbor)
        if len(neighbors) == 2:  # The label splits the difference between its neighbors.
            self._step_sum -= sign * abs(neighbors[1] - neighbors[0])
        if neighbors:
            self._step_count += sign
        self._count_seasonal_difference(index, -1, sign)
        if index + 1 < len(labels):
            self._count_seasonal_difference(index, 1, sign)

    def _count_seasonal_difference(self, index: int, direction: int, sign: int) -> None:
        """Count the difference from the label one season earlier (`direction` -1) or later (1), if any."""
        if self._season_index == len(SEASONS):
            return
        season = SEASONS[self._season_index]
        time = self._times[index] + direction * season.period
        other_index = bisect_left(self._times, time - season.tolerance)
        if other_index < len(self._times) and self._times[other_index] <= time + season.tolerance:
            self._seasonal_sum += sign * abs(self._labels[index] - self._labels[other_index])
            self._seasonal_count += sign

    def _update_season(self, index: int) -> None:
        """Choose the season by the shortest time step so far. If it changes, count its differences again."""
        previous_index = self._season_index
        for time in self._times[max(index - 1, 0) : index + 2]:
            step = abs(time - self._times[index])
            while self._season_index and 0 < step <= SEASONS[self._season_index - 1].max_step:
                self._season_index -= 1
        if self._season_index != previous_index:
            self._seasonal_sum = 0.0
            self._seasonal_count = 0
            for label_index in range(len(self._labels)):
                self._count_seasonal_difference(label_index, -1, 1)

    def _drop_old_labels(self) -> None:
        times = self._times
        period = SEASONS[self._season_index].period if self._season_index < len(SEASONS) else 0.0
        is_old = times[0] < times[-1] - 2 * period
        if len(times) > (MIN_RETAINED_LABELS if is_old else MAX_RETAINED_LABELS):
            del times[0]
            del self._labels[0]


class NaiveErrorTracker(Persistent, tag="naive_error_tracker"):
    """Holds a `SeriesDifferences` for each series id. Its results do not depend on the batch size."""

    def __init__(self) -> None:
        self._series: dict[int, SeriesDifferences] = {}

    def update(
        self, series_ids: np.ndarray, times: np.ndarray, y: np.ndarray, is_timestamp: bool
    ) -> np.ndarray:
        """Add labelled rows, and return each row's naive error from the labels that came before it."""
        naive_errors = []
        for series_id, time, label in zip(series_ids.tolist(), times.tolist(), y.tolist(), strict=True):
            series = self._series.pop(series_id, None) or SeriesDifferences()
            self._series[series_id] = series
            naive_errors.append(series.get_naive_error())
            if not math.isnan(time):
                series.add_label(time, label, is_timestamp)
        for series_id in list(islice(self._series, max(len(self._series) - MAX_SERIES_COUNT, 0))):
            del self._series[series_id]
        return np.array(naive_errors)

    def correct_labels(self, series_ids: np.ndarray, times: np.ndarray, y: np.ndarray) -> None:
        """Replace the labels of earlier rows, so that the naive errors of later rows use the new ones."""
        for series_id, time, label in zip(series_ids.tolist(), times.tolist(), y.tolist(), strict=True):
            if series_id in self._series:
                self._series[series_id].correct_label(time, label)

    def get_naive_errors(self, series_ids: np.ndarray) -> np.ndarray:
        """Return the current naive error of each of `series_ids`, which is NaN for an unknown one."""
        all_series = map(self._series.get, series_ids.tolist())
        return np.array([series.get_naive_error() if series else math.nan for series in all_series])
