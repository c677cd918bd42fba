"""Infers the role of each column: time, entity key, category, free text or numeric input."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ..data.batch import Batch
from ..storage.persistent import Persistent
from ..threads import limit_threads
from .bins import BIN_COUNT, Bins, fit_bins
from .column_statistics import MAX_SCREENED_COLUMNS, ColumnStatistics, is_autocorrelated, list_columns
from .entities import ColumnNames, EntityKey, sort_names
from .entity_detection import MAX_CATEGORY_VALUES, MIN_ROWS_PER_TIME, EntityDetector
from .matchups import Matchup, find_matchup
from .ordering import find_time_order
from .seasons import MIN_DAILY_STEP
from .targets import has_class_labels
from .time_detection import detect_time_column, rank_timestamp_columns
from .timeline import estimate_nominal_time_step, estimate_time_step
from .window_features import WindowFeature, list_core_features, list_windows

SAMPLE_ROWS = 100_000
MAX_CATEGORIES = 100
"""Of more category columns, those most associated with the target get features."""
MAX_CALENDAR_COLUMNS = 2
MAX_RECENT_INPUTS = 40
MIN_AUTOCORRELATION_ROWS = 300
"""With fewer rows, the inputs are assumed to be autocorrelated."""
MAX_ENTITY_INPUTS = 6
MIN_ENTITY_INPUT_VALUES = 11
MAX_BINNED_INPUTS = 10
MAX_SERIES_GROUPS = 4
MAX_STATIC_CANDIDATES = 30

TEXT_SAMPLE_ROWS = 1000
MIN_DISTINCT_TEXTS = 10
MIN_DISTINCT_TEXT_SHARE = 0.25
MIN_WORDS_PER_TEXT = 2.5
CHARACTERS_PER_WORD = 5
"""Used to estimate the word count in scripts that have no spaces."""


@dataclass(frozen=True)
class InputRatio(Persistent, tag="input_ratio"):
    """The names of two numeric columns whose quotient is a feature."""

    numerator: Hashable
    denominator: Hashable


@dataclass
class Profile(Persistent, tag="profile"):
    """The roles of a stream's columns. Two profiles are equal if they call for the same blocks.

    Attributes
    ----------
    time_column : hashable or None
        The column of event times.
    calendar_columns : tuple
        The timestamp columns that get calendar features.
    time_step : float
        The nominal interval between timestamps, in seconds.
    entities : tuple of tuple
        The entity keys.
    series_key : tuple or None
        The key whose entities are time series of a regression target. Empty for a single series.
    categories, text_columns : tuple
        The columns of categories, and of free text.
    recent_inputs : tuple
        The numeric columns that are compared with their moving means.
    entity_inputs : tuple
        The numeric columns that are compared with each entity's own means.
    series_groups : tuple
        The categories that are constant within a series, such as a shop's region.
    has_effects : bool
        Whether to fit an additive model: some key has many values, the target is one number, and the rows
        are not a regular panel of series.
    matchup : Matchup or None
        Two columns whose entities meet, and get ratings.
    window_features : tuple of WindowFeature
        The time-window features that need no selection. Empty unless the rows are events of entities.
    input_ratios : tuple of InputRatio
        Empty, unless a selection has added some.
    is_time_certain : bool
        Whether rows may be sorted by `time_column`.
    exact_time_step : float
        The median interval between the times of the sample.
    time_origin : float
        A timestamp on the stream's time grid.
    bins : Bins
        The discretisation for the additive model.
    static_columns : dict
        For each of `entities`, the other columns that are constant within an entity.
    """

    time_column: Hashable | None
    calendar_columns: ColumnNames
    time_step: float
    entities: tuple[EntityKey, ...]
    series_key: EntityKey | None
    categories: ColumnNames
    text_columns: ColumnNames
    recent_inputs: ColumnNames
    entity_inputs: ColumnNames
    series_groups: ColumnNames
    has_effects: bool
    matchup: Matchup | None
    window_features: tuple[WindowFeature, ...]
    input_ratios: tuple[InputRatio, ...]
    is_time_certain: bool = field(compare=False)
    exact_time_step: float = field(compare=False)
    time_origin: float = field(compare=False)
    bins: Bins = field(compare=False)
    static_columns: dict[EntityKey, ColumnNames] = field(compare=False)

    @property
    def timestamp_column(self) -> Hashable | None:
        """`time_column` if it holds timestamps, and None if it holds plain numbers."""
        return self.time_column if self.time_column in self.calendar_columns else None

    def has_windows_of(self, other: "Profile") -> bool:
        """Return whether the time-window blocks of `other` also suit this profile."""
        return (self.time_column, self.window_features) == (other.time_column, other.window_features)


@limit_threads()
def build_profile(rows: Batch, keys: tuple[EntityKey, ...] | None, time_column: Hashable | None) -> Profile:
    """Infer the profile from labelled `rows` in any order. `keys` and `time_column` are found if None."""
    schema = rows.schema
    text_names, category_names = split_text_columns(rows)
    is_time_certain = True
    if time_column is None:
        time_column, is_time_certain = detect_time_column(rows, category_names)
    order = find_time_order(rows, time_column) if is_time_certain else None
    rows = rows[-SAMPLE_ROWS:] if order is None else rows[order[-SAMPLE_ROWS:]]
    timestamp_names = sorted(rank_timestamp_columns(rows), key=lambda name: name != time_column)
    has_timestamps = time_column in timestamp_names
    time_step = estimate_nominal_time_step(rows.column(time_column)) if has_timestamps else 1.0

    numeric_names = list_columns(schema, "number")
    statistics = ColumnStatistics(rows)
    detector = EntityDetector(
        statistics, category_names, [name for name in numeric_names if name != time_column], time_column
    )
    id_names = detector.find_id_columns()
    if keys is None:
        keys = detector.find_entity_keys(id_names)
    series_key = _find_series_key(detector, keys, time_step)

    identifier_names = {*id_names, *(name for key in keys for name in key)}
    large_keys = [key for key in keys if statistics.count_groups(key) > MAX_CATEGORY_VALUES]
    if len(category_names) > MAX_CATEGORIES:
        category_names = statistics.rank_categories(category_names)[:MAX_CATEGORIES]
    categories = sort_names(
        name for name in {*category_names, *identifier_names} if (name,) not in large_keys
    )
    input_names = [name for name in numeric_names if name not in identifier_names]
    event_keys = _list_event_keys(detector, keys)
    has_effects = (series_key is None or bool(event_keys)) and _has_effects(statistics, keys, categories)
    ranked_inputs = {}
    if keys or has_effects:
        ranked_inputs = statistics.rank_numeric_columns([name for name in input_names if name != time_column])
    entity_inputs = [name for name, count in ranked_inputs.items() if count >= MIN_ENTITY_INPUT_VALUES]
    binned_inputs = tuple(ranked_inputs)[:MAX_BINNED_INPUTS] if has_effects else ()

    exact_time_step = estimate_time_step(rows, time_column)
    windows = list_windows(exact_time_step, has_timestamps)

    return Profile(
        time_column=time_column,
        calendar_columns=tuple(timestamp_names[:MAX_CALENDAR_COLUMNS]),
        time_step=time_step,
        entities=keys,
        series_key=series_key,
        categories=categories,
        text_columns=text_names,
        recent_inputs=_select_recent_inputs(rows, input_names),
        entity_inputs=sort_names(entity_inputs[:MAX_ENTITY_INPUTS]) if keys else (),
        series_groups=_find_series_groups(statistics, series_key, categories),
        has_effects=has_effects,
        matchup=find_matchup(statistics, keys, categories) if series_key is None else None,
        window_features=list_core_features(event_keys, windows),
        input_ratios=(),
        is_time_certain=is_time_certain,
        exact_time_step=exact_time_step,
        time_origin=_find_time_origin(rows, time_column) if has_timestamps else 0.0,
        bins=fit_bins(rows.drop_zero_weights() or rows, binned_inputs),
        static_columns={key: _find_static_columns(statistics, key, time_column) for key in keys},
    )


def split_text_columns(rows: Batch) -> tuple[ColumnNames, list[Hashable]]:
    """Return the names of the text columns that hold free text, and of those that hold categories."""
    names = list_columns(rows.schema, "text")
    free_text_names = tuple(name for name in names if _is_free_text(rows.column(name)))
    return free_text_names, [name for name in names if name not in free_text_names]


def _find_series_key(
    detector: EntityDetector, keys: Sequence[EntityKey], time_step: float
) -> EntityKey | None:
    """Return the first of `keys` that holds series, or the empty key for one daily or slower series."""
    statistics = detector.statistics
    if has_class_labels(statistics.rows.schema):
        return None
    for key in keys:
        if detector.is_series_key(key):
            return key
    if time_step < MIN_DAILY_STEP:
        return None
    return () if statistics.compute_rows_per_group((detector.time_column,)) < MIN_ROWS_PER_TIME else None


def _list_event_keys(detector: EntityDetector, keys: Sequence[EntityKey]) -> Sequence[EntityKey]:
    """Return `keys` if the rows are timed events. The counts of a panel would be constant."""
    if detector.time_column is None:
        return ()
    is_panel = any(detector.is_panel_key(key) and detector.is_dense_key(key) for key in keys)
    return () if is_panel else keys


def _find_series_groups(
    statistics: ColumnStatistics, series_key: EntityKey | None, categories: ColumnNames
) -> ColumnNames:
    if not series_key:
        return ()
    names = (name for name in categories if (name,) != series_key and statistics.is_static(name, series_key))
    return tuple(islice(names, MAX_SERIES_GROUPS))


def _find_static_columns(
    statistics: ColumnStatistics, key: EntityKey, time_column: Hashable | None
) -> ColumnNames:
    schema = statistics.rows.schema
    names = [name for column_type in ("text", "number", "time") for name in list_columns(schema, column_type)]
    candidates = [name for name in names if name not in (*key, time_column)][:MAX_STATIC_CANDIDATES]
    return tuple(name for name in candidates if statistics.is_static(name, key))


def _has_effects(statistics: ColumnStatistics, keys: Sequence[EntityKey], categories: ColumnNames) -> bool:
    if len(statistics.rows.schema.classes) > 2:
        return False
    category_keys = [(name,) for name in categories]
    return any(statistics.count_groups(key) > BIN_COUNT for key in (*keys, *category_keys))


def _select_recent_inputs(rows: Batch, input_names: Sequence[Hashable]) -> ColumnNames:
    """Return the inputs whose moving means are informative: all, if the target is autocorrelated."""
    if len(rows) < MIN_AUTOCORRELATION_ROWS or is_autocorrelated(rows.y):
        return tuple(input_names[:MAX_RECENT_INPUTS])
    names = (name for name in input_names[:MAX_SCREENED_COLUMNS] if is_autocorrelated(rows.column(name)))
    return tuple(islice(names, MAX_RECENT_INPUTS))


def _find_time_origin(rows: Batch, time_column: Hashable) -> float:
    local_times = rows.local_time(time_column)[~np.isnan(rows.column(time_column))]
    return float(local_times[-1]) if len(local_times) else 0.0


def _is_free_text(values: np.ndarray) -> bool:
    """Return whether many of `values` are distinct, and they have several words on average."""
    texts = [text for text in values[-TEXT_SAMPLE_ROWS:].tolist() if text]
    distinct_texts = set(texts)
    if len(distinct_texts) < max(MIN_DISTINCT_TEXT_SHARE * len(texts), MIN_DISTINCT_TEXTS):
        return False
    return bool(np.mean([_estimate_word_count(text) for text in distinct_texts]) >= MIN_WORDS_PER_TEXT)


def _estimate_word_count(text: str) -> float:
    word_count = len(text.split())
    return word_count if text.isascii() else max(word_count, len(text) / CHARACTERS_PER_WORD)
