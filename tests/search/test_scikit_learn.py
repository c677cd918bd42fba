"""The searches as scikit-learn estimators, on real models."""

import pkgutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import model_selection
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from sail_strategies.search import BayesHalvingSearchCV, GridSearchCV, PatternSearchCV, make_search

X, y = make_classification(300, n_features=6, flip_y=0.1, random_state=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("search_type", "estimator", "name"),
    [(PatternSearchCV, Ridge(), "alpha"), (BayesHalvingSearchCV, LogisticRegression(), "C")],
    ids=["regression", "classification"],
)
def test_estimator_checks(search_type, estimator, name):
    results = check_estimator(search_type(estimator, {name: [0.1, 1.0]}, cv=2, random_state=0), on_fail=None)
    assert {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    } == {}


def test_results_equal_those_of_scikit_learns_grid_search():
    pipeline = make_pipeline(StandardScaler(), SVC())
    grid = {"svc__C": [0.01, 1, 100], "svc__gamma": [0.01, 1]}
    settings = {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "return_train_score": True}
    actual, reference = (
        search_type(pipeline, grid, **settings).fit(X, y)
        for search_type in (GridSearchCV, model_selection.GridSearchCV)
    )
    assert actual.best_params_ == reference.best_params_
    assert (actual.decision_function(X) == reference.decision_function(X)).all()
    for name, column in reference.cv_results_.items():
        if "test" in name or "train" in name:
            np.testing.assert_allclose(actual.cv_results_[name], column, atol=1e-12, err_msg=name)


class FailingClassifier(LogisticRegression):
    """With C=1 it fails on the first fold: in `fit` under the solver "lbfgs", and else in `predict`."""

    def fit(self, rows, y):
        self.is_failing_ = self.C == 1 and X[0, 0] not in rows[:, 0]
        if self.is_failing_ and self.solver == "lbfgs":
            raise ArithmeticError("no fit")
        return super().fit(rows, y)

    def predict(self, X):
        if self.is_failing_:
            raise ArithmeticError("no prediction")
        return super().predict(X)


@pytest.mark.parametrize("scoring", [None, ["accuracy", "roc_auc"]], ids=["one metric", "two"])
@pytest.mark.parametrize(("solver", "category"), [("lbfgs", FitFailedWarning), ("newton-cg", UserWarning)])
@pytest.mark.parametrize("error_score", [0, 1])
def test_failed_fold_scores_error_score_as_in_scikit_learn(scoring, solver, category, error_score):
    def fit(search_type):
        settings = {"scoring": scoring, "refit": "accuracy", "return_train_score": True, "cv": 3}
        search = search_type(
            FailingClassifier(solver=solver), {"C": [0.01, 1]}, error_score=error_score, **settings
        )
        with pytest.warns(category, match="ArithmeticError"):
            return search.fit(X, y), np.argsort(search.cv_results_["param_C"])

    reference, _ = fit(model_selection.GridSearchCV)
    assert reference.best_params_ == {"C": 1 if error_score else 0.01}
    for search_type in (GridSearchCV, PatternSearchCV, BayesHalvingSearchCV):
        actual, order = fit(search_type)
        assert actual.best_params_ == reference.best_params_
        for name, column in reference.cv_results_.items():
            if "test" in name or "train" in name:
                message = f"{search_type.__name__}: {name}"
                np.testing.assert_allclose(
                    actual.cv_results_[name][order], column, atol=1e-12, err_msg=message
                )


def test_fixed_transformer_is_fitted_once_per_fold():
    fits = []

    class CountingScaler(StandardScaler):
        def fit(self, X, y=None):
            fits.append(len(X))
            return super().fit(X, y)

    pipeline = make_pipeline(CountingScaler(), StandardScaler(copy=False), Ridge())
    grid = {"standardscaler__with_std": [True, False], "ridge__alpha": [1, 100]}
    pipeline.set_params(countingscaler__with_std=False)
    actual = GridSearchCV(pipeline, grid, cv=3, refit=False).fit(X * 9, y)
    assert fits == [200] * 3
    reference = model_selection.GridSearchCV(pipeline, grid, cv=3).fit(X * 9, y)
    np.testing.assert_allclose(
        actual.cv_results_["mean_test_score"], reference.cv_results_["mean_test_score"]
    )


def test_list_of_grids_selects_model(adaptive_method):
    data = X, (X[:, 0] > 0) ^ (X[:, 1] > 0)
    grids = [{"svc": [LogisticRegression()], "svc__C": (0.01, 100.0, 9, "log")}, {"svc__C": [1, 10, 100]}]
    search = make_search(adaptive_method, make_pipeline(StandardScaler(), SVC()), grids, random_state=0).fit(
        *data
    )
    assert isinstance(search.best_estimator_[-1], SVC) and search.best_score_ > 0.8


@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.DataFrame, sparse.csr_array, sparse.coo_matrix, np.ndarray.tolist]
)
def test_container_types_give_same_scores_with_several_rungs(container):
    cv = model_selection.TimeSeriesSplit(2)
    search = PatternSearchCV(
        DecisionTreeClassifier(random_state=0),
        {"max_depth": [1, 3, 9]},
        cv=cv,
        data_zones=2,
        subsample_columns=[0],
    )
    labels = np.array(["no", "yes"])[y]
    expected = search.fit(X, labels).cv_results_["mean_test_score"]
    np.testing.assert_allclose(search.fit(container(X), labels).cv_results_["mean_test_score"], expected)


def test_unsupervised_multioutput_and_precomputed_kernel_estimators(adaptive_method):
    def find_best_params(estimator, grid, *data):
        return make_search(adaptive_method, estimator, grid, cv=2, data_zones=2).fit(*data).best_params_

    assert find_best_params(KMeans(random_state=0), {"n_clusters": [2, 8]}, X) == {"n_clusters": 8}
    assert find_best_params(
        Ridge(), {"alpha": [1, 1e6]}, *make_regression(200, 5, n_targets=2, random_state=0)
    ) == {"alpha": 1}
    assert find_best_params(SVC(kernel="precomputed"), {"C": [1e-6, 1]}, X @ X.T, y) == {"C": 1}


@pytest.mark.filterwarnings("ignore:Fitting failed")
def test_parameter_name_must_be_valid_for_at_least_one_step():
    with pytest.raises(ValueError, match="Invalid parameter 'gama'"):
        BayesHalvingSearchCV(SVC(), [{"C": [1, 2]}, {"gama": [1]}]).fit(X, y)
    grid = {"svc": [DecisionTreeClassifier(), SVC()], "svc__gamma": [0.1]}
    assert isinstance(GridSearchCV(make_pipeline(SVC()), grid, cv=2).fit(X, y).best_estimator_[-1], SVC)


@pytest.mark.parametrize("cv", [model_selection.KFold(2, shuffle=True), model_selection.ShuffleSplit(2)])
def test_random_state_seeds_unseeded_splitter(cv):
    def get_best_score(seed):
        return GridSearchCV(Ridge(), {}, cv=cv, random_state=seed).fit(X, y).best_score_

    assert get_best_score(0) == get_best_score(0) != get_best_score(1)
    assert cv.random_state is None


@pytest.mark.filterwarnings("ignore:Scoring failed")
def test_only_primary_metric_failure_disqualifies_candidate():
    def fit_grid_search(**settings):
        scoring = {"broken": lambda *_: 1 / 0, "r2": "r2"}
        return GridSearchCV(Ridge(), {"alpha": [1, 1e6]}, scoring=scoring, cv=2, **settings).fit(X, y)

    assert fit_grid_search(refit="r2").best_params_ == {"alpha": 1}
    assert np.isnan(fit_grid_search(refit="r2").cv_results_["mean_test_broken"]).all()
    for settings in ({"refit": False}, {"refit": "r2", "error_score": "raise"}):
        with pytest.raises((ValueError, ZeroDivisionError), match="division by zero"):
            fit_grid_search(**settings)


def test_refit_name_is_ignored_with_single_metric():
    search = GridSearchCV(Ridge(), {"alpha": [1, 1e6]}, scoring=Ridge.score, refit="r2").fit(X, y)
    assert search.best_estimator_.alpha == 1


@pytest.mark.parametrize(
    "path",
    [
        "backends.LocalBackend",
        "bayes.search.BayesHalvingSearchCV",
        "bayes.search.ForestSearchCV",
        "pattern.PatternSearchCV",
        "simple.GridSearchCV",
        "simple.RandomSearchCV",
        "optuna_searches.OptunaSearchCV",
        "feature_selection.selector.RandomWalkFeatureSelection",
        "ray.backend.RayBackend",
        "ray.tune_search.TuneSearchCV",
    ],
)
def test_import_paths_in_saved_models_resolve(path):
    assert pkgutil.resolve_name(f"sail_strategies.search.{path}").__name__ == path.rpartition(".")[2]


@pytest.mark.parametrize(
    ("scoring", "refit"),
    [(["accuracy", "f1"], lambda results: 0), (lambda m, X, y: {"accuracy": m.score(X, y), "no": 0}, True)],
)
def test_score_uses_the_first_metric_when_refit_names_none(scoring, refit):
    search = GridSearchCV(LogisticRegression(), {"tol": [1e-3]}, scoring=scoring, refit=refit, cv=2).fit(X, y)
    assert search.score(X, y) == search.best_estimator_.score(X, y)
