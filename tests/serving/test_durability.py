import json
import math
import random
import resource
import signal
import sys
import time

import numpy as np
import pandas as pd
import pytest
from serving.server import run_command
from serving.traffic import CHEAP_RUN_FILE, Traffic, generate_labelled_rows

from sail_strategies import SAILAutoPipeline
from sail_strategies.data.inputs import read_inputs
from sail_strategies.service.columns import RowConverter
from sail_strategies.service.journal import Entry, Journal, JournalConfig
from sail_strategies.service.quarantine import Quarantine
from sail_strategies.storage.versions import VersionStore

pytestmark = pytest.mark.xdist_group("forks")

ROWS, LABELS = generate_labelled_rows(400, random.Random(0))


@pytest.mark.parametrize("checkpoint_seconds", [0, 1000])
def test_kills_under_load_lose_nothing_and_repeat_nothing(serve, checkpoint_seconds):
    server = serve("--checkpoint-seconds", checkpoint_seconds)
    with Traffic(server, client_count=3) as traffic:
        for pause_seconds in (0.01, 0.15):
            traffic.wait_for_progress()
            time.sleep(pause_seconds)
            server.restart()
    traffic.assert_service_agrees()
    for path in server.directory.rglob("*"):
        assert path.suffix == ".json" or not path.stat().st_mode & 0o077, path


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can limit another process's files.")
def test_full_disk_rejects_writes_and_still_predicts(serve):
    server = serve()
    server.post("/train", rows=ROWS[:100], labels=LABELS[:100])
    server.post("/predict", rows=ROWS[:1], ids=["a"])
    before = server.get("/status")
    unlimited = resource.RLIM_INFINITY
    writes = {
        "/train": {"rows": ROWS[100:200], "labels": LABELS[100:200]},
        "/predict": {"rows": ROWS[:1], "ids": ["b"]},
        "/label": {"ids": ["a"], "labels": [1]},
        "/checkpoint": {},
    }
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, unlimited))
    for path, body in (writes | {"/rollback": {"version": 0}}).items():
        assert server.send(path, body)[0] == 507
    server.post("/predict", rows=ROWS[:1])
    status = server.get("/status")
    assert status["checkpoint_error"]
    assert status | {"checkpoint_error": None} == before

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    for path, body in writes.items():
        server.post(path, **body)
    server.restart()
    status = server.get("/status")
    assert (status["rows"], status["pending"]) == (201, 1)


def test_journal_size_is_bounded(tmp_path):
    journal = Journal(tmp_path / "journal", Quarantine(tmp_path), JournalConfig(max_responses=50))
    sizes = []
    for turn in range(60):
        keys = [b"%d %d" % (turn, index) for index in range(40)]
        position = journal.append_entry(Entry("predict", bytes(360_000)), [(key, key) for key in keys])
        journal.trim_entries(position)
        sizes.append(sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert max(sizes[30:]) <= 1.05 * max(sizes[:30])
    assert journal.find_response(b"59 0").content == b"59 0"
    assert journal.find_response(b"58 0") is None
    journal.append_entry(Entry("predict", b"during a save"))
    journal.trim_entries(position)
    assert [entry.body for _, entry in journal.iter_entries(0)] == [b"during a save"]
    journal.close()


def test_a_rollback_forgets_bad_labels_and_keeps_the_rows_that_wait(serve):
    server = serve()
    server.post("/train", rows=ROWS[:200], labels=LABELS[:200])
    server.post("/predict", rows=ROWS[:1], ids=["labelled since"])
    good_version = server.post("/checkpoint")["version"]
    expected = server.post("/predict", rows=ROWS[390:])["predictions"]
    server.post("/label", ids=["labelled since"], labels=[1000])
    server.post("/train", rows=ROWS[200:300], labels=[1000] * 100)
    waiting = server.post("/predict", rows=ROWS[300:301], ids=["waiting"])

    restored = server.post("/rollback", version=good_version)["version"]
    assert server.post("/rollback", version=good_version)["version"] == restored > waiting["version"]
    assert server.post("/predict", rows=ROWS[390:]) == {"predictions": expected, "version": restored}
    server.restart()
    response = server.post("/label", ids=["waiting", "labelled since"], labels=[0, 1000])
    assert response["outcomes"] == ["accepted", "expired"]
    status = server.get("/status")
    assert (status["rows"], status["metrics"]["MAE"]) == (201, pytest.approx(waiting["predictions"][0]))

    server.stop(signal.SIGTERM)
    assert server.process.exitcode == 0
    listed = json.loads(run_command("inspect", server.directory, "--json"))["versions"]
    assert [version["rows"] for version in listed] == [0, 200, 301, 200, 201]
    assert listed[2]["metrics"]["MAE"] > 100
    assert listed[2]["saved"] in run_command("inspect", server.directory)
    run_command("rollback", server.directory, listed[2]["version"])
    server.start()
    assert server.get("/status")["rows"] == 301


def test_a_rollback_of_the_default_drops_a_class_and_a_column_and_scores_what_was_served(serve):
    server = serve("--effort", 0.2, "--metric", "Accuracy,LogLoss", run_file=None)
    classes = ["high" if y > 1 else "low" for y in LABELS]
    server.post("/train", rows=ROWS[:100], labels=classes[:100])
    good_version = server.post("/checkpoint")["version"]
    wider = [row | {"c": "x"} for row in ROWS]
    server.post("/train", rows=wider[100:150], labels=["junk"] * 5 + classes[105:150])
    served = server.post("/predict", rows=wider[200:300], ids=list(range(100)), probabilities=True)
    assert served["classes"] == ["high", "junk", "low"]
    server.post("/rollback", version=good_version)
    later = server.post("/predict", rows=ROWS[300:], ids=list(range(100, 200)), probabilities=True)
    assert (later["classes"], list(server.get("/status")["columns"])) == (["high", "low"], ["a", "b"])
    server.restart()
    server.post("/label", ids=list(range(200)), labels=classes[200:])
    scored = [
        (predicted == y, -math.log(max(row[response["classes"].index(y)], 1e-15)))
        for response, labels in ((served, classes[200:300]), (later, classes[300:]))
        for predicted, row, y in zip(response["predictions"], response["probabilities"], labels, strict=True)
        if predicted != "junk"
    ]
    status = server.get("/status")
    assert (status["rows"], status["pending"]) == (300, 0)
    assert list(status["metrics"].values()) == pytest.approx(np.mean(scored, axis=0))


def test_the_latest_versions_and_the_first_of_each_hour_are_kept(tmp_path):
    versions = VersionStore(tmp_path)
    model = SAILAutoPipeline()
    for number in range(40):
        model.save_model(tmp_path / "model.sail")
        versions.add_version(tmp_path / "model.sail", number, model)
        path = versions.directory / f"{number}.json"
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"saved": f"2020-01-01T{number // 8:02}:00"})
        )
    versions.add_version(tmp_path / "model.sail", 39, model)
    assert [version.version for version in versions.list_versions()] == [0, 24, 32, 35, 36, 37, 38, 39]
    assert len(list(versions.directory.iterdir())) == 16


def test_service_continues_a_run_with_its_options(serve, tmp_path):
    frame = pd.DataFrame(ROWS).assign(y=LABELS, order=range(400), note="x")
    frame[:300].to_csv(tmp_path / "data.csv", index=False)
    options = [
        "--target",
        "y",
        "--id-column",
        "order",
        "--ignore",
        "note",
        "--missing",
        "-200",
        "--no-report",
    ]
    directory = tmp_path / "service"
    (tmp_path / "cheap.yaml").write_text(CHEAP_RUN_FILE)
    run_command(
        "run", tmp_path / "data.csv", "--config", tmp_path / "cheap.yaml", *options, "--out", directory
    )
    model = SAILAutoPipeline.load_model(directory / "model.sail")
    server = serve(run_file=None)
    rows = frame[300:].to_dict("records")

    response = server.post("/predict", rows=[rows[0], rows[1] | {"a": -200}])
    assert response["predictions"] == model.predict([ROWS[300], ROWS[301] | {"a": None}]).tolist()
    server.post("/train", rows=rows, labels=LABELS[300:])
    assert list(server.get("/status")["columns"]) == ["a", "b"]
    assert "400 rows" in server.get("/report")
    with pytest.raises(RuntimeError, match="A service is running"):
        serve()
    server.stop()
    with pytest.raises(RuntimeError, match="seed was 0"):
        serve("--seed", 1)
    assert serve().get("/status")["rows"] == 400


def test_dates_are_read_in_the_order_of_the_runs_file(serve, tmp_path):
    days = pd.date_range("2024-01-01", periods=60).strftime("%d/%m/%Y")
    pd.DataFrame({"day": days, "y": np.arange(60) % 7}).to_csv(tmp_path / "data.csv", index=False)
    options = "--target", "y", "--task", "regression", "--effort", 0.1, "--no-report"
    run_command("run", tmp_path / "data.csv", *options, "--out", tmp_path / "service")
    rows = [{"day": day} for day in ("04/03/2024", "2024-03-04", "2024-04-03")]
    spelled, same, other = serve(run_file=None).post("/predict", rows=rows)["predictions"]
    assert spelled == same != other


def test_a_column_that_is_listed_as_text_stays_text_when_it_starts_with_numbers():
    converter = RowConverter({"text": ["zip", "late"]})
    schema = None
    for row in ({"zip": 12, "late": None}, {"zip": "A1", "late": 7}):
        schema = read_inputs(converter.convert_rows([row], schema), schema).schema
    assert schema.kinds == ("text", "text")


def test_settings_can_change_until_the_first_label(serve):
    server = serve(run_file=None)
    server.post("/predict", rows=ROWS[:3], ids=[1, 2, 3])
    status, response = server.send("/label", {"ids": [1, 2, 3], "labels": [3, 4, 5]})
    assert (status, "--task" in response["detail"]) == (422, True)
    server.stop()
    assert serve().post("/label", ids=[1, 2, 3], labels=[3, 4, 5])["counts"] == {"accepted": 3}


def test_rollback_of_a_run_to_its_current_version_keeps_its_results(tmp_path):
    pd.DataFrame(ROWS).assign(y=LABELS).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "cheap.yaml").write_text(CHEAP_RUN_FILE)
    options = "--config", tmp_path / "cheap.yaml", "--checkpoint-seconds", 0, "--no-report"
    run_command("run", tmp_path / "data.csv", "--target", "y", *options, "--out", tmp_path / "out")
    numbers = VersionStore(tmp_path / "out").list_numbers()
    run_command("rollback", tmp_path / "out", numbers[-1])
    assert (tmp_path / "out/summary.json").exists()
    run_command("rollback", tmp_path / "out", numbers[-2])
    assert not (tmp_path / "out/summary.json").exists()


def test_rollback_undoes_only_the_later_requests(serve):
    server = serve()
    requests = {key: {"rows": ROWS[key : key + 5], "labels": LABELS[key : key + 5]} for key in (0, 5)}

    def is_repeated(key):
        return server.post("/train", {"Idempotency-Key": str(key)}, **requests[key])["repeated"]

    assert not is_repeated(0)
    first_version = server.post("/checkpoint")["version"]
    assert not is_repeated(5)
    second_version = server.post("/checkpoint")["version"]
    server.post("/rollback", version=first_version)
    server.post("/rollback", version=second_version)
    assert is_repeated(0) and is_repeated(5)
    server.post("/rollback", version=first_version)
    server.restart()
    assert [is_repeated(0), is_repeated(5), is_repeated(5)] == [True, False, True]
    assert server.get("/status")["rows"] == 10


def test_label_windows_close_at_the_same_rows_after_a_kill(serve, tmp_path):
    classes = ["high" if y > 2 else "low" for y in LABELS]
    model = SAILAutoPipeline(label_window=30, default_label="low", effort=0.1, random_state=0)
    model.train(ROWS[:100], classes[:100]).save_model(tmp_path / "service/model.sail")
    server = serve("--checkpoint-seconds", 1000, run_file=None)
    for start in range(100, 200, 20):
        ids = list(range(start, start + 20))
        predictions = server.post("/predict", rows=ROWS[start : start + 20], ids=ids)["predictions"]
        assert predictions == model.observe(ROWS[start : start + 20], ids).tolist()
        high_ids = [row_id for row_id in ids if classes[row_id] == "high"]
        server.post("/label", ids=high_ids, labels=["high"] * len(high_ids))
        model.label(high_ids, ["high"] * len(high_ids))
    before = server.get("/status")
    assert before["rows"] == model.rows_seen > 150
    assert (before["metrics"], before["metrics_coverage"]) == (model.metrics, model.metrics_coverage)
    server.restart()
    assert server.get("/status") == before


def test_threshold_and_costs_change_while_serving_and_survive_a_restart(serve):
    run_file = "effort: 0.1\n"
    server = serve(run_file=run_file)
    server.post("/train", rows=ROWS[:200], labels=["yes" if y > 1 else "no" for y in LABELS[:200]])

    def assert_threshold_is(threshold):
        response = server.post("/predict", rows=ROWS[200:], probabilities=True)
        expected = [
            "yes" if probability >= threshold else "no" for _, probability in response["probabilities"]
        ]
        assert response["predictions"] == expected

    server.stop()
    server = serve(run_file=run_file + "threshold: 0.3")
    assert_threshold_is(0.3)
    assert server.send("/decision", {"threshold": 2})[0] == 422
    server.post("/decision", costs={"false_positive": 3, "false_negative": 1})
    server.restart()
    assert_threshold_is(0.75)
    costs = [{"actual": "yes", "predicted": "no", "cost": 4}]
    server.post("/decision", costs=costs)
    assert_threshold_is(0.2)
    assert server.get("/status")["costs"] == costs
