"""Series whose frequency or key does not show in the first rows, or in shared times."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from sail_strategies import SAILAutoPipeline

HOUR = pd.Timedelta(hours=1)


def build_readings(sensor_count, hour_count, jitter_seconds=0, offset_minutes=0):
    """Return hourly rows, their targets, and each row's hour index."""
    random = np.random.default_rng(0)
    hours, sensors = np.divmod(np.arange(sensor_count * hour_count), sensor_count)
    seconds = 3600 * hours + 60 * offset_minutes * sensors
    seconds += random.integers(-jitter_seconds, jitter_seconds + 1, len(hours))
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, "s")
    X = pd.DataFrame({"time": times, "sensor": [f"s{index}" for index in sensors]})
    return X, random.normal(20 + sensors), hours


def build_model(**settings):
    return SAILAutoPipeline(Ridge(), horizon=2, effort=0.05, random_state=0, **settings)


def assert_hourly_forecast(model, sensor_count):
    forecast = model.forecast()
    assert forecast.groupby("sensor")["time"].diff().dropna().tolist() == [HOUR] * sensor_count


def test_hourly_rows_may_follow_a_first_call_with_one_time():
    X, y, hours = build_readings(3, 20)
    model = build_model(entities=["sensor"]).train(X[hours == 0], y[hours == 0])
    assert_hourly_forecast(model.train(X[hours > 0], y[hours > 0]), 3)


def test_one_jittered_reading_of_many_sensors_does_not_settle_the_frequency():
    X, y, hours = build_readings(40, 4, jitter_seconds=200)
    model = build_model(entities=["sensor"])
    for hour in range(4):
        model.train(X[hours == hour], y[hours == hour])
    assert_hourly_forecast(model, 40)


@pytest.mark.parametrize(("jitter_seconds", "offset_minutes"), [(200, 0), (0, 17), (0, 20)])
def test_sensors_that_share_no_times_are_separate_series(jitter_seconds, offset_minutes):
    X, y, _ = build_readings(3, 20, jitter_seconds, offset_minutes)
    assert_hourly_forecast(build_model().train(X, y), 3)


def test_a_sensor_that_is_replaced_does_not_split_the_series():
    X, y, hours = build_readings(1, 40)
    X["sensor"] = np.where(hours < 20, "old", "new")
    assert len(build_model().train(X, y).forecast()) == 2


def test_a_new_series_beside_one_other_gets_an_interval():
    X, y, _ = build_readings(1, 40)
    new_row = pd.DataFrame({"time": [X["time"].max() + HOUR], "sensor": "new"})
    [[lower, upper]] = np.asarray(build_model().train(X, y).predict_interval(new_row, 0.9))
    assert lower < 19 < 21 < upper
