"""A dataset in time order, cut into chunks that the partitions process one after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .actor import Request, encode_request
from .datasets import build_chunk_shards, read_chunk_shard
from .partition import Partition
from .pool import ActorPool
from .state import PartitionedState
from .trainer import PartitionedTrainer


class UnknownOrderError(ValueError):
    """The dataset has timestamps, and none of its columns is known to order the stream."""


class DatasetChunks:
    """The `chunk_count` chunks that the cluster holds for the partitions of `state`.

    A request's function gets its partition's rows as the keyword argument `shard`, unless it has none.
    """

    def __init__(self, state: PartitionedState, chunk_count: int) -> None:
        self._state = state
        self.chunk_count = chunk_count

    def apply_to_chunk(self, chunk_index: int, request: Request) -> list[Any]:
        """Apply `request` to all partitions or to none, and return the value of each."""
        requests = self._select_chunk(chunk_index, request)
        return list(self._state.apply_changes(requests, reads_shards=True).values())

    def compute_checksum(self, chunk_index: int) -> int:
        """Return a hash of the chunk's rows and of their order."""
        requests = self._select_chunk(chunk_index, encode_request(_compute_shard_checksum))
        return sum(self._state.group.read_values(requests, reads_shards=True).values())

    def _select_chunk(self, chunk_index: int, request: Request) -> dict[int, Request]:
        group = self._state.group
        group.connection.call_pool(ActorPool.select_chunk, chunk_index)
        return dict.fromkeys(group.partitions, request)


@contextmanager
def open_chunks(
    state: PartitionedState, source: Any, target: str, chunk_rows: int
) -> Iterator[DatasetChunks]:
    """Let the cluster read and sort `source`, and hold it in chunks of `chunk_rows` within the block."""
    group = state.group
    partition_count = len(group.partitions)
    with group.lock, PartitionedTrainer(state).start_from_dataset(source, target) as resolved_source:
        layout = state.layout
        assert layout is not None
        if layout.time_column is None and layout.schema.time_slots:
            raise UnknownOrderError(
                "The dataset has timestamps, and its first rows do not show which column orders the stream. "
                "Set time_column."
            )
        arguments = (resolved_source, target, layout, state.partition_key, partition_count, chunk_rows)
        with group.connection.load_shards(build_chunk_shards, *arguments) as shard_numbers:
            yield DatasetChunks(state, max(shard_numbers, default=0) // partition_count + 1)


def _compute_shard_checksum(partition: Partition, shard: Any = None) -> int:
    return 0 if shard is None else read_chunk_shard(shard).compute_checksum()
