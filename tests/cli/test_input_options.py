"""Several input files, time formats, short files, label windows, and the columns that identify a row."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

QUICK = "--target y --effort 0.1 --no-report"


def make_panel(day_count=20):
    days = pd.date_range("2026-01-01", periods=day_count)
    panel = pd.MultiIndex.from_product(
        [days, [f"shop {index}" for index in range(10)]], names=["day", "shop"]
    )
    levels = np.tile(np.arange(1, 11) * 100, day_count)
    return panel.to_frame(index=False).assign(y=levels + np.random.default_rng(0).normal(size=len(levels)))


def test_daily_files_give_the_predictions_of_one_file_with_time_and_entity(run_command):
    panel = make_panel()
    panel.to_csv("whole.csv", index=False)
    Path("days").mkdir()
    for day, rows in panel.groupby("day"):
        rows.to_csv(f"days/{day:%Y-%m-%d}.csv", index=False)
    run_command(f"run whole.csv {QUICK} --out whole")
    expected = pd.read_csv("whole/predictions.csv")
    assert list(expected) == ["row", "day", "shop", "actual", "prediction"]
    assert expected["shop"].tolist() == panel["shop"].tolist()
    assert pd.to_datetime(expected["day"]).tolist() == panel["day"].tolist()
    for data in ("days", " ".join(map(str, sorted(Path("days").iterdir())))):
        run_command(f"run {data} {QUICK} --out out --overwrite")
        pd.testing.assert_frame_equal(pd.read_csv("out/predictions.csv"), expected)


def test_a_time_format_is_saved_for_predict(run_command):
    panel = make_panel()
    panel.assign(day=panel["day"].dt.strftime("Tag %j %Y")).to_csv("sales.csv", index=False)
    run_command(f"run sales.csv {QUICK} --time-format 'Tag %j %Y' --out out")
    assert json.loads(Path("out/summary.json").read_text())["columns"]["day"] == "time"
    Path("new.csv").write_text("day,shop\nTag 021 2026,shop 4\n")
    [_, line] = run_command("predict out new.csv").stdout.splitlines()
    assert float(line.split(",")[1]) == pytest.approx(500, abs=10)


@pytest.mark.parametrize("row_count", [12, 99, 100])
def test_a_file_of_one_batch_gets_predictions(run_command, frame, row_count):
    frame[:row_count].to_csv("short.csv", index=False)
    run_command("run short.csv --target label --effort 0.1 --no-report --out out")
    predictions = pd.read_csv("out/predictions.csv")
    assert len(predictions) == row_count
    assert predictions["prediction"].notna().mean() > 0.8


def test_rows_without_a_label_get_the_default_label(run_command, frame):
    frame.assign(label=frame["label"].where((frame["label"] == "up") | (frame.index < 100))).to_csv(
        "data.csv", index=False
    )
    run_command("run quick.yaml --label-window 250 --default-label down")
    summary = json.loads(Path("out/summary.json").read_text())
    model = json.loads(run_command("inspect out --json").stdout)
    assert model["rows"] == 1200  # The batch with the oldest open window is not learned yet.
    is_correct = pd.read_csv("out/predictions.csv")["prediction"] == frame["label"]
    assert summary["metrics"]["Accuracy"] == pytest.approx(is_correct[100:1200].mean())
    assert summary["metrics_coverage"] == pytest.approx(1100 / 1400)


def test_predict_counts_the_earlier_rows_of_its_file_at_any_batch_size(run_command):
    generator = np.random.default_rng(0)
    burst_sizes = generator.choice([1, 5], size=1500, p=[0.8, 0.2])
    events = pd.DataFrame(
        {
            "time": pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(burst_sizes.sum()), unit="min"),
            "card": np.repeat([f"card {index}" for index in generator.integers(200, size=1500)], burst_sizes),
            "y": [["normal", "burst"][index >= 2] for size in burst_sizes for index in range(size)],
        }
    )
    events[:-200].to_csv("train.csv", index=False)
    events[-200:].drop(columns="y").to_csv("new.csv", index=False)
    run_command("run train.csv --target y --entities card --batch-size 500 --no-report --out out")
    whole, batched = (
        pd.read_csv(
            io.StringIO(run_command(f"predict out new.csv --probabilities --batch-size {size}").stdout)
        )
        for size in (5000, 7)
    )
    assert (whole["prediction"].to_numpy() == events["y"][-200:]).mean() > 0.9
    pd.testing.assert_frame_equal(batched, whole, atol=1e-6)
