"""The `predict` command."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd
from rich.live import Live

from ..auto_pipeline import SAILAutoPipeline
from ..data.schema import Schema
from ..engine import PredictionResult
from ..engine.explanations import build_alert_frame
from ..engine.multi_target.predictor import MultiTargetResult
from ..evaluation.predictor import list_target_models
from ..io import Table, is_live
from ..io.queues import BadLines
from ..storage.files import open_atomic, open_owner_only
from .csv_writer import CsvWriter
from .output import get_csv_stdout, load_model, make_console, print_notes, show_spinner
from .output_directory import is_input_file, resolve_model_path
from .prediction_columns import (
    PROBABILITY_PREFIX,
    REASONS_COLUMN,
    SCORE_COLUMN,
    build_bound_columns,
    build_row_columns,
    format_reasons,
    prefix_columns,
)
from .run import prepare_bad_lines_file
from .run_config import RunConfig

FILE_BATCH_ROWS = 5000
"""Nothing is learned between batches, so a file is read in large ones."""


def execute_predict(
    model_path: str, config: RunConfig, out: str, overwrite: bool, batch_size: int | None
) -> None:
    """Write the predictions of the model at `model_path` to the file `out`, or "-" for standard output."""
    _check_output_path(out, overwrite, (*config.paths, str(resolve_model_path(model_path))))
    prepare_bad_lines_file(config, overwrite)
    model = load_model(resolve_model_path(model_path))
    schema = model.engine.schema
    if schema is None or schema.task is None:
        raise ValueError(f"{model_path} holds a model that has seen no labelled rows.")
    config.check_output_options(model)
    cost_params = {name: config.model_params.get(name) for name in ("threshold", "costs")}
    if any(cost_params.values()):
        model.set_params(**cost_params)
    if "false_alarm_rate" in config.model_params:
        model.set_params(false_alarm_rate=config.model_params["false_alarm_rate"])
    is_pipe = is_live(config.paths)
    batch_size = batch_size or (config.batch_size if is_pipe else FILE_BATCH_ROWS)
    batches = _read_inputs(model, schema, config, batch_size)

    row_count = 0
    with _open_output(out, is_pipe) as file, _show_status(writes_to_stdout=out == "-") as status:
        writer = CsvWriter(file, flush_each_batch=is_pipe)
        for X in batches:
            writer.write(build_row_columns(row_count, X) | _predict_columns(model, X, row_count, config))
            row_count += len(X)
            if status:
                status.update(f"{row_count:,} rows predicted")


def _check_output_path(out: str, overwrite: bool, input_paths: tuple[str, ...]) -> None:
    if out == "-" or not Path(out).is_file():
        return
    if not overwrite:
        raise ValueError(f"{out} exists. Pass --overwrite to replace it, or another --out.")
    if is_input_file(Path(out), input_paths):
        raise ValueError(f"The predictions would replace {out}, which is being read. Choose another --out.")


def _read_inputs(
    model: SAILAutoPipeline, schema: Schema, config: RunConfig, batch_size: int
) -> Iterator[pd.DataFrame]:
    """Return the batches of DATA, read with the formats and missing-value markers of the model's run."""
    if config.scenario:
        return (X for X, _ in config.scenario.batches(batch_size))
    saved_formats = {
        "time_format": model.extras.get("spelling", {}).get("time_format"),
        "month_names": model.extras.get("month_names"),
    }
    formats = {name: getattr(config.file, name) or value for name, value in saved_formats.items()}
    learned_markers = chain.from_iterable(schema.missing_words.values())
    missing = [*model.extras.get("missing", ()), *learned_markers, *config.file.missing]
    with show_spinner(f"Reading {config.title}"):
        table = Table(
            config.paths,
            replace(config.file, missing=missing, **formats),
            batch_size,
            inputs=dict(zip(map(str, schema.names), schema.kinds, strict=True)),
            bad_lines=BadLines(Path(config.bad_lines)) if config.bad_lines else None,
        )
    print_notes(table.notes)
    return (batch.X.set_axis(schema.index, axis=1) for batch in table)


def _predict_columns(
    model: SAILAutoPipeline, X: pd.DataFrame, first_row: int, config: RunConfig
) -> dict[str, Any]:
    """Predict one batch as part of one call on the whole file, in which it starts at `first_row`."""
    with model.engine.lock_for_reading() as predictor:
        result = predictor.predict(
            X, probabilities=config.probabilities, coverage=config.interval, row_offsets=first_row
        )
    results: dict[Any, PredictionResult] = (
        result.by_target if isinstance(result, MultiTargetResult) else {None: result}
    )
    columns: dict[str, Any] = {}
    for own_model in list_target_models(model):
        target = own_model.target_name
        columns |= prefix_columns(target, _build_target_columns(own_model, results[target], X, config))
    if result.rows:
        model.engine.update_input_features(result.rows)
    return columns


def _build_target_columns(
    model: SAILAutoPipeline, result: PredictionResult, X: pd.DataFrame, config: RunConfig
) -> dict[str, Any]:
    """Return the cells of one target, whose `model` has given `result` for X."""
    if not model.is_fitted:
        return {"prediction": [None] * len(X)}
    columns: dict[str, Any] = {"prediction": result.decode_values()}
    if hasattr(model, "score_anomalies"):
        columns[SCORE_COLUMN] = result.get_anomaly_scores()
    if result.quantiles is not None:
        columns |= build_bound_columns(result.quantiles)
    if config.probabilities and hasattr(model, "classes_"):
        names = [f"{PROBABILITY_PREFIX}{label}" for label in model.classes_.tolist()]
        columns |= zip(names, result.decode_probabilities().T, strict=True)
    if config.explain:
        columns[REASONS_COLUMN] = format_reasons(model.explain_predictions(X, config.explain), len(X))
    elif SCORE_COLUMN in columns:
        columns[REASONS_COLUMN] = format_reasons(build_alert_frame(model.engine.state, result), len(X))
    return columns


def _show_status(writes_to_stdout: bool) -> AbstractContextManager[Live | None]:
    """Return a live status line, if standard error is a terminal that the predictions do not go to."""
    console = make_console(stderr=True)
    if not console.is_terminal or (writes_to_stdout and make_console().is_terminal):
        return nullcontext()
    return Live("Predicting", console=console, transient=True, redirect_stdout=False)


def _open_output(out: str, is_pipe: bool) -> AbstractContextManager[IO[str]]:
    """From a file, the output appears whole or not at all. From a pipe, it grows as the rows come."""
    if out == "-":
        return nullcontext(get_csv_stdout())
    if not is_pipe:
        return open_atomic(out, text=True, private=True)
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    if Path(out).is_file():
        Path(out).chmod(0o600)
    return open(out, "w", encoding="utf-8", newline="", opener=open_owner_only)
