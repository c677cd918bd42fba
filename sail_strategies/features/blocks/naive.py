"""The forecasts of the trivial predictors, against which the ensemble checks itself."""

from collections.abc import Hashable

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch
from ..entities import EntityKey
from ..hash_table import HashTable
from ..hashing import hash_entities
from ..names import ERROR_SCALE, LONG_SEASONAL_NAIVE, NAIVE_LAST_VALUE, RECENT_MEDIAN, SEASONAL_NAIVE
from ..seasons import (
    DAY,
    MAX_WEEKLY_STEP,
    MIN_DAILY_STEP,
    MIN_WEEKLY_STEP,
    MINUTE,
    MONTH,
    WEEK,
    YEAR,
)
from ..targets import TargetNames
from .base import HIDDEN, FeatureBlock, FeatureSpec

FEATURE_NAMES = (NAIVE_LAST_VALUE, RECENT_MEDIAN, ERROR_SCALE, SEASONAL_NAIVE, LONG_SEASONAL_NAIVE)
SUMMARY_COUNT = 3
"""The first so many features are the first columns of `NaiveForecasts.series`."""
STORED_LABELS = 16
MEDIAN_LABELS = 7
MIN_CHECKED_LABELS = 8
MAX_RANGE_MULTIPLE = 10
"""A label this many widths outside the range of the stored ones is skipped, unless the previous one was."""
CONSTANT_SCALE_SHARE = 0.05
"""The error scale of a series whose labels have not changed, as a share of their magnitude."""
MAX_SEASONAL_VALUES = 1_000_000

# The columns of `NaiveForecasts.series`. The labels are the newest first.
LAST_VALUE = 0
MEDIAN = 1
SCALE = 2
LABEL_COUNT = 3
SKIPPED_LAST = 4
FIRST_LABEL = 5


class NaiveForecasts(FeatureBlock, tag="naive_forecasts"):
    """Each entity's last value, recent median, error scale and seasonal naive forecasts, in target units.

    Parameters
    ----------
    key : tuple
        The columns that identify a series. If empty, the stream is one series.
    timestamp_column : hashable or None
        Without timestamps there are no seasonal forecasts.
    time_step : float
        The interval between a series' rows, in seconds.
    time_origin : float
        A timestamp on the time grid.
    """

    handles_outliers = True

    def __init__(
        self, key: EntityKey, timestamp_column: Hashable | None, time_step: float, time_origin: float
    ) -> None:
        self.key = key
        self.timestamp_column = timestamp_column
        self.time_step = MONTH if time_step > MAX_WEEKLY_STEP else max(time_step, MINUTE)
        self.time_origin = time_origin
        self.season_lengths = np.array(
            [max(round(season / self.time_step), 1) for season in _list_seasons(time_step)]
        )
        self.series = HashTable((FIRST_LABEL + STORED_LABELS,))
        self.seasonal_values = HashTable((), MAX_SEASONAL_VALUES, fill_value=np.nan)
        """By series, season and phase, the latest label."""

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        return [FeatureSpec(name, self.key, HIDDEN) for name in FEATURE_NAMES]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        keys = hash_entities(rows, self.key)
        features = np.empty((len(keys), len(FEATURE_NAMES)))
        _fill_summaries(self.series.values, self.series.find_slots(keys), features)
        if self.timestamp_column is not None:
            phase_keys = self._compute_phase_keys(rows, keys)
            features[:, SUMMARY_COUNT : SUMMARY_COUNT + phase_keys.shape[1]] = (
                self.seasonal_values.get_values(phase_keys)
            )
        return [features]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        keys = hash_entities(rows, self.key)
        slots = self.series.insert_keys(keys)
        _append_labels(self.series.values, slots, np.ascontiguousarray(rows.y))
        if self.timestamp_column is not None:
            phase_keys = self._compute_phase_keys(rows, keys)
            slots = self.seasonal_values.insert_keys(phase_keys.ravel())
            self.seasonal_values.values[slots] = rows.y.repeat(phase_keys.shape[1])

    def correct_targets(self, rows: Batch, targets: np.ndarray, previous_targets: np.ndarray) -> None:
        """A stored label is recognised by its series and its value."""
        keys = hash_entities(rows, self.key)
        for slot, label, previous in zip(
            self.series.find_slots(keys), rows.y, previous_targets[:, 0], strict=True
        ):
            series = self.series.values[slot]
            indices = np.flatnonzero(series[FIRST_LABEL:][: int(series[LABEL_COUNT])] == previous)
            if len(indices):
                series[FIRST_LABEL + indices[0]] = label
                series[LAST_VALUE] = series[FIRST_LABEL]
        if self.timestamp_column is not None:
            slots = self.seasonal_values.find_slots(self._compute_phase_keys(rows, keys))
            row_indices, seasons = np.nonzero(self.seasonal_values.values[slots] == previous_targets)
            self.seasonal_values.values[slots[row_indices, seasons]] = rows.y[row_indices]

    def _compute_phase_keys(self, rows: Batch, keys: np.ndarray) -> np.ndarray:
        """Return a key for each row and season. Rows without a time share a phase that no other row has."""
        times = np.ascontiguousarray(rows.local_time(self.timestamp_column))
        phase_keys = np.empty((len(keys), len(self.season_lengths)), np.int64)
        _fill_phase_keys(keys, times, self.time_origin, self.time_step, self.season_lengths, phase_keys)
        return phase_keys


def _list_seasons(time_step: float) -> tuple[float, ...]:
    """Return the length in seconds of the main season, and of the long season if there is one."""
    if time_step < MIN_DAILY_STEP:
        return DAY, WEEK
    if time_step < MIN_WEEKLY_STEP:
        return WEEK, 52 * WEEK
    return (YEAR,)


@jit_compile
def _fill_summaries(series: np.ndarray, slots: np.ndarray, features: np.ndarray) -> None:
    """Start each row of `features` with the summaries of its series, if that has labels. The rest is NaN."""
    for row in range(len(slots)):
        has_labels = series[slots[row], LABEL_COUNT] > 0
        for column in range(features.shape[1]):
            is_known = has_labels and column < SUMMARY_COUNT
            features[row, column] = series[slots[row], column] if is_known else np.nan


@jit_compile
def _fill_phase_keys(
    keys: np.ndarray,
    times: np.ndarray,
    origin: float,
    time_step: float,
    season_lengths: np.ndarray,
    phase_keys: np.ndarray,
) -> None:
    for row in range(len(keys)):
        step = np.rint((times[row] - origin) / time_step)
        for season in range(len(season_lengths)):
            phase = int(step) % season_lengths[season] if np.isfinite(step) else -1
            phase_keys[row, season] = keys[row] + len(season_lengths) * phase + season


@jit_compile
def _append_labels(table: np.ndarray, slots: np.ndarray, y: np.ndarray) -> None:
    """Add each label of `y` to the series at its slot, and update that series' summaries."""
    buffer = np.empty(STORED_LABELS)

    def compute_buffer_median(count: int) -> float:
        for end in range(1, count):  # An insertion sort, which needs no allocation.
            index = end
            while index > 0 and buffer[index - 1] > buffer[index]:
                buffer[index - 1], buffer[index] = buffer[index], buffer[index - 1]
                index -= 1
        return (buffer[(count - 1) // 2] + buffer[count // 2]) / 2

    for row in range(len(y)):
        series = table[slots[row]]
        labels = series[FIRST_LABEL:]
        count = int(series[LABEL_COUNT])
        if count >= MIN_CHECKED_LABELS and not series[SKIPPED_LAST]:
            low = labels[:count].min()
            high = labels[:count].max()
            margin = MAX_RANGE_MULTIPLE * (high - low)
            if margin > 0 and not low - margin <= y[row] <= high + margin:
                series[SKIPPED_LAST] = 1
                continue

        count = min(count + 1, STORED_LABELS)
        for index in range(count - 1, 0, -1):
            labels[index] = labels[index - 1]
        labels[0] = y[row]
        series[SKIPPED_LAST] = 0
        series[LABEL_COUNT] = count
        series[LAST_VALUE] = y[row]

        median_count = min(count, MEDIAN_LABELS)
        for index in range(median_count):
            buffer[index] = labels[index]
        series[MEDIAN] = compute_buffer_median(median_count)

        scale = 0.0
        if count > 1:
            for index in range(count - 1):
                buffer[index] = abs(labels[index] - labels[index + 1])
            scale = compute_buffer_median(count - 1)
            if scale == 0:  # An intermittent series changes at fewer than half of its steps.
                scale = buffer[: count - 1].mean()
        if scale == 0:
            scale = CONSTANT_SCALE_SHARE * abs(y[row])
        if scale > 0:
            series[SCALE] = scale
        elif series[SCALE] == 0:
            series[SCALE] = 1.0
