"""Sorts rows by time, and finds mistyped times."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ..data.batch import Batch
from .seasons import DAY

MIN_OUTLIER_STEPS = 20
"""A mistyped time is separated from the others by at least this many typical intervals..."""
MIN_FUTURE_GAP = DAY
"""...and a timestamp by at least this, so that nights are not taken for errors."""
MIN_PAST_GAP = 300 * DAY
"""A timestamp in the past needs a larger gap, because it may belong to a late label."""
MAX_OUTLIER_SHARE = 0.01
"""At most this share of the distinct times, or two of them, can be mistyped at each end."""


def find_time_order(rows: Batch, time_column: Hashable) -> np.ndarray | None:
    """Return the indices that sort `rows` by `time_column`, or None if they are in order.

    Rows with equal times keep their order, which is reversed first if the rows run newest first. A row
    whose time is missing or mistyped stays beside its predecessor.
    """
    if len(rows) < 2:
        return None
    times = rows.column(time_column)
    if (times[1:] >= times[:-1]).all():
        return None
    times = np.where(find_time_outliers(times, has_timestamps(rows, time_column)), np.nan, times)
    times = fill_missing_times(times)
    intervals = np.diff(times)
    if not (intervals < 0).any():
        return None
    if np.count_nonzero(intervals < 0) > np.count_nonzero(intervals > 0):
        return len(times) - 1 - np.argsort(times[::-1], kind="stable")
    return np.argsort(times, kind="stable")


def find_time_outliers(times: np.ndarray, are_timestamps: bool) -> np.ndarray:
    """Return a mask of the `times`, in arrival order, that are probably mistyped.

    These are the few times far beyond all others after which the stream returns to its earlier times, and
    the few far before all others that arrive after them.
    """
    outlier_mask = np.zeros(len(times), bool)
    distinct_times = np.unique(times[np.isfinite(times)])
    intervals = np.diff(distinct_times)
    max_count = min(max(int(MAX_OUTLIER_SHARE * len(distinct_times)), 2), len(intervals) // 2)
    if not max_count:
        return outlier_mask
    min_gap = (
        MIN_OUTLIER_STEPS * np.sort(intervals)[min(len(intervals) * 9 // 10, len(intervals) - max_count - 1)]
    )
    min_future_gap = max(min_gap, MIN_FUTURE_GAP) if are_timestamps else min_gap
    min_past_gap = max(min_gap, MIN_PAST_GAP) if are_timestamps else np.inf

    future_gaps = np.flatnonzero(intervals[-max_count:] > min_future_gap)
    if len(future_gaps):
        max_time = distinct_times[future_gaps[0] - max_count - 1]
        last_index = np.flatnonzero(times <= max_time)[-1]
        outlier_mask[:last_index] |= times[:last_index] > max_time
    past_gaps = np.flatnonzero(intervals[:max_count] > min_past_gap)
    if len(past_gaps):
        min_time = distinct_times[past_gaps[-1] + 1]
        first_index = np.flatnonzero(times >= min_time)[0]
        outlier_mask[first_index:] |= times[first_index:] < min_time
    return outlier_mask


def has_timestamps(rows: Batch, column: Hashable) -> bool:
    """Return whether the numeric `column` holds timestamps."""
    return rows.schema.column_indices[column] in rows.schema.time_slots


def fill_missing_times(times: np.ndarray) -> np.ndarray:
    """Replace each missing time by the previous known one, or the first known one, or 0 if there is none."""
    is_known = np.isfinite(times)
    if not is_known.any():
        return np.zeros(len(times))
    return times[np.maximum.accumulate(np.where(is_known, np.arange(len(times)), is_known.argmax()))]


def mask_times(rows: Batch, time_column: Hashable, mask: np.ndarray) -> Batch:
    """Return a copy of `rows` in which `time_column` is missing where `mask` is true."""
    numbers = rows.numbers.copy()
    numbers[mask, rows.schema.column_indices[time_column]] = np.nan
    return replace(rows, numbers=numbers)
