"""Holds forecasts until their targets arrive, and keeps the latest scored ones."""

import numpy as np

from ..data.batch import pad_axis
from ..storage.persistent import Persistent
from .history import History
from .records import ForecastRecords

MAX_PART_COUNT = 100
"""Separately added sets of scored forecasts beyond which they are joined into one."""
MAX_ERROR_RATIO = 8.0
"""A row is a shock if all errors exceed this many times the best member's mean. They are capped there."""
MIN_REFERENCE_PERIODS = 5
"""Scored periods from which that mean is used. Until then the series' scale is."""
MIN_REFERENCE_SHARE = 0.05
"""That mean counts as at least this share of the series' scale, since it can be 0."""
MIN_SHARED_SHOCK_SHARE = 1 / 3
"""The share of a period's forecasts that must be shocks. Those from origins after a shift are not."""
MIN_SHIFT_PERIODS = 3
"""Consecutive periods with such shocks from which they count as a lasting shift."""


class Ledger(Persistent, tag="forecast_ledger"):
    """The pending and the scored forecasts, and each member's recent error on each series.

    Parameters
    ----------
    member_count : int
        The number of members.
    max_row_count : int
        The scored forecasts to keep.
    memory_periods : float
        The periods after which an error's weight in a series' mean falls to 1/e.

    Attributes
    ----------
    shift_count : int
        How often all members have missed most series by far, for `MIN_SHIFT_PERIODS` periods in a row.
    """

    def __init__(self, member_count: int, max_row_count: int, memory_periods: float) -> None:
        self.max_row_count = max_row_count
        self.memory_periods = memory_periods
        self.total_scored_count = 0
        self.shift_count = 0
        self._last_shock_period = 0
        self._shock_run_length = 0
        self._pending: ForecastRecords | None = None
        self._scored: list[ForecastRecords] = []
        self._error_sums = np.empty((0, member_count))
        self._weight_sums = np.empty(0)
        self._evidence = np.empty(0)
        self._last_periods = np.empty(0, dtype=np.int64)

    def add_pending(self, records: ForecastRecords) -> None:
        self._pending = (
            records if self._pending is None else ForecastRecords.concatenate([self._pending, records])
        )

    def take_due(self, history: History) -> ForecastRecords | None:
        """Remove and return the pending forecasts whose period `history` has reached."""
        if self._pending is None:
            return None
        pending = self._pending
        is_due = pending.target_periods < history.end_periods[pending.series]
        has_origin = pending.origin_periods > history.first_periods[pending.series]
        self._pending = pending.select_rows(~is_due & has_origin)
        return pending.select_rows(is_due & has_origin)

    def add_scored(self, records: ForecastRecords) -> None:
        """Record forecasts that have targets, and add their errors to the means of their series."""
        self.total_scored_count += len(records)
        self._scored.append(records)
        if sum(map(len, self._scored)) > 1.5 * self.max_row_count or len(self._scored) > MAX_PART_COUNT:
            self._scored = [self._join_scored()]
        self._update_series_errors(records)

    def _update_series_errors(self, records: ForecastRecords) -> None:
        self._add_series(int(records.series.max()) + 1)
        mean_errors, evidence = self.get_series_errors(records.series)
        best_errors = np.where(evidence >= MIN_REFERENCE_PERIODS, mean_errors.min(axis=1), records.scales)
        max_errors = MAX_ERROR_RATIO * np.maximum(best_errors, MIN_REFERENCE_SHARE * records.scales)
        errors = np.abs(records.member_forecasts - records.targets[:, None])
        is_shock = errors.min(axis=1) > max_errors
        errors[is_shock] = max_errors[is_shock, None]
        self._count_shifts(records.target_periods, is_shock)
        series, indices = np.unique(records.series, return_inverse=True)
        periods = records.target_periods
        last_periods = np.full(len(series), periods.min())
        np.maximum.at(last_periods, indices, periods)
        elapsed = np.maximum(last_periods - self._last_periods[series], 0)
        decay = np.exp(-elapsed / self.memory_periods)
        row_weights = np.exp((periods - last_periods[indices]) / self.memory_periods)
        self._error_sums[series] *= decay[:, None]
        np.add.at(self._error_sums, records.series, errors * row_weights[:, None])
        self._weight_sums[series] = self._weight_sums[series] * decay + np.bincount(indices, row_weights)
        distinct_indices = np.unique(indices + len(series) * (periods - periods.min())) % len(series)
        self._evidence[series] = self._evidence[series] * decay + np.bincount(distinct_indices)
        self._last_periods[series] = last_periods

    def _count_shifts(self, target_periods: np.ndarray, is_shock: np.ndarray) -> None:
        """Follow the run of periods in which many forecasts are shocks."""
        if not is_shock.any():
            return
        periods, indices = np.unique(target_periods, return_inverse=True)
        shock_shares = np.bincount(indices, is_shock) / np.bincount(indices)
        for period in periods[shock_shares >= MIN_SHARED_SHOCK_SHARE].tolist():
            is_consecutive = period == self._last_shock_period + 1
            self._shock_run_length = self._shock_run_length + 1 if is_consecutive else 1
            self._last_shock_period = period
            if self._shock_run_length == MIN_SHIFT_PERIODS:
                self.shift_count += 1

    def get_scored(self) -> ForecastRecords | None:
        """Return the latest scored forecasts, oldest first, or None if there are none."""
        return self._join_scored() if self._scored else None

    def forget_before(self, period: int) -> None:
        """Drop the scored forecasts from origins before `period`, unless none would be left."""
        scored = self.get_scored()
        if scored is not None and scored.origin_periods.max() >= period:
            self._scored = [scored.select_rows(scored.origin_periods >= period)]

    def _join_scored(self) -> ForecastRecords:
        return ForecastRecords.concatenate(self._scored).select_rows(slice(-self.max_row_count, None))

    def get_series_errors(self, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the members' recent mean absolute errors on `series`, and how many periods they cover."""
        errors = np.zeros((len(series), self._error_sums.shape[1]))
        evidence = np.zeros(len(series))
        rows = np.flatnonzero(series < len(self._evidence))
        rows = rows[self._evidence[series[rows]] > 0]
        errors[rows] = self._error_sums[series[rows]] / self._weight_sums[series[rows], None]
        evidence[rows] = self._evidence[series[rows]]
        return errors, evidence

    def forget_series(self, series: np.ndarray) -> None:
        """Drop the pending forecasts and the recent errors of `series`."""
        self._add_series(int(series.max(initial=-1)) + 1)
        self._error_sums[series] = 0
        self._weight_sums[series] = 0
        self._evidence[series] = 0
        if self._pending is not None:
            self._pending = self._pending.select_rows(~np.isin(self._pending.series, series))

    def _add_series(self, series_count: int) -> None:
        self._error_sums = pad_axis(self._error_sums, series_count, axis=0)
        self._weight_sums = pad_axis(self._weight_sums, series_count, axis=0)
        self._evidence = pad_axis(self._evidence, series_count, axis=0)
        self._last_periods = pad_axis(self._last_periods, series_count, axis=0)
