import pickle

import numpy as np
import pandas as pd
import pytest

from sail_strategies import SAILAutoPipeline
from sail_strategies.features.event_log import EntityEventLog

SETTINGS = {"entities": ["card"], "time_column": "time", "random_state": 0}


@pytest.fixture(scope="module")
def events():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"card": random.choice(list("abcdefghij"), 300), "x": random.normal(size=300)})
    X["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(random.exponential(60, 300).cumsum(), "s")
    return X, pd.DataFrame({"a": X["x"] + 0.5, "b": random.normal(size=300)})


def test_window_features_are_computed_once_also_after_loading(events, monkeypatch):
    X, Y = events
    model = SAILAutoPipeline(**SETTINGS).train(X[:100], Y[:100])
    calls = []
    compute_aggregates = EntityEventLog.compute_aggregates

    def count_call(*arguments):
        calls.append(arguments)
        return compute_aggregates(*arguments)

    monkeypatch.setattr(EntityEventLog, "compute_aggregates", count_call)
    for instance in [model, pickle.loads(pickle.dumps(model))]:
        instance.train(X[100:105], Y[100:105])
        instance.predict(X[105:110])
    assert len(calls) == 4


def test_target_that_missed_a_call_gets_its_own_window_features(events):
    X, Y = events
    model = SAILAutoPipeline(**SETTINGS).train(X[:100], Y[:100]).train(X[100:120], Y[["a"]][100:120])
    features = model.compute_features(X[120:140])
    own_model = SAILAutoPipeline(**SETTINGS).train(X[:100], Y["b"][:100])
    pd.testing.assert_frame_equal(features["b"], own_model.compute_features(X[120:140]))
    assert not features["a"].equals(features["b"])


def test_only_a_correlated_target_starts_from_the_winner_of_another():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    Y = pd.DataFrame({"first": np.sin(2 * X[:, 0]), "unrelated": np.sin(2 * X[:, 1])})
    Y["related"] = (3 * Y["first"] + random.normal(0, 0.01, 300)).mask(Y.index % 10 == 0)
    settings = {"search_data_size": 250, "random_state": 0}
    model = SAILAutoPipeline(**settings).train(X, Y)
    candidates = {name: results["params"] for name, results in model.cv_results.items()}
    assert model.best_params["first"] in candidates["related"][:2]
    assert len(candidates["related"]) <= 4
    own_model = SAILAutoPipeline(**settings).train(X, Y["unrelated"])
    assert candidates["unrelated"] == own_model.cv_results["params"]
    starts = [own.strategy.tuner.shared_start for own in model.target_models.values()]
    assert starts == [None, None, model.best_params["first"]]
