"""Match the columns of a later batch to those of the schema."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np
from pandas.arrays import DatetimeArray, PeriodArray

from ..errors import ColumnMismatchError
from .cells import MAX_COLUMNS, Cells, ColumnArrays, Names, split_into_columns
from .dtypes import get_index_levels, infer_forms
from .schema import Schema
from .schema_inference import append_columns

MAX_NEW_COLUMNS = 100
"""Columns that one batch may add."""
MAX_LISTED_NAMES = 8

NewColumns = Literal["refuse", "ignore", "add"]


def align_columns(
    X: Any, names: Names | None, cells: Cells, schema: Schema, new_columns: NewColumns
) -> tuple[Cells, Schema]:
    """Return the `cells` of `X` in the schema's order, and the schema with any added columns."""
    matches_by_position = names is None or schema.library == "numpy" or (schema.flat and len(names) == 1)
    if names is None or matches_by_position:
        return _align_by_position(cells, schema), schema
    if len(names) == len(schema.names) and schema.column_indices.keys() == set(names):
        return _reorder_cells(cells, names, schema.names), schema

    check_unique_names(names)
    columns = _find_index_columns(X, names, schema) | dict(zip(names, split_into_columns(cells), strict=True))
    new_names = [name for name in names if name not in schema.column_indices]
    accepts_new_columns = new_columns != "refuse" and not schema.flat and bool(columns)
    if new_names and accepts_new_columns and isinstance(X, list | tuple):
        _check_no_renamed_keys(X, new_names, schema.table_names)

    # A new column beside an absent one is probably a rename.
    optional_count = schema.added_column_count if accepts_new_columns and not new_names else 0
    required_names = schema.table_names[: len(schema.table_names) - optional_count]
    absent_names = [name for name in required_names if name not in columns]
    if absent_names or (new_names and not accepts_new_columns):
        raise _make_mismatch_error(absent_names, new_names)
    if len(new_names) > MAX_NEW_COLUMNS or len(names) > MAX_COLUMNS:
        raise ColumnMismatchError(
            f"X has {len(new_names):,} new columns, such as {new_names[0]!r}. A batch may add "
            f"{MAX_NEW_COLUMNS}, up to {MAX_COLUMNS:,} in all.",
            column=new_names[0],
        )

    missing_values = (None,) * len(cells)
    aligned = [columns.get(name, missing_values) for name in schema.names]
    if new_names and new_columns == "add":
        forms = dict(zip(names, infer_forms(X, split_into_columns(cells)), strict=True))
        aligned += [columns[name] for name in new_names]
        schema = append_columns(schema, new_names, [forms[name] for name in new_names], aligned)
    return ColumnArrays(aligned), schema


def check_unique_names(names: Names) -> None:
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    if duplicates:
        message = f"X has duplicate columns: {_format_names(duplicates)}. Give each column its own name."
        raise ColumnMismatchError(message, column=duplicates[0])


def _find_index_columns(X: Any, names: Names, schema: Schema) -> dict[Hashable, Any]:
    """Return the index levels of `X` that stand for columns of `schema`, by the columns' names."""
    levels = get_index_levels(X, names)
    columns = {name: levels.pop(name) for name in list(levels) if name in schema.column_indices}
    # The index of future rows often comes from `pd.date_range`, and so has lost its name.
    time_levels = (level for level in levels.values() if isinstance(level, DatetimeArray | PeriodArray))
    index_names = (schema.names[column] for column in schema.index_columns if schema.kinds[column] == "time")
    absent_names = [name for name in index_names if name not in columns and name not in names]
    return columns | dict(zip(absent_names, time_levels, strict=False))


def _align_by_position(cells: Cells, schema: Schema) -> Cells:
    column_count = len(cells.columns if isinstance(cells, ColumnArrays) else cells[0])
    if column_count == len(schema.names):
        return cells
    if column_count != len(schema.table_names):
        raise ColumnMismatchError(
            f"X has {column_count} features, but SAILAutoPipeline is expecting {len(schema.table_names)} "
            "features as input: every batch needs the columns of the first."
        )
    missing_values = (None,) * len(cells)
    return ColumnArrays([*[missing_values] * len(schema.index_columns), *split_into_columns(cells)])


def _reorder_cells(cells: Cells, names: Names, expected_names: Names) -> Cells:
    indices_by_name = {name: index for index, name in enumerate(names)}
    order = [indices_by_name[name] for name in expected_names]
    if isinstance(cells, ColumnArrays):
        return ColumnArrays([cells.columns[index] for index in order])
    if isinstance(cells, np.ndarray):
        return cells[:, order]
    return [[row[index] for index in order] for row in cells]


def _check_no_renamed_keys(rows: Sequence[Any], new_names: list[Hashable], known_names: Names) -> None:
    """Among dicts, a rename shows as a known key that every row with some new key lacks."""
    for new_name in new_names[: MAX_NEW_COLUMNS + 1]:
        indices = [index for index, row in enumerate(rows) if new_name in row]
        absent_names = [name for name in known_names if not any(name in rows[index] for index in indices)]
        if absent_names:
            raise ColumnMismatchError(
                f"Row {indices[0]} of X is missing the columns {_format_names(absent_names)} and has the "
                f"unknown columns {_format_names(new_names)}, which is probably a rename. If not, give the "
                "missing values as None.",
                row=indices[0],
                column=absent_names[0],
            )


def _make_mismatch_error(absent_names: list[Hashable], unknown_names: list[Hashable]) -> ColumnMismatchError:
    problems = []
    if absent_names:
        problems.append(f"is missing the columns {_format_names(absent_names)}")
    if unknown_names:
        problems.append(f"has the unknown columns {_format_names(unknown_names)}")
    return ColumnMismatchError(
        f"X {' and '.join(problems)}. Every batch needs the columns of the first; "
        "a missing value is None or NaN.",
        column=(absent_names or unknown_names)[0],
    )


def _format_names(names: list[Hashable]) -> str:
    listed = ", ".join(map(repr, names[:MAX_LISTED_NAMES]))
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed
