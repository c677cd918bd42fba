"""Learns the weights with which the members' forecasts are averaged."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ..storage.persistent import Persistent
from .features import normalize
from .records import ForecastRecords, SeriesType
from .steps import group_steps

MIN_RELATIVE_ERROR = 0.05
"""A member's error counts as at least this share of the mean, so that a perfect record stays finite."""
MAX_ERROR_QUANTILE = 0.99
"""Rows whose errors are above this quantile are scaled down to it, so that no few rows decide the weights."""
TIE_PENALTY = 0.1
SUM_PENALTY = 100.0
"""The weights, in a least-squares system, of the pull to the prior and of the constraint to sum to 1."""
KINK_WIDTH = 0.02
"""The width over which the absolute error is rounded, as a share of its mean."""


@dataclass(frozen=True)
class CombinerConfig(Persistent, tag="forecast_combiner_config"):
    """How far a `Combiner` trusts the scored forecasts."""

    sharpness: float = 12.0
    """A member's prior weight is multiplied by its relative error to the power of minus this."""
    subset_sharpness: float = 3.0
    """The same, for the further adjustment to one type of series or one group of steps."""
    series_sharpness: float = 4.0
    """The same, for a member's recent error on the series itself."""
    sharpness_row_count: float = 25.0
    """Independent errors at which the first two exponents reach half their value."""
    series_period_count: float = 20.0
    """Scored periods of a series at which `series_sharpness` reaches half its value."""
    optimum_row_count: float = 600.0
    """Independent errors at which the weights with the least loss count as much as the adjusted prior."""
    tolerated_regret: float = 0.4
    """The logarithm of the weighted members' error over the best one's from which a series falls back."""
    iteration_count: int = 8
    """Rounds of reweighted least squares, which approximate least absolute deviations."""


class Combiner(Persistent, tag="forecast_combiner"):
    """Convex weights for each type of series and group of steps, adjusted by each series' recent errors.

    The weights of all regular series are fitted first. They are the prior of each type's weights, which
    are in turn the prior of each group of steps within that type.

    Parameters
    ----------
    prior_weights : ndarray of shape (series types, members)
        The relative weights before any forecast is scored. A member with 0 never gets weight.
    is_squared : bool
        Whether to minimize the squared error, for the mean, or the absolute error, for the median.
    config : CombinerConfig
        The shrinkage.
    """

    def __init__(self, prior_weights: np.ndarray, is_squared: bool, config: CombinerConfig) -> None:
        self.prior_weights = prior_weights / prior_weights.sum(axis=1, keepdims=True)
        self.is_squared = is_squared
        self.config = config
        self._weights = self.prior_weights[:, None, :]

    def fit(self, records: ForecastRecords, row_weights: np.ndarray) -> None:
        """Fit the weights on scored `records`, each of which counts by its entry in `row_weights`."""
        errors = records.compute_scaled_errors()
        row_errors = np.abs(errors).mean(axis=1)
        errors /= np.maximum(normalize(row_errors, np.quantile(row_errors, MAX_ERROR_QUANTILE)), 1)[:, None]

        def fit_rows(is_selected: np.ndarray, prior: np.ndarray, sharpness: float) -> np.ndarray:
            rows = np.flatnonzero(is_selected)
            independent_count = records.count_independent_rows(rows)
            return self._fit_weights(errors[rows], row_weights[rows], independent_count, prior, sharpness)

        config = self.config
        special_types = (SeriesType.SHORT, SeriesType.INTERMITTENT)
        is_regular = ~np.isin(records.series_types, special_types)
        regular_weights = fit_rows(is_regular, self.prior_weights[SeriesType.NOISY], config.sharpness)
        groups = group_steps(records.steps)
        weights = np.empty((len(SeriesType), groups.max() + 1, errors.shape[1]))
        for series_type in SeriesType:
            is_type = records.series_types == series_type
            if series_type in special_types:
                type_weights = fit_rows(is_type, self.prior_weights[series_type], config.sharpness)
            else:
                type_weights = fit_rows(is_type, regular_weights, config.subset_sharpness)
            for group in range(weights.shape[1]):
                is_selected = is_type & (groups == group)
                weights[series_type, group] = fit_rows(is_selected, type_weights, config.subset_sharpness)
        self._weights = weights

    def compute_weights(self, records: ForecastRecords) -> np.ndarray:
        """Return the weight of each member in each row of `records`."""
        groups = np.minimum(group_steps(records.steps), self._weights.shape[1] - 1)
        weights = self._weights[records.series_types, groups]
        mean_errors = (weights * records.member_errors).sum(axis=1, keepdims=True)
        relative_errors = np.maximum(normalize(records.member_errors, mean_errors), MIN_RELATIVE_ERROR)
        confidence = records.evidence / (records.evidence + self.config.series_period_count)
        if self.is_squared:
            # Absolute errors favour forecasts of zero, which would bias the mean of intermittent demand.
            confidence[records.series_types == SeriesType.INTERMITTENT] = 0
        weights = weights * relative_errors ** (-self.config.series_sharpness * confidence[:, None])
        weights /= weights.sum(axis=1, keepdims=True)
        # A few sales decide which member leads on an intermittent series.
        confidence[records.series_types == SeriesType.INTERMITTENT] = 0
        return self._fall_back_to_leaders(weights, relative_errors, confidence)

    def _fall_back_to_leaders(
        self, weights: np.ndarray, relative_errors: np.ndarray, confidence: np.ndarray
    ) -> np.ndarray:
        """Move weight to a series' best members, however small their prior, if the others do far worse."""
        ratios = relative_errors / relative_errors.min(axis=1, keepdims=True)
        leader_weights = ratios**-self.config.sharpness
        leader_weights /= leader_weights.sum(axis=1, keepdims=True)
        regret = np.log((weights * ratios).sum(axis=1)) * np.sqrt(confidence)
        shares = np.clip(regret / self.config.tolerated_regret - 1, 0, 1)[:, None]
        return shares * leader_weights + (1 - shares) * weights

    def _fit_weights(
        self,
        errors: np.ndarray,
        row_weights: np.ndarray,
        independent_count: float,
        prior: np.ndarray,
        sharpness: float,
    ) -> np.ndarray:
        """Return a blend of the best convex weights on `errors` and of `prior`, adjusted to each loss."""
        config = self.config
        losses = np.sqrt(row_weights @ errors**2) if self.is_squared else row_weights @ np.abs(errors)
        if prior @ losses == 0:
            return prior
        relative_losses = np.maximum(losses / (prior @ losses), MIN_RELATIVE_ERROR)
        confidence = independent_count / (independent_count + config.sharpness_row_count)
        adjusted = prior * relative_losses ** (-sharpness * confidence)
        adjusted /= adjusted.sum()

        is_allowed = prior > 0
        optimum = np.zeros(len(prior))
        optimum[is_allowed] = self._minimize_loss(errors[:, is_allowed], row_weights, adjusted[is_allowed])
        share = independent_count / (independent_count + config.optimum_row_count)
        return share * optimum + (1 - share) * adjusted

    def _minimize_loss(self, errors: np.ndarray, row_weights: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return the convex weights with the least loss, searching from the weights `start`."""
        weights = start
        for _ in range(1 if self.is_squared else self.config.iteration_count):
            residuals = np.abs(errors @ weights)
            if residuals.max() < 1e-6:
                break
            effective = row_weights
            if not self.is_squared:
                effective = row_weights / np.maximum(residuals, KINK_WIDTH * residuals.mean())
            gram = (errors.T * effective) @ errors / (effective @ residuals**2)
            weights = _minimize_quadratic(gram, start)
        return weights


def _minimize_quadratic(gram: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimize `w @ gram @ w` over convex weights. A slight pull to `start` settles ties between members."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    root = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T
    matrix = np.vstack([root, TIE_PENALTY * np.eye(len(start)), np.full(len(start), SUM_PENALTY)])
    targets = np.concatenate([np.zeros(len(start)), TIE_PENALTY * start, [SUM_PENALTY]])
    weights, _ = nnls(matrix, targets, maxiter=100 * len(start))
    return weights / weights.sum()
