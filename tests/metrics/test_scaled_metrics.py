import io

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

from sail_strategies import SAILAutoPipeline
from sail_strategies.metrics.naive_errors import NaiveErrorTracker

PREDICTION = 50.0


def build_model(**settings):
    return SAILAutoPipeline(
        DummyRegressor(strategy="constant", constant=PREDICTION),
        pipeline_strategy="DetectAndRetrain",
        scoring=["MASE", "WAPE"],
        **settings,
    )


def generate_panel(series_count, step_count, frequency):
    times = pd.date_range("2020-01-31", periods=step_count, freq=frequency)
    X = pd.MultiIndex.from_product([times, range(series_count)], names=["time", "shop"]).to_frame(index=False)
    return X, np.random.default_rng(0).normal(10, 2, len(X)) * 10.0 ** X["shop"].to_numpy()


def compute_expected_scales(y, series_count, season_length):
    def compute_mean_difference(lag):
        differences = pd.DataFrame(y.reshape(-1, series_count)).diff(lag).abs()
        return differences.expanding(3).mean().shift(1).to_numpy().ravel()

    seasonal = compute_mean_difference(season_length)
    return np.where(np.isnan(seasonal), compute_mean_difference(1), seasonal)


@pytest.mark.parametrize("batch_size", [7, 1000])
@pytest.mark.parametrize(
    ("series_count", "frequency", "season_length"),
    [(3, "D", 7), (1, "h", 24), (2, "ME", 12), (1, "B", 5), (1, "QS", 4), (2, "YS", 1)],
)
def test_scores_match_their_definitions(series_count, frequency, season_length, batch_size):
    X, y = generate_panel(series_count, 90, frequency)
    model = build_model(entities=["shop"] if series_count > 1 else "auto").train(X[:30], y[:30])
    for start in range(30, len(y), batch_size):
        model.train(X[start : start + batch_size], y[start : start + batch_size])
    errors = np.abs(y - PREDICTION)[30:]
    scales = compute_expected_scales(y, series_count, season_length)[30:]
    expected = {"MASE": np.mean(errors / scales), "WAPE": errors.sum() / np.abs(y[30:]).sum()}
    assert model.metrics == pytest.approx(expected)
    assert model.recent_metrics == pytest.approx(expected)


def test_correction_after_loading_changes_the_score_and_later_scales():
    X, y = generate_panel(2, 60, "D")
    model = build_model(entities=["shop"]).train(X[:40], y[:40])
    model.observe(X[40:80], range(40, 80))
    model.label(range(40, 80), np.where(np.arange(40, 80) == 79, 1e6, y[40:80]))
    file = io.BytesIO()
    model.save_model(file)
    model = SAILAutoPipeline.load_model(file)
    assert list(model.label_each([79], [y[79]])) == ["corrected"]
    model.observe(X[80:], range(80, 120))
    assert model.estimated_metrics["MASE"] > 0
    model.label(range(80, 120), y[80:])
    expected = build_model(entities=["shop"]).train(X[:40], y[:40]).train(X[40:], y[40:]).metrics
    assert model.metrics == pytest.approx(expected)


def test_naive_error_does_not_depend_on_the_order_of_labels():
    generator = np.random.default_rng(0)
    y = generator.normal(size=60)
    order = generator.permutation(60)
    tracker = NaiveErrorTracker()
    tracker.update(np.zeros(60, int), order * 86_400.0, y[order], is_timestamp=True)
    assert tracker.get_naive_errors(np.zeros(1, int)) == pytest.approx(np.abs(y[7:] - y[:-7]).mean())


def test_default_model_scores_mase_by_series():
    X, y = generate_panel(4, 50, "D")
    X["shop"] = "shop " + X["shop"].astype(str)
    model = SAILAutoPipeline(scoring="MASE", random_state=0, effort=0.1).train(X[:192], y[:192])
    errors = np.abs(model.predict(X[192:]) - y[192:])
    expected = np.mean(errors / compute_expected_scales(y, 4, 7)[192:])
    assert model.train(X[192:], y[192:]).metrics["MASE"] == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-100, 1e97])
def test_extreme_units_give_finite_scores(unit):
    X, y = generate_panel(1, 60, "D")
    scoring = ["MAE", "RMSE", "R2", "SMAPE", "MASE", "WAPE"]
    model = SAILAutoPipeline(DummyRegressor(), pipeline_strategy="DetectAndRetrain", scoring=scoring)
    model.train(X[:30], unit * y[:30]).train(X[30:], unit * y[30:])
    assert np.isfinite(list(model.metrics.values())).all()
