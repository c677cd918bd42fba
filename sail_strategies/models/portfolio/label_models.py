"""Models that use only earlier labels, and no input columns."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from ...data.batch import Batch, pad_columns, repeat_value
from ...features.names import LAST_LABEL, LAST_VALUE, LEVEL, RUN_LENGTH
from ...tasks import Task
from ..learner import LearnerTags, Params
from .base import BuiltInModel, RefitSchedule, get_feature_column, get_loss_quantile, spread_contributions

MAX_RUN_LENGTH = 50
"""Longer runs of one class share the statistics of this length."""
RUN_PRIOR_COUNT = 0.5
"""The pseudo-count for both outcomes of a run: the Jeffreys prior."""


class Median(BuiltInModel, tag="median"):
    """The median of the window, or the quantile of the loss. It suits a target that is nearly always zero."""

    defaults: ClassVar[Params] = {"window": 500}
    refit_schedule = RefitSchedule(interval=100)

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        return task.supports_intervals

    def get_tags(self) -> LearnerTags:
        return replace(super().get_tags(), supports_long_horizon=True)

    def fit(self, rows: Batch) -> None:
        y = (rows.drop_zero_weights() or rows).y[-self.params["window"] :]
        self.median = float(np.quantile(y, get_loss_quantile(self.loss)))

    def predict_outputs(self, rows: Batch) -> np.ndarray:
        return repeat_value(self.median, len(rows)).reshape(-1, 1, 1)


class LastValue(BuiltInModel, tag="last_value"):
    """The naive forecast: the last label of the row's series. Its second variant is the series' level."""

    defaults: ClassVar[Params] = {"window": 100}
    refit_schedule = RefitSchedule(interval=100_000, growth=10.0)

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        return task.supports_intervals

    def get_tags(self) -> LearnerTags:
        return replace(super().get_tags(), output_variant_count=2)

    def fit(self, rows: Batch) -> None:
        self.default_value = float(np.median((rows.drop_zero_weights() or rows).y))

    def predict_outputs(self, rows: Batch) -> np.ndarray:
        has_series = LEVEL in rows.schema.feature_indices
        outputs = np.empty((len(rows), 1, 2))
        outputs[:, 0, 0] = rows.feature(LAST_VALUE if has_series else LAST_LABEL)
        outputs[:, 0, 1] = rows.feature(LEVEL if has_series else LAST_LABEL)
        if np.count_nonzero(np.isnan(outputs)):
            last_values, levels = outputs[:, 0].T
            np.copyto(levels, self.default_value, where=np.isnan(levels))
            np.copyto(last_values, levels, where=np.isnan(last_values))
        return outputs

    def compute_contributions(self, rows: Batch, output_indices: np.ndarray, variant: int) -> np.ndarray:
        name = (LAST_VALUE, LEVEL)[variant] if LEVEL in rows.schema.feature_indices else LAST_LABEL
        deviations = self.predict_outputs(rows)[:, :, variant] - self.default_value
        return spread_contributions(deviations, np.array([get_feature_column(rows, name)]))


class Succession(BuiltInModel, tag="succession"):
    """A semi-Markov chain: how often a run of one class continues at each length, and which class follows."""

    defaults: ClassVar[Params] = {"window": 2000}
    refit_schedule = RefitSchedule(interval=1000)

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        return task.supports_probabilities

    def fit(self, rows: Batch) -> None:
        self.run_counts = np.zeros((MAX_RUN_LENGTH + 1, 2))
        """By run length: how many runs ended, and how many continued."""
        self.transition_counts = np.zeros((0, 0))
        """By the class of a run that ended, and the next class."""
        self.partial_fit(rows[-self.params["window"] :], transformers=True)

    def partial_fit(self, rows: Batch, transformers: bool) -> None:
        new_class_count = len(rows.schema.classes) - len(self.transition_counts)
        if new_class_count:
            self.transition_counts = np.pad(self.transition_counts, (0, new_class_count))
        rows = rows.drop_zero_weights()
        if not len(rows):
            return
        last_classes, run_lengths = self._get_runs(rows)
        continues = rows.y == last_classes
        np.add.at(self.run_counts, (run_lengths, continues.astype(int)), 1.0)
        np.add.at(self.transition_counts, (last_classes[~continues], rows.y[~continues]), 1.0)

    def predict_outputs(self, rows: Batch) -> np.ndarray:
        last_classes, run_lengths = self._get_runs(rows)
        ended_counts, continued_counts = (self.run_counts[run_lengths] + RUN_PRIOR_COUNT).T
        continuation = continued_counts / (ended_counts + continued_counts)
        same_class = (np.arange(len(rows)), last_classes)
        probabilities = self.transition_counts[last_classes] + 1 / len(self.transition_counts)
        probabilities[same_class] = 1e-9  # Not zero, since it may be the only class.
        probabilities *= ((1 - continuation) / probabilities.sum(axis=1))[:, None]
        probabilities[same_class] += continuation
        return probabilities[:, :, None]

    def compute_contributions(self, rows: Batch, output_indices: np.ndarray, variant: int) -> np.ndarray:
        probabilities = pad_columns(self.predict_outputs(rows)[:, :, 0], output_indices.max() + 1)
        selected = np.take_along_axis(probabilities, output_indices[:, None], axis=1)
        deviations = selected - 1 / len(self.transition_counts)
        return spread_contributions(deviations, np.array([get_feature_column(rows, LAST_LABEL)]))

    def _get_runs(self, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's last class and run length. NaN and new classes map to the last table entry."""
        last_classes = np.fmin(rows.feature(LAST_LABEL), len(self.transition_counts) - 1)
        run_lengths = np.fmin(rows.feature(RUN_LENGTH), MAX_RUN_LENGTH)
        return last_classes.astype(int), run_lengths.astype(int)
