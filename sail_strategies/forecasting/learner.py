"""Adapts regressors between the forecaster, which has arrays, and the searches, which have learners."""

import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from ..data.batch import NO_LABELS, Batch, Prediction
from ..data.schema import Schema
from ..data.values import Kind
from ..models.adapters.pipeline import as_learner
from ..models.learner import Learner, LearnerTags, Params
from ..storage.persistent import Persistent
from .booster import Booster
from .members.defaults import MemberFactory
from .settings import ForecastSettings

DEFAULT_GRID = {"leaf_count": [20, 40, 80], "min_leaf_size": [20, 50, 150], "column_share": [0.2, 0.35, 0.6]}
"""The booster's parameters that searches tune. The centre of the grid is the default."""


class PairLearner(Learner, tag="forecast_pair_learner"):
    """The strategy's template if a horizon is set. Its rows are (origin, step) pairs, not rows of the stream.

    Parameters
    ----------
    settings : ForecastSettings
        What the model that is built from this template forecasts.
    pipeline : estimator or None
        The user's regressor. None is the built-in booster.
    """

    def __init__(self, settings: ForecastSettings, pipeline: Any) -> None:
        self.settings = settings
        self.is_custom = pipeline is not None
        self.learner = as_learner(pipeline if self.is_custom else Booster())

    @property
    def name(self) -> str:
        return self.learner.name

    def get_tags(self) -> LearnerTags:
        """Any strategy can run a forecaster, whose state follows every row whatever its regressor is."""
        return replace(self.learner.get_tags(), incremental=True)

    def with_params(self, params: Params, seed: int) -> Self:
        configured = copy.copy(self)
        configured.learner = self.learner.with_params(params, seed)
        return configured

    def check_compatibility(self, rows: Batch, incremental: bool) -> None:
        """Accept any `rows`, since the regressor gets numeric features in their place."""

    def fit(self, rows: Batch) -> None:
        supports_weights = self.learner.get_tags().supports_weights
        self.learner.fit_final(rows if supports_weights else replace(rows, weights=None))

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        return self.learner.predict(rows)

    def build_member_factory(self, params: Params, seed: int) -> MemberFactory:
        """Return the factory of members whose regressor has `params`."""
        if self.is_custom:
            return MemberFactory(LearnerRegressor(self, params, seed), self.name, seed)
        return MemberFactory(Booster(random_state=seed).set_params(**params), seed=seed)


class LearnerRegressor(RegressorMixin, BaseEstimator, Persistent, tag="forecast_learner_regressor"):
    """Gives `template`, with `params` and `seed`, scikit-learn's interface on arrays."""

    def __init__(self, template: Learner, params: Params, seed: int) -> None:
        self.template = template
        self.params = params
        self.seed = seed

    def __sklearn_clone__(self) -> "LearnerRegressor":
        return LearnerRegressor(self.template, self.params, self.seed)

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        self.learner_ = self.template.with_params(self.params, self.seed)
        self.learner_.fit(build_pair_batch(X, y, sample_weight))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.learner_.predict(build_pair_batch(X)).values


def build_pair_batch(X: np.ndarray, y: np.ndarray = NO_LABELS, weights: np.ndarray | None = None) -> Batch:
    """Return the feature matrix `X`, its targets `y` and their `weights` as a batch."""
    return Batch(_build_schema(X.shape[1]), X.astype(float), np.empty((len(X), 0), object), y, weights)


@lru_cache(maxsize=8)
def _build_schema(column_count: int) -> Schema:
    columns = tuple(range(column_count))
    kind: Kind = "number"
    return Schema(columns, (kind,) * column_count, columns, (), "numpy", task="regression")
