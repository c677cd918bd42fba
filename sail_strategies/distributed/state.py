"""The driver's view of a partitioned stream, in the form of one model's `StreamState`."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..engine import Settings
from ..engine.state import StreamState, make_not_fitted_error
from ..events import Corrections, Event, EventLog, FunctionCallback
from ..features.entities import EntityKey
from ..insight.decisions import make_cost_rule
from .actor import Reply, encode_request
from .group import PartitionGroup, Requests
from .layout import StreamLayout
from .notices import Notice
from .numbering import RowNumbering
from .partition import Partition
from .row_log import PartitionedRowLog
from .schemas import convert_codes, convert_prediction, convert_rows, merge_schemas
from .snapshots import Snapshot

SHARED_EFFORT_FRACTION = 0.7
"""The fraction of `effort` that several partitions divide. With all of it they are slower than their number
suggests: each repeats the fits on short windows, and all wait whenever one makes a long fit."""


class PartitionedState(StreamState, tag="partitioned_state"):
    """The schema, the version, the events and the row counts of all partitions together.

    Its `strategy` only describes those of the partitions, and never learns. Callbacks see one stream: after
    each call they get what the partitions have reported, with the stream's row numbers and class codes.

    Parameters
    ----------
    settings : Settings
        Those of each partition's model.
    partition_key : tuple
        The columns that decide a row's partition.
    group : PartitionGroup
        New partitions.
    snapshot : Snapshot, optional
        The saved state to continue from.

    Attributes
    ----------
    layout : StreamLayout or None
        None until the first labels. Until then, partition 0 holds all pending rows.
    numberings : list of RowNumbering
        They convert each partition's row numbers to the stream's.
    """

    def __init__(
        self,
        settings: Settings,
        partition_key: EntityKey,
        group: PartitionGroup,
        snapshot: Snapshot | None = None,
    ) -> None:
        super().__init__(settings)
        self.partition_key = partition_key
        self.group = group
        self.layout: StreamLayout | None = None
        self.numberings = [RowNumbering() for _ in group.partitions]
        if snapshot is None:
            self.discard_layout()
        else:
            group.load_checkpoints(snapshot.model_paths)
            self.layout = snapshot.layout
            self.schema = snapshot.schema
            self.event_log = snapshot.event_log
            self.version = snapshot.version
            self.numberings = list(map(RowNumbering, snapshot.row_spans))
            self._start_strategy_if_fitted()
        self.row_log: PartitionedRowLog = PartitionedRowLog(  # type: ignore[assignment]
            group, self.event_log, settings.build_label_window()
        )

    @property
    def entity_keys(self) -> tuple[EntityKey, ...]:
        """The keys that any partition uses."""
        return tuple(dict.fromkeys(key for status in self.group.statuses for key in status.entity_keys))

    def get_layout(self) -> StreamLayout:
        """Return the layout of a model that has started, or raise `NotFittedError`."""
        if self.strategy is None or self.layout is None:
            raise make_not_fitted_error()
        return self.layout

    def adopt_layout(self, layout: StreamLayout, pending_rows: dict[int, Any]) -> None:
        """Start each partition again from `layout`, with its `PendingRows` in `pending_rows`."""
        self.group.apply_changes(
            {
                partition: encode_request(
                    Partition.create_model,
                    self._build_partition_settings(),
                    layout,
                    pending_rows.get(partition),
                )
                for partition in self.group.partitions
            }
        )
        self.layout = layout
        self.schema = layout.schema

    def discard_layout(self) -> None:
        """Start each partition again without a layout. It calls no actor."""
        self.group.reset_partitions(
            encode_request(Partition.create_model, self._build_partition_settings(), None)
        )
        self.layout = None
        self.schema = None

    def apply_changes(self, requests: Requests, reads_shards: bool = False) -> dict[int, Any]:
        """Apply `requests` to all or to none, notify the callbacks, and return the values.

        With `reads_shards`, no rows reach the driver, so the callbacks get only the events.
        """
        needs_rows = not all(isinstance(callback, FunctionCallback) for callback in self.event_log.callbacks)
        previous_statuses = list(self.group.statuses)
        replies = self.group.apply_changes(requests, reads_shards, needs_rows and not reads_shards)
        statuses = self.group.statuses
        for partition in replies:
            schema = statuses[partition].schema
            if schema is not None:
                self.schema = merge_schemas(self.schema, schema)
        self._start_strategy_if_fitted()
        if any(statuses[index].version != previous_statuses[index].version for index in replies):
            self.version += 1
        stream_ends = self._number_rows(replies, [status.rows_seen for status in previous_statuses])
        if reads_shards:
            self._emit_interleaved_events(replies)
        else:
            self._repeat_notices(replies, stream_ends)
        return {partition: reply.value for partition, reply in replies.items()}

    def set_cost_rule(self, threshold: Any, costs: Any) -> None:
        rule = make_cost_rule(threshold, costs)
        request = encode_request(Partition.call_model, "set_params", threshold=threshold, costs=costs)
        self.apply_changes(dict.fromkeys(self.group.partitions, request))
        self.cost_rule = rule
        self.settings = replace(self.settings, threshold=threshold, costs=costs)

    def take_snapshot(self, extras: dict[str, Any]) -> Snapshot:
        """Bring the checkpoints up to date, and return them with the driver's own state and `extras`."""
        return Snapshot(
            settings=self.settings,
            partition_key=self.partition_key,
            layout=self.layout,
            schema=self.schema,
            event_log=self.event_log,
            version=self.version,
            row_spans=[numbering.get_spans() for numbering in self.numberings],
            extras=extras,
            model_paths=self.group.take_checkpoints(),
        )

    def _build_partition_settings(self) -> Settings:
        """Share `effort` among the partitions.

        A search or a refit samples a bounded number of rows, so it costs a partition as much as one model.
        """
        effort = self.settings.effort
        if not isinstance(effort, Real) or isinstance(effort, bool) or effort <= 0:
            return self.settings  # The partitions refuse it, and name the user's value.
        partition_count = len(self.group.partitions)
        shared_effort = float(effort) * (SHARED_EFFORT_FRACTION if partition_count > 1 else 1)
        return replace(self.settings, effort=shared_effort / partition_count)

    def _start_strategy_if_fitted(self) -> None:
        if self.strategy or self.layout is None or not self.group.fitted_partitions:
            return
        settings = self.settings
        if settings.horizon is not None:  # A forecaster needs more than one row, and may load a network.
            settings = replace(
                settings, horizon=None, pretrained=None, pipeline=None, pipeline_params_grid=None
            )
        self.strategy = settings.start_strategy(replace(self.layout.first_row), EventLog())

    def _number_rows(self, partitions: Iterable[int], previous_row_counts: list[int]) -> dict[int, int]:
        """Number the rows that `partitions` have just learned. Return the stream's row count after each."""
        row_counts = {partition: self.group.statuses[partition].rows_seen for partition in partitions}
        new_counts = {index: row_counts[index] - previous_row_counts[index] for index in row_counts}
        stream_end = self.event_log.row_count
        call_end = stream_end + sum(new_counts.values())
        stream_ends = {}
        for partition, new_count in new_counts.items():
            stream_end += new_count
            stream_ends[partition] = stream_end
            if new_count:
                self.numberings[partition].add_span(row_counts[partition], stream_end, call_end)
        return stream_ends

    def _repeat_notices(self, replies: dict[int, Reply], stream_ends: dict[int, int]) -> None:
        """Repeat the notices of `replies`, as if the partitions had run in turn."""
        call_start = self.event_log.row_count
        for partition, reply in replies.items():
            row_offset = stream_ends[partition] - self.group.statuses[partition].rows_seen
            for notice in reply.notices:
                self.event_log.set_row_count(row_offset + notice.row_count)
                self._repeat_notice(partition, notice, call_start)
            self.event_log.set_row_count(stream_ends[partition])

    def _emit_interleaved_events(self, replies: dict[int, Reply]) -> None:
        """Emit the events of a dataset, whose rows the partitions have learned side by side."""
        call_start = self.event_log.row_count
        events = [
            self.numberings[partition].interpolate_event(notice.arguments[0], partition)
            for partition, reply in replies.items()
            for notice in reply.notices
        ]
        for event in sorted(events, key=lambda event: event.row):
            self.event_log.set_row_count(max(event.row, call_start))
            self.event_log.emit(event)
        self.event_log.set_row_count(sum(status.rows_seen for status in self.group.statuses))

    def _repeat_notice(self, partition: int, notice: Notice, call_start: int) -> None:
        event_log = self.event_log
        match notice.hook:
            case "on_event":
                event_log.emit(self._convert_event(partition, notice.arguments[0], notice.row_count))
            case "on_batch":
                event_log.notify("on_batch", *self._convert_batch(partition, call_start, *notice.arguments))
            case "on_corrections":
                event_log.notify("on_corrections", self._convert_corrections(partition, *notice.arguments))
            case _:
                event_log.notify(notice.hook, *notice.arguments)

    def _convert_event(self, partition: int, event: Event, partition_row_count: int) -> Event:
        details = {**event.details, "partition": partition, "partition_row": event.row}
        if "change_row" in details:
            change_row = self.numberings[partition].convert_row_numbers(np.array(details["change_row"]))
            details["change_row"] = int(np.nan_to_num(change_row, nan=self.event_log.row_count))
        row = self.event_log.row_count - (partition_row_count - event.row)
        return replace(event, row=row, details=details)

    def _convert_batch(
        self, partition: int, call_start: int, rows: Batch, prediction: Prediction | None
    ) -> tuple[Batch, Prediction | None]:
        """Convert a learned batch. It was predicted before the call that began at row `call_start`."""
        schema = self.get_schema()
        if prediction is not None:
            row_counts = np.full(len(rows), float(call_start))
            if prediction.labelled_row_count is not None:
                served_counts = self.numberings[partition].convert_row_counts(prediction.labelled_row_count)
                row_counts = np.fmin(served_counts, row_counts)
            prediction = convert_prediction(prediction, rows.schema.classes, schema)
            prediction = replace(prediction, labelled_row_count=row_counts)
        return convert_rows(rows, schema), prediction

    def _convert_corrections(self, partition: int, corrections: Corrections) -> Corrections:
        schema = self.get_schema()
        classes = self.group.statuses[partition].classes
        return replace(
            corrections,
            row_numbers=self.numberings[partition].convert_row_numbers(corrections.row_numbers),
            prediction=convert_prediction(corrections.prediction, classes, schema),
            previous_y=convert_codes(corrections.previous_y, classes, schema),
            y=convert_codes(corrections.y, classes, schema),
        )
