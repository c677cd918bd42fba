"""The `demo` command."""

from dataclasses import replace
from typing import Any

from ..data.scenarios import drifting_stream
from ..display.text import describe_event
from ..reporting.terminal import build_summary_table
from .output import make_console, print_output
from .run import StreamRun, execute_run
from .run_config import DEFAULT_SEED, RunConfig

ROW_COUNT = 12_000
DRIFT_COUNT = 2


def execute_demo(options: dict[str, Any], overwrite: bool) -> None:
    """Run on a generated stream whose drifts are known."""
    config = RunConfig.from_options({**options, "paths": ("demo",)})
    seed = config.model_params.get("random_state", DEFAULT_SEED)
    scenario = drifting_stream(
        ROW_COUNT, drifts=DRIFT_COUNT, task=config.file.task or "classification", seed=seed
    )
    config = replace(config, scenario=scenario)
    change_points = ", ".join(f"{row:,}" for row in scenario.change_points)
    print_output(
        f"{ROW_COUNT:,} generated rows. Unknown to the model, their rule changes at rows {change_points}.",
        stderr=config.out == "-",
    )
    if config.out:
        execute_run(config, overwrite=overwrite)
        return
    evaluation = StreamRun(config).run_without_directory(writer=None)
    if not make_console(stderr=True).is_terminal:  # A terminal has shown the drifts as they came.
        drifts = [event for event in evaluation.history.events if event.kind == "drift"]
        print_output(*(f"Drift at row {drift.row:,}: {describe_event(drift)}" for drift in drifts))
    print_output(
        build_summary_table(evaluation), "Next: sail-strategies run YOUR.csv --target COLUMN --out out"
    )
