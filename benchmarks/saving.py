"""Measure the CPU time and the file size of saving and loading models of several sizes.

    python benchmarks/saving.py [CASE ...] [--commands]

Each case trains the default on generated sales, and leaves the last rows pending. With `--commands`, it is
also run through `sail-strategies run`, and the table gives the share of that run spent on checkpoints.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main as run_command


class Case(NamedTuple):
    row_count: int
    numeric_column_count: int
    entity_count: int
    pending_count: int


CASES = {
    "small": Case(3000, 5, 10, 100),
    "long": Case(400_000, 5, 200, 1000),
    "wide": Case(30_000, 300, 10, 1000),
    "entities": Case(300_000, 5, 100_000, 100_000),
}
REPEAT_COUNT = 3


def generate_sales(case: Case) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(case.row_count, case.numeric_column_count)).round(3)
    frame = pd.DataFrame(numbers).add_prefix("x")
    shop_index = generator.integers(case.entity_count, size=case.row_count)
    frame["shop"] = [f"shop-{index}" for index in shop_index]
    frame["when"] = pd.date_range("2024-01-01", periods=case.row_count, freq="min")
    noise = generator.normal(0, 0.3, case.row_count)
    return frame.assign(sales=(frame["x0"] + np.sin(shop_index) + noise).round(2))


def measure_cpu_seconds(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
    start_time = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - start_time


def measure_python_api(frame: pd.DataFrame, pending_count: int, path: Path) -> dict[str, float]:
    X = frame.drop(columns="sales")
    y = frame["sales"]
    model = SAILAutoPipeline(entities=["shop"], time_column="when", random_state=0)
    train_seconds = measure_cpu_seconds(model.train, X[:-pending_count], y[:-pending_count])
    model.observe(X[-pending_count:], [f"order-{row}" for row in range(pending_count)])
    return {
        "train s": train_seconds,
        "save s": min(measure_cpu_seconds(model.save_model, path) for _ in range(REPEAT_COUNT)),
        "load s": min(measure_cpu_seconds(SAILAutoPipeline.load_model, path) for _ in range(REPEAT_COUNT)),
        "MB": path.stat().st_size / 1e6,
    }


def measure_run_command(frame: pd.DataFrame, pending_count: int, directory: Path) -> dict[str, float]:
    data_path = directory / "sales.csv"
    frame.to_csv(data_path, index=False)
    batch_size = max(len(frame) // 100, 100)
    arguments = ["run", str(data_path), "--out", str(directory / "out"), "--no-report"]
    arguments += ["--target", "sales", "--entities", "shop", "--time-column", "when"]
    arguments += ["--delay", str(pending_count), "--batch-size", str(batch_size)]
    save_seconds = []
    save_model = SAILAutoPipeline.save_model

    def save_and_measure(*save_arguments: Any, **save_keywords: Any) -> None:
        save_seconds.append(measure_cpu_seconds(save_model, *save_arguments, **save_keywords))

    with patch.object(SAILAutoPipeline, "save_model", save_and_measure):
        run_seconds = measure_cpu_seconds(run_command, arguments, standalone_mode=False)
    return {
        "run s": run_seconds,
        "saves": len(save_seconds),
        "share saving": sum(save_seconds) / run_seconds,
        "resume s": measure_cpu_seconds(run_command, [*arguments, "--resume"], standalone_mode=False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--commands", action="store_true")
    arguments = parser.parse_args()
    results = {}
    for name in arguments.cases:
        case = CASES[name]
        frame = generate_sales(case)
        with tempfile.TemporaryDirectory() as directory:
            results[name] = measure_python_api(frame, case.pending_count, Path(directory) / "model.sail")
            if arguments.commands:
                results[name] |= measure_run_command(frame, case.pending_count, Path(directory))
    print("CPU time:")
    print(pd.DataFrame(results).T.round(3).to_string())


if __name__ == "__main__":
    main()
