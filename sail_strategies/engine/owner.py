"""How an estimator creates, replaces and calls its engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from ..data.schema import Schema
from ..data.target_columns import find_target_names
from ..tasks import TASKS, Task
from .interface import Engine
from .multi_target import MultiTargetEngine, TargetStates, create_engine, list_engines
from .multi_target.merging import for_each_target
from .predictor import PredictionResult
from .settings import Settings
from .state import StreamState, make_not_fitted_error

T = TypeVar("T")
UNSAVED_ATTRIBUTES = ("_engine", "_added_callbacks", "_target_models", "_target_name")


def _find_common_task(tasks_by_target: Mapping[Hashable, Task | None]) -> Task | None:
    tasks = set(tasks_by_target.values())
    return tasks.pop() if len(tasks) == 1 else None


class EngineOwner(ABC):
    """The base class of `SAILAutoPipeline`, which has an attribute for each field of `Settings`.

    scikit-learn's constructors may only store their parameters, so the engine is created on first use. It is
    replaced if the settings change before it has accepted rows, or if the first labels have several targets.
    """

    callbacks: Any
    threshold: Any
    costs: Any
    targets: Any = None
    _engine: Engine | None = None
    _target_models: Mapping[Hashable, Any] = MappingProxyType({})
    _target_name: Hashable | None = None
    _added_callbacks: tuple[Any, ...] = ()

    @property
    @abstractmethod
    def is_fitted(self) -> bool:
        """Whether the estimator can predict."""

    @abstractmethod
    def _create_estimator(self, settings: Settings) -> "EngineOwner":
        """Return an unfitted estimator with `settings` and the same callbacks, for one of several targets."""

    @property
    def engine(self) -> Engine:
        """The interface that the commands and the service use. It may change in any release."""
        engine = self._engine
        if engine is not None and (
            engine.state.schema or self._target_name is not None or self._has_settings_of(engine)
        ):
            return engine
        # Until rows have been accepted, changed settings still take effect.
        new_engine = self._build_engine(None)
        if engine is not None:
            for previous, new in zip(list_engines(engine), list_engines(new_engine), strict=False):
                new.state.row_log.count_missing_labels(previous.state.row_log.missing_label_count)
        return self._connect_engine(new_engine)

    def _pass_labels(self, method_name: str, rows_or_ids: Any, y: Any, *options: Any) -> Any:
        """Call a method of the engine that learns. The first labels decide if there are several targets."""
        engine = self.engine
        if engine.state.strategy is None and type(engine) is Engine:
            with engine.lock:
                if engine is self._engine and engine.state.strategy is None and find_target_names(y):
                    return self._start_targets(engine, method_name, rows_or_ids, y, *options)
            engine = self.engine
        return getattr(engine, method_name)(rows_or_ids, y, *options)

    def _start_targets(
        self, previous: Engine, method_name: str, rows_or_ids: Any, y: Any, *options: Any
    ) -> Any:
        """Replace the unfitted engine `previous` by one for the columns of `y`, if that accepts the call."""
        engine = self._build_engine(find_target_names(y))
        engine.adopt_pending_rows(previous, version=0)
        with engine.lock:
            self._connect_engine(engine)
            try:
                return getattr(engine, method_name)(rows_or_ids, y, *options)
            except BaseException:
                if engine.state.strategy is None:
                    self._restore_engine(previous)
                raise

    def _train_new_engine(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Replace the engine by one that has learned only this batch, unless the batch is refused."""
        previous_engine = self._engine
        engine = self._build_engine(find_target_names(y))
        with engine.lock:  # Other threads wait here for the new model.
            self._connect_engine(engine)
            try:
                engine.train(X, y, sample_weight)
                if not engine.state.row_log.labelled_count:
                    raise ValueError("fit needs at least one labelled row; found 0 sample(s).")
            except BaseException:
                self._restore_engine(previous_engine)
                raise

    def _update_decision_rule(self, params: dict[str, Any]) -> None:
        """Pass the engine those of the new `params` that take effect on a fitted model."""
        if self._engine and params.keys() & {"threshold", "costs"}:
            self._engine.set_cost_rule(
                params.get("threshold", self.threshold), params.get("costs", self.costs)
            )
            for target_model in self._target_models.values():
                target_settings = target_model.engine.state.settings
                target_model.threshold = target_settings.threshold
                target_model.costs = target_settings.costs
        if self._engine and "false_alarm_rate" in params:
            with self._engine.lock:
                self._engine.state.set_false_alarm_rate(params["false_alarm_rate"])

    def _update_open_tasks(self, targets: Any) -> None:
        """Apply the tasks in a new value of `targets` to those targets that wait for their first label."""
        engine = self._engine
        if targets is None or not isinstance(engine, MultiTargetEngine):
            return
        with engine.lock_for_writing():
            engine.states.set_open_tasks(targets)
            for target_model in self._target_models.values():
                target_model.task = target_model.engine.state.settings.task

    def _build_engine(self, found_names: list[Hashable] | None) -> Engine:
        """Return a new engine: for `targets`, or else for the `found_names` of y, or else for one target."""
        settings = self._collect_settings()
        if self.targets is None and found_names is None:
            return Engine(StreamState(settings))
        return MultiTargetEngine(TargetStates(settings, self.targets, found_names))

    def _serve_rows(self, X: Any, probabilities: bool = False) -> PredictionResult:
        with self._get_started_engine(X).lock_for_reading() as predictor:
            result = predictor.predict(X, probabilities=probabilities)
            predictor.record_result(result)
        return result

    def _serve_quantiles(self, X: Any, **request: Any) -> np.ndarray:
        engine = self._get_started_engine(X)
        engine.keep_intervals_ready()
        with engine.lock_for_reading() as predictor:
            result = predictor.predict(X, **request)
            predictor.record_result(result)
        return result.get_quantiles()

    def _observe_rows(self, X: Any, ids: Any, probabilities: bool) -> PredictionResult:
        engine = self._get_started_engine(X)
        with engine.lock_for_reading() as predictor:
            result = predictor.predict(X, ids=_require_ids(ids), probabilities=probabilities)
            predictor.record_result(result)
        engine.close_label_windows()
        return result

    def _remember_rows(self, X: Any, ids: Any) -> None:
        engine = self.engine
        with engine.lock_for_reading(requires_model=False) as predictor:
            predictor.record_result(predictor.predict(X, ids=_require_ids(ids)))
        engine.close_label_windows()

    def _find_started_engine(self) -> Engine | None:
        """Return the engine if it has a model, after waiting for a first fit in another thread."""
        engine = self._engine
        while engine is not None and not engine.state.row_log.labelled_count:
            with engine.lock:
                if engine is self._engine:
                    return engine if engine.state.strategy else None
            engine = self._engine
        return engine

    def _get_started_engine(self, X: Any = None) -> Engine:
        """Return the engine, or raise `NotFittedError`. A pipeline that the user has fitted starts on `X`."""
        engine = self._find_started_engine()
        if engine is None and X is not None and self.is_fitted:
            self.engine.start_from_pretrained(X)
            engine = self._find_started_engine()
        if engine is None:
            raise make_not_fitted_error()
        return engine

    def _find_schema(self) -> Schema | None:
        engine = self._find_started_engine()
        return engine.state.schema if engine else None

    @for_each_target(_find_common_task)
    def _find_task(self) -> Task | None:
        """Return None while the task depends on labels that are yet to come."""
        schema = self._find_schema()
        name = schema.task if schema else self._collect_settings().infer_task()
        return TASKS[name] if name else None

    def _read_state(self, read: Callable[[StreamState], T], default: T, is_slow: bool = False) -> T:
        """Return `read` of the locked state, or `default` if there is no model yet."""
        engine = self._find_started_engine()
        if engine is None:
            return default
        with engine.lock_for_writing() if is_slow else engine.lock:
            return read(engine.state)

    def _collect_settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def _has_settings(self, settings: Settings) -> bool:
        return all(getattr(self, name) is value for name, value in vars(settings).items())

    def _has_settings_of(self, engine: Engine) -> bool:
        saved = engine.get_saved_state()
        targets = saved.targets if isinstance(saved, TargetStates) else None
        return targets is self.targets and self._has_settings(saved.settings)

    def _connect_engine(self, engine: Engine) -> Engine:
        with engine.lock:
            target_engines = engine.by_target if isinstance(engine, MultiTargetEngine) else {}
            target_models = {
                name: self._build_target_model(name, own) for name, own in target_engines.items()
            }
            if not target_models:
                engine.state.event_log.connect(self, self.callbacks, self._added_callbacks)
            self._target_models = MappingProxyType(target_models)
            self._engine = engine
        return engine

    def _restore_engine(self, engine: Engine | None) -> None:
        """Go back to `engine` after a refused first call."""
        if engine is None:
            self._engine = None
            self._target_models = MappingProxyType({})
        else:
            self._connect_engine(engine)

    def _build_target_model(self, name: Hashable, engine: Engine) -> "EngineOwner":
        model = self._create_estimator(engine.state.settings)
        model._target_name = name
        model._added_callbacks = self._added_callbacks
        model._connect_engine(engine)
        return model

    def _set_added_callbacks(self, callbacks: tuple[Any, ...]) -> None:
        for model in self._target_models.values():
            model._set_added_callbacks(callbacks)
        if self._engine and not self._target_models:
            with self._engine.lock:
                self._engine.state.event_log.connect(self, self.callbacks, callbacks)
        self._added_callbacks = callbacks

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name not in UNSAVED_ATTRIBUTES}
        return attributes | {"_state": self._engine and self._engine.get_saved_state()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__ = dict(attributes)
        state = self.__dict__.pop("_state", None)
        if state:
            self._connect_engine(create_engine(state))


def _require_ids(ids: Any) -> Any:
    if ids is None:
        raise TypeError("ids must be a sequence with one id for each row; got None.")
    return ids
