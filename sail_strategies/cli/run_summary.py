"""What a user is told of a finished run, beyond its scores."""

from typing import Any

from .. import reporting
from ..auto_pipeline import SAILAutoPipeline
from ..errors import UnencodedColumnsError
from ..evaluation import Evaluation
from ..evaluation.comparison import get_effective_settings
from ..evaluation.predictor import list_target_models
from ..events import replace_non_finite
from ..io import Table
from ..models.baseline import Baseline
from .output import show_spinner
from .output_directory import REPORT_FILE, SUMMARY_FILE, OutputDirectory
from .partitions import describe_partitions
from .run_config import RunConfig


def check_model_was_fitted(title: str, model: SAILAutoPipeline) -> None:
    """Raise if the run on the data called `title` has ended with only a baseline in service, or none."""
    subject = "" if model.target_name is None else f" for the target {model.target_name!r}"
    if not model.is_fitted:
        raise ValueError(f"{title}: no row has a label{subject}, so nothing was learned.")
    failure = _find_last_failure(model)
    if failure and model.members[0]["name"] == Baseline.__name__:
        advice = model.engine.state.get_schema().encoding_advice
        error_class = UnencodedColumnsError if advice else ValueError
        raise error_class(f"The pipeline could never be fitted{subject}: {failure} {advice}")


def collect_notes(model: SAILAutoPipeline, table: Table | None) -> list[str]:
    """Return the reader's notes, followed by those on the run."""
    notes = list(table.notes) if table else []
    if table and table.positions and table.positions.skipped_count:
        notes.append(f"Rows that the queue had given before, skipped: {table.positions.skipped_count:,}.")
    if table and table.bad_lines and table.bad_lines.count:
        notes.append(f"Bad lines, set aside in {table.bad_lines.path}: {table.bad_lines.count:,}.")
    for own_model in list_target_models(model):
        subject = "" if own_model.target_name is None else f" for {own_model.target_name!r}"
        if own_model.missing_labels:
            notes.append(
                f"Rows with no label{subject}, predicted but neither scored nor learned: "
                f"{own_model.missing_labels:,}."
            )
    if (
        model.entities_
        and not model.engine.state.features
        and model.horizon is None
        and model.pipeline is not None
    ):
        notes.append("The entities had no effect on the predictions: only the built-in models use them.")
    failure = _find_last_failure(model)
    if failure:
        notes.append(f"The run continued after a failed fit. The last cause: {failure}")
    return notes


def build_summary(
    title: str, model: SAILAutoPipeline, table: Table | None, evaluation: Evaluation
) -> dict[str, Any]:
    """Return the content of summary.json."""
    summary = {
        "data": title,
        "task": model.engine.task_name,
        "strategy": type(model.strategy).__name__,
        **evaluation.summary(),
        "metrics_coverage": replace_non_finite(model.metrics_coverage),
        "missing_labels": model.missing_labels,
        **get_effective_settings(model),
        **describe_partitions(model),
    }
    for name, own_model in model.target_models.items():
        summary["targets"][str(name)] |= {"task": own_model.task, "missing_labels": own_model.missing_labels}
    if table:
        summary["columns"] = table.kinds
    if table and table.bad_lines:
        summary["bad_lines"] = table.bad_lines.count
    return summary | {"notes": collect_notes(model, table)}


def write_results(
    directory: OutputDirectory,
    config: RunConfig,
    model: SAILAutoPipeline,
    table: Table | None,
    evaluation: Evaluation,
) -> None:
    """Write summary.json, and the report if `config` asks for it."""
    directory.write_json(SUMMARY_FILE, build_summary(config.title, model, table, evaluation))
    if config.report:
        with show_spinner("Writing the report"):
            reporting.write_report(evaluation, directory / REPORT_FILE, title=config.title)


def _find_last_failure(model: SAILAutoPipeline) -> str | None:
    for event in reversed(model.events):
        if event.kind in ("fit_failed", "search_failed"):
            return event.details.get("error")
    return None
