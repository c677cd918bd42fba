"""The fitted models that `best_pipeline` returns."""

import pickle
from typing import Any, Protocol

import numpy as np

from ..data.batch import Batch, Prediction, pad_columns
from ..data.inputs import read_inputs
from ..data.schema import Schema
from ..storage.pickles import deep_copy
from ..tasks import get_task


class Predictor(Protocol):
    """The part that `Learner` and `Model` have in common."""

    @property
    def name(self) -> str: ...

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction: ...

    def export(self, schema: Schema) -> Any: ...


class FittedModel:
    """Gives scikit-learn's prediction methods to a model that is not an object of any library.

    Parameters
    ----------
    learner : Learner or Model
        The fitted model.
    schema : Schema
        The columns and classes that it was fitted on.
    features : FeaturePipeline, optional
        Computes the features that the built-in models need.
    """

    def __init__(self, learner: Predictor, schema: Schema, features: Any = None) -> None:
        self.learner = learner
        self.schema = schema
        self.features = features

    def __repr__(self) -> str:
        return f"FittedModel({self.learner.name})"

    @property
    def classes_(self) -> np.ndarray:
        """The class labels in sorted order."""
        return self.schema.labels[self.schema.sorted_codes]

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted label or value for each row of `X`."""
        rows = self._read_rows(X)
        if rows is None:
            return self.schema.decode_labels(np.empty(0, int))
        return self.schema.decode_labels(self.learner.predict(rows, False).values)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities for each row of `X`, with one column for each of `classes_`."""
        rows = self._read_rows(X)
        prediction = None if rows is None else self.learner.predict(rows, True)
        return sort_probabilities(prediction, self.schema)

    def _read_rows(self, X: Any) -> Batch | None:
        """Convert `X` and compute its features. Returns None if `X` has no rows."""
        rows = read_inputs(X, self.schema, "ignore", type_changes="ignore" if self.features else "refuse")
        if rows is not None and self.features:
            rows.features = self.features.compute_features(rows)
        return rows


def export_snapshot(model: Predictor, schema: Schema, features: Any = None) -> Any:
    """Return a copy of `model` for users. Later training does not change it, nor it the stream's model.

    `features` is the feature pipeline, if the built-in models are in use.
    """
    exported = FittedModel(model, schema, features) if features else model.export(schema)
    try:
        return deep_copy(exported)
    except (TypeError, pickle.PicklingError):  # A user's estimator may hold a lock or a connection.
        return exported


def sort_probabilities(prediction: Prediction | None, schema: Schema) -> np.ndarray:
    """Return the probabilities with one column for each class, in sorted order. None stands for no rows."""
    task = get_task(schema)
    if not task.supports_probabilities:
        raise AttributeError(f"predict_proba needs a classification, and this model's task is {task.name}.")
    class_count = len(schema.classes)
    if prediction is None or prediction.probabilities is None:
        return np.empty((0, class_count))
    return pad_columns(prediction.probabilities, class_count)[:, schema.sorted_codes]
