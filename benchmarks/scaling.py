"""Times each feature at a usual size and at ten times one dimension, and prints Markdown tables.

    python benchmarks/scaling.py [forecasts] [backtests] [late_labels] [explanations] [anomalies]
    python benchmarks/scaling.py [clustering] [targets] [commands] [service]

Times are CPU seconds on generated data. A ratio above 10 means that the cost grows faster than the size.
`commands` and `service` instead divide the cost of a command or an endpoint by that of the same Python calls.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from sail_strategies import SAILAutoPipeline
from sail_strategies.cli import main as command_line
from sail_strategies.evaluation import backtest

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from serving.server import Server

BATCH_SIZE = 100
QUANTILES = [0.1, 0.9]
FORECAST_SIZES = {"periods": 150, "series": 30, "columns": 2, "horizon": 7}
STREAM_SIZES = {"rows": 3000, "columns": 6, "entities": 50}


class Timer:
    """Adds up the CPU seconds of named steps, which include those of `process` if it is given."""

    def __init__(self, process: psutil.Process | None = None) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._process = process

    @contextlib.contextmanager
    def measure(self, name: str) -> Iterator[None]:
        start = self._get_cpu_seconds()
        yield
        self.seconds[name] += self._get_cpu_seconds() - start

    def _get_cpu_seconds(self) -> float:
        return sum(self._process.cpu_times()[:2]) if self._process else time.process_time()


def generate_sales(
    periods: int, series: int, columns: int, horizon: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the history of daily sales, and the inputs of the next `horizon` days."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2021-01-04", periods=periods + horizon)
    table = pd.MultiIndex.from_product([days, range(series)], names=["day", "shop"]).to_frame(index=False)
    means = rng.uniform(10, 300, series)[table["shop"]] * np.where(table["day"].dt.day_of_week < 5, 1, 1.4)
    table["region"] = "region " + (table["shop"] % 5).astype(str)
    table["shop"] = "shop " + table["shop"].astype(str)
    for index in range(columns):
        table[f"x{index}"] = rng.normal(size=len(table)).round(2)
    table["sales"] = rng.poisson(means * np.exp(0.1 * table["x0"]))
    is_future = table["day"] >= days[periods]
    return table[~is_future], table[is_future].drop(columns="sales")


def generate_events(rows: int, columns: int, entities: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return events with a card and a time, and a numeric target that depends on the card and two inputs."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, columns)).round(3)).add_prefix("x")
    cards = rng.integers(entities, size=rows)
    X["card"] = [f"card {card}" for card in cards]
    X["time"] = pd.date_range("2026-01-01", periods=rows, freq="5min")
    y = X["x0"] + X["x1"] ** 2 + rng.normal(size=entities)[cards] + rng.normal(0, 0.5, rows)
    return X, y.to_numpy()


def iterate_batches(start: int, stop: int) -> Iterator[slice]:
    return (slice(row, min(row + BATCH_SIZE, stop)) for row in range(start, stop, BATCH_SIZE))


def time_saving(timer: Timer, model: SAILAutoPipeline) -> None:
    with tempfile.TemporaryDirectory() as directory:
        with timer.measure("save_model"):
            model.save_model(Path(directory, "model.sail"))
        with timer.measure("load_model"):
            SAILAutoPipeline.load_model(Path(directory, "model.sail"))


def time_forecasts(timer: Timer, **sizes: int) -> None:
    history, future = generate_sales(**sizes)
    last_days = history["day"].unique()[-3:]
    model = SAILAutoPipeline(horizon=sizes["horizon"], holidays="US", random_state=0)
    first_rows = history[history["day"] < last_days[0]]
    with timer.measure("first train"):
        model.train(first_rows.drop(columns="sales"), first_rows["sales"])
    for day in last_days:
        rows = history[history["day"] == day]
        with timer.measure("train, 3 periods"):
            model.train(rows.drop(columns="sales"), rows["sales"])
    with timer.measure("forecast with X and quantiles"):
        model.forecast(X=future, quantiles=QUANTILES)
    with timer.measure("forecast with group_by"):
        model.forecast(X=future, quantiles=QUANTILES, group_by=["region"])
    time_saving(timer, model)


def time_backtests(timer: Timer, **sizes: int) -> None:
    history, _ = generate_sales(**sizes)
    with timer.measure("backtest, 2 windows"):
        backtest(
            SAILAutoPipeline(random_state=0), history, target="sales", horizon=sizes["horizon"], windows=2
        )


def time_late_labels(timer: Timer, **sizes: int) -> None:
    """Positive labels come five batches late. Every fifth is then corrected, and the others are defaults."""
    X, values = generate_events(**sizes)
    is_fraud = values > np.quantile(values, 0.9)
    model = SAILAutoPipeline(label_window="3d", default_label=False, scoring="LogLoss", random_state=0)
    model.train(X[:500], is_fraud[:500])
    reports = []
    for batch in iterate_batches(500, len(X)):
        ids = np.arange(batch.start, batch.stop)
        with timer.measure("observe"):
            model.observe_proba(X[batch], ids)
        reports.append(ids[is_fraud[batch]])
        if len(reports) > 5:
            with timer.measure("label"):
                model.label(reports[-6], [True] * len(reports[-6]))
            corrected = reports[-6][::5]
            with timer.measure("corrections"):
                model.label_each(corrected, [False] * len(corrected))
    time_saving(timer, model)


def time_explanations(timer: Timer, **sizes: int) -> None:
    """The model learns 1,500 rows, and then explains a third of `rows`."""
    X, y = generate_events(**(sizes | {"rows": 1500 + sizes["rows"] // 3}))
    model = SAILAutoPipeline(random_state=0).train(X[:1500], y[:1500])
    for name in ("explain_predictions", "compute_features", "predict"):
        with timer.measure(name):
            getattr(model, name)(X[1500:])


def time_anomalies(timer: Timer, **sizes: int) -> None:
    time_unsupervised(timer, "anomaly", "score_anomalies", sizes)


def time_clustering(timer: Timer, **sizes: int) -> None:
    time_unsupervised(timer, "clustering", "predict", sizes)


def time_unsupervised(timer: Timer, task: str, method: str, sizes: dict[str, int]) -> None:
    X, _ = generate_events(**sizes)
    model = SAILAutoPipeline(task=task, random_state=0)
    with timer.measure("first train"):
        model.train(X[: len(X) // 2])
    for batch in iterate_batches(len(X) // 2, len(X)):
        with timer.measure(method):
            getattr(model, method)(X[batch])
        with timer.measure("train"):
            model.train(X[batch])
    time_saving(timer, model)


def time_targets(timer: Timer, **sizes: int) -> None:
    X, values = generate_events(**sizes)
    y = pd.DataFrame({"amount": values, "is_large": values > 1})
    model = SAILAutoPipeline(random_state=0)
    with timer.measure("first train"):
        model.train(X[: len(X) * 3 // 4], y[: len(X) * 3 // 4])
    for batch in iterate_batches(len(X) * 3 // 4, len(X)):
        with timer.measure("predict"):
            model.predict(X[batch])
        with timer.measure("train"):
            model.train(X[batch], y[batch])
    time_saving(timer, model)


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_growth(time_steps: Callable[..., None], sizes: dict[str, int], dimensions: list[str]) -> None:
    """Print the seconds of each step at `sizes`, and their ratio at ten times each of `dimensions`."""
    dimensions = [name for name in sizes if name in dimensions or not dimensions]
    time_steps(Timer(), **sizes)  # Imports and compiles.
    timers = []
    for changes in [{}, *({name: 10 * sizes[name]} for name in dimensions)]:
        timers.append(Timer())
        time_steps(timers[-1], **(sizes | changes))
    print_row(
        ", ".join(f"{size:,} {name}" for name, size in sizes.items()), "s", *map("10 x {}".format, dimensions)
    )
    print_row("---", *["---:"] * len(timers))
    for step, seconds in timers[0].seconds.items():
        print_row(step, f"{seconds:.3f}", *(f"{timer.seconds[step] / seconds:.1f}" for timer in timers[1:]))


def print_ratios(name: str, timer: Timer, python_timer: Timer) -> None:
    print_row(name, "s", "Python, s", "ratio")
    print_row("---", *["---:"] * 3)
    for step, seconds in timer.seconds.items():
        python_seconds = python_timer.seconds.get(step)
        comparison = (
            [f"{python_seconds:.2f}", f"{seconds / python_seconds:.1f}"] if python_seconds else ["", ""]
        )
        print_row(step, f"{seconds:.2f}", *comparison)


def print_commands() -> None:
    """Python reads the same files, and writes the forecast and the model. The command adds a report."""
    command_timer = Timer()
    python_timer = Timer()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for label, series in [("warm-up", 3), ("30 series", 30), ("300 series", 300)]:
            history, future = generate_sales(**(FORECAST_SIZES | {"series": series}))
            history.to_csv("sales.csv", index=False)
            future.to_csv("future.csv", index=False)
            options = "--target sales --horizon 7 --future future.csv --backtest 2 --out out --overwrite"
            with (
                command_timer.measure(f"forecast --backtest, {label}"),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                command_line(["forecast", "sales.csv", *options.split()], standalone_mode=False)
            with python_timer.measure(f"forecast --backtest, {label}"):
                history = pd.read_csv("sales.csv", parse_dates=["day"])
                future = pd.read_csv("future.csv", parse_dates=["day"])
                model = SAILAutoPipeline(horizon=7, random_state=0)
                model.train(history.drop(columns="sales"), history["sales"])
                model.forecast(X=future, quantiles=QUANTILES).to_csv("forecast.csv")
                model.save_model("model.sail")
                backtest(model, history, target="sales", windows=2, known_inputs=["x0", "x1"])
    del command_timer.seconds["forecast --backtest, warm-up"]
    print_ratios("command", command_timer, python_timer)


def convert_to_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(frame.to_json(orient="records", date_format="iso"))


@contextlib.contextmanager
def run_server(*options: Any) -> Iterator[tuple[Server, Timer]]:
    with tempfile.TemporaryDirectory() as directory:
        server = Server(directory, *options)
        try:
            yield server, Timer(psutil.Process(server.process.pid))
        finally:
            server.stop()


def print_stream_service(row_count: int) -> None:
    X, y = generate_events(**(STREAM_SIZES | {"rows": 1200 + 3 * row_count}))
    rows = convert_to_rows(X)
    python_timer = Timer()
    model = SAILAutoPipeline(task="regression", random_state=0).train(rows[:1200], y[:1200])
    with run_server("--task", "regression") as (server, timer):
        server.post("/train", rows=rows[:1200], labels=y[:1200].tolist())
        trained = slice(1200, 1200 + 2 * row_count)
        ids = list(range(trained.stop, len(rows)))
        new_rows = rows[trained.stop :]
        labels = y[trained.stop :].tolist()
        calls: list[tuple[str, dict[str, Any], Callable[..., Any]]] = [
            ("/train", {"rows": rows[trained], "labels": y[trained].tolist()}, model.train),
            ("/predict", {"rows": new_rows, "ids": ids}, model.observe),
            ("/label", {"ids": ids, "labels": labels}, model.label),
        ]
        for path, body, method in calls:
            with timer.measure(path):
                server.post(path, **body)
            with python_timer.measure(path):
                method(*body.values())
        server.get("/report")
        with timer.measure("/report"):
            server.get("/report")
        print_ratios(f"requests of {row_count:,} rows, and twice that for /train", timer, python_timer)


def print_forecast_service(series: int) -> None:
    history, future = generate_sales(**(FORECAST_SIZES | {"series": series}))
    rows = convert_to_rows(history.drop(columns="sales"))
    future_rows = convert_to_rows(future)
    python_timer = Timer()
    model = SAILAutoPipeline(horizon=7, random_state=0)
    with run_server("--horizon", 7) as (server, timer):
        with timer.measure("/train"):
            server.post("/train", rows=rows, labels=history["sales"].tolist())
        with python_timer.measure("/train"):
            model.train(rows, history["sales"].tolist())
        for _ in range(3):
            with timer.measure("/forecast, 3 requests"):
                server.post("/forecast", rows=future_rows, quantiles=QUANTILES)
            with python_timer.measure("/forecast, 3 requests"):
                model.forecast(X=future_rows, quantiles=QUANTILES)
        with timer.measure("/report"):
            server.get("/report")
        print_ratios(f"{series:,} series", timer, python_timer)


def print_service() -> None:
    for row_count in (500, 5000):
        print_stream_service(row_count)
        print()
    for series in (30, 300):
        print_forecast_service(series)
        print()


def main() -> None:
    growth_parts = {
        "forecasts": (time_forecasts, FORECAST_SIZES),
        "backtests": (time_backtests, FORECAST_SIZES | {"periods": 200}),
        "late_labels": (time_late_labels, STREAM_SIZES),
        "explanations": (time_explanations, STREAM_SIZES),
        "anomalies": (time_anomalies, STREAM_SIZES),
        "clustering": (time_clustering, STREAM_SIZES),
        "targets": (time_targets, STREAM_SIZES),
    }
    other_parts = {"commands": print_commands, "service": print_service}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(growth_parts | other_parts))
    parser.add_argument("--dimensions", nargs="+", default=[], help="those to multiply; by default, all")
    arguments = parser.parse_args()
    for part in arguments.parts or growth_parts | other_parts:
        print(f"\n### {part}\n")
        if part in growth_parts:
            print_growth(*growth_parts[part], arguments.dimensions)
        else:
            other_parts[part]()


if __name__ == "__main__":
    main()
