"""Entity keys, and the registry of the entities that a stream has shown."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data.batch import Batch
from ..data.schema import Schema
from ..naming import format_suggestion
from ..storage.persistent import Persistent
from .hash_table import MAX_KEY_COUNT, HashTable
from .hashing import hash_entities

ColumnNames = tuple[Hashable, ...]
EntityKey = ColumnNames
"""The columns that together identify an entity. The empty key makes the whole stream one entity."""

# The columns of the registry's statistics.
ROW_COUNT = 0
LAST_TIME = 1
LAST_LABEL_TIME = 2


def sort_names(names: Iterable[Hashable]) -> ColumnNames:
    """Sort column names of any type, with "x9" before "x10", to make the table's column order irrelevant."""
    return tuple(sorted(names, key=lambda name: (len(repr(name)), repr(name))))


def validate_entity_keys(
    entities: Any, time_column: Hashable | None, schema: Schema
) -> tuple[EntityKey, ...] | None:
    """Check the settings `entities` and `time_column` against `schema`.

    Returns the keys that `entities` names, or None for "auto". Raises `ValueError` for an unknown column, and
    for a time column that holds text.
    """
    keys = _parse_entity_keys(entities)
    for key in keys or ():
        for name in key:
            _check_column_exists("entities", name, schema)
    if time_column is not None:
        _check_column_exists("time_column", time_column, schema)
        if time_column in schema.text_names:
            raise ValueError(
                f"time_column must hold timestamps or numbers, but {time_column!r} holds other text."
            )
    return keys


def _parse_entity_keys(entities: Any) -> tuple[EntityKey, ...] | None:
    if isinstance(entities, str) and entities == "auto":
        return None
    is_single_key = isinstance(entities, str | int | tuple) and entities != ()
    keys = [entities] if is_single_key else entities or []
    return tuple(tuple(key) if isinstance(key, tuple | list) else (key,) for key in keys)


def _check_column_exists(setting: str, name: Hashable, schema: Schema) -> None:
    if name not in schema.names:
        suggestion = format_suggestion(str(name), map(str, schema.names))
        raise ValueError(f"{setting} names the column {name!r}, which X does not have.{suggestion}")


class EntityList(NamedTuple):
    """The entities of one key. Every array has one element for each entity.

    Attributes
    ----------
    columns : dict
        By name, the values of the key columns and the static columns, in the form of `Batch.column`.
    last_times : ndarray
        The time of the row that arrived last for each entity. NaN if the stream has no time column.
    last_label_times : ndarray
        The time of its latest labelled row, or NaN if it has none.
    row_counts : ndarray
        The number of its rows.
    """

    columns: dict[Hashable, np.ndarray]
    last_times: np.ndarray
    last_label_times: np.ndarray
    row_counts: np.ndarray


class EntityRegistry(Persistent, tag="entity_registry"):
    """Records each entity's exact key, static columns and last times.

    Parameters
    ----------
    key : tuple
        The columns that identify an entity.
    static_columns : tuple
        Other columns that are constant for an entity. The values of its first row are kept.
    time_column : hashable or None
        The column of event times.
    max_entity_count : int
        Beyond this, the entities that have been absent longest are evicted.
    """

    def __init__(
        self,
        key: EntityKey,
        static_columns: ColumnNames,
        time_column: Hashable | None,
        max_entity_count: int = MAX_KEY_COUNT,
    ) -> None:
        self.key = key
        self.static_columns = static_columns
        self.time_column = time_column
        # Both tables receive the same keys in the same order, so their slots are equal.
        self.statistics = HashTable((3,), max_entity_count)
        self.cells = HashTable((len(key) + len(static_columns),), max_entity_count, object)

    def update_inputs(self, rows: Batch) -> None:
        """Register the entities of `rows`, which have just arrived."""
        keys = hash_entities(rows, self.key)
        slots = self.statistics.insert_keys(keys)
        self.cells.insert_keys(keys)
        statistics = self.statistics.values
        new_rows = np.flatnonzero(statistics[slots, ROW_COUNT] == 0)[::-1]
        if len(new_rows):
            statistics[slots[new_rows], LAST_TIME:] = np.nan
            for index, name in enumerate(self.key + self.static_columns):
                self.cells.values[slots[new_rows], index] = rows.column(name)[new_rows]
        np.add.at(statistics[:, ROW_COUNT], slots, 1.0)
        if self.time_column is not None:
            times = rows.column(self.time_column)
            statistics[slots[~np.isnan(times)], LAST_TIME] = times[~np.isnan(times)]

    def update_targets(self, rows: Batch) -> None:
        """Record that `rows`, which `update_inputs` has registered, now have labels."""
        if self.time_column is None:
            return
        slots = self.statistics.find_slots(hash_entities(rows, self.key))
        is_registered = slots > 0
        times = rows.column(self.time_column)[is_registered]
        np.fmax.at(self.statistics.values[:, LAST_LABEL_TIME], slots[is_registered], times)

    def limit_label_times(self, max_time: float) -> None:
        """Lower the last label times that exceed `max_time`, after they have turned out to be mistyped."""
        label_times = self.statistics.values[:, LAST_LABEL_TIME]
        label_times[label_times > max_time] = max_time

    def list_entities(self) -> EntityList:
        """Return the registered entities, in no particular order."""
        used_slots = slice(1, self.statistics.slot_count)
        columns = {}
        for index, name in enumerate(self.key + self.static_columns):
            values = self.cells.values[used_slots, index]
            is_numeric = all(isinstance(value, float) for value in values)
            columns[name] = values.astype(float if is_numeric else object)
        statistics = self.statistics.values[used_slots].copy()
        row_counts = statistics[:, ROW_COUNT].astype(int)
        return EntityList(columns, statistics[:, LAST_TIME], statistics[:, LAST_LABEL_TIME], row_counts)


class EntityRegistries(Persistent, tag="entity_registries"):
    """One `EntityRegistry` for each entity key of a stream."""

    def __init__(self) -> None:
        self.by_key: dict[EntityKey, EntityRegistry] = {}

    def set_keys(
        self,
        static_columns: Mapping[EntityKey, ColumnNames],
        time_column: Hashable | None,
        history: Batch,
        pending_rows: Batch | None,
    ) -> None:
        """Keep a registry for each key of `static_columns`. A new or changed one is filled from the rows."""
        registries = {}
        for key, names in static_columns.items():
            registry = self.by_key.get(key)
            if registry is None or (registry.static_columns, registry.time_column) != (names, time_column):
                registry = EntityRegistry(key, names, time_column)
                registry.update_inputs(history)
                registry.update_targets(history)
                if pending_rows is not None:
                    registry.update_inputs(pending_rows)
            registries[key] = registry
        self.by_key = registries

    def update_inputs(self, rows: Batch) -> None:
        for registry in self.by_key.values():
            registry.update_inputs(rows)

    def update_targets(self, rows: Batch) -> None:
        for registry in self.by_key.values():
            registry.update_targets(rows)

    def limit_label_times(self, max_time: float) -> None:
        for registry in self.by_key.values():
            registry.limit_label_times(max_time)

    def list_entities(self, key: EntityKey) -> EntityList | None:
        """Return the entities of `key`, or None if it has no registry."""
        return self.by_key[key].list_entities() if key in self.by_key else None
