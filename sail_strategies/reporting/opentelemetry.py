"""A span for each action, and metrics, through OpenTelemetry."""

from collections.abc import Mapping
from typing import Any

from ..data.batch import Batch, Prediction
from ..events import Event
from .monitor import Monitor, import_optional_module

SCOPE = "sail_strategies"
SECONDS_BUCKETS = (0.0001, 0.001, 0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class OpenTelemetry(Monitor):
    """Reports to the providers given, or else to the application's global ones. It sets up no exporter.

    No data value is sent.

    Parameters
    ----------
    tracer_provider, meter_provider : optional
        OpenTelemetry's providers.
    attributes : dict, optional
        They are added to every span and measurement, to distinguish models.
    every : int, default 100
        The labelled rows between two readings of the scores.
    """

    def __init__(
        self,
        tracer_provider: Any = None,
        meter_provider: Any = None,
        attributes: Mapping[str, Any] | None = None,
        every: int = 100,
    ) -> None:
        super().__init__(every)
        self.attributes = dict(attributes or {})
        trace = import_optional_module("opentelemetry.trace", "opentelemetry")
        metrics = import_optional_module("opentelemetry.metrics", "opentelemetry")
        self._tracer = trace.get_tracer(SCOPE, tracer_provider=tracer_provider)
        meter = metrics.get_meter(SCOPE, meter_provider=meter_provider)
        self._rows = meter.create_counter("sail.rows", "{row}", "Labelled rows")
        self._events = meter.create_counter("sail.events", "{event}", "Drifts, searches and other events")
        self._score = meter.create_gauge("sail.score", "", "Test-then-train score")
        self._duration = meter.create_histogram(
            "sail.action.duration",
            "s",
            "Time in each action",
            explicit_bucket_boundaries_advisory=SECONDS_BUCKETS,
        )

    def on_batch(self, model: Any, rows: Batch, prediction: Prediction | None) -> None:
        self._rows.add(len(rows), self.attributes)
        super().on_batch(model, rows, prediction)

    def on_scores(self, row: int, cumulative: dict[str, float], recent: dict[str, float]) -> None:
        for window, scores in (("cumulative", cumulative), ("recent", recent)):
            for name, value in scores.items():
                self._score.set(value, {**self.attributes, "sail.metric": name, "sail.window": window})

    def on_event(self, model: Any, event: Event) -> None:
        self._events.add(1, {**self.attributes, "sail.event": event.kind})

    def on_action(self, model: Any, action: str, started_ns: int, ended_ns: int) -> None:
        attributes = {**self.attributes, "sail.action": action}
        self._duration.record(max(0, ended_ns - started_ns) / 1e9, attributes)
        span = self._tracer.start_span(
            action, attributes={**attributes, "sail.row": model.rows_seen}, start_time=started_ns
        )
        span.end(ended_ns)
