import base64
import json
import random
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families
from serving.server import REQUEST_HEAD, run_command
from serving.traffic import CHEAP_RUN_FILE, generate_labelled_rows

from sail_strategies import SAILAutoPipeline, drifting_stream
from sail_strategies.cli import main

pytestmark = pytest.mark.xdist_group("forks")

ROWS, LABELS = generate_labelled_rows(400, random.Random(0))


def train_server(server, count=100):
    server.post("/train", rows=ROWS[:count], labels=LABELS[:count])
    return server


def test_service_predicts_as_the_library_does(serve):
    X, y = drifting_stream(400, drifts=0).frame()
    rows = X.to_dict("records")
    labels = y.map({0: "no", 1: "yes"}).tolist()
    server = serve(run_file=None)
    model = SAILAutoPipeline(random_state=0)
    assert server.send("/predict", {"rows": rows[:1]})[0] == 409
    assert server.post("/predict", rows=rows[:200], ids=list(range(200)))["predictions"] == [None] * 200
    server.post("/label", ids=list(range(200)), labels=labels[:200])
    model.remember(rows[:200], range(200))
    model.label(range(200), labels[:200])

    reasons = server.post("/predict", rows=rows[200:203], explain=2)["reasons"]
    records = [{"row": row} | reason for row in range(3) for reason in reasons[row]]
    assert records == model.explain_predictions(rows[200:203], top_k=2).to_dict("records")
    assert len(records) == 6
    response = server.post("/predict", rows=rows[200:300], probabilities=True)
    assert response["classes"] == ["no", "yes"]
    assert response["probabilities"] == pytest.approx(model.predict_proba(rows[200:300]))
    assert response["predictions"] == model.predict(rows[200:300]).tolist()
    assert server.post("/train", rows=rows[200:300], labels=labels[200:300])["version"] > response["version"]
    status = server.get("/status")
    assert (status["rows"], status["pending"]) == (300, 0)
    assert status["metrics"] == model.train(rows[200:300], labels[200:300]).metrics
    assert server.send("/predict", {"rows": rows[:1], "interval": 0.9})[0] == 422

    grown = [row | {"channel": "web"} for row in rows[300:]]
    assert len(server.post("/predict", rows=grown)["predictions"]) == 100
    server.post("/train", rows=grown, labels=labels[300:])
    status = server.get("/status")
    assert (status["columns"]["channel"], status["events"]["column"]) == ("text", 1)


def test_intervals_metrics_and_pages(serve):
    server = train_server(serve())
    for start in (100, 200):
        server.post("/train", rows=ROWS[start : start + 100], labels=LABELS[start : start + 100])
    response = server.post("/predict", rows=ROWS[300:], ids=list(range(100)), interval=0.8)
    low, high = np.transpose(response["intervals"])
    assert 0.6 < np.mean((low <= LABELS[300:]) & (high >= LABELS[300:])) < 0.95
    assert len(server.post("/predict", rows=ROWS[:2], explain=1)["reasons"]) == 2
    server.post("/label", ids=[0, "never"], labels=[1, 2])

    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(server.get("/metrics"))
        for sample in family.samples
    }
    assert (samples["sail_learned_rows",], samples["sail_pending_rows",]) == (301, 99)
    assert samples["sail_score", "MAE", "all"] == server.get("/status")["metrics"]["MAE"]
    assert samples["sail_labels_total", "unknown"] == 1
    assert samples["sail_request_seconds_count", "/train", "200"] == 3
    assert "301 rows" in server.get("/report")
    operation = server.get("/openapi.json")["paths"]["/label"]["post"]
    assert operation["requestBody"]["content"]["application/json"]["schema"]["required"] == ["ids", "labels"]
    assert "https:" not in server.get("/docs")
    assert [server.send(path)[0] for path in ("/", "/redoc")] == [307, 307]
    assert len(server.get("/report?update=true")) < len(server.get("/report")) / 2


def test_each_id_has_its_own_outcome(serve):
    server = train_server(serve("--max-pending", 4))
    server.post("/predict", rows=ROWS[100:102], ids=["old", "a"])
    served = server.post("/predict", rows=ROWS[102:105], ids=["b", "c", 7])["predictions"]
    response = server.post("/label", ids=["b", "old", "x", "b", 7, "7"], labels=[1.0] * 6)
    assert response["outcomes"] == ["accepted", "expired", "unknown", "repeated", "accepted", "unknown"]
    assert server.post("/label", ids=["b"], labels=[5.0])["outcomes"] == ["corrected"]
    server.restart()
    assert server.post("/label", ids=["b", 7], labels=[1.0, 1.0])["counts"] == {"repeated": 2}
    status = server.get("/status")
    assert (status["rows"], status["pending"], status["expired"]) == (102, 2, 1)
    assert status["metrics"]["MAE"] == pytest.approx((abs(served[0] - 5) + abs(served[2] - 1)) / 2)
    assert server.post("/label", ids=["b"], labels=[1.0], force=True)["outcomes"] == ["corrected"]


def test_a_retry_changes_nothing_and_a_coincidence_is_no_retry(serve):
    server = train_server(serve())
    first = server.post("/predict", rows=ROWS[100:103], ids=[1, 2, 3])
    server.post("/label", ids=[1, 2], labels=[9, 9])
    server.post("/train", {"Idempotency-Key": "k"}, rows=ROWS[:1], labels=[0])
    server.post("/checkpoint")
    before = server.get("/status")
    server.restart()

    assert server.post("/predict", rows=ROWS[100:103], ids=[1, 2, 3]) == first
    assert server.post("/label", ids=[1, 2], labels=[9, 9])["counts"] == {"repeated": 2}
    assert server.post("/train", rows=ROWS[:100], labels=LABELS[:100])["repeated"]
    assert server.post("/train", {"Idempotency-Key": "k"}, rows=ROWS[:1], labels=[0])["repeated"]
    assert server.send("/train", {"rows": ROWS[1:2], "labels": [0]}, {"Idempotency-Key": "k"})[0] == 409
    assert server.get("/status") == before
    for _ in range(2):
        assert not server.post("/train", rows=ROWS[:1], labels=[0])["repeated"]


def test_a_bad_request_names_its_row_and_column_and_changes_nothing(serve):
    server = train_server(serve())
    server.post("/predict", rows=ROWS[:2], ids=["a", "b"])
    before = server.get("/status")
    valid_row = ROWS[0]
    cases = [
        ("/train", {"rows": [*ROWS[:20], {"a": 1, "b": "x"}], "labels": [1] * 21}, ["row 20", "'b'"]),
        ("/train", {"rows": [valid_row, {"a": [1], "b": 2}], "labels": [1, 2]}, ["row 1", "'a'"]),
        ("/train", {"rows": [valid_row, valid_row], "labels": [1, "x"]}, ["row 1", "'x'"]),
        (
            "/train",
            {"rows": [valid_row, valid_row], "labels": [1, 2], "weights": [1, -1]},
            ["row 1 of weights"],
        ),
        ("/train", {"rows": [valid_row], "labels": [1, 2]}, ["1 rows, 2 labels"]),
        ("/train", {"rows": [valid_row], "labels": [1], "pipeline": "os.system"}, ["'pipeline'"]),
        ("/train", {"rows": [valid_row, {"a": 1, "c": 2}], "labels": [1, 2]}, ["row 1", "'c'"]),
        ("/predict", {"rows": [{"a": 1, "c": 2}]}, ["row 0", "'b'", "'c'"]),
        ("/predict", {"rows": [valid_row, {"a": 10**400, "b": 2}]}, ["row 1", "'a'"]),
        ("/predict", {"rows": [valid_row, valid_row], "ids": ["c", None]}, ["row 1", "ids"]),
        ("/predict", {"rows": [valid_row, valid_row], "ids": ["c", "c"]}, ["'c'"]),
        ("/predict", {"rows": [valid_row, valid_row], "ids": ["c", "b"]}, ["'b'"]),
        ("/predict", {"rows": [valid_row], "probabilities": True}, ["classification"]),
        ("/label", {"ids": ["never", "a", "b"], "labels": [1, 1, "x"]}, ["row 2", "'x'"]),
        ("/rollback", {"version": "../model.sail"}, ["'version'"]),
        ("/rollback", {"version": 99}, ["99"]),
        ("/train", b'{"rows": [', ["json"]),
        ("/train", b"[" * 10_000, ["json"]),
    ]
    for path, body, words in cases * 2:
        status, response = server.send(path, body)
        assert 400 <= status < 500, (body, response)
        assert all(word in response["detail"].lower() for word in words), response
    assert server.get("/status") == before
    server.restart()
    assert server.get("/status") == before


def test_requests_that_arrive_together_do_not_affect_each_other(serve):
    server = train_server(serve())
    alone = server.post("/predict", rows=ROWS[:48])["predictions"]
    bodies = [
        {"rows": [ROWS[index] if index % 4 else {"a": "x", "b": 1}], "ids": [index]} for index in range(48)
    ] * 2
    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(lambda body: server.send("/predict", body), bodies))
    for index, (status, response) in enumerate(responses):
        assert response["predictions"] == pytest.approx([alone[index % 48]]) if index % 4 else status == 422
    assert server.get("/status")["pending"] == 36


def test_cross_site_requests_are_rejected(serve):
    server = serve()
    body = {"rows": ROWS[:1], "labels": [1]}
    for headers, status in [
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example:8000"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
    ]:
        assert server.send("/train", body, headers)[0] == status
    assert server.send("/status", headers={"Host": "rebound.example"})[0] == 403
    assert server.get("/status")["rows"] == 0
    assert server.send("/train", body, {"Host": "localhost:1", "Origin": "http://localhost:1"})[0] == 200


def test_a_token_guards_all_but_health(serve, tmp_path):
    server = serve("--token", "secret")
    for path in ("/status", "/metrics", "/report", "/openapi.json", "/versions"):
        assert server.send(path)[0] == 401
    assert server.send("/checkpoint", {}, {"Authorization": "Bearer secre"})[0] == 401
    assert server.send("/health")[0] == 200
    for credentials in ("Bearer secret", f"Basic {base64.b64encode(b'anyone:secret').decode()}"):
        assert server.send("/status", headers={"Authorization": credentials})[0] == 200
    refused = CliRunner().invoke(main, ["serve", str(tmp_path / "open"), "--host", "0.0.0.0"])
    assert (refused.exit_code, "needs a token" in refused.stderr) == (2, True)


def test_oversized_requests_are_rejected_before_they_are_read(serve):
    server = train_server(serve("--max-body-mb", 0.1, "--max-queue", 1))
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(REQUEST_HEAD % (b"/train", 10**9))
        assert client.recv(1000).startswith(b"HTTP/1.1 413")
    assert server.send("/train", iter([b" " * 60_000] * 2))[0] == 413
    wide = {"rows": [{f"{index}": 1} for index in range(4000)]}
    assert server.send("/predict", wide)[0] == 413

    body = json.dumps({"rows": ROWS[:1], "labels": [1]}).encode()
    with socket.create_connection(("127.0.0.1", server.port)) as slow:
        slow.sendall(REQUEST_HEAD % (b"/train", len(body)))
        while server.send("/label", {"ids": [], "labels": []})[0] != 429:
            time.sleep(0.01)
        server.post("/predict", rows=ROWS[:1])
        slow.sendall(body)
        assert slow.recv(1000).startswith(b"HTTP/1.1 200")
    assert server.send("/train", body)[0] == 200


def test_labelled_id_can_be_used_again_and_null_label_leaves_the_row_pending(serve):
    server = train_server(serve())
    predictions = []
    for day in range(3):
        predictions += server.post("/predict", rows=ROWS[:1], ids=["sensor"])["predictions"]
        assert server.post("/label", ids=["sensor"], labels=[None])["outcomes"] == ["pending"]
        assert server.post("/label", ids=["sensor"], labels=[50])["outcomes"] == ["accepted"]
        assert server.get("/status")["rows"] == 101 + day
    assert predictions[0] < predictions[1] < predictions[2]


def test_column_type_is_revised_after_one_prediction(serve):
    server = train_server(serve("--task", "regression", "--effort", 0.1, run_file=None))
    server.post("/predict", rows=[ROWS[0] | {"coupon": 0}], ids=["a"])
    server.post("/train", rows=[row | {"coupon": "XMAS"} for row in ROWS[100:120]], labels=LABELS[100:120])
    server.restart()
    assert server.post("/label", ids=["a"], labels=[1])["outcomes"] == ["accepted"]
    assert server.get("/status")["columns"]["coupon"] == "text"


@pytest.mark.parametrize("is_trained", [False, True])
def test_examples_in_the_docs_fit_the_model(serve, is_trained):
    server = serve("--task", "regression", "--effort", 0.1, run_file=None)
    if is_trained:
        days = pd.date_range("2024-01-01", periods=60).strftime("%Y-%m-%d")
        rows = [{"day": day, "city": "Oslo", "price": index % 7} for index, day in enumerate(days)]
        server.post("/train", rows=rows, labels=LABELS[:60])
    schema = server.get("/openapi.json")
    for name in re.findall(r"#/components/schemas/(\w+)", json.dumps(schema)):
        assert name in schema["components"]["schemas"]
    for path, operations in schema["paths"].items():
        if "post" in operations and (is_trained or path != "/rollback"):
            server.post(path, **operations["post"]["requestBody"]["content"]["application/json"]["example"])
    assert server.get("/status")["rows"] >= (60 if is_trained else 2)


def test_forecast_equals_that_of_the_library(serve, tmp_path):
    days = pd.date_range("2024-01-01", periods=45).strftime("%Y-%m-%d")
    rows = [{"day": day, "shop": shop, "promo": index % 3} for index, day in enumerate(days) for shop in "ab"]
    model = SAILAutoPipeline(horizon=3, task="regression", entities=["shop"], effort=0.05, random_state=0)
    model.train(rows[:84], LABELS[:84]).save_model(tmp_path / "service/model.sail")
    server = serve(run_file=None)

    forecasts = server.post("/forecast", rows=rows[84:], quantiles=[0.9])["forecasts"]
    expected = model.forecast(X=rows[84:], quantiles=[0.9])
    expected["day"] = expected["day"].dt.strftime("%Y-%m-%dT%H:%M:%S")
    assert forecasts == expected.to_dict("records")
    assert [row["step"] for row in server.post("/forecast", horizon=2, group_by=[])["forecasts"]] == [1, 2]
    for body in ({"horizon": 0}, {"quantiles": [1]}, {"group_by": ["city"]}, {"rows": [{"promo": 1}]}):
        assert server.send("/forecast", body)[0] == 422


def test_run_and_serve_record_the_same_figures(serve, tmp_path):
    pd.DataFrame(ROWS).assign(y=LABELS).to_json(tmp_path / "data.jsonl", orient="records", lines=True)
    frame = pd.read_json(tmp_path / "data.jsonl", lines=True, precise_float=True)
    (tmp_path / "cheap.yaml").write_text(CHEAP_RUN_FILE)
    options = "--target", "y", "--delay", 60, "--batch-size", 20, "--interval", 0.8
    run_command(
        "run",
        tmp_path / "data.jsonl",
        "--config",
        tmp_path / "cheap.yaml",
        *options,
        "--out",
        tmp_path / "run",
    )
    server = serve()

    def label_rows(start, stop):
        ids = list(range(max(start, 0), stop))
        server.post("/label", ids=ids, labels=frame["y"][ids].tolist())

    for start in range(0, 400, 20):
        label_rows(start - 80, start - 60)
        batch = frame[["a", "b"]][start : start + 20]
        server.post("/predict", rows=batch.to_dict("records"), ids=batch.index.tolist(), interval=0.8)
    label_rows(320, 400)
    server.post("/checkpoint")
    run, served = (
        SAILAutoPipeline.load_model(tmp_path / name / "model.sail").extras["evaluation"]
        for name in ("run", "service")
    )
    for name in ("rows", "scored_rows", "metrics", "baselines"):
        assert served.summary()[name] == run.summary()[name]
    assert len(run.coverage)
    for name in ("scores", "coverage", "predictions"):
        pd.testing.assert_frame_equal(getattr(served, name), getattr(run, name))
