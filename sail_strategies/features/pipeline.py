"""The interface through which the engine computes features and keeps them up to date."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.batch import Batch
from ..data.schema import Schema
from ..storage.persistent import Persistent
from .delay_samples import PendingSummary, measure_delay
from .early_labels import EarlyLabelTracker
from .entities import EntityKey, EntityList, EntityRegistries, validate_entity_keys
from .events import FeatureEvent, OutlierLog
from .input_runner import InputRunner
from .label_delay import LabelDelayEstimator, differ_by_large_ratio
from .layout import FeatureLayout
from .names import DISTANCE
from .ordering import find_time_order
from .outliers import find_label_outliers
from .profile import build_profile, split_text_columns
from .replay import replay_inputs, replay_labels, sort_history
from .revision import RevisionSchedule
from .selection import update_selection
from .state import FeatureState
from .targets import has_class_labels
from .time_detection import TimeColumn, detect_time_column
from .timeline import estimate_time_step

MIN_HISTORY_ROWS = 2000
MIN_HISTORY_CALLS = 4
"""A batch is a history if it exceeds `MIN_HISTORY_ROWS` and this multiple of the largest recent call."""


class FeaturePipeline(Persistent, tag="features"):
    """The feature state of one stream.

    For a live row, call `compute_features`, then `update_inputs`, and `update_targets` when its label
    arrives. For a labelled history, call `replay` instead of all three.

    Parameters
    ----------
    first_rows : Batch
        Labelled rows from which the roles of the columns are inferred. They are not learned.
    entities : "auto", hashable or list
        The user's `entities` setting.
    time_column : hashable or None
        The user's `time_column` setting.
    """

    def __init__(self, first_rows: Batch, entities: Any, time_column: Hashable | None) -> None:
        self.requested_keys = validate_entity_keys(entities, time_column, first_rows.schema)
        self.requested_time_column = time_column
        profile = build_profile(first_rows, self.requested_keys, time_column)
        self.state = FeatureState(profile, first_rows, FeatureLayout())
        self.label_delay = LabelDelayEstimator()
        self.early_labels = EarlyLabelTracker()
        self.schedule = RevisionSchedule(len(first_rows), first_rows.schema)
        self.registries = EntityRegistries()
        self.outlier_log = OutlierLog()
        self.row_count = 0
        """The number of labelled rows so far."""
        self.register_entities(first_rows[:0])

    @property
    def entities(self) -> tuple[EntityKey, ...]:
        return self.state.profile.entities

    @property
    def series_key(self) -> EntityKey | None:
        """The key whose entities are time series. Empty for a single series, and None if there is none."""
        return self.state.profile.series_key

    @property
    def time_column(self) -> Hashable | None:
        return self.state.profile.time_column

    @property
    def last_time(self) -> float:
        return self.state.timeline.last_time

    def compute_features(self, rows: Batch, offset: int | np.ndarray = 0) -> np.ndarray:
        """Return `Batch.features` for `rows`, without changing any state.

        `offset` is the number of rows of the same call that precede `rows`. If `rows` join several calls,
        it is an array that, added to each row's index, gives the row's index within its own call.
        """
        return self.state.compute_features(rows, offset, self.label_delay)

    def update_inputs(self, rows: Batch) -> None:
        """Record the arrival of `rows`. Call it once for each row, after its features were computed."""
        self.state.update_inputs(rows)
        if self.time_column is not None and len(rows):
            self.early_labels.record_arrival(rows.column(self.time_column)[-1])
        self.registries.update_inputs(rows)

    def update_targets(
        self, rows: Batch, labelled_row_counts: np.ndarray | None, pending: PendingSummary | None
    ) -> Batch:
        """Learn the labels of `rows`, and return the rows under a schema that lists the current features.

        Parameters
        ----------
        rows : Batch
            Labelled rows, with the features that they were predicted with.
        labelled_row_counts : ndarray or None
            For each row, `row_count` at the time of its prediction. None if no label has arrived since.
        pending : PendingSummary or None
            The later rows that still have no label.
        """
        previous_time = self.last_time
        distances = rows.feature(DISTANCE)
        rows = self.state.attach_feature_schema(rows)
        sorted_rows, outlier_times = self.state.timeline.update_targets(rows)
        order = find_time_order(sorted_rows, self.time_column) if self.state.profile.is_time_certain else None
        if order is not None:
            sorted_rows = sorted_rows[order]
        self.outlier_log.record_labels(self.state.update_targets(sorted_rows))
        self._record_labelled_rows(sorted_rows, outlier_times)
        if not len(outlier_times):
            rows_labelled_since = (
                None if labelled_row_counts is None else self.row_count - labelled_row_counts
            )
            sample = measure_delay(
                self.state.timeline, previous_time, distances, rows_labelled_since, pending
            )
            if sample is not None:
                self.label_delay.add_sample(*sample)
        self.row_count += len(rows)
        return rows

    def record_early_labels(self, rows: Batch) -> None:
        """Note the labels of `rows`, which the engine holds back and will pass to `update_targets` later."""
        if self.time_column is None or not self.entities or not has_class_labels(rows.schema):
            return
        rows = self.state.attach_feature_schema(rows)[self.early_labels.find_rare_labels(rows.y)]
        if len(rows):
            self.early_labels.add_early_labels(rows, self.time_column)
            self.state.record_early_targets(rows)

    def correct_targets(self, rows: Batch, previous_y: np.ndarray) -> None:
        """Replace `previous_y`, with which `rows` were learned, by the labels `rows.y`."""
        self.state.correct_targets(self.state.attach_feature_schema(rows), previous_y)

    def replay(self, history: Batch) -> Batch:
        """Learn `history`, and return its rows with the features that they would have had when served."""
        sorted_history = sort_history(replace(history, features=None), self.state)
        rows = replay_labels(sorted_history.rows, self.state, self.label_delay, self.early_labels)
        if self.row_count == 0:
            update_selection(rows, self.state)
        rows = replay_inputs(rows, self.state)
        self.registries.update_inputs(rows)
        self._record_labelled_rows(rows, sorted_history.outlier_times)
        if not has_class_labels(rows.schema):
            weighted_rows = rows.drop_zero_weights()
            self.outlier_log.record_labels(weighted_rows.y[find_label_outliers(weighted_rows)])
        self.row_count += len(rows)
        return sorted_history.restore_order(history, rows)

    def attach_feature_schema(self, rows: Batch) -> Batch:
        """Return `rows` under a schema that lists the current features."""
        return self.state.attach_feature_schema(rows)

    def set_row_count(self, row_count: int) -> None:
        """Set the number of labelled rows, which is too high if the engine's last call was interrupted."""
        self.row_count = row_count

    def set_input_runner(self, input_runner: InputRunner) -> None:
        """Run the blocks that need no labels through `input_runner`, which several targets can share."""
        self.state.set_input_runner(input_runner)

    def pop_events(self) -> list[FeatureEvent]:
        """Return the events since the last call."""
        return self.outlier_log.pop_events()

    def is_history(self, rows: Batch) -> bool:
        """Return whether `rows`, which were not served, are too many to be one step of the stream."""
        return len(rows) > max(MIN_HISTORY_CALLS * self.label_delay.max_call_rows, MIN_HISTORY_ROWS)

    def find_time_order(self, rows: Batch) -> np.ndarray | None:
        """Return the indices that sort the labelled `rows` by time, or None if they should keep their order.

        If the time column is not certain yet, a batch that outnumbers all earlier rows can settle it.
        """
        time_column = TimeColumn(self.time_column, self.state.profile.is_time_certain)
        if not time_column.is_certain and len(rows) > self.row_count > 0:
            time_column = detect_time_column(rows, split_text_columns(rows)[1])
        return find_time_order(rows, time_column.name) if time_column.is_certain else None

    def list_series(self) -> EntityList | None:
        """Return the entities of `series_key`, or else of the first key. None if there are no entities."""
        return self.registries.list_entities(self.series_key or next(iter(self.entities), ()))

    def register_entities(self, history: Batch, pending_rows: Batch | None = None) -> None:
        """Give each entity key an up-to-date registry. A new one is filled from the given rows."""
        static_columns = {key: self.state.profile.static_columns.get(key, ()) for key in self.entities}
        self.registries.set_keys(static_columns, self.time_column, history, pending_rows)

    def is_revision_due(self, schema: Schema) -> bool:
        """Return whether `revise_features` may have something to change."""
        return self.schedule.is_profile_due(self.row_count, schema) or self._is_replay_due()

    def revise_features(self, history: Batch, pending_rows: Batch | None = None) -> Batch | None:
        """Rebuild the features if the profile, the time step or the label delay has changed.

        `history` holds the retained labelled rows, and `pending_rows` those that wait for a label. Returns
        `history` with new features, or None if its features are still valid.
        """
        old_state = self.state
        profile = old_state.profile
        has_new_types = self.schedule.have_column_types_changed(history.schema)
        is_profile_due = self.schedule.is_profile_due(self.row_count, history.schema)
        if is_profile_due:
            profile = build_profile(history, self.requested_keys, self.requested_time_column)
            self.schedule.record_profile(self.row_count, history.schema)
            old_state.refresh_profile(profile, history)
        if has_new_types or profile.time_column != self.time_column:
            # The keys of a column's values, or the unit of time, have changed.
            self.registries = EntityRegistries()
            self.early_labels = EarlyLabelTracker()
        if profile.time_column != self.time_column:
            self.label_delay = LabelDelayEstimator()
        keeps_blocks = profile == old_state.profile and not has_new_types
        keeps_input_blocks = profile.has_windows_of(old_state.profile) and not has_new_types
        time_steps = (estimate_time_step(history, self.time_column), old_state.timeline.time_step)
        needs_replay = not keeps_blocks or differ_by_large_ratio(*time_steps) or self._is_replay_due()

        if needs_replay:
            self.state = FeatureState(profile, history, old_state.layout)
            self.state.set_input_runner(old_state.input_runner)
            if keeps_input_blocks:
                self.state.inherit_input_blocks(old_state)
        sorted_history = sort_history(history, self.state)
        rows = sorted_history.rows
        if needs_replay:
            rows = replay_labels(rows, self.state, self.label_delay, self.early_labels)
            if keeps_blocks and len(history) < self.row_count:
                self.state.inherit_label_blocks(old_state)
            self.schedule.record_replay(self.row_count, len(history))
        has_new_selection = is_profile_due and update_selection(rows, self.state)
        if has_new_selection or not keeps_input_blocks:
            rows = replay_inputs(rows, self.state, pending_rows)
        self.register_entities(rows, pending_rows)
        return sorted_history.restore_order(history, rows) if needs_replay or has_new_selection else None

    def _record_labelled_rows(self, rows: Batch, outlier_times: np.ndarray) -> None:
        """Pass the labelled `rows` to the registries and the tracker, and report `outlier_times`."""
        if self.entities and has_class_labels(rows.schema):
            self.early_labels.add_mature_labels(rows.y)
        self.registries.update_targets(rows)
        if len(outlier_times):
            self.registries.limit_label_times(self.last_time)
            are_timestamps = self.state.profile.timestamp_column is not None
            self.outlier_log.record_times(outlier_times, str(self.time_column), are_timestamps)

    def _is_replay_due(self) -> bool:
        return (
            self.label_delay.is_estimate_due
            and self.schedule.is_replay_allowed(self.row_count)
            and (
                self.early_labels.is_replay_due
                or self.label_delay.has_changed_since_replay(self.state.timeline.time_step)
            )
        )
