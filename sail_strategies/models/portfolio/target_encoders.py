"""Encodes labels for a built-in model and decodes its outputs: one class for each type of output."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ...compiled import jit_compile
from ...data.batch import Batch, repeat_value
from ...data.schema import Schema
from ...features.names import EFFECT_SUM, LEVEL, SCALE
from ...features.outliers import clip_unexplained_outliers
from ...features.scaling import RobustErrorScale, RobustScale
from ...storage.persistent import Persistent
from ...tasks import get_task
from .base import get_loss_quantile

MIN_SECANT = 1e-4
"""The minimum distance between two standardised outputs from which a slope is computed."""
WEIGHT_RANGE = (1e-12, 1e12)
"""The limits on a normalised weight, which must be positive and finite in single precision."""


@dataclass(frozen=True)
class NumericTargetConfig:
    """The tuning constants of `NumericEncoder`."""

    log_units_per_median: float = 5.0
    """The transform "log" is log1p(y / unit), with the median positive label at this many units."""
    max_log_output: float = 300.0
    """The limit on an output before it is exponentiated, which prevents an overflow."""
    max_encoded_target: float = 1e15
    """The limit on a standardised label, whose square must be finite in single precision."""
    series_test_rows: int = 20_000
    """The latest rows on which series levels are compared with the overall median."""
    min_series_rows: int = 1000
    """The transform "relative" needs more rows with a series scale than this, or than half of the rows."""
    skew_quantiles: tuple[float, float, float] = (0.1, 0.5, 0.9)
    min_skew_ratio: float = 1.3
    """Labels are skewed if the upper of those quantiles is this many times further from the median."""
    error_scale_rows: int = 200
    """The rows over which the mean error is taken."""
    max_absolute_step: float = 2.0
    """The limit on an error in an incremental update for the absolute loss, in mean errors."""
    max_squared_step: float = 10.0
    """The same for the squared loss."""


class TargetEncoder(Persistent, ABC, tag="target_encoder"):
    """The interface between labels and the outputs of a built-in model."""

    class_count: int
    """The number of classes, which is 0 for a numeric target."""
    mean_weight: float

    @property
    def output_count(self) -> int:
        return max(self.class_count, 1)

    @abstractmethod
    def encode_labels(self, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the encoded labels of `rows`, and weights that had a mean of 1 in the last fit."""

    @abstractmethod
    def decode_outputs(self, outputs: np.ndarray, rows: Batch) -> np.ndarray:
        """Return a model's `outputs` for `rows` in the units of the labels. `outputs` may be overwritten."""

    @abstractmethod
    def to_outputs(self, y: np.ndarray, output_count: int) -> np.ndarray:
        """Return the first `output_count` outputs of a perfect model for the encoded labels `y`."""

    @abstractmethod
    def compute_steps(self, residuals: np.ndarray, probability_gain: float) -> np.ndarray:
        """Return the step of an incremental update. Probability residuals get `probability_gain`."""

    def clip_outliers(self, y: np.ndarray, rows: Batch) -> np.ndarray:
        """Return the encoded labels `y` of `rows`, with limits on outliers that the inputs do not explain."""
        return y

    def compute_slopes(self, rows: Batch, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return the mean slope of `decode_outputs` between the `reference` output and each of `outputs`."""
        return np.ones(len(rows))

    def compute_level_terms(self, rows: Batch, reference: np.ndarray) -> np.ndarray | None:
        """Return the `reference` output decoded for each row, if that depends on the row's series."""
        return None

    def add_new_classes(self, schema: Schema) -> None:
        """Extend the outputs to the classes in `schema`."""

    def _normalise_weights(self, weights: np.ndarray) -> np.ndarray:
        return _standardise_values(weights, 0.0, self.mean_weight, *WEIGHT_RANGE)


class ClassEncoder(TargetEncoder, tag="class_encoder"):
    """Labels stay class indices, and outputs are probabilities."""

    def __init__(self, rows: Batch) -> None:
        self.class_count = len(rows.schema.classes)
        self.mean_weight = float(_get_weights(rows).mean())

    def encode_labels(self, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        return rows.y, self._normalise_weights(_get_weights(rows))

    def decode_outputs(self, outputs: np.ndarray, rows: Batch) -> np.ndarray:
        return outputs

    def to_outputs(self, y: np.ndarray, output_count: int) -> np.ndarray:
        return encode_one_hot(y, output_count)

    def compute_steps(self, residuals: np.ndarray, probability_gain: float) -> np.ndarray:
        return probability_gain * residuals

    def add_new_classes(self, schema: Schema) -> None:
        self.class_count = len(schema.classes)


class NumericEncoder(TargetEncoder, tag="numeric_encoder"):
    """Labels are transformed and then standardised.

    Parameters
    ----------
    rows : Batch
        The training rows.
    transform : {"auto", "affine", "raw", "log", "relative"}
        "relative" is the distance from the series' level in units of its scale, so that series of any size
        share one model. "log" needs non-negative labels, and preserves quantiles but not the mean. "auto"
        selects "relative" if the levels are informative, and else "log" for skewed labels. "affine" is the
        same without "log", under which a model that extrapolates would do so exponentially.
    loss : str or float
        The name of the loss, or the quantile of a pinball loss.
    """

    config: ClassVar[NumericTargetConfig] = NumericTargetConfig()
    class_count = 0

    def __init__(self, rows: Batch, transform: str, loss: str | float) -> None:
        self.loss = loss
        self.transform = self._resolve_transform(rows, transform)
        self.log_unit = 1.0
        if self.transform == "log":
            self.log_unit = float(np.median(rows.y[rows.y > 0])) / self.config.log_units_per_median
        y, weights = self._transform_labels(rows)
        self.scale = RobustScale(y[:, None].astype(float))
        self.mean_weight = float(weights.mean())
        self.error_scale = RobustErrorScale(self.config.error_scale_rows)

    def encode_labels(self, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        y, weights = self._transform_labels(rows)
        limit = self.config.max_encoded_target
        y = _standardise_values(y, self.scale.centre.item(), self.scale.spread.item(), -limit, limit)
        return y, self._normalise_weights(weights)

    def decode_outputs(self, outputs: np.ndarray, rows: Batch) -> np.ndarray:
        _restore_units(outputs, self.scale.centre, self.scale.spread)
        if self.transform == "relative":
            levels, scales = _get_levels_and_scales(rows)
            return outputs * scales[:, None, None] + levels[:, None, None]
        if self.transform == "log":
            return np.expm1(np.minimum(outputs, self.config.max_log_output)) * self.log_unit
        return outputs

    def to_outputs(self, y: np.ndarray, output_count: int) -> np.ndarray:
        return y[:, None]

    def compute_steps(self, residuals: np.ndarray, probability_gain: float) -> np.ndarray:
        """Return bounded steps towards the quantile of the loss, and update the mean error."""
        quantile = get_loss_quantile(self.loss)
        if quantile != 0.5:
            return self.error_scale.update(np.abs(residuals)) * np.where(
                residuals < 0, quantile - 1, quantile
            )
        limit = self.config.max_squared_step if self.loss == "squared" else self.config.max_absolute_step
        return self.error_scale.clip_errors(residuals, limit)

    def clip_outliers(self, y: np.ndarray, rows: Batch) -> np.ndarray:
        return clip_unexplained_outliers(y, rows)

    def compute_slopes(self, rows: Batch, outputs: np.ndarray, reference: np.ndarray) -> np.ndarray:
        differences = outputs[:, 0] - reference[0]
        differences[np.abs(differences) < MIN_SECANT] = MIN_SECANT
        ends = reference[0] + np.column_stack([np.zeros(len(rows)), differences])
        decoded = self.decode_outputs(ends[:, None, :], rows)[:, 0]
        return (decoded[:, 1] - decoded[:, 0]) / differences

    def compute_level_terms(self, rows: Batch, reference: np.ndarray) -> np.ndarray | None:
        if self.transform != "relative" or LEVEL not in rows.schema.feature_indices:
            return None
        return self.decode_outputs(np.full((len(rows), 1, 1), reference[0]), rows)[:, 0, 0]

    def _resolve_transform(self, rows: Batch, requested: str) -> str:
        allows_log = rows.y.min() >= 0 and rows.y.any()
        if requested not in ("auto", "affine"):
            return "raw" if requested == "log" and not allows_log else requested
        latest = rows[-self.config.series_test_rows :]
        if self._are_levels_informative(latest, len(rows)):
            return "relative"
        if requested == "affine" or not allows_log or self.loss == "squared":
            return "raw"
        low, median, high = np.quantile(latest.y, self.config.skew_quantiles)
        return "log" if high - median > self.config.min_skew_ratio * (median - low) > 0 else "raw"

    def _are_levels_informative(self, latest: Batch, row_count: int) -> bool:
        """Return whether series levels predict `latest` better than the median and the effects do."""
        series_rows = latest[latest.feature(SCALE) > 0]
        if len(series_rows) <= min(row_count / 2, self.config.min_series_rows):
            return False
        levels = series_rows.feature(LEVEL)
        if np.abs(series_rows.y - levels).mean() >= np.abs(series_rows.y - np.median(series_rows.y)).mean():
            return False
        if EFFECT_SUM not in latest.schema.feature_indices:
            return True
        table = pd.DataFrame(np.column_stack([series_rows.y, levels, series_rows.feature(EFFECT_SUM)]))
        _, level_correlation, effect_correlation = table.corr("spearman")[0]
        return not effect_correlation > level_correlation

    def _transform_labels(self, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the transformed labels, with weights under which their loss approximates the original's."""
        weights = _get_weights(rows)
        if self.transform == "log":
            return np.log1p(np.maximum(rows.y, 0) / self.log_unit), weights
        if self.transform == "relative":
            levels, scales = _get_levels_and_scales(rows)
            has_scale = rows.feature(SCALE) > 0
            y = np.where(has_scale, (rows.y - levels) / scales, 0.0)
            return y, np.where(has_scale, weights * scales, 0.0) + 1e-300
        return rows.y, weights


def create_target_encoder(rows: Batch, transform: str, loss: str | float) -> TargetEncoder:
    """Return the encoder for the task of `rows`. `transform` and `loss` apply to a numeric target."""
    if get_task(rows.schema).supports_probabilities:
        return ClassEncoder(rows)
    return NumericEncoder(rows, transform, loss)


def encode_one_hot(y: np.ndarray, class_count: int) -> np.ndarray:
    return (y[:, None] == np.arange(class_count)).astype(float)


def _get_weights(rows: Batch) -> np.ndarray:
    return repeat_value(1.0, len(rows.numbers)) if rows.weights is None else rows.weights


def _get_levels_and_scales(rows: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Rows that were predicted before the series were identified get level 0 and scale 1."""
    levels = rows.feature(LEVEL).astype(float)
    scales = rows.feature(SCALE).astype(float)
    return np.where(np.isnan(levels), 0.0, levels), np.where(scales > 0, scales, 1.0)


def _standardise_values(
    values: np.ndarray, centre: float, spread: float, low: float, high: float
) -> np.ndarray:
    """Return `(values - centre) / spread`, clipped to the range from `low` to `high`."""
    standardised = values.astype(float)
    _standardise_in_place(standardised, centre, spread, low, high)
    return standardised


@jit_compile
def _standardise_in_place(values: np.ndarray, centre: float, spread: float, low: float, high: float) -> None:
    for index in range(len(values)):
        values[index] = np.minimum(np.maximum((values[index] - centre) / spread, low), high)


@jit_compile
def _restore_units(outputs: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> None:
    """Undo the standardisation of `outputs` in place. `centre` and `spread` have one element."""
    for index in np.ndindex(outputs.shape):
        outputs[index] = outputs[index] * spread[0] + centre[0]
