import io

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from sail_strategies import SAILAutoPipeline


def generate_fraud_rows(rows):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(rows, 2))
    return X, np.where(generator.logistic(size=rows) + 2 * X[:, 0] > 4, "fraud", "ok")


def build_logistic_model(**settings):
    return SAILAutoPipeline(
        LogisticRegression(), pipeline_strategy="DetectAndRetrain", random_state=0, **settings
    )


@pytest.mark.parametrize("pipeline", [None, LogisticRegression()])
def test_thresholded_prediction_is_served_and_scored(pipeline):
    X, y = generate_fraud_rows(900)
    model = SAILAutoPipeline(pipeline, threshold={"fraud": 0.1}, random_state=0).train(X[:600], y[:600])
    flagged = model.observe_proba(X[600:], range(300))[:, 0] >= 0.1
    assert ((model.predict(X[600:]) == "fraud") == flagged).all()
    assert model.label(range(300), y[600:]).metrics["Accuracy"] == pytest.approx(
        (flagged == (y[600:] == "fraud")).mean()
    )


def test_costs_imply_a_threshold_and_can_change_on_a_loaded_model():
    X, y = generate_fraud_rows(600)
    file = io.BytesIO()
    build_logistic_model(costs={"false_positive": 1, "false_negative": 19}).train(X, y == "fraud").save_model(
        file
    )
    model = SAILAutoPipeline.load_model(io.BytesIO(file.getvalue()))
    risk = model.predict_proba(X)[:, 1]
    assert (model.predict(X) == (risk >= 0.05)).all()
    assert (model.set_params(costs={(True, False): 4}).predict(X) == (risk > 0.2)).all()
    assert (model.set_params(costs=None, threshold=0.7).predict(X) == (risk >= 0.7)).all()
    with pytest.raises(ValueError, match="threshold must be"):
        model.set_params(threshold=70)
    with pytest.raises(ValueError, match="'Treu', which the model has not seen"):
        model.set_params(threshold={"Treu": 0.1})
    assert model.threshold == 0.7


def test_errors_caused_by_threshold_are_not_drift():
    X, y = generate_fraud_rows(4000)
    model = build_logistic_model()
    for first in range(0, 4000, 100):
        model.train(X[first : first + 100], y[first : first + 100])
        if first == 2000:
            model.set_params(threshold={"fraud": 0.005})
    assert model.recent_metrics["Accuracy"] < 0.6
    assert "drift" not in model.event_counts


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 1.5}, "above 0 and below 1"),
        ({"threshold": 0.1, "costs": {("a", "b"): 1}}, "not both"),
        ({"costs": {"false_negative": 5}}, "costs must be like"),
        ({"costs": {("ok", "fraud"): -1}}, "costs must be like"),
        ({"costs": {(1, 0): 5}}, "the classes are like 'ok'"),
        ({"threshold": 0.2, "pipeline": LinearSVC()}, "need probabilities"),
    ],
)
def test_invalid_cost_rule_is_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        SAILAutoPipeline(**settings).train(*generate_fraud_rows(100))
