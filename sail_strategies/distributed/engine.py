"""`PartitionedEngine`: the interface of `Engine`, over the partitions of a stream."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from ..data.batch import Batch
from ..engine import Engine, LabelOutcome, Predictor
from .actor import encode_request
from .datasets import is_dataset_source
from .partition import Partition
from .predictor import PartitionedPredictor, RoutedRows
from .state import PartitionedState
from .trainer import PartitionedTrainer


class PartitionedEngine(Engine):
    """Routes each call to the engines of the partitions. It makes one call at a time, and has no replica."""

    state: PartitionedState

    def __init__(self, state: PartitionedState) -> None:
        super().__init__(state)
        self.lock = state.group.lock
        self._partitioned_trainer = PartitionedTrainer(state)
        self._partitioned_predictor = PartitionedPredictor(state)

    @property
    def time_column(self) -> Hashable | None:
        group = self.state.group
        if not group.fitted_partitions:
            return self.state.settings.time_column
        return group.statuses[group.largest_partition].time_column

    @contextmanager
    def lock_for_reading(self, requires_model: bool = True) -> Iterator[Predictor]:
        with self.lock:
            yield self._partitioned_predictor

    def enable_read_replica(self) -> None:
        """Do nothing: an actor runs one request at a time, so predictions wait for a training step."""

    def start_from_pretrained(self, X: Any) -> None:
        """Do nothing: the partitions start from the first labelled rows."""

    def train(self, X: Any, y: Any, weights: Any = None) -> None:
        trainer = self._partitioned_trainer
        with self.lock:
            train = trainer.train_on_dataset if is_dataset_source(X) else trainer.train_on_frame
            train(X, y, weights)

    def label(self, ids: Any, y: Any, weights: Any = None) -> None:
        with self.lock:
            self._partitioned_trainer.label_rows(ids, y, weights)

    def label_each(self, ids: Any, y: Any, weights: Any = None, force: bool = False) -> list[LabelOutcome]:
        with self.lock:
            return self._partitioned_trainer.label_each_row(ids, y, weights, force)

    def close_label_windows(self) -> None:
        with self.lock:
            if any(status.has_overdue_rows for status in self.state.group.statuses):
                self._partitioned_trainer.close_label_windows()

    def update_input_features(self, rows: Batch) -> None:
        assert isinstance(rows, RoutedRows)
        requests = {
            partition: encode_request(Partition.update_input_features, payload=query)
            for partition, query in rows.queries.items()
        }
        with self.lock:
            self.state.apply_changes(requests)

    def adopt_pending_rows(self, source: Engine, version: int) -> None:
        """Let each partition take over the pending rows of the same partition of `source`."""
        assert isinstance(source, PartitionedEngine)
        state = self.state
        with self.lock, source.lock:
            if state.layout is None and source.state.layout is not None:
                state.adopt_layout(source.state.layout, {})
            paths = source.state.group.take_checkpoints()
            state.apply_changes(
                {
                    partition: encode_request(Partition.adopt_pending_rows, path.read_bytes())
                    for partition, path in enumerate(paths)
                }
            )
            state.set_version(version)
