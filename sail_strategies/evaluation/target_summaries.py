"""Merges the summaries of the runs of several targets."""

from collections.abc import Hashable
from typing import Any

from ..engine.multi_target.merging import format_target_key, merge_counts, merge_metrics
from ..events import replace_non_finite

OVERALL_BASELINE_NAME = "best baselines"
COST_KEYS = ("cpu_seconds", "seconds")
"""These are measured for all targets together."""


def merge_summaries(summaries: dict[Hashable, dict[str, Any]]) -> dict[str, Any]:
    """Return the scores and counts of `Evaluation.summary` for all targets, from the `summaries` of each."""

    def collect_values(key: str) -> dict[Hashable, Any]:
        return {target: summary[key] for target, summary in summaries.items()}

    baseline = merge_metrics(collect_values("baseline"))
    baseline_names = dict.fromkeys(baseline, OVERALL_BASELINE_NAME)
    all_baselines: dict[str, dict[str, float | None]] = {}
    for target, summary in summaries.items():
        for metric, name in summary["baseline_names"].items():
            baseline_names[format_target_key(target, metric)] = name
        for name, scores in summary["baselines"].items():
            own_scores = {format_target_key(target, metric): score for metric, score in scores.items()}
            all_baselines.setdefault(name, {}).update(own_scores)
    merged = {
        "scored_rows": max(collect_values("scored_rows").values()),
        "metrics": merge_metrics(collect_values("metrics")),
        "baseline": baseline,
        "baseline_names": baseline_names,
        "baselines": all_baselines,
        "events": merge_counts(collect_values("events")),
        "targets": {
            str(target): {key: value for key, value in summary.items() if key not in COST_KEYS}
            for target, summary in summaries.items()
        },
    }
    return replace_non_finite(merged)
