"""Whatever one request or one file does, the service starts again with everything that it acknowledged."""

import json
import random
import shutil
import socket
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from serving import faults
from serving.server import REQUEST_HEAD, Server, run_command
from serving.traffic import CHEAP_RUN_FILE, generate_labelled_rows
from waiting import wait_until

from sail_strategies import SAILAutoPipeline

pytestmark = pytest.mark.xdist_group("forks")

ROWS, LABELS = generate_labelled_rows(400, random.Random(0))
NO_TIMED_CHECKPOINTS = ("--checkpoint-seconds", 1000)


@pytest.fixture
def faulty_server(serve, tmp_path):
    run_file = faults.FAULTY_RUN_FILE.format(directory=tmp_path)
    server = serve("--import", "serving.faults", *NO_TIMED_CHECKPOINTS, run_file=run_file)
    train_rows(server, 0, 100)
    server.post("/predict", rows=ROWS[:1], ids=["pending"])
    return server


def train_rows(server, start, stop):
    return server.post("/train", rows=ROWS[start:stop], labels=LABELS[start:stop])


def make_faulty_body(fault):
    return {"rows": [*ROWS[100:103], {"a": fault, "b": 0}], "labels": [1, 2, 3, 4]}


def get_learned_state(server):
    status = server.get("/status")
    state = {name: status[name] for name in ("rows", "pending", "version", "metrics")}
    return state | {"predictions": server.post("/predict", rows=ROWS[-3:])["predictions"]}


@pytest.fixture(scope="module")
def killed_service(tmp_path_factory):
    """The directory of a service with two checkpoints and later requests in its journal, and its state."""
    directory = tmp_path_factory.mktemp("killed")
    (directory / "config.yaml").write_text(CHEAP_RUN_FILE)
    server = Server(directory / "service", "--config", directory / "config.yaml", *NO_TIMED_CHECKPOINTS)
    try:
        for start in (0, 100):
            train_rows(server, start, start + 100)
            server.post("/predict", rows=ROWS[:1], ids=[start])
            server.post("/checkpoint")
        train_rows(server, 200, 300)
        server.post("/label", ids=[0], labels=[1])
        return server.directory, get_learned_state(server)
    finally:
        server.stop()


@pytest.fixture
def directory(killed_service, tmp_path):
    """A copy of the directory of `killed_service`, where `serve` starts."""
    return shutil.copytree(killed_service[0], tmp_path / "service")


def overwrite_middle(path):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(range(64)) + content[middle + 64 :])


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_request_that_kills_the_process_is_quarantined(faulty_server):
    before = get_learned_state(faulty_server)
    with pytest.raises(ConnectionError):
        faulty_server.send("/train", make_faulty_body(faults.KILL))
    faulty_server.restart()
    assert get_learned_state(faulty_server) == before
    assert "/train" in faulty_server.get("/status")["recovery"][0]
    (path,) = (faulty_server.directory / "quarantine").iterdir()
    assert json.loads(path.read_bytes()) == make_faulty_body(faults.KILL)


def test_request_that_exhausts_memory_changes_nothing(faulty_server):
    before = get_learned_state(faulty_server)
    assert faulty_server.send("/train", make_faulty_body(faults.EXHAUST_MEMORY))[0] == 413
    assert get_learned_state(faulty_server) == before
    assert faulty_server.post("/label", ids=["pending"], labels=[1])["outcomes"] == ["accepted"]


def test_request_in_a_format_2_journal_that_kills_each_replay_is_quarantined(faulty_server):
    before = get_learned_state(faulty_server)
    with pytest.raises(ConnectionError):
        faulty_server.send("/train", make_faulty_body(faults.KILL))
    faulty_server.stop()
    with closing(sqlite3.connect(faulty_server.directory / "journal.sqlite")) as database:
        database.executescript("DROP TABLE uncommitted; DROP TABLE trimmed;")
    for _ in range(2):
        with pytest.raises(RuntimeError):
            faulty_server.start()
    faulty_server.start()
    assert get_learned_state(faulty_server) == before


def test_rollback_does_not_need_the_current_state(faulty_server, tmp_path):
    version = faulty_server.post("/checkpoint")["version"]
    faulty_server.post("/train", **make_faulty_body(faults.KILL_IF_FILE_EXISTS))
    faulty_server.stop()
    (tmp_path / "kill").touch()
    run_command("rollback", faulty_server.directory, version)
    faulty_server.start()
    status = faulty_server.get("/status")
    assert (status["rows"], status["pending"]) == (100, 1)
    assert status["version"] > version


def test_small_request_is_a_retry_until_its_response_is_delivered(faulty_server, tmp_path):
    body = make_faulty_body(faults.WAIT_FOR_FILE)
    content = json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", faulty_server.port)) as client:
        client.sendall(REQUEST_HEAD % (b"/train", len(content)) + content)
        wait_until((tmp_path / "waiting").exists)
    faulty_server.get("/health")  # By now the server has seen the connection close.
    (tmp_path / "release").touch()
    faulty_server.post("/label", ids=[], labels=[])  # This waits for the /train.
    faulty_server.restart()
    assert faulty_server.post("/train", **body)["repeated"]
    assert faulty_server.get("/status")["rows"] == 104
    faulty_server.restart()
    assert not faulty_server.post("/train", **body)["repeated"]


@pytest.mark.parametrize(
    ("names", "damage_file"),
    [
        (["model.sail"], overwrite_middle),
        (["model.sail", "versions/2.sail"], truncate_file),
        (["model.sail"], lambda path: path.unlink()),
        (["previous.sail", "versions/1.sail", "versions/1.json", "versions/2.json"], truncate_file),
    ],
)
def test_damaged_checkpoint_loses_nothing(serve, killed_service, directory, names, damage_file):
    _, before = killed_service
    for name in names:
        damage_file(directory / name)
    server = serve(*NO_TIMED_CHECKPOINTS)
    assert get_learned_state(server) == before
    assert train_rows(server, 200, 300)["repeated"]
    assert SAILAutoPipeline.load_model(server.directory / "model.sail").rows_seen >= 200
    if "versions/1.sail" in names:
        assert [version["rows"] for version in server.get("/versions")] == [0, 200]
        assert server.send("/rollback", {"version": 1})[0] == 409
    else:
        assert "covers all requests" in server.get("/status")["recovery"][0]


def test_damaged_checkpoint_does_not_undo_a_rollback(serve, directory):
    server = serve(*NO_TIMED_CHECKPOINTS)
    version = server.post("/rollback", version=1)["version"]
    train_rows(server, 300, 350)
    before = get_learned_state(server)
    server.stop()
    for name in ("model.sail", f"versions/{version}.sail"):
        truncate_file(server.directory / name)
    server.start()
    assert get_learned_state(server) == before


def test_loss_of_every_recent_checkpoint_is_reported(serve, directory):
    for name in ("model.sail", "previous.sail", "versions/2.sail", "versions/1.sail"):
        truncate_file(directory / name)
    server = serve(*NO_TIMED_CHECKPOINTS)
    assert "may be lost" in server.get("/status")["recovery"][0]


@pytest.mark.parametrize("damage", ["torn log", "truncated", "overwritten"])
def test_service_starts_with_a_damaged_journal(serve, directory, damage):
    path = directory / "journal.sqlite"
    if damage == "torn log":
        with path.with_name("journal.sqlite-wal").open("ab") as log:
            log.write(random.Random(0).randbytes(6000))
    else:
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        content = path.read_bytes()
        path.write_bytes(content[:-5000] if damage == "truncated" else bytes(range(256)) * 100)
    server = serve(*NO_TIMED_CHECKPOINTS)
    status = server.get("/status")
    if damage == "torn log":
        assert (status["rows"], status["recovery"]) == (301, [])
    else:
        assert status["rows"] >= 200
        assert "journal.sqlite was damaged" in status["recovery"][0]
    train_rows(server, 300, 400)
    server.restart()
    assert server.get("/status")["rows"] == status["rows"] + 100


def test_large_requests_are_split_and_stay_atomic(serve):
    options = "--task", "classification", "--strategy", "PrequentialTraining", "--search-data-size", 10
    server = serve(*options, run_file="pipeline: river.dummy.NoChangeClassifier")
    rows = [{"a": index} for index in range(2400)]
    labels = [f"class {index % 900}" for index in range(2400)]
    status, response = server.send("/train", {"rows": rows, "labels": [*labels[:-1], 7]})
    assert (status, response["row"], server.get("/status")["rows"]) == (422, 2399, 0)
    assert server.post("/train", rows=rows, labels=labels)["version"] == 3

    ids = list(range(2400))
    assert server.send("/predict", {"rows": rows, "ids": [*ids[:-1], 0]})[0] == 422
    response = server.post("/predict", rows=rows, ids=ids)
    assert np.array_equal(response["predictions"], [labels[-1]] * 2400)
    server.restart()
    assert server.post("/predict", rows=rows, ids=ids) == response
    assert server.post("/label", ids=ids, labels=labels)["counts"] == {"accepted": 2400}
    assert server.get("/status")["rows"] == 4800
