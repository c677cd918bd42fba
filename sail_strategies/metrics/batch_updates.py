"""Passes a batch to a river metric, which takes one row a call, in as few calls as possible."""

from collections.abc import Callable
from typing import Any

import numpy as np
from river import metrics

from .additional import WAPE, AveragePrecision, Pinball

MIN_PROBABILITY = 1e-15
"""river clips a probability at this before it takes the logarithm."""
ARRAY_METRICS = (Pinball, WAPE, AveragePrecision)
"""These take arrays of rows."""

RowUpdate = Callable[..., None]
"""A river metric's `update` or `revert`."""
Rows = list[tuple[float, float]]


def _compute_rms(errors: np.ndarray) -> float:
    return np.sqrt(errors @ errors / len(errors))


def _compute_mean_ratio(errors: np.ndarray, scales: np.ndarray) -> float:
    return np.divide(np.abs(errors), scales, out=np.zeros(len(errors)), where=scales != 0).mean()


def _summarize_mae(y: np.ndarray, predicted: np.ndarray) -> Rows:
    return [(np.abs(y - predicted).mean(), 0.0)]


def _summarize_mse(y: np.ndarray, predicted: np.ndarray) -> Rows:
    return [(_compute_rms(y - predicted), 0.0)]


def _summarize_rmsle(y: np.ndarray, predicted: np.ndarray) -> Rows:
    return [(np.expm1(_compute_rms(np.log1p(y) - np.log1p(predicted))), 0.0)]


def _summarize_mape(y: np.ndarray, predicted: np.ndarray) -> Rows:
    return [(1.0, 1 + _compute_mean_ratio(y - predicted, np.abs(y)))]


def _summarize_smape(y: np.ndarray, predicted: np.ndarray) -> Rows:
    ratio = _compute_mean_ratio(y - predicted, np.abs(y) + np.abs(predicted))
    return [(1 + ratio, 1 - ratio)]


def _summarize_r2(y: np.ndarray, predicted: np.ndarray) -> Rows:
    error = _compute_rms(y - predicted)
    return [(target, target + error) for target in (y.mean() - y.std(), y.mean() + y.std())]


SUMMARIES: dict[type, Callable[[np.ndarray, np.ndarray], Rows]] = {
    metrics.MAE: _summarize_mae,
    metrics.MSE: _summarize_mse,
    metrics.RMSE: _summarize_mse,
    metrics.RMSLE: _summarize_rmsle,
    metrics.MAPE: _summarize_mape,
    metrics.SMAPE: _summarize_smape,
    metrics.R2: _summarize_r2,
}
"""Each function returns one or two rows that, with the batch's total weight, score as the batch does."""


def apply_batch(
    metric: Any, y: np.ndarray, predicted: np.ndarray, labels: tuple[Any, ...], revert: bool = False
) -> None:
    """Update `metric` with a batch, or `revert` it.

    For a classifier, `y` holds indices into `labels`, and `predicted` holds indices or probabilities.
    """
    update = metric.revert if revert else metric.update
    if type(metric) in ARRAY_METRICS:
        update(y, predicted)
    elif type(metric) in SUMMARIES:
        rows = SUMMARIES[type(metric)](y, predicted)
        for y_true, y_pred in rows:
            update(float(y_true), float(y_pred), len(y) / len(rows))
    elif isinstance(metric, metrics.base.RegressionMetric):
        _apply_rows(update, y.tolist(), predicted.tolist())
    elif type(metric) in (metrics.LogLoss, metrics.CrossEntropy):
        _apply_log_loss(update, y, predicted)
    elif not metric.requires_labels:
        _apply_probabilities(update, y, predicted, labels)
    elif is_river_metric(metric) and metric.works_with_weights:
        _apply_pair_counts(update, y, predicted, labels)
    else:
        _apply_rows(update, [labels[code] for code in y], [labels[code] for code in predicted])


def is_river_metric(metric: Any) -> bool:
    return type(metric).__module__.startswith("river.")


def _apply_pair_counts(
    update: RowUpdate, y: np.ndarray, predicted: np.ndarray, labels: tuple[Any, ...]
) -> None:
    """river's label metrics depend only on the confusion matrix, so equal rows are passed as one."""
    pairs, counts = np.unique(y * len(labels) + predicted, return_counts=True)
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        true_code, predicted_code = divmod(pair, len(labels))
        update(labels[true_code], labels[predicted_code], count)


def _apply_log_loss(update: RowUpdate, y: np.ndarray, probabilities: np.ndarray) -> None:
    """Pass one row with the geometric mean probability of the true classes, for any number of classes."""
    true_probabilities = probabilities[np.arange(len(y)), y].astype(float)
    log_probabilities = np.log(true_probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    update(True, {True: float(np.exp(log_probabilities.mean()))}, len(y))


def _apply_probabilities(
    update: RowUpdate, y: np.ndarray, probabilities: np.ndarray, labels: tuple[Any, ...]
) -> None:
    """`probabilities` has a column for each of `labels`, or is a vector for the positive class."""
    predicted = probabilities.tolist()
    if probabilities.ndim > 1:
        predicted = [dict(zip(labels, row, strict=True)) for row in predicted]
    _apply_rows(update, [labels[code] for code in y.tolist()], predicted)


def _apply_rows(update: RowUpdate, y: list[Any], predicted: list[Any]) -> None:
    for y_true, y_pred in zip(y, predicted, strict=True):
        update(y_true, y_pred)
