"""A pooled linear autoregression: one set of coefficients for all series, for each group of steps."""

import numpy as np

from ..features import PairTable, normalize
from ..steps import group_steps
from .base import Member

MIN_PAIR_COUNT = 30
"""Pairs that a group of steps needs for a fit."""
MAX_PAIR_COUNT = 12_000
"""Pairs per group of steps beyond which the coefficients no longer improve."""
ITERATION_COUNT = 6
"""Rounds of reweighted least squares, which approximate least absolute deviations."""
RIDGE_PAIR_COUNT = 60.0
"""The strength of the ridge penalty, as a number of pairs."""
MIN_RESIDUAL = 0.05
"""Scales. Smaller residuals get no larger weight."""


class PooledLinear(Member, tag="forecast_linear"):
    """Regresses the target on the lag features by least absolute deviations, in each series' own scale."""

    name = "linear"
    prior_weight = 1.0
    is_regression = True
    is_median = True

    def __init__(self) -> None:
        self._coefficients: list[np.ndarray] = []

    def fit(self, table: PairTable, targets: np.ndarray) -> None:
        statistics = table.statistics
        features = _build_features(table)
        scaled_targets = normalize(targets - statistics.level, statistics.scale)
        groups = group_steps(table.pairs.steps)
        target_keys = table.target_periods * table.history.series_count + table.pairs.series
        weights = table.target_weights
        self._coefficients = []
        for group in range(groups.max(initial=-1) + 1):
            rows = np.flatnonzero((groups == group) & (statistics.scale > 0))
            if len(rows) < MIN_PAIR_COUNT:
                break
            rows = rows[:: -(-len(rows) // MAX_PAIR_COUNT)]
            overlap = len(rows) / len(np.unique(target_keys[rows]))
            coefficients = _fit_coefficients(features[rows], scaled_targets[rows], weights[rows], overlap)
            self._coefficients.append(coefficients)

    def predict(self, table: PairTable) -> np.ndarray:
        if not self._coefficients:
            return np.full(len(table), np.nan)
        groups = np.minimum(group_steps(table.pairs.steps), len(self._coefficients) - 1)
        scaled = np.einsum("ij,ij->i", _build_features(table), np.array(self._coefficients)[groups])
        return table.statistics.level + table.statistics.scale * scaled


def _build_features(table: PairTable) -> np.ndarray:
    statistics = table.statistics
    estimates = np.array(list(table.estimates.values()))
    features = [normalize(estimates - statistics.level, statistics.scale), *table.covariate_changes]
    return np.nan_to_num(np.vstack(features), copy=False).T


def _fit_coefficients(
    features: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray, overlap: float
) -> np.ndarray:
    """Minimize the absolute error with a ridge penalty, giving rows with extreme features less weight.

    `overlap` is the mean number of rows that share a target, by which the penalty grows.
    """
    norms = np.sqrt(np.mean(features**2, axis=1))
    leverage_weights = sample_weights / np.maximum(norms / (3 * np.median(norms) + 1e-9), 1)
    residuals = targets
    for _ in range(ITERATION_COUNT):
        weights = leverage_weights / np.maximum(np.abs(residuals), MIN_RESIDUAL)
        weighted = features.T * weights
        penalty = RIDGE_PAIR_COUNT * overlap * np.eye(features.shape[1])
        coefficients = np.linalg.solve(weighted @ features + penalty, weighted @ targets)
        residuals = targets - features @ coefficients
    return coefficients
