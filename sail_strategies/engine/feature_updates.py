"""Keeps the feature pipeline, and the features of the stored rows, in step with the stream."""

from dataclasses import replace

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.window import concatenate_batches
from ..features import PendingSummary
from .state import StreamState

MIN_ROWS_TO_REVISE = 20_000
"""A window that has dropped rows and holds fewer than this knows less than the features' own state does."""


def update_features(
    state: StreamState,
    rows: Batch,
    prediction: Prediction | None,
    is_history: bool,
    pending: PendingSummary | None,
) -> Batch:
    """Pass labelled rows to the feature pipeline, and return them with the features to learn them with."""
    features = state.features
    assert features is not None
    labelled_count = state.row_log.labelled_count
    features.set_row_count(labelled_count)
    if prediction is None:
        order = features.find_time_order(rows)
        rows = features.replay(rows if order is None else rows[order])
    elif is_history:
        rows = features.replay(rows)
    else:
        known_counts = prediction.labelled_row_count
        known_counts = None if known_counts is None else np.fmin(known_counts, labelled_count)
        rows = features.update_targets(rows, known_counts, pending)
    for event in features.pop_events():
        state.emit_event(event.kind, **event.details)
    return rows


def revise_features(state: StreamState) -> None:
    """Profile the stream again, and recompute the window's features if the profile has changed."""
    assert state.features is not None
    window = state.get_strategy().window
    if window.capacity + window.last_batch_size < min(window.row_count, MIN_ROWS_TO_REVISE):
        return
    unlearned_rows = state.row_log.read_unlearned_rows(window.schema)
    revised_rows = state.features.revise_features(window.get_retained_rows(), unlearned_rows)
    if revised_rows:
        window.replace_rows(revised_rows)
        state.adopt_schema(revised_rows.schema)


def rebuild_features(state: StreamState) -> None:
    """Build a new feature pipeline from the window, and recompute the features of every stored row."""
    window = state.get_strategy().window
    rows = window.get_retained_rows()
    features = state.reset_features(rows)
    earlier_count = len(rows) - window.last_batch_size
    if earlier_count:  # The last batch shows how far ahead calls reach.
        history = features.replay(rows[:earlier_count])
        last_batch = replace(rows[earlier_count:], schema=history.schema)
        last_batch.features = features.compute_features(last_batch)
        features.update_inputs(last_batch)
        rows = concatenate_batches([history, features.update_targets(last_batch, None, None)])
    else:
        rows = features.replay(rows)
    features.set_row_count(window.row_count)
    features.pop_events()  # These rows' outliers were reported when they first arrived.
    window.replace_rows(features.revise_features(rows) or rows)
    state.adopt_schema(window.schema)
    state.row_log.convert_rows(
        lambda stored: replace(stored, features=features.compute_features(stored)), window.schema
    )
