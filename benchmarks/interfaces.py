"""Each strategy, batch size, input form and table shape, beside the same learner in a bare loop.

    python benchmarks/interfaces.py [strategies] [shapes] [serving] [threads]

All four take about five minutes. Times are CPU microseconds for each row, unless a heading says otherwise.
"""

import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn.linear_model import SGDClassifier
from threadpoolctl import threadpool_limits

from sail_strategies import SAILAutoPipeline
from sail_strategies.strategies import PipelineStrategy

Stream = tuple[Any, np.ndarray]


def generate_stream(rows: int, columns: int = 5, classes: int = 2, form: str = "array") -> Stream:
    """Return rows whose classes are permuted halfway."""
    rng = np.random.default_rng(1)
    y = rng.integers(classes, size=rows)
    X = rng.normal(size=(rows, columns)) + 1.5 * rng.normal(size=(classes, columns))[y] * (
        np.arange(columns) < 5
    )
    y[rows // 2 :] = (y[rows // 2 :] + 1) % classes
    frame = pd.DataFrame(X).add_prefix("x")
    forms = {
        "pandas": frame.copy,
        "polars": lambda: pl.from_pandas(frame),
        "dicts": lambda: frame.to_dict("records"),
    }
    return forms[form]() if form in forms else X, y


def build_model(strategy: str = "DetectAndBlend", pipeline: Any = None) -> SAILAutoPipeline:
    return SAILAutoPipeline(pipeline, pipeline_strategy=strategy, task="classification", random_state=0)


def measure_cost(
    model: Any,
    data: Stream,
    batch_size: int,
    late: bool = False,
    clock: Callable[[], float] = time.process_time,
) -> float:
    X, y = data
    batches = [
        (X[i : i + batch_size], y[i : i + batch_size], range(i, min(i + batch_size, len(y))))
        for i in range(0, len(y), batch_size)
    ]
    classes = np.unique(y)
    started = clock()
    model.partial_fit(*batches[0][:2], classes=classes)
    for rows, labels, ids in batches[1:]:
        if late:
            model.observe(rows, ids)
            model.label(ids, labels)
        else:
            model.predict(rows)
            model.partial_fit(rows, labels)
    return (clock() - started) / len(y) * 1e6


def print_table(headings: list[str], rows: Iterable[list[Any]]) -> None:
    print("\n| " + " | ".join(headings) + " |\n" + "| --- " * len(headings) + "|")
    for row in rows:
        print(
            "| "
            + " | ".join(f"{c:,.{2 if c < 1 else 1}f}" if isinstance(c, float) else str(c) for c in row)
            + " |",
            flush=True,
        )


def measure_strategies() -> None:
    """The built-in pipelines. The last column is all the rows of the one before in a single call."""
    runs = [(4000, 1), (100_000, 10_000), (100_000, 100), (100_000, 100_000)]
    print_table(
        ["strategy", *(f"{rows:,} rows by {batch_size:,}" for rows, batch_size in runs)],
        (
            [
                name,
                *(
                    measure_cost(build_model(name), generate_stream(rows), batch_size)
                    for rows, batch_size in runs
                ),
            ]
            for name in PipelineStrategy.defined_strategies
        ),
    )


def measure_shape(batch_size: int, columns: int, classes: int, form: str) -> list[Any]:
    rows = {1: 2000, 100: 10_000, 10_000: 30_000}[batch_size]
    data = generate_stream(rows, columns, classes, form)
    floor_data = generate_stream(rows, columns, classes, "pandas") if form == "dicts" else data
    model = build_model("PrequentialTraining", SGDClassifier())
    first = measure_cost(model, data, batch_size)
    floor = min(measure_cost(SGDClassifier(random_state=0), floor_data, batch_size) for _ in range(2))
    ours = min(measure_cost(model, data, batch_size) for _ in range(2))
    default = measure_cost(build_model(), data, batch_size)
    return [batch_size, columns, classes, form, floor, ours, f"{ours / floor:.2f}", first, default]


def measure_shapes() -> None:
    """The floor is a seeded SGDClassifier in a bare loop, which takes a frame where we take dicts.

    Ours goes over the rows once with its provisional fits and its search, and is then timed without them.
    """
    cases = [
        (batch_size, 5, 2, form)
        for batch_size in (1, 100, 10_000)
        for form in ("array", "pandas", "polars", "dicts")
    ]
    cases += [(100, 500, 2, "array"), (100, 500, 2, "pandas"), (100, 5, 50, "array"), (1, 500, 2, "pandas")]
    print_table(
        [
            "batch",
            "columns",
            "classes",
            "form",
            "bare SGD",
            "ours",
            "ratio",
            "with the search",
            "the default",
        ],
        (measure_shape(*case) for case in cases),
    )


def measure_serving_case(rows: int, columns: int, batch_size: int) -> list[Any]:
    data, model = generate_stream(rows, columns), build_model()
    prompt, late = (
        measure_cost(build_model(), data, batch_size),
        measure_cost(model, data, batch_size, late=True),
    )
    with tempfile.TemporaryDirectory() as directory:
        path, pickled, times = Path(directory, "model.sail"), Path(directory, "pickle"), [time.perf_counter()]
        for step in (
            lambda: model.save_model(path),
            lambda: pickled.write_bytes(pickle.dumps(model)),
            lambda: SAILAutoPipeline.load_model(path),
            lambda: pickle.loads(pickled.read_bytes()),
        ):
            step()
            times.append(time.perf_counter())
        milliseconds = (np.diff(times) * 1e3).tolist()
        return [rows, columns, batch_size, prompt, late, *milliseconds, path.stat().st_size / 2**20]


def measure_serving() -> None:
    files = ["save, ms", "pickling", "load, ms", "unpickling", "file, MB"]
    print_table(
        ["rows", "columns", "batch", "predict, train", "observe, label", *files],
        (measure_serving_case(*case) for case in [(3000, 5, 1), (20_000, 5, 100), (10_000, 500, 100)]),
    )


def measure_thread_case(strategy: str, columns: int) -> list[Any]:
    data, times = generate_stream(10_000, columns), []
    for limit in (None, 1, None, 1):
        with threadpool_limits(limit):
            times.append(measure_cost(build_model(strategy), data, 100, clock=time.perf_counter))
    return [strategy, columns, min(times[::2]), min(times[1::2])]


def measure_threads() -> None:
    cases = [(name, columns) for name in ("DetectAndBlend", "DetectAndRetrain") for columns in (5, 200)]
    print_table(
        ["strategy", "columns", "default threads, wall µs", "one thread"],
        (measure_thread_case(*case) for case in cases),
    )


if __name__ == "__main__":
    tables = {
        table.__name__.removeprefix("measure_"): table
        for table in (measure_strategies, measure_shapes, measure_serving, measure_threads)
    }
    for name in sys.argv[1:] or tables:
        tables[name]()
