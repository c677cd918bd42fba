"""Converts every supported form of a stream to batches."""

import logging
import math
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, starmap
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from river.datasets import base as river_datasets

from ..auto_pipeline import SAILAutoPipeline
from ..data.scenarios import Scenario
from ..data.schema import TaskName
from ..data.target_columns import find_target_names, read_target_columns
from ..data.targets import as_column
from ..data.values import is_missing
from ..engine.multi_target.states import name_target_in_errors, read_target_settings
from ..io import FileOptions, InputError, Piece, Table
from ..naming import look_up_name
from ..tasks import TASKS
from ..tasks.inference import infer_task
from .layout import MIN_ROWS_PER_TIMESTAMP, count_steps, get_time_columns, read_leniently, select_time_column
from .panels import PanelDetector

DEFAULT_BATCH_SIZE = 100
SHORT_STREAM_BATCH_COUNT = 10
"""The number of batches into which a stream is split if it would fit in one."""
SCHEMA_SAMPLE_ROWS = 100
TASKS_BY_RIVER_TASK: dict[str, TaskName] = {
    river_datasets.REG: "regression",
    river_datasets.BINARY_CLF: "classification",
    river_datasets.MULTI_CLF: "classification",
    river_datasets.MO_REG: "regression",
    river_datasets.MO_BINARY_CLF: "classification",
}

logger = logging.getLogger("sail_strategies")


@dataclass(frozen=True)
class BatchStream:
    """The batches of a stream.

    Attributes
    ----------
    pieces : iterable of Piece
        The batches, which are read once.
    task : str, optional
        The task, if the source states it or its labels can be read ahead.
    reopen : callable, optional
        Returns the batches again from the start, if the source allows that.
    target_tasks : dict
        If the source is known to have several targets, the task of each, or None.
    """

    pieces: Iterable[Piece]
    task: TaskName | None = None
    reopen: Callable[[], Iterable[Piece]] | None = None
    target_tasks: Mapping[Any, TaskName | None] = field(default_factory=dict)

    def with_first_piece_hook(self, hook: Callable[[Piece], None]) -> "BatchStream":
        """Return this stream, but with `hook` called on its first non-empty batch when that is read."""

        def iter_pieces() -> Iterator[Piece]:
            remaining_pieces = iter(self.pieces)
            for piece in remaining_pieces:
                if len(piece.y):
                    hook(piece)
                    yield piece
                    break
                yield piece
            yield from remaining_pieces

        return replace(self, pieces=iter_pieces())

    def iter_from_row(self, start: int) -> Iterator[Piece]:
        """Yield the non-empty batches, without the first `start` rows."""
        position = 0
        for piece in self.pieces:
            row_count = len(piece.y)
            if not row_count:
                _check_lengths(piece.X, piece.y)
            elif position >= start:
                yield piece
            elif position + row_count > start:
                yield piece[start - position :]
            position += row_count
        if position < start:
            raise ValueError(
                f"The evaluation has read {start:,} rows, but the data has only {position:,}. "
                "To resume, pass the same stream from its start."
            )

    def has_several_timestamps(self, read_timestamps: Callable[[Piece], np.ndarray]) -> bool:
        """Read ahead to a second timestamp. A source that cannot be read twice is assumed to have one."""
        if self.reopen is None:
            return True
        distinct_timestamps: set[float] = set()
        try:
            for piece in self.reopen():
                timestamps = read_timestamps(piece)
                distinct_timestamps.update(timestamps[~np.isnan(timestamps)].tolist())
                if len(distinct_timestamps) > 1:
                    return True
        except InputError:  # The run reports or skips the bad line when it gets there.
            return True
        return False


def open_stream(
    data: Any,
    target: Any,
    batch_size: int | None,
    time_column: Hashable | None,
    model: SAILAutoPipeline,
) -> BatchStream:
    """Return the batches of `data`. The parameters are those of `iter_prequential`."""
    stated_tasks = {name: own_model.engine.task_name for name, own_model in model.target_models.items()}
    task = None if stated_tasks else model.engine.task_name
    if target is None and stated_tasks:
        target = list(stated_tasks)
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"A batch has at least one row; got a batch_size of {batch_size}.")
    if isinstance(data, BatchStream):
        return data
    if isinstance(data, Scenario):
        return BatchStream(starmap(Piece, data.batches(batch_size or data.batch_size)), data.task)
    size = batch_size or DEFAULT_BATCH_SIZE
    if isinstance(data, str | os.PathLike):
        if isinstance(target, list):
            target = [f"{name}:{stated_tasks[name]}" if stated_tasks.get(name) else name for name in target]
        options = FileOptions(target, time_column, task=task)  # type: ignore[arg-type]
        if not options.is_training_data:
            _require_target(target)
        data = Table(data, options, size, find_task=True, logged=True)
    if _is_frame(data):
        is_unlabelled = target is None and task is not None and not TASKS[task].needs_labels
        data = (data, np.full(len(data), None)) if is_unlabelled else _split_target(data, target)

    if isinstance(data, Table):
        stream = BatchStream(data, data.task, None if data.is_live else data.reopen, data.target_tasks)
    elif isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], tuple):
        X, y = data
        y = pd.DataFrame(y) if isinstance(y, Mapping) else y
        stream = _open_arrays(X, y, size, model.time_column if time_column is None else time_column)
        stream = _infer_tasks(stream, y, task, stated_tasks)
    else:
        return _open_iterable(data, target, size)
    if batch_size is None and not model.is_fitted and stream.reopen is not None:
        return replace(stream, pieces=_split_if_single_batch(stream.pieces))
    return stream


def declare_targets(model: SAILAutoPipeline, target_tasks: Mapping[Any, TaskName | None]) -> None:
    """Give an unfitted `model` several targets, with the tasks that its own settings leave open.

    With fewer than two `target_tasks`, it does nothing.
    """
    if len(target_tasks) < 2 or model.rows_seen:
        return
    if model.targets is None:
        model.set_params(targets=list(target_tasks))
    own_settings = read_target_settings(model.targets)
    open_tasks = {
        name: own_settings[name] | {"task": target_tasks[name]}
        for name, own_model in model.target_models.items()
        if own_model.engine.task_name is None and target_tasks.get(name)
    }
    if open_tasks:
        model.set_params(targets=own_settings | open_tasks)


def split_short_stream(piece: Piece) -> Iterator[Piece]:
    """Split a batch that is a whole stream, so that its later rows are predicted from its earlier ones."""
    return piece.split_into_batches(math.ceil(len(piece.y) / SHORT_STREAM_BATCH_COUNT) or 1)


def _split_if_single_batch(pieces: Iterable[Piece]) -> Iterator[Piece]:
    remaining_pieces = iter(pieces)
    first_pieces = list(islice(remaining_pieces, 2))
    if len(first_pieces) == 1:
        first_pieces = list(split_short_stream(first_pieces[0]))
    yield from chain(first_pieces, remaining_pieces)


def _open_arrays(X: Any, y: Any, batch_size: int, time_column: Hashable | None) -> BatchStream:
    _check_lengths(X, y)
    if not len(y):
        return BatchStream(())
    whole = _sort_panel_by_time(Piece(X, y), time_column)
    return BatchStream(
        whole.split_into_batches(batch_size), None, lambda: whole.split_into_batches(batch_size)
    )


def _infer_tasks(
    stream: BatchStream, y: Any, task: TaskName | None, stated_tasks: dict[Hashable, TaskName | None]
) -> BatchStream:
    """Return `stream` with its tasks: the model's `task` or `stated_tasks`, or else those of `y`.

    A task follows from all labels, because a count may begin with a batch of zeros and ones.
    """
    if not len(y):
        return replace(stream, task=task)
    names = list(stated_tasks) or find_target_names(y)
    if not names:
        return replace(stream, task=task or infer_task(as_column(y, len(y), "y")))
    target_tasks = {name: stated_tasks.get(name, task) for name in names}
    for name, column in read_target_columns(y, names).items():
        with name_target_in_errors(name):
            labels = as_column(column, len(y), "y")
            if target_tasks[name] is None and not all(map(is_missing, labels)):
                target_tasks[name] = infer_task(labels)
    return replace(stream, target_tasks=target_tasks)


def _sort_panel_by_time(whole: Piece, time_column: Hashable | None) -> Piece:
    """Sort a panel that is stored by entity or newest first, as the file reader does. Other data is kept."""
    sample = read_leniently(whole[:SCHEMA_SAMPLE_ROWS].X, None, time_column)
    if sample is None or not (get_time_columns(sample.schema) or time_column in sample.schema.names):
        return whole
    rows = read_leniently(whole.X, sample.schema, time_column)
    assert rows is not None
    if time_column not in rows.schema.names:
        step_counts = {name: count_steps(rows.column(name)) for name in get_time_columns(rows.schema)}
        either_direction = {name: (max(counts), min(counts)) for name, counts in step_counts.items()}
        time_column = select_time_column(either_direction)
    if time_column is None or rows.column(time_column).dtype == object:
        return whole
    times = rows.column(time_column)
    _, fall_count = count_steps(times)
    if not fall_count or len(times) < MIN_ROWS_PER_TIMESTAMP * len(np.unique(times)):
        return whole
    order = np.argsort(times, kind="stable")
    if not PanelDetector().detect_panel(rows[order], times[order], (), lambda: True):
        return whole
    logger.warning("The rows are a panel that is not in time order. They are sorted by %r.", time_column)
    return Piece(_take_rows(whole.X, order), _take_rows(whole.y, order), rows=order)


def _take_rows(table: Any, indices: np.ndarray) -> Any:
    """Return the rows at `indices` of a frame, a series, an array or a list, in the same type."""
    if isinstance(table, list | tuple):
        return [table[index] for index in indices]
    if isinstance(table, np.ndarray):
        return table[indices]
    return nw.from_native(table, eager_only=True, allow_series=True)[indices].to_native()


def _open_iterable(data: Iterable[Any], target: Hashable | None, batch_size: int) -> BatchStream:
    def iter_pieces() -> Iterator[Piece]:
        return _convert_items(iter(data), target, batch_size)

    task = TASKS_BY_RIVER_TASK.get(data.task) if isinstance(data, river_datasets.Dataset) else None
    return BatchStream(iter_pieces(), task, iter_pieces if isinstance(data, Sequence) else None)


def _convert_items(items: Iterator[Any], target: Hashable | None, batch_size: int) -> Iterator[Piece]:
    """Group river's samples into batches. Any other item is a batch already."""
    for item in items:
        if isinstance(item, Piece):
            yield item
        elif isinstance(item, tuple) and isinstance(item[0], Mapping) and np.ndim(item[1]) == 0:
            samples = [item, *islice(items, batch_size - 1)]
            yield Piece([sample[0] for sample in samples], [sample[1] for sample in samples])
        elif isinstance(item, tuple | list) and len(item) == 2 and hasattr(item[1], "__len__"):
            yield Piece(*item)
        elif _is_frame(item):
            yield Piece(*_split_target(item, target))
        else:
            raise TypeError(
                "data must be a frame, a file, an (X, y) tuple, a river dataset, or an iterable of frames or "
                f"(X, y) batches; it holds a {type(item).__name__} that is none of these."
            )


def _is_frame(item: Any) -> bool:
    return isinstance(nw.from_native(item, pass_through=True), nw.DataFrame | nw.LazyFrame)


def _split_target(frame: Any, target: Any) -> tuple[Any, Any]:
    """Return `frame` without the column `target`, and that column. For a list of several, that is a frame."""
    table = nw.from_native(frame)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    columns_by_text = {str(name): name for name in table.columns}
    names = [
        name if name in table.columns else look_up_name(str(name), columns_by_text, "target column")
        for name in (target if isinstance(target, list) else [_require_target(target)])
    ]
    inputs = table.drop(names).to_native()
    if len(names) == 1:
        return inputs, table.get_column(names[0]).to_numpy()
    return inputs, pd.DataFrame({name: table.get_column(name).to_numpy() for name in names})


def _require_target(target: Any) -> Any:
    if target is None:
        raise ValueError("A frame or a file needs target=, the name of the column to predict.")
    return target


def _check_lengths(X: Any, y: Any) -> None:
    if len(X) != len(y):
        raise ValueError(f"The lengths differ: X has {len(X):,} rows, but y has {len(y):,} values.")
