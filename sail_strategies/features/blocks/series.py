"""A regression target as one time series for each entity, in units that series of any size share."""

from collections.abc import Hashable

import numpy as np

from ...data.batch import Batch
from .. import series_levels as fields
from ..entities import ColumnNames, EntityKey
from ..hashing import hash_columns, hash_entities
from ..means import KeyedMeans, divide_or_nan
from ..names import LAST_VALUE, LEVEL, SCALE, format_memory
from ..past_values import RESIDUAL, VALUE, PastValues
from ..seasons import (
    DAY,
    HALF_HOUR,
    MAX_WEEKLY_STEP,
    MIN_DAILY_STEP,
    MIN_WEEKLY_STEP,
    WEEK,
    YEAR,
    compute_season_keys,
    list_season_names,
)
from ..series_levels import GROWTH_LAG_COUNT, GROWTH_RATES, MAX_LAG_DEVIATION, TARGET_RATES, SeriesLevels
from ..targets import TargetNames
from .base import EVERY_VIEW, HIDDEN, LASTING, RECENT, SEASONAL, TREES, FeatureBlock, FeatureSpec, Views

MAX_LASTING_RATE = 0.1
MIN_LASTING_LAG = 50 * WEEK
"""Slower means and longer lags are still informative for a row far beyond the last label."""
SEASON_RATES = (0.3, 0.04)
SEASON_PRIOR_WEIGHT = 0.5
SEASON_KEY_SPACING = 1000
"""Added to a series' season keys with each level shift, so that its seasons are learned anew."""
GROUP_LEVEL_RATE = 0.002
GROUP_RESIDUAL_RATES = (0.1, 0.02, 0.002)
GROUP_RATES = (GROUP_LEVEL_RATE, *GROUP_RESIDUAL_RATES)
MAX_GROUP_RESIDUAL = 4
"""In scales. It limits the influence of one series on its group."""
DEFAULT_SHIFT_LENGTH = 7


class SeriesHistory(FeatureBlock, tag="series_history"):
    """Gives each row its series' `LEVEL` and `SCALE`, and all other features in scales from that level.

    Parameters
    ----------
    key : tuple
        The columns that identify a series. If empty, the stream is one series.
    group_columns : tuple
        Categories that several series share. A new series starts from the level of its groups.
    timestamp_column : hashable or None
        Without timestamps there are no seasons and no lags.
    time_step : float
        The interval between a series' rows, in seconds.
    time_origin : float
        A timestamp on the time grid.
    """

    handles_outliers = True

    def __init__(
        self,
        key: EntityKey,
        group_columns: ColumnNames,
        timestamp_column: Hashable | None,
        time_step: float,
        time_origin: float,
    ) -> None:
        self.key = key
        self.group_columns = group_columns
        self.timestamp_column = timestamp_column
        self.time_step = time_step
        self.lags = () if timestamp_column is None else _list_lags(time_step)
        # A level shift must outlast the daily cycle, which would otherwise pass for one.
        steps_per_day = int(DAY // time_step) if time_step >= HALF_HOUR else 0
        self.levels = SeriesLevels(max(steps_per_day, DEFAULT_SHIFT_LENGTH))
        self.group_means = KeyedMeans()
        self.season_means = KeyedMeans()
        self.past_values = PastValues(time_step, time_origin)

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        specs = [FeatureSpec(LAST_VALUE, self.key, HIDDEN)]
        specs += [FeatureSpec(name, self.key, TREES) for name in (LEVEL, SCALE)]

        def add_spec(name: str, sources: ColumnNames, views: Views) -> None:
            specs.append(FeatureSpec(f"series: {name}", sources, views))

        add_spec("scale over level", self.key, LASTING)
        for rate in TARGET_RATES:
            views = RECENT if rate > MAX_LASTING_RATE else EVERY_VIEW
            add_spec(f"scaled mean, {format_memory(rate)}", self.key, views)
        add_spec("scaled second-last value", self.key, RECENT)
        add_spec("recent scale over scale", self.key, RECENT)
        groups: list[tuple[str, ColumnNames]] = [(f"its {name}", (name,)) for name in self.group_columns]
        for group, sources in [*groups, ("all series", ())]:
            for rate in GROUP_RESIDUAL_RATES:
                add_spec(f"mean residual of {group}, {format_memory(rate)}", sources, RECENT)
        if self.timestamp_column is None:
            return specs

        sources = (*self.key, self.timestamp_column)
        for season in list_season_names(self.time_step):
            for rate in SEASON_RATES:
                add_spec(f"mean residual by {season}, {format_memory(rate)}", sources, SEASONAL)
        lags = [
            (f"{lag / DAY:g} days ago", LASTING if lag >= MIN_LASTING_LAG else RECENT) for lag in self.lags
        ]
        for quantity in ("scaled value", "residual"):
            for lag_name, views in lags:
                add_spec(f"{quantity} {lag_name}", sources, views)
        for lag_name, views in lags[:GROWTH_LAG_COUNT]:
            for rate in GROWTH_RATES:
                add_spec(f"scaled value {lag_name} plus growth, {format_memory(rate)}", sources, views)
        return specs

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        keys = hash_entities(rows, self.key)
        states = self.levels.states.get_values(keys)
        means = divide_or_nan(states[:, : fields.MEAN_COUNT], states[:, fields.MEAN_COUNT : fields.SCALE])
        group_means = divide_or_nan(*self.group_means.read(self._compute_group_keys(rows), len(GROUP_RATES)))
        level, scale = self._compute_levels_and_scales(states, means, group_means)
        features = [
            means[:, fields.FIRST_TARGET_MEAN, None],
            level,
            scale,
            scale / (np.abs(level) + scale),
            (means[:, fields.FIRST_TARGET_MEAN : fields.FIRST_GROWTH] - level) / scale,
            means[:, fields.RECENT_DEVIATION, None] / scale,
            group_means[:, :, 1:].reshape(len(rows), -1),
        ]
        if self.timestamp_column is None:
            return features

        times = rows.local_time(self.timestamp_column)
        season_keys = self._compute_season_keys(keys, times, states[:, fields.SHIFT_COUNT])
        sums, weights = self.season_means.read(season_keys, len(SEASON_RATES))
        features.append((sums / (weights + SEASON_PRIOR_WEIGHT)).reshape(len(rows), -1) / scale)

        values, residuals = self._get_lagged_values(keys, times, states, self.lags)
        grown_values = values[:, :GROWTH_LAG_COUNT].repeat(len(GROWTH_RATES), axis=1)
        grown_values += means[:, fields.FIRST_GROWTH :]
        lag_features = np.hstack([values - level, residuals, grown_values - level]) / scale
        lag_features[np.abs(lag_features) > MAX_LAG_DEVIATION] = np.nan
        return [*features, lag_features]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        keys = hash_entities(rows, self.key)
        if self.timestamp_column is None:
            missing = np.full((len(rows), GROWTH_LAG_COUNT), np.nan)
            update = self.levels.update_series(keys, rows.y, missing[:, 0], missing)
        else:
            update = self._update_timed_series(keys, rows.y, rows.local_time(self.timestamp_column))

        scaled_residuals = update.clipped_residuals / update.scales
        values = np.empty((len(rows), len(GROUP_RATES)))
        values[:, 0] = update.bounded_labels
        values[:, 1:] = np.clip(scaled_residuals, -MAX_GROUP_RESIDUAL, MAX_GROUP_RESIDUAL)[:, None]
        group_keys = self._compute_group_keys(rows)
        self.group_means.add(group_keys.ravel(), values.repeat(group_keys.shape[1], axis=0), GROUP_RATES)

    def correct_targets(self, rows: Batch, targets: np.ndarray, previous_targets: np.ndarray) -> None:
        if self.timestamp_column is None:
            return
        keys = hash_entities(rows, self.key)
        times = rows.local_time(self.timestamp_column)
        previous_y = previous_targets[:, 0]
        residuals = self.past_values.get_lagged_values(keys, times, [0.0])[RESIDUAL, :, 0]
        self.past_values.overwrite_column(VALUE, keys, times, rows.y)
        self.past_values.overwrite_column(RESIDUAL, keys, times, residuals + rows.y - previous_y)
        self.levels.correct_labels(keys, rows.y, previous_y, times, self.past_values.resolution)

    def _update_timed_series(self, keys: np.ndarray, y: np.ndarray, times: np.ndarray) -> fields.LevelUpdate:
        # The values are stored first, because a row's lag can be an earlier row of the same batch.
        self.past_values.add_values(keys, times, y)
        states = self.levels.states.get_values(keys)
        lagged_values = self._get_lagged_values(keys, times, states, self.lags[:GROWTH_LAG_COUNT])[VALUE]
        update = self.levels.update_series(keys, y, times, lagged_values)
        self.past_values.overwrite_column(RESIDUAL, keys, times, update.residuals)

        season_keys = self._compute_season_keys(keys, times, update.shift_counts)
        residuals = update.clipped_residuals.repeat(season_keys.shape[1] * len(SEASON_RATES))
        self.season_means.add(season_keys.ravel(), residuals.reshape(-1, len(SEASON_RATES)), SEASON_RATES)
        return update

    def _compute_levels_and_scales(
        self, states: np.ndarray, means: np.ndarray, group_means: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return two columns. A new series takes the level of its group that differs most from all series."""
        levels = means[:, fields.LEVEL, None]
        scales = states[:, fields.SCALE, None]
        label_counts = states[:, fields.MEAN_COUNT + fields.LABEL_COUNT, None]
        if label_counts.min(initial=np.inf) > 1:
            return levels, scales
        group_levels = group_means[:, :, 0]
        differences = np.nan_to_num(np.abs(group_levels - group_levels[:, -1:]), nan=-1.0)
        borrowed_levels = np.take_along_axis(group_levels, differences.argmax(1)[:, None], axis=1)
        levels = np.where(label_counts > 0, levels, np.nan_to_num(borrowed_levels))
        return levels, np.where(label_counts > 1, scales, self.levels.estimate_initial_scales(levels))

    def _get_lagged_values(
        self, keys: np.ndarray, times: np.ndarray, states: np.ndarray, lags: tuple[float, ...]
    ) -> np.ndarray:
        """Return `PastValues.get_lagged_values`, without the short lags that precede a level shift."""
        values = self.past_values.get_lagged_values(keys, times, lags)
        has_shifted = states[:, fields.SHIFT_COUNT, None] > 0
        if has_shifted.any():
            precedes_shift = times[:, None] - lags < states[:, fields.SHIFT_TIME, None]
            values[:, has_shifted & precedes_shift & (np.array(lags) < MIN_LASTING_LAG)] = np.nan
        return values

    def _compute_group_keys(self, rows: Batch) -> np.ndarray:
        """Return a key for each of a row's groups. The last group holds all series."""
        return np.hstack([hash_columns(rows, self.group_columns), np.zeros((len(rows), 1), np.int64)])

    def _compute_season_keys(
        self, keys: np.ndarray, times: np.ndarray, shift_counts: np.ndarray
    ) -> np.ndarray:
        series_keys = keys + SEASON_KEY_SPACING * shift_counts.astype(np.int64)
        return series_keys[:, None] + compute_season_keys(times, self.time_step)


def _list_lags(time_step: float) -> tuple[float, ...]:
    """Return the lags in seconds for rows `time_step` apart. The first two are the main seasons."""
    if time_step < MIN_DAILY_STEP:
        return DAY, WEEK, 2 * DAY, 2 * WEEK, 52 * WEEK
    if time_step < MIN_WEEKLY_STEP:
        return WEEK, 52 * WEEK, 2 * WEEK, 3 * WEEK, 4 * WEEK, YEAR
    if time_step <= MAX_WEEKLY_STEP:
        return 52 * WEEK, 104 * WEEK, 51 * WEEK, 53 * WEEK, 4 * WEEK, 13 * WEEK
    return YEAR, 2 * YEAR, YEAR / 4, YEAR / 2
