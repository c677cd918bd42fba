"""Real processes, pipes and signals."""

import json
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from forks import start_command
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from sail_strategies.cli import main
from sail_strategies.cli.fingerprint import Fingerprint
from sail_strategies.cli.prediction_columns import PredictionLayout
from sail_strategies.io import Piece


def read_results(directory):
    events = map(json.loads, Path(directory, "events.jsonl").read_text().splitlines())
    summary = json.loads(Path(directory, "summary.json").read_text())
    return (
        Path(directory, "predictions.csv").read_text(),
        [(event["kind"], event["row"]) for event in events],
        [summary[key] for key in ("rows", "metrics", "baseline", "events")],
    )


def read_first_rows(count):
    return "".join(Path("data.csv").read_text().splitlines(keepends=True)[: count + 1])


@contextmanager
def start_with_rows(line, row_count):
    with closing(start_command(line.split())) as fork:
        print(read_first_rows(row_count), end="", file=fork.stdin, flush=True)
        yield fork


def wait_for_predictions(fork, row_count):
    path = Path("out/predictions.csv")
    for _ in range(6000):
        if path.exists() and path.read_text().count("\n") == row_count + 1:
            return
        assert fork.process.is_alive(), fork.stderr.read()
        time.sleep(0.02)
    pytest.fail("The predictions did not come while the pipe was open.")


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.xdist_group("forks")
def test_each_row_is_predicted_once_after_each_stop_signal(run_command, run_failing_command):
    run_command("run quick.yaml --delay 150 --out whole")
    for signal_number, row_count in (signal.SIGINT, 300), (signal.SIGTERM, 600), (signal.SIGKILL, 1100):
        with start_with_rows(
            "run - --config quick.yaml --delay 150 --resume --checkpoint-seconds 999", row_count
        ) as fork:
            wait_for_predictions(fork, row_count)
            assert "Another run" in run_failing_command("run quick.yaml --delay 150 --resume")
            fork.send_signal(signal_number)
            if signal_number != signal.SIGKILL:
                assert fork.wait() == 128 + signal_number
                assert fork.stderr.read().startswith(f"Error: Stopped after {row_count} rows.")
    with Path("out/predictions.csv").open("a") as file:
        file.write("1100,u")
    run_command("run quick.yaml --delay 150 --resume")
    assert read_results("out") == read_results("whole")


@pytest.mark.xdist_group("forks")
def test_predict_answers_a_pipe_batch_by_batch(run_command):
    run_command("run quick.yaml")
    with start_with_rows("predict out - --batch-size 2", row_count=2) as fork:
        output_lines = [fork.stdout.readline() for _ in range(3)]
    assert "".join(output_lines) == run_command("predict out -", input=read_first_rows(2)).stdout


def test_checkpoints_are_saved_during_the_run(run_command, run_failing_command, monkeypatch):
    run_command("run quick.yaml --out whole")
    with monkeypatch.context() as patch:
        patch.setattr(
            PredictionLayout,
            "build_columns",
            lambda layout, step, build=PredictionLayout.build_columns: (
                build(layout, step) if step.start < 700 else 1 / 0
            ),
        )
        run_failing_command("run quick.yaml --checkpoint-seconds 0")
    assert json.loads(run_command("inspect out --json").stdout)["rows"] == 700
    run_command("run quick.yaml --resume")
    assert read_results("out") == read_results("whole")


def test_a_bad_line_can_be_fixed_and_the_run_resumed(run_command, run_failing_command, monkeypatch):
    monkeypatch.setattr("sail_strategies.io.blocks.CELLS_PER_BLOCK", 1)
    run_command("run quick.yaml --out whole")
    Path("broken.csv").write_text(read_first_rows(750) + "oops\n")
    assert "line 752" in run_failing_command("run broken.csv --config quick.yaml")
    assert json.loads(run_command("inspect out --json").stdout)["rows"] == 700
    run_command("run quick.yaml --resume")
    assert read_results("out") == read_results("whole")


def test_a_finished_run_takes_only_rows_added_since(run_command):
    run_command("run - --config quick.yaml", input=read_first_rows(730))
    run_command("run quick.yaml --resume")
    finished = read_results("out")
    assert [line.split(",")[0] for line in finished[0].splitlines()[1:]] == list(map(str, range(1500)))
    run_command("run quick.yaml --resume")
    assert read_results("out") == finished


def test_resume_with_other_data_or_settings_is_rejected(run_command, run_failing_command, frame):
    run_command("run quick.yaml")
    before = read_results("out")
    frame[::-1].to_csv("other.csv", index=False)
    assert "does not begin with" in run_failing_command("run other.csv --config quick.yaml --resume")
    assert "has fewer" in run_failing_command(
        "run - --config quick.yaml --resume", input=read_first_rows(100)
    )
    assert "seed was 0, and is now 1" in run_failing_command("run quick.yaml --resume --seed 1")
    assert "no run to resume" in run_failing_command("run quick.yaml --resume --out .")
    assert read_results("out") == before


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "sail_strategies", "run", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert not any(name in imports for name in ("numpy", "rich", "yaml"))


@pytest.mark.parametrize(("delay", "pipe"), [(0, False), (250, False), (250, True)])
def test_a_growing_file_gives_the_predictions_of_one_run(run_command, delay, pipe):
    options = f"--config quick.yaml --delay {delay} --tensorboard"
    Path("growing.csv").write_text(read_first_rows(900))
    run_command(f"run growing.csv {options} --out whole")
    for row_count in 50, 300, 350, 400, 400, 637, 900:
        Path("growing.csv").write_text(read_first_rows(row_count))
        run_command(
            f"run {'-' if pipe else 'growing.csv'} {options} --resume", input=read_first_rows(row_count)
        )
        assert json.loads(run_command("inspect out --json").stdout)["rows"] == row_count
    assert read_results("out") == read_results("whole")
    assert read_tensorboard_points("out") == read_tensorboard_points("whole")


def read_tensorboard_points(directory):
    files = sorted(Path(directory, "tensorboard").iterdir())
    events = [event for path in files for event in LegacyEventFileLoader(str(path)).Load()]
    points = [(value.tag, event.step) for event in events for value in event.summary.value]
    assert len(set(points)) == len(points) > 10
    return sorted(points)


@pytest.mark.parametrize("row_count", [600, 630])
def test_a_half_written_last_line_is_not_kept(run_command, frame, row_count):
    frame.assign(label=frame.index + 1000.5)[:700].to_csv("data.csv", index=False)
    options = "--target label --strategy PrequentialTraining --no-report"
    run_command(f"run data.csv {options} --out whole")
    Path("growing.csv").write_text(read_first_rows(row_count)[:-6])
    run_command(f"run growing.csv {options} --out out")
    run_command(f"run data.csv {options} --out out --resume")
    assert read_results("out") == read_results("whole")


def test_changes_to_learned_rows_are_refused_with_their_cause(run_command, run_failing_command, frame):
    frame = frame.assign(note=None, when=pd.date_range("2024-01-01", periods=len(frame), freq="h"))
    frame.loc[450:, "note"] = "late text"
    with_blank_labels = frame.assign(label=frame["label"].mask(frame.index.isin([5, 6, 7])))
    with_blank_labels[:400].to_csv("data.csv", index=False)
    line = "run data.csv --target label --strategy DetectAndRetrain --no-report --out out --resume"
    run_command(line)
    before = read_results("out")
    column = frame.columns[0]
    for changed, cause in [
        (frame, "3 of their labels were blank"),
        (
            with_blank_labels.assign(label=with_blank_labels["label"].replace("up", "down")),
            "the labels changed",
        ),
        (
            with_blank_labels.assign(
                **{column: with_blank_labels[column].mask(with_blank_labels.index == 9, 77)}
            ),
            f"column '{column}' changed",
        ),
        (with_blank_labels.drop(index=20), "removed"),
        (with_blank_labels[:350], "has fewer"),
    ]:
        changed.to_csv("data.csv", index=False)
        assert cause in run_failing_command(line)
        assert read_results("out") == before
    with_blank_labels[:600].to_csv("data.csv", index=False)
    run_command(line)
    Path("out/resume.sail").unlink()
    assert "resume.sail" in run_failing_command(line)


class Unsavable(DecisionTreeClassifier):
    def __reduce__(self):
        raise TypeError("it holds a connection")


def test_a_failed_save_still_writes_the_summary(frame, monkeypatch):
    monkeypatch.setattr("sklearn.tree.DecisionTreeClassifier", Unsavable)
    monkeypatch.setattr(Unsavable, "__deepcopy__", lambda self, memo: clone(self), raising=False)
    result = CliRunner().invoke(main, "run quick.yaml --checkpoint-seconds 0")
    assert result.exit_code == 1
    note, error = result.stderr.splitlines()
    assert "continues" in note
    assert "could not be saved: TypeError: it holds a connection" in error
    assert json.loads(Path("out/summary.json").read_text())["rows"] == 1500


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_files_that_hold_rows_have_owner_only_permissions(run_command, monkeypatch):
    Path("shared").mkdir()
    replaced = [Path(name) for name in ("forecast.csv", "piped.csv", "bad.jsonl", "shared/report.html")]
    for path in replaced:
        path.write_text("old")
        path.chmod(0o644)
    run_command("run quick.yaml")
    run_command("run quick.yaml --out shared --overwrite --report --tensorboard --bad-lines bad.jsonl")
    run_command("predict out data.csv --out forecast.csv --overwrite")
    monkeypatch.setattr("sail_strategies.cli.predict.is_live", lambda path: True)
    run_command("predict out - --out piped.csv --overwrite", input=read_first_rows(2))
    written = [*Path("shared").glob("*.*"), *Path("shared/tensorboard").iterdir()]
    assert len(written) == 8
    assert [path for path in (Path("out"), *replaced, *written) if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("size", [1, 7, 250])
def test_checksums_depend_neither_on_the_batches_nor_on_the_dtypes(size):
    X = pd.DataFrame({"count": range(250), "shop": ["a", "b", None, "", "é"] * 50})
    X["time"] = pd.date_range("2026-01-01", periods=250, freq="1500ms")
    single_batch_fingerprint = Fingerprint()
    multi_batch_fingerprint = Fingerprint()
    single_batch_fingerprint.add_batch(Piece(X, X["count"].to_numpy()))
    for start in range(0, 250, size):
        batch = X[start : start + size]
        multi_batch_fingerprint.add_batch(
            Piece(batch.astype(object) if start < 100 else batch, batch["count"].to_numpy() * 1.0)
        )
    assert multi_batch_fingerprint.build_summary() == single_batch_fingerprint.build_summary()
