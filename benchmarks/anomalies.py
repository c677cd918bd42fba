"""Compare the default anomaly detector with a sliding-window isolation forest.

    python benchmarks/anomalies.py [--seed 0] [FILE ...]

Without files, it runs the streams of anomaly_streams.py.
Each FILE is a CSV file whose column "target" is 1 for an anomaly. No model sees it. Each batch is scored and
then learned, and the scores count after the first 1,000 rows.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from anomaly_streams import SCENARIOS, generate_stream
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score

from sail_strategies import SAILAutoPipeline

BATCH_ROWS = 100
WARMUP_ROWS = 1000
FOREST_REFIT_ROWS = 1000
FOREST_WINDOW_ROWS = 20_000


def score_with_default(X):
    """Return the anomaly score of each row after the warm-up."""
    model = SAILAutoPipeline(task="anomaly", random_state=0)
    scores = []
    for start in range(0, len(X), BATCH_ROWS):
        batch = X[start : start + BATCH_ROWS]
        if start >= WARMUP_ROWS:
            scores.extend(model.score_anomalies(batch))
        model.train(batch)
    return np.array(scores)


def score_with_forest(X):
    """Return the same from an isolation forest on the numeric columns."""
    values = X.select_dtypes("number").to_numpy()
    scores = []
    for start in range(WARMUP_ROWS, len(X), BATCH_ROWS):
        if start % FOREST_REFIT_ROWS == 0:
            forest = IsolationForest(random_state=0).fit(values[max(start - FOREST_WINDOW_ROWS, 0) : start])
        scores.extend(-forest.score_samples(values[start : start + BATCH_ROWS]))
    return np.array(scores)


def read_stream(path):
    """Return the inputs in the CSV file at `path`, and whether each row is an anomaly."""
    X = pd.read_csv(path)
    return X, X.pop("target").to_numpy() == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    streams = {path.name: read_stream(path) for path in arguments.files}
    streams = streams or {name: generate_stream(name, arguments.seed) for name in SCENARIOS}
    for name, (X, labels) in streams.items():
        is_anomaly = labels[WARMUP_ROWS:]
        for score_rows in (score_with_default, score_with_forest):
            start_time = time.process_time()
            scores = score_rows(X)
            line = f"{name:28} {score_rows.__name__:20} CPU {time.process_time() - start_time:5.1f} s"
            line += f"  average precision {average_precision_score(is_anomaly, scores):.3f}"
            if score_rows is score_with_default:
                is_alert = scores > -np.log10(SAILAutoPipeline().false_alarm_rate)
                line += f"  false alarms {is_alert[~is_anomaly].mean():.4f}"
                line += f"  recall {is_alert[is_anomaly].mean():.2f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
