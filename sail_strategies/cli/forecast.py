"""The `forecast` command."""

import difflib
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from .. import evaluation, reporting
from ..auto_pipeline import SAILAutoPipeline
from ..data.values.numbers import MAX_EXACT_INTEGER
from ..display.text import escape_control_characters
from ..distributed import PartitionedPipeline
from ..engine.multi_target.merging import merge_frames
from ..events import replace_non_finite, to_plain_data
from ..io import InputError, Piece, Table
from ..io.queues import BadLines
from ..io.roles import ColumnNames
from ..reporting.terminal import build_summary_table
from .csv_writer import CsvWriter, write_csv_file
from .date_parts import DATE_COLUMN, find_date_parts, join_date_parts
from .labelled_input import prepare_model_and_input
from .output import get_csv_stdout, print_notes, print_output, print_result_location, show_spinner
from .output_directory import (
    BACKTEST_FILE,
    FORECAST_FILE,
    FURTHER_REPORT_FILE,
    MODEL_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    OutputDirectory,
)
from .partitions import (
    check_partition_options,
    describe_partitions,
    find_cluster_input,
    is_parquet_directory,
    partition_model,
)
from .run import prepare_bad_lines_file
from .run_config import RunConfig
from .wide_tables import convert_wide_table

READ_BATCH_ROWS = 10_000
DEFAULT_VALUE_NAME = "value"
"""What the values of a wide table are called without `--target`."""
DATE_OPTIONS = frozenset({"dates", "time_format"})
TYPO_SIMILARITY = 0.75
"""A `--target` that is this similar to a column is taken for a typo, and not for the name of wide values."""


class ForecastRun:
    """Reads the history that `config` names, fits a model on it, and forecasts.

    Parameters
    ----------
    config : RunConfig
        The settings, which include the horizon.
    future_path : str, optional
        A file with the inputs that are known for the future.
    cluster_input : Path, optional
        A Parquet directory that the partitions read themselves. `history` is then only what a report shows.
    """

    def __init__(self, config: RunConfig, future_path: str | None, cluster_input: Path | None = None) -> None:
        # The model sorts a history itself, so the reader need not, and a pipe may have any order.
        file_options = replace(config.file, task="regression", keep_order=True)
        self.config = replace(config, file=file_options, batch_size=READ_BATCH_ROWS)
        given_targets = [name for name, _ in config.file.list_targets(lambda name: True)]
        self.targets = given_targets or [DEFAULT_VALUE_NAME]
        """Reading the history gives the file's spelling, and splits "a,b" unless that names a column."""
        self.notes: list[str] = []
        self._cluster_input = cluster_input
        self._date_parts: list[str] = []
        self.date_options: dict[str, Any] = {}
        """How the history writes its dates. The few dates of a future file are often ambiguous alone."""
        if cluster_input:
            model = self.config.build_model()
            self.history = pd.DataFrame()
        else:
            model, history = self._read_history()
            history = _restore_integers(history, self.targets)
            if config.file.time_column is None:
                self._date_parts = find_date_parts(history.drop(columns=self.targets))
            if self._date_parts:
                self.notes.append(f"The columns {self._date_parts} are joined into {DATE_COLUMN!r}.")
            self.history = join_date_parts(history, self._date_parts)
        self.model = partition_model(config, model, None if cluster_input else self.history.columns)
        self.future: pd.DataFrame | Path | None = None
        if future_path and cluster_input and is_parquet_directory(future_path):
            self.future = Path(future_path)
        elif future_path:
            self.future = self._read_future(future_path)
        print_notes(self.notes)

    def run_backtests(self, window_count: int) -> dict[str, evaluation.Backtest]:
        """Return the backtest of each target, or none if `window_count` is 0."""
        if not window_count:
            return {}
        future = self.future if isinstance(self.future, pd.DataFrame) else pd.DataFrame()
        known_inputs = [name for name in future if name in self.history and future[name].notna().any()]
        with show_spinner("Backtesting") as spinner:

            def show_window(target: str, window: int) -> None:
                spinner.set_text(f"Backtesting {target}: window {window} of {window_count}")

            return {
                target: evaluation.backtest(
                    self.model.target_models.get(target, self.model),
                    self._select_history(target),
                    target=target,
                    windows=window_count,
                    known_inputs=known_inputs,
                    on_window=partial(show_window, target),
                )
                for target in self.targets
            }

    def write_reports(
        self, directory: OutputDirectory, forecast: pd.DataFrame, backtests: dict[str, evaluation.Backtest]
    ) -> None:
        """Write a report for each target, from the `forecast` of each series."""
        for number, target in enumerate(self.targets, start=1):
            own_forecast = forecast
            if self.model.target_models:
                own_forecast = forecast[forecast.iloc[:, 0] == target].iloc[:, 1:].reset_index(drop=True)
            reporting.write_forecast_report(
                directory / (REPORT_FILE if number == 1 else FURTHER_REPORT_FILE.format(number=number)),
                self._select_history(target),
                own_forecast,
                target=target,
                backtest=backtests.get(target),
                title=self.config.title,
            )

    def fit_and_forecast(self, quantiles: list[float], group_by: list[str] | None) -> pd.DataFrame:
        with show_spinner(
            f"Fitting on {len(self.history):,} rows" if len(self.history) else "Fitting"
        ) as spinner:
            if self._cluster_input and isinstance(self.model, PartitionedPipeline):
                self.model.train(self._cluster_input, self.targets[0])
                self.history = self.model.read_recent_rows(self.targets[0])
            else:
                y = self.history[self.targets if self.model.target_models else self.targets[0]]
                self.model.train(self.history.drop(columns=self.targets), y)
                if self.future is None:
                    self.future = self._find_future_rows()
                elif isinstance(self.future, pd.DataFrame):
                    self._add_notes(_describe_future_gaps(self.future, self.history, self.model))
            spinner.set_text("Forecasting")
            group_by = group_by and self._match_column_names(group_by)
            return self.model.forecast(X=self.future, quantiles=quantiles, group_by=group_by)

    def build_summary(self, backtests: dict[str, evaluation.Backtest]) -> dict[str, Any]:
        """Return the content of summary.json. With several targets, "backtest" has an entry for each."""
        scores = {target: backtest.summary() for target, backtest in backtests.items()}
        has_several_targets = len(self.targets) > 1
        summary = {
            "data": self.config.title,
            "target": self.targets if has_several_targets else self.targets[0],
            "horizon": self.config.model_params["horizon"],
            "rows": self.model.rows_seen,
            "entities": self.model.entities_,
            "time_column": self.model.time_column_,
            "members": self.model.members,
            **describe_partitions(self.model),
            "backtest": (scores or None) if has_several_targets else scores.get(self.targets[0]),
            "notes": self.notes,
        }
        return replace_non_finite(to_plain_data(summary))

    def _select_history(self, target: str) -> pd.DataFrame:
        """Return the history without the other targets."""
        other_targets = [name for name in self.targets if name != target]
        return self.history.drop(columns=other_targets) if other_targets else self.history

    def _read_history(self) -> tuple[SAILAutoPipeline, pd.DataFrame]:
        """Return an unfitted model, and the history as a long frame that includes the target."""
        if not self.config.file.target:
            return self._read_wide_history(None)
        try:
            model, table = prepare_model_and_input(self.config)
        except InputError as error:
            if self.config.reads_stdin:
                raise
            return self._read_wide_history(error)
        assert isinstance(table, Table)
        blocks = _read_blocks(table, self.config.title)
        history = pd.concat([block.X for block in blocks], ignore_index=True)
        self.targets = list(table.target_tasks)
        if set(table.target_tasks.values()) != {"regression"}:
            raise click.UsageError("forecast takes only numeric targets.")
        labels = np.concatenate([np.asarray(block.y, float) for block in blocks])
        history[self.targets] = labels.reshape(len(labels), -1)
        self._adopt_table_details(table)
        return model, history

    def _read_wide_history(self, long_error: InputError | None) -> tuple[SAILAutoPipeline, pd.DataFrame]:
        """Read DATA as a wide table. `long_error` is why it could not be read as a long one."""
        try:
            frame = self._read_frame(self.config.paths)
        except InputError as error:
            raise long_error or error from None
        names = [name.lower() for name in frame.columns]
        targets = [name.lower() for name, _ in self.config.file.list_targets(lambda name: False)]
        if long_error and (
            len(targets) > 1 or difflib.get_close_matches(targets[0], names, cutoff=TYPO_SIMILARITY)
        ):
            raise long_error
        long_table = convert_wide_table(frame, self.targets[0], self.config.file.time_column)
        if long_table is None:
            raise long_error or click.UsageError(
                "Missing option '--target', the column to forecast. Without it, DATA must be a wide table, "
                "with a numeric column for each series or for each period."
            )
        self.notes.append(long_table.note)
        key = long_table.key_columns
        model = self.config.build_model()
        model.set_params(time_column=long_table.time_column, entities=[key[0] if len(key) == 1 else key])
        return model, long_table.frame.reset_index(drop=True)

    def _find_future_rows(self) -> pd.DataFrame | None:
        """Return the rows of DATA after its last target, if they give the inputs of the whole horizon."""
        times = self.history[self.model.time_column_]
        is_future = times > times[self.history[self.targets].notna().any(axis=1)].max()
        if times[is_future].nunique() < self.config.model_params["horizon"]:
            return None
        names = " and ".join(map(repr, self.targets))
        note = f"The {is_future.sum():,} rows after the last value of {names} give the future inputs."
        self._add_notes([note])
        return self.history[is_future].drop(columns=self.targets)

    def _add_notes(self, notes: list[str]) -> None:
        self.notes += notes
        print_notes(notes)

    def _match_column_names(self, names: list[str]) -> list[str]:
        """Return `names` as the history spells them. A name that matches no column is left as it is."""
        columns = ColumnNames([*self.history.columns, *self._date_parts])
        return [columns.find_name(name, "column") if columns.has_match(name) else name for name in names]

    def _read_future(self, path: str) -> pd.DataFrame:
        """Read the future inputs. The file may have an empty target column."""
        future = self._read_frame((path,))
        targets = set(map(str.lower, self.targets))
        future = future.drop(columns=[name for name in future if name.lower() in targets])
        future.columns = self._match_column_names(list(future.columns))
        return join_date_parts(_restore_integers(future, self.targets), self._date_parts)

    def _read_frame(self, paths: tuple[str, ...]) -> pd.DataFrame:
        config = self.config
        bad_lines = BadLines(Path(config.bad_lines)) if config.bad_lines else None
        title = Path(paths[0]).name
        with show_spinner(f"Reading {title}"):
            options = replace(config.file, target=None, task=None, **self.date_options)
            table = Table(paths, options, READ_BATCH_ROWS, bad_lines=bad_lines)
        frame = pd.concat([block.X for block in _read_blocks(table, title)], ignore_index=True)
        self._adopt_table_details(table)
        return frame

    def _adopt_table_details(self, table: Table) -> None:
        """Keep the notes and the date options of `table`, which has been read."""
        self.notes += table.notes
        inferred_options = table.inferred_options
        self.date_options |= {name: inferred_options[name] for name in DATE_OPTIONS & inferred_options.keys()}


def _describe_future_gaps(future: pd.DataFrame, history: pd.DataFrame, model: SAILAutoPipeline) -> list[str]:
    """Return a note for each way in which `future` does not match the `history` of the fitted `model`."""
    notes = []
    unknown_names = [name for name in future if name not in history]
    if unknown_names:
        notes.append(f"The history lacks the columns {unknown_names} of --future, so they are not used.")
    if model.time_column_ in future and model.horizon:
        period_count = future[model.time_column_].nunique()
        if period_count < model.horizon:
            notes.append(
                f"--future has only {period_count:,} of the {model.horizon:,} periods. "
                "The intervals of the others do not allow for their unknown inputs."
            )
    for name in chain.from_iterable(model.engine.entity_keys):
        if name in future and future[name].dtype == history[name].dtype:
            new_values = future[name][~future[name].isin(history[name])].dropna().drop_duplicates().tolist()
            if new_values:
                notes.append(
                    f"The history lacks {len(new_values):,} of the values of {name!r} in --future, "
                    f"such as {new_values[0]!r}. They are forecast as new series."
                )
    return notes


def _read_blocks(table: Table, title: str) -> list[Piece]:
    """Return all blocks of `table`, and show the number of rows so far after `title`."""
    blocks = []
    row_count = 0
    with show_spinner(f"Reading {title}") as spinner:
        for block in table.iterate_blocks():
            blocks.append(block)
            row_count += len(block.X)
            spinner.set_text(f"Reading {title}: {row_count:,} rows")
    return blocks


def _restore_integers(history: pd.DataFrame, targets: list[str]) -> pd.DataFrame:
    """Return `history` with its inputs of whole numbers as integers, so that id 1 is not written as 1.0."""
    inputs = history.drop(columns=targets, errors="ignore").select_dtypes(float)
    is_integer = ((inputs % 1 == 0) & (inputs.abs() < MAX_EXACT_INTEGER)).all()
    return history.astype(dict.fromkeys(inputs.columns[is_integer], np.int64))


def _format_dates(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with each column of midnights as dates."""
    frame = frame.copy(deep=False)
    for name, times in frame.select_dtypes("datetime").items():
        if times.equals(times.dt.normalize()):
            frame[name] = np.datetime_as_string(times.to_numpy(), "D")
    return frame


def execute_forecast(
    config: RunConfig,
    *,
    future_path: str | None,
    backtest_windows: int,
    quantiles: list[float],
    group_by: list[str] | None,
    overwrite: bool,
) -> None:
    """Forecast the series in DATA, and write the results to `config.out`."""
    if config.out is None:
        raise click.UsageError(
            "Missing option '--out': a directory, or - for the forecast on standard output."
        )
    if config.out.lower().endswith(".csv") and not Path(config.out).is_dir():
        raise click.UsageError(
            f"--out names a directory; got {config.out!r}. For one file, use: --out - > {config.out}"
        )
    if "horizon" not in config.model_params:
        raise click.UsageError("Missing option '--horizon', the number of steps to forecast.")
    if config.scenario:
        raise click.UsageError("DATA is a scenario, which has no series to forecast.")
    check_partition_options(config)
    prepare_bad_lines_file(config, overwrite)
    cluster_input = None if backtest_windows else find_cluster_input(config)
    if config.out == "-":
        run = ForecastRun(config, future_path, cluster_input)
        forecast = run.fit_and_forecast(quantiles, group_by)
        CsvWriter(get_csv_stdout()).write(dict(_format_dates(forecast).items()))
        _print_backtests(run.run_backtests(backtest_windows), stderr=True)
        return
    with OutputDirectory(config.out) as directory:
        directory.check_writable(overwrite, (*config.paths, *filter(None, [future_path])))
        run = ForecastRun(config, future_path, cluster_input)
        forecast = run.fit_and_forecast(quantiles, group_by)
        backtests = run.run_backtests(backtest_windows)
        directory.remove_files()
        with show_spinner("Writing the forecast and the model"):
            write_csv_file(directory / FORECAST_FILE, _format_dates(forecast))
            run.model.save_model(directory / MODEL_FILE, config.describe_input(run.date_options))
        directory.write_json(SUMMARY_FILE, run.build_summary(backtests))
        if backtests:
            frames = {
                target: backtest.forecasts.reset_index(drop=not run.model.entities_, allow_duplicates=True)
                for target, backtest in backtests.items()
            }
            scored = merge_frames(frames) if len(frames) > 1 else frames[run.targets[0]]
            with show_spinner("Writing the backtest"):
                write_csv_file(directory / BACKTEST_FILE, _format_dates(scored))
            _print_backtests(backtests, stderr=False)
        if config.report:
            with show_spinner("Writing the report"):
                by_series = (
                    forecast if group_by is None else run.model.forecast(X=run.future, quantiles=quantiles)
                )
                run.write_reports(directory, by_series, backtests)
        print_result_location(directory.path)


def _print_backtests(backtests: dict[str, evaluation.Backtest], stderr: bool) -> None:
    for target, backtest in backtests.items():
        if len(backtests) > 1:
            print_output(escape_control_characters(target), stderr=stderr)
        print_output(build_summary_table(backtest), stderr=stderr)
