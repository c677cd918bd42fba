"""Converts the components of `strategies/` from format 2 to format 3."""

from collections.abc import Callable

from ..plain import Plain, create_component

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "background_search": {"searched": "search_rows", "rows": "_buffer", "_learned": "_learned_row_count"},
    "pipeline_actions": {"_links": "_nodes"},
    "tuner": {"takes_weights": "supports_weights"},
}


def convert_pipeline_actions(actions: Plain) -> None:
    """Between two batches, any value up to the current row count is equivalent."""
    actions.state["advanced_at_row"] = 0


def convert_tuner(tuner: Plain) -> None:
    tuner.state["has_default_grid"] = False
    tuner.state["shared_start"] = None


def convert_strategy(strategy: Plain) -> None:
    """Move the state of a started strategy into its collaborators."""
    state = strategy.state
    if "event_log" not in state:
        return
    state["drift_state"] = create_component(
        "drift_state",
        monitor=state["monitor"],
        is_enabled=state.pop("watches_drift"),
        pending_drift=state.pop("pending_drift"),
        active_drift=state.pop("_answering"),
        input_drift_row=state.pop("input_change_row", None),
        model_replaced_at=state.pop("_replaced_at", 0),
    )
    archive = state.pop("_reserve")
    state["champion_selector"] = create_component(
        "champion_selector",
        archive=archive,
        serving_since=state.pop("_serving_since"),
        retry_at=archive.state.pop("challenge_at", 0),
        labels_are_late=state.pop("labels_are_late", False),
    )
    state["incremental_trainer"] = strategy.extract_component(
        "incremental_trainer", follow_up_action="_follow_up"
    )
    state["search_scheduler"] = strategy.extract_component("search_scheduler", "running_search")


def convert_blend_strategy(strategy: Plain) -> None:
    """Move the search budget and the trial state of a started `DetectAndBlend` into its collaborators."""
    state = strategy.state
    chose_grid = state.pop("_tunes_members", False)
    if "event_log" not in state:
        return
    state["tuner"].state["has_default_grid"] = chose_grid
    state["search_scheduler"] = create_component(
        "budgeted_scheduler",
        running_search=state["search_scheduler"].state["running_search"],
        paid_until=state.pop("_paid_until"),
        searched_row_count=state.pop("_searched_rows"),
        start_params=None,
    )
    state["trial_scheduler"] = create_component(
        "trial_scheduler",
        next_trial_row=state.pop("_next_challengers"),
        model_before_trial=state.pop("_before_change", None),
    )


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "detect_and_blend": convert_blend_strategy,
    "pipeline_actions": convert_pipeline_actions,
    "pipeline_strategy": convert_strategy,
    "tuner": convert_tuner,
}
