"""A script that exits or is interrupted during a search leaves no process or file behind."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from ray_backend.support import has_exited, isolate_ray_environment
from waiting import wait_until

SCRIPT = Path(__file__).with_name("user_script.py")
ON_RAY = pytest.mark.xdist_group("ray")


def find_listening_hosts(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts |= {
                connection.laddr.ip
                for connection in process.net_connections()
                if connection.status == psutil.CONN_LISTEN
            }
    return {host.removeprefix("::ffff:") for host in hosts}


@pytest.mark.parametrize(
    ("backend", "ending"),
    [("local", "exit"), pytest.param("ray", "ctrl-c", marks=ON_RAY)],
)
def test_script_exits_cleanly_during_search(tmp_path, backend, ending):
    with isolate_ray_environment() as home:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [sys.executable, SCRIPT, backend]
        with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, text=True, **pipes) as script:
            wait_until(lambda: (tmp_path / "hanging").exists() or script.poll() is not None, 240)
            assert script.poll() is None, script.stdout.read()
            children = psutil.Process(script.pid).children(recursive=True)
            hosts = find_listening_hosts(children)
            if ending == "ctrl-c":
                os.killpg(script.pid, signal.SIGINT)
                script.wait(60)
            output, _ = script.communicate(timeout=60)
        wait_until(lambda: all(has_exited(process.pid) for process in children), 60)
        assert (script.returncode, output) == (0, "")
        assert (tmp_path / "hook ran").exists()
        assert (tmp_path / "model.sail").exists() == (ending == "ctrl-c")
        assert os.listdir(home) == ["ray_bootstrap_config.yaml"]  # noqa: PTH208
        assert hosts == ({"127.0.0.1"} if backend == "ray" else set())
        assert len(list(home.parent.glob("ray/session_2*"))) == (backend == "ray")  # Started once.
