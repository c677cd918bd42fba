"""The behavior that all search methods share."""

import pickle
import random
import sys
import time

import numpy as np
import optuna
import pytest
from joblib import parallel_config
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GroupKFold

from sail_strategies.search import make_search, search_class
from sail_strategies.search.registry import SEARCH_METHODS

BEST_PARAMS = {"a": 6, "b": 2}
LARGE_GRID = {"a": list(range(60)), "b": list(range(-10, 50))}
parametrize_all_methods = pytest.mark.parametrize(
    "method", [name for name in SEARCH_METHODS if name != "tune"], indirect=True
)


def list_evaluations(search):
    results = search.cv_results_
    return [
        (*sorted(params.items()), row_count)
        for params, row_count in zip(results["params"], results["n_resources"], strict=True)
    ]


@parametrize_all_methods
def test_finds_a_known_optimum(method, fit_search):
    is_model_free = method in ("random", "qmc", "successive_halving", "hyperband")
    budget = {} if method in ("grid", "pattern") else {"n_iter": 81 if is_model_free else 35}
    search = fit_search(method, **budget)
    assert (search.best_params_, search.best_score_) == (BEST_PARAMS, 0)
    assert search.cv_results_["n_resources"][search.best_index_] == 90
    assert search.cv_results_["rank_test_score"][search.best_index_] == 1


@pytest.fixture(scope="module")
def random_search_score(fit_search):
    return np.mean(
        [fit_search("random", LARGE_GRID, random_state=seed, n_iter=60).best_score_ for seed in range(3)]
    )


@pytest.mark.parametrize("method", ["bayes", "pattern", "smac", "tpe", "cmaes", "bohb"])
def test_model_based_search_beats_random_search(method, fit_search, random_search_score):
    budget = {} if method == "pattern" else {"n_iter": 60}
    assert (
        np.mean(
            [fit_search(method, LARGE_GRID, random_state=seed, **budget).best_score_ for seed in range(3)]
        )
        > random_search_score
    )


@parametrize_all_methods
def test_warm_start_is_evaluated_first_and_saves_evaluations(method, fit_search):
    warm = fit_search(method, start_points=[BEST_PARAMS])
    assert warm.cv_results_["params"][0] == warm.best_params_ == BEST_PARAMS
    assert len(list_evaluations(warm)) < 0.7 * len(list_evaluations(fit_search(method)))


@parametrize_all_methods
def test_warm_start_improves_on_suboptimal_point(method, fit_search):
    search = fit_search(method, start_points=[{"a": 2, "b": 6}])
    start_score = search.cv_results_["mean_test_score"][0]
    assert start_score == -32
    assert search.best_score_ > start_score


@pytest.mark.parametrize("start", [{"a": 6}, {"a": 6, "b": 99}, {"a": 6, "b": 2, "c": 0}, (6, 2)])
def test_malformed_start_point_raises(method, fit_search, start):
    with pytest.raises(ValueError, match="start point"):
        fit_search(method, start_points=[start])


def test_no_point_is_evaluated_twice_in_a_zone(method, fit_search):
    scored = []

    def scoring(model, X, y):
        scored.append((model.a, model.b, len(model.X_), X[0, 0]))
        return model.score(X, y)

    budget = {} if method in ("grid", "pattern") else {"n_iter": 20}
    search = fit_search(method, {"a": [4, 6, 8], "b": [0, 2]}, row_count=6000, scoring=scoring, **budget)
    assert len(set(scored)) == len(scored) > 0
    assert search.best_params_ == BEST_PARAMS


@parametrize_all_methods
def test_every_grid_of_list_is_evaluated(method, fit_search):
    grids = [{"variant": ["poor"], "a": list(range(40)), "b": list(range(9))}, {"a": [6]}]
    assert fit_search(method, grids).best_params_ == {"a": 6}


@parametrize_all_methods
def test_empty_grid_scores_unmodified_estimator(method, fit_search):
    assert fit_search(method, {}).best_params_ == {}


def test_failed_candidate_is_recorded_and_skipped(method, fit_search):
    with pytest.warns(FitFailedWarning, match="a is negative"):
        search = fit_search(method, {"a": [-2, -1, 6]})
    results = search.cv_results_
    failed = np.array([params["a"] < 0 for params in results["params"]])
    assert search.best_params_ == {"a": 6}
    assert failed.any() and np.isnan(results["mean_test_score"][failed]).all()
    assert set(results["error"]) == {None, "ArithmeticError: a is negative"}


def test_all_candidates_failing_raises_with_cause(method, fit_search):
    with pytest.raises(ValueError, match="a is negative"):
        fit_search(method, {"a": [-3, -2, -1]})


def test_undefined_fold_score_does_not_disqualify_candidate(method, fit_search):
    def scoring(model, X, y):
        return np.nan if X[0, 0] < 30 else model.score(X, y)

    assert fit_search(method, {"a": [4, 5, 6]}, scoring=scoring).best_score_ == 0
    undefined = fit_search(method, {"a": [4, 5, 6]}, scoring=lambda *_: np.nan, start_points=[{"a": 5}])
    assert undefined.best_params_ == {"a": 5} and np.isnan(undefined.best_score_)


@parametrize_all_methods
def test_seeded_search_is_reproducible_silent_and_keeps_global_state(method, fit_search, capfd, caplog):
    def get_global_random_state():
        return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002

    before = get_global_random_state()
    assert list_evaluations(fit_search(method, row_count=6000)) == list_evaluations(
        fit_search(method, row_count=6000)
    )
    fit_search(method, {"a": [5, 6]}, random_state=None)
    assert get_global_random_state() == before
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


def test_log_scaled_range(method, fit_search):
    assert fit_search(method, {"a": (0.06, 600.0, 5, "log")}).best_params_["a"] == pytest.approx(6)


def test_time_budget_stops_search_with_full_data_result(method, fit_search, monkeypatch):
    fits = []

    def scoring(model, X, y):
        fits.append(model.a)
        return -model.a

    monkeypatch.setattr(time, "monotonic", lambda: len(fits))  # Each fit takes one second.
    search = fit_search(method, row_count=6000, time_budget=5, scoring=scoring)
    assert 5 <= len(fits) <= 8
    assert search.cv_results_["n_resources"][search.best_index_] == 6000


def test_refit_selects_primary_metric(method, fit_search):
    scoring = {"low": lambda model, X, y: -model.a, "high": lambda model, X, y: model.a}
    search = fit_search(method, {"a": [1, 2, 3]}, scoring=scoring, refit="high")
    assert search.best_estimator_.a == search.best_score_ == 3
    assert search.cv_results_["mean_test_low"][search.best_index_] == -3
    assert fit_search(method, {"a": [1, 2, 3]}, scoring=scoring).best_params_ == {"a": 1}


def test_sample_weights_align_with_rows_and_groups_are_disjoint(method, fit_search):
    def scoring(model, X, y, sample_weight=None):
        assert (model.weights_ == model.X_[:, 0] + 1).all() and (sample_weight == X[:, 0] + 1).all()
        assert not set(model.X_[:, 0] % 7) & set(X[:, 0] % 7)
        return model.score(X, y)

    rows = np.arange(6000)
    params = {"sample_weight": rows + 1, "groups": rows % 7}
    search = fit_search(
        method, {"a": [5, 6]}, 6000, params, scoring=scoring, cv=GroupKFold(3), error_score="raise"
    )
    assert search.best_score_ == 0


def test_workers_do_not_change_the_result(method, fit_search):
    grid = {"a": list(range(7)), "b": [1, 2]}
    with parallel_config("threading"):
        parallel = fit_search(method, grid, n_jobs=2)
    serial = fit_search(method, grid)
    assert list_evaluations(parallel) == list_evaluations(serial)
    np.testing.assert_array_equal(
        parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"]
    )


@pytest.mark.parametrize("method", ["median", "successive_halving", "hyperband", "bohb"])
def test_pruners_stop_candidates_in_small_rungs(method, fit_search):
    sizes, counts = np.unique(
        fit_search(method, row_count=900).cv_results_["n_resources"], return_counts=True
    )
    assert sizes.tolist() == [100, 300, 900]
    assert counts[0] == 25 and counts[-1] < 20


def test_optuna_objects_are_used_but_not_changed(fit_search):
    sampler = optuna.samplers.RandomSampler(seed=1)
    pruner = optuna.pruners.ThresholdPruner(lower=-8)
    before = pickle.dumps(sampler)
    results = fit_search("tpe", sampler=sampler, pruner=pruner, row_count=900).cv_results_
    assert results["mean_test_score"][results["n_resources"] == 900].min() >= -8
    assert pickle.dumps(sampler) == before


@pytest.mark.parametrize(("method", "package"), [("tpe", "optuna"), ("cmaes", "cmaes"), ("gp", "torch")])
def test_missing_package_error_gives_install_command(method, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"^.*needs {package}: pip install {package}\Z"):
        search_class(method)


def test_unknown_name_error_suggests_closest_name():
    with pytest.raises(ValueError, match="Did you mean 'bayes'"):
        search_class("bays")
    with pytest.raises(ValueError, match="Did you mean 'n_iter'"):
        make_search("bayes", None, {}, n_iters=3)


def test_missing_ray_error_gives_install_command(fit_search, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=r"pip install 'ray\[tune\]'"):
        fit_search("grid", backend="ray")
