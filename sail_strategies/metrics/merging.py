"""Combines river metrics that have scored disjoint sets of rows."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from river import metrics

from .additional import AveragePrecision, ErrorRatio
from .batch_updates import is_river_metric


class PartialScore(NamedTuple):
    """A metric that has scored `row_count` rows.

    `statistics` holds what river's public interface does not give. For ROCAUC that is a histogram of the
    probabilities. For R2 it is the targets' count, mean and sum of squared deviations, and the sum of squared
    errors. It is None for other metrics, and in older files.
    """

    metric: Any
    row_count: int
    statistics: Any


def merge_partial_scores(parts: Sequence[PartialScore]) -> float:
    """Return the score over the rows of all `parts`, which have metrics of the same type.

    A metric without a rule of its own gets the mean that is weighted by rows, which is exact for mean losses.
    """
    first = parts[0].metric
    has_statistics = all(part.statistics is not None for part in parts)
    if isinstance(first, ErrorRatio):
        denominator = sum(part.metric.denominator for part in parts)
        return sum(part.metric.numerator for part in parts) / denominator if denominator > 0 else np.nan
    if isinstance(first, AveragePrecision):
        return _merge_histograms([part.metric for part in parts]).get()
    if is_river_metric(first) and getattr(first, "requires_labels", False):
        return _merge_confusion_matrices(parts)
    if has_statistics and isinstance(first, metrics.ROCAUC):
        return _compute_roc_auc(_merge_histograms([part.statistics for part in parts]))
    if has_statistics and isinstance(first, metrics.R2):
        return _merge_r2(parts)
    values = np.array([part.metric.get() for part in parts])
    row_counts = [part.row_count for part in parts]
    if type(first) in (metrics.RMSE, metrics.RMSLE):
        return float(np.sqrt(compute_weighted_mean(values**2, row_counts)))
    return compute_weighted_mean(values, row_counts)


def compute_weighted_mean(values: Sequence[float] | np.ndarray, weights: Sequence[int]) -> float:
    """Return the mean of the `values` that are not NaN, or NaN if those have no weight."""
    valid_weights = np.where(np.isnan(values), 0, weights)
    return float(np.average(np.nan_to_num(values), weights=valid_weights)) if valid_weights.any() else np.nan


def _merge_confusion_matrices(parts: Sequence[PartialScore]) -> float:
    merged = copy.deepcopy(parts[0].metric)
    for part in parts[1:]:
        for y_true, counts in part.metric.cm.data.items():
            for y_pred, count in counts.items():
                merged.cm.update(y_true, y_pred, count)
    merged.cm.n_samples = sum(part.row_count for part in parts)
    return float(merged.get())


def _merge_histograms(histograms: Sequence[AveragePrecision]) -> AveragePrecision:
    merged = AveragePrecision()
    for histogram in histograms:
        merged.merge(histogram)
    return merged


def _compute_roc_auc(histogram: AveragePrecision) -> float:
    """Return the share of positive-negative pairs that are ranked correctly. A tie counts as half."""
    row_counts, positives = histogram.get_histogram()
    negatives = row_counts - positives
    return float(negatives @ (positives.cumsum() - positives / 2) / (positives.sum() * negatives.sum()))


def _merge_r2(parts: Sequence[PartialScore]) -> float:
    counts, target_means, target_squares, squared_errors = np.array([part.statistics for part in parts]).T
    overall_mean = np.average(target_means, weights=counts)
    total_squares = target_squares.sum() + counts @ (target_means - overall_mean) ** 2
    return float(1 - squared_errors.sum() / total_squares)


def create_merge_statistics(metric: Any) -> Any:
    """Return the initial `PartialScore.statistics` of `metric`."""
    if isinstance(metric, metrics.ROCAUC):
        return AveragePrecision()
    return (0.0, 0.0, 0.0, 0.0) if isinstance(metric, metrics.R2) else None


def update_merge_statistics(statistics: Any, y: np.ndarray, predicted: np.ndarray, sign: int) -> Any:
    """Return `statistics` with a batch added (`sign` 1) or removed (-1)."""
    if isinstance(statistics, AveragePrecision):
        statistics.update(y, predicted, sign)
        return statistics
    count, mean, squares, squared_error = statistics
    batch_count = sign * len(y)
    new_count = count + batch_count
    shift = y.mean() - mean
    squares += batch_count * y.var() + shift**2 * count * batch_count / new_count
    squared_error += sign * np.sum((y - predicted) ** 2)
    return new_count, float(mean + shift * batch_count / new_count), float(squares), float(squared_error)
