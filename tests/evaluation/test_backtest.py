import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from evaluation.support import generate_panel

from sail_strategies import SAILAutoPipeline
from sail_strategies.evaluation import backtest

PANEL = generate_panel(shop_count=4, step_count=50)
MODEL = SAILAutoPipeline(effort=0.05, random_state=0)


@pytest.fixture(scope="module")
def result():
    return backtest(MODEL, PANEL, target="y", horizon=10, windows=2)


def test_the_first_window_is_the_forecast_from_the_rows_before_it(result):
    model = SAILAutoPipeline(effort=0.05, random_state=0, horizon=10, entities=["shop"], time_column="day")
    expected = model.train(PANEL[["day", "shop"]][:120], PANEL["y"][:120]).forecast(quantiles=[0.1, 0.9])
    expected = expected.merge(PANEL).sort_values(["day", "shop"])
    first_window = result.forecasts.query("window == 1")
    assert first_window["time"].tolist() == expected["day"].tolist()
    assert first_window[["step", "actual", "prediction", "lower", "upper"]].to_numpy() == pytest.approx(
        expected[["step", "y", "prediction", "0.1", "0.9"]].to_numpy()
    )
    assert not MODEL.is_fitted


def test_scores_match_their_definitions(result):
    actual = PANEL["y"].to_numpy().reshape(50, 4)
    scales = np.repeat(
        [np.abs(actual[7:end] - actual[: end - 7]).mean(axis=0) for end in (30, 40)], 10, axis=0
    )
    seasonal_naive = np.vstack([actual[end - 7 + np.arange(10) % 7] for end in (30, 40)])
    predicted, lower, upper = (
        result.forecasts[name].to_numpy().reshape(20, 4) for name in ("prediction", "lower", "upper")
    )
    actual = actual[30:]
    errors = np.abs(actual - predicted)
    baseline_errors = np.abs(actual - seasonal_naive)
    summary = json.loads(json.dumps(result.summary()))
    assert summary["metrics"] == pytest.approx(
        {
            "MASE": (errors / scales).mean(),
            "WAPE": errors.sum() / actual.sum(),
            "coverage": ((lower <= actual) & (actual <= upper)).mean(),
        }
    )
    assert summary["baseline"] == pytest.approx(
        {"MASE": (baseline_errors / scales).mean(), "WAPE": baseline_errors.sum() / actual.sum()}
    )
    assert result.by_step["MASE"].tolist() == pytest.approx(
        (errors / scales).reshape(2, 10, 4).mean(axis=(0, 2))
    )
    assert result.by_series["MASE"].tolist() == pytest.approx(sorted((errors / scales).mean(axis=0))[::-1])
    assert result.by_series.index[0] == (f"shop {(errors / scales).mean(axis=0).argmax()}",)


@pytest.mark.parametrize(
    "data",
    [
        pl.from_pandas(PANEL.sort_values(["shop", "day"])),
        PANEL.astype({"day": str}),
        PANEL.set_index(["day", "shop"]),
        PANEL.assign(day=PANEL["day"].dt.tz_localize("Asia/Tokyo"), shop=np.arange(200) % 4 + 10**18),
    ],
    ids=["polars by shop", "text dates", "index levels", "time zone and long ids"],
)
def test_every_form_of_the_table_gives_the_same_baseline(data, result):
    summary = backtest(MODEL, data, target="y", horizon=10, windows=2).summary()
    assert (summary["rows"], summary["series"]) == (80, 4)
    assert summary["baseline"] == pytest.approx(result.summary()["baseline"])


def test_future_inputs_are_used_only_if_they_are_declared_known():
    frame = generate_panel(shop_count=4, step_count=120)
    frame["promotion"] = (np.random.default_rng(1).random(len(frame)) < 0.3) * 1.0
    frame["y"] *= 1 + frame["promotion"]
    options = {"target": "y", "horizon": 10, "windows": 1}
    unknown = backtest(MODEL, frame, **options).summary()["metrics"]["WAPE"]
    known = backtest(MODEL, frame, known_inputs=["promotion"], **options).summary()["metrics"]["WAPE"]
    assert known < 0.1 and unknown > 0.15


def test_ragged_constant_and_unlabelled_series_are_scored_where_possible():
    steps = np.arange(200) // 4
    frame = PANEL.assign(y=PANEL["y"].mask(PANEL["shop"] == "shop 0", 0).mask(PANEL.index == 197))
    frame = frame[
        ~((frame["shop"] == "shop 2") & (steps < 43)) & ~((frame["shop"] == "shop 3") & (steps > 20))
    ]
    by_series = backtest(MODEL, frame, target="y", horizon=5, windows=2).by_series.sort_index()
    assert by_series["rows"].to_dict() == {("shop 0",): 10, ("shop 1",): 9, ("shop 2",): 5}
    assert by_series["MASE"].isna().tolist() == [True, False, False]


def test_period_numbers_have_the_last_value_as_baseline():
    frame = pd.DataFrame({"step": np.arange(1, 21), "y": np.arange(20) * 2.0})
    result = backtest(MODEL, frame, target="y", horizon=3, windows=2)
    assert result.baseline_name == "last value"
    assert result.by_step["baseline_MASE"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": None}, "horizon must be an integer of at least 1; got None"),
        ({"windows": 0}, "windows must be an integer of at least 1; got 0"),
        ({"horizon": 20}, "needs at least 62 periods; the data has 50"),
        ({"target": "yy"}, "Did you mean 'y'"),
        ({"known_inputs": ["shops"]}, "Did you mean 'shop'"),
    ],
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        backtest(MODEL, PANEL, **{"target": "y", "horizon": 5} | options)
