"""Entities, the time column and the effort, from the command line and from a run file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from sail_strategies import SAILAutoPipeline, prequential
from sail_strategies.cli.labelled_input import prepare_model_and_input
from sail_strategies.cli.run_config import RunConfig


@pytest.fixture
def sales(frame):
    days = pd.date_range("2024-01-01", periods=50)
    sales = pd.MultiIndex.from_product([days, [1, 2], ["a", "b", "c"]], names=["Day", "Store", "Dept"])
    sales = sales.to_frame(index=False).assign(week=lambda rows: rows.index // 42)
    sales["sold"] = (sales.Store * sales.Dept.map(ord) + np.random.default_rng(0).normal(size=300)).round(2)
    sales.to_csv("sales.csv", index=False)
    return sales


def get_settings(summary):
    return [summary[name] for name in ("entities", "time_column", "effort")]


def read_summary():
    return json.loads(Path("out/summary.json").read_text())


def test_a_run_is_that_of_the_same_settings_in_python(run_command, sales):
    options = "--entities store+dept,dept --time-column WEEK --effort 0.5"
    run_command(f"run sales.csv --target sold --out out --no-report {options}")
    assert get_settings(read_summary()) == [[["Store", "Dept"], "Dept"], "week", 0.5]
    settings = {"entities": [("Store", "Dept"), "Dept"], "time_column": "week", "effort": 0.5}
    python_run = prequential(SAILAutoPipeline(random_state=0, **settings), sales, target="sold")
    assert read_summary()["metrics"] == pytest.approx(python_run.summary()["metrics"])


def test_detected_entities_and_time_column_are_reported(run_command, sales):
    run_command("run sales.csv --target sold --out out --no-report")
    assert get_settings(read_summary()) == [[["Dept", "Store"]], "Day", 1]


def test_compare_reads_entities_time_column_and_effort_from_a_run_file(run_command, sales):
    Path("run.yaml").write_text(
        "data: {path: sales.csv, target: sold, time_column: week, entities: [[store, dept]]}\neffort: 0.5"
    )
    run_command(
        "compare run.yaml --strategy DetectAndBlend,PrequentialTraining --jobs 1 --out out --no-report"
    )
    assert (
        list(map(get_settings, read_summary()["runs"].values())) == [[[["Store", "Dept"]], "week", 0.5]] * 2
    )


@pytest.mark.parametrize(
    ("text", "entities"), [("store", ["Store"]), ("[]", []), ("none", []), ("auto", "auto")]
)
def test_each_entities_syntax_in_a_run_file_is_parsed(text, entities, sales):
    Path("run.yaml").write_text(f"data: {{path: sales.csv, target: sold, entities: {text}}}")
    assert prepare_model_and_input(RunConfig.from_options({"paths": ("run.yaml",)}))[0].entities == entities


def test_an_option_overrides_the_run_file(run_command, sales):
    Path("run.yaml").write_text("data: {path: sales.csv, target: sold, entities: store}\neffort: 2")
    run_command(
        "run run.yaml --entities none --effort 1 --time-column week --ignore week --out out --no-report"
    )
    assert get_settings(read_summary()) == [[], "Day", 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--entities stor", "Did you mean 'Store'"),
        ("--entities store --id-column store", "'Store' must be an input"),
        ("--effort 0", "--effort"),
    ],
)
def test_invalid_entity_and_effort_options_are_rejected(options, message, run_failing_command, sales):
    assert message in run_failing_command(f"run sales.csv --target sold --out out {options}")


def test_entities_that_a_pipeline_cannot_use_are_reported(run_command):
    assert "entities had no effect" in run_command("run quick.yaml --entities x0").stderr


def test_a_terminal_shows_the_reading_and_the_first_fit(run_command, sales, monkeypatch):
    monkeypatch.setattr(Console, "is_terminal", True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    terminal_output = run_command("run sales.csv --target sold --batch-size 100 --out out --no-report").stderr
    assert "Reading sales.csv" in terminal_output
    assert "first fit on 96 rows" in terminal_output  # The last day of the first batch is incomplete.
