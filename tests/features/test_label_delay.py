"""The estimate of the label delay, and the replay that it plans."""

import numpy as np
import pandas as pd
import pytest
from tables import make_shop_sales, predict_with_delay

from sail_strategies import SAILAutoPipeline
from sail_strategies.features import names
from sail_strategies.features.label_delay import LabelDelayEstimator
from sail_strategies.features.seasons import DAY


def create_estimator(lag, horizon, call_rows, sample_count=20):
    estimator = LabelDelayEstimator()
    for _ in range(sample_count):
        estimator.add_sample(lag, horizon, call_rows)
    return estimator


def test_one_unusual_batch_does_not_move_the_estimate():
    estimator = create_estimator(lag=5, horizon=15, call_rows=10)
    estimator.add_sample(0, 5000, 10)
    assert (estimator.lag, estimator.horizon) == (5, 15)


def test_replay_gives_each_call_the_labels_up_to_its_lag():
    labelled_row_counts = create_estimator(lag=5, horizon=15, call_rows=10).plan_replay(np.arange(100.0))
    assert labelled_row_counts[80:].tolist() == [75] * 10 + [85] * 10


@pytest.mark.parametrize("seed", range(5))
def test_replay_never_uses_a_label_of_the_same_or_a_later_time(seed):
    rng = np.random.default_rng(seed)
    times = np.sort(rng.integers(0, 10 ** rng.integers(1, 6), 5000)).astype(float)
    lag = float(rng.integers(0, 4))
    labelled_row_counts = create_estimator(lag, lag + rng.integers(1, 50), 20).plan_replay(times)
    assert (np.diff(labelled_row_counts) >= 0).all()
    assert (labelled_row_counts <= times.searchsorted(times)).all()
    is_after_warm_up = times > times[0] + 2 * lag + 50
    assert (labelled_row_counts <= times.searchsorted(times - lag))[is_after_warm_up].all()


@pytest.mark.parametrize(("horizon", "has_changed"), [(12, False), (40, True), (2, True)])
def test_only_a_large_change_of_the_delay_calls_for_a_new_replay(horizon, has_changed):
    estimator = create_estimator(lag=0, horizon=10, call_rows=10)
    estimator.plan_replay(np.arange(100.0))
    for _ in range(64):
        estimator.add_sample(0, horizon, 10)
    assert estimator.has_changed_since_replay(time_step=1.0) == has_changed


def test_history_is_replayed_with_the_delay_of_the_served_rows():
    X, y = make_shop_sales(shops=8, days=45)
    model = SAILAutoPipeline(task="regression", effort=0.2, random_state=0)
    predict_with_delay(model, X, y, step=8, history=30, late=5)
    distances = model.strategy.window.get_retained_rows().feature(names.DISTANCE)
    assert set(distances[8 * 12 : 8 * 30]) == {6 * DAY}


@pytest.mark.parametrize("history_days", [3, 8])
def test_history_shorter_than_twice_the_delay_keeps_probabilities_near_the_rate(history_days):
    rng = np.random.default_rng(0)
    days = np.repeat(np.arange(history_days + 11), 600)
    terminals = rng.integers(0, 300, len(days))
    X = pd.DataFrame({"terminal": terminals.astype(str), "amount": rng.lognormal(3.5, 0.7, len(days))})
    X["time"] = pd.date_range("2026-01-01", periods=len(days), freq="144s")
    y = ((terminals < 3) | (X["amount"].to_numpy() > 200)).astype(int)
    is_history = days < history_days
    model = SAILAutoPipeline(scoring="LogLoss", entities=["terminal"], effort=0.3, random_state=0)
    model.train(X[is_history], y[is_history])
    mean_probabilities = []
    for day in range(history_days, days.max() + 1):
        ids = np.flatnonzero(days == day)
        mean_probabilities.append(model.observe_proba(X.iloc[ids], ids)[:, 1].mean())
        due_ids = np.flatnonzero(~is_history & (days == day - 7))
        model.label(due_ids, y[due_ids])
    assert max(mean_probabilities) < 2 * y.mean()


@pytest.mark.parametrize(("labelled_span", "expected"), [(4, 5), (12, 1), (30, 0)])
def test_lag_is_missing_from_a_short_history_only(labelled_span, expected):
    assert create_estimator(lag=7, horizon=8, call_rows=10).compute_missing_lag(labelled_span) == expected
