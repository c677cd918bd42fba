"""Measure the time and memory of forecasting many daily series, and the error beside seasonal naive.

    python benchmarks/forecasting.py [SERIES_COUNT ...] [--days 730] [--horizon 28]

Each count runs in a process of its own, on generated retail sales with a weekly season, a yearly season and a
drifting level. Many of the series are intermittent. Times are CPU seconds.
"""

import argparse
import json
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import numpy as np
import pandas as pd

from sail_strategies import SAILAutoPipeline

T = TypeVar("T")
UPDATE_COUNT = 7
WEEK_LENGTH = 7


def generate_sales(series_count: int, day_count: int) -> np.ndarray:
    """Return counts with shape (days, series)."""
    random = np.random.default_rng(0)
    sizes = random.lognormal(1, 1.5, series_count)
    weekly = random.normal(0, 0.2, (WEEK_LENGTH, series_count))
    yearly = random.normal(0, 0.2, series_count)
    levels = np.zeros(series_count)
    sales = np.empty((day_count, series_count))
    for day in range(day_count):
        levels += random.normal(0, 0.015, series_count)
        season = weekly[day % WEEK_LENGTH] + yearly * np.sin(2 * np.pi * day / 365)
        sales[day] = random.poisson(sizes * np.exp(levels + season))
    return sales


def build_rows(series_count: int, first_day: int, day_count: int) -> pd.DataFrame:
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(first_day + np.arange(day_count), unit="D")
    items = np.tile(np.arange(series_count), day_count)
    return pd.DataFrame({"day": days.repeat(series_count), "item": items})


def measure_cpu_time(function: Callable[[], T]) -> tuple[T, float]:
    started = time.process_time()
    result = function()
    return result, round(time.process_time() - started, 2)


def measure_panel(series_count: int, day_count: int, horizon: int) -> dict[str, float]:
    """Fit on `day_count` days, forecast `horizon` more, and then train on those one day at a time."""
    sales = generate_sales(series_count, day_count + max(horizon, UPDATE_COUNT))
    model = SAILAutoPipeline(horizon=horizon, random_state=0)
    _, fit_seconds = measure_cpu_time(
        lambda: model.train(build_rows(series_count, 0, day_count), sales[:day_count].ravel())
    )
    forecast, forecast_seconds = measure_cpu_time(lambda: model.forecast(quantiles=[0.1, 0.9]))

    def train_daily() -> None:
        for day in range(day_count, day_count + UPDATE_COUNT):
            model.train(build_rows(series_count, day, 1), sales[day])

    _, update_seconds = measure_cpu_time(train_daily)

    actual = sales[day_count : day_count + horizon]
    seasonal_naive = sales[day_count - WEEK_LENGTH + np.arange(horizon) % WEEK_LENGTH]
    by_step = forecast.pivot(index="step", columns="item", values=["prediction", "mean"])
    error = np.abs(by_step["prediction"].to_numpy() - actual).sum()
    return {
        "series": series_count,
        "fit_s": fit_seconds,
        "forecast_s": forecast_seconds,
        "daily_update_s": round(update_seconds / UPDATE_COUNT, 2),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "mae_over_seasonal_naive": round(error / np.abs(seasonal_naive - actual).sum(), 3),
        "total_over_actual": round(by_step["mean"].to_numpy().sum() / actual.sum(), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series_counts", nargs="*", type=int, default=[3000, 30_000])
    parser.add_argument("--days", type=int, default=730)
    parser.add_argument("--horizon", type=int, default=28)
    arguments = parser.parse_args()
    for series_count in arguments.series_counts:
        with ProcessPoolExecutor(1) as executor:
            result = executor.submit(measure_panel, series_count, arguments.days, arguments.horizon).result()
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
