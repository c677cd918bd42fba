"""Sort the rows of a file by time if they need it, and refuse a pipe that is far from time order."""

import pickle
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from .blocks import Block, ReadContext, cast_cells, find_common_type, resize_record_batches
from .errors import InputError
from .options import ReaderConfig
from .time_keys import TimeKey

MIN_CONFIRMING_INCREASES = 10
"""If one key rises so often and never falls, the rows are in time order, whatever the other keys do."""
MIN_LATE_ROWS = 10
MAX_LATE_SHARE = 0.02
"""A pipe is refused once this share of its rows, and at least `MIN_LATE_ROWS`, have come very late."""
MAX_INITIAL_DECREASES = 3
"""A pipe whose times fall more often, and have never risen, runs backwards."""


class BlockSpool:
    """Keeps blocks in memory, then in `file`, and stops keeping them beyond the limits of `config`.

    Attributes
    ----------
    byte_count : int
        The size of all blocks that were added.
    """

    def __init__(self, file: IO[bytes], config: ReaderConfig) -> None:
        self.byte_count = 0
        self._file = file
        self._config = config
        self._memory_blocks: deque[Block] = deque()
        self._file_block_count = 0
        self._types: dict[str, set[pa.DataType]] = defaultdict(set)

    @property
    def is_complete(self) -> bool:
        return self.byte_count <= self._config.disk_spool_bytes

    @property
    def column_types(self) -> dict[str, pa.DataType]:
        return {name: find_common_type(types) for name, types in self._types.items()}

    def add_block(self, block: Block) -> None:
        for name, cells in block.columns.items():
            self._types[name].update([cells.type] if cells.null_count < len(cells) else [])
            self.byte_count += cells.get_total_buffer_size()
        if self.byte_count <= self._config.memory_spool_bytes:
            self._memory_blocks.append(block)
        elif self.is_complete:
            pickle.dump(block, self._file, protocol=5)
            self._file_block_count += 1

    def drain_blocks(self) -> Iterator[Block]:
        while self._memory_blocks:
            yield self._memory_blocks.popleft()
        self._file.seek(0)
        for _ in range(self._file_block_count):
            yield pickle.load(self._file)


def sort_if_unordered(
    blocks: Iterable[Block],
    reread_blocks: Callable[[], Iterable[Block]],
    keys: list[TimeKey],
    context: ReadContext,
) -> Generator[Block]:
    """Yield `blocks` in time order. All are read first, since a second shop's rows may begin anywhere.

    `reread_blocks` parses the file again if it is too large to keep.
    """
    with tempfile.SpooledTemporaryFile(1) as file:  # Creates no file until it is written to.
        spool = BlockSpool(file, context.config)
        key_samples: dict[str, list[tuple[float, int]]] = {key.name: [] for key in keys}
        deferred_error = None
        try:
            for block in blocks:
                for key in keys:
                    key_samples[key.name] += key.add_block(block)
                spool.add_block(block)
        except InputError as error:
            deferred_error = error  # The rows before it can be learned, if they are in order.
        blocks = spool.drain_blocks() if spool.is_complete else reread_blocks()
        sort_key = _choose_sort_key(keys, context.notes)
        if sort_key is None:
            yield from blocks
        elif deferred_error is None:
            context.notes.append(
                f"The rows are not in time order, so they are sorted by {sort_key.name!r}. "
                "--keep-order takes them as they come."
            )
            types = spool.column_types
            partition_count = 1 + spool.byte_count // context.config.sort_partition_bytes
            batches = sort_blocks(blocks, types, sort_key, key_samples[sort_key.name], partition_count)
            for batch in resize_record_batches(batches, context.compute_block_size(len(types))):
                yield _to_sorted_block(batch, list(types), block)
        if deferred_error:
            raise deferred_error


def check_pipe_order(blocks: Iterable[Block], keys: list[TimeKey], context: ReadContext) -> Generator[Block]:
    """Yield `blocks`. A few late rows are accepted, but not a pipe that runs backwards or starts again."""
    for block in blocks:
        for key in keys:
            key.add_block(block)
        sort_key = _choose_sort_key(keys, [])
        if sort_key and _is_far_from_ordered(sort_key):
            raise InputError(
                f"the rows up to {block.format_location(-1)} are not in the time order of "
                f"{sort_key.name!r}, and a pipe cannot be sorted. Pass a file's path, or --keep-order if "
                "they really arrive like this."
            )
        yield block
    sort_key = _choose_sort_key(keys, context.notes)
    if sort_key:
        context.notes.append(
            f"{sort_key.name!r} steps back {sort_key.decrease_count:,} time(s); a pipe is not sorted."
        )


def _is_far_from_ordered(key: TimeKey) -> bool:
    runs_backwards = key.decrease_count > MAX_INITIAL_DECREASES and not key.increase_count
    return runs_backwards or key.late_count >= max(MIN_LATE_ROWS, MAX_LATE_SHARE * key.row_count)


def _choose_sort_key(keys: list[TimeKey], notes: list[str]) -> TimeKey | None:
    """Return the key to sort by if the rows follow none. If that is in doubt, add a note instead."""
    unordered_keys = sorted((key for key in keys if key.decrease_count), key=lambda key: -key.net_step_count)
    ordered_increases = max((key.increase_count for key in keys if not key.decrease_count), default=0)
    sort_key = next((key for key in unordered_keys if key.is_event_time), None)
    if sort_key and ordered_increases < MIN_CONFIRMING_INCREASES:
        return sort_key
    if sort_key or (unordered_keys and not ordered_increases):
        name = (sort_key or unordered_keys[0]).name
        notes.append(
            f"The times in {name!r} are not in order, which is fine for a date of birth. If they say when "
            f"each row happened, the score is too optimistic: pass --time-column {name!r} to sort the rows."
        )
    return None


def sort_blocks(
    blocks: Iterable[Block],
    types: dict[str, pa.DataType],
    key: TimeKey,
    key_sample: list[tuple[float, int]],
    partition_count: int,
) -> Iterator[pa.RecordBatch]:
    """Distribute the rows to `partition_count` time ranges on disk, and yield each range sorted in memory.

    The sort key is a complex number, which NumPy orders by its real part, the time, and then by its
    imaginary part, the row number. DuckDB's sort is slower, and runs out of memory on a wide table.
    """
    # In a file that is newest first throughout, so are the rows of one timestamp.
    tie_breaker = 1j if key.increase_count or key.is_sorted_in_each_file else -1j
    batches = _to_keyed_batches(blocks, types, key, initial_time=-np.inf if key.increase_count else np.inf)

    def compute_keys(batch: pa.RecordBatch) -> np.ndarray:
        return batch[0].to_numpy() + tie_breaker * batch[1].to_numpy()

    def sort_partition(parts: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
        batch = pa.concat_batches(parts)
        return batch.take(np.argsort(compute_keys(batch), kind="stable"))

    if partition_count == 1:
        yield sort_partition(batches)
        return
    sorted_sample = np.sort([time + tie_breaker * row for time, row in key_sample])
    bounds = sorted_sample[len(key_sample) * np.arange(1, partition_count) // partition_count]
    extents: list[list[tuple[int, int]]] = [[] for _ in range(partition_count)]
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            partitions = np.searchsorted(bounds, compute_keys(batch))
            for partition in np.flatnonzero(np.bincount(partitions)):
                offset = file.tell()
                extents[partition].append(
                    (offset, file.write(batch.filter(partitions == partition).serialize()))
                )
        for partition_extents in filter(None, extents):
            yield sort_partition(_load_batch(file, *extent, batch.schema) for extent in partition_extents)


def _to_keyed_batches(
    blocks: Iterable[Block], types: dict[str, pa.DataType], key: TimeKey, initial_time: float
) -> Iterator[pa.RecordBatch]:
    """Yield each block as its times, row numbers, line numbers, file indices and cells."""
    last_time = initial_time
    row_count = 0
    for block in blocks:
        # A row without a time stays next to the row before it.
        times = pd.Series(key.read_sort_keys(block)).ffill().fillna(last_time).to_numpy(float)
        row_numbers = row_count + np.arange(block.row_count)
        file_indices = (
            np.zeros(block.row_count, np.int8) if block.file_indices is None else block.file_indices
        )
        cells = [cast_cells(block.get_cells(name), dtype) for name, dtype in types.items()]
        names = ["time", "row", "line", "file", *types]
        yield pa.record_batch([times, row_numbers, block.line_numbers, file_indices, *cells], names)
        last_time = times[-1]
        row_count += block.row_count


def _to_sorted_block(batch: pa.RecordBatch, names: list[str], template: Block) -> Block:
    _, row_numbers, line_numbers, file_indices, *cells = batch.columns
    return replace(
        template,
        columns=dict(zip(names, cells, strict=True)),
        line_numbers=line_numbers.to_numpy(),
        row_numbers=row_numbers.to_numpy(),
        file_indices=file_indices.to_numpy() if template.file_names else None,
    )


def _load_batch(file: IO[bytes], offset: int, size: int, schema: pa.Schema) -> pa.RecordBatch:
    file.seek(offset)
    return pa.ipc.read_record_batch(file.read(size), schema)
