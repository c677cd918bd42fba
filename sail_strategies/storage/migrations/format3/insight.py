"""Converts the components of `insight/` from format 2 to format 3."""

from collections.abc import Callable

import numpy as np

from ..plain import Plain, create_component

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "cost_rule": {"positive": "positive_label"},
    "scored_rows": {
        "count": "row_count",
        "latest": "last_batch_size",
        "_loose": "_unmerged",
        "_merged_at": "_merged_count",
    },
    "error_spread": {
        "rates": "decay_rates",
        "times": "time_slots",
        "numbers": "number_slots",
        "means": "log_error_means",
        "rows": "row_count",
        "fitted_at": "fitted_row_count",
        "usual": "mean_error",
        "_tables": "_training_tables",
    },
    "intervals": {
        "spread": "_scale_estimator",
        "scores": "_scores",
        "shifts": "_level_shifts",
        "surprise": "_log_error_ratio",
        "lowest": "_lower_bound",
        "_follows": "_uses_recent_errors",
        "_reach": "_max_distance",
        "_width": "_state_width",
    },
    "uncertainty": {
        "scored": "_scored_rows",
        "intervals": "_quantiles",
        "_far_intervals": "_long_horizon_quantiles",
        "_far_at": "_long_horizon_fitted_at",
        "_rows": "_row_count",
        "_learned": "_learned_count",
        "_keys": "_entity_keys",
    },
}


def convert_error_spread(estimator: Plain) -> None:
    """Move the fitted parameters into a model of their own."""
    model = estimator.extract_component(
        "error_scale_model",
        "intercept",
        "trees",
        term_means="centres",
        term_limits="limits",
        coefficients="slopes",
    )
    estimator.state["model"] = None if model.state["coefficients"] is None else model
    tables = estimator.state["_training_tables"]  # Column 0 held the errors.
    estimator.state["_training_errors"] = [table[:, 0].astype(float) for table in tables]
    estimator.state["_training_tables"] = [table[:, 1:].copy() for table in tables]


def convert_intervals(intervals: Plain) -> None:
    intervals.state["_scores"] = create_component("conformity_scores", values=intervals.state["_scores"])
    intervals.state["_follows_outlier"] = False
    intervals.state["_break_detector"] = create_component(
        "scale_break_detector", _errors=np.empty(0), _directions=np.empty(0)
    )


def convert_uncertainty(uncertainty: Plain) -> None:
    del uncertainty.state["_notes"]
    uncertainty.state["_layout_id"] = 0


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "error_spread": convert_error_spread,
    "intervals": convert_intervals,
    "uncertainty": convert_uncertainty,
}
