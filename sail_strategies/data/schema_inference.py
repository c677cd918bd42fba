"""Infer the kind and the format of each column of a frame, an array or dicts from its first values."""

import datetime as dt
import math
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from functools import partial
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from ..errors import InvalidDataError
from .cells import Names, is_numeric_array, to_python_values
from .schema import Form, Schema
from .values import MISSING_MARKERS, DateOrder, Kind, convert_to_number, convert_to_text
from .values.ambiguity import AmbiguousValueError
from .values.column_names import find_date_column
from .values.dates import get_utc_offset, infer_date_order, is_time_of_day
from .values.inference import (
    MAX_CATEGORY_COUNT,
    MAX_INSPECTED_VALUES,
    MIN_CONFIRMING_VALUES,
    ValueSample,
    infer_kind,
)
from .values.numbers import MAX_EXACT_INTEGER, infer_decimal_mark
from .values.text import infer_code_width
from .values.time_formats import infer_week_format, resembles_times
from .values.time_units import (
    TimeUnit,
    count_padded_digits,
    infer_clock_unit,
    infer_time_unit,
    resembles_numeric_times,
)
from .values.timestamps import TimeParser

TIME_TYPES = (dt.date, np.datetime64, pd.Period)
CATEGORY_TYPES = (bytes, pd.Interval, UUID, Enum, PurePath, IPv4Address, IPv6Address)
MIN_DEDUPLICATED_ROWS = 100_000
NUMBER_PROBE_ROWS = 9
"""Rows in which a table must have a real number for its strings of digits to be codes."""
CLOCK_PROBE_VALUES = 100
"""Values that must all be times of day for a column to be joined to a date."""


def create_schema(
    names: Names, forms: list[Form | None], columns: Sequence[Any], library: str, time_column: Hashable | None
) -> Schema:
    """Infer the schema of a first batch, which has `columns` with these `names` and `forms`."""
    schema = Schema((), (), (), (), library)
    schema = _add_typed_columns(schema, names, forms, columns, time_column)
    return _join_times_of_day(schema, columns)


def append_columns(
    schema: Schema, names: list[Hashable], forms: list[Form | None], columns: Sequence[Any]
) -> Schema:
    """Return `schema` with the new columns `names`. `columns` has the values of the old and the new ones."""
    schema = replace(schema, added_column_count=schema.added_column_count + len(names))
    return _add_typed_columns(schema, tuple(names), forms, columns, schema.time_column)


def _add_typed_columns(
    schema: Schema,
    names: Names,
    forms: list[Form | None],
    columns: Sequence[Any],
    time_column: Hashable | None,
) -> Schema:
    new_columns = range(len(schema.names), len(schema.names) + len(names))
    empty_kind: Kind = "empty"
    new_forms = tuple((column, form) for column, form in zip(new_columns, forms, strict=True) if form)
    schema = replace(
        schema,
        names=schema.names + names,
        kinds=schema.kinds + (empty_kind,) * len(names),
        forms=schema.forms + new_forms,
    )
    schema = type_empty_columns(schema, columns, time_column)
    kinds = schema.kinds
    return replace(
        schema,
        number_columns=schema.number_columns
        + tuple(column for column in new_columns if kinds[column] != "text"),
        text_columns=schema.text_columns
        + tuple(column for column in new_columns if kinds[column] in ("text", "empty")),
    )


def type_empty_columns(schema: Schema, columns: Sequence[Any], time_column: Hashable | None) -> Schema:
    """Return `schema` with a kind and a format for each "empty" column that has a value in `columns`."""
    empty_columns = (column for column, kind in enumerate(schema.kinds) if kind == "empty")
    samples = {column: drop_missing(_drop_repeats(columns[column])) for column in empty_columns}
    if not any(map(len, samples.values())):
        return schema
    builder = SchemaBuilder(schema, has_real_numbers(columns), time_column)
    try:
        builder.type_columns(samples)
    except AmbiguousValueError as error:
        raise InvalidDataError(
            f"In X, {error} Convert the column first, or read the file with read_batches, which reads ahead."
        ) from None
    return builder.build_schema()


class SchemaBuilder:
    """Collects the types of newly typed columns, and builds the schema that has them.

    Parameters
    ----------
    schema : Schema
        The schema so far.
    digits_are_codes : bool
        Whether the table has real numbers, so that its strings of digits are meant as codes.
    time_column : hashable, optional
        The column that the user has declared to hold times.
    """

    def __init__(self, schema: Schema, digits_are_codes: bool, time_column: Hashable | None) -> None:
        self._schema = schema
        self._digits_are_codes = digits_are_codes
        self._time_column = time_column
        self._kinds = list(schema.kinds)
        self._decimal_mark = schema.decimal
        self._forms = dict(schema.forms)
        self._date_orders = dict(schema.date_orders)
        self._time_formats = dict(schema.time_formats)
        self._units = dict(schema.units)
        self._zones = dict(schema.zones)
        self._code_widths = list(schema.code_widths)
        self._string_columns = list(schema.string_columns)
        self._value_samples = list(schema.value_samples)

    def type_columns(self, samples: dict[int, np.ndarray]) -> None:
        """Type each column from its sample, which has no missing values."""
        for column, sample in samples.items():
            self._kinds[column] = self._infer_kind(column, sample)
        numeric_cells = (
            (self._schema.names[column], text)
            for column, sample in samples.items()
            if self._kinds[column] == "number"
            for text in get_strings(sample)
        )
        self._decimal_mark = self._decimal_mark or infer_decimal_mark(numeric_cells)
        for column, sample in samples.items():
            if self._kinds[column] == "number":
                self._describe_numbers(column, sample)
            elif self._kinds[column] == "time":
                self._describe_times(column, sample)
            elif self._kinds[column] == "text":
                self._describe_text(column, sample)

    def build_schema(self) -> Schema:
        if tuple(self._kinds) == self._schema.kinds:
            return self._schema
        return replace(
            self._schema,
            kinds=tuple(self._kinds),
            decimal=self._decimal_mark,
            forms=tuple(self._forms.items()),
            date_orders=tuple(self._date_orders.items()),
            time_formats=tuple(self._time_formats.items()),
            units=tuple(self._units.items()),
            zones=tuple(self._zones.items()),
            code_widths=tuple(self._code_widths),
            string_columns=tuple(self._string_columns),
            value_samples=tuple(self._value_samples),
        )

    def _infer_kind(self, column: int, sample: np.ndarray) -> Kind:
        if not len(sample):
            return "empty"
        if has_long_integers(sample) and not self._are_nanoseconds(column, sample):
            self._forms.setdefault(column, "whole")
            return "text"
        if sample.dtype != object:
            return "number"
        if self._forms.get(column) == "category" and isinstance(sample[0], str):
            return "text"
        strings = Counter(get_strings(sample))
        objects = [value for value in sample if not isinstance(value, str)]
        if any(isinstance(value, CATEGORY_TYPES) and not isinstance(value, int | float) for value in objects):
            return "text"
        if self._forms.get(column) == "category":
            return "text" if strings or isinstance(objects[0], (*TIME_TYPES, dt.time)) else "number"

        texts = [text for text in strings if text.lower() not in MISSING_MARKERS]
        if not objects:
            return self._infer_string_kind(column, strings, texts)
        string_kind = infer_kind(strings)
        if all(isinstance(value, TIME_TYPES) for value in objects):
            return "text" if texts and string_kind != "time" else "time"
        is_mostly_numbers = not texts or string_kind == "number" or strings.total() < len(objects)
        return "number" if is_mostly_numbers else "text"

    def _infer_string_kind(self, column: int, strings: Counter[str], texts: list[str]) -> Kind:
        week_format = infer_week_format(self._schema.names[column], texts)
        if week_format:
            self._time_formats[column] = week_format
            return "time"
        kind = infer_kind(strings, is_quoted=self._digits_are_codes)
        if kind == "text" and texts and all(map(str.isdecimal, texts)):
            # Codes such as 2024010100 in a column called "date" are times.
            unit = self._infer_unit(column, np.array(texts, float))
            return "number" if unit and unit != "serial" and not count_padded_digits(texts) else "text"
        return kind

    def _are_nanoseconds(self, column: int, sample: np.ndarray) -> bool:
        """Return whether long integers are times rather than ids."""
        name = self._schema.names[column]
        numbers = self._to_floats(column, sample)
        if name == self._time_column or self._infer_unit(column, numbers):
            return True
        return resembles_numeric_times(name, numbers) and len(pd.unique(numbers)) == len(pd.unique(sample))

    def _infer_unit(self, column: int, numbers: np.ndarray) -> TimeUnit | None:
        name = self._schema.names[column]
        if not isinstance(name, str) or self._forms.get(column) == "category":
            return None
        unit = infer_time_unit(name, numbers)
        if unit is None and name == self._time_column:
            # A declared time column may be a plain counter, so only unmistakable dates are decoded.
            unit = infer_time_unit(name, numbers, is_declared=True)
            return unit if unit and (unit.startswith("yyyymmdd") or unit == "ns") else None
        return unit

    def _to_floats(self, column: int, sample: np.ndarray) -> np.ndarray:
        if is_numeric_array(sample):
            return sample.astype(float, copy=False)
        return np.array(
            list(map(partial(_to_float_or_nan, self._schema.names[column], self._decimal_mark), sample))
        )

    def _describe_numbers(self, column: int, sample: np.ndarray) -> None:
        numbers = self._to_floats(column, sample)
        unit = self._infer_unit(column, numbers)
        if unit:
            self._kinds[column] = "time"
            self._units[column] = unit
            return
        if all(isinstance(value, str) for value in sample):
            self._string_columns.append(column)
        finite_numbers = numbers[np.isfinite(numbers)]
        fractions = finite_numbers[finite_numbers != np.trunc(finite_numbers)]
        has_words = len(finite_numbers) < len(numbers) and bool(get_strings(sample))
        if len(fractions) and len(numbers) >= MIN_CONFIRMING_VALUES and not has_words:
            return
        examples = fractions[:1] if len(fractions) else pd.unique(finite_numbers)[: MAX_CATEGORY_COUNT + 1]
        self._value_samples.append(
            (column, tuple(str(convert_to_text(value)) for value in examples.tolist()), ())
        )

    def _describe_times(self, column: int, sample: np.ndarray) -> None:
        name = self._schema.names[column]
        date_order = infer_date_order(name, get_strings(sample), next(iter(self._date_orders.values()), None))
        if date_order:
            self._date_orders[column] = date_order
        zone = _find_zone(name, date_order, sample)
        if zone is not None:
            self._zones[column] = zone

    def _describe_text(self, column: int, sample: np.ndarray) -> None:
        distinct_texts = dict.fromkeys(map(convert_to_text, sample.tolist()))
        texts = [text for text in distinct_texts if text and text.lower() not in MISSING_MARKERS]
        code_width = infer_code_width(texts)
        if code_width:
            self._code_widths.append((column, *code_width))
        if self._forms.get(column) == "category" or (texts and all(map(str.isdecimal, texts))):
            return
        value_sample = ValueSample().add_values(texts)
        if value_sample.may_become_numeric:
            self._value_samples.append((column, value_sample.numbers, value_sample.words))


def _drop_repeats(column: Any) -> Any:
    """Return the distinct values of a long column of times or text, since each becomes a Python object."""
    if len(column) < MIN_DEDUPLICATED_ROWS or is_numeric_array(column) or not hasattr(column, "dtype"):
        return column
    try:
        return pd.unique(column)
    except TypeError:  # Cells such as lists cannot be hashed.
        return column


def drop_missing(column: Any) -> np.ndarray:
    """Return the values of `column` that are not missing, as an array of numbers or of objects."""
    if not is_numeric_array(column):
        column = np.fromiter(to_python_values(column), object)
    return column[~pd.isna(column)]


def get_strings(column: Any) -> list[str]:
    return [] if is_numeric_array(column) else [value.strip() for value in column if isinstance(value, str)]


def has_real_numbers(columns: Sequence[Any]) -> bool:
    """Return whether the first value of any of `columns` is an int or a float."""
    first_values = (drop_missing(column[:NUMBER_PROBE_ROWS])[:1].tolist() for column in columns)
    return any(isinstance(value, int | float) for values in first_values for value in values)


def has_long_integers(sample: np.ndarray) -> bool:
    """Return whether `sample` has only integers, of which a float would round some."""
    if sample.dtype.kind in "iu":
        return bool(((sample > MAX_EXACT_INTEGER) | (sample < -MAX_EXACT_INTEGER)).any())
    if sample.dtype != object or not all(isinstance(value, int | np.integer | Decimal) for value in sample):
        return False
    is_whole = all(
        math.isfinite(value) and value == int(value) for value in sample if isinstance(value, Decimal)
    )
    return is_whole and any(abs(int(value)) > MAX_EXACT_INTEGER for value in sample)


def warn_of_unparsed_times(schema: Schema, columns: Sequence[Any]) -> None:
    """Warn if a table without times has a text column that looks like times."""
    forms = dict(schema.forms)
    for _, column in [] if schema.time_slots else schema.slots["text"]:
        if forms.get(column) == "category":
            continue
        name = schema.names[column]
        texts = list(dict.fromkeys(get_strings(drop_missing(columns[column]))))[:MAX_INSPECTED_VALUES]
        if resembles_times(name, texts):
            warnings.warn(
                f"Column {name!r} is read as text, but values such as {texts[0]!r} look like times. "
                "Convert it with pd.to_datetime(..., format=...), or to period numbers that you pass as "
                "time_column. If it holds categories, make it categorical.",
                stacklevel=2,
            )


def _to_float_or_nan(name: Hashable, decimal_mark: str | None, value: Any) -> float:
    """An invalid value is reported later, with its row."""
    try:
        return convert_to_number(name, decimal_mark, value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _find_zone(name: Hashable, date_order: DateOrder | None, sample: np.ndarray) -> str | float | None:
    """Return the zone's name, or else the UTC offset, of the first value that has one."""
    parser = TimeParser(name, date_order)
    for value in sample:
        with suppress(ValueError):  # It is reported later, with its row.
            time = parser.to_datetime(value)
            if time and time.utcoffset() is not None:
                zone_name = getattr(time.tzinfo, "key", None) or getattr(time.tzinfo, "zone", None)
                return zone_name or get_utc_offset(time)
    return None


def _join_times_of_day(schema: Schema, columns: Sequence[Any]) -> Schema:
    """Pair each column of times of day, such as 19:30 or 1930, with its column of dates."""
    date_columns = {schema.names[column]: column for _, column in schema.slots["time"]}
    clock_columns: dict[int, int] = {}
    units = dict(schema.units)
    digit_columns = [column for column, _, _ in schema.code_widths]
    for column in [column for _, column in schema.slots["number"]] + digit_columns if date_columns else ():
        name = schema.names[column]
        sample = drop_missing(columns[column])
        values = [
            value
            for value in sample[:CLOCK_PROBE_VALUES]
            if str(value).strip().lower() not in MISSING_MARKERS
        ]
        unit = None
        if not all(map(is_time_of_day, values)):
            numbers = (
                sample
                if is_numeric_array(sample)
                else [_to_float_or_nan(name, None, value) for value in sample]
            )
            unit = infer_clock_unit(
                name, np.asarray(numbers, float), count_padded_digits(get_strings(values))
            )
            if unit is None:
                continue
        date_name = find_date_column(name, list(date_columns), schema.names)
        if date_name is not None and date_columns[date_name] not in clock_columns:
            clock_columns[date_columns[date_name]] = column
            if unit:
                units[column] = unit
    if not clock_columns:
        return schema

    clocks = set(clock_columns.values())
    number_columns = tuple(sorted({*schema.number_columns, *clocks}))
    return replace(
        schema,
        kinds=tuple("number" if column in clocks else kind for column, kind in enumerate(schema.kinds)),
        number_columns=number_columns,
        text_columns=tuple(column for column in schema.text_columns if column not in clocks),
        units=tuple(units.items()),
        times_of_day=tuple(
            (number_columns.index(date), number_columns.index(clock)) for date, clock in clock_columns.items()
        ),
        code_widths=tuple(entry for entry in schema.code_widths if entry[0] not in clocks),
        value_samples=tuple(entry for entry in schema.value_samples if entry[0] not in clocks),
    )
