import numpy as np
import pandas as pd
import pytest
from river import drift
from sklearn.dummy import DummyRegressor
from streams import RowSpy, get_events, make_linear_stream, make_numbered_stream, make_small_model, run_stream

from sail_strategies import SAILAutoPipeline
from sail_strategies.drift import DriftMonitor
from sail_strategies.drift.detectors import STATISTICAL_DETECTORS
from sail_strategies.strategies import DetectAndRestart

DETECTOR_NAMES = [None, *(detector_class.__name__ for detector_class in STATISTICAL_DETECTORS)]


def generate_errors(before, after, rows=1600, change=800, seed=0):
    return np.random.default_rng(seed).random(rows) < np.where(np.arange(rows) < change, before, after)


def find_drifts(errors, detector=None, batch_size=100):
    monitor = DriftMonitor(detector, regression=errors.dtype != bool)
    batches = np.split(errors * 1.0, range(batch_size, len(errors), batch_size))
    return [found for batch in batches for found in monitor.update(batch, np.zeros(len(batch)))]


def train_with_errors(detector, is_error):
    X, y = make_numbered_stream(len(is_error))
    model = make_small_model("DetectAndRestart", pipeline=RowSpy(), drift_detector=detector)
    run_stream(model, X, y ^ is_error)
    return model


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_error_rise_causes_one_drift_and_one_search(name):
    model = train_with_errors(name, generate_errors(0.1, 0.6))
    assert [event.kind for event in model.events] == ["search", "drift", "search"]
    alarm = model.events[1]
    assert 800 < alarm.row < 1000
    assert alarm.details["change_row"] == pytest.approx(800, abs=25)
    assert alarm.details["loss_before"] < 0.2 < 0.4 < alarm.details["loss_after"]


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_error_fall_causes_no_drift(name):
    assert train_with_errors(name, generate_errors(0.6, 0.1)).event_counts == {"search": 1}


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_regression_alarms_do_not_depend_on_the_units(name):
    errors = np.random.default_rng(1).normal(0, np.repeat([1.0, 4.0, 1.0], 500))
    found = [
        [(item.row, item.change_row) for item in find_drifts(errors * unit, name)] for unit in (1, 1e-6, 1e6)
    ]
    assert found[0] == found[1] == found[2]
    assert [change for _, change in found[0]] == [pytest.approx(500, abs=20)]


def test_regression_events_do_not_depend_on_the_units():
    from sklearn.linear_model import Ridge

    X, y = make_linear_stream(1200, flips=[600], task="regression")
    models = [make_small_model(task="regression", pipeline=Ridge()) for _ in range(2)]
    run_stream(models[0], X, y)
    run_stream(models[1], X, 1000 * y + 5)
    assert [event.row for event in models[0].events] == [event.row for event in models[1].events]
    assert len(get_events(models[0], "drift")) == 1


def test_rise_after_fall_is_detected():
    errors = np.concatenate(
        [generate_errors(0.6, 0.1, rows=2000), generate_errors(0.4, 0.4, rows=300, seed=1)]
    )
    assert [found.change_row for found in find_drifts(errors)] == [pytest.approx(2000, abs=30)]


def test_improving_regression_has_no_drift():
    assert find_drifts(np.random.default_rng(0).normal(0, 1 + 50 / np.sqrt(np.arange(1, 30_000)))) == []


def test_non_finite_prediction_does_not_disable_the_detector():
    errors = np.random.default_rng(0).normal(0, np.repeat([1.0, 5.0], 800))
    errors[[100, 200]] = np.nan, np.inf
    assert [found.change_row for found in find_drifts(errors)] == [pytest.approx(800, abs=20)]


def test_default_detector_has_few_false_alarms_and_short_delay():
    assert len(find_drifts(generate_errors(0.2, 0.2, rows=300_000))) <= 2
    delays = [find_drifts(generate_errors(0.1, 0.3, 2600, 2000, seed))[-1].row - 2000 for seed in range(41)]
    assert 0 < np.median(delays) <= 90


def test_scheduled_alarms_need_no_confirmation():
    found = find_drifts(generate_errors(0.2, 0.2, rows=1000), drift.DummyDriftDetector(t_0=300))
    assert [item.row for item in found] == [300, 600, 900]


def test_used_detector_is_cloned_without_state():
    used = drift.ADWIN()
    for _ in range(100):
        used.update(1)
    assert DriftMonitor(used).detector.width == 0 < used.width


@pytest.mark.parametrize(
    ("detector", "error"), [("ADWINN", "Did you mean 'ADWIN'"), (3, "must be a river detector")]
)
def test_invalid_detector_is_rejected(detector, error):
    with pytest.raises((ValueError, TypeError), match=error):
        DriftMonitor(detector)


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("batch_size", [7, 333, 5000, 30_000])
def test_drifts_do_not_depend_on_the_batch_size(batch_size, regression):
    rng = np.random.default_rng(batch_size)
    level = np.repeat([0.1, 0.3, 0.1, 0.5], [21_000, 1000, 1000, 1000])
    errors = rng.normal(0, level) if regression else rng.random(len(level)) < level
    assert find_drifts(errors, batch_size=batch_size) == find_drifts(errors) != []


@pytest.mark.parametrize("name", [None, "DDM"])
@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("second_change_row", [700, 800, 900])
def test_change_among_or_just_after_search_rows_is_detected(name, task, second_change_row):
    X, y = make_linear_stream(1600, flips=[400, second_change_row], task=task)
    strategy = DetectAndRestart()
    strategy.each_batch = ("refit_when_due",)  # Otherwise the first model would be restored.
    model = make_small_model(strategy, task, drift_detector=name, search_data_size=400)
    run_stream(model, X, y, 100)
    changes = [event.details["change_row"] for event in get_events(model, "drift")]
    assert changes == [pytest.approx(400, abs=20), pytest.approx(second_change_row, abs=20)]


def test_late_errors_of_replaced_model_cause_no_second_drift():
    X, y = make_linear_stream(2000, flips=[800])
    model = make_small_model("DetectAndRestart").train(X[:200], y[:200])
    for start in range(200, 2000, 100):
        model.observe(X[start : start + 100], range(start, start + 100))
        if start >= 500:
            model.label(range(start - 300, start - 200), y[start - 300 : start - 200])
    assert model.event_counts == {"search": 2, "drift": 1}


def find_panel_drift_steps(residuals, steps_per_day, regression=True):
    """The steps at which drifts are reported. `residuals` has one row for each step."""
    monitor = DriftMonitor(regression=regression)
    series_count = residuals.shape[1]
    found = []
    for step, row in enumerate(residuals):
        y = row if regression else np.arange(series_count) % 2
        predicted = np.zeros(series_count) if regression else y ^ row
        found += monitor.update(y, predicted, clock=np.full(series_count, step * 86_400 / steps_per_day))
    return [item.row / series_count for item in found]


@pytest.mark.parametrize(("steps_per_day", "shock"), [(1, 0.5), (1, 2.0), (24, 1.0)])
def test_variance_rise_is_detected_despite_shared_shocks(steps_per_day, shock):
    rng = np.random.default_rng(5)
    shocks = np.repeat(shock * rng.standard_t(4, 1020), steps_per_day)[:1020, None]
    noise = rng.normal(size=(1020, 70)) * np.where(np.arange(1020) < 1000, 1, 3)[:, None]
    (step,) = find_panel_drift_steps(shocks + noise, steps_per_day)
    assert 1000 < step < 1010


def test_shift_that_outlasts_shocks_is_detected():
    rng = np.random.default_rng(6)
    residuals = rng.normal(size=(230, 1)) + rng.normal(size=(230, 70))
    residuals[200:] += 5
    (step,) = find_panel_drift_steps(residuals, 1)
    assert 200 < step < 210


@pytest.mark.parametrize("batch_size", [50, 200])
def test_reversal_is_detected_quickly_despite_correlated_errors(batch_size):
    rng = np.random.default_rng(0)
    rates = np.repeat(rng.choice([0.03, 0.45], 60, p=[0.65, 0.35]), 50)
    is_error = (rng.random(3000) < rates) ^ (np.arange(3000) >= 2000)
    assert (
        2000
        < min(found.row for found in find_drifts(is_error, batch_size=batch_size) if found.row > 2000)
        <= 2200
    )


def test_user_pipeline_recognizes_panel_by_timestamps():
    X = pd.DataFrame({"when": pd.to_datetime(np.arange(450) // 10, unit="h"), "x": np.arange(450.0)})
    model = SAILAutoPipeline(DummyRegressor(), pipeline_strategy="DetectAndRetrain")
    run_stream(model, X, np.sin(X["x"].to_numpy()))
    assert model.strategy.monitor.steps.rows_per_step == 10


def test_bad_batches_without_timestamps_cause_no_drift():
    rng = np.random.default_rng(0)
    rates = 1 / (1 + np.exp(1.7 - rng.normal(0, 0.5, 1050)[:300].repeat(70)))
    assert find_drifts(rng.random(len(rates)) < rates, batch_size=70) == []


def test_daily_error_rate_variation_causes_no_drift():
    rng = np.random.default_rng(7)
    rates = 1 / (1 + np.exp(1.7 - rng.normal(0, 0.5, (520, 1)) - 2.5 * (np.arange(520) >= 500)[:, None]))
    (step,) = find_panel_drift_steps(rng.random((520, 70)) < rates, 1, regression=False)
    assert 500 < step < 506


@pytest.mark.parametrize("is_ever_most_probable", [True, False])
def test_rare_class_drift_is_detected_within_fifty_positives(is_ever_most_probable):
    rng = np.random.default_rng(8)
    y = (rng.random(60_000) < 0.005).astype(int)
    known = y * (np.arange(len(y)) < 45_000) * (rng.random(len(y)) < 0.7)
    scores = np.where(known, 0.9 if is_ever_most_probable else 0.2, 0.002)
    monitor = DriftMonitor()
    (found,) = monitor.update(y, scores > 0.5, None if is_ever_most_probable else np.c_[1 - scores, scores])
    assert 0 < y[45_000 : found.row].sum() <= 50
    assert found.change_row == pytest.approx(45_000, abs=2000)
