"""`PartitionedPipeline` on the two-node cluster.

Starting an actor takes seconds, so the tests share few pipelines, and run in order. The expected results
come from ordinary models in this process, one for each partition, which are never interrupted.
"""

import json
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from manual import PARTITIONING_PAGE, get_code_blocks
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, f1_score
from waiting import wait_until

from ray_backend.streams import SHOP_PARTITIONS, SHOPS, get_partitions, make_orders, make_sales
from ray_backend.support import has_exited
from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main
from sail_strategies.distributed import PartitionedPipeline, RecoveryConfig
from sail_strategies.errors import InvalidDataError, InvalidIdError

pytestmark = pytest.mark.xdist_group("ray")

HORIZON = 7


def make_classifier(effort=0.2, **settings):
    scoring = ["Accuracy", "MacroF1"]
    return SAILAutoPipeline(
        entities=["shop"], scoring=scoring, search_data_size=150, effort=effort, random_state=0, **settings
    )


def find_actor_pid(pipeline, partition):
    """An error's cause names the process that raised it."""
    shop = SHOPS[list(SHOP_PARTITIONS).index(partition)]
    with pytest.raises(InvalidDataError) as caught:
        pipeline.predict(pd.DataFrame({"shop": [shop], "price": [[1, 2]]}))
    return int(re.search(r"pid (\d+)", str(caught.value.__cause__))[1])


class ComparedStream:
    """Makes each call on a pipeline and on the ordinary models, and asserts that the results are equal."""

    def __init__(self, address):
        self.callback_events = []
        model = make_classifier(callbacks=[self.callback_events.append])
        recovery = RecoveryConfig(max_journal_length=8)
        self.pipeline = PartitionedPipeline(model, "shop", 2, address, recovery=recovery)
        self.models = [make_classifier(effort=0.2 * 0.7 / 2) for _ in range(2)]  # They share the effort.
        self.scored_labels = []
        self.scored_predictions = []

    def start(self, X, y):
        self.pipeline.train(X, y)
        schema = make_classifier().engine.validator.validate_training(X, y).schema
        for partition, model in enumerate(self.models):
            model.engine.start_from_schema(schema)
            mask = get_partitions(X) == partition
            model.train(X[mask], y[mask])

    def run_batch(self, seed, between_calls=lambda: None):
        """Observe a batch, and label it in reverse order."""
        X, y = make_orders(seed)
        ids = np.array([f"{seed}-{row}" for row in range(len(X))])
        probabilities = self.pipeline.observe_proba(X, ids)
        between_calls()
        self.pipeline.label(ids[::-1], y[::-1])
        for partition, model in enumerate(self.models):
            mask = get_partitions(X) == partition
            np.testing.assert_array_equal(probabilities[mask], model.observe_proba(X[mask], ids[mask]))
            model.label(ids[mask][::-1], y[mask][::-1])
        self.scored_labels += y.tolist()
        self.scored_predictions += self.pipeline.classes_[probabilities.argmax(axis=1)].tolist()

    def assert_same_history(self):
        assert self.pipeline.partition_rows == [model.rows_seen for model in self.models]
        assert self.pipeline.metrics == pytest.approx(
            {
                "Accuracy": accuracy_score(self.scored_labels, self.scored_predictions),
                "MacroF1": f1_score(self.scored_labels, self.scored_predictions, average="macro"),
            }
        )
        for partition, model in enumerate(self.models):
            events = [event for event in self.pipeline.events if event.details["partition"] == partition]
            assert [(event.kind, event.details["partition_row"]) for event in events] == [
                (event.kind, event.row) for event in model.events
            ]


@pytest.fixture(scope="module")
def stream(cluster):
    cluster.set_node_count(2)
    stream = ComparedStream(cluster.address)
    yield stream
    stream.pipeline.close()


@pytest.fixture(scope="module")
def started_stream(stream):
    with pytest.raises(NotFittedError):
        stream.pipeline.predict(make_orders(0)[0])
    X, y = make_orders(0)
    with pytest.raises(ValueError, match="sample_weight"):  # A refused first batch fixes no schema.
        stream.pipeline.train(X.assign(unused=1), y, -1)
    stream.start(X, y)
    return stream


def test_results_equal_those_of_one_model_for_each_partition(started_stream):
    for seed in range(1, 5):
        started_stream.run_batch(seed)
    started_stream.assert_same_history()
    events = started_stream.pipeline.events
    assert {event.details["partition"] for event in events if event.kind == "search"} == {0, 1}
    assert started_stream.callback_events == events
    rows = [event.row for event in events if event.kind != "input_drift"]
    assert rows == sorted(rows)


def test_readings_equal_those_of_each_rows_partition(started_stream):
    pipeline = started_stream.pipeline
    X, _ = make_orders(9, 20)
    probabilities = pipeline.predict_each(X)
    reasons = pipeline.explain_predictions(X, top_k=1)
    features = pipeline.compute_features(X)
    for partition, model in enumerate(started_stream.models):
        own_rows = X[get_partitions(X) == partition]
        np.testing.assert_array_equal(probabilities[own_rows.index], model.predict_each(own_rows))
        expected_reasons = model.explain_predictions(own_rows, top_k=1)["contribution"].tolist()
        assert reasons["contribution"][reasons["row"].isin(own_rows.index)].tolist() == expected_reasons
        expected_features = model.compute_features(own_rows)
        pd.testing.assert_frame_equal(
            features.loc[own_rows.index, expected_features.columns], expected_features
        )
    assert next(iter(pipeline.feature_importances(100))) == "price"
    assert sum(member["weight"] for member in pipeline.members) == pytest.approx(1)
    with pytest.raises(AttributeError, match="Each partition has its own"):
        _ = pipeline.best_pipeline


def test_batch_that_one_partition_refuses_changes_none(started_stream):
    pipeline = started_stream.pipeline
    X, y = make_orders(10)
    bad_X = X.astype({"price": object})
    bad_X.at[100, "price"] = [1, 2]
    with pytest.raises(InvalidDataError, match="row 100") as caught:
        pipeline.train(bad_X, y)
    assert (caught.value.row, caught.value.column) == (100, "price")
    with pytest.raises(InvalidDataError, match="row 100"):
        pipeline.observe(bad_X, range(len(X)))
    with pytest.raises(InvalidDataError, match="partition_by"):
        pipeline.train(X.drop(columns="shop"), y)

    def refuse_ids():
        ids = [f"11-{row}" for row in range(20)]
        with pytest.raises(InvalidIdError, match="'other' is unknown") as caught:
            pipeline.label([*ids, "other"], ["late"] * 21)
        assert caught.value.row == 20
        for shop in SHOPS[:4]:  # The id is pending in one partition, and is refused in all.
            with pytest.raises(InvalidIdError, match="already waits"):
                pipeline.observe({"shop": shop, "price": 0.0}, ["11-0"])
        with pytest.raises(InvalidDataError, match="all text or all numbers"):
            pipeline.label_each(ids, ["late"] * 19 + [3])  # The other partition applies it, and rolls back.

    started_stream.run_batch(11, refuse_ids)
    started_stream.assert_same_history()


def test_killed_actor_is_restored(started_stream, caplog):
    pid = find_actor_pid(started_stream.pipeline, 1)
    started_stream.run_batch(20, lambda: os.kill(pid, signal.SIGKILL))
    started_stream.assert_same_history()
    assert "Restoring the partitions [1]" in caplog.text


def test_killed_node_is_restored(cluster, started_stream, caplog):
    for seed in range(21, 29):  # Ray spreads actors on a best-effort basis, and places a restarted one again.
        pids = [find_actor_pid(started_stream.pipeline, partition) for partition in (0, 1)]
        if len({psutil.Process(pid).ppid() for pid in pids}) == 2:
            break
        started_stream.run_batch(seed, partial(os.kill, pids[seed % 2], signal.SIGKILL))
    caplog.clear()

    def kill_node():
        cluster.kill_second_node()
        wait_until(lambda: any(map(has_exited, pids)))  # An actor outlives its node by a moment.

    started_stream.run_batch(30, kill_node)
    started_stream.assert_same_history()
    assert "Restoring the partitions" in caplog.text


def test_snapshot_continues_on_a_smaller_cluster(cluster, started_stream, tmp_path):
    def save_and_load():
        started_stream.pipeline.save_model(tmp_path)
        assert len(list(tmp_path.iterdir())) == 3  # The earlier snapshot's files are gone.
        started_stream.pipeline.close()
        started_stream.pipeline = PartitionedPipeline.load_model(tmp_path, cluster.address)

    cluster.kill_second_node()
    started_stream.pipeline.save_model(tmp_path)
    started_stream.run_batch(40, save_and_load)
    started_stream.assert_same_history()


def test_corrections_and_new_classes_reach_their_partition(started_stream):
    pipeline = started_stream.pipeline
    X, y = make_orders(40)
    outcomes = pipeline.label_each(["40-0", "other", "40-1"], ["lost", "late", y[1]])
    assert outcomes == ["corrected", "unknown", "repeated"]
    assert pipeline.classes_.tolist() == ["late", "lost", "on time"]
    probabilities = pipeline.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    has_class = get_partitions(X) == get_partitions(X)[0]
    np.testing.assert_array_equal(probabilities[:, 1] > 0, has_class)
    assert pipeline.predict(X[:0]).shape == (0,)
    np.testing.assert_array_equal(pipeline.predict(X.to_numpy()), pipeline.predict(X.to_dict("records")))


def test_program_with_its_own_ray_opens_a_snapshot_and_learns_a_dataset(cluster, started_stream, tmp_path):
    pipeline = started_stream.pipeline
    pipeline.save_model(tmp_path / "model")
    X, _ = make_orders(50)
    pd.to_pickle((X, pipeline.predict_proba(X)), tmp_path / "expected.pickle")
    script = Path(__file__).with_name("dataset_script.py")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, script, cluster.address], check=True, cwd=tmp_path, env=environment)
    pipeline.close()  # The next tests reuse its actors.


def test_partition_without_labels_holds_its_rows_and_another_predicts_them(cluster):
    first_shops = [shop for shop, partition in zip(SHOPS, SHOP_PARTITIONS, strict=True) if partition == 0]
    with PartitionedPipeline(make_classifier(), "shop", 2, cluster.address) as pipeline:
        pipeline.train(*make_orders(0, shops=first_shops))
        assert pipeline.partition_rows == [120, 0]
        X, y = make_orders(1)
        assert accuracy_score(y, pipeline.observe(X, range(120))) > 0.7
        pipeline.label(range(120), y)
        assert pipeline.partition_rows[1] == get_partitions(X).sum()


def test_default_label_can_be_the_first_label(cluster):
    model = SAILAutoPipeline(DummyClassifier(), label_window=30, default_label="on time")
    with PartitionedPipeline(model, "shop", 2, cluster.address) as pipeline:
        X, _ = make_orders(0)
        pipeline.remember(X, range(120))
        assert pipeline.partition_rows == np.bincount(get_partitions(X[:89])).tolist()
        assert sorted(pipeline.pending_ids) == list(range(89, 120))
        pipeline.observe(X, range(120, 240))
        assert len(pipeline.pending_ids) == 2 * 31  # Each partition counts its own rows.


def test_manual_page_runs(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    script = tmp_path / "page.py"
    script.write_text("\n".join(get_code_blocks(PARTITIONING_PAGE, "python")), "utf-8")
    by_shop = runpy.run_path(str(script), run_name="__main__")["by_shop"]
    (command,) = [block for block in get_code_blocks(PARTITIONING_PAGE, "sh") if "--partitions" in block]
    result = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output

    # The command read the rows from Parquet, and the script passed the same rows as a frame.
    np.testing.assert_allclose(pd.read_csv("out/forecast.csv")["prediction"], by_shop["prediction"])
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["rows"], summary["entities"], summary["time_column"]) == (56 * 20, ["shop"], "day")
    assert (tmp_path / "out/report.html").is_file()
    with pytest.raises(ValueError, match=r"Open it with PartitionedPipeline\.load_model"):
        SAILAutoPipeline.load_model("out/model.sail")
    with PartitionedPipeline.load_model("out/model.sail") as saved:
        assert saved.partition_rows == summary["partition_rows"]
        assert len(saved.partition_rows) == 2


def test_command_backtests_a_csv_file(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_sales(60).to_csv("sales.csv", index=False)
    command = "forecast sales.csv --target units --horizon 7 --backtest 1 --effort 0.1 --no-report --out out"
    options = f"--partitions 1 --partition-by SHOP --ray-address {cluster.address}"
    with mock.patch.object(
        PartitionedPipeline, "close", autospec=True, side_effect=PartitionedPipeline.close
    ) as close:
        result = CliRunner().invoke(main, f"{command} {options}", catch_exceptions=False)
    assert result.exit_code == 0, result.output
    closed_pipelines = {id(call.args[0]) for call in close.call_args_list}
    assert len(closed_pipelines) == 2  # That of the backtest, and that of the forecast.
    backtest = json.loads((tmp_path / "out/summary.json").read_text())["backtest"]
    assert backtest["rows"] == len(SHOPS) * 7
    assert backtest["metrics"]["WAPE"] < 0.1


# These come last: while their pipeline is open, any other would have to start new actors.


def make_forecaster():
    return SAILAutoPipeline(horizon=HORIZON, effort=0.1, random_state=0)


@pytest.fixture(scope="module")
def forecaster(cluster):
    with PartitionedPipeline(make_forecaster(), "shop", 2, cluster.address) as pipeline:
        yield pipeline


@pytest.fixture(scope="module")
def parquet_forecaster(forecaster, tmp_path_factory):
    """Trained on a Hive-partitioned directory whose rows are shuffled."""
    directory = tmp_path_factory.mktemp("sales")
    make_sales().sample(frac=1, random_state=0).to_parquet(directory, partition_cols=["region"], index=False)
    with pytest.raises(InvalidDataError, match="Did you mean 'units'"):
        forecaster.train(directory, "unit")
    return forecaster.train(directory, "units")


def test_forecast_from_parquet_matches_one_model(parquet_forecaster):
    sales = make_sales()
    single = make_forecaster().train(sales.drop(columns="units"), sales["units"])
    assert parquet_forecaster.partition_rows == np.bincount(get_partitions(sales)).tolist()
    for group_by in (None, ["region"], []):
        key = ["shop"] if group_by is None else group_by
        expected = single.forecast(quantiles=[0.1, 0.9], group_by=group_by)
        expected = expected.sort_values([*key, "day"], ignore_index=True)
        forecast = parquet_forecaster.forecast(quantiles=[0.1, 0.9], group_by=group_by)
        pd.testing.assert_frame_equal(forecast, expected, rtol=0.1)
        width_ratio = (forecast["0.9"] - forecast["0.1"]).mean() / (expected["0.9"] - expected["0.1"]).mean()
        assert 0.6 < width_ratio < 1.6


def test_totals_start_after_the_last_label_of_any_partition(parquet_forecaster):
    last_day = make_sales(121).tail(len(SHOPS))
    newer_rows = last_day[SHOP_PARTITIONS == 0]
    parquet_forecaster.train(newer_rows.drop(columns="units"), newer_rows["units"])
    totals = parquet_forecaster.forecast(group_by=[])
    assert totals["day"].tolist() == list(pd.date_range(last_day["day"].max(), periods=HORIZON + 1)[1:])
    expected = make_sales(121 + HORIZON).groupby("day")["units"].sum().tail(HORIZON)
    np.testing.assert_allclose(totals["mean"], expected, rtol=0.05)


def test_future_inputs_reach_their_partition(parquet_forecaster, tmp_path):
    future = make_sales(124).drop(columns="units").tail(3 * len(SHOPS))
    future = pd.concat([future, future[future["shop"] == SHOPS[0]].assign(shop="new shop")])
    forecast = parquet_forecaster.forecast(3, future)
    assert forecast["shop"].value_counts().to_dict() == dict.fromkeys([*SHOPS, "new shop"], 3)
    future.to_parquet(tmp_path / "future.parquet", index=False)
    pd.testing.assert_frame_equal(parquet_forecaster.forecast(3, tmp_path), forecast)
