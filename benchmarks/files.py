"""Time the reading of each file format and the sorting, and print Markdown tables.

    python benchmarks/files.py [readers] [memory] [--formats csv,parquet] [--sizes small,long,wide]

readers: `read_batches` against pandas, which reads the whole file, sorts it if necessary, and slices it
    into batches. The ratio is in brackets.
memory: the peak memory of reading ordered and unordered files, each in its own process.

Both take several minutes. Times are CPU seconds, the minimum of `--repeats` runs.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import arff
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from sail_strategies import read_batches

BATCH_SIZE = 100
SIZES = {"small": (20_000, 10), "long": (200_000, 10), "wide": (20_000, 100)}
"""Rows and input columns. One input is a time, two are text, and the others are numbers."""
MEMORY_CASES = [(1_000_000, 10, 1), (1_000_000, 10, -1), (10_000_000, 10, -1), (50_000, 1000, -1)]
"""Rows, input columns, and the seconds from one row to the next."""
CHUNK_CELLS = 1_000_000
DOTTED_TIME_FORMAT = "%d.%m.%Y %H:%M"
PEAK_MEMORY_SCRIPT = """
import collections, resource, sys, time
from sail_strategies import read_batches
collections.deque(read_batches(sys.argv[1], "target", 1000), 0)
print(f"{time.process_time():.1f} | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}")
"""


def build_table(row_count: int, column_count: int) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(row_count, column_count - 3)).round(4)).add_prefix("x")
    return frame.assign(
        text0=generator.choice([f"shop{number}" for number in range(20)], row_count),
        text1=generator.choice(["red", "green", "blue"], row_count),
        time=pd.date_range("2024-01-01", periods=row_count, freq="min"),
        target=(frame["x0"] > 0).astype(int),
    )


def write_arff(frame: pd.DataFrame, path: Path) -> None:
    types = dict.fromkeys(frame, "numeric") | {"target": "{0,1}", "time": 'date "yyyy-MM-ddTHH:mm:ss"'}
    types |= {name: "{" + ",".join(frame[name].unique()) + "}" for name in frame if name.startswith("text")}
    header = "".join(f"@attribute {name} {declaration}\n" for name, declaration in types.items())
    rows = frame.to_csv(header=False, index=False, date_format="%Y-%m-%dT%H:%M:%S")
    path.write_text(f"@relation table\n{header}@data\n{rows}")


def write_libsvm(frame: pd.DataFrame, path: Path) -> None:
    dump_svmlight_file(frame.filter(regex="^x"), frame.target, str(path), zero_based=False)


def read_libsvm(path: Path) -> pd.DataFrame:
    X, y = load_svmlight_file(path)
    return pd.DataFrame(X.toarray()).assign(target=y)


write_csv = partial(pd.DataFrame.to_csv, index=False)
read_csv = partial(pd.read_csv, parse_dates=["time"])
write_json = partial(pd.DataFrame.to_json, orient="records", date_format="iso")
FORMATS: dict[str, tuple[Callable[..., Any], Callable[..., pd.DataFrame]]] = {
    "csv": (write_csv, read_csv),
    "csv.gz": (write_csv, read_csv),
    "newest-first.csv": (
        lambda frame, path: write_csv(frame[::-1], path),
        lambda path: read_csv(path).sort_values("time", kind="stable"),
    ),
    "shop-by-shop.csv": (
        lambda frame, path: write_csv(frame.sort_values("text0", kind="stable"), path),
        lambda path: read_csv(path).sort_values("time", kind="stable"),
    ),
    "european.csv": (
        partial(write_csv, sep=";", decimal=",", date_format=DOTTED_TIME_FORMAT),
        partial(read_csv, sep=";", decimal=",", date_format=DOTTED_TIME_FORMAT),
    ),
    "jsonl": (partial(write_json, lines=True), partial(pd.read_json, lines=True, convert_dates=["time"])),
    "json": (write_json, partial(pd.read_json, convert_dates=["time"])),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "partitioned": (
        partial(pd.DataFrame.to_parquet, partition_cols=["text0"]),
        lambda path: pd.read_parquet(path).sort_values("time", kind="stable"),
    ),
    "xlsx": (partial(pd.DataFrame.to_excel, index=False), partial(pd.read_excel, engine="calamine")),
    "arff": (write_arff, lambda path: pd.DataFrame(arff.loadarff(path)[0])),
    "libsvm": (write_libsvm, read_libsvm),
}
"""The writer and the reference reader of each format. SciPy reads ARFF, and scikit-learn LIBSVM."""


def measure_cpu_seconds(function: Callable[[], Any]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def compare_readers(directory: Path, size: str, file_format: str, repeat_count: int) -> str:
    """Return the CPU seconds of `read_batches` and its ratio to the reference reader, as a table cell."""
    write_file, read_file = FORMATS[file_format]
    path = directory / f"{size}.{file_format}"
    write_file(build_table(*SIZES[size]), path)

    def read_streaming() -> None:
        deque(read_batches(path, "target", BATCH_SIZE), 0)

    def read_reference() -> None:
        X = read_file(path)
        y = X.pop("target")
        deque(
            ((X[row : row + BATCH_SIZE], y[row : row + BATCH_SIZE]) for row in range(0, len(X), BATCH_SIZE)),
            0,
        )

    timings = [list(map(measure_cpu_seconds, (read_streaming, read_reference))) for _ in range(repeat_count)]
    seconds, reference_seconds = np.min(timings, axis=0)
    return f"{seconds:.2f} ({seconds / reference_seconds:.1f})"


def print_reader_table(directory: Path, sizes: list[str], file_formats: list[str], repeat_count: int) -> None:
    shapes = " | ".join(f"{SIZES[size][0]:,} x {SIZES[size][1]}" for size in sizes)
    print(f"\n| readers: CPU, s | {shapes} |\n| --- |{' ---: |' * len(sizes)}")
    for file_format in file_formats:
        cells = [compare_readers(directory, size, file_format, repeat_count) for size in sizes]
        print(f"| {file_format} | {' | '.join(cells)} |", flush=True)


def write_large_csv(path: Path, row_count: int, column_count: int, step_seconds: int) -> None:
    """Write in chunks, since a child process inherits the peak memory of this one."""
    chunk = build_table(CHUNK_CELLS // column_count, column_count).drop(columns="time")
    header, *lines = write_csv(chunk).splitlines(keepends=True)
    with path.open("w") as file:
        file.write(f"time,{header}")
        for start in range(0, row_count, len(lines)):
            times = np.datetime64("2024-01-01", "s") + step_seconds * np.arange(start, start + len(lines))
            file.writelines(map("{},{}".format, times.astype(str).tolist(), lines))


def print_memory_table(directory: Path) -> None:
    print("\n| file | MB | CPU, s | peak memory, MB |\n| --- | ---: | ---: | ---: |")
    path = directory / "large.csv"
    for row_count, column_count, step_seconds in MEMORY_CASES:
        write_large_csv(path, row_count, column_count, step_seconds)
        cost = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, path], text=True).strip()
        order = "in order" if step_seconds > 0 else "newest first"
        print(
            f"| {row_count:,} x {column_count}, {order} | {path.stat().st_size >> 20} | {cost} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", default=["memory", "readers"])
    parser.add_argument("--formats", default=",".join(FORMATS))
    parser.add_argument("--sizes", default=",".join(SIZES))
    parser.add_argument("--repeats", type=int, default=2, help="the first run also pays for imports")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if "memory" in args.parts:
            print_memory_table(Path(directory))
        if "readers" in args.parts:
            print_reader_table(Path(directory), args.sizes.split(","), args.formats.split(","), args.repeats)


if __name__ == "__main__":
    main()
