"""The parsing of grids, and the rows in each rung."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import linear_model, optim, preprocessing
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit

from sail_strategies.search import make_search
from sail_strategies.search.row_order import interleave_classes, order_by_transitions
from sail_strategies.search.space import Axis, Space


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ((10, 40, 4), [10, 20, 30, 40]),
        ((0.0, 1.0, 3), [0.0, 0.5, 1.0]),
        ((1, 3, 9), [1, 2, 3]),
        ((1, 100, 3, "log"), [1, 10, 100]),
        ({"low": 0.5, "high": 2.0, "num": 3, "log": True}, [0.5, 1.0, 2.0]),
        ([None, 8, 2], [2, 8, None]),
        ([1, 1.0], [1, 1.0]),
        (("l2", "l1"), ["l2", "l1"]),
        (pd.Series([4, 2]), [2, 4]),
        (stats.randint(1, 4), [1, 2, 3]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_axis_parses_every_supported_form(spec, values):
    assert repr(list(Axis.from_spec("x", spec).values)) == repr(values)


@pytest.mark.parametrize(
    "spec",
    [3, "l2", [], (5, 1, 3), (0, 1, 3, "log"), (1, 9, 3.0, "log"), (0, 1, 10**9), range(10**12)],
    ids=str,
)
def test_invalid_axis_is_named_in_error(spec):
    with pytest.raises(ValueError, match="'depth'"):
        Space({"depth": spec})


def test_oversized_grid_is_rejected(fit_search):
    assert Space([{"a": [1, 2], "b": (0, 9, 10)}, {}]).size == 21
    with pytest.raises(ValueError, match="limit"):
        Space({str(name): range(10) for name in range(30)})
    with pytest.raises(ValueError, match="at most"):
        fit_search("grid", {"a": range(10_000), "b": range(10_000)})


def test_pipeline_steps_are_matched_by_type_and_parameters():
    steps = [Ridge(1), Ridge(2), "passthrough"]
    for rate in (0.1, 0.2):
        model = linear_model.LogisticRegression(optim.SGD(rate))
        steps += [model, preprocessing.StandardScaler() | model.clone()]
    space = Space({"step": steps})
    copies = pickle.loads(pickle.dumps(steps))
    copies[-1].learn_one({"x": 1.0}, True)
    assert [space.find_point({"step": step}).indices[0] for step in copies] == list(range(7))


def test_candidates_get_their_own_copy_of_a_step(fit_search):
    step = preprocessing.StandardScaler()

    def scoring(model, X, y):
        assert not model.variant.counts
        model.variant.learn_one({"x": 1.0})
        return 0

    fit_search("bayes", {"variant": [step], "a": [1, 2]}, scoring=scoring, error_score="raise")
    assert not step.counts


@pytest.mark.parametrize(
    ("row_count", "params", "sizes"),
    [
        (1000, {}, [1000]),
        (2000, {}, [500, 2000]),
        (50_000, {}, [1500, 5000, 50_000]),
        (1000, {"data_zones": 4}, [250, 500, 750, 1000]),
        (50_000, {"data_zones": 1}, [50_000]),
        (1000, {"data_zones": (0.001, 0.2, 1.0)}, [20, 200, 1000]),
        (1000, {"min_resources": 100}, [100, 1000]),
    ],
    ids=str,
)
def test_rung_sizes(fit_search, row_count, params, sizes):
    assert (
        sorted(set(fit_search("bayes", {"a": [1, 2]}, row_count, **params).cv_results_["n_resources"]))
        == sizes
    )


@pytest.mark.parametrize("subsample", ["auto", "expanding", "stratified", "random"])
def test_rungs_are_nested_and_keep_time_order(adaptive_method, fit_search, subsample):
    trained = {}

    def scoring(model, X, y):
        train = model.X_[:, 0]
        test = X[:, 0]
        assert (np.diff(train) > 0).all() and train[-1] + 5 < test[0]
        trained[len(train)] = train
        return 0

    params = {"cv": TimeSeriesSplit(2, gap=5), "data_zones": (0.1, 0.4, 1.0), "subsample": subsample}
    fit_search(adaptive_method, {"a": [1, 2]}, 4000, scoring=scoring, error_score="raise", **params)
    small, medium, full = (trained[size] for size in sorted(trained)[1::2])
    assert set(small) < set(medium) < set(full)
    assert (small[-1] < 1000) == (subsample == "expanding")


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(3)], ids=["stratified", "time"])
@pytest.mark.parametrize(("row_count", "zones"), [(1000, (0.005, 0.01, 0.1, 1.0)), (6000, (0.02, 0.4, 1.0))])
def test_every_rung_and_fold_trains_on_rare_class(adaptive_method, cv, row_count, zones):
    class_counts = []

    def scoring(model, X, y):
        class_counts.append(model.n_classes_)
        return 0

    for seed in range(5):
        y = np.random.default_rng(seed).permutation(row_count) < row_count // 100
        grid = {"strategy": ["prior", "uniform"]}
        params = {"cv": cv, "data_zones": zones, "scoring": scoring, "error_score": "raise"}
        search = make_search(adaptive_method, DummyClassifier(), grid, random_state=seed, **params)
        search.fit(np.zeros((row_count, 1)), y)
        assert search.best_score_ == 0
    assert set(class_counts) == {2}


def test_stratified_order_starts_with_transitions():
    X = np.column_stack([np.repeat([0, 1, 0, 2], 10), np.arange(40)])
    order = order_by_transitions(X, 40, columns=[0]).tolist()
    assert set(order[:3]) == {0, 10, 30}  # First occurrences.
    assert order[3] == 20  # The remaining run start.
    assert set(order[4:8]) == {5, 15, 25, 35}  # Run midpoints.
    assert np.diff(np.sort(order_by_transitions(X, 40, columns=None)[:8])).max() <= 8


def test_stratified_order_supports_unhashable_cells():
    tokens = [["a"]] * 5 + [["a", "b"]] * 5
    for X in (tokens, pd.DataFrame({"tokens": tokens, "count": 1})):
        assert set(order_by_transitions(X, 10, columns=None)[:2]) == {0, 5}


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=60))
def test_order_is_permutation_that_starts_with_every_class(values):
    labels = np.array(values)
    order = interleave_classes(order_by_transitions(labels[:, None], len(labels), None), labels)
    assert sorted(order) == list(range(len(labels)))
    assert set(labels[order[: len(set(values))]]) == set(values)
