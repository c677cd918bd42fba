"""Drift events of the default model on generated panels and rare events. Takes about two minutes.

python benchmarks/shared_shocks.py [SEEDS]
"""

import sys

import numpy as np
import pandas as pd

from sail_strategies import SAILAutoPipeline

SERIES_COUNT = 70
STATIONARY_HOURS = 1000
CHANGED_HOURS = 30
STATIONARY_ROWS = 40_000
CHANGED_ROWS = 20_000


def find_drift_rows(X: pd.DataFrame, y: np.ndarray, batch_size: int) -> np.ndarray:
    model = SAILAutoPipeline(random_state=0)
    for first in range(0, len(y), batch_size):
        model.train(X[first : first + batch_size], y[first : first + batch_size])
    return np.array([event.row for event in model.events if event.kind == "drift"])


def measure_panel(seed: int) -> str:
    """Hourly series share a shock each day, as large as their own noise. At the end, a price matters more."""
    generator = np.random.default_rng(seed)
    hours = np.arange(STATIONARY_HOURS + CHANGED_HOURS).repeat(SERIES_COUNT)
    series = np.resize(np.arange(SERIES_COUNT), len(hours))
    price = generator.normal(size=len(hours))
    X = pd.DataFrame(
        {"when": pd.to_datetime(hours, unit="h"), "shop": [f"s{n}" for n in series], "price": price}
    )
    y = (
        generator.uniform(10, 20, SERIES_COUNT)[series]
        + 3 * np.sin(hours * np.pi / 12)
        + generator.normal(size=len(hours))
    )
    y += generator.normal(size=len(hours))[hours // 24] - price * np.where(hours < STATIONARY_HOURS, 1, 3)
    delays = find_drift_rows(X, y, SERIES_COUNT) - STATIONARY_HOURS * SERIES_COUNT
    return f"{np.sum(delays <= 0)} | {min(delays[delays > 0], default=np.inf):.0f}"


def measure_fraud(seed: int) -> str:
    """One row in 200 is positive, by one column and then by another."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(STATIONARY_ROWS + CHANGED_ROWS, 5)), columns=list("abcde"))
    y = np.where(X.index < STATIONARY_ROWS, X["a"], X["b"]) > 2.576
    rows = find_drift_rows(X, y, 1000)
    positive_counts = [y[STATIONARY_ROWS:row].sum() for row in rows if row > STATIONARY_ROWS]
    return f"{np.sum(rows <= STATIONARY_ROWS)} | {min(positive_counts, default=np.inf):.0f}"


if __name__ == "__main__":
    print("| seed | panel, false alarms | delay, rows | fraud, false alarms | delay, positives |")
    print("| --- " * 5 + "|")
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        print(f"| {seed} | {measure_panel(seed)} | {measure_fraud(seed)} |", flush=True)
