"""Gives labelled rows their series ids and naive errors, which drift detection and MASE need."""

from dataclasses import replace

import numpy as np

from ..data.batch import Batch
from ..features.entities import EntityKey
from ..features.hashing import hash_entities
from ..tasks import get_task
from .state import StreamState


def annotate_labelled_rows(state: StreamState, rows: Batch) -> Batch:
    """Return `rows`, which are about to join the window, with `series_ids` and `naive_errors` if needed."""
    if not get_task(rows.schema).supports_intervals:
        return rows
    strategy = state.get_strategy()
    key = _get_series_key(state)
    if key:
        rows = replace(rows, series_ids=hash_entities(rows, key))
    if strategy.cumulative_scorer.needs_naive_errors:
        times, is_timestamp = _get_times(rows, strategy.window.row_count + np.arange(len(rows)))
        naive_errors = state.naive_error_tracker.update(_get_ids(state, rows), times, rows.y, is_timestamp)
        rows = replace(rows, naive_errors=naive_errors)
    return rows


def annotate_pending_rows(state: StreamState, rows: Batch) -> Batch:
    """Return unlabelled `rows` with the current naive errors of their series, if a metric needs them."""
    if not state.get_strategy().cumulative_scorer.needs_naive_errors:
        return rows
    return replace(rows, naive_errors=state.naive_error_tracker.get_naive_errors(_get_ids(state, rows)))


def correct_naive_errors(state: StreamState, row_numbers: np.ndarray) -> None:
    """Pass the window's corrected labels at `row_numbers` to the tracker."""
    strategy = state.get_strategy()
    if strategy.cumulative_scorer.needs_naive_errors:
        rows, is_retained = strategy.window.read_rows(row_numbers)
        times, _ = _get_times(rows, row_numbers[is_retained])
        state.naive_error_tracker.correct_labels(_get_ids(state, rows), times, rows.y)


def _get_series_key(state: StreamState) -> EntityKey:
    """Return the key of the series that the built-in models have found, or else all entity columns."""
    if state.features and state.features.series_key is not None:
        return state.features.series_key
    return tuple(dict.fromkeys(name for key in state.entity_keys for name in key))


def _get_ids(state: StreamState, rows: Batch) -> np.ndarray:
    """Return each row's series id, which is 0 for a single series."""
    return hash_entities(rows, _get_series_key(state)) if rows.series_ids is None else rows.series_ids


def _get_times(rows: Batch, row_numbers: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the times of `rows`, or else `row_numbers`, and whether they are timestamps."""
    times = rows.get_times()
    if times is None:
        return row_numbers.astype(float), False
    schema = rows.schema
    return times, schema.time_column is None or schema.column_indices[schema.time_column] in schema.time_slots
