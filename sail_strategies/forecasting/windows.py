"""Compiled statistics over trailing windows of many series.

Each function takes `values`, with one row per series, and two arrays of equal length: `series` selects a
row, and `ends` is the exclusive end of the window in that row. NaN marks a missing value, and is skipped.
The result is NaN where a window has no values.
"""

import numpy as np

from ..compiled import jit_compile

ANALOG_AGE_PENALTY = 3.0
"""Bandwidths by which the oldest candidate of `compute_analog_means` is further away than the newest."""
MAX_ANALOG_DISTANCE = 8.0
"""Bandwidths that one column can add, so that a value never seen before still has neighbours."""


@jit_compile
def gather_values(
    values: np.ndarray, series: np.ndarray, ends: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Return the value at each of `positions`, or NaN if the position is not in `range(end)`."""
    result = np.full(len(series), np.nan)
    for row in range(len(series)):
        if 0 <= positions[row] < ends[row]:
            result[row] = values[series[row], positions[row]]
    return result


@jit_compile
def gather_windows(values: np.ndarray, series: np.ndarray, ends: np.ndarray, width: int) -> np.ndarray:
    """Return the last `width` values of each window as a matrix, padded on the left with NaN."""
    result = np.full((len(series), width), np.nan)
    for row in range(len(series)):
        start = ends[row] - width
        for position in range(max(start, 0), ends[row]):
            result[row, position - start] = values[series[row], position]
    return result


@jit_compile
def find_last_values(values: np.ndarray, series: np.ndarray, ends: np.ndarray, stride: int) -> np.ndarray:
    """Return the first non-missing value at positions `end - 1`, `end - 1 - stride` and so on."""
    result = np.full(len(series), np.nan)
    for row in range(len(series)):
        for position in range(ends[row] - 1, -1, -stride):
            if not np.isnan(values[series[row], position]):
                result[row] = values[series[row], position]
                break
    return result


@jit_compile
def compute_means(values: np.ndarray, series: np.ndarray, ends: np.ndarray, width: int) -> np.ndarray:
    """Return the mean of the last `width` values."""
    result = np.empty(len(series))
    for row in range(len(series)):
        total = 0.0
        count = 0.0
        for position in range(max(ends[row] - width, 0), ends[row]):
            value = values[series[row], position]
            if not np.isnan(value):
                total += value
                count += 1
        result[row] = total / count
    return result


@jit_compile
def compute_medians(
    values: np.ndarray, series: np.ndarray, ends: np.ndarray, count: int, stride: int
) -> np.ndarray:
    """Return the median of `count` values that are `stride` apart, the last of them at `end - 1`."""
    result = np.full(len(series), np.nan)
    ordered = np.empty(count)
    for row in range(len(series)):
        size = 0
        for position in range(ends[row] - 1, max(ends[row] - 1 - count * stride, -1), -stride):
            value = values[series[row], position]
            if np.isnan(value):
                continue
            slot = size
            while slot > 0 and ordered[slot - 1] > value:
                ordered[slot] = ordered[slot - 1]
                slot -= 1
            ordered[slot] = value
            size += 1
        if size:
            result[row] = (ordered[(size - 1) // 2] + ordered[size // 2]) / 2
    return result


@jit_compile
def compute_mean_changes(
    values: np.ndarray, series: np.ndarray, ends: np.ndarray, lags: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the mean absolute value of the last `width` differences at each of `lags`."""
    signed = np.empty(len(series))
    absolute = np.empty(len(series))
    for row in range(len(series)):
        signed_total = 0.0
        absolute_total = 0.0
        count = 0.0
        for position in range(max(ends[row] - width, lags[row]), ends[row]):
            change = values[series[row], position] - values[series[row], position - lags[row]]
            if not np.isnan(change):
                signed_total += change
                absolute_total += abs(change)
                count += 1
        signed[row] = signed_total / count
        absolute[row] = absolute_total / count
    return signed, absolute


@jit_compile
def summarize_windows(
    values: np.ndarray, series: np.ndarray, ends: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the minimum, maximum, mean absolute value, share of zeros and count of trailing zeros."""
    minimum = np.full(len(series), np.nan)
    maximum = np.full(len(series), np.nan)
    magnitude = np.empty(len(series))
    zero_share = np.empty(len(series))
    trailing_zeros = np.zeros(len(series))
    for row in range(len(series)):
        total = 0.0
        count = 0.0
        zero_count = 0.0
        for position in range(max(ends[row] - width, 0), ends[row]):
            value = values[series[row], position]
            if np.isnan(value):
                continue
            if count == 0 or value < minimum[row]:
                minimum[row] = value
            if count == 0 or value > maximum[row]:
                maximum[row] = value
            total += abs(value)
            count += 1
            if value == 0:
                zero_count += 1
                trailing_zeros[row] += 1
            else:
                trailing_zeros[row] = 0
        magnitude[row] = total / count
        zero_share[row] = zero_count / count
    return minimum, maximum, magnitude, zero_share, trailing_zeros


@jit_compile
def find_smallest_sizes(
    values: np.ndarray, series: np.ndarray, ends: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the smallest non-zero absolute value among the last `width`, and whether all are integers."""
    smallest = np.full(len(series), np.nan)
    is_whole = np.ones(len(series), dtype=np.bool_)
    for row in range(len(series)):
        for position in range(max(ends[row] - width, 0), ends[row]):
            size = abs(values[series[row], position])
            if size > 0:
                smallest[row] = size if np.isnan(smallest[row]) else min(smallest[row], size)
                is_whole[row] = is_whole[row] and size == np.floor(size)
    return smallest, is_whole


@jit_compile
def compute_analog_means(
    values: np.ndarray,
    series: np.ndarray,
    ends: np.ndarray,
    covariates: np.ndarray,
    queries: np.ndarray,
    bandwidths: np.ndarray,
    count: int,
    stride: int,
) -> np.ndarray:
    """Return a mean of past values, weighted by recency and by how closely their covariates match `queries`.

    The `count` candidates are `stride` apart, the last of them at `end - 1`. `covariates` has the shape
    (columns, series, positions). A difference of `bandwidths[row, column]` divides a weight by e, and a
    column whose bandwidth is not positive is ignored.
    """
    result = np.empty(len(series))
    for row in range(len(series)):
        total = 0.0
        total_weight = 0.0
        for index in range(min(count, (ends[row] + stride - 1) // stride)):
            position = ends[row] - 1 - index * stride
            value = values[series[row], position]
            if np.isnan(value):
                continue
            distance = ANALOG_AGE_PENALTY * index / count
            for column in range(queries.shape[1]):
                difference = abs(covariates[column, series[row], position] - queries[row, column])
                if bandwidths[row, column] > 0 and difference > 0:
                    distance += min(difference / bandwidths[row, column], MAX_ANALOG_DISTANCE)
            weight = np.exp(-distance)
            total += weight * value
            total_weight += weight
        result[row] = total / total_weight
    return result
