"""Converts the components of `models/`, other than the ensemble and the portfolio, to format 3."""

from collections.abc import Callable
from typing import Any

from ..plain import Plain, create_component

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "kept": {"squares": "squared_gain_sum"},
    "model": {"defends": "is_incumbent", "learned_to": "learned_row_count"},
    "reserve": {"kept": "models", "watch_until": "compare_until", "served": "served_losses"},
    "single_pipeline": {
        "size": "search_data_size",
        "probabilities": "needs_probabilities",
        "provisional": "is_provisional",
        "next_fit": "next_fit_row",
        "whole": "refits_transformers",
        "known_classes": "known_class_count",
        "revision": "window_revision",
    },
}


def convert_pipeline_learner(learner: Plain) -> None:
    """Replace the tuple `growth` and the dicts in `layouts` by components."""
    state = learner.state
    state.setdefault("categories", None)
    row_count, next_measurement_row, first_bytes, latest_bytes = state.pop("growth", (0, 1000, 0, 0))
    state["size_monitor"] = create_component(
        "size_monitor",
        limit=create_component("size_limit", min_bytes=10_000_000, max_growth=4.0),
        row_count=row_count,
        next_measurement_row=next_measurement_row,
        first_bytes=first_bytes,
        latest_bytes=latest_bytes,
    )
    state["layouts"] = {index: _convert_layout(layout) for index, layout in state["layouts"].items()}


def _convert_layout(layout: dict[str, Any]) -> Plain:
    return create_component(
        "stage_layout",
        reads_documents=layout.get("documents", False),
        names=layout.get("names"),
        column_defaults=layout.get("columns"),
        pretrained_columns=layout.get("fitted_on"),
        pretrained_classes=layout.get("classes"),
    )


CONVERSIONS: dict[str, Callable[[Plain], None]] = {"pipeline_learner": convert_pipeline_learner}
