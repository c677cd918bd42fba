"""Measure the error of the built-in models after a file of release 0.1.0 is loaded and they are refitted.

    python benchmarks/migration.py OLD_CHECKOUT WORK_DIRECTORY STREAM.csv [STREAM.csv ...] [--strategy NAME]

Each stream is in time order, has a column named `target`, and is in a directory named after its task. The
old release trains on it in batches of 100, and saves a model every 3,000 rows. This release loads each
model and continues. The table gives its error divided by that of the old release on the same rows.
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from sail_strategies import SAILAutoPipeline

BATCH_SIZE = 100
SAVE_ROWS = (3000, 6000, 9000, 12_000)
SCORED_ROW_COUNTS = (100, 1000)
"""The numbers of rows after each save on which the releases are compared."""
TOTAL_ROW_COUNT = SAVE_ROWS[-1] + SCORED_ROW_COUNTS[-1]


def compute_prequential_losses(model: SAILAutoPipeline, rows: pd.DataFrame) -> np.ndarray:
    """Predict and then train on each batch of `rows`. Return each row's absolute or zero-one loss."""
    X = rows.drop(columns="target")
    y = rows["target"].to_numpy()
    batch_predictions = []
    for start in range(0, len(rows), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        batch_predictions.append(model.predict(X[batch]) if model.is_fitted else y[batch])
        model.train(X[batch], y[batch])
    predictions = np.concatenate(batch_predictions)
    return np.abs(predictions - y) if model.task == "regression" else predictions != y


def save_old_models(rows: pd.DataFrame, task: str, strategy: str, directory: Path) -> None:
    """Write a model for each of `SAVE_ROWS`, and the losses, to `directory`. Runs under the old release."""
    model = SAILAutoPipeline(pipeline_strategy=strategy, task=task, random_state=0)
    losses = []
    for start, stop in pairwise((0, *SAVE_ROWS, TOTAL_ROW_COUNT)):
        if start < len(rows):
            losses.append(compute_prequential_losses(model, rows[start:stop]))
            model.save_model(directory / f"{stop}.sail")
    np.save(directory / "losses.npy", np.concatenate(losses))


def compare_with_old_release(rows: pd.DataFrame, directory: Path) -> dict[str, float]:
    """Load each model in `directory`, and return the error ratios and the longest load time."""
    old_losses = np.load(directory / "losses.npy")
    new_losses = {}
    load_seconds = []
    for save_row in SAVE_ROWS:
        stop = save_row + SCORED_ROW_COUNTS[-1]
        if stop > len(rows):
            break
        start_time = time.process_time()
        model = SAILAutoPipeline.load_model(directory / f"{save_row}.sail")
        load_seconds.append(time.process_time() - start_time)
        assert "recovered" not in model.event_counts
        new_losses[save_row] = compute_prequential_losses(model, rows[save_row:stop])
    results = {}
    for row_count in SCORED_ROW_COUNTS:
        new_total = sum(losses[:row_count].sum() for losses in new_losses.values())
        old_total = sum(old_losses[save_row : save_row + row_count].sum() for save_row in new_losses)
        results[f"next {row_count:,} rows"] = new_total / old_total
    return results | {"CPU seconds to load": max(load_seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old_checkout", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("streams", type=Path, nargs="+")
    parser.add_argument("--strategy", default="DetectAndBlend")
    parser.add_argument("--as-old", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.as_old:
        environment = os.environ | {"PYTHONPATH": str(arguments.old_checkout)}
        subprocess.run([sys.executable, *sys.argv, "--as-old"], env=environment, check=True)
    results = {}
    for path in arguments.streams:
        name = path.name.partition(".")[0]
        rows = pd.read_csv(path, nrows=TOTAL_ROW_COUNT)
        directory = arguments.work_directory / arguments.strategy / name
        if not arguments.as_old:
            results[name] = compare_with_old_release(rows, directory)
        elif not (directory / "losses.npy").exists():
            save_old_models(rows, path.parent.name, arguments.strategy, directory)
    if results:
        print(pd.DataFrame(results).T.round(2))


if __name__ == "__main__":
    main()
