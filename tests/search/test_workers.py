"""Searches in joblib's processes. The tests share one pool, which the last test terminates."""

import time

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sail_strategies.search import PatternSearchCV, make_search

pytestmark = pytest.mark.xdist_group("joblib")


def test_worker_processes_give_the_same_scores():
    X, y = make_classification(300, n_features=6, flip_y=0.1, random_state=0)
    pipeline = make_pipeline(StandardScaler(), SVC())
    grid = {"svc__C": (0.01, 100.0, 15, "log")}
    serial, parallel = (PatternSearchCV(pipeline, grid, cv=3, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert (serial.cv_results_["mean_test_score"] == parallel.cv_results_["mean_test_score"]).all()


def test_time_budget_terminates_fit_in_worker():
    class BlockingRegressor(DummyRegressor):
        def fit(self, X, y):
            if self.constant == 0:
                time.sleep(600)
            return super().fit(X, y)

    search = make_search("grid", BlockingRegressor(), {"constant": [0, 1]}, cv=2, n_jobs=2, time_budget=0.2)
    results = search.fit(np.zeros((8, 1)), np.arange(8)).cv_results_
    assert search.best_index_ == 1 and np.isfinite(search.best_score_)
    assert results["dropped"][0] and np.isnan(results["mean_test_score"][0])
