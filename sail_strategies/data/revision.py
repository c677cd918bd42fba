"""Revise the kind of a column between numbers and text, and convert earlier rows to the new schema."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .batch import Batch
from .cells import is_numeric_array, to_python_values
from .conversion import CONVERSION_ERRORS, get_converter
from .schema import Schema
from .schema_inference import drop_missing, get_strings, has_long_integers, has_real_numbers
from .values import DIGIT_CODE_PATTERN, Kind, convert_to_text
from .values.inference import ValueSample

MIN_OVERRULING_VALUES = 20
"""A batch with so many values, of which most are words, revises even a confirmed numeric column."""


@dataclass(frozen=True)
class ColumnChange:
    """A difference between two schemas in one column.

    Attributes
    ----------
    name : hashable
        The column's name.
    kind : Kind
        Its kind in the newer schema.
    previous_kind : Kind or None
        Its kind in the older schema, or None if the column is new.
    missing_values : tuple of str
        The words that the numeric column has begun to read as missing values.
    """

    name: Hashable
    kind: Kind
    previous_kind: Kind | None
    missing_values: tuple[str, ...] = ()

    @property
    def needs_rebuild(self) -> bool:
        """Whether earlier rows must be converted, and whatever was fitted on them must be fitted again."""
        return {self.kind, self.previous_kind} == {"number", "text"}


def find_column_changes(old_schema: Schema | None, new_schema: Schema) -> list[ColumnChange]:
    """Return the columns that are new, are revised, or have new missing values."""
    if old_schema is None:
        return []
    if old_schema.kinds == new_schema.kinds and old_schema.value_samples == new_schema.value_samples:
        return []
    old_kinds = dict(zip(old_schema.names, old_schema.kinds, strict=True))
    old_words = old_schema.missing_words
    new_words = new_schema.missing_words
    changes = []
    for name, kind in zip(new_schema.names, new_schema.kinds, strict=True):
        words = tuple(word for word in new_words.get(name, ()) if word not in old_words.get(name, ()))
        change = ColumnChange(name, kind, old_kinds.get(name), words)
        if change.previous_kind is None or change.needs_rebuild or words:
            changes.append(change)
    return changes


def convert_batch(rows: Batch, schema: Schema) -> Batch:
    """Return `rows` under another `schema`, matching columns by name.

    Numbers become their text, and text becomes numbers or missing values. A column that `rows` lack is
    missing, and one that `schema` lacks is dropped.
    """
    numbers = np.full((len(rows), len(schema.number_columns)), np.nan)
    texts = np.empty((len(rows), len(schema.text_columns)), object)
    old_kinds = dict(zip(rows.schema.names, rows.schema.kinds, strict=True))
    boolean_names = {rows.schema.names[column] for column, form in rows.schema.forms if form == "boolean"}
    for name, kind in zip(schema.names, schema.kinds, strict=True):
        slot = schema.column_indices[name]
        old_kind = old_kinds.get(name)
        if old_kind == kind:
            (texts if kind == "text" else numbers)[:, slot] = rows.column(name)
        elif (old_kind, kind) == ("number", "text"):
            texts[:, slot] = [
                _format_number(value, name in boolean_names) for value in rows.column(name).tolist()
            ]
        elif (old_kind, kind) == ("text", "number"):
            _, convert = get_converter(schema).number_converters[slot]
            numbers[:, slot] = [_convert_or_nan(convert, text) for text in rows.column(name).tolist()]
    return replace(rows, schema=schema, numbers=numbers, texts=texts)


def revise_for_words(schema: Schema, columns: Sequence[Any]) -> Schema:
    """Return a schema that accepts the words in the numeric `columns`, as far as they are plausible."""
    samples = _get_samples(schema)
    text_columns = []
    for column, words in _find_words(schema, columns).items():
        values = drop_missing(columns[column]).tolist()
        sample = samples.get(column, ValueSample()).add_values(
            str(convert_to_text(value)) for value in values
        )
        meaning = sample.resolve_words() if column in samples and sample.words else "invalid"
        is_overruled = len(values) >= MIN_OVERRULING_VALUES and len(words) > len(values) / 2
        if meaning == "invalid" and is_overruled and sample.words and not sample.has_units:
            meaning = "text"
        if meaning == "missing":
            samples[column] = sample
        elif meaning == "text":
            text_columns.append(column)
            samples.pop(column, None)
            if sample.may_become_numeric:
                samples[column] = ValueSample(words=sample.words)
    for column in text_columns:
        schema = _change_kind(schema, column, "text")
    return _set_samples(schema, samples)


def mask_words(schema: Schema, columns: Sequence[Any]) -> list[Any]:
    """Return `columns` with None for each word that `revise_for_words` would accept."""
    masked_columns = list(columns)
    revised_names = {change.name for change in find_column_changes(schema, revise_for_words(schema, columns))}
    for column, words in _find_words(schema, columns).items():
        if schema.names[column] in revised_names:
            word_set = set(words)
            values = to_python_values(columns[column])
            masked_columns[column] = tuple(
                None if isinstance(value, str) and value in word_set else value for value in values
            )
    return masked_columns


def revise_for_long_integers(schema: Schema, columns: Sequence[Any]) -> Schema:
    """Make text of each numeric column that has begun to hold integers that a float would round."""
    samples = _get_samples(schema)
    for column in _list_revisable_columns(schema):
        if column not in samples or samples[column].has_fractions:
            continue
        values = drop_missing(columns[column])
        are_integers = has_long_integers(values)
        if are_integers or any(
            DIGIT_CODE_PATTERN.fullmatch(text.lstrip("0")) for text in get_strings(values)
        ):
            del samples[column]
            schema = _set_samples(_change_kind(schema, column, "text"), samples)
            if are_integers and column not in dict(schema.forms):
                schema = replace(schema, forms=(*schema.forms, (column, "whole")))
    return schema


def revise_for_numbers(schema: Schema, columns: Sequence[Any], texts: np.ndarray) -> Schema:
    """Add `texts` to the samples, and make numeric each text column that now has many numbers."""
    samples = _get_samples(schema)
    numeric_columns = []
    for slot, _ in get_converter(schema).tracked_texts:
        column = schema.text_columns[slot]
        sample = samples[column].add_values(filter(None, texts[:, slot].tolist()))
        samples[column] = sample
        are_codes = sample.has_many_numbers and _are_quoted_codes(sample, columns, column)
        if are_codes or not sample.may_become_numeric:
            del samples[column]
        elif sample.has_many_numbers:
            numeric_columns.append(column)
    for column in numeric_columns:
        schema = _change_kind(schema, column, "number")
    return _set_samples(schema, samples)


def _are_quoted_codes(sample: ValueSample, columns: Sequence[Any], column: int) -> bool:
    """Return whether `column` has strings of digits in a table whose other columns have real numbers."""
    has_digit_strings = any(map(str.isdecimal, get_strings(drop_missing(columns[column]))))
    return has_digit_strings and not sample.has_fractions and has_real_numbers(columns)


def _list_revisable_columns(schema: Schema) -> list[int]:
    """Return the numeric columns, apart from the time column and times of day."""
    clock_slots = {slot for _, slot in schema.times_of_day}
    return [
        column
        for slot, column in schema.slots["number"]
        if slot not in clock_slots and schema.names[column] != schema.time_column
    ]


def _find_words(schema: Schema, columns: Sequence[Any]) -> dict[int, list[str]]:
    """Return, for each revisable column that has any, the strings that are not numbers."""
    words_by_column = {}
    for column in _list_revisable_columns(schema):
        if is_numeric_array(columns[column]):
            continue
        _, convert = get_converter(schema).number_converters[schema.column_indices[schema.names[column]]]
        strings = (value for value in to_python_values(columns[column]) if isinstance(value, str))
        words = [text for text in strings if not _is_convertible(convert, text)]
        if words:
            words_by_column[column] = words
    return words_by_column


def _change_kind(schema: Schema, column: int, kind: Kind) -> Schema:
    """Give `column` the new `kind`, and a slot after all others unless it has one of that kind."""
    text_columns = schema.text_columns
    number_columns = schema.number_columns
    if kind == "text" and column not in text_columns:
        text_columns += (column,)
    if kind == "number" and column not in number_columns:
        number_columns += (column,)
    return replace(
        schema,
        kinds=(*schema.kinds[:column], kind, *schema.kinds[column + 1 :]),
        number_columns=number_columns,
        text_columns=text_columns,
        forms=tuple((index, form) for index, form in schema.forms if index != column or form == "category"),
        categories=tuple(
            (index, tuple(map(convert_to_text, values)) if index == column else values, is_ordered)
            for index, values, is_ordered in schema.categories
        ),
    )


def _get_samples(schema: Schema) -> dict[int, ValueSample]:
    return {column: ValueSample(numbers, words) for column, numbers, words in schema.value_samples}


def _set_samples(schema: Schema, samples: dict[int, ValueSample]) -> Schema:
    value_samples = tuple((column, sample.numbers, sample.words) for column, sample in samples.items())
    return schema if value_samples == schema.value_samples else replace(schema, value_samples=value_samples)


def _format_number(value: float, is_boolean: bool) -> str | None:
    return convert_to_text(bool(value) if is_boolean and value in (0, 1) else value)


def _is_convertible(convert: Callable[[Any], float], value: Any) -> bool:
    try:
        convert(value)
    except CONVERSION_ERRORS:
        return False
    return True


def _convert_or_nan(convert: Callable[[Any], float], value: Any) -> float:
    try:
        number = convert(value)
    except CONVERSION_ERRORS:
        return math.nan
    return number if math.isfinite(number) else math.nan
