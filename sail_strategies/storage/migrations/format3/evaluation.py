"""Converts the components of `evaluation/` from format 2 to format 3.

A format-2 run has one baseline, the last value. It keeps only that one, because a further baseline would be
scored on fewer rows than the model.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ..plain import Plain, create_component

MAX_POINTS = 400
MAX_DETAILED_EVENTS = 200

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "evaluation": {"rows": "stream_position", "before_the_end": "snapshot"},
    "run_history": {
        "row": "row_count",
        "tracker": "drift_tracker",
        "counts": "event_counts",
        "marks": "event_rows",
        "costs": "cost_series",
        "weights": "weight_series",
        "_flushed_to": "_flushed_row_count",
    },
    "run_setup": {"lead_in": "initial_actions"},
    "tally": {"row": "row_count", "_stretch": "_segment_scorers", "_stretch_end": "_segment_end"},
    "residuals": {"_chance": "_random", "_drawn": "_candidates", "_highest_lot": "_max_priority"},
    "run_insights": {
        "row": "_row_count",
        "coverage": "requested_coverage",
        "intervals": "_interval_series",
        "last_intervals": "_interval_sums",
        "estimates": "_estimate_records",
        "_next_estimate": "_next_estimate_row",
        "_next_importances": "_next_importances_row",
    },
    "late_labels": {"_waiting": "_heap"},
    "detection": {"false_alarms": "false_alarm_count"},
    "drift_tracker": {"_rows": "_window", "_followed": "_open_drifts"},
}


def convert_evaluation(evaluation: Plain) -> None:
    state = evaluation.state
    state.setdefault("snapshot", None)
    state["first_id"] = 0
    state["targets"] = {}
    state["label_join"] = create_component("label_join", message_count=0, _early_labels=OrderedDict())
    state["panel_detector"] = create_component(
        "panel_detector",
        _step_counts={},
        _last_times={},
        _recent_rows=deque(maxlen=200),
        _has_advanced=False,
        _will_advance=None,
    )
    # Format 2 did not save the first row. This value makes `Evaluation.rows` continue from the saved count.
    history = state["history"].state
    history["first_row"] = history["row_count"] - state["stream_position"] + _count_queued_labels(state)


def _count_queued_labels(evaluation_state: dict[str, Any]) -> int:
    return len(evaluation_state["late_labels"].state["_heap"])


def convert_history(history: Plain) -> None:
    state = history.state
    insights = state.setdefault("insights", None)
    entity_key = insights.state.pop("entity_key") if insights else ()
    entity_sums = insights.state.pop("entities") if insights else {}
    scores = state.pop("tally")
    last_label = state.pop("last_label")
    state["scorer"] = scores and _create_scorer(scores, last_label, entity_key, entity_sums)
    state["drift_tracker"].state["_row_count"] = state["_flushed_row_count"]
    state["input_drifts"] = deque(
        map(_move_to_arrival_row, state.get("input_drifts", ())), MAX_DETAILED_EVENTS
    )
    state.pop("wants_insights", None)
    state.pop("_guesses")
    state.update(first_row=0, max_points=MAX_POINTS, unrecorded_row_count=0, metrics_coverage=1.0)
    state.update(_time_column=None, _entity_keys=(), _is_correctable=False)


def _move_to_arrival_row(event: Plain) -> Plain:
    arrival_row = max(event.state["row"], event.state["details"].get("watched_rows", 0))
    return Plain(dict(event.versions), {**event.state, "row": arrival_row})


def _create_scorer(
    scores: Plain, last_label: float, entity_key: tuple[Any, ...], entity_sums: dict[Any, tuple[int, float]]
) -> Plain:
    last_labels = [] if math.isnan(last_label) else [last_label]
    baselines = create_component(
        "baselines",
        _needs_probabilities=scores.state["scorer"].state["needs_probabilities"],
        _stream_history=_create_label_history(last_labels, scores.state["row_count"] - 1),
        _entity_history=_create_label_history([], 0),
        _seasonal_histories=[],
        _class_counts=None,
        _max_delay_rows=0,
    )
    sums = {entity: (row_count, loss, 0.0, 0.0) for entity, (row_count, loss) in entity_sums.items()}
    return create_component(
        "run_scorer",
        layout=create_component("stream_layout", time_column=None, entity_key=entity_key, seasons=()),
        baselines=baselines,
        scores=scores,
        time_axis=create_component(
            "time_axis", _stride=1, _row_numbers=np.empty(0, np.int64), _seconds=np.empty(0)
        ),
        entity_errors=create_component("entity_errors", _sums=sums),
        predictions=create_component(
            "prediction_log",
            _entity_hashes=np.empty(0, np.uint64),
            _table=np.empty((0, 6)),
            _unmerged_parts=[],
        ),
        _max_points=MAX_POINTS,
        _model_entity_keys=(),
        _warm_up_parts=None,
        _correctable_parts=deque(),
    )


def _create_label_history(labels: list[float], row_number: int) -> Plain:
    return create_component(
        "label_history",
        _keys=np.zeros(len(labels), np.uint64),
        _row_numbers=np.full(len(labels), row_number, np.int64),
        _labels=np.array(labels, float),
    )


def convert_scores(scores: Plain) -> None:
    scores.state["baseline_scorers"] = {"last value": scores.state.pop("baseline")}


def convert_series(series: Plain) -> None:
    series.state["max_points"] = MAX_POINTS


def convert_insights(insights: Plain) -> None:
    """`convert_history` takes the errors by entity out of the state."""
    state = insights.state
    del state["_queue"], state["_flushed_to"]
    state["_open_estimates"] = [
        create_component(
            "score_estimate",
            first_row=first_row,
            pending_count=end_row - first_row,
            estimated_scores=estimated_scores,
            scorer=scorer,
            labelled_count=state["_row_count"] - first_row,
            end_row=state["_row_count"],
        )
        for first_row, end_row, estimated_scores, scorer in state["_open_estimates"]
    ]


def convert_label_queue(queue: Plain) -> None:
    """The last field of an entry was the baseline's prediction, and is now the row's timestamp in a panel."""
    queue.state["_heap"] = [(due, row, label, None) for due, row, label, _ in queue.state["_heap"]]
    queue.state["_due_by_timestamp"] = {}


def convert_drift_record(record: Plain) -> None:
    state = record.state
    state["inputs"] = [_create_shift(shift) for shift in state["inputs"]]
    state["target"] = state["target"] and _create_shift(state["target"])


def _create_shift(shift: dict[str, Any]) -> Plain:
    fields = {name: shift[name] for name in ("column", "distance", "before", "after")}
    return create_component("shift", critical_value=shift["chance"], **fields)


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "evaluation": convert_evaluation,
    "run_history": convert_history,
    "tally": convert_scores,
    "thinned_series": convert_series,
    "run_insights": convert_insights,
    "late_labels": convert_label_queue,
    "drift_record": convert_drift_record,
}
