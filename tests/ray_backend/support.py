"""Ray settings without outside connections, and an estimator with a hook that runs on the worker."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from sklearn.base import BaseEstimator
from waiting import wait_until

X = np.zeros((180, 1))
Y = np.zeros(180)


@contextmanager
def create_quiet_variables():
    """Yield variables that keep Ray on loopback, without cloud metadata queries, and off other clusters."""
    # Not pytest's tmp_path: the paths of Ray's sockets must stay short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as temp_directory:
        home = Path(temp_directory, "home")
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": str(home),
            "RAY_TMPDIR": temp_directory,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_worker_niceness": "0",  # By default, Ray's workers have a lower priority than other tests.
            # A new worker spends seconds on imports, so workers are neither prestarted nor killed when idle.
            "RAY_prestart_worker_first_driver": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_idle_worker_killing_time_threshold_ms": "600000",
            "RAY_health_check_period_ms": "200",  # A lost node is detected after five checks.
        }


@contextmanager
def apply_variables(variables):
    with patch.dict(os.environ, variables):  # Not monkeypatch: every Ray worker imports this module.
        os.environ.pop("RAY_ADDRESS", None)
        yield


@contextmanager
def isolate_ray_environment():
    with create_quiet_variables() as variables, apply_variables(variables):
        yield Path(variables["HOME"])


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class PeakEstimator(BaseEstimator):
    """Scores best at x=7 and variant="b". `on_fit(model)` runs on the worker."""

    def __init__(self, x=0, variant="b", on_fit=None):
        self.x = x
        self.variant = variant
        self.on_fit = on_fit

    def fit(self, X, y):
        if self.on_fit:
            self.on_fit(self)
        return self

    def score(self, X, y):
        penalty = 0 if self.variant == "b" else 3
        return -abs(self.x - 7) - penalty


class FitLog:
    """Logs each fit's node, pid and GPU count, and blocks until fits have begun on `node_count` nodes."""

    def __init__(self, directory, node_count=1):
        self.path = directory / "fits"
        self.node_count = node_count
        self.path.touch()

    def __call__(self, model):
        import ray

        with self.path.open("a") as file:
            print(ray.get_runtime_context().get_node_id(), os.getpid(), len(ray.get_gpu_ids()), file=file)
        wait_until(lambda: len(set(self.read_column("node"))) >= self.node_count)

    def read_column(self, name):
        index = ["node", "pid", "gpus"].index(name)
        return [line.split()[index] for line in self.path.read_text().splitlines()]
