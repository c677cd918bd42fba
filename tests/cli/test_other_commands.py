import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from sail_strategies import SAILAutoPipeline

ABRUPT = Path(__file__).parents[2] / "drift" / "abrupt.yaml"


def parse_table(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_the_demo_finds_its_drifts_and_writes_nothing(run_command, monkeypatch):
    monkeypatch.setattr("sail_strategies.cli.demo.ROW_COUNT", 4500)
    paths_before = set(Path().iterdir())
    assert "2 of 2" in run_command("demo").stdout
    assert set(Path().iterdir()) == paths_before


def test_compare_ranks_strategies_as_their_own_runs_score(run_command, run_failing_command):
    line = "compare - --config quick.yaml --strategy PeriodicRestart,detect-and-retrain --jobs 1 --report"
    assert "scores best" in run_command(line, input=Path("data.csv").read_bytes()).stdout
    ranking = pd.read_csv("out/comparison.csv", index_col="run").Accuracy
    assert ranking.is_monotonic_decreasing
    assert "PeriodicRestart" in Path("out/report.html").read_text("utf-8")
    assert "not empty" in run_failing_command(line)
    run_command("run quick.yaml --strategy DetectAndRetrain --out alone")
    single_run_accuracy = json.loads(Path("alone/summary.json").read_text())["metrics"]["Accuracy"]
    assert ranking["DetectAndRetrain"] == pytest.approx(single_run_accuracy)


def test_compare_scores_detectors_on_a_scenario(run_command):
    run_command(f"compare '{ABRUPT}' --config quick.yaml --detector default --detector NoDrift --jobs 1")
    runs = json.loads(Path("out/summary.json").read_text())["runs"]
    assert (runs["default"]["detected"], runs["NoDrift"]["missed"]) == (2, 2)
    assert 0 < runs["default"]["detection_delay"] < 100


def test_predict_matches_columns_by_name(run_command, run_failing_command, frame):
    run_command("run quick.yaml")
    model = SAILAutoPipeline.load_model("out/model.sail")
    saved_bytes = Path("out/model.sail").read_bytes()
    X = frame.drop(columns="label")
    X.iloc[:, ::-1].rename(columns=str.upper).assign(key=X.index + 5, extra="?").to_parquet("new.parquet")
    predicted = parse_table(run_command("predict out new.parquet --id-column key --probabilities"))
    assert predicted.prediction.tolist() == model.predict(X).tolist()
    assert predicted.key.tolist() == list(range(5, 1505))
    assert predicted["probability of up"].tolist() == pytest.approx(model.predict_proba(X)[:, 1].tolist())
    assert Path("out/model.sail").read_bytes() == saved_bytes

    X.drop(columns="x2").to_csv("short.csv", index=False)
    Path("earlier.csv").write_text("earlier")
    assert "--overwrite" in run_failing_command("predict out data.csv --out earlier.csv")
    assert "'x2'" in run_failing_command("predict out short.csv --out earlier.csv --overwrite")
    assert "being read" in run_failing_command("predict out data.csv --out data.csv --overwrite")
    assert Path("earlier.csv").read_text() == "earlier"


def test_predict_reads_cells_as_the_run_did(run_command):
    rows = "".join(
        f"{code},{value},{label}\n" for code, value, label in [("007", 1, "a"), ("x", 1, "b"), ("y", -9, "c")]
    )
    Path("data.csv").write_text("code,x,label\n" + rows * 50)
    Path("run.yaml").write_text(
        "strategy: DetectAndRetrain\n"
        "pipeline: [sklearn.preprocessing.OneHotEncoder, sklearn.tree.DecisionTreeClassifier]"
    )
    run_command("run data.csv --target label --config run.yaml --missing -9 --out out --no-report")
    assert parse_table(run_command("predict out -", input="code,x\n007,1\n")).prediction.tolist() == ["a"]
    assert parse_table(run_command("predict out -", input="code,x\ny,-9\n")).prediction.tolist() == ["c"]


def test_a_model_trained_on_arrays_takes_columns_in_order(run_command, frame):
    X = frame.drop(columns="label")
    model = SAILAutoPipeline(GaussianNB(), pipeline_strategy="DetectAndRetrain").train(
        X.to_numpy(), frame.label
    )
    model.save_model("model.sail")
    predicted = parse_table(run_command("predict model.sail -", input=X.to_csv(index=False)))
    assert predicted.prediction.tolist() == model.predict(X.to_numpy()).tolist()


def test_inspect(run_command):
    run_command("run quick.yaml")
    description = json.loads(run_command("inspect out --json").stdout)
    assert (description["strategy"], description["rows"], description["classes"]) == (
        "DetectAndWarmStart",
        1500,
        ["down", "up"],
    )
    assert description["metrics"] == json.loads(Path("out/summary.json").read_text())["metrics"]
    output = run_command("inspect out/model.sail").stdout
    assert all(word in output for word in ("max_depth=", "the change began near row", "scikit-learn"))

    SAILAutoPipeline().save_model("new.sail")
    assert "not trained yet" in run_command("inspect new.sail").stdout


def test_predict_treats_its_file_as_one_call_however_it_is_batched(run_command):
    X = pd.DataFrame({"price": np.random.default_rng(1).normal(size=500).round(3)})
    level = np.cumsum(np.random.default_rng(0).normal(size=500)) + 5 * X["price"].to_numpy()
    model = SAILAutoPipeline(random_state=0, effort=0.25)
    for start in range(0, 300, 10):
        model.train(X[start : start + 10], level[start : start + 10])
    model.save_model("walk.sail")
    X[300:].to_csv("future.csv", index=False)
    expected = model.predict(X[300:])
    assert model.predict(X[-1:]) != pytest.approx(expected[-1])  # Its position counts.
    for batch_size in (1, 7, 5000):
        predicted = parse_table(
            run_command(f"predict walk.sail future.csv --batch-size {batch_size}")
        ).prediction
        assert predicted.tolist() == pytest.approx(expected, rel=1e-5)


def test_regime_duration_reaches_the_anomaly_model(run_command, run_failing_command, frame):
    frame[:200].drop(columns="label").to_csv("readings.csv", index=False)
    run_command("run readings.csv --task anomaly --regime-duration 150 --out out --no-report")
    assert SAILAutoPipeline.load_model("out/model.sail").regime_duration == "150"
    assert "regime_duration" in run_failing_command(
        "run readings.csv --task anomaly --regime-duration x --out -"
    )


def test_predict_names_the_columns_that_the_file_lacks(run_command, run_failing_command, frame):
    run_command("run quick.yaml")
    first_name = frame.columns[0]
    frame.drop(columns=first_name).to_csv("new.csv", index=False)
    assert f"lacks the model's input columns ['{first_name}']" in run_failing_command("predict out new.csv")
