"""The stream's recent past: its last labels, and each input's deviation from its moving means."""

import math
from collections.abc import Hashable

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch, pad_columns
from ...data.schema import Schema
from ..means import MovingMeans
from ..names import LAST_LABEL, RUN_LENGTH, format_memory
from ..scaling import MAX_MAGNITUDE
from ..targets import TargetNames, count_target_columns
from .base import HIDDEN, RECENT, FeatureBlock, FeatureSpec

TARGET_RATES = (1.0, 0.3, 0.05, 0.01)
INPUT_RATES = (0.6, 0.04)


class RecentTargets(FeatureBlock, tag="recent_targets"):
    """The last label, the length of its run, the label before it, and moving means of the target."""

    def __init__(self) -> None:
        self.last_label = np.nan
        self.run_length = 0
        self.means = MovingMeans(TARGET_RATES, 1)
        self.second_last_targets = np.full((1, 1), np.nan)

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        names = [LAST_LABEL, f"log {RUN_LENGTH}"]
        names += [f"{mean}, {format_memory(rate)}" for rate in TARGET_RATES for mean in target_names.means]
        names += [f"{target}, second-last row" for target in target_names.columns]
        return [FeatureSpec(RUN_LENGTH, (), HIDDEN), *(FeatureSpec(name, (), RECENT) for name in names)]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        target_count = count_target_columns(rows.schema)
        return [
            np.array([[self.run_length, self.last_label, math.log1p(self.run_length)]]),
            pad_columns(self.means.means, target_count).reshape(1, -1),
            pad_columns(self.second_last_targets, target_count),
        ]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        self.second_last_targets = targets[-2:-1].copy() if len(rows) > 1 else self.means.means[:1]
        self.means.add(targets)
        for label in rows.y.tolist():
            self.run_length = self.run_length + 1 if label == self.last_label else 1
            self.last_label = label


class RecentInputs(FeatureBlock, tag="recent_inputs"):
    """Each of the numeric `columns` minus its fast and its slow moving mean over the labelled rows.

    The means follow labelled rows, so that an input's change covers the same interval as the target's.
    """

    def __init__(self, columns: tuple[Hashable, ...], schema: Schema) -> None:
        self.columns = columns
        self.column_indices = np.array([schema.column_indices[name] for name in columns], int)
        self.means = MovingMeans(INPUT_RATES, len(columns))

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        return [
            FeatureSpec(f"{name}: deviation from mean, {format_memory(rate)}", (name,), RECENT)
            for rate in INPUT_RATES
            for name in self.columns
        ]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        inputs = rows.numbers.take(self.column_indices, axis=1)
        deviations = np.empty((len(inputs), self.means.means.size))
        _fill_deviations(inputs, self.means.means, deviations)
        return [deviations]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        self.means.add(rows.numbers.take(self.column_indices, axis=1))


@jit_compile
def _fill_deviations(inputs: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> None:
    """Write `inputs` minus each row of `means` side by side. An extreme input gives NaN."""
    rate_count, column_count = means.shape
    for row in range(len(inputs)):
        for column in range(column_count):
            value = inputs[row, column] if abs(inputs[row, column]) < MAX_MAGNITUDE else np.nan
            for rate_index in range(rate_count):
                deviations[row, rate_index * column_count + column] = value - means[rate_index, column]
