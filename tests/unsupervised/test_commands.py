"""The commands and the report, on data without a target."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from sail_strategies import SAILAutoPipeline, prequential
from sail_strategies.cli import main


@pytest.fixture
def sensors(tmp_path, monkeypatch):
    """The rows of data.csv: two operating modes, and one anomaly in row 650."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    values = generator.normal(size=(800, 2)) + 10 * generator.integers(2, size=(800, 1))
    frame = pd.DataFrame(values, columns=["flow", "current"])
    frame["time"] = pd.date_range("2025-01-01", periods=800, freq="min")
    frame.loc[650, "current"] = 60
    frame.to_csv("data.csv", index=False)
    return frame


def run_command(line):
    result = CliRunner().invoke(main, ["--debug", *line.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_anomalies_are_scored_explained_and_reported(sensors, tmp_path):
    run_command("run data.csv --task anomaly --explain 1 --out out")
    predictions = pd.read_csv("out/predictions.csv")
    assert predictions["anomaly score"].idxmax() == 650
    assert predictions["prediction"][650] == 1
    assert predictions["reasons"][650].startswith("current = 60")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["metrics"]["AlertRate"] == pytest.approx(predictions["prediction"].mean())
    assert "callback_failed" not in summary["events"]
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "AlertRate" in report
    assert f"The model raised {predictions['prediction'].sum():.0f} alert" in report
    assert "trivial predictor" not in report

    run_command("predict out data.csv --false-alarm-rate 0.2 --out again.csv")
    again = pd.read_csv("again.csv")
    assert again["anomaly score"].idxmax() == 650
    assert 0.1 < again["prediction"].mean() < 0.3


def test_alerts_name_their_columns_without_a_request(sensors):
    run_command("run data.csv --task anomaly --no-report --out out")
    sensors[600:].assign(time=sensors["time"] + pd.Timedelta("200min")).to_csv("new.csv", index=False)
    run_command("predict out new.csv --out whole.csv")
    for path, row in (("out/predictions.csv", 650), ("whole.csv", 50)):
        predictions = pd.read_csv(path)
        assert predictions["reasons"][row].startswith("current = 60")
        assert predictions["reasons"].notna().equals(predictions["prediction"] == 1)


def test_scores_of_predict_do_not_depend_on_the_batch_size(sensors):
    signal = 10 * np.sin(np.arange(800) / 15) + np.random.default_rng(0).normal(0, 0.1, 800)
    sensors = sensors.assign(flow=signal, current=np.roll(signal, 20))
    sensors[:700].to_csv("data.csv", index=False)
    sensors[700:].to_csv("new.csv", index=False)
    run_command("run data.csv --task anomaly --no-report --out out")
    run_command("predict out new.csv --out whole.csv")
    run_command("predict out new.csv --batch-size 10 --out parts.csv")
    scores = pd.read_csv("parts.csv")["anomaly score"]
    np.testing.assert_allclose(scores, pd.read_csv("whole.csv")["anomaly score"], atol=1e-4)


def test_clusters_are_reported(sensors, tmp_path):
    (tmp_path / "run.yaml").write_text(
        "data: {path: data.csv}\ngrid: {cluster_count: [1, 2]}\nsearch: grid\n"
    )
    run_command("run run.yaml --task clustering --out out")
    assert set(pd.read_csv("out/predictions.csv")["prediction"].dropna()) == {0, 1}
    assert "cluster 1 appeared" in (tmp_path / "out/report.html").read_text(encoding="utf-8")

    run_command("predict out data.csv --out again.csv")
    ids = pd.read_csv("again.csv")["prediction"]
    assert (ids == pd.read_csv("out/predictions.csv")["prediction"])[700:].all()
    assert ids[700:].groupby(sensors["flow"] > 5).nunique().tolist() == [1, 1]


@pytest.mark.parametrize("delay", [0, 150])
def test_prequential_takes_optional_labels(sensors, delay):
    assert prequential(SAILAutoPipeline(task="anomaly"), sensors, delay=delay).rows == 800
    labelled = sensors.assign(is_anomaly=sensors.index == 650)
    model = SAILAutoPipeline(task="anomaly", random_state=0)
    assert prequential(model, labelled, target="is_anomaly", delay=delay).score == 1
    assert "callback_failed" not in model.event_counts
