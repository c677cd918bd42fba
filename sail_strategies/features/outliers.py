"""Finds regression labels that are probably mistyped.

A label is an outlier if it lies far outside the range of the others. It is still learned if it is typical of
its own series, if the previous label was an outlier too, or if the inputs explain it: other outliers share
an input value that the normal rows lack.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.window import concatenate_batches
from ..storage.persistent import Persistent
from .names import LAST_VALUE, LEVEL, SCALE

RANGE_ROWS = 4000
"""The number of recent labels from which the plausible range is estimated."""
MAX_ROWS_BETWEEN_ESTIMATES = 250
MIN_RANGE_ROWS = 20
ROWS_PER_IGNORED_EXTREME = 1000
"""The plausible range ignores one extreme label at each end, and one more for every so many labels."""
MAX_SERIES_DEVIATION = 25.0
"""In scales from a series' level. A label within this distance is typical of its series."""

NORMAL_SAMPLE_ROWS = 500
"""The number of normal rows with whose inputs those of the outliers are compared."""
MAX_RETAINED_OUTLIERS = 100
CHANCE_MARGIN = 5
"""Outliers must share an input value this many times as often as chance predicts, and at least twice."""

CLIP_ROWS = 1000
CLIP_QUANTILE = 0.05
CLIP_MARGIN = 20
"""`TargetClipper` allows this many widths beyond the central range of the last `CLIP_ROWS` labels."""
MAX_CLIPPED_EXCESS = 5
"""A label that exceeds those bounds by this multiple of their distance is left out instead."""


class TargetOutlierFilter(Persistent, tag="target_range"):
    """Flags the mistyped labels of a stream as they arrive."""

    def __init__(self) -> None:
        self.recent_labels: list[float] = []
        self.bounds = (-np.inf, np.inf)
        self.rows_since_estimate = 0
        self.last_was_outside = False
        self.recent_rows: list[Batch] = []
        self.outlier_rows: list[Batch] = []
        """Earlier rows that were outside `bounds`, as one batch or none."""

    def update(self, rows: Batch) -> np.ndarray | None:
        """Add the labelled `rows`. Return a mask of those that should not be learned, or None for none."""
        self.recent_rows.append(rows if len(rows) <= NORMAL_SAMPLE_ROWS else rows[-NORMAL_SAMPLE_ROWS:])
        outlier_mask = self._update_range(rows.y)
        if self.rows_since_estimate == 0:
            self.recent_rows = [_copy_last_rows(self.recent_rows, NORMAL_SAMPLE_ROWS)]
        if outlier_mask is None:
            return None
        outlier_mask &= ~is_within_series_range(rows)
        if not outlier_mask.any():
            return None

        new_outliers = replace(rows, features=None)[outlier_mask]
        outliers = concatenate_batches([*self.outlier_rows, new_outliers])
        self.outlier_rows = [_copy_last_rows([outliers], MAX_RETAINED_OUTLIERS)]
        recent_rows = _copy_last_rows(self.recent_rows, NORMAL_SAMPLE_ROWS)
        normal_rows = recent_rows[~self.is_outside(recent_rows.y)]
        outlier_mask[outlier_mask] = ~_find_explained_outliers(outliers, normal_rows)[-len(new_outliers) :]
        return outlier_mask if outlier_mask.any() else None

    def _update_range(self, y: np.ndarray) -> np.ndarray | None:
        """Add the labels `y`. Return a mask of those that start a run outside `bounds`, or None for none."""
        latest_labels = y[-RANGE_ROWS:].tolist()
        self.recent_labels += latest_labels
        self.rows_since_estimate += len(y)
        if self.rows_since_estimate >= min(len(self.recent_labels) // 4, MAX_ROWS_BETWEEN_ESTIMATES):
            self.recent_labels = self.recent_labels[-RANGE_ROWS:]
            self.rows_since_estimate = 0
            self.bounds = compute_plausible_range(np.array(self.recent_labels))

        low, high = self.bounds
        previous_was_outside = self.last_was_outside
        self.last_was_outside = not low <= latest_labels[-1] <= high
        if len(y) == len(latest_labels) and low <= min(latest_labels) and max(latest_labels) <= high:
            return None
        is_outside = self.is_outside(y)
        return is_outside & ~np.r_[previous_was_outside, is_outside[:-1]]

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        """Return a mask of the labels `y` that lie outside the current plausible range."""
        low, high = self.bounds
        return (y < low) | (y > high)


class TargetClipper(Persistent, tag="target_clipper"):
    """Limits how far a run of extreme labels, such as a day of sentinel values, can move a shared mean.

    A lasting change passes unclipped once it makes up `CLIP_QUANTILE` of the recent labels.
    """

    def __init__(self) -> None:
        self.recent_labels: list[float] = []
        self.bounds = (-np.inf, np.inf)
        self.rows_since_estimate = 0

    def clip_and_update(self, y: np.ndarray) -> np.ndarray:
        """Return `y` clipped to the bounds of the earlier labels, or NaN if far outside, and then add it."""
        low, high = self.bounds
        latest_labels = y[-CLIP_ROWS:].tolist()
        is_inside = len(y) == len(latest_labels) and low <= min(latest_labels) and max(latest_labels) <= high
        self.recent_labels += latest_labels
        self.rows_since_estimate += len(y)
        is_due = self.rows_since_estimate >= min(len(self.recent_labels) // 4, MAX_ROWS_BETWEEN_ESTIMATES)
        if is_due or not is_inside:
            self._estimate_bounds()
        if is_inside:
            return y
        clipped_y = np.clip(y, low, high)
        return np.where(np.abs(y - clipped_y) > MAX_CLIPPED_EXCESS * (high - low), np.nan, clipped_y)

    def _estimate_bounds(self) -> None:
        self.recent_labels = self.recent_labels[-CLIP_ROWS:]
        self.rows_since_estimate = 0
        sorted_labels = sorted(self.recent_labels)
        ignored_count = int(CLIP_QUANTILE * len(sorted_labels))
        low = sorted_labels[ignored_count]
        high = sorted_labels[-1 - ignored_count]
        margin = CLIP_MARGIN * (high - low)
        has_range = margin > 0 and len(sorted_labels) >= MIN_RANGE_ROWS
        self.bounds = (low - margin, high + margin) if has_range else (-np.inf, np.inf)


def compute_plausible_range(y: np.ndarray) -> tuple[float, float]:
    """Return the range of `y` without its extremes, extended by its own width on both sides."""
    if len(y) < MIN_RANGE_ROWS:
        return -np.inf, np.inf
    sorted_labels = np.sort(y)
    ignored_count = 1 + len(y) // ROWS_PER_IGNORED_EXTREME
    low = float(sorted_labels[ignored_count])
    high = float(sorted_labels[-1 - ignored_count])
    if low == high:
        return -np.inf, np.inf
    return 2 * low - high, 2 * high - low


def find_label_outliers(rows: Batch) -> np.ndarray:
    """Return a mask of the regression `rows` whose labels should not be learned."""
    low, high = compute_plausible_range(rows.y)
    is_outside = (rows.y < low) | (rows.y > high)
    if not is_outside.any():
        return is_outside
    is_isolated = ~np.r_[False, is_outside[:-1]] & ~np.r_[is_outside[1:], False]
    return _find_unexplained_rows(rows, is_outside) & is_isolated & ~is_within_series_range(rows)


def clip_unexplained_outliers(y: np.ndarray, rows: Batch) -> np.ndarray:
    """Return `clip_outliers(y)`, except where the inputs of `rows` explain the outlier.

    `y` holds the targets of `rows`, in any increasing transform.
    """
    clipped_y = clip_outliers(y)
    is_outside = clipped_y != y
    if not is_outside.any():
        return y
    return np.where(_find_unexplained_rows(replace(rows, y=y), is_outside), clipped_y, y)


def clip_outliers(y: np.ndarray) -> np.ndarray:
    """Clip regression targets to their plausible range. Class indices are returned unchanged."""
    return np.clip(y, *compute_plausible_range(y)) if y.dtype.kind == "f" else y


def is_within_series_range(rows: Batch) -> np.ndarray:
    """Return a mask of the labels that were typical of their series, or its first, when it was predicted."""
    levels = rows.feature(LEVEL)
    is_first_label = ~np.isnan(levels) & np.isnan(rows.feature(LAST_VALUE))
    return is_first_label | (np.abs(rows.y - levels) / MAX_SERIES_DEVIATION < rows.feature(SCALE))


def _find_unexplained_rows(rows: Batch, is_outside: np.ndarray) -> np.ndarray:
    """Return the mask `is_outside` without the rows whose inputs explain their label."""
    normal_indices = np.flatnonzero(~is_outside)
    sample = np.random.default_rng(0).permutation(normal_indices)[:NORMAL_SAMPLE_ROWS]
    is_unexplained = is_outside.copy()
    is_unexplained[is_outside] = ~_find_explained_outliers(rows[is_outside], rows[sample])
    return is_unexplained


def _find_explained_outliers(outliers: Batch, normal_rows: Batch) -> np.ndarray:
    """Return a mask of the `outliers` that share an unusual input with others on the same side."""
    is_explained = np.zeros(len(outliers), bool)
    if len(normal_rows) < MIN_RANGE_ROWS:
        return is_explained
    schema = outliers.schema
    names = [schema.names[column] for _, column in schema.slots["number"] + schema.slots["text"]]
    is_high = outliers.y > np.median(normal_rows.y)
    for side_mask in (is_high, ~is_high):
        side = outliers[side_mask]
        chance_count = 2 * len(side) / len(normal_rows)
        min_count = 2 + int(CHANCE_MARGIN * chance_count)
        if len(side) < min_count:
            continue
        for name in names:
            counts = _count_shared_unusual_values(side.column(name), normal_rows.column(name))
            is_explained[side_mask] |= counts >= min_count
    return is_explained


def _count_shared_unusual_values(values: np.ndarray, normal_values: np.ndarray) -> np.ndarray:
    """For each of `values`, count those that are unusual in the same way.

    A value is unusual if at most one of `normal_values` equals it, or, for a number, lies beyond it.
    """
    codes = pd.factorize(np.concatenate([values, normal_values]), use_na_sentinel=False)[0]
    own_codes = codes[: len(values)]
    normal_counts = np.bincount(codes[len(values) :], minlength=codes.max() + 1)
    counts = np.where(normal_counts[own_codes] <= 1, np.bincount(own_codes)[own_codes], 0)
    if values.dtype == object:
        return counts
    sorted_values = np.sort(normal_values[~np.isnan(normal_values)])
    if len(sorted_values) >= MIN_RANGE_ROWS:
        for is_beyond in (values < sorted_values[1], values > sorted_values[-2]):
            counts = np.maximum(counts, np.where(is_beyond, is_beyond.sum(), 0))
    return counts


def _copy_last_rows(batches: list[Batch], row_count: int) -> Batch:
    """Return the last `row_count` rows of `batches`, without features and without sharing their arrays."""
    rows = concatenate_batches(
        [Batch(batch.schema, batch.numbers, batch.texts, batch.y) for batch in batches]
    )
    return rows[np.arange(max(len(rows) - row_count, 0), len(rows))]
