"""Runs a strategy on each labelled batch: the scoring and drift hooks, and then its actions."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..data.window import Window
from ..drift import Drift
from ..models.model import Model
from .actions import collect_tags
from .base import PipelineStrategy
from .view import ScoredBatch


class StrategyRunner:
    """The engine's only means of changing a strategy. It holds no state of its own that needs saving.

    Parameters
    ----------
    strategy : PipelineStrategy
        A started strategy.
    after_actions : callable
        Called without arguments whenever actions may have changed the model and a prediction may follow.
    """

    def __init__(self, strategy: PipelineStrategy, after_actions: Callable[[], None]) -> None:
        self.strategy = strategy
        self._after_actions = after_actions
        self._reported_actions = _ReportedActions(strategy, after_actions)

    def update_schema(self, schema: Schema) -> None:
        """Adapt to new columns, features or classes."""
        self.strategy._handle_schema_change(schema)

    def score_batch(self, rows: Batch, prediction: Prediction | None, labels_are_late: bool) -> None:
        """Score `rows`, which the window has just received, and test them for drift.

        `prediction` is what was served, or None if the rows were not predicted. `labels_are_late` says
        whether other predicted rows still wait for their labels.
        """
        strategy = self.strategy
        strategy.champion_selector.record_label_delay(labels_are_late)
        strategy.search_scheduler.append_rows(rows)
        if prediction is None:
            return
        strategy._cumulative_scoring(rows, prediction)
        if not strategy.drift_state.is_enabled:
            return
        drifts = strategy._detect_drift(rows, _undo_costs(prediction))
        if drifts and not isinstance(drifts, list):
            drifts = [Drift(strategy.rows_seen, strategy.rows_seen - len(rows))]
        if drifts:
            strategy.note_drifts(drifts)

    def run_actions(self, rows: Batch, prediction: Prediction | None) -> None:
        """Run the actions of `each_batch`, and then those of `pipeline_actions` until one waits."""
        strategy = self.strategy
        actions = self._reported_actions if strategy.event_log.callbacks else strategy
        strategy.current_batch = ScoredBatch(rows, prediction and _undo_costs(prediction))
        try:
            strategy.learner.track_rows(rows, prediction)
            for name in strategy.batch_actions:
                getattr(actions, name)()
            self._advance_cycle(actions)
            for event in strategy.learner.pop_events():
                strategy.emit(event.kind, **event.details)
        finally:
            strategy.current_batch = None

    def record_input_drift(self, first_row: int) -> None:
        """Record that the inputs changed at labelled row `first_row`, which may be yet to come."""
        self.strategy.drift_state.record_input_drift(first_row)

    def respond_to_input_drift(self) -> None:
        """Advance a strategy that waits for input drift, without waiting for labels."""
        if self.strategy.pipeline_actions.current_tags.consumes_input_drift:
            self._advance_cycle(self._reported_actions)

    def respond_to_corrections(self) -> None:
        """Refit the model if corrected labels in the window have made a fit due."""
        names = self.strategy.batch_actions
        for name, tags in zip(names, collect_tags(*names), strict=True):
            if tags.runs_due_fits:
                getattr(self._reported_actions, name)()

    def finish_search(self) -> None:
        """Block until no background search is running."""
        while self.strategy.running_search:
            search = self.strategy.running_search
            self._advance_cycle(self._reported_actions)
            search.wait()

    def _advance_cycle(self, actions: "PipelineStrategy | _ReportedActions") -> None:
        """Call the methods of `actions` that the cycle lists. One that waits completes at most once."""
        cycle = self.strategy.pipeline_actions
        completed_waits = []
        while cycle.current and cycle.current not in completed_waits:
            action = cycle.current
            result = getattr(actions, action.name)()
            if result is False or result is np.False_:
                break
            cycle.advance_past(action, self.strategy.window.row_count)
            if action.waits:
                completed_waits.append(action)
        self._after_actions()


class _ReportedActions:
    """A proxy for the actions of `strategy`, which reports each completed one to the callbacks.

    A callback may predict between two actions, so `after_action` is called after each.
    """

    def __init__(self, strategy: PipelineStrategy, after_action: Callable[[], None]) -> None:
        self._strategy = strategy
        self._after_action = after_action

    def __getattr__(self, name: str) -> Callable[[], bool]:
        return partial(self._run_action, name)

    def _run_action(self, name: str) -> bool:
        """Return whether the action has completed."""
        start_ns = time.time_ns()
        result = getattr(self._strategy, name)()
        self._after_action()
        if result is False or result is np.False_:
            return False
        self._strategy.event_log.notify("on_action", name, start_ns, time.time_ns())
        return True


def copy_for_serving(strategy: PipelineStrategy, learner: Model, window: Window) -> PipelineStrategy:
    """Return a shallow copy of `strategy` with `learner` and `window`. It may predict, but not be run."""
    replica = copy.copy(strategy)
    replica.learner = learner
    replica.window = window
    return replica


def _undo_costs(prediction: Prediction) -> Prediction:
    """Return the model's own prediction, as it was before `threshold` or `costs` chose the classes."""
    own_values = prediction.values_before_costs
    if own_values is None:
        return prediction
    return replace(
        prediction, values=np.where(np.isnan(own_values), prediction.values, own_values).astype(int)
    )
