"""Online calibration of an ensemble's probabilities and quantiles."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...data.batch import Batch, pad_columns
from ...features.names import SCALE
from ...storage.persistent import Persistent
from ...tasks.classification import MIN_PROBABILITY
from ..portfolio.arithmetic import apply_softmax

QUANTILE_WINDOW_ROWS = 1000
"""The residuals from which a quantile is taken: enough for ten beyond the 99th percentile."""


@dataclass(frozen=True)
class CalibrationConfig:
    """The tuning constants of `Calibration`."""

    half_life: int = 2000
    """The half-life of the curvature estimates, in effective samples."""
    gain_decay_exponent: int = 3
    """The gain decays this many times faster, so that a calibration that stops helping is switched off."""
    offset_decay_exponent: float = 0.2
    """The offsets decay towards zero at this fraction of the rate."""
    prior_information: float = 60.0
    """The Fisher information added to each curvature, which damps the first steps."""
    min_gain: float = 1.0
    """The reduction of the total log loss, in nats, above which the calibration is applied."""
    max_offset: float = 2.0
    """The limit on each class's offset, in log odds."""
    power_range: tuple[float, float] = (0.5, 2.0)
    """The limits on the inverse temperature."""


class Calibration(Persistent, tag="calibration"):
    """Platt scaling: raises the probabilities to one `power`, and adds an offset to each log probability.

    Both are updated by online Newton steps. They are applied only while they reduce the out-of-sample log
    loss.
    """

    config: ClassVar[CalibrationConfig] = CalibrationConfig()

    def __init__(self) -> None:
        self.power = 1.0
        self.offsets = np.zeros((1, 1))
        self.gain = 0.0
        """The decayed total by which calibration has reduced the log loss."""
        self.power_information = 0.0
        self.offset_information = np.zeros((1, 1))
        self.centres = np.zeros((1, 1))
        """With two classes, the mean log probabilities. Centring decorrelates the power from the offsets."""

    def calibrate_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the calibrated `probabilities`, or the same ones while calibration does not help."""
        return self._apply_scaling(probabilities) if self.gain > self.config.min_gain else probabilities

    def update(self, probabilities: np.ndarray, targets: np.ndarray, sample_rows: float) -> None:
        """Take one step on uncalibrated `probabilities` and one-hot `targets`.

        `sample_rows` is the rows per effective sample.
        """
        decay = 0.5 ** (len(targets) / (self.config.half_life * sample_rows))
        calibrated = self._apply_scaling(probabilities)
        self._update_gain(probabilities, calibrated, targets, decay)
        self._update_offsets(probabilities, calibrated, targets, decay)
        self._update_power(probabilities, calibrated, targets, decay)

    def _update_gain(
        self, probabilities: np.ndarray, calibrated: np.ndarray, targets: np.ndarray, decay: float
    ) -> None:
        min_probability = MIN_PROBABILITY / targets.shape[1]
        uncalibrated = np.maximum(probabilities, min_probability)
        ratios = np.maximum(calibrated, min_probability) * uncalibrated.sum(1, keepdims=True) / uncalibrated
        round_gain = float((targets * np.log(ratios)).sum())
        self.gain = decay**self.config.gain_decay_exponent * self.gain + round_gain

    def _update_offsets(
        self, probabilities: np.ndarray, calibrated: np.ndarray, targets: np.ndarray, decay: float
    ) -> None:
        config = self.config
        class_count = targets.shape[1]
        variances = calibrated * (1 - calibrated)
        self.offset_information = decay * pad_columns(self.offset_information, class_count) + variances.sum(0)
        offsets = pad_columns(self.offsets, class_count)
        if class_count == 2:
            deviations = self._compute_centred_logs(probabilities)
            shift = (variances * deviations).sum(0) / (self.offset_information + 1e-9)
            self.centres = pad_columns(self.centres, class_count) + shift
            offsets = offsets + (self.power - 1) * shift  # Moving the centres must not change the output.
        # Each class's step also changes the other probabilities, so half of the Newton step is taken.
        step = (targets - calibrated).sum(0) / (self.offset_information + config.prior_information) / 2
        offsets = offsets * decay**config.offset_decay_exponent + step
        self.offsets = np.clip(offsets, -config.max_offset, config.max_offset)

    def _update_power(
        self, probabilities: np.ndarray, calibrated: np.ndarray, targets: np.ndarray, decay: float
    ) -> None:
        scores = self._compute_centred_logs(probabilities)
        deviations = scores - (calibrated * scores).sum(1, keepdims=True)
        self.power_information = decay * self.power_information + float((calibrated * deviations**2).sum())
        gradient = ((targets - calibrated) * scores).sum()
        step = gradient / (self.power_information + self.config.prior_information)
        self.power = float(np.clip(self.power + step, *self.config.power_range))

    def _apply_scaling(self, probabilities: np.ndarray) -> np.ndarray:
        class_count = probabilities.shape[1]
        intercepts = pad_columns(self.offsets, class_count) + pad_columns(self.centres, class_count)
        scores = self._compute_centred_logs(probabilities) * self.power + intercepts
        return apply_softmax(scores[:, :, None])[:, :, 0] if class_count > 1 else np.ones_like(scores)

    def _compute_centred_logs(self, probabilities: np.ndarray) -> np.ndarray:
        class_count = probabilities.shape[1]
        logs = np.log(np.maximum(probabilities, MIN_PROBABILITY / class_count))
        return logs - pad_columns(self.centres, class_count)


class QuantileShift(Persistent, tag="quantile_shift"):
    """Shifts predictions by the `quantile` of their recent residuals, in units of each series' scale.

    Members that overfit predict quantiles that are too close to the median.
    """

    def __init__(self, quantile: float) -> None:
        self.quantile = quantile
        self.residuals = np.empty(0)
        self.shift = 0.0

    def shift_outputs(self, rows: Batch, outputs: np.ndarray) -> np.ndarray:
        return outputs + self.shift * _get_series_scales(rows)[:, None]

    def update(self, rows: Batch, outputs: np.ndarray) -> None:
        """Add the residuals of the unshifted `outputs` for `rows`."""
        residuals = (rows.y - outputs[:, 0]) / _get_series_scales(rows)
        window_rows = max(QUANTILE_WINDOW_ROWS, len(rows))
        self.residuals = np.concatenate([self.residuals, residuals])[-window_rows:]
        self.shift = float(np.quantile(self.residuals, self.quantile))


def _get_series_scales(rows: Batch) -> np.ndarray:
    return np.nan_to_num(rows.feature(SCALE), nan=1.0)
