"""The `compare` command."""

import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from .. import evaluation, reporting
from ..drift import DETECTORS
from ..io import Table, is_live
from ..naming import look_up_name
from ..reporting.summaries import recommend_run
from ..reporting.terminal import build_summary_table
from ..strategies import PipelineStrategy
from .csv_writer import write_csv_file
from .labelled_input import prepare_model_and_input
from .output import print_notes, print_output, print_result_location, show_spinner
from .output_directory import COMPARISON_FILE, REPORT_FILE, SUMMARY_FILE, OutputDirectory
from .run import prepare_bad_lines_file
from .run_config import RunConfig


def execute_compare(
    config: RunConfig,
    strategy_names: tuple[str, ...],
    detector_names: tuple[str, ...],
    job_count: int | None,
    overwrite: bool,
) -> None:
    """Run each combination of the named strategies and detectors, and print the ranking."""
    if config.out == "-":
        raise click.UsageError("--out takes a directory here. Without it, only the table is printed.")
    prepare_bad_lines_file(config, overwrite)
    known_detectors = {"default": None} | {name: name for name in DETECTORS}
    strategies = [
        look_up_name(name, PipelineStrategy.defined_strategies, "strategy") for name in strategy_names
    ]
    detectors = [look_up_name(name, known_detectors, "drift detector") for name in detector_names]
    with ExitStack() as stack:
        directory = stack.enter_context(OutputDirectory(config.out)) if config.out else None
        if directory:
            directory.check_writable(overwrite, config.paths)
        if config.reads_stdin or is_live(config.paths):
            config = replace(config, paths=(_copy_pipe(config.paths[0], stack),), display_name=config.title)
        comparison = _run_comparison(
            config, job_count, strategies=strategies or None, detectors=detectors or None
        )
        print_output(build_summary_table(comparison), recommend_run(comparison))
        if directory:
            with show_spinner("Writing the results"):
                _write_results(comparison, directory, config)
            print_result_location(directory.path)


def _run_comparison(config: RunConfig, job_count: int | None, **variants: Any) -> evaluation.Comparison:
    model, source = prepare_model_and_input(config)
    data: Any = source
    if isinstance(source, Table):
        print_notes(source.notes)
        data = source.reopen

    def report_finished_run(name: str, run: evaluation.Evaluation) -> None:
        spinner.print_line(f"Finished {name}")

    with show_spinner("Comparing") as spinner:
        return evaluation.compare(
            data,
            model=model,
            n_jobs=job_count or -1,
            on_finish=report_finished_run,
            delay=config.delay,
            **variants,
        )


def _copy_pipe(pipe_path: str, stack: ExitStack) -> str:
    """Return the path of a temporary copy. Each run reads the data, and a pipe can be read only once."""
    copy_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "copy"
    with click.open_file(pipe_path, "rb") as pipe, copy_path.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return str(copy_path)


def _write_results(comparison: evaluation.Comparison, directory: OutputDirectory, config: RunConfig) -> None:
    directory.remove_files()
    write_csv_file(directory / COMPARISON_FILE, comparison.summary)
    runs = {name: run.summary() | comparison.settings[name] for name, run in comparison.runs.items()}
    directory.write_json(SUMMARY_FILE, {"data": config.title, "best": comparison.best, "runs": runs})
    if config.report:
        reporting.write_report(comparison, directory / REPORT_FILE, title=config.title)
