"""Compare the default with its peers, the other strategies or its ablations, and print a Markdown table.

    python benchmarks/streams.py DIRECTORY peers                           # 15 minutes on ten streams
    python benchmarks/streams.py DIRECTORY strategies                      # 3 minutes
    python benchmarks/streams.py DIRECTORY ablation                        # 3 minutes
    python benchmarks/streams.py DIRECTORY peers --batch 1 --rows 10000    # 7 minutes

DIRECTORY holds `classification/` and `regression/`, with one CSV file, gzipped or not, per stream: rows in
time order, and a column named `target`. Each learner predicts a batch and then gets its labels. The error,
counted from row 1,000, is the share misclassified or the mean absolute error.

With `--results FILE`, each run is added to that JSON Lines file, and a run that is there is not repeated.
Lines in that file for other learners count as peers.
"""

import argparse
import json
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from river import forest, preprocessing

from sail_strategies import SAILAutoPipeline
from sail_strategies.strategies import DetectAndBlend, PipelineAction, PipelineActions, PipelineStrategy
from sail_strategies.strategies import PipelineActionType as Do

WARM_UP_ROWS = 1000
TASKS = ("classification", "regression")
STRATEGIES = list(PipelineStrategy.defined_strategies)
Steps = tuple[Callable[[slice], Any], Callable[[slice], Any]]
"""The functions that predict a slice of the rows, and that train on it."""


class WithoutSearch(DetectAndBlend):
    pipeline_actions = PipelineActions(
        Do.DETECT_DRIFT,
        "refresh_blend",
        Do.DATA_COLLECTION,
        PipelineAction("judge_twins", waits=True),
        back_to=Do.DETECT_DRIFT,
    )


class WithoutDetector(DetectAndBlend):
    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION, Do.FIND_BEST_PIPELINE, Do.CUMULATIVE_SCORING, back_to=Do.CUMULATIVE_SCORING
    )


def build_strategy(strategy: str, X: pd.DataFrame, y: np.ndarray, task: str) -> Steps:
    model = SAILAutoPipeline(pipeline_strategy=strategy, task=task, random_state=0)
    return lambda rows: model.predict(X.iloc[rows]), lambda rows: model.train(X.iloc[rows], y[rows])


def build_last_label(X: pd.DataFrame, y: np.ndarray, task: str) -> Steps:
    return lambda rows: y[rows.start - 1], lambda rows: None


def build_lightgbm_refit(X: pd.DataFrame, y: np.ndarray, task: str) -> Steps:
    """Return LightGBM with default settings, fitted on the last 5,000 rows after every 100."""
    model_class = lightgbm.LGBMClassifier if task == "classification" else lightgbm.LGBMRegressor
    model = model_class(n_jobs=1, verbose=-1, random_state=0)
    matrix = convert_to_numbers(X)

    def refit_if_due(rows: slice) -> None:
        if rows.stop >= WARM_UP_ROWS and rows.stop // 100 > rows.start // 100:
            model.fit(matrix[: rows.stop][-5000:], y[: rows.stop][-5000:])

    return lambda rows: model.predict(matrix[rows]), refit_if_due


def build_river_arf(X: pd.DataFrame, y: np.ndarray, task: str) -> Steps:
    model_class = forest.ARFClassifier if task == "classification" else forest.ARFRegressor
    model = preprocessing.StandardScaler() | model_class(seed=0)
    records = pd.DataFrame(convert_to_numbers(X)).to_dict("records")
    return (
        lambda rows: list(map(model.predict_one, records[rows])),
        lambda rows: list(map(model.learn_one, records[rows], y[rows].tolist())),
    )


def convert_to_numbers(X: pd.DataFrame) -> np.ndarray:
    """Return a matrix for the peers, with codes for text and calendar fields for the column `timestamp`."""
    columns = [
        column if pd.api.types.is_numeric_dtype(column) else column.factorize()[0]
        for name, column in X.items()
        if name != "timestamp"
    ]
    if "timestamp" in X:
        times = pd.DatetimeIndex(X["timestamp"])
        columns += [times.hour + times.minute / 60, times.day_of_week, times.month]
    return pd.DataFrame(np.column_stack(columns).astype(float)).ffill().fillna(0.0).to_numpy()


PEERS = {"last_label": build_last_label, "lightgbm_refit": build_lightgbm_refit, "river_arf": build_river_arf}
TABLES = {
    "peers": ["DetectAndBlend", *PEERS],
    "strategies": STRATEGIES,
    "ablation": ["DetectAndBlend", "WithoutSearch", "WithoutDetector"],
}


def evaluate_learner(learner: str, path: Path, batch_size: int, max_rows: int | None) -> dict[str, Any]:
    """Return the prequential error, the CPU time and the peak memory of `learner` on the stream at `path`."""
    X = pd.read_csv(path, nrows=max_rows)
    task = path.parent.name
    target = X.pop("target")
    y = target.factorize()[0] if task == "classification" else target.to_numpy(float)
    predict, train = PEERS.get(learner, partial(build_strategy, learner))(X, y, task)
    losses = []
    cpu_start = time.process_time()
    for start in range(0, len(y), batch_size):
        rows = slice(start, min(start + batch_size, len(y)))
        if start >= WARM_UP_ROWS:
            errors = np.abs(predict(rows) - y[rows])
            losses.append(errors > 0 if task == "classification" else errors)
        train(rows)
    return {
        "error": float(np.concatenate(losses).mean()),
        "cpu_s": time.process_time() - cpu_start,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def collect_runs(learners: list[str], options: argparse.Namespace) -> pd.DataFrame:
    """Return the recorded runs and perform the missing ones, each in a new process to isolate its memory."""
    files = sorted(path for task in TASKS for path in options.directory.glob(f"{task}/*.csv*"))
    paths = {path.name.partition(".")[0]: path for path in files}
    lines = options.results.read_text().splitlines() if options.results and options.results.exists() else []
    runs = [run for run in map(json.loads, lines) if run["batch"] == options.batch and run["stream"] in paths]
    recorded = {(run["stream"], run["learner"]) for run in runs}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for stream, learner in product(paths, learners):
            if (stream, learner) in recorded:
                continue
            future = executor.submit(evaluate_learner, learner, paths[stream], options.batch, options.rows)
            runs.append({"learner": learner, "stream": stream, "batch": options.batch, **future.result()})
            if options.results:
                with options.results.open("a") as file:
                    print(json.dumps(runs[-1]), file=file)
    return pd.DataFrame(runs)


def format_table(runs: pd.DataFrame, learners: list[str]) -> str:
    """Return a Markdown table of each error divided by the lowest error of any peer on that stream."""
    errors = runs.pivot_table("error", "learner", "stream", sort=False)
    peers = [name for name in errors.index if name not in PipelineStrategy.defined_strategies]
    ratios = errors / errors.loc[peers].min()
    lines = [["learner", "mean", "worst", *ratios, "CPU s", "MB"], ["---"] + ["---:"] * (ratios.shape[1] + 4)]
    for name in dict.fromkeys(learners + peers if learners == TABLES["peers"] else learners):
        stream_ratios = ratios.loc[name]
        costs = runs[runs.learner == name]
        cells = [name, f"{geometric_mean(stream_ratios):.3f}", f"{stream_ratios.max():.2f}"]
        cells += [f"{ratio:.2f}" for ratio in stream_ratios]
        lines.append([*cells, f"{costs.cpu_s.sum():.0f}", str(costs.peak_mb.max())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--rows", type=int, help="use only the first rows of each stream")
    parser.add_argument("--results", type=Path)
    options = parser.parse_args()
    learners = TABLES[options.table]
    runs = collect_runs(list(dict.fromkeys([*learners, *PEERS])), options)
    print(format_table(runs, learners))


if __name__ == "__main__":
    main()
