"""False alarms, delays and CPU time of input drift detection. Takes under a minute.

python benchmarks/input_drift.py
"""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd

from sail_strategies.data.batch import Batch
from sail_strategies.data.inputs import read_inputs
from sail_strategies.drift.inputs import InputDrift, InputMonitor

ROWS_BEFORE = 2000
ROWS_AFTER = 3000
TRIAL_COUNT = 20
DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "normal": lambda generator, rows: generator.normal(20, 5, rows),
    "uniform": lambda generator, rows: generator.uniform(0, 1, rows),
    "log-normal": lambda generator, rows: generator.lognormal(3, 1, rows),
    "count": lambda generator, rows: generator.poisson(2, rows) * 1.0,
    "heavy-tailed": lambda generator, rows: generator.standard_t(3, rows),
}
CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "one standard deviation up": lambda values: values + values.std(),
    "one standard deviation down": lambda values: values - values.std(),
    "times 100": lambda values: values * 100,
    "over 10": lambda values: values / 10,
    "empty": lambda values: values * np.nan,
}


def generate_stationary_table(seed: int, rows: int) -> np.ndarray:
    generator = np.random.default_rng(seed)
    return np.column_stack([sample(generator, rows) for sample in [*DISTRIBUTIONS.values()] * 4])


def find_drifts(table: np.ndarray | pd.DataFrame) -> list[InputDrift]:
    rows = read_inputs(table, None)
    monitor = InputMonitor()
    assert isinstance(rows, Batch)
    return [
        drift for start in range(0, len(rows), 100) for drift in monitor.update(rows[start : start + 100])
    ]


def main() -> None:
    tables = (generate_stationary_table(seed, 100_000) for seed in range(10))
    started = time.process_time()
    alarms = sum(len(find_drifts(table)) for table in tables)
    print(f"{alarms / 10} false alarms in 100,000 rows, at {time.process_time() - started:.1f} µs a row\n")
    print("| change | seen | median delay | worst delay | further events |\n| --- | --- | --- | --- | --- |")
    for name, change in CHANGES.items():
        delays = []
        extra_event_count = 0
        for trial in range(TRIAL_COUNT):
            table = generate_stationary_table(trial, ROWS_BEFORE + ROWS_AFTER)
            start = ROWS_BEFORE + 7 * trial
            table[start:, trial] = change(table[start:, trial])
            found = find_drifts(table)
            delays += [drift.row - start for drift in found if trial in drift.shifts and drift.row > start][
                :1
            ]
            extra_event_count += max(len(found) - 1, 0)
        detected = f"{len(delays)} of {TRIAL_COUNT}"
        print(f"| {name} | {detected} | {np.median(delays):.0f} | {max(delays)} | {extra_event_count} |")


if __name__ == "__main__":
    main()
