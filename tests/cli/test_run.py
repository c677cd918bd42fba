import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main
from sail_strategies.cli.csv_writer import CsvWriter


def read_summary(directory="out"):
    return json.loads(Path(directory, "summary.json").read_text())


def read_directory(directory="out"):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_a_run_gives_the_predictions_of_the_same_run_from_python(run_command, frame):
    run_command("run quick.yaml --probabilities --report")
    model = SAILAutoPipeline(
        DecisionTreeClassifier(),
        {"max_depth": [2, 4]},
        "DetectAndWarmStart",
        "grid",
        search_data_size=200,
        random_state=0,
    )
    X = frame.drop(columns="label")
    expected = []
    for row in range(0, 1500, 100):
        expected += list(model.predict(X[row : row + 100])) if row else [""] * 100
        model.train(X[row : row + 100], frame.label[row : row + 100])

    written = pd.read_csv("out/predictions.csv")
    assert written.row.tolist() == list(range(1500))
    assert written.actual.tolist() == frame.label.tolist()
    assert written.prediction.fillna("").tolist() == expected
    assert written.probability[100:].between(0.5, 1).all()
    assert read_summary()["rows"] == 1500
    assert read_summary()["metrics"] == {
        "Accuracy": pytest.approx((written.actual == written.prediction)[100:].mean())
    }
    events = pd.read_json("out/events.jsonl", lines=True)
    assert list(zip(events.kind, events.row, strict=True)) == [
        (event.kind, event.row) for event in model.events
    ]
    assert b"data.csv" in read_directory()["report.html"]


def test_a_german_csv_export_needs_no_format_options(run_command):
    rng = np.random.default_rng(0)
    temperature = rng.uniform(0, 30, 400).round(1)
    export = pd.DataFrame(
        {
            "Nr": [f"{index:04}" for index in range(400)],
            "Wärme": temperature,
            "Räder": (temperature * 20).round(),
        }
    )
    export["Tag"] = pd.date_range("2024-01-01", periods=400).strftime("%d.%m.%Y")
    export.loc[200:209, "Räder"] = -200
    Path("export.csv").write_text(
        "Verleih\n\n" + export.to_csv(sep=";", decimal=",", index=False), "utf-8-sig"
    )
    command_result = run_command(
        "run export.csv --target räder --missing -200 --id-column nr "
        "--time-column tag --delay 7d --out out --no-report"
    )
    result = read_summary()
    assert (result["task"], result["rows"], result["missing_labels"]) == ("regression", 400, 10)
    assert result["columns"] == {"Wärme": "number", "Tag": "time"}
    assert result["metrics"]["MAE"] < result["baseline"]["MAE"] / 2
    assert "begins at line 3" in command_result.stderr
    assert Path("out/predictions.csv").read_text().splitlines()[1].startswith("0,0000,")


def test_standard_input_to_standard_output(run_command):
    run_command("run quick.yaml")
    piped = run_command("run - --config quick.yaml --out -", input=Path("data.csv").read_bytes())
    assert piped.stdout == Path("out/predictions.csv").read_text()
    assert "Accuracy" in piped.stderr
    assert "\x1b" not in piped.output


def test_results_are_replaced_only_when_asked_and_other_files_never(run_command, run_failing_command):
    run_command("run quick.yaml --report --tensorboard")
    Path("out/mine.txt").write_text("mine")
    assert "--overwrite" in run_failing_command("run quick.yaml --strategy PeriodicRestart")
    run_failing_command("run quick.yaml --overwrite --strategy DetectAndIncrement")
    assert "is the data" in run_failing_command(
        "run out/predictions.csv --target actual --out out --overwrite"
    )
    assert read_summary()["strategy"] == "DetectAndWarmStart"
    assert len(list(Path("out/tensorboard").iterdir())) == 1

    run_command("run quick.yaml --overwrite --strategy PeriodicRestart")
    assert read_summary()["strategy"] == "PeriodicRestart"
    assert Path("out/mine.txt").read_text() == "mine"
    assert not Path("out/report.html").exists()
    assert not list(Path("out/tensorboard").iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "No such command"),
        ("--verbose", "No such option"),
        ("run --out out", "Missing DATA"),
        ("run data.csv --out out", "--target"),
        ("run data.csv --target label", "--out"),
        ("run data.csv --target label --out '' --overwrite", "Missing option '--out'"),
        ("run quick.yaml --encoding hex", "Unknown encoding 'hex'"),
        ("run nothing.csv --target label --out out", "nothing.csv: No such file"),
        ("run . --target label --out out", "inside ., which is the data"),
        ("run data.csv --target lable --out out", "Did you mean 'label'"),
        ("run quick.yaml --strategy DetectAndRetrian", "Did you mean 'DetectAndRetrain'"),
        ("run quick.yaml --strategy DetectAndIncrement", "needs an incremental learner"),
        ("run quick.yaml --detector ADWINN", "Did you mean 'ADWIN'"),
        ("run quick.yaml --metric Acuracy", "Did you mean 'Accuracy'"),
        ("run quick.yaml --metric MAE", "MAE"),
        ("run quick.yaml --search bays", "Did you mean 'bayes'"),
        ("run quick.yaml --batch-size 0", "--batch-size"),
        ("run quick.yaml --delay soon", "label delay"),
        ("run quick.yaml --delay 1h", "--time-column"),
        ("run quick.yaml --delay 500 --max-pending 50", "Increase max_pending .* pass --max-pending"),
        ("run quick.yaml --ignore x9", "Unknown column to ignore"),
        ("run quick.yaml --out data.csv", "is a file"),
        ("run data.csv --target label --task regression --out out", "line 2: '(up|down)'"),
        ("compare quick.yaml --detector ADWINN", "Did you mean 'ADWIN'"),
        ("inspect data.csv", "not a saved model"),
        ("predict nothing.sail data.csv", "No such file"),
    ],
)
def test_an_invalid_command_prints_one_error_line_and_writes_no_output(run_failing_command, line, message):
    assert re.search(message, run_failing_command(line))
    assert not Path("out").exists()


def test_library_errors_name_the_command_line_option(run_failing_command, frame):
    frame.assign(label=range(1500)).to_csv("data.csv", index=False)
    assert "pass --task regression" in run_failing_command("run quick.yaml")


@pytest.mark.parametrize("search_data_size", [200, 5000])
def test_the_error_names_the_text_column_that_a_pipeline_rejects(
    run_command, run_failing_command, frame, search_data_size
):
    frame.assign(town="Bonn").to_csv("data.csv", index=False)
    assert re.search(
        r"left out: 'town'.*--ignore",
        run_failing_command(f"run quick.yaml --search-data-size {search_data_size}"),
    )
    run_command("run quick.yaml --ignore town,x3 --overwrite")
    assert list(read_summary()["columns"]) == ["x0", "x1", "x2"]


def test_dates_passed_to_text_are_categories_for_the_model_too(run_command, frame):
    frame.assign(day=np.where(frame.label == "up", "2024-01-01", "2024-01-02"))[:300].to_csv(
        "data.csv", index=False
    )
    run_command("run data.csv --target label --text day --out out --no-report")
    assert json.loads(run_command("inspect out --json").stdout)["columns"]["day"] == "text"
    rows = "x0,x1,x2,x3,day\n0,0,0,0,2024-01-01\n0,0,0,0,2024-01-02\n0,0,0,0,soon\n"
    assert run_command("predict out -", input=rows).stdout.splitlines()[1:3] == ["0,up", "1,down"]


def test_users_text_stays_text(run_command, run_failing_command, frame):
    labels = {"up": "=1+1", "down": "[red]\x1b[2J"}
    frame.assign(label=frame.label.map(labels), **{"@id": "-a", "[/b]\x1b[0m": 1}).to_csv(
        "data.csv", index=False
    )
    run_command("run quick.yaml --id-column @id")
    header, *rows = csv.reader(io.StringIO(Path("out/predictions.csv").read_text()))
    assert header[1] == "'@id"
    assert {cell for row in rows for cell in row[1:]} == {"'-a", "'=1+1", "[red]\x1b[2J", ""}
    output = run_command("inspect out").stdout
    assert r"[red]\x1b[2J" in output
    assert "\x1b" not in output + run_failing_command("run quick.yaml --target other --overwrite")


def test_a_terminal_gets_no_control_characters():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    CsvWriter(terminal).write({"label": ["\x1b[2J", "a;=b", "-1"], "value": [-1.5, np.nan, 2]})
    assert terminal.getvalue() == "label,value\n\\x1b[2J,-1.5\na;'=b,\n-1,2.0\n"


@pytest.mark.parametrize("command", main.commands)
def test_each_help_has_an_example(run_command, command):
    assert re.search(rf"Examples?:\s+sail-strategies {command} ", run_command(f"{command} --help").stdout)
