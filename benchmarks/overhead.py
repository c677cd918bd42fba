"""Measure the CPU time that the library adds to each row around a cheap river pipeline.

    python benchmarks/overhead.py [--formats dicts array pandas polars] [--batch-sizes 1 100] [--seconds 60]
    python benchmarks/overhead.py --formats dicts --batch-sizes 1 --seconds 10

The baseline is the same pipeline in a bare loop of `predict_one` and `learn_one` over dicts. A loop's
overhead is its CPU time minus the baseline's. That is a small difference of noisy times, so each short run
of a loop directly follows one of the baseline, and the median over all such pairs is reported.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from river import evaluate, linear_model, metrics, preprocessing, stream

from sail_strategies import SAILAutoPipeline

TRAINING_ROWS = 1000
"""The default `search_data_size`, so that the search has finished before the measurement."""
ROWS_PER_RUN = 1000
"""A run includes the work that is deferred for hundreds of rows, such as the update of the metrics."""
COLUMN_NAMES = [f"x{index}" for index in range(8)]
INPUT_FORMATS = ("dicts", "array", "pandas", "polars")

Loop = Callable[[], object]
"""Processes `ROWS_PER_RUN` rows."""
LoopKey = tuple[str, str]
"""The loop's description and its input format."""


def generate_tables() -> tuple[dict[str, Any], np.ndarray]:
    """Return the same rows in each of `INPUT_FORMATS`, and their labels."""
    X = np.random.default_rng(0).normal(size=(TRAINING_ROWS + ROWS_PER_RUN, len(COLUMN_NAMES)))
    tables = {
        "dicts": [dict(zip(COLUMN_NAMES, row, strict=True)) for row in X.tolist()],
        "array": X,
        "pandas": pd.DataFrame(X, columns=COLUMN_NAMES),
        "polars": pl.DataFrame(X, COLUMN_NAMES),
    }
    return tables, (X.sum(axis=1) > 0).astype(int)


def create_pipeline() -> Any:
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def train_model(table: Any, y: np.ndarray) -> SAILAutoPipeline:
    """Return a model that has been trained on the first `TRAINING_ROWS` rows of `table`."""
    model = SAILAutoPipeline(create_pipeline(), pipeline_strategy="PrequentialTraining")
    return model.train(table[:TRAINING_ROWS], y[:TRAINING_ROWS])


def build_row_loop(model: Any, dicts: list[dict[str, float]], y: np.ndarray) -> Loop:
    """Return a loop that calls `predict_one` and `learn_one` of `model` for each row."""
    labelled_rows = list(zip(dicts[TRAINING_ROWS:], y[TRAINING_ROWS:].tolist(), strict=True))

    def run_loop() -> None:
        for row, label in labelled_rows:
            model.predict_one(row)
            model.learn_one(row, label)

    return run_loop


def build_batch_loop(table: Any, y: np.ndarray, batch_size: int, calls_predict: bool) -> Loop:
    """Return a loop that calls `train` for each batch, after `predict` if `calls_predict` is true."""
    model = train_model(table, y)
    batches = [
        (table[start : start + batch_size], y[start : start + batch_size])
        for start in range(TRAINING_ROWS, len(y), batch_size)
    ]

    def run_loop() -> None:
        for rows, labels in batches:
            if calls_predict:
                model.predict(rows)
            model.train(rows, labels)

    return run_loop


def build_river_loop(input_format: str, table: Any, y: np.ndarray) -> Loop:
    """Return river's own evaluation loop, which reads `table` with river's iterator for `input_format`."""
    rows = table[TRAINING_ROWS:]
    labels = y[TRAINING_ROWS:]
    iterate_rows = {
        "dicts": partial(zip, rows, labels.tolist()),
        "array": partial(stream.iter_array, rows, labels),
        "pandas": partial(stream.iter_frame, rows, pd.Series(labels)),
        "polars": partial(stream.iter_frame, rows, pl.Series(labels)),
    }[input_format]
    pipeline = create_pipeline()
    metric = metrics.Accuracy()
    return lambda: evaluate.progressive_val_score(iterate_rows(), pipeline, metric)


def build_loops(tables: dict[str, Any], y: np.ndarray, batch_sizes: list[int]) -> dict[LoopKey, Loop]:
    """Return the loops to measure for each of `tables`, in the order of the output."""
    loops = {}
    for input_format, table in tables.items():
        loops["river's `progressive_val_score`", input_format] = build_river_loop(input_format, table, y)
        for batch_size in batch_sizes:
            for calls, calls_predict in (("`train`", False), ("`predict` and `train`", True)):
                loop = build_batch_loop(table, y, batch_size, calls_predict)
                loops[f"{calls}, by {batch_size}", input_format] = loop
    if "dicts" in tables and 1 in batch_sizes:
        model = train_model(tables["dicts"], y)
        loops["`predict_one` and `learn_one`", "dicts"] = build_row_loop(model, tables["dicts"], y)
    return loops


def measure_loop(loop: Loop) -> float:
    """Return the CPU time of one run of `loop`, in microseconds for each row."""
    start_time = time.process_time()
    loop()
    return (time.process_time() - start_time) / ROWS_PER_RUN * 1e6


def measure_pairs(
    baseline: Loop, loops: dict[LoopKey, Loop], cpu_seconds: float
) -> dict[LoopKey, list[tuple[float, float]]]:
    """Return pairs of the baseline's time and each loop's, measured until `cpu_seconds` are used."""
    pairs: dict[LoopKey, list[tuple[float, float]]] = {key: [] for key in loops}
    end_time = time.process_time() + cpu_seconds
    while True:
        for key, loop in loops.items():
            pairs[key].append((measure_loop(baseline), measure_loop(loop)))
        if time.process_time() >= end_time:
            return pairs


def format_overhead(pairs: list[tuple[float, float]]) -> str:
    """Return the median overhead in microseconds, and as a multiple of the baseline's time."""
    overhead = median(loop_time - baseline_time for baseline_time, loop_time in pairs)
    ratio = median(loop_time / baseline_time - 1 for baseline_time, loop_time in pairs)
    return f"{overhead:.1f} ({ratio:.2f})"


def print_table(pairs: dict[LoopKey, list[tuple[float, float]]], input_formats: list[str]) -> None:
    """Print a Markdown table with a row for each loop and a column for each of `input_formats`."""
    baseline_time = median(pair[0] for loop_pairs in pairs.values() for pair in loop_pairs)
    print(f"The bare loop takes {baseline_time:.1f} µs for each row.")
    print("Overhead in µs for each row, and in parentheses as a multiple of the bare loop:\n")
    print(f"| loop | {' | '.join(input_formats)} |")
    print("| --- " * (len(input_formats) + 1) + "|")
    for description in dict.fromkeys(description for description, _ in pairs):
        keys = [(description, input_format) for input_format in input_formats]
        cells = [format_overhead(pairs[key]) if key in pairs else "" for key in keys]
        print(f"| {description} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--formats", nargs="+", choices=INPUT_FORMATS, default=list(INPUT_FORMATS))
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[100, 1])
    parser.add_argument("--seconds", type=float, default=60, help="the CPU time to spend on measurements")
    arguments = parser.parse_args()

    tables, y = generate_tables()
    baseline = build_row_loop(create_pipeline(), tables["dicts"], y)
    selected_tables = {input_format: tables[input_format] for input_format in arguments.formats}
    loops = build_loops(selected_tables, y, arguments.batch_sizes)
    print_table(measure_pairs(baseline, loops, arguments.seconds), arguments.formats)


if __name__ == "__main__":
    main()
