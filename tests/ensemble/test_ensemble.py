"""The predictions of the default ensemble, and its response to drift."""

import pickle

import numpy as np
import pytest
from river import tree
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier
from streams import get_events
from tables import make_mixed_table, predict_prequentially

from sail_strategies import SAILAutoPipeline


def make_flipping_xor(row_count, flip_interval):
    X = np.random.default_rng(0).normal(size=(row_count, 4))
    return X, (X[:, 0] * X[:, 1] > 0) ^ (np.arange(row_count) // flip_interval % 2 == 1)


def test_drift_adds_challengers_and_then_starts_a_warm_search():
    X, y = make_flipping_xor(3200, 2000)
    model = SAILAutoPipeline(random_state=0, search_data_size=600)
    is_correct = predict_prequentially(model, X, y) == y[100:]
    assert is_correct[2200:2500].mean() > 0.85
    assert [event.details["warm_start"] for event in get_events(model, "search")] == [False, True]
    challengers, all_members = (event.details for event in get_events(model, "refresh"))
    assert abs(challengers["change_row"] - 2000) < 20
    assert len(challengers["restarted"]) < len(all_members["restarted"])


def test_short_disturbance_does_not_discard_the_history():
    X, y = make_flipping_xor(3000, 10_000)
    y[2000:2060] = ~y[2000:2060]
    model = SAILAutoPipeline(random_state=0, search_data_size=600)
    predict_prequentially(model, X, y)
    assert len(get_events(model, "drift")) == len(get_events(model, "refresh")) == 1


def test_long_run_of_one_class_does_not_discard_the_other():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 2))
    y = X[:, 0] > 0
    X[1200:2200, 0] = -np.abs(X[1200:2200, 0])
    y[1200:2200] = False
    X[1200:1300, 0] = rng.uniform(0, 0.2, 100)
    model = SAILAutoPipeline(random_state=0, search_data_size=600)
    is_correct = predict_prequentially(model, X, y) == y[100:]
    assert get_events(model, "drift")
    assert is_correct[2200:].mean() > 0.85


def test_search_winner_gets_weight_only_from_later_rows():
    X = np.random.default_rng(0).normal(size=(900, 2))
    y = np.sin(3 * X[:, 0]) > 0
    grid = {"max_depth": [1, 2, 8]}
    model = SAILAutoPipeline(DecisionTreeClassifier(), grid, search_data_size=600, random_state=0)

    def get_winner_weight():
        return sum(member["weight"] for member in model.members if member["params"] == model.best_params)

    predict_prequentially(model, X[:600], y[:600])
    assert get_events(model, "member")[0].details["joined"]["params"]["max_depth"] == 8
    assert get_winner_weight() == 0
    predict_prequentially(model, X[600:], y[600:])
    assert get_winner_weight() > 0.6
    assert model.best_pipeline.max_depth == 8
    assert sum(member["weight"] for member in model.members) == pytest.approx(1)


def test_frequent_drift_bounds_the_pool_and_the_searches():
    X = np.random.default_rng(0).normal(size=(6000, 6))
    grid = {"grace_period": [20, 50, 100], "delta": [0.01, 0.1, 0.5]}
    model = SAILAutoPipeline(tree.HoeffdingTreeClassifier(), grid, search_data_size=200, random_state=0)
    for start in range(0, 6000, 100):
        rows = X[start : start + 100]
        model.train(rows, rows[:, start // 500 % 6] > 0)
        assert len(model.members) <= 6  # Two windows, two search winners and two challengers.
    assert model.event_counts["drift"] + model.event_counts.get("restored", 0) >= 6
    assert 3 <= model.event_counts["search"] <= 5
    assert model.progressive_score > 0.65


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    true_probabilities = 1 / (1 + np.exp(-2 * X[:, 0]))
    model = SAILAutoPipeline(random_state=0)
    predict_prequentially(model, X[:3000], rng.random(3000) < true_probabilities[:3000])
    probabilities = model.predict_proba(X[3000:])
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert probabilities.min() > 0
    assert np.abs(probabilities[:, 1] - true_probabilities[3000:]).mean() < 0.05


def test_rare_class_is_predicted_if_the_metric_rewards_it():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.03
    X = rng.normal(size=(4000, 2)) + y[:, None]
    accuracy_result, balanced_result = (
        balanced_accuracy_score(
            y[1000:], predict_prequentially(SAILAutoPipeline(scoring=name, random_state=0), X, y)[900:]
        )
        for name in ("Accuracy", "BalancedAccuracy")
    )
    assert accuracy_result < 0.58 < 0.68 < balanced_result


def predict_after_weighted_training(X, y, weights):
    model = SAILAutoPipeline(task="regression", random_state=0)
    for rows in np.arange(len(weights)).reshape(-1, 100):
        model.train(X.iloc[rows], y[rows], sample_weight=weights[rows])
    return model.predict(X[len(weights) :])


def test_rows_with_zero_weight_are_not_learned():
    X, y = make_mixed_table(900)
    ignored = np.random.default_rng(1).random(900) < 0.4
    ignored[:100] = False
    ignored[400:500] = True
    first, second = (
        predict_after_weighted_training(X, y + offset * ignored, 1.0 * ~ignored[:800])
        for offset in (50, 9999)
    )
    np.testing.assert_allclose(first, second)
    assert np.abs(first - y[800:]).mean() < 0.3


def test_predictions_do_not_depend_on_the_unit_of_sample_weights():
    X, y = make_mixed_table(700)
    weights = np.random.default_rng(1).integers(1, 4, 600)
    small, large = (predict_after_weighted_training(X, y, weights * unit) for unit in (2.0**-30, 2.0**30))
    np.testing.assert_allclose(small, large)


def test_knn_weight_has_no_leakage_with_delayed_labels():
    """When a label arrives, the previous row is known, and would predict it perfectly."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 140).repeat(10)
    X = rng.normal(size=(140, 3)).repeat(10, axis=0) + rng.normal(0, 0.01, (1400, 3))
    model = SAILAutoPipeline(task="classification", random_state=0).train(X[:100], y[:100])
    for start in range(100, 1400, 2):
        model.observe(X[start : start + 2], [start, start + 1])
        if start >= 140:
            model.label([start - 40, start - 39], y[start - 40 : start - 38])
    assert sum(member["weight"] for member in model.members if member["name"] == "Neighbours") < 0.3


def test_predict_does_not_change_the_ensemble():
    X, y = make_mixed_table(400)
    model = SAILAutoPipeline(random_state=0)
    predict_prequentially(model, X, y)
    ensemble = model.strategy.learner
    state = pickle.dumps(ensemble)
    ensemble.predict(model.strategy.window.last(50))
    assert pickle.dumps(ensemble) == state


def test_one_large_batch_is_learned():
    X, y = make_mixed_table(4000)
    model = SAILAutoPipeline(random_state=0).train(X[:1], y[:1]).train(X[1:3000], y[1:3000])
    assert np.abs(model.predict(X[3000:]) - y[3000:]).mean() < 0.25
