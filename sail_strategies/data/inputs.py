"""Read the user's X as a batch, and keep the stream's schema up to date."""

import datetime as dt
import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.arrays import DatetimeArray

from ..errors import InvalidDataError
from .alignment import NewColumns, align_columns, check_unique_names
from .batch import NO_LABELS, Batch
from .categories import append_categories, find_new_categories, set_categories
from .cells import MAX_COLUMNS, Cells, ColumnArrays, Names, extract_cells, split_into_columns
from .conversion import Arrays, convert_timestamps, convert_values, get_converter
from .dtypes import get_declared_categories, get_form, get_index_levels, infer_forms
from .revision import (
    mask_words,
    revise_for_long_integers,
    revise_for_numbers,
    revise_for_words,
)
from .schema import Form, Schema
from .schema_inference import create_schema, get_strings, type_empty_columns, warn_of_unparsed_times
from .utc_offsets import record_offset_changes
from .values.dates import SECONDS_PER_DAY, infer_date_order
from .values.numbers import MAX_EXACT_INTEGER
from .values.timestamps import TimeParser

TypeChanges = Literal["refuse", "ignore", "revise"]

MAX_PYTHON_CELLS = 50
"""Python checks a row of up to so many numbers faster than NumPy does."""


def read_inputs(
    X: Any,
    schema: Schema | None,
    new_columns: NewColumns = "refuse",
    *,
    type_changes: TypeChanges = "refuse",
    time_column: Hashable | None = None,
    use_index: bool = False,
) -> Batch | None:
    """Read `X` as rows without labels.

    Parameters
    ----------
    X : table
        A frame, an array, a dict, a list of dicts or rows, or one column of text.
    schema : Schema or None
        The stream's schema. None infers it from `X`.
    new_columns : {"refuse", "ignore", "add"}, default="refuse"
        What happens to a column that `schema` lacks.
    type_changes : {"refuse", "ignore", "revise"}, default="refuse"
        What happens if the values contradict a column's kind. "revise" changes the kind between numbers
        and text. "ignore" keeps it, and reads as missing each word that "revise" would accept.
    time_column : hashable, optional
        The column that the user has declared to hold times.
    use_index : bool, default=False
        Whether the index levels of a first batch that have a name or hold times become columns.

    Returns
    -------
    Batch or None
        None if `X` has no rows. The batch's schema is a new object if `X` has changed it.
    """
    names, cells, library = extract_cells(X, schema)
    if not len(cells):
        return None
    given_schema = schema
    if schema is None:
        cells, schema = _infer_first_schema(X, names, cells, library, use_index, time_column)
        if type_changes != "refuse" and time_column is None and not schema.flat:
            warn_of_unparsed_times(schema, split_into_columns(cells))
    elif names != schema.names:
        cells, schema = align_columns(X, names, cells, schema, new_columns)
    if schema.slots["empty"]:
        schema = type_empty_columns(schema, split_into_columns(cells), time_column)

    converter = get_converter(schema)
    try:
        numbers, texts = converter.convert_cells(cells)
    except InvalidDataError:
        if type_changes == "refuse":
            raise
        if type_changes == "revise":
            schema = revise_for_words(schema, split_into_columns(cells))
        else:
            cells = ColumnArrays(mask_words(schema, split_into_columns(cells)))
        converter = get_converter(schema)
        numbers, texts = converter.convert_cells(cells)

    if converter.tracked_texts and type_changes == "revise" and converter.has_new_tracked_values(texts):
        schema, (numbers, texts) = _follow_text_columns(schema, cells, (numbers, texts))
    if _has_huge_numbers(numbers):
        if type_changes == "revise" and given_schema is not None:
            schema, (numbers, texts) = _follow_long_integers(X, schema, (numbers, texts))
        numbers[np.isinf(numbers)] = np.nan
    if converter.offset_slots:
        schema = record_offset_changes(schema, cells, numbers)
    for date_slot, clock_slot in schema.times_of_day:
        is_midnight = schema.to_local_seconds(date_slot, numbers[:, date_slot]) % SECONDS_PER_DAY == 0
        numbers[:, date_slot] += np.where(is_midnight, np.fmax(numbers[:, clock_slot], 0), 0)
    if schema.categories:
        new_categories = find_new_categories(schema, numbers, texts)
        if new_categories:
            schema = append_categories(schema, new_categories, get_declared_categories(X, names or ()))
    return Batch(schema, numbers, texts, NO_LABELS)


def to_epoch_seconds(times: Any) -> np.ndarray:
    """Convert a column of `times` in any form to seconds since 1970. A time without a zone counts as UTC."""
    column = pd.Series(times).array
    if isinstance(column, DatetimeArray):
        return convert_timestamps(column, as_instants=True)
    parser = TimeParser("time", infer_date_order("time", get_strings(column)), zone=dt.UTC)
    return np.array(convert_values(column, parser.to_seconds, "time", "timestamps"))


def _infer_first_schema(
    X: Any, names: Names | None, cells: Cells, library: str, use_index: bool, time_column: Hashable | None
) -> tuple[Cells, Schema]:
    """Return the cells and the schema of a first batch."""
    columns = split_into_columns(cells)
    names = names or tuple(range(len(columns)))
    levels = get_index_levels(X, names) if use_index else {}
    if not 0 < len(levels) + len(columns) <= MAX_COLUMNS:
        raise InvalidDataError(
            f"X has {len(columns)} feature(s) (shape={(len(X), len(columns))}) while a minimum of 1 is "
            f"required, and the limit is {MAX_COLUMNS:,}."
        )
    if library == "flat":
        return cells, Schema(names, ("text",), (), (0,), "pandas", flat=True)
    check_unique_names(names)

    forms: list[Form | None] = [get_form(level.dtype) for level in levels.values()]
    forms += [None] * len(columns) if library == "numpy" else infer_forms(X, columns)
    if levels:
        columns = [*levels.values(), *columns]
        cells = ColumnArrays(columns)
    schema = create_schema((*levels, *names), forms, columns, library, time_column)
    schema = replace(schema, index_columns=tuple(range(len(levels))))
    return cells, set_categories(schema, get_declared_categories(X, names))


def _has_huge_numbers(numbers: np.ndarray) -> bool:
    """Return whether any of `numbers` is infinite, or too large to be an exact integer."""
    if numbers.size <= MAX_PYTHON_CELLS and math.hypot(*numbers.ravel().tolist()) < MAX_EXACT_INTEGER:
        return False
    return bool(np.count_nonzero(np.abs(numbers) >= MAX_EXACT_INTEGER))


def _follow_text_columns(schema: Schema, cells: Cells, arrays: Arrays) -> tuple[Schema, Arrays]:
    """Record new values of the text columns that may become numeric, and convert again if one has."""
    _, texts = arrays
    revised_schema = revise_for_numbers(schema, split_into_columns(cells), texts)
    if revised_schema.kinds == schema.kinds:
        return revised_schema, arrays
    return revised_schema, get_converter(revised_schema).convert_cells(cells)


def _follow_long_integers(X: Any, schema: Schema, arrays: Arrays) -> tuple[Schema, Arrays]:
    """Read `X` again without converting it to floats, and make text of the columns that have long ids."""
    names, cells, _ = extract_cells(X, None)
    cells, _ = align_columns(X, names, cells, schema, "ignore")
    revised_schema = revise_for_long_integers(schema, split_into_columns(cells))
    if revised_schema is schema:
        return schema, arrays
    return revised_schema, get_converter(revised_schema).convert_cells(cells)
