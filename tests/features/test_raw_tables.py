"""The built-in models accept raw tables."""

import numpy as np
import pandas as pd
import pytest
from tables import make_mixed_table, predict_prequentially

from sail_strategies import SAILAutoPipeline

pytestmark = pytest.mark.filterwarnings("error")


def compute_final_error(X, y, batch=100, **settings):
    model = SAILAutoPipeline(task="regression", random_state=0, search_data_size=500, **settings)
    error = np.abs(predict_prequentially(model, X, y, batch) - y[batch:])[-400:].mean()
    assert not {"fit_failed", "search_failed"} & set(model.event_counts)
    return error


@pytest.mark.parametrize("strategy", ["DetectAndBlend", "DetectAndRetrain", "PrequentialTraining"])
def test_every_column_type_is_used(strategy):
    assert compute_final_error(*make_mixed_table(1200), pipeline_strategy=strategy) < 0.4


@pytest.mark.parametrize(("unit", "origin"), [(1e-30, 0), (1e60, 0), (1, 1e12)])
def test_error_is_invariant_to_unit_and_offset(unit, origin):
    X, y = make_mixed_table(1000)
    X["level"] = X["level"] * unit + origin
    assert compute_final_error(X, y * unit + origin) < 0.25 * unit


def test_missing_values_infinities_outliers_and_new_categories_do_little_harm():
    X, y = make_mixed_table(1500)
    X.loc[[0, 130, 250, 370, 490], "level"] = np.nan, np.inf, -np.inf, 1e308, -1e40
    X.loc[::50, "time"] = None
    X["id"] = [f"customer {number}" for number in range(len(X))]
    X["empty"] = np.nan
    X.loc[700:, "colour"] = X["colour"][700:].replace("red", "crimson")
    y[600] = 1e12
    assert compute_final_error(X, y) < 0.35


@pytest.mark.parametrize("strategy", ["DetectAndBlend", "DetectAndRetrain"])
def test_the_order_of_named_columns_changes_nothing(strategy):
    X, y = make_mixed_table(500)
    X["size"], X["due"] = np.where(y > 0, "large", "small"), X["time"].to_numpy()[::-1]
    first, second = (
        predict_prequentially(
            SAILAutoPipeline(pipeline_strategy=strategy, search_data_size=300, random_state=0), table, y
        )
        for table in (X, X[X.columns[::-1]])
    )
    np.testing.assert_array_equal(first, second)


def test_seasons_use_the_increasing_timestamp_column():
    times = pd.date_range("2024-01-01", periods=900, freq="h")
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"due": rng.permutation(times), "paid": rng.permutation(times), "time": times})
    assert compute_final_error(X, rng.normal(size=24)[times.hour]) < 0.05


def test_a_few_useful_columns_among_many_are_found():
    X = np.random.default_rng(0).normal(size=(900, 120))
    assert compute_final_error(X, X[:, 50] + np.abs(X[:, 100])) < 0.25


def test_a_missing_value_can_be_the_signal():
    X = np.random.default_rng(0).normal(size=(800, 2))
    y = X[:, 1] > 0
    X[:, 1] = 0
    X[y, 0] = np.nan
    assert (predict_prequentially(SAILAutoPipeline(random_state=0), X, y) == y[100:])[-300:].mean() > 0.98


def test_trend_is_extrapolated():
    X = np.random.default_rng(0).normal(size=(1500, 2))
    X[:, 0] = np.arange(1500)
    assert compute_final_error(X, 0.1 * X[:, 0] + X[:, 1]) < 0.3


def test_constant_target_is_predicted():
    assert compute_final_error(make_mixed_table(700)[0], np.full(700, 2.5)) < 1e-6


def test_recent_labels_are_used_row_by_row():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = rng.normal(0, 0.1, 1000).cumsum() + X[:, 0]
    assert compute_final_error(X, y, batch=1) < 0.13


def test_a_target_that_is_mostly_zero_is_predicted_near_zero():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 3)), rng.exponential(size=1500) * (rng.random(1500) < 0.2)
    assert compute_final_error(X, y) < 1.05 * y[-400:].mean()  # The mean would err 1.6 times as much.


def test_an_order_in_the_labels_is_used_row_by_row():
    X, y = np.random.default_rng(0).normal(size=(600, 2)), np.arange(600) // 3 * 5 % 12
    model = SAILAutoPipeline(task="classification", random_state=0)
    assert (predict_prequentially(model, X, y, batch=1) == y[1:])[-200:].all()


def test_many_classes_that_appear_over_time_are_learned():
    rng = np.random.default_rng(0)
    y = rng.integers(0, np.linspace(2, 50, 2000).astype(int))
    X = rng.normal(size=(50, 6))[y] + rng.normal(0, 0.1, (2000, 6))
    model = SAILAutoPipeline(task="classification", random_state=0)
    assert (predict_prequentially(model, X, y) == y[100:])[-500:].mean() > 0.93
    assert "fit_failed" not in model.event_counts
