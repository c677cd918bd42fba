"""Read Parquet files."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..blocks import Block, ReadContext, cast_cells, make_column_names, resize_record_batches
from ..errors import InputError
from .json_rows import flatten_rows

READ_BUFFER_BYTES = 2**16
"""For each column. Without a buffer, Arrow reads a whole row group at once."""


def read_parquet(file: IO[bytes], context: ReadContext) -> Iterator[Block]:
    from pyarrow.parquet import ParquetFile

    pa.array(pd.array([], "period[D]"))  # Makes pandas register its extension types with Arrow.
    try:
        # In nanoseconds, an INT96 timestamp after the year 2262 would overflow.
        parquet = ParquetFile(
            file, pre_buffer=False, buffer_size=READ_BUFFER_BYTES, coerce_int96_timestamp_unit="us"
        )
        stored_names = [field.name for field in parquet.schema_arrow if not _is_pandas_row_number(field)]
        names = make_column_names(stored_names, "the file")
        block_size = context.compute_block_size(len(names))
        batches = parquet.iter_batches(block_size, columns=stored_names, use_threads=False)
        row_count = 0
        # Arrow ends a batch early where a row group has its own dictionary.
        for batch in resize_record_batches(batches, block_size):
            columns: dict[str, pa.Array] = {}
            for name, column in zip(names, batch.columns, strict=True):
                columns.update(_simplify_column(name, column))
            yield Block(columns, row_count + 1 + np.arange(len(batch)), "typed", frozenset(names))
            row_count += len(batch)
    except pa.ArrowException as error:
        raise InputError(f"cannot be read as Parquet: {error}") from error


def _is_pandas_row_number(field: pa.Field) -> bool:
    return field.type == "int64" and "__index_level_" in field.name


def _simplify_column(name: str, column: pa.Array) -> Iterable[tuple[str, pa.Array]]:
    """Convert `column` to one or more named columns of numbers, booleans, timestamps or strings."""
    column = _unwrap_column(column)
    dtype = column.type
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        column = column.cast(pa.timestamp("us", getattr(dtype, "tz", None)), safe=False)
    elif pa.types.is_decimal(dtype) and dtype.scale == 0:
        column = _cast_whole_decimals(column)
    elif pa.types.is_floating(dtype) or pa.types.is_decimal(dtype):
        column = cast_cells(column, pa.float64())
    elif pa.types.is_duration(dtype):
        column = pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    elif pa.types.is_string(dtype) or pa.types.is_large_string(dtype):
        column = column.cast(pa.string())
    elif _is_vector_column(column):
        matrix = column.flatten().to_numpy(zero_copy_only=False).astype(float).reshape(len(column), -1)
        return [(f"{name}.{index}", pa.array(values)) for index, values in enumerate(matrix.T)]
    elif not (pa.types.is_integer(dtype) or pa.types.is_boolean(dtype)):
        return flatten_rows([{name: value} for value in column.to_pylist()])
    return [(name, column)]


def _unwrap_column(column: pa.Array) -> pa.Array:
    """Convert a dictionary or an extension type to a plain Arrow type."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if not isinstance(column.type, pa.BaseExtensionType):
        return column
    if column.type.extension_name == "pandas.period":
        return pa.array(column.to_pandas().dt.start_time)
    if column.type.extension_name == "arrow.uuid":
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    if "tensor" in column.type.extension_name:
        return column.storage
    return pa.array(column.to_pandas().map(str, na_action="ignore").astype(object), from_pandas=True)


def _cast_whole_decimals(column: pa.Array) -> pa.Array:
    """Keep every digit, since databases export ids as DECIMAL(38,0)."""
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.int64())
    return column.cast(pa.string())


def _is_vector_column(column: pa.Array) -> bool:
    """Return whether every row is a list of floats of the same length."""
    item_type = getattr(column.type, "value_type", pa.null())
    if not pa.types.is_floating(item_type) or column.null_count:
        return False
    lengths = pc.list_value_length(column).unique().to_pylist()
    return len(lengths) == 1 and lengths[0] > 0
