"""Lets other threads predict while one thread learns."""

import os
import sys
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ..data.batch import Batch, Prediction
from ..data.revision import convert_batch
from ..data.schema import Schema
from .column_revision import has_revised_types
from .locks import ModelLock
from .predictor import Predictor
from .state import StreamState
from .trainer import Trainer

COPY_TIME_SHARE = 0.04
"""The share of the time that copying may take. Beyond that, one copy serves for several training steps."""
MAX_COPY_BUDGET_SECONDS = 0.2
LOCK_POLL_SECONDS = 0.0005
SWITCH_INTERVAL_SECONDS = 0.0002


@contextmanager
def short_switch_interval() -> Iterator[None]:
    """Shorten the thread switch interval. A prediction may wait for the GIL dozens of times, 5 ms each."""
    previous_interval = sys.getswitchinterval()
    if previous_interval < 2 * SWITCH_INTERVAL_SECONDS:  # Whoever has set that will restore it.
        yield
        return
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(previous_interval)


class ReadReplica:
    """A copy of the state that predicts while the primary state is locked for learning.

    The replica keeps the rows that it serves in a row log of its own. When the training step ends, they move
    to the primary, so learning and serving share nothing that changes.

    Parameters
    ----------
    primary : Trainer
        Changes the primary state.
    primary_lock : ModelLock
        Guards the primary state.
    """

    def __init__(self, primary: Trainer, primary_lock: ModelLock) -> None:
        self._primary = primary
        self._primary_lock = primary_lock
        self._lock = ModelLock()
        """Guards `_serving`."""
        self._serving: StreamState | None = None
        """What predicts during the current training step."""
        self._last_copy: StreamState | None = None
        self._last_copy_arrival_count = 0
        self._writer: tuple[int, int] | None = None
        """The process and thread that hold the primary's lock for writing."""
        self._copy_budget_seconds = MAX_COPY_BUDGET_SECONDS
        self._budget_updated_at = time.monotonic()

    @contextmanager
    def lock_for_reading(self, requires_model: bool) -> Iterator[Predictor]:
        """Yield the primary's predictor if that is free, and else the replica's."""
        timeout = 0.0
        while not self._primary_lock.acquire(timeout):
            with self._lock:
                if self._serving and (self._serving.strategy or not requires_model):
                    yield Predictor(self._serving, self._hold_rows)
                    return
            timeout = LOCK_POLL_SECONDS
        try:
            yield self._primary.predictor
        finally:
            self._primary_lock.release()

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Lock the primary, and serve from the replica meanwhile. It is reentrant."""
        with self._primary_lock, short_switch_interval():
            writer = (os.getpid(), threading.get_ident())
            if self._writer == writer:
                yield
                return
            try:
                self._writer = writer
                self._start_serving()
                yield
            finally:
                with self._lock:
                    try:
                        self._move_rows_to_primary()
                    finally:
                        self._serving = None
                        self._writer = None

    @contextmanager
    def pause_serving(self) -> Iterator[None]:
        """For the writer: move the replica's rows to the primary, and block predictions until the exit."""
        with self._lock:
            self._move_rows_to_primary()
            yield

    def count_pending_rows(self) -> int:
        """Return the number of pending rows in the primary and the replica together."""
        primary_pending = self._primary.state.row_log.pending
        with self._lock:
            replica_count = len(self._serving.row_log.pending) if self._serving else 0
            return min(len(primary_pending) + replica_count, primary_pending.max_size)

    def _hold_rows(self, ids: list[Hashable], rows: Batch, prediction: Prediction | None) -> None:
        assert self._serving is not None
        serving = self._serving
        if has_revised_types(serving, rows.schema):  # Only the primary can rebuild the model.
            rows = convert_batch(rows, serving.schema or rows.schema)
        serving.row_log.append_pending(ids, rows, prediction)
        if rows.schema is not serving.schema:
            self._serving = serving.copy_with(serving.row_log, rows.schema)

    def _start_serving(self) -> None:
        primary = self._primary.state
        now = time.monotonic()
        earned_seconds = COPY_TIME_SHARE * (now - self._budget_updated_at)
        self._copy_budget_seconds = min(self._copy_budget_seconds + earned_seconds, MAX_COPY_BUDGET_SECONDS)
        self._budget_updated_at = now
        if self._last_copy and self._can_reuse(self._last_copy):
            self._serve_with_empty_log(self._last_copy)
            return
        started = time.thread_time()
        self._last_copy = None
        # Nothing is learned until the deep copy is made, so until then the primary's model can predict.
        shallow_copy = primary.make_shallow_copy()
        self._serving = shallow_copy
        deep_copy = _copy_models(shallow_copy)
        with self._lock:
            deep_copy = deep_copy or _copy_models(shallow_copy)
            if deep_copy:
                self._serving = deep_copy.copy_with(self._serving.row_log, self._serving.schema)
                self._last_copy = deep_copy
                self._last_copy_arrival_count = primary.row_log.pending.inserted_count
            else:  # For a model that cannot be copied, readers wait.
                self._move_rows_to_primary()
                self._serving = None
        self._copy_budget_seconds -= time.thread_time() - started

    def _can_reuse(self, state_copy: StreamState) -> bool:
        primary = self._primary.state
        if _get_layout(state_copy) != _get_layout(primary):
            return False
        is_current = (
            state_copy.version == primary.version
            and self._last_copy_arrival_count == primary.row_log.pending.inserted_count
        )
        return is_current or self._copy_budget_seconds < 0

    def _serve_with_empty_log(self, state_copy: StreamState) -> None:
        row_log = self._primary.state.row_log.make_replica_log(state_copy.row_log.labelled)
        self._serving = state_copy.copy_with(row_log, state_copy.schema)

    def _move_rows_to_primary(self) -> None:
        """Either side may have met new columns meanwhile."""
        if not self._serving:
            return
        replica_log = self._serving.row_log
        self._serve_with_empty_log(self._serving)
        state = self._primary.state
        state.row_log.count_expired_rows(replica_log.expired_count)
        pending = replica_log.pending.read_all_rows()
        if pending:
            rows = convert_batch(pending.rows, _merge_schemas(state.schema, pending.rows.schema))
            self._primary.hold_rows(list(replica_log.pending), rows, pending.prediction)
        served = replica_log.served.read_all_rows()
        if served and state.schema:
            state.row_log.served.add_rows(convert_batch(served.rows, state.schema), served.prediction)


def _copy_models(state: StreamState) -> StreamState | None:
    """Return None if copying fails. A concurrent prediction can cause that, by filling a cache."""
    with suppress(Exception):
        return state.copy_models()
    return None


def _get_layout(state: StreamState) -> object:
    """Return the properties in which a copy must equal the primary, even if its model is older."""
    schema = state.schema
    columns = schema and (schema.names, schema.kinds, schema.classes, schema.task)
    return columns, state.cost_rule, state.strategy and state.uncertainty.fit_version


def _merge_schemas(primary: Schema | None, replica: Schema) -> Schema:
    """Return `primary`, with the columns of `replica` if those only extend its own."""
    if primary is None:
        return replica
    kind_pairs = zip(primary.kinds, replica.kinds, strict=False)
    is_extension = primary.names == replica.names[: len(primary.names)] and all(
        kind in (replica_kind, "empty") for kind, replica_kind in kind_pairs
    )
    if primary.kinds == replica.kinds or not is_extension:
        return primary
    return replace(
        replica,
        task=primary.task,
        classes=primary.classes,
        features=primary.features,
        time_column=primary.time_column,
    )
