"""One two-node cluster, which the test files of this directory share."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from ray_backend.support import apply_variables, create_quiet_variables
from sail_strategies.search import jobs


class LoopbackCluster:
    """Controls cluster_script.py. The head node declares a GPU."""

    def __init__(self, process, variables):
        self.process = process
        self.variables = variables
        self.address = process.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")

    def set_node_count(self, node_count):
        print(node_count, file=self.process.stdin, flush=True)
        assert f"{node_count}\n" in self.process.stdout, "the cluster's process has exited"

    def kill_second_node(self):
        self.set_node_count(1)


@pytest.fixture(scope="package")
def shared_cluster():
    """Ray reads its settings on import, so the cluster has a process of its own."""
    command = [sys.executable, Path(__file__).with_name("cluster_script.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with create_quiet_variables() as variables, ExitStack() as stack:
        with apply_variables(variables):
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        yield LoopbackCluster(process, variables)
        jobs.terminate_workers()  # One has joined this cluster. The test files share it, and its actors.


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    """The cluster, whose environment variables are set only during the test file."""
    with apply_variables(shared_cluster.variables):
        yield shared_cluster
