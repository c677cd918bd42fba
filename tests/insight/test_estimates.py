import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from sail_strategies import SAILAutoPipeline


def compute_estimated_and_true_metrics(model, X, y, size):
    """Train on 3,000 rows, and observe the rest."""
    for first in range(0, 3000, size):
        model.train(X[first : first + size], y[first : first + size])
    assert np.isnan(list(model.estimated_metrics.values())).all()
    model.observe(X[3000:], range(3000, len(y)))
    estimated = model.estimated_metrics
    return estimated, model.label(range(3000, len(y)), y[3000:]).recent_metrics


@pytest.mark.parametrize(
    ("pipeline", "size"), [(None, 500), (LogisticRegression(), 500), (GaussianNB(), 3000)]
)
def test_rows_nearer_the_boundary_lower_the_estimate(pipeline, size):
    generator = np.random.default_rng(0)
    a = generator.normal(size=4000) * np.repeat([1, 1, 1, 0.25], 1000)
    # The repeated column makes naive Bayes overconfident.
    X, y = np.column_stack([a, a, a]), 4 * a + generator.logistic(size=4000) > 0
    model = SAILAutoPipeline(pipeline, scoring=["Accuracy", "F1"], random_state=0)
    estimated, true = compute_estimated_and_true_metrics(model, X, y, size)
    assert true["Accuracy"] < 0.72
    assert estimated == pytest.approx(true, abs=0.05)


def test_estimate_works_without_probabilities():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(4000, 1))
    model = SAILAutoPipeline(LinearSVC(), pipeline_strategy="DetectAndRetrain")
    estimated, true = compute_estimated_and_true_metrics(
        model, X, 2 * X[:, 0] + generator.logistic(size=4000) > 0, 500
    )
    assert estimated == pytest.approx(true, abs=0.05)


def test_noisier_rows_raise_the_estimated_error():
    generator = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "a": generator.normal(size=4000),
            "hard": generator.random(4000) < np.repeat([0.2, 0.2, 0.2, 0.9], 1000),
        }
    )
    y = (X.a + generator.normal(size=4000) * np.where(X.hard, 3, 0.5)).to_numpy()
    model = SAILAutoPipeline(LinearRegression(), scoring=["MAE", "RMSE"], random_state=0)
    estimated, true = compute_estimated_and_true_metrics(model, X, y, 100)
    assert true["MAE"] > 2
    assert estimated == pytest.approx(true, rel=0.15)


def test_rows_without_predictions_have_no_estimate():
    model = SAILAutoPipeline(task="regression")
    model.remember([[1.0], [2.0]], ["a", "b"])
    assert model.estimated_metrics == {}
    assert np.isnan(model.label(["a"], [1.5]).estimated_metrics["MAE"])
