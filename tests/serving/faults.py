"""A regressor that fails in a chosen way when it learns a row whose "a" has a special value."""

import os
import signal
import time
from pathlib import Path

from river import base

KILL = 1001
EXHAUST_MEMORY = 1002
WAIT_FOR_FILE = 1003
"""Waits until the file `release` exists."""
KILL_IF_FILE_EXISTS = 1004
"""Kills the process if the file `kill` exists."""

FAULTY_RUN_FILE = """
data: {{task: regression}}
strategy: PrequentialTraining
pipeline: {{class: serving.faults.FaultyRegressor, controls: "{directory}"}}
search: {{data_size: 20}}
"""


class FaultyRegressor(base.Regressor):
    """Predicts the mean label. The files that control it are in the directory `controls`."""

    def __init__(self, controls="."):
        self.controls = controls
        self.total = 0.0
        self.count = 0

    def learn_one(self, x, y):
        if x["a"] == KILL or (x["a"] == KILL_IF_FILE_EXISTS and Path(self.controls, "kill").exists()):
            os.kill(os.getpid(), signal.SIGKILL)
        if x["a"] == EXHAUST_MEMORY:
            raise MemoryError
        while x["a"] == WAIT_FOR_FILE and not Path(self.controls, "release").exists():
            Path(self.controls, "waiting").touch()
            time.sleep(0.01)
        self.total += y
        self.count += 1

    def predict_one(self, x):
        return self.total / max(self.count, 1)
