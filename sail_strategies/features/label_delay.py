"""Estimates how far predicted rows lie beyond the last known label."""

from collections import deque

import numpy as np

from ..storage.persistent import Persistent

SAMPLE_COUNT = 64
"""The number of recent labelled batches from which the delay is estimated."""
ESTIMATE_INTERVAL = 16
"""After the first so many batches, a stream of single rows is re-estimated once in so many batches."""
MAX_CHANGE_RATIO = 2.0
"""A delay or time step that changes by a larger factor invalidates the features of the history."""
MIN_RELEVANT_LAG_SHARE = 0.25
"""A change of the lag is ignored unless it exceeds this share of the horizon."""

DEFAULT_STEP_COUNT = 300
"""The number of steps in which a history is replayed before any delay has been observed."""
MAX_LAG_SHARE = 0.5
"""Early in a history, the lag is at most this share of the elapsed time. With the full lag, most rows of a
short history would see no labels at all, unlike any row that is served later."""
ROWS_PER_STEP = 100
MIN_STEP_LIMIT = 1000
MAX_STEP_LIMIT = 3000
"""A replay takes at most one step for every `ROWS_PER_STEP` rows, within these two limits."""


class LabelDelayEstimator(Persistent, tag="horizon"):
    """Tracks the delay of labels, in the unit of the time column, or in rows if there is none.

    Attributes
    ----------
    lag : float
        How far the last label trails the first row of a call, less one time step. A low quantile.
    horizon : float
        How far the last label trails the last row of a call. A high quantile.
    max_call_rows : int
        The number of rows in the largest recent call.
    """

    def __init__(self) -> None:
        self.samples: deque[tuple[float, float, int]] = deque(maxlen=SAMPLE_COUNT)
        self.batch_count = 0
        self.lag = 0.0
        self.horizon = 0.0
        self.max_call_rows = 0
        self.replayed_delay = (0.0, 0.0)
        """The lag and the horizon with which the history was last replayed."""

    @property
    def is_estimate_due(self) -> bool:
        return self.batch_count < ESTIMATE_INTERVAL or self.batch_count % ESTIMATE_INTERVAL == 0

    def add_sample(self, lag: float, horizon: float, call_rows: int) -> None:
        """Record the `lag` and `horizon` of a labelled batch that was predicted in a call of `call_rows`."""
        self.samples.append((lag, horizon, call_rows))
        self.batch_count += 1
        if self.is_estimate_due or call_rows > 1:
            lags, horizons, call_sizes = zip(*self.samples, strict=True)
            self.lag = sorted(lags)[len(lags) // 10]
            self.horizon = sorted(horizons)[(len(horizons) - 1) * 9 // 10]
            self.max_call_rows = max(call_sizes)

    def has_changed_since_replay(self, time_step: float) -> bool:
        """Return whether the history was replayed with a delay that differs much from the current one."""
        if not self.samples:
            return False
        old_lag, old_horizon = (value + time_step for value in self.replayed_delay)
        new_lag, new_horizon = (value + time_step for value in self._get_replay_delay(time_step))
        if differ_by_large_ratio(old_horizon, new_horizon):
            return True
        is_lag_relevant = abs(old_lag - new_lag) > MIN_RELEVANT_LAG_SHARE * new_horizon
        return is_lag_relevant and differ_by_large_ratio(old_lag, new_lag)

    def compute_missing_lag(self, labelled_span: float) -> float:
        """Return by how much `lag` exceeds the longest lag in the replay of a history of `labelled_span`."""
        return max(0.0, self.lag - MAX_LAG_SHARE * labelled_span)

    def plan_replay(self, times: np.ndarray) -> np.ndarray:
        """Return, for each row of a history, how many rows would have had labels when it was predicted.

        `times` must be non-decreasing. The delay that is used is recorded in `replayed_delay`. Without
        samples, a panel is assumed to be predicted one time step ahead.
        """
        distinct_times = np.unique(times)
        time_step = float(np.median(np.diff(distinct_times))) if len(distinct_times) > 1 else 1.0
        if not self.samples:
            is_panel = len(distinct_times) < len(times) / 2
            self.lag = 0.0
            self.horizon = time_step * (1 if is_panel else -(-len(distinct_times) // DEFAULT_STEP_COUNT))
        self.replayed_delay = self._get_replay_delay(time_step)
        lag, horizon = self.replayed_delay
        call_times = _compute_call_times(times, distinct_times, horizon - lag, time_step)
        lags = np.clip(MAX_LAG_SHARE * (call_times - times[0]), 0, lag)
        return _limit_step_count(times.searchsorted(call_times - lags, "right"))

    def _get_replay_delay(self, time_step: float) -> tuple[float, float]:
        """Return the lag and the horizon. Single-row calls span one step, whatever the gaps between rows."""
        if self.max_call_rows == 1:
            return self.lag, min(self.horizon, self.lag + time_step)
        return self.lag, self.horizon


def differ_by_large_ratio(first: float, second: float) -> bool:
    """Return whether one of two positive durations exceeds `MAX_CHANGE_RATIO` times the other."""
    return bool(max(first, second) > MAX_CHANGE_RATIO * min(first, second))


def _compute_call_times(
    times: np.ndarray, distinct_times: np.ndarray, call_length: float, time_step: float
) -> np.ndarray:
    """Split `times` into calls of `call_length`, and return the time just before each row's call."""
    time_indices = distinct_times.searchsorted(times)
    if call_length < 1.5 * time_step:
        call_times = np.r_[-np.inf, distinct_times][time_indices]
    else:
        call_times = times[-1] - call_length * ((times[-1] - times) // call_length + 1)

    # The first call would see no labels at all, so it is split into calls that double in length.
    doubling_indices = 2 ** np.log2(np.maximum(time_indices, 1)).astype(int) - 1
    doubling_times = np.where(times > times[0], distinct_times[doubling_indices], -np.inf)
    return np.where(call_times < times[0], doubling_times, call_times)


def _limit_step_count(labelled_row_counts: np.ndarray) -> np.ndarray:
    """Merge the older steps of a replay, whose rows then see fewer labels, to bound its cost."""
    steps = np.unique(labelled_row_counts)
    step_limit = int(np.clip(len(labelled_row_counts) // ROWS_PER_STEP, MIN_STEP_LIMIT, MAX_STEP_LIMIT))
    if len(steps) > step_limit:
        older_steps = steps[: -step_limit // 2]
        stride = -(-len(older_steps) * 2 // step_limit)
        steps = np.r_[older_steps[::stride], steps[-step_limit // 2 :]]
    return steps[steps.searchsorted(labelled_row_counts, "right") - 1]
