"""The parameters and attributes of the pattern and Bayesian searches."""

import inspect
import logging

import numpy as np
import pytest

from sail_strategies.search import BayesHalvingSearchCV, PatternSearchCV
from sail_strategies.search.adaptive_fidelity import select_rung
from sail_strategies.search.bayes.acquisition import ACQUISITIONS, AcquisitionInput

BEST_PARAMS = {"a": 6, "b": 2}
WIDE_GRID = {"a": list(range(33)), "b": list(range(-20, 13))}
SHARED_DEFAULTS = {
    "scoring": None, "n_jobs": None, "refit": True, "cv": None, "verbose": 0, "random_state": None,
    "pre_dispatch": "2*n_jobs", "error_score": np.nan, "return_train_score": False,
    "data_zones": (0.005, 0.01, 0.1, 1.0), "warmup": 3, "subsample": "auto", "subsample_columns": None,
    "n_starts": 1, "start_points": None,
}  # fmt: skip


def get_evaluated_points(search):
    return [(params["a"], params["b"]) for params in search.cv_results_["params"]]


@pytest.mark.parametrize(
    ("search_type", "own_defaults"),
    [
        (PatternSearchCV, {"poll": "auto", "mesh_expansion": 1.0, "contraction": "patient"}),
        (BayesHalvingSearchCV, {"n_iter": 25, "promote_k": 3}),
    ],
)
def test_defaults_match_published_package(search_type, own_defaults):
    parameters = inspect.signature(search_type).parameters
    assert list(parameters)[:2] == ["estimator", "param_grid"]
    assert {
        name: parameters[name].default for name in SHARED_DEFAULTS | own_defaults
    } == SHARED_DEFAULTS | own_defaults


@pytest.mark.parametrize(
    "invalid_params",
    [
        {"warmup": 2}, {"n_starts": 0}, {"subsample": "first"}, {"subsample_columns": [3]}, {"data_zones": 0},
        {"data_zones": (0.5, 0.2, 1.0)}, {"data_zones": (0.1, 0.5)}, {"time_budget": 0}, {"backend": "dask"},
        {"backend": {"name": "dask"}},
    ],
    ids=str,
)  # fmt: skip
def test_invalid_parameter_is_named_in_error(adaptive_method, fit_search, invalid_params):
    with pytest.raises(ValueError, match=next(iter(invalid_params))):
        fit_search(adaptive_method, **invalid_params)


def test_fitted_attributes(adaptive_method, fit_search):
    search = fit_search(adaptive_method, row_count=20_000, refit=True, return_train_score=True)
    results = search.cv_results_
    best = search.best_index_
    assert results["params"][best] == search.best_params_ == BEST_PARAMS
    assert results["mean_train_score"][best] == results["split1_test_score"][best] == search.best_score_ == 0
    assert set(results["n_resources"]) == {2000, 20_000}
    assert len(search.best_estimator_.X_) == 20_000 and search.best_estimator_.a == 6
    assert search.n_splits_ == 2 and search.refit_time_ > 0
    assert search.scorer_(search.best_estimator_, None, None) == 0
    assert search.local_optima_ == [
        {"params": BEST_PARAMS, "score": 0, "n_starts_converged": 1, "start_points": [{"a": 4, "b": 4}]}
    ]
    fractions = [entry["fraction"] for entry in search.search_history_]
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0.1, 1)


def test_pattern_history_contains_only_improvements(fit_search):
    history = fit_search("pattern", WIDE_GRID).search_history_
    assert len(history) > 2
    assert (np.diff([entry["score"] for entry in history]) > 0).all()
    assert (history[-1]["climber"], history[-1]["params"], history[-1]["status"]) == (
        0,
        BEST_PARAMS,
        "converged",
    )


@pytest.mark.parametrize(("n_iter", "promote_k"), [(1, 1), (5, 3), (25, 3), (40, 5)])
def test_bayes_history_is_complete_and_within_budget(fit_search, n_iter, promote_k):
    search = fit_search(
        "bayes", WIDE_GRID, 8000, n_iter=n_iter, promote_k=promote_k, data_zones=(0.1, 0.3, 1.0)
    )
    events = [entry["event"] for entry in search.search_history_]
    assert [entry["trial"] for entry in search.search_history_] == list(
        range(len(get_evaluated_points(search)))
    )
    assert len(events) - events.count("final-polish") <= n_iter
    assert 1 <= events.count("final-polish") <= promote_k + 1
    assert set(events) <= {"trial", "climb-rescore", "final-polish"}


def test_best_params_use_only_full_data_scores(adaptive_method, fit_search):
    def scoring(model, X, y):
        return 100 - abs(model.a - 4) if len(model.X_) < 10_000 else -abs(model.a - 5)

    search = fit_search(adaptive_method, {"a": list(range(9))}, 20_000, scoring=scoring)
    assert (search.best_params_, search.best_score_) == ({"a": 5}, 0)


def test_tied_rung_does_not_determine_result(adaptive_method, fit_search):
    def scoring(model, X, y):
        return 0 if len(model.X_) < 10_000 else model.score(X, y)

    assert fit_search(adaptive_method, row_count=20_000, scoring=scoring).best_params_ == BEST_PARAMS


def test_smallest_rung_does_not_select_grid(adaptive_method, fit_search):
    def scoring(model, X, y):
        return (model.variant == "complex") == (len(model.X_) >= 10_000)

    grids = [{"variant": [variant], "a": [1, 2]} for variant in ("simple", "complex")]
    assert fit_search(adaptive_method, grids, 20_000, scoring=scoring).best_params_["variant"] == "complex"


def test_warm_start_can_select_another_grid(adaptive_method, fit_search):
    grids = [{"variant": [variant], "a": list(range(13))} for variant in ("poor", "best")]
    assert (
        fit_search(adaptive_method, grids, start_points=[{"variant": "poor", "a": 6}]).best_params_["variant"]
        == "best"
    )


def test_multiple_starts_find_global_optimum(fit_search):
    grid = {"a": list(range(65))}

    def scoring(model, X, y):
        return max(-abs(model.a - 32) / 99, 1 - abs(model.a - 58) / 7)

    assert fit_search("pattern", grid, scoring=scoring, start_points=[{"a": 32}]).best_params_ == {"a": 32}
    search = fit_search("pattern", grid, scoring=scoring, start_points=[{"a": 32}], n_starts=4)
    assert [optimum["params"]["a"] for optimum in search.local_optima_] == [58, 32]


def test_starts_share_one_cache_and_merge(adaptive_method, fit_search):
    search = fit_search(adaptive_method, n_starts=3)
    assert search.n_cache_hits_ > 0 and len(set(get_evaluated_points(search))) == len(
        get_evaluated_points(search)
    )
    assert [optimum["n_starts_converged"] for optimum in search.local_optima_] == [3]


def test_racing_skips_folds_without_changing_candidates(adaptive_method, fit_search):
    raced, full = (
        fit_search(adaptive_method, WIDE_GRID, cv=5, racing=racing).cv_results_ for racing in (True, False)
    )
    assert raced["dropped"].sum() > 5 and not full["dropped"].any()
    assert np.isnan(raced["split4_test_score"][raced["dropped"]]).all()
    assert raced["params"] == full["params"]


def test_only_best_candidate_of_batch_runs_every_fold(fit_search):
    results = fit_search("pattern", WIDE_GRID, 20_000, cv=5).cv_results_
    is_dropped = results["dropped"][results["n_resources"] == 20_000][:3]
    assert is_dropped.tolist() == [False, True, True]


def test_tied_candidate_is_pruned_unless_all_candidates_tie(fit_search):
    def score_without_b(model, X, y):
        return -abs(model.a - 6)

    def score_with_tied_first_folds(model, X, y):
        return 0 if X[0, 0] < 36 else model.score(X, y)

    assert fit_search("pattern", cv=5, scoring=score_with_tied_first_folds).best_params_ == BEST_PARAMS
    results = fit_search("pattern", row_count=20_000, cv=5, scoring=score_without_b).cv_results_
    ties = (results["mean_test_score"] == 0) & (results["n_resources"] == 20_000)
    assert ties.sum() > 1
    assert (ties & ~results["dropped"]).sum() == 1


def test_verbose_logs_without_additional_fits(adaptive_method, fit_search, caplog, capsys):
    logs = []
    fit_counts = []

    def scoring(model, X, y):
        fit_counts[-1] += 1
        return model.score(X, y) - X[0, 0]

    for verbose in range(3):
        caplog.clear()
        fit_counts.append(0)
        fit_search(adaptive_method, row_count=20_000, verbose=verbose, scoring=scoring, subsample="expanding")
        logs.append(caplog.text)
    assert fit_counts[0] > 0
    assert fit_counts == [logs[2].count("] END ")] * 3
    assert logs[0] == capsys.readouterr().out == ""
    assert "New best" in logs[1] and "Promoting to 20000 rows" in logs[1] and "DEBUG" not in logs[1]
    assert "score: mean -5000, std 5e+03; per fold 0, -10000" in logs[1].replace("-0,", "0,")


def test_verbose_uses_stderr_if_logging_is_unconfigured(fit_search, capsys, monkeypatch):
    logger = logging.getLogger("sail_strategies.search")
    monkeypatch.setattr(logger, "propagate", False)
    monkeypatch.setattr(logger, "handlers", [])
    fit_search("pattern", verbose=1)
    assert "Cross-validation summary" in capsys.readouterr().err and not logger.handlers


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_candidate_that_fails_every_fold_is_never_selected(adaptive_method, fit_search):
    grid = {"a": [-1, 6]}
    search = fit_search(adaptive_method, grid, error_score=7, return_train_score=True)
    assert sorted(search.cv_results_["mean_test_score"]) == [0, 7]
    assert sorted(search.cv_results_["mean_train_score"]) == [0, 7]
    assert search.best_params_ == {"a": 6}
    with pytest.raises(ArithmeticError):
        fit_search(adaptive_method, grid, error_score="raise")


def test_callable_refit_receives_full_data_results(adaptive_method, fit_search):
    search = fit_search(
        adaptive_method,
        row_count=20_000,
        racing=False,
        refit=lambda results: results["mean_test_score"].argmin(),
    )
    assert search.cv_results_["n_resources"][search.best_index_] == 20_000 and search.best_score_ < 0


@pytest.mark.parametrize(
    "params", [{"poll": "complete"}, {"mesh_expansion": 2.0}, {"contraction": "eager"}], ids=str
)
def test_pattern_options_change_trajectory_and_find_optimum(fit_search, params):
    search = fit_search("pattern", WIDE_GRID, **params)
    assert search.best_params_ == BEST_PARAMS and get_evaluated_points(search) != get_evaluated_points(
        fit_search("pattern", WIDE_GRID)
    )


def test_pattern_search_follows_a_diagonal_ridge(fit_search):
    def score_ridge(model, X, y):
        return -3 * abs(model.a - model.b) - abs(model.a + model.b - 14)

    assert fit_search("pattern", scoring=score_ridge).best_params_ == {"a": 7, "b": 7}


@pytest.fixture(scope="module")
def default_points(fit_search):
    return get_evaluated_points(fit_search("bayes", n_iter=35))


@pytest.mark.parametrize(
    "params",
    [
        *({"acquisition": name} for name in ("poi", "ucb", "mes")),
        *({"initial_design": name} for name in ("random", "latin_hypercube", "halton")),
        {"xi": 1.0}, {"narrow_bounds": True}, {"surrogate": "forest"},
        {"n_initial_points": 10}, {"batch_size": 1},
    ],
    ids=str,
)  # fmt: skip
def test_bayes_options_change_trajectory_and_find_optimum(fit_search, default_points, params):
    search = fit_search("bayes", n_iter=35, **params)
    assert search.best_params_ == BEST_PARAMS and get_evaluated_points(search) != default_points


def test_kappa_decay_reduces_exploration_after_delay(fit_search):
    def fit_ucb(**params):
        return fit_search("bayes", WIDE_GRID, acquisition="ucb", kappa=20, **params)

    constant = fit_ucb()
    decayed = fit_ucb(kappa_decay=0.3)
    delayed = fit_ucb(kappa_decay=0.3, kappa_decay_delay=99)
    assert get_evaluated_points(delayed) == get_evaluated_points(constant)
    assert decayed.cv_results_["mean_test_score"].mean() > constant.cv_results_["mean_test_score"].mean()


@pytest.mark.parametrize("name", ["ei", "poi"])
def test_larger_xi_prefers_uncertain_candidate(name):
    mean = np.array([0.3, -0.5])
    std = np.array([0.05, 0.8])
    picks = [ACQUISITIONS[name](AcquisitionInput(mean, std, 0, xi, 0, None)).argmax() for xi in (0, 0.5)]
    assert picks == [0, 1]


@pytest.mark.parametrize(("n_iter", "acquisition"), [(10, "poi"), (30, "ei"), (51, "ucb")])
def test_auto_acquisition_depends_on_n_iter(fit_search, n_iter, acquisition):
    auto, named = (
        fit_search("bayes", WIDE_GRID, n_iter=n_iter, acquisition=name) for name in ("auto", acquisition)
    )
    assert get_evaluated_points(auto) == get_evaluated_points(named)


def test_bayes_samples_grid_too_large_to_enumerate(fit_search):
    search = fit_search("bayes", {"a": (0.0, 10.0, 10_001), "b": (0.0, 10.0, 10_001)})
    assert search.best_score_ > -0.2


@pytest.mark.parametrize(("last_move", "expected_rung"), [(0.9, 0), (0.4, 1), (0.2, 2), (0.05, 3)])
def test_shorter_moves_select_higher_rungs(last_move, expected_rung):
    assert select_rung([0.7, 0.5, last_move], warmup=3, top_rung=3, smallest_step=0.05) == expected_rung
    assert select_rung([0.7, 0.5, last_move], warmup=4, top_rung=3, smallest_step=0.05) == 0
