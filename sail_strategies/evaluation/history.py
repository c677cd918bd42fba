"""The state of a recorded run, in bounded memory."""

from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..auto_pipeline import SAILAutoPipeline
from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..events import MAX_EVENTS, Event, to_plain_data
from ..storage.persistent import Persistent
from ..tasks import get_task
from .detection import ChangePoints, Detection
from .drifts import DriftTracker
from .insights import Insights
from .labelled import join_batches
from .layout import EntityKey
from .samples import ThinnedSeries
from .scoring import RunScorer

MAX_DETAILED_EVENTS = 200
"""The number of searches and failures, and of input drifts, whose details are kept."""
MIN_QUEUED_ROWS = 1000
SERIES_STRIDE_ROWS = 100
COST_NAMES = ("cpu_seconds", "predict_cpu_seconds", "search_seconds", "seconds")


@dataclass
class RunSetup(Persistent, tag="run_setup"):
    """A description of the model in plain data."""

    strategy: str
    initial_actions: list[str]
    """The actions that run once, before the cycle."""
    cycle: list[str]
    settings: dict[str, Any]

    @property
    def detects_drift(self) -> bool:
        return "detect_drift" in self.initial_actions + self.cycle


class RunHistory(Persistent, tag="run_history"):
    """Everything that a `Recorder` has seen. Rows are numbered as in the model's events.

    Batches are queued, and reach `scorer`, `insights` and `drift_tracker` in bulk. Call `flush_queue`
    before reading those.

    Parameters
    ----------
    first_row : int
        The number of labelled rows that the model had seen before the run.
    max_points : int
        The limit on the points of each series over time.
    change_points : iterable, optional
        The known changes of the stream, to judge the drift alarms by.
    """

    def __init__(self, first_row: int, max_points: int, change_points: ChangePoints | None = None) -> None:
        self.first_row = first_row
        self.max_points = max_points
        self.row_count = first_row
        self.unrecorded_row_count = 0
        """Rows that the model counted without reporting them, because their `train` call failed."""
        self.metrics_coverage = 1.0
        """The share of the served rows that had been scored, when the model was last read."""
        self.setup: RunSetup | None = None
        self.scorer: RunScorer | None = None
        self.insights: Insights | None = None
        self.drift_tracker = DriftTracker(first_row)
        self.detection = None if change_points is None else Detection(change_points, first_row)
        self.events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self.event_counts: Counter[str] = Counter()
        # These are kept apart from `events`, so that frequent refits cannot push them out.
        self.event_rows: dict[str, deque[int]] = {
            kind: deque(maxlen=MAX_EVENTS) for kind in ("drift", "search")
        }
        self.searches_and_failures: deque[Event] = deque(maxlen=MAX_DETAILED_EVENTS)
        self.input_drifts: deque[Event] = deque(maxlen=MAX_DETAILED_EVENTS)
        """Each with the `row` at which its inputs arrived, which is ahead of the labels if those are late."""
        self.cost = dict.fromkeys(COST_NAMES, 0.0)
        self.cost_series = ThinnedSeries(first_row, SERIES_STRIDE_ROWS, max_points)
        self.weight_series = ThinnedSeries(first_row, SERIES_STRIDE_ROWS, max_points)
        self._queue: list[tuple[Batch, Prediction | None]] = []
        self._flushed_row_count = first_row
        self._time_column: Hashable | None = None
        self._entity_keys: tuple[EntityKey, ...] = ()
        self._is_correctable = False

    def enable_insights(self) -> Insights:
        """Start to record insights, unless that has begun, and return them."""
        if self.insights is None:
            self.flush_queue()
            self.insights = Insights(self.row_count, self.max_points)
        return self.insights

    def add_batch(
        self, model: SAILAutoPipeline, rows: Batch, prediction: Prediction | None, is_correctable: bool
    ) -> None:
        """Record a batch that `model` has just learned. `is_correctable` keeps it for `correct_labels`."""
        if self.scorer is None:
            metrics = model.strategy.cumulative_scorer
            self.scorer = RunScorer(metrics, rows.schema, self.row_count, self.max_points)
            self.setup = _describe_model(model)
        self.row_count += len(rows)
        engine = model.engine
        self.unrecorded_row_count = engine.state.row_log.labelled_count - self.row_count
        self._time_column = engine.time_column
        self._entity_keys = engine.entity_keys
        self._is_correctable = is_correctable
        inputs_and_labels = Batch(
            rows.schema, rows.numbers, rows.texts, rows.y, naive_errors=rows.naive_errors
        )
        self._queue.append((inputs_and_labels, prediction and self._extract_served_values(prediction)))

        # This is the one kind of event that a callback may not receive every time.
        failure_count = engine.state.event_log.counts.get("callback_failed")
        if failure_count:
            self.event_counts["callback_failed"] = failure_count
        if self.row_count >= self.weight_series.next_row:
            weights = [(str(member["name"]), float(member["weight"])) for member in model.members]
            self.weight_series.add_point(self.row_count, weights)
        if self.insights:
            self.insights.query_model(model, self.row_count)
        queued_count = self.row_count - self._flushed_row_count
        if queued_count >= MIN_QUEUED_ROWS and queued_count >= self.scorer.state_row_count // 4:
            self.flush_queue()

    def read_metrics_coverage(self, model: SAILAutoPipeline) -> None:
        self.metrics_coverage = model.metrics_coverage

    def add_event(self, model: SAILAutoPipeline, event: Event) -> None:
        self.events.append(event)
        self.event_counts[event.kind] += 1
        self.drift_tracker.add_event(event)
        if event.kind in self.event_rows:
            self.event_rows[event.kind].append(event.row)
        if event.kind == "search" or event.kind.endswith("_failed"):
            self.searches_and_failures.append(event)
        if event.kind == "search":
            self.cost["search_seconds"] += event.seconds
            self.setup = _describe_model(model)
        elif event.kind == "drift" and self.detection:
            self.detection.add_alarm(event.row)
        elif event.kind == "input_drift":
            never_labelled_count = model.missing_labels + model.expired_rows
            arrival_row = event.details.get("watched_rows", 0) - never_labelled_count
            self.input_drifts.append(replace(event, row=max(event.row, arrival_row)))

    def follow_target_rows(self, row_count: int) -> None:
        """Count the labelled rows of one of several targets, which has a history of its own."""
        self.row_count = max(self.row_count, row_count)

    def count_target_event(self, event: Event) -> None:
        """Count an event of one of several targets."""
        self.event_counts[event.kind] += 1
        if event.kind == "search":
            self.cost["search_seconds"] += event.seconds

    def add_prediction_cost(self, cpu_seconds: float) -> None:
        """Attribute `cpu_seconds` to predicting. They are part of the time that `add_cost` receives."""
        self.cost["predict_cpu_seconds"] += cpu_seconds

    def add_cost(self, cpu_seconds: float, seconds: float) -> None:
        self.cost["cpu_seconds"] += cpu_seconds
        self.cost["seconds"] += seconds
        if self.row_count >= self.cost_series.next_row:
            self.cost_series.add_point(self.row_count, dict(self.cost))

    def correct_labels(self, row_numbers: np.ndarray, new_y: np.ndarray, schema: Schema) -> None:
        """Replace the labels of the model's rows `row_numbers` by the encoded labels `new_y`."""
        self.flush_queue()
        if self.scorer is None:
            return
        learned_mask = ~np.isnan(row_numbers)
        row_numbers = row_numbers[learned_mask].astype(np.int64) - self.unrecorded_row_count
        new_y = new_y[learned_mask]
        labels_by_row = dict(zip(row_numbers.tolist(), new_y.tolist(), strict=True))
        for old in self.scorer.correct_labels(row_numbers, new_y, schema):
            if self.insights:
                self.insights.correct_labels(old, np.array([labels_by_row[row] for row in old.row_numbers]))

    def flush_queue(self) -> None:
        if not self._queue or self.scorer is None:
            return
        labelled = join_batches(self._queue, self._flushed_row_count)
        self._queue = []
        self._flushed_row_count = self.row_count
        self.scorer.add_rows(labelled, self._time_column, self._entity_keys, self._is_correctable)
        if self.insights:
            self.insights.add_rows(labelled)
        losses = get_task(labelled.rows.schema).compute_losses(labelled.rows, labelled.prediction)
        self.drift_tracker.add_rows(
            labelled.rows, np.where(np.isnan(labelled.prediction.values), np.nan, losses)
        )

    def _extract_served_values(self, prediction: Prediction) -> Prediction:
        """Return the parts of `prediction` that are recorded, with row counts in this history's numbering."""
        assert self.scorer is not None
        keeps_probabilities = self.insights is not None or self.scorer.scores.scorer.needs_probabilities
        row_counts = prediction.labelled_row_count
        return Prediction(
            prediction.values,
            prediction.probabilities if keeps_probabilities else None,
            interval=prediction.interval,
            scores=prediction.scores,
            labelled_row_count=None if row_counts is None else row_counts - self.unrecorded_row_count,
        )

    def __getstate__(self) -> dict[str, Any]:
        self.flush_queue()  # A thousand one-row batches are slow to save.
        return super().__getstate__()


def _describe_model(model: SAILAutoPipeline) -> RunSetup:
    strategy = model.strategy
    search_name = getattr(strategy.search_method, "__name__", strategy.search_method)
    settings = {
        "Pipeline": "built-in" if model.pipeline is None else strategy.tuner.template.name,
        "Search": f"{search_name}, on {strategy.search_data_size:,} rows",
    }
    if "detect_drift" in strategy.pipeline_actions:
        settings["Detector"] = type(strategy.monitor.detector).__name__
    settings |= model.best_params or {}
    actions = list(strategy.pipeline_actions)
    names = [action.name for action in actions]
    cycle_start = next(index for index, action in enumerate(actions) if action is actions[-1].next)
    return RunSetup(
        type(strategy).__name__, names[:cycle_start], names[cycle_start:], to_plain_data(settings)
    )
