"""`MultiTargetEngine`: the interface of `Engine`, over one engine for each target."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Generic, TypeVar

from ...data.batch import Batch
from ...data.schema import TaskName
from ...data.shared_inputs import SharedInputs
from ...data.target_columns import read_target_columns
from ...data.targets import as_column, validate_weights
from ...data.values import is_missing
from ...features.input_runner import CachingInputRunner
from ...storage.persistent import is_package_class
from ..interface import Engine
from ..predictor import Predictor
from ..resolved_ids import LabelOutcome
from ..row_ids import read_ids
from ..settings import Settings
from ..shared_work import SharedWork
from ..state import StreamState
from . import validation
from .locks import CombinedLock, enter_contexts
from .predictor import MultiTargetPredictor, find_first_started
from .states import TargetStates, name_target_in_errors

T = TypeVar("T")

OUTCOME_PRECEDENCE: tuple[LabelOutcome, ...] = (
    *("corrected", "accepted", "repeated"),
    *("pending", "expired", "unknown"),
)
"""An id's outcome is the first of these that one of its labels has."""


@dataclass
class TargetCall(Generic[T]):
    """One target's validated part of a call. `first_rows` are its labelled rows, if they are its first."""

    run: Callable[[], T]
    first_rows: Batch | None = None


class MultiTargetEngine(Engine):
    """Passes each call to the engine of each target. All targets accept a call, or none does.

    The rows of a call are parsed once, the inputs are monitored once, and equal input blocks compute their
    features once. A search of a built-in model starts from the winner of a strongly correlated target. All
    else depends on the labels. The targets share one version number.

    Attributes
    ----------
    states : TargetStates
        What is saved.
    by_target : dict
        Each target's engine.
    """

    def __init__(self, states: TargetStates) -> None:
        self.states = states
        self.by_target = {name: Engine(state) for name, state in states.by_target.items()}
        self.lock = CombinedLock([engine.lock for engine in self.by_target.values()])
        self._has_replicas = states.settings.background
        self._keeps_intervals_ready = False
        input_runner = CachingInputRunner()
        for index, (name, state) in enumerate(states.by_target.items()):
            state.event_log.set_target(name)
            searches = states.searches if state.settings.search_method_params is None else None
            state.share_work(SharedWork(name, input_runner, searches))
            if index and not _may_respond_to_input_drift(state):
                state.disable_input_monitor()

    @property
    def state(self) -> StreamState:  # type: ignore[override]
        """The state of the first target that has a model. It stands for all in questions about the inputs."""
        return find_first_started(list(self.states.by_target.values()))

    @property
    def task_name(self) -> TaskName | None:
        """The task of all targets. None if they differ, or while it depends on future labels."""
        task_names = {engine.task_name for engine in self.by_target.values()}
        return task_names.pop() if len(task_names) == 1 else None

    @contextmanager
    def lock_for_reading(self, requires_model: bool = True) -> Iterator[Predictor]:
        first_state = self.state
        # A target that has no labels yet must not make the others wait for a training step.
        contexts = (
            engine.lock_for_reading(requires_model and engine.state is first_state)
            for engine in self.by_target.values()
        )
        with enter_contexts(contexts) as predictors:
            yield MultiTargetPredictor(dict(zip(self.by_target, predictors, strict=True)))

    def lock_for_writing(self) -> AbstractContextManager[object]:
        if not self._has_replicas:
            return self.lock
        return enter_contexts(engine.lock_for_writing() for engine in self.by_target.values())

    @contextmanager
    def lock_and_pause_serving(self) -> Iterator[None]:
        contexts = (engine.lock_and_pause_serving() for engine in self.by_target.values())
        with self.lock_for_writing(), enter_contexts(contexts):
            yield

    def enable_read_replica(self) -> None:
        self._has_replicas = True
        for engine in self.by_target.values():
            engine.enable_read_replica()

    def train(self, X: Any, y: Any, weights: Any = None) -> None:
        """Train the targets that `y` has. The others do not see the rows, so a later call can bring them."""
        columns = read_target_columns(y, list(self.by_target))
        inputs = SharedInputs(X)
        with self.lock_for_writing():
            rows = self.state.read_rows(inputs, will_be_stored=True)
            row_count = 0 if rows is None else len(rows)
            weights = None if weights is None or rows is None else validate_weights(weights, row_count)
            calls: dict[Hashable, TargetCall[None]] = {}
            for name, column in columns.items():
                engine = self.by_target[name]
                with name_target_in_errors(name):
                    labels = as_column(column, row_count, "y")
                    first_rows = validation.validate_training(engine, inputs, labels, weights)
                calls[name] = TargetCall(partial(engine.train, inputs, labels, weights), first_rows)
            self._run_step(calls)

    def label(self, ids: Any, y: Any, weights: Any = None) -> None:
        """Label the targets that `y` has. A row goes on waiting for a label that it lacks.

        A row in which all labels are missing is dropped for the targets of `y`, as for a single target.
        """
        ids = read_ids(ids)
        columns = self._read_labels(y, len(ids))
        weights = None if weights is None else validate_weights(weights, len(ids))
        is_dropped = [all(map(is_missing, labels)) for labels in zip(*columns.values(), strict=True)]
        with self.lock_for_writing():
            states = [self.by_target[name].state for name in columns]
            calls = {}
            for name, labels in columns.items():
                engine = self.by_target[name]
                is_delivered = [
                    _is_for_target(row_id, engine.state, states) if drops_row else not is_missing(label)
                    for row_id, label, drops_row in zip(ids, labels, is_dropped, strict=True)
                ]
                own_ids = list(compress(ids, is_delivered))
                own_labels = list(compress(labels, is_delivered))
                own_weights = None if weights is None else weights[is_delivered]
                with name_target_in_errors(name, list(compress(range(len(ids)), is_delivered))):
                    first_rows = validation.validate_labels(engine, own_ids, own_labels, own_weights)
                calls[name] = TargetCall(partial(engine.label, own_ids, own_labels, own_weights), first_rows)
            self._run_step(calls)

    def label_each(self, ids: Any, y: Any, weights: Any = None, force: bool = False) -> list[LabelOutcome]:
        """Deliver or correct the labels in `y`, and return one outcome for each id."""
        ids = read_ids(ids)
        columns = self._read_labels(y, len(ids))
        weights = None if weights is None else validate_weights(weights, len(ids))
        with self.lock_for_writing():
            calls = {}
            for name, labels in columns.items():
                engine = self.by_target[name]
                with name_target_in_errors(name):
                    first_rows = validation.validate_each_label(engine, ids, labels, weights)
                calls[name] = TargetCall(partial(engine.label_each, ids, labels, weights, force), first_rows)
            return self._merge_outcomes(ids, columns, self._run_step(calls))

    def get_outcomes(self, ids: Sequence[Hashable]) -> list[LabelOutcome]:
        """Return each id's outcome for a call without labels: "pending" while any target waits for it."""
        outcome_lists = [state.row_log.get_outcomes(ids) for state in self.states.by_target.values()]
        return [
            "pending" if "pending" in outcomes else min(outcomes, key=OUTCOME_PRECEDENCE.index)
            for outcomes in zip(*outcome_lists, strict=True)
        ]

    def has_overdue_rows(self) -> bool:
        return any(engine.has_overdue_rows() for engine in self.by_target.values())

    def close_label_windows(self) -> None:
        if self.state.row_log.label_window and self.lock.acquire(0 if self._has_replicas else -1):
            try:
                if self.has_overdue_rows():
                    with self.lock_for_writing():
                        self._run_step(
                            {
                                name: TargetCall(engine.close_label_windows)
                                for name, engine in self.by_target.items()
                            }
                        )
            finally:
                self.lock.release()

    def update_input_features(self, rows: Batch) -> None:
        for engine in self.by_target.values():
            engine.update_input_features(rows)

    def start_from_pretrained(self, X: Any) -> None:
        for engine in self.by_target.values():
            if engine.state.settings.pipeline_is_fitted:
                engine.start_from_pretrained(X)

    def keep_intervals_ready(self) -> None:
        self._keeps_intervals_ready = self._has_replicas
        for engine in self.by_target.values():
            engine.keep_intervals_ready()

    def warm_up(self) -> None:
        for engine in self.by_target.values():
            engine.warm_up()

    def adopt_pending_rows(self, source: Engine, version: int) -> None:
        """Let each target take the pending rows of the same target of `source`, or else of its first."""
        sources = source.by_target if isinstance(source, MultiTargetEngine) else {}
        for name, engine in self.by_target.items():
            engine.adopt_pending_rows(sources.get(name, source), version)

    def count_pending_rows(self) -> int:
        """Return the number of rows that wait for the target that is furthest behind."""
        return max(engine.count_pending_rows() for engine in self.by_target.values())

    def set_cost_rule(self, threshold: Any, costs: Any) -> None:
        with self.lock:
            self.states.set_cost_rule(threshold, costs)

    def get_saved_state(self) -> TargetStates:
        return self.states

    def _read_labels(self, y: Any, row_count: int) -> dict[Hashable, list[Any]]:
        columns = read_target_columns(y, list(self.by_target))
        return {name: as_column(column, row_count, f"y[{name!r}]") for name, column in columns.items()}

    def _validate_first_settings(self, calls: Mapping[Hashable, TargetCall[T]]) -> dict[Hashable, Settings]:
        """Return the settings of each target that `calls` start, or raise if they do not suit its rows."""
        first_rows = {name: call.first_rows for name, call in calls.items() if call.first_rows is not None}
        if first_rows:
            self.states.check_rule_applies({name: rows.schema for name, rows in first_rows.items()})
        first_settings = {}
        for name, rows in first_rows.items():
            first_settings[name] = self.states.select_settings(name, rows.schema)
            with name_target_in_errors(name):
                validation.check_can_start(first_settings[name], rows)
        return first_settings

    def _run_step(self, calls: Mapping[Hashable, TargetCall[T]]) -> dict[Hashable, T]:
        """Make each target's call, unless one cannot start. If one target's fit fails, the others learn."""
        for name, settings in self._validate_first_settings(calls).items():
            self.by_target[name].set_cost_rule(settings.threshold, settings.costs)
        results = {}
        errors = []
        self._equalize_versions()
        try:
            for name, call in calls.items():
                try:
                    results[name] = call.run()
                except Exception as error:
                    error.add_note(f"The target was {name!r}.")
                    errors.append(error)
        finally:
            self._equalize_versions()
        if errors:
            raise errors[0]
        return results

    def _equalize_versions(self) -> None:
        states = self.states.by_target.values()
        version = max(state.version for state in states)
        for state in states:
            state.set_version(version)

    def _merge_outcomes(
        self,
        ids: list[Hashable],
        columns: dict[Hashable, list[Any]],
        outcomes_by_target: dict[Hashable, list[LabelOutcome]],
    ) -> list[LabelOutcome]:
        """Return one outcome for each of `ids`, from those of the targets for which it had a label."""
        merged = self.get_outcomes(ids)
        for index in range(len(ids)):
            outcomes = [
                outcomes_by_target[name][index]
                for name, labels in columns.items()
                if not is_missing(labels[index])
            ]
            merged[index] = min(outcomes, key=OUTCOME_PRECEDENCE.index, default=merged[index])
        return merged


def create_engine(state: StreamState | TargetStates) -> Engine:
    """Return the engine for a new or a loaded `state`."""
    return MultiTargetEngine(state) if isinstance(state, TargetStates) else Engine(state)


def list_engines(engine: Engine) -> list[Engine]:
    """Return the engine of each target of `engine`, which is `engine` itself if it has one target."""
    return list(engine.by_target.values()) if isinstance(engine, MultiTargetEngine) else [engine]


def _is_for_target(row_id: Hashable, state: StreamState, all_states: list[StreamState]) -> bool:
    """Whether `state` is to drop the row. An id that no target waits for goes to all, which refuse it."""
    return row_id in state.row_log.pending or not any(row_id in other.row_log.pending for other in all_states)


def _may_respond_to_input_drift(state: StreamState) -> bool:
    """Whether the strategy of `state` needs an input monitor of its own. Any of a user's own class may."""
    strategy = state.strategy or state.settings.build_strategy()
    return not is_package_class(type(strategy)) or any(
        action.tags.consumes_input_drift for action in strategy.pipeline_actions
    )
