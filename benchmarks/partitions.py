"""Measure `PartitionedPipeline` on a local Ray cluster.

    python benchmarks/partitions.py throughput [--series 10000] [--days 20] [--seeds 3] [--partitions 2]
    python benchmarks/partitions.py errors DIRECTORY [STREAM...] [--partitions 4] [--rows N]
    python benchmarks/partitions.py memory [--rows 20000000] [--series 5000] [--partitions 2] [--evaluate]

throughput  Predicts and learns a generated panel day by day, with one model and with partitions. It prints
            the ratio of their wall-clock speeds, CPU times and errors, and the driver's share of the CPU.
            The seed decides which members get weight and are refitted, and so changes a model's CPU time
            by half. The figures are therefore totals over several seeds.
errors      Prints the error of the partitions over that of one model, on the streams of field.py.
memory      Trains a forecaster on generated Parquet files, and prints the resident memory of the driver and
            of the largest actor in each quarter of the training. With --evaluate, it predicts and learns
            them batch by batch with the default regressor, as the command `run` does.
"""

import argparse
import json
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from field import HISTORY_SHARE, MIN_PROBABILITY, read_stream

from sail_strategies import SAILAutoPipeline
from sail_strategies.distributed import PartitionedPipeline
from sail_strategies.evaluation.datasets import evaluate_dataset

WARM_UP_DAYS = 4
"""Days before the clock starts, in which the actors start, load compiled code and run the first search."""
ROLES = ("driver", "actors", "ray")
FILE_ROWS = 1_000_000
SAMPLE_SECONDS = 1.0


def make_panel(series_count, first_day, day_count):
    """Return daily sales with a level for each series, a weekly season, a price effect and noise."""
    levels = np.random.default_rng(0).lognormal(3, 0.7, series_count)
    random = np.random.default_rng(first_day + 1)
    days = np.repeat(np.arange(first_day, first_day + day_count), series_count)
    series = np.tile(np.arange(series_count), day_count)
    prices = random.uniform(0.8, 1.2, len(days))
    means = levels[series] * (1 + 0.3 * (days % 7 > 4)) / prices
    dates = np.datetime64("2015-01-05") + days
    return pd.DataFrame({"day": dates, "shop": series, "price": prices, "sales": random.poisson(means) * 1.0})


def list_processes():
    """Yield the role and the process of this program and all that it has started."""
    program = psutil.Process()
    yield "driver", program
    for process in program.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "PartitionActor" in " ".join(process.cmdline()[:1]):
                yield "actors", process
            else:
                yield "driver" if process.ppid() == program.pid else "ray", process


def read_cpu_seconds():
    seconds = Counter()
    for role, process in list_processes():
        with suppress(psutil.NoSuchProcess):
            seconds[role] += sum(process.cpu_times()[:2])
    return seconds


def time_stream(model, days):
    """Return the totals of the days after the warm-up: seconds, absolute error, and CPU seconds by role."""
    for index, frame in enumerate(days[:WARM_UP_DAYS]):
        process_day(model, frame, is_first=index == 0)
    start_cpu = read_cpu_seconds()
    start_time = time.perf_counter()
    error = sum(process_day(model, frame, is_first=False) for frame in days[WARM_UP_DAYS:])
    seconds = time.perf_counter() - start_time
    cpu = read_cpu_seconds() - start_cpu
    return Counter(seconds=seconds, error=error, cpu=cpu.total(), **cpu)


def process_day(model, frame, is_first):
    """Predict and learn `frame`, and return the sum of the absolute errors."""
    X = frame.drop(columns="sales")
    error = 0.0 if is_first else float(np.abs(model.predict(X) - frame["sales"]).sum())
    model.train(X, frame["sales"])
    return error


def measure_throughput(options):
    days = [make_panel(options.series, day, 1) for day in range(WARM_UP_DAYS + options.days)]
    row_count = options.series * options.days * options.seeds
    models = [
        SAILAutoPipeline(task="regression", entities=["shop"], time_column="day", random_state=seed)
        for seed in range(options.seeds)
    ]
    # All single models run before Ray starts, so that its processes do not compete with them.
    single_runs = [time_stream(model.clone(), days) for model in models]
    partitioned_runs = []
    for model in models:
        with PartitionedPipeline(model, "shop", options.partitions) as pipeline:
            partitioned_runs.append(time_stream(pipeline, days))
    single = sum(single_runs, Counter())
    partitioned = sum(partitioned_runs, Counter())
    run_pairs = zip(single_runs, partitioned_runs, strict=True)
    return {
        "rows_per_second": {
            "one_model": row_count / single["seconds"],
            "partitions": row_count / partitioned["seconds"],
        },
        "throughput_ratio": single["seconds"] / partitioned["seconds"],
        "throughput_ratio_by_seed": [first["seconds"] / second["seconds"] for first, second in run_pairs],
        "error_ratio": partitioned["error"] / single["error"],
        "cpu_seconds": {"one_model": single["cpu"], **{role: partitioned[role] for role in ROLES}},
        "cpu_ratio": partitioned["cpu"] / single["cpu"],
        "driver_share": partitioned["driver"] / partitioned["cpu"],
    }


def compute_error(model, X, y, steps, metadata):
    """Return the mean absolute error or the log loss, by the protocol of field.py."""
    starts = np.flatnonzero(np.diff(steps)) + 1
    starts = starts[starts >= HISTORY_SHARE * len(y)].tolist()
    batches = [np.arange(start, stop) for start, stop in zip(starts, [*starts[1:], len(y)], strict=True)]
    model.train(X[: starts[0]], y[: starts[0]])
    losses = []
    for index, rows in enumerate(batches):
        if "classes" in metadata:
            probabilities = model.observe_proba(X.iloc[rows], rows)[np.arange(len(rows)), y[rows]]
            losses.append(-np.log(np.maximum(probabilities, MIN_PROBABILITY)))
        else:
            losses.append(np.abs(model.observe(X.iloc[rows], rows) - y[rows]))
        if index >= metadata["late"]:
            due_rows = batches[index - metadata["late"]]
            model.label(due_rows, y[due_rows])
    return float(np.concatenate(losses).mean())


def measure_errors(options):
    results = {}
    for name in options.streams or ["walmart", "restaurants", "card_fraud"]:
        X, y, steps, metadata = read_stream(options.directory, name)
        stream = (X[: options.rows], y[: options.rows], steps[: options.rows], metadata)
        model = SAILAutoPipeline(
            task="classification" if "classes" in metadata else "regression",
            scoring="LogLoss" if "classes" in metadata else "MAE",
            entities=[tuple(key) for key in metadata["entities"]],
            random_state=0,
        )
        single_error = compute_error(model.clone(), *stream)
        partition_by = options.partition_by or metadata["entities"][0]
        with PartitionedPipeline(model, partition_by, options.partitions) as pipeline:
            error = compute_error(pipeline, *stream)
        results[name] = {"one_model": single_error, "partitions": error, "ratio": error / single_error}
    return results


def sample_memory(samples, is_finished):
    """Append each role's resident megabytes. Ray's object store is shared memory, and is left out."""
    while not is_finished.wait(SAMPLE_SECONDS):
        sizes = {role: [0] for role in ROLES}
        for role, process in list_processes():
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                sizes[role].append((memory.rss - getattr(memory, "shared", 0)) // 2**20)
        samples.append({"driver": sum(sizes["driver"]), "actor": max(sizes["actors"])})


def measure_memory(options):
    file_days = max(FILE_ROWS // options.series, 1)
    day_count = options.rows // options.series
    samples = []
    is_finished = threading.Event()
    model = SAILAutoPipeline(horizon=7, random_state=0)
    if options.evaluate:
        model = SAILAutoPipeline(task="regression", entities=["shop"], time_column="day", random_state=0)
    with tempfile.TemporaryDirectory() as directory:
        for day in range(0, day_count, file_days):
            frame = make_panel(options.series, day, min(file_days, day_count - day))
            frame.to_parquet(Path(directory, f"{day:06}.parquet"))
        threading.Thread(target=sample_memory, args=(samples, is_finished), daemon=True).start()
        start_cpu = read_cpu_seconds()
        with PartitionedPipeline(model, "shop", options.partitions) as pipeline:
            if options.evaluate:
                evaluate_dataset(pipeline, directory, "sales")
            else:
                pipeline.train(directory, "sales")
            is_finished.set()
            cpu = read_cpu_seconds() - start_cpu
    quarters = np.array_split(np.array(samples), 4)
    peaks = {role: [max(sample[role] for sample in part) for part in quarters] for role in samples[0]}
    return {
        "rows": pipeline.rows_seen,
        "peak_megabytes": peaks,
        "cpu_seconds": cpu,
        "driver_share": cpu["driver"] / cpu.total(),
    }


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    throughput = commands.add_parser("throughput")
    throughput.add_argument("--series", type=int, default=10_000)
    throughput.add_argument("--days", type=int, default=20)
    throughput.add_argument("--seeds", type=int, default=3)
    throughput.set_defaults(measure=measure_throughput, partitions=2)
    errors = commands.add_parser("errors")
    errors.add_argument("directory", type=Path)
    errors.add_argument("streams", nargs="*")
    errors.add_argument("--rows", type=int, help="use only the first rows")
    errors.add_argument("--partition-by", help="by default, the stream's first entity")
    errors.set_defaults(measure=measure_errors, partitions=4)
    memory = commands.add_parser("memory")
    memory.add_argument("--rows", type=int, default=20_000_000)
    memory.add_argument("--series", type=int, default=5000)
    memory.add_argument("--evaluate", action="store_true", help="predict each batch before learning it")
    memory.set_defaults(measure=measure_memory, partitions=2)
    for command in (throughput, errors, memory):
        command.add_argument("--partitions", type=int, default=command.get_default("partitions"))
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    print(json.dumps(arguments.measure(arguments), indent=2))
