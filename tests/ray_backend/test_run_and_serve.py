"""`run`, `serve` and the other commands with `--partitions`, on the shared cluster."""

import json
import socket
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
import uvicorn
from click.testing import CliRunner
from serving.server import Client, run_command
from sklearn.dummy import DummyRegressor
from sklearn.metrics import accuracy_score, mean_absolute_error

from ray_backend.streams import SHOPS, get_partitions, make_orders, make_sales
from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main
from sail_strategies.cli.checkpoints import load_checkpoint
from sail_strategies.cli.output_directory import OutputDirectory
from sail_strategies.cli.run_config import RunConfig
from sail_strategies.cli.run_in_cluster import try_run_in_cluster
from sail_strategies.cli.serve import open_service
from sail_strategies.display.text import format_number
from sail_strategies.distributed import PartitionedPipeline
from sail_strategies.evaluation import iter_prequential
from sail_strategies.evaluation.datasets import DatasetOptions, open_dataset_run
from sail_strategies.service.app import make_app

pytestmark = pytest.mark.xdist_group("ray")

PARTITION_OPTIONS = ("--partitions", 2, "--partition-by", "shop")
MODEL_OPTIONS = ("--effort", 0.1, "--search-data-size", 100_000)


@pytest.fixture(autouse=True)
def working_directory(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)


def read_summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


def test_run_on_a_panel_has_one_report_and_resumes_exactly(tmp_path):
    sales = make_sales(24)
    options = ("--target", "units", "--batch-size", 50, "--interval", 0.8, *MODEL_OPTIONS, *PARTITION_OPTIONS)
    sales.to_csv("sales.csv", index=False)
    run_command("run", "sales.csv", *options, "--out", "uninterrupted")
    sales[:170].to_csv("sales.csv", index=False)
    run_command("run", "sales.csv", *options, "--out", "out", "--no-report")
    sales.to_csv("sales.csv", index=False)
    run_command("run", "sales.csv", *options, "--out", "out", "--no-report", "--resume")

    predictions = pd.read_csv("uninterrupted/predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out/predictions.csv"), predictions)
    assert predictions["shop"].tolist() == sales["shop"].tolist()
    scored = predictions.dropna(subset="prediction")
    error = mean_absolute_error(sales["units"][scored.index], scored["prediction"])
    assert error < sales["units"].std() / 2
    for directory in ("uninterrupted", "out"):
        assert read_summary(directory)["metrics"]["MAE"] == pytest.approx(error)
        assert read_summary(directory)["partition_rows"] == np.bincount(get_partitions(sales)).tolist()
    assert (tmp_path / "uninterrupted/report.html").is_file()

    result = CliRunner().invoke(
        main, ["run", "sales.csv", *map(str, options[:-4]), "--out", "out", "--resume"]
    )
    assert "the setting partitions was 2" in result.output


def run_in_small_chunks(resume):
    """Do what `run sales --out out` does, in chunks of 100 rows."""
    options = {"paths": ("sales",), "target": "units", "time_column": "day", "delay": "1d", "batch_size": 20}
    options |= {"partitions": 2, "partition_by": ("shop",), "pipeline": DummyRegressor(), "out": "out"}
    config = RunConfig.from_options(options)
    with OutputDirectory("out") as directory, click.Context(main):
        resumed = load_checkpoint(directory, config) if resume else None
        assert try_run_in_cluster(config, directory, resumed, partition_chunk_rows=50)


def predict_in_chunks(sales):
    """Return the predictions of an ordinary model on each partition's batches."""
    predictions = pd.Series(np.nan, sales.index)
    for _, rows in sales.groupby(get_partitions(sales)):
        chunks = [chunk for _, chunk in rows.groupby(rows.index // 100)]
        batches = [chunk[start : start + 10] for chunk in chunks for start in range(0, len(chunk), 10)]
        model = SAILAutoPipeline(DummyRegressor(), time_column="day")
        for step in iter_prequential(model, batches, target="units", delay="1d", time_column="day"):
            if step.y_pred is not None:
                predictions[step.X.index] = step.y_pred
    return predictions


def test_cluster_reads_a_parquet_directory_and_resumes_when_it_has_grown():
    sales = make_sales(24)
    Path("sales").mkdir()
    # The first file is sorted by shop, so pandas saves its index. The run must neither learn nor need it.
    first_rows = sales[:180].iloc[np.argsort(np.arange(180) % len(SHOPS), kind="stable")]
    first_rows.to_parquet("sales/1.parquet")
    run_in_small_chunks(resume=False)
    assert read_summary("out")["rows"] == 180
    sales[180:].to_parquet("sales/2.parquet", index=True)
    run_in_small_chunks(resume=True)

    predictions = pd.read_csv("out/predictions.csv", parse_dates=["day"])
    assert predictions.columns.tolist() == ["row", "day", "shop", "actual", "prediction"]
    assert predictions["row"].tolist() == [*np.argsort(first_rows.index), *range(180, len(sales))]
    assert predictions["shop"].tolist() == sales["shop"].tolist()
    np.testing.assert_allclose(predictions["prediction"], predict_in_chunks(sales))
    summary = read_summary("out")
    errors = (predictions["prediction"] - sales["units"]).abs()
    assert (summary["rows"], summary["scored_rows"]) == (len(sales), errors.count())
    assert summary["task"] == "regression"
    assert summary["metrics"]["MAE"] == pytest.approx(errors.mean())
    assert summary["partition_rows"] == np.bincount(get_partitions(sales)).tolist()
    assert format_number(errors.mean()) in Path("out/report.html").read_text("utf-8")
    assert len(Path("out/events.jsonl").read_text().splitlines()) == sum(summary["events"].values())
    with PartitionedPipeline.load_model("out/model.sail") as pipeline:
        assert pipeline.feature_names_in_.tolist() == ["day", "shop", "region"]

    first_rows.assign(units=first_rows["units"].round()).to_parquet("sales/1.parquet")
    with pytest.raises(ValueError, match="does not begin with the 200 rows"):
        run_in_small_chunks(resume=True)
    assert read_summary("out") == summary


def test_connection_lost_between_chunks_raises_and_skips_no_rows():
    make_sales(24).to_parquet("sales.parquet")
    model = SAILAutoPipeline(DummyRegressor(), time_column="day")
    options = DatasetOptions("units", batch_size=20)
    with (
        PartitionedPipeline(model, "shop", 2) as pipeline,
        open_dataset_run(pipeline, "sales.parquet", options, partition_chunk_rows=50) as run,
    ):
        run.evaluate_chunk(0, None)
        learned_rows = pipeline.partition_rows
        pipeline.close()  # The next call connects again, to a pool that does not hold the dataset.
        with pytest.raises(ConnectionError, match="with it the sorted dataset"):
            run.evaluate_chunk(1, None)
        assert pipeline.partition_rows == learned_rows


def test_run_with_late_labels_and_a_new_class_is_scored_as_predicted():
    X, y = make_orders(0, 400)
    orders = X.assign(status=y)
    orders.loc[(orders.index > 150) & (get_partitions(X) == 1) & (X["price"] > 0.8), "status"] = "lost"
    orders.loc[(orders.index > 250) & (get_partitions(X) == 0) & (X["price"] < -0.8), "status"] = "early"
    orders.to_csv("orders.csv", index=False)
    options = ("--target", "status", "--batch-size", 50, "--delay", 60, "--probabilities", "--explain", 1)
    run_command("run", "orders.csv", *options, *MODEL_OPTIONS, *PARTITION_OPTIONS, "--out", "out")

    scored = pd.read_csv("out/predictions.csv").dropna(subset="prediction")
    accuracy = accuracy_score(orders["status"][scored.index], scored["prediction"])
    assert read_summary("out")["metrics"]["Accuracy"] == pytest.approx(accuracy)
    description = json.loads(run_command("inspect", "out", "--json"))
    assert description["metrics"]["Accuracy"] == pytest.approx(accuracy)
    assert description["classes"] == ["early", "late", "lost", "on time"]
    assert sum(description["partition_rows"]) == 400

    X[:30].to_csv("new.csv", index=False)
    run_command("predict", "out", "new.csv", "--probabilities", "--out", "new-predictions.csv")
    np.testing.assert_allclose(pd.read_csv("new-predictions.csv").filter(like="prob").sum(axis=1), 1, 1e-4)


@contextmanager
def serve_without_final_checkpoint(directory, **options):
    """Yield a client of a service that ends as if it were killed. In this process, it reuses the actors."""
    config = RunConfig.from_options({"paths": ("-",), "effort": 0.1, **options})
    with (
        OutputDirectory(directory) as output_directory,
        closing(open_service(output_directory, config)) as service,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        app = make_app(service, token=None, max_body_bytes=2**20, max_queue=8)
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()


def test_service_recovers_from_its_journal_and_rolls_back():
    X, y = make_orders(0, 200)
    rows = X.to_dict("records")
    labels = y.tolist()
    ids = [f"order {index}" for index in range(len(rows))]
    with serve_without_final_checkpoint("shop", partitions=2, partition_by=("shop",)) as client:
        assert client.post("/predict", rows=rows[:100], ids=ids[:100])["predictions"] == [None] * 100
        assert client.post("/label", ids=ids[:80], labels=labels[:80])["counts"] == {"accepted": 80}
        first_version = client.post("/checkpoint")["version"]
        client.post("/train", rows=rows[100:140], labels=labels[100:140])
        request = {"rows": rows[140:], "ids": ids[140:], "probabilities": True, "explain": 1}
        served = client.post("/predict", **request)
        assert client.post("/predict", **request) == served
        status_code, error = client.send("/predict", {"rows": rows[:6], "ids": [*"abcde", ids[90]]})
        assert (status_code, error["row"]) == (422, 5)
        probe = client.post("/predict", rows=rows[:20], probabilities=True)
        status = client.get("/status")
        assert (status["rows"], status["pending"]) == (120, 80)

    with serve_without_final_checkpoint("shop") as client:
        assert client.get("/status") == status
        assert client.post("/predict", rows=rows[:20], probabilities=True) == probe
        assert client.post("/rollback", version=first_version)["version"] > status["version"]
        assert client.post("/label", ids=ids[140:], labels=labels[140:])["counts"] == {"accepted": 60}
        status = client.get("/status")
        assert (status["rows"], status["pending"]) == (140, 20)
        assert status["metrics"]["Accuracy"] == pytest.approx(accuracy_score(y[140:], served["predictions"]))
        flipped_label = "late" if labels[199] != "late" else "on time"
        assert client.post("/label", ids=ids[199:], labels=[flipped_label])["outcomes"] == ["corrected"]
        accuracy = accuracy_score([*labels[140:199], flipped_label], served["predictions"])
        assert client.get("/status")["metrics"]["Accuracy"] == pytest.approx(accuracy)
        assert format_number(accuracy) in client.get("/report")
        client.post("/decision", threshold={"late": 0.0001})
        assert set(client.post("/predict", rows=rows[:20])["predictions"]) == {"late"}
        assert "shop" in json.dumps(client.get("/openapi.json")["paths"]["/predict"])

    with (
        pytest.raises(ValueError, match="partitions was 2"),
        serve_without_final_checkpoint("shop", partitions=3),
    ):
        pass
