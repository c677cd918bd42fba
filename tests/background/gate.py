"""A search that blocks until a test releases it, and a stream whose concept a test can change."""

import os
from pathlib import Path

import numpy as np
from waiting import wait_until

from sail_strategies.search import GridSearchCV
from sail_strategies.search.base import inherit_parameters


@inherit_parameters
class GatedSearch(GridSearchCV):
    directory: str = ""

    def _search(self, study):
        gate = Gate(Path(self.directory))
        gate.pid_file.write_text(str(os.getpid()))
        wait_until(gate.read_command)
        if gate.read_command() == "fail":
            raise OSError("the disk is full")
        super()._search(study)


class Gate:
    """Controls a `GatedSearch` in another process, through files in `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self.pid_file = directory / "pid"
        self.command_file = directory / "command"

    def read_command(self):
        return self.command_file.exists() and self.command_file.read_text()

    def open(self, command="search"):
        self.command_file.write_text(command)

    def close(self):
        self.command_file.unlink()
        self.pid_file.unlink()

    def wait_for_worker(self):
        """Wait until a search is blocked, and return its process id."""
        wait_until(lambda: self.pid_file.exists() and self.pid_file.read_text())
        return int(self.pid_file.read_text())


def make_batch(seed, column=0):
    """Return 50 rows whose label is the sign of `column`."""
    X = np.random.default_rng(seed).normal(size=(50, 4))
    return X, np.where(X[:, column] > 0, "up", "down")


def train_batches(model, batch_count, column=0):
    for _ in range(batch_count):
        model.train(*make_batch(model.rows_seen, column))


def compute_accuracy(model, column):
    X, y = make_batch(10**6, column)
    return np.mean(model.predict(X) == y)
