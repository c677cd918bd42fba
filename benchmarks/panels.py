"""Backtest the default forecaster on panels of series.

    python benchmarks/panels.py DIRECTORY [PANEL...]

DIRECTORY holds a CSV file (gzipped or not) for each panel, with the columns `series`, `timestamp` and
`target`. Any other column is an input whose future values are known. `panels.json` gives each panel's
"horizon", its number of test "windows", and the "season" length of the naive forecast that scales the errors.
Each series is scaled by that forecast's mean absolute error before the first window.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd

from sail_strategies import SAILAutoPipeline
from sail_strategies.evaluation import backtest

REQUIRED_COLUMNS = ["series", "timestamp", "target"]


def compute_mase(forecasts, table, season_length):
    """Return the mean absolute scaled error of `forecasts`, without the series that have no scale."""
    first_test_time = table["timestamp"].drop_duplicates().nlargest(forecasts["time"].nunique()).min()
    history = table[table["timestamp"] < first_test_time].sort_values("timestamp")
    naive_errors = history.groupby("series")["target"].diff(season_length).abs()
    scales = naive_errors.groupby(history["series"]).mean()
    row_scales = forecasts.index.get_level_values("series").map(scales.where(scales > 0))
    return ((forecasts["actual"] - forecasts["prediction"]).abs() / row_scales.to_numpy()).mean()


def measure_panel(directory, name, metadata):
    table = pd.read_csv(
        next(directory.glob(f"{name}.csv*")), dtype={"series": str}, parse_dates=["timestamp"]
    )
    start_time = time.process_time()
    result = backtest(
        SAILAutoPipeline(task="regression", entities=["series"], time_column="timestamp", random_state=0),
        table,
        target="target",
        horizon=metadata["horizon"],
        windows=metadata["windows"],
        known_inputs=table.columns.drop(REQUIRED_COLUMNS).tolist(),
    )
    return {
        "panel": name,
        "mase": round(compute_mase(result.forecasts, table, metadata["season"]), 4),
        "coverage": round(result.summary()["metrics"]["coverage"], 3),
        "cpu_s": round(time.process_time() - start_time, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    metadata_by_name = json.loads((options.directory / "panels.json").read_text())
    for name in options.names or metadata_by_name:
        print(json.dumps(measure_panel(options.directory, name, metadata_by_name[name])), flush=True)


if __name__ == "__main__":
    main()
