"""Print a digest of the predictions and events of seeded models, one line for each generated stream.

    python benchmarks/seeded_predictions.py [STREAM ...]

A refactoring must leave every digest unchanged. Digests are comparable only on the same machine and with
the same library versions. The script uses only the public API.
"""

import argparse
import hashlib

import numpy as np
import pandas as pd
from river import linear_model, preprocessing
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sail_strategies import SAILAutoPipeline

NUMERIC_COLUMNS = ["a", "b", "c"]
SETTINGS = {"search_data_size": 200, "random_state": 0}
BUILT_IN_SETTINGS = SETTINGS | {"effort": 0.3}


def generate_table(row_count, change_row):
    """Return numeric inputs and a noisy linear signal whose sign is reversed from `change_row` on."""
    generator = np.random.default_rng(0)
    X = pd.DataFrame(generator.normal(size=(row_count, 3)), columns=NUMERIC_COLUMNS)
    sign = np.where(np.arange(row_count) < change_row, 1, -1)
    signal = sign * (X["a"] + 0.5 * X["b"]) + generator.normal(0, 0.3, row_count)
    return X, signal.to_numpy()


def predict_then_train(model, X, y, batch_size, predict):
    """Return the result of `predict` for each batch after the first, computed before training on it."""
    outputs = []
    for start in range(0, len(X), batch_size):
        batch = slice(start, start + batch_size)
        if model.is_fitted:
            outputs.append(predict(X[batch]))
        model.train(X[batch], y[batch])
    return outputs


def run_classification():
    X, signal = generate_table(1300, change_row=600)
    y = np.where(signal > 0, "yes", "no")
    model = SAILAutoPipeline(**BUILT_IN_SETTINGS)
    return model, predict_then_train(model, X, y, 50, model.predict_proba)


def run_panel():
    shop_count = 12
    X, signal = generate_table(shop_count * 50, change_row=np.inf)
    day_index, shop_index = np.divmod(np.arange(len(X)), shop_count)
    X["shop"] = [f"shop-{index}" for index in shop_index]
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day_index, "D")
    y = (10 + 6 * shop_index) * (1 + 0.2 * (day_index % 7 > 4) + 0.05 * signal)
    model = SAILAutoPipeline(**BUILT_IN_SETTINGS)
    return model, predict_then_train(model, X, y, shop_count, model.predict)


def run_late_labels():
    X, signal = generate_table(700, change_row=np.inf)
    generator = np.random.default_rng(1)
    customer_index = generator.integers(60, size=len(X))
    words = generator.choice(["late", "good", "cold", "wet", "torn", "fast", "new", "big"], (len(X), 6))
    X["customer"] = [f"customer-{index}" for index in customer_index]
    X["note"] = [" ".join(row_words) for row_words in words]
    y = (signal + generator.normal(size=60)[customer_index] + (words == "torn").sum(axis=1) > 1.5).astype(int)
    model = SAILAutoPipeline(entities=["customer"], scoring="F1", **BUILT_IN_SETTINGS)
    model.train(X[:200], y[:200])
    outputs = []
    for start in range(200, len(X), 50):
        outputs.append(model.observe_proba(X[start : start + 50], range(start, start + 50)))
        if start >= 300:
            labelled_ids = generator.permutation(np.arange(start - 100, start - 50))
            model.label(labelled_ids.tolist(), y[labelled_ids])
    return model, outputs


def run_river_rows():
    X, signal = generate_table(600, change_row=400)
    pipeline = preprocessing.StandardScaler() | linear_model.LinearRegression()
    grid = {"LinearRegression__l2": [0.0, 1.0]}
    model = SAILAutoPipeline(pipeline, grid, "PrequentialTraining", search_method="grid", **SETTINGS)
    outputs = []
    for row, target in zip(X.to_dict("records"), signal.tolist(), strict=True):
        if model.is_fitted:
            outputs.append(model.predict_one(row))
        model.learn_one(row, target)
    return model, outputs


def run_warm_start():
    X, signal = generate_table(1200, change_row=500)
    pipeline = Pipeline([("scale", StandardScaler()), ("model", LogisticRegression())])
    model = SAILAutoPipeline(pipeline, {"model__C": [0.01, 0.1, 1.0]}, "DetectAndWarmStart", **SETTINGS)
    return model, predict_then_train(model, X, signal > 0, 50, model.predict_proba)


def run_intervals():
    X, signal = generate_table(700, change_row=450)
    model = SAILAutoPipeline(**BUILT_IN_SETTINGS)
    return model, predict_then_train(model, X, 20 + 3 * signal, 50, model.predict_interval)


STREAMS = {
    "classification": run_classification,
    "panel": run_panel,
    "late_labels": run_late_labels,
    "river_rows": run_river_rows,
    "warm_start": run_warm_start,
    "intervals": run_intervals,
}


def compute_digest(model, outputs):
    """Hash the exact bytes of `outputs`, and the kind and row of each of the model's events."""
    digest = hashlib.sha256()
    for output in outputs:
        digest.update(np.ascontiguousarray(output, dtype=float).tobytes())
    for event in model.events:
        digest.update(f"{event.kind}@{event.row}".encode())
    return digest.hexdigest()[:16]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("streams", nargs="*", metavar="STREAM", help=f"any of {', '.join(STREAMS)}")
    names = parser.parse_args().streams or list(STREAMS)
    unknown_names = [name for name in names if name not in STREAMS]
    if unknown_names:
        parser.error(f"STREAM must be one of {list(STREAMS)}; got {unknown_names}")
    for name in names:
        model, outputs = STREAMS[name]()
        print(f"{name:<15} {compute_digest(model, outputs)}  {len(model.events)} events", flush=True)


if __name__ == "__main__":
    main()
