"""Reports the labels and times that the features have left out."""

from typing import Any, NamedTuple

import numpy as np

from ..storage.persistent import Persistent


class FeatureEvent(NamedTuple):
    """The kind and the details of an event that the engine should emit."""

    kind: str
    details: dict[str, Any]


class OutlierLog(Persistent, tag="outlier_log"):
    """Counts outliers, and queues an event whenever a total has doubled, to avoid flooding the log."""

    def __init__(self) -> None:
        self.totals: dict[str, int] = {}
        """By the kind of event, the number of outliers so far."""
        self.queued_events: list[tuple[str, dict[str, Any]]] = []

    def record_labels(self, labels: np.ndarray) -> None:
        """Record `labels` that were not learned."""
        if len(labels):
            self._record_outliers("label_outliers", len(labels), label=float(labels[-1]))

    def record_times(self, times: np.ndarray, column: str, are_timestamps: bool) -> None:
        """Record the non-empty `times` of `column` that were treated as missing."""
        time = str(np.datetime64(int(times[-1]), "s")) if are_timestamps else float(times[-1])
        self._record_outliers("time_outlier", len(times), column=column, time=time)

    def pop_events(self) -> list[FeatureEvent]:
        if not self.queued_events:
            return []
        events = [FeatureEvent(kind, details) for kind, details in self.queued_events]
        self.queued_events.clear()
        return events

    def _record_outliers(self, kind: str, count: int, **details: Any) -> None:
        previous_total = self.totals.get(kind, 0)
        total = previous_total + count
        self.totals[kind] = total
        if total.bit_length() > previous_total.bit_length():
            self.queued_events.append((kind, {"rows": count, "total": total, **details}))
