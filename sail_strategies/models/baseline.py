"""The learner that serves until a real fit succeeds."""

import numpy as np

from ..data.batch import Batch, Prediction
from ..tasks import get_task
from .learner import Learner


class Baseline(Learner, tag="baseline"):
    """Predicts the majority class or the mean.

    Attributes
    ----------
    value : number
        The prediction for every row.
    probabilities : ndarray or None
        The class frequencies of a classification.
    """

    def fit(self, rows: Batch) -> None:
        self.probabilities: np.ndarray | None = None
        if get_task(rows.schema).supports_probabilities:
            self.probabilities = np.bincount(rows.y) / len(rows)
            self.value = self.probabilities.argmax()
        else:
            self.value = rows.y.mean()

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        values = np.full(len(rows), self.value)
        if self.probabilities is None:
            return Prediction(values)
        return Prediction(values, np.tile(self.probabilities, (len(rows), 1)))
