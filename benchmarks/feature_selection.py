"""CPU time of RandomWalkFeatureSelection against a plain fit-and-score loop over the same steps and folds.

python benchmarks/feature_selection.py [--steps 1000] [--seed 0] [--estimators linear ridge tree]
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import ShuffleSplit
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from sail_strategies.search import RandomWalkFeatureSelection

ROW_COUNT = 10_000
RELEVANT_FEATURE_COUNT = 6
NOISE_FEATURE_COUNT = 24
COLUMNS = [
    "estimator",
    "early stopping",
    "CPU s",
    "plain loop",
    "ratio",
    "fits",
    "best score",
    "best of the loop",
    "relevant in top six",
]
ESTIMATORS = {
    "linear": LinearRegression(fit_intercept=False),
    "ridge": Ridge(),
    "tree": DecisionTreeRegressor(max_depth=4, random_state=0),
}


def make_data(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 10, RELEVANT_FEATURE_COUNT) * rng.choice([-1, 1], RELEVANT_FEATURE_COUNT)
    X = rng.uniform(-10, 10, (ROW_COUNT, RELEVANT_FEATURE_COUNT + NOISE_FEATURE_COUNT))
    return X, X[:, :RELEVANT_FEATURE_COUNT] @ weights + rng.normal(0, 10, ROW_COUNT)


def run_plain_loop(
    estimator: Any, X: np.ndarray, y: np.ndarray, folds: list[Any], feature_sets: np.ndarray
) -> list[float]:
    """Return the mean score over all `folds` for each of `feature_sets`."""
    means = []
    for features in feature_sets:
        columns = X[:, features]
        scores = [
            clone(estimator).fit(columns[train], y[train]).score(columns[test], y[test])
            for train, test in folds
        ]
        means.append(float(np.mean(scores)))
    return means


def measure_cpu_time(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Return the CPU seconds and the result of `function(*arguments)`."""
    start = time.process_time()
    value = function(*arguments)
    return time.process_time() - start, value


def format_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=["linear", "ridge"])
    options = parser.parse_args()
    X, y = make_data(options.seed)
    folds = list(ShuffleSplit(10, test_size=0.25, random_state=options.seed).split(X))

    print(format_row(COLUMNS))
    print(format_row(["---"] * len(COLUMNS)))
    for name in options.estimators:
        for early_stopping in (True, False):
            selector = RandomWalkFeatureSelection(
                ESTIMATORS[name],
                folds,
                options.steps,
                early_stopping=early_stopping,
                random_state=options.seed,
            )
            selector_seconds, _ = measure_cpu_time(selector.fit, X, y)
            steps = selector.diagnostics_
            loop_seconds, means = measure_cpu_time(
                run_plain_loop, ESTIMATORS[name], X, y, folds, steps["features"]
            )
            top_features = np.argsort(-selector.feature_importances_)[:RELEVANT_FEATURE_COUNT]
            cells = [
                name,
                "on" if early_stopping else "off",
                f"{selector_seconds:.1f}",
                f"{loop_seconds:.1f}",
                f"{selector_seconds / loop_seconds:.2f}",
                f"{steps['runs'].sum():,}",
                f"{selector.best_score_:.6f}",
                f"{max(means):.6f}",
                str((top_features < RELEVANT_FEATURE_COUNT).sum()),
            ]
            print(format_row(cells), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
