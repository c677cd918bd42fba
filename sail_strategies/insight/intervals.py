"""Quantiles of a regression target, by adaptive conformal inference on scaled errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from ..data.batch import Batch, pad_columns
from ..features.entities import EntityKey
from ..storage.persistent import Persistent
from .error_scale import DECAY_RATES, ErrorScaleEstimator
from .scale_breaks import BREAK_RATIO, ScaleBreakDetector

TRACKED_LEVELS = np.array([0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.995])
TRACKED_LOG_ODDS = logit(TRACKED_LEVELS)

# The columns of the state that is stored with a served row.
SCALES = slice(0, 2)
SCALE_FACTOR = 2
TRACKED_QUANTILES = slice(3, 3 + len(TRACKED_LEVELS))
ERROR_FEATURES = slice(3 + len(TRACKED_LEVELS), None)

MIN_SCORE_COUNT = 19
"""The fewest conformity scores that define the 5% and 95% quantiles."""
MIN_STORED_SCORES = 6000
STORED_BATCHES = 8
MAX_STORED_SCORES = 50_000
LEARNING_RATE_PER_ROW = 0.00007
MAX_LEARNING_RATE = 0.15
MAX_LEVEL_SHIFT = 2.0
"""In log odds."""
MAX_MEDIAN_SCORE = 2.5
"""A batch with a larger median absolute score shows a jump in the errors."""
MAX_ERROR_FACTOR = 1.5
"""No quantile is further from its prediction than this multiple of the largest error so far."""
MAX_ERROR = 1e120
"""A row with a larger error is ignored, because only a diverged model makes one."""
OUTLIER_RATIO = 30
"""An error of this multiple of its scale, and of the mean error, is an outlier."""
RATIO_MEMORY_ROWS = 200
MAX_RATIO_RATE = 0.5
MAX_RATIO_GROWTH = 5
MIN_ERROR_RATIO = 0.05
"""These four define the moving mean of the ratio of errors to their scales."""
MEAN_ROOT_OF_SCORES = 0.9
"""The typical mean square root of absolute errors whose mean is 1."""
LOG_RATIO_RAMP = np.log([1.4, 2.0])
"""The error ratio is ignored up to the first value, and multiplies the scales fully from the second."""


def validate_quantile_levels(quantiles: Any) -> np.ndarray:
    """Return the user's `quantiles` as an array of floats, or raise a ValueError."""
    levels = np.atleast_1d(np.asarray(quantiles))
    if levels.ndim > 1 or levels.dtype.kind != "f" or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"quantiles must be numbers above 0 and below 1, such as [0.1, 0.9]; got {quantiles!r}."
        )
    return levels.astype(float)


def get_interval_levels(coverage: Any) -> np.ndarray:
    """Return the two quantile levels of the central interval with `coverage`, or raise a ValueError."""
    if not isinstance(coverage, float | np.floating) or not 0 < coverage < 1:
        raise ValueError(
            f"An interval's coverage must be above 0 and below 1, such as 0.9; got {coverage!r}."
        )
    return np.array([1 - coverage, 1 + coverage], float) / 2


def widen_interval(bounds: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `bounds`, of shape (rows, 2), widened to contain `values`."""
    return np.column_stack([np.minimum(bounds[:, 0], values), np.maximum(bounds[:, 1], values)])


def make_infinite_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the quantiles for too few known errors: the prediction for the median, else infinite."""
    return values[:, None] + np.where(levels == 0.5, 0.0, np.copysign(np.inf, levels - 0.5))


@dataclass(frozen=True, eq=False)
class ScoreSample(Persistent, tag="conformity_scores"):
    """The latest conformity scores, oldest first. A score is a signed error divided by its scale."""

    values: np.ndarray

    unsaved = ("_quantile_function",)

    def __len__(self) -> int:
        return len(self.values)

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.interp(levels, *self._quantile_function)

    @cached_property
    def _quantile_function(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(1, len(self) + 1) / (len(self) + 1), np.sort(self.values)


class ConformalQuantiles(Persistent, tag="intervals"):
    """A quantile is the prediction plus the row's error scale times a quantile of the recent scores.

    Each of `TRACKED_LEVELS` is shifted, in log odds, while too many or too few labels fall below it. The
    shifts of other levels are interpolated, and the shifted levels are sorted, so quantiles never cross.
    Outliers are not learned, and learning restarts when the errors change their order of magnitude.

    Parameters
    ----------
    entity_keys : tuple
        The keys by which errors are averaged.
    first_rows : Batch
        Labelled rows that have the columns to use. They are not learned.
    uses_recent_errors : bool
        False for long horizons, where the latest errors are no more informative than earlier ones.
    """

    def __init__(
        self, entity_keys: tuple[EntityKey, ...], first_rows: Batch, uses_recent_errors: bool = True
    ) -> None:
        decay_rates = DECAY_RATES if uses_recent_errors else DECAY_RATES[-1:]
        self._scale_estimator = ErrorScaleEstimator(entity_keys, first_rows, decay_rates)
        self._uses_recent_errors = uses_recent_errors
        self._scores = ScoreSample(np.empty(0))
        self._level_shifts = np.zeros(len(TRACKED_LEVELS))
        self._log_error_ratio = 0.0
        """The log of the recent ratio of errors to their scales. It reacts before the next refit can."""
        self._max_distance = 0.0
        self._lower_bound = 0.0 if first_rows.y.min() >= 0 else -np.inf
        self._break_detector = ScaleBreakDetector()
        self._follows_outlier = False
        self._state_width = self.compute_state(first_rows[:1], first_rows.y[:1]).shape[1]

    @property
    def lower_bound(self) -> float:
        """The least value of a quantile: 0 while no label has been negative, and then minus infinity."""
        return self._lower_bound

    def compute_state(self, rows: Batch, values: np.ndarray) -> np.ndarray:
        """Return the table that `compute_quantiles` needs for the predicted `values`, and `update` later."""
        error_features = self._scale_estimator.compute_error_features(rows)
        ratio_weight = np.interp(abs(self._log_error_ratio), LOG_RATIO_RAMP, (0, 1))
        factor = np.exp(self._log_error_ratio * ratio_weight)
        scales = self._scale_estimator.predict_scales(rows, values, error_features) * factor
        quantiles = self.compute_quantiles(values, scales, TRACKED_LEVELS)
        return np.column_stack([scales, np.full(len(rows), factor), quantiles, error_features])

    def compute_quantiles(self, values: np.ndarray, state: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return quantiles of shape (rows, levels). `levels` is shared by all rows, or has a row for each."""
        if len(self._scores) < MIN_SCORE_COUNT:
            return make_infinite_quantiles(values, levels)
        log_odds = logit(levels)
        shifted_levels = expit(log_odds + np.interp(log_odds, TRACKED_LOG_ODDS, self._level_shifts))
        scores = self._scores.compute_quantiles(shifted_levels)
        errors = scores * np.where(scores < 0, state[:, :1], state[:, 1:2])
        errors = errors.clip(-self._max_distance, self._max_distance)
        return np.maximum(values[:, None] + errors, self._lower_bound)

    def update(self, rows: Batch, values: np.ndarray, state: np.ndarray | None) -> None:
        """Learn from labelled `rows`, their predicted `values`, and the `state` that was served, if any."""
        is_usable = np.abs(rows.y - values) < MAX_ERROR
        if rows.weights is not None:
            is_usable &= rows.weights > 0
        if not is_usable.any():
            return
        if not is_usable.all():
            rows = rows[is_usable]
            values = values[is_usable]
            state = None if state is None else state[is_usable]
        state = self._complete_state(rows, values, state)
        if len(self._scores) < MIN_SCORE_COUNT:
            self._learn_errors(rows, values, state)
            return

        self._shift_levels(rows.y, state[:, TRACKED_QUANTILES])
        errors = rows.y - values
        scores = np.abs(errors) / state[:, SCALES].mean(axis=1)
        if _compute_excess(scores) > 1 or not 1 / BREAK_RATIO < np.median(scores) < BREAK_RATIO:
            state = self.compute_state(rows, values)  # Earlier labels may have shown this jump already.
        scales = state[:, SCALES].mean(axis=1)
        break_errors = self._break_detector.update(rows.y, errors, scales)
        if break_errors is None:
            self._learn_without_outliers(rows, values, state)
        else:
            self._restart(rows, values, break_errors)

    def _restart(self, rows: Batch, values: np.ndarray, errors: np.ndarray) -> None:
        """Learn from scratch, starting with the `errors` that showed a break."""
        mean_error = float(np.abs(errors).mean())
        self._scale_estimator.restart(mean_error)
        # These errors share their sign while a model adapts, and the next ones may not.
        self._scores = ScoreSample(np.concatenate([errors, -errors]) / mean_error)
        self._level_shifts = np.zeros(len(TRACKED_LEVELS))
        self._log_error_ratio = 0.0
        self._max_distance = MAX_ERROR_FACTOR * np.abs(errors).max()
        self._follows_outlier = False
        self._learn_errors(rows, values, self.compute_state(rows, values))

    def _learn_without_outliers(self, rows: Batch, values: np.ndarray, state: np.ndarray) -> None:
        """Clip an isolated outlier. Skip consecutive ones, which are sentinels or the start of a break."""
        errors = rows.y - values
        limits = OUTLIER_RATIO * np.maximum(state[:, SCALES].max(axis=1), self._scale_estimator.mean_error)
        is_outlier = (np.abs(errors) > limits) & (self._scale_estimator.mean_error > 0)
        is_kept = ~(is_outlier & np.append(self._follows_outlier, is_outlier[:-1]))
        self._follows_outlier = bool(is_outlier[-1])
        if not is_outlier.any():
            self._learn_errors(rows, values, state)
        elif is_kept.any():
            clipped_y = np.maximum(values + np.clip(errors, -limits, limits), self._lower_bound)
            rows = replace(rows, y=np.where(is_outlier, clipped_y, rows.y))
            self._learn_errors(rows[is_kept], values[is_kept], state[is_kept])

    def _complete_state(self, rows: Batch, values: np.ndarray, state: np.ndarray | None) -> np.ndarray:
        """Return `state`, with the current state for the rows that were served without one."""
        if state is None:
            return self.compute_state(rows, values)
        state = pad_columns(state, self._state_width, np.nan)[:, : self._state_width]
        is_missing = np.isnan(state[:, :1])
        return np.where(is_missing, self.compute_state(rows, values), state) if is_missing.any() else state

    def _shift_levels(self, y: np.ndarray, quantiles: np.ndarray) -> None:
        """Take one step of adaptive conformal inference. A label on a bound counts as inside the interval."""
        levels = TRACKED_LEVELS
        share_below = np.where(levels < 0.5, y[:, None] < quantiles, y[:, None] <= quantiles).mean(axis=0)
        learning_rate = min(LEARNING_RATE_PER_ROW * len(y), MAX_LEARNING_RATE)
        step = learning_rate * (levels - share_below) / (levels * (1 - levels))
        shifts = np.clip(self._level_shifts + step, -MAX_LEVEL_SHIFT, MAX_LEVEL_SHIFT)
        self._level_shifts = np.sort(TRACKED_LOG_ODDS + shifts) - TRACKED_LOG_ODDS

    def _learn_errors(self, rows: Batch, values: np.ndarray, state: np.ndarray) -> None:
        """Update the scale estimator, the scores and the bounds."""
        if rows.y.min() < 0:
            self._lower_bound = -np.inf
        self._scale_estimator.update(rows, values, state[:, ERROR_FEATURES])
        scales = state[:, SCALES]
        if not len(self._scores):
            scales = self._scale_estimator.predict_scales(rows, values, state[:, ERROR_FEATURES])
        errors = rows.y - values
        self._max_distance = max(self._max_distance, MAX_ERROR_FACTOR * np.abs(errors).max())
        scores = errors / np.where(errors < 0, scales[:, 0], scales[:, 1])
        if self._uses_recent_errors:
            self._update_error_ratio(np.abs(scores) * state[:, SCALE_FACTOR])
            # The scales will follow a jump in the errors, so scores that kept it would count it twice.
            scores = scores / _compute_excess(np.abs(scores))
        capacity = min(max(MIN_STORED_SCORES, STORED_BATCHES * len(rows)), MAX_STORED_SCORES)
        self._scores = ScoreSample(np.concatenate([self._scores.values, scores])[-capacity:])

    def _update_error_ratio(self, ratios: np.ndarray) -> None:
        """Average square roots, so that a whole batch of large errors outweighs a few huge ones."""
        previous_ratio = np.exp(self._log_error_ratio)
        roots = np.sqrt(np.minimum(ratios, MAX_RATIO_GROWTH * previous_ratio))
        batch_ratio = (roots.mean() / MEAN_ROOT_OF_SCORES) ** 2
        rate = min(len(ratios) / RATIO_MEMORY_ROWS, MAX_RATIO_RATE)
        ratio = (1 - rate) * previous_ratio + rate * batch_ratio
        self._log_error_ratio = float(np.log(max(ratio, MIN_ERROR_RATIO)))


def _compute_excess(absolute_scores: np.ndarray) -> float:
    """Return the factor by which the median of `absolute_scores` exceeds `MAX_MEDIAN_SCORE`, at least 1."""
    if len(absolute_scores) < MIN_SCORE_COUNT:
        return 1.0
    return max(float(np.median(absolute_scores)) / MAX_MEDIAN_SCORE, 1.0)
