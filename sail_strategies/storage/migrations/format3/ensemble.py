"""Converts the components of the ensemble and the portfolio from format 2 to format 3."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..plain import Plain, create_component

CLASSIFICATION_LOSSES = ("log", "brier")

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "member": {
        "restarts": "restarts_on_drift",
        "starts_at": "min_rows",
        "permanent": "is_permanent",
        "fitted": "is_fitted",
        "stale": "needs_fit",
        "scored": "scored_samples",
        "merit": "smoothed_weight",
        "searches": "search_count",
        "idle": "idle_samples",
        "rests": "suspension_units",
        "wakes_at": "suspended_until",
    },
    "weights": {
        "places": "slot_count",
        "near": "short_horizon",
        "far": "long_horizon",
        "products": "error_products",
        "rows": "decayed_row_counts",
        "serial": "autocovariance",
        "scored_rows": "scored_row_count",
        "usual_error": "error_scale",
        "together": "rows_per_correction",
    },
    "quantile_shift": {"errors": "residuals"},
    "decision": {
        "frequencies": "class_counts",
        "_recent": "_recent_classes",
        "_waited": "_rows_since_selection",
    },
    "portfolio": {"budget": "compute_budget"},
    "built_in": {"budget": "compute_budget"},
    "booster": {
        "shortlist": "column_selector",
        "fitted_rows": "fitted_row_count",
        "perishable_gain": "time_dependent_gain",
        "stretch": "round_multiple",
        "kept_share": "sampled_share",
        "outputs": "score_count",
    },
    "forest": {
        "shortlist": "column_selector",
        "rows": "buffer",
        "trimmed": "trimmed_count",
        "grown": "grown_count",
        "credit": "pending_trees",
    },
    "kernel": {"directions": "projection", "mean": "intercepts"},
    "neighbours": {"kept": "columns", "stretch": "column_scales", "rows": "buffer"},
    "last_value": {"usual": "default_value"},
    "succession": {"runs": "run_counts", "successors": "transition_counts"},
    "trees": {"nodes": "nodes_per_tree"},
    "ring": {"end": "row_count"},
    "shortlist": {"least": "min_columns", "cover": "gain_share", "rate": "smoothing_rate"},
}


def convert_member(member: Plain) -> None:
    member.state["config"] = create_component("member_config")
    if member.state["params"].get("model") == "neighbours":
        member.state["params"] = _rename_age_scale(member.state["params"])


def convert_weights(weights: Plain) -> None:
    weights.state["config"] = create_component("weight_config")
    weights.state["withheld_products"] = None
    weights.state["memory_factor"] = 1.0
    weights.state.setdefault("ridge", 0.003)
    weights.state.setdefault("autocovariance", np.full((2, 1), 1e-300))


def convert_ensemble(ensemble: Plain) -> None:
    """Distribute the state over the pool, the scheduler, the scoring round and the combiner."""
    state = ensemble.state
    config = create_component("ensemble_config")
    state["config"] = config
    state["is_built_in"] = state["template"].tag == "portfolio"
    state["pool"] = ensemble.extract_component(
        "member_pool", "challengers", "failures", members="pool", capacity="size"
    )
    state["scheduler"] = ensemble.extract_component(
        "fit_scheduler", data_signature="layout", queued_batches="unlearned", skipped_ranges="skipped"
    )
    state["scheduler"].state.update(outlier_mask=np.zeros(0, bool), outlier_row_count=0)
    state.pop("round_rows", None)
    state["round"] = create_component(
        "scoring_round",
        size=sum(len(table) for _, table, _ in state["unscored"]),
        batches=state.pop("unscored"),
        last_change_row=state.pop("last_change", 0),
        labels_are_late=state.pop("labels_are_late"),
    )
    head = _extract_head(ensemble)
    state["combiner"] = ensemble.extract_component(
        "combiner",
        "weights",
        "class_counts",
        serving_weights="serving",
        last_errors="_last_errors",
        rows_per_effective_sample="pace",
    )
    state["combiner"].state.update(head=head, allows_corrections=state["is_built_in"])
    for name in ("pool", "scheduler", "round", "combiner"):
        state[name].state["config"] = config


def _extract_head(ensemble: Plain) -> Plain:
    """Format 2 stored the parts of both heads in every ensemble."""
    probability_head = ensemble.extract_component("probability_head", "calibration", decision_rule="decision")
    quantity_head = ensemble.extract_component(
        "quantity_head", quantile_shift="shift", outlier_filter="range", lower_bound="lowest"
    )
    loss = ensemble.state["weights"].state["loss"]
    if loss in CLASSIFICATION_LOSSES:
        probability_head.state["fallback"] = create_component(
            "frequency_fallback", tracker=_create_regret_tracker(1, loss), class_counts=np.zeros((1, 1))
        )
        return probability_head
    quantity_head.state["fallback"] = create_component(
        "series_fallback",
        loss=loss,
        overall=_create_regret_tracker(4, loss),
        outlying=_create_regret_tracker(1, loss),
        distant=_create_regret_tracker(1, loss),
        has_record=True,
    )
    quantity_head.state["spikes"] = create_component("spike_model", rules={}, trackers={})
    return quantity_head


def _create_regret_tracker(trivial_predictor_count: int, loss: str | float) -> Plain:
    """Return a tracker in which the ensemble leads, so that a migrated model predicts as before."""
    return create_component(
        "regret_tracker",
        regrets=np.zeros(trivial_predictor_count),
        lead=8.0,
        unit=0.0,
        is_squared=loss == "squared",
    )


def convert_feature_model(model: Plain) -> None:
    """Move the scaling of the inputs and of the target into encoders, if the model has been fitted."""
    state = model.state
    class_count = state.pop("classes", 0)
    if "target_scale" not in state:
        return
    state["input_encoder"] = model.extract_component(
        "input_encoder",
        "scale",
        number_indices="slots",
        feature_indices="positions",
        time_dependent_mask="perishable",
    )
    numeric_encoder = model.extract_component(
        "numeric_encoder",
        "transform",
        log_unit="unit",
        scale="target_scale",
        mean_weight="usual_weight",
        error_scale="usual_error",
    )
    numeric_encoder.state["loss"] = state["loss"]
    mean_weight = numeric_encoder.state["mean_weight"]
    class_encoder = create_component("class_encoder", class_count=class_count, mean_weight=mean_weight)
    state["target_encoder"] = class_encoder if class_count else numeric_encoder


def convert_forest(forest: Plain) -> None:
    forest.state.pop("nodes", None)
    forest.state.setdefault("trimmed_count", 0)


def convert_neighbours(neighbours: Plain) -> None:
    neighbours.state["params"] = _rename_age_scale(neighbours.state["params"])


def convert_label_model(model: Plain) -> None:
    model.state.pop("classes", None)


def _rename_age_scale(params: dict[str, Any]) -> dict[str, Any]:
    return {"age_scale" if name == "patience" else name: value for name, value in params.items()}


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "member": convert_member,
    "weights": convert_weights,
    "ensemble": convert_ensemble,
    "feature_model": convert_feature_model,
    "forest": convert_forest,
    "neighbours": convert_neighbours,
    "median": convert_label_model,
    "last_value": convert_label_model,
    "succession": convert_label_model,
}
