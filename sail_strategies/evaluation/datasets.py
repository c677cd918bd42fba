"""Test-then-train evaluation on a Parquet directory or a Ray dataset. Each actor runs its own loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ..data.durations import DurationLike
from ..distributed import PartitionedPipeline
from ..distributed.actor import encode_request
from ..distributed.chunks import DatasetChunks, open_chunks
from ..distributed.datasets import TRAINING_BATCH_ROWS, ChunkRows, read_chunk_shard
from ..distributed.partition import Partition
from ..distributed.routing import to_object_array
from ..engine.settings import validate_count
from ..io import Piece
from .delays import parse_delay
from .loop import Step, iter_prequential
from .merged import MergedEvaluation
from .result import Evaluation
from .streams import BatchStream, split_short_stream

PARTITION_BATCH_ROWS = 500
"""Each partition's share of a default batch. Fewer rows take less time than the calls of its actor."""

StepFormatter = Callable[[Step], list[str]]
"""Returns one record of text for each row of a step. It runs in the actors."""


@dataclass(frozen=True)
class DatasetOptions:
    """The parameters of `evaluate_dataset`, other than the model and the data."""

    target: str
    batch_size: int
    delay: DurationLike = 0
    probabilities: bool = False
    interval: float | None = None
    explain: int | None = None
    insights: bool | None = None


@dataclass(frozen=True)
class ChunkResult:
    """What the partitions return for one chunk.

    Attributes
    ----------
    records : list of str
        What the `StepFormatter` gave for each row, in the order of the stream.
    checksum : int
        The value of `DatasetChunks.compute_checksum`.
    evaluation : Evaluation or None
        After the last chunk, the record of the whole run.
    """

    records: list[str]
    checksum: int
    evaluation: Evaluation | None


@dataclass(frozen=True)
class ShardResult:
    """One partition's part of a `ChunkResult`. `positions` has the stream index of each of `records`."""

    positions: np.ndarray
    records: list[str]
    checksum: int
    evaluation: Evaluation | None


def evaluate_dataset(
    pipeline: PartitionedPipeline, data: Any, target: str, *, batch_size: int | None = None, **options: Any
) -> Evaluation:
    """Do what `prequential` does, on data that the cluster reads. No row passes through this process.

    Parameters
    ----------
    pipeline : PartitionedPipeline
        It is trained in place.
    data : path or ray.data.Dataset
        A Parquet directory or a dataset. The cluster sorts it by the time column, if there is one.
    target : str
        The column to predict.
    batch_size : int, optional
        The rows in one batch of all partitions together. By default, 500 for each partition.
    **options
        `delay`, `probabilities`, `interval` and `insights`, as for `iter_prequential`.
        A delay must be a time.

    Returns
    -------
    Evaluation
        The records of all partitions as one. It cannot be resumed.
    """
    if batch_size is None:
        batch_size = PARTITION_BATCH_ROWS * pipeline.partition_count
    with open_dataset_run(pipeline, data, DatasetOptions(target, batch_size, **options)) as run:
        for chunk_index in range(run.chunks.chunk_count):
            evaluation = run.evaluate_chunk(chunk_index, None).evaluation
    assert evaluation is not None
    return evaluation


def is_row_delay(delay: DurationLike) -> bool:
    """Return whether `delay` counts rows. An actor cannot count those of the other partitions."""
    amount, unit = parse_delay(delay)
    return unit == "rows" and amount > 0


class DatasetRun:
    """One pass of the partitions of `pipeline` over `chunks`, which are evaluated in order."""

    def __init__(self, pipeline: PartitionedPipeline, chunks: DatasetChunks, options: DatasetOptions) -> None:
        self.chunks = chunks
        self._pipeline = pipeline
        self._options = options

    def evaluate_chunk(self, chunk_index: int, format_step: StepFormatter | None) -> ChunkResult:
        """Predict and learn one chunk. The last one also delivers the labels that are still queued."""
        is_last = chunk_index == self.chunks.chunk_count - 1
        batch_rows = math.ceil(self._options.batch_size / self._pipeline.partition_count)
        task = ShardTask(self._options, batch_rows, format_step, chunk_index == 0, is_last)
        results: list[ShardResult] = self.chunks.apply_to_chunk(
            chunk_index, encode_request(_evaluate_shard, task)
        )
        records = []
        if format_step:
            order = np.argsort(np.concatenate([result.positions for result in results]), kind="stable")
            records = np.concatenate([to_object_array(result.records) for result in results])[order].tolist()
        evaluation = None
        if is_last:
            parts = [result.evaluation for result in results if result.evaluation]
            evaluation = MergedEvaluation(parts, self._pipeline.engine.state.numberings)
        return ChunkResult(records, sum(result.checksum for result in results), evaluation)


@contextmanager
def open_dataset_run(
    pipeline: PartitionedPipeline,
    data: Any,
    options: DatasetOptions,
    partition_chunk_rows: int = TRAINING_BATCH_ROWS,
) -> Iterator[DatasetRun]:
    """Yield a run on `data`, whose chunks have `partition_chunk_rows` rows for each partition."""
    if not isinstance(pipeline, PartitionedPipeline):
        raise TypeError(f"pipeline must be a PartitionedPipeline; got {type(pipeline).__name__}.")
    validate_count("batch_size", options.batch_size, minimum=1)
    if is_row_delay(options.delay):
        raise ValueError(
            f"With a dataset, delay must be a time, such as '24h'; got {options.delay!r}. "
            "prequential takes a delay in rows."
        )
    chunk_rows = partition_chunk_rows * pipeline.partition_count
    with open_chunks(pipeline.engine.state, data, options.target, chunk_rows) as chunks:
        yield DatasetRun(pipeline, chunks, options)


# The rest runs in the actors.


@dataclass(frozen=True)
class ShardTask:
    """What each partition does with its shard of one chunk, in batches of `batch_rows`."""

    options: DatasetOptions
    batch_rows: int
    format_step: StepFormatter | None
    is_first: bool
    is_last: bool

    def split_into_batches(self, rows: ChunkRows) -> list[Piece]:
        """Return the batches of `rows`. A first batch gets no predictions, so it is never the only one."""
        target = self.options.target
        whole = Piece(
            rows.frame.drop(columns=target), rows.frame[target].to_numpy(), rows=rows.source_indices
        )
        if self.is_first and self.is_last and len(whole.y) <= self.batch_rows:
            return list(split_short_stream(whole))
        return list(whole.split_into_batches(self.batch_rows))


def _evaluate_shard(partition: Partition, task: ShardTask, shard: Any = None) -> ShardResult:
    """Continue the partition's loop on `shard`, which is None if the chunk has no row for it."""
    evaluation = Evaluation() if task.is_first else partition.evaluation
    rows = None if shard is None else read_chunk_shard(shard)
    batches = task.split_into_batches(rows) if rows else []
    earlier_rows = range(evaluation.stream_position)  # A placeholder for the evaluation to skip.
    options = task.options
    steps = iter_prequential(
        partition.model,
        BatchStream([Piece(earlier_rows, earlier_rows), *batches]),
        delay=options.delay,
        time_column=partition.model.time_column,
        probabilities=options.probabilities,
        interval=options.interval,
        explain=options.explain,
        insights=options.insights,
        evaluation=evaluation,
        resumable=False,
    )
    records = []
    with closing(steps):
        # The loop delivers all queued labels when it reaches the end, so only the last chunk gets there.
        for step in steps if task.is_last else islice(steps, len(batches)):
            if task.format_step:
                records += task.format_step(step)
    partition.set_evaluation(None if task.is_last else evaluation)
    return ShardResult(
        positions=rows.positions if rows and records else np.empty(0, np.int64),
        records=records,
        checksum=rows.compute_checksum() if rows else 0,
        evaluation=evaluation if task.is_last else None,
    )
