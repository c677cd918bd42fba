"""Chooses the few time-window features and input ratios, among hundreds, that help to predict the target."""

from collections.abc import Iterator
from itertools import chain, combinations, product

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..threads import limit_threads, map_in_threads
from .blocks.input_ratios import InputRatios
from .blocks.time_windows import TimeWindows
from .column_statistics import MAX_SCREENED_COLUMNS, ColumnStatistics, list_columns
from .entities import ColumnNames, EntityKey, sort_names
from .names import LEVEL, SCALE
from .profile import InputRatio, Profile
from .state import FeatureState
from .subset_search import BIN_COUNT, encode_bins, search_candidates
from .targets import encode_targets, has_class_labels
from .window_features import AMOUNT_AGGREGATES, Roles, WindowFeature, list_windows

MIN_ROWS = 1000
MIN_RARE_LABELS = 20
"""A selection needs this many rows outside the most frequent class."""
SCORED_ROWS = 40_000
WARM_UP_ROWS = 40_000
"""The candidates are scored on the latest rows, and computed from up to this many before them too."""
MAX_AMOUNT_COLUMNS = 3
MAX_COUNTERPART_COLUMNS = 2
MAX_PAIR_KEYS = 6
MAX_NEGATIVE_SHARE = 0.01
MAX_RATIO_COLUMNS = 12
MIN_RATIO_COLUMN_VALUES = 11

Candidate = WindowFeature | InputRatio


@limit_threads()
def update_selection(history: Batch, state: FeatureState) -> bool:
    """Select features for a stream of events, and give them to `state` if any is new. Return whether it was.

    `history` holds labelled rows in time order, with the features of the label blocks of `state`. If the
    result is true, the input blocks of `state` are empty and must be replayed.
    """
    rows = history[-SCORED_ROWS - WARM_UP_ROWS :]
    is_scored = np.arange(len(rows)) >= len(rows) - SCORED_ROWS
    if rows.weights is not None:
        is_scored &= rows.weights > 0
    if not state.profile.window_features or not _has_enough_labels(rows[is_scored]):
        return False
    features = _select_features(rows, is_scored, state)
    if set(features) <= set(state.selected_features):
        return False
    state.set_selected_features(features, history.schema)
    return True


def _select_features(rows: Batch, is_scored: np.ndarray, state: FeatureState) -> tuple[Candidate, ...]:
    """Return the candidates that add to the other features on the rows at the mask `is_scored`."""
    profile = state.profile
    scored_rows = rows[is_scored]
    statistics = ColumnStatistics(scored_rows)
    are_timestamps = profile.timestamp_column is not None

    def encode_window_features(features: list[WindowFeature]) -> list[np.ndarray]:
        block = TimeWindows(features, profile.time_column, are_timestamps, profile.exact_time_step)
        table = state.input_runner.compute_features([block], rows)[0]
        return _encode_candidates(table[is_scored], len(features))

    groups = list(_list_window_candidates(rows, statistics, profile))
    candidates: list[Candidate] = [feature for group in groups for feature in group]
    bin_codes = list(chain.from_iterable(map_in_threads(encode_window_features, groups)))
    ratio_columns = _list_ratio_columns(statistics, profile)
    ratios = [InputRatio(*pair) for pair in combinations(ratio_columns, 2)]
    if ratios:
        candidates += ratios
        bin_codes += _encode_candidates(InputRatios(ratios).compute_features(scored_rows)[0], len(ratios))

    base_table = _build_base_table(scored_rows, state, ratio_columns)
    indices = search_candidates(bin_codes, base_table, _compute_targets(scored_rows))
    return tuple(candidates[index] for index in indices if candidates[index] not in profile.window_features)


def _encode_candidates(table: np.ndarray, candidate_count: int) -> list[np.ndarray]:
    """Return the bin codes of each candidate, by role and row. `table` has all candidates for each role."""
    values_by_candidate = table.reshape(len(table), -1, candidate_count).transpose(2, 1, 0)
    return [np.array([encode_bins(values) for values in by_role]) for by_role in values_by_candidate]


def _build_base_table(rows: Batch, state: FeatureState, binned_columns: ColumnNames) -> np.ndarray:
    """Return the inputs and the label blocks' features, which the model has whatever is selected.

    `binned_columns` also get indicators, so that a ratio gains nothing by imitating a curve in one of them.
    """
    assert rows.features is not None
    input_columns = state.list_input_columns()
    indices = [
        feature.index
        for feature in state.layout.features
        if feature.views and feature.index not in input_columns
    ]
    names = rows.schema.sorted_number_names[:MAX_SCREENED_COLUMNS]
    inputs = [rows.column(name) for name in names if name != state.profile.time_column]
    indicators = [
        encode_bins(rows.column(name))[:, None] > np.arange(1, BIN_COUNT - 2) for name in binned_columns
    ]
    return np.column_stack([rows.features[:, indices], *inputs, *indicators])


def _list_ratio_columns(statistics: ColumnStatistics, profile: Profile) -> ColumnNames:
    """Return the non-negative quantities that are most correlated with the target."""
    rows = statistics.rows
    other_roles = {
        profile.time_column,
        *profile.categories,
        *(name for key in profile.entities for name in key),
    }
    names = [
        name
        for name in list_columns(rows.schema, "number")[:MAX_SCREENED_COLUMNS]
        if name not in other_roles and np.mean(rows.column(name) < 0) < MAX_NEGATIVE_SHARE
    ]
    value_counts = statistics.rank_numeric_columns(names)
    return sort_names(
        [name for name, count in value_counts.items() if count >= MIN_RATIO_COLUMN_VALUES][:MAX_RATIO_COLUMNS]
    )


def _list_window_candidates(
    rows: Batch, statistics: ColumnStatistics, profile: Profile
) -> Iterator[list[WindowFeature]]:
    """Yield the candidates of each entity key, of the whole stream, and of pairs of columns."""
    times = rows.column(profile.time_column)
    span = np.subtract(*np.nanquantile(times, [0.99, 0.01])) if np.isfinite(times).any() else 0.0
    all_windows = list_windows(profile.exact_time_step, profile.timestamp_column is not None)
    # The count in a window that is longer than the history would only tell the date.
    windows = [window for window in all_windows if window <= max(span, all_windows[1])]
    amount_names = list(statistics.rank_numeric_columns(profile.entity_inputs))[:MAX_AMOUNT_COLUMNS]
    entity_names = [key[0] for key in profile.entities if len(key) == 1]
    categories = statistics.rank_categories([name for name in profile.categories if name not in entity_names])

    def list_counts(roles: Roles) -> list[WindowFeature]:
        features = [WindowFeature(roles, "count", window) for window in windows]
        if roles != ((),):
            features += [WindowFeature(roles, "is_first"), WindowFeature(roles, "total")]
        return [*features, WindowFeature(roles, "age")]

    def list_amounts(roles: Roles) -> list[WindowFeature]:
        choices = product(AMOUNT_AGGREGATES, windows, amount_names)
        return [WindowFeature(roles, aggregate, window, name) for aggregate, window, name in choices]

    pair_keys: list[EntityKey] = [sort_names(pair) for pair in combinations(entity_names, 2)]
    for key in profile.entities:
        other_names = [name for name in (*entity_names, *categories) if name not in key]
        counterparts = [name for name in other_names if not statistics.is_static(name, key)]
        counterparts = counterparts[:MAX_COUNTERPART_COLUMNS]
        pair_keys += [sort_names((*key, name)) for name in counterparts]
        distinct_counts = [
            WindowFeature((key,), "distinct", *choice) for choice in product(windows, counterparts)
        ]
        yield list_counts((key,)) + list_amounts((key,)) + distinct_counts
    yield list_counts(((),)) + list_amounts(((),))
    if profile.matchup is not None and profile.matchup.shares_entities:
        yield list_counts(tuple((name,) for name in profile.matchup.columns))
    known_keys = {sort_names(key) for key in profile.entities}
    for key in [key for key in dict.fromkeys(pair_keys) if key not in known_keys][:MAX_PAIR_KEYS]:
        yield list_counts((key,))


def _has_enough_labels(rows: Batch) -> bool:
    if len(rows) < MIN_ROWS:
        return False
    return not has_class_labels(rows.schema) or len(rows) - np.bincount(rows.y).max() >= MIN_RARE_LABELS


def _compute_targets(rows: Batch) -> np.ndarray:
    """Return class indicators, or the ranks of a regression target, relative to its series if it has one."""
    if has_class_labels(rows.schema):
        return encode_targets(rows)
    y = (
        (rows.y - rows.feature(LEVEL)) / rows.feature(SCALE)
        if LEVEL in rows.schema.feature_indices
        else rows.y
    )
    return pd.Series(y).rank(pct=True).fillna(0.5).to_numpy()[:, None]
