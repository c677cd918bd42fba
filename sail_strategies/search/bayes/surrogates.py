"""Surrogate models of the score, fitted to the trials of all rungs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from ..sampling import SEED_LIMIT, draw_seed
from ..space import Point, Space

NOISE_VARIANCE = 0.02  # Of the standardized scores.
# The prior variance of the process: 1 each for the Matérn term, the grid offset and the rung offset.
PRIOR_VARIANCE = 3
MIN_POSTERIOR_VARIANCE = 1e-12  # Rounding errors could make it negative.
TREE_COUNT = 16
TREE_FEATURE_FRACTION = 0.8


@dataclass(frozen=True)
class PointArray:
    """Points as arrays. `coordinates` has one column per axis: 0..1 if it is ordered, or else the index."""

    grids: np.ndarray
    coordinates: np.ndarray

    @classmethod
    def from_points(cls, space: Space, points: Sequence[Point]) -> "PointArray":
        """Convert `points`. Grids with fewer axes are padded with zeros."""
        column_count = max(1, *map(len, space.shapes))
        scales = np.ones((len(space.grids), column_count))
        for grid, axes in enumerate(space.grids):
            scales[grid, : len(axes)] = [len(axis) - 1 if axis.ordered else 1 for axis in axes]
        grids = np.array([point.grid for point in points])
        indices = np.array([point.indices + (0,) * (column_count - len(point.indices)) for point in points])
        return cls(grids, indices / scales[grids])

    def compute_squared_differences(self, other: "PointArray") -> np.ndarray:
        """Return an array of shape (own points, `other` points, axes). Different unordered values give 1."""
        differences = self.coordinates[:, None] - other.coordinates
        return np.minimum(differences * differences, 1.0)


class Surrogate(Protocol):
    """A regression model of the warped score, with uncertainty."""

    def fit(self, points: PointArray, rungs: np.ndarray, values: np.ndarray) -> None:
        """Fit to the `values` that `points` scored in `rungs`."""

    def predict(self, points: PointArray, rung: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of the value of each of `points` in `rung`."""


@dataclass(frozen=True)
class GaussianProcessConfig:
    """The tuning constants of `GaussianProcess`."""

    rung_correlation: float = 0.85  # Between the scores of one candidate in adjacent rungs.
    # The log-normal prior of a length scale, in axis lengths. It regularizes fits to few points.
    length_scale_median: float = 0.8
    length_scale_log_std: float = 0.8
    length_scale_factors: tuple[float, ...] = (0.6, 1 / 0.6)  # The changes that each fit tries per axis.


class _Posterior(NamedTuple):
    log_probability: float  # The log marginal likelihood plus the log prior of the length scales.
    length_scales: np.ndarray
    cholesky_factor: np.ndarray
    weights: np.ndarray
    signal_variance: float


class GaussianProcess:
    """A Matérn 5/2 process with a length scale per axis, in which smaller rungs inform larger ones."""

    def __init__(self, config: GaussianProcessConfig) -> None:
        self._config = config
        self._length_scales: np.ndarray | None = None

    def fit(self, points: PointArray, rungs: np.ndarray, values: np.ndarray) -> None:
        config = self._config
        self._points = points
        self._rungs = rungs
        squared_differences = points.compute_squared_differences(points)
        correlation, offset_covariance = self._compute_group_covariances(points, rungs)
        additive_covariance = offset_covariance + NOISE_VARIANCE * np.eye(len(values))

        def compute_posterior(length_scales: np.ndarray) -> _Posterior:
            covariance = (
                _compute_matern(squared_differences, length_scales) * correlation + additive_covariance
            )
            factor = np.linalg.cholesky(covariance)
            weights = cho_solve((factor, True), values, check_finite=False)
            variance = (values @ weights + 1) / (len(values) + 1)
            log_likelihood = -len(values) / 2 * np.log(variance) - np.log(factor.diagonal()).sum()
            prior_z_scores = np.log(length_scales / config.length_scale_median) / config.length_scale_log_std
            log_prior = -np.square(prior_z_scores).sum() / 2
            return _Posterior(log_likelihood + log_prior, length_scales, factor, weights, variance)

        # One pass of coordinate ascent per fit: the length scales converge over the search, at a fixed cost.
        axis_count = squared_differences.shape[2]
        if self._length_scales is None:
            self._length_scales = np.full(axis_count, config.length_scale_median)
        best = compute_posterior(self._length_scales)
        for unit_vector in np.eye(axis_count):
            alternatives = [
                compute_posterior(best.length_scales * factor**unit_vector)
                for factor in config.length_scale_factors
            ]
            best = max(best, *alternatives, key=lambda posterior: posterior.log_probability)
        self._posterior = best
        self._length_scales = best.length_scales

    def predict(self, points: PointArray, rung: int) -> tuple[np.ndarray, np.ndarray]:
        posterior = self._posterior
        correlation, offset_covariance = self._compute_group_covariances(points, np.array([rung]))
        matern = _compute_matern(points.compute_squared_differences(self._points), posterior.length_scales)
        cross_covariance = matern * correlation + offset_covariance
        whitened = solve_triangular(
            posterior.cholesky_factor, cross_covariance.T, lower=True, check_finite=False
        )
        variance = np.maximum(PRIOR_VARIANCE - np.square(whitened).sum(axis=0), MIN_POSTERIOR_VARIANCE)
        return cross_covariance @ posterior.weights, np.sqrt(posterior.signal_variance * variance)

    def _compute_group_covariances(
        self, points: PointArray, rungs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return two matrices of `points` by training points.

        The first multiplies the Matérn term: it is 0 across grids, and decays with the distance in rungs.
        The second is added to it: the covariance of a constant offset per grid and one per rung.
        """
        same_grid = (points.grids[:, None] == self._points.grids).astype(float)
        rung_distances = np.abs(rungs[:, None] - self._rungs)
        same_rung = (rung_distances == 0).astype(float)
        return same_grid * self._config.rung_correlation**rung_distances, same_grid + same_rung


def _compute_matern(squared_differences: np.ndarray, length_scales: np.ndarray) -> np.ndarray:
    """Return the Matérn 5/2 kernel."""
    distance = np.sqrt(squared_differences @ (5 / length_scales**2))
    return (1 + distance + distance * distance / 3) * np.exp(-distance)


class RandomForest:
    """Randomized trees whose variance is the uncertainty, as in SMAC. The rung is an additional feature."""

    def __init__(self, rng: np.random.Generator) -> None:
        seeds = np.random.RandomState(draw_seed(rng)).randint(SEED_LIMIT - 1, size=TREE_COUNT)
        self._trees = [
            ExtraTreeRegressor(max_features=TREE_FEATURE_FRACTION, random_state=seed) for seed in seeds
        ]

    def fit(self, points: PointArray, rungs: np.ndarray, values: np.ndarray) -> None:
        # On so few rows, scikit-learn's forest spends most of its time on cloning and validation.
        features = _build_features(points, rungs)
        with config_context(skip_parameter_validation=True):
            for tree in self._trees:
                tree.fit(features, values, check_input=False)

    def predict(self, points: PointArray, rung: int) -> tuple[np.ndarray, np.ndarray]:
        features = _build_features(points, np.full(len(points.grids), rung))
        predictions = np.array([tree.tree_.predict(features).ravel() for tree in self._trees])
        return predictions.mean(axis=0), np.sqrt(predictions.var(axis=0) + NOISE_VARIANCE)


def _build_features(points: PointArray, rungs: np.ndarray) -> np.ndarray:
    return np.column_stack([points.grids, rungs, points.coordinates]).astype(np.float32)


SURROGATES: dict[str, Callable[[np.random.Generator], Surrogate]] = {
    "gp": lambda rng: GaussianProcess(GaussianProcessConfig()),
    "forest": RandomForest,
}
