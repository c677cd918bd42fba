"""Tracks the level and the scale of many series, and restarts a series whose level has shifted."""

from typing import NamedTuple

import numpy as np

from ..compiled import jit_compile
from ..storage.persistent import Persistent
from .hash_table import HashTable
from .outliers import MAX_SERIES_DEVIATION

TARGET_RATES = (1.0, 0.5, 0.2, 0.015, 0.002)
GROWTH_RATES = (0.6, 0.12)
GROWTH_LAG_COUNT = 2
"""Growth is the change since the same time one season ago, for this many seasons."""

# The moving means of a series, and their rates.
LEVEL = 0
DEVIATION = 1
RECENT_DEVIATION = 2
LABEL_COUNT = 3
FIRST_TARGET_MEAN = 4
SLOWEST_TARGET_MEAN = FIRST_TARGET_MEAN + len(TARGET_RATES) - 1
SECOND_LAST_VALUE = SLOWEST_TARGET_MEAN + 1
FIRST_GROWTH = SECOND_LAST_VALUE + 1
RATES = np.array([0.07, 0.03, 0.25, 0.0, *TARGET_RATES, 1.0, *GROWTH_RATES * GROWTH_LAG_COUNT])
MEAN_COUNT = len(RATES)

# A series' state holds the weighted sums of those means, then their weights, and then these fields.
SCALE = 2 * MEAN_COUNT
LAST_TIME = SCALE + 1
SHIFT_COUNT = SCALE + 2
SHIFT_TIME = SCALE + 3
# A run is a sequence of consecutive labels that are anomalous in the same direction.
RUN_LENGTH = SCALE + 4
RUN_EVIDENCE = SCALE + 5
RUN_SUM = SCALE + 6
RUN_VARIATION = SCALE + 7
RUN_LAST_VALUE = SCALE + 8
RUN_START_TIME = SCALE + 9
RUN_BASE_LEVEL = SCALE + 10
RUN_BASE_SCALE = SCALE + 11
STATE_WIDTH = SCALE + 12

# Distances from a series' level, in scales.
MIN_ANOMALOUS_DEVIATION = 6.0
MIN_IGNORED_DEVIATION = 100.0
"""A label this far away leaves the level unchanged, and counts as `IGNORED_LABEL_DEVIATION` for the scale."""
IGNORED_LABEL_DEVIATION = 5.0
MAX_LAG_DEVIATION = 500.0
"""A lagged value this far away is a sentinel or is in another unit, and counts as missing."""
MIN_COLLAPSE_RATIO = 30.0
"""A non-zero label this many times smaller than the level is anomalous, whatever the scale."""
MIN_SHIFT_LABELS = 3

PRIOR_WEIGHT = 2.0
PRIOR_DECAY = 0.8
"""The scale that other series suggest counts as `PRIOR_WEIGHT` labels, times this for each own label."""
MAX_TYPICAL_RATIO = 30.0
"""No series contributes or borrows more than this multiple of the typical level or scale."""
MIN_SCALE_SHARE = 0.01
"""A scale exceeds this share of the series' mean or of the typical scale, whichever is smaller."""

# The rows of `SeriesLevels.log_totals`.
TYPICAL_LEVEL = 0
TYPICAL_SCALE = 1
TYPICAL_RELATIVE_SCALE = 2
TYPICAL_RATE = 0.001


class LevelUpdate(NamedTuple):
    """For each row, what `SeriesLevels.update_series` found. A residual is NaN if it is not informative."""

    residuals: np.ndarray
    """The label minus the level before it."""
    clipped_residuals: np.ndarray
    scales: np.ndarray
    """The scale before the label."""
    bounded_labels: np.ndarray
    """The label, limited to a multiple of the typical level of all series."""
    shift_counts: np.ndarray


class SeriesLevels(Persistent, tag="series_levels"):
    """The moving means and the scale of each series.

    The series share only geometric means, so one huge series cannot distort the others.

    Parameters
    ----------
    shift_length : int
        The number of consecutive anomalous labels that confirm a level shift. Labels beyond
        `MAX_SERIES_DEVIATION` confirm it in a quarter as many, but at least `MIN_SHIFT_LABELS`.
    """

    def __init__(self, shift_length: int) -> None:
        self.shift_length = shift_length
        self.states = HashTable((STATE_WIDTH,))
        self.log_totals = np.zeros((3, 2))
        """The weighted sum and the weight of the logarithm of each typical quantity."""

    def estimate_initial_scales(self, levels: np.ndarray) -> np.ndarray:
        """Return the scales of new series with `levels`, or NaN until some series has had two labels."""
        sums, weights = self.log_totals.T
        if not weights[TYPICAL_RELATIVE_SCALE]:
            return np.full(levels.shape, np.nan)
        typical_scale = np.exp(sums[TYPICAL_SCALE] / weights[TYPICAL_SCALE])
        scales = np.abs(levels) * np.exp(sums[TYPICAL_RELATIVE_SCALE] / weights[TYPICAL_RELATIVE_SCALE])
        return np.minimum(scales, MAX_TYPICAL_RATIO * typical_scale) + MIN_SCALE_SHARE * typical_scale

    def update_series(
        self, keys: np.ndarray, y: np.ndarray, times: np.ndarray, lagged_values: np.ndarray
    ) -> LevelUpdate:
        """Add the labels `y` to the series `keys`, one by one.

        `lagged_values` has the values one season before `times`, with shape (rows, `GROWTH_LAG_COUNT`).
        """
        slots = self.states.insert_keys(keys)
        outputs = np.full((len(LevelUpdate._fields), len(y)), np.nan)
        y, times, lagged_values = (np.ascontiguousarray(array) for array in (y, times, lagged_values))
        _update_states(
            self.states.values, self.log_totals, slots, y, times, lagged_values, self.shift_length, outputs
        )
        return LevelUpdate(*outputs)

    def correct_labels(
        self, keys: np.ndarray, y: np.ndarray, previous_y: np.ndarray, times: np.ndarray, time_step: float
    ) -> None:
        """Replace `previous_y` by `y` in the level and the means, weighted by the age of `times`."""
        slots = self.states.find_slots(keys)
        is_known = (slots > 0) & (times <= self.states.values[slots, LAST_TIME])
        slots = slots[is_known]
        states = self.states.values[slots]
        levels = states[:, LEVEL] / states[:, MEAN_COUNT + LEVEL]
        deviations = (np.stack([y, previous_y])[:, is_known] - levels) / states[:, SCALE]
        deviations[np.abs(deviations) > MIN_IGNORED_DEVIATION] = 0
        new_deviations, old_deviations = np.clip(deviations, -MAX_SERIES_DEVIATION, MAX_SERIES_DEVIATION)
        changes = (new_deviations - old_deviations) * states[:, SCALE]
        ages = np.rint((states[:, LAST_TIME] - times[is_known]) / time_step)
        for column in (LEVEL, *range(FIRST_TARGET_MEAN, SECOND_LAST_VALUE)):
            np.add.at(self.states.values[:, column], slots, changes * (1 - RATES[column]) ** ages)


@jit_compile
def _update_states(
    states: np.ndarray,
    log_totals: np.ndarray,
    slots: np.ndarray,
    y: np.ndarray,
    times: np.ndarray,
    lagged_values: np.ndarray,
    shift_length: int,
    outputs: np.ndarray,
) -> None:
    """Implement `SeriesLevels.update_series`. The rows of `outputs` are the fields of `LevelUpdate`."""

    def get_mean(state: np.ndarray, column: int) -> float:
        return state[column] / state[MEAN_COUNT + column]

    def add_value(state: np.ndarray, column: int, value: float) -> None:
        if not np.isnan(value):
            state[column] = state[column] * (1 - RATES[column]) + value
            state[MEAN_COUNT + column] = state[MEAN_COUNT + column] * (1 - RATES[column]) + 1

    def add_label(state: np.ndarray, label: float) -> None:
        add_value(state, SECOND_LAST_VALUE, get_mean(state, FIRST_TARGET_MEAN))
        add_value(state, LEVEL, label)
        add_value(state, LABEL_COUNT, 0.0)
        for column in range(FIRST_TARGET_MEAN, SECOND_LAST_VALUE):
            add_value(state, column, label)

    def add_deviation(state: np.ndarray, deviation: float) -> None:
        add_value(state, DEVIATION, deviation)
        add_value(state, RECENT_DEVIATION, deviation)

    def get_typical(index: int, default: float) -> float:
        return np.exp(log_totals[index, 0] / log_totals[index, 1]) if log_totals[index, 1] else default

    def add_typical(index: int, value: float) -> None:
        if 0 < value < np.inf:
            log_totals[index, 0] = log_totals[index, 0] * (1 - TYPICAL_RATE) + np.log(value)
            log_totals[index, 1] = log_totals[index, 1] * (1 - TYPICAL_RATE) + 1

    def extend_run(state: np.ndarray, label: float, time: float) -> None:
        """Add `label` to the run if it is anomalous, and otherwise end the run."""
        if not state[RUN_LENGTH]:
            state[RUN_BASE_LEVEL] = get_mean(state, LEVEL)
            state[RUN_BASE_SCALE] = state[SCALE]
        base_level = state[RUN_BASE_LEVEL]
        deviation = abs(label - base_level) / state[RUN_BASE_SCALE]
        has_collapsed = 0 < abs(label) * MIN_COLLAPSE_RATIO < abs(base_level)
        is_anomalous = has_collapsed or deviation > MIN_ANOMALOUS_DEVIATION
        has_reversed = (label > base_level) != (state[RUN_LAST_VALUE] > base_level)
        # A zero is the same in every unit, so it does not end a collapse.
        if has_reversed or not (is_anomalous or label == 0):
            state[RUN_LENGTH:RUN_LAST_VALUE] = 0
        if is_anomalous:
            if state[RUN_LENGTH]:
                state[RUN_VARIATION] += abs(label - state[RUN_LAST_VALUE])
            else:
                state[RUN_START_TIME] = time
            is_extreme = deviation > MAX_SERIES_DEVIATION
            state[RUN_EVIDENCE] += 1 / (
                max(shift_length // 4, MIN_SHIFT_LABELS) if is_extreme else shift_length
            )
            state[RUN_LENGTH] += 1
            state[RUN_SUM] += label
            state[RUN_LAST_VALUE] = label

    def restart_from_run(state: np.ndarray) -> None:
        state[:SCALE] = 0
        for _ in range(MIN_SHIFT_LABELS):
            add_label(state, state[RUN_SUM] / state[RUN_LENGTH])
            add_deviation(state, state[RUN_VARIATION] / (state[RUN_LENGTH] - 1))
        state[SHIFT_COUNT] += 1
        state[SHIFT_TIME] = state[RUN_START_TIME]
        state[RUN_LENGTH:RUN_LAST_VALUE] = 0

    def update_scale(state: np.ndarray) -> None:
        magnitude = abs(get_mean(state, LEVEL))
        add_typical(TYPICAL_LEVEL, magnitude)
        add_typical(TYPICAL_SCALE, get_mean(state, DEVIATION))
        add_typical(TYPICAL_RELATIVE_SCALE, get_mean(state, DEVIATION) / magnitude)
        typical_scale = get_typical(TYPICAL_SCALE, np.inf)
        prior = min(magnitude * get_typical(TYPICAL_RELATIVE_SCALE, 1.0), MAX_TYPICAL_RATIO * typical_scale)
        prior_weight = PRIOR_WEIGHT * PRIOR_DECAY ** state[MEAN_COUNT + LABEL_COUNT]
        scale = (state[DEVIATION] + prior_weight * prior) / (state[MEAN_COUNT + DEVIATION] + prior_weight)
        reference = abs(get_mean(state, SLOWEST_TARGET_MEAN))
        reference = min(reference, typical_scale) if reference else get_typical(TYPICAL_SCALE, 1.0)
        state[SCALE] = scale + MIN_SCALE_SHARE * reference

    for row in range(len(y)):
        state = states[slots[row]]
        label = y[row]
        if state[MEAN_COUNT + LABEL_COUNT]:
            extend_run(state, label, times[row])
            if state[RUN_EVIDENCE] > 1 - 1e-9:
                restart_from_run(state)
            else:
                level = get_mean(state, LEVEL)
                scale = state[SCALE]
                residual = label - level
                outputs[0, row] = residual
                outputs[2, row] = scale
                if abs(residual) > MIN_IGNORED_DEVIATION * scale:
                    label = level
                    add_deviation(state, IGNORED_LABEL_DEVIATION * scale)
                else:
                    residual = min(max(residual, -MAX_SERIES_DEVIATION * scale), MAX_SERIES_DEVIATION * scale)
                    outputs[1, row] = residual
                    label = level + residual
                    add_deviation(state, abs(residual))
                    for index in range(MEAN_COUNT - FIRST_GROWTH):
                        growth = label - lagged_values[row, index // len(GROWTH_RATES)]
                        if abs(growth) < MAX_LAG_DEVIATION * scale:
                            add_value(state, FIRST_GROWTH + index, growth)
        add_label(state, label)
        update_scale(state)
        state[LAST_TIME] = times[row]
        limit = MAX_TYPICAL_RATIO * get_typical(TYPICAL_LEVEL, np.inf)
        outputs[3, row] = min(max(label, -limit), limit)
        outputs[4, row] = state[SHIFT_COUNT]
