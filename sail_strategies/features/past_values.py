"""Stores the values of many series by time, for seasonal lags."""

from collections.abc import Sequence

import numpy as np

from ..storage.persistent import Persistent
from .seasons import HALF_HOUR, MAX_WEEKLY_STEP, MONTH, count_steps

MAX_VALUE_COUNT = 1_000_000
SERIES_BITS = 40
"""A key holds the time step above this many bits of the series' hash, so keys sort by time."""

VALUE = 0
RESIDUAL = 1


class PastValues(Persistent, tag="past_values"):
    """The `VALUE` and the `RESIDUAL` of each series at each time. The oldest are evicted first.

    Times are rounded to the grid that has the spacing `time_step` and contains `time_origin`.
    """

    def __init__(self, time_step: float, time_origin: float) -> None:
        self.resolution = MONTH if time_step > MAX_WEEKLY_STEP else max(time_step, HALF_HOUR)
        self.time_origin = time_origin
        self.size = 0
        self.keys = np.zeros(1, np.int64)
        self.values = np.full((1, 2), np.nan)

    def get_lagged_values(self, series: np.ndarray, times: np.ndarray, lags: Sequence[float]) -> np.ndarray:
        """Return shape (2, rows, lags) for `lags` seconds before `times`, with NaN where unknown."""
        lag_steps = np.rint(np.divide(lags, self.resolution)).astype(np.int64)
        keys = self._compute_keys(series, times)[:, None] - (lag_steps << SERIES_BITS)
        indices, is_found = self._find_keys(keys)
        is_found &= ~np.isnan(times)[:, None]
        return np.where(is_found[:, :, None], self.values[indices], np.nan).transpose(2, 0, 1)

    def add_values(self, series: np.ndarray, times: np.ndarray, values: np.ndarray) -> None:
        """Store `values`, with NaN residuals. A new value hides an older one of its series and time."""
        has_time = ~np.isnan(times)
        keys = self._compute_keys(series, times)[has_time]
        if not len(keys):
            return
        self._reserve_space(len(keys))
        start = self.keys[: self.size].searchsorted(keys.min())
        end = self.size + len(keys)
        self.keys[self.size : end] = keys
        self.values[self.size : end, VALUE] = values[has_time]
        self.values[self.size : end, RESIDUAL] = np.nan
        order = start + self.keys[start:end].argsort(kind="stable")
        self.keys[start:end] = self.keys[order]
        self.values[start:end] = self.values[order]
        self.size = end

    def overwrite_column(
        self, column: int, series: np.ndarray, times: np.ndarray, values: np.ndarray
    ) -> None:
        """Set the `VALUE` or the `RESIDUAL` of those entries that exist."""
        indices, is_found = self._find_keys(self._compute_keys(series, times))
        is_found &= ~np.isnan(times)
        self.values[indices[is_found], column] = values[is_found]

    def _find_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = self.keys[: self.size].searchsorted(keys, "right") - 1
        return indices, (indices >= 0) & (self.keys[indices] == keys)

    def _reserve_space(self, count: int) -> None:
        if self.size + count <= len(self.keys):
            return
        kept = slice(max(self.size - MAX_VALUE_COUNT, 0), self.size)
        self.size = kept.stop - kept.start
        padding = (0, count + self.size // 4)
        self.keys = np.pad(self.keys[kept], padding)
        self.values = np.pad(self.values[kept], (padding, (0, 0)))

    def _compute_keys(self, series: np.ndarray, times: np.ndarray) -> np.ndarray:
        return (
            count_steps(times, self.time_origin, self.resolution) << SERIES_BITS
        ) + series % 2**SERIES_BITS
