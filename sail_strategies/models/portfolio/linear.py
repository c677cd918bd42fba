"""Linear models, which can extrapolate a trend."""

import warnings
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from ...data.batch import Batch
from ...tasks import get_task
from ..learner import LearnerTags, Params
from .arithmetic import apply_affine, apply_softmax
from .attribution import linearise_softmax
from .base import RefitSchedule, get_loss_quantile
from .feature_model import FeatureModel

HAS_ALPHA_PARAMETER = "alpha" in LogisticRegression().get_params()  # From scikit-learn 1.10.


@dataclass(frozen=True)
class LinearConfig:
    """The tuning constants of `Linear`."""

    min_minority_rows: int = 60
    """The window is extended until it holds this many rows outside the majority class."""
    max_window_factor: int = 10
    """The limit on that extension."""
    logistic_iterations: int = 20
    """Few iterations suffice, because gradient steps follow with every batch."""
    absent_class_score: float = -30.0
    """The intercept of a class without rows."""
    median_iterations: int = 3
    """The reweighted least-squares iterations for the absolute loss."""
    quantile_iterations: int = 12
    """The same for another quantile, which converges more slowly."""
    initial_residual: float = 3.0
    """The first iteration treats smaller standardised labels alike, and down-weights larger ones."""
    min_relative_residual: float = 0.2
    """The floor on a residual in the reweighting, as a fraction of the median."""
    prior_rows: int = 100
    """The rows added to the curvature of a gradient step, which damps it."""
    probability_gain: float = 2.0
    """The factor on probability residuals in a gradient step."""


class Linear(FeatureModel, tag="linear"):
    """Logistic regression, or ridge regression that is reweighted to minimise the loss.

    "penalty" is the strength of the L2 penalty.
    """

    defaults: ClassVar[Params] = {"view": "smooth", "window": 1200, "penalty": 1.0, "dated": False}
    config: ClassVar[LinearConfig] = LinearConfig()
    refit_schedule = RefitSchedule(interval=400)
    input_limit = 8.0
    max_input_columns = 300  # Ridge regression is cubic in the columns.

    slopes: np.ndarray
    """By output and column."""
    intercepts: np.ndarray
    required_rows = 0
    """The rows that held `config.min_minority_rows` minority rows at the last fit."""
    input_range: tuple[np.ndarray, np.ndarray] | None = None
    """After a fit with a rare class, each column's minimum and maximum in the training rows."""

    @property
    def max_fit_rows(self) -> int:
        factor = self.config.max_window_factor if self.loss in ("brier", "log") else 1
        return self.params["window"] * factor

    def get_tags(self) -> LearnerTags:
        """After a fit, ask for twice the rows that the minority classes needed, in case they become rarer."""
        tags = super().get_tags()
        if not self.required_rows:
            return tags
        return replace(tags, max_rows=min(max(self.params["window"], 2 * self.required_rows), tags.max_rows))

    def _sample_rows(self, rows: Batch) -> Batch:
        self.required_rows = get_task(rows.schema).count_rows_for_cases(self.config.min_minority_rows, rows)
        return rows[-max(self.params["window"], self.required_rows) :]

    def fit(self, rows: Batch) -> None:
        self.input_range = None
        super().fit(rows)

    def _encode_inputs(self, rows: Batch) -> np.ndarray:
        """Keep the inputs within `input_range`, if there is one.

        With few minority rows, the slope of a feature that all rows of a call share is unreliable, and
        extrapolating it could move a whole call from 0 to 1. With common classes, it helps to follow drift.
        """
        X = super()._encode_inputs(rows)
        return (
            X
            if self.input_range is None
            else np.minimum(np.maximum(X, self.input_range[0]), self.input_range[1])
        )

    def _fit_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        if self.target_encoder.class_count:
            if self.required_rows > self.params["window"]:
                self.input_range = (X.min(axis=0), X.max(axis=0))
            self._fit_logistic(X, y, weights)
        else:
            self._fit_ridge(X, y, weights)

    def _predict_matrix(self, X: np.ndarray) -> np.ndarray:
        scores = apply_affine(X, self.slopes, self.intercepts)[:, :, None]
        if not self.target_encoder.class_count:
            return scores
        return apply_softmax(scores) if len(self.slopes) > 1 else np.ones_like(scores)

    def _update_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        """Take one gradient step, divided by an upper bound on the curvature so that it cannot overshoot."""
        outputs = self._predict_matrix(X)[:, :, 0]
        residuals = self.target_encoder.to_outputs(y, outputs.shape[1]) - outputs
        steps = self.target_encoder.compute_steps(residuals, self.config.probability_gain)
        curvature = weights @ (X * X).sum(axis=1) + weights.sum() + self.config.prior_rows * X.shape[1]
        steps *= weights[:, None] / curvature
        self.slopes = self.slopes + steps.T @ X
        self.intercepts = self.intercepts + steps.sum(axis=0)

    def _attribute_matrix(self, X: np.ndarray, output_indices: np.ndarray, variant: int) -> np.ndarray:
        if not self.target_encoder.class_count:
            return X * self.slopes
        scores = apply_affine(X, self.slopes, self.intercepts)
        return X * (linearise_softmax(scores, self.intercepts[None], output_indices) @ self.slopes)

    def _fit_logistic(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        class_count = self.target_encoder.class_count
        present_classes = np.flatnonzero(np.bincount(y))
        self.slopes = np.zeros((class_count, X.shape[1]))
        self.intercepts = np.full(class_count, self.config.absent_class_score)
        self.intercepts[present_classes] = 0.0
        if len(present_classes) == 1:
            return
        penalty = self.params["penalty"]
        strength = {"alpha": penalty} if HAS_ALPHA_PARAMETER else {"C": 1 / penalty}
        model = LogisticRegression(max_iter=self.config.logistic_iterations, **strength)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", UserWarning)
            model.fit(X, y, weights)
        fitted_classes = present_classes[-len(model.coef_) :]  # A binary model scores only the second class.
        self.slopes[fitted_classes] = model.coef_
        self.intercepts[fitted_classes] = model.intercept_

    def _fit_ridge(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        """Minimise the loss by iteratively reweighted least squares."""
        config = self.config
        quantile = get_loss_quantile(self.loss)
        iteration_count = config.median_iterations if quantile == 0.5 else config.quantile_iterations
        if self.loss == "squared":
            iteration_count = 1
        penalty = np.diag([*[self.params["penalty"]] * X.shape[1], 1e-9])
        X = np.column_stack([X, np.ones(len(X))])
        residuals = np.maximum(np.abs(y), config.initial_residual)
        for _ in range(iteration_count):
            sizes = np.abs(residuals)
            floored_sizes = np.maximum(sizes, config.min_relative_residual * np.median(sizes) + 1e-6)
            row_weights = weights * np.where(residuals < 0, 1 - quantile, quantile) / floored_sizes
            weighted_columns = X.T * (row_weights / row_weights.mean())
            solution = np.linalg.solve(weighted_columns @ X + penalty, weighted_columns @ y)
            residuals = y - X @ solution
        self.slopes = solution[None, :-1]
        self.intercepts = solution[-1:]
