"""Tracks each drift: which inputs shifted, how the model responded, and when its loss recovered."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any

import numpy as np

from ..data.batch import Batch
from ..data.revision import convert_batch
from ..data.window import Window
from ..events import Event, get_changed_params
from ..storage.persistent import Persistent
from .layout import get_time_columns
from .shifts import Shift, compute_input_shifts, compute_target_shift

MAX_DRIFTS = 500
MAX_SHIFTS_PER_DRIFT = 5
COMPARED_ROWS = 500
"""The number of rows on each side of a change whose losses and distributions are compared."""
RETAINED_ROWS = 4 * COMPARED_ROWS
RECOVERY_WINDOW_ROWS = 100
MAX_REMAINING_RISE = 0.25
"""A drift has ended when the mean loss over the recovery window is within this share of its rise."""
RESPONSE_KINDS = (
    *("search", "refit", "refresh", "partial_fit", "restored", "promoted"),
    *("search_failed", "fit_failed"),
)


@dataclass
class DriftRecord(Persistent, tag="drift_record"):
    """An alarm at `row`, for a change at `change_row`. A loss is an error rate or a mean absolute error."""

    number: int
    row: int
    change_row: int
    time: str | None = None
    """The value of the first time column at the change."""
    loss_before: float = np.nan
    loss_after: float = np.nan
    recovery_rows: int | None = None
    inputs: list[Shift] = field(default_factory=list)
    target: Shift | None = None
    responses: dict[str, int] = field(default_factory=dict)
    """For each of `RESPONSE_KINDS` that followed, the row of its first event."""
    changes: dict[str, tuple[Any, Any]] | None = None
    """For each parameter that the next search changed, its old and new value; None until that search."""

    @property
    def shifted(self) -> list[str]:
        """The inputs whose shift is statistically significant, the largest first."""
        return [shift.column for shift in self.inputs if shift.is_significant]


class DriftTracker(Persistent, tag="drift_tracker"):
    """Builds a `DriftRecord` for each alarm, from the events and the labelled rows from `first_row` on."""

    def __init__(self, first_row: int) -> None:
        self.drifts: deque[DriftRecord] = deque(maxlen=MAX_DRIFTS)
        self._row_count = first_row
        self._window = Window(RETAINED_ROWS)
        self._losses = np.empty(0)
        self._open_drifts: list[DriftRecord] = []
        """Those that later rows can still change."""

    def add_event(self, event: Event) -> None:
        if event.kind == "drift":
            number = self.drifts[-1].number + 1 if self.drifts else 1
            change_row = min(event.details.get("change_row", event.row), event.row - 1)
            self.drifts.append(DriftRecord(number, event.row, change_row))
            self._open_drifts.append(self.drifts[-1])
        elif self.drifts and event.kind in RESPONSE_KINDS:
            # One response applies to the latest alarm, and to those before it that had none.
            earlier_drifts = islice(reversed(self.drifts), 1, None)
            for drift in [self.drifts[-1], *takewhile(lambda drift: not drift.responses, earlier_drifts)]:
                drift.responses.setdefault(event.kind, event.row)
                if event.kind == "search" and drift.changes is None:
                    drift.changes = get_changed_params(event)

    def add_rows(self, rows: Batch, losses: np.ndarray) -> None:
        """Take the next labelled rows. The loss of an unscored row is NaN."""
        previous_row_count = self._row_count
        self._row_count += len(rows)
        if len(self._losses) and self._window.schema.kinds != rows.schema.kinds:
            self._window.replace_rows(convert_batch(self._window.get_retained_rows(), rows.schema))
        self._window.append(rows)
        self._losses = np.concatenate([self._losses[-RETAINED_ROWS:], losses])
        next_alarm_rows = [drift.row for drift in self._open_drifts[1:]] + [np.inf]
        self._open_drifts = [
            drift
            for drift, next_alarm_row in zip(self._open_drifts, next_alarm_rows, strict=False)
            if self._update_record(drift, next_alarm_row, previous_row_count)
        ]

    def _update_record(self, drift: DriftRecord, next_alarm_row: float, previous_row_count: int) -> bool:
        """Apply the rows since `previous_row_count` to `drift`, and return whether it stays open."""
        if drift.row > self._row_count:
            return True
        end_row = int(min(self._row_count, next_alarm_row))
        comparison_end_row = max(drift.change_row + COMPARED_ROWS, drift.row)
        if drift.row > previous_row_count:
            start_row = _clip_change_row(drift, drift.row)
            drift.loss_before = self._compute_mean_loss(start_row - COMPARED_ROWS, start_row)
            drift.loss_after = self._compute_mean_loss(start_row, drift.row)
        if previous_row_count < comparison_end_row:
            self._compare_distributions(drift, min(end_row, comparison_end_row))
        if drift.recovery_rows is None:
            self._find_recovery(drift, previous_row_count, end_row)
        is_incomplete = drift.recovery_rows is None or self._row_count < comparison_end_row
        return is_incomplete and next_alarm_row > self._row_count

    def _compare_distributions(self, drift: DriftRecord, end_row: int) -> None:
        start_row = _clip_change_row(drift, end_row)
        latest_rows = self._window.last(self._row_count - start_row + COMPARED_ROWS)
        before = self._select_rows(latest_rows, start_row - COMPARED_ROWS, start_row)
        after = self._select_rows(latest_rows, start_row, end_row)
        drift.inputs = compute_input_shifts(before, after)[:MAX_SHIFTS_PER_DRIFT]
        drift.target = compute_target_shift(before, after)
        time_columns = get_time_columns(after.schema)
        seconds = after[:1].local_time(time_columns[0]) if time_columns else np.empty(0)
        if len(seconds) and np.isfinite(seconds[0]):
            drift.time = str(np.datetime64(int(seconds[0]), "s")).replace("T", " ")

    def _find_recovery(self, drift: DriftRecord, previous_row_count: int, end_row: int) -> None:
        """Set `recovery_rows` if a window of losses that ends in the new rows is low enough."""
        first_window_end = max(drift.row + RECOVERY_WINDOW_ROWS, previous_row_count + 1)
        losses = self._select_rows(self._losses, first_window_end - RECOVERY_WINDOW_ROWS, end_row)
        if len(losses) < RECOVERY_WINDOW_ROWS:
            return
        max_loss = drift.loss_before + MAX_REMAINING_RISE * max(0, drift.loss_after - drift.loss_before)
        window_sums = np.convolve(losses, np.ones(RECOVERY_WINDOW_ROWS), "valid")
        recovered_mask = window_sums <= max_loss * RECOVERY_WINDOW_ROWS
        if recovered_mask.any():
            drift.recovery_rows = first_window_end + int(recovered_mask.argmax()) - drift.change_row

    def _compute_mean_loss(self, start_row: int, end_row: int) -> float:
        losses = self._select_rows(self._losses, start_row, end_row)
        scored_losses = losses[~np.isnan(losses)]
        return float(scored_losses.mean()) if len(scored_losses) else np.nan

    def _select_rows(self, latest_values: Any, start_row: int, end_row: int) -> Any:
        """Slice `latest_values`, which has one entry for each of the latest rows, by row number."""
        first_row = self._row_count - len(latest_values)
        return latest_values[max(0, start_row - first_row) : max(0, end_row - first_row)]


def _clip_change_row(drift: DriftRecord, end_row: int) -> int:
    """Return the row of the change, or a later one if the rows before the change are no longer retained."""
    return max(drift.change_row, end_row - RETAINED_ROWS + COMPARED_ROWS)
