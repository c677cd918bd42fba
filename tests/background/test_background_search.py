import gc
import os
import signal

import numpy as np
import pytest
from background.gate import Gate, GatedSearch, compute_accuracy, make_batch, train_batches
from ray_backend.support import has_exited
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from streams import get_events
from waiting import wait_until

from sail_strategies import SAILAutoPipeline

pytestmark = pytest.mark.xdist_group("jobs")  # They share one worker process.


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def start_first_search(gate, **settings):
    """Return a model whose first search has just begun."""
    defaults = {
        "pipeline": GaussianNB(),
        "pipeline_params_grid": {"var_smoothing": [1e-9, 1e-3]},
        "pipeline_strategy": "DetectAndRestart",
        "search_method": GatedSearch,
        "search_method_params": {"directory": str(gate.directory)},
        "search_data_size": 200,
        "background": True,
        "random_state": 0,
    }
    model = SAILAutoPipeline(**defaults | settings)
    train_batches(model, 4)
    assert model.searching
    return model


def start_second_search(gate, **settings):
    """Return a model that has searched once, and is searching after the label moved to column 1."""
    gate.open()
    model = start_first_search(gate, **settings)
    model.finish_search()
    gate.close()
    train_batches(model, 10)
    train_batches(model, 8, column=1)
    assert model.searching
    return model


def test_model_serves_during_search_and_winner_learns_all_rows(gate):
    model = start_first_search(gate, incremental_training=True)
    train_batches(model, 10)
    assert gate.wait_for_worker() != os.getpid()
    assert model.best_params is None
    assert model.best_pipeline.class_count_.sum() == 700
    assert model.progressive_score > 0.9
    gate.open()
    model.strategy.running_search.wait()
    assert model.best_params is None  # Only `train` changes the model.
    train_batches(model, 1)
    assert model.searching  # Catching up is spread over several batches.
    train_batches(model, 4)
    assert not model.searching
    assert len(get_events(model, "search")) == 1
    assert model.best_pipeline.class_count_.sum() == model.rows_seen == 950


def test_batch_winner_is_refitted_with_missed_rows(gate):
    model = start_first_search(
        gate, pipeline=DecisionTreeClassifier(), pipeline_params_grid={"max_depth": [1, 2]}
    )
    train_batches(model, 3)
    gate.open()
    model.finish_search()
    assert model.best_pipeline.tree_.n_node_samples[0] == 350


def test_winner_refitted_for_new_class_learns_all_rows(gate):
    parent_pid = os.getpid()

    class Gated(GaussianNB):
        def fit(self, X, y):
            if os.getpid() != parent_pid and len(set(y)) == 3:
                wait_until(lambda: gate.read_command() == "fit")
            return super().fit(X, y)

    model = start_first_search(gate, pipeline=Gated())
    X, y = make_batch(0)
    model.train(X, np.where(X[:, 1] > 1, "aside", y))
    gate.open()
    model.strategy.running_search.wait()
    train_batches(model, 3)  # The first of these starts the fit.
    gate.open("fit")
    model.finish_search()
    assert model.best_pipeline.class_count_.sum() == model.rows_seen == 400


def test_background_search_equals_foreground_search(gate):
    gate.open()
    settings = {
        "pipeline": DecisionTreeClassifier(max_features=1),
        "pipeline_params_grid": {"max_depth": [2, 4]},
    }
    model = start_first_search(gate, **settings)
    model.finish_search()
    foreground = SAILAutoPipeline(**model.get_params(deep=False) | {"background": False})
    train_batches(foreground, 4)
    np.testing.assert_array_equal(
        model.cv_results["mean_test_score"], foreground.cv_results["mean_test_score"]
    )


def test_second_drift_during_search_starts_another_search(gate):
    model = start_second_search(
        gate, pipeline=DecisionTreeClassifier(), pipeline_params_grid={"max_depth": [1, 2]}
    )
    for _ in range(8):  # The model in service had fallen to chance. Now it is always wrong.
        X, y = make_batch(model.rows_seen)
        model.train(X, np.where(y == "up", "down", "up"))
    assert len(get_events(model, "drift")) == 2
    gate.open()
    model.finish_search()
    assert len(get_events(model, "search")) == 3
    assert compute_accuracy(model, 0) < 0.1


@pytest.mark.parametrize("pipeline", [GaussianNB(), DecisionTreeClassifier()])
def test_drift_is_detected_in_winner_errors_on_missed_rows(gate, pipeline):
    model = start_second_search(gate, pipeline=pipeline, pipeline_params_grid={})
    train_batches(model, 12, column=2)  # The model in service is at chance before and after.
    gate.open()
    for _ in range(12):
        model.finish_search()
        train_batches(model, 1, column=2)
    assert compute_accuracy(model, 2) > 0.9
    assert get_events(model, "drift")[-1].details["change_row"] == pytest.approx(1100, abs=30)


@pytest.mark.parametrize(("fault", "cause"), [("fail", "disk is full"), ("killed", "WorkerDiedError")])
def test_failed_search_keeps_the_model_in_service(gate, fault, cause):
    model = start_second_search(gate)
    before = model.best_pipeline
    if fault == "killed":
        os.kill(gate.wait_for_worker(), signal.SIGKILL)
    else:
        gate.open("fail")
    model.finish_search()
    (failure,) = get_events(model, "search_failed")
    assert cause in failure.details["error"]
    assert np.array_equal(model.best_pipeline.theta_, before.theta_)
    train_batches(model, 1, column=1)


def test_failed_first_search_raises_its_cause(gate):
    model = start_first_search(gate)
    gate.open("fail")
    with pytest.raises(OSError, match="disk is full"):
        model.finish_search()
    assert compute_accuracy(model, 0) > 0.9


def test_search_restarts_after_save_and_load(gate, tmp_path):
    model = start_second_search(gate)
    gate.wait_for_worker()
    model.save_model(tmp_path / "model.sail")
    loaded = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    assert loaded.searching
    gate.open()
    for instance in (model, loaded):
        train_batches(instance, 2, column=1)
        instance.finish_search()
    assert compute_accuracy(loaded, 1) > 0.9
    X, _ = make_batch(0)
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X))


def test_deleting_model_terminates_worker(gate):
    model = start_first_search(gate)
    worker = gate.wait_for_worker()
    del model
    gc.collect()
    wait_until(lambda: has_exited(worker), 20)
