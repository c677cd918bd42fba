"""`forecast`, and `predict` on future rows, through the public interface."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from sail_strategies import SAILAutoPipeline

EFFORT = 0.05
"""Keeps the training tables small."""


def build_model(horizon=7, **settings):
    return SAILAutoPipeline(horizon=horizon, random_state=0, effort=EFFORT, task="regression", **settings)


def build_rows(series_count, step_count, frequency="D"):
    """Return the rows in time order, and each row's step and series index."""
    times = pd.date_range("2024-01-01", periods=step_count, freq=frequency)
    names = [f"shop {index}" for index in range(series_count)]
    X = pd.MultiIndex.from_product([times, names], names=["day", "shop"]).to_frame(index=False)
    return X, *np.divmod(np.arange(len(X)), series_count)


def build_sales(series_count=12, step_count=77, seed=0):
    random = np.random.default_rng(seed)
    X, step, series = build_rows(series_count, step_count)
    rates = random.uniform(50, 500, series_count)[series] * np.where(X["day"].dt.day_of_week < 5, 1, 1.6)
    return X, random.poisson(rates).astype(float), step


def align_forecast(forecast, rows, column="prediction"):
    return rows[["day", "shop"]].merge(forecast, how="left")[column].to_numpy()


def compute_mae(predicted, actual):
    return np.abs(np.asarray(predicted) - actual).mean()


@pytest.fixture(scope="module")
def promotion_data():
    X, y, step = build_sales()
    X["region"] = np.where(X["shop"].str.endswith(("0", "1", "2")), "north", "south")
    X["promo"] = (np.random.default_rng(1).random(len(X)) < 0.25).astype(int)
    return X, y * (1 + X["promo"].to_numpy()), step


@pytest.fixture(scope="module")
def promotion_model(promotion_data):
    X, y, step = promotion_data
    return build_model().train(X[step < 70], y[step < 70])


def test_forecast_has_keys_times_steps_and_ordered_quantiles(promotion_model):
    forecast = promotion_model.forecast(3, quantiles=[0.1, 0.5, 0.9])
    assert list(forecast) == ["shop", "day", "step", "prediction", "mean", "0.1", "0.5", "0.9"]
    assert len(forecast) == 12 * 3
    assert forecast["day"].tolist()[:3] == pd.date_range("2024-03-11", periods=3).tolist()
    assert forecast["step"].tolist()[:4] == [1, 2, 3, 1]
    assert (forecast["0.1"] < forecast["prediction"]).all()
    assert (forecast["0.5"] == forecast["prediction"]).all()
    assert (forecast["0.9"] > forecast["prediction"]).all()
    assert promotion_model.entities_ == ["shop"]
    assert promotion_model.time_column_ == "day"
    assert sum(member["weight"] for member in promotion_model.members) == pytest.approx(1)


def test_known_inputs_are_used_and_predict_agrees_with_forecast(promotion_model, promotion_data):
    X, y, step = promotion_data
    future = X[step >= 70]
    informed = align_forecast(promotion_model.forecast(X=future[["day", "shop", "promo"]]), future)
    uninformed = align_forecast(promotion_model.forecast(), future)
    assert compute_mae(informed, y[step >= 70]) < 0.5 * compute_mae(uninformed, y[step >= 70])
    np.testing.assert_array_equal(promotion_model.predict(future), informed)
    np.testing.assert_array_equal(promotion_model.predict(future.assign(promo=np.nan)), uninformed)


def test_inputs_without_keys_hold_for_all_series(promotion_model):
    days = pd.DataFrame({"day": pd.date_range("2024-03-11", periods=2), "promo": [0, 1]})
    totals = promotion_model.forecast(2, days).groupby("step")["prediction"].sum()
    assert totals[2] > 1.6 * totals[1]


def test_a_new_series_gets_a_forecast(promotion_model):
    opening = pd.DataFrame({"day": [pd.Timestamp("2024-03-11")], "shop": "new", "promo": 0})
    forecast = promotion_model.forecast(1, opening, quantiles=[0.1, 0.9]).set_index("shop").loc["new"]
    assert 0 < forecast["0.1"] < forecast["prediction"] < forecast["0.9"]


def test_totals_add_means_and_have_narrower_intervals_than_sums(promotion_model, promotion_data):
    X, _, _ = promotion_data
    by_shop = promotion_model.forecast(quantiles=[0.05, 0.95]).merge(X[["shop", "region"]].drop_duplicates())
    sums = by_shop.groupby(["region", "step"])[["mean", "0.05", "0.95"]].sum()
    totals = promotion_model.forecast(quantiles=[0.05, 0.95], group_by=["region"]).set_index(
        ["region", "step"]
    )
    np.testing.assert_allclose(totals["mean"], sums["mean"])
    assert (totals["0.95"] - totals["0.05"] < sums["0.95"] - sums["0.05"]).all()
    assert list(promotion_model.forecast(group_by=[])) == ["day", "step", "prediction", "mean"]


@pytest.mark.parametrize("shared_share", [0.0, 0.8])
def test_intervals_of_totals_allow_for_shared_shocks(shared_share):
    random = np.random.default_rng(0)
    X, step, _ = build_rows(30, 120)
    noise = shared_share**0.5 * random.normal(size=120)[step] + (1 - shared_share) ** 0.5 * random.normal(
        size=len(X)
    )
    total = build_model(3).train(X, 100 + noise).forecast(quantiles=[0.1, 0.9], group_by=[])
    expected_width = 2 * 1.28 * np.sqrt(30 * (1 - shared_share) + 900 * shared_share)
    assert (total["0.9"] - total["0.1"]).mean() == pytest.approx(1.15 * expected_width, rel=0.35)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 10**8}, "gives more than"),
        ({"quantiles": [1.5]}, "quantile"),
        ({"group_by": ["promo"]}, "constant within a series"),
        ({"X": [{"promo": 1}]}, "need the time column 'day'"),
        ({"X": [{"day": "2024-03-11", "shop": "shop 0", "Promo": 1}]}, "'Promo', and lack the input 'promo'"),
        ({"X": [{"day": "2024-03-11", "prmo": 1}]}, "none of the input columns"),
        ({"X": [{"day": "2020-01-01", "promo": 1}]}, "no row for any of the periods"),
        ({"X": [{"day": "2024-03-11", "promo": 1}] * 2}, "one row for each value"),
    ],
)
def test_invalid_requests_are_refused(promotion_model, arguments, message):
    with pytest.raises(ValueError, match=message):
        promotion_model.forecast(**arguments)


def test_tables_that_are_not_series_are_refused_and_change_nothing():
    X, y, _ = build_sales(3, 10)
    model = build_model()
    with pytest.raises(ValueError, match="needs a time column"):
        model.train(X[["shop"]], y)
    with pytest.raises(ValueError, match="one row per series and time"):
        model.train(X[["day"]], y)
    with pytest.raises(ValueError, match="holidays must be a country code"):
        build_model(holidays="Atlantis").train(X, y)
    model.train(X, y)
    with pytest.raises(ValueError, match="one row per series and time"):
        model.train(pd.concat([X, X]), np.tile(y, 2))
    assert model.rows_seen == len(X)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2024-03-30 10:00", periods=24, freq="h", tz="Europe/Berlin"),
        pd.date_range("2024-03-10", periods=24, freq="D", tz="Europe/Berlin"),
        pd.date_range("2024-01-01", periods=24, freq="B"),
        pd.date_range("2020-01-31", periods=24, freq="ME"),
        pd.date_range("1990-01-01", periods=24, freq="YS"),
        pd.Index(range(1, 25)),
        pd.Index(pd.date_range("2020-01-01", periods=24, freq="MS").strftime("%Y%m").astype(int)),
    ],
)
def test_future_times_continue_the_given_ones(times):
    name = "month" if times[0] == 202001 else "time"
    model = build_model(10).train(pd.DataFrame({name: times[:14]}), np.full(14, 2.5))
    forecast = model.forecast()
    assert forecast[name].tolist() == times[14:].tolist()
    np.testing.assert_allclose(forecast["prediction"], 2.5)


@pytest.mark.parametrize("ids", [["7", "26"], [7, 26], ["007", "026"], [10**18 + 1, 10**18 + 2]])
def test_keys_keep_their_type_and_ragged_series_their_own_end(ids):
    days = pd.date_range("2024-01-01", periods=3)
    X = pd.DataFrame({"id": [ids[0]] * 3 + [ids[1]] * 2, "day": [*days, *days[:2]]})
    forecast = build_model(1).train(X.set_index(["id", "day"]), [5.0, 5, 5, 9, 9]).forecast()
    assert forecast["id"].tolist() == ids
    assert forecast["day"].dt.day.tolist() == [4, 3]
    assert forecast["prediction"].tolist() == [5, 9]


@pytest.mark.parametrize("step_count", [1, 2])
def test_very_short_series_are_no_worse_than_their_last_value(step_count):
    random = np.random.default_rng(0)
    X, step, series = build_rows(100, step_count + 1, "MS")
    y = random.uniform(20, 400, 100)[series] * random.normal(1, 0.05, len(X))
    is_past = step < step_count
    forecast = build_model(1).train(X[is_past], y[is_past]).forecast()
    assert compute_mae(align_forecast(forecast, X[~is_past]), y[-100:]) <= 1.05 * compute_mae(
        y[-200:-100], y[-100:]
    )


def test_rows_given_one_at_a_time_find_their_layout():
    X, _, series = build_rows(2, 12, "B")
    model = build_model(1)
    for row, value in zip(X.to_dict("records"), 10.0 + series, strict=True):
        model.learn_one(row, value)
    forecast = model.forecast(4)
    assert forecast["day"].dt.day.tolist() == [17, 18, 19, 22] * 2
    assert forecast["prediction"].tolist() == [10] * 4 + [11] * 4


@pytest.mark.parametrize(("column", "key"), [("series", "17"), ("meter_id", 17), ("code", "north")])
def test_a_single_series_keeps_its_id_column(column, key):
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40), "store_open": 1, column: key})
    forecast = build_model(2).train(X, np.arange(40.0)).forecast()
    assert list(forecast)[:2] == [column, "day"]
    assert forecast[column].tolist() == [key, key]


@pytest.mark.parametrize("step_count", [12, 40])
@pytest.mark.parametrize("shop_count", [1, 3])
@pytest.mark.parametrize("regions", [(1, 2, 3), ("north", "south", "west")])
def test_series_given_one_call_at_a_time_do_not_replace_each_other(regions, shop_count, step_count):
    X, _, series = build_rows(shop_count, step_count)
    model = build_model(1)
    for index, region in enumerate(regions):
        model.train(X.assign(region=region), 100.0 * (index + 1) + series)
    forecast = model.forecast()
    assert forecast["region"].tolist() == np.repeat(regions, shop_count).tolist()
    expected = 100 * np.repeat([1, 2, 3], shop_count) + np.tile(np.arange(shop_count), 3)
    assert forecast["prediction"].tolist() == expected.tolist()


def test_weekly_series_keep_their_own_weekday():
    days = {name: pd.date_range("2024-01-01", periods=22, freq=f"W-{name}") for name in ("MON", "THU", "SAT")}
    X = pd.concat(pd.DataFrame({"series": name, "day": times[:20]}) for name, times in days.items())
    forecast = build_model(2).train(X, np.repeat([1.0, 20, 300], 20)).forecast().set_index("series")
    for value, (name, times) in zip([1, 20, 300], days.items(), strict=True):
        assert forecast.loc[name, "day"].tolist() == times[20:].tolist()
        assert forecast.loc[name, "prediction"].tolist() == [value, value]


def test_a_moved_last_date_does_not_change_the_weekday():
    days = pd.date_range("2024-01-01", periods=22, freq="7D")
    X = pd.DataFrame({"day": [*days[:19], days[19] + pd.Timedelta(days=1)]})
    assert build_model(2).train(X, np.ones(20)).forecast()["day"].tolist() == days[20:].tolist()


def test_an_input_that_changes_in_a_new_series_does_not_join_the_key():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40), "branch": 1, "promo": 0})
    model = build_model(1).train(X, np.full(40, 10.0))
    model.train(X.assign(branch=2, promo=np.arange(40) % 2), np.full(40, 50.0))
    assert model.forecast()[["branch", "prediction"]].to_numpy().tolist() == [[1, 10], [2, 50]]


def test_intermittent_series_given_one_call_at_a_time_do_not_replace_each_other():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40)})
    model = build_model(1)
    for branch in (1, 2):
        model.train(X.assign(branch=branch), np.where(np.arange(40) == 10 * branch, 2.0, 0.0))
    assert model.forecast()["branch"].tolist() == [1, 2]


def test_an_input_that_is_named_like_an_entity_does_not_split_a_series():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40), "sensor": np.arange(40) % 5})
    assert len(build_model(1).train(X, np.arange(40.0)).forecast()) == 1


def test_a_year_is_not_taken_for_the_key_of_monthly_series():
    X = pd.DataFrame({"year": np.repeat([2022, 2023], 12), "month": np.tile(np.arange(1, 13), 2)})
    with pytest.raises(ValueError, match=r"\['year', 'month'\] are parts of a date"):
        build_model().train(X, np.arange(24.0))


@pytest.mark.parametrize("seed", range(3))
def test_irregular_events_are_refused_and_change_nothing(seed):
    seconds = np.random.default_rng(seed).uniform(0, 86400 * 30, 300)
    events = pd.DataFrame({"time": pd.Timestamp("2026-01-01") + pd.to_timedelta(seconds.round(), "s")})
    model = build_model()
    with pytest.raises(ValueError, match="'time' are irregular"):
        model.train(events, np.ones(300))
    model.train(pd.DataFrame({"time": pd.date_range("2025-11-01", "2025-12-31")}), np.ones(61))
    with pytest.raises(ValueError, match="'time' are irregular"):
        model.train(events, np.ones(300))
    assert model.rows_seen == 61


def test_daily_readings_at_varying_times_of_day_are_daily_series():
    X, y, _ = build_sales(2, 40)
    X["day"] += pd.to_timedelta(np.random.default_rng(0).integers(8 * 60, 12 * 60, len(X)), "min")
    forecast = build_model(1, entities=["shop"]).train(X, y).forecast()
    assert forecast["day"].dt.normalize().tolist() == [pd.Timestamp("2024-02-10")] * 2


def test_the_time_column_is_the_evenly_spaced_one():
    X, y, _ = build_sales(2, 40)
    X["delivery"] = X["day"] + pd.to_timedelta(np.random.default_rng(0).integers(1, 900, len(X)), "h")
    assert build_model(1).train(X, y).time_column_ == "day"


def test_a_second_region_that_starts_later_extends_the_key():
    X, step, _ = build_rows(2, 41)
    model = build_model(1).train(X[step < 40].assign(region=1), np.full(80, 10.0))
    last_day = pd.concat([X[step == 40].assign(region=region) for region in (1, 2)])
    forecast = model.train(last_day, [10.0, 10, 50, 50]).forecast()
    assert forecast.groupby("region")["prediction"].agg(list).to_dict() == {1: [10, 10], 2: [50, 50]}


def test_an_input_that_changes_for_the_first_time_does_not_extend_the_key():
    X, y, step = build_sales(3, 45)
    model = build_model(1).train(X[step < 40].assign(promo=0), y[step < 40])
    model.train(X[step >= 38].assign(promo=1), y[step >= 38])
    assert model.entities_ == ["shop"]
    assert len(model.forecast()) == 3


@pytest.mark.parametrize("step_count", [20, 60])
@pytest.mark.parametrize(
    ("name", "old_value", "new_value"),
    [("promo", 0, 1), ("audited", 0, 1), ("unit_price", 10, 12), ("status", "estimate", "final")],
)
@pytest.mark.parametrize("series_count", [1, 3])
def test_a_correction_that_changes_a_constant_column_replaces_its_row(
    series_count, name, old_value, new_value, step_count
):
    X, step, _ = build_rows(series_count, step_count)
    X = (X if series_count > 1 else X[["day"]]).assign(**{name: old_value})
    model = build_model(horizon=1).train(X[step < step_count - 1], 100.0 + step[step < step_count - 1] % 3)
    key = model.entities_
    model.train(X[step == step_count - 2].assign(**{name: new_value}), [90.0] * series_count)
    model.train(X[step == step_count - 1], [100.0] * series_count)
    assert model.entities_ == key
    assert len(model.forecast()) == series_count


def test_a_short_series_with_a_new_name_does_not_overwrite_the_first_series():
    days = pd.DataFrame({"day": pd.date_range("2026-01-01", periods=60)})
    model = build_model(horizon=1).train(days.assign(pump="north"), 100.0 + np.arange(60) % 3)
    model.train(days[-5:].assign(pump="south"), [10.0] * 5)
    predictions = model.forecast().set_index("pump")["prediction"]
    assert predictions.to_dict() == pytest.approx({"north": 101, "south": 10}, abs=3)


@pytest.mark.parametrize("step_count", [20, 60])
@pytest.mark.parametrize("new_step_count", [1, 5])
def test_a_short_series_with_a_new_numeric_id_does_not_overwrite_the_first_series(step_count, new_step_count):
    days = pd.DataFrame({"day": pd.date_range("2026-01-01", periods=step_count)})
    model = build_model(horizon=1).train(days.assign(branch=17), 100.0 + np.arange(step_count) % 3)
    model.train(days[-new_step_count:].assign(branch=42), [10.0] * new_step_count)
    predictions = model.forecast().set_index("branch")["prediction"]
    assert predictions.to_dict() == pytest.approx({17: 101, 42: 10}, abs=3)


def test_sample_weights_decide_between_conflicting_effects():
    X, step, _ = build_rows(8, 71)
    random = np.random.default_rng(0)
    X["promo"] = np.where(step < 70, random.random(len(X)) < 0.3, 1).astype(int)
    effects = random.choice([0, 50], len(X))
    y = 100 + effects * X["promo"] + random.normal(0, 3, len(X))

    def compute_mean_forecast(weights):
        model = build_model(horizon=1).train(X[step < 70], y[step < 70], weights[step < 70])
        return model.forecast(X=X[step == 70])["prediction"].mean()

    assert compute_mean_forecast(np.where(effects == 0, 30, 1)) < 112
    assert compute_mean_forecast(np.where(effects == 50, 30, 1)) > 130


@pytest.mark.parametrize(
    ("start", "step_count", "frequency", "follows_clock"),
    [
        ("2024-03-09", 21 * 24, "h", True),
        ("2024-10-05", 23 * 24, "h", True),
        ("2024-10-13", 14 * 48 + 7, "30min", True),  # It ends within the second pass of the repeated hour.
        ("2024-03-09", 23 * 24, "h", False),
    ],
)
def test_a_daily_pattern_is_kept_across_a_daylight_saving_change(start, step_count, frequency, follows_clock):
    times = pd.date_range(start, periods=step_count + 48, freq=frequency, tz="Europe/Berlin")
    hours = times.hour if follows_clock else times.tz_convert("UTC").hour
    y = np.where((hours >= 8) & (hours < 17), 200, 100) + np.random.default_rng(0).normal(0, 2, len(times))
    X = pd.DataFrame({"time": times})
    model = build_model(horizon=48).train(X[:step_count], y[:step_count])
    forecast = model.forecast()
    assert forecast["time"].tolist() == times[step_count:].tolist()
    assert np.abs(forecast["prediction"] - y[step_count:]).max() < 15
    np.testing.assert_allclose(model.predict(X[step_count:]), forecast["prediction"])


def test_fixed_local_hours_are_continued_after_a_daylight_saving_change():
    times = pd.date_range("2024-03-10", periods=104, freq="6h").tz_localize("Europe/Berlin")
    model = build_model(horizon=4).train(pd.DataFrame({"time": times[:100]}), np.arange(100.0) % 4)
    assert model.forecast()["time"].tolist() == times[100:].tolist()


def test_a_season_is_found_in_period_numbers():
    y = np.tile([10.0, 30, 20, 50, 15], 13) + np.random.default_rng(0).normal(0, 0.5, 65)
    model = build_model(5, time_column="n").train(pd.DataFrame({"n": range(60)}), y[:60])
    assert compute_mae(model.forecast()["prediction"], y[60:]) < 1.5


@pytest.mark.parametrize("horizon", [None, 12])
def test_predict_keeps_a_yearly_season_with_or_without_a_horizon(horizon):
    X = pd.DataFrame({"month": pd.date_range("2015-01-01", periods=108, freq="MS")})
    profile = [0.7, 0.7, 0.9, 1, 1.1, 1, 0.8, 0.6, 1, 1.2, 1.4, 1.9]
    y = 200 * np.tile(profile, 9) * np.random.default_rng(0).normal(1, 0.04, 108)
    model = build_model(horizon).train(X[:96], y[:96])
    predicted = model.predict(X[96:])
    assert compute_mae(predicted, y[96:]) < compute_mae(y[84:96], y[96:])
    np.testing.assert_array_equal(model.forecast(12)["prediction"], predicted)


def test_a_slightly_longer_call_does_not_refit_the_forecaster():
    X, y, step = build_sales(series_count=4, step_count=100)
    model = build_model(None).train(X[step < 80], y[step < 80])
    next_rows = X[(step >= 80) & (step < 90)]
    predicted = model.predict(next_rows)
    longer_rows = X[(step >= 80) & (step < 91)]
    assert compute_mae(model.predict(longer_rows), y[longer_rows.index]) < 0.15 * y.mean()
    np.testing.assert_array_equal(model.predict(next_rows), predicted)


def test_a_short_single_series_is_left_to_the_statistical_members():
    X = pd.DataFrame({"quarter": pd.date_range("2010-01-01", periods=40, freq="QS")})
    weights = []
    for seed in range(5):
        changes = np.random.default_rng(seed).normal(1, 3, 40)
        model = build_model(8).train(X, 200 + changes.cumsum() + np.tile([10, -5, 0, 20], 10))
        weights.append(sum(member["weight"] for member in model.members if "booster" in member["name"]))
    assert max(weights) < 0.2


def test_small_and_large_series_keep_their_trends():
    X, step, series = build_rows(6, 100)
    sizes = 10.0**series
    y = sizes * (1 + 0.01 * step) * np.random.default_rng(0).normal(1, 0.01, len(X))
    predicted = build_model(None).train(X[step < 80], y[step < 80]).predict(X[step >= 80])
    relative_errors = pd.Series(np.abs(predicted / y[step >= 80] - 1)).groupby(series[step >= 80]).mean()
    assert relative_errors.max() < 0.02


def test_intervals_widen_with_the_step_and_every_served_step_is_scored():
    random = np.random.default_rng(0)
    X, step, _ = build_rows(60, 100)
    y = 300 + random.normal(0, 3, (100, 60)).cumsum(axis=0).ravel()
    model = build_model(9).train(X[step < 73], y[step < 73])
    for origin in range(73, 100, 3):
        forecast = model.forecast(quantiles=[0.1, 0.9])
        is_new = (step >= origin) & (step < origin + 3)
        model.train(X[is_new], y[is_new])
    widths = (forecast["0.9"] - forecast["0.1"]).groupby(forecast["step"]).mean()
    assert 2.2 < widths[9] / widths[1] < 4
    metrics = model.step_metrics
    assert metrics["rows"].tolist() == [60 * 9] * 3 + [60 * 8] * 3 + [60 * 7] * 3
    assert metrics["coverage"].between(0.73, 0.9).all()
    assert metrics["MAE"].iloc[-1] > 2 * metrics["MAE"].iloc[0]


def test_intermittent_demand_has_a_mean_that_sums_and_bounds_at_zero():
    random = np.random.default_rng(0)
    X, _, series = build_rows(40, 100)
    rates = random.uniform(0.1, 0.35, 40)
    y = (random.random(len(X)) < rates[series]) * random.uniform(2, 6, len(X))
    forecast = build_model(14).train(X, y).forecast(quantiles=[0.1, 0.95])
    assert forecast["mean"].sum() == pytest.approx(14 * 4 * rates.sum(), rel=0.12)
    assert (forecast["0.1"] == 0).all()
    assert (forecast["0.95"] > 0).mean() > 0.95
    assert (forecast["prediction"] == 0).mean() > 0.9


def test_the_prediction_suits_the_metric():
    X, y, _ = build_sales(3, 21)
    forecast = build_model(scoring="RMSE").train(X, y).forecast()
    assert forecast["prediction"].equals(forecast["mean"])


@pytest.mark.parametrize(
    ("change", "event"),
    [
        (lambda y, step: np.where(step < 50, 5, y), "series_restart"),
        (lambda y, step: y * np.where(step >= 50, 1000, 1), "series_restart"),
        (lambda y, step: y * np.where(step >= 50, 0.001, 1), "series_restart"),
        (lambda y, step: np.where(step == 50, -999999, y), "series_outlier"),
    ],
)
def test_a_changed_level_or_a_sentinel_is_overcome_in_two_seasons(change, event):
    X, y, step = build_sales(8, 72)
    y = change(y, step)
    model = build_model().train(X[step < 48], y[step < 48])
    is_new = (step >= 48) & (step < 65)
    predicted = model.train(X[is_new], y[is_new]).predict(X[step >= 65])
    assert compute_mae(predicted, y[-56:]) < 1.15 * compute_mae(y[-112:-56], y[-56:])
    assert model.event_counts[event] == 1


@pytest.mark.parametrize(("horizon", "seed"), [(None, 0), (7, 0), (7, 2)])
def test_a_level_shift_is_overcome_in_two_seasons(horizon, seed):
    X, step, series = build_rows(8, 98)
    y = (series + 1) * (np.where(step < 56, 10, 60) + np.random.default_rng(seed).normal(size=len(X)))
    model = build_model(horizon).train(X[step < 56], y[step < 56])
    errors = []
    for first_step in range(56, 98, 7):
        is_new = (step >= first_step) & (step < first_step + 7)
        errors.append(compute_mae(model.predict(X[is_new]), y[is_new]))
        model.train(X[is_new], y[is_new])
    medians = np.median(y.reshape(14, 7, 8), axis=1, keepdims=True)
    assert np.mean(errors[2:]) < 1.15 * compute_mae(medians[9:-1], y.reshape(14, 7, 8)[10:])


@pytest.mark.parametrize("year", [1962, 2062])
def test_a_mistyped_year_is_set_aside(year):
    X, y, _ = build_sales(3, 30)
    X.loc[40, "day"] = X.loc[40, "day"].replace(year=year)
    model = build_model().train(X, y)
    assert model.forecast()["day"].max() == pd.Timestamp("2024-02-06")
    assert model.event_counts["time_outlier"] == 1


def test_a_series_resumes_after_a_long_pause():
    days = pd.date_range("2024-01-01", periods=200)
    model = build_model(1).train(pd.DataFrame({"day": days[:40]}), np.full(40, 3.0))
    for day in days[-3:]:
        model.train(pd.DataFrame({"day": [day]}), [3.0])
    assert model.forecast()["day"].tolist() == [days[-1] + pd.Timedelta(days=1)]


def test_holidays_are_learned():
    days = pd.date_range("2022-01-01", "2024-07-05")
    closed_days = pd.to_datetime(list(pytest.importorskip("holidays").US(years=range(2022, 2025))))
    y = np.where(days.isin(closed_days), 20, 100) + np.random.default_rng(0).normal(size=len(days))
    model = SAILAutoPipeline(horizon=3, holidays="US", random_state=0, search_data_size=5000)
    forecast = model.train(pd.DataFrame({"day": days[:-3]}), y[:-3]).forecast()
    np.testing.assert_allclose(forecast["prediction"], [100, 20, 100], atol=15)


def test_corrected_labels_reach_the_forecast():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=2)})
    model = build_model(1).train(X[:1], [5.0])
    model.observe(X[1:], ids=["a"])
    model.label(["a"], [50.0])
    model.label_each(["a"], [5.0])
    assert model.forecast()["prediction"].tolist() == [5]


@pytest.mark.parametrize("strategy", ["DetectAndBlend", "DetectAndRetrain"])
def test_a_users_regressor_is_tuned_on_the_lag_features(strategy):
    X, y, step = build_sales()
    grid = {"alpha": [1.0, 1e12]}
    model = build_model(
        pipeline=Ridge(), pipeline_params_grid=grid, pipeline_strategy=strategy, search_data_size=500
    )
    predicted = model.train(X[step < 70], y[step < 70]).predict(X[step >= 70])
    assert model.best_params == {"alpha": 1.0}
    assert [member["name"] for member in model.members] == ["Ridge"]
    assert compute_mae(predicted, y[-84:]) < compute_mae(y[-168:-84], y[-84:])


def test_a_panel_smaller_than_search_data_size_responds_to_drift():
    X, step, series = build_rows(8, 63)
    y = (series + 1) * (np.where(step < 56, 10, 60) + np.random.default_rng(2).normal(size=len(X)))
    model = build_model().train(X[step < 49], y[step < 49])
    for is_new in [(step >= 49) & (step < 56), step >= 56]:
        model.train(X[is_new], y[is_new])
    assert [event.kind for event in model.events][-2:] == ["drift", "refresh"]


def test_drift_restarts_the_members():
    X, y, step = build_sales(20, 90)
    y = y * np.where((step >= 76) & (X["day"].dt.day_of_week < 2), 3, 1)
    model = build_model().train(X[step < 62], y[step < 62])
    for first_step in range(62, 90, 7):
        assert ("drift" in model.event_counts) == (first_step > 76)
        is_new = (step >= first_step) & (step < first_step + 7)
        model.train(X[is_new], y[is_new])
    assert model.event_counts.keys() >= {"search", "refresh"}
    assert "fit_failed" not in model.event_counts


@pytest.mark.parametrize("horizon", [None, 7])
def test_a_saved_model_continues_exactly(horizon):
    X, y, step = build_sales(4, 60)
    model = build_model(horizon).train(X[step < 50], y[step < 50])
    model.forecast(7)
    file = io.BytesIO()
    model.save_model(file)
    file.seek(0)
    forecasts = [
        copy.train(X[step >= 50], y[step >= 50]).forecast(7, quantiles=[0.9])
        for copy in (model, SAILAutoPipeline.load_model(file))
    ]
    pd.testing.assert_frame_equal(*forecasts)
