"""Measure whether CPU time and memory stay level on a long stream.

python benchmarks/endurance.py STRATEGY [ROWS]   # two million rows whose concept changes regularly
python benchmarks/endurance.py entities [ROWS]   # the default, on five million rows of a million cards
python benchmarks/endurance.py features [ROWS]   # the same stream, through the features alone
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil

from sail_strategies import SAILAutoPipeline
from sail_strategies.data.inputs import read_inputs
from sail_strategies.features import FeaturePipeline

CONCEPT_ROWS = 20_000
CONCEPT_BATCH_ROWS = 100
PAYMENT_BATCH_ROWS = 5000
ROWS_PER_CARD = 5
ACTIVE_CARD_COUNT = 50_000


def generate_concept_batches(row_count):
    rng = np.random.default_rng(0)
    for start in range(0, row_count, CONCEPT_BATCH_ROWS):
        if start % CONCEPT_ROWS == 0:
            coefficients = rng.normal(size=5)
            coefficients /= np.linalg.norm(coefficients)
        X = rng.normal(size=(CONCEPT_BATCH_ROWS, 10))
        yield X, (X[:, :5] @ coefficients + rng.normal(0, 0.3, len(X)) > 0).astype(int)


def generate_payment_batches(row_count):
    """Yield payments of cards that are each in use for a while, and have their own risk."""
    rng = np.random.default_rng(0)
    risks = rng.normal(size=row_count // ROWS_PER_CARD + ACTIVE_CARD_COUNT)
    for start in range(0, row_count, PAYMENT_BATCH_ROWS):
        cards = start // ROWS_PER_CARD + rng.integers(0, ACTIVE_CARD_COUNT, PAYMENT_BATCH_ROWS)
        amounts = rng.normal(size=PAYMENT_BATCH_ROWS)
        times = pd.to_datetime(np.arange(start, start + PAYMENT_BATCH_ROWS), unit="s")
        X = pd.DataFrame({"time": times, "card": cards, "amount": amounts})
        yield X, rng.logistic(size=PAYMENT_BATCH_ROWS) < risks[cards] + amounts - 3


class FeaturesOnly:
    """Computes and updates the features of the payments, without any model."""

    def __init__(self):
        self.schema = None
        self.pipeline = None

    def train(self, X, y):
        rows = read_inputs(X, self.schema)
        rows = replace(rows, schema=replace(rows.schema, task="classification", classes=(0, 1)), y=y * 1)
        if self.pipeline is None:
            self.pipeline = FeaturePipeline(rows, ["card"], None)
            self.schema = self.pipeline.replay(rows).schema
            return
        rows.features = self.pipeline.compute_features(rows)
        self.pipeline.update_inputs(rows)
        self.pipeline.update_targets(rows, None, None)


def measure_tenths(model, batches, row_count):
    """Yield, for each tenth of the stream, the CPU microseconds per row and the resident megabytes."""
    tenth_rows = row_count // 10
    trained_count = 0
    start_time = time.process_time()
    for X, y in batches:
        model.train(X, y)
        trained_count += len(y)
        if trained_count % tenth_rows == 0:
            microseconds = (time.process_time() - start_time) / tenth_rows * 1e6
            yield microseconds, psutil.Process().memory_info().rss / 2**20
            start_time = time.process_time()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenario", help='a strategy, "entities" or "features"')
    parser.add_argument("rows", type=int, nargs="?")
    options = parser.parse_args()
    if options.scenario in ("entities", "features"):
        row_count = options.rows or 5_000_000
        batches = generate_payment_batches(row_count)
        has_model = options.scenario == "entities"
        model = SAILAutoPipeline(entities=["card"], random_state=0) if has_model else FeaturesOnly()
    else:
        row_count = options.rows or 2_000_000
        batches = generate_concept_batches(row_count)
        model = SAILAutoPipeline(pipeline_strategy=options.scenario, random_state=0)
    microseconds, megabytes = zip(*measure_tenths(model, batches, row_count), strict=True)
    print("µs per row, by tenth:", *(f"{value:.1f}" for value in microseconds))
    print("MB, by tenth:", *(f"{value:.0f}" for value in megabytes))


if __name__ == "__main__":
    main()
