"""The read-only view of stored series, and the (origin, step) pairs that members forecast."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .windows import gather_values


@dataclass(frozen=True)
class Pairs:
    """Forecast requests, one per row: a series, an origin in it, and a step ahead of that origin.

    Attributes
    ----------
    series : ndarray of shape (pairs,)
        The series index.
    origins : ndarray of shape (pairs,)
        How many positions of the series the forecast may read.
    steps : ndarray of shape (pairs,)
        The distance from the last of those positions to the target; at least 1.
    covariates : ndarray of shape (pairs, columns)
        The covariates in the target's period. NaN where they are unknown.
    previous_covariates, next_covariates : ndarray of shape (pairs, columns)
        The same, one period earlier and one period later.
    """

    series: np.ndarray
    origins: np.ndarray
    steps: np.ndarray
    covariates: np.ndarray
    previous_covariates: np.ndarray
    next_covariates: np.ndarray

    def __len__(self) -> int:
        return len(self.series)

    @property
    def target_positions(self) -> np.ndarray:
        return self.origins + self.steps - 1

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})


@dataclass(frozen=True)
class History:
    """Regularly spaced series. Position `p` of series `s` is period `first_periods[s] + p`.

    Attributes
    ----------
    values : ndarray of shape (series, capacity)
        The targets. NaN where one is missing.
    covariates : ndarray of shape (columns, series, capacity)
        The inputs that change over time.
    static : ndarray of shape (series, static columns)
        The inputs that are constant within a series.
    first_periods, lengths : ndarray of shape (series,)
        The period of position 0, and the number of positions in use.
    revisions : ndarray of shape (series,)
        A counter that increases when stored values of the series change, which invalidates derived state.
    weights : ndarray of shape (1, series, capacity)
        The sample weights, with NaN for the default of 1. The first axis is empty until one is given.
    """

    values: np.ndarray
    covariates: np.ndarray
    static: np.ndarray
    first_periods: np.ndarray
    lengths: np.ndarray
    revisions: np.ndarray
    weights: np.ndarray

    @property
    def series_count(self) -> int:
        return len(self.lengths)

    @property
    def end_periods(self) -> np.ndarray:
        """The first period after each series."""
        return self.first_periods + self.lengths

    def drop_last(self, period_counts: np.ndarray | int) -> Self:
        """Return the history as it was `period_counts` periods before the end of each series."""
        return replace(self, lengths=np.maximum(self.lengths - period_counts, 0))

    def get_values(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the targets at `positions`, with NaN outside the series."""
        return gather_values(self.values, series, self.lengths[series], positions)

    def get_relative_weights(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the sample weights at `positions`, divided by their mean."""
        if not (len(self.weights) and len(series)):
            return np.ones(len(series))
        weights = np.nan_to_num(
            gather_values(self.weights[0], series, self.lengths[series], positions), nan=1
        )
        return weights / weights.mean()

    def get_covariates(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the covariates at `positions`, one row each, with NaN outside the series."""
        result = np.empty((len(series), len(self.covariates)))
        for index, column in enumerate(self.covariates):
            result[:, index] = gather_values(column, series, self.lengths[series], positions)
        return result

    def build_past_pairs(self, series: np.ndarray, origins: np.ndarray, steps: np.ndarray) -> Pairs:
        """Return pairs whose covariates are read from this history."""
        positions = origins + steps - 1
        return Pairs(
            series,
            origins,
            steps,
            covariates=self.get_covariates(series, positions),
            previous_covariates=self.get_covariates(series, positions - 1),
            next_covariates=self.get_covariates(series, positions + 1),
        )

    def build_pairs(self, series: np.ndarray, periods: np.ndarray, covariates: np.ndarray) -> Pairs:
        """Return the pairs that forecast `periods`, in the given order.

        A future period is forecast from the end of its series, and a stored one from the period before it.
        A negative series index stands for a series without values. A row's previous and next covariates
        come from the rows of the adjacent periods, if there are any.
        """
        is_known = series >= 0
        series = np.where(is_known, series, 0)
        positions = periods - self.first_periods[series]
        origins = np.where(is_known, np.clip(positions, 0, self.lengths[series]), 0)
        steps = np.maximum(positions - origins + 1, 1)
        previous_covariates = self.get_covariates(series, positions - 1)
        next_covariates = np.full(covariates.shape, np.nan)
        keys = np.where(is_known, series, -1)
        order = np.lexsort((periods, keys))
        is_adjacent = (np.diff(keys[order]) == 0) & (np.diff(periods[order]) == 1)
        earlier = order[:-1][is_adjacent]
        later = order[1:][is_adjacent]
        previous_covariates[later] = covariates[earlier]
        next_covariates[earlier] = covariates[later]
        return Pairs(series, origins, steps, covariates, previous_covariates, next_covariates)

    def sample_pairs(self, horizon: int, max_count: int, random: np.random.Generator) -> Pairs:
        """Draw up to `max_count` distinct pairs that have a target, ordered by the target's period."""
        target_counts = np.maximum(self.lengths - 1, 0)
        boundaries = np.cumsum(target_counts)
        population = int(target_counts.sum()) * horizon
        draws = random.choice(population, min(max_count, population), replace=False, shuffle=False)
        targets, step_indices = np.divmod(np.sort(draws), horizon)
        series = np.searchsorted(boundaries, targets, side="right")
        positions = targets - (boundaries - target_counts)[series] + 1
        origins = positions - step_indices
        usable = np.flatnonzero((origins >= 1) & ~np.isnan(self.get_values(series, positions)))
        periods = self.first_periods[series] + positions
        usable = usable[np.argsort(periods[usable], kind="stable")]
        return self.build_past_pairs(series[usable], origins[usable], step_indices[usable] + 1)
