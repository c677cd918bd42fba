"""Runs calls in a Ray driver: this process if the program has connected it, and otherwise a child.

Ray takes its network settings from the environment when it is imported. A child process can be given the
right ones, and the program's own environment stays as it is.
"""

import json
import logging
import os
import secrets
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..jobs import Job, Worker, get_ray_cluster, is_ray_connected

CONNECT_TIMEOUT_SECONDS = 3
TOKEN_BYTE_COUNT = 32
# As Ray's home directory, its empty cluster config keeps Ray from querying cloud metadata servers.
RAY_HOME_DIRECTORY = Path(__file__).with_name("home")
DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every platform, Ray then takes 127.0.0.1 as its address.
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # Under `ray job submit`, our runtime_env repeats the job's own.
    "RAY_process_group_cleanup_enabled": "0",  # Keeps Ray's workers in the driver's group, to end with it.
}

Driver = Callable[[Callable[[], Any]], Any]


class ChildDriver:
    """A process that joins the cluster at `address`, or starts a local one, and is reused."""

    def __init__(self, address: str, runtime_env: dict[str, Any]) -> None:
        # Without a token, a new Ray would write one to the home directory.
        token = {"RAY_AUTH_TOKEN": secrets.token_hex(TOKEN_BYTE_COUNT)} if address == "local" else {}
        self.worker = Worker(DRIVER_ENVIRONMENT | token, pooled=False)
        self._lock = threading.Lock()
        try:
            self(partial(_connect_to_cluster, address, runtime_env))
        except BaseException:
            self.worker.terminate_processes()
            raise

    def __call__(self, work: Callable[[], Any]) -> Any:
        with self._lock:
            job = Job(partial(_run_without_ray_errors, work), self.worker)
            try:
                return job.result()
            finally:
                job.cancel()  # After Ctrl-C, this ends the driver, and with it the fits.

    def terminate_process(self) -> None:
        """End the driver once it is idle. `find_driver` then starts another."""
        with self._lock:
            self.worker.terminate_processes()


_child_drivers: dict[str, ChildDriver] = {}
_child_drivers_lock = threading.Lock()


def find_driver(address: str | None) -> Driver:
    """Return a function that makes a call in a driver of the cluster at `address`."""
    if not find_spec("ray"):
        raise ImportError("The Ray backend needs Ray: pip install 'ray[tune]'")
    connected_address, runtime_env = get_ray_cluster()
    if connected_address and address in (None, "auto", connected_address):
        if is_ray_connected():
            return lambda work: work()
        address = connected_address
    else:
        address = address or os.environ.get("RAY_ADDRESS") or _find_local_cluster()
        runtime_env = {}
    if address not in ("auto", "local"):
        _check_reachable(address)
    key = json.dumps([address, runtime_env])
    with _child_drivers_lock:
        if key not in _child_drivers or not _child_drivers[key].worker.is_alive():
            _child_drivers[key] = ChildDriver(address, runtime_env)
        return _child_drivers[key]


def replace_ray_error(error: Exception) -> Exception:
    """Return `error`, or a `RuntimeError` with its text if its class is one of Ray's.

    To unpickle Ray's class, the user's process would import Ray without `DRIVER_ENVIRONMENT`. Some of those
    classes then look up the node's address, for which Ray asks for the route to a public name server.
    """
    packages = {base.__module__.partition(".")[0] for base in type(error).__mro__}
    return RuntimeError(f"{type(error).__name__}: {error}") if "ray" in packages else error


def _run_without_ray_errors(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:
        replacement = replace_ray_error(error)
        if replacement is error:
            raise
        raise replacement from error


def _find_local_cluster() -> str:
    """Return the address of a running cluster that `ray start` recorded on this machine, or else "local"."""
    default_directory = "/tmp" if sys.platform == "darwin" else tempfile.gettempdir()
    temp_directory = os.environ.get("RAY_TMPDIR") or default_directory
    with suppress(OSError, ValueError):
        address = Path(temp_directory, "ray", "ray_current_cluster").read_text().strip()
        _check_reachable(address)
        return address
    return "local"


def _check_reachable(address: str) -> None:
    """Raise within seconds if `address` is malformed or refuses connections. Ray would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("no host or no port")
        socket.create_connection((parts.hostname, parts.port), timeout=CONNECT_TIMEOUT_SECONDS).close()
    except ValueError as error:
        raise ValueError(
            f"Expected the Ray head node's address as 'host:port', or 'auto'; got {address!r}. "
            "Use the address that `ray start --head` prints; Ray Client (ray://) is not supported."
        ) from error
    except OSError as error:
        raise ConnectionError(
            f"No Ray cluster answers at {address} ({error}). Check the address, start a cluster there with "
            "`ray start --head`, or leave out the address to use a local one."
        ) from error


def _connect_to_cluster(address: str, runtime_env: dict[str, Any]) -> None:
    """Connect this process to the cluster at `address`, or start one if `address` is "local"."""
    with warnings.catch_warnings(action="ignore"):
        import ray

        connect = partial(ray.init, address, logging_level=logging.CRITICAL, log_to_driver=False)
        if address != "local":
            connect(runtime_env=runtime_env)
            return
        # Ray's own processes get another home directory. The workers that run user code keep the real one.
        home_variables = dict.fromkeys(("HOME", "USERPROFILE"), str(Path.home()))
        os.environ.update(dict.fromkeys(home_variables, str(RAY_HOME_DIRECTORY)))
        connect(runtime_env={"env_vars": home_variables}, include_dashboard=False)
        os.environ.update(home_variables)
