"""Joins labels to pending rows by id, and passes the rows to the trainer when they are mature."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import compress, pairwise
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.targets import as_column, validate_weights
from ..features import PendingSummary
from ..tasks import get_task
from .corrections import apply_corrections
from .resolved_ids import LabelOutcome
from .row_ids import read_ids
from .row_store import PredictedRows
from .trainer import Trainer

MAX_ASSUMED_DEFAULT_ROWS = 10_000
"""The limit on the pending rows from which the class shares are estimated before any row is mature."""


class LabelJoiner:
    """Implements `label`, `label_each` and `label_window`. Each method validates all of its input first."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._state = trainer.state

    def label(self, ids: Any, y: Any, weights: Any = None) -> None:
        """Label pending rows. A row whose label is missing is dropped."""
        state = self._state
        row_log = state.row_log
        ids = read_ids(ids)
        labels = as_column(y, len(ids), "y")
        if not ids:
            return
        pending = row_log.read_pending(ids, state.schema)
        labelled_rows, labelled_mask = self._trainer.attach_labels(pending.rows, labels, weights)
        if labelled_rows is not None and state.strategy is None:
            state.start_strategy(labelled_rows)
            self._serve_default_label(labelled_rows)
        row_log.pending.remove_rows(ids)
        if labelled_rows is None:
            self._drop_unlabelled(ids)
            self._learn_mature_rows()
            return
        if labelled_mask is not None:
            self._drop_unlabelled(list(compress(ids, ~labelled_mask)))
            ids = list(compress(ids, labelled_mask))
            pending = pending[labelled_mask]
        self._accept_labels(ids, replace(pending, rows=labelled_rows))

    def label_each(self, ids: Any, y: Any, weights: Any = None, force: bool = False) -> list[LabelOutcome]:
        """Label the pending rows, correct those that had another label, and return each id's outcome."""
        state = self._state
        row_log = state.row_log
        resolved_ids = row_log.resolved_ids
        ids = read_ids(ids)
        labels = as_column(y, len(ids), "y")
        if state.schema is None:
            return ["unknown"] * len(ids)
        if weights is not None:
            weights = validate_weights(weights, len(ids))
        known_labels = [
            label if row_id in row_log.pending or resolved_ids.is_labelled(row_id) else None
            for row_id, label in zip(ids, labels, strict=True)
        ]
        encoded, _ = state.label_encoder.encode_labels(known_labels, state.schema)
        labelled_indices = np.flatnonzero(~np.isnan(encoded)).tolist()

        first_indices = {ids[i]: i for i in reversed(labelled_indices) if ids[i] in row_log.pending}
        accepted = sorted(first_indices.values())
        accepted_weights = None if weights is None else weights[accepted]
        self.label([ids[i] for i in accepted], [labels[i] for i in accepted], accepted_weights)
        outcomes: dict[int, LabelOutcome] = dict.fromkeys(accepted, "accepted")

        further = [i for i in labelled_indices if i not in outcomes and resolved_ids.is_labelled(ids[i])]
        if further:
            corrected = self._correct_labels([ids[i] for i in further], [labels[i] for i in further], force)
            outcomes.update(zip(further, corrected, strict=True))
        return [outcomes.get(index) or row_log.get_outcome(row_id) for index, row_id in enumerate(ids)]

    def close_label_windows(self) -> None:
        """Give `default_label` to the pending rows whose window has closed; without one, expire them."""
        row_log = self._state.row_log
        ids = row_log.find_overdue_ids()
        if not ids:
            return
        default_label = self._state.settings.default_label
        if default_label is not None:
            self.label(ids, [default_label] * len(ids))
            return
        row_log.expire_rows(ids)
        self._trainer.report_expired_rows(len(ids))
        self._learn_mature_rows()

    def _serve_default_label(self, first_rows: Batch) -> None:
        """Fit the baseline as if the other pending rows had the default label, if `first_rows` lack it."""
        state = self._state
        strategy = state.get_strategy()
        if state.settings.pipeline_is_fitted or not self._lacks_default_class(first_rows):
            return
        other_count = min(len(state.row_log.pending) - len(first_rows), MAX_ASSUMED_DEFAULT_ROWS)
        default_code = first_rows.schema.class_codes[state.settings.default_label]
        y = np.r_[first_rows.y, np.full(other_count, default_code, first_rows.y.dtype)]
        strategy.learner.fit_baseline(replace(first_rows[np.arange(len(y)) % len(first_rows)], y=y))

    def _lacks_default_class(self, rows: Batch) -> bool:
        """Return whether the default label is a class that none of the labelled `rows` has."""
        default_code = rows.schema.class_codes.get(self._state.settings.default_label)
        return default_code is not None and default_code not in rows.y

    def _drop_unlabelled(self, ids: list[Hashable]) -> None:
        self._state.row_log.count_missing_labels(len(ids))
        self._state.row_log.resolved_ids.add_expired(ids)

    def _accept_labels(self, ids: list[Hashable], labelled: PredictedRows) -> None:
        """Learn newly labelled rows, or store them until they are mature."""
        state = self._state
        row_log = state.row_log
        needs_probabilities = state.get_strategy().cumulative_scorer.needs_probabilities
        row_log.resolved_ids.add_labelled(ids, labelled, needs_probabilities)
        state.label_maturity.add_labels(labelled, row_log)
        is_first = not (row_log.labelled_count or row_log.immature)
        if is_first and not self._lacks_default_class(labelled.rows):
            self._learn_rows(ids, labelled)
            return
        mature_limit, cause = self._find_mature_limit()
        is_immature = labelled.call_ends > mature_limit
        event = state.label_maturity.report_bias(labelled, row_log, cause)
        if event:
            state.event_log.emit(event)
        if not row_log.immature and not is_immature.any():
            self._learn_rows(ids, labelled)
            return
        state.set_version(state.version + 1)
        if labelled.rows.schema is not state.schema:
            state.adopt_schema(labelled.rows.schema)
        if is_first:
            self._start_without_rows(labelled.rows[:0])
        if state.features and is_immature.any():
            state.features.record_early_labels(labelled.rows[is_immature])
        row_log.immature.add_rows(ids, labelled)
        self._learn_mature_rows()

    def _start_without_rows(self, no_rows: Batch) -> None:
        """Give the features and the window the schema that the first learned rows would give them."""
        state = self._state
        if state.features:
            no_rows = state.features.attach_feature_schema(no_rows)
            state.adopt_schema(no_rows.schema)
        state.get_strategy().window.append(no_rows)

    def _find_mature_limit(self) -> tuple[float, str | None]:
        state = self._state
        has_default_class = state.settings.default_label is not None and (
            get_task(state.get_schema()).supports_probabilities
        )
        return state.label_maturity.find_mature_limit(state.row_log, has_default_class)

    def _learn_mature_rows(self) -> None:
        immature = self._state.row_log.immature
        if immature:
            mature_limit, _ = self._find_mature_limit()
            mature = immature.pop_rows(mature_limit, self._state.get_schema())
            if mature:
                self._learn_rows(*mature)

    def _learn_rows(self, ids: list[Hashable], labelled: PredictedRows) -> None:
        """Learn the rows in order. Each run of rows that arrived before there was a model is a history."""
        state = self._state
        pending = self._summarise_later_rows(labelled) if state.features else None
        is_unscored = np.isnan(labelled.prediction.values)
        run_starts = np.flatnonzero(is_unscored[1:] != is_unscored[:-1]) + 1
        for start, stop in pairwise([0, *run_starts.tolist(), len(labelled)]):
            run = labelled[start:stop] if len(run_starts) else labelled
            prediction = (
                None if is_unscored[start] else get_task(run.rows.schema).cast_prediction(run.prediction)
            )
            row_numbers = self._compute_row_numbers(run.rows, prediction)
            state.row_log.resolved_ids.set_row_numbers(ids[start:stop], run.sequence_numbers, row_numbers)
            self._trainer.learn_rows(run.rows, prediction, is_history=prediction is None, pending=pending)

    def _summarise_later_rows(self, labelled: PredictedRows) -> PendingSummary | None:
        """Describe the rows that were observed after the last of `labelled`, if any are pending."""
        pending = self._state.row_log.pending
        later_count = int(pending.inserted_count - 1 - labelled.sequence_numbers.max())
        if not pending or later_count <= 0:
            return None
        newest = pending.read_rows([next(reversed(pending))])
        return PendingSummary(later_count, newest.rows)

    def _compute_row_numbers(self, rows: Batch, prediction: Prediction | None) -> np.ndarray:
        """Return the numbers that `rows` are about to get: among the labelled rows, and the scored ones."""
        state = self._state
        indices = np.arange(len(rows))
        if prediction is not None:
            scored_numbers = state.get_strategy().cumulative_scorer.row_count + indices
        else:
            scored_numbers = np.full(len(rows), np.nan)
            order = state.features.find_time_order(rows) if state.features else None
            if order is not None:  # A history is sorted before it is learned.
                indices = np.argsort(order)
        return np.column_stack([state.row_log.labelled_count + indices, scored_numbers])

    def _correct_labels(self, ids: list[Hashable], labels: list[Any], force: bool) -> list[LabelOutcome]:
        state = self._state
        y, schema = state.label_encoder.encode_labels(labels, state.get_schema())
        outcomes, corrections = state.row_log.resolved_ids.correct_labels(ids, y, force)
        if "corrected" in outcomes:
            apply_corrections(state, corrections, schema)
        return outcomes
