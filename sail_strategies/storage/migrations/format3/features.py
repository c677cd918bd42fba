"""Converts the components of `features/` from format 2 to format 3."""

from collections import deque
from collections.abc import Callable

import numpy as np

from ..plain import Plain, create_component
from .feature_names import convert_feature_name

MAX_KEY_COUNT = 200_000
MAX_TARGET_COLUMNS = 8
SERIES_MEAN_COUNT = 14
SERIES_FIELD_COUNT = 12
DAY = 86_400
YEAR = 365.2425 * DAY
NAIVE_FEATURE_NAMES = (
    "naive: last value",
    "naive: recent median",
    "naive: error scale",
    "naive: value one season ago",
    "naive: value one long season ago",
)

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "features": {
        "keys": "requested_keys",
        "time_column": "requested_time_column",
        "horizon": "label_delay",
        "rows": "row_count",
    },
    "horizon": {
        "batches": "batch_count",
        "reach": "horizon",
        "longest_call": "max_call_rows",
        "replayed": "replayed_delay",
    },
    "profile": {
        "clock": "time_column",
        "calendars": "calendar_columns",
        "tick": "time_step",
        "series": "series_key",
        "words": "text_columns",
        "numbers": "recent_inputs",
        "kinds": "series_groups",
        "origin": "time_origin",
    },
    "bins": {"floor": "log_floor"},
    "usual_error": {"rows": "memory_rows"},
    "target_range": {"recent": "recent_labels", "unseen": "rows_since_estimate"},
    "calendar": {"name": "column"},
    "categories": {"names": "columns", "usual": "overall_means"},
    "effects": {"calendar": "timestamp_column"},
    "entity_history": {
        "inputs": "input_columns",
        "clock": "time_column",
        "targets": "tracks_targets",
        "rows": "row_count",
        "usual": "overall_means",
    },
    "recent_inputs": {"names": "columns", "slots": "column_indices"},
    "recent_targets": {"last": "last_label", "run": "run_length", "previous": "second_last_targets"},
    "past_values": {"origin": "time_origin"},
    "series_history": {
        "kinds": "group_columns",
        "clock": "timestamp_column",
        "tick": "time_step",
        "shared": "group_means",
        "seasons": "season_means",
        "past": "past_values",
    },
    "seasons": {
        "clock": "time_column",
        "tick": "time_step",
        "usual": "overall_means",
        "surprises": "last_residuals",
    },
    "words": {
        "names": "columns",
        "counts": "term_counts",
        "y": "labels",
        "unfitted_rows": "rows_since_fit",
        "buckets": "vocabulary",
        "idf": "term_weights",
        "slopes": "coefficients",
    },
}


def convert_feature(feature: Plain) -> None:
    state = feature.state
    state["name"] = convert_feature_name(state["name"], state["sources"])


def convert_keyed_means(means: Plain) -> None:
    table = means.extract_component(
        "hash_table", "keys", slot_count="size", update_count="updates", values="totals"
    )
    table.state.update(max_key_count=MAX_KEY_COUNT, fill_value=0.0)
    means.state["table"] = table


def convert_effects(effects: Plain) -> None:
    """The beliefs were a `KeyedMeans` with one column, or with none before the first row."""
    table = effects.state["beliefs"].state["table"]
    table.state["values"] = table.state["values"].sum(axis=2)
    effects.state["beliefs"] = table


def convert_profile(profile: Plain) -> None:
    state = profile.state
    is_time_certain = state["time_column"] is not None
    state.update(matchup=None, window_features=(), input_ratios=())
    state.update(static_columns={}, is_time_certain=is_time_certain, exact_time_step=state["time_step"])


def convert_outlier_filter(outlier_filter: Plain) -> None:
    outlier_filter.state.update(recent_rows=[], outlier_rows=[])


def convert_entity_history(history: Plain) -> None:
    means = history.state["overall_means"]
    overall_means = np.pad(np.array(means, float), (0, MAX_TARGET_COLUMNS - len(means)))
    history.state.update(overall_means=overall_means, has_early_targets=False)


def convert_series_history(history: Plain) -> None:
    """Store each series' scale, which format 2 computed from sums over all series whenever it was read."""
    state = history.state
    table = state.pop("own").state["table"]
    totals = table.state["values"]
    totals = np.pad(totals, ((0, 0), (0, 0), (0, SERIES_MEAN_COUNT - totals.shape[2])))
    sums = totals[:, 0]
    weights = totals[:, 1]
    magnitudes = np.abs(sums[:, 0] / np.where(weights[:, 0] > 0, weights[:, 0], 1.0))

    deviation_sum, magnitude_sum, row_count = state.pop("spread")
    log_totals = np.zeros((3, 2))
    priors = magnitudes
    min_scales = np.where(magnitudes > 0, 0.0, 1.0)
    if deviation_sum:
        typical_scale = deviation_sum / row_count
        relative_scale = deviation_sum / magnitude_sum if magnitude_sum else 1.0
        priors = np.minimum(magnitudes * relative_scale, 30 * typical_scale)
        min_scales = np.full(len(sums), 0.01 * typical_scale)
        log_totals[:, 0] = np.log([typical_scale / relative_scale, typical_scale, relative_scale])
        log_totals[:, 1] = 1.0
    scales = (sums[:, 1] + 2 * priors) / (weights[:, 1] + 2) + min_scales

    other_fields = np.zeros((len(sums), SERIES_FIELD_COUNT - 1))
    table.state["values"] = np.column_stack([sums, weights, scales, other_fields])
    steps_per_day = int(DAY // state["time_step"]) if state["time_step"] >= 1800 else 0
    state["levels"] = create_component(
        "series_levels", shift_length=max(steps_per_day, 7), states=table, log_totals=log_totals
    )


def convert_text_scores(scores: Plain) -> None:
    """The stored term counts have no character n-grams."""
    scores.state["ngram_span"] = 0


def convert_pipeline(pipeline: Plain) -> None:
    """Split the pipeline into its feature state and its revision schedule."""
    state = pipeline.state
    profile = state["profile"].state
    feature_state = pipeline.extract_component(
        "feature_state", "profile", "blocks", "dtype", outlier_filter="range"
    )
    timeline = pipeline.extract_component("timeline", "last_time", time_step="tick")
    timeline.state.update(
        time_column=profile["time_column"], is_single_series=not profile["entities"], previous_time=np.nan
    )
    timeline.state["first_time"] = -np.inf
    feature_state.state.update(input_blocks=[], selected_features=(), input_feature_count=0)
    feature_state.state["target_clipper"] = create_component(
        "target_clipper", recent_labels=[], bounds=(-np.inf, np.inf), rows_since_estimate=0
    )
    # A class count of -1 makes the next labelled batch put the class labels into the feature names.
    feature_state.state.update(timeline=timeline, layout=_extract_layout(pipeline), described_class_count=-1)
    if not state.pop("_classes"):
        _add_naive_forecasts(feature_state, timeline.state["time_step"])

    schedule = pipeline.extract_component(
        "revision_schedule", long_replay_count="replays", next_replay_row="next_replay"
    )
    row_count, column_types = state.pop("_profiled")
    schedule.state.update(profiled_row_count=row_count, profiled_column_types=column_types)
    state.update(
        state=feature_state, schedule=schedule, registries=create_component("entity_registries", by_key={})
    )
    state["early_labels"] = create_component(
        "early_label_tracker",
        class_counts=np.zeros(1, int),
        arrival_time=np.nan,
        delays=deque(maxlen=200),
        early_count=0,
        mature_count=0,
        was_replayed=False,
        recent_rows=None,
    )
    state["outlier_log"] = create_component("outlier_log", totals={}, queued_events=[])


def _add_naive_forecasts(feature_state: Plain, time_step: float) -> None:
    """Give a regression the block of trivial forecasts, which fills as further labels arrive."""
    profile = feature_state.state["profile"].state
    key = profile["series_key"] if profile["series_key"] is not None else next(iter(profile["entities"]), ())
    has_timestamps = profile["time_column"] in profile["calendar_columns"]
    seasons = (
        (DAY, 7 * DAY)
        if time_step < 0.9 * DAY
        else (7 * DAY, 364 * DAY)
        if time_step < 6.3 * DAY
        else (YEAR,)
    )
    step = YEAR / 12 if time_step > 21 * DAY else max(time_step, 60)
    block = create_component(
        "naive_forecasts",
        key=key,
        timestamp_column=profile["time_column"] if has_timestamps else None,
        time_step=step,
        time_origin=profile["time_origin"],
        season_lengths=np.array([max(round(season / step), 1) for season in seasons]),
        series=_create_hash_table(np.zeros((1, 21)), MAX_KEY_COUNT, 0.0),
        seasonal_values=_create_hash_table(np.full(1, np.nan), 1_000_000, np.nan),
    )
    feature_state.state["blocks"] = [*feature_state.state["blocks"], block]

    layout = feature_state.state["layout"].state
    for name in NAIVE_FEATURE_NAMES:
        index = len(layout["column_indices"])
        layout["column_indices"][name] = index
        layout["features"] += (create_component("feature", name=name, index=index, sources=key, views=()),)
        if layout["column_order"] is not None:
            layout["column_order"] = np.append(layout["column_order"], index)


def _create_hash_table(values: np.ndarray, max_key_count: int, fill_value: float) -> Plain:
    return create_component(
        "hash_table",
        max_key_count=max_key_count,
        fill_value=fill_value,
        slot_count=1,
        update_count=0,
        keys=np.zeros((1, 2), np.int64),
        values=values,
    )


def _extract_layout(pipeline: Plain) -> Plain:
    """Key each column by its feature's new name. A column that is no longer in use gets a placeholder."""
    state = pipeline.state
    features = state.pop("described")
    column_indices = {feature.state["name"]: feature.state["index"] for feature in features}
    unused_indices = np.setdiff1d(list(state.pop("positions").values()), list(column_indices.values()))
    column_indices |= {f"unused column {index}": index for index in unused_indices.tolist()}
    return create_component(
        "feature_layout",
        column_indices=column_indices,
        features=features,
        column_order=state.pop("_order", None),
    )


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "feature": convert_feature,
    "keyed_means": convert_keyed_means,
    "effects": convert_effects,
    "profile": convert_profile,
    "target_range": convert_outlier_filter,
    "entity_history": convert_entity_history,
    "series_history": convert_series_history,
    "words": convert_text_scores,
    "features": convert_pipeline,
}
