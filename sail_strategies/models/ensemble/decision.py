"""Converts probabilities to the classes that optimise the user's metric."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...data.batch import Batch, Prediction, pad_columns
from ...data.schema import Schema
from ...storage.persistent import Persistent


@dataclass(frozen=True)
class DecisionConfig:
    """The tuning constants of `DecisionRule`."""

    powers: tuple[float, ...] = (0.0, 0.25, 0.5, 0.75, 1.0)
    """The candidate exponents. 0 is optimal for accuracy, and 1 for balanced accuracy."""
    initial_power: float = 0.5
    """The exponent until the first selection."""
    window_rows: int = 3000
    """The recent rows on which the exponents are compared."""
    selection_interval: int = 200
    """The rows between two comparisons, each of which evaluates the metric for every exponent."""


class DecisionRule(Persistent, tag="decision"):
    """Selects the class with the highest probability / frequency ** power.

    The power is the one with the best value of `metric` on recent rows.
    """

    config: ClassVar[DecisionConfig] = DecisionConfig()

    def __init__(self, metric: Any) -> None:
        self.metric = metric
        self.power = self.config.initial_power
        self.class_counts: np.ndarray = np.ones((1, 1))
        self._recent_classes = np.empty((0, 1 + len(self.config.powers)), int)
        """For each recent row, the true class and then the class that each power selects."""
        self._rows_since_selection = 0

    def select_classes(self, prediction: Prediction) -> Prediction:
        assert prediction.probabilities is not None
        return Prediction(self._apply_power(prediction.probabilities, self.power), prediction.probabilities)

    def update(self, rows: Batch, probabilities: np.ndarray) -> None:
        """Add labelled `rows` with their out-of-sample `probabilities`."""
        config = self.config
        selected_classes = [self._apply_power(probabilities, power) for power in config.powers]
        classes = np.column_stack([rows.y, *selected_classes])
        self._recent_classes = np.concatenate([self._recent_classes, classes])[-config.window_rows :]
        self.class_counts = np.bincount(self._recent_classes[:, 0])[None].astype(float)
        self._rows_since_selection += len(rows)
        if self._rows_since_selection < config.selection_interval:
            return
        self._rows_since_selection = 0
        scores = [self._compute_score(column, rows.schema) for column in self._recent_classes.T[1:]]
        if not np.isnan(scores).all():
            self.power = config.powers[np.nanargmax(scores)]

    def clone_empty(self) -> "DecisionRule":
        return DecisionRule(self.metric.clone_empty())

    def _apply_power(self, probabilities: np.ndarray, power: float) -> np.ndarray:
        counts = pad_columns(self.class_counts, probabilities.shape[1])
        # A class without recent rows is treated like the most frequent, so that it is not favoured.
        smoothed_counts = np.where(counts, counts + 1, counts.max())
        return (probabilities / smoothed_counts**power).argmax(axis=1)

    def _compute_score(self, predicted_classes: np.ndarray, schema: Schema) -> float:
        """Return the metric on the recent rows, negated if lower is better."""
        metric = self.metric.clone_empty()
        metric.update(self._recent_classes[:, 0], Prediction(predicted_classes), schema)
        return metric.get() if metric.bigger_is_better else -metric.get()
