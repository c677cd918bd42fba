"""Converts a format-1 file, as release 0.1.0 wrote it, to format-2 plain data.

All attribute names and values here are those of formats 1 and 2, and no live class is used. A user's fitted
pipelines are carried over unchanged. The built-in models are left out, and the result holds a request to
fit them again on the saved window.
"""

import io
import pkgutil
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from ..codec import Encoded, Node, PlainDecoder
from .format2 import get_versions
from .moved import get_current_path
from .plain import Plain, Tag

State = dict[str, Any]

BUILT_IN_MODEL_TAGS = {
    *("portfolio", "standalone", "booster", "forest", "linear", "neighbours"),
    *("median", "succession", "last_amount"),
}
SEARCH_INTERVAL = 15
"""The rows between two searches after drift, in multiples of `search_data_size`."""
WEIGHT_CONFIRMING_RECENT_DRIFT = 1 / 3
"""If members that know only the rows since a drift have this weight, the earlier rows are obsolete.

They have less after a transient drift, when discarding the history would increase the error.
"""
WEIGHT_CONFIRMING_EARLIER_DRIFT = 0.15
"""The same after `RECENT_DRIFT_ROWS`, when the other members have adapted and the history matters less."""
RECENT_DRIFT_ROWS = 1000
WEIGHT_IMPLYING_DRIFT = 0.8
"""If members with a short window have this weight, earlier rows are obsolete even without a drift event."""
LOSS_BY_POWER = {None: "brier", 1: "absolute", 2: "squared"}


def convert_file(encoded: Encoded) -> dict[str, Any]:
    """Return the content of a format-1 file, with each component as a `Plain` in format 2."""
    decoder = _Format1Decoder(encoded)
    content = decoder.decode(encoded.tree)
    _convert_run_checkpoint(content["extras"])
    return {"stream": content["session"], "extras": content["extras"], "rebuild": decoder.rebuild_request}


def _convert_run_checkpoint(extras: State) -> None:
    """Complete the checkpoint that the `run` command keeps in `extras`, if there is one."""
    checkpoint = extras.get("checkpoint")
    if not (isinstance(checkpoint, dict) and "predictions_bytes" in checkpoint and "evaluation" in extras):
        return
    last_row = checkpoint.pop("last_row", [])
    checkpoint["rows_read"] = extras["evaluation"].state["rows"]
    checkpoint["ended"] = False
    checkpoint["fingerprint"] = {"checksums": {}, "missing_labels": 0, "last_row": last_row}
    checkpoint["tensorboard_bytes"] = None


class _Format1Decoder(PlainDecoder):
    """Reads the nodes that differ in format 1, and converts each component after its parts.

    Attributes
    ----------
    rebuild_request : dict or None
        If built-in models were left out: "first_row", where the concept that they had learned begins, and
        "attributes", the other attributes of a user's strategy that held such a model.
    """

    def __init__(self, encoded: Encoded) -> None:
        super().__init__(encoded)
        self.rebuild_request: State | None = None
        self._first_row = 0

    def _decode_array(self, node: Node) -> np.ndarray:
        return np.load(io.BytesIO(self.encoded.files[node["file"]]), allow_pickle=False)

    def _decode_enum(self, node: Node) -> Any:
        return pkgutil.resolve_name(get_current_path(node["class"]))[node["name"]]

    def _decode_class(self, node: Node) -> Tag:
        """Format 1 stored the class name, of which most tags are the snake case."""
        return Tag(re.sub(r"(?<!^)(?=[A-Z])", "_", node["name"]).lower())

    def _decode_object(self, node: Node) -> Plain | None:
        plain = self._register_reference(node, Plain({}))
        saved_class = self.decode(node["class"])
        state = self._read_state(node)
        if isinstance(saved_class, Tag):
            tag = saved_class.name
        else:
            tag = _infer_base_tag(state)
            plain.subclass = saved_class
        if tag == "blend" and state["members"][0].state["learner"] is None:
            self._first_row = _find_concept_start(state)
            return None
        if tag in BUILT_IN_MODEL_TAGS:
            return None
        plain.versions = get_versions(RENAMED_TAGS.get(tag, tag))
        plain.state = CONVERSIONS[tag](state) if tag in CONVERSIONS else state
        is_started_strategy = "pipeline_actions" in state and "event_log" in state
        if is_started_strategy:
            _convert_strategy(state)
            if state["learner"] is None:
                self._request_rebuild(node, state)
        return plain

    def _request_rebuild(self, node: Node, state: State) -> None:
        dropped_names = {
            name
            for name, saved_node in node["state"].items()
            if isinstance(saved_node, dict) and name in state and state[name] is None
        }
        user_attributes = sorted(dropped_names - {"learner", "running_search"})
        self.rebuild_request = {"first_row": self._first_row, "attributes": user_attributes}


def _find_concept_start(blend: State) -> int:
    """Return the first row on which to fit the models that replace the built-in ensemble `blend`.

    Format 1 often followed a drift only by moving weight to members with a short memory, while the others
    kept the obsolete rows. The new ensemble does not inherit those weights, so it must not get those rows.
    """
    row_count = blend["window"].state["end"]
    members = [member.state for member in blend["members"]]
    start_rows = [max(member["first_row"], row_count - member["window"]) for member in members]

    def sum_weights_since(row: int) -> float:
        return sum(weight for index, weight in blend["serving"].items() if start_rows[index] >= row)

    last_drift_row = max(member["first_row"] for member in members)
    is_recent = row_count - last_drift_row < RECENT_DRIFT_ROWS
    min_weight = WEIGHT_CONFIRMING_RECENT_DRIFT if is_recent else WEIGHT_CONFIRMING_EARLIER_DRIFT
    if last_drift_row > 0 and sum_weights_since(last_drift_row) >= min_weight:
        return last_drift_row
    candidates = [row for row in start_rows if sum_weights_since(row) >= WEIGHT_IMPLYING_DRIFT]
    return max(candidates, default=min(member["first_row"] for member in members))


def _infer_base_tag(state: State) -> str:
    """Return the tag of the class that a user's class derives from, which format 1 did not record."""
    if "twins" in state:
        return "detect_and_blend"
    if "pipeline_actions" in state:
        return "pipeline_strategy"
    if "needs_probabilities" in state:
        return "cumulative_scorer"
    if "template" in state and "estimator" in state:
        return "pipeline_learner"
    return "learner"


def _create_component(tag: str, /, **state: Any) -> Plain:
    return Plain(get_versions(tag), state)


def _create_pending_rows(limit: int) -> Plain:
    return _create_component(
        "pending_rows",
        limit=limit,
        expired=0,
        added=0,
        schema=None,
        slots=OrderedDict(),
        _free=[],
        _size=0,
        _arrays={},
    )


def _convert_session(state: State) -> State:
    pending = state["pending"].state
    arrays = pending["_arrays"]
    pending_count = len(pending["slots"])
    arrays.pop("context", None)
    if arrays:
        arrays["known"] = np.full((pending["_size"], 1), float(state["log"].state["row"]))
        arrays["number"] = np.zeros((pending["_size"], 1))
        arrays["number"][list(pending["slots"].values()), 0] = np.arange(pending_count)
    pending.update(added=pending_count, schema=state["schema"])
    served = _create_component(
        "served_rows",
        limit=pending["limit"],
        earlier=_create_pending_rows(pending["limit"]),
        latest=None,
        calls=[0, 0],
        matched=-1,
        prompt=True,
    )
    return state | {"features": None, "served": served}


def _convert_batch(state: State) -> State:
    return state | {"context": None}


def _convert_baseline(state: State) -> State:
    if "shares" in state:
        state["probabilities"] = state.pop("shares")
    return state


def _convert_member(state: State) -> State:
    defaults = {
        "starts_at": 0,
        "permanent": True,
        "restarts": False,
        "first_row": 0,
        "joined_at": 0,
        "fitted": False,
        "scored": 50,
        "merit": 0.4,
        "fitted_effort": 1.0,
        "searches": 0,
        "idle": 0.0,
        "rests": 0,
        "wakes_at": 0,
    }
    return defaults | state | {"stale": not state["fitted_at"], "changed_at": state["fitted_at"]}


def _create_weights(record: State, row_count: int) -> Plain:
    """Convert format 1's two forecasts for each member to format 2's three.

    A user's pipeline predicts the same now as when it was last fitted, so its forecast is used for both.
    """
    slot_count = record["places"]
    uncorrected, corrected = record["weights"]
    forecast_indices = np.r_[:slot_count, : 2 * slot_count]
    return _create_component(
        "weights",
        places=slot_count,
        loss=LOSS_BY_POWER[record["power"]],
        scored_rows=record.get("scored_rows", row_count),
        usual_error=_create_component("usual_error", rows=500, size=0.0),
        near=np.array([uncorrected + corrected, np.zeros(slot_count), np.zeros(slot_count)]),
        far=np.zeros((3, slot_count)),
        persistence=0.5,
        products=record["products"][:, forecast_indices][:, :, forecast_indices],
        rows=record["rows"],
        last_errors=np.zeros((1, slot_count)),
        was_shock=False,
        together=1.0,
    )


def _convert_blend(state: State) -> State:
    """Convert an ensemble of a user's pipelines. `_convert_strategy` sets its template and challengers."""
    members = state["members"]
    row_count = state["window"].state["end"]
    for member in members:
        if member.state["joined_at"]:
            member.state["scored"] = row_count - member.state["joined_at"]
    weights = _create_weights(state["record"].state, row_count)
    calibration = _create_component(
        "calibration",
        power=1.0,
        gain=0.0,
        offsets=np.zeros((1, 1)),
        power_information=0.0,
        offset_information=np.zeros((1, 1)),
        centres=np.zeros((1, 1)),
    )
    target_range = _create_component(
        "target_range", recent=[], bounds=(-np.inf, np.inf), unseen=0, last_was_outside=False
    )
    return {
        "template": members[0].state["learner"],
        "pool": members,
        "size": state["size"],
        "weights": weights,
        "decision": state["decision"],
        "calibration": calibration,
        "shift": None,
        "baseline": _create_component(
            "baseline", probabilities=state.get("shares"), value=state.get("value")
        ),
        "range": target_range,
        "challengers": [],
        "serving": state["serving"],
        "labels_are_late": True,
        "pace": 1.0,
        "class_counts": np.zeros((1, 1)),
        "skipped": [],
        "lowest": state["_lowest"],
        "layout": state["_columns"] and (*state["_columns"], 0),
        "failures": [],
        "unscored": [],
        "unlearned": [],
        "_last_errors": weights.state["last_errors"],
        "learned_to": row_count,
    }


def _convert_strategy(state: State) -> None:
    """Convert a started strategy in place. Its "learner" becomes None if it served built-in models."""
    row_count = state["window"].state["end"]
    is_ensemble = "twins" in state
    schedule = _extract_fit_schedule(state)
    drift = _create_component("drift", row=row_count, change_row=state["concept_start"])
    del state["batch_is_new"]
    state["watches_drift"] = state.pop("_watches")
    state["_answering"] = drift if state.pop("_responding") else None
    state["_reserve"] = _create_component("reserve", kept=[], watch_until=0, served=[], challenge_at=0)
    state["_serving_since"] = 0
    challengers = state.pop("twins", [])
    if is_ensemble:
        search_credit_rows = int(state.pop("searches_in_hand") * SEARCH_INTERVAL * state["search_data_size"])
        state["_paid_until"] = row_count - search_credit_rows
        state["_next_challengers"] = state.pop("next_twins")
        state["_searched_rows"] = 0
        del state["built_in"]
    template = state["tuner"].state["template"]
    if template is None:
        state["learner"] = None
        state["running_search"] = None
    elif is_ensemble:
        state["learner"].state.update(template=template, challengers=challengers)
    else:
        _wrap_pipelines(state, schedule)


def _extract_fit_schedule(state: State) -> State:
    """Remove from a strategy's `state`, and return, the attributes that format 2 keeps in the model."""
    schedule = {name: state.pop(f"_{name}", 0) for name in ("learned_to", "known_classes", "new_class_row")}
    next_fit = state.pop("_next_refit")
    is_refitting = state["_follow_up"] == "fit_model"
    is_provisional = state["best_params"] is None
    if is_refitting:
        state["_follow_up"] = None
    is_fit_scheduled = is_refitting or (is_provisional and next_fit <= state["search_data_size"])
    return schedule | {
        "provisional": is_provisional,
        "whole": is_provisional,
        "first_row": state["concept_start"] if is_refitting else 0,
        "next_fit": next_fit if is_fit_scheduled else None,
    }


def _wrap_pipelines(state: State, schedule: State) -> None:
    """Wrap in a "single_pipeline" the learner in service, and each one that a user's strategy has kept."""
    tuner = state["tuner"].state
    params = _get_grid_centre(tuner["grid"]) if schedule["provisional"] else state["best_params"]
    for name, value in state.items():
        if isinstance(value, Plain) and value.tag in ("pipeline_learner", "baseline"):
            state[name] = _create_component(
                "single_pipeline",
                template=tuner["template"],
                params=params,
                seed=state["seed"],
                size=state["search_data_size"],
                probabilities=state["cumulative_scorer"].state["needs_probabilities"],
                learner=value,
                revision=0,
                **schedule,
            )


def _get_grid_centre(grid: Any) -> State:
    first_grid = (grid[0] if isinstance(grid, list) else grid) or {}
    return {
        name: values[len(values) // 2]
        for name, values in first_grid.items()
        if isinstance(values, list | tuple | np.ndarray)
    }


RENAMED_TAGS = {"session": "stream", "blend": "ensemble"}
CONVERSIONS: dict[str, Callable[[State], State]] = {
    "session": _convert_session,
    "batch": _convert_batch,
    "baseline": _convert_baseline,
    "member": _convert_member,
    "blend": _convert_blend,
}
"""By format-1 tag, the function that returns the format-2 state."""
