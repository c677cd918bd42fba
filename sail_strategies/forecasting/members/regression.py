"""Direct multi-step regression: one regressor for all series and steps, trained on (origin, step) pairs."""

from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from ..features import PairTable, fill_missing, normalize
from .base import Member
from .linear import PooledLinear

MIN_PAIR_COUNT = 60
"""Pairs that a fit needs."""
MAX_WEIGHT_RATIO = 5.0
"""No pair weighs more than this many times the median pair."""

Encoding = Literal["residual", "ratio"]


class TrainingSet(NamedTuple):
    """Encoded pairs in time order. The weights turn the regressor's error into a weighted, scaled error."""

    X: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray


class DirectRegression(Member, tag="forecast_regression"):
    """Applies a scikit-learn regressor to the lag features, in a unit that all series share.

    Parameters
    ----------
    name : str
        The member's name.
    regressor : estimator
        It is cloned for each fit. Missing features are NaN if its tags allow that, and filled otherwise.
    encoding : {"residual", "ratio"}
        "residual" models the error of a pooled linear forecast, in units of the series' scale, which suits
        trends and smooth seasons. "ratio" models the target over the series' recent magnitude, which suits
        multiplicative effects and exact zeros.
    is_median : bool
        Whether `regressor` estimates the median.
    is_tuned : bool
        Whether searches set its parameters.
    """

    prior_weight = 3.0
    is_regression = True

    def __init__(
        self, name: str, regressor: Any, encoding: Encoding, is_median: bool = False, is_tuned: bool = False
    ) -> None:
        self.name = name
        self.regressor = regressor
        self.encoding = encoding
        self.is_median = is_median
        self.is_tuned = is_tuned
        self._baseline = PooledLinear()
        self._fitted_regressor: Any = None

    def set_regressor(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, table: PairTable, targets: np.ndarray) -> None:
        if self.encoding == "residual":
            self._baseline.fit(table, targets)
        training_set = self.build_training_set(table, targets)
        if len(training_set.y) < MIN_PAIR_COUNT:
            self._fitted_regressor = None
            return
        regressor = clone(self.regressor)
        if has_fit_parameter(regressor, "sample_weight"):
            regressor.fit(training_set.X, training_set.y, sample_weight=training_set.sample_weight)
        else:
            regressor.fit(training_set.X, training_set.y)
        self._fitted_regressor = regressor

    def predict(self, table: PairTable) -> np.ndarray:
        if self._fitted_regressor is None:
            return np.full(len(table), np.nan)
        offsets, units = self._compute_encoding(table)
        encoded = self._fitted_regressor.predict(self._build_features(table, offsets, units))
        return offsets + units * encoded

    def build_training_set(self, table: PairTable, targets: np.ndarray) -> TrainingSet:
        """Return what the regressor is fitted on, which is also what a parameter search needs."""
        offsets, units = self._compute_encoding(table)
        is_usable = (table.statistics.scale > 0) & (units > 0)
        weights = units[is_usable] / table.statistics.scale[is_usable]
        if len(weights):
            weights = np.minimum(weights / np.median(weights), MAX_WEIGHT_RATIO)
        weights = weights * table.target_weights[is_usable]
        features = self._build_features(table, offsets, units)
        return TrainingSet(features[is_usable], normalize(targets - offsets, units)[is_usable], weights)

    def _compute_encoding(self, table: PairTable) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset and the unit of each pair: the regressor sees `(target - offset) / unit`."""
        statistics = table.statistics
        if self.encoding == "residual":
            return fill_missing(self._baseline.predict(table), statistics.level), statistics.scale
        units = np.where(statistics.zero_share > 0, statistics.magnitude, np.abs(statistics.level))
        units = np.maximum(units, statistics.scale / 2)
        return np.where(statistics.scale > 0, 0, statistics.last), np.where(statistics.scale > 0, units, 0)

    def _build_features(self, table: PairTable, offsets: np.ndarray, units: np.ndarray) -> np.ndarray:
        allows_nan = get_tags(self.regressor).input_tags.allow_nan
        estimates = list(table.estimates.values())
        if not allows_nan:
            estimates = [fill_missing(estimate, table.statistics.level) for estimate in estimates]
        columns = [normalize(estimate - offsets, units) for estimate in estimates]
        if self.encoding == "residual":
            columns.append(normalize(offsets - table.statistics.level, units))
            columns.append(normalize(offsets, units))
        with np.errstate(over="ignore"):
            features = np.array([*columns, *table.descriptors.values()], dtype=np.float32).T
        return features if allows_nan else np.nan_to_num(features)
