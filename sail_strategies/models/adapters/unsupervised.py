"""Gives anomaly detectors and clusterers the interface of a regressor, which the pipeline's stages run."""

import math
import sys
from collections.abc import Hashable, Iterator
from numbers import Real
from typing import Any, Self

import numpy as np
from river import anomaly
from river import base as river
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.neighbors import KNeighborsRegressor, LocalOutlierFactor
from sklearn.utils import Tags, get_tags

from ...data.schema import TaskName
from ...data.views import Row


def infer_unsupervised_task(model: Any) -> TaskName | None:
    """Return the task of a final step that needs no labels, or None if it is not such a step."""
    if isinstance(model, river.AnomalyDetector | river.SupervisedAnomalyDetector | river.AnomalyFilter):
        return "anomaly"
    if isinstance(model, river.Clusterer):
        return "clustering"
    estimator_type = get_tags(model).estimator_type if isinstance(model, BaseEstimator) else None
    if estimator_type == "outlier_detector" or _is_pyod_detector(model):
        return "anomaly"
    is_mixture = estimator_type == "density_estimator" and hasattr(model, "predict")
    return "clustering" if estimator_type == "clusterer" or is_mixture else None


def wrap_unsupervised(model: Any) -> Any:
    """Return a regressor that predicts the anomaly score or the cluster label of the unfitted `model`."""
    if isinstance(_get_river_detector(model), river.SupervisedAnomalyDetector):
        return RiverColumnDetector(model)
    is_river = isinstance(model, river.Estimator)
    if infer_unsupervised_task(model) == "anomaly":
        return RiverDetector(model) if is_river else SklearnDetector(model)
    return RiverClusterer(model) if is_river else SklearnClusterer(model)


def _get_river_detector(model: Any) -> Any:
    """Return the detector inside `model` if that is one of river's filters, and else `model` itself."""
    return model.anomaly_detector if isinstance(model, river.AnomalyFilter) else model


def _is_pyod_detector(model: Any) -> bool:
    return any(base.__module__.startswith("pyod.") for base in type(model).__mro__)


class SklearnWrapper(RegressorMixin, BaseEstimator):
    """A regressor that takes the inputs of the unsupervised `model`."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.model).input_tags
        return tags


class SklearnClusterer(SklearnWrapper):
    """Predicts cluster labels. If the model has no `predict`, the nearest training row gives the label."""

    def fit(self, X: Any, y: Any = None) -> Self:
        if hasattr(self.model, "predict"):
            self.predictor_ = self.model.fit(X)
        else:
            self.predictor_ = KNeighborsRegressor(n_neighbors=1).fit(X, self.model.fit_predict(X))
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.predictor_.predict(X)


class SklearnDetector(SklearnWrapper):
    """Predicts a score that rises with abnormality. scikit-learn's own scores fall, and PyOD's rise."""

    def fit(self, X: Any, y: Any = None) -> Self:
        if isinstance(self.model, LocalOutlierFactor):  # Otherwise it scores only its training rows.
            self.model.set_params(novelty=True)
        self.model.fit(X)
        return self

    def predict(self, X: Any) -> np.ndarray:
        if _is_pyod_detector(self.model):
            return self.model.decision_function(X)
        return -self.model.decision_function(X)


class RiverWrapper(river.Regressor):
    """A regressor that trains the unsupervised `model` without the target."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def learn_one(self, x: Row, y: Any) -> None:
        self.model.learn_one(x)


class RiverClusterer(RiverWrapper):
    """Predicts cluster labels."""

    def predict_one(self, x: Row) -> float:
        return self.model.predict_one(x)


class RiverDetector(RiverWrapper):
    """Predicts a score that rises with abnormality, as all of river's do but that of its one-class SVM."""

    def predict_one(self, x: Row) -> float:
        score = self.model.score_one(x)
        return -score if isinstance(_get_river_detector(self.model), anomaly.OneClassSVM) else score


class RiverColumnDetector(RiverWrapper):
    """Runs a copy of a detector of one value on each numeric column, and predicts the highest score.

    River calls such a `model` supervised. It gets the column as y, and the other columns as x.
    """

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._detectors: dict[Hashable, Any] = {}

    def learn_one(self, x: Row, y: Any) -> None:
        for name, other_columns, value in _split_columns(x):
            if name not in self._detectors:
                self._detectors[name] = self.model.clone()
            self._detectors[name].learn_one(other_columns, value)

    def predict_one(self, x: Row) -> float:
        scores = [
            self._detectors[name].score_one(other_columns, value)
            for name, other_columns, value in _split_columns(x)
            if name in self._detectors
        ]
        score = max(scores, default=0.0)
        if isinstance(_get_river_detector(self.model), anomaly.GaussianScorer):
            # Its score is 1 minus a tail probability, and a bounded score cannot be calibrated far out.
            return -math.log(max(1 - score, sys.float_info.epsilon))
        return score


def _split_columns(x: Row) -> Iterator[tuple[Hashable, Row, float]]:
    """Yield the name of each number in the row `x`, the rest of the row, and that number."""
    for name, value in x.items():
        if isinstance(value, Real) and math.isfinite(value):
            yield name, {other: cell for other, cell in x.items() if other != name}, float(value)
