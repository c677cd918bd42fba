"""`explain_predictions` and `compute_features`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from sail_strategies import SAILAutoPipeline

X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=["price", "discount", "noise"])
AMOUNTS = 5 * X["discount"] - X["price"]
ROWS = pd.DataFrame({"price": [0.0, 2.0], "discount": [2.0, 0.0], "noise": [1.0, 1.0]})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pipeline": LinearRegression()},
        {"pipeline": LinearRegression(), "pipeline_strategy": "DetectAndRetrain"},
    ],
)
def test_the_main_reason_is_the_column_that_moves_the_prediction(settings):
    model = SAILAutoPipeline(effort=0.3, random_state=0, **settings).train(X, AMOUNTS)
    predictions = model.predict(ROWS)
    reasons = model.explain_predictions(ROWS, top_k=1)
    assert reasons[["row", "feature", "value"]].to_numpy().tolist() == [
        [0, "discount", 2.0],
        [1, "price", 2.0],
    ]
    assert reasons["contribution"].tolist() == pytest.approx([10, -2], rel=0.25)
    assert pickle.loads(pickle.dumps(model)).predict(ROWS).tolist() == predictions.tolist()


def test_reasons_are_for_the_class_that_the_threshold_chooses():
    is_fraud = np.random.default_rng(1).random(len(X)) < np.where(X["discount"] > 0.5, 0.35, 0.01)
    model = SAILAutoPipeline(threshold=0.1, effort=0.3, random_state=0).train(X, is_fraud)
    assert model.predict(ROWS[:1]).tolist() == [True]
    [reason] = model.explain_predictions(ROWS[:1], top_k=1).to_dict("records")
    assert reason["feature"] == "discount"
    assert reason["contribution"] > 0


def test_features_have_readable_names_and_values():
    days = pd.date_range("2026-01-01", periods=41)
    panel = pd.MultiIndex.from_product([days, ["north", "south"]], names=["day", "shop"]).to_frame(
        index=False
    )
    sales = np.tile([10.0, 500.0], 41) + np.random.default_rng(0).normal(size=82)
    model = SAILAutoPipeline(effort=0.1, random_state=0).train(panel[:80], sales[:80])
    features = model.compute_features(panel[80:])
    assert features.index.tolist() == [80, 81]
    assert features.columns.is_unique
    [level_name] = [name for name in features if name.endswith("level") and "scale" not in name]
    assert features[level_name].tolist() == pytest.approx([10, 500], abs=2)


def test_a_users_pipeline_has_no_features():
    model = SAILAutoPipeline(LinearRegression()).train(X, AMOUNTS)
    with pytest.raises(ValueError, match="Only the built-in models have features"):
        model.compute_features(ROWS)
