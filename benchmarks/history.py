"""Measure the default's cost to learn a history in one call and predict 1,000 rows, beside one LightGBM fit.

    python benchmarks/history.py [--cores] [CASE ...]

All cases together take three minutes. LightGBM has 200 trees of 63 leaves on one thread, and gets integer
codes for text. `--cores`, which needs Linux and an idle machine, instead compares the default's wall time on
two cores with that on one.
"""

import argparse
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd

from sail_strategies import SAILAutoPipeline


class Case(NamedTuple):
    row_count: int
    column_count: int
    series_count: int = 0
    has_text: bool = False


CASES = {
    "small": Case(3000, 10),
    "long": Case(300_000, 10),
    "longer": Case(3_000_000, 10),
    "wide": Case(30_000, 500),
    "very wide": Case(600, 5000),
    "series": Case(300_000, 5, series_count=3000),
    "more series": Case(300_000, 5, series_count=30_000),
    "text": Case(50_000, 5, has_text=True),
}
TEST_ROWS = 1000


def generate_table(case: Case) -> tuple[pd.DataFrame, np.ndarray]:
    """Return Friedman's first regression problem, times each series' size, plus the effects of words."""
    rng = np.random.default_rng(0)
    row_count = case.row_count + TEST_ROWS
    x = rng.random((row_count, case.column_count))
    X = pd.DataFrame(x).add_prefix("x")
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    y += rng.normal(size=row_count)
    if case.series_count:
        days, shops = np.divmod(np.arange(row_count), case.series_count)
        X["day"] = pd.to_datetime(days, unit="D")
        X["shop"] = shops.astype(str)
        y *= rng.lognormal(0, 1, case.series_count)[shops]
    if case.has_text:
        words = rng.zipf(1.3, (row_count, 15)) % 5000
        X["text"] = [" ".join(f"w{word}" for word in row) for row in words.tolist()]
        y += rng.normal(size=5000)[words].sum(axis=1)
    return X, y


def measure_case(name: str) -> str:
    """Return the Markdown table row for the case `name`."""
    split = CASES[name].row_count
    X, y = generate_table(CASES[name])
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    predictions = SAILAutoPipeline(random_state=0).train(X[:split], y[:split]).predict(X[split:])
    cpu_seconds = time.process_time() - cpu_start
    wall_seconds = time.perf_counter() - wall_start
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

    codes = X.apply(lambda column: column if column.dtype == float else column.factorize()[0])
    cpu_start = time.process_time()
    reference = lightgbm.LGBMRegressor(n_estimators=200, num_leaves=63, n_jobs=1, verbose=-1)
    reference_predictions = reference.fit(codes[:split], y[:split]).predict(codes[split:])
    cpu_ratio = cpu_seconds / (time.process_time() - cpu_start)
    error_ratio = np.abs(predictions - y[split:]).mean() / np.abs(reference_predictions - y[split:]).mean()
    return (
        f"| {name} | {split:,} | {cpu_seconds:.1f} | {wall_seconds:.1f} | {cpu_ratio:.1f} "
        f"| {error_ratio:.2f} | {peak_megabytes} |"
    )


def measure_wall_seconds(name: str) -> float:
    """Return the wall time of the default's first fit in the case `name`."""
    split = CASES[name].row_count
    X, y = generate_table(CASES[name])
    wall_start = time.perf_counter()
    SAILAutoPipeline(random_state=0).train(X[:split], y[:split])
    return time.perf_counter() - wall_start


def measure_on_cores(name: str, core_count: int) -> float:
    """Return `measure_wall_seconds` from a new process that may use only `core_count` cores."""
    available_cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, available_cores[:core_count])  # The new process inherits it.
    try:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
            return executor.submit(measure_wall_seconds, name).result()
    finally:
        os.sched_setaffinity(0, available_cores)


def print_core_table(names: list[str]) -> None:
    print("| case | wall s on one core | wall s on two cores | ratio |")
    print("| --- |" + " ---: |" * 3)
    for name in names:
        two_core_seconds = measure_on_cores(name, 2)  # First, so that any compilation counts against it.
        one_core_seconds = measure_on_cores(name, 1)
        ratio = two_core_seconds / one_core_seconds
        print(f"| {name} | {one_core_seconds:.1f} | {two_core_seconds:.1f} | {ratio:.2f} |", flush=True)


def print_cost_table(names: list[str]) -> None:
    print("| case | rows | CPU s | wall s | CPU / LightGBM's | error / LightGBM's | peak MB |")
    print("| --- |" + " ---: |" * 6)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for line in executor.map(measure_case, names):
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--cores", action="store_true", help="compare two cores with one")
    arguments = parser.parse_args()
    print_table = print_core_table if arguments.cores else print_cost_table
    print_table(arguments.cases or list(CASES))


if __name__ == "__main__":
    main()
