"""Describes results in sentences and formatted numbers, for both the terminal and the HTML report."""

import math
from typing import Any, NamedTuple

from ..display.text import (
    escape_control_characters,
    format_count,
    format_duration,
    format_loss,
    format_number,
)
from ..evaluation import Backtest, Comparison, Evaluation
from ..evaluation.drifts import DriftRecord
from ..evaluation.result import check_single_target, get_scorer
from ..naming import look_up_name
from ..tasks import TASKS

MAX_NAME_LENGTH = 200
MAX_LISTED_ENTITIES = 10
MIN_ENTITY_ROWS = 20
"""An entity with fewer rows is not listed among the worst, unless nine in ten entities have fewer."""
MAX_LISTED_SHIFTS = 3
SIMILAR_SCORE_SHARE = 0.01
"""A run whose score is within this share of the best is recommended if it takes under half the CPU time."""
MIN_NOTED_CPU_SAVING_SECONDS = 2.0
"""A smaller difference may be a one-time cost of the first run in a process, such as loading code."""
MAX_NOTED_METRICS_COVERAGE = 0.95
"""Below this share of the served rows, the report says how many of them the scores cover."""
RESPONSE_DESCRIPTIONS = {
    "search": "it searched for better settings.",
    "refit": "it was refitted on the rows since the change.",
    "refresh": "the ensemble refitted a member on the rows since the change.",
    "partial_fit": "it continued training on the rows since the change.",
    "restored": "it restored an earlier model, which did better on the rows since the change.",
    "promoted": "it promoted a challenger, which did better than the model in service.",
    "search_failed": "a search failed, and the model in service was kept.",
    "fit_failed": "a refit failed, and the model in service was kept.",
}


class KeyFigure(NamedTuple):
    name: str
    value: str
    note: str


class TextTable(NamedTuple):
    """Formatted cells. The first `best_count` rows are highlighted."""

    header: list[str]
    rows: list[list[str]]
    best_count: int = 0


def look_up_metric(run: Evaluation, name: str | None) -> str | None:
    """Return the metric `name` as `run` spells it, or the first metric if `name` is None."""
    check_single_target(run)
    metric_names = {metric: metric for metric in run.summary()["metrics"]}
    return look_up_name(name, metric_names, "metric") if name else run.metric


def get_baseline_title(run: Evaluation, metric: str | None) -> str:
    """Return a title such as "Baseline: last value", for the best baseline by `metric`."""
    name = run.summary()["baseline_names"].get(metric)
    return f"Baseline: {name}" if name else "Baseline"


def get_requested_coverage(run: Evaluation) -> float | None:
    """Return the nominal coverage of the intervals of `run`, which all of its numeric targets share."""
    records = [target_run.history.insights for target_run in (run, *run.targets.values())]
    return next(
        (record.requested_coverage for record in records if record and record.requested_coverage), None
    )


def format_entity(values: tuple[Any, ...]) -> str:
    """Return the key values of one entity as printable text."""
    parts = [f"{value:.15g}" if isinstance(value, float) else str(value) or "(missing)" for value in values]
    return escape_control_characters(", ".join(parts), MAX_NAME_LENGTH)


def list_key_figures(run: Evaluation, with_cost: bool = True) -> list[KeyFigure]:
    """Return the scores, counts and cost that head a report. A single target of several has no cost."""
    summary = run.summary()
    events = summary["events"]
    figures = []
    for metric, score in summary["metrics"].items():
        baseline = "needs labels" if score is None else ""
        if metric in summary["baseline_names"]:
            baseline = f"{summary['baseline_names'][metric]}: {format_number(summary['baseline'][metric])}"
        figures.append(KeyFigure(escape_control_characters(metric), format_number(score), baseline))

    scored_note = f"{summary['scored_rows']:,} scored"
    if run.history.metrics_coverage < MAX_NOTED_METRICS_COVERAGE:
        scored_note += f", {run.history.metrics_coverage:.0%} of those served"
    figures.append(KeyFigure("Rows", format_number(summary["rows"]), scored_note))
    search_note = format_count(events.get("search", 0), "search", "searches")
    figures.append(KeyFigure("Drifts", format_number(events.get("drift", 0)), search_note))

    coverage = run.coverage
    if len(coverage):
        covered_share = coverage["coverage"] @ coverage["rows"] / coverage["rows"].sum()
        requested = get_requested_coverage(run)
        note = format_count(int(coverage["rows"].sum()), "row")
        if requested:
            note += f", {100 * requested:g}% requested"
        figures.append(KeyFigure("Interval coverage", f"{covered_share:.1%}", note))
    if "input_drift" in events:
        figures.append(KeyFigure("Input drifts", format_number(events["input_drift"]), "seen without labels"))
    if "changes" in summary and _detects_drift(run):
        note = format_count(summary["false_alarms"], "false alarm")
        if summary["detected"]:
            note += f", delay {summary['detection_delay']:,.0f} rows"
        figures.append(KeyFigure("Known changes found", _format_detected_changes(summary), note))
    failure_counts = {kind: count for kind, count in events.items() if kind.endswith("_failed")}
    if failure_counts:
        kinds = escape_control_characters(", ".join(failure_counts))
        figures.append(KeyFigure("Failures", format_number(sum(failure_counts.values())), kinds))

    if not with_cost:
        return figures
    cpu_seconds = summary["cpu_seconds"]
    speed = (
        f"{summary['rows'] / cpu_seconds:,.0f} rows a CPU second" if summary["rows"] and cpu_seconds else ""
    )
    return [*figures, KeyFigure("CPU time", format_duration(cpu_seconds), speed)]


def list_backtest_figures(backtest: Backtest) -> list[KeyFigure]:
    """Return the scores and counts that head the report of a forecast."""
    summary = backtest.summary()
    scores = summary["metrics"]
    key_figures = [
        KeyFigure(name, format_number(scores[name]), f"{backtest.baseline_name}: {format_number(baseline)}")
        for name, baseline in summary["baseline"].items()
    ]
    requested = f"{100 * backtest.requested_coverage:g}% requested"
    key_figures.append(KeyFigure("Interval coverage", f"{scores['coverage']:.1%}", requested))
    key_figures.append(
        KeyFigure("Windows", format_number(summary["windows"]), f"{summary['rows']:,} forecasts")
    )
    return key_figures


def list_worst_entities(run: Evaluation) -> TextTable | None:
    """Return the entities with the highest error. Those with few rows are too noisy, and left out."""
    errors = run.entity_errors
    if len(errors) < 2:
        return None
    min_row_count = min(MIN_ENTITY_ROWS, errors["rows"].quantile(0.9))
    worst = errors[errors["rows"] >= min_row_count][:MAX_LISTED_ENTITIES]
    is_classification = run.task == "classification"
    header = [format_entity(tuple(errors.index.names)), "Rows"]
    header += ["Error rate"] if is_classification else ["MAE", "Scaled error"]
    rows = []
    for entity, row_count, error, scaled_error in worst.itertuples():
        cells = [format_entity(entity), format_number(row_count), format_loss(error, is_classification)]
        rows.append(cells if is_classification else [*cells, format_number(scaled_error)])
    return TextTable(header, rows)


def build_ranking(comparison: Comparison) -> TextTable:
    """Return a row for each run from the best down, and a last row for the baseline."""
    best_run = comparison.runs[comparison.best]
    best_summary = best_run.summary()
    metrics = list(best_summary["metrics"])
    header = ["Run", *map(escape_control_characters, metrics), "CPU", "Searches", "Drifts"]
    if "changes" in best_summary:
        header += ["Found", "Delay", "False alarms"]

    rows = []
    for name, run in comparison.runs.items():
        summary = run.summary()
        cells = [escape_control_characters(name)]
        cells += [format_number(summary["metrics"].get(metric)) for metric in metrics]
        cells += [format_duration(summary["cpu_seconds"]), format_number(summary["events"].get("search", 0))]
        alarm_cells = [format_number(summary["events"].get("drift", 0))]
        if "changes" in summary:
            delay = summary["detection_delay"] and round(summary["detection_delay"])
            false_alarms = format_number(summary["false_alarms"])
            alarm_cells += [_format_detected_changes(summary), format_number(delay), false_alarms]
        rows.append(cells + (alarm_cells if _detects_drift(run) else ["n/a"] * len(alarm_cells)))

    baseline_names = set(best_summary["baseline_names"].values())
    title = "Best baselines" if len(baseline_names) > 1 else get_baseline_title(best_run, best_run.metric)
    baseline_cells = [title, *map(format_number, best_summary["baseline"].values())]
    if baseline_names:
        rows.append(baseline_cells + [""] * (len(header) - len(baseline_cells)))
    return TextTable(header, rows, len(_find_best_runs(comparison)))


def build_target_table(run: Evaluation) -> TextTable:
    """Return a row for each of several targets, with its first metric and the best baseline for that."""
    rows = []
    for name, target_run in run.targets.items():
        summary = target_run.summary()
        metric = target_run.metric
        events = summary["events"]
        numbers = [summary["metrics"].get(metric), summary["baseline"].get(metric), summary["scored_rows"]]
        numbers += [events.get("drift", 0), events.get("search", 0)]
        texts = [escape_control_characters(name, MAX_NAME_LENGTH), escape_control_characters(metric or "")]
        rows.append([*texts, *map(format_number, numbers)])
    return TextTable(["Target", "Metric", "Score", "Baseline", "Scored rows", "Drifts", "Searches"], rows)


def needs_labels(run: Evaluation) -> bool:
    """Return whether the task of `run` learns only from labelled rows."""
    return run.task not in TASKS or TASKS[run.task].needs_labels


def summarize_targets(run: Evaluation) -> str:
    """Return a sentence that counts the targets on which the model beats the best baseline."""
    better_count = 0
    for target_run in run.targets.values():
        summary = target_run.summary()
        score = summary["metrics"].get(target_run.metric)
        baseline_score = summary["baseline"].get(target_run.metric)
        if score is None or baseline_score is None:
            continue
        if describe_relation(score, baseline_score, target_run.bigger_is_better) == "beats":
            better_count += 1
    return f"The model beats the best baseline on {better_count} of the {len(run.targets)} targets."


def summarize_run(run: Evaluation) -> str:
    """Return two sentences: how the model compares with the best baseline, and whether it detected drift."""
    summary = run.summary()
    if not summary["scored_rows"]:
        return "No row was scored: the model has not predicted a row whose label then arrived."
    drift_count = summary["events"].get("drift", 0)
    drift_sentence = f"It detected {format_count(drift_count, 'drift') if drift_count else 'no drift'}."
    if not _detects_drift(run):
        drift_sentence = "Its strategy does not look for drift."

    if not summary["baselines"]:
        defined = {name: score for name, score in summary["metrics"].items() if score is not None}
        alert_rate = defined.pop("AlertRate", None)
        scores = ", ".join(f"{name} {format_number(score)}" for name, score in defined.items())
        sentences = []
        if alert_rate is not None:
            alerts = format_count(round(alert_rate * summary["scored_rows"]), "alert")
            sentences.append(f"The model raised {alerts}, on {alert_rate:.2%} of the scored rows.")
        if scores or not sentences:
            sentences.append(f"The model scored {scores or 'no metric'}.")
        return " ".join([*sentences, drift_sentence])

    metric = escape_control_characters(run.metric)
    score = summary["metrics"][run.metric]
    baseline_score = summary["baseline"][run.metric]
    if score is None or baseline_score is None:
        return f"{metric} is undefined on these rows, for the model or the baseline. {drift_sentence}"
    relation = describe_relation(score, baseline_score, run.bigger_is_better)
    scores = f"{metric} {format_number(score)} against {format_number(baseline_score)}"
    return f"The model {relation} the best baseline, {_describe_baseline(run)}: {scores}. {drift_sentence}"


def describe_relation(score: float, other_score: float, bigger_is_better: bool) -> str:
    """Return a verb that compares `score` with `other_score`. Scores that print alike are a tie."""
    if format_number(score) == format_number(other_score):
        return "ties with"
    return "beats" if (score > other_score) == bigger_is_better else "does worse than"


def recommend_run(comparison: Comparison) -> str:
    """Name the best run or runs, and a much cheaper one whose score is nearly as good."""
    best_names = _find_best_runs(comparison)
    if not best_names:
        return "No run has a score."
    best_run = comparison.runs[comparison.best]
    score = f"{escape_control_characters(best_run.metric)} {format_number(best_run.score)}"
    names = [escape_control_characters(name) for name in best_names]
    if len(names) == 1:
        text = f"{names[0]} scores best, with {score}."
    elif len(names) == len(comparison.runs):
        text = f"All {len(names)} runs tie, with {score}."
    else:
        text = f"{', '.join(names[:-1])} and {names[-1]} tie for the best score, with {score}."

    cpu_seconds = {
        name: run.history.cost["cpu_seconds"]
        for name, run in comparison.runs.items()
        if abs(run.score - best_run.score) <= SIMILAR_SCORE_SHARE * abs(best_run.score)
    }
    cheapest = min(cpu_seconds, key=cpu_seconds.__getitem__, default=comparison.best)
    best_seconds = best_run.history.cost["cpu_seconds"]
    max_seconds = min(best_seconds / 2, best_seconds - MIN_NOTED_CPU_SAVING_SECONDS)
    if cheapest != comparison.best and cpu_seconds[cheapest] < max_seconds:
        cpu_share = cpu_seconds[cheapest] / best_seconds
        name = escape_control_characters(cheapest)
        if cheapest in best_names:
            text += f" {name} takes {cpu_share:.0%} of the CPU time of {names[0]}."
        else:
            text += (
                f" {name} comes within {SIMILAR_SCORE_SHARE:.0%} of that, on {cpu_share:.0%} of the CPU time."
            )

    baseline_score = best_run.summary()["baseline"].get(best_run.metric)
    if (
        baseline_score is not None
        and describe_relation(best_run.score, baseline_score, best_run.bigger_is_better) != "beats"
    ):
        text += f" No run beats the best baseline, {_describe_baseline(best_run)}."
    return text


def describe_shifted_inputs(drift: DriftRecord) -> str:
    if not drift.inputs:
        return "Too few rows to compare"
    names = [
        escape_control_characters(column, MAX_NAME_LENGTH) for column in drift.shifted[:MAX_LISTED_SHIFTS]
    ]
    return ", ".join(names) or "None beyond chance"


def describe_responses(drift: DriftRecord, needs_labels: bool = True) -> str:
    """Say what the model did after `drift`. Unless it `needs_labels`, it chooses its own rows to fit."""
    descriptions = RESPONSE_DESCRIPTIONS
    if not needs_labels:
        descriptions = descriptions | dict.fromkeys(("refit", "refresh"), "it was refitted.")
    sentences = [f"At row {row:,} {descriptions[kind]}" for kind, row in drift.responses.items()]
    if drift.changes == {} and "restored" not in drift.responses:
        sentences.append("The search kept the settings.")
    return " ".join(sentences) or "No search or refit has followed."


def _find_best_runs(comparison: Comparison) -> list[str]:
    """Return the names of the runs whose score prints like the best one."""
    best_score = comparison.runs[comparison.best].score
    if math.isnan(best_score):
        return []
    return [
        name for name, run in comparison.runs.items() if format_number(run.score) == format_number(best_score)
    ]


def _describe_baseline(run: Evaluation) -> str:
    """Return the name of the best baseline by the first metric, with the entities that it keeps apart."""
    name = run.summary()["baseline_names"][run.metric]
    scorer = None if run.targets else get_scorer(run)
    if scorer and scorer.layout.entity_key and name in scorer.baselines.names_by_entity:
        return f"{name} for each {format_entity(scorer.layout.entity_key)}"
    return name


def _format_detected_changes(summary: dict[str, Any]) -> str:
    return f"{summary['detected']} of {summary['changes']}"


def _detects_drift(run: Evaluation) -> bool:
    return run.history.setup is None or run.history.setup.detects_drift
