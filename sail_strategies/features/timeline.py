"""Tracks the time of the last label, and computes each row's distance from it."""

import math
from collections.abc import Hashable

import numpy as np

from ..compiled import jit_compile
from ..data.batch import Batch
from ..storage.persistent import Persistent
from .blocks.base import HIDDEN, RECENT, FeatureSpec
from .label_delay import LabelDelayEstimator
from .names import CLOSENESS, DISTANCE, OVERSHOOT
from .ordering import MIN_OUTLIER_STEPS, find_time_outliers, has_timestamps, mask_times
from .seasons import HALF_HOUR

CLOSENESS_DECAY = 0.9
"""The factor by which `CLOSENESS` falls with each time step."""
HORIZON_MARGIN = 1.1
"""A row has no `OVERSHOOT` up to this multiple of the typical horizon."""
NO_TIMES = np.empty(0)
TIME_STEP_SAMPLE_TIMES = 5000
MAX_EXACT_STEP = 2e6
"""In seconds. Longer steps are months or years, whose length varies."""


class Timeline(Persistent, tag="timeline"):
    """The position of a stream's labels in time.

    Parameters
    ----------
    time_column : hashable or None
        The column of event times. Without one, distances are counted in rows.
    time_step : float
        The median interval between consecutive distinct times.
    is_single_series : bool
        Whether the stream has no entities, so that its last label is informative about every row.
    """

    def __init__(self, time_column: Hashable | None, time_step: float, is_single_series: bool) -> None:
        self.time_column = time_column
        self.time_step = time_step
        self.is_single_series = is_single_series
        self.last_time = np.nan
        """The latest time of a labelled row. It is withdrawn if the next rows show that it was mistyped."""
        self.previous_time = np.nan
        """The latest time before that."""
        self.first_time = np.nan
        """The earliest time of the first labelled rows."""

    def describe_features(self) -> list[FeatureSpec]:
        """Describe the columns of `compute_features`."""
        specs = [FeatureSpec(name, (), HIDDEN) for name in (DISTANCE, OVERSHOOT, CLOSENESS)]
        if self.time_column is None:
            return [*specs, FeatureSpec(f"log {DISTANCE}", (), HIDDEN)]
        return [*specs, FeatureSpec(f"log {DISTANCE}", (self.time_column,), RECENT)]

    def compute_features(
        self, rows: Batch, offset: int | np.ndarray, label_delay: LabelDelayEstimator
    ) -> np.ndarray:
        """Return the distance features of `rows`. See `FeaturePipeline.compute_features` for `offset`."""
        horizon = max(label_delay.horizon, self.time_step)
        if self.time_column is None:
            distances = np.arange(1.0, len(rows) + 1) + offset
            max_typical_distance = float(label_delay.max_call_rows) if label_delay.samples else -np.inf
            time_step = np.inf
        else:
            times = rows.column(self.time_column)
            distances = times - self.last_time
            if self.last_time - self.previous_time > MIN_OUTLIER_STEPS * self.time_step:
                # The last label jumped ahead. A row from before the jump suggests that its time was mistyped.
                distances = np.fmin(np.abs(distances), np.abs(times - self.previous_time))
            max_typical_distance = HORIZON_MARGIN * horizon
            missing_lag = label_delay.compute_missing_lag(self.last_time - self.first_time)
            if missing_lag > self.time_step:
                # No training row was this far from its last label, so the models would extrapolate.
                max_typical_distance = horizon - missing_lag
                horizon = max(horizon - label_delay.lag, self.time_step)
            time_step = self.time_step
        features = np.empty((len(rows), 4))
        _fill_features(distances, max_typical_distance, horizon, time_step, self.is_single_series, features)
        return features

    def find_time_outliers(self, rows: Batch) -> tuple[np.ndarray | None, np.ndarray]:
        """Return a mask of the `rows` whose time is mistyped (None for none), and all such times.

        The times include `last_time` if `rows` show that it was mistyped.
        """
        if self.time_column is None or not len(rows):
            return None, NO_TIMES
        times = rows.column(self.time_column)
        if len(times) == 1 and self.last_time <= times[0]:
            return None, NO_TIMES
        times = np.concatenate([[self.previous_time, self.last_time], times])
        if not (times[1:] < np.fmax.accumulate(times)[:-1]).any():
            return None, NO_TIMES
        outlier_mask = find_time_outliers(times, has_timestamps(rows, self.time_column))
        return (outlier_mask[2:] if outlier_mask[2:].any() else None), times[1:][outlier_mask[1:]]

    def update_targets(self, rows: Batch) -> tuple[Batch, np.ndarray]:
        """Advance to the labelled `rows`. Return them with mistyped times set to missing, and those times."""
        if self.time_column is None or not len(rows):
            return rows, NO_TIMES
        outlier_mask, outlier_times = self.find_time_outliers(rows)
        if outlier_mask is not None:
            rows = mask_times(rows, self.time_column, outlier_mask)
        if len(outlier_times) and outlier_times[0] == self.last_time:
            self.last_time = self.previous_time
            self.previous_time = np.nan

        times = np.ascontiguousarray(rows.column(self.time_column))
        latest_time, second_latest_time = _find_latest_times(times, self.last_time)
        if math.isnan(self.first_time):
            self.first_time = float(np.fmin.reduce(times))
        if latest_time > self.last_time or math.isnan(self.last_time):
            self.previous_time = second_latest_time
            self.last_time = latest_time
        return rows, outlier_times


def estimate_time_step(rows: Batch, time_column: Hashable | None) -> float:
    """Return the median interval between the latest distinct times of `rows`, or 1 if there is none."""
    if time_column is None:
        return 1.0
    intervals = np.diff(np.unique(rows.column(time_column))[-TIME_STEP_SAMPLE_TIMES:])
    intervals = intervals[intervals > 0]
    return float(np.median(intervals)) if len(intervals) else 1.0


def estimate_nominal_time_step(seconds: np.ndarray) -> float:
    """Return the interval between the timestamps `seconds`, rounded so that samples of a stream agree.

    It is 1 for intervals under half an hour, exact for multiples of half an hour up to `MAX_EXACT_STEP`,
    and otherwise the nearest power of 4.
    """
    intervals = np.diff(np.unique(seconds))
    intervals = intervals[intervals > 0]
    interval = float(np.quantile(intervals, 0.5, method="lower")) if len(intervals) else 1.0
    if interval < HALF_HOUR:
        return 1.0
    if interval % HALF_HOUR == 0 and interval < MAX_EXACT_STEP:
        return interval
    return float(4 ** np.rint(np.log(interval) / np.log(4)))


@jit_compile
def _find_latest_times(times: np.ndarray, last_time: float) -> tuple[float, float]:
    """Return the two latest distinct values among `times` and `last_time`, or NaN if there are fewer."""
    latest_time = last_time
    second_latest_time = np.nan
    for time in times:
        if time > latest_time or np.isnan(latest_time):
            second_latest_time = latest_time
            latest_time = time
        elif time < latest_time:
            second_latest_time = np.fmax(second_latest_time, time)
    return latest_time, second_latest_time


@jit_compile
def _fill_features(
    distances: np.ndarray,
    max_typical_distance: float,
    horizon: float,
    time_step: float,
    is_single_series: bool,
    features: np.ndarray,
) -> None:
    """Write the distance, overshoot, closeness and log distance. `time_step` is infinite without times."""
    for row in range(len(distances)):
        distance = abs(distances[row])
        overshoot = (distance - max_typical_distance) / horizon if distance > max_typical_distance else 0.0
        closeness = CLOSENESS_DECAY ** (distance / time_step - 1) if distance > time_step else 1.0
        features[row, 0] = distance
        features[row, 1] = overshoot
        features[row, 2] = closeness if is_single_series else 0.0
        features[row, 3] = np.log1p(distance) if time_step < np.inf else 0.0
