"""Degenerate event streams give features without errors or warnings, and all feature state can be saved."""

import numpy as np
import pandas as pd
import pytest
from tables import create_feature_pipeline, make_labelled_rows, stream_features

from sail_strategies import SAILAutoPipeline
from sail_strategies.features.scaling import RobustScale

ROW_COUNT = 1060


def make_transfers():
    rng = np.random.default_rng(0)
    senders = rng.integers(0, 30, ROW_COUNT)
    X = pd.DataFrame({"sender": senders, "receiver": (senders + rng.integers(1, 30, ROW_COUNT)) % 30})
    X = X.map("account {}".format)
    X["time"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(1, 900, ROW_COUNT).cumsum(), "s")
    X["amount"] = rng.lognormal(3, 1, ROW_COUNT)
    X["limit"] = X["amount"] * rng.lognormal(0, 0.3, ROW_COUNT)
    return X, (X["amount"] / X["limit"]).to_numpy()


DEGENERATIONS = {
    "missing times": lambda X, y: (X.assign(time=X["time"].mask(X.index % 3 == 0)), y),
    "one time": lambda X, y: (X.assign(time=X["time"][0]), y),
    "numeric time": lambda X, y: (X.assign(time=X.index / 7), y),
    "missing entities": lambda X, y: (X.assign(sender=X["sender"].mask(X.index % 2 == 0)), y),
    "extreme inputs": lambda X, y: (X.assign(amount=np.resize([1e308, 1e140, np.inf, 0, 1e-300], len(X))), y),
    "constant target": lambda X, y: (X, np.zeros(len(y))),
    "huge target": lambda X, y: (X, y * 1e99),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("degeneration", DEGENERATIONS)
def test_degenerate_stream_raises_no_warning(degeneration):
    rows = make_labelled_rows(*DEGENERATIONS[degeneration](*make_transfers()))
    pipeline, rows = create_feature_pipeline(rows, ["sender", "receiver"], "time")
    pipeline.replay(rows[:1040])
    streamed = stream_features(pipeline, pipeline.attach_feature_schema(rows[1040:]), 7)
    pipeline.correct_targets(rows[1000:1010], rows.y[:10])
    assert np.isfinite(streamed.feature("receiver: mean target, last row")).all()


def test_saved_model_continues_with_the_same_features(tmp_path):
    X, y = make_transfers()
    model = SAILAutoPipeline(
        entities=["sender", "receiver"], effort=0.1, search_data_size=5000, random_state=0
    )
    model.train(X[:1020], y[:1020] > 1).save_model(tmp_path / "model.sail")
    loaded = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    original_features, loaded_features = (
        estimator.train(X[1020:1040], y[1020:1040] > 1).compute_features(X[1040:])
        for estimator in (model, loaded)
    )
    assert "limit over amount" in original_features
    pd.testing.assert_frame_equal(loaded_features, original_features)


@pytest.mark.filterwarnings("error")
def test_scale_of_single_precision_extremes_is_finite():
    table = np.resize(np.float32([3e38, -3e38]), (100, 1))
    assert RobustScale(table).spread == pytest.approx([1.5e38])
