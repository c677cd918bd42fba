"""Convert a batch to the forms that users' pipelines take: a table for scikit-learn, and dicts for river."""

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from types import NoneType
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .batch import Batch
from .conversion import CACHED_SCHEMAS
from .schema import Form, Schema
from .values import is_missing
from .values.time_units import encode_times

Row = dict[Hashable, Any]


class DictLayout(NamedTuple):
    """How the rows of one schema become dicts."""

    cell_indices: np.ndarray
    """For each of `view_names`, its index among the numbers followed by the texts."""
    time_slots: list[tuple[int, int]]
    """The slot and the column of each column of times."""
    forms: dict[Hashable, Form]


def convert_to_table(rows: Batch) -> Any:
    """Return `rows` as an array or a frame, like the stream's first batch. Estimators may write to it."""
    schema = rows.schema
    if schema.all_numbers and schema.library == "numpy":
        return rows.numbers.copy()
    if _shows_all_numbers(schema) and schema.library == "pandas" and not schema.forms:
        return pd.DataFrame(rows.numbers.copy(), columns=schema.index, copy=False)

    columns = _get_columns(rows)
    forms = _get_forms(schema)
    columns |= {name: _restore_dtype(columns[name], form) for name, form in forms.items()}
    if schema.library == "numpy":
        is_numeric = all(values.dtype.kind in "fiu" for values in columns.values())
        return pd.DataFrame(columns).to_numpy(float if is_numeric else object, copy=True)
    category_names = [name for name, form in forms.items() if form == "category"]
    categoricals = {
        schema.names[column]: _build_categorical(
            columns[schema.names[column]], schema.category_codes[column], is_ordered
        )
        for column, _, is_ordered in schema.categories
        if schema.names[column] in columns
    }
    if schema.library == "pandas":
        undeclared = {
            name: pd.Categorical(columns[name]) for name in category_names if name not in categoricals
        }
        return pd.DataFrame(columns | categoricals | undeclared)

    lists = {
        str(name): values.tolist() if values.dtype == object else values for name, values in columns.items()
    }
    frame = nw.from_dict(lists, backend=schema.library)  # type: ignore[arg-type]
    for name in category_names:
        dtype = nw.Enum(map(str, categoricals[name].categories)) if name in categoricals else nw.Categorical()
        frame = frame.with_columns(nw.col(str(name)).cast(nw.String).cast(dtype))
    return frame.to_native()


def convert_to_dicts(rows: Batch) -> tuple[list[Row], bool]:
    """Return a dict for each of `rows`, with None for a missing value, and whether any value is missing."""
    schema = rows.schema
    if _shows_all_numbers(schema):
        dicts, has_missing = convert_numbers_to_dicts(rows.numbers, schema.names)
    else:
        dicts, has_missing = _convert_mixed_to_dicts(rows)
    if schema.forms:
        for name, form in _get_dict_layout(schema).forms.items():
            _restore_python_type(dicts, name, form)
    return dicts, has_missing


def convert_numbers_to_dicts(numbers: np.ndarray, names: Sequence[Hashable]) -> tuple[list[Row], bool]:
    """Return a dict with the keys `names` for each row of `numbers`, and whether any value is missing."""
    rows = numbers.tolist()
    # The sum is a cheap first test. Infinite values of both signs also make it NaN.
    has_missing = math.isnan(sum(map(sum, rows))) and bool(np.isnan(numbers).any())
    if has_missing:
        rows = _replace_by_none(numbers, np.isnan(numbers)).tolist()
    return _zip_dicts(names, rows), has_missing


def _get_columns(rows: Batch) -> dict[Hashable, np.ndarray]:
    """Return each column of `view_names`. Times are wall-clock times, or the numbers they came as."""
    schema = rows.schema
    units = dict(schema.units)
    columns: dict[int, np.ndarray] = {}
    for kind, slots in schema.slots.items():
        for slot, column in slots:
            values = (rows.texts if kind == "text" else rows.numbers)[:, slot]
            if column in units or kind == "time":
                values = _convert_times(schema, values, slot, column)
            columns[column] = values
    return {name: columns[column] for column, name in enumerate(schema.view_names, len(schema.index_columns))}


def _convert_times(schema: Schema, seconds: np.ndarray, slot: int, column: int) -> np.ndarray:
    """Convert the `seconds` of one column to the numbers that they came as, or else to wall-clock times."""
    unit = dict(schema.units).get(column)
    if unit is not None:
        return encode_times(seconds, unit)
    return np.round(schema.to_local_seconds(slot, seconds) * 1e6).astype("datetime64[us]")


def _get_forms(schema: Schema) -> dict[Hashable, Form]:
    start = len(schema.index_columns)
    stop = start + len(schema.view_names)
    return {schema.names[column]: form for column, form in schema.forms if start <= column < stop}


def _shows_all_numbers(schema: Schema) -> bool:
    """Return whether the view is exactly `Batch.numbers`."""
    return schema.all_numbers and len(schema.view_names) == len(schema.names)


def _restore_dtype(values: np.ndarray, form: Form) -> np.ndarray:
    """Convert `values` back to integers or booleans, unless one of them is missing or is not such a value."""
    if values.dtype == object and form == "whole":  # Long ids are stored as text.
        with suppress(ValueError):
            return np.array([np.nan if text is None else int(text) for text in values.tolist()])
    if values.dtype != float:
        return values
    with np.errstate(invalid="ignore"):
        converted = values.astype(bool if form == "boolean" else np.int64)
    return converted if (converted == values).all() else values


def _restore_python_type(dicts: list[Row], name: Hashable, form: Form) -> None:
    convert = bool if form == "boolean" else int
    for row in dicts:
        value = row[name]
        if type(value) is float:
            if value == convert(value):
                row[name] = convert(value)
        elif form == "whole" and type(value) is str and value.removeprefix("-").isdecimal():
            row[name] = int(value)


def _build_categorical(values: np.ndarray, known_codes: dict[Any, int], is_ordered: bool) -> pd.Categorical:
    """A category beyond the schema's limit follows those that it has."""
    codes = dict(known_codes)
    row_codes = [
        -1 if is_missing(value) else codes.setdefault(value, len(codes)) for value in values.tolist()
    ]
    return pd.Categorical.from_codes(row_codes, list(codes), is_ordered)


def _convert_mixed_to_dicts(rows: Batch) -> tuple[list[Row], bool]:
    """As `convert_to_dicts`, for rows with text or times. Each cell is taken from the slot that holds it."""
    layout = _get_dict_layout(rows.schema)
    cells = np.concatenate([rows.numbers, rows.texts], axis=1, dtype=object)
    missing_mask = np.isnan(rows.numbers)
    if np.count_nonzero(missing_mask):
        cells[:, : rows.numbers.shape[1]][missing_mask] = None
    for slot, column in layout.time_slots:
        values = _convert_times(rows.schema, rows.numbers[:, slot], slot, column)
        cells[:, slot] = _replace_by_none(values, pd.isna(values))
    row_cells = cells.take(layout.cell_indices, axis=1).tolist()
    has_missing = NoneType in map(type, chain.from_iterable(row_cells))
    return _zip_dicts(rows.schema.view_names, row_cells), has_missing


@lru_cache(maxsize=CACHED_SCHEMAS)
def _get_dict_layout(schema: Schema) -> DictLayout:
    cell_indices = {}
    time_slots = []
    units = dict(schema.units)
    for kind, slots in schema.slots.items():
        for slot, column in slots:
            cell_indices[column] = len(schema.number_columns) + slot if kind == "text" else slot
            if kind == "time" or (kind != "text" and column in units):
                time_slots.append((slot, column))
    first_column = len(schema.index_columns)
    view_columns = range(first_column, first_column + len(schema.view_names))
    return DictLayout(
        np.array([cell_indices[column] for column in view_columns], int),
        time_slots,
        _get_forms(schema),
    )


def _replace_by_none(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    objects = values.astype(object)
    objects[mask] = None
    return objects


def _zip_dicts(names: Sequence[Hashable], rows: Iterable[Sequence[Any]]) -> list[Row]:
    return list(map(dict, map(zip, repeat(names), rows)))
