"""Streams with many entities, and their detection."""

import numpy as np
import pandas as pd
import pytest
from tables import make_shop_sales, predict_prequentially, predict_with_delay

from sail_strategies import SAILAutoPipeline


def compute_relative_error(predicted, y):
    return np.abs(predicted / y - 1).mean()


@pytest.mark.parametrize("late", [0, 5])
def test_series_of_any_size_share_one_model(late):
    X, y = make_shop_sales(shops=30, days=90)
    model = SAILAutoPipeline(task="regression", random_state=0)
    predicted = predict_with_delay(model, X, y, 30, 70, late)
    assert (model.entities_, model.time_column_) == (["shop"], "day")
    assert (
        compute_relative_error(predicted, y[2100:]) < 0.09
    )  # The noise is 0.04, and a shop's level errs by 0.3.


def test_composite_integer_key_is_detected():
    X, y = make_shop_sales(shops=24, days=20)
    X["store"], X["department"] = np.divmod(X.pop("shop").str[5:].astype(int), 6)
    assert SAILAutoPipeline(task="regression").train(X, y).entities_ == [("store", "department")]


def test_integer_id_is_detected_without_a_time_column_and_a_quantity_is_not():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"card": rng.integers(0, 220, 950), "amount": rng.integers(0, 220, 950)})
    y = rng.normal(size=220)[X["card"]] + X["amount"] / 100 + rng.normal(0, 0.1, 950)
    assert SAILAutoPipeline().train(X, y).entities_ == ["card"]


def test_hour_column_of_a_single_series_is_not_an_entity():
    times = pd.date_range("2024-01-01", periods=900, freq="h")
    y = np.random.default_rng(0).normal(0, 0.1, (38, 24)).cumsum(0).ravel()[:900] + times.hour % 5
    assert SAILAutoPipeline().train(pd.DataFrame({"time": times, "hour": times.hour}), y).entities_ == []


def test_new_series_starts_from_the_level_of_its_category():
    X, _ = make_shop_sales(shops=30, days=25)
    X["kind"] = np.where(X["shop"].str[5:].astype(int) % 2, "kiosk", "market")
    y = np.where(X["kind"] == "kiosk", 10, 1000) * np.random.default_rng(0).normal(1, 0.05, len(X))
    model = SAILAutoPipeline(entities=["shop"], random_state=0).train(X, y)
    new = X[-2:].assign(shop=["new 1", "new 2"], day=X["day"].max() + pd.Timedelta(days=1))
    market, kiosk = model.predict(new)
    assert 800 < market < 1200 and kiosk < 50


def test_one_huge_series_among_small_ones_is_not_an_outlier():
    X, y = make_shop_sales(shops=1500, days=8)
    is_huge = (X["shop"] == "shop 700").to_numpy()
    y = np.where(is_huge, 1e7, y)
    model = SAILAutoPipeline(entities=["shop"], search_data_size=20_000, random_state=0)
    assert predict_prequentially(model, X, y, 1500)[is_huge[1500:]][-1] == pytest.approx(1e7, rel=0.3)


def test_entity_effect_is_estimated_net_of_the_other_inputs():
    rng = np.random.default_rng(0)
    driver, km = rng.integers(0, 300, 3000), rng.lognormal(1, 0.7, 3000)
    y = km * rng.lognormal(0, 0.2, 300)[driver] * rng.lognormal(0, 0.02, 3000)
    X = pd.DataFrame({"driver": driver.astype(str), "km": km})
    model = SAILAutoPipeline(random_state=0).train(X[:2700], y[:2700])
    assert (
        compute_relative_error(model.predict(X[2700:]), y[2700:]) < 0.1
    )  # Without the driver's effect, 0.16.


@pytest.mark.parametrize("settings", [{"entities": ["shp"]}, {"time_column": "dy"}])
def test_unknown_column_is_rejected_with_a_suggestion(settings):
    with pytest.raises(ValueError, match=r"'(shop|day)'"):
        SAILAutoPipeline(**settings).train(*make_shop_sales(2, 5))
