import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from streams import BUILT_IN, get_events, make_linear_stream, make_small_model, run_stream

from sail_strategies import SAILAutoPipeline

X, Y = make_linear_stream(1200, flips=[600])


@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1000))
def test_labels_in_any_order_are_scored_against_the_prediction_made_at_the_time(seed):
    rng = np.random.default_rng(seed)
    model = make_small_model("PrequentialTraining", scoring=["Accuracy", "LogLoss"]).train(X[:100], Y[:100])
    predicted, probabilities, pending = [], [], []
    for rows in np.split(np.arange(100, 1200), 11):
        probabilities += model.predict_proba(X[rows]).tolist()
        predicted += model.observe(X[rows], rows).tolist()
        pending = rng.permutation([*pending, *rows]).tolist()
        count = rng.integers(len(pending))
        model.label(pending[:count], Y[pending[:count]])
        del pending[:count]
    assert sorted(model.pending_ids) == sorted(pending)
    model.label(pending, Y[pending])
    expected = {"Accuracy": (Y[100:] == predicted).mean(), "LogLoss": log_loss(Y[100:], probabilities)}
    assert model.metrics == pytest.approx(expected)


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_prompt_labels_equal_train(strategy):
    prompt, trained = (make_small_model(strategy).train(X[:50], Y[:50]) for _ in range(2))
    predicted = []
    for rows in np.split(np.arange(50, 1200), 23):
        ids = [f"order-{row}" for row in rows]
        predicted += prompt.observe(X[rows], ids).tolist()
        prompt.label(ids, Y[rows])
    assert predicted == run_stream(trained, X[50:], Y[50:]).tolist()
    assert prompt.events == trained.events


def test_a_row_is_learned_with_the_features_it_was_predicted_with():
    def get_learned_features(later_rows):
        model = SAILAutoPipeline(random_state=0).train(X[:20], Y[:20])
        model.observe(X[20:21], ["early"])
        model.train(X[30 : 30 + later_rows], Y[30 : 30 + later_rows])
        return model.label(["early"], [0]).strategy.window.last(1).features

    np.testing.assert_array_equal(get_learned_features(20), get_learned_features(0))


def test_rows_can_wait_before_there_is_a_model():
    model = make_small_model()
    with pytest.raises(NotFittedError):
        model.observe(X[:5], range(5))
    model.remember(X[:100], range(100))
    model.label(range(50), Y[:50])
    predicted = model.observe(X[100:150], range(100, 150))
    ids = np.random.default_rng(0).permutation(np.arange(50, 150))
    model.label(ids, Y[ids])
    assert model.rows_seen == 150
    assert model.progressive_score == pytest.approx((predicted == Y[100:150]).mean())


def test_the_oldest_rows_expire_and_are_counted():
    model = make_small_model(max_pending=100).train(X[:50], Y[:50])
    for start in range(0, 300, 60):
        model.observe(X[start : start + 60], range(start, start + 60))
    assert list(model.pending_ids) == list(range(200, 300))
    assert model.expired_rows == 200
    assert get_events(model, "expired")[0].details == {"rows": 20, "total": 20}
    with pytest.raises(ValueError, match=r"expired \(200 rows have"):
        model.label([0], [1])


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda model: model.label([1, 99], [0, 1]), "99 is unknown"),
        (lambda model: model.label([0], [1]), "0 is unknown"),
        (lambda model: model.label([1, 1], [0, 1]), "1 is repeated"),
        (lambda model: model.label([1, 2], [0]), "lengths differ"),
        (lambda model: model.label([1, 2], [0, 0.5]), "continuous"),
        (lambda model: model.label("12", [0, 1]), "ids must be"),
        (lambda model: model.observe(X[:2], [7, 2]), "2 is repeated"),
        (lambda model: model.observe(X[:2], [7, 7]), "7 is repeated"),
        (lambda model: model.observe(X[:2], [7, np.nan]), "missing"),
        (lambda model: model.observe(X[:2], [7]), "lengths differ"),
    ],
)
def test_an_invalid_call_changes_nothing(invalid_call, message):
    model = make_small_model().train(X[:50], Y[:50])
    model.observe(X[:4], range(4))
    before = pickle.dumps(model.label([0], [1]))
    with pytest.raises((ValueError, TypeError), match=message):
        invalid_call(model)
    assert pickle.dumps(model) == before


def test_ids_may_be_tuples_and_a_missing_label_releases_its_row():
    model = make_small_model().train(X[:50], Y[:50])
    model.observe(X[:2], [("shop", 1), ("shop", 2)])
    model.label([("shop", 2), ("shop", 1)], [None, 1])
    assert (model.missing_labels, model.rows_seen, len(model.pending_ids)) == (1, 51, 0)
