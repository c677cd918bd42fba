"""The service's Prometheus metrics."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
GAUGES_BY_STATUS_FIELD = {
    "rows": ("sail_learned_rows", "Labelled rows learned. A rollback lowers it."),
    "pending": ("sail_pending_rows", "Rows that wait for their labels."),
    "expired": ("sail_expired_rows", "Rows that were dropped while they waited."),
    "version": ("sail_model_version", "The version of the model in service."),
    "checkpoint": ("sail_checkpoint_version", "The version of the latest checkpoint."),
    "metrics_coverage": ("sail_score_coverage", "The share of the rows that the scores cover."),
}
SCORE_LABELS_BY_STATUS_FIELD = {
    "metrics": "all",
    "recent_metrics": "recent",
    "estimated_metrics": "estimated",
}


class ServiceMetrics:
    """Counts requests and labels, and reads all other values from `get_status` at each scrape."""

    def __init__(self, get_status: Callable[[], dict[str, Any]]) -> None:
        self._get_status = get_status
        self.registry = CollectorRegistry()
        self.request_seconds = Histogram(
            "sail_request_seconds",
            "Time to respond.",
            ["path", "status"],
            registry=self.registry,
            buckets=LATENCY_BUCKETS_SECONDS,
        )
        self.label_count = Counter("sail_labels", "Labels, by outcome.", ["outcome"], registry=self.registry)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        status = self._get_status()
        for field, (name, description) in GAUGES_BY_STATUS_FIELD.items():
            yield GaugeMetricFamily(name, description, _replace_none(status[field]))
        is_failing = status["checkpoint_error"] is not None
        yield GaugeMetricFamily("sail_checkpoint_failing", "1 while checkpoints cannot be saved.", is_failing)
        scores = GaugeMetricFamily("sail_score", "The model's metrics.", labels=["metric", "rows"])
        for field, rows_label in SCORE_LABELS_BY_STATUS_FIELD.items():
            for name, value in status[field].items():
                scores.add_metric([name, rows_label], _replace_none(value))
        yield scores
        events = CounterMetricFamily("sail_events", "Drifts, searches and other events.", labels=["kind"])
        for kind, count in status["events"].items():
            events.add_metric([kind], count)
        yield events


def _replace_none(value: float | None) -> float:
    return math.nan if value is None else value
