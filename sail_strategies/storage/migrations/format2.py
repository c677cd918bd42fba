"""Brings a format-2 component to the last layout of format 2. All names here are those of format 2."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .plain import Plain

LAST_VERSION = 2

_FEATURE_MODEL_BASES = ("feature_model", "built_in", "learner")
_FEATURE_BLOCKS = (
    *("calendar", "categories", "effects", "entity_history", "recent_inputs", "recent_targets"),
    *("seasons", "series_history", "words"),
)
_STRATEGIES = (
    *("detect_and_blend", "detect_and_increment", "detect_and_restart", "detect_and_retrain"),
    *("detect_and_warm_start", "periodic_restart", "prequential_training"),
)
BASE_TAGS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("booster", "forest", "kernel", "linear", "neighbours"), _FEATURE_MODEL_BASES),
    **dict.fromkeys(("feature_model", "last_value", "median", "succession"), ("built_in", "learner")),
    **dict.fromkeys(("baseline", "built_in", "pipeline_learner"), ("learner",)),
    **dict.fromkeys(("ensemble", "single_pipeline"), ("model",)),
    **dict.fromkeys(("score_series", "totals"), ("thinned_series",)),
    **dict.fromkeys(_FEATURE_BLOCKS, ("feature_block",)),
    **dict.fromkeys(_STRATEGIES, ("pipeline_strategy",)),
    "portfolio": ("baseline", "learner"),
}
"""The tags of each component's base classes, nearest first."""

ADDED_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "settings": {"entities": "auto", "time_column": None, "effort": 1.0, "threshold": None, "costs": None},
    "stream": {"rule": None},
    "prediction": {"details": None},
    "drift": {"loss_before": None, "loss_after": None, "confirmed": False},
    "schema": {
        **dict.fromkeys(("forms", "categories", "zones", "units", "date_orders", "times_of_day"), ()),
        "features": (),
        "flat": False,
        "decimal": None,
        "clock": None,
        "added": 0,
    },
}
"""By tag, the attributes that early files lack, with the immutable default that applied to those files."""


def get_versions(tag: str) -> dict[str, int]:
    """Return the `Plain.versions` of a component with `tag` in the last layout of format 2."""
    return dict.fromkeys((tag, *BASE_TAGS.get(tag, ())), LAST_VERSION)


def _drop_neighbour_lengths(state: dict[str, Any]) -> None:
    if "rows" in state:
        ring = state["rows"].state
        points, _, targets, weights = ring["arrays"]
        ring["arrays"] = [points.copy("F"), targets * 1.0, weights]


def _unscale_forest_thresholds(state: dict[str, Any]) -> None:
    """Version 1 stored the thresholds on the arcsinh scale."""
    if "trees" in state:
        trees = state["trees"].state
        trees["thresholds"] = np.sinh(trees["thresholds"])


VERSION_1_STEPS: dict[str, Callable[[dict[str, Any]], None]] = {
    "forest": _unscale_forest_thresholds,
    "neighbours": _drop_neighbour_lengths,
}
"""By tag, the function that changes the state of version 1 in place into that of version 2."""


def upgrade_component(plain: Plain) -> None:
    """Upgrade `plain` in place."""
    for tag, version in plain.versions.items():
        if version < LAST_VERSION and tag in VERSION_1_STEPS:
            VERSION_1_STEPS[tag](plain.state)
        for name, default in ADDED_ATTRIBUTES.get(tag, {}).items():
            plain.state.setdefault(name, default)
