"""Generated tables for the built-in models, and helpers that stream them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from streams import run_stream

from sail_strategies.data.inputs import read_inputs
from sail_strategies.features import FeaturePipeline
from sail_strategies.tasks import get_task


def make_mixed_table(rows, seed=0):
    """Return hourly rows in which a number, a colour, a flag and the hour each add to the target."""
    rng = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01", periods=rows, freq="h")
    X = pd.DataFrame(
        {
            "level": rng.normal(size=rows),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "flag": rng.random(rows) < 0.5,
            "time": times.astype(str),
            "constant": 7,
        }
    )
    y = X["level"] + 2.0 * (X["colour"] == "red") - X["flag"] + np.sin(times.hour * np.pi / 12)
    return X, y.to_numpy() + rng.normal(0, 0.1, rows)


def predict_prequentially(model, X, y, batch=100):
    """Predict and then train on each batch. The first batch is only trained on."""
    return run_stream(model, X, y, batch)


def make_shop_sales(shops, days, seed=0):
    """Return daily sales of shops of very different size, each with its own weekly pattern and 5% noise."""
    rng = np.random.default_rng(seed)
    day, shop = np.divmod(np.arange(shops * days), shops)
    X = pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "shop": [f"shop {number}" for number in shop],
            "offer": rng.random(len(day)),
        }
    )
    sizes = 10 ** rng.uniform(1, 4, shops)
    weekly_patterns = rng.uniform(0.5, 1.5, (shops, 7))
    y = sizes[shop] * weekly_patterns[shop, day % 7] * (1 + 0.3 * X["offer"]) * rng.normal(1, 0.05, len(day))
    return X, y.to_numpy()


def predict_with_delay(model, X, y, step, history, late):
    """Train on `history` batches of `step` rows. Observe each later batch, and label it `late` batches on."""
    first_row = history * step
    model.train(X[:first_row], y[:first_row])
    predictions = []
    for start in range(first_row, len(y), step):
        predictions.append(model.observe(X[start : start + step], range(start, start + step)))
        labelled_start = start - late * step
        if labelled_start >= first_row:
            model.label(range(labelled_start, labelled_start + step), y[labelled_start:][:step])
    return np.concatenate(predictions)


def make_labelled_rows(X, y, task="regression"):
    """Return the `Batch` that the engine would make of `X` and `y`."""
    rows = read_inputs(X, None)
    schema = replace(rows.schema, task=task)
    schema, y, _ = get_task(schema).encode_labels(np.asarray(y).tolist(), schema)
    return replace(rows, schema=schema, y=y)


def create_feature_pipeline(rows, entities="auto", time_column=None):
    """Return an empty pipeline with the profile of `rows`, and the rows under its schema."""
    pipeline = FeaturePipeline(rows, entities, time_column)
    return pipeline, pipeline.attach_feature_schema(rows)


def stream_features(pipeline, rows, batch_size):
    """Compute the features of each batch and then learn it. Return `rows` with those features."""
    tables = []
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        batch.features = pipeline.compute_features(batch)
        pipeline.update_inputs(batch)
        pipeline.update_targets(batch, None, None)
        tables.append(batch.features)
    return replace(rows, features=np.concatenate(tables))
