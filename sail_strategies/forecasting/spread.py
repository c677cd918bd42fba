"""Predicts the size of a forecast's error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..storage.persistent import Persistent
from .features import normalize
from .records import ForecastRecords, SeriesType

MIN_RELATIVE_SIZE = 0.02
"""Naive errors. It is added before taking logarithms, since a size can be 0."""
TYPICAL_DISAGREEMENT = 0.3
"""Naive errors. The members' disagreement is measured against this, which centres its logarithm."""
RECENT_ERROR_PERIOD_COUNT = 5.0
"""Scored periods at which a series' recent error counts as much as its scale."""
MAX_ERROR_RATIO = 5.0
"""An error counts as at most this many times its predicted size."""
PENALTY_ROW_COUNT = 10.0
"""The strength of the ridge penalty, as a number of independent errors."""
MAX_RELATIVE_FORECAST = 10.0
"""Magnitudes of the series. A larger forecast widens its spread no further."""
ITERATION_COUNT = 20
STEP_SIZE = 0.7
"""The share of each scoring step that is taken, since full steps can overshoot."""


@dataclass(frozen=True)
class CombinedForecasts:
    """Records with the members' `weights` in each row, of shape (rows, members)."""

    records: ForecastRecords
    weights: np.ndarray

    @cached_property
    def values(self) -> np.ndarray:
        """The weighted mean of the members' forecasts."""
        return (self.weights * self.records.member_forecasts).sum(axis=1)

    @cached_property
    def error_indicators(self) -> list[np.ndarray]:
        """Quantities in the target's unit that grow with the size of the error."""
        records = self.records
        deviations = np.abs(records.member_forecasts - self.values[:, None]) / TYPICAL_DISAGREEMENT
        confidence = records.evidence / (records.evidence + RECENT_ERROR_PERIOD_COUNT)
        recent_errors = (self.weights * records.member_errors).sum(axis=1)
        return [
            records.scales,
            (self.weights * deviations).sum(axis=1),
            np.median(deviations, axis=1),
            confidence * recent_errors + (1 - confidence) * records.scales,
            records.volatilities,
            records.recent_volatilities,
        ]


class SpreadModel(Persistent, tag="forecast_spread_model"):
    """A log-linear model of the mean absolute error. Until it is fitted, it predicts the naive error."""

    def __init__(self) -> None:
        self._coefficients: np.ndarray | None = None

    def fit(self, forecasts: CombinedForecasts, row_weights: np.ndarray, independent_count: float) -> None:
        """Fit a ridge-penalized gamma regression on scored `forecasts`, by Fisher scoring."""
        records = forecasts.records
        features = _build_features(forecasts)
        sizes = normalize(np.abs(records.targets - forecasts.values), records.naive_errors)
        penalties = np.full(features.shape[1], PENALTY_ROW_COUNT / independent_count)
        penalties[0] = 1 / independent_count
        weighted = features.T * (row_weights / row_weights.sum())
        information = weighted @ features + np.diag(penalties)
        coefficients = np.zeros(features.shape[1])
        for _ in range(ITERATION_COUNT):
            ratios = np.minimum(sizes / np.exp(features @ coefficients), MAX_ERROR_RATIO)
            gradient = weighted @ (ratios - 1) - penalties * coefficients
            coefficients += STEP_SIZE * np.linalg.solve(information, gradient)
        self._coefficients = coefficients

    def predict(self, forecasts: CombinedForecasts) -> np.ndarray:
        """Return the expected absolute error of each of `forecasts`."""
        naive_errors = forecasts.records.naive_errors
        if self._coefficients is None:
            return naive_errors
        return naive_errors * np.exp(_build_features(forecasts) @ self._coefficients)


def _build_features(forecasts: CombinedForecasts) -> np.ndarray:
    records = forecasts.records
    relative_values = np.minimum(
        normalize(np.abs(forecasts.values), records.magnitudes), MAX_RELATIVE_FORECAST
    )
    relative_values[records.series_types == SeriesType.INTERMITTENT] = 1
    sizes = [normalize(indicator, records.naive_errors) for indicator in forecasts.error_indicators]
    logarithms = np.log(
        np.column_stack([*sizes, relative_values, np.sqrt(records.steps)]) + MIN_RELATIVE_SIZE
    )
    return np.column_stack([np.ones(len(records)), logarithms])
