"""Streams, models and scripted components that many tests share."""

import numpy as np
from river import compose, linear_model, optim, preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin

from sail_strategies import Callback, SAILAutoPipeline

CLASSIC = [
    "DetectAndIncrement",
    "DetectAndRetrain",
    "DetectAndWarmStart",
    "DetectAndRestart",
    "PeriodicRestart",
    "PrequentialTraining",
]
BUILT_IN = [*CLASSIC, "DetectAndBlend"]
GRID = {"model__l2": [0.0, 0.01]}


def make_linear_stream(rows, flips=(), task="classification", seed=0, noise=0.3):
    """The target follows the sum of three columns, and its sign reverses at each flip."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, 3))
    sign = (-1.0) ** np.searchsorted(flips, np.arange(rows), side="right")
    signal = sign * X.sum(axis=1) + generator.normal(0, noise, rows)
    return X, signal if task == "regression" else (signal > 0).astype(int)


def make_river_pipeline(task="classification"):
    model_class = linear_model.LinearRegression if task == "regression" else linear_model.LogisticRegression
    return compose.Pipeline(
        ("scale", preprocessing.StandardScaler()), ("model", model_class(optim.SGD(0.05)))
    )


def make_small_model(strategy="DetectAndRetrain", task="classification", **settings):
    defaults = {"pipeline": make_river_pipeline(task), "search_data_size": 200, "random_state": 0}
    if "pipeline" not in settings:
        defaults["pipeline_params_grid"] = GRID
        if "search_method" not in settings:
            defaults["search_method_params"] = {"cv": 2}
    return SAILAutoPipeline(pipeline_strategy=strategy, task=task, **defaults | settings)


def run_stream(model, X, y, size=50):
    """Predict and then train in batches of `size`. Returns the predictions, once the model is fitted."""
    predicted = []
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        if model.is_fitted:
            predicted.append(model.predict(X[rows]))
        model.train(X[rows], y[rows])
    return np.concatenate(predicted) if predicted else np.empty(0)


def get_events(model, kind):
    return [event for event in model.events if event.kind == kind]


class ScriptedDetector:
    """Signals a drift when its number of updates is one of `alarms`."""

    def __init__(self, *alarms):
        self.alarms = alarms
        self.losses = []
        self.drift_detected = False

    def update(self, loss):
        self.losses.append(loss)
        self.drift_detected = len(self.losses) in self.alarms


class ScriptedSearch:
    """Selects the grid's first point without fitting, and records its arguments in `cv_results_`."""

    def __init__(self, estimator, param_grid, cv=None, start_points=None):
        self.param_grid = param_grid
        self.cv = cv
        self.start_points = start_points

    def fit(self, X, y):
        self.best_params_ = {name: values[0] for name, values in self.param_grid.items()}
        self.best_score_ = 1.0
        self.cv_results_ = {"params": [self.best_params_], "cv": self.cv, "start_points": self.start_points}
        return self


class ActionLog(Callback):
    def __init__(self):
        self.actions = []

    def on_action(self, model, action, started_ns, ended_ns):
        self.actions.append((model.rows_seen, action))


class RowSpy(ClassifierMixin, BaseEstimator):
    """Records the first column of what it learns, and predicts the sign of the second."""

    def __init__(self, fail_from=np.inf):
        self.fail_from = fail_from

    def fit(self, X, y):
        self.learned_ = []
        self.classes_ = np.array([0, 1])
        return self.partial_fit(X, y)

    def partial_fit(self, X, y, classes=None):
        if X[:, 0].max() >= self.fail_from:
            raise ArithmeticError("scripted failure")
        self.learned_ += X[:, 0].astype(int).tolist()
        return self

    def predict(self, X):
        return (X[:, 1] > 0).astype(int)


def make_numbered_stream(rows, flip=np.inf):
    """Return a stream on which `RowSpy` is always correct before row `flip`, and always wrong after it."""
    X = np.column_stack([np.arange(rows), np.random.default_rng(0).normal(size=rows)])
    return X, ((X[:, 1] > 0) != (X[:, 0] >= flip)).astype(int)
