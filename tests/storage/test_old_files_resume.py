"""Models and run directories of older formats resume, and reach the error that their release reached."""

import json
import shutil

import pandas as pd
import pytest
from click.testing import CliRunner
from old_files import (
    FIXTURES,
    FORMAT_1,
    FORMAT_2,
    approx,
    compute_error,
    load_fixture,
    read_expected,
    read_rows,
    skip_unless_libraries_match,
    train_in_batches,
)

from sail_strategies import drifting_stream, prequential
from sail_strategies.cli import main

BATCH_SIZE = 100
SCRIPT_EVENT_KINDS = ("noted", "waited", "shout")
MODEL_PATHS = [
    path
    for directory in (FORMAT_1, FORMAT_2)
    for path in sorted(directory.glob("*.sail"))
    if "last_error" in read_expected(path)
]


def get_test_id(path):
    return f"{path.parent.name}-{path.stem}"


@pytest.mark.parametrize("path", MODEL_PATHS, ids=get_test_id)
def test_model_reaches_recorded_error_after_training(path):
    model = load_fixture(path)
    expected = read_expected(path)
    rows = read_rows(path.parent)
    X = rows[expected["columns"]]
    y = rows[expected["target"]]
    if path.parent == FORMAT_1:
        start = expected["rows_seen"] + len(expected["pending_ids"])
        stop = 1300
        batch_size = 50
    else:
        start = expected["next_row"]
        stop = start + 180
        batch_size = 60

    ids = expected["pending_ids"]
    model.label(ids, y[[int(row_id.removeprefix("order-")) for row_id in ids]])
    assert model.metrics == approx(expected["metrics_once_labelled"])
    model.finish_search()
    train_in_batches(model, X[start:stop], y[start:stop], batch_size)

    assert compute_error(model, X[stop : stop + 300], y[stop : stop + 300]) <= 1.25 * expected["last_error"]
    new_events = [event for event in model.events if event.row > expected["rows_seen"]]
    assert not [event for event in new_events if event.kind.endswith("_failed")]
    script_events = [[event.kind, event.row] for event in model.events if event.kind in SCRIPT_EVENT_KINDS]
    assert script_events == [event for event in expected["last_events"] if event[0] in SCRIPT_EVENT_KINDS]


@pytest.mark.parametrize(
    "path",
    [directory / name for directory in (FORMAT_1, FORMAT_2) for name in ("stopped_run", "finished_run")],
    ids=get_test_id,
)
def test_run_directory_resumes(path, tmp_path):
    skip_unless_libraries_match(path / "model.sail")
    output_directory = shutil.copytree(path, tmp_path / "out")
    expected = read_expected(path)
    row_count = expected.get("row_count", len(read_rows(path.parent)))
    lines = (path.parent / "rows.csv").read_text().splitlines(keepends=True)
    data_path = tmp_path / "rows.csv"
    data_path.write_text("".join(lines[: 1 + row_count]))

    arguments = ["--debug", "run", str(data_path), *expected["options"].split()]
    arguments += ["--out", str(output_directory), "--resume", "--no-report"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output

    predictions_path = output_directory / "predictions.csv"
    saved_lines = (path / "predictions.csv").read_text().splitlines()
    if (path / "resume.sail").exists():  # The last batch is predicted again, by today's built-in models.
        saved_lines = saved_lines[:-BATCH_SIZE]
    assert predictions_path.read_text().splitlines()[: len(saved_lines)] == saved_lines
    assert pd.read_csv(predictions_path)["row"].tolist() == list(range(row_count))
    summary = json.loads((output_directory / "summary.json").read_text())
    assert summary["metrics"] == pytest.approx(expected["metrics_of_one_run"], rel=0.1)
    assert "recovered" not in summary["events"]


def test_finished_evaluation_resumes_from_its_embedded_snapshot():
    """An evaluation that ended with pending labels holds a saved model, which is in the old format too."""
    model = load_fixture(FORMAT_2 / "finished_evaluation.sail")
    evaluation = model.extras["evaluation"]
    rows = read_rows(FORMAT_2)[50:1500]
    prequential(model, (rows[["a", "b", "c"]], rows["sold"]), batch_size=50, delay=100, evaluation=evaluation)
    assert model.rows_seen == 1500
    assert evaluation.summary()["scored_rows"] == len(rows)


@pytest.mark.parametrize("name", ["reversed_at_2500", "reversed_at_3600"])
def test_refitted_format1_ensemble_does_not_relearn_the_old_concept(name):
    path = FORMAT_1 / "concept_reversal" / f"{name}.sail"
    next_rows = pd.read_csv(path.with_suffix(".csv"))
    error = compute_error(load_fixture(path), next_rows.drop(columns="target"), next_rows["target"])
    assert error <= 1.25 * read_expected(path)["error"]


@pytest.mark.parametrize("name", ["blend_classification", "blend_regression", "warm_start_classification"])
def test_early_format1_model_resumes(name):
    """Each was saved within `drifting_stream(1500, drifts=1)`, with its state at that time in `extras`."""
    model = load_fixture(FIXTURES / f"format1_{name}.sail")
    expected = model.extras
    assert model.rows_seen == expected["rows_seen"]
    assert list(model.pending_ids) == expected["pending_ids"]
    assert [event.kind for event in model.events] == expected["events"]
    assert model.metrics == approx(expected["metrics"])

    stream = drifting_stream(1500, drifts=1, task=name.rpartition("_")[2])
    prequential(model, stream, delay=100, evaluation=expected["evaluation"])
    assert model.rows_seen == 1500
    uninterrupted_model = model.clone()
    uninterrupted = prequential(uninterrupted_model, stream, delay=100)
    assert expected["evaluation"].summary()["scored_rows"] == uninterrupted.summary()["scored_rows"]
    # The seed decides whether the challengers win, which changes the error by a fifth.
    assert model.progressive_score == pytest.approx(uninterrupted_model.progressive_score, rel=0.25)


@pytest.mark.parametrize("name", ["default_classification", "default_regression"])
def test_version1_members_predict_as_recorded(name):
    """members.json has each member's predictions of the last 8 rows, from the commit that saved them."""
    model = load_fixture(FORMAT_2 / f"{name}.sail")
    rows = model.strategy.window.last(8)
    expected = read_expected(FORMAT_2 / "members")[name]
    members = [member for member in model.strategy.learner.pool if member.is_fitted]
    predictions = [member.predict_outputs(rows)[:, -1, 0].tolist() for member in members]
    assert predictions == [pytest.approx(values, rel=0.01, abs=0.001) for values in expected]
