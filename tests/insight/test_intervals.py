import io

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from sail_strategies import SAILAutoPipeline


def build_linear_model(**settings):
    settings = {"pipeline": LinearRegression(), "pipeline_strategy": "DetectAndRetrain"} | settings
    return SAILAutoPipeline(random_state=0, **settings)


def generate_rows(rows, seed=0):
    """The noise is five times as large where `b` is positive."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(rows, 2)), columns=["a", "b"])
    return X, (3 * X.a + generator.normal(size=rows) * np.where(X.b > 0, 2.5, 0.5)).to_numpy(copy=True)


def serve_intervals(model, X, y, start, delay_batches=0, batch_size=100):
    """The 90% intervals from `start` on, with labels that are `delay_batches` batches late."""
    bounds = []
    for first in range(start, len(y), batch_size):
        bounds.append(model.predict_interval(X[first : first + batch_size]))
        model.observe(X[first : first + batch_size], range(first, first + batch_size))
        due = first - delay_batches * batch_size
        if due >= start:
            model.label(range(due, due + batch_size), y[due : due + batch_size])
    return np.concatenate(bounds)


def compute_coverage(bounds, y):
    return ((bounds[:, 0] <= y) & (y <= bounds[:, 1])).mean()


@pytest.mark.parametrize("delay_batches", [0, 3])
def test_intervals_are_conditional_and_keep_coverage_when_noise_triples(delay_batches):
    X, y = generate_rows(9000)
    y[5000:] = 3 * y[5000:] - 6 * X.a[5000:]
    bounds = serve_intervals(build_linear_model().train(X[:1000], y[:1000]), X, y, 1000, delay_batches)
    y = y[1000:]
    is_noisy = X.b[1000:] > 0
    assert 0.88 <= compute_coverage(bounds, y) <= 0.92
    after = slice(4000 + 100 * delay_batches, 5600)  # From the first labels after the change.
    assert compute_coverage(bounds[after], y[after]) >= 0.85
    widths = np.diff(bounds)[:, 0]
    assert widths[is_noisy].mean() > 3 * widths[~is_noisy].mean()


def test_error_jump_is_not_counted_twice_with_delayed_labels():
    X, y = generate_rows(3000)
    y[1000:] = 20 * y[1000:] - 57 * X.a[1000:]
    bounds = serve_intervals(build_linear_model().train(X[:500], y[:500]), X, y, 500, delay_batches=3)
    ideal = 20 * 1.5 * 3.29
    widths = np.diff(bounds).reshape(-1, 500).mean(axis=1)
    assert widths.max() < 4 * ideal and widths[-1] < 1.6 * ideal
    assert compute_coverage(bounds[1000:], y[1500:]) >= 0.88


def test_interval_width_depends_on_the_entity():
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.tile(np.arange(100), 50), "a": generator.normal(size=5000)})
    noise = generator.permutation(np.geomspace(0.1, 10, 100))[X.shop]
    y = (X.a + noise * generator.normal(size=5000)).to_numpy()
    bounds = serve_intervals(build_linear_model(entities=["shop"]).train(X[:500], y[:500]), X, y, 500)[-2000:]
    assert np.corrcoef(np.log(np.diff(bounds)[:, 0]), np.log(noise[-2000:]))[0, 1] > 0.9


@pytest.mark.parametrize("pipeline", [None, DecisionTreeRegressor()])
def test_fitted_model_is_calibrated_on_held_out_rows(pipeline):
    X, y = generate_rows(4000)
    model = SAILAutoPipeline(pipeline, random_state=0).fit(X[:2000], y[:2000])
    assert 0.85 <= compute_coverage(model.predict_interval(X[2000:]), y[2000:]) <= 0.95


def test_quantiles_never_cross_and_come_in_the_order_given():
    X, y = generate_rows(2000)
    model = build_linear_model().train(X[:500], y[:500])
    serve_intervals(model, X, y * np.repeat([1, 1, 30, 0.1], 500), 500)
    levels = np.random.default_rng(0).uniform(1e-6, 1 - 1e-6, 300)
    assert (np.diff(model.predict_quantiles(X, levels)[:, levels.argsort()]) >= 0).all()


def test_intervals_continue_after_loading_and_change_no_prediction():
    X, y = generate_rows(1500)
    queried, unqueried = (SAILAutoPipeline(random_state=0).train(X[:300], y[:300]) for _ in range(2))
    serve_intervals(queried, X[:900], y[:900], 300)
    for first in range(300, 900, 100):
        unqueried.observe(X[first : first + 100], range(first, first + 100))
        unqueried.label(range(first, first + 100), y[first : first + 100])
    assert (queried.predict(X[:50]) == unqueried.predict(X[:50])).all()
    file = io.BytesIO()
    queried.save_model(file)
    loaded = SAILAutoPipeline.load_model(io.BytesIO(file.getvalue()))
    assert (
        serve_intervals(loaded, X, y, 900, delay_batches=1)
        == serve_intervals(queried, X, y, 900, delay_batches=1)
    ).all()


def test_single_row_batches_with_non_negative_target():
    X, y = generate_rows(700)
    y = np.abs(y)
    model = build_linear_model()
    bounds = serve_intervals(model.train(X[:1], y[:1]), X, y, 1, batch_size=1)
    assert (bounds[:19] == [-np.inf, np.inf]).all()
    assert np.isfinite(bounds[25:]).all() and bounds[25:].min() >= 0
    assert 0.85 <= compute_coverage(bounds, y[1:]) <= 0.95


def test_constant_target_and_one_outlier():
    X, y = generate_rows(3000)
    constant = serve_intervals(
        build_linear_model().train(X[:100], np.full(100, 7.5)), X[:900], np.full(900, 7.5), 100
    )
    assert constant == pytest.approx(7.5)
    y[2000] = 1e9
    widths = np.diff(
        serve_intervals(build_linear_model(drift_detector="DDM").train(X[:1000], y[:1000]), X, y, 1000)
    )
    assert widths[1100:].mean() < 1.5 * widths[500:1000].mean()


@pytest.mark.parametrize("invalid_level", [0, 1.0, 90, "0.9", None, np.nan])
def test_invalid_levels_are_rejected(invalid_level):
    model = build_linear_model().train(*generate_rows(20))
    with pytest.raises(ValueError, match="above 0 and below 1"):
        model.predict_interval(generate_rows(1)[0], invalid_level)
    with pytest.raises(ValueError, match="above 0 and below 1"):
        model.predict_quantiles(generate_rows(1)[0], [0.5, invalid_level])


def test_a_classifier_has_no_intervals():
    assert not hasattr(SAILAutoPipeline(task="classification"), "predict_interval")
