"""Estimates scores without labels, as the mean over labels sampled from the predictive distributions."""

import math

import numpy as np
from sklearn.isotonic import IsotonicRegression

from ..data.batch import Batch, Prediction, pad_columns
from ..metrics.scorer import CumulativeScorer

SAMPLE_COUNT = 20_000
"""The minimum number of labels that are sampled, over all rows."""
MIN_CALIBRATION_ROWS = 50
MIN_CALIBRATION_GAIN = 0.03
"""Calibration adds noise, so it is applied only if it reduces the Brier score by this share."""
TIE_BREAK_WEIGHT = 1e-6
"""The weight of the uncalibrated probabilities, which decide where all calibrated ones are 0."""
EPSILON = 1e-12
GOLDEN_RATIO = (5**0.5 - 1) / 2


def make_stratified_levels(row_count: int) -> np.ndarray:
    """Return, for each row, numbers that cover 0 to 1 evenly, so that few samples give a precise mean."""
    samples_per_row = math.ceil(SAMPLE_COUNT / row_count)
    offsets = (0.5 + GOLDEN_RATIO * np.arange(row_count)[:, None]) % 1
    return (np.arange(samples_per_row) + offsets) / samples_per_row


def calibrate_probabilities(
    probabilities: np.ndarray, past_probabilities: np.ndarray, past_y: np.ndarray
) -> np.ndarray:
    """Calibrate each class's `probabilities` by isotonic regression on past predictions and their labels."""
    if len(past_y) < MIN_CALIBRATION_ROWS:
        return probabilities
    class_count = probabilities.shape[1]
    past_probabilities = pad_columns(past_probabilities, class_count)
    one_hot = past_y[:, None] == np.arange(class_count)
    curves = [
        IsotonicRegression(out_of_bounds="clip").fit(column, is_class)
        for column, is_class in zip(past_probabilities.T, one_hot.T, strict=True)
    ]
    calibrated_loss = np.sum((_apply_curves(curves, past_probabilities) - one_hot) ** 2)
    original_loss = np.sum((past_probabilities - one_hot) ** 2)
    gain = 1 - calibrated_loss / (original_loss + EPSILON)
    return _apply_curves(curves, probabilities) if gain > MIN_CALIBRATION_GAIN else probabilities


def _apply_curves(curves: list[IsotonicRegression], probabilities: np.ndarray) -> np.ndarray:
    columns = [curve.predict(column) for curve, column in zip(curves, probabilities.T, strict=True)]
    calibrated = np.column_stack(columns) + TIE_BREAK_WEIGHT * probabilities + EPSILON
    return calibrated / calibrated.sum(axis=1, keepdims=True)


def sample_classes(probabilities: np.ndarray) -> np.ndarray:
    """Return class indices of shape (rows, samples). Similar rows get different levels, for less variance."""
    stratified_levels = make_stratified_levels(len(probabilities))
    levels = np.empty_like(stratified_levels)
    levels[np.argsort(probabilities[:, 0], kind="stable")] = stratified_levels
    return (levels[:, :, None] > probabilities.cumsum(axis=1)[:, None, :-1]).sum(axis=2)


def compute_expected_scores(
    scorer: CumulativeScorer, rows: Batch, prediction: Prediction, sampled_labels: np.ndarray
) -> dict[str, float]:
    """Return each of the metrics of `scorer` for `prediction`, against labels of shape (rows, samples)."""
    row_indices = np.arange(len(sampled_labels)).repeat(sampled_labels.shape[1])
    probabilities = prediction.probabilities if scorer.needs_probabilities else None
    repeated = Prediction(prediction.values, probabilities)[row_indices]
    naive_errors = None if rows.naive_errors is None else rows.naive_errors[row_indices]
    scores = {}
    for name, template in zip(scorer.names, scorer.metrics, strict=True):
        metric = template.clone_empty()
        metric.update(sampled_labels.ravel(), repeated, rows.schema, naive_errors=naive_errors)
        scores[name] = metric.get()
    return scores
