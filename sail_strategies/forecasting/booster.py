"""A LightGBM regressor whose size follows the size of its training set."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags

from ..storage.persistent import Persistent

FULL_SIZE_ROW_COUNT = 50_000
"""Rows from which a booster has its full number of leaves."""
KINK_WIDTH = 0.05
"""The width over which the quantile loss is rounded, as a share of the mean absolute deviation."""
MAX_TARGET_QUANTILE = 0.999
"""For the squared error, targets are clipped at this quantile and its mirror, so no row decides a tree."""


class Booster(RegressorMixin, BaseEstimator, Persistent, tag="forecast_booster"):
    """Gradient-boosted trees for the mean or for a quantile.

    Parameters
    ----------
    quantile : float or None
        The quantile to estimate; None for the mean.
    tree_count : int
        The boosting rounds.
    leaf_count : int
        The leaves per tree on a large training set. A small one gets fewer.
    learning_rate : float
        The shrinkage of each tree.
    min_leaf_size : int
        The rows that a leaf needs.
    column_share : float
        The share of the columns that each tree may split on.
    random_state : int
        The seed of the column sampling.
    """

    def __init__(
        self,
        quantile: float | None = 0.5,
        tree_count: int = 120,
        leaf_count: int = 40,
        learning_rate: float = 0.2,
        min_leaf_size: int = 50,
        column_share: float = 0.35,
        random_state: int = 0,
    ) -> None:
        self.quantile = quantile
        self.tree_count = tree_count
        self.leaf_count = leaf_count
        self.learning_rate = learning_rate
        self.min_leaf_size = min_leaf_size
        self.column_share = column_share
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """Grow the trees on the rows `X`, their targets `y` and their optional `sample_weight`."""
        import lightgbm

        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        size = min(len(y) / FULL_SIZE_ROW_COUNT, 1)
        settings: dict[str, Any] = {
            "num_leaves": max(round(self.leaf_count * size**0.5), 4),
            "learning_rate": self.learning_rate,
            "min_data_in_leaf": max(min(self.min_leaf_size, len(y) // 10), 1),
            "feature_fraction": self.column_share,
            "max_bin": 63,
            "bin_construct_sample_cnt": 5_000,
            "force_col_wise": True,
            "deterministic": True,
            "seed": self.random_state,
            "verbose": -1,
        }
        if self.quantile is None:
            y = np.clip(y, *np.quantile(y, [1 - MAX_TARGET_QUANTILE, MAX_TARGET_QUANTILE]))
            self.offset_ = float(np.average(y, weights=weights))
        else:
            self.offset_ = float(np.quantile(y, self.quantile))
        residuals = y - self.offset_
        dataset = lightgbm.Dataset(X, residuals, weight=weights, params=settings).construct()
        self.model_ = None
        if residuals.any() and any(dataset.feature_num_bin(column) for column in range(X.shape[1])):
            objective = "l2" if self.quantile is None else _build_objective(residuals, weights, self.quantile)
            self.model_ = lightgbm.train(settings | {"objective": objective}, dataset, self.tree_count)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the estimate for each row of `X`."""
        if self.model_ is None:
            return np.full(len(X), self.offset_)
        return self.offset_ + np.asarray(self.model_.predict(X))


def _build_objective(targets: np.ndarray, weights: np.ndarray, quantile: float) -> Callable[..., Any]:
    """Return the gradient and curvature of a quantile loss that is rounded at its kink.

    Each boosting round is then a step of reweighted least squares. LightGBM's own quantile objective sorts
    the residuals of every leaf, and takes over twice as long for the same accuracy.
    """
    sizes = np.abs(targets)
    typical_size = np.minimum(sizes, np.quantile(sizes, 0.98)).mean() or sizes.mean()
    kink_width = np.float32(KINK_WIDTH * typical_size)
    targets = targets.astype(np.float32)
    weights_above = (2 * (1 - quantile) * weights).astype(np.float32)
    weights_below = (2 * quantile * weights).astype(np.float32)

    def compute_derivatives(predictions: np.ndarray, dataset: Any) -> tuple[np.ndarray, np.ndarray]:
        errors = predictions.astype(np.float32) - targets
        side_weights = (
            weights_above if quantile == 0.5 else np.where(errors > 0, weights_above, weights_below)
        )
        curvatures = side_weights / (np.abs(errors) + kink_width)
        return errors * curvatures, curvatures

    return compute_derivatives
