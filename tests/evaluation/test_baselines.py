import numpy as np
import pandas as pd
import pytest
from evaluation.support import (
    build_mean_model,
    build_model,
    collect_predictions,
    generate_drifting_frame,
    generate_panel,
)
from sklearn.metrics import log_loss

from sail_strategies.evaluation import Evaluation, iter_prequential, prequential
from sail_strategies.evaluation.layout import find_identifying_columns


@pytest.mark.parametrize(
    ("frequency", "period", "name"),
    [
        ("h", 24, "seasonal naive (1 day)"),
        ("D", 7, "seasonal naive (7 days)"),
        ("B", 5, "seasonal naive (7 days)"),
        ("W", 52, "seasonal naive (52 weeks)"),
        ("ME", 12, "seasonal naive (1 year)"),
        ("QS", 4, "seasonal naive (1 year)"),
    ],
)
def test_each_entity_is_predicted_from_its_own_labels(frequency, period, name):
    frame = generate_panel(6, 3 * period + 5, frequency, period)
    summary = prequential(build_mean_model(), frame, target="y", batch_size=6).summary()
    last_values = frame["y"].shift(6)
    seasonal_values = frame["y"].shift(6 * period).fillna(last_values)
    assert summary["baselines"]["last value"]["MAE"] == pytest.approx((frame["y"] - last_values).abs().mean())
    assert summary["baseline"]["MAE"] == pytest.approx((frame["y"] - seasonal_values).abs().mean())
    assert summary["baseline_names"] == {"MAE": name}


def test_baselines_wait_for_labels_as_the_model_does():
    frame = generate_panel(150, 45)
    options = {"batch_size": 150, "delay": "9d", "time_column": "day"}
    baselines = prequential(build_mean_model(), frame, target="y", **options).summary()["baselines"]
    last_values = frame["y"].shift(150 * 9)
    seasonal_values = frame["y"].shift(150 * 14).fillna(last_values)
    assert [scores["MAE"] for scores in baselines.values()] == pytest.approx(
        [(frame["y"] - values).abs().mean() for values in (last_values, seasonal_values)]
    )


def test_a_random_walk_is_best_predicted_by_its_last_value():
    frame = generate_panel(5, 60)
    frame["y"] = np.random.default_rng(0).normal(size=(60, 5)).cumsum(axis=0).ravel()
    run = prequential(build_mean_model(), frame, target="y", batch_size=5)
    assert run.summary()["baseline_names"] == {"MAE": "last value"}
    assert run.scores["baseline_cumulative"].iloc[-1] == run.summary()["baseline"]["MAE"]


def test_a_key_of_two_columns_is_used_whole():
    frame = generate_panel(12, 20)
    frame = frame.assign(shop=np.arange(240) % 12 // 3, item=np.arange(240) % 3)
    run = prequential(build_mean_model(entities=["shop", "item"]), frame, target="y", batch_size=12)
    expected = frame["y"].diff(12).abs().mean()
    assert run.summary()["baselines"]["last value"]["MAE"] == pytest.approx(expected)


def test_class_frequencies_use_only_the_labels_that_had_arrived():
    frame = generate_drifting_frame(900)
    frame["y"] = (frame["c"] > 1).astype(int)
    model = build_model(scoring=["LogLoss", "Accuracy"])
    summary = prequential(model, frame, target="y", delay=100).summary()
    known_counts = np.arange(200, 900) // 100 * 100 - 100
    frequencies = (frame["y"].cumsum().to_numpy()[known_counts - 1] + 0.5) / (known_counts + 1)
    assert summary["baseline_names"]["LogLoss"] == "class frequencies"
    expected = {"LogLoss": log_loss(frame["y"][200:], frequencies), "Accuracy": 1 - frame["y"][200:].mean()}
    assert summary["baselines"]["class frequencies"] == pytest.approx(expected)


def test_entities_are_ranked_by_error_relative_to_their_last_value():
    frame = generate_panel(8, 40)
    run = Evaluation()
    steps = iter_prequential(build_mean_model(), frame, target="y", batch_size=8, evaluation=run)
    frame["predicted"] = pd.Series(collect_predictions(steps), dtype=float)
    errors = (frame["y"] - frame["predicted"]).abs().groupby(frame["shop"]).mean()
    scaled_errors = errors / frame["y"].diff(8).abs().groupby(frame["shop"]).mean()
    table = run.entity_errors
    assert table.index.get_level_values("shop").tolist() == scaled_errors.nlargest(8).index.tolist()
    assert table["scaled_error"].tolist() == pytest.approx(scaled_errors.nlargest(8).tolist())

    expected = frame[frame["shop"] == "shop 3"][1:]
    logged = run.predictions.xs("shop 3", level="shop")
    assert logged["time"].tolist() == expected["day"].tolist()
    assert (
        logged[["actual", "predicted"]].to_numpy().tolist()
        == expected[["y", "predicted"]].to_numpy().tolist()
    )


def test_identifying_columns_are_found_before_the_model_is_fitted():
    frame = generate_panel(20, 10).assign(price=1.5)
    y = frame.pop("y").mask(frame.index == 5)
    assert find_identifying_columns(frame, y, build_mean_model()) == ["day", "shop"]
    assert find_identifying_columns(frame[:1], y[:1], build_mean_model(entities=["shop"])) == ["day", "shop"]
