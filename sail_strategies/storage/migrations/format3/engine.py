"""Converts the components of the engine from format 2 to format 3."""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ..plain import Plain, create_component
from .rows import convert_details

MIN_REMEMBERED_IDS = 100_000
UNBOUNDED = 2**63 - 1
SETTINGS_DEFAULTS = {
    "entities": "auto",
    "time_column": None,
    "effort": 1.0,
    "threshold": None,
    "costs": None,
    "label_window": None,
    "default_label": None,
    "horizon": None,
    "holidays": None,
    "pretrained": None,
    "false_alarm_rate": 0.01,
    "regime_duration": None,
}
"""The settings that an older file may lack."""

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "stream": {
        "log": "event_log",
        "rule": "cost_rule",
        "uncertainty": "_uncertainty",
        "inputs": "_input_monitor",
        "newest_column_rows": "_newest_column_value_count",
    },
    "pending_rows": {"added": "inserted_count"},
    "served_rows": {
        "limit": "max_size",
        "earlier": "_store",
        "latest": "_last_call",
        "calls": "_call_counts",
        "matched": "_last_matched_number",
        "prompt": "labels_are_prompt",
    },
    "closed_ids": {"labelled": "_labelled", "expired": "_expired"},
}


def convert_settings(settings: Plain) -> None:
    settings.state = SETTINGS_DEFAULTS | settings.state


def convert_estimator(estimator: Plain) -> None:
    estimator.state = SETTINGS_DEFAULTS | estimator.state
    estimator.state["_state"] = estimator.state.pop("_stream", None)


def convert_pending_rows(pending: Plain) -> None:
    """Move the arrays into a keyed table. The owner's conversion removes the attribute `expired`."""
    old_arrays = pending.state["_arrays"]
    kept_names = ("numbers", "texts", "values", "probabilities", "facts")
    arrays = {name: old_arrays[name] for name in kept_names if name in old_arrays}
    arrays |= convert_details(old_arrays)
    if "context" in old_arrays:
        arrays["features"] = old_arrays["context"]
    if "number" in old_arrays:  # Calls were not recorded, so each row counts as one.
        arrays["sequence_numbers"] = old_arrays["number"]
        arrays["call_ends"] = old_arrays["number"] + 1
    pending.state["_arrays"] = arrays
    pending.state["_table"] = pending.extract_component(
        "keyed_table", "_arrays", max_size="limit", _slots="slots", _free_slots="_free", _slot_count="_size"
    )


def convert_served_rows(served: Plain) -> None:
    del served.state["_store"].state["expired"]


def convert_closed_ids(closed: Plain) -> None:
    table = closed.state["_labelled"].state["_table"]
    closed.state["_labelled"] = table
    arrays = table.state["_arrays"]
    if "facts" in arrays:
        facts = arrays.pop("facts")
        arrays["row_numbers"] = facts[:, :2].copy()
        arrays["values"] = facts[:, 2:3].copy()
        arrays["labels"] = facts[:, 3:].copy()
        arrays["sequence_numbers"] = np.full((len(facts), 1), np.nan)
        arrays["call_ends"] = np.full((len(facts), 1), np.nan)


def convert_stream(stream: Plain) -> None:
    state = stream.state
    for name in ("cost_rule", "_input_monitor", "_uncertainty", "on_demand_forecaster"):
        state.setdefault(name, None)
    for name in ("version", "_newest_column_value_count"):
        state.setdefault(name, 0)
    state["forecasts_long_calls"] = False
    state["label_encoder"] = create_component(
        "label_encoder", stated_task=state.pop("task"), _binary_counts=state.pop("_zeros_and_ones", None)
    )
    state["row_log"] = _extract_row_log(state)
    state["naive_error_tracker"] = create_component("naive_error_tracker", _series={})
    selection_bias = create_component(
        "selection_bias_monitor",
        _label_count=0,
        _next_test_at=40,
        _scores=deque(maxlen=200),
        _call_ends=deque(maxlen=200),
    )
    state["label_maturity"] = create_component(
        "label_maturity",
        _delays=None,
        _selection_bias=selection_bias,
        _last_labelled_call_end=0.0,
        _reported_causes=[],
    )


def _extract_row_log(state: dict[str, Any]) -> Plain:
    pending = state.pop("pending")
    max_pending = pending.state["_table"].state["max_size"]
    resolved_ids = state.pop("closed", None) or create_component(
        "closed_ids", _labelled=_create_table(max(max_pending, MIN_REMEMBERED_IDS)), _expired=OrderedDict()
    )
    empty_store = create_component(
        "pending_rows", inserted_count=0, schema=None, _table=_create_table(UNBOUNDED)
    )
    return create_component(
        "row_log",
        served=state.pop("served"),
        pending=pending,
        immature=create_component("immature_labels", _store=empty_store, _ids={}, _heap=[]),
        labelled=state["strategy"] and state["strategy"].state["window"],
        resolved_ids=resolved_ids,
        label_window=None,
        missing_label_count=state.pop("missing_labels"),
        expired_count=pending.state.pop("expired"),
    )


def _create_table(max_size: int) -> Plain:
    return create_component(
        "keyed_table", max_size=max_size, _slots=OrderedDict(), _free_slots=[], _slot_count=0, _arrays={}
    )


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "auto_pipeline": convert_estimator,
    "closed_ids": convert_closed_ids,
    "pending_rows": convert_pending_rows,
    "served_rows": convert_served_rows,
    "settings": convert_settings,
    "stream": convert_stream,
}
