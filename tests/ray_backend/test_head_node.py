"""The manual's commands for a head node, on loopback.

The command that joins another node is not run: Ray rejects it under the settings that keep Ray on loopback.
"""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from manual import RAY_PAGE, get_code_blocks
from waiting import wait_until

from ray_backend.support import PeakEstimator, X, Y, isolate_ray_environment
from sail_strategies.search import GridSearchCV, jobs

pytestmark = pytest.mark.xdist_group("ray")

RAY_COMMAND = [sys.executable, "-u", "-m", "ray.scripts.scripts"]
# `--block` keeps the node's processes as children of the command, so that the test can terminate them.
ISOLATION_OPTIONS = ["--block", "--num-cpus=1", "--node-ip-address=127.0.0.1", "--include-dashboard=false"]


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def read_head_commands(port):
    """Return the commands of the manual's block that starts a head node, with `port` as its port."""
    (script,) = [block for block in get_code_blocks(RAY_PAGE, "sh") if "ray start --head" in block]
    commands = [shlex.split(line, comments=True) for line in script.replace("6379", str(port)).splitlines()]
    return [[*RAY_COMMAND, *command[1:]] for command in commands]


@contextmanager
def start_head_node(command, log_path):
    with log_path.open("w") as log_file:
        node = psutil.Popen([*command, *ISOLATION_OPTIONS], stdout=log_file, stderr=subprocess.STDOUT)
    try:
        wait_until(lambda: node.poll() is not None or "Ray runtime started" in log_path.read_text())
        assert node.poll() is None, log_path.read_text()
        yield
    finally:
        jobs.terminate_workers()  # One has joined this cluster.
        if node.poll() is None:
            for process in [node, *node.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            node.wait()


def test_manual_commands_start_head_node_that_runs_search(tmp_path):
    port = find_free_port()
    token_command, start_command = read_head_commands(port)
    with isolate_ray_environment():
        del os.environ["RAY_AUTH_TOKEN"]  # The manual's commands must provide the token.
        subprocess.run(token_command, stdout=subprocess.DEVNULL, check=False)  # Older Ray lacks this command.
        with start_head_node(start_command, tmp_path / "head.log"):
            backend = {"name": "ray", "address": f"127.0.0.1:{port}"}
            search = GridSearchCV(PeakEstimator(), {"x": [6, 7]}, cv=2, backend=backend, error_score="raise")
            assert search.fit(X, Y).best_params_ == {"x": 7}
