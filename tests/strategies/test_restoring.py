"""An archived model is restored when it does better on later rows."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from streams import BUILT_IN, get_events, make_linear_stream, run_stream

from sail_strategies import SAILAutoPipeline
from sail_strategies.strategies import DetectAndRestart
from sail_strategies.strategies import PipelineActionType as Do

HISTORY_ROWS = 6000


def make_wide_stream(rows, seed, task="classification"):
    """Too many columns to learn well from a few hundred rows."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, 60))
    signal = X.sum(axis=1) + generator.normal(0, 3, rows)
    return X, signal if task == "regression" else (signal > 0).astype(int)


def train_on_history(strategy, pipeline, task="classification"):
    model = SAILAutoPipeline(pipeline, pipeline_strategy=strategy, search_data_size=300, random_state=0)
    run_stream(
        model.train(*make_wide_stream(HISTORY_ROWS, 0, task)), *make_wide_stream(300, 1, task), size=100
    )
    return model


def compute_error(model, task="classification"):
    return 1 - model.score(*make_wide_stream(4000, 9, task))


@pytest.mark.parametrize("burst_rows", [100, 700])
@pytest.mark.parametrize("strategy", BUILT_IN)
def test_error_recovers_after_burst_of_wrong_labels(strategy, burst_rows):
    incremental = strategy in ("DetectAndIncrement", "PrequentialTraining")
    model = train_on_history(strategy, GaussianNB() if incremental else LogisticRegression())
    reference = LogisticRegression().fit(*make_wide_stream(HISTORY_ROWS, 0))
    error_before = compute_error(model) if incremental else 1 - reference.score(*make_wide_stream(4000, 9))
    X, y = make_wide_stream(burst_rows, 2)
    run_stream(model, X, 1 - y, size=100)
    run_stream(model, *make_wide_stream(1000, 3), size=100)
    assert compute_error(model) < 1.1 * error_before
    if strategy in ("DetectAndRetrain", "PeriodicRestart") or (burst_rows == 700 and not incremental):
        assert get_events(model, "restored")


def test_regressor_is_restored_with_delayed_labels():
    model = train_on_history("DetectAndRetrain", Ridge(), "regression")
    error_before = compute_error(model, "regression")
    X, y = make_wide_stream(1200, 2, "regression")
    y[:100] *= -1
    for start in range(0, 1200, 50):
        model.observe(X[start : start + 50], range(start, start + 50))
        if start >= 200:
            model.label(range(start - 200, start - 150), y[start - 200 : start - 150])
    assert compute_error(model, "regression") == error_before
    assert len(get_events(model, "restored")) == 1


def test_permanent_drift_restores_no_model():
    model = train_on_history("DetectAndRetrain", LogisticRegression())
    X, y = make_wide_stream(1500, 2)
    assert (run_stream(model, X, 1 - y, size=100)[-500:] != y[-500:]).mean() > 0.75
    assert not get_events(model, "restored")


def test_refit_that_lost_on_few_rows_is_retried_on_more():
    model = SAILAutoPipeline(Ridge(), pipeline_strategy="DetectAndRetrain", random_state=0)
    run_stream(
        model.train(*make_wide_stream(HISTORY_ROWS, 0, "regression")),
        *make_wide_stream(1000, 1, "regression"),
        size=100,
    )
    X, y = make_wide_stream(2000, 2, "regression")
    y += 4 * X[:, 0]
    errors = np.abs(run_stream(model, X, y, size=10) - y)
    assert errors[-500:].mean() < 2.7  # The old model errs by 4, and the noise is 2.4.


def test_large_first_fit_is_kept_on_stationary_stream():
    model = train_on_history("DetectAndRetrain", LogisticRegression())
    coefficients = model.best_pipeline.coef_
    run_stream(model, *make_wide_stream(1000, 2), size=100)
    assert np.array_equal(model.best_pipeline.coef_, coefficients)


def test_no_model_is_restored_without_restore_action():
    class WithoutRestore(DetectAndRestart):
        each_batch = (Do.REFIT_WHEN_DUE,)

    model = train_on_history(WithoutRestore, LogisticRegression())
    X, y = make_wide_stream(100, 2)
    coefficients = model.best_pipeline.coef_
    run_stream(model.train(X, 1 - y), *make_wide_stream(1000, 3), size=100)
    assert not np.array_equal(model.best_pipeline.coef_, coefficients)
    assert not get_events(model, "restored")


def test_drift_within_search_rows_is_detected_with_delayed_labels():
    X, y = make_linear_stream(2400, flips=[750])
    model = SAILAutoPipeline(LogisticRegression(), pipeline_strategy="DetectAndRetrain", random_state=0)
    model.remember(X[:1100], range(1100))
    model.label(range(1000), y[:1000])
    for start in range(1100, 2400, 100):
        model.observe(X[start : start + 100], range(start, start + 100))
        model.label(range(start - 100, start), y[start - 100 : start])
    assert [event.row for event in get_events(model, "drift")] == [1000]
    assert model.score(X[-500:], y[-500:]) > 0.9
