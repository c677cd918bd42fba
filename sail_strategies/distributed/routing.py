"""Assigns rows to partitions by a stable hash of their key, and splits and joins the arrays of a call."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.cells import extract_cells, split_into_columns
from ..data.schema import Schema
from ..data.targets import as_column, check_length
from ..data.values import convert_to_text
from ..data.views import convert_to_table
from ..errors import ColumnMismatchError
from ..features.entities import EntityKey
from ..naming import format_suggestion

RowIndices = dict[int, np.ndarray]
"""For each partition that has rows of a call, the ascending indices of those rows."""

MAX_CACHED_HASHES = 200_000
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""An odd constant that combines the hashes of a key's columns. Saved models depend on its value."""


def compute_partitions(frame: pd.DataFrame, key: EntityKey, partition_count: int) -> np.ndarray:
    """Return each row's partition. It depends only on the row's values in the columns `key`."""
    hashes = np.zeros(len(frame), np.uint64)
    for name in key:
        codes, values = pd.factorize(_get_column(frame, name), use_na_sentinel=False)
        value_hashes = np.fromiter(map(_hash_value, values.tolist()), np.uint64, len(values))
        hashes = hashes * HASH_MULTIPLIER + value_hashes[codes]
    return (hashes % np.uint64(partition_count)).astype(np.int32)


def group_rows(partitions: np.ndarray) -> RowIndices:
    """Group the row indices by their entry in `partitions`."""
    order = np.argsort(partitions, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(partitions))[:-1])
    return {partition: indices for partition, indices in enumerate(groups) if len(indices)}


def join_rows(parts: dict[int, np.ndarray], row_indices: RowIndices) -> np.ndarray:
    """Join the partitions' results, in the order of the call's rows."""
    values = np.concatenate([parts[partition] for partition in row_indices])
    joined = np.empty_like(values)
    joined[np.concatenate(list(row_indices.values()))] = values
    return joined


def take_rows(values: Any, indices: np.ndarray) -> Any:
    """Return the rows `indices` of a frame, a series or an array. None stays None."""
    return None if values is None else values.take(indices, axis=0)


def read_frame(X: Any, schema: Schema | None) -> pd.DataFrame:
    """Convert any X that a model accepts to a pandas frame. An array gets the column names of `schema`."""
    if isinstance(X, pd.DataFrame):
        return X
    table = nw.from_native(X, pass_through=True)
    if isinstance(table, nw.DataFrame):
        return table.to_pandas()
    names, cells, _ = extract_cells(X, None)
    columns = split_into_columns(cells)
    if names is None:
        has_schema_width = schema is not None and len(schema.table_names) == len(columns)
        names = schema.table_names if schema and has_schema_width else tuple(range(len(columns)))
    return pd.DataFrame(dict(zip(names, columns, strict=False)))


def convert_to_frame(rows: Batch) -> pd.DataFrame:
    """Return the inputs of `rows` as a frame, in which the levels of the user's index are columns too."""
    return convert_to_table(replace(rows, schema=replace(rows.schema, index_columns=())))


def read_column(values: Any, row_count: int, name: str) -> pd.Series | np.ndarray:
    """Return the parameter `name` as a series or an array of `row_count` values."""
    if isinstance(values, pd.Series) or (type(values) is np.ndarray and values.ndim == 1):
        check_length(values, row_count, name)  # type: ignore[arg-type]
        return values
    return to_object_array(as_column(values, row_count, name))


def to_object_array(values: Sequence[Any]) -> np.ndarray:
    """Return a 1-D array, also if `values` are tuples."""
    return np.fromiter(values, object, len(values))


def _get_column(frame: pd.DataFrame, name: Hashable) -> pd.Series | pd.Index:
    if name in frame.columns:
        return frame[name]
    if name in frame.index.names:
        return frame.index.get_level_values(name)
    suggestion = format_suggestion(str(name), map(str, frame.columns))
    raise ColumnMismatchError(
        f"partition_by names the column {name!r}, which X does not have.{suggestion}", column=name
    )


@lru_cache(maxsize=MAX_CACHED_HASHES, typed=True)
def _hash_value(value: Hashable) -> int:
    """Hash a key's value. A model reads 7, "7" and "007" as one id, so they get one hash."""
    canonical_text = convert_to_text(value) or ""
    if canonical_text.isdecimal():
        canonical_text = canonical_text.lstrip("0") or "0"
    return int.from_bytes(blake2b(canonical_text.encode(errors="replace"), digest_size=8).digest(), "big")
