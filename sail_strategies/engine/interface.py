"""`Engine`: the one interface that the estimator, the commands and the service use."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from ..data.batch import Batch
from ..data.schema import Schema, TaskName
from ..features.entities import EntityKey
from ..tasks import get_task
from ..unsupervised.anomaly_model import AnomalyModel
from .forecasts import find_forecaster
from .late_labels import LabelJoiner
from .locks import ModelLock
from .predictor import Predictor
from .replica import ReadReplica
from .resolved_ids import LabelOutcome
from .served_predictions import transfer_pending_rows
from .state import StreamState
from .trainer import Trainer
from .validation import InputValidator


class Engine:
    """Thread-safe access to one `StreamState`.

    To predict, take the predictor from `lock_for_reading`. The methods that learn lock for themselves.

    Attributes
    ----------
    state : StreamState
        For reading only. Hold `lock` for a consistent view.
    lock : ModelLock
        Held by whoever uses `state`.
    validator : InputValidator
        Checks a call's input without applying it. Hold `lock` to use it.
    """

    def __init__(self, state: StreamState) -> None:
        self.state = state
        self.lock = ModelLock()
        self._trainer = Trainer(state)
        self.validator = InputValidator(self._trainer)
        self._label_joiner = LabelJoiner(self._trainer)
        self._locked_predictor = _LockedPredictor(self.lock, self._trainer.predictor)
        self._replica = ReadReplica(self._trainer, self.lock) if state.settings.background else None
        self._keeps_intervals_ready = False

    @property
    def schema(self) -> Schema | None:
        """The columns and classes. None until rows have been trained on or remembered."""
        return self.state.schema

    @property
    def task_name(self) -> TaskName | None:
        """None while it depends on labels that are yet to come."""
        return (self.state.schema and self.state.schema.task) or self.state.label_encoder.stated_task

    @property
    def entity_keys(self) -> tuple[EntityKey, ...]:
        return self.state.entity_keys

    @property
    def time_column(self) -> Hashable | None:
        state = self.state
        if state.features:
            return state.features.time_column
        if state.strategy and isinstance(state.strategy.learner, AnomalyModel):
            return state.strategy.learner.time_column
        forecaster = find_forecaster(state) if state.strategy else None
        return forecaster.panel.layout.time_column if forecaster else state.settings.time_column

    def lock_for_reading(self, requires_model: bool = True) -> AbstractContextManager[Predictor]:
        """Return a context that yields a predictor: the read replica's, if another thread is learning.

        With `requires_model`, a replica that has no model yet is not used, and the caller waits.
        """
        return self._replica.lock_for_reading(requires_model) if self._replica else self._locked_predictor

    def lock_for_writing(self) -> AbstractContextManager[object]:
        """Return a context that locks the state for work that may take long. It is reentrant."""
        return self._replica.lock_for_writing() if self._replica else self.lock.native

    @contextmanager
    def lock_and_pause_serving(self) -> Iterator[None]:
        """Lock for writing, with every served row in `state` and no prediction under way. Keep it short."""
        with self.lock_for_writing(), self._replica.pause_serving() if self._replica else nullcontext():
            yield

    def enable_read_replica(self) -> None:
        """Let other threads predict during training, as `background=True` does."""
        with self.lock:
            self._replica = self._replica or ReadReplica(self._trainer, self.lock)

    def train(self, X: Any, y: Any, weights: Any = None) -> None:
        with self.lock_for_writing():
            self._trainer.train(X, y, weights)
            self._refresh_intervals()

    def label(self, ids: Any, y: Any, weights: Any = None) -> None:
        with self.lock_for_writing():
            self._label_joiner.label(ids, y, weights)
            self._refresh_intervals()

    def label_each(self, ids: Any, y: Any, weights: Any = None, force: bool = False) -> list[LabelOutcome]:
        with self.lock_for_writing():
            outcomes = self._label_joiner.label_each(ids, y, weights, force)
            self._refresh_intervals()
            return outcomes

    def get_outcomes(self, ids: Sequence[Hashable]) -> list[LabelOutcome]:
        """Return each id's outcome for a label that changes nothing, such as a missing one or a retry."""
        return self.state.row_log.get_outcomes(ids)

    def has_overdue_rows(self) -> bool:
        """Return whether `close_label_windows` has any row to resolve. Hold `lock` to call it."""
        return bool(self.state.row_log.find_overdue_ids())

    def close_label_windows(self) -> None:
        """Label or expire the pending rows whose `label_window` has closed. Call it after observing rows.

        With a read replica it does nothing while another thread is learning; the next call catches up.
        """
        if self.state.row_log.label_window and self.lock.acquire(0 if self._replica else -1):
            try:
                if self.state.row_log.find_overdue_ids():
                    with self.lock_for_writing():
                        self._label_joiner.close_label_windows()
            finally:
                self.lock.release()

    def update_input_features(self, rows: Batch) -> None:
        """Let later time-window features count the predicted `rows`, which are not stored for labels.

        With it, a call that is split into several has the features of one call.
        """
        with self.lock:
            if self.state.features:
                self.state.features.update_inputs(rows)
            if self.state.strategy:
                self.state.strategy.learner.update_inputs(rows)

    def start_from_pretrained(self, X: Any) -> None:
        """Start on rows that are about to be predicted by a pipeline that the user has fitted."""
        with self.lock:
            self._trainer.start_from_pretrained(X)

    def start_from_schema(self, schema: Schema) -> None:
        """Take the columns, the task and the classes from `schema`, and not from the first batch."""
        with self.lock:
            self.state.adopt_schema(schema)

    def keep_intervals_ready(self) -> None:
        """From now on, make the fits for intervals after each training step, so that no reader waits."""
        self._keeps_intervals_ready = self._replica is not None

    @property
    def keeps_intervals_ready(self) -> bool:
        return self._keeps_intervals_ready

    def warm_up(self) -> None:
        """Do the work that a loaded model's first prediction or interval would, which can take a second."""
        with self.lock_for_writing():
            state = self.state
            if state.features and state.row_log.labelled_count:
                last_row = replace(state.get_strategy().window.last(1), features=None)
                self._trainer.predictor.predict_rows(last_row)
            self._refresh_intervals()

    def adopt_pending_rows(self, source: "Engine", version: int) -> None:
        """Take over the pending rows of `source`, which this engine replaces as `version`."""
        with self.lock:
            transfer_pending_rows(source.state, self._trainer)
            self.state.set_version(version)

    def count_pending_rows(self) -> int:
        """Return the number of pending rows, without waiting for a training step."""
        return self._replica.count_pending_rows() if self._replica else len(self.state.row_log.pending)

    def set_cost_rule(self, threshold: Any, costs: Any) -> None:
        with self.lock:
            self.state.set_cost_rule(threshold, costs)

    def get_saved_state(self) -> Any:
        """Return the object that holds everything that is saved."""
        return self.state

    def _refresh_intervals(self) -> None:
        state = self.state
        if not self._keeps_intervals_ready or not state.row_log.labelled_count:
            return
        if get_task(state.get_schema()).supports_intervals and state.settings.horizon is None:
            state.uncertainty.prepare_intervals(
                state.get_model_context(), has_long_horizons=state.features is not None
            )


class _LockedPredictor:
    """A context that holds `lock` and yields `predictor`. It is reused, being cheaper than a generator."""

    def __init__(self, lock: ModelLock, predictor: Predictor) -> None:
        self._lock = lock
        self._predictor = predictor

    def __enter__(self) -> Predictor:
        self._lock.native.acquire()
        return self._predictor

    def __exit__(self, *exception: object) -> None:
        self._lock.native.release()
