"""Extract the column names and the cells from any type of table that users pass."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import get_polars
from pandas.arrays import ArrowExtensionArray
from scipy import sparse

from ..errors import InvalidDataError
from .schema import Schema
from .values import is_missing

MAX_COLUMNS = 100_000
MAX_SMALL_BATCH_ROWS = 8
"""Up to so many rows are converted faster by row than by column."""
MAX_SPARSE_CELLS = 10_000_000
MAX_CELLS_PER_VALUE = 100
"""Dicts are refused if their table would exceed `MAX_SPARSE_CELLS`, and be sparser than this."""
SCALAR_TYPES = frozenset({float, int, str, bool, type(None)})
COMPLEX_DATA_MESSAGE = "Complex data not supported: X must hold real numbers."


@dataclass(slots=True)
class ColumnArrays:
    """The columns of a frame, which would be slow to convert to one type."""

    columns: list[Any]

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0


class RowIdName(str):
    """The name of an index that only identifies rows, as that of `read_batches` does. It is not an input."""


Names = tuple[Hashable, ...]
Cells = np.ndarray | list[Any] | ColumnArrays
"""A two-dimensional array, a list of rows, or columns."""


def extract_cells(X: Any, schema: Schema | None) -> tuple[Names | None, Cells, str]:
    """Return the column names of `X` (None for an array), its cells, and its library.

    The library is "flat" for one column of text. Given a `schema` of numbers, integers may become floats.
    """
    if type(X) is dict and SCALAR_TYPES.issuperset(map(type, X.values())):
        return tuple(X), [tuple(X.values())], "pandas"
    if isinstance(X, (list, tuple)):
        if not X or not isinstance(X[0], (dict, Mapping)):
            return _extract_from_array(np.array(X, dtype=object), schema)
        if len(X) == 1:
            return tuple(X[0]), [tuple(X[0].values())], "pandas"
        return *_extract_from_dicts(X, schema.names if schema else None), "pandas"
    if isinstance(X, np.ndarray):
        return _extract_from_array(X, schema)
    if isinstance(X, Mapping) and not sparse.issparse(X):
        if not any(map(pd.api.types.is_list_like, X.values())):
            return tuple(X), [tuple(X.values())], "pandas"
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame):
        return *_extract_from_pandas(X, schema), "pandas"
    polars = get_polars()
    if polars and isinstance(X, polars.DataFrame):  # Wrapping it in narwhals costs more than reading a row.
        return tuple(X.columns), _extract_from_polars(X, schema), "polars"
    return _extract_from_other(X, schema)


def split_into_columns(cells: Cells) -> Sequence[Any]:
    """Return an array or a tuple for each column of `cells`."""
    if isinstance(cells, ColumnArrays):
        return cells.columns
    return list(cells.T) if isinstance(cells, np.ndarray) else list(zip(*cells, strict=True))


def to_python_values(column: Any) -> Sequence[Any]:
    """Convert `column` to Python objects. pandas would convert those of an Arrow array one by one."""
    if isinstance(column, ArrowExtensionArray):
        return column.__arrow_array__().to_pylist()
    return column if type(column) is tuple else column.tolist()


def is_numeric_array(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "fiub"


def check_density(rows: Sequence[Mapping[Any, Any]], key_count: int) -> None:
    """Refuse `rows` whose `key_count` distinct keys would make a huge, mostly empty table."""
    cell_count = len(rows) * key_count
    if cell_count > MAX_SPARSE_CELLS and cell_count > MAX_CELLS_PER_VALUE * sum(map(len, rows)):
        raise InvalidDataError(
            f"{len(rows):,} rows have {key_count:,} different keys, which make {cell_count:,} mostly empty "
            f"cells; the limit is {MAX_SPARSE_CELLS:,}. If the keys are ids or words, make them the values "
            "of one column."
        )


def _extract_from_dicts(
    rows: Sequence[Mapping[Any, Any]], expected_names: Names | None
) -> tuple[Names, Cells]:
    if expected_names and len(expected_names) > 1 and max(map(len, rows)) == len(expected_names):
        try:
            return expected_names, list(map(itemgetter(*expected_names), rows))
        except KeyError:
            pass  # A key that some rows lack is a missing value in those rows.
    names = tuple({name: None for row in rows for name in row})
    check_density(rows, len(names))
    return names, [tuple(map(row.get, names)) for row in rows]


def _extract_from_pandas(X: pd.DataFrame, schema: Schema | None) -> tuple[Names, Cells]:
    """The public accessors of a frame's columns cost ten times as much as converting a few rows."""
    names = tuple(to_python_values(X.columns.values if type(X.columns) is pd.Index else X.columns))
    is_small = len(X) <= MAX_SMALL_BATCH_ROWS
    if not names or (schema and schema.all_numbers and (X._mgr.is_single_block or not is_small)):
        return names, _to_numbers_or_objects(X.to_numpy())
    columns = list(X._iter_column_arrays())
    if is_small and schema:
        return names, list(zip(*map(to_python_values, columns), strict=True))
    return names, ColumnArrays(columns)


def _extract_from_polars(X: Any, schema: Schema | None) -> Cells:
    if len(X) <= MAX_SMALL_BATCH_ROWS or not all(dtype.is_numeric() for dtype in X.dtypes):
        return X.rows()
    if schema and schema.all_numbers:
        return X.to_numpy(order="c")
    # Integers with missing values would become floats, which round long ids.
    return ColumnArrays([tuple(column) if column.has_nulls() else column.to_numpy() for column in X])


def _extract_from_array(X: np.ndarray, schema: Schema | None) -> tuple[Names | None, Cells, str]:
    if X.dtype.names:
        return *_extract_from_pandas(pd.DataFrame(X), schema), "pandas"
    if X.shape == (0,):
        return None, [], "numpy"
    if X.ndim == 1 and _is_text_column(X.tolist(), schema):
        return None if schema else ("text",), list(zip(X.tolist())), "flat"
    if X.ndim != 2:
        raise InvalidDataError(
            f"X must be a table of rows of equal length; got shape {X.shape}. Reshape your data: "
            "X.reshape(1, -1) for one row, X.reshape(-1, 1) for one column."
        )
    cells = _to_numbers_or_objects(np.asarray(X))
    if isinstance(X, np.ma.MaskedArray):
        cells = np.where(np.ma.getmaskarray(X), np.nan, cells)
    return None, cells, "numpy"


def _extract_from_other(X: Any, schema: Schema | None) -> tuple[Names | None, Cells, str]:
    """Read any frame or series that narwhals supports, or any object that NumPy can convert."""
    if sparse.issparse(X):
        raise TypeError("X is a sparse matrix, and sparse input is not supported. Pass X.toarray().")
    wrapped = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.DataFrame):
        return tuple(wrapped.columns), wrapped.rows(), wrapped.implementation.value
    if isinstance(wrapped, nw.Series):
        values = wrapped.to_list()
        if not _is_text_column(values, schema):
            raise InvalidDataError(
                "X is a Series, but not one of text. df.iloc[[i]] is one row, and df[[name]] one column."
            )
        return None if schema else (wrapped.name or "text",), list(zip(values)), "flat"
    if hasattr(X, "__array__"):
        return _extract_from_array(np.asarray(X), schema)
    raise TypeError(f"X must be an array, a data frame or a list of dicts; got {type(X).__name__}.")


def _is_text_column(values: list[Any], schema: Schema | None) -> bool:
    if schema and schema.flat:
        return not any(map(pd.api.types.is_list_like, values))
    return all(
        isinstance(value, str | bytes) or (pd.api.types.is_scalar(value) and is_missing(value))
        for value in values
    )


def _to_numbers_or_objects(cells: np.ndarray) -> np.ndarray:
    """Keep an array of real numbers, and convert any other to Python objects."""
    if cells.dtype.kind in "fiubO":
        return cells
    if cells.dtype.kind == "c":
        raise InvalidDataError(COMPLEX_DATA_MESSAGE)
    if cells.dtype.kind in "Mm":  # Python has no object for nanoseconds.
        cells = cells.astype(f"{cells.dtype.kind}8[us]")
    return cells.astype(object)
