"""Calls that must change nothing, or that must work while another is under way."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from streams import make_linear_stream, make_small_model

from sail_strategies import Callback, SAILAutoPipeline
from sail_strategies.errors import InvalidDataError, InvalidIdError, InvalidLabelError

X, Y = make_linear_stream(300)
_, AMOUNTS = make_linear_stream(300, task="regression")


def test_best_pipeline_is_a_snapshot():
    model = SAILAutoPipeline(task="classification", effort=0.1, random_state=0).train(X[:200], Y[:200])
    snapshot = model.best_pipeline
    expected = snapshot.predict_proba(X[200:])
    model.train(X[200:], Y[200:] + 2)
    np.testing.assert_array_equal(snapshot.predict_proba(X[200:]), expected)


def test_quantiles_do_not_replace_the_served_interval():
    served_intervals = []

    class IntervalRecorder(Callback):
        def on_batch(self, model, rows, prediction):
            served_intervals.append(prediction.interval)

    model = make_small_model(task="regression").train(X[:200], AMOUNTS[:200])
    model.add_callback(IntervalRecorder())
    interval = model.predict_interval(X[200:250], 0.9)
    model.predict_quantiles(X[200:250], [0.5, 0.95])
    model.train(X[200:250], AMOUNTS[200:250])
    model.predict_quantiles(X[250:], [0.5, 0.95])
    model.train(X[250:], AMOUNTS[250:])
    np.testing.assert_array_equal(served_intervals[0], interval)
    assert served_intervals[1] is None


@pytest.mark.parametrize(
    "params",
    [
        {"threshold": 0.001, "bogus": 1},
        {"threshold": 0.001, "pipeline__logisticregression__C": 5.0, "pipeline__bogus": 1},
        {"effort": 3.0, "threshold": 7},
    ],
)
def test_a_refused_set_params_changes_nothing(params):
    model = SAILAutoPipeline(make_pipeline(LogisticRegression()), random_state=0).train(X[:200], Y[:200])
    expected_params = repr(model.get_params())
    expected = model.predict(X[200:])
    with pytest.raises(ValueError, match=r"bogus|threshold must be"):
        model.set_params(**params)
    assert repr(model.get_params()) == expected_params
    np.testing.assert_array_equal(model.predict(X[200:]), expected)


@pytest.mark.parametrize("background", [False, True])
def test_predict_works_while_another_thread_fits(background):
    model = make_small_model(background=background, search_data_size=1000).train(X, Y)
    is_done = threading.Event()

    def predict_until_done():
        count = 0
        while not is_done.wait(0.0001):
            assert model.predict_proba(X[:2]).shape == (2, len(model.classes_))
            count += 1
        return count

    with ThreadPoolExecutor(1) as executor:
        predicting = executor.submit(predict_until_done)
        try:
            for _ in range(10):
                model.fit(X, Y)
                with pytest.raises(ValueError, match="continuous"):
                    model.fit(X, Y + 0.5)
        finally:
            is_done.set()
        assert predicting.result() > 0


def test_pending_ids_can_be_labelled_while_iterating():
    model = make_small_model().train(X[:50], Y[:50])
    model.observe(X[50:60], range(50, 60))
    assert model.pending_ids == set(range(50, 60))
    for row_id in model.pending_ids:
        model.label([row_id], [Y[row_id]])
    assert (len(model.pending_ids), model.rows_seen) == (0, 60)


@pytest.mark.parametrize(
    ("labels", "weights", "error_class"),
    [([1.5, 1e308], None, InvalidLabelError), ([1.5, 2.5], [1.0, 1e308], InvalidDataError)],
)
def test_values_that_would_overflow_are_refused_with_their_row(labels, weights, error_class):
    model = SAILAutoPipeline(effort=0.1).train(X[:50], AMOUNTS[:50])
    with warnings.catch_warnings(action="error"), pytest.raises(error_class, match=r"1e\+308") as raised:
        model.train(X[:2], labels, weights)
    assert (raised.value.row, model.rows_seen) == (1, 50)


def test_an_unknown_id_is_reported_with_its_row():
    model = make_small_model().train(X[:50], Y[:50])
    model.observe(X[:1], ["known"])
    with pytest.raises(InvalidIdError, match="'other' is unknown") as raised:
        model.label(["known", "other"], [0, 1])
    assert raised.value.row == 1
