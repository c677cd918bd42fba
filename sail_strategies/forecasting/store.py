"""Keeps the latest periods of many series, within a memory bound."""

from dataclasses import dataclass

import numpy as np

from ..compiled import jit_compile
from ..data.batch import pad_axis
from ..storage.persistent import Persistent
from .history import History

GROWTH_FACTOR = 1.25
"""Arrays grow by this factor and full series shrink by it, so appends take amortized constant time."""


@dataclass(frozen=True)
class StoreConfig(Persistent, tag="forecast_store_config"):
    """The bounds of a `SeriesStore`, and its rule for extreme values."""

    min_length: int = 1200
    """Periods that a series may keep however many series there are: over three years of days."""
    max_length: int = 20_000
    """Periods that a series keeps at most. Older ones add little to a sampled training table."""
    cell_budget: int = 30_000_000
    """Periods of all series together, above which the limit falls from `max_length` to `min_length`."""
    extreme_ratio: float = 20.0
    """A value is extreme if it is this many times larger, or smaller, than every earlier one."""
    min_reference_count: int = 8
    """Non-zero values that a series needs before any value counts as extreme."""
    restart_count: int = 3
    """Consecutive extreme values that are taken as a new level or unit, from which the series restarts."""


@dataclass(frozen=True)
class AppendResult:
    """The series in which `SeriesStore.append` masked an extreme value, and those that it restarted."""

    masked_series: np.ndarray
    restarted_series: np.ndarray


class SeriesStore(Persistent, tag="forecast_store"):
    """The targets and inputs of regularly spaced series, addressed by series index and integer period.

    An isolated extreme target, such as a sentinel of -999999, is stored as missing. Several in a row are a
    change of level or unit: they are kept, and the periods before them are dropped.

    Parameters
    ----------
    covariate_count : int
        The number of input columns.
    config : StoreConfig, optional
        The bounds.
    """

    def __init__(self, covariate_count: int = 0, config: StoreConfig | None = None) -> None:
        self.config = config or StoreConfig()
        self.series_count = 0
        self._values = np.empty((0, 0))
        self._first_periods = np.empty(0, dtype=np.int64)
        self._lengths = np.empty(0, dtype=np.int64)
        self._revisions = np.empty(0, dtype=np.int64)
        # A column is static, and takes one cell per series, until it changes within a series.
        self._latest_inputs = np.empty((0, covariate_count))
        self._dynamic_columns = np.empty(0, dtype=np.int64)
        self._covariates = np.empty((0, 0, 0), dtype=np.float32)
        self._weights = np.empty((0, 0, 0))
        self._screen = ExtremeValueScreen(self.config)

    @property
    def dynamic_columns(self) -> np.ndarray:
        """The indices of the input columns that `History.covariates` holds, in its order."""
        return self._dynamic_columns

    @property
    def static_columns(self) -> np.ndarray:
        """The indices of the input columns that `History.static` holds, in its order."""
        return np.setdiff1d(np.arange(self._latest_inputs.shape[1]), self._dynamic_columns)

    def get_history(self) -> History:
        """Return a view of the stored series, which is valid until the next `append`."""
        count = self.series_count
        return History(
            self._values,
            self._covariates,
            self._latest_inputs[:count, self.static_columns],
            self._first_periods[:count],
            self._lengths[:count],
            self._revisions[:count],
            self._weights,
        )

    def append(
        self,
        series: np.ndarray,
        periods: np.ndarray,
        targets: np.ndarray,
        inputs: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> AppendResult:
        """Store rows, given in any order. A row for a stored period replaces it.

        Parameters
        ----------
        series, periods : ndarray of int, of shape (rows,)
            The series index and the period of each row.
        targets : ndarray of shape (rows,)
            The values to forecast.
        inputs : ndarray of shape (rows, covariate_count), optional
            The input columns.
        weights : ndarray of shape (rows,), optional
            The sample weights, each above 0.
        """
        if len(series) == 0:
            return AppendResult(series, series)
        order = np.lexsort((periods, series))
        series = series[order]
        periods = periods[order]
        inputs = np.empty((len(series), 0)) if inputs is None else inputs[order]
        self._add_series(int(series[-1]) + 1)
        self._update_static_inputs(series, inputs)

        is_late = (periods < self._first_periods[series] + self._lengths[series]) & (
            self._lengths[series] > 0
        )
        self._revisions[np.unique(series[is_late])] += 1
        screened = self._screen.screen_rows(series, periods, targets[order].astype(float), is_late)
        self._extend_series(series, periods)
        self._write_cells(self._values, series, periods, screened.targets)
        for matrix, column in zip(self._covariates, self._dynamic_columns, strict=True):
            self._write_cells(matrix, series, periods, inputs[:, column])
        self._write_weights(series, periods, np.ones(len(series)) if weights is None else weights[order])
        for index, (restart_periods, restart_targets) in screened.restarts.items():
            self._write_cells(
                self._values, np.full(len(restart_periods), index), restart_periods, restart_targets
            )
            self._move_start(index, max(restart_periods[0], self._first_periods[index]))
            self._revisions[index] += 1
        masked_series = np.unique(series[np.isnan(screened.targets) & ~np.isnan(targets[order])])
        restarted_series = np.array(list(screened.restarts), dtype=np.int64)
        return AppendResult(np.setdiff1d(masked_series, restarted_series), restarted_series)

    def clear_series(self, series: np.ndarray) -> None:
        """Drop everything about `series`, so that their indices can be used for other series."""
        series = series[series < self.series_count]
        self._values[series] = np.nan
        self._covariates[:, series] = np.nan
        self._weights[:, series] = np.nan
        self._latest_inputs[series] = np.nan
        self._lengths[series] = 0
        self._revisions[series] += 1
        self._screen.clear_series(series)

    def add_input_columns(self, column_count: int) -> None:
        """Append `column_count` input columns, which are missing in the stored rows."""
        padding = np.full((len(self._latest_inputs), column_count), np.nan)
        self._latest_inputs = np.hstack([self._latest_inputs, padding])

    def _add_series(self, series_count: int) -> None:
        self.series_count = max(self.series_count, series_count)
        if series_count <= len(self._lengths):
            return
        row_count = max(series_count, int(len(self._lengths) * GROWTH_FACTOR))
        self._first_periods = pad_axis(self._first_periods, row_count, axis=0)
        self._lengths = pad_axis(self._lengths, row_count, axis=0)
        self._revisions = pad_axis(self._revisions, row_count, axis=0)
        self._latest_inputs = pad_axis(self._latest_inputs, row_count, np.nan, axis=0)
        self._screen.add_series(row_count)
        length_limit = self._get_length_limit()
        for index in np.flatnonzero(self._lengths > length_limit).tolist():
            self._move_start(index, self._first_periods[index] + self._lengths[index] - length_limit)
        self._resize(row_count, min(self._values.shape[1], length_limit))

    def _get_length_limit(self) -> int:
        affordable = self.config.cell_budget // len(self._lengths)
        return int(min(max(affordable, self.config.min_length), self.config.max_length))

    def _resize(self, row_count: int, capacity: int) -> None:
        old_row_count = len(self._values)
        kept = min(capacity, self._values.shape[1])
        values = np.full((row_count, capacity), np.nan)
        values[:old_row_count, :kept] = self._values[:, :kept]
        covariates = np.full((len(self._covariates), row_count, capacity), np.nan, dtype=np.float32)
        covariates[:, :old_row_count, :kept] = self._covariates[:, :, :kept]
        weights = np.full((len(self._weights), row_count, capacity), np.nan)
        weights[:, :old_row_count, :kept] = self._weights[:, :, :kept]
        self._weights = weights
        self._values = values
        self._covariates = covariates

    def _update_static_inputs(self, series: np.ndarray, inputs: np.ndarray) -> None:
        """Record the inputs of static columns, and make a column dynamic if it changes within a series."""
        for column in self.static_columns:
            is_present = ~np.isnan(inputs[:, column])
            present_series = series[is_present]
            present_values = inputs[is_present, column]
            stored = self._latest_inputs[:, column].copy()
            is_unset = np.isnan(stored[present_series])
            self._latest_inputs[present_series[is_unset], column] = present_values[is_unset]
            if (self._latest_inputs[present_series, column] != present_values).any():
                is_stored = np.arange(self._values.shape[1]) < self._lengths[:, None]
                matrix = np.where(is_stored, stored[:, None].astype(np.float32), np.float32("nan"))
                self._covariates = np.concatenate([self._covariates, matrix[None]])
                self._dynamic_columns = np.append(self._dynamic_columns, column)

    def _extend_series(self, series: np.ndarray, periods: np.ndarray) -> None:
        """Make room for rows that are sorted by series and period, dropping the oldest periods if needed."""
        first_rows = np.flatnonzero(np.diff(series, prepend=-1))
        last_rows = np.append(first_rows[1:], len(series)) - 1
        indices = series[first_rows]
        is_new = self._lengths[indices] == 0
        self._first_periods[indices[is_new]] = periods[first_rows[is_new]]
        old_starts = self._first_periods[indices]
        ends = np.maximum(old_starts + self._lengths[indices], periods[last_rows] + 1)
        starts = np.minimum(old_starts, periods[first_rows])
        length_limit = self._get_length_limit()
        starts = np.where(ends - starts > length_limit, ends - int(length_limit / GROWTH_FACTOR), starts)

        required = int((ends - starts).max())
        if required > self._values.shape[1]:
            self._resize(len(self._values), min(int(required * GROWTH_FACTOR), length_limit))
        for row in np.flatnonzero(starts != old_starts):
            self._move_start(indices[row], starts[row])
        self._lengths[indices] = ends - starts

    def _move_start(self, index: int, first_period: int) -> None:
        """Shift series `index` so that its position 0 is `first_period`."""
        shift = first_period - self._first_periods[index]
        positions = np.arange(max(shift, 0), min(self._lengths[index], self._values.shape[1] + shift))
        for matrix in [self._values, *self._covariates, *self._weights]:
            kept = matrix[index, positions]
            matrix[index] = np.nan
            matrix[index, positions - shift] = kept
        self._first_periods[index] = first_period
        self._lengths[index] = max(self._lengths[index] - shift, 0)

    def _write_weights(self, series: np.ndarray, periods: np.ndarray, weights: np.ndarray) -> None:
        """Store `weights`. They take no memory while all are 1."""
        if not len(self._weights) and (weights != 1).any():
            self._weights = np.full((1, *self._values.shape), np.nan)
        for matrix in self._weights:
            self._write_cells(matrix, series, periods, weights)

    def _write_cells(
        self, matrix: np.ndarray, series: np.ndarray, periods: np.ndarray, values: np.ndarray
    ) -> None:
        positions = periods - self._first_periods[series]
        is_kept = positions >= 0
        with np.errstate(over="ignore"):
            matrix[series[is_kept], positions[is_kept]] = values[is_kept]


@dataclass(frozen=True)
class ScreenedRows:
    """The targets with extreme ones set to NaN, and the periods and targets that restart each series."""

    targets: np.ndarray
    restarts: dict[int, tuple[np.ndarray, np.ndarray]]


class ExtremeValueScreen(Persistent, tag="forecast_screen"):
    """Finds targets that are out of all proportion to the earlier ones of their series."""

    def __init__(self, config: StoreConfig) -> None:
        self.config = config
        # The columns are the smallest magnitude, the largest magnitude, the count of non-zero values, and
        # the last masked value.
        self._ranges = np.empty((0, 4))
        self._run_lengths = np.empty(0, dtype=np.int64)
        self._run_periods = np.empty((0, config.restart_count), dtype=np.int64)
        self._run_targets = np.empty((0, config.restart_count))

    def add_series(self, series_count: int) -> None:
        self._ranges = pad_axis(self._ranges, series_count, axis=0)
        self._run_lengths = pad_axis(self._run_lengths, series_count, axis=0)
        self._run_periods = pad_axis(self._run_periods, series_count, axis=0)
        self._run_targets = pad_axis(self._run_targets, series_count, axis=0)

    def clear_series(self, series: np.ndarray) -> None:
        self._ranges[series] = 0
        self._run_lengths[series] = 0

    def screen_rows(
        self, series: np.ndarray, periods: np.ndarray, targets: np.ndarray, is_late: np.ndarray
    ) -> ScreenedRows:
        """Screen rows that are sorted by series and period. Rows marked `is_late` never restart a series."""
        restart_series, restart_periods, restart_targets = _screen_rows(
            series,
            periods,
            targets,
            is_late,
            self._ranges,
            self._run_lengths,
            self._run_periods,
            self._run_targets,
            self.config.extreme_ratio,
            self.config.min_reference_count,
        )
        run_length = self.config.restart_count
        runs = zip(
            np.reshape(restart_periods, (-1, run_length)),
            np.reshape(restart_targets, (-1, run_length)),
            strict=True,
        )
        return ScreenedRows(targets, dict(zip(restart_series, runs, strict=True)))


@jit_compile
def _screen_rows(
    series: np.ndarray,
    periods: np.ndarray,
    targets: np.ndarray,
    is_late: np.ndarray,
    ranges: np.ndarray,
    run_lengths: np.ndarray,
    run_periods: np.ndarray,
    run_targets: np.ndarray,
    extreme_ratio: float,
    min_reference_count: int,
) -> tuple[list[int], list[int], list[float]]:
    """Set extreme `targets` to NaN in place, and return the series, periods and targets of complete runs.

    A run is a sequence of consecutive values that are far larger than the earlier ones, far smaller, or
    different from a constant. Only the far larger ones are masked, since only they can distort a scale.
    A second peak of a similar size is real, whereas a sentinel repeats exactly.
    """
    restart_series = []
    restart_periods = []
    restart_targets = []
    for row in range(len(series)):
        index = series[row]
        magnitude = abs(targets[row])
        if np.isnan(magnitude):
            continue
        smallest, largest, count, last_masked = ranges[index]
        has_reference = count >= min_reference_count
        is_huge = has_reference and magnitude > extreme_ratio * largest
        is_tiny = has_reference and 0 < magnitude < smallest / extreme_ratio
        leaves_constant = has_reference and smallest == largest and magnitude != largest and magnitude > 0
        ratio = targets[row] / last_masked
        is_recurring_peak = is_huge and run_lengths[index] == 0 and 1 / 3 < ratio < 3 and ratio != 1
        if is_recurring_peak or not (is_huge or is_tiny or leaves_constant):
            run_lengths[index] = 0
            if magnitude > 0:
                ranges[index, 0] = min(smallest, magnitude) if count else magnitude
                ranges[index, 1] = max(largest, magnitude)
                ranges[index, 2] += 1
            elif count:
                ranges[index, 0] = 0
            continue
        if not is_late[row]:
            run_periods[index, run_lengths[index]] = periods[row]
            run_targets[index, run_lengths[index]] = targets[row]
            run_lengths[index] += 1
        if is_huge:
            ranges[index, 3] = targets[row]
            targets[row] = np.nan
        if run_lengths[index] == run_periods.shape[1]:
            restart_series.append(index)
            ranges[index] = 0
            ranges[index, 0] = np.inf
            ranges[index, 2] = run_lengths[index]
            for slot in range(run_lengths[index]):
                restart_periods.append(run_periods[index, slot])
                restart_targets.append(run_targets[index, slot])
                ranges[index, 0] = min(ranges[index, 0], abs(run_targets[index, slot]))
                ranges[index, 1] = max(ranges[index, 1], abs(run_targets[index, slot]))
            run_lengths[index] = 0
    return restart_series, restart_periods, restart_targets
