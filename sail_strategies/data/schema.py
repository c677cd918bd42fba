"""The description of a stream's columns and target."""

import datetime as dt
import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from ..storage.persistent import Persistent
from .values import DateOrder, Kind
from .values.time_units import TimeUnit

TaskName = Literal["classification", "regression", "anomaly", "clustering"]
Form = Literal["whole", "boolean", "category"]

MIN_VECTORIZED_TIMES = 40
"""From so many timestamps on, pandas converts a time zone faster than `datetime` does."""


@dataclass(frozen=True)
class Feature(Persistent, tag="feature"):
    """A derived column of a batch.

    Attributes
    ----------
    name : str
        The feature's name.
    index : int
        Its column in the batch's features.
    sources : tuple
        The input columns from which it is computed.
    views : tuple of str
        The feature views that include it.
    """

    name: str
    index: int
    sources: tuple[Hashable, ...]
    views: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Schema(Persistent, tag="schema"):
    """The columns, the task and the classes of a stream. It is immutable: a change makes a new schema.

    A *column* is an index into `names`. A *slot* is an index into the columns of `Batch.numbers` or of
    `Batch.texts`. Slots never move. A column that starts "empty", or whose kind is revised, has a slot in
    both arrays, and the unused one holds missing values. New slots follow the existing ones.

    Attributes
    ----------
    names : tuple
        The column names.
    kinds : tuple of Kind
        The kind of each column.
    number_columns, text_columns : tuple of int
        The column of each slot of `Batch.numbers` and of `Batch.texts`.
    library : str
        The type of the first batch: "pandas" (also for dicts), "polars" and so on, or "numpy" without names.
    task : TaskName, optional
        None until there have been labels.
    classes : tuple
        In order of first appearance, so that a class's index never changes.
    forms : tuple of (column, Form)
        The columns that users' pipelines receive as integers, booleans or categoricals.
    flat : bool
        Whether the first batch was one column of text, such as a Series, rather than a table.
    categories : tuple of (column, tuple, bool)
        The categories of each categorical column in the user's order, and whether they are ordered.
    zones : tuple of (column, str or float)
        The time columns that hold instants, each with its zone's name or its latest UTC offset in seconds.
        Other time columns hold wall-clock times.
    offset_changes : tuple of (column, tuple, tuple)
        For a column whose UTC offset has changed, the instants from which each offset holds, and the offsets.
    units : tuple of (column, TimeUnit)
        The columns of times, or times of day, that arrive as numbers.
    date_orders : tuple of (column, DateOrder)
        The order of dates such as 01/02/2024.
    time_formats : tuple of (column, str)
        The format of week numbers such as 2018-14.
    decimal : str, optional
        The decimal mark of numbers that arrive as strings.
    times_of_day : tuple of (slot, slot)
        Pairs of a date and the time of day that is added to it.
    code_widths : tuple of (column, int, int)
        The minimum and maximum length of the codes in a text column of digits.
    value_samples : tuple of (column, tuple, tuple)
        The distinct numbers and words of each column whose kind may be revised. In a numeric column, the
        words are read as missing values.
    string_columns : tuple of int
        The numeric columns whose first values were strings, so that outputs can give ids in the same type.
    index_columns : tuple of int
        The columns that come from the index of a pandas frame. They are first, and a batch may omit them.
    features : tuple of Feature
        The derived columns.
    time_column : hashable, optional
        The name of the column that orders the stream, if it is known.
    added_column_count : int
        How many of the last `names` appeared after the first batch. A batch may omit them.
    """

    names: tuple[Hashable, ...]
    kinds: tuple[Kind, ...]
    number_columns: tuple[int, ...]
    text_columns: tuple[int, ...]
    library: str
    task: TaskName | None = None
    classes: tuple[Any, ...] = ()
    forms: tuple[tuple[int, Form], ...] = ()
    flat: bool = False
    categories: tuple[tuple[int, tuple[Any, ...], bool], ...] = ()
    zones: tuple[tuple[int, str | float], ...] = ()
    offset_changes: tuple[tuple[int, tuple[float, ...], tuple[float, ...]], ...] = ()
    units: tuple[tuple[int, TimeUnit], ...] = ()
    date_orders: tuple[tuple[int, DateOrder], ...] = ()
    time_formats: tuple[tuple[int, str], ...] = ()
    decimal: str | None = None
    times_of_day: tuple[tuple[int, int], ...] = ()
    code_widths: tuple[tuple[int, int, int], ...] = ()
    value_samples: tuple[tuple[int, tuple[str, ...], tuple[str, ...]], ...] = ()
    string_columns: tuple[int, ...] = ()
    index_columns: tuple[int, ...] = ()
    features: tuple[Feature, ...] = ()
    time_column: Hashable | None = None
    added_column_count: int = 0

    unsaved = (
        *("all_numbers", "time_slots", "slots", "time_zones", "category_codes"),
        *("view_names", "column_indices", "text_names", "sorted_number_names", "feature_indices", "index"),
        *("class_codes", "labels", "sorted_codes"),
    )

    @cached_property
    def all_numbers(self) -> bool:
        """Whether `Batch.numbers` has every column in order, and none holds times."""
        return not self.text_columns and not self.time_slots

    @cached_property
    def time_slots(self) -> tuple[int, ...]:
        """The slots of `Batch.numbers` that hold timestamps."""
        return tuple(slot for slot, _ in self.slots["time"])

    @cached_property
    def slots(self) -> dict[Kind, list[tuple[int, int]]]:
        """The (slot, column) pairs of each kind."""
        number_slots = {column: slot for slot, column in enumerate(self.number_columns)}
        text_slots = {column: slot for slot, column in enumerate(self.text_columns)}
        slots: dict[Kind, list[tuple[int, int]]] = {"number": [], "time": [], "text": [], "empty": []}
        for column, kind in enumerate(self.kinds):
            slot = text_slots[column] if kind == "text" else number_slots[column]
            slots[kind].append((slot, column))
        return slots

    @cached_property
    def time_zones(self) -> dict[int, dt.tzinfo]:
        """The zone of each slot of `Batch.numbers` that has one."""
        zones = dict(self.zones)
        return {slot: _build_zone(zones[column]) for slot, column in self.slots["time"] if column in zones}

    def to_local_seconds(self, slot: int, seconds: Any) -> Any:
        """Convert timestamps to the wall clock of their column's zone, which the calendar follows.

        Parameters
        ----------
        slot : int
            One of `time_slots`.
        seconds : float or ndarray of shape (rows,)
            As in `Batch.numbers`.

        Returns
        -------
        float or ndarray
            Seconds since 1970 on that wall clock: `seconds` itself if the column has no zone.
        """
        zone = self.time_zones.get(slot)
        if zone is None:
            return seconds
        for column, starts, offsets in self.offset_changes:
            if column == self.number_columns[slot]:
                return seconds + np.take(offsets, np.searchsorted(starts, seconds, side="right") - 1)
        fixed_offset = zone.utcoffset(None)
        if fixed_offset is not None:
            return seconds + fixed_offset.total_seconds()
        return seconds + _compute_zone_offsets(zone, seconds)

    @cached_property
    def category_codes(self) -> dict[int, dict[Any, int]]:
        """For each categorical column, the code of each category."""
        return {
            column: {category: code for code, category in enumerate(categories)}
            for column, categories, _ in self.categories
        }

    @cached_property
    def column_indices(self) -> dict[Hashable, int]:
        """The slot of each column, by name."""
        return {self.names[column]: slot for pairs in self.slots.values() for slot, column in pairs}

    @cached_property
    def text_names(self) -> frozenset[Hashable]:
        return frozenset(self.names[column] for _, column in self.slots["text"])

    @cached_property
    def sorted_number_names(self) -> list[Hashable]:
        """The columns of numbers and times sorted by name (x9 before x10), whatever the table's order."""
        names = (self.names[column] for _, column in self.slots["number"] + self.slots["time"])
        return sorted(names, key=lambda name: (len(repr(name)), repr(name)))

    @property
    def table_names(self) -> tuple[Hashable, ...]:
        """The `names` without those of index levels."""
        return self.names[len(self.index_columns) :]

    @cached_property
    def view_names(self) -> tuple[Hashable, ...]:
        """The columns that users' estimators receive: those of the first batch, without index levels."""
        return self.names[len(self.index_columns) : len(self.names) - self.added_column_count]

    @property
    def missing_words(self) -> dict[Hashable, tuple[str, ...]]:
        """The words that each numeric column has learned to read as missing values, by name."""
        return {
            self.names[column]: words
            for column, _, words in self.value_samples
            if words and self.kinds[column] == "number"
        }

    @cached_property
    def feature_indices(self) -> dict[str, int]:
        return {feature.name: feature.index for feature in self.features}

    @cached_property
    def index(self) -> pd.Index:
        """The `names` as the columns of a frame."""
        return pd.Index(self.names, tupleize_cols=False)

    @cached_property
    def class_codes(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.classes)}

    @cached_property
    def labels(self) -> np.ndarray:
        """The `classes` as an array."""
        if all(isinstance(label, bool | int | float) for label in self.classes):
            return np.array(self.classes)
        return np.fromiter(self.classes, object)

    @cached_property
    def sorted_codes(self) -> np.ndarray:
        """The class codes in the order of their labels, which is the order that users see."""
        return np.argsort(self.labels)

    @property
    def encoding_advice(self) -> str:
        """A hint for the error of an estimator that rejects text or times, which seldom names the column."""
        columns = sorted(column for _, column in self.slots["text"] + self.slots["time"])
        view_names = set(self.view_names)
        names = ", ".join(repr(self.names[column]) for column in columns if self.names[column] in view_names)
        return names and f"(Text or times, to be encoded or left out: {names}.)"

    def encode_labels(self, labels: list[Any]) -> np.ndarray:
        """Convert `labels` to class codes."""
        return np.fromiter(map(self.class_codes.__getitem__, labels), int, len(labels))

    def decode_labels(self, values: np.ndarray) -> np.ndarray:
        """Convert class codes to labels. Other targets are copied."""
        return self.labels[values] if self.classes else values.copy()


def _build_zone(zone: str | float) -> dt.tzinfo:
    return ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))


def _compute_zone_offsets(zone: dt.tzinfo, seconds: Any) -> Any:
    """Return the UTC offset of `zone` at each of the instants `seconds`."""
    if np.size(seconds) > MIN_VECTORIZED_TIMES:
        instants = pd.to_datetime(np.floor(seconds), unit="s")
        wall_clocks = instants.tz_localize(dt.UTC).tz_convert(zone).tz_localize(None)
        return (wall_clocks - instants).total_seconds().to_numpy()
    offsets = [_get_zone_offset(zone, instant) for instant in np.ravel(seconds).tolist()]
    return offsets[0] if len(offsets) == 1 else np.array(offsets)


def _get_zone_offset(zone: dt.tzinfo, seconds: float) -> float:
    offset = None if math.isnan(seconds) else dt.datetime.fromtimestamp(seconds, zone).utcoffset()
    return offset.total_seconds() if offset else 0.0
