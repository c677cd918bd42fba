"""Robust estimates of location and scale, for columns with missing values and outliers."""

import numpy as np

from ..storage.persistent import Persistent

MAX_MAGNITUDE = np.float64(1e150)
"""Larger values count as missing, because their squares would overflow. A Python float would itself overflow
when it is compared with a single-precision array."""
SAMPLE_ROWS = 500
"""The number of rows from which `RobustScale` estimates its quantiles."""
MAX_ERROR_RATIO = 10
"""In `RobustErrorScale`, one error counts as at most this multiple of the current estimate."""


def mask_extreme_values(values: np.ndarray) -> np.ndarray:
    """Return `values` with NaN in place of those beyond `MAX_MAGNITUDE`."""
    return np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan)


def clip_values(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return `np.clip(values, low, high)`, without the argument checks that dominate on small arrays."""
    return np.minimum(np.maximum(values, low), high)


class RobustScale(Persistent, tag="scale"):
    """The median (`centre`) and a positive `spread` of each column of `table`.

    The spread is a quarter of the range between the 2% and 98% quantiles, which is about one standard
    deviation of a normal distribution.
    """

    def __init__(self, table: np.ndarray) -> None:
        stride = -(-len(table) // SAMPLE_ROWS)
        sorted_values = np.sort(mask_extreme_values(table[::stride].astype(float)), axis=0)
        last_ranks = np.maximum(np.isfinite(sorted_values).sum(0) - 1, 0)
        ranks = np.rint(np.array([[0], [0.02], [0.5], [0.98], [1]]) * last_ranks).astype(int)
        minimum, low, median, high, maximum = np.nan_to_num(np.take_along_axis(sorted_values, ranks, axis=0))
        spread = np.where(high > low, high - low, maximum - minimum) / 4
        constant_column_spread = np.where(median, np.abs(median), 1.0)
        self.centre = median
        self.spread = np.where(spread > 1 / MAX_MAGNITUDE, spread, constant_column_spread)


class RobustErrorScale(Persistent, tag="usual_error"):
    """A moving mean (`size`) of about `memory_rows` absolute errors, in which outliers are clipped."""

    def __init__(self, memory_rows: int) -> None:
        self.memory_rows = memory_rows
        self.size = 0.0

    def update(self, absolute_errors: np.ndarray) -> float:
        """Add `absolute_errors`, and return the new `size`."""
        previous_size = self.size or float(np.median(absolute_errors)) or float(absolute_errors.mean())
        clipped_errors = np.minimum(absolute_errors, MAX_ERROR_RATIO * previous_size)
        batch_mean = float(clipped_errors.sum()) / absolute_errors.size
        rate = min(len(absolute_errors) / self.memory_rows, 1)
        self.size = previous_size + (batch_mean - previous_size) * rate
        return self.size

    def clip_errors(self, errors: np.ndarray, max_ratio: float = 2.0) -> np.ndarray:
        """Add `errors`, and return them clipped to `max_ratio` times the new `size`."""
        limit = max_ratio * self.update(np.abs(errors))
        return clip_values(errors, -limit, limit)
