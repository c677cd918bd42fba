"""The callback that records a model's scores and events, wherever its rows come from."""

import copy
from typing import Any, Self

from ..auto_pipeline import SAILAutoPipeline
from ..data.batch import Batch, Prediction
from ..events import Callback, Corrections, Event
from .history import RunHistory
from .insights import Insights
from .result import Evaluation


class Recorder(Callback):
    """Fills in an `Evaluation` from what a model reports to its callbacks.

    `prequential` and the service both use it, so the same rows and label delays give the same figures.

    Parameters
    ----------
    evaluation : Evaluation, optional
        The record to continue. By default a new one begins at the model's next labelled row.
    insights : bool, optional
        Whether to record coverage, calibration, estimated scores and importances. By default they are
        recorded for the built-in models.
    corrections : bool
        Whether to keep the predictions of the latest 100,000 rows, so that `label_each` can correct
        their scores.

    Examples
    --------
    >>> recorder = Recorder()
    >>> model = SAILAutoPipeline(callbacks=[recorder]).train([[0.0], [1.0]], ["no", "yes"])
    >>> predicted = model.observe([[0.2], [0.9]], ids=["a", "b"])
    >>> model = model.label(["b"], ["yes"])
    >>> recorder.evaluation.summary()["scored_rows"]
    1
    """

    def __init__(
        self, evaluation: Evaluation | None = None, insights: bool | None = None, corrections: bool = True
    ) -> None:
        self.evaluation = Evaluation() if evaluation is None else evaluation
        self.insights = insights
        self.corrections = corrections

    @classmethod
    def attach_to(cls, model: SAILAutoPipeline, evaluation: Evaluation | None = None) -> Self:
        """Create a recorder, and add it to the callbacks of `model`.

        Parameters
        ----------
        model : SAILAutoPipeline
            The model to record.
        evaluation : Evaluation, optional
            The record that was saved with the model. A new one begins if it ends at another row.

        Returns
        -------
        Recorder
            The new callback.
        """
        is_current = isinstance(evaluation, Evaluation) and evaluation.labelled_row_count == model.rows_seen
        if evaluation is None or not is_current:
            evaluation = Evaluation()
            evaluation.begin(model.rows_seen, 0, None)
        evaluation.begin_targets(model.target_models, 0, None)
        recorder = cls(evaluation)
        model.add_callback(recorder)
        return recorder

    def add_cost(self, cpu_seconds: float, seconds: float) -> None:
        """Add the time of some calls of the model, which a callback cannot measure.

        Parameters
        ----------
        cpu_seconds, seconds : float
            Their CPU time, and their wall-clock time.
        """
        self.evaluation.history.add_cost(cpu_seconds, seconds)

    def set_requested_coverage(self, coverage: float) -> None:
        """Record the nominal coverage of the served intervals, for the report.

        Parameters
        ----------
        coverage : float
            As for `predict_interval`.
        """
        for insights in self.list_insights():
            insights.set_requested_coverage(coverage)

    def list_insights(self) -> list[Insights]:
        """List the records of coverage, calibration and importances that have begun.

        Returns
        -------
        list
            At most one for each target.
        """
        runs = self.evaluation.targets.values() or [self.evaluation]
        return [run.history.insights for run in runs if run.history.insights]

    def copy_evaluation(self, model: SAILAutoPipeline) -> Evaluation:
        """Copy the record, so that another thread can write a report while the model goes on learning.

        Parameters
        ----------
        model : SAILAutoPipeline
            The recorded model. It must not learn during this call.

        Returns
        -------
        Evaluation
            The record so far, with the share of the served rows that its scores cover.
        """
        evaluation = copy.deepcopy(self.evaluation)
        evaluation.history.read_metrics_coverage(model)
        for name, run in evaluation.targets.items():
            run.history.read_metrics_coverage(model.target_models[name])
        return evaluation

    def on_batch(self, model: Any, rows: Batch, prediction: Prediction | None) -> None:
        history = self._get_history(model, model.rows_seen - len(rows))
        records_insights = model.pipeline is None if self.insights is None else self.insights
        if records_insights:
            history.enable_insights()
        history.add_batch(model, rows, prediction, self.corrections)
        if model.target_name is not None:
            self.evaluation.history.follow_target_rows(model.rows_seen)

    def on_event(self, model: Any, event: Event) -> None:
        self._select_evaluation(model).history.add_event(model, event)
        if model.target_name is not None:
            self.evaluation.history.count_target_event(event)

    def on_corrections(self, model: Any, corrections: Corrections) -> None:
        schema = model.engine.schema
        self._select_evaluation(model).history.correct_labels(corrections.row_numbers, corrections.y, schema)

    def _get_history(self, model: SAILAutoPipeline, first_row: int) -> RunHistory:
        """Return the history for a batch that starts at `first_row`. An empty one starts again there."""
        evaluation = self._select_evaluation(model)
        history = evaluation.history
        if history.scorer is None and history.row_count != first_row:
            evaluation.begin(first_row, 0, None)
            for event in history.events:
                evaluation.history.add_event(model, event)
        return evaluation.history

    def _select_evaluation(self, model: SAILAutoPipeline) -> Evaluation:
        """Return the record of `model`, which may be that of one of several targets."""
        name = model.target_name
        return self.evaluation if name is None else self.evaluation.get_target(name)
