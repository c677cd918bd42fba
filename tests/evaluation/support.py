import numpy as np
import pandas as pd
from river import dummy, linear_model, naive_bayes, optim, stats

from sail_strategies import SAILAutoPipeline


def build_model(task="classification", **settings):
    """Return a model with a fast river pipeline. `task` may also be "multiclass"."""
    linear = linear_model.LogisticRegression if task == "classification" else linear_model.LinearRegression
    defaults = {
        "pipeline": naive_bayes.GaussianNB() if task == "multiclass" else linear(optim.SGD(0.05)),
        "pipeline_strategy": "DetectAndRetrain",
        "search_data_size": 200,
        "random_state": 0,
    }
    return SAILAutoPipeline(**defaults | settings)


def build_mean_model(**settings):
    """Return a regression that ignores its inputs, for tests of everything around the model."""
    pipeline = dummy.StatisticRegressor(stats.Mean())
    return SAILAutoPipeline(
        pipeline, pipeline_strategy="PrequentialTraining", search_data_size=10, **settings
    )


def generate_drifting_frame(row_count=1200, task="classification", concept_rows=600, seed=0):
    """Every `concept_rows` rows, the effect of `a` on `y` changes its sign and the mean of `b` moves."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(row_count, 3)).round(4), columns=["a", "b", "c"])
    concept_index = np.arange(row_count) // concept_rows % 2
    frame["b"] = (frame["b"] + 2 * concept_index).round(4)
    signal = frame["a"] * (1 - 2 * concept_index) + random.normal(scale=0.2, size=row_count)
    return frame.assign(y=(signal > 0).astype(int) if task == "classification" else signal)


def generate_panel(shop_count=12, step_count=30, frequency="D", period=7, seed=0):
    """Return sales in time order. Each shop has its own level, and all have a season of `period` steps."""
    random = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01", periods=step_count, freq=frequency)
    shops = [f"shop {index}" for index in range(shop_count)]
    frame = pd.MultiIndex.from_product([times, shops], names=["day", "shop"]).to_frame(index=False)
    steps, shop_indices = np.divmod(np.arange(len(frame)), shop_count)
    levels = random.uniform(20, 500, shop_count)[shop_indices]
    seasonal_factors = random.uniform(0.5, 1.5, period)[steps % period]
    return frame.assign(y=(levels * seasonal_factors * random.normal(1, 0.02, len(frame))).round(3))


def collect_predictions(steps):
    """Return the prediction of every row, with None for those before the first fit."""
    return [
        value for step in steps for value in ([None] * len(step.y) if step.y_pred is None else step.y_pred)
    ]


def drop_timings(summary):
    return {name: value for name, value in summary.items() if not name.endswith("seconds")}
