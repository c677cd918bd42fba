"""Decides when labelled rows are learned, so that the labels that come first do not bias the model.

If fraud is reported after 3 days and other payments are cleared after 14, the newest labelled rows are all
fraud. Such labels wait until the older rows have theirs. Where every class is equally late, none waits.
"""

import numpy as np

from ..data.schema import Schema
from ..events import Corrections, Event
from ..storage.persistent import Persistent
from ..tasks import get_task
from .class_delays import ClassDelayEstimator
from .row_log import RowLog
from .row_store import PredictedRows
from .selection_bias import SelectionBiasMonitor

ROWS_FOR_CLASS_SHARES = 20_000


class LabelMaturity(Persistent, tag="label_maturity"):
    """Watches the order in which labels arrive, and computes which rows are mature."""

    def __init__(self) -> None:
        self._delays: ClassDelayEstimator | None = None
        self._selection_bias = SelectionBiasMonitor()
        self._last_labelled_call_end = 0.0
        self._reported_causes: list[str] = []

    def add_labels(self, labelled: PredictedRows, row_log: RowLog) -> None:
        """Take rows that have just been labelled, and are no longer pending in `row_log`."""
        schema = labelled.rows.schema
        self._last_labelled_call_end = max(self._last_labelled_call_end, float(labelled.call_ends.max()))
        if self._delays is None and get_task(schema).supports_probabilities and row_log.labelled_count:
            self._delays = ClassDelayEstimator(_compute_class_shares(row_log), row_log.labelled_count)
        if self._delays:
            delays = row_log.pending.inserted_count - labelled.call_ends
            self._delays.add_labels(labelled.rows.y, delays, len(schema.classes))

    def add_corrections(self, corrections: Corrections, row_log: RowLog, schema: Schema) -> None:
        delays = row_log.pending.inserted_count - corrections.call_ends
        is_known = ~np.isnan(delays)
        if self._delays and is_known.any():
            self._delays.add_corrections(corrections.y[is_known], delays[is_known], len(schema.classes))

    def find_mature_limit(self, row_log: RowLog, has_default_label: bool) -> tuple[float, str | None]:
        """Return the greatest call end of a mature row, and the cause if that is not infinite.

        With a default label, every row gets a label in time, so labels always wait for the older rows.
        """
        pending = row_log.pending
        oldest_call_end = pending.get_call_end(next(iter(pending))) if pending else np.inf
        if self._delays is None:
            is_waiting = has_default_label and oldest_call_end <= self._last_labelled_call_end
            return (oldest_call_end - 1, "class_delays") if is_waiting else (np.inf, None)
        limit: float = np.inf
        cause = None
        if oldest_call_end <= self._last_labelled_call_end:
            unlabelled_share = self._compute_unlabelled_share(row_log)
            max_wait = np.inf if has_default_label else self._delays.compute_max_wait(unlabelled_share)
            if max_wait:
                limit = max(oldest_call_end - 1, pending.inserted_count - max_wait)
                cause = "class_delays"
        min_wait = self._delays.compute_min_wait(waits_for_pending=cause is not None)
        if min_wait and pending.inserted_count - min_wait - 1 < limit:
            return pending.inserted_count - min_wait - 1, "corrections"
        return limit, cause

    def report_bias(self, labelled: PredictedRows, row_log: RowLog, cause: str | None) -> Event | None:
        """Return the event, if any, for newly `labelled` rows. Each kind is reported once.

        `cause` is what `find_mature_limit` has returned.
        """
        if cause:
            if cause in self._reported_causes:
                return None
            self._reported_causes.append(cause)
            return Event("immature_labels", row_log.labelled_count, {"cause": cause})
        pending = row_log.pending
        if not pending or pending.get_call_end(next(iter(pending))) > labelled.call_ends[-1]:
            return None
        auc = self._selection_bias.test_labels(labelled, pending)
        return None if auc is None else Event("selective_labels", row_log.labelled_count, {"auc": auc})

    def _compute_unlabelled_share(self, row_log: RowLog) -> float:
        """Return the pending share of the rows from the oldest pending one to the newest labelled one."""
        pending = row_log.pending
        overtaken_count = len(pending) - (pending.inserted_count - self._last_labelled_call_end)
        return overtaken_count / (
            self._last_labelled_call_end - pending.get_sequence_number(next(iter(pending)))
        )


def _compute_class_shares(row_log: RowLog) -> np.ndarray:
    assert row_log.labelled is not None
    y = row_log.labelled.last(min(ROWS_FOR_CLASS_SHARES, row_log.labelled_count)).y
    return np.bincount(y) / len(y)
