"""Summaries of an unbounded stream that use bounded memory."""

from typing import Any

import numpy as np
import pandas as pd

from ..storage.persistent import Persistent

MAX_POINTS = 400
"""The default number of points in a series over time. A figure cannot resolve more."""
RESIDUAL_SAMPLE_SIZE = 2000
MAX_TIME_SAMPLES = 2000
TIME_MEDIAN_WINDOW = 5
"""The number of neighbouring samples whose median removes a mistyped timestamp from the time axis."""


class ThinnedSeries(Persistent, tag="thinned_series"):
    """Points `(row, value)` that are at least `stride` rows apart.

    When there are `max_points` points, neighbours merge in pairs and the stride doubles.
    """

    def __init__(self, first_row: int, stride: int, max_points: int) -> None:
        self.stride = stride
        self.max_points = max_points
        self.next_row = first_row + stride
        self.points: list[tuple[int, Any]] = []

    def add_point(self, row: int, value: Any) -> None:
        self.points.append((row, value))
        if len(self.points) == self.max_points:
            mean_distance = (row - self.points[0][0]) // (self.max_points - 1)
            self.stride = 2 * max(self.stride, mean_distance)
            pairs = zip(self.points[::2], self.points[1::2], strict=True)
            self.points = [(later[0], self.merge_values(earlier[1], later[1])) for earlier, later in pairs]
        self.next_row = row + self.stride

    def skip_point(self) -> None:
        """Postpone the next point by one stride."""
        self.next_row += self.stride

    def merge_values(self, earlier: Any, later: Any) -> Any:
        """Return the value of the point that replaces two neighbours."""
        return later


class SumSeries(ThinnedSeries, tag="totals"):
    """A series whose values are lists of sums over the rows since the previous point."""

    def merge_values(self, earlier: list[float], later: list[float]) -> list[float]:
        return np.add(earlier, later).tolist()


class ConfusionMatrix(Persistent, tag="confusion"):
    """Row counts as `counts[actual, predicted]`, by class index."""

    def __init__(self) -> None:
        self.counts = np.zeros((0, 0), np.int64)

    def add_rows(self, actual: np.ndarray, predicted: np.ndarray, class_count: int, weight: int = 1) -> None:
        """Count each row `weight` times. A weight of -1 removes rows."""
        if class_count > len(self.counts):
            self.counts = np.pad(self.counts, (0, class_count - len(self.counts)))
        np.add.at(self.counts, (actual, predicted.astype(np.intp)), weight)


class ResidualSample(Persistent, tag="residuals"):
    """A uniform sample of `(row, actual, predicted)`: the rows with the lowest random priorities.

    Taking every nth row would be biased, because n may be a multiple of a daily or weekly cycle.
    """

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._candidates = np.empty((0, 4))
        """The columns are the priority, the row number, the label and the prediction."""
        self._max_priority = 1.0

    def add_rows(self, row_numbers: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> None:
        priorities = self._random.random(len(row_numbers))
        table = np.column_stack([priorities, row_numbers, actual, predicted])
        self._candidates = np.concatenate([self._candidates, table[priorities <= self._max_priority]])
        if len(self._candidates) > 2 * RESIDUAL_SAMPLE_SIZE:
            self._candidates = self._select_candidates()
            self._max_priority = float(self._candidates[:, 0].max())

    def correct_labels(self, row_numbers: np.ndarray, y: np.ndarray) -> None:
        _, sample_indices, indices = np.intersect1d(self._candidates[:, 1], row_numbers, return_indices=True)
        self._candidates[sample_indices, 2] = y[indices]

    def get_sample(self) -> np.ndarray:
        """Return a table with the columns row number, label and prediction, in row order."""
        return self._select_candidates()[:, 1:]

    def _select_candidates(self) -> np.ndarray:
        lowest_indices = np.argsort(self._candidates[:, 0])[:RESIDUAL_SAMPLE_SIZE]
        return self._candidates[np.sort(lowest_indices)]


class TimeAxis(Persistent, tag="time_axis"):
    """Maps row numbers to timestamps, by interpolating between evenly spaced samples."""

    def __init__(self) -> None:
        self._stride = 1
        self._row_numbers = np.empty(0, np.int64)
        self._seconds = np.empty(0)

    def add_rows(self, row_numbers: np.ndarray, seconds: np.ndarray) -> None:
        known_mask = np.isfinite(seconds)
        self._row_numbers = np.concatenate([self._row_numbers, row_numbers[known_mask]])
        self._seconds = np.concatenate([self._seconds, seconds[known_mask]])
        while np.count_nonzero(self._row_numbers % self._stride == 0) > MAX_TIME_SAMPLES:
            self._stride *= 2
        sample_mask = self._row_numbers % self._stride == 0
        self._row_numbers = self._row_numbers[sample_mask]
        self._seconds = self._seconds[sample_mask]

    @property
    def is_defined(self) -> bool:
        """Whether the rows span at least two timestamps."""
        return len(self._get_knots()[0]) > 1

    def interpolate_times(self, row_numbers: Any) -> pd.DatetimeIndex:
        """Return the time of each row. Rows that share a timestamp are spread up to the next timestamp."""
        knot_rows, knot_seconds = self._get_knots()
        last_step = knot_seconds[-1] - knot_seconds[-2]
        knot_rows = np.append(knot_rows, self._row_numbers[-1] + self._stride)
        knot_seconds = np.append(knot_seconds, knot_seconds[-1] + max(last_step - 1, 0))
        return pd.to_datetime(np.interp(row_numbers, knot_rows, knot_seconds).round(), unit="s")

    def _get_knots(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first row number of each distinct timestamp, and those timestamps in rising order."""
        if not len(self._seconds):
            return self._row_numbers, self._seconds
        padded = np.pad(self._seconds, TIME_MEDIAN_WINDOW // 2, mode="edge")
        medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, TIME_MEDIAN_WINDOW), axis=1)
        seconds, first_indices = np.unique(np.maximum.accumulate(medians), return_index=True)
        return self._row_numbers[first_indices], seconds
