"""Everything that is saved of a model with several targets."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from ...data.schema import Schema
from ...errors import AmbiguousTaskError, InvalidDataError
from ...naming import look_up_name
from ...storage.persistent import Persistent
from ...strategies.shared_searches import SharedSearches
from ...tasks import TASKS, get_task
from ..settings import Settings
from ..state import StreamState

SHARED_SETTINGS = ("time_column", "background", "max_pending", "label_window")
"""These describe the rows, or how they are served, so a target cannot have its own."""
TARGET_SETTINGS = {field.name: field.name for field in fields(Settings) if field.name not in SHARED_SETTINGS}
DECISION_SETTINGS = frozenset({"threshold", "costs"})


class TargetStates(Persistent, tag="target_states"):
    """One `StreamState` for each target.

    Parameters
    ----------
    settings : Settings
        The settings of every target that has none of its own.
    targets : list or dict, optional
        The parameter `targets` of `SAILAutoPipeline`.
    found_names : list, optional
        The columns of the first y, which are the targets if `targets` is None.

    Attributes
    ----------
    by_target : dict
        The states, in the order of the columns of a prediction.
    searches : SharedSearches
        The winners that one target's searches pass on to those of the others.
    """

    def __init__(self, settings: Settings, targets: Any, found_names: list[Hashable] | None = None) -> None:
        self.settings = settings
        self.targets = targets
        self.searches = SharedSearches()
        self._own_settings = read_target_settings(found_names if targets is None else targets)
        self.by_target: dict[Hashable, StreamState] = {}
        for name, own_settings in self._own_settings.items():
            with name_target_in_errors(name):
                has_own_rule = bool(DECISION_SETTINGS & own_settings.keys())
                cleared_rule: dict[str, Any] = dict.fromkeys(DECISION_SETTINGS) if has_own_rule else {}
                state = StreamState(replace(settings, **cleared_rule | own_settings))
                _check_task_needs_labels(state)
            self.by_target[name] = state
        if settings.threshold is not None or settings.costs is not None:
            for name in self.by_target.keys() - self._select_class_targets().keys():
                if not DECISION_SETTINGS & self._own_settings[name].keys():
                    self.by_target[name].set_cost_rule(None, None)

    def set_cost_rule(self, threshold: Any, costs: Any) -> None:
        """Change the decision rule of the class targets that have none of their own, or change nothing."""
        if (threshold, costs) == (self.settings.threshold, self.settings.costs):
            return
        states = self._select_class_targets()
        previous_settings = {name: state.settings for name, state in states.items()}
        try:
            for name, state in states.items():
                with name_target_in_errors(name):
                    state.set_cost_rule(threshold, costs)
        except ValueError:
            for name, settings in previous_settings.items():
                states[name].set_cost_rule(settings.threshold, settings.costs)
            raise
        self.settings = replace(self.settings, threshold=threshold, costs=costs)

    def set_open_tasks(self, targets: Any) -> None:
        """Take from a new value of `targets` the task of each target that has neither a task nor a label."""
        for name, own_settings in read_target_settings(targets).items():
            state = self.by_target.get(name)
            task = own_settings.get("task", "auto")
            if state and task != "auto" and not (state.strategy or state.label_encoder.stated_task):
                with name_target_in_errors(name):
                    _check_task_needs_labels(StreamState(replace(state.settings, task=task)))
                state.set_task(task)
                self._own_settings[name]["task"] = task
                self.targets = {key: dict(own) for key, own in self._own_settings.items()}

    def select_settings(self, name: Hashable, schema: Schema) -> Settings:
        """Return the first settings of the target `name`. A shared decision rule skips a regression."""
        settings = self.by_target[name].settings
        if DECISION_SETTINGS & self._own_settings[name].keys() or get_task(schema).supports_probabilities:
            return settings
        return replace(settings, threshold=None, costs=None)

    def check_rule_applies(self, first_schemas: Mapping[Hashable, Schema]) -> None:
        """Raise if the targets that start with `first_schemas` leave no use for a shared decision rule."""
        if self.settings.threshold is not None or self.settings.costs is not None:
            tasks = {name: get_task(schema) for name, schema in first_schemas.items()}
            self._select_class_targets(
                [name for name, task in tasks.items() if not task.supports_probabilities]
            )

    def _select_class_targets(self, numeric_names: Collection[Hashable] = ()) -> dict[Hashable, StreamState]:
        """Return the states that the shared decision rule applies to, or raise if there is none."""
        states = {
            name: state
            for name, state in self.by_target.items()
            if not DECISION_SETTINGS & self._own_settings[name].keys()
            and name not in numeric_names
            and _may_have_classes(state)
        }
        if not states:
            raise ValueError("threshold and costs need a class target that has neither in `targets`.")
        return states


def read_target_settings(targets: Any) -> dict[Hashable, dict[str, Any]]:
    """Validate the parameter `targets`, and return each target's own settings."""
    if isinstance(targets, pd.Index | pd.Series | np.ndarray):
        targets = targets.tolist()
    if not isinstance(targets, list | tuple | Mapping) or not 1 < len(set(targets)) == len(targets):
        raise ValueError(
            "targets must be a list of at least two distinct names, or a dict from each name to its own "
            f"settings; got {targets!r}."
        )
    if not isinstance(targets, Mapping):
        return {name: {} for name in targets}
    own_settings = {}
    for name, settings in targets.items():
        if not isinstance(settings, Mapping | None):
            raise ValueError(
                f"targets[{name!r}] must be a dict such as {{'task': 'regression'}}; got {settings!r}."
            )
        for setting in SHARED_SETTINGS:
            if setting in (settings or ()):
                raise ValueError(f"targets[{name!r}] cannot set {setting}, which all targets share.")
        own_settings[name] = {
            look_up_name(str(setting), TARGET_SETTINGS, f"setting of targets[{name!r}]"): value
            for setting, value in (settings or {}).items()
        }
    return own_settings


@contextmanager
def name_target_in_errors(name: Hashable, row_indices: Sequence[int] | None = None) -> Iterator[None]:
    """Add the target's `name` to a `ValueError` that the block raises.

    If the block gets only some rows of the call, `row_indices` holds their indices in it.
    """
    try:
        yield
    except ValueError as error:
        message = f"Target {name!r}: {error}"
        if isinstance(error, AmbiguousTaskError):
            message += f" For this target alone, use targets={{{name!r}: {{'task': 'regression'}}, ...}}."
        if isinstance(error, InvalidDataError) and error.column is None:
            error.column = name
        if isinstance(error, InvalidDataError) and error.row is not None and row_indices:
            error.row = row_indices[error.row]
        error.args = (message,)
        raise


def _check_task_needs_labels(state: StreamState) -> None:
    if not state.label_encoder.needs_labels:
        raise ValueError(f"task must be 'classification' or 'regression'; got {state.settings.task!r}.")


def _may_have_classes(state: StreamState) -> bool:
    task_name = (state.schema and state.schema.task) or state.label_encoder.stated_task
    return task_name is None or TASKS[task_name].supports_probabilities
