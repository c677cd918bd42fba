"""The model's part of `/status`."""

from typing import Any

from ..events import replace_non_finite, to_plain_data
from .journaled_model import JournaledModel
from .served_model import ServedModel


class StatusReader:
    """Reads the counts of the model of `state` at any time, and its scores only between learning steps."""

    def __init__(self, state: JournaledModel) -> None:
        self._state = state
        self._scores = _read_scores(state.served, estimated_metrics={})
        self._scored_state: object = None
        """The journal position and the model settings for which `_scores` holds."""

    def get_status(self) -> dict[str, Any]:
        """Return the current counts, and the scores as of the last `refresh_scores`. It never waits."""
        served = self._state.served
        counts = {
            "rows": served.model.rows_seen,
            "pending": served.engine.count_pending_rows(),
            "expired": served.model.expired_rows,
            "version": served.version,
        }
        return counts | self._scores

    def refresh_scores(self) -> None:
        """Read the scores again if the model has changed. Only the learning thread may call it."""
        served = self._state.served
        with self._state.lock_for_writing() as position:
            current_state = (position, served.version, served.model.threshold, served.model.costs)
            if current_state != self._scored_state:
                self._scores = _read_scores(served, served.model.estimated_metrics)
                self._scored_state = current_state


def describe_decision_rule(served: ServedModel) -> dict[str, Any]:
    """Return the model's `threshold` and `costs` in the form that `/decision` takes."""
    costs: Any = served.model.costs
    if costs and all(isinstance(key, tuple) for key in costs):
        costs = [
            {"actual": actual, "predicted": predicted, "cost": cost}
            for (actual, predicted), cost in costs.items()
        ]
    return {"threshold": served.model.threshold, "costs": costs}


def _read_scores(served: ServedModel, estimated_metrics: dict[str, float]) -> dict[str, Any]:
    model = served.model
    schema = served.engine.schema if served.engine.state.strategy else None
    scores = {
        "task": served.engine.task_name,
        "metrics": model.metrics,
        "metrics_coverage": model.metrics_coverage,
        "recent_metrics": model.recent_metrics,
        "estimated_metrics": estimated_metrics,
        "events": model.event_counts,
        "columns": dict(zip(schema.names, schema.kinds, strict=True)) if schema else {},
        "members": model.members,
        **describe_decision_rule(served),
    }
    if model.target_models:
        scores["targets"] = {name: own.engine.task_name for name, own in model.target_models.items()}
    return replace_non_finite(to_plain_data(scores))
