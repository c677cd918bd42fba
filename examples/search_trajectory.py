"""Plot the candidates that the pattern and Bayesian searches evaluate, and the rows that each one uses.

Needs matplotlib. Writes search_trajectory.png in the current directory.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.datasets import make_friedman1
from sklearn.tree import DecisionTreeRegressor

from sail_strategies.search import BayesHalvingSearchCV, PatternSearchCV

GRID = {"max_depth": (2, 20, 19), "min_samples_leaf": (1, 128, 16, "log")}
ROW_COUNT = 6000
ZONES = (0.1, 0.3, 1.0)


def plot_search(search: Any, space_axes: Axes, progress_axes: Axes) -> None:
    """Plot the candidates of a fitted `search` on `space_axes`, and their errors on `progress_axes`."""
    results = search.cv_results_
    depths = results["param_max_depth"].astype(int)
    leaf_sizes = results["param_min_samples_leaf"].astype(int)
    errors = -results["mean_test_score"]
    evaluation_numbers = np.arange(1, len(errors) + 1)
    for zone_index, fraction in enumerate(ZONES):
        in_zone = results["n_resources"] == round(fraction * ROW_COUNT)
        color = f"C{zone_index}"
        space_axes.scatter(
            depths[in_zone],
            leaf_sizes[in_zone],
            s=40 + 120 * zone_index,
            facecolors="none",
            edgecolors=color,
            label=f"{fraction:.0%} of the rows",
        )
        progress_axes.scatter(evaluation_numbers[in_zone], errors[in_zone], color=color)

    improvements = [entry["params"] for entry in search.search_history_ if entry["improved"]]
    best_depths = [params["max_depth"] for params in improvements]
    best_leaf_sizes = [params["min_samples_leaf"] for params in improvements]
    space_axes.plot(best_depths, best_leaf_sizes, "k.-", linewidth=1, label="best so far")
    best_params = search.best_params_
    space_axes.plot(
        best_params["max_depth"], best_params["min_samples_leaf"], "r*", markersize=12, label="result"
    )
    space_axes.set(title=type(search).__name__, xlabel="max_depth", ylabel="min_samples_leaf", yscale="log")
    progress_axes.set(xlabel="evaluation", ylabel="mean absolute error")


def main() -> None:
    X, y = make_friedman1(ROW_COUNT, n_features=6, noise=1.0, random_state=0)
    settings: dict[str, Any] = {"cv": 3, "scoring": "neg_mean_absolute_error", "data_zones": ZONES}
    figure = Figure(figsize=(11, 7), layout="constrained")
    columns = figure.subplots(2, 2, height_ratios=(2, 1), sharey="row").T
    for search_type, panels in zip((PatternSearchCV, BayesHalvingSearchCV), columns, strict=True):
        search = search_type(DecisionTreeRegressor(random_state=0), GRID, random_state=0, **settings).fit(
            X, y
        )
        plot_search(search, *panels)
        print(f"{search_type.__name__}: {search.best_params_}, error {-search.best_score_:.3f}")
    figure.legend(*columns[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig("search_trajectory.png")


if __name__ == "__main__":
    main()
