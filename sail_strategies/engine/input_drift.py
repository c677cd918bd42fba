"""Passes arriving rows to the input monitor, and turns its alarms into events."""

from ..data.batch import Batch
from ..events import Event, to_plain_data
from ..insight.importances import sort_by_importance
from .state import StreamState


def detect_input_drift(
    state: StreamState, rows: Batch, labelled_count: int, pending_count: int
) -> list[Event]:
    """Monitor `rows`, and return an "input_drift" event for each alarm.

    Either `labelled_count` of the rows are about to be learned, or they are the last of `pending_count` rows.
    """
    monitor = state.get_input_monitor()
    if monitor is None:
        return []
    events = []
    for drift in monitor.update(rows):
        learned_count = state.row_log.labelled_count
        columns = list(drift.shifts)
        if state.strategy:
            rows_since_change = monitor.row_count - drift.change_row
            change_row = learned_count + labelled_count + pending_count - rows_since_change
            state.make_runner().record_input_drift(max(change_row, 0))
            if len(columns) > 1 and learned_count:
                columns = sort_by_importance(state.strategy.learner, state.strategy.window, drift.shifts)
        changes = [drift.changes[name] for name in columns]
        details = to_plain_data({"columns": columns, "changes": changes, "watched_rows": drift.row})
        rows_since_alarm = monitor.row_count - drift.row
        events.append(
            Event("input_drift", learned_count + max(labelled_count - rows_since_alarm, 0), details)
        )
    return events


def report_unlabelled_input_drift(state: StreamState, rows: Batch) -> None:
    """Monitor rows that have no labels. A strategy that waits for input drift responds at once."""
    for event in detect_input_drift(state, rows, labelled_count=0, pending_count=len(state.row_log.pending)):
        state.event_log.emit(event)
        if state.strategy:
            state.make_runner().respond_to_input_drift()
