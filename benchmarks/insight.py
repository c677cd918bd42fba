"""Runs the default model once on each file, and prints its intervals, estimates, events and their cost.

    python benchmarks/insight.py FILE... [--batch 1 --rows 5000]

Estimates are evaluated by their mean gap to the true error on the pending rows. The recent error is
that on as many of the last scored rows, and at least 1,000. CPU times are relative to the rest of the run.

A file has rows in time order and a column `target`. It holds classes if it is in `classification/`. Each
batch is predicted and then labelled, and scores count from row 1,000.

A file that a `streams.json` beside it describes has a column `step`, which groups the rows that are
predicted together. Labels are `late` steps late, and the first 40% of the rows are given as a history.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import lightgbm
import numpy as np
import pandas as pd

from sail_strategies import SAILAutoPipeline
from sail_strategies.drift.inputs import InputMonitor
from sail_strategies.insight.uncertainty import UncertaintyEstimator

QUANTILE_LEVELS = (0.05, 0.95)
HEADER = (
    "stream | coverage | worst fifth | score over last 1,000 errors | over quantile LightGBM | true error "
    "| gap, estimate | gap, recent error | drifts | input drifts | CPU, always on | CPU, intervals"
)


@dataclass
class Stream:
    X: pd.DataFrame
    y: np.ndarray
    steps: list[tuple[int, slice]]
    """For each batch: how many rows have their labels, and its rows."""
    scored_from: int
    settings: dict[str, Any]


def load_stream(path: Path, batch: int = 100, limit: int | None = None) -> Stream:
    metadata_path = path.with_name("streams.json")
    metadata = (
        json.loads(metadata_path.read_text())[path.name.partition(".")[0]] if metadata_path.exists() else {}
    )
    X = pd.read_csv(path, nrows=limit, dtype=dict.fromkeys(metadata.get("categories", []), str))
    is_classification = "classes" in metadata or path.parent.name == "classification"
    y = X.pop("target").factorize(sort=True)[0] if is_classification else X.pop("target").to_numpy(float)
    if "timestamp" in X:
        X["timestamp"] = pd.to_datetime(X["timestamp"])
    settings: dict[str, Any] = {
        "task": "classification" if is_classification else "regression",
        "random_state": 0,
    }
    if not metadata:
        steps = [(first, slice(first, min(first + batch, len(y)))) for first in range(100, len(y), batch)]
        return Stream(X, y, steps, 1000, settings)
    if metadata["entities"]:
        settings["entities"] = [tuple(key) for key in metadata["entities"]]
    numbers = X.pop("step").to_numpy()
    delay_steps = metadata["late"]
    start = numbers[int(0.4 * len(y))]
    edges = numbers.searchsorted(
        np.unique(numbers[numbers >= start - delay_steps])[:, None] + [-delay_steps, 0, 1]
    )
    steps = [(labelled_count, slice(first, end)) for labelled_count, first, end in edges.tolist()]
    return Stream(X, y, steps, int(numbers.searchsorted(start)), settings)


def iterate_batches(data: Stream) -> Iterator[tuple[SAILAutoPipeline, int, slice]]:
    """Yield the model, its label count and the next batch, which the caller must observe."""
    labelled = data.steps[0][1].start
    model = SAILAutoPipeline(**data.settings).train(data.X[:labelled], data.y[:labelled])
    for labelled_count, rows in data.steps:
        if labelled_count > labelled:
            model.label(range(labelled, labelled_count), data.y[labelled:labelled_count])
            labelled = labelled_count
        yield model, labelled, rows


def predict_lightgbm_intervals(data: Stream) -> np.ndarray:
    """On the columns, the calendar, and the last known label and running mean of the row's entity.

    It is refitted every 1,000 rows on the last 5,000, or after a history ten times on the last 50,000.
    """
    X = data.X
    y = data.y
    table = {}
    for name, column in X.items():
        if name == "timestamp":
            table |= {"hour": column.dt.hour, "weekday": column.dt.day_of_week, "day": column.dt.day_of_year}
        else:
            table[name] = column if pd.api.types.is_numeric_dtype(column) else column.factorize()[0]
    key = list(data.settings.get("entities", [()])[0])
    rows = pd.DataFrame({"entity": X.groupby(key).ngroup() if key else 0, "row": np.arange(len(y)), "y": y})
    rows["mean"] = rows.groupby("entity")["y"].ewm(halflife=10).mean().droplevel(0)
    # Rows of the history are as far from their last label as those of the first batches were.
    lags = np.concatenate(
        [np.arange(part.start, part.stop) - labelled_count for labelled_count, part in data.steps]
    )
    queries = rows[["entity"]].assign(row=rows["row"] - np.r_[np.resize(lags, len(y) - len(lags)), lags])
    queries = queries.reset_index().sort_values("row")
    past = pd.merge_asof(queries, rows, on="row", by="entity", allow_exact_matches=False).sort_values("index")
    features = np.column_stack([*table.values(), past["y"], past["mean"]]).astype(float)
    refit_interval, window = (1000, 5000) if data.scored_from == 1000 else (0.06 * len(y), 50_000)
    bounds = np.zeros((len(y), 2))
    fitted_at = -np.inf
    for labelled_count, part in data.steps:
        if part.start >= data.scored_from:
            if labelled_count >= fitted_at + refit_interval:
                fitted_at = labelled_count
                training_rows = slice(max(labelled_count - window, 0), labelled_count)
                settings = {"objective": "quantile", "num_threads": 1, "verbose": -1}
                trees = [
                    lightgbm.train(
                        settings | {"alpha": tail},
                        lightgbm.Dataset(features[training_rows], y[training_rows]),
                    )
                    for tail in QUANTILE_LEVELS
                ]
            bounds[part] = np.sort(np.column_stack([booster.predict(features[part]) for booster in trees]))
    return bounds


def compute_interval_score(bounds: np.ndarray, y: np.ndarray) -> float:
    low, high = bounds.T
    return float(
        (high - low + (np.maximum(low - y, 0) + np.maximum(y - high, 0)) / QUANTILE_LEVELS[0]).mean()
    )


def format_interval_cells(data: Stream, predicted: np.ndarray, bounds: np.ndarray) -> str:
    first = data.steps[0][1].start
    baseline_bounds = np.zeros_like(bounds)
    start = data.scored_from
    for labelled_count, rows in data.steps:
        if labelled_count > first:
            errors = data.y[first:labelled_count][-1000:] - predicted[first:labelled_count][-1000:]
            baseline_bounds[rows] = predicted[rows, None] + np.quantile(errors, QUANTILE_LEVELS)
    y = data.y[start:]
    ours = bounds[start:]
    inside = (ours[:, 0] <= y) & (y <= ours[:, 1])
    fifths = [part.mean() for part in np.array_split(inside, 5)]
    start = max(start, next(rows.start for labelled_count, rows in data.steps if labelled_count > first))
    score, *others = (
        compute_interval_score(b[start:], data.y[start:])
        for b in (bounds, baseline_bounds, predict_lightgbm_intervals(data))
    )
    return f"{inside.mean():.1%} | {min(fifths):.1%} | {score / others[0]:.3f} | {score / others[1]:.3f}"


def patch_with_timer(owner: type, name: str, cpu_seconds: Counter[str], category: str) -> Any:
    method = getattr(owner, name)

    def call(*arguments: Any) -> Any:
        cpu = time.process_time()
        result = method(*arguments)
        cpu_seconds[category] += time.process_time() - cpu
        return result

    return patch.object(owner, name, call)


def measure_stream(data: Stream) -> str:
    is_classification = data.settings["task"] == "classification"
    first = data.steps[0][1].start
    predicted = np.zeros(len(data.y))
    bounds = np.zeros((len(data.y), 2))
    estimates = []
    cpu_seconds = Counter[str]()
    started = time.process_time()
    with (
        patch_with_timer(InputMonitor, "update", cpu_seconds, "always"),
        patch_with_timer(UncertaintyEstimator, "record_batch", cpu_seconds, "always"),
        patch_with_timer(UncertaintyEstimator, "estimate_scores", cpu_seconds, "estimates"),
    ):
        for step, (model, labelled_count, rows) in enumerate(iterate_batches(data)):
            if not is_classification:
                with patch_with_timer(UncertaintyEstimator, "predict_quantiles", cpu_seconds, "intervals"):
                    bounds[rows] = model.predict_interval(data.X[rows])
            predicted[rows] = model.observe(data.X[rows], range(rows.start, rows.stop))
            if labelled_count - first >= 1000 and step % max(len(data.steps) // 100, 1) == 0:
                estimates.append((labelled_count, rows.stop, *model.estimated_metrics.values()))
    rest = time.process_time() - started - sum(cpu_seconds.values())
    losses = predicted != data.y if is_classification else np.abs(predicted - data.y)
    gaps = []
    for labelled_count, end, score in estimates:
        true = losses[labelled_count:end].mean()
        recent_error = losses[first:labelled_count][-max(end - labelled_count, 1000) :].mean()
        gaps.append([true, abs((1 - score if is_classification else score) - true), abs(recent_error - true)])
    cells = [
        " | " * 3 if is_classification else format_interval_cells(data, predicted, bounds),
        *(f"{figure:.3g}" for figure in np.mean(gaps, axis=0)),
        *(str(model.event_counts.get(owner, 0)) for owner in ("drift", "input_drift")),
        *(f"{cpu_seconds[category] / rest:.1%}" for category in ("always", "intervals")),
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--rows", type=int, help="use only the first rows of each file")
    options = parser.parse_args()
    print(f"| {HEADER} |\n" + "| --- " * (HEADER.count("|") + 1) + "|")
    for path in options.files:
        row = measure_stream(load_stream(path, options.batch, options.rows))
        print(f"| {path.name.partition('.')[0]} | {row} |", flush=True)


if __name__ == "__main__":
    main()
