"""Infers once what all partitions must agree on: the schema, the classes, the entities and the time."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..auto_pipeline import SAILAutoPipeline
from ..data.batch import Batch
from ..data.schema import Schema
from ..features.entities import EntityKey, validate_entity_keys
from ..features.profile import build_profile
from ..forecasting.layout import infer_layout, number_groups

SAMPLE_ROWS = 100_000
"""The rows of a first batch from which the layout is inferred."""
MIN_DETECTION_ROWS = 2000
MIN_DETECTION_TIMES = 3
"""Fewer rows or distinct times may not show the entities. Each partition then goes on looking for them."""


@dataclass(frozen=True)
class StreamLayout:
    """What each partition starts from.

    Attributes
    ----------
    first_row : Batch
        One labelled row. Its schema has the columns, the task and the classes.
    entities, time_column
        The values of these settings in each partition's model.
    """

    first_row: Batch
    entities: Any
    time_column: Hashable | None

    @property
    def schema(self) -> Schema:
        return self.first_row.schema

    @property
    def entity_columns(self) -> EntityKey:
        """The columns of all entity keys that are known."""
        keys = validate_entity_keys(self.entities, None, self.schema) or ()
        return tuple(dict.fromkeys(name for key in keys for name in key))


def select_sample_rows(row_count: int) -> np.ndarray:
    """Return the indices of up to `SAMPLE_ROWS` rows, from both ends. Neighbours stay together."""
    if row_count <= SAMPLE_ROWS:
        return np.arange(row_count)
    half_count = SAMPLE_ROWS // 2
    return np.concatenate([np.arange(half_count), np.arange(row_count - half_count, row_count)])


def infer_stream_layout(model: SAILAutoPipeline, rows: Batch, partition_key: EntityKey) -> StreamLayout:
    """Infer the layout from the first labelled `rows`, as the unfitted `model` would."""
    first_row = rows[np.zeros(1, int)]
    keys = validate_entity_keys(model.entities, model.time_column, rows.schema)
    if model.horizon is not None:
        key_columns = model.engine.state.settings.build_forecast_settings(rows.schema).key_columns
        panel_layout = infer_layout(rows, key_columns, model.time_column)
        series_key = _complete_series_key(rows, panel_layout.key_columns, partition_key)
        return StreamLayout(first_row, [series_key], panel_layout.time_column)
    if model.pipeline is not None:
        return StreamLayout(first_row, model.entities, model.time_column)
    profile = build_profile(rows, keys, model.time_column)
    time_column = profile.time_column if profile.is_time_certain else None
    time_count = len(rows) if time_column is None else len(np.unique(rows.column(time_column)))
    is_conclusive = len(rows) >= MIN_DETECTION_ROWS and time_count >= MIN_DETECTION_TIMES
    shows_partition_key = number_groups(rows, partition_key).any()
    if is_conclusive and shows_partition_key and profile.entities:
        return StreamLayout(first_row, list(profile.entities), time_column)
    return StreamLayout(first_row, model.entities, time_column)


def _complete_series_key(rows: Batch, series_key: EntityKey, partition_key: EntityKey) -> EntityKey:
    """Return a series key that keeps each series within one partition, or raise if there is none."""
    # A column with one value so far, such as the first of many shops, was not needed to tell series apart.
    constant_names = [name for name in partition_key if not number_groups(rows, (name,)).any()]
    series_key = tuple(dict.fromkeys([*constant_names, *series_key]))
    if number_groups(rows, (*series_key, *partition_key)).max() > number_groups(rows, series_key).max():
        raise ValueError(
            f"partition_by must be constant within a series, and {list(partition_key)} varies within "
            f"the series of {list(series_key)}. Partition by one of these columns, or set entities."
        )
    return series_key
