"""An estimator whose score is a known function of its parameters, and a search over it."""

from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

from sail_strategies.search.registry import make_search

DEFAULT_GRID = {"a": list(range(9)), "b": list(range(9))}


class QuadraticEstimator(RegressorMixin, BaseEstimator):
    """Scores best at a=6, b=2, variant="best". Fails when `a` is negative."""

    def __init__(self, a=6, b=2, variant="best"):
        self.a = a
        self.b = b
        self.variant = variant

    def fit(self, X, y, sample_weight=None):
        if self.a < 0:
            raise ArithmeticError("a is negative")
        self.X_ = X
        self.y_ = y
        self.weights_ = sample_weight
        return self

    def score(self, X, y, sample_weight=None):
        penalty = 0 if self.variant == "best" else 5
        return -float((self.a - 6) ** 2 + (self.b - 2) ** 2 + penalty)


@pytest.fixture(params=["bayes", "pattern", "grid", "random", "tpe", "hyperband"])
def method(request):
    """One method for each implementation of `_search`."""
    if request.param == "gp" and not find_spec("torch"):
        pytest.skip("Optuna's Gaussian process needs PyTorch")
    return request.param


@pytest.fixture(params=["bayes", "pattern"])
def adaptive_method(request):
    return request.param


@pytest.fixture(scope="session")
def fit_search():
    """Fit a search of `QuadraticEstimator`. The only column of X is the row index."""

    def fit(method, grid=DEFAULT_GRID, row_count=90, fit_params=None, **params):
        params = {"cv": 2, "random_state": 0, "refit": False} | params
        X = np.arange(row_count)[:, None]
        y = np.zeros(row_count)
        return make_search(method, QuadraticEstimator(), grid, **params).fit(X, y, **(fit_params or {}))

    return fit
