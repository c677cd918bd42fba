"""Compares each search with a lower bound and with other libraries, on one core, and prints a Markdown table.

    python benchmarks/searches.py overhead                  # 2 minutes
    python benchmarks/searches.py generated                 # 4 minutes
    python benchmarks/searches.py public --data DIRECTORY      # 10 minutes
    python benchmarks/searches.py unseen --data DIRECTORY      # 1 minute a seed; needs the published searches
    python benchmarks/searches.py housing --data DIRECTORY     # 10 minutes

The published searches come from `pip install BayesHalvingSearchCV` and are left out if it is missing.
DIRECTORY holds the public data sets as gzipped CSV files with a `target` column, at any depth.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import lightgbm
import numpy as np
import optuna
import pandas as pd
from sklearn import datasets, ensemble, linear_model, model_selection
from sklearn.base import clone, is_classifier
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import KFold, ParameterGrid, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from sail_strategies.search import make_search
from sail_strategies.search.registry import SEARCH_METHODS

Params = dict[str, Any]
Row = list[str]
SHUFFLED_CV = KFold(5, shuffle=True, random_state=0)
TIME_SERIES_CV = TimeSeriesSplit(3)
LOCAL_METHODS = [name for name in SEARCH_METHODS if name not in ("gp", "tune")]  # "gp" needs PyTorch.


@dataclass
class TuningTask:
    """A tuning problem: an estimator, its grid, the data and the splitter."""

    estimator: Any
    grid: Params
    data: tuple[np.ndarray, np.ndarray]
    cv: Any
    lowest_loss: float | None = None  # Over the whole grid; None evaluates every candidate.

    @property
    def scoring(self) -> str:
        return "accuracy" if is_classifier(self.estimator) else "neg_mean_absolute_error"

    def compute_loss(self, params: Params) -> float:
        model = clone(self.estimator).set_params(**params)
        score = cross_val_score(model, *self.data, cv=self.cv, scoring=self.scoring).mean()
        return 1 - score if is_classifier(model) else -score

    def fit_search(self, create_search: Callable[..., Any], **settings: Any) -> Any:
        search = create_search(
            self.estimator, self.grid, cv=self.cv, scoring=self.scoring, refit=False, **settings
        )
        return search.fit(*self.data)

    def find_best_params(self, seed: int, create_search: Callable[..., Any]) -> Params:
        return self.fit_search(create_search, random_state=seed).best_params_

    def find_best_params_with_optuna(self, seed: int) -> Params:
        def suggest_params(trial: Any) -> Params:
            return {name: axis[trial.suggest_int(name, 0, len(axis) - 1)] for name, axis in self.grid.items()}

        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(lambda trial: self.compute_loss(suggest_params(trial)), n_trials=25)
        return suggest_params(study.best_trial)


def make_log_range(low: float, high: float, count: int) -> list[float]:
    return np.logspace(low, high, count).tolist()


def read_dataset(
    data_directory: Path, name: str, row_count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    frame = pd.read_csv(
        next(data_directory.rglob(f"{name}.csv.gz"), data_directory / f"{name}.csv.gz"), nrows=row_count
    )
    return frame.drop(columns="target").select_dtypes("number").to_numpy(float), frame["target"].to_numpy()


def make_generated_tasks() -> Iterator[TuningTask]:
    regression_data = datasets.make_friedman1(20_000, n_features=8, noise=1.0, random_state=0)
    classification_data = datasets.make_classification(
        20_000, 10, n_informative=6, flip_y=0.1, random_state=0
    )
    tree_grid = {
        "max_depth": [2, 4, 6, 9, 13, 20],
        "min_samples_leaf": [1, 3, 10, 30, 100],
        "max_features": [2, 4, 8],
    }
    yield TuningTask(DecisionTreeClassifier(random_state=0), tree_grid, classification_data, TIME_SERIES_CV)
    kernel = make_pipeline(StandardScaler(), Nystroem(random_state=0), linear_model.Ridge())
    yield TuningTask(
        kernel,
        {"nystroem__gamma": make_log_range(-3, 1, 10), "ridge__alpha": make_log_range(-6, 2, 10)},
        regression_data,
        TIME_SERIES_CV,
    )
    boosting = ensemble.HistGradientBoostingRegressor(max_iter=30, early_stopping=False)
    boosting_grid = {
        "learning_rate": make_log_range(-1.5, 0, 6),
        "max_leaf_nodes": [4, 8, 16, 32],
        "min_samples_leaf": [2, 10, 50, 250],
    }
    yield TuningTask(boosting, boosting_grid, regression_data, TIME_SERIES_CV)
    yield TuningTask(
        SVC(),
        {"C": make_log_range(-2, 3, 11), "gamma": make_log_range(-4, 1, 11)},
        (classification_data[0][:1500], classification_data[1][:1500]),
        TIME_SERIES_CV,
    )


def load_public_tasks(data_directory: Path) -> Iterator[TuningTask]:
    grid: Params = {
        "max_depth": range(2, 31, 2),
        "min_samples_leaf": range(1, 62, 3),
        "max_features": [2, 4, 6, 8],
    }
    grid = {name: list(axis) for name, axis in grid.items()}
    yield TuningTask(
        DecisionTreeRegressor(random_state=0),
        grid,
        read_dataset(data_directory, "california_housing"),
        SHUFFLED_CV,
        0.403088,
    )
    boosting = ensemble.HistGradientBoostingRegressor(early_stopping=False, random_state=0)
    grid = {"learning_rate": [0.01, 0.02, 0.05, 0.1, 0.2, 0.4], "max_iter": [20, 40, 80, 160]}
    grid |= {"max_leaf_nodes": [4, 8, 16, 32, 64], "min_samples_leaf": [2, 5, 10, 20, 50, 100]}
    yield TuningTask(boosting, grid, read_dataset(data_directory, "bike_hour"), TIME_SERIES_CV, 51.814015)
    grid = {"n_estimators": [5, 10, 20, 40, 80], "max_depth": [2, 4, 8, 12, 16, 24]}
    grid |= {"min_samples_leaf": [1, 2, 4, 8, 16, 32], "max_features": [1, 2, 4, 8]}
    yield TuningTask(
        ensemble.ExtraTreesClassifier(random_state=0),
        grid,
        read_dataset(data_directory, "weather"),
        TIME_SERIES_CV,
        0.204597,
    )
    grid = {"svc__C": make_log_range(-2, 3, 16), "svc__gamma": make_log_range(-4, 1, 16)}
    yield TuningTask(
        make_pipeline(StandardScaler(), SVC()),
        grid,
        read_dataset(data_directory, "insects_gradual", 2000),
        TIME_SERIES_CV,
        0.050667,
    )


def load_unseen_tasks(data_directory: Path) -> Iterator[TuningTask]:
    """Public data with estimators and grids on which no default was tuned."""
    size_grid = {"max_depth": [3, 5, 8, 12, 17, 25], "min_samples_leaf": [1, 2, 4, 8, 16, 32, 64]}
    tree_grid: Params = size_grid | {"max_features": [0.25, 0.5, 0.75, 1.0]}
    yield TuningTask(
        DecisionTreeClassifier(random_state=0),
        tree_grid,
        read_dataset(data_directory, "elec"),
        TimeSeriesSplit(5),
    )
    forest = ensemble.ExtraTreesRegressor(6, random_state=0)
    yield TuningTask(forest, tree_grid, read_dataset(data_directory, "appliances", 6000), TIME_SERIES_CV)
    grid: Params = {"learning_rate": make_log_range(-1.7, 0, 7), "num_leaves": [4, 8, 16, 32]}
    grid |= {"n_estimators": [10, 20, 40], "min_child_samples": [2, 10, 50, 250]}
    boosting = lightgbm.LGBMRegressor(n_jobs=1, verbose=-1)
    yield TuningTask(
        boosting, grid, read_dataset(data_directory, "wind"), KFold(3, shuffle=True, random_state=0)
    )
    grid = {"svr__C": make_log_range(-2, 2, 9), "svr__gamma": make_log_range(-3, 1, 9)}
    yield TuningTask(
        make_pipeline(StandardScaler(), SVR()),
        grid,
        read_dataset(data_directory, "california_housing", 1500),
        TIME_SERIES_CV,
    )
    forest = ensemble.RandomForestClassifier(8, random_state=0)
    yield TuningTask(forest, tree_grid, read_dataset(data_directory, "weather", 1000), TIME_SERIES_CV)


def compare_with_published(tasks: Iterable[TuningTask], seeds: int) -> Iterator[Row]:
    """Loss and CPU time as multiples of the published search's, by task and as geometric means."""
    factories = get_search_factories(["bayes", "pattern"])
    pairs = [("`bayes`", "published Bayesian"), ("`pattern`", "published pattern")]

    def measure_loss_and_cpu(task: TuningTask, name: str) -> np.ndarray:
        runs = [
            measure_cpu_time(partial(task.find_best_params, seed, factories[name])) for seed in range(seeds)
        ]
        return np.mean([(task.compute_loss(params), seconds) for params, seconds in runs], axis=0)

    yield ["task", "`bayes`: loss", "CPU", "`pattern`: loss", "CPU"]
    ratios = []
    for task in tasks:
        ratios.append(
            np.ravel(
                [
                    measure_loss_and_cpu(task, name) / measure_loss_and_cpu(task, published_name)
                    for name, published_name in pairs
                ]
            )
        )
        model = task.estimator[-1] if hasattr(task.estimator, "steps") else task.estimator
        yield [
            f"{type(model).__name__}, {len(task.data[1]):,} rows",
            *(f"{ratio:.3f}" for ratio in ratios[-1]),
        ]
    yield ["geometric mean", *(f"{ratio:.3f}" for ratio in np.exp(np.log(ratios).mean(axis=0)))]


def get_search_factories(methods: Iterable[str]) -> dict[str, Callable[..., Any]]:
    factories: dict[str, Callable[..., Any]] = {f"`{name}`": partial(make_search, name) for name in methods}
    if find_spec("bayes_halving_search_cv"):
        published = import_module("bayes_halving_search_cv")
        factories |= {
            "published Bayesian": published.BayesHalvingSearchCV,
            "published pattern": published.PatternSearchCV,
        }
    return factories


def measure_cpu_time(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `work()` and its CPU seconds."""
    start_time = time.process_time()
    return work(), time.process_time() - start_time


def measure_regret(tasks: Iterable[TuningTask], methods: list[str], seeds: int) -> Iterator[Row]:
    """Measure the loss above the grid's best, and the CPU time relative to one cross-validation."""
    optimizers = {
        name: partial(TuningTask.find_best_params, create_search=create_search)
        for name, create_search in get_search_factories(methods).items()
    }
    optimizers["Optuna TPE, 25 trials"] = partial(TuningTask.find_best_params_with_optuna)
    measured: dict[str, list[tuple[float, float, float]]] = {name: [] for name in optimizers}
    for task in tasks:
        lowest = task.lowest_loss or min(map(task.compute_loss, ParameterGrid(task.grid)))
        for seed in range(seeds):
            for name, optimize in optimizers.items():
                params, seconds = measure_cpu_time(partial(optimize, task, seed))
                loss, cv_seconds = measure_cpu_time(partial(task.compute_loss, params))
                measured[name].append((loss / lowest - 1, seconds, cv_seconds))
    yield ["search", "mean regret", "CPU s, all tasks", "times one cross-validation"]
    for name, runs in measured.items():
        regrets, cpu, cv_times = np.transpose(runs)
        yield [name, f"{regrets.mean():.1%}", f"{cpu.sum() / seeds:.1f}", f"{cpu.sum() / cv_times.sum():.1f}"]


class RecordingClassifier(linear_model.LogisticRegression):
    """Records its parameters and rows. The first column of X must hold the row index over the row count."""

    log: ClassVar[list[tuple[Params, np.ndarray, np.ndarray]]] = []

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.trained_on_ = X[:, 0].copy()
        return super().fit(X, y)

    def predict(self, X: np.ndarray) -> np.ndarray:
        self.log.append((self.get_params(), self.trained_on_, X[:, 0].copy()))
        return super().predict(X)


def compare_with_plain_loop(create_search: Callable[..., Any], row_count: int, repeats: int) -> Row:
    """Return the fit count of a search, and its CPU time relative to a plain loop over the same fits."""
    X, y = datasets.make_classification(row_count, 10, n_informative=5, flip_y=0.1, random_state=0)
    X[:, 0] = np.arange(row_count) / row_count
    grid = {"C": make_log_range(-5, 2, 15), "class_weight": [None, "balanced"]}
    RecordingClassifier.log.clear()
    TuningTask(RecordingClassifier(), grid, (X, y), TIME_SERIES_CV).fit_search(create_search)
    fits = [
        (params, *(np.rint(fractions * row_count).astype(int) for fractions in fold))
        for params, *fold in RecordingClassifier.log
    ]

    def run_plain_loop() -> None:
        for params, train, test in fits:
            linear_model.LogisticRegression(**params).fit(X[train], y[train]).score(X[test], y[test])

    search = partial(
        TuningTask(linear_model.LogisticRegression(), grid, (X, y), TIME_SERIES_CV).fit_search, create_search
    )
    search_seconds, loop_seconds = np.min(
        [(measure_cpu_time(search)[1], measure_cpu_time(run_plain_loop)[1]) for _ in range(repeats)], axis=0
    )
    return [str(len(fits)), f"{search_seconds / loop_seconds:.2f}"]


def measure_overhead(methods: list[str]) -> Iterator[Row]:
    factories = {f"`{name}`": partial(make_search, name, random_state=0) for name in methods}
    factories["scikit-learn `GridSearchCV`"] = partial(model_selection.GridSearchCV)
    yield ["search", "1,000 rows: fits", "times a plain loop", "50,000 rows: fits", "times a plain loop"]
    for name, create_search in factories.items():
        yield [
            name,
            *compare_with_plain_loop(create_search, 1000, repeats=5),
            *compare_with_plain_loop(create_search, 50_000, repeats=2),
        ]


def run_housing_experiment(data_directory: Path, methods: list[str]) -> Iterator[Row]:
    """A full-fit equivalent is one candidate on all rows and all folds."""
    grid = {
        "max_features": [2, 4, 6, 8],
        "n_estimators": (10, 260, 26),
        "max_depth": [5, 8, 11, 14, 17, 20, 25, 30],
    }
    task = TuningTask(
        ensemble.ExtraTreesRegressor(random_state=0),
        grid,
        read_dataset(data_directory, "california_housing"),
        SHUFFLED_CV,
    )
    yield ["search", "MAE", "full-fit equivalents", "CPU s", "choice"]
    for name in methods:
        search, seconds = measure_cpu_time(
            partial(task.fit_search, partial(make_search, name), random_state=0)
        )
        results = search.cv_results_
        folds_run = np.isfinite([results[f"split{fold}_test_score"] for fold in range(5)]).mean(axis=0)
        fits = folds_run @ results["n_resources"] / len(task.data[1])
        yield [
            f"`{name}`",
            f"{-search.best_score_:.4f}",
            f"{fits:.1f}",
            f"{seconds:.0f}",
            str(search.best_params_),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["overhead", "generated", "public", "unseen", "housing"])
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--methods", nargs="+", help="bayes and pattern; for overhead, all that run locally")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    methods = args.methods or (LOCAL_METHODS if args.part == "overhead" else ["bayes", "pattern"])
    rows = {
        "overhead": measure_overhead(methods),
        "generated": measure_regret(make_generated_tasks(), methods, args.seeds),
        "public": measure_regret(load_public_tasks(args.data), methods, args.seeds),
        "unseen": compare_with_published(
            chain(load_unseen_tasks(args.data), make_generated_tasks()), args.seeds
        ),
        "housing": run_housing_experiment(args.data, methods),
    }[args.part]
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with threadpool_limits(1):
        header = next(rows)
        print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
