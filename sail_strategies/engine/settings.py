"""The settings of a model, and the parts that are built from them."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ..data.batch import Batch
from ..data.durations import parse_duration
from ..data.schema import Schema, TaskName
from ..events import EventLog
from ..features.entities import validate_entity_keys
from ..forecasting.calendar import list_holidays
from ..forecasting.members.pretrained import load_pipeline
from ..forecasting.settings import ForecastSettings
from ..metrics.scorer import CumulativeScorer
from ..models.adapters.pipeline import as_learner, is_fitted
from ..models.learner import Learner
from ..naming import look_up_name
from ..storage.persistent import Persistent
from ..strategies import PipelineStrategy
from ..strategies.setup import StartOptions, build_strategy, start_strategy
from ..strategies.tuning import sample_candidates
from ..tasks import TASKS, get_task
from ..unsupervised.base import UnsupervisedSettings
from .label_window import LabelWindow

TASK_NAMES: dict[str, TaskName | None] = {"auto": None} | {name: task.name for name, task in TASKS.items()}
SEED_LIMIT = 2**31


@dataclass(frozen=True)
class Settings(Persistent, tag="settings"):
    """The parameters of `SAILAutoPipeline`, other than its callbacks."""

    pipeline: Any
    pipeline_params_grid: Any
    pipeline_strategy: Any
    search_method: Any
    search_method_params: Any
    search_data_size: int
    drift_detector: Any
    incremental_training: bool
    scoring: Any
    task: str
    random_state: Any
    background: bool
    max_pending: int
    entities: Any
    time_column: Hashable | None
    effort: Any
    threshold: Any
    costs: Any
    label_window: Any
    default_label: Any
    horizon: Any
    holidays: Any
    pretrained: Any
    false_alarm_rate: Any
    regime_duration: Any

    @property
    def pipeline_is_fitted(self) -> bool:
        return self.horizon is None and not isinstance(self.pipeline, Learner) and is_fitted(self.pipeline)

    def build_label_window(self) -> LabelWindow | None:
        """Validate the settings that bound the pending rows, and return the label window if there is one."""
        validate_count("max_pending", self.max_pending, minimum=1)
        if self.label_window is not None:
            return LabelWindow(self.label_window, self.time_column)
        if self.default_label is not None:
            raise ValueError(f"default_label={self.default_label!r} needs a label_window, such as '14d'.")
        return None

    def build_strategy(self) -> PipelineStrategy:
        """Return a new, unstarted strategy. The settings of a strategy instance override the model's."""
        shared_settings = {
            "search_method": self.search_method,
            "search_data_size": self.search_data_size,
            "cumulative_scorer": self.scoring,
            "drift_detector": self.drift_detector,
            "incremental_training": self.incremental_training,
        }
        strategy = build_strategy(self.pipeline_strategy, shared_settings)
        validate_count("search_data_size", strategy.search_data_size, minimum=2)
        return strategy

    def start_strategy(self, first_rows: Batch, event_log: EventLog) -> PipelineStrategy:
        """Return a strategy that has started on `first_rows`, or raise if it can never work.

        `first_rows.schema` gains the classes of the models that the user has fitted.
        """
        effort = self.effort
        if isinstance(effort, bool) or not isinstance(effort, Real) or not 0 < float(effort) < np.inf:
            raise ValueError(f"effort must be a positive number, such as 0.5 or 4; got {effort!r}.")
        strategy = self.build_strategy()
        forecast_settings = self.build_forecast_settings(first_rows.schema)
        unsupervised_settings = self.build_unsupervised_settings(first_rows.schema)
        options = StartOptions(
            self.pipeline,
            self.pipeline_params_grid,
            self.search_method_params,
            self.effort,
            self._draw_seed(),
            # A forecaster's search is short, as is an unsupervised one, and has no rows to catch up with.
            self.background and self.horizon is None and unsupervised_settings is None,
            None if self.horizon is None else forecast_settings,
            unsupervised_settings,
        )
        start_strategy(strategy, options, first_rows, event_log)
        return strategy

    def build_forecast_settings(self, schema: Schema) -> ForecastSettings:
        """Validate and return the settings of a forecaster for rows with `schema`."""
        if self.horizon is not None:
            validate_count("horizon", self.horizon, minimum=1)
        if self.holidays is not None:
            list_holidays(str(self.holidays), 2000, 2000)
        pretrained = None if self.pretrained is None else str(self.pretrained)
        if pretrained is not None:
            load_pipeline(pretrained)
        key_columns = self._list_key_columns(schema)
        horizon = None if self.horizon is None else int(self.horizon)
        return ForecastSettings(
            horizon, self.holidays, pretrained, key_columns, self.time_column, self.effort
        )

    def build_unsupervised_settings(self, schema: Schema) -> UnsupervisedSettings | None:
        """Validate and return the settings of a task that needs no labels, or None for any other task."""
        if get_task(schema).needs_labels:
            return None
        duration = self.regime_duration
        return UnsupervisedSettings(
            self._list_key_columns(schema),
            self.time_column,
            validate_false_alarm_rate(self.false_alarm_rate),
            None if duration is None else parse_duration(duration, "regime_duration"),
            self.build_strategy().search_data_size,
        )

    def infer_task(self) -> TaskName | None:
        """Return the task that `task`, the pipeline or the metrics imply, or None if only labels can tell."""
        task = look_up_name(str(self.task), TASK_NAMES, "task")
        if self.horizon is not None:
            if task not in (None, "regression"):
                raise ValueError(f"horizon={self.horizon!r} needs a regression; got task={self.task!r}.")
            task = "regression"
        if self.pipeline is not None:
            for _, candidate in sample_candidates(as_learner(self.pipeline), self.pipeline_params_grid):
                candidate_task = candidate.get_tags().task
                if task and candidate_task not in (task, None):
                    raise ValueError(f"The task is {task}, but {candidate.name} is for {candidate_task}.")
                task = task or candidate_task
        return CumulativeScorer(self.build_strategy().cumulative_scorer, task).task

    def label_with_pretrained(self, rows: Batch) -> Batch:
        """Return `rows` labelled by the pipeline that the user has fitted, for lack of true labels."""
        schema = replace(rows.schema, task=self.infer_task())
        pretrained = as_learner(self.pipeline).copy_pretrained(schema)
        if not pretrained:
            raise NotFittedError("The pipeline's own fit cannot serve these rows. Call `train` first.")
        rows = replace(rows, schema=replace(schema, classes=pretrained.known_classes))
        return replace(rows, y=pretrained.predict(rows).values)

    def _list_key_columns(self, schema: Schema) -> tuple[Hashable, ...] | None:
        """Return the columns of all keys in `entities`, or None for "auto"."""
        keys = validate_entity_keys(self.entities, self.time_column, schema)
        return None if keys is None else tuple(dict.fromkeys(name for key in keys for name in key))

    def _draw_seed(self) -> int:
        """Draw from a copy of `random_state`, so that the user's generator stays as it is."""
        source = copy.deepcopy(self.random_state)
        if isinstance(source, np.random.RandomState):
            return int(source.randint(SEED_LIMIT))
        if not isinstance(source, np.random.Generator | None):
            validate_count("random_state", source, minimum=0)
        return int(np.random.default_rng(source).integers(SEED_LIMIT))


def validate_false_alarm_rate(rate: Any) -> float:
    """Return `rate` as a float, or raise unless it is a share."""
    if not isinstance(rate, Real) or not 0 < float(rate) < 1:
        raise ValueError(f"false_alarm_rate must be above 0 and below 1, such as 0.001; got {rate!r}.")
    return float(rate)


def validate_count(name: str, value: Any, minimum: int) -> None:
    """Raise unless the parameter `name` has a whole-number `value` of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
