"""Opens a command's labelled data, and builds the model that suits it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ..auto_pipeline import SAILAutoPipeline
from ..data.durations import parse_duration
from ..data.scenarios import Scenario
from ..data.schema import TaskName
from ..io import Table
from ..io.queues import BadLines
from ..io.sources import MessageSource
from .output import show_spinner
from .run_config import RunConfig


def prepare_model_and_input(
    config: RunConfig, resumed: SAILAutoPipeline | None = None, messages: MessageSource | None = None
) -> tuple[SAILAutoPipeline, Table | Scenario]:
    """Return a new model with a known task, and its data. The settings are validated before any reading.

    `resumed` is the model of the checkpoint that a run continues from. `messages` replaces the files.
    """
    model = config.build_model()
    if parse_duration(config.delay, "A label delay").unit == "seconds" and not config.file.time_column:
        raise click.UsageError(f"A delay of {config.delay} needs --time-column.")
    task_name = model.engine.task_name
    if config.scenario:
        scenario = replace(config.scenario, batch_size=config.batch_size)
        if task_name not in (None, scenario.task):
            raise ValueError(
                f"{config.paths[0]} is a {scenario.task} scenario, but the run is set up for {task_name}."
            )
        return model.set_params(task=scenario.task), scenario
    if not config.file.target and not replace(config.file, task=task_name).is_training_data:
        raise click.UsageError("Missing option '--target', the column to predict.")
    table = open_table(config, task_name, resumed, messages)
    # An ignored time column orders the rows and times the labels, but the model cannot see it.
    time_column = table.time_column if table.time_column in table.kinds else None
    entities = _resolve_entity_names(table, model.entities)
    model.set_params(entities=entities, time_column=time_column, task=table.task or "auto")
    if len(table.target_tasks) > 1:
        if config.partitions:
            raise click.UsageError("--partitions takes one --target. Start a run for each.")
        tasks = {name: task or "auto" for name, task in table.target_tasks.items()}
        model.set_params(targets={name: {"task": task} for name, task in tasks.items()})
    return model, table


def open_table(
    config: RunConfig,
    task_name: TaskName | None,
    resumed: SAILAutoPipeline | None,
    messages: MessageSource | None,
) -> Table:
    """Open the files or the queue that `config` names."""
    file_options = replace(config.file, task=task_name)
    known_kinds = None
    positions = None
    if resumed is not None:
        checkpoint = resumed.extras["checkpoint"]
        schema = resumed.engine.schema
        current_kinds = dict(zip(map(str, schema.names), schema.kinds, strict=True)) if schema else None
        if config.file.position_column:  # The rows that showed the task and the formats do not come again.
            task_name = task_name or resumed.engine.task_name
            file_options = replace(file_options, task=task_name, **resumed.extras.get("spelling", {}))
            if resumed.target_models:
                targets = [
                    f"{name}:{own['task']}".removesuffix(":auto") for name, own in resumed.targets.items()
                ]
                file_options = replace(file_options, target=tuple(targets))
            known_kinds = current_kinds
            positions = checkpoint["positions"]
        else:
            known_kinds = checkpoint.get("initial_kinds") or current_kinds
    with show_spinner(f"Reading {config.title}"):
        return Table(
            messages or config.paths,
            file_options,
            config.batch_size,
            find_task=True,
            known=known_kinds,
            name=config.display_name,
            new_columns=True,
            reached=positions,
            bad_lines=BadLines(Path(config.bad_lines)) if config.bad_lines else None,
        )


def _resolve_entity_names(table: Table, entities: Any) -> Any:
    """Return `entities` with each name as the file spells it. A plus sign may be part of a name."""
    if isinstance(entities, list):
        return [
            table.find_entity_column(key) if isinstance(key, str) else _resolve_entity_names(table, key)
            for key in entities
        ]
    if isinstance(entities, tuple):
        joined_name = "+".join(entities)
        return joined_name if joined_name in table.kinds else tuple(map(table.find_entity_column, entities))
    return entities
