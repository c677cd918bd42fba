"""The list of feature blocks. A new block needs a factory here, and no change anywhere else."""

from collections.abc import Callable, Iterator

from ...data.schema import Schema
from ..profile import Profile
from ..targets import has_class_labels
from .base import FeatureBlock
from .calendar import Calendar
from .categories import CategoryMeans
from .effects import AdditiveEffects
from .entity_history import EntityHistory
from .input_ratios import InputRatios
from .naive import NaiveForecasts
from .ratings import create_ratings
from .recent import RecentInputs, RecentTargets
from .seasonal_means import SeasonalMeans
from .series import SeriesHistory
from .text import TextScores
from .time_windows import TimeWindows

BlockFactory = Callable[[Profile, Schema], Iterator[FeatureBlock]]
"""Yields the blocks of one class that a stream needs, which may be none."""


def create_blocks(profile: Profile, schema: Schema) -> list[FeatureBlock]:
    """Return new blocks for a stream with `profile` and `schema`."""
    return [block for factory in BLOCK_FACTORIES for block in factory(profile, schema)]


def _create_recent_targets(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    yield RecentTargets()


def _create_calendars(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    for name in profile.calendar_columns:
        yield Calendar(name)


def _create_entity_histories(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    for key in profile.entities:
        tracks_targets = key != profile.series_key
        yield EntityHistory(key, profile.entity_inputs, profile.time_column, tracks_targets)


def _create_recent_inputs(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if profile.recent_inputs:
        yield RecentInputs(profile.recent_inputs, schema)


def _create_category_means(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if profile.categories:
        yield CategoryMeans(profile.categories)


def _create_seasonal_means(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if profile.timestamp_column is not None:
        yield SeasonalMeans(profile.timestamp_column, profile.time_step)


def _create_series_history(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if profile.series_key is not None:
        yield SeriesHistory(
            profile.series_key,
            profile.series_groups,
            profile.timestamp_column,
            profile.time_step,
            profile.time_origin,
        )


def _create_additive_effects(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if profile.has_effects:
        category_keys = [(name,) for name in profile.categories]
        keys = tuple(dict.fromkeys([*profile.entities, *category_keys]))
        yield AdditiveEffects(keys, profile.bins, profile.timestamp_column)


def _create_text_scores(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if profile.text_columns:
        yield TextScores(profile.text_columns)


def _create_naive_forecasts(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if not has_class_labels(schema):
        key = profile.series_key if profile.series_key is not None else next(iter(profile.entities), ())
        yield NaiveForecasts(key, profile.timestamp_column, profile.exact_time_step, profile.time_origin)


def _create_ratings(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if profile.matchup is not None:
        yield from create_ratings(profile.matchup)


def _create_time_windows(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    are_timestamps = profile.timestamp_column is not None
    for roles in dict.fromkeys(feature.roles for feature in profile.window_features):
        features = [feature for feature in profile.window_features if feature.roles == roles]
        yield TimeWindows(features, profile.time_column, are_timestamps, profile.exact_time_step)


def _create_input_ratios(profile: Profile, schema: Schema) -> Iterator[FeatureBlock]:
    if profile.input_ratios:
        yield InputRatios(profile.input_ratios)


BLOCK_FACTORIES: tuple[BlockFactory, ...] = (
    _create_recent_targets,
    _create_calendars,
    _create_entity_histories,
    _create_recent_inputs,
    _create_category_means,
    _create_seasonal_means,
    _create_series_history,
    _create_additive_effects,
    _create_text_scores,
    _create_naive_forecasts,
    _create_ratings,
    _create_time_windows,
    _create_input_ratios,
)
