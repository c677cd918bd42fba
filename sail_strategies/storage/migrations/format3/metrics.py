"""Converts the components of `metrics/` from format 2 to format 3."""

from collections.abc import Callable

from ..plain import Plain

RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {
    "cumulative_scorer": {
        "rows": "row_count",
        "_dequeued": "_flushed_count",
        "_one_class_rows": "_single_class_count",
    },
    "batch_metric": {
        "_lowest": "_min_target",
        "_highest": "_max_target",
        "_predicted_positive": "_has_predicted_positive",
        "_out_of_domain": "_is_out_of_domain",
    },
}


def convert_batch_metric(metric: Plain) -> None:
    metric.state.setdefault("_is_out_of_domain", False)
    metric.state["_merge_statistics"] = None


def convert_cumulative_scorer(scorer: Plain) -> None:
    scorer.state.update(needs_naive_errors=False, _naive_error_chunks=[])


CONVERSIONS: dict[str, Callable[[Plain], None]] = {
    "batch_metric": convert_batch_metric,
    "cumulative_scorer": convert_cumulative_scorer,
}
