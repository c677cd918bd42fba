"""Times the commands, each beside its floor, and prints Markdown tables.

    python benchmarks/commands.py [startup] [run] [predict]

All three parts take about three minutes. Times are CPU seconds, the best of `--repeats`.
"""

import argparse
import contextlib
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from river import linear_model, preprocessing

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main as command_line
from sail_strategies.evaluation import Evaluation, iter_prequential
from sail_strategies.reporting import write_report

Case = tuple[str, Callable[[], Any], Callable[[], Any]]
BATCH_SIZE = 100
RIVER_RUN = """
strategy: PrequentialTraining
pipeline: [river.preprocessing.StandardScaler, river.linear_model.LogisticRegression]
"""


def generate_table(rows: int, number_column_count: int, text_column_count: int = 0) -> pd.DataFrame:
    """A linear rule that changes halfway; with text columns, also a timestamp."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, number_column_count)).round(4)).add_prefix("x")
    rule = np.where(np.arange(rows) < rows / 2, frame.x0 + frame.x1, frame.x2 - frame.x0)
    for column in range(text_column_count):
        frame[f"text{column}"] = rng.choice(["north", "south", "east", "west", "None"], rows)
    if text_column_count:
        frame["time"] = pd.date_range("2024-01-01", periods=rows, freq="min")
    return frame.assign(target=(rule + rng.normal(0, 0.3, rows) > 0).astype(int))


def run_command(*args: Any) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):
        return command_line(list(map(str, args)), standalone_mode=False)


def make_startup_cases(directory: Path) -> Iterator[Case]:
    """Both sides start from compiled bytecode, as after `pip install`. The first repeat writes it."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(directory / "bytecode")}

    def make_python_call(*args: str) -> Callable[[], Any]:
        return partial(
            subprocess.run, [sys.executable, *args], env=env, check=True, stdout=subprocess.DEVNULL
        )

    generate_table(10, 3).to_csv(directory / "tiny.csv", index=False)
    run = ["-m", "sail_strategies", "run", str(directory / "tiny.csv"), "--target", "target", "--overwrite"]
    libraries = make_python_call("-c", "import pandas, river.drift, river.metrics, sklearn.pipeline")
    yield (
        "`--help` / `import click`",
        make_python_call("-m", "sail_strategies", "--help"),
        make_python_call("-c", "import click"),
    )
    yield (
        "`run` on 10 rows / importing the libraries",
        make_python_call(*run, "--out", str(directory / "tiny")),
        libraries,
    )
    yield "`demo` / importing the libraries", make_python_call("-m", "sail_strategies", "demo"), libraries


def run_from_python(path: Path, out: Path, settings: dict[str, Any], batch_size: int) -> None:
    """The run as a user would write it, saving what the command saves."""
    model, evaluation = SAILAutoPipeline(random_state=0, **settings), Evaluation()
    X = pd.read_csv(path, keep_default_na=False)
    y = X.pop("target")
    steps = iter_prequential(model, (X, y), batch_size=batch_size, evaluation=evaluation)
    predictions = np.concatenate([step.y_pred for step in steps if step.start])
    pd.DataFrame({"actual": y[batch_size:], "prediction": predictions}).to_csv(out / "predictions.csv")
    model.save_model(out / "model.sail")
    write_report(evaluation, out / "report.html")


def run_bare_loop(path: Path, settings: dict[str, Any], batch_size: int) -> None:
    model = SAILAutoPipeline(random_state=0, **settings)
    X = pd.read_csv(path, keep_default_na=False)
    y = X.pop("target")
    for row in range(0, len(X), batch_size):
        rows = X[row : row + batch_size]
        if row:
            model.predict(rows)
        model.train(rows, y[row : row + batch_size])


def make_run_cases(directory: Path) -> Iterator[Case]:
    (directory / "river.yaml").write_text(RIVER_RUN)
    pipeline = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    river = {"pipeline": pipeline, "pipeline_strategy": "PrequentialTraining"}
    cases: list[tuple[str, pd.DataFrame, dict[str, Any], int]] = [
        ("default, 20,000 x 8", generate_table(20_000, 8), {}, BATCH_SIZE),
        ("default, 10,000 x 11, text and times", generate_table(10_000, 5, 5), {}, BATCH_SIZE),
        ("river logistic regression, 100,000 x 8", generate_table(100_000, 8), river, BATCH_SIZE),
        ("river logistic regression, 10,000 x 100", generate_table(10_000, 100), river, BATCH_SIZE),
        ("river logistic regression, 20,000 x 8, row by row", generate_table(20_000, 8), river, 1),
    ]
    for name, frame, settings, batch_size in cases:
        path = directory / "run.csv"
        frame.to_csv(path, index=False)
        options = [
            "--target",
            "target",
            "--batch-size",
            batch_size,
            "--out",
            directory / "run",
            "--overwrite",
        ]
        config = ["--config", directory / "river.yaml"] if settings else []
        ours = partial(run_command, "run", path, *options, *config)
        yield (
            f"{name} / the same run from Python",
            ours,
            partial(run_from_python, path, directory, settings, batch_size),
        )
        yield (
            f"{name} / a bare loop that saves nothing",
            ours,
            partial(run_bare_loop, path, settings, batch_size),
        )


def make_predict_cases(directory: Path) -> Iterator[Case]:
    generate_table(3000, 8).to_csv(directory / "seen.csv", index=False)
    new = directory / "new.csv"
    generate_table(100_000, 8).drop(columns="target").to_csv(new, index=False)
    run_command(
        "run", directory / "seen.csv", "--target", "target", "--out", directory / "seen", "--no-report"
    )
    saved, out = directory / "seen" / "model.sail", directory / "predicted.csv"

    def predict_from_python() -> None:
        pd.Series(SAILAutoPipeline.load_model(saved).predict(pd.read_csv(new))).to_csv(out)

    yield (
        "`predict`, 100,000 x 8 / Python",
        partial(run_command, "predict", saved, new, "--out", out, "--overwrite"),
        predict_from_python,
    )
    yield (
        "`inspect` / `load_model`",
        partial(run_command, "inspect", saved),
        partial(SAILAutoPipeline.load_model, saved),
    )
    scenario = Path(__file__).parent.parent / "drift" / "abrupt.yaml"
    names = ["DetectAndRetrain", "PrequentialTraining"]
    yield (
        "`compare`, two strategies / two `run`s",
        partial(run_command, "compare", scenario, "--strategy", ",".join(names), "--jobs", 1),
        lambda: [run_command("run", scenario, "--strategy", name, "--out", "-") for name in names],
    )


def measure_cpu_seconds(work: Callable[[], Any]) -> float:
    def get_cpu_time() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started = get_cpu_time()
    with contextlib.redirect_stderr(io.StringIO()):
        work()
    return get_cpu_time() - started


def main() -> None:
    parts = {"startup": make_startup_cases, "run": make_run_cases, "predict": make_predict_cases}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(parts))
    parser.add_argument("--repeats", type=int, default=3, help="the first also pays for imports")
    args = parser.parse_args()
    print(f"{os.cpu_count()} cores\n")
    print("| case / floor | ours, s | floor, s | ratio |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as directory:
        for part in args.parts or parts:
            for name, *sides in parts[part](Path(directory)):
                ours, floor = np.min(
                    [list(map(measure_cpu_seconds, sides)) for _ in range(args.repeats)], axis=0
                )
                print(f"| {name} | {ours:.2f} | {floor:.2f} | {ours / floor:.2f} |", flush=True)


if __name__ == "__main__":
    main()
