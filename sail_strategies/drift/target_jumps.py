"""Detects a target that leaves its range: it stops being constant, changes its unit, or holds a sentinel.

A model adapts to such a jump within a few steps, too few for the change-point test on dependent errors.
"""

import math
from collections import deque
from statistics import fmean
from typing import NamedTuple

from ..storage.persistent import Persistent
from .change_point import ChangePoint, Rise
from .steps import MIN_PANEL_ROWS, StepCounter

MIN_SERIES_ROWS = 7
MIN_STREAM_ROWS = 30
MIN_STREAM_SHOCKS = 2
"""A range is trusted after this many rows of its series, and of the stream. A panel needs two days."""
RANGE_MARGIN = 3
SMALL_SAMPLE_ROWS = 100
"""An outlier lies outside the range by `RANGE_MARGIN + SMALL_SAMPLE_ROWS / row_count` times its width."""
SHRINK_FACTOR = 4
"""A non-zero label is also an outlier if it is this much smaller than every earlier non-zero one."""
MIN_ERROR_RATIO = 4
"""A run of outliers starts only with an error of this multiple of the mean, so a predicted one is ignored."""
JUMP_ROWS = 3
"""This many consecutive outliers are a jump of their series."""
EXTREME_FACTOR = 100
"""In a panel, one label of this multiple of its series' largest magnitude also counts as a jump."""
MAX_ERROR_RATIO = 10
"""An outlier's error is clipped at this multiple of the mean error, so that it hides no later change."""
ERROR_MEMORY_ROWS = 50
MAX_SERIES_COUNT = 100_000
"""Beyond this, the series that was added first is dropped."""


class SeriesRange(Persistent, tag="series_range"):
    """The range of one series' labels since its last jump, and its mean absolute error."""

    def __init__(self) -> None:
        self.low = math.inf
        self.high = -math.inf
        self.min_magnitude = math.inf
        self.mean_error = 0.0
        self.row_count = 0
        self.outlier_count = 0
        """The length of the current run of outliers."""
        self.run_start = 0
        """The row number of the first of them."""
        self.run_error = 0.0
        """The sum of their absolute errors."""
        self.is_run_counted = False

    def add_row(self, label: float, error: float, row_number: int, can_be_outlier: bool) -> None:
        """Extend the range to `label`, or else the run of outliers. `error` is the absolute error."""
        if can_be_outlier and self.row_count >= MIN_SERIES_ROWS and self._is_outlier(label, error):
            if not self.outlier_count:
                self.run_start = row_number
                self.run_error = 0.0
                self.is_run_counted = False
            self.outlier_count += 1
            self.run_error += error
            return
        self.outlier_count = 0
        self.row_count += 1
        if label < self.low:
            self.low = label
        if label > self.high:
            self.high = label
        if 0 < abs(label) < self.min_magnitude:
            self.min_magnitude = abs(label)
        memory_rows = self.row_count if self.row_count < ERROR_MEMORY_ROWS else ERROR_MEMORY_ROWS
        self.mean_error += (self.clip_error(error) - self.mean_error) / memory_rows

    def clip_error(self, error: float) -> float:
        limit = MAX_ERROR_RATIO * self.mean_error
        return math.copysign(limit, error) if 0 < limit < abs(error) else error

    def count_jump(self, label: float, accepts_extreme: bool) -> bool:
        """Return True once for a run of outliers: when it is long enough, or when `label` is extreme."""
        is_extreme = accepts_extreme and abs(label) > EXTREME_FACTOR * max(abs(self.low), abs(self.high)) > 0
        if self.is_run_counted or not (is_extreme or self.outlier_count >= JUMP_ROWS):
            return False
        self.is_run_counted = True
        return True

    def _is_outlier(self, label: float, error: float) -> bool:
        if not self.outlier_count and error <= MIN_ERROR_RATIO * self.mean_error:
            return False
        margin = (RANGE_MARGIN + SMALL_SAMPLE_ROWS / self.row_count) * (self.high - self.low)
        has_shrunk = 0 < SHRINK_FACTOR * abs(label) < self.min_magnitude
        return has_shrunk or label < self.low - margin or label > self.high + margin


class Screening(NamedTuple):
    """The errors with those of outliers clipped, and the rises that were found among them."""

    errors: list[float]
    rises: list[Rise]


class TargetJumpMonitor(Persistent, tag="target_jump_monitor"):
    """Reports a rise when a single series jumps, or when most series of a panel jump together."""

    def __init__(self) -> None:
        self._ranges: dict[int, SeriesRange] = {}
        self._row_count = 0
        self._jumps: deque[tuple[int, int, float, float]] = deque()
        """For each recent jump of a series: its last row, its first row, and the mean error on each side."""

    def update(
        self,
        y: list[float],
        errors: list[float],
        series_ids: list[int] | None,
        first_row: int,
        steps: StepCounter,
    ) -> Screening:
        """Process the rows that start at number `first_row`. Without `series_ids` they are one series."""
        warm_up_rows = max(MIN_STREAM_ROWS, MIN_STREAM_SHOCKS * steps.rows_per_shock if steps.is_panel else 0)
        clipped_errors = list(errors)
        rises = []
        for index, label in enumerate(y):
            series_id = series_ids[index] if series_ids else 0
            series = self._ranges.get(series_id) or self._start_range(series_id)
            series.add_row(
                label, abs(errors[index]), first_row + index, self._row_count + index >= warm_up_rows
            )
            if not series.outlier_count:
                continue
            clipped_errors[index] = series.clip_error(errors[index])
            series_count = 1
            if series_ids:
                series_count = min(
                    len(self._ranges), steps.rows_per_step if steps.is_panel else MAX_SERIES_COUNT
                )
            if series.count_jump(label, accepts_extreme=series_count >= MIN_PANEL_ROWS):
                rises += self._add_jump(series, first_row + index, series_count)
            if series.outlier_count >= JUMP_ROWS:
                self._ranges[series_id] = SeriesRange()
        self._row_count += len(y)
        return Screening(clipped_errors, rises)

    def _start_range(self, series_id: int) -> SeriesRange:
        if len(self._ranges) >= MAX_SERIES_COUNT:
            del self._ranges[next(iter(self._ranges))]
        self._ranges[series_id] = SeriesRange()
        return self._ranges[series_id]

    def _add_jump(self, series: SeriesRange, row_number: int, series_count: int) -> list[Rise]:
        """Record the jump of `series`. Return a rise if most series have jumped within `JUMP_ROWS` steps."""
        jumps = self._jumps
        jumps.append(
            (row_number, series.run_start, series.mean_error, series.run_error / series.outlier_count)
        )
        while jumps[0][0] < row_number - JUMP_ROWS * series_count:
            jumps.popleft()
        if 2 * len(jumps) <= series_count:
            return []
        _, first_rows, errors_before, errors_after = zip(*jumps, strict=True)
        change = ChangePoint(min(first_rows), math.inf, fmean(errors_before), fmean(errors_after))
        jumps.clear()
        return [Rise(row_number + 1, change, is_target_jump=True)]
