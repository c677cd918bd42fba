"""Builds the lag features of (origin, step) pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from . import windows
from .calendar import Calendar
from .history import History, Pairs

RECENT_LAG_COUNT = 6
SEASONAL_LAG_COUNT = 3
ANALOG_PERIOD_COUNT = 56
ANALOG_CYCLE_COUNT = 20
"""The latest periods, and the latest cycles, that are searched for covariates like the target's."""
MAX_SHORT_SEASON = 31
"""Periods in the longest weekly or yearly cycle that still sets the width of the level's window."""
MAX_PROFILE_LENGTH = 60
"""Periods in the longest second cycle whose seasonal effects are estimated by decomposition."""
MAX_PROFILE_GROWTH = 3.0
"""A seasonal effect grows with the level of its series by at most this factor."""
MIN_SCALE_WIDTH = 200
"""Periods over which the scale of a series is averaged, at least."""
MIN_RELATIVE_SCALE = 1e-9
"""Changes below this share of a series' magnitude are rounding errors."""
SINGLE_VALUE_SCALE = 0.1
"""The scale of a series with one value, as a share of that value."""
MAX_COVARIATE_CHANGE = 30.0
"""Usual changes. It bounds the extrapolation from a covariate that has hardly ever changed."""
MAX_NORMALIZED_VALUE = 1e4
"""Scales. Normalized values are clipped here, so that sums of their squares stay accurate."""

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class OriginStatistics:
    """What is known of a series at an origin, whatever the step. Each array has one entry per pair.

    Attributes
    ----------
    last, level : ndarray
        The last value, and the mean of the last cycle.
    scale : ndarray
        The mean absolute change over one cycle, which is the unit of scaled errors. 0 for a constant series.
    magnitude, minimum, maximum, zero_share : ndarray
        The mean absolute value, the extremes and the share of zeros in the last few cycles.
    trailing_zeros : ndarray
        The zeros since the last other value.
    smallest_size, is_whole : ndarray
        The smallest non-zero absolute value in a long window, and whether all values there are integers.
    is_non_negative : ndarray
        Whether no value in a long window is negative.
    volatility, recent_volatility : ndarray
        The mean absolute change over one period in a long window, and over one cycle in a short window.
    slope, recent_slope : ndarray
        The mean change per period in a long and in a short window.
    """

    last: np.ndarray
    level: np.ndarray
    scale: np.ndarray
    magnitude: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    zero_share: np.ndarray
    trailing_zeros: np.ndarray
    smallest_size: np.ndarray
    is_whole: np.ndarray
    is_non_negative: np.ndarray
    volatility: np.ndarray
    recent_volatility: np.ndarray
    slope: np.ndarray
    recent_slope: np.ndarray


class PairTable:
    """Pairs with their features. Each group of features is computed at its first use, and shared by members.

    Parameters
    ----------
    history : History
        The series. A pair reads only the positions before its origin.
    pairs : Pairs
        The forecast requests.
    calendar : Calendar
        The frequency and seasons.
    known_columns : ndarray of bool
        For each covariate, whether its future values are given. The others are used through their lags.
    """

    def __init__(self, history: History, pairs: Pairs, calendar: Calendar, known_columns: np.ndarray) -> None:
        self.history = history
        self.pairs = pairs
        self.calendar = calendar
        self.known_columns = known_columns
        is_short = calendar.season_length <= MAX_SHORT_SEASON or calendar.frequency.days_per_period < 1
        self.cycle_length = calendar.season_length if is_short else 1
        self._base_width = max(self.cycle_length, 3)
        keys = pairs.series * (history.values.shape[1] + 1) + pairs.origins
        _, first_rows, self._origin_indices = np.unique(keys, return_index=True, return_inverse=True)
        self._origin_windows = (history.values, pairs.series[first_rows], pairs.origins[first_rows])

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def target_periods(self) -> np.ndarray:
        return self.history.first_periods[self.pairs.series] + self.pairs.target_positions

    @property
    def target_weights(self) -> np.ndarray:
        """The sample weight of each pair's target, with a mean of 1."""
        return self.history.get_relative_weights(self.pairs.series, self.pairs.target_positions)

    @cached_property
    def statistics(self) -> OriginStatistics:
        origins = self._origin_windows
        cycle = self.cycle_length
        long_width = max(MIN_SCALE_WIDTH, 8 * cycle)
        unit_lags = np.ones(len(origins[1]), dtype=np.int64)
        last = windows.find_last_values(*origins, 1)
        level = fill_missing(windows.compute_means(*origins, cycle), last)
        minimum, maximum, magnitude, zero_share, trailing_zeros = windows.summarize_windows(
            *origins, max(8 * self._base_width, 36)
        )
        smallest_size, is_whole = windows.find_smallest_sizes(*origins, long_width)
        long_minimum, *_ = windows.summarize_windows(*origins, long_width)
        _, volatility = windows.compute_mean_changes(*origins, unit_lags, long_width)
        cycle_change, scale = windows.compute_mean_changes(*origins, unit_lags * cycle, long_width)
        recent_change, recent_volatility = windows.compute_mean_changes(
            *origins, unit_lags * cycle, max(cycle, 4)
        )
        magnitude = fill_missing(magnitude, np.abs(last))
        has_cycles = (origins[2] >= cycle + 3) & (scale > MIN_RELATIVE_SCALE * magnitude)
        scale = fill_missing(np.where(has_cycles, scale, volatility), SINGLE_VALUE_SCALE * magnitude)
        slope = fill_missing(np.where(has_cycles | (cycle == 1), cycle_change / cycle, 0), 0.0)
        per_origin = {
            "last": last,
            "level": level,
            "scale": np.where(scale > MIN_RELATIVE_SCALE * magnitude, scale, 0.0),
            "magnitude": magnitude,
            "minimum": minimum,
            "maximum": maximum,
            "zero_share": zero_share,
            "trailing_zeros": trailing_zeros,
            "smallest_size": smallest_size,
            "is_whole": is_whole,
            "is_non_negative": long_minimum >= 0,
            "volatility": fill_missing(volatility, scale),
            "recent_volatility": fill_missing(recent_volatility, scale),
            "slope": slope,
            "recent_slope": fill_missing(recent_change / cycle, slope),
        }
        return OriginStatistics(**{name: array[self._origin_indices] for name, array in per_origin.items()})

    @cached_property
    def estimates(self) -> Columns:
        """The features in the target's unit: lags, window means and simple forecasts of the target."""
        values, series, ends = self._origin_windows
        width = self._base_width
        columns = {}
        for lag in range(1, RECENT_LAG_COUNT + 1):
            columns[f"lag_{lag}"] = windows.gather_values(values, series, ends, ends - lag)
        for count in sorted({3, width, 2 * width, 4 * width, 12 * width}):
            columns[f"mean_{count}"] = windows.compute_means(values, series, ends, count)
        for count in sorted({min(max(width, 5), 24), min(max(3 * width, 15), 48), 48}):
            columns[f"median_{count}"] = windows.compute_medians(values, series, ends, count, 1)
        columns = {name: column[self._origin_indices] for name, column in columns.items()}

        statistics = self.statistics
        distance = self.pairs.steps + (self.cycle_length - 1) / 2
        columns["drift"] = statistics.level + statistics.slope * distance
        columns["recent_drift"] = statistics.level + statistics.recent_slope * distance
        for length in self.calendar.season_lengths:
            columns |= self._compute_seasonal_estimates(length)
        if self.known_columns.any():
            columns |= self._compute_analog_estimates()
        return columns

    @cached_property
    def descriptors(self) -> Columns:
        """The features without a unit: the step, the shape of the series, the calendar and the inputs."""
        statistics = self.statistics
        columns = {
            "step": self.pairs.steps,
            "length": np.minimum(self.pairs.origins, 4 * self._base_width + 8),
            "zero_share": statistics.zero_share,
            "trailing_zeros": statistics.trailing_zeros,
            "relative_level": normalize(statistics.level, statistics.scale),
            "volatility": normalize(statistics.volatility, statistics.scale),
            "recent_volatility": normalize(statistics.recent_volatility, statistics.scale),
            "slope": normalize(statistics.slope, statistics.scale),
            "persistence": self.persistence,
            "range": normalize(statistics.maximum - statistics.minimum, statistics.scale),
        }
        columns |= self.calendar.compute_features(self.target_periods)
        for index, column in enumerate(self.history.static.T):
            columns[f"static_{index}"] = column[self.pairs.series]
        for index in range(len(self.known_columns)):
            columns |= self._compute_covariate_features(index)
        return columns

    @cached_property
    def covariate_changes(self) -> list[np.ndarray]:
        """How each known covariate differs from its own past, in units of its usual change.

        A linear model of the target's change needs these: they span the windows that `estimates` do.
        """
        _, series, ends = self._origin_windows
        lags = np.full(len(series), self.cycle_length)
        changes = []
        for index in np.flatnonzero(self.known_columns):
            covariate = self.history.covariates[index]
            _, units = windows.compute_mean_changes(covariate, series, ends, lags, MIN_SCALE_WIDTH)
            seasonal_ends = self.find_seasonal_ends(self.cycle_length)
            references = [
                windows.compute_medians(covariate, self.pairs.series, seasonal_ends, count, self.cycle_length)
                for count in (1, 2)
            ]
            for width in (self._base_width, 4 * self._base_width, 12 * self._base_width):
                references.append(windows.compute_means(covariate, series, ends, width)[self._origin_indices])
            differences = self.pairs.covariates[:, index] - np.array(references)
            scaled = normalize(differences, units[self._origin_indices])
            changes += list(np.clip(scaled, -MAX_COVARIATE_CHANGE, MAX_COVARIATE_CHANGE))
        return changes

    @cached_property
    def persistence(self) -> np.ndarray:
        """The mean absolute change over three cycles, in scales: 1 for noise, and 1.7 for a random walk."""
        lags = np.full(len(self._origin_windows[1]), 3 * self.cycle_length)
        _, changes = windows.compute_mean_changes(*self._origin_windows, lags, MIN_SCALE_WIDTH)
        return normalize(changes[self._origin_indices], self.statistics.scale)

    def find_seasonal_ends(self, season_length: int) -> np.ndarray:
        """Return, for each pair, the end of the latest readable position in the target's phase."""
        cycles_back = -(-self.pairs.steps // season_length)
        return self.pairs.target_positions - cycles_back * season_length + 1

    def _compute_seasonal_estimates(self, length: int) -> Columns:
        """Return past values in the target's phase, as they were and moved to the current level."""
        values = self.history.values
        series = self.pairs.series
        origins = self.pairs.origins
        ends = self.find_seasonal_ends(length)
        shift = self.pairs.target_positions + 1 - ends
        level_width = self.cycle_length if self.cycle_length > 1 else 4
        level = windows.compute_means(*self._origin_windows, level_width)[self._origin_indices]
        cycle_count = 2 * SEASONAL_LAG_COUNT if length == self.cycle_length else SEASONAL_LAG_COUNT
        lags = np.empty((cycle_count, len(self)))
        from_level = np.empty_like(lags)
        from_last = np.empty_like(lags)
        cycle_means = np.empty_like(lags)
        for cycle in range(cycle_count):
            positions = ends - 1 - cycle * length
            past_origins = origins - shift - cycle * length
            lags[cycle] = windows.gather_values(values, series, origins, positions)
            past_level = windows.compute_means(values, series, past_origins, level_width)
            past_level[past_origins < level_width] = np.nan
            from_level[cycle] = lags[cycle] - past_level
            from_last[cycle] = lags[cycle] - windows.gather_values(values, series, origins, past_origins - 1)
            if length <= MAX_PROFILE_LENGTH or length == self.cycle_length:
                centred_ends = np.clip(positions + 1 + length // 2, np.minimum(length, origins), origins)
                cycle_means[cycle] = windows.compute_means(values, series, centred_ends, length)
        columns = {
            "lag_1": lags[0],
            "lag_2": lags[1],
            "mean": average_present(lags[:SEASONAL_LAG_COUNT]),
            "median": windows.compute_medians(values, series, ends, 2 * SEASONAL_LAG_COUNT + 1, length),
            "latest_from_level": level + from_level[0],
            "from_level": level + average_present(from_level),
            "latest_from_last": self.statistics.last + from_last[0],
            "from_last": self.statistics.last + average_present(from_last),
            "smoothed": windows.compute_means(values, series, np.minimum(ends + 1, origins), 3),
        }
        if length <= MAX_PROFILE_LENGTH or length == self.cycle_length:
            cycle_level = windows.compute_means(*self._origin_windows, length)[self._origin_indices]
            columns |= _compute_profile_estimates(lags, cycle_means, cycle_level)
        return {f"season_{length}_{name}": column for name, column in columns.items()}

    def _compute_analog_estimates(self) -> Columns:
        """Return the means of past targets whose known covariates resemble those of the target's period."""
        _, series, ends = self._origin_windows
        bandwidths = np.zeros(self.pairs.covariates.shape)
        lags = np.full(len(series), self.cycle_length)
        for index in np.flatnonzero(self.known_columns):
            covariate = self.history.covariates[index]
            _, changes = windows.compute_mean_changes(covariate, series, ends, lags, MIN_SCALE_WIDTH)
            bandwidths[:, index] = changes[self._origin_indices] / 2
        queries = (self.history.covariates, self.pairs.covariates, bandwidths)
        columns = {
            "analog": windows.compute_analog_means(
                self.history.values, self.pairs.series, self.pairs.origins, *queries, ANALOG_PERIOD_COUNT, 1
            )
        }
        if self.cycle_length > 1:
            seasonal_ends = self.find_seasonal_ends(self.cycle_length)
            columns["seasonal_analog"] = windows.compute_analog_means(
                self.history.values,
                self.pairs.series,
                seasonal_ends,
                *queries,
                ANALOG_CYCLE_COUNT,
                self.cycle_length,
            )
        return columns

    def _compute_covariate_features(self, index: int) -> Columns:
        """Return covariate `index` relative to its own past, and in the target's period if it is known."""
        covariate = self.history.covariates[index]
        _, series, ends = self._origin_windows
        last = windows.find_last_values(covariate, series, ends, 1)[self._origin_indices]
        recent = windows.compute_means(covariate, series, ends, self._base_width)[self._origin_indices]
        usual = windows.compute_means(covariate, series, ends, 8 * self._base_width)[self._origin_indices]
        if self.known_columns[index]:
            seasonal_ends = self.find_seasonal_ends(self.cycle_length)
            seasonal = windows.gather_values(covariate, self.pairs.series, seasonal_ends, seasonal_ends - 1)
            value = fill_missing(self.pairs.covariates[:, index], fill_missing(seasonal, last))
            columns = {
                "value": value,
                "previous": fill_missing(self.pairs.previous_covariates[:, index], value) - value,
                "next": fill_missing(self.pairs.next_covariates[:, index], value) - value,
                "to_recent": compute_relative_change(value, recent),
                "to_usual": compute_relative_change(value, usual),
                "to_seasonal": compute_relative_change(value, seasonal),
            }
        else:
            columns = {
                "last_to_usual": compute_relative_change(last, usual),
                "recent_to_usual": compute_relative_change(recent, usual),
            }
        return {f"covariate_{index}_{name}": column for name, column in columns.items()}


def _compute_profile_estimates(lags: np.ndarray, cycle_means: np.ndarray, level: np.ndarray) -> Columns:
    """Return `level` plus the seasonal effect of the target's phase, which `lags` show for each cycle."""
    deviations = lags - cycle_means
    effect = average_present(deviations)
    count = np.count_nonzero(~np.isnan(deviations), axis=0)
    effect_variance = average_present((deviations - effect) ** 2) / np.maximum(count - 1, 1)
    reliability = normalize(effect**2, effect**2 + 2 * effect_variance)
    growth = np.clip(normalize(np.abs(level), average_present(np.abs(cycle_means))), 0, MAX_PROFILE_GROWTH)
    return {"profile": level + effect, "shrunk_profile": level + effect * reliability * growth}


def fill_missing(values: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    """Return `values`, with `fallback` where they are NaN."""
    return np.where(np.isnan(values), fallback, values)


def average_present(rows: np.ndarray) -> np.ndarray:
    """Return the mean over the first axis without NaN values, or NaN if there are no others."""
    is_present = ~np.isnan(rows)
    with np.errstate(invalid="ignore"):
        return np.where(is_present, rows, 0).sum(axis=0) / is_present.sum(axis=0)


def normalize(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Return `values / scale` within `MAX_NORMALIZED_VALUE`, and 0 where `scale` is 0."""
    ratios = values / np.where(scale > 0, scale, np.inf)
    return np.clip(ratios, -MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE, out=ratios)


def compute_relative_change(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the symmetric relative difference, which is between -1 and 1."""
    with np.errstate(invalid="ignore"):
        return normalize(values - reference, np.abs(values) + np.abs(reference))
