import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

from sail_strategies import SAILAutoPipeline

IDEAL_WIDTH = 3.29
"""Of a 90% interval for standard normal noise."""


class FirstColumnRegressor(RegressorMixin, BaseEstimator):
    """Predicts its first input, so that a test controls the errors."""

    def fit(self, X, y):
        self.is_fitted_ = True
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0]


def serve_intervals(predicted, y, batch_size):
    X = predicted[:, None]
    model = SAILAutoPipeline(FirstColumnRegressor(), pipeline_strategy="DetectAndRetrain", task="regression")
    model.train(X[:200], y[:200])
    intervals = np.zeros((len(y), 2))
    for start in range(200, len(y), batch_size):
        batch = slice(start, start + batch_size)
        intervals[batch] = model.predict_interval(X[batch])
        model.train(X[batch], y[batch])
    return intervals


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch_size", [5, 40])
@pytest.mark.parametrize("change", ["sentinel", "constant", 1e-3, 1e3, 1e90])
def test_intervals_recover_after_a_break(change, batch_size):
    noise = np.random.default_rng(batch_size).normal(size=1200)
    row_numbers = np.arange(1200)
    unit = 1.0 if isinstance(change, str) else change
    y = (100 + noise) * np.where(row_numbers < 600, 1, unit)
    predicted = 100.0 * np.where(row_numbers < 640, 1, unit)  # The model adapts 40 rows later.
    if change == "sentinel":
        y[600:640] = -999_999
    elif change == "constant":
        y[:600] = 100
    intervals = serve_intervals(predicted, y, batch_size)[760:]
    widths = np.diff(intervals)[:, 0] / unit
    assert 0.85 <= np.mean((intervals[:, 0] <= y[760:]) & (y[760:] <= intervals[:, 1])) <= 0.96
    assert widths.mean() == pytest.approx(IDEAL_WIDTH, rel=0.25)
    assert widths.max() < 2 * IDEAL_WIDTH


def train_biased_model(bias, **settings):
    """Return a model whose predictions, which are its input, have been `bias` below labels near 100."""
    y = 100 + np.random.default_rng(0).normal(size=400)
    X = np.full((400, 1), 100.0 - bias)
    model = SAILAutoPipeline(FirstColumnRegressor(), pipeline_strategy="DetectAndRetrain", **settings)
    return model.train(X[:200], y[:200]).train(X[200:], y[200:])


@pytest.mark.parametrize("bias", [-20, 20])
def test_the_interval_of_a_biased_model_contains_its_prediction_and_its_labels(bias):
    model = train_biased_model(bias)
    prediction = 100.0 - bias
    [[lower, upper]] = model.predict_interval([[prediction]])
    assert lower <= min(prediction, 99) and upper >= max(prediction, 101)
    assert model.predict_quantiles([[prediction]], [0.05, 0.95])[0] == pytest.approx([98.4, 101.6], abs=1)


def test_an_interval_is_not_widened_to_a_negative_prediction_of_a_positive_target():
    assert train_biased_model(120).predict_interval([[-20.0]])[0, 0] == 0


def test_an_interval_is_not_widened_to_a_predicted_quantile():
    model = train_biased_model(-20, scoring="Pinball(0.99)")
    assert model.predict_interval([[120.0]])[0, 1] < 103
