"""Converts batches, predictions and windows from format 2 to format 3."""

from collections.abc import Callable

import numpy as np

from ..plain import Plain

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "window": {
        "end": "row_count",
        "latest": "last_batch_size",
        "keeps_rare": "retains_rare_classes",
        "corrected": "_corrected_count",
        "_held": "_stored_count",
        "_loose": "_unmerged",
        "_older": "_rare_sample",
    },
    "batch": {"context": "features"},
}

PREDICTION_FIELDS = {
    "forecasts": "member_outputs",
    "class before costs": "values_before_costs",
    "interval": "interval",
    "known": "labelled_row_count",
}
"""For each name in a prediction's `details`, the field that replaces it."""
ONE_DIMENSIONAL_FIELDS = ("values_before_costs", "labelled_row_count")
INTERVAL_STATE_PREFIX = "intervals by "


def convert_details(details: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the tables of `details` under the names of today's fields. Other names are dropped."""
    fields = {}
    for name, table in details.items():
        if name in PREDICTION_FIELDS:
            fields[PREDICTION_FIELDS[name]] = table
        elif name.startswith(INTERVAL_STATE_PREFIX):  # The last one has the current layout, whose id is 0.
            fields["interval_state"] = np.column_stack([np.zeros(len(table)), table])
    return fields


def convert_prediction(prediction: Plain) -> None:
    state = prediction.state
    fields = convert_details(state.pop("details", None) or {})
    for name in (*PREDICTION_FIELDS.values(), "interval_state", "scores"):
        table = fields.get(name)
        state[name] = table[:, 0] if table is not None and name in ONE_DIMENSIONAL_FIELDS else table


def convert_batch(batch: Plain) -> None:
    batch.state.update(series_ids=None, naive_errors=None)


def convert_window(window: Plain) -> None:
    defaults = {"retains_rare_classes": False, "revision": 0, "_corrected_count": 0, "_rare_sample": None}
    window.state = defaults | window.state


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "batch": convert_batch,
    "prediction": convert_prediction,
    "window": convert_window,
}
