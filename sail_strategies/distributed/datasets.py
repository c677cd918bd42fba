"""Splits a Ray dataset or a Parquet directory into one shard for each partition, inside the cluster."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.inputs import read_inputs
from ..errors import ColumnMismatchError
from ..features.entities import EntityKey
from ..naming import format_suggestion
from .layout import SAMPLE_ROWS, StreamLayout
from .routing import compute_partitions

PARQUET_EXTENSIONS = ("parquet", "pq")
SHARD_COLUMN = "__sail_shard__"
TIME_COLUMN = "__sail_time__"
ROW_COLUMN = "__sail_row__"
SORT_COLUMNS = [SHARD_COLUMN, TIME_COLUMN, ROW_COLUMN]
POSITION_COLUMN = "__sail_position__"
"""Each row's index in the stream, which is the dataset in time order. Only a chunk's shards have it."""
UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
"""The column in which pandas saves an index without a name. It is no input."""
TRAINING_BATCH_ROWS = 250_000
"""The rows of its shard that an actor holds and trains on at a time."""
MAX_BLOCK_BYTES = 32 * 2**20
"""A sort needs several times a block's size, in each worker and in the object store."""


@dataclass(frozen=True)
class ChunkRows:
    """One partition's rows in one chunk, with the index of each in the source and in the stream."""

    frame: pd.DataFrame
    source_indices: np.ndarray
    positions: np.ndarray

    def compute_checksum(self) -> int:
        """Return a hash of the values and of both indices."""
        indices = pd.MultiIndex.from_arrays([self.source_indices, self.positions])
        object_columns = self.frame.columns[self.frame.dtypes == np.dtype(object)]  # A list has no hash.
        frame = self.frame.assign(**{name: self.frame[name].map(repr) for name in object_columns})
        return int(pd.util.hash_pandas_object(frame.set_axis(indices)).to_numpy().sum())


def is_dataset_source(X: Any) -> bool:
    """Return whether `X` is a path or a Ray dataset, without importing Ray."""
    return isinstance(X, str | os.PathLike) or is_ray_dataset(X)


def is_ray_dataset(X: Any) -> bool:
    return type(X).__module__.startswith("ray.data.")


def read_dataset(source: Any, row_limit: int | None = None) -> Any:
    """Read `source` into the object store. The result keeps the order of its rows, and prints no progress."""
    import ray.data

    dataset = source
    if not is_ray_dataset(source):
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        dataset = ray.data.read_parquet(os.fspath(source), file_extensions=list(PARQUET_EXTENSIONS))
    context = dataset.context
    original = context.copy()
    try:
        context.execution_options.preserve_order = True
        context.enable_progress_bars = False
        context.target_max_block_size = MAX_BLOCK_BYTES
        # The result has a copy of the context, so the user's dataset can get its settings back.
        return (dataset if row_limit is None else dataset.limit(row_limit)).materialize()
    finally:
        context.execution_options.preserve_order = original.execution_options.preserve_order
        context.enable_progress_bars = original.enable_progress_bars
        context.target_max_block_size = original.target_max_block_size


def build_sample_shard(source: Any, target: str) -> dict[int, Any]:
    """Return the first rows of `source` as the shard of partition 0, which infers the layout from them."""
    sample = read_dataset(source, SAMPLE_ROWS)
    _check_target(sample, target)
    return {0: sample}


def build_training_shards(
    source: Any, target: str, layout: StreamLayout, partition_key: EntityKey, partition_count: int
) -> dict[int, Any]:
    """Return the rows of each partition that has any, by time and then in the order of `source`."""
    dataset = read_dataset(source)
    _check_target(dataset, target)
    return split_dataset(dataset, layout, partition_key, range(partition_count))


def build_chunk_shards(
    source: Any,
    target: str,
    layout: StreamLayout,
    partition_key: EntityKey,
    partition_count: int,
    chunk_rows: int,
) -> dict[int, Any]:
    """Sort `source` by time, cut it into chunks of `chunk_rows`, and split each chunk by partition.

    The shard of a partition in a chunk has the number `chunk * partition_count + partition`.
    """
    dataset = read_dataset(source)
    _check_target(dataset, target)
    dataset = _prepare_for_sort(dataset, layout, partition_key, range(partition_count))
    if layout.time_column is not None:
        dataset = dataset.sort([TIME_COLUMN, ROW_COLUMN])
    dataset = _add_row_numbers(dataset.materialize(), POSITION_COLUMN)
    number_shards = partial(_number_chunk_shards, partition_count=partition_count, chunk_rows=chunk_rows)
    return _split_into_shards(dataset.map_batches(number_shards, batch_format="pyarrow", batch_size=None))


def split_dataset(
    dataset: Any, layout: StreamLayout | None, partition_key: EntityKey, destinations: Sequence[int]
) -> dict[int, Any]:
    """Return the shard of each partition that gets rows. Those of partition `i` go to `destinations[i]`.

    With a `layout`, a shard is sorted by time.
    """
    return _split_into_shards(_prepare_for_sort(dataset, layout, partition_key, destinations))


def iterate_shard(shard: Any, batch_rows: int = TRAINING_BATCH_ROWS) -> Iterator[pd.DataFrame]:
    """Yield a shard in frames of about `batch_rows`. The rows of one time stay together where they fit."""
    remainder: list[pa.Table] = []
    for batch in shard.iter_batches(batch_size=batch_rows, batch_format="pyarrow", prefetch_batches=0):
        table = pa.concat_tables([*remainder, batch], promote_options="permissive")
        times = table[TIME_COLUMN].to_numpy()
        is_last_batch = len(batch) < batch_rows
        stop = len(table) if is_last_batch else int(np.searchsorted(times, times[-1])) or len(table)
        remainder = [table.slice(stop)] if stop < len(table) else []
        yield _convert_to_frame(table.slice(0, stop))
    yield from map(_convert_to_frame, remainder)


def read_shard(shard: Any) -> pd.DataFrame:
    """Return all rows of `shard` as one frame."""
    return _convert_to_frame(_read_table(shard))


def read_chunk_shard(shard: Any) -> ChunkRows:
    """Return the rows of a shard that `build_chunk_shards` has built."""
    table = _read_table(shard)
    return ChunkRows(
        _convert_to_frame(table), table[ROW_COLUMN].to_numpy(), table[POSITION_COLUMN].to_numpy()
    )


def _read_table(shard: Any) -> pa.Table:
    tables = shard.iter_batches(batch_size=None, batch_format="pyarrow")
    return pa.concat_tables(tables, promote_options="permissive")


def _convert_to_frame(table: pa.Table) -> pd.DataFrame:
    added_names = (*SORT_COLUMNS, POSITION_COLUMN)
    names = [
        name for name in table.column_names if name not in added_names and not UNNAMED_INDEX.fullmatch(name)
    ]
    return table.select(names).to_pandas(ignore_metadata=True)


def _prepare_for_sort(
    dataset: Any, layout: StreamLayout | None, partition_key: EntityKey, destinations: Sequence[int]
) -> Any:
    """Add `SORT_COLUMNS`. Ray's sort is not stable, so the row numbers break ties."""
    dataset.context.default_hash_shuffle_parallelism = dataset.num_blocks()
    add_sort_columns = partial(
        _add_sort_columns, layout=layout, partition_key=partition_key, destinations=destinations
    )
    dataset = _add_row_numbers(dataset, ROW_COLUMN)
    return dataset.map_batches(add_sort_columns, batch_format="pyarrow", batch_size=None)


def _add_row_numbers(dataset: Any, name: str) -> Any:
    """Add the column `name` to a materialized `dataset`. It counts the rows from 0."""
    import ray.data

    row_numbers = ray.data.range(dataset.count(), override_num_blocks=dataset.num_blocks())
    row_numbers.context.execution_options.preserve_order = True
    return dataset.zip(row_numbers.rename_columns({"id": name}))


def _split_into_shards(dataset: Any) -> dict[int, Any]:
    """Return the rows of each shard number. Ray Data sorts in its object store, which spills to disk."""
    dataset = dataset.sort(SORT_COLUMNS).materialize()
    row_counts: Counter[int] = Counter()
    for block in dataset.map_batches(_count_rows, batch_format="pyarrow", batch_size=None).iter_batches():
        for shard_number, row_count in zip(block["shard"].tolist(), block["row_count"].tolist(), strict=True):
            row_counts[shard_number] += row_count
    shard_numbers = sorted(row_counts)
    split_indices = list(accumulate(row_counts[number] for number in shard_numbers[:-1]))
    shards = dataset.split_at_indices(split_indices) if split_indices else [dataset]
    return dict(zip(shard_numbers, shards, strict=False))


def _check_target(dataset: Any, target: str) -> None:
    names = dataset.columns() or []
    if target not in names:
        raise ColumnMismatchError(
            f"y names the column {target!r}, which the dataset does not have."
            f"{format_suggestion(target, names)}",
            column=target,
        )


def _add_sort_columns(
    table: pa.Table, layout: StreamLayout | None, partition_key: EntityKey, destinations: Sequence[int]
) -> pa.Table:
    """Add each row's partition, and its time as the model reads it. Rows without a time come first."""
    frame = table.to_pandas(ignore_metadata=True)
    partitions = np.take(destinations, compute_partitions(frame, partition_key, len(destinations)))
    table = table.append_column(SHARD_COLUMN, pa.array(partitions))
    times = np.zeros(len(frame))
    if layout is not None and layout.time_column is not None:
        rows = read_inputs(frame, layout.schema, "ignore", type_changes="revise")
        times = times if rows is None else rows.column(layout.time_column)
    return table.append_column(TIME_COLUMN, pa.array(np.nan_to_num(times, nan=np.finfo(float).min)))


def _number_chunk_shards(table: pa.Table, partition_count: int, chunk_rows: int) -> pa.Table:
    """Replace each row's partition by the number of its shard."""
    chunks = table[POSITION_COLUMN].to_numpy() // chunk_rows
    shard_numbers = chunks * partition_count + table[SHARD_COLUMN].to_numpy()
    return table.drop_columns(SHARD_COLUMN).append_column(SHARD_COLUMN, pa.array(shard_numbers))


def _count_rows(table: pa.Table) -> dict[str, np.ndarray]:
    shard_numbers, row_counts = np.unique(table[SHARD_COLUMN].to_numpy(), return_counts=True)
    return {"shard": shard_numbers, "row_count": row_counts}
