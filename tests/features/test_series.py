"""The features of time series: their values, their robustness and their independence of batching."""

import numpy as np
import pandas as pd
import pytest
from tables import (
    create_feature_pipeline,
    make_labelled_rows,
    make_mixed_table,
    make_shop_sales,
    stream_features,
)

from sail_strategies.features import names

pytestmark = pytest.mark.filterwarnings("error")

SHOP_COUNT = 6


def compute_daily_features(X, y, profiled_days=20):
    rows = make_labelled_rows(X, y)
    pipeline, _ = create_feature_pipeline(rows[: profiled_days * SHOP_COUNT])
    return stream_features(pipeline, pipeline.attach_feature_schema(rows), SHOP_COUNT)


def test_lags_and_naive_forecasts_equal_those_of_pandas():
    X, y = make_shop_sales(SHOP_COUNT, 40)
    rows = compute_daily_features(X, y)
    by_shop = pd.Series(y).groupby(X["shop"])
    median = by_shop.transform(lambda sales: sales.shift().rolling(7, min_periods=1).median())
    scale = by_shop.transform(lambda sales: sales.diff().abs().shift().rolling(15).median())
    lag = rows.feature("series: scaled value 7 days ago") * rows.feature(names.SCALE) + rows.feature(
        names.LEVEL
    )
    for actual, expected in [
        (rows.feature(names.LAST_VALUE), by_shop.shift()),
        (rows.feature(names.NAIVE_LAST_VALUE), by_shop.shift()),
        (rows.feature(names.RECENT_MEDIAN), median),
        (rows.feature(names.SEASONAL_NAIVE), by_shop.shift(7)),
        (lag, by_shop.shift(7)),
        (rows.feature(names.ERROR_SCALE)[-60:], scale[-60:]),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize(("frequency", "season"), [("15min", 96), ("h", 24), ("D", 7), ("W", 52), ("MS", 12)])
def test_seasonal_naive_exists_at_any_horizon(frequency, season):
    X = pd.DataFrame({"time": pd.date_range("2015-01-01", periods=5 * season, freq=frequency)})
    y = np.random.default_rng(0).normal(size=len(X))
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X, y))
    pipeline.replay(rows[: 2 * season])
    future = rows[2 * season :]
    future.features = pipeline.compute_features(future)
    np.testing.assert_allclose(
        future.feature(names.SEASONAL_NAIVE), np.tile(y[season : 2 * season], 3), rtol=1e-5
    )


@pytest.mark.parametrize("make_table", [lambda: make_shop_sales(2, 60), lambda: make_mixed_table(120)])
@pytest.mark.parametrize("entities", ["auto", "given"])
def test_state_does_not_depend_on_batching(make_table, entities):
    X, y = make_table()
    all_rows = make_labelled_rows(X, y)
    tables = []
    for batch_size in (1, 4, 118):
        pipeline, rows = create_feature_pipeline(all_rows, "auto" if entities == "auto" else X.columns[1])
        stream_features(pipeline, rows[:118], batch_size)
        is_visible = [bool(feature.views) for feature in rows.schema.features]
        tables.append(pipeline.compute_features(rows[118:])[:, is_visible])
    np.testing.assert_allclose(tables[1], tables[0], rtol=1e-5)
    np.testing.assert_allclose(tables[2], tables[0], rtol=1e-5)


CHANGES = {
    "constant before": lambda y, day: np.where(day < 50, 5.0, y),
    "zero before": lambda y, day: np.where(day < 50, 0.0, y),
    "smaller unit before": lambda y, day: np.where(day < 50, y / 1000, y),
    "larger unit before": lambda y, day: np.where(day < 50, y * 1000, y),
    "lower level before": lambda y, day: np.where(day < 50, y - 1e5, y),
    "sentinel day": lambda y, day: np.where(day == 49, -999_999.0, y),
    "sentinel week": lambda y, day: np.where((day >= 43) & (day < 50), -1e9, y),
}


@pytest.mark.parametrize("change", CHANGES)
def test_level_and_scale_recover_within_ten_days(change):
    X, y = make_shop_sales(SHOP_COUNT, 61)
    clean = compute_daily_features(X, y)[-SHOP_COUNT:]
    changed = compute_daily_features(X, CHANGES[change](y, np.arange(len(y)) // SHOP_COUNT))[-SHOP_COUNT:]
    scales = clean.feature(names.SCALE)
    assert (np.abs(changed.feature(names.LEVEL) - clean.feature(names.LEVEL)) < scales).all()
    assert (np.abs(np.log(changed.feature(names.SCALE) / scales)) < np.log(2.5)).all()


def test_sentinel_day_leaves_every_feature_in_its_usual_range():
    X, y = make_shop_sales(SHOP_COUNT, 70)
    clean = compute_daily_features(X, y)
    changed = compute_daily_features(X, np.where(X["day"] == X["day"][300], -1e12, y))
    is_visible = [bool(feature.views) for feature in clean.schema.features]
    limits = 5 * np.nan_to_num(np.abs(clean.features[60:, is_visible])).max(axis=0)
    assert (np.nan_to_num(np.abs(changed.features[-60:, is_visible])) <= limits).all()


def test_scale_of_a_small_smooth_series_ignores_the_other_series():
    X, y = make_shop_sales(SHOP_COUNT, 60)
    is_small = (X["shop"] == "shop 0").to_numpy()
    y = np.where(is_small, 17 + np.random.default_rng(1).normal(0, 0.3, len(y)), 1e4 * y)
    assert 0.2 < compute_daily_features(X, y).feature(names.SCALE)[is_small][-1] < 0.5


def test_intermittent_series_is_not_restarted_by_its_spikes():
    X, _ = make_shop_sales(SHOP_COUNT, 200)
    y = 20.0 * (np.random.default_rng(0).random(len(X)) < 0.05)
    assert compute_daily_features(X, y).feature(names.LEVEL)[60:].max() < 8


@pytest.mark.parametrize(("shops", "days"), [(100, 1), (100, 2), (3, 1), (4, 3), (5, 6)])
def test_short_series_are_recognised(shops, days):
    X, y = make_shop_sales(shops, days + 1)
    rows = make_labelled_rows(X, y)
    pipeline, _ = create_feature_pipeline(rows[:-shops])
    pipeline.replay(rows[:-shops])
    future = pipeline.attach_feature_schema(rows[-shops:])
    future.features = pipeline.compute_features(future)
    assert pipeline.series_key == ("shop",)
    np.testing.assert_allclose(future.feature(names.LAST_VALUE), y[-2 * shops : -shops], rtol=1e-6)


def test_corrected_label_reaches_the_series_features():
    X, y = make_shop_sales(SHOP_COUNT, 31)
    pipelines = []
    for factor in (1.0, 1.5):
        labels = np.where(np.arange(len(y)) // SHOP_COUNT == 23, factor * y, y)
        pipeline, rows = create_feature_pipeline(make_labelled_rows(X, labels))
        stream_features(pipeline, rows[:-SHOP_COUNT], SHOP_COUNT)
        pipelines.append(pipeline)
    corrected = slice(23 * SHOP_COUNT, 24 * SHOP_COUNT)
    pipelines[0].correct_targets(rows[corrected], y[corrected])
    future = rows[-SHOP_COUNT:]
    for name in (names.LEVEL, names.SEASONAL_NAIVE):
        index = rows.schema.feature_indices[name]
        actual, expected = (pipeline.compute_features(future)[:, index] for pipeline in pipelines)
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_registry_lists_each_series_with_its_static_columns_and_last_times():
    X, y = make_shop_sales(SHOP_COUNT, 20)
    X["region"] = np.where(X["shop"] < "shop 2", "north", "south")
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X, y))
    pipeline.replay(rows[:-SHOP_COUNT])
    pipeline.update_inputs(rows[-SHOP_COUNT:])
    series = pipeline.list_series()
    listed = pd.DataFrame(series.columns).sort_values("shop", ignore_index=True)
    assert listed.to_dict("list") == X[["shop", "region"]][:SHOP_COUNT].to_dict("list")
    assert set(pd.to_datetime(series.last_times, unit="s")) == {pd.Timestamp("2024-01-20")}
    assert set(pd.to_datetime(series.last_label_times, unit="s")) == {pd.Timestamp("2024-01-19")}
    assert set(series.row_counts) == {20}
