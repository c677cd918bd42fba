"""The train path of a partitioned model. Each partition validates its rows before any of them learns."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from ..data.targets import validate_weights
from ..engine import LabelOutcome
from ..engine.row_ids import check_unique_ids, read_ids
from ..features.entities import EntityKey
from .actor import encode_request
from .datasets import build_sample_shard, build_training_shards, read_shard
from .layout import StreamLayout, infer_stream_layout, select_sample_rows
from .partition import Partition, PendingRows
from .router import CallRouter, encode_parts, split_columns
from .routing import (
    RowIndices,
    compute_partitions,
    convert_to_frame,
    group_rows,
    join_rows,
    read_column,
    read_frame,
    take_rows,
    to_object_array,
)
from .state import PartitionedState


class PartitionedTrainer:
    """Passes labelled rows and late labels to the partitions of `state`. The first labels fix the layout."""

    def __init__(self, state: PartitionedState) -> None:
        self._state = state
        self._group = state.group
        self._router = CallRouter(state)

    def train_on_frame(self, X: Any, y: Any, weights: Any) -> None:
        state = self._state
        frame = read_frame(X, state.schema)
        labels = read_column(y, len(frame), "y")
        if not len(frame):
            return
        columns = (frame, labels, _read_weights(weights, len(frame)))
        layout = None
        if state.layout is None:
            self._router.group_by_partition(frame)  # Raises if a key column is missing.
            layout = self._infer_layout(_infer_training_layout, *_sample_labelled_rows(frame, labels))
        with self._start_from_layout(layout):
            row_indices = self._router.group_by_partition(frame)
            parts = split_columns(columns, row_indices)
            validations = encode_parts(Partition.validate_call, "validate_training", parts)
            self._router.read_row_values(validations, row_indices, ("validate_training", *columns))
            state.apply_changes(encode_parts(Partition.call_model, "train", parts))

    def train_on_dataset(self, source: Any, target: Any, weights: Any) -> None:
        """Train each partition on its shard of `source`. A failure in one rolls back all."""
        if weights is not None:
            raise ValueError("sample_weight must be None with a dataset.")
        state = self._state
        with self.start_from_dataset(source, target) as resolved_source:
            partition_count = len(self._group.partitions)
            arguments = (resolved_source, target, state.layout, state.partition_key, partition_count)
            with self._group.connection.load_shards(build_training_shards, *arguments) as partitions:
                requests = dict.fromkeys(partitions, encode_request(Partition.train_on_shard, target))
                state.apply_changes(requests, reads_shards=True)

    @contextmanager
    def start_from_dataset(self, source: Any, target: Any) -> Iterator[Any]:
        """Yield `source` as the cluster reads it. Its first rows give the layout, if there is none yet."""
        if not isinstance(target, str):
            raise TypeError(
                f"With a dataset, y must be the target column's name; got {type(target).__name__}."
            )
        connection = self._group.connection
        source = connection.resolve_source(source)
        layout = None
        if self._state.layout is None:
            with connection.load_shards(build_sample_shard, source, target):
                layout = self._infer_layout(_infer_shard_layout, target, reads_shards=True)
            if layout is None:
                raise ValueError(f"The first rows of the dataset need a label; column {target!r} has none.")
        with self._start_from_layout(layout):
            yield source

    def label_rows(self, ids: Any, y: Any, weights: Any) -> None:
        ids = read_ids(ids)
        columns = _read_label_columns(ids, y, weights)
        check_unique_ids(ids)
        row_indices = self._route_labels(ids, columns[1], pending_only=True)
        parts = split_columns(columns, row_indices)
        validations = encode_parts(Partition.validate_call, "validate_labels", parts)
        self._router.read_row_values(validations, row_indices, None)
        self._state.apply_changes(encode_parts(Partition.call_model, "label", parts))

    def label_each_row(self, ids: Any, y: Any, weights: Any, force: bool) -> list[LabelOutcome]:
        ids = read_ids(ids)
        columns = _read_label_columns(ids, y, weights)
        if not ids:
            return []
        row_indices = self._route_labels(ids, columns[1], pending_only=False)
        requests = encode_parts(
            Partition.call_model, "label_each", split_columns(columns, row_indices), force
        )
        outcomes = self._state.apply_changes(requests)
        arrays = {partition: to_object_array(values) for partition, values in outcomes.items()}
        return list(join_rows(arrays, row_indices))

    def close_label_windows(self) -> None:
        state = self._state
        group = self._group
        default_label = state.settings.default_label
        if state.layout is None and default_label is not None:  # These would be the first labels.
            ids = state.row_log.find_overdue_ids()
            self.label_rows(ids, [default_label] * len(ids), None)
            return
        partitions = [index for index in group.partitions if group.statuses[index].has_overdue_rows]
        if partitions:
            state.apply_changes(dict.fromkeys(partitions, encode_request(Partition.close_label_windows)))

    def _route_labels(self, ids: list[Hashable], labels: Any, pending_only: bool) -> RowIndices:
        """Group labels by the partition of their id. Partition 0 gets unknown ids, and answers for them."""
        if not ids:
            return {}
        if self._state.layout is None:
            layout = self._infer_layout(_infer_pending_layout, ids, list(labels))
            if layout is not None:
                self._distribute_pending_rows(layout)
        return group_rows(np.maximum(self._state.row_log.find_partitions(ids, pending_only), 0))

    def _infer_layout(self, infer: Any, *arguments: Any, reads_shards: bool = False) -> StreamLayout | None:
        request = encode_request(infer, self._state.partition_key, *arguments)
        return self._group.read_values({0: request}, reads_shards)[0]

    @contextmanager
    def _start_from_layout(self, layout: StreamLayout | None) -> Iterator[None]:
        """Adopt a new `layout`, if there is one. A first batch that is refused in the block fixes none."""
        state = self._state
        if layout is not None:
            self._distribute_pending_rows(layout)
        try:
            yield
        except BaseException:
            if layout is not None and not state.strategy and not state.row_log.pending:
                state.discard_layout()
            raise

    def _distribute_pending_rows(self, layout: StreamLayout) -> None:
        """Start the partitions from `layout`, each with its share of the rows that partition 0 has held."""
        state = self._state
        shares = {}
        if state.row_log.pending:
            pending: PendingRows = self._group.read_values({0: encode_request(_read_pending_rows)})[0]
            frame = convert_to_frame(pending.rows)
            partitions = compute_partitions(frame, state.partition_key, len(self._group.partitions))
            for partition, indices in group_rows(partitions).items():
                shares[partition] = PendingRows([pending.ids[row] for row in indices], pending.rows[indices])
        state.adopt_layout(layout, shares)


def _read_weights(weights: Any, row_count: int) -> np.ndarray | None:
    return None if weights is None else validate_weights(weights, row_count)


def _read_label_columns(ids: list[Hashable], y: Any, weights: Any) -> tuple[Any, ...]:
    return to_object_array(ids), read_column(y, len(ids), "y"), _read_weights(weights, len(ids))


def _sample_labelled_rows(frame: pd.DataFrame, labels: Any) -> tuple[pd.DataFrame, Any]:
    """Return the rows to infer the layout from. A large batch may have no labels at its ends."""
    indices = select_sample_rows(len(frame))
    if len(indices) < len(frame):
        labelled_indices = np.flatnonzero(pd.notna(labels))
        indices = labelled_indices[select_sample_rows(len(labelled_indices))]
    return take_rows(frame, indices), take_rows(labels, indices)


# These run in partition 0. A layout is None if no row has a label.


def _infer_training_layout(partition: Partition, key: EntityKey, X: Any, y: Any) -> StreamLayout | None:
    rows = partition.model.engine.validator.validate_training(X, y)
    return None if rows is None else infer_stream_layout(partition.model, rows, key)


def _infer_shard_layout(partition: Partition, key: EntityKey, target: str, shard: Any) -> StreamLayout | None:
    frame = read_shard(shard)
    return _infer_training_layout(partition, key, frame.drop(columns=target), frame[target])


def _infer_pending_layout(
    partition: Partition, key: EntityKey, ids: list[Hashable], labels: list[Any]
) -> StreamLayout | None:
    state = partition.model.engine.state
    labels_by_id = {
        row_id: label for row_id, label in zip(ids, labels, strict=True) if row_id in state.row_log.pending
    }
    if not labels_by_id:
        return None
    pending = state.row_log.read_pending(list(labels_by_id), state.schema)
    rows, _ = state.label_encoder.attach_labels(pending.rows, list(labels_by_id.values()), None)
    return None if rows is None else infer_stream_layout(partition.model, rows, key)


def _read_pending_rows(partition: Partition) -> PendingRows:
    state = partition.model.engine.state
    ids = list(state.row_log.pending)
    return PendingRows(ids, state.row_log.read_pending(ids, state.schema).rows)
