"""Compare one model for several targets with a model for each: their scores, and their CPU time.

Without arguments it runs two generated streams. `--stream` takes a CSV file with its target columns:
`--stream air.csv.gz=target,TEMP`. A target with at most ten distinct values holds classes.
`--history-rows` makes the first call a history of that many rows.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from sail_strategies import SAILAutoPipeline

MAX_CLASSES = 10
WARM_UP_ROWS = 1200
"""Enough to reach the first search, so that no compilation or import is timed."""
WARM_UP_BATCH_ROWS = 600
SINGLE_ROW_SHARE = 0.25
"""The share of `--rows` that a run with one row in each call uses."""


def generate_sensor_stream(row_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return 20 numeric inputs, and four numeric targets of which one drifts halfway."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(row_count, 20))
    targets = np.tanh(inputs @ random.normal(0, 0.3, (20, 4))) + random.normal(0, 0.1, (row_count, 4))
    targets[row_count // 2 :, 0] *= -1
    return pd.DataFrame(inputs).add_prefix("x"), pd.DataFrame(targets).add_prefix("y")


def generate_order_stream(row_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return timed orders of 200 customers, with a numeric and two class targets. One lacks 30% of labels."""
    random = np.random.default_rng(1)
    customers = random.integers(200, size=row_count)
    customer_effects = random.normal(size=200)[customers]
    distances = random.gamma(2, 3, row_count)
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(random.exponential(300, row_count).cumsum(), "s")
    X = pd.DataFrame({"time": times.strftime("%Y-%m-%d %H:%M:%S"), "distance": distances})
    X["customer"] = [f"customer-{number}" for number in customers]
    Y = pd.DataFrame({"minutes": 10 + 3 * distances + 4 * customer_effects + random.normal(0, 2, row_count)})
    Y["late"] = np.where(Y["minutes"] + random.normal(0, 4, row_count) > 30, "yes", "no")
    Y["returned"] = np.where(customer_effects + random.normal(0, 0.5, row_count) > 0.5, "yes", "no")
    Y["returned"] = Y["returned"].mask(random.random(row_count) < 0.3)
    return X, Y


def read_stream(specification: str, row_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the inputs and the targets of `specification`, which is PATH=TARGET,TARGET."""
    path, _, names = specification.partition("=")
    table = pd.read_csv(path, nrows=row_count)
    return table.drop(columns=names.split(",")), table[names.split(",")]


def select_task(labels: pd.Series) -> str:
    return "classification" if labels.nunique() <= MAX_CLASSES else "regression"


def measure_stream(
    X: pd.DataFrame, Y: pd.DataFrame, batch_size: int, history_rows: int = 0
) -> dict[str, object]:
    """Run both set-ups test-then-train. They alternate by batch, so that the machine's load affects both."""
    targets = {name: {"task": select_task(labels)} for name, labels in Y.items()}
    joint_model = SAILAutoPipeline(targets=targets, random_state=0)
    own_models = {name: SAILAutoPipeline(**settings, random_state=0) for name, settings in targets.items()}
    joint_seconds = 0.0
    own_seconds = 0.0
    random = np.random.default_rng(0)
    for start, stop in pairwise([0, *range(history_rows or batch_size, len(X), batch_size), len(X)]):
        rows = X[start:stop]
        if batch_size == 1:
            rows = rows.to_dict("records")
        labels = Y[start:stop].to_dict("list")
        is_joint_first = random.random() < 0.5  # Whichever comes first fills the caches for the other.
        if is_joint_first:
            joint_seconds += time_batch(joint_model, rows, labels)
        own_seconds += sum(time_batch(model, rows, labels[name]) for name, model in own_models.items())
        if not is_joint_first:
            joint_seconds += time_batch(joint_model, rows, labels)
    scores = [
        f"{joint_model.target_models[name].progressive_score:.4g}/{model.progressive_score:.4g}"
        for name, model in own_models.items()
    ]
    return {
        "rows": len(X),
        "batch": batch_size,
        "joint s": round(joint_seconds, 2),
        "separate s": round(own_seconds, 2),
        "ratio": round(joint_seconds / own_seconds, 3),
        "scores, joint/separate": " ".join(scores),
    }


def time_batch(model: SAILAutoPipeline, X: object, y: object) -> float:
    """Predict and learn one batch, and return the CPU seconds."""
    start = time.process_time()
    if model.is_fitted:
        model.predict(X)
    model.train(X, y)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream", action="append", default=[], metavar="PATH=TARGET,TARGET")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[100, 1])
    parser.add_argument("--history-rows", type=int, default=0)
    arguments = parser.parse_args()
    streams = {}
    if not arguments.stream:
        streams["sensors"] = generate_sensor_stream(arguments.rows)
        streams["orders"] = generate_order_stream(arguments.rows)
    for specification in arguments.stream:
        name = Path(specification.partition("=")[0]).name.partition(".")[0]
        streams[name] = read_stream(specification, arguments.rows)
    results = []
    for name, (X, Y) in streams.items():
        measure_stream(X[:WARM_UP_ROWS], Y[:WARM_UP_ROWS], WARM_UP_BATCH_ROWS)
        for batch_size in arguments.batch_sizes:
            row_count = int(SINGLE_ROW_SHARE * len(X)) if batch_size == 1 else len(X)
            result = measure_stream(X[:row_count], Y[:row_count], batch_size, arguments.history_rows)
            results.append({"stream": name, **result})
    print(pd.DataFrame(results).to_string(index=False))


if __name__ == "__main__":
    main()
