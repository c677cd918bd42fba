"""Kernel ridge regression, for smooth structure that trees can only approximate in steps."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ...data.batch import Batch
from ...data.schema import Schema
from ..learner import LearnerTags, Params
from .arithmetic import apply_affine, compute_squared_distances
from .base import limit_refit_interval
from .feature_model import FeatureModel


@dataclass(frozen=True)
class KernelConfig:
    """The tuning constants of `Kernel`."""

    max_dimensions: int = 20
    """The dimensions of the projection in which distances are measured."""
    min_metric_rows: int = 100
    """The metric is learned only from more rows than this."""
    min_inherited_rows: int = 800
    """A fit on fewer rows starts from the identity, and not from the previous metric."""
    metric_fit_rows: int = 2000
    metric_centres: int = 200
    """These two size the small fit from whose gradients the metric is learned."""
    gradient_rows: int = 400
    """The rows at which those gradients are evaluated."""
    max_gradient_outputs: int = 8
    """The outputs whose gradients are used, which bounds the cost with many classes."""
    isotropic_share: float = 1e-3
    """The share of the mean squared gradient that every column keeps, so that it can be rediscovered."""
    metric_exponent: float = 0.35
    """Each direction is scaled by this power of its mean squared gradient."""
    min_centre_share: float = 0.15
    rows_for_all_centres: int = 3000
    """The share of "centres" in use is `min_centre_share` plus the rows divided by this."""
    refit_growth: float = 0.2
    """At full effort, the refit interval as a fraction of the fitted rows."""
    min_refit_interval: int = 600
    """At full effort, the minimum refit interval in rows."""


class Kernel(FeatureModel, tag="kernel"):
    """A Laplace kernel on a random subset of the rows, with a metric learned from the model's gradients.

    This is the recursive feature machine of Radhakrishnan, Beaglehole, Pandit and Belkin (2024). "centres"
    is the size of the subset, "penalty" the ridge penalty, and "bandwidth" is in standard deviations.
    """

    defaults: ClassVar[Params] = {
        "view": "smooth",
        "window": 12_000,
        "centres": 600,
        "penalty": 0.02,
        "bandwidth": 3.0,
        "target": "auto",
    }
    config: ClassVar[KernelConfig] = KernelConfig()
    input_limit = 4.0
    max_input_columns = 200  # Learning the metric is cubic in the columns.

    projection: np.ndarray = np.empty((0, 0))
    """Maps the columns to the space in which distances are measured. It is empty before the first fit."""

    def get_tags(self) -> LearnerTags:
        return replace(super().get_tags(), tuning_gain=1.0)

    def get_search_space(self, schema: Schema) -> Params:
        search_space = {"penalty": [0.001, 0.02, 0.3], "bandwidth": [1.0, 3.0, 10.0]}
        return super().get_search_space(schema) | search_space

    def clone_and_fit(self, rows: Batch, every_class: bool = False) -> Self:
        """Fit a new model, which refines this one's metric."""
        kernel = self.with_params({}, self.seed)
        kernel.set_effort(self.effort)
        kernel._inherit_from(self)
        kernel.fit(rows)
        return kernel

    def count_rows_until_refit(self, rows: int, effort: float) -> float:
        interval = max(self.config.refit_growth * rows, self.config.min_refit_interval)
        return limit_refit_interval(interval / effort / self.compute_budget**0.5, rows)

    def _inherit_from(self, previous: "Kernel") -> None:
        self.projection = previous.projection

    def _fit_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        config = self.config
        rng = np.random.default_rng(self.seed + len(X))
        X = X.astype(float)
        targets = self.target_encoder.to_outputs(y, self.target_encoder.output_count)
        self.intercepts = weights @ targets / weights.sum()
        targets = targets - self.intercepts

        refinement_count = 1
        has_same_columns = len(self.projection) == X.shape[1] < self.max_input_columns
        if not has_same_columns or len(X) < config.min_inherited_rows:
            self.projection = np.eye(X.shape[1])
            refinement_count = 2
        if len(X) > config.min_metric_rows:
            for _ in range(refinement_count):
                sample = rng.permutation(len(X))[: config.metric_fit_rows]
                self._solve_ridge(X[sample], targets[sample], weights[sample], config.metric_centres, rng)
                self.projection = self._learn_projection(X[sample[: config.gradient_rows]], rng)

        affordable_share = self.compute_budget**0.25 * self.effort**0.5
        useful_share = config.min_centre_share + len(X) / config.rows_for_all_centres
        centre_count = int(self.params["centres"] * min(affordable_share, useful_share))
        latest = slice(-int(self.max_fit_rows * self.effort**0.5), None)
        self._solve_ridge(X[latest], targets[latest], weights[latest], centre_count, rng)

    def _solve_ridge(
        self,
        X: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        centre_count: int,
        rng: np.random.Generator,
    ) -> None:
        """Scale the projection to the bandwidth, draw the centres, and solve for their coefficients."""
        spread = np.linalg.norm((X @ self.projection).std(axis=0))
        self.projection = self.projection / (self.params["bandwidth"] * spread or 1.0)
        points = X @ self.projection
        centres = np.unique(points[rng.permutation(len(X))[:centre_count]], axis=0)
        root_weights = np.sqrt(weights)[:, None]
        design = _apply_laplace_kernel(_compute_distances_with_blas(points, centres)) * root_weights
        centre_kernel = np.exp(-np.sqrt(_compute_distances_with_blas(centres, centres)))
        jitter = 1e-9 * len(X) * np.eye(len(centres))
        system = design.T @ design + self.params["penalty"] * centre_kernel + jitter
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        self.coefficients = cho_solve(factor, design.T @ (targets * root_weights))
        self.centres = np.ascontiguousarray(centres.T)

    def _learn_projection(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the scaled top eigenvectors of the mean outer product of the gradients at `X`."""
        config = self.config
        column_count = X.shape[1]
        points = X @ self.projection
        distances = np.sqrt(_compute_distances_with_blas(points, self.centres.T))
        kernel_slopes = np.exp(-distances) / np.where(distances > 1e-5, distances, np.inf)
        moments = np.zeros((column_count, column_count))
        for output in rng.permutation(self.coefficients.shape[1])[: config.max_gradient_outputs]:
            slopes = kernel_slopes * self.coefficients[:, output]
            projected_gradients = slopes @ self.centres.T - slopes.sum(axis=1, keepdims=True) * points
            gradients = projected_gradients @ self.projection.T
            moments += gradients.T @ gradients
        floor = config.isotropic_share * moments.trace() / column_count + 1e-30
        eigenvalues, eigenvectors = np.linalg.eigh(moments + np.eye(column_count) * floor)
        directions = eigenvectors * eigenvalues**config.metric_exponent
        return np.asfortranarray(directions[:, -config.max_dimensions :])

    def _predict_matrix(self, X: np.ndarray) -> np.ndarray:
        points = apply_affine(X, self.projection.T, np.zeros(self.projection.shape[1]))
        similarities = _apply_laplace_kernel(compute_squared_distances(points, self.centres))
        return apply_affine(similarities, self.coefficients.T, self.intercepts)[:, :, None]


def _compute_distances_with_blas(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the squared distances from one matrix product, which is faster for a fit's many rows."""
    point_norms = (points * points).sum(axis=1, keepdims=True)
    centre_norms = (centres * centres).sum(axis=1, keepdims=True)
    extended_points = np.hstack([points, point_norms, np.ones_like(point_norms)])
    extended_centres = np.hstack([-2 * centres, np.ones_like(centre_norms), centre_norms])
    squared_distances = extended_points @ extended_centres.T
    return np.abs(squared_distances, out=squared_distances)


def _apply_laplace_kernel(squared_distances: np.ndarray) -> np.ndarray:
    """Return exp(-distance) in single precision, in which the exponential is several times faster."""
    distances = np.sqrt(squared_distances, dtype=np.float32)
    return np.exp(np.negative(distances, out=distances), out=distances)
