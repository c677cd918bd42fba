"""The report of a run or a comparison."""

import os
from pathlib import Path
from typing import Any

from ..display.text import escape_control_characters
from ..engine.multi_target.merging import format_target_key
from ..evaluation import Comparison, Evaluation
from ..evaluation.result import get_scorer
from . import figures, insight_figures, summaries
from .page import render_page, write_page
from .series_figures import MAX_SELECTABLE_SERIES, build_series_selector, group_predictions

MAX_DETAILED_RUNS = 10
MAX_DRIFTS_PER_PAGE = 500
MAX_EVENTS_PER_PAGE = 200
MAX_SCORE_FIGURES = 6
MODEL_EVENT_KINDS = ("regime", "cluster_appeared", "cluster_disappeared")


def write_report(result: Evaluation | Comparison, path: str | os.PathLike[str], title: str = "") -> Path:
    """Write the report of a run or a comparison, replacing any file at `path`.

    It holds some of the data, so only its owner can read it.

    Parameters
    ----------
    result : Evaluation or Comparison
        What `prequential` or `compare` returned.
    path : path
        The HTML file to write.
    title : str
        The heading of the page.

    Returns
    -------
    Path
        The file.
    """
    if not isinstance(result, Evaluation | Comparison):
        raise TypeError(
            f"write_report takes what `prequential` or `compare` returns; got {type(result).__name__}."
        )
    return write_page(path, render_report(result, title))


def render_report(
    result: Evaluation | Comparison,
    title: str,
    refresh_seconds: float | None = None,
    with_plotly: bool = True,
) -> str:
    """Return the report as HTML. `refresh_seconds` and `with_plotly` are as for `render_page`."""
    if isinstance(result, Evaluation) and result.targets:
        return render_page(
            "targets.html", title, refresh_seconds, with_plotly, **_collect_target_values(result)
        )
    if isinstance(result, Evaluation):
        return render_page(
            "run.html", title, refresh_seconds, with_plotly, run=_collect_run_values(result, 1)
        )
    if result.runs[result.best].targets:
        return render_page(
            "target_comparison.html", title, refresh_seconds, with_plotly, **_collect_target_rankings(result)
        )
    detailed_names = list(result.runs)[:MAX_DETAILED_RUNS]
    values = {
        "verdict": summaries.recommend_run(result),
        "ranking": summaries.build_ranking(result),
        "row_count": result.runs[result.best].rows,
        "run_count": len(result.runs),
        "score_figure": figures.score_figure(result),
        "cost_figure": figures.cost_figure(result),
        "runs": {
            name: _collect_run_values(result.runs[name], len(detailed_names)) for name in detailed_names
        },
    }
    return render_page("comparison.html", title, refresh_seconds, with_plotly, **values)


def _collect_target_rankings(comparison: Comparison) -> dict[str, Any]:
    """Return the template values of a `comparison` of runs with several targets."""
    best_run = comparison.runs[comparison.best]
    targets = {}
    for name in list(best_run.targets)[:MAX_DETAILED_RUNS]:
        own_comparison = Comparison({key: run.targets[name] for key, run in comparison.runs.items()})
        if own_comparison.runs[own_comparison.best].summary()["scored_rows"]:
            targets[name] = figures.score_figure(own_comparison)
    return {
        "verdict": summaries.recommend_run(comparison),
        "ranking": summaries.build_ranking(comparison),
        "row_count": best_run.rows,
        "run_count": len(comparison.runs),
        "score_figures": targets,
    }


def _collect_target_values(run: Evaluation) -> dict[str, Any]:
    """Return the template values of a `run` with several targets."""
    detailed_runs = list(run.targets.items())[:MAX_DETAILED_RUNS]
    own_prefixes = tuple(escape_control_characters(format_target_key(name, "")) for name in run.targets)
    return {
        "evaluation": run,
        "verdict": summaries.summarize_targets(run),
        "key_figures": [
            figure for figure in summaries.list_key_figures(run) if not figure.name.startswith(own_prefixes)
        ],
        "target_table": summaries.build_target_table(run),
        "runs": {
            name: _collect_run_values(target_run, len(detailed_runs))
            | {"key_figures": summaries.list_key_figures(target_run, with_cost=False)}
            for name, target_run in detailed_runs
        },
    }


def _collect_run_values(run: Evaluation, run_count: int) -> dict[str, Any]:
    """Return the template values of `run`, which shares the page's limits among `run_count` runs."""
    summary = run.summary()
    history = run.history
    is_scored = summary["scored_rows"] > 0
    optional_figures = {
        "confusion": (figures.confusion_figure, is_scored and run.task == "classification"),
        "residuals": (figures.residuals_figure, is_scored and run.task == "regression"),
        "cost": (figures.cost_figure, is_scored and summary["cpu_seconds"] > 0),
        "weights": (figures.weights_figure, run.weights["member"].nunique() > 1),
        "coverage": (insight_figures.coverage_figure, len(run.coverage)),
        "calibration": (insight_figures.calibration_figure, len(run.calibration)),
        "estimate": (insight_figures.estimate_figure, len(run.estimates)),
        "importance": (insight_figures.importance_figure, len(run.importances)),
    }
    # Without labels, a metric that needs them has no values to plot.
    metrics = [
        name for name, score in summary["metrics"].items() if score is not None or summary["baselines"]
    ]
    metrics = metrics[: MAX_SCORE_FIGURES if run_count == 1 else 1] if is_scored else []
    series = group_predictions(run, MAX_SELECTABLE_SERIES) if run_count == 1 else {}
    scorer = get_scorer(run)
    event_count = MAX_EVENTS_PER_PAGE // run_count
    return {
        "evaluation": run,
        "summary": summary,
        "setup": history.setup,
        "needs_labels": summaries.needs_labels(run),
        "verdict": summaries.summarize_run(run),
        "key_figures": summaries.list_key_figures(run),
        "score_figures": [figures.score_figure(run, metric) for metric in metrics],
        "figures": {name: build(run) for name, (build, has_data) in optional_figures.items() if has_data},
        "entity_name": summaries.format_entity(scorer.layout.entity_key) if scorer else "",
        "selector": build_series_selector(series, len(run.entity_errors), "Predicted") if series else None,
        "worst_entities": summaries.list_worst_entities(run),
        "drifts": list(run.drift_records)[-(MAX_DRIFTS_PER_PAGE // run_count) :],
        "input_drifts": list(history.input_drifts)[-event_count:],
        "model_events": [event for event in history.events if event.kind in MODEL_EVENT_KINDS][-event_count:],
        "events": list(history.searches_and_failures)[-event_count:],
    }
