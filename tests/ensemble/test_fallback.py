"""The default is never much worse than a trivial predictor."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from sail_strategies import SAILAutoPipeline

pytestmark = pytest.mark.filterwarnings("error")

SEASON_LENGTHS = {"D": 7, "h": 24, "MS": 12}
EVENTS = ["none", "level", "unit_up", "unit_down", "constant_start", "sentinel", "one_series_unit"]
SCORED_STEPS = 56


class Panel(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    steps: np.ndarray
    series: np.ndarray
    season_length: int
    history_steps: int
    batch_steps: int
    first_scored_step: int
    description: str


def create_model(**settings):
    return SAILAutoPipeline(task="regression", random_state=0, **settings)


def make_grid(step_count, series_count, frequency="D"):
    """Return the rows of a panel in time order, and each row's step and series index."""
    steps, series = np.divmod(np.arange(step_count * series_count), series_count)
    X = pd.DataFrame({"time": pd.date_range("2001-01-01", periods=step_count, freq=frequency)[steps]})
    if series_count > 1:
        X["shop"] = [f"shop {index}" for index in series]
    return X, steps, series


def generate_panel(seed):
    """Return series of random size, trend, season and noise, with gaps and one disruptive event."""
    rng = np.random.default_rng(seed)
    frequency = rng.choice(["D", "D", "h", "MS"])
    season_length = SEASON_LENGTHS[frequency]
    series_count = rng.choice([1, 3, 12])
    history_steps = rng.choice([2, 10, 60])
    batch_steps = rng.choice([1, 1, 3, season_length])
    event_step = history_steps + rng.integers(season_length, 3 * season_length)
    first_scored_step = event_step + 2 * season_length + batch_steps - 1
    step_count = first_scored_step + SCORED_STEPS
    X, steps, series = make_grid(step_count, series_count, frequency)

    sizes = 10 ** rng.uniform(-2, 6) * rng.lognormal(0, 1, series_count)
    trend = rng.choice([0, 0, 0.01, -0.003]) * steps
    season = rng.choice([0, 0.1, 0.4]) * rng.uniform(-1, 1, season_length)[steps % season_length]
    walk = rng.choice([0, 0.02]) * rng.normal(size=(step_count, series_count)).cumsum(axis=0).ravel()
    noise = rng.choice([0.01, 0.1]) * rng.normal(size=len(X))
    y = sizes[series] * (1 + trend + season + walk + noise)

    event = EVENTS[seed % len(EVENTS)]
    is_after = steps >= event_step
    y = {
        "none": y,
        "level": np.where(is_after, y + 5 * sizes[series], y),
        "unit_up": np.where(is_after, 1000 * y, y),
        "unit_down": np.where(is_after, y / 1000, y),
        "constant_start": np.where(is_after, y, 5.0),
        "sentinel": np.where(steps == event_step, -999_999, y),
        "one_series_unit": np.where(is_after & (series == 0), 1000 * y, y),
    }[event]
    is_present = (rng.random(len(X)) >= rng.choice([0, 0, 0.1])) | (steps < 2)
    description = f"{event}, {series_count} x {frequency}, history {history_steps}, batch {batch_steps}"
    rows = (X[is_present], y[is_present], steps[is_present], series[is_present])
    return Panel(*rows, season_length, history_steps, batch_steps, first_scored_step, description)


def iterate_batches(steps, history_steps, batch_steps):
    """Yield the row indices of the history, and then of each batch that has rows."""
    batch_numbers = np.maximum((steps - history_steps) // batch_steps, -1)
    for number in np.unique(batch_numbers):
        yield np.flatnonzero(batch_numbers == number)


def predict_by_batch(model, X, y, batches):
    """Return the ensemble's predictions. `predict` would pass calls of several steps to the forecaster."""
    predictions = np.full(len(y), np.nan)
    for rows in batches:
        if model.is_fitted:
            predictions[rows] = model.observe(X.iloc[rows], rows)
            model.label(rows, y[rows])
        else:
            model.train(X.iloc[rows], y[rows])
    return predictions


def predict_trivially(panel):
    """Return the last value, the seasonal naive and the recent median for each row, from earlier batches."""
    labels = defaultdict(list)
    seasonal_labels = {}
    predictions = np.full((len(panel.y), 3), np.nan)
    keys = list(zip(panel.series, panel.steps % panel.season_length, strict=True))
    for rows in iterate_batches(panel.steps, panel.history_steps, panel.batch_steps):
        for row in rows:
            past = labels[panel.series[row]]
            if past:
                predictions[row] = past[-1], seasonal_labels.get(keys[row], past[-1]), np.median(past[-7:])
        for row in rows:
            labels[panel.series[row]].append(panel.y[row])
            seasonal_labels[keys[row]] = panel.y[row]
    return predictions


def compute_error_ratio(panel, model):
    """Return the MAE of `model` over that of the best trivial predictor, from two seasons after the event."""
    batches = iterate_batches(panel.steps, panel.history_steps, panel.batch_steps)
    predictions = np.column_stack(
        [predict_by_batch(model, panel.X, panel.y, batches), predict_trivially(panel)]
    )
    errors = np.abs(predictions - panel.y[:, None])[panel.steps >= panel.first_scored_step].mean(axis=0)
    return errors[0] / errors[1:].min()


@pytest.mark.parametrize("seed", range(len(EVENTS)))
def test_error_is_near_the_best_trivial_predictor_two_seasons_after_any_event(seed):
    panel = generate_panel(seed)
    assert compute_error_ratio(panel, create_model(effort=0.3)) <= 1.15, panel.description


@pytest.mark.parametrize("step_count", [1, 2])
def test_very_short_series_are_predicted_as_well_as_by_their_last_value(step_count):
    rng = np.random.default_rng(0)
    X, steps, series = make_grid(step_count + 1, 100, "MS")
    y = rng.uniform(20, 400, 100)[series] * rng.normal(1, 0.05, len(X))
    model = create_model().train(X[steps < step_count], y[steps < step_count])
    error = np.abs(model.predict(X[-100:]) - y[-100:]).mean()
    assert error <= 1.05 * np.abs(y[-200:-100] - y[-100:]).mean()
    assert model.members[0]["name"] == "NaiveLastValue"
    assert sum(member["weight"] for member in model.members) == pytest.approx(1)


def test_long_horizon_does_not_extrapolate_a_recent_fall():
    X, steps, _ = make_grid(300, 1)
    level = np.interp(steps, [0, 70, 150, 180, 195, 300], [2500, 3500, 5000, 1100, 2400, 2400])
    y = level * np.where(steps % 7 < 5, 1.1, 0.7) * np.random.default_rng(0).normal(1, 0.05, 300)
    predictions = predict_by_batch(create_model(), X, y, iterate_batches(steps, 100, 100))
    assert np.abs(predictions[200:] - y[200:]).mean() < 1.15 * np.abs(y[199] - y[200:]).mean()


def test_unit_change_of_one_series_does_not_affect_the_others():
    rng = np.random.default_rng(0)
    X, steps, series = make_grid(90, 10)
    X["price"] = rng.uniform(0, 1, len(X))
    y = rng.uniform(100, 300, 10)[series] * (2 - X["price"].to_numpy()) * rng.normal(1, 0.03, len(X))
    errors = []
    for factor in (1, 1000):
        labels = np.where((series == 0) & (steps >= 60), factor * y, y)
        predictions = predict_by_batch(create_model(effort=0.3), X, labels, iterate_batches(steps, 55, 1))
        errors.append(np.abs(predictions - y)[(series > 0) & (steps >= 60)].mean())
    assert errors[1] < 1.25 * errors[0]


def test_predictable_spikes_survive_an_exact_trivial_predictor():
    """The recent median is exact on all days but the few with a promotion."""
    rng = np.random.default_rng(0)
    X, steps, _ = make_grid(400, 1)
    X["promotion"] = (rng.random(400) < 0.08).astype(int)
    y = 50 + 200.0 * X["promotion"].to_numpy()
    predictions = predict_by_batch(create_model(effort=0.3), X, y, iterate_batches(steps, 300, 2))
    assert np.abs(predictions - y)[300:].mean() < 0.1 * np.abs(50 - y)[300:].mean()


@pytest.mark.parametrize("scoring", ["MAE", "RMSE"])
@pytest.mark.parametrize("flag", [(0, 1), ("no", "yes")])
def test_a_few_flagged_spikes_are_learned_and_unflagged_ones_are_not(scoring, flag):
    rng = np.random.default_rng(0)
    is_spike = np.isin(np.arange(1500), [100, 400, 700, 950])
    X = pd.DataFrame({"x": rng.normal(size=1500), "promotion": np.where(is_spike, flag[1], flag[0])})
    y = 100 + 5 * X["x"].to_numpy() + rng.normal(size=1500) + 2000 * is_spike
    y[[250, 1200]] = 5000
    model = create_model(scoring=scoring, effort=0.2).train(X, y)
    predictions = model.predict(pd.DataFrame({"x": [0.0, 0.0], "promotion": flag}))
    np.testing.assert_allclose(predictions, [100, 2100], rtol=0.1)


def test_small_table_without_time_is_not_predicted_trivially():
    X = np.arange(40.0)[:, None]
    model = create_model().train(X, 2 * X[:, 0])
    assert np.abs(model.predict(X) - 2 * X[:, 0]).mean() < 8


def test_random_classes_are_predicted_as_well_as_by_their_frequencies():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1200, 20)))
    y = rng.choice(3, 1200, p=[0.6, 0.3, 0.1])
    model = SAILAutoPipeline(task="classification", effort=0.3, random_state=0).train(X[:100], y[:100])
    probabilities = []
    for start in range(100, 1200, 100):
        probabilities.append(model.predict_proba(X[start : start + 100]))
        model.train(X[start : start + 100], y[start : start + 100])
    loss = log_loss(y[600:], np.vstack(probabilities)[500:])
    assert loss < 1.03 * log_loss(y[600:], np.tile([0.6, 0.3, 0.1], (600, 1)))


@pytest.mark.parametrize("scoring", ["MAE", "RMSE"])
@pytest.mark.parametrize("value", [0.0, 5.0, 1e100])
def test_constant_target_and_extreme_inputs_give_no_warning_or_failed_fit(value, scoring):
    X, steps, _ = make_grid(80, 4)
    X["x"] = np.random.default_rng(0).normal(size=len(X)) * np.where(steps % 9 == 0, 1e300, 1)
    model = create_model(scoring=scoring, search_data_size=200, effort=0.2)
    predictions = predict_by_batch(model, X, np.full(len(X), value), iterate_batches(steps, 10, 10))
    np.testing.assert_allclose(predictions[steps >= 10], value, atol=1e-6)
    assert not [kind for kind in model.event_counts if kind.endswith("_failed")]


@pytest.mark.parametrize("scoring", ["MAE", "RMSE"])
@pytest.mark.parametrize("first_unit", [0.0, 1e-100, 1.0])
def test_extreme_jump_of_the_target_gives_no_warning_or_failed_fit(first_unit, scoring):
    X, steps, _ = make_grid(80, 4)
    y = np.random.default_rng(0).uniform(0.5, 1, len(X)) * np.where(steps < 40, first_unit, 1e100)
    model = create_model(scoring=scoring, search_data_size=200, effort=0.2)
    predictions = predict_by_batch(model, X, y, iterate_batches(steps, 10, 5))
    assert np.abs(predictions - y)[steps >= 65].mean() < 0.25e100
    assert not [kind for kind in model.event_counts if kind.endswith("_failed")]
