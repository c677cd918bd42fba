"""Tracks each drift from its detection to the end of the strategy's response."""

from dataclasses import replace

import numpy as np

from ..data.batch import Batch, Prediction
from ..drift import Drift, DriftMonitor
from ..events import Event
from ..metrics.scorer import Scored
from ..storage.persistent import Persistent


class DriftState(Persistent, tag="drift_state"):
    """Owns the drift monitor, and the drifts that a strategy has not finished responding to.

    A detected drift is *pending* until the action `detect_drift` takes it. It is then *active* until the
    model has been refitted, retuned or replaced.

    Attributes
    ----------
    monitor : DriftMonitor
        Tests the errors for drift.
    is_enabled : bool
        Whether any action consumes drifts. If none does, the monitor is not updated.
    pending_drift, active_drift : Drift or None
        See above.
    input_drift_row : int or None
        The row at which the inputs changed, until the action `detect_input_drift` takes it.
    model_replaced_at : int
        The row count when the model in service was last replaced, or 0.
    """

    def __init__(self, monitor: DriftMonitor, is_enabled: bool) -> None:
        self.monitor = monitor
        self.is_enabled = is_enabled
        self.pending_drift: Drift | None = None
        self.active_drift: Drift | None = None
        self.input_drift_row: int | None = None
        self.model_replaced_at = 0

    def update_monitor(self, rows: Batch, prediction: Prediction, row_count: int) -> list[Drift]:
        """Test the errors of `prediction` on `rows`, which end at `row_count`, and return any drifts."""
        predicted_at = prediction.labelled_row_count
        if predicted_at is not None and self.model_replaced_at > np.median(predicted_at):
            return []  # These are the previous model's errors, whose labels arrived late.
        return self.monitor.update(
            rows.y,
            prediction.values,
            prediction.probabilities,
            rows.get_times(),
            series_ids=rows.series_ids,
            first_row=row_count - len(rows.y),
        )

    def seed_monitor(self, held_out: Scored, end: int, row_count: int) -> list[Drift]:
        """Start the monitor from a new model's `held_out` errors, which end at row `end`.

        Returns the last drift among them, if there is one, as detected at `row_count`.
        """
        targets, prediction = held_out
        drifts = self.monitor.start_from(targets, prediction.values, end)
        return [replace(drift, row=row_count) for drift in drifts[-1:]]

    def offer_drift(self, drift: Drift, is_collecting: bool) -> bool:
        """Make `drift` pending, unless it may repeat an earlier one. Returns whether it was accepted.

        While a drift is pending, or rows are being collected for a search, only a confirmed drift is new.
        """
        if not drift.confirmed and (self.pending_drift or is_collecting):
            return False
        self.pending_drift = drift
        return True

    def create_event(self, drift: Drift) -> Event:
        """Return the "drift" event for `drift`."""
        details = {
            "change_row": drift.change_row,
            "loss_before": drift.loss_before,
            "loss_after": drift.loss_after,
            "detector": type(self.monitor.detector).__name__,
        }
        return Event("drift", drift.row, details)

    def discard_pending_drift(self) -> None:
        """Drop the pending drift, which needs no response any longer."""
        self.pending_drift = None

    def start_response(self) -> Drift | None:
        """Make the pending drift active and return it. Returns None if no drift is pending."""
        drift = self.pending_drift
        if drift is not None:
            self.active_drift = drift
            self.pending_drift = None
        return drift

    def finish_response(self, model_changed: bool) -> None:
        """End the response to the active drift. If `model_changed`, the monitor drops the earlier errors."""
        if self.active_drift and model_changed:
            self.monitor.restart()
        self.active_drift = None

    def record_model_replacement(self, row_count: int) -> None:
        """End any response and restart the monitor, because another model serves from `row_count` on."""
        self.model_replaced_at = row_count
        self.active_drift = None
        self.monitor.restart()

    def record_input_drift(self, first_row: int) -> None:
        """Record that the inputs changed at labelled row `first_row`."""
        self.input_drift_row = first_row

    def pop_input_drift(self) -> int | None:
        """Return and clear `input_drift_row`."""
        first_row = self.input_drift_row
        self.input_drift_row = None
        return first_row
