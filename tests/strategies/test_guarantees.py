"""The guarantees of every strategy. `check_strategy` covers purity, seeds and memory as well."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from streams import (
    BUILT_IN,
    CLASSIC,
    RowSpy,
    ScriptedDetector,
    ScriptedSearch,
    get_events,
    make_linear_stream,
    make_numbered_stream,
    make_small_model,
    run_stream,
)

from sail_strategies import SAILAutoPipeline


@pytest.mark.parametrize("strategy", CLASSIC[:4])
def test_detector_receives_every_row_after_first_batch(strategy):
    X, y = make_linear_stream(1200, flips=[500])
    model = make_small_model(strategy, drift_detector=ScriptedDetector(500))
    predicted = run_stream(model, X, y)
    assert model.strategy.monitor.detector.losses == (predicted != y[50:]).tolist()


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_model_predicts_after_first_labelled_row(strategy):
    X, y = make_linear_stream(150)
    model = SAILAutoPipeline(pipeline_strategy=strategy, random_state=0)
    with pytest.raises(NotFittedError):
        model.predict(X)
    predicted = run_stream(model, X, y, size=1)
    assert len(predicted) == 149
    assert (predicted == y[1:])[70:].mean() > 0.7


def test_baseline_serves_until_pipeline_can_be_fitted():
    X, y = make_linear_stream(100)
    model = make_small_model(pipeline=KNeighborsClassifier(25))
    assert set(run_stream(model, X, y, size=1)) == {0, 1}
    assert isinstance(model.best_pipeline, KNeighborsClassifier)
    assert model.events == []


@pytest.mark.parametrize("strategy", ["DetectAndRetrain", "DetectAndIncrement"])
def test_drift_response_is_immediate_and_continues_on_later_rows(strategy):
    X, y = make_numbered_stream(1000, flip=520)
    model = make_small_model(strategy, pipeline=RowSpy())
    before = list(range(200)) if strategy == "DetectAndIncrement" else []
    run_stream(model, X[:550], y[:550])
    assert model.best_pipeline.learned_ == before + list(range(520, 550))
    run_stream(model, X[550:], y[550:])
    assert model.best_pipeline.learned_ == before + list(range(520, 750))
    assert len(get_events(model, "drift")) == 1


@pytest.mark.parametrize("strategy", CLASSIC[:1] + CLASSIC[-1:])
def test_no_row_is_learned_twice(strategy):
    model = make_small_model(strategy, pipeline=RowSpy(), incremental_training=True)
    run_stream(model, *make_numbered_stream(1000, flip=520))
    assert model.best_pipeline.learned_ == list(range(1000))


def test_refit_keeps_fitted_transformers():
    X, y = make_linear_stream(1000, flips=[500])
    model = make_small_model(pipeline=make_pipeline(StandardScaler(), LogisticRegression()))
    run_stream(model, X, y)
    scaler, final = model.best_pipeline
    assert scaler.mean_ == pytest.approx(X[:200].mean(axis=0))
    assert (final.coef_ < 0).all()


def test_search_after_drift_uses_only_rows_since_change():
    model = make_small_model("DetectAndRestart", pipeline=RowSpy())
    run_stream(model, *make_numbered_stream(1000, flip=520))
    assert model.best_pipeline.learned_ == list(range(520, 750))


def test_second_drift_during_collection_starts_another_search():
    X, y = make_numbered_stream(2000)
    wrong = np.random.default_rng(0).random(2000) < np.select([X[:, 0] >= 800, X[:, 0] >= 600], [1, 0.3])
    model = make_small_model("DetectAndRestart", pipeline=RowSpy(), search_data_size=400)
    run_stream(model, X, y ^ wrong)
    assert len(get_events(model, "drift")) == 2
    assert model.best_pipeline.learned_[0] == pytest.approx(800, abs=5)


def test_folds_are_time_ordered_and_train_on_both_classes():
    X, _ = make_linear_stream(1000)
    y = np.zeros(1000, int)
    y[400::60] = 1
    model = make_small_model(search_method=ScriptedSearch, search_data_size=1000).train(X, y)
    assert len(model.cv_results["cv"]) == 3
    for train, validation in model.cv_results["cv"]:
        assert train.max() < validation.min()
        assert set(y[train]) == {0, 1}


def test_splitter_without_time_order_raises():
    with pytest.raises(ValueError, match="come before its training rows"):
        make_small_model(search_method_params={"cv": KFold(3)}).train(*make_linear_stream(200))


def test_failed_candidate_is_recorded_and_skipped():
    model = make_small_model(pipeline=RowSpy(), pipeline_params_grid={"fail_from": [0, np.inf]})
    run_stream(model, *make_numbered_stream(200))
    assert model.best_params == {"fail_from": np.inf}
    assert any("scripted failure" in str(error) for error in model.cv_results["error"])


def test_first_search_raises_if_all_candidates_fail():
    class FailsLater(LogisticRegression):
        def fit(self, X, y):
            if len(y) > 20:
                raise ArithmeticError("scripted failure")
            return super().fit(X, y)

    model = make_small_model(pipeline=FailsLater())
    X, y = make_numbered_stream(200)
    model.train(X[:20], y[:20])
    with pytest.raises(ValueError, match="scripted failure"):
        model.train(X[20:], y[20:])
    assert len(model.predict(X)) == 200


@pytest.mark.parametrize(
    ("strategy", "kind"), [("DetectAndRestart", "search_failed"), (CLASSIC[1], "fit_failed")]
)
def test_failed_drift_response_keeps_current_model(strategy, kind):
    model = make_small_model(strategy, pipeline=RowSpy(fail_from=300))
    run_stream(model, *make_numbered_stream(1000, flip=520))
    assert "scripted failure" in get_events(model, kind)[0].details["error"]
    assert model.best_pipeline.learned_ == list(range(200))


def test_user_objects_are_not_modified():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    detector = ScriptedDetector()
    grid = {"logisticregression": [LogisticRegression(C=0.1), LogisticRegression()]}
    before = pickle.dumps((pipeline, detector, grid))
    model = make_small_model(pipeline=pipeline, pipeline_params_grid=grid, drift_detector=detector)
    run_stream(model, *make_linear_stream(400))
    assert pickle.dumps((pipeline, detector, grid)) == before


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("strategy", CLASSIC)
def test_recovery_after_a_known_drift(strategy, task):
    X, y = make_linear_stream(1600, flips=[800], task=task)
    errors = np.abs(run_stream(make_small_model(strategy, task), X, y) - y[50:])
    assert errors[-300:].mean() < 1.5 * errors[450:750].mean() + 0.03
    assert errors[750:800].mean() > 3 * errors[450:750].mean()


@pytest.mark.parametrize("strategy", ["DetectAndIncrement", "PrequentialTraining"])
def test_incremental_strategy_rejects_batch_learner_at_first_batch(strategy):
    grid = {"model": [RowSpy(), LogisticRegression()]}
    model = make_small_model(strategy, pipeline=[("model", RowSpy())], pipeline_params_grid=grid)
    with pytest.raises(ValueError, match=f"{strategy} needs an incremental learner.*LogisticRegression"):
        model.train(*make_numbered_stream(5))


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(CLASSIC),
    st.lists(st.integers(1, 500), min_size=1, max_size=8).filter(lambda sizes: np.mean(sizes) > 10),
)
def test_any_batch_sizes_score_each_row_once_and_recover(strategy, sizes):
    X, y = make_linear_stream(2400, flips=[1100])
    boundaries = np.cumsum(np.resize(sizes, 2400))
    model = make_small_model(strategy)
    correct = []
    for rows in np.split(np.arange(2400), boundaries[boundaries < 2400]):
        if model.is_fitted:
            correct += (model.predict(X[rows]) == y[rows]).tolist()
        model.train(X[rows], y[rows])
    assert model.rows_seen == len(correct) + sizes[0] == 2400
    assert model.progressive_score == pytest.approx(np.mean(correct))
    assert (model.predict(X[-300:]) == y[-300:]).mean() > 0.85


@pytest.mark.parametrize("batch_size", [1, 37, 400])
def test_incremental_model_is_independent_of_batch_size(batch_size):
    X, y = make_linear_stream(700)
    whole, chunked = (make_small_model("PrequentialTraining").train(X[:200], y[:200]) for _ in range(2))
    whole.train(X[200:], y[200:])
    run_stream(chunked, X[200:], y[200:], batch_size)
    assert np.array_equal(whole.predict_proba(X), chunked.predict_proba(X))
