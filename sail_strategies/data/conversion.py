"""Convert cells that are in a schema's order to the arrays of a batch."""

import datetime as dt
import math
import struct
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, starmap
from typing import Any

import numpy as np
import pandas as pd
from pandas.arrays import ArrowStringArray, DatetimeArray

from ..errors import InvalidDataError
from .cells import (
    COMPLEX_DATA_MESSAGE,
    MAX_SMALL_BATCH_ROWS,
    Cells,
    is_numeric_array,
    split_into_columns,
    to_python_values,
)
from .schema import Schema
from .values import convert_to_number, convert_to_text
from .values.missing import LABEL_MARKERS, MISSING_MARKERS
from .values.text import normalize_code
from .values.time_units import TimeUnit, decode_times
from .values.timestamps import TimeParser

MIN_FACTORIZED_ROWS = 1000
"""Rows from which finding the distinct strings of a column is faster than converting each."""

CACHED_SCHEMAS = 64
"""Schemas whose converters are kept. It exceeds the number of models that one process usually serves."""
CONVERSION_ERRORS = (TypeError, ValueError, OverflowError)
PLAIN_NUMBER_TYPES = (float, int)

Arrays = tuple[np.ndarray, np.ndarray]
"""The numbers and the texts of a batch."""


class InvalidCellTypeError(InvalidDataError, TypeError):
    """A cell is not a scalar. scikit-learn expects a TypeError for that."""


class CellConverter:
    """Converts the cells of batches under one schema.

    Attributes
    ----------
    number_converters, text_converters : list of (int, callable)
        For each slot, its column and the function that converts one value.
    time_parsers : dict
        The parser of each time column.
    offset_slots : list of (int, int, float)
        The slot, the column and the latest UTC offset of the times that have no named zone.
    tracked_texts : list of (int, frozenset)
        The slot of each text column that may become numeric, and the values that are no new evidence.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._units = dict(schema.units)
        self._accepts_plain_numbers = schema.all_numbers and schema.decimal != ","
        date_orders = dict(schema.date_orders)
        time_formats = dict(schema.time_formats)
        self.time_parsers = {
            column: TimeParser(
                schema.names[column],
                date_orders.get(column),
                self._units.get(column),
                time_formats.get(column),
                schema.time_zones.get(slot),
            )
            for slot, column in schema.slots["time"]
        }
        missing_words = schema.missing_words
        self.number_converters = [
            (column, self._build_number_converter(column, missing_words.get(schema.names[column], ())))
            for column in schema.number_columns
        ]
        plain_columns = {column for _, column in schema.slots["number"]} - self._units.keys()
        self._number_steps = [
            (column, convert, PLAIN_NUMBER_TYPES if column in plain_columns else ())
            for column, convert in self.number_converters
        ]
        """As `number_converters`, each with the types of the values that need no conversion."""
        code_converters = {column: partial(normalize_code, *widths) for column, *widths in schema.code_widths}
        self.text_converters: list[tuple[int, Callable[[Any], str | None]]] = [
            (
                column,
                code_converters.get(column, convert_to_text)
                if schema.kinds[column] == "text"
                else _return_none,
            )
            for column in schema.text_columns
        ]
        offsets = {column: zone for column, zone in schema.zones if not isinstance(zone, str)}
        self.offset_slots = [
            (slot, column, offsets[column]) for slot, column in schema.slots["time"] if column in offsets
        ]
        markers = frozenset({None, "None", *MISSING_MARKERS, *LABEL_MARKERS})
        self.tracked_texts = [
            (schema.column_indices[schema.names[column]], markers.union(numbers, words))
            for column, numbers, words in schema.value_samples
            if schema.kinds[column] == "text"
        ]

    def convert_cells(self, cells: Cells) -> Arrays:
        """Convert `cells`, or raise `InvalidDataError` with the row and the column of an invalid one."""
        if self._accepts_plain_numbers:
            numbers = _convert_plain_numbers(cells)
            if numbers is not None:
                return numbers, _get_empty_texts(len(numbers))
        if type(cells) is list and len(cells) <= MAX_SMALL_BATCH_ROWS:
            try:
                return self._convert_rows(cells)
            except CONVERSION_ERRORS:
                pass  # Converting by column locates the cell.
        return self._convert_columns(split_into_columns(cells))

    def has_new_tracked_values(self, texts: np.ndarray) -> bool:
        """Return whether `texts` has a new value in a column that may become numeric."""
        for row in texts.tolist():
            for slot, known_values in self.tracked_texts:
                if row[slot] not in known_values:
                    return True
        return False

    def _convert_rows(self, rows: list[Any]) -> Arrays:
        values = [
            row[column] if type(row[column]) in plain_types else convert(row[column])
            for row in rows
            for column, convert, plain_types in self._number_steps
        ]
        numbers = np.array(values, float).reshape(len(rows), len(self._number_steps))
        if not self.text_converters:
            return numbers, _get_empty_texts(len(rows))
        texts = [[convert(row[column]) for column, convert in self.text_converters] for row in rows]
        return numbers, np.array(texts, object)

    def _convert_columns(self, columns: Sequence[Any]) -> Arrays:
        schema = self._schema
        numbers = np.full((len(columns[0]), len(schema.number_columns)), np.nan)
        texts = np.empty((len(numbers), len(schema.text_columns)), object)
        for slot, column in schema.slots["number"] + schema.slots["time"]:
            numbers[:, slot] = self._convert_number_column(slot, column, columns[column])
        for slot, column in schema.slots["text"]:
            texts[:, slot] = _convert_texts(columns[column], self.text_converters[slot][1])
        return numbers, texts

    def _convert_number_column(self, slot: int, column: int, values: Any) -> Any:
        is_time = column in self.time_parsers
        unit = self._units.get(column)
        if isinstance(values, np.ndarray) and values.dtype.kind == "c":
            raise InvalidDataError(COMPLEX_DATA_MESSAGE, column=self._schema.names[column])
        if is_numeric_array(values) and not is_time and not unit:
            return values
        if is_numeric_array(values) and unit:
            seconds = np.round(decode_times(values.astype(float), unit), 6)
            # Month 14 shows that the column holds weeks, so it must not become a missing value.
            has_weeks = (
                unit == "yyyymm" and np.isfinite(decode_times(values[np.isnan(seconds)], "yyyyww")).any()
            )
            if not has_weeks:
                return seconds
        has_zone = slot in self._schema.time_zones
        if is_time and isinstance(values, DatetimeArray) and (values.tz or not has_zone):
            return convert_timestamps(values, as_instants=has_zone)
        description = "timestamps" if is_time else "numbers"
        return convert_values(
            values, self.number_converters[slot][1], self._schema.names[column], description
        )

    def _build_number_converter(self, column: int, missing_words: tuple[str, ...]) -> Callable[[Any], float]:
        if column in self.time_parsers:
            return self.time_parsers[column].to_seconds
        if self._schema.kinds[column] != "number":
            return _return_nan
        convert = partial(convert_to_number, self._schema.names[column], self._schema.decimal)
        if column in self._units:
            return partial(_convert_clock_digits, convert, self._units[column])
        return partial(_convert_unless_missing, convert, missing_words) if missing_words else convert


def _convert_texts(column: Any, convert: Callable[[Any], str | None]) -> Any:
    """Apply `convert` to each value of `column`, or only to the distinct ones of a long Arrow column."""
    if len(column) < MIN_FACTORIZED_ROWS or not isinstance(column, ArrowStringArray):
        return list(map(convert, to_python_values(column)))
    codes, distinct = column.factorize(use_na_sentinel=False)
    return np.array(list(map(convert, to_python_values(distinct))), object)[codes]


def convert_timestamps(column: DatetimeArray, as_instants: bool) -> np.ndarray:
    """Convert `column` to seconds since 1970: in UTC if `as_instants`, and otherwise on its wall clock."""
    if column.tz:
        column = column.tz_convert(None) if as_instants else column.tz_localize(None)
    return (np.asarray(column).astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def convert_values(
    column: Any, convert: Callable[[Any], float], name: Hashable, description: str
) -> list[float]:
    """Apply `convert` to each value of `column`. `name` and `description` describe it in an error message."""
    values = to_python_values(column)
    converted: list[float] = []
    try:
        converted.extend(map(convert, values))
    except CONVERSION_ERRORS as error:
        row = len(converted)
        value = values[row]
        message = (
            f"Column {name!r} holds {description}, but row {row} has {value!r}: {str(error).rstrip('.')}."
        )
        if isinstance(value, str):
            message += (
                " Pass a missing value as None, and categories as a categorical from the first batch on."
            )
        error_type = InvalidDataError if pd.api.types.is_scalar(value) else InvalidCellTypeError
        raise error_type(message, row, name) from None
    return converted


def _convert_plain_numbers(cells: Cells) -> np.ndarray | None:
    """Return None unless NumPy can convert every cell by itself."""
    try:
        if isinstance(cells, np.ndarray):
            return cells.astype(float, order="C")
        if not isinstance(cells, list):
            return None
        if len(cells) == 1:
            return np.fromiter(cells[0], float)[None]
        if len(cells) > MAX_SMALL_BATCH_ROWS:
            with suppress(
                struct.error
            ):  # This is the fastest way from Python's numbers, but it rejects None.
                packed = bytearray().join(starmap(struct.Struct(f"{len(cells[0])}d").pack, cells))
                return np.frombuffer(packed).reshape(len(cells), -1)
        return np.fromiter(chain.from_iterable(cells), float).reshape(len(cells), -1)
    except CONVERSION_ERRORS:
        return None


@lru_cache(maxsize=16)
def _get_empty_texts(row_count: int) -> np.ndarray:
    return np.empty((row_count, 0), object)


def _convert_unless_missing(
    convert: Callable[[Any], float], missing_words: tuple[str, ...], value: Any
) -> float:
    return math.nan if isinstance(value, str) and value.strip() in missing_words else convert(value)


def _convert_clock_digits(convert: Callable[[Any], float], unit: TimeUnit, value: Any) -> float:
    """Convert a time of day such as 1930 to seconds."""
    is_clock_already = isinstance(value, dt.time) or (isinstance(value, str) and ":" in value)
    return convert(value) if is_clock_already else float(decode_times(convert(value), unit))


def _return_nan(value: Any) -> float:
    return math.nan


def _return_none(value: Any) -> None:
    return None


get_converter = lru_cache(maxsize=CACHED_SCHEMAS)(CellConverter)
"""Return the `CellConverter` of a schema, which is immutable."""
