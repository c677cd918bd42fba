"""Exponential smoothing with a damped trend and up to two seasons, and the Theta method."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from ...compiled import jit_compile
from ...data.batch import pad_axis
from ...storage.persistent import Persistent
from ..features import PairTable, average_present
from .decomposition import estimate_season, fit_lines, remove_season
from .recursive import RecursiveMember, compute_posterior

LEVEL_RATES = (0.02, 0.07, 0.15, 0.3, 0.5, 0.75, 1.0)
TREND_RATES = (0.0, 0.07, 0.3)
"""As shares of the level's rate."""
DAMPING_FACTORS = (0.85, 0.97, 1.0)
SEASON_RATES = (0.0, 0.1, 0.25, 0.5)
INITIAL_VALUE_COUNT = 8
"""The first values of a window, from which the initial level is estimated."""
MIN_TREND_LENGTH = 5
"""Values that a series needs before it has a trend."""
MIN_MULTIPLICATIVE_RATIO = 0.05
"""Seasons are multiplicative if a series' minimum is above this share of its mean."""
MIN_FIT_WIDTH = 200
FIT_CYCLE_COUNT = 6
MAX_YEARLY_CYCLE = 60
"""Periods. A longer yearly cycle has too few repetitions to smooth, and is left to the regression members."""

LEVEL_RATE, TREND_RATE, DAMPING, SHORT_SEASON_RATE, LONG_SEASON_RATE = range(5)
"""The columns of a parameter matrix."""


@dataclass(frozen=True)
class SmoothingState(Persistent, tag="forecast_smoothing_state"):
    """The state of the recursion, with one row per series. Seasonal effects are indexed by period."""

    levels: np.ndarray
    trends: np.ndarray
    short_effects: np.ndarray
    long_effects: np.ndarray
    is_multiplicative: np.ndarray

    def list_arrays(self) -> list[np.ndarray]:
        return [self.levels, self.trends, self.short_effects, self.long_effects, self.is_multiplicative]

    def copy_rows(self, rows: np.ndarray) -> Self:
        return type(self)(*[array[rows] for array in self.list_arrays()])

    def assign_rows(self, rows: np.ndarray, source: Self) -> None:
        for array, values in zip(self.list_arrays(), source.list_arrays(), strict=True):
            array[rows] = values


class SmoothingMember(RecursiveMember, tag="forecast_smoothing_member"):
    """The Holt-Winters recursion. Subclasses choose the initial trend and the candidate parameters.

    Parameters
    ----------
    season_lengths : tuple of int
        The periods in up to two cycles, shortest first.
    lookahead : int
        Candidates are judged by their errors one step ahead and this many steps ahead.
    """

    prior_weight = 4.0

    def __init__(self, season_lengths: tuple[int, ...], lookahead: int) -> None:
        short_length, long_length = (*season_lengths, 1, 1)[:2]
        super().__init__(max(MIN_FIT_WIDTH, FIT_CYCLE_COUNT * max(short_length, long_length)))
        self.lookahead = lookahead
        self._parameters = np.empty((0, 5))
        self._state = SmoothingState(
            np.empty(0),
            np.empty(0),
            np.empty((0, short_length)),
            np.empty((0, long_length)),
            np.empty(0, dtype=bool),
        )

    def predict(self, table: PairTable) -> np.ndarray:
        state = self._state
        series = table.pairs.series
        steps = table.pairs.steps
        periods = table.target_periods
        damping = np.minimum(self._parameters[series, DAMPING], 1 - 1e-9)
        bases = state.levels[series] + state.trends[series] * damping * (1 - damping**steps) / (1 - damping)
        short = state.short_effects[series, periods % state.short_effects.shape[1]]
        long = state.long_effects[series, periods % state.long_effects.shape[1]]
        is_multiplicative = state.is_multiplicative[series]
        return bases + np.where(is_multiplicative, bases * (short + long + short * long), short + long)

    @abstractmethod
    def _choose_initial_trends(self, overall_slopes: np.ndarray, initial_slopes: np.ndarray) -> np.ndarray:
        """Return the initial trends, given the slopes of the whole window and of its first values."""

    @abstractmethod
    def _list_searches(self) -> list[tuple[list[int], np.ndarray]]:
        """Return the grids to search in turn, each with the parameter columns that it sets."""

    def _add_series(self, series_count: int) -> None:
        self._parameters = pad_axis(self._parameters, series_count, axis=0)
        self._state = SmoothingState(
            *[pad_axis(array, series_count, axis=0) for array in self._state.list_arrays()]
        )

    def _fit_series(self, series: np.ndarray, window: np.ndarray, end_periods: np.ndarray) -> None:
        first_periods = end_periods - window.shape[1]
        initial = self._build_initial_state(window, first_periods)
        counts = np.count_nonzero(~np.isnan(window), axis=1)
        parameters = np.zeros((len(series), 5))
        parameters[:, DAMPING] = 1
        for columns, candidates in self._list_searches():
            losses = np.empty((len(candidates), len(series)))
            for index, candidate in enumerate(candidates):
                parameters[:, columns] = candidate
                state = [array.copy() for array in initial.list_arrays()]
                losses[index] = _run_recursion(window, first_periods, parameters, self.lookahead, *state)
            parameters[:, columns] = compute_posterior(losses, counts).T @ candidates
        self._parameters[series] = parameters
        self._state.assign_rows(series, initial)
        self._advance_series(series, window, end_periods)

    def _advance_series(self, series: np.ndarray, window: np.ndarray, end_periods: np.ndarray) -> None:
        state = self._state.copy_rows(series)
        _run_recursion(
            window, end_periods - window.shape[1], self._parameters[series], 1, *state.list_arrays()
        )
        self._state.assign_rows(series, state)

    def _build_initial_state(self, window: np.ndarray, first_periods: np.ndarray) -> SmoothingState:
        minimums = np.fmin.reduce(window, axis=1)
        is_multiplicative = (minimums > 0) & (minimums > MIN_MULTIPLICATIVE_RATIO * average_present(window.T))
        adjusted = window
        seasons = []
        for length in (self._state.short_effects.shape[1], self._state.long_effects.shape[1]):
            effects = estimate_season(adjusted, length, is_multiplicative)
            adjusted = remove_season(adjusted, effects, is_multiplicative)
            columns = (np.arange(length) - first_periods[:, None]) % length
            seasons.append(np.take_along_axis(effects, columns, axis=1))

        ranks = np.cumsum(~np.isnan(window), axis=1)
        first_values = np.where(ranks <= INITIAL_VALUE_COUNT, adjusted, np.nan)
        levels, initial_slopes = fit_lines(first_values)
        _, overall_slopes = fit_lines(adjusted)
        trends = self._choose_initial_trends(overall_slopes, initial_slopes)
        trends = np.where(ranks[:, -1] >= MIN_TREND_LENGTH, trends, 0)
        levels += initial_slopes - trends
        return SmoothingState(levels, trends, seasons[0], seasons[1], is_multiplicative)


class DampedTrend(SmoothingMember, tag="forecast_damped_trend"):
    """Exponential smoothing in which the level, the damped trend and the seasons all adapt."""

    name = "exponential_smoothing"

    def _choose_initial_trends(self, overall_slopes: np.ndarray, initial_slopes: np.ndarray) -> np.ndarray:
        return (overall_slopes + initial_slopes) / 2

    def _list_searches(self) -> list[tuple[list[int], np.ndarray]]:
        trend_grid = np.array(list(product(LEVEL_RATES, TREND_RATES, DAMPING_FACTORS)))
        searches = [([LEVEL_RATE, TREND_RATE, DAMPING], trend_grid)]
        state = self._state
        for column, effects in [
            (SHORT_SEASON_RATE, state.short_effects),
            (LONG_SEASON_RATE, state.long_effects),
        ]:
            if effects.shape[1] > 1:
                searches.append(([LEVEL_RATE, column], np.array(list(product(LEVEL_RATES, SEASON_RATES)))))
        return searches


class Theta(SmoothingMember, tag="forecast_theta"):
    """The Theta method: simple exponential smoothing of the adjusted series, plus half its linear trend."""

    name = "theta"

    def _choose_initial_trends(self, overall_slopes: np.ndarray, initial_slopes: np.ndarray) -> np.ndarray:
        return overall_slopes / 2

    def _list_searches(self) -> list[tuple[list[int], np.ndarray]]:
        return [([LEVEL_RATE], np.array(LEVEL_RATES)[:, None])]


@jit_compile
def _run_recursion(
    window: np.ndarray,
    first_periods: np.ndarray,
    parameters: np.ndarray,
    lookahead: int,
    levels: np.ndarray,
    trends: np.ndarray,
    short_effects: np.ndarray,
    long_effects: np.ndarray,
    is_multiplicative: np.ndarray,
) -> np.ndarray:
    """Update the state in place with each row of `window`, and return each row's loss.

    The loss is the geometric mean of the absolute errors one step and `lookahead` steps ahead. A missing
    value leaves the state as it is.
    """
    losses = np.zeros(len(window))
    far_forecasts = np.empty(window.shape[1])
    short_length = short_effects.shape[1]
    long_length = long_effects.shape[1]
    for row in range(len(window)):
        level_rate, trend_rate, damping, short_rate, long_rate = parameters[row]
        level = levels[row]
        trend = trends[row]
        short_phase = (first_periods[row] - 1) % short_length
        long_phase = (first_periods[row] - 1) % long_length
        trend_multiple = (damping ** np.arange(1, lookahead + 1)).sum()
        near_loss = 0.0
        far_loss = 0.0
        count = 0
        for value in window[row]:
            short_phase = short_phase + 1 if short_phase + 1 < short_length else 0
            long_phase = long_phase + 1 if long_phase + 1 < long_length else 0
            if np.isnan(value):
                continue
            far_forecasts[count] = level + trend_multiple * trend
            count += 1
            trend *= damping
            level += trend
            short = short_effects[row, short_phase]
            long = long_effects[row, long_phase]
            if is_multiplicative[row]:
                factor = max((1 + short) * (1 + long), 0.01)
                error = value - level * factor
                season_error = min(max(error / abs(level), -1.0), 1.0) if level != 0 else 0.0
            else:
                factor = 1.0
                error = value - level - short - long
                season_error = error
            near_loss += abs(error)
            if count >= lookahead:
                far_loss += abs(error + (level - far_forecasts[count - lookahead]) * factor)
            level_error = error / factor
            level += level_rate * level_error
            trend += level_rate * trend_rate * level_error
            short_effects[row, short_phase] += short_rate * (1 - level_rate) * season_error
            long_effects[row, long_phase] += long_rate * (1 - level_rate) * season_error
        losses[row] = np.sqrt(near_loss) * np.sqrt(far_loss) if count >= 2 * lookahead else near_loss
        levels[row] = level
        trends[row] = trend
    return losses
