"""A program that connects to Ray itself.

It opens the snapshot of another program. It trains and evaluates partitions on a Ray dataset
without a time column. Last, it loses an actor for good.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import SGDRegressor

from sail_strategies import SAILAutoPipeline
from sail_strategies.distributed import PartitionedPipeline
from sail_strategies.distributed.datasets import read_dataset
from sail_strategies.distributed.routing import compute_partitions
from sail_strategies.evaluation import prequential
from sail_strategies.evaluation.datasets import evaluate_dataset

ray.init(sys.argv[1])
saved_rows, expected_probabilities = pd.read_pickle("expected.pickle")
with PartitionedPipeline.load_model("model") as pipeline:
    np.testing.assert_array_equal(pipeline.predict_proba(saved_rows), expected_probabilities)

random = np.random.default_rng(0)
X = pd.DataFrame({"shop": random.integers(5, size=300), "price": random.normal(size=300)})
y = X["price"] + random.normal(size=len(X))
frame = X.assign(units=y)
dataset = ray.data.from_pandas([frame[:70], frame[70:200], frame[200:]])

# Without shuffling, this regressor's result depends on the order of the rows.
model = SAILAutoPipeline(SGDRegressor(shuffle=False), random_state=0)
with PartitionedPipeline(model, "shop", 2) as pipeline:
    predictions = pipeline.train(dataset, "units").predict(X)
with PartitionedPipeline(model, "shop", 2) as pipeline:
    summary = evaluate_dataset(pipeline, dataset, "units", batch_size=40).summary()

total_error = 0.0
partitions = compute_partitions(X, ("shop",), 2)
for partition in range(2):
    mask = partitions == partition
    expected = model.clone().train(X[mask], y[mask]).predict(X[mask])
    np.testing.assert_array_equal(predictions[mask], expected)
    expected_summary = prequential(model.clone(), (X[mask], y[mask]), batch_size=20).summary()
    total_error += expected_summary["metrics"]["MAE"] * expected_summary["scored_rows"]
assert summary["scored_rows"] == len(X) - 40
np.testing.assert_allclose(summary["metrics"]["MAE"], total_error / summary["scored_rows"])
assert not dataset.context.execution_options.preserve_order  # The user's dataset is unchanged.
assert read_dataset(dataset).context.execution_options.preserve_order


class ExitingRegressor(DummyRegressor):
    """Ends its actor in a way that Ray does not restart, while the file `exit_marker` exists."""

    def predict(self, X):
        if exit_marker.exists():
            ray.actor.exit_actor()
        return super().predict(X)


exit_marker = Path("exit").absolute()
with PartitionedPipeline(SAILAutoPipeline(ExitingRegressor()), "shop", 1) as pipeline:
    predictions = pipeline.train(X, y).predict(X)
    exit_marker.touch()
    with pytest.raises(ConnectionError, match="was not applied"):
        pipeline.predict(X[:5])
    exit_marker.unlink()
    np.testing.assert_array_equal(pipeline.predict(X), predictions)
