import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from river import linear_model
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier

from sail_strategies import Callback, SAILAutoPipeline
from sail_strategies.features.means import KeyedMeans

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(3000, 2)), columns=["a", "b"])
AMOUNTS = (3 * X.a + RNG.normal(size=len(X))).to_numpy()
CLASSES = np.where(AMOUNTS > 0, "yes", "no")


def make_single_model(pipeline, **settings):
    settings = {"search_method": "grid", "search_data_size": 100, **settings}
    return SAILAutoPipeline(pipeline, pipeline_strategy="DetectAndRetrain", random_state=0, **settings)


def test_each_id_has_its_own_outcome_and_a_bad_label_changes_nothing():
    model = make_single_model(DecisionTreeClassifier(), max_pending=3).train(X[:100], CLASSES[:100])
    model.observe(X[:2], ["old", "a"])
    model.observe(X[2:4], ["b", "c"])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="all text or all numbers"):
        model.label_each(["a", "x", "b"], ["no", "no", 1])
    assert pickle.dumps(model) == before
    outcomes = model.label_each(["a", "old", "x", "a", "b", "b"], ["no", "new", "new", "no", "no", "yes"])
    assert outcomes == ["accepted", "expired", "unknown", "repeated", "accepted", "corrected"]
    assert (model.rows_seen, list(model.pending_ids), list(model.classes_)) == (102, ["c"], ["no", "yes"])
    assert model.label_each(["b"], ["no"]) == ["repeated"]
    assert model.label_each(["b"], ["no"], force=True) == ["corrected"]
    model.observe(X[:1], ["b"])
    assert model.label_each(["b"], ["yes"]) == ["accepted"]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_corrected_scores_are_those_of_the_right_labels(task, tmp_path):
    if task == "classification":
        y = CLASSES
        wrong_labels = ["no"] * 1500
        scoring = ["Accuracy", "F1", "LogLoss", "ROCAUC", "AveragePrecision"]
        pipeline = linear_model.LogisticRegression()
    else:
        y = AMOUNTS
        wrong_labels = AMOUNTS[:1500] + 9
        scoring = ["MAE", "RMSE", "R2", "SMAPE", "Pinball(0.9)"]
        pipeline = linear_model.LinearRegression()
    reference_model, corrected = (
        make_single_model(pipeline, scoring=scoring).train(X[-100:], y[-100:]) for _ in range(2)
    )
    for model, labels in ((reference_model, y[:1500]), (corrected, wrong_labels)):
        model.observe(X[:1500], range(1500))
        model.label(range(1500), labels)
    corrected.save_model(tmp_path / "model.sail")
    corrected = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    for ids in np.split(RNG.permutation(1500), 3):
        assert set(corrected.label_each(ids, y[ids])) <= {"corrected", "repeated"}
    assert corrected.rows_seen == reference_model.rows_seen
    assert corrected.metrics == pytest.approx(reference_model.metrics)
    assert corrected.recent_metrics == pytest.approx(reference_model.recent_metrics)


def test_the_default_learns_a_class_that_only_corrections_bring():
    model = SAILAutoPipeline(random_state=0, effort=0.2).train(X[-50:], ["no"] * 50)
    model.observe(X[:600], range(600))
    model.label(range(600), ["no"] * 600)
    model.label_each(range(600), CLASSES[:600])
    assert model.metrics["Accuracy"] == pytest.approx(np.mean(CLASSES[:600] == "no"))
    assert metrics.accuracy_score(CLASSES[600:900], model.predict(X[600:900])) > 0.8


def test_a_correction_finds_its_row_in_a_history_that_was_sorted():
    frame = X[:60].assign(when=pd.date_range("2024-01-01", periods=60)[::-1])
    model = SAILAutoPipeline(time_column="when", effort=0.2)
    model.remember(frame, range(60))
    model.label(range(60), AMOUNTS[:60]).label_each([7], [0.5])
    retained = model.strategy.window.get_retained_rows()
    assert retained.column("a")[retained.y == 0.5].tolist() == [frame.a[7]]


class PausingCallback(Callback):
    """Stops a `train` halfway, with the features updated and the members reweighted."""

    def __init__(self):
        self.paused = threading.Event()
        self.resumed = threading.Event()

    def on_action(self, model, action, *times):
        self.paused.set()
        assert self.resumed.wait(60)


def test_other_threads_predict_from_a_consistent_replica_during_training():
    model = SAILAutoPipeline(background=True, random_state=0, effort=0.2).train(X[:300], AMOUNTS[:300])
    model.observe(X[:1], ["waiting"])
    later_rows = X[700:710]
    old_predictions = model.predict(later_rows)
    interval = model.predict_interval(later_rows)
    callback = PausingCallback()
    model.add_callback(callback)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(model.train, X[300:600].assign(c=1.0), AMOUNTS[300:600] + 5)
        try:
            assert callback.paused.wait(60)
            assert sys.getswitchinterval() < 0.001
            assert model.predict_interval(later_rows).tolist() == interval.tolist()
            assert model.observe(later_rows.assign(d="x"), range(10)).tolist() == old_predictions.tolist()
            served_without_ids = model.predict(X[710:720])
            for repeated in ("waiting", 3):
                with pytest.raises(ValueError, match="already waits"):
                    model.observe(X[:1], [repeated])
        finally:
            callback.resumed.set()
        training.result()
    assert sys.getswitchinterval() == 0.005
    assert model.predict(later_rows.assign(c=1.0)).tolist() != old_predictions.tolist()
    total_error = model.metrics["MAE"] * 300
    model.label(range(10), AMOUNTS[700:710]).train(X[710:720], AMOUNTS[710:720])
    errors = np.abs(AMOUNTS[700:720] - np.r_[old_predictions, served_without_ids]).sum()
    assert model.metrics["MAE"] == pytest.approx((total_error + errors) / 320)
    assert list(model.pending_ids) == ["waiting"]


def test_an_interval_for_far_rows_fits_nothing_once_one_has_been_asked_for(monkeypatch):
    timestamped_rows = X.assign(day=pd.date_range("2024-01-01", periods=len(X), freq="h"))
    model = SAILAutoPipeline(background=True, random_state=0, effort=0.1, search_data_size=5000)
    model.train(timestamped_rows[:200], X.a[:200]).predict_interval(timestamped_rows[200:201])
    model.train(timestamped_rows[200:210], X.a[200:210]).train(timestamped_rows[210:600], X.a[210:600])
    monkeypatch.delattr("sail_strategies.insight.uncertainty.make_holdout")
    assert np.isfinite(model.predict_interval(timestamped_rows[-1:])).all()


def test_a_copy_of_keyed_means_is_independent_of_the_original():
    means = KeyedMeans()
    keys = np.array([7, 8])
    means.add(keys[:1], np.ones((1, 1)), [0.0])
    copied = copy.deepcopy(means)
    means.add(keys, np.ones((2, 1)), [0.0])
    assert copied.read(keys, 1)[0].tolist() == [[1], [0]]


def test_rows_that_threads_observe_during_training_are_each_scored_once_as_served():
    model = SAILAutoPipeline(background=True, random_state=0, effort=0.2, search_data_size=5000)
    rows = X.to_dict("records")
    model.train(rows[:100], AMOUNTS[:100])

    def run_client(first_row):
        served = []
        for start in range(first_row, first_row + 200, 10):
            ids = range(start, start + 10)
            extended = [rows[index] | {"c": 1.0} if start % 200 >= 100 else rows[index] for index in ids]
            served += model.observe(extended, ids).tolist()
            assert model.label_each(ids, AMOUNTS[ids]) == ["accepted"] * 10
        return served

    with ThreadPoolExecutor(3) as pool:
        served = np.concatenate(list(pool.map(run_client, (200, 400, 600))))
    assert (model.rows_seen, len(model.pending_ids), model.event_counts["column"]) == (700, 0, 1)
    assert model.metrics["MAE"] == pytest.approx(np.abs(served - AMOUNTS[200:800]).mean())


def test_the_default_learns_a_new_column():
    channels = np.random.default_rng(1).choice(["web", "shop"], len(X))
    y = AMOUNTS + 10 * (channels == "web")
    extended = X.assign(channel=channels)
    model = SAILAutoPipeline(random_state=0, effort=0.2, search_data_size=5000).train(X[:2000], y[:2000])
    model.observe(X[:1], ["before"])
    served = model.predict(extended[2000:2100])
    assert (model.n_features_in_, model.event_counts.get("column")) == (2, None)
    model.train(X[1900:2000] + 1e-3, y[1900:2000])
    total_error = model.metrics["MAE"] * 100
    model.train(extended[2000:2100], y[2000:2100])
    assert model.metrics["MAE"] == pytest.approx((total_error + np.abs(served - y[2000:2100]).sum()) / 200)
    assert [event.details for event in model.events if event.kind == "column"] == [
        {"name": "channel", "kind": "text"}
    ]
    for start in range(2100, 2900, 100):
        model.train(extended[start : start + 100], y[start : start + 100])
    assert np.abs(model.predict(extended[2900:]) - y[2900:]).mean() < 2  # It is 5 without the column.
    model.label(["before"], y[:1]).train(X[:5], y[:5])

    before = pickle.dumps(model)
    rows = extended[:3].to_dict("records")
    renamed = [*rows, {"A": 1, "b": 2, "channel": "web"}]
    for invalid_rows in (
        extended[:4].rename(columns={"channel": "via"}),
        extended[:4].rename(columns={"a": "A"}),
        renamed,
    ):
        with pytest.raises(ValueError, match=r"missing the columns .* unknown columns"):
            model.train(invalid_rows, y[:4])
    with pytest.raises(ValueError, match="missing the columns"):
        model.predict_one({"A": 1})
    assert pickle.dumps(model) == before


def test_a_users_pipeline_does_not_see_a_new_column():
    reference = make_single_model(DecisionTreeClassifier()).train(X[:50], CLASSES[:50])
    model = make_single_model(DecisionTreeClassifier()).train(X[:50], CLASSES[:50])
    extended = X.assign(channel="web")
    reference.train(X[50:300], CLASSES[50:300])
    model.train(extended[50:300], CLASSES[50:300])
    assert model.predict(extended[300:]).tolist() == reference.predict(X[300:]).tolist()
    assert model.event_counts["column"] == 1
