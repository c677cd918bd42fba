"""Pipelines of scikit-learn, river or both: inputs, grids, seeds, weights and `best_pipeline`."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
import threadpoolctl
from river import (
    base,
    compose,
    ensemble,
    forest,
    linear_model,
    naive_bayes,
    neighbors,
    optim,
    preprocessing,
    stats,
    tree,
)
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from streams import CLASSIC, get_events, make_linear_stream, make_river_pipeline, make_small_model, run_stream

from sail_strategies.threads import limit_threads


def make_river_classifier():
    return linear_model.LogisticRegression(optim.SGD(0.1))


def make_river_imputer():
    return preprocessing.StatImputer(*((name, stats.Mean()) for name in "ab"))


PIPELINES = {
    "scikit-learn": make_pipeline(SimpleImputer(), StandardScaler(), SGDClassifier("log_loss")),
    "river": make_river_imputer() | preprocessing.StandardScaler() | make_river_classifier(),
    "river without an imputer": preprocessing.StandardScaler() | make_river_classifier(),
    "river union": (compose.Select("a") + compose.Select("b", "c"))
    | make_river_imputer()
    | make_river_classifier(),
    "scikit-learn, river": make_pipeline(SimpleImputer(), compose.Select(*"abc"), make_river_classifier()),
    "river, scikit-learn": make_pipeline(preprocessing.StandardScaler(), SimpleImputer(), GaussianNB()),
    "nested": make_pipeline(make_pipeline(SimpleImputer(), StandardScaler()), make_river_pipeline()),
}


def make_frame_with_missing_values(rows, flips=()):
    X, codes = make_linear_stream(rows, flips)
    X[np.random.default_rng(1).random(X.shape) < 0.03] = np.nan
    return pd.DataFrame(X, columns=list("abc")), np.array(["down", "up"])[codes]


@pytest.mark.parametrize("strategy", ["DetectAndRetrain", "DetectAndWarmStart", "PrequentialTraining"])
@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines_learn_text_labels_with_missing_inputs(name, strategy):
    X, y = make_frame_with_missing_values(2000 if strategy == "PrequentialTraining" else 1100, flips=[400])
    model = make_small_model(strategy, pipeline=PIPELINES[name])
    predicted = run_stream(model, X, y, size=100)
    assert (predicted[-300:] == y[-300:]).mean() > 0.8
    probabilities = model.predict_proba(X[:50])
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert model.classes_[probabilities.argmax(axis=1)].tolist() == model.predict(X[:50]).tolist()
    assert not any(kind.endswith("failed") for kind in model.event_counts)


@pytest.mark.parametrize("name", ["scikit-learn", "river", "scikit-learn, river"])
def test_best_pipeline_is_library_object(name):
    X, y = make_frame_with_missing_values(300)
    model = make_small_model(pipeline=PIPELINES[name]).train(X, y)
    best = model.best_pipeline
    X = X.dropna()
    if name == "river":
        assert isinstance(best, compose.Pipeline)
        predicted = [best.predict_one(x) for x in X.to_dict("records")]
    else:
        assert isinstance(best[0], SimpleImputer)
        predicted = best.predict(X).tolist()
    assert predicted == model.predict(X).tolist()


@pytest.mark.parametrize("name", ["scikit-learn", "scikit-learn, river", None])
def test_best_pipeline_is_unchanged_by_later_training(name):
    X, y = make_frame_with_missing_values(500, flips=[250])
    y = np.where(np.arange(500) >= 450, "new", y)
    model = make_small_model("DetectAndBlend", pipeline=PIPELINES.get(name), effort=0.2)
    snapshot = model.train(X[:250], y[:250]).best_pipeline
    expected = snapshot.predict_proba(X[:50])
    run_stream(model, X[250:], y[250:])
    assert len(model.classes_) == 3
    assert np.array_equal(snapshot.predict_proba(X[:50]), expected)


def test_river_pipeline_matches_direct_training():
    X, y = make_linear_stream(600)
    reference = make_river_pipeline()
    model = make_small_model("PrequentialTraining", pipeline=make_river_pipeline())
    for x, label in zip(X, y, strict=True):
        reference.learn_one(dict(enumerate(x)), label)
    run_stream(model, X, y)
    assert model.best_pipeline["model"].weights == pytest.approx(reference["model"].weights)


def test_nested_parameters_and_whole_steps_are_searchable():
    X, _ = make_linear_stream(600)
    y = (np.abs(X[:, 0]) > 0.7).astype(int)
    grid = [
        {
            "scale": ["passthrough", StandardScaler()],
            "model": [make_river_classifier()],
            "model__optimizer__lr": [0.3],
        },
        {
            "scale": [preprocessing.MinMaxScaler()],
            "model": [DecisionTreeClassifier()],
            "model__max_depth": [1, 3],
        },
    ]
    pipeline = Pipeline([("scale", "passthrough"), ("model", "passthrough")])
    model = make_small_model(pipeline=pipeline, pipeline_params_grid=grid, search_method="grid").train(X, y)
    assert len(model.cv_results["params"]) == 4
    assert not any(model.cv_results["error"])
    assert model.best_pipeline["model"].max_depth == 3


def test_nested_river_parameter_is_set():
    grid = {"model__optimizer__lr": [0.25], "scale": [None]}
    model = make_small_model(pipeline_params_grid=grid).train(*make_linear_stream(200))
    assert model.best_pipeline["model"].optimizer.learning_rate == 0.25
    assert list(model.best_pipeline.steps) == ["model"]


def test_sklearn_search_class_is_supported():
    model = make_small_model(search_method=GridSearchCV).train(*make_linear_stream(200))
    assert model.best_params in [{"model__l2": 0.0}, {"model__l2": 0.01}]


def test_warm_start_needs_fewer_evaluations():
    grid = {"model__l2": (1e-5, 1.0, 12, "log"), "model__intercept_lr": (1e-3, 0.3, 6, "log")}
    model = make_small_model("DetectAndWarmStart", pipeline_params_grid=grid)
    run_stream(model, *make_linear_stream(800, flips=[400]))
    cold, warm = (event.details for event in get_events(model, "search"))
    assert model.cv_results["params"][0] == cold["best_params"]
    assert warm["evaluations"] < cold["evaluations"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pipeline_params_grid": {"modle__l2": [0]}}, "Did you mean 'model'"),
        ({"pipeline_params_grid": {"model__l3": [0]}}, "'l3', which LogisticRegression does not have"),
        ({"pipeline": LogisticRegression(), "pipeline_params_grid": {"c": [1]}}, "Did you mean 'C'"),
        ({"pipeline_params_grid": {f"p{i}": list(range(100)) for i in range(12)}}, "the limit is"),
        ({"pipeline": StandardScaler()}, "classifier or regressor"),
        ({"pipeline": LogisticRegression}, "an instance of"),
        ({"pipeline": make_river_pipeline("regression")}, "The task is classification"),
        ({"search_method": "bayse"}, "Did you mean 'bayes'"),
        ({"search_method_params": {"n_itr": 3}}, "n_iter"),
        ({"search_method_params": {"start_points": [{"model__l2": 7}]}}, "start point"),
        ({"search_data_size": 0}, "search_data_size"),
        ({"random_state": "seed"}, "random_state"),
    ],
)
def test_invalid_settings_raise_at_first_batch(settings, message):
    model = make_small_model(**settings)
    with pytest.raises((ValueError, TypeError), match=message):
        model.train(*make_linear_stream(5))
    assert not model.is_fitted


@pytest.mark.parametrize(
    ("pipeline", "strategy"),
    [
        *((GaussianNB(), strategy) for strategy in CLASSIC),
        *product(
            [naive_bayes.GaussianNB(), make_river_classifier(), None],
            ["DetectAndIncrement", "DetectAndRetrain", "PrequentialTraining"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__module__,
)
def test_class_that_appears_late_is_learned(pipeline, strategy):
    X, y = make_linear_stream(1500)
    late = (np.arange(1500) > 500) & (np.arange(1500) % 30 == 0)
    X = np.column_stack([X, X[::-1, 0] + 9 * late])
    y[late] = 2
    model = make_small_model(strategy, pipeline=pipeline, scoring=["Accuracy", "LogLoss"])
    run_stream(model, X, y, size=100)
    assert model.classes_.tolist() == [0, 1, 2]
    assert (model.predict(X[late]) == 2).mean() > 0.6


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_keep_their_names_and_text(library):
    generator = np.random.default_rng(0)
    data = {
        "colour": generator.choice(["red", "blue"], 400).tolist(),
        "size": generator.normal(size=400).tolist(),
    }
    y = np.array(data["colour"]) == "red"
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), (StandardScaler(), ["size"]))
    encoded = (compose.SelectType(str) | preprocessing.OneHotEncoder()) + compose.Select("size")
    sparse = make_column_transformer((OneHotEncoder(), ["colour"]), sparse_threshold=1)
    for pipeline in (
        make_pipeline(columns, LogisticRegression()),
        make_pipeline(encoded, LogisticRegression()),
        make_pipeline(sparse, make_river_classifier()),
        tree.HoeffdingTreeClassifier(grace_period=20, nominal_attributes=["colour"]),
    ):
        model = make_small_model(pipeline=pipeline)
        assert (run_stream(model, library.DataFrame(data), y)[-100:] == y[-100:]).all()


@pytest.mark.parametrize("pipeline", [RandomForestClassifier(3), forest.ARFClassifier(3)])
def test_random_state_seeds_unseeded_estimators(pipeline):
    X, y = make_linear_stream(300, noise=2)
    first, again, other = (
        make_small_model(pipeline=pipeline, random_state=seed).train(X, y) for seed in (1, 1, 2)
    )
    assert np.array_equal(first.predict_proba(X), again.predict_proba(X))
    assert not np.array_equal(first.predict_proba(X), other.predict_proba(X))


@pytest.mark.parametrize("pipeline", [LogisticRegression(), make_river_pipeline()])
def test_sample_weights_affect_training(pipeline):
    X, y = make_linear_stream(400)
    mislabelled = np.arange(400) % 3 > 0
    model = make_small_model(pipeline=pipeline).train(X, y ^ mislabelled, sample_weight=~mislabelled * 1.0)
    assert model.score(X, y) > 0.85


def test_sample_weight_raises_if_model_lacks_support():
    with pytest.raises(ValueError, match="GaussianNB cannot use weights"):
        make_small_model(pipeline=naive_bayes.GaussianNB()).train(*make_linear_stream(5), sample_weight=2.0)


def test_thread_limits_are_restored_on_exit():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    with threadpoolctl.threadpool_limits(2):
        with limit_threads(), limit_threads():
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {2}


def test_final_fit_is_not_biased_towards_last_rows():
    X, y = make_linear_stream(600)
    sorted_by_class = np.argsort(y)
    pipeline = linear_model.LogisticRegression(optim.SGD(0.1), intercept_lr=0.3)
    model = make_small_model(pipeline=pipeline).train(X[sorted_by_class], y[sorted_by_class])
    assert model.score(X, y) > 0.88


def test_random_state_seeds_members_of_river_ensemble():
    members = [forest.ARFClassifier(2), forest.ARFClassifier(2)]
    model = make_small_model(pipeline=ensemble.VotingClassifier(members)).train(*make_linear_stream(20))
    assert None not in [member.seed for member in model.best_pipeline]
    assert members[0].seed is None


def test_river_approximate_knn_is_independent_of_prediction_order():
    X, y = make_linear_stream(250, noise=2)
    pipeline = neighbors.KNNClassifier(engine=neighbors.SWINN(warm_up=50, graph_k=3))
    model = make_small_model(pipeline=pipeline).train(X[:150], y[:150])
    assert np.array_equal(model.predict_proba(X[150:]), model.predict_proba(X[:149:-1])[::-1])


def test_set_params_sets_river_step_parameter():
    pipeline = make_river_pipeline()
    model = (
        make_small_model(pipeline=pipeline)
        .set_params(pipeline__model__l2=0.5)
        .train(*make_linear_stream(200))
    )
    assert (model.best_pipeline["model"].l2, pipeline["model"].l2) == (0.5, 0)


class SignOfSum(base.Classifier):
    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return sum(x.values()) > 0


@pytest.mark.parametrize("strategy", ["DetectAndBlend", "DetectAndRetrain"])
@pytest.mark.parametrize("pipeline", [LinearSVC(), SGDClassifier("hinge"), SignOfSum()])
def test_classifier_without_probabilities_is_supported(pipeline, strategy):
    model = make_small_model(strategy, pipeline=pipeline)
    run_stream(model, *make_linear_stream(500))
    assert model.progressive_score > 0.85
    assert "fit_failed" not in model.event_counts
