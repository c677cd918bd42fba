"""Histories in any row order, and mistyped times."""

import numpy as np
import pandas as pd
import pytest
from tables import create_feature_pipeline, make_labelled_rows, make_shop_sales, stream_features

from sail_strategies import SAILAutoPipeline
from sail_strategies.features import names

ORDERS = {
    "by series": lambda X: X.sort_values("shop", kind="stable").index,
    "newest first": lambda X: X.index[::-1],
    "by series, newest first": lambda X: X[::-1].sort_values("shop", kind="stable").index,
    "shuffled": lambda X: np.random.default_rng(0).permutation(X.index),
}


@pytest.mark.parametrize(("time_name", "is_integer"), [("day", False), ("when", False), ("week", True)])
@pytest.mark.parametrize(("shops", "days"), [(8, 30), (60, 2), (1, 70)])
def test_history_in_any_order_gives_the_features_of_time_order(time_name, is_integer, shops, days):
    X, y = make_shop_sales(shops, days)
    X[time_name] = X.pop("day").dt.day_of_year if is_integer else X.pop("day")
    X["opened"] = pd.Timestamp("2001-01-01") + pd.to_timedelta(X["shop"].str[5:].astype(int) ** 3 % 997, "D")
    all_rows = make_labelled_rows(X, y)

    def compute_last_values(history):
        pipeline, history = create_feature_pipeline(history)
        assert pipeline.time_column == time_name
        assert pipeline.entities == ((("shop",),) if shops > 1 else ())
        return pipeline.replay(history).feature(names.NAIVE_LAST_VALUE)

    expected = compute_last_values(all_rows)
    for order, sort_rows in ORDERS.items():
        indices = np.array(sort_rows(X))
        np.testing.assert_array_equal(compute_last_values(all_rows[indices]), expected[indices], order)


def test_integer_period_without_a_telling_name_is_found_from_the_target():
    X, _ = make_shop_sales(10, 40)
    y = np.random.default_rng(0).normal(size=(40, 10)).cumsum(axis=0).ravel()
    X["p"] = X.pop("day").dt.day_of_year
    pipeline, _ = create_feature_pipeline(make_labelled_rows(X, y)[np.array(ORDERS["shuffled"](X))])
    assert (pipeline.time_column, pipeline.entities) == ("p", (("shop",),))


@pytest.mark.parametrize("first_days", [1, 20])
def test_later_history_is_learned_in_time_order(first_days):
    X, y = make_shop_sales(8, 57)
    predictions = []
    for order in (lambda X: X.index, ORDERS["by series"], ORDERS["newest first"]):
        model = SAILAutoPipeline(task="regression", effort=0.3, random_state=0)
        model.train(X[: 8 * first_days], y[: 8 * first_days])
        indices = order(X[8 * first_days : 400])
        model.train(X.loc[indices], y[indices])
        assert (model.entities_, model.time_column_) == (["shop"], "day")
        predictions.append(model.predict(X[400:]))
    np.testing.assert_array_equal(predictions[1], predictions[0])
    np.testing.assert_array_equal(predictions[2], predictions[0])


@pytest.mark.parametrize("row_count", [30, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_stream_is_not_sorted_by_a_birth_date_or_a_calendar_field(row_count, seed):
    rng = np.random.default_rng(seed)
    births = pd.Timestamp("1990-01-01") + pd.to_timedelta(rng.integers(0, 2000, row_count), "D")
    X = pd.DataFrame({"born": births, "customer": rng.integers(0, 300, row_count).astype(str)})
    X["day"], X["hour"] = np.divmod(np.arange(row_count), 24)
    X["month"] = rng.integers(1, 13, row_count)
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X, births.year + rng.normal(size=row_count)))
    assert pipeline.find_time_order(rows) is None


@pytest.mark.parametrize("batch_size", [1, 6, 300])
@pytest.mark.parametrize("index", [120, 125])
@pytest.mark.parametrize("time", ["2062-01-06", "2024-03-06"])
def test_mistyped_time_is_reported_and_leaves_later_distances_unchanged(batch_size, index, time):
    X = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=306, freq="h")})
    X.loc[index, "time"] = pd.Timestamp(time)
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X, np.sin(np.arange(306))))
    stream_features(pipeline, rows[:300], batch_size)
    future = rows[300:]
    future.features = pipeline.compute_features(future)
    assert future.feature(names.DISTANCE).tolist() == [3600 * step for step in range(1, 7)]
    details = {"rows": 1, "total": 1, "column": "time", "time": f"{time}T00:00:00"}
    assert pipeline.pop_events() == [("time_outlier", details)]


@pytest.mark.parametrize("order", ["by series", "shuffled"])
@pytest.mark.parametrize("time", ["2062-01-06", "1970-01-01"])
def test_mistyped_time_in_a_history_is_an_event(order, time):
    X, y = make_shop_sales(5, 30)
    X.loc[62, "day"] = pd.Timestamp(time)
    indices = ORDERS[order](X)
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X.loc[indices], y[indices]))
    pipeline.replay(rows[pipeline.find_time_order(rows)])
    assert pipeline.last_time == pd.Timestamp("2024-01-30").timestamp()
    assert pipeline.list_series().last_label_times.max() == pipeline.last_time
    assert [event.kind for event in pipeline.pop_events()] == ["time_outlier"]


def test_real_gap_in_time_is_no_outlier():
    times = pd.date_range("2024-01-01", periods=200, freq="h") + pd.to_timedelta(
        np.arange(200) // 101 * 90, "D"
    )
    pipeline, rows = create_feature_pipeline(
        make_labelled_rows(pd.DataFrame({"time": times}), np.sin(np.arange(200)))
    )
    stream_features(pipeline, rows, 4)
    assert pipeline.last_time == times[-1].timestamp()
    assert not pipeline.pop_events()
