"""Finds the time column, the entity key and the seasons of a stream, for baselines and reports."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from ..data.batch import Batch
from ..data.inputs import read_inputs
from ..data.schema import Schema
from ..data.targets import as_column
from ..features import validate_entity_keys
from ..features.profile import build_profile
from ..storage.persistent import Persistent
from ..tasks import get_task

MINUTE = 60
DAY = 86_400
WEEK = 7 * DAY
MONTH = 30 * DAY
"""Stands for a calendar month in `Season.step_seconds`."""
MIN_FORWARD_SHARE = 0.6
"""The share of a column's changes that must go forward for it to order the stream, unlike dates of birth."""
MIN_UNIQUE_SHARE = 0.98
"""The share of distinct (entity, time) pairs at which a key counts as the key of a panel."""
MIN_ROWS_PER_TIMESTAMP = 1.2
"""The mean number of rows for each timestamp from which a stream may be a panel."""

EntityKey = tuple[Hashable, ...]
StepCounts = tuple[int, int]
"""How often a column's value rose, and how often it fell, from one row to the next."""


@dataclass(frozen=True)
class Season(Persistent, tag="baseline_season"):
    """A cycle of `step_count` steps, each of `step_seconds`."""

    name: str
    step_seconds: float
    step_count: int

    def compute_phases(self, seconds: np.ndarray) -> np.ndarray:
        """Return the index within the cycle of each timestamp, or -1 for a missing one."""
        known_seconds = np.nan_to_num(seconds).astype(np.int64)
        if self.step_seconds == MONTH:
            steps = known_seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
        else:
            steps = known_seconds // int(self.step_seconds)
        return np.where(np.isnan(seconds), -1, steps % self.step_count)


@dataclass(frozen=True)
class StreamLayout(Persistent, tag="stream_layout"):
    """The structure of a stream.

    Attributes
    ----------
    time_column : hashable or None
        The column of timestamps that orders the rows.
    entity_key : tuple
        The columns that identify a row's entity. It is empty if the stream has no entities.
    seasons : tuple of Season
        The calendar cycles that suit the stream's time step.
    """

    time_column: Hashable | None = None
    entity_key: EntityKey = ()
    seasons: tuple[Season, ...] = ()

    def read_seconds(self, rows: Batch) -> np.ndarray:
        """Return each row's local time in seconds since 1970, or NaN."""
        if self.time_column not in get_time_columns(rows.schema):
            return np.full(len(rows), np.nan)
        return rows.local_time(self.time_column)

    def read_entities(self, rows: Batch) -> np.ndarray:
        """Return an array that holds a tuple of key values for each row."""
        return read_key_values(rows, self.entity_key)


def find_layout(rows: Batch, time_column: Hashable | None, entity_keys: Sequence[EntityKey]) -> StreamLayout:
    """Infer the layout from the labelled `rows`.

    `time_column` and `entity_keys` are the model's, and are empty if it has not determined any.
    """
    time_columns = get_time_columns(rows.schema)
    if time_column is None:
        time_column = select_time_column({name: count_steps(rows.column(name)) for name in time_columns})
    entity_key = _find_panel_key(rows, time_column, entity_keys) or next(iter(entity_keys), ())
    if time_column not in time_columns:
        return StreamLayout(None, entity_key)
    return StreamLayout(time_column, entity_key, _find_seasons(rows.local_time(time_column)))


def find_identifying_columns(X: Any, y: Any, model: SAILAutoPipeline) -> list[Hashable]:
    """Return the time column and the entity columns of a sample `X` with the labels `y`.

    They are those that `model` names, or else inferred. `model` need not be fitted.
    Nothing is inferred while its task is open, as that of a target without labels is.
    """
    rows = read_leniently(X, None, model.time_column)
    if rows is None:
        return []
    schema = replace(rows.schema, task=model.engine.task_name)
    rows = _attach_labels(rows, schema, y) if schema.task else rows[:0]
    entity_keys = validate_entity_keys(model.entities, model.time_column, schema)
    time_column = model.time_column
    if len(rows):
        profile = build_profile(rows, entity_keys, time_column)
        entity_keys = profile.entities
        time_column = profile.time_column
    names = [time_column, *chain.from_iterable(entity_keys or ())]
    return [name for name in dict.fromkeys(names) if name is not None]


def _attach_labels(rows: Batch, schema: Schema, y: Any) -> Batch:
    """Return those of `rows` that have a label in `y`, encoded for the task of `schema`."""
    schema, encoded_y, labelled_mask = get_task(schema).encode_labels(as_column(y, len(rows), "y"), schema)
    rows = replace(rows, schema=schema, y=encoded_y)
    return rows if labelled_mask is None else rows[labelled_mask]


def read_leniently(X: Any, schema: Schema | None, time_column: Hashable | None) -> Batch | None:
    """Parse `X` only to inspect it. New columns and changes of type are left for the model to handle."""
    return read_inputs(X, schema, "ignore", type_changes="ignore", time_column=time_column)


def get_time_columns(schema: Schema) -> list[Hashable]:
    return [name for name, kind in zip(schema.names, schema.kinds, strict=True) if kind == "time"]


def count_steps(times: np.ndarray) -> StepCounts:
    steps = np.diff(times[~np.isnan(times)])
    return int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))


def select_time_column(step_counts: Mapping[Hashable, StepCounts]) -> Hashable | None:
    """Return the column that goes forward most consistently. One that has never changed comes last."""
    ranks = {}
    for name, (rise_count, fall_count) in step_counts.items():
        forward_share = (rise_count + 1) / (rise_count + fall_count + 1)
        if forward_share > MIN_FORWARD_SHARE:
            ranks[name] = (rise_count > 0, forward_share)
    return max(ranks, key=ranks.__getitem__, default=None)


def read_key_values(rows: Batch, key: EntityKey) -> np.ndarray:
    """Return an array that holds a tuple of the `key` columns for each row. A missing value is ""."""
    columns = []
    for name in key:
        values = rows.column(name).astype(object)
        values[pd.isna(values)] = ""
        columns.append(values.tolist())
    tuples = zip(*columns, strict=True) if key else [()] * len(rows)
    return np.fromiter(tuples, object, len(rows))


def hash_entities(entities: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each tuple in `entities`, which is the same in every process."""
    codes, distinct_entities = pd.factorize(entities)
    spellings = np.array([repr(entity) for entity in distinct_entities], object)
    return pd.util.hash_array(spellings, categorize=False)[codes]


def _find_panel_key(
    rows: Batch, time_column: Hashable | None, entity_keys: Sequence[EntityKey]
) -> EntityKey | None:
    """Return a key that has at most one row for each timestamp, if the rows share timestamps."""
    if time_column is None or len(rows) < MIN_ROWS_PER_TIMESTAMP * len(pd.unique(rows.column(time_column))):
        return None

    def identifies_rows(key: EntityKey) -> bool:
        distinct_count = len(set(read_key_values(rows, (*key, time_column))))
        return distinct_count >= MIN_UNIQUE_SHARE * len(rows)

    combined_key = tuple(dict.fromkeys(chain.from_iterable(entity_keys)))
    model_key = next(filter(identifies_rows, [*entity_keys, combined_key]), None)
    return model_key or next(filter(identifies_rows, build_profile(rows, None, time_column).entities), None)


def _find_seasons(seconds: np.ndarray) -> tuple[Season, ...]:
    """Return the conventional seasons for the median step between distinct timestamps."""
    steps = np.diff(np.unique(seconds[~np.isnan(seconds)]))
    if not len(steps):
        return ()
    step = float(np.quantile(steps, 0.5, method="lower"))
    step_days = round(step / DAY)
    if MINUTE <= step < DAY and DAY % step == 0:
        return Season("1 day", step, int(DAY // step)), Season("7 days", step, int(WEEK // step))
    if step_days == 1:
        return (Season("7 days", DAY, 7),)
    if step_days == 7:
        return (Season("52 weeks", WEEK, 52),)
    if 28 <= step_days <= 184:
        return (Season("1 year", MONTH, 12),)
    return ()
