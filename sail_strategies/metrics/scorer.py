"""Scores over all rows so far, and over the latest ones."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction, concatenate_predictions, stack_tables
from ..data.schema import Schema, TaskName
from ..storage.persistent import Persistent
from ..tasks import TASKS
from .batch_metric import BatchMetric, make_metrics
from .merging import compute_weighted_mean

RECENT_ROWS = 1000
MAX_QUEUED_ROWS = 2000
MAX_STORED_NAIVE_ERRORS = 1_000_000
"""MASE stores the scales of this many rows, so that it can revert them when their labels are corrected."""
NAIVE_ERROR_CHUNK_ROWS = 4096

Scored = tuple[np.ndarray, Prediction]
"""Labels and their predictions."""


class CumulativeScorer(Persistent, tag="cumulative_scorer"):
    """Several river metrics over one stream. Searches optimize the first.

    Rows are queued, and are passed to the metrics in bulk or when a value is read.

    Parameters
    ----------
    scoring
        A metric's name, class or instance, a list of them, or another scorer. None is the task's default.
    task : str, optional
        "classification" or "regression". By default it is the metrics' task.
    """

    metrics: list[BatchMetric]

    def __init__(self, scoring: Any = None, task: TaskName | None = None) -> None:
        self.metrics = make_metrics(scoring.metrics if isinstance(scoring, CumulativeScorer) else scoring)
        if task and not self.metrics:
            self.metrics = make_metrics(TASKS[task].default_metric)
        self.task = task or (self.metrics[0].task if self.metrics else None)
        for metric in self.metrics:
            if metric.task != self.task:
                raise ValueError(
                    f"The metric {metric.name} is for {metric.task}, but the task is {self.task}."
                )
        self.needs_probabilities = any(metric.needs_probabilities for metric in self.metrics)
        self.needs_naive_errors = any(metric.needs_naive_errors for metric in self.metrics)
        self.row_count = 0
        self._schema: Schema | None = None
        self._queue: list[Scored] = []
        self._flushed_count = 0
        self._recent: Scored | None = None
        self._single_class_count = 0
        """The rows that are withheld from the metrics until a second class shows which one is positive."""
        self._naive_error_chunks: list[np.ndarray] = []

    def clone_empty(self) -> "CumulativeScorer":
        """Copy the scorer without its state.

        Returns
        -------
        CumulativeScorer
            The same metrics, with no rows scored.
        """
        return CumulativeScorer(self, self.task)

    @property
    def names(self) -> list[str]:
        """The metrics' names, in order. A repeated name gets a number."""
        names = [metric.name for metric in self.metrics]
        repeats = [names[:index].count(name) for index, name in enumerate(names)]
        return [f"{name}_{count + 1}" if count else name for name, count in zip(names, repeats, strict=True)]

    @property
    def bigger_is_better(self) -> bool:
        """The direction of the first metric."""
        return self.metrics[0].bigger_is_better

    @property
    def values(self) -> dict[str, float]:
        """Each metric's score over all rows, by name."""
        self._flush_queue()
        return {
            name: self._score_recent_rows(metric)
            if metric.window or self._single_class_count
            else metric.get()
            for name, metric in zip(self.names, self.metrics, strict=True)
        }

    @property
    def recent_values(self) -> dict[str, float]:
        """Each metric's score over the latest 1,000 rows, or over its own window."""
        self._flush_queue()
        return dict(zip(self.names, map(self._score_recent_rows, self.metrics), strict=True))

    def merge_values(self, others: Sequence["CumulativeScorer"]) -> dict[str, float]:
        """Compute `values` over the rows of this scorer and of `others` together.

        The result equals that of one scorer for every metric that has a name, except that ROCAUC counts odds
        within 0.1% as tied. A rolling metric, and a user's own, gets the mean weighted by scored rows.

        Parameters
        ----------
        others : sequence of CumulativeScorer
            Scorers with the same metrics, which have scored other rows.

        Returns
        -------
        dict
            Each metric's score, by name.
        """
        for other in others:
            if other.names != self.names:
                raise ValueError(f"others must have the metrics {self.names}; got {other.names}.")
        scorers = [scorer for scorer in (self, *others) if scorer.row_count]
        classes = [label for scorer in scorers if scorer._schema for label in scorer._schema.classes]
        scorers = [scorer._copy_with_classes(classes) for scorer in scorers]
        row_counts = [scorer.row_count for scorer in scorers]
        values = {}
        for index, (name, metric) in enumerate(zip(self.names, self.metrics, strict=True)):
            if metric.window or any(scorer._single_class_count for scorer in scorers):
                values[name] = compute_weighted_mean([scorer.values[name] for scorer in scorers], row_counts)
            else:
                values[name] = BatchMetric.merge_values(
                    [scorer.metrics[index] for scorer in scorers], row_counts
                )
        return values

    def update(self, rows: Batch, prediction: Prediction) -> None:
        """Score a batch.

        Parameters
        ----------
        rows : Batch
            Labelled rows.
        prediction : Prediction
            What was predicted for them before they were learned.
        """
        self._schema = rows.schema
        self._queue.append((rows.y, prediction))
        self.row_count += len(rows.y)
        if self.needs_naive_errors:
            self._store_naive_errors(rows)
        if self.row_count - self._flushed_count >= MAX_QUEUED_ROWS:
            self._flush_queue()

    def correct_labels(self, row_numbers: np.ndarray, before: Scored, y: np.ndarray, schema: Schema) -> None:
        """Score rows again with corrected labels.

        Parameters
        ----------
        row_numbers : ndarray
            The rows' numbers among the scored rows.
        before : tuple
            The labels that they were scored with, and their predictions.
        y : ndarray
            The corrected labels.
        schema : Schema
            Provides the classes, which may include a new one.
        """
        self._flush_queue()
        if self._recent is None:
            return
        self._set_schema(schema)
        recent_y = self._recent[0].copy()
        indices = row_numbers - self.row_count
        is_recent = (indices >= -len(recent_y)) & (indices < 0)
        recent_y[indices[is_recent]] = y[is_recent]
        self._recent = (recent_y, self._recent[1])
        previous_y, prediction = before
        naive_errors = self._get_naive_errors(int(max(-indices.min(), 1)), indices)
        for metric in self.metrics:
            if not metric.window:
                metric.update(y, prediction, schema, naive_errors=naive_errors)
                metric.update(previous_y, prediction, schema, revert=True, naive_errors=naive_errors)

    def restart_from_recent_rows(self) -> None:
        """Score the latest rows from scratch, after the metrics' own state was lost."""
        self.metrics = [metric.clone_empty() for metric in self.metrics]
        if self._recent:
            self._queue = [self._recent, *self._queue]
            self._recent = None
            self._single_class_count = 0

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if len(self._queue) > 1:  # A saved file has an entry for each array.
            state["_queue"] = [self._concatenate_batches(self._queue)]
        return state

    def _copy_with_classes(self, classes: list[Any]) -> "CumulativeScorer":
        """Return this scorer, or a copy that also knows `classes` if it has seen only one class."""
        self._flush_queue()
        if not self._single_class_count or self._schema is None:
            return self
        scorer = copy.deepcopy(self)
        scorer._set_schema(
            replace(self._schema, classes=tuple(dict.fromkeys([*self._schema.classes, *classes])))
        )
        return scorer

    def _set_schema(self, schema: Schema) -> None:
        """Adopt `schema`. If it has a second class, pass the withheld rows to the metrics."""
        self._schema = schema
        if self._single_class_count and len(schema.classes) > 1:
            first_class = np.zeros(self._single_class_count, int)
            self._update_metrics(
                (first_class, Prediction(first_class, np.ones((len(first_class), 1)))), schema
            )
            self._single_class_count = 0

    def _flush_queue(self) -> None:
        if not self._queue or self._schema is None:
            return
        scored = self._concatenate_batches(self._queue)
        self._queue = []
        self._flushed_count = self.row_count
        capacity = max(RECENT_ROWS, *(metric.window or 0 for metric in self.metrics))
        latest = _take_last(scored, capacity)
        earlier = self._recent or _take_last(latest, 0)
        self._recent = _take_last(self._concatenate_batches([earlier, latest]), capacity)
        if len(self._schema.classes) == 1:
            self._single_class_count = self.row_count
        else:
            self._set_schema(self._schema)
            self._update_metrics(scored, self._schema)

    def _update_metrics(self, scored: Scored, schema: Schema) -> None:
        naive_errors = self._get_naive_errors(len(scored[0]))
        for metric in self.metrics:
            if not metric.window:
                metric.update(*scored, schema, naive_errors=naive_errors)

    def _score_recent_rows(self, template: BatchMetric) -> float:
        metric = template.clone_empty()
        if self._recent and self._schema:
            y, prediction = _take_last(self._recent, metric.window or RECENT_ROWS)
            metric.update(y, prediction, self._schema, naive_errors=self._get_naive_errors(len(y)))
        return metric.get()

    def _store_naive_errors(self, rows: Batch) -> None:
        chunks = self._naive_error_chunks
        naive_errors = np.full(len(rows.y), np.nan) if rows.naive_errors is None else rows.naive_errors
        if chunks and len(chunks[-1]) < NAIVE_ERROR_CHUNK_ROWS:
            chunks[-1] = np.concatenate([chunks[-1], naive_errors])
            return
        while sum(map(len, chunks[1:])) >= MAX_STORED_NAIVE_ERRORS:
            del chunks[0]
        chunks.append(naive_errors)

    def _get_naive_errors(self, count: int, indices: np.ndarray | slice = slice(None)) -> np.ndarray | None:
        """Return `indices` of the naive errors of the last `count` rows, with NaN for those not stored."""
        if not self.needs_naive_errors:
            return None
        naive_errors = np.full(count, np.nan)
        for chunk in reversed(self._naive_error_chunks):
            if not count:
                break
            part = chunk[-count:]
            naive_errors[count - len(part) : count] = part
            count -= len(part)
        return naive_errors[indices]

    def _concatenate_batches(self, batches: list[Scored]) -> Scored:
        """Join `batches`, keeping only the parts of the predictions that the metrics need."""
        labels, predictions = zip(*batches, strict=True)
        probabilities = None
        if self.needs_probabilities:
            probabilities = stack_tables([(prediction.probabilities, 0) for prediction in predictions], 0.0)
        values = np.concatenate([prediction.values for prediction in predictions])
        scores = None
        if self.task and not TASKS[self.task].needs_labels:
            scores = concatenate_predictions(list(predictions)).scores
        return np.concatenate(labels), Prediction(values, probabilities, scores=scores)


def _take_last(scored: Scored, count: int) -> Scored:
    y, prediction = scored
    rows = slice(max(0, len(y) - count), None)
    return y[rows], prediction[rows]
