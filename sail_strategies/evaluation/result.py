"""The record of a run, as tidy tables."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd

from ..data.durations import DurationLike
from ..data.schema import TaskName
from ..engine.multi_target.merging import merge_frames
from ..events import replace_non_finite
from ..storage.persistent import Persistent
from .delays import LabelQueue, parse_delay
from .detection import ChangePoints
from .drifts import DriftRecord
from .entities import EntityErrors, PredictionLog
from .history import RunHistory
from .insights import Insights
from .label_messages import LabelJoin
from .panels import PanelDetector
from .samples import MAX_POINTS
from .scores import SCORE_COLUMNS, RunScores
from .scoring import RunScorer
from .target_summaries import merge_summaries

DRIFT_COLUMNS = [
    *("number", "row", "change_row", "time"),
    *("loss_before", "loss_after", "recovery_rows", "changes", "shifted"),
]


def _stack_targets(
    build_table: Callable[["Evaluation"], pd.DataFrame],
) -> Callable[["Evaluation"], pd.DataFrame]:
    """Make a table of a run with several targets hold the rows of each, under a "target" column."""

    @wraps(build_table)
    def build_stacked_table(run: "Evaluation") -> pd.DataFrame:
        if not run.targets:
            return build_table(run)
        return merge_frames({name: build_table(target_run) for name, target_run in run.targets.items()})

    return build_stacked_table


class Evaluation(Persistent, tag="evaluation"):
    """The record that `iter_prequential` or a `Recorder` fills in.

    It can be read at any step, and saved in a model's `extras`. In the tables, `row` is the number of
    labelled rows that the model had seen, as in its events.

    Parameters
    ----------
    max_points : int
        The limit on the evenly spaced points of each table over time. It is an even number.

    Attributes
    ----------
    targets : dict of Evaluation
        With several targets, the record of each. Empty for a single target.
    """

    def __init__(self, max_points: int = MAX_POINTS) -> None:
        if max_points < 4 or max_points % 2:
            raise ValueError(f"max_points must be an even number of at least 4; got {max_points}.")
        self.history = RunHistory(0, max_points)
        self.targets: dict[Hashable, Evaluation] = {}
        # The rest is the state of `iter_prequential`.
        self.stream_position = 0
        """The number of rows and label messages that have been read from the stream."""
        self.label_join = LabelJoin()
        self.first_id = 0
        """The id under which the stream's first row is observed. The others follow it."""
        self.late_labels = LabelQueue(0, "rows")
        self.panel_detector = PanelDetector()
        self.snapshot: bytes | None = None
        """The saved model from before the end of the stream delivered labels early. Empty if not kept."""

    def begin(self, first_row: int, delay: DurationLike, change_points: ChangePoints | None) -> None:
        """Prepare to record a run, or check that a resumed one matches. `iter_prequential` calls this.

        Parameters
        ----------
        first_row : int
            The labelled rows that the model has seen so far.
        delay, change_points
            As for `iter_prequential`.
        """
        label_queue = LabelQueue(*parse_delay(delay))
        if not (self.rows or self.stream_position):
            self.history = RunHistory(first_row, self.history.max_points, change_points)
            self.late_labels = label_queue
        elif str(label_queue) != str(self.late_labels):
            raise ValueError(f"This run began with a label delay of {self.late_labels}, not {label_queue}.")

    def begin_targets(
        self, target_models: Mapping[Hashable, Any], delay: DurationLike, change_points: ChangePoints | None
    ) -> None:
        """Prepare a record for each target that has none. `iter_prequential` calls this.

        Parameters
        ----------
        target_models : dict
            `SAILAutoPipeline.target_models`.
        delay, change_points
            As for `iter_prequential`.
        """
        for name, model in target_models.items():
            if name not in self.targets:
                self.get_target(name).begin(model.rows_seen, delay, change_points)

    def get_target(self, name: Hashable) -> "Evaluation":
        """Return the record of one of several targets, and create it if there is none.

        Parameters
        ----------
        name : hashable
            The target.

        Returns
        -------
        Evaluation
            `targets[name]`.
        """
        if name not in self.targets:
            self.targets[name] = Evaluation(self.history.max_points)
        return self.targets[name]

    def restore_from(self, other: "Evaluation") -> None:
        """Take over the whole state of another evaluation.

        Parameters
        ----------
        other : Evaluation
            It must not be used afterwards.
        """
        vars(self).update(vars(other))

    @property
    def rows(self) -> int:
        """The rows of the run so far. For a served model, only the labelled rows count."""
        read_row_count = self.stream_position - self.label_join.message_count
        return max(read_row_count, self.history.row_count - self.history.first_row)

    @property
    def labelled_row_count(self) -> int:
        """The model's `rows_seen` after the last recorded batch."""
        return self.history.row_count + self.history.unrecorded_row_count

    @property
    def task(self) -> TaskName | None:
        """The name of the model's task; None until it is known, and if its targets differ in task."""
        if self.targets:
            tasks = {run.task for run in self.targets.values()}
            return tasks.pop() if len(tasks) == 1 else None
        scores = get_scores(self)
        return scores.scorer.task if scores else None

    @property
    def metric(self) -> str | None:
        """The name of the first metric."""
        scores = get_scores(self._find_first_scored())
        return scores.scorer.names[0] if scores else None

    @property
    def score(self) -> float:
        """The first metric over all scored rows. With several targets, its mean over those that have it."""
        if self.targets:
            score = self.summary()["metrics"].get(self.metric)
            return math.nan if score is None else score
        scores = get_scores(self)
        return next(iter(scores.scorer.values.values())) if scores else math.nan

    @property
    def bigger_is_better(self) -> bool:
        """Whether a higher `score` is a better one."""
        scores = get_scores(self._find_first_scored())
        return scores.scorer.bigger_is_better if scores else True

    def summary(self) -> dict[str, Any]:
        """Return the totals of the run.

        Returns
        -------
        dict
            Row counts, scores, event counts and times, fit for JSON: an undefined score is None.
            `baselines` has the scores of every baseline. `baseline` has the best of them for each metric,
            and `baseline_names` says which baseline that is. With several targets, `targets` has the
            summary of each.
        """
        history = self.history
        if self.targets:
            totals = {"rows": self.rows, **{name: history.cost[name] for name in ("cpu_seconds", "seconds")}}
            return merge_summaries({name: run.summary() for name, run in self.targets.items()}) | totals
        scores = get_scores(self)
        baselines = (
            {name: scorer.values for name, scorer in scores.baseline_scorers.items()} if scores else {}
        )
        best_names = scores.find_best_baselines() if scores else {}
        summary = {
            "rows": self.rows,
            "scored_rows": scores.scorer.row_count if scores else 0,
            "metrics": scores.scorer.values if scores else {},
            "baseline": {metric: baselines[name][metric] for metric, name in best_names.items()},
            "baseline_names": best_names,
            "baselines": baselines,
            "events": dict(history.event_counts),
            "cpu_seconds": history.cost["cpu_seconds"],
            "seconds": history.cost["seconds"],
        }
        if history.detection:
            summary |= history.detection.summarize_alarms(history.row_count)
        return replace_non_finite(summary)

    @property
    @_stack_targets
    def scores(self) -> pd.DataFrame:
        """For each point and metric: the cumulative and recent scores of the model and the best baseline."""
        scores = get_scores(self)
        records = scores.list_records() if scores and scores.scorer.row_count else []
        return pd.DataFrame(records, columns=list(SCORE_COLUMNS))

    @property
    @_stack_targets
    def events(self) -> pd.DataFrame:
        """The latest 2,000 events, with a column for each detail."""
        records = [
            {**event.details, "row": event.row, "kind": event.kind, "seconds": event.seconds}
            for event in self.history.events
        ]
        columns = dict.fromkeys(["row", "kind", "seconds", *(name for record in records for name in record)])
        return pd.DataFrame(records, columns=list(columns))

    @property
    def cost(self) -> pd.DataFrame:
        """Cumulative time, without reading the data. `search_seconds` and `seconds` are wall-clock times."""
        points = dict(self.history.cost_series.points) | {self.history.row_count: self.history.cost}
        table = pd.DataFrame([{"row": row, **cost} for row, cost in points.items()])
        table.insert(3, "train_cpu_seconds", table["cpu_seconds"] - table["predict_cpu_seconds"])
        return table

    @property
    @_stack_targets
    def weights(self) -> pd.DataFrame:
        """Each member's weight over time."""
        records = [(row, *member) for row, members in self.history.weight_series.points for member in members]
        return pd.DataFrame(records, columns=["row", "member", "weight"])

    @property
    def drift_records(self) -> deque[DriftRecord]:
        """The records from which `drifts` is made."""
        self.history.flush_queue()
        return self.history.drift_tracker.drifts

    @property
    @_stack_targets
    def drifts(self) -> pd.DataFrame:
        """The latest 500 drifts: the start, the loss before and after, the recovery, and what changed."""
        records = [[getattr(drift, name) for name in DRIFT_COLUMNS] for drift in self.drift_records]
        table = pd.DataFrame(records, columns=DRIFT_COLUMNS)
        return table.astype({"time": "datetime64[s]", "recovery_rows": "Int64"})

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts of the scored rows, with the actual classes down and the predicted ones across."""
        scores = _require_task(self, "classification", "A confusion matrix")
        classes = pd.Index(scores.classes)
        table = pd.DataFrame(scores.confusion.counts, classes.rename("actual"), classes.rename("predicted"))
        return table.sort_index().sort_index(axis=1)

    @property
    def residuals(self) -> pd.DataFrame:
        """A uniform sample of up to 2,000 scored rows."""
        scores = _require_task(self, "regression", "A table of residuals")
        row_numbers, actual, predicted = scores.residuals.get_sample().T
        columns = {"row": row_numbers.astype(np.int64), "actual": actual, "predicted": predicted}
        return pd.DataFrame({**columns, "residual": actual - predicted})

    @property
    def predictions(self) -> pd.DataFrame:
        """For a regression with a time column or entities: the latest scored rows, indexed by entity."""
        scorer = get_scorer(self)
        if scorer is None:
            return PredictionLog().build_table([], [])
        key_names = list(scorer.layout.entity_key)
        return scorer.predictions.build_table(scorer.entity_errors.list_entities(), key_names)

    @property
    def entity_errors(self) -> pd.DataFrame:
        """For each entity: its scored rows, its mean loss, and that loss over the loss of its last value.

        The worst come first: by `scaled_error` for a regression, and by `error` for a classification.
        """
        scorer = get_scorer(self)
        if scorer is None:
            return EntityErrors().build_table([])
        table = scorer.entity_errors.build_table(list(scorer.layout.entity_key))
        sort_columns = ["error"] if scorer.scores.classes else ["scaled_error", "error"]
        return table.sort_values(sort_columns, ascending=False, kind="stable")

    @property
    @_stack_targets
    def coverage(self) -> pd.DataFrame:
        """Since the previous point: the rows with an interval, the share inside it, and its mean width."""
        records = _get_insights(self).list_coverage_records()
        return pd.DataFrame(records, columns=["row", "rows", "coverage", "width"])

    @property
    @_stack_targets
    def calibration(self) -> pd.DataFrame:
        """For each class and probability bin: the rows, their mean probability and the class's share."""
        row_counts, probability_sums, class_counts = _get_insights(self).calibration
        scores = get_scores(self)
        classes = scores.classes if scores else ()
        records = []
        for cell in zip(*row_counts.nonzero(), strict=True):
            count = row_counts[cell]
            records.append(
                (classes[cell[0]], int(count), probability_sums[cell] / count, class_counts[cell] / count)
            )
        return pd.DataFrame(records, columns=["class", "rows", "probability", "observed"])

    @property
    @_stack_targets
    def estimates(self) -> pd.DataFrame:
        """With late labels: each metric as estimated for the pending rows, and as their labels gave it."""
        records = _get_insights(self).list_estimate_records()
        return pd.DataFrame(records, columns=["first_row", "row", "metric", "estimated", "actual"])

    @property
    @_stack_targets
    def importances(self) -> pd.DataFrame:
        """Each column's importance over time."""
        points = _get_insights(self).importances
        records = [(row, column, share) for row, shares in points for column, share in shares.items()]
        return pd.DataFrame(records, columns=["row", "column", "importance"])

    def _find_first_scored(self) -> "Evaluation":
        """Return the record of the first target that has metrics, or this one if it has a single target."""
        runs = list(self.targets.values()) or [self]
        return next((run for run in runs if run.history.scorer), runs[0])

    def __repr__(self) -> str:
        score = f", {self.metric}={self.score:.4g}" if self.metric else ""
        return f"Evaluation(rows={self.rows:,}{score}, drifts={self.history.event_counts['drift']})"


def check_single_target(run: Evaluation) -> None:
    """Raise if `run` has several targets, for a table or a figure that describes one."""
    if run.targets:
        raise ValueError(
            f"This describes one target, and the run has {len(run.targets)}. "
            f"Select one, as in evaluation.targets[{next(iter(run.targets))!r}]."
        )


def get_scorer(run: Evaluation) -> RunScorer | None:
    """Return the up-to-date scorer of `run`, or None before its first labelled row."""
    check_single_target(run)
    run.history.flush_queue()
    return run.history.scorer


def get_scores(run: Evaluation) -> RunScores | None:
    scorer = get_scorer(run)
    return scorer.scores if scorer else None


def _get_insights(run: Evaluation) -> Insights:
    """Return the up-to-date insights of `run`, or empty ones if it records none."""
    run.history.flush_queue()
    return run.history.insights or Insights(0, MAX_POINTS)


def _require_task(run: Evaluation, task: TaskName, table_name: str) -> RunScores:
    scores = get_scores(run)
    if scores is None or run.task != task:
        raise ValueError(f"{table_name} needs a {task}; this run's task is {run.task or 'not known yet'}.")
    return scores
