import io
import json
import os
import random
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from serving.traffic import CHEAP_RUN_FILE, generate_labelled_rows

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main

ROWS = [
    row | {"y": y, "partition": index % 2, "offset": 2**60 + index // 2}
    for index, (row, y) in enumerate(zip(*generate_labelled_rows(200, random.Random(0)), strict=True))
]
LINES = [json.dumps(row).encode() for row in ROWS]
QUEUE = "--position-column", "offset", "--partition-column", "partition"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on a real pipe, and returns the predictions."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cheap.yaml").write_text(CHEAP_RUN_FILE)

    def run(out, lines, *options, model=("--config", "cheap.yaml")):
        reader, writer = os.pipe()
        with os.fdopen(reader) as stdin, os.fdopen(writer, "wb") as pipe:
            monkeypatch.setattr(sys, "stdin", stdin)
            threading.Thread(target=lambda: (pipe.write(b"\n".join(lines) + b"\n"), pipe.close())).start()
            arguments = ["run", "-", "--target", "y", "--batch-size", "20", "--no-report", "--out", out]
            main(["--debug", *arguments, *model, *options], standalone_mode=False)
        return pd.read_csv(f"{out}/predictions.csv")

    return run


def inspect_run(directory):
    return json.loads(CliRunner().invoke(main, ["inspect", directory, "--json"]).stdout)


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


@pytest.mark.parametrize("delay", ["0", "30"])
def test_a_queue_resumes_from_its_positions_as_one_run(run, delay):
    options = *QUEUE, "--delay", delay, "--resume"
    whole = run("whole", LINES, *options)
    run("parts", LINES[:80], *options)
    assert inspect_run("parts")["positions"] == {"0": 2**60 + 39, "1": 2**60 + 39}
    run("parts", LINES[70:80], *options)
    run("parts", LINES[73:120] + LINES[110:140], *options)
    assert "skipped: 17." in read_summary("parts")["notes"][-1]
    pd.testing.assert_frame_equal(run("parts", LINES[140:], *options), whole)
    assert read_summary("parts")["metrics"] == read_summary("whole")["metrics"]
    assert (list(inspect_run("parts")["columns"]), whole.offset[199]) == (["a", "b"], 2**60 + 99)


def test_a_short_last_batch_is_not_asked_for_again_and_a_run_rolls_back(run):
    run("out", LINES[:50], *QUEUE)
    good = inspect_run("out")["versions"][-1]["version"]
    mislabelled = [json.dumps(row | {"y": 1e4}).encode() for row in ROWS[50:90]]
    assert run("out", mislabelled, *QUEUE, "--resume").row.tolist() == list(range(90))
    assert CliRunner().invoke(main, ["rollback", "out", str(good)]).exit_code == 0
    assert run("out", LINES[50:], *QUEUE, "--resume").actual.tolist() == pytest.approx([r["y"] for r in ROWS])
    assert [record["rows"] for record in inspect_run("out")["versions"]] == [50, 200]


def test_a_queue_resumes_with_the_spelling_that_its_first_rows_settled(run):
    lines = [b"offset,day,a,y"]
    lines += [
        f'{index},{day:%d/%m/%Y},"{index},{5 if index < 20 else 125}",{index % 7}'.encode()
        for index, day in enumerate(pd.date_range("2024-01-13", periods=30))
    ]
    options = "--position-column", "offset", "--resume"
    default = "--effort", "0.1", "--task", "regression"
    run("out", lines[:21], *options, model=default)
    resumed = run("out", lines[:1] + lines[21:], *options, model=default)
    pd.testing.assert_frame_equal(resumed, run("whole", lines, *options, model=default))


def make_label_lines(delay, extra_keys=()):
    """Return rows without labels, each followed `delay` rows later by its label message."""
    messages = []
    for index, row in enumerate(ROWS):
        messages.append((index, {"id": f"r{index}", "a": row["a"], "b": row["b"]}))
        messages.append((index + delay + 0.5, {"id": f"r{index}", "y": row["y"]}))
    messages.sort(key=lambda message: message[0])
    return [
        json.dumps(message | dict.fromkeys(extra_keys, offset)).encode()
        for offset, (_, message) in enumerate(messages)
    ]


@pytest.mark.parametrize("delay", [-30, 0, 45])
@pytest.mark.parametrize("position_keys", [(), ("offset",)])
def test_label_message_labels_its_row_across_a_resume(run, delay, position_keys):
    lines = make_label_lines(delay, position_keys)
    options = ["--id-column", "id", "--resume", *(f"--position-column={key}" for key in position_keys)]
    run("out", lines[:160], *options)
    predictions = run("out", lines[160:] if position_keys else lines, *options)
    assert predictions.id.tolist() == [f"r{index}" for index in range(200)]
    assert predictions.row.tolist() == list(range(200))
    summary = read_summary("out")
    model = SAILAutoPipeline.load_model("out/model.sail")
    assert (summary["rows"], summary["missing_labels"], model.rows_seen) == (200, 0, 200)
    errors = (predictions.prediction - [row["y"] for row in ROWS]).abs()
    assert summary["metrics"]["MAE"] == pytest.approx(errors.mean())


def test_id_can_be_reused_within_a_batch_and_a_second_label_corrects(run):
    messages = []
    for row in ROWS[:30]:
        messages += [{"id": "sensor", "a": row["a"], "b": row["b"]}, {"id": "sensor", "y": row["y"]}]
    messages.append({"id": "sensor", "y": 100})
    predictions = run("out", [json.dumps(message).encode() for message in messages], "--id-column", "id")
    errors = (predictions.prediction - [*(row["y"] for row in ROWS[:29]), 100]).abs()
    assert (errors.count(), read_summary("out")["metrics"]["MAE"]) == (29, pytest.approx(errors.mean()))


def test_resume_without_new_messages_succeeds(run):
    predictions = run("out", LINES[:50], *QUEUE)
    pd.testing.assert_frame_equal(run("out", [], *QUEUE, "--resume"), predictions)


def test_partitions_that_are_not_named_get_a_note(run):
    run("out", LINES, "--position-column", "offset")
    assert "--partition-column" in read_summary("out")["notes"][0]


def make_csv_lines():
    return pd.DataFrame(ROWS).to_csv(index=False).encode().splitlines()


BAD_JSON = {0: b"Reading...", 5: b'{"a": 1', 33: b"[1]", 34: b'{"a": "\xff"}', 60: b"[" * 10_000}
BAD_JSON |= {7: b'{"a": 1, "b": 2, "y": "x"}', 90: b'{"a": "x", "b": 2, "y": 1}', 91: b'{"y": Infinity}'}
BAD_CSV = {9: b"1,2", 30: b'"1,2,3,0,9', 50: b"1,x,3,0,9", 51: b"\xff,2,3,0,9", 99: make_csv_lines()[0]}


@pytest.mark.parametrize(
    ("lines", "bad"), [(LINES, BAD_JSON), (make_csv_lines(), BAD_CSV)], ids=["json", "csv"]
)
def test_bad_lines_are_set_aside_once_and_the_run_is_that_without_them(run, tmp_path, lines, bad):
    dirty = list(lines)
    for index in sorted(bad):
        dirty.insert(index, bad[index])
    clean = run("clean", lines, *QUEUE)
    with pytest.raises(ValueError, match="standard input"):
        run("stops", dirty, *QUEUE)
    run("out", dirty[: 100 + len(dirty) - 200], *QUEUE, "--bad-lines", "bad.jsonl")
    pd.testing.assert_frame_equal(run("out", dirty, *QUEUE, "--bad-lines", "bad.jsonl", "--resume"), clean)
    found = list(map(json.loads, (tmp_path / "bad.jsonl").read_text().splitlines()))
    assert sorted(record["line"] - 1 for record in found) == sorted(bad)
    assert all(f"line {record['line']}" in record["cause"] for record in found)
    assert read_summary("out")["bad_lines"] == len(bad)
    assert not (tmp_path / "bad.jsonl").stat().st_mode & 0o077


def test_bad_lines_of_a_file_that_is_sorted_and_has_cells_of_several_lines(run, tmp_path):
    rows = [f'2024-01-{day:02},"a\nb",{day}.5' for day in range(28, 0, -1)]
    rows[10:10] = ['2024-02-01,"open,1.5', "2024-02-02,a,x"]
    (tmp_path / "data.csv").write_text("\n".join(["day,note,y", *rows]))
    command = ["run", "data.csv", "--target", "y", "--out", "-", "--effort", "0.2", "--bad-lines"]
    result = CliRunner().invoke(main, [*command, "bad"])
    assert pd.read_csv(io.StringIO(result.stdout)).actual.tolist() == [day + 0.5 for day in range(1, 29)]
    assert "set aside in bad: 2." in result.stderr
    assert "not empty" in CliRunner().invoke(main, [*command, "bad"]).stderr
    assert "is the data" in CliRunner().invoke(main, [*command, "data.csv", "--overwrite"]).stderr


def test_a_new_key_is_taken_up_by_the_default_and_a_rename_is_refused(run):
    default = "--effort", "0.2", "--task", "regression"
    grown = [json.dumps(row | {"c": "x"}).encode() for row in ROWS[30:60]]
    run("out", LINES[:30] + grown, *QUEUE, model=default)
    run("out", LINES[60:80], *QUEUE, "--resume", model=default)
    model = SAILAutoPipeline.load_model("out/model.sail")
    assert (model.rows_seen, model.event_counts["column"], model.n_features_in_) == (80, 1, 3)
    renamed = [line.replace(b'"a"', b'"A2"') for line in LINES[110:]]
    with pytest.raises(ValueError, match="line 31 lacks 'a' and has the new key 'A2'"):
        run("out", LINES[80:110] + renamed, *QUEUE, "--resume", model=default)
    with pytest.raises(ValueError, match=r"'a'.*'A2'"):
        run("out", renamed, *QUEUE, "--resume", model=default)
