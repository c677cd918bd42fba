"""Replays a labelled history as a stream, so that training features equal serving features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.batch import Batch, pad_columns
from ..data.revision import convert_batch
from ..data.window import concatenate_batches
from .early_labels import EarlyLabelTracker
from .label_delay import LabelDelayEstimator
from .ordering import fill_missing_times, find_time_order, mask_times
from .state import FeatureState

INPUT_CHUNK_ROWS = 50_000
"""Input blocks need no labels, so they replay this many rows at once."""


class SortedHistory(NamedTuple):
    """A history in time order, with mistyped times set to missing."""

    rows: Batch
    order: np.ndarray | None
    """The indices of `rows` in the original history, or None if it was in order."""
    outlier_times: np.ndarray

    def restore_order(self, history: Batch, replayed_rows: Batch) -> Batch:
        """Return the original `history` with the features and the schema of the sorted `replayed_rows`."""
        features = replayed_rows.features
        if features is not None and self.order is not None:
            features = features[np.argsort(self.order)]
        return replace(history, schema=replayed_rows.schema, features=features)


def sort_history(history: Batch, state: FeatureState) -> SortedHistory:
    """Prepare `history` for a replay into `state`."""
    time_column = state.profile.time_column
    order = find_time_order(history, time_column) if state.profile.is_time_certain else None
    rows = history if order is None else history[order]
    outlier_mask, outlier_times = state.timeline.find_time_outliers(rows)
    if outlier_mask is not None:
        rows = mask_times(rows, time_column, outlier_mask)
    return SortedHistory(rows, order, outlier_times)


def replay_labels(
    rows: Batch, state: FeatureState, label_delay: LabelDelayEstimator, early_labels: EarlyLabelTracker
) -> Batch:
    """Pass the sorted `rows` through the label blocks of `state`, and return them with those features.

    Each row's features use only the labels that would have arrived before it under `label_delay` and
    `early_labels`. The features of the input blocks are taken from `rows`, or are NaN if it has none.
    """
    rows = state.attach_feature_schema(rows)
    features = np.full((len(rows), state.layout.column_count), np.nan, state.dtype)
    if rows.features is not None:
        indices = [index for index in state.list_input_columns() if index < rows.features.shape[1]]
        features[:, indices] = rows.features[:, indices]
    rows = replace(rows, features=features)

    if state.profile.time_column is None:
        times = np.arange(len(rows), dtype=float)
    else:
        times = np.maximum.accumulate(fill_missing_times(rows.column(state.profile.time_column)))
    labelled_row_counts, starts = np.unique(label_delay.plan_replay(times), return_index=True)
    ends = [*starts[1:], len(rows)]
    release_times = early_labels.plan_replay(rows.y, times)
    early_rows = np.flatnonzero(np.isfinite(release_times))
    early_rows = early_rows[np.argsort(release_times[early_rows], kind="stable")]
    early_row_counts = release_times[early_rows].searchsorted(times[starts])
    early_rows_by_call = np.split(early_rows, early_row_counts)[:-1]

    def learn_labels(labelled_rows: Batch) -> None:
        state.update_targets(state.timeline.update_targets(labelled_rows)[0])

    learned_row_count = 0
    calls = zip(labelled_row_counts, early_rows_by_call, starts, ends, strict=True)
    for labelled_row_count, released_rows, start, end in calls:
        learn_labels(rows[learned_row_count:labelled_row_count])
        learned_row_count = labelled_row_count
        if len(released_rows):
            state.record_early_targets(rows[released_rows])
        state.replay_call(rows[start:end], label_delay, features[start:end])
    learn_labels(rows[learned_row_count:])
    if early_labels.recent_rows is not None:  # These are later than the history, and not mature yet.
        state.record_early_targets(convert_batch(early_labels.recent_rows, rows.schema))
    return rows


@np.errstate(over="ignore")
def replay_inputs(rows: Batch, state: FeatureState, pending_rows: Batch | None = None) -> Batch:
    """Pass the sorted `rows` through the input blocks of `state`, and return them with those features added.

    `pending_rows`, which have no labels yet, are passed too, at their own times.
    """
    rows = state.attach_feature_schema(rows)
    assert rows.features is not None
    indices = state.list_input_columns()
    if not indices:
        return rows
    arrivals = replace(rows, features=None)
    order = None
    if pending_rows is not None:
        arrivals = concatenate_batches([arrivals, replace(pending_rows, features=None)])
        order = find_time_order(arrivals, state.profile.time_column)
    if order is None:
        order = np.arange(len(arrivals))

    features = pad_columns(rows.features, state.layout.column_count, np.nan)
    if features is rows.features:
        features = features.copy()
    for start in range(0, len(order), INPUT_CHUNK_ROWS):
        row_indices = order[start : start + INPUT_CHUNK_ROWS]
        table = state.replay_input_chunk(arrivals[row_indices])
        is_history = row_indices < len(rows)
        features[row_indices[is_history, None], indices] = table[is_history]
    return replace(rows, features=features)
