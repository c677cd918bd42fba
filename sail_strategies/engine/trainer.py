"""The one train path: score the rows, update the features, and run the strategy."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction, concatenate_predictions
from ..data.revision import convert_batch
from ..data.targets import as_column
from ..data.window import concatenate_batches
from ..events import Event
from ..features import PendingSummary
from ..strategies.runner import StrategyRunner
from ..threads import allow_all_cores, limit_threads
from .column_revision import has_revised_types, revise_column_types
from .feature_updates import revise_features, update_features
from .forecasts import check_forecast_rows, record_forecast_rows
from .input_drift import detect_input_drift, report_unlabelled_input_drift
from .predictor import Predictor
from .series import annotate_labelled_rows
from .state import StreamState, check_supports_weights

MAX_MONITORED_FORECAST_ROWS = 500_000
"""Of a forecaster's longer batch, only these last rows are tested for input drift, which bounds memory."""
MIN_ROWS_TO_LIMIT_THREADS = 50
"""From this batch size, BLAS would start threads that spin long after the built-in models' small products."""


class Trainer:
    """Changes a state as rows and labels arrive. Each method validates all of its input first."""

    def __init__(self, state: StreamState) -> None:
        self.state = state
        self.predictor = Predictor(state, self.hold_rows)

    @cached_property
    def _runner(self) -> StrategyRunner:
        """The runner of the strategy, which a stream keeps from its first labels on."""
        return self.state.make_runner()

    def train(self, X: Any, y: Any, weights: Any = None) -> None:
        """Score the rows against what was served for them, or what would be now, and then learn them."""
        state = self.state
        rows = state.read_rows(X, will_be_stored=True)
        row_count = 0 if rows is None else len(rows.numbers)
        if y is None and not state.label_encoder.needs_labels:
            y = [None] * row_count
        labels = as_column(y, row_count, "y")
        if rows is None:
            return
        labelled, labelled_mask = self.attach_labels(rows, labels, weights)
        del labels  # As Python objects, a long history's labels take more memory than its inputs.
        if labelled is None:
            state.row_log.count_missing_labels(len(rows))
            if has_revised_types(state, rows.schema):
                rows = revise_column_types(state, rows)
            self._accept_unlabelled_rows(rows)
            return
        is_forecaster = state.settings.horizon is not None
        if is_forecaster and state.strategy:
            check_forecast_rows(state, labelled)
        prediction = None
        is_history = True
        if state.strategy or self._start_on_first_rows(labelled, rows):
            features = state.features
            rows, prediction, was_served = self._find_prediction(rows)
            is_history = not was_served and features is not None and features.is_history(rows)
            if labelled_mask is None:
                _share_inputs(labelled, rows)
            else:
                labelled.features = rows[labelled_mask].features
                prediction = prediction[labelled_mask]
            if rows.schema is not state.schema and has_revised_types(state, rows.schema):
                labelled = revise_column_types(state, labelled)
            order = features.find_time_order(labelled) if features and not was_served else None
            if order is not None:
                labelled = labelled[order]
                prediction = prediction[order]
                rows = rows[order] if labelled_mask is None else rows
            if features and not is_history:
                features.update_inputs(rows)
        if labelled_mask is not None:
            state.row_log.count_missing_labels(len(rows) - len(labelled))
        if is_forecaster:
            rows = rows[-MAX_MONITORED_FORECAST_ROWS:]
        input_drifts = detect_input_drift(state, rows, len(labelled.y), pending_count=0)
        with allow_all_cores() if is_history else nullcontext():
            self.learn_rows(labelled, prediction, is_history, None, input_drifts)

    def attach_labels(
        self, rows: Batch, labels: list[Any], weights: Any
    ) -> tuple[Batch | None, np.ndarray | None]:
        """Validate labels and weights. Return the rows that have a label, and their mask (None for all)."""
        if weights is not None and self.state.strategy:
            check_supports_weights(self.state.strategy)
        return self.state.label_encoder.attach_labels(rows, labels, weights)

    def hold_rows(self, ids: list[Hashable], rows: Batch, prediction: Prediction | None) -> None:
        """Make observed rows pending, under ids that have been validated."""
        state = self.state
        if has_revised_types(state, rows.schema):
            rows = revise_column_types(state, rows)
        elif rows.schema is not state.schema:
            state.adopt_schema(rows.schema)
        self.report_expired_rows(state.row_log.append_pending(ids, rows, prediction))
        self._accept_unlabelled_rows(rows)

    def report_expired_rows(self, count: int) -> None:
        """Emit an event each time the total doubles, so that steady expiry cannot flood the event log."""
        total = self.state.row_log.expired_count
        if (total - count).bit_length() < total.bit_length():
            self.state.emit_event("expired", rows=count, total=total)

    def start_from_pretrained(self, X: Any) -> None:
        """Start on rows that are about to be predicted by a pipeline that the user has fitted."""
        state = self.state
        rows = None if state.strategy else state.read_rows(X, will_be_stored=True)
        if rows is not None:
            rows = state.settings.label_with_pretrained(rows)
            state.start_strategy(rows)
            state.get_strategy().window.append(rows[:0])  # So that the window has a schema.

    def learn_rows(
        self,
        rows: Batch,
        prediction: Prediction | None,
        is_history: bool,
        pending: PendingSummary | None = None,
        input_drifts: Sequence[Event] = (),
    ) -> None:
        """Learn validated rows.

        Parameters
        ----------
        rows : Batch
            Labelled rows.
        prediction : Prediction or None
            What was served. None for rows that arrived before there was a model, which are not scored.
        is_history : bool
            Whether the rows' features are to be computed by replaying them.
        pending : PendingSummary, optional
            The rows that were observed after these.
        input_drifts : sequence of Event
            The input drifts among these rows.
        """
        if self.state.features and len(rows.y) >= MIN_ROWS_TO_LIMIT_THREADS:
            with limit_threads():
                self._learn_rows(rows, prediction, is_history, pending, input_drifts)
        else:
            self._learn_rows(rows, prediction, is_history, pending, input_drifts)

    def _learn_rows(
        self,
        given_rows: Batch,
        prediction: Prediction | None,
        is_history: bool,
        pending: PendingSummary | None,
        input_drifts: Sequence[Event],
    ) -> None:
        state = self.state
        event_log = state.event_log
        runner = self._runner
        window = runner.strategy.window
        state.set_version(state.version + 1)
        state.label_encoder.count_labels(given_rows)
        rows = given_rows
        if state.features:
            rows = update_features(state, rows, prediction, is_history, pending)
        if rows.schema is not state.schema:
            state.adopt_schema(rows.schema)
        rows = annotate_labelled_rows(state, rows)
        window.append(rows)
        event_log.set_row_count(window.row_count)
        if state.settings.horizon is not None:
            record_forecast_rows(state)
        state.uncertainty.record_batch(rows, None if is_history else prediction)
        if rows.schema.added_column_count:
            state.count_newest_column_values(rows)
        runner.score_batch(rows, prediction, state.row_log.are_labels_late())
        for event in input_drifts:  # The event log stays ordered by row.
            last_row = event_log.events[-1].row if event_log.events else 0
            event_log.emit(replace(event, row=max(event.row, last_row)))
        if state.features and state.features.is_revision_due(rows.schema):
            revise_features(state)
        runner.run_actions(rows, prediction)
        if event_log.callbacks:
            if rows.naive_errors is not None:
                given_rows = replace(given_rows, naive_errors=rows.naive_errors)
            event_log.notify("on_batch", given_rows, prediction)

    def _accept_unlabelled_rows(self, rows: Batch) -> None:
        if self.state.features:
            self.state.features.update_inputs(rows)
        report_unlabelled_input_drift(self.state, rows)

    def _start_on_first_rows(self, labelled: Batch, rows: Batch) -> bool:
        """Start the strategy. Return whether it can be tested on these rows, with a fit of the user's."""
        state = self.state
        previous_schema = state.schema
        revises_types = has_revised_types(state, labelled.schema)
        state.start_strategy(labelled)
        if previous_schema and revises_types:  # Rows have been remembered under the previous types.
            state.row_log.convert_rows(lambda stored: convert_batch(stored, labelled.schema), previous_schema)
        if not state.settings.pipeline_is_fitted:
            return False
        rows.schema = labelled.schema
        strategy = state.get_strategy()
        strategy.window.append(labelled[:0])  # So that the window has a schema.
        return strategy.learner.is_incumbent

    def _find_prediction(self, rows: Batch) -> tuple[Batch, Prediction, bool]:
        """Return the rows and their prediction as served, or else as of now; and whether they were served."""
        window = self._runner.strategy.window
        match = self.state.row_log.served.pop_matches(rows, window.row_count, window)
        if match is None:
            rows, prediction = self.predictor.predict_rows(rows)
            return rows, prediction, False
        served_mask, served_rows, prediction = match
        if served_mask is not None:
            other_rows, other_prediction = self.predictor.predict_rows(rows[~served_mask])
            original_order = np.argsort(np.argsort(~served_mask, kind="stable"))
            served_rows = concatenate_batches([served_rows, other_rows])[original_order]
            prediction = concatenate_predictions([prediction, other_prediction])[original_order]
        return served_rows, prediction, True


def _share_inputs(labelled: Batch, predicted: Batch) -> None:
    """Give `labelled` the features of the same rows in `predicted`, and let both share their arrays."""
    labelled.features = predicted.features
    if not predicted.schema.added_column_count or predicted.has_inputs_of(labelled):
        labelled.numbers = predicted.numbers
        labelled.texts = predicted.texts
