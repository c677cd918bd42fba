"""Converts the components of `drift/` from format 2 to format 3."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ..plain import Plain, create_component

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "steps": {
        "has_clock": "has_times",
        "step_rows": "rows_per_step",
        "shock_rows": "rows_per_shock",
        "_time": "_last_time",
        "_rows": "_row_count",
        "_times": "_time_count",
        "_days": "_day_count",
    },
    "dependence": {
        "level": "design_effect",
        "spread": "difference_design_effect",
        "step": "rows_per_step",
        "row": "estimated_at",
        "rows": "sample_size",
    },
    "rare_class_monitor": {
        "_counts": "_class_counts",
        "_total": "_total_count",
        "_rows": "_row_numbers",
        "_wait": "_losses_until_test",
    },
    "drift_monitor": {
        "_steps": "steps",
        "_next_test": "_next_test_row",
        "_suspected_until": "_confirmation_end",
    },
    "input_reference": {
        "centre": "center",
        "continuous": "is_continuous",
        "settled": "settled_levels",
        "moves": "movement",
        "periods": "movement_weight",
    },
}

INPUT_DETECTOR_ATTRIBUTES = {
    "_reference": "_reference",
    "_reference_before_break": "_usual",
    "_block_count": "_count",
    "_recent_blocks": "_blocks",
    "_window": "_window",
    "_pending_statistics": "_seen",
    "_has_fallen": "_fell",
    "_has_risen": "_rose",
    "_is_suspected": "_suspected",
    "_is_broken": "_displaced",
    "_has_jumped": "_jumped",
    "_allows_gradual_shift": "_crept",
    "_settling_end": "_settles_at",
    "_alarm_statistics": "_changed_to",
    "_cooldown_end": "_quiet_until",
    "_limit_center": "_middle",
    "_limit_radius": "_reach",
}
"""For each attribute of an input detector, its name in a format-2 input monitor."""


def convert_drift_monitor(monitor: Plain) -> None:
    """Split the monitor into its parts. Format 2 created some of them on first use, and format 1 had none."""
    state = monitor.state
    state.setdefault("steps", _create_step_counter())
    state["_change_test"] = create_component(
        "change_test", dependence=state.pop("_dependence", None) or _create_independence()
    )
    state["_last_change_row"] = None
    concept_length = state.pop("_held")
    state["_history"] = create_component(
        "error_history",
        concept_length=concept_length,
        _series_codes=np.zeros(len(state["_errors"]), np.uint16),
        _errors=state.pop("_errors"),
        _length=state.pop("_earlier", 0) + concept_length,
    )
    scale = state.pop("_scale")
    scale_row_count = state.pop("_scale_rows")
    rare_classes = state.pop("_rare", None) or _create_rare_class_monitor()
    if state["regression"]:
        state["_error_model"] = _create_regression_errors(scale, scale_row_count)
    else:
        state["_error_model"] = create_component("classification_errors", _rare_classes=rare_classes)


def _create_regression_errors(scale: float, row_count: int) -> Plain:
    return create_component(
        "regression_errors",
        _overall_scale=create_component("loss_scale", row_count=row_count, _mean=scale, _small_error_count=0),
        _series_scales={},
        _target_jumps=create_component("target_jump_monitor", _ranges={}, _row_count=0, _jumps=deque()),
    )


def _create_step_counter() -> Plain:
    return create_component(
        "steps",
        has_times=False,
        is_panel=False,
        rows_per_step=1,
        rows_per_shock=1,
        _last_time=np.nan,
        _row_count=0.0,
        _time_count=0.0,
        _day_count=0.0,
    )


def _create_independence() -> Plain:
    return create_component(
        "dependence",
        design_effect=1.0,
        difference_design_effect=None,
        rows_per_step=0,
        estimated_at=0,
        sample_size=0,
    )


def _create_rare_class_monitor() -> Plain:
    return create_component(
        "rare_class_monitor",
        _class_counts={},
        _total_count=0.0,
        _losses=deque(maxlen=500),
        _row_numbers=deque(maxlen=500),
        _losses_until_test=0,
    )


def convert_input_monitor(monitor: Plain) -> None:
    """Turn a chain of monitors, one for each set of new columns, into one monitor with a list of groups."""
    state = monitor.state
    groups = [_extract_column_group(monitor)] if state["_names"] else []
    if state.get("_later"):
        groups += state["_later"].state["_groups"]
    row_count = state["rows"] + state["_queued"]
    monitor.state = {"id_names": state["ids"], "row_count": row_count, "_groups": groups}


def _extract_column_group(monitor: Plain) -> Plain:
    state: dict[str, Any] = monitor.state
    detector = None
    if state["_reference"] is not None:
        detector = monitor.extract_component("input_detector", **INPUT_DETECTOR_ATTRIBUTES)
        number_count = len(state["_names"]) - len(state["_codes"])
        is_id = [False] * number_count + [codes is None for codes in state["_codes"]]
        detector.state["_is_id"] = np.array(is_id)
    number_range, text_range = zip(state["_skipped"], state["_ends"], strict=True)
    return create_component(
        "input_column_group",
        number_range=number_range,
        text_range=text_range,
        _columns=state["_columns"],
        _names=state["_names"],
        _has_id_name=state["_is_id"],
        _category_codes=state["_codes"],
        _queue=[
            (
                _prepend_columns(numbers, number_range[0]),
                _prepend_columns(texts.astype(object), text_range[0]),
            )
            for numbers, texts in state["_queue"]
        ],
        _queued_count=state["_queued"],
        _required_count=state["_due"],
        _processed_count=state["rows"],
        _detector=detector,
    )


def _prepend_columns(table: np.ndarray, count: int) -> np.ndarray:
    """Return `table` after `count` unused columns, which stand for those of the earlier groups."""
    return np.hstack([np.zeros((len(table), count), table.dtype), table])


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "drift_monitor": convert_drift_monitor,
    "input_monitor": convert_input_monitor,
}
