"""Compare the default clusterer with river's and scikit-learn's by the adjusted Rand index.

    python benchmarks/clustering.py [--rows 10000] [--seed 0] [--learners NAME ...] [FILE ...]

Each batch is predicted and then learned. The index is computed on each 1,000 rows after the first 1,000, and
averaged. Each FILE is a CSV file with numeric inputs and a column "target". The peers get standardised
inputs, and CluStream and MiniBatchKMeans get the true number of clusters.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from river import cluster
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler

from sail_strategies import SAILAutoPipeline

BATCH_ROWS = 100
BLOCK_ROWS = 1000
SCENARIOS = ("moving", "birth_and_death", "elongated")


def generate_stream(scenario, row_count, seed):
    """Return the inputs and the true clusters of five Gaussian clusters in four dimensions."""
    generator = np.random.default_rng([seed, SCENARIOS.index(scenario)])
    progress = np.linspace(0, 1, row_count)
    labels = generator.integers(5, size=row_count)
    if scenario == "birth_and_death":
        labels[(labels == 0) & (progress < 0.4)] = 1
        labels[(labels == 2) & (progress > 0.7)] = 3
    centers = generator.normal(0, 5, (5, 4))[labels]
    centers += progress[:, None] * generator.normal(0, 4 if scenario == "moving" else 1, (5, 4))[labels]
    noise = generator.normal(size=(row_count, 4))
    if scenario == "elongated":
        noise = np.einsum("ij,ijk->ik", noise, generator.normal(size=(5, 4, 4))[labels])
    return centers + noise, labels


class RiverPeer:
    """Gives a river clusterer the batch methods of scikit-learn."""

    def __init__(self, model):
        self.model = model

    def partial_fit(self, X):
        for row in X.tolist():
            self.model.learn_one(dict(enumerate(row)))

    def predict(self, X):
        return [self.model.predict_one(dict(enumerate(row))) for row in X.tolist()]


LEARNERS = {
    "ours": lambda count: SAILAutoPipeline(task="clustering", random_state=0),
    "minibatch_kmeans": lambda count: MiniBatchKMeans(count, random_state=0),
    "dbstream": lambda count: RiverPeer(cluster.DBSTREAM()),
    "clustream": lambda count: RiverPeer(cluster.CluStream(n_macro_clusters=count, seed=0)),
}


def measure_learner(name, X, labels):
    """Return the mean adjusted Rand index and the CPU seconds."""
    model = LEARNERS[name](len(np.unique(labels)))
    if name != "ours":
        X = StandardScaler().fit(X[:BLOCK_ROWS]).transform(X)
    predicted = np.zeros(len(X), int)
    start_time = time.process_time()
    for start in range(0, len(X), BATCH_ROWS):
        rows = slice(start, start + BATCH_ROWS)
        if start >= BLOCK_ROWS:
            predicted[rows] = model.predict(X[rows])
        model.partial_fit(X[rows])
    cpu_seconds = time.process_time() - start_time
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(BLOCK_ROWS, len(X), BLOCK_ROWS)]
    return np.mean([adjusted_rand_score(labels[block], predicted[block]) for block in blocks]), cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--rows", type=int, default=10_000, help="of each generated stream")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    arguments = parser.parse_args()
    streams = {name: generate_stream(name, arguments.rows, arguments.seed) for name in SCENARIOS}
    for path in arguments.files:
        frame = pd.read_csv(path)
        labels = pd.factorize(frame.pop("target"))[0]
        streams[path.name] = (frame.to_numpy(float), labels)
    for learner in arguments.learners:
        for name, (X, labels) in streams.items():
            index, cpu_seconds = measure_learner(learner, X, labels)
            print(f"{learner:17} {name:24} index {index:.3f}  CPU {cpu_seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
