"""The interface of a task."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.schema import Schema, TaskName


class EncodedLabels(NamedTuple):
    """Labels in the form of `Batch.y`."""

    schema: Schema
    """The given schema, extended by any new class."""
    y: np.ndarray
    labelled_mask: np.ndarray | None
    """Which rows have a label. None if all do."""


class Task(ABC):
    """Encodes labels, converts model outputs and computes losses. A task holds no state.

    Models work on *outputs*: a table of floats with one row for each input row, which can be averaged.
    """

    name: ClassVar[TaskName]
    default_metric: ClassVar[str | tuple[str, ...]]
    """The name of each metric that is used when `scoring` is None."""
    value_dtype: ClassVar[type]
    """The dtype of `Batch.y` and `Prediction.values`."""
    needs_labels: ClassVar[bool] = True
    supports_probabilities: ClassVar[bool] = False
    """Whether the outputs are class probabilities."""
    supports_intervals: ClassVar[bool] = False
    """Whether a prediction is a quantity, which has quantiles and outliers."""
    supports_anomaly_scores: ClassVar[bool] = False
    """Whether `Prediction.scores` holds anomaly scores."""

    def cast_prediction(self, prediction: Prediction) -> Prediction:
        """Return a stored prediction, whose values are floats, with values of `value_dtype`."""
        if prediction.values.dtype.kind != "f" or self.value_dtype is float:
            return prediction
        return replace(prediction, values=prediction.values.astype(self.value_dtype))

    @abstractmethod
    def encode_labels(self, labels: list[Any], schema: Schema) -> EncodedLabels:
        """Convert the user's `labels`. Raises `InvalidLabelError` for one that does not suit the task."""

    @abstractmethod
    def count_outputs(self, schema: Schema) -> int:
        """Return the number of output columns."""

    @abstractmethod
    def to_outputs(self, y: np.ndarray, schema: Schema) -> np.ndarray:
        """Return the outputs of a model that predicts `y` with certainty."""

    @abstractmethod
    def to_prediction(self, outputs: np.ndarray) -> Prediction:
        """Return the prediction that `outputs` stand for."""

    @abstractmethod
    def compute_losses(self, rows: Batch, prediction: Prediction) -> np.ndarray:
        """Return each row's loss, which is finite and not negative."""

    @abstractmethod
    def count_rows_for_cases(self, case_count: int, rows: Batch) -> int:
        """Return how many rows like `rows` hold `case_count` informative labels."""


class UnsupervisedTask(Task):
    """A task that learns every row, with NaN in `Batch.y` if it has no label. It predicts integers."""

    value_dtype = int
    needs_labels = False

    def count_outputs(self, schema: Schema) -> int:
        return 1

    def to_outputs(self, y: np.ndarray, schema: Schema) -> np.ndarray:
        return y[:, None].astype(float)

    def to_prediction(self, outputs: np.ndarray) -> Prediction:
        return Prediction(outputs[:, 0].astype(int))

    def compute_losses(self, rows: Batch, prediction: Prediction) -> np.ndarray:
        """The loss is the first of `Prediction.scores`, which measures how unusual the row is."""
        return np.zeros(len(rows)) if prediction.scores is None else np.nan_to_num(prediction.scores[:, 0])

    def count_rows_for_cases(self, case_count: int, rows: Batch) -> int:
        return case_count
