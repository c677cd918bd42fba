"""A user's script, with no main guard: its own estimator and strategy, searched in the background.

It takes a back end's name. It finishes two searches, starts one that never ends, and waits for its input.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.naive_bayes import GaussianNB

from sail_strategies import SAILAutoPipeline
from sail_strategies.strategies import PeriodicRestart

SCRIPT_PID = os.getpid()
DIRECTORY = Path.cwd()
BACKENDS = {"local": "local", "ray": {"name": "ray", "max_concurrent": 1}}


class MyModel(GaussianNB):
    def fit(self, X, y):
        if os.getpid() != SCRIPT_PID and (DIRECTORY / "hang").exists():
            (DIRECTORY / "hanging").touch()
            time.sleep(600)
        return super().fit(X, y)


class MyStrategy(PeriodicRestart):
    def _find_best_pipeline(self, rows, warm_start):
        assert os.getpid() != SCRIPT_PID
        (DIRECTORY / "hook ran").touch()
        return super()._find_best_pipeline(rows, warm_start)


def train_batch():
    X = np.random.default_rng(model.rows_seen).normal(size=(100, 2))
    model.train(X, X[:, 0] > 0)


model = SAILAutoPipeline(
    MyModel(),
    {"var_smoothing": [1e-9, 1e-3]},
    MyStrategy,
    search_method_params={"backend": BACKENDS[sys.argv[1]]},
    search_data_size=100,
    background=True,
)
while model.event_counts.get("search", 0) < 2:
    assert "search_failed" not in model.event_counts, model.events
    train_batch()
    model.finish_search()
assert type(model.best_pipeline) is MyModel
assert "ray" not in sys.modules

(DIRECTORY / "hang").touch()
train_batch()
assert model.searching
try:
    sys.stdin.read()
except KeyboardInterrupt:
    model.save_model("model.sail")
