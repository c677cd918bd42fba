"""Heads convert an ensemble's weighted outputs to predictions. There is one for each type of output."""

from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np

from ...data.batch import Batch, Prediction
from ...features.names import LEVEL, SCALE
from ...features.outliers import TargetOutlierFilter, find_label_outliers
from ...storage.persistent import Persistent
from ...tasks import Task, get_task
from .calibration import Calibration, QuantileShift
from .decision import DecisionRule
from .fallback import ENSEMBLE, TRIVIAL_PREDICTORS, FrequencyFallback, SeriesFallback
from .spikes import SpikeModel

SHOCK_SCALES = 100.0
"""A label this many scales from its series' level is not learned, even if many rows share the deviation.

It is a sentinel value or the start of a new level, which the features adopt after a few steps.
"""


class OutputHead(Persistent, tag="output_head"):
    """Serves the weighted outputs unchanged. It suits scores, which have no calibration and no outliers.

    `outputs` always has shape (rows, outputs). `remoteness` says from 0 to 1 how far each row lies beyond the
    usual horizon, and is None if no row does.
    """

    storage_dtype: ClassVar[str] = "float64"
    """The precision that member outputs need when many are held in memory."""
    scores_every_batch: ClassVar[bool] = False
    """Whether `score_batch` does anything."""

    def to_prediction(self, rows: Batch, outputs: np.ndarray, remoteness: np.ndarray | None) -> Prediction:
        return get_task(rows.schema).to_prediction(outputs)

    def get_trivial_weights(self) -> dict[str, float]:
        """Return the weights of the trivial predictors that it has fallen back to, by name."""
        return {}

    def decompose_outputs(
        self, rows: Batch, outputs: np.ndarray, remoteness: np.ndarray | None
    ) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
        """Return the weight of `outputs` in each row's prediction, and the terms that columns add to it."""
        return np.full(len(rows), 1 - sum(self.get_trivial_weights().values())), {}

    def score_batch(self, rows: Batch, outputs: np.ndarray, is_validation: bool) -> None:
        """Learn from the out-of-sample `outputs` for a batch that has just been labelled, or was held out."""

    def score_round(self, rows: Batch, outputs: np.ndarray, sample_rows: float) -> None:
        """Learn from a round's out-of-sample `outputs`. `sample_rows` is the rows per effective sample."""

    def score_long_horizon(self, rows: Batch, outputs: np.ndarray, is_validation: bool) -> None:
        """Learn from a round's `outputs` under the long-horizon weights."""

    def record_fit(self, rows: Batch) -> None:
        """Take note of the rows that the members are about to be fitted on."""

    def update_target_range(self, rows: Batch) -> None:
        """Take note of the labels of an incremental update."""

    def allow_any_target(self) -> None:
        """Remove the limits on predictions, because a member was trained on unknown labels."""

    def flag_outliers(self, rows: Batch) -> np.ndarray | None:
        """Take the next labelled `rows`. Return a mask of the labels to ignore, or None for none."""
        return None

    def find_training_outliers(self, rows: Batch) -> np.ndarray:
        """Return a mask of the labels to leave out of a fit on `rows`."""
        return np.zeros(len(rows), bool)

    def clone_empty(self) -> "OutputHead":
        """Return a head with the same settings and no state."""
        return type(self)()


class ProbabilityHead(OutputHead, tag="probability_head"):
    """Calibrates class probabilities, and selects the class by `decision_rule` or else the most probable."""

    storage_dtype = "float32"

    def __init__(self, decision_rule: DecisionRule | None) -> None:
        self.decision_rule = decision_rule
        self.calibration = Calibration()
        self.fallback = FrequencyFallback()

    def to_prediction(self, rows: Batch, outputs: np.ndarray, remoteness: np.ndarray | None) -> Prediction:
        probabilities = self.fallback.blend_outputs(self.calibration.calibrate_probabilities(outputs))
        prediction = super().to_prediction(rows, probabilities, remoteness)
        return self.decision_rule.select_classes(prediction) if self.decision_rule else prediction

    def get_trivial_weights(self) -> dict[str, float]:
        return self.fallback.get_trivial_weights()

    def score_round(self, rows: Batch, outputs: np.ndarray, sample_rows: float) -> None:
        probabilities = self.calibration.calibrate_probabilities(outputs)
        if self.decision_rule:
            self.decision_rule.update(rows, self.fallback.blend_outputs(probabilities))
        targets = get_task(rows.schema).to_outputs(rows.y, rows.schema)
        self.calibration.update(outputs, targets, sample_rows)
        if rows.features is not None:  # Like the other trivial predictors, it is for the built-in models.
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            self.fallback.score_outputs(probabilities, targets, weights, sample_rows)

    def clone_empty(self) -> "ProbabilityHead":
        return ProbabilityHead(self.decision_rule.clone_empty() if self.decision_rule else None)


class QuantityHead(OutputHead, tag="quantity_head"):
    """Serves a numeric target under `loss`, which is a name or a quantile, and filters outlying labels."""

    scores_every_batch = True

    def __init__(self, loss: str | float) -> None:
        self.quantile_shift = None if isinstance(loss, str) else QuantileShift(loss)
        self.fallback = SeriesFallback(loss)
        self.spikes = SpikeModel()
        self.outlier_filter = TargetOutlierFilter()
        self.lower_bound = 0.0
        """Predictions are not negative until a label has been."""

    def to_prediction(self, rows: Batch, outputs: np.ndarray, remoteness: np.ndarray | None) -> Prediction:
        outputs = self.fallback.blend_outputs(rows, self._adjust_outputs(rows, outputs), remoteness)
        if self.spikes.rules:
            outputs = np.maximum(self.spikes.blend_outputs(rows, outputs), self.lower_bound)
        return super().to_prediction(rows, outputs, remoteness)

    def get_trivial_weights(self) -> dict[str, float]:
        return self.fallback.get_trivial_weights()

    def decompose_outputs(
        self, rows: Batch, outputs: np.ndarray, remoteness: np.ndarray | None
    ) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
        candidates, weights = self.fallback.weight_candidates(
            rows, self._adjust_outputs(rows, outputs), remoteness
        )
        terms: dict[Hashable, np.ndarray] = {
            name: candidates[:, index] * weights[:, index]
            for index, name in enumerate(TRIVIAL_PREDICTORS, start=1)
            if weights[:, index].any()
        }
        own_weights = weights[:, ENSEMBLE]
        for column, predictions, rule_weights in self.spikes.weight_rules(rows):
            own_weights = own_weights * (1 - rule_weights)
            terms = {name: term * (1 - rule_weights) for name, term in terms.items()}
            terms[column] = terms.get(column, 0.0) + rule_weights * predictions
        return own_weights, terms

    def score_batch(self, rows: Batch, outputs: np.ndarray, is_validation: bool) -> None:
        outputs = self._adjust_outputs(rows, outputs)
        self.fallback.score_outputs(rows, outputs, is_validation)
        self.spikes.score_outputs(rows, outputs)

    def score_round(self, rows: Batch, outputs: np.ndarray, sample_rows: float) -> None:
        if self.quantile_shift:
            self.quantile_shift.update(rows, outputs)

    def score_long_horizon(self, rows: Batch, outputs: np.ndarray, is_validation: bool) -> None:
        self.fallback.score_long_horizon(rows, self._adjust_outputs(rows, outputs), is_validation)

    def record_fit(self, rows: Batch) -> None:
        self.update_target_range(rows)
        self.fallback.initialise_from_labels(rows)
        self.spikes.find_rules(rows)

    def update_target_range(self, rows: Batch) -> None:
        if self.lower_bound == 0 and np.count_nonzero(rows.y < 0):
            self.allow_any_target()

    def allow_any_target(self) -> None:
        self.lower_bound = -np.inf

    def flag_outliers(self, rows: Batch) -> np.ndarray | None:
        outlier_mask = self.outlier_filter.update(rows)
        shock_mask = _find_shocks(rows)
        if not np.count_nonzero(shock_mask):
            return outlier_mask
        return shock_mask if outlier_mask is None else shock_mask | outlier_mask

    def find_training_outliers(self, rows: Batch) -> np.ndarray:
        return find_label_outliers(rows) | _find_shocks(rows)

    def clone_empty(self) -> "QuantityHead":
        return QuantityHead(self.fallback.loss)

    def _adjust_outputs(self, rows: Batch, outputs: np.ndarray) -> np.ndarray:
        if self.quantile_shift:
            outputs = self.quantile_shift.shift_outputs(rows, outputs)
        return np.maximum(outputs, self.lower_bound)


def _find_shocks(rows: Batch) -> np.ndarray:
    """Return a mask of the labels that are over `SHOCK_SCALES` from the level of their series, if any."""
    if SCALE not in rows.schema.feature_indices:
        return np.zeros(len(rows), bool)
    return np.abs(rows.y - rows.feature(LEVEL)) / SHOCK_SCALES > rows.feature(SCALE)


def create_head(task: Task, metric: Any, loss: str | float) -> OutputHead:
    """Return the head for the outputs of `task`, set up to optimise `metric` and its training `loss`."""
    if task.supports_probabilities:
        rewards_most_probable_class = metric.needs_probabilities or metric.name == "Accuracy"
        return ProbabilityHead(None if rewards_most_probable_class else DecisionRule(metric.clone_empty()))
    if task.supports_intervals:
        return QuantityHead(loss)
    return OutputHead()
