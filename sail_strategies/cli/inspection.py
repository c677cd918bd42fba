"""The `inspect` command."""

import io
import json
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import click
from rich.table import Column, Table
from rich.text import Text

from ..auto_pipeline import SAILAutoPipeline
from ..display.text import describe_event, escape_control_characters, format_number, format_setting
from ..distributed.pipeline import close_model, load_any_model
from ..engine.multi_target.merging import format_target_key
from ..events import Event, replace_non_finite, to_plain_data
from ..storage.archive import PARTITION_INDEX_FILE
from ..storage.versions import VersionStore
from .output import print_output
from .output_directory import resolve_model_path
from .partitions import describe_partitions

MAX_LISTED_ITEMS = 12


def execute_inspect(path: str, as_json: bool, event_count: int) -> None:
    """Print a description of the model or output directory at `path`, with its last `event_count` events."""
    model = load_any_model(resolve_model_path(path))
    description = _describe_model(model)
    close_model(model)
    description["saved_with"] = _read_library_versions(resolve_model_path(path))
    versions = VersionStore(Path(path)).list_versions() if Path(path).is_dir() else []
    description["versions"] = list(map(asdict, versions))
    if as_json:
        click.echo(json.dumps(replace_non_finite(to_plain_data(description)), indent=2))
        return
    cycle_lines = map(escape_control_characters, description["cycle"].splitlines())
    print_output(_build_overview_table(description), "", *cycle_lines)
    if versions:
        print_output("", _build_version_table(description["versions"]))
    if event_count and model.events:
        print_output("", _build_event_table(model.events[-event_count:]))


def _read_library_versions(file: Path | IO[bytes]) -> dict[str, str]:
    """Return the versions that a model was saved with. A partitioned model has them in its index."""
    with zipfile.ZipFile(file) as archive:
        if PARTITION_INDEX_FILE in archive.namelist():
            return _read_library_versions(io.BytesIO(archive.read(PARTITION_INDEX_FILE)))
        return json.loads(archive.read("manifest.json"))["versions"]


def _describe_model(model: SAILAutoPipeline) -> dict[str, Any]:
    schema = model.engine.schema
    return {
        **describe_partitions(model),
        "strategy": type(model.strategy).__name__,
        "task": model.engine.task_name if model.target_models else schema and schema.task,
        **({"targets": _describe_targets(model)} if model.target_models else {}),
        "data": model.extras.get("data"),
        "columns": dict(zip(schema.names, schema.kinds, strict=True)) if schema else {},
        "classes": [] if model.target_models else getattr(model, "classes_", []),
        "rows": model.rows_seen,
        "missing_labels": model.missing_labels,
        "pending_rows": len(model.pending_ids),
        "positions": model.extras.get("checkpoint", {}).get("positions", {}),
        "metrics": model.metrics,
        "recent_metrics": model.recent_metrics,
        "members": model.members,
        "best_params": None if model.target_models else model.best_params,
        "cycle": str(model.strategy),
        "event_counts": model.event_counts,
        "events": [asdict(event) for event in model.events],
    }


def _describe_targets(model: SAILAutoPipeline) -> dict[str, dict[str, Any]]:
    return {
        str(name): {
            "task": own_model.engine.task_name,
            "classes": getattr(own_model, "classes_", []),
            "rows": own_model.rows_seen,
            "best_params": own_model.best_params,
        }
        for name, own_model in model.target_models.items()
    }


def _build_overview_table(description: dict[str, Any]) -> Table:
    recent_metrics = description["recent_metrics"]
    members = sorted(description["members"], key=lambda member: -member["weight"])
    positions = [
        f"{position} (partition {partition})" if partition else position
        for partition, position in description["positions"].items()
    ]
    best_params = description["best_params"] or {}
    targets = description.get("targets", {})
    lines = {
        "Strategy": description["strategy"],
        "Task": description["task"] or (None if targets else "not trained yet"),
        "Targets": _join_items(
            [f"{name} ({own['task'] or 'no labels yet'})" for name, own in targets.items()]
        ),
        "Data": description["data"],
        "Columns": _join_items([f"{name} ({kind})" for name, kind in description["columns"].items()]),
        "Classes": _join_items(list(description["classes"])),
        "Rows learned": format_number(description["rows"]),
        "Rows by partition": _join_items(list(map(format_number, description.get("partition_rows", ())))),
        "Rows with no label": description["missing_labels"] and format_number(description["missing_labels"]),
        "Rows awaiting labels": description["pending_rows"] and format_number(description["pending_rows"]),
        "Position": _join_items(positions),
        **{
            name: f"{format_number(score)} (recent {format_number(recent_metrics[name])})"
            for name, score in description["metrics"].items()
        },
        "In service": _join_items(
            [
                f"{format_target_key(member.get('target'), member['name'])} {member['weight']:.0%}"
                for member in members
            ]
        ),
        "Parameters": _join_items([f"{name}={format_setting(value)}" for name, value in best_params.items()]),
        "Events": _join_items([f"{kind} {count:,}" for kind, count in description["event_counts"].items()]),
        "Saved with": _join_items(
            [f"{name} {version}" for name, version in description["saved_with"].items()]
        ),
    }
    columns = Column(style="bold", no_wrap=True), Column(overflow="fold")
    table = Table(*columns, show_header=False, box=None, pad_edge=False)
    for name, value in lines.items():
        if value:
            table.add_row(_to_safe_text(name), _to_safe_text(value))
    return table


def _build_version_table(versions: list[dict[str, Any]]) -> Table:
    table = Table("Version", "Saved", "Rows", "Scores (recent)", box=None, pad_edge=False)
    for version in versions:
        scores = ", ".join(
            f"{name} {format_number(score)} ({format_number(version['recent_metrics'][name])})"
            for name, score in version["metrics"].items()
        )
        table.add_row(
            str(version["version"]), version["saved"], format_number(version["rows"]), _to_safe_text(scores)
        )
    return table


def _build_event_table(events: list[Event]) -> Table:
    table = Table("Row", "Event", Column("", overflow="fold"), box=None, pad_edge=False)
    for event in events:
        table.add_row(format_number(event.row), _to_safe_text(event.kind), Text(describe_event(event)))
    return table


def _to_safe_text(value: Any) -> Text:
    return Text(escape_control_characters(value))


def _join_items(items: list[Any]) -> str:
    hidden_count = len(items) - MAX_LISTED_ITEMS
    suffix = f" and {hidden_count} more" if hidden_count > 0 else ""
    return ", ".join(map(str, items[:MAX_LISTED_ITEMS])) + suffix
