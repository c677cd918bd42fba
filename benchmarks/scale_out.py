"""Measures the overhead of Ray, the speed-up from a second core, and how long background searches block.

python benchmarks/scale_out.py [--parts overhead cores background]

It measures wall time, so it needs two idle cores. It takes about two and a half minutes.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

from sail_strategies import SAILAutoPipeline, drifting_stream
from sail_strategies.search import BayesHalvingSearchCV, GridSearchCV
from sail_strategies.search.ray import TuneSearchCV

Row = tuple[str, str]
SHORTEST_FIT_SECONDS = 1.2


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_overhead() -> Iterator[Row]:
    """Time a small search locally, on a new Ray, on a running Ray, and with Tune."""
    data = make_classification(1000, random_state=0)
    grid = {"C": [0.001, 0.01, 0.1, 1, 10, 100]}
    local, on_ray = (
        BayesHalvingSearchCV(LogisticRegression(), grid, backend=backend, random_state=0)
        for backend in ("local", "ray")
    )
    yield "six candidates on 1,000 rows, local", f"{measure_seconds(local.fit, *data):.2f} s"
    yield "the same on Ray, with its start", f"{measure_seconds(on_ray.fit, *data):.1f} s"
    times = [measure_seconds(on_ray.fit, *data) for _ in range(5)]
    result_text = f"{statistics.median(times):.2f} s (slowest {max(times):.2f} s)"
    yield "the same on Ray, repeated five times", result_text
    tune_search = TuneSearchCV(LogisticRegression(), grid, random_state=0)
    first = measure_seconds(tune_search.fit, *data)
    second = measure_seconds(tune_search.fit, *data)
    yield "`TuneSearchCV` on that running Ray, first and second search", f"{first:.1f} s, {second:.1f} s"


def measure_speedup() -> Iterator[Row]:
    """Time a grid search with one worker and with two, locally and on Ray."""
    data = make_classification(4000, random_state=0)
    probe = RandomForestClassifier(20, random_state=0)
    tree_seconds = min(measure_seconds(probe.fit, data[0][:2000], data[1][:2000]) for _ in range(3)) / 20
    forest = RandomForestClassifier(round(SHORTEST_FIT_SECONDS / tree_seconds))
    grid = {"random_state": [0, 1, 2, 3, 4, 5]}
    settings_by_backend: dict[str, Callable[[int], dict[str, Any]]] = {
        "local": lambda count: {"n_jobs": count},
        "on Ray": lambda count: {"backend": {"name": "ray", "max_concurrent": count}},
    }
    for name, settings in settings_by_backend.items():
        GridSearchCV(RandomForestClassifier(1), grid, **settings(2)).fit(*data)  # Starts the workers.
        searches = [GridSearchCV(forest, grid, cv=KFold(2), refit=False, **settings(n)) for n in (1, 2)]
        serial_seconds, parallel_seconds = (measure_seconds(search.fit, *data) for search in searches)
        fit_seconds = searches[0].cv_results_["mean_fit_time"].mean()
        speedup = serial_seconds / parallel_seconds
        result_text = f"{speedup:.2f} times ({serial_seconds:.1f} s to {parallel_seconds:.1f} s)"
        yield f"two cores against one, twelve fits of {fit_seconds:.1f} s, {name}", result_text


def measure_background_latency() -> Iterator[Row]:
    """Compare the slowest `train` call during a background search with the duration of that search."""
    batches = list(drifting_stream(20_000, drifts=0, batch_size=20, seed=0))
    for backend in ("local", "ray"):
        model = SAILAutoPipeline(
            RandomForestClassifier(),
            {"max_depth": [4, 8, 16], "min_samples_leaf": [1, 3, 10], "max_features": [1, 2]},
            "DetectAndRestart",
            search_method="grid",
            search_method_params={"backend": backend},
            background=True,
            random_state=0,
        )
        durations = []
        for X, y in batches:
            was_searching = model.searching
            duration = measure_seconds(model.train, X, y)
            if was_searching or model.searching:  # This includes the calls that start and end the search.
                durations.append(duration)
                time.sleep(0.05)  # Simulate the interval between batches of a live stream.
            if model.best_params is not None:
                break
        model.finish_search()
        search_seconds = next(event.seconds for event in model.events if event.kind == "search")
        slowest = max(durations)
        ratio = slowest / search_seconds
        result_text = (
            f"{ratio:.3f} ({slowest * 1000:.0f} ms of {search_seconds:.1f} s, {len(durations)} calls)"
        )
        yield f"slowest `train` call over the time of a background search, {backend}", result_text


def main() -> None:
    parts = {"overhead": measure_overhead, "cores": measure_speedup, "background": measure_background_latency}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    print("| measure | result |\n| --- | --- |")
    for name in parser.parse_args().parts:
        for row in parts[name]():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
