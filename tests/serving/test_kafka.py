import json
import random
import signal
import socket
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from forks import start_command
from serving.kafka_cluster import MockCluster
from serving.server import run_command
from serving.traffic import CHEAP_RUN_FILE, generate_labelled_rows
from waiting import wait_until

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main
from sail_strategies.io.kafka.client import KafkaCluster, KafkaConfig
from sail_strategies.io.kafka.consumer import MergingConsumer

pytestmark = pytest.mark.xdist_group("forks")

ROWS, LABELS = generate_labelled_rows(400, random.Random(0))
OPTIONS = ("--config", "cheap.yaml", "--target", "y", "--batch-size", "20", "--no-report", "--resume")


@pytest.fixture(scope="module")
def cluster():
    with closing(MockCluster()) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cheap.yaml").write_text(CHEAP_RUN_FILE)


def run_to_end(url, *options):
    run_command("run", url, *OPTIONS, "--out", "out", "--stop-at-end", *options)
    return pd.read_csv("out/predictions.csv")


def test_topic_gives_the_predictions_of_a_file_and_resumes(cluster, tmp_path):
    messages = [row | {"offset": 7, "y": y} for row, y in zip(ROWS, LABELS, strict=True)]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, messages)))
    run_command("run", "data.jsonl", *OPTIONS, "--out", "file")
    url = cluster.get_url("labelled")
    cluster.write_messages("labelled", messages[:200], range(1, 201))
    assert len(run_to_end(url)) == 200
    assert len(run_to_end(url)) == 200
    cluster.write_messages("labelled", messages[200:], range(201, 401))
    predictions = run_to_end(url)
    columns = ["row", "actual", "prediction"]
    pd.testing.assert_frame_equal(predictions[columns], pd.read_csv("file/predictions.csv")[columns])
    assert predictions.iloc[-1][["kafka_partition", "kafka_offset"]].tolist() == ["labelled/3", 99]


def test_each_row_is_learned_once_through_kills_and_an_unresponsive_broker(cluster, tmp_path):
    def write_rows(start, stop):
        rows = [ROWS[index] | {"id": index} for index in range(start, stop)]
        labels = [{"id": index, "y": LABELS[index], "source": "audit"} for index in range(start, stop)]
        cluster.write_messages("rows", rows, range(start + 1, stop + 1))
        cluster.write_messages("labels", labels, range(start + 31, stop + 31))

    def start_run(checkpoint_seconds):
        options = [*OPTIONS[2:], "--config", str(tmp_path / "cheap.yaml"), "--out", str(tmp_path / "out")]
        options += ["--id-column", "id", "--label-topic", "labels", "--output-topic", "predictions"]
        return start_command(
            ["run", cluster.get_url("rows"), *options, "--checkpoint-seconds", checkpoint_seconds]
        )

    def count_predictions():
        path = tmp_path / "out/predictions.csv"
        return len(path.read_text().splitlines()) - 1 if path.exists() else 0

    def count_saved_rows():
        path = tmp_path / "out/model.sail"
        return SAILAutoPipeline.load_model(path).rows_seen if path.exists() else 0

    write_rows(0, 150)
    with closing(start_run("0.2")):
        wait_until(lambda: count_saved_rows() == 150)
    write_rows(150, 300)
    with closing(start_run("1000")):
        wait_until(lambda: count_predictions() == 300)
        wait_until(lambda: len(cluster.read_messages("predictions")) == 300)
    with closing(start_run("0.2")) as run:
        wait_until(lambda: count_saved_rows() == 300)
        cluster.fork.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        cluster.fork.send_signal(signal.SIGCONT)
        write_rows(300, 400)
        wait_until(lambda: count_saved_rows() == 400)
        run.send_signal(signal.SIGTERM)
        assert run.wait() == 128 + signal.SIGTERM

    predictions = pd.read_csv("out/predictions.csv").set_index("id").sort_index()
    assert predictions.index.tolist() == list(range(400))
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["rows"], list(summary["columns"])) == (400, ["a", "b"])
    assert summary["metrics"]["MAE"] == pytest.approx((predictions.prediction - LABELS).abs().mean())
    published = cluster.read_messages("predictions")
    assert len(published) == 550  # The second run published 150 rows, and saved no checkpoint.
    latest = {int(key): message["prediction"] for key, message in published}
    assert np.allclose(pd.Series(latest, dtype=float).sort_index(), predictions.prediction, equal_nan=True)


@pytest.mark.parametrize(
    ("classes", "options"), [((0, 1), ()), (("ok", "fraud"), ("--task", "classification"))]
)
def test_default_classifier_takes_label_messages_from_the_row_topic(cluster, classes, options):
    topic = f"mixed-{classes[0]}"
    times = pd.date_range("2024-01-01", periods=400, freq="h").astype(str)
    labels = [classes[y > 1] for y in LABELS]
    row_messages = [row | {"id": index, "time": times[index]} for index, row in enumerate(ROWS)]
    label_messages = [{"id": index, "y": y, "time": times[-1]} for index, y in enumerate(labels)]
    options = ["--target", "y", "--id-column", "id", "--time-column", "time", "--effort", 0.1, *options]
    options += ["--probabilities", "--no-report", "--out", "out", "--resume", "--stop-at-end"]
    parts = [row_messages[:300] + label_messages[:200], label_messages[200:300], row_messages[300:]]
    for number, messages in enumerate([*parts, label_messages[300:]]):
        cluster.write_messages(topic, messages, range(1000 * number + 1, 1000 * number + 1 + len(messages)))
        run_command("run", cluster.get_url(topic), *options)
    model = SAILAutoPipeline.load_model("out/model.sail")
    assert (model.rows_seen, model.classes_.tolist()) == (400, sorted(classes))
    predictions = pd.read_csv("out/predictions.csv").prediction[300:]
    assert model.metrics["Accuracy"] == pytest.approx(np.mean(predictions == labels[300:]))


def test_partitions_are_merged_by_time_within_a_small_buffer(cluster):
    cluster.write_messages("late", [{"time": 1000 + index} for index in range(600)], range(1000, 1600))
    cluster.write_messages("early", [{"time": 1 + index} for index in range(600)], range(1, 601))
    config = KafkaConfig(max_buffered_messages=400, max_block_messages=40)
    consumer = MergingConsumer(KafkaCluster(cluster.brokers, {}, print, config), ["late", "early"], {})
    messages = []
    with closing(consumer):
        wait_until(lambda: messages.extend(consumer.take_messages(100)) or consumer.is_at_end)
    assert [json.loads(message.value)["time"] for message in messages] == [*range(1, 601), *range(1000, 1600)]


def test_bad_message_is_located_or_set_aside(cluster, tmp_path):
    messages = [row | {"y": y} for row, y in zip(ROWS[:60], LABELS, strict=False)]
    messages[41:41] = [b'{"a": ', b"\xff", None, {"a": 1, "b": 2, "y": "x"}]
    cluster.write_messages("dirty", messages, range(1, 65))
    with pytest.raises(ValueError, match="dirty/1 at offset 10"):
        run_to_end(cluster.get_url("dirty"))
    assert len(run_to_end(cluster.get_url("dirty"), "--bad-lines", "bad.jsonl")) == 60
    assert len((tmp_path / "bad.jsonl").read_text().splitlines()) == 3


def test_recreated_topic_is_not_skipped_silently(cluster):
    cluster.write_messages("short", [{"a": 1}], [1])
    with pytest.raises(ValueError, match="recreated"):
        MergingConsumer(KafkaCluster(cluster.brokers, {}, print, KafkaConfig()), ["short"], {"short/0": 50})


def test_absent_broker_is_a_clear_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        brokers = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"{brokers} within 0.1 seconds.*refused"):
            MergingConsumer(
                KafkaCluster(brokers, {}, print, KafkaConfig(connect_timeout_seconds=0.1)), ["t"], {}
            )


def test_secrets_reach_no_file_and_no_message(cluster, tmp_path, capfd):
    secret = "hunter2-secret"
    cluster.write_messages("private", [row | {"y": 1.5} for row in ROWS[:40]], range(1, 41))
    url = cluster.get_url("private")
    properties = tmp_path / "client.properties"
    properties.write_text(f"# A comment\nsasl.password = {secret}\ndebug=all\n")
    run_to_end(url, "--kafka-config", properties)
    assert not any(secret.encode() in path.read_bytes() for path in tmp_path.glob("out/*.*"))
    assert secret not in repr(SAILAutoPipeline.load_model("out/model.sail").extras)

    invalid_cases = [
        (url, f"sasl.password {secret}"),
        (url, f"sasl.password={secret}\nsecurity.protocol={secret}"),
        (url.replace("//", f"//user:{secret}@"), ""),
    ]
    for address, content in invalid_cases:
        properties.write_text(content)
        arguments = ["run", address, *OPTIONS, "--out", "other", "--kafka-config", str(properties)]
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 1
        assert secret not in result.output
    assert secret not in "".join(capfd.readouterr())
