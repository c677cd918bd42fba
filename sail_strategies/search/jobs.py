"""Runs callables in worker processes, which are reused by later jobs.

The executors of `concurrent.futures` and joblib are unsuitable: they wait for a running job at interpreter
exit, and their workers outlive a killed parent and share its Ctrl-C.
"""

import atexit
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import IO, Any, Generic, TypeVar, cast

import cloudpickle
import sklearn

from ._worker import terminate_process_group


@dataclass(frozen=True)
class CallerSettings:
    """scikit-learn's configuration and the warning filters, as they were when this object was created."""

    config: dict[str, Any] = field(default_factory=sklearn.get_config)
    filters: list[Any] = field(default_factory=lambda: list(warnings.filters))

    @contextmanager
    def apply_temporarily(self) -> Iterator[None]:
        """Use these settings for the duration of the context."""
        with sklearn.config_context(**self.config), warnings.catch_warnings():
            warnings.resetwarnings()
            cast(list[Any], warnings.filters).extend(self.filters)
            yield


WORKER_PROGRAM = Path(__file__).with_name("_worker.py")
CLUSTER_VARIABLE = "SAIL_STRATEGIES_RAY_CLUSTER"  # Passes the result of `get_ray_cluster` to workers.
# The children of a terminated worker get one second to exit before they are killed.
TERMINATION_POLL_COUNT = 50
TERMINATION_POLL_SECONDS = 0.02
RESULT_POLL_SECONDS = 0.1  # After polars is imported, Ctrl-C does not interrupt a wait without a timeout.


class WorkerDiedError(RuntimeError):
    """The process that ran a job ended before the job did."""


def is_ray_connected() -> bool:
    """Return whether the program has called `ray.init`, without importing Ray."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def get_ray_cluster() -> tuple[str | None, dict[str, Any]]:
    """Return the address and runtime environment of the program's Ray cluster, also in a worker."""
    if is_ray_connected():
        context = sys.modules["ray"].get_runtime_context()
        return context.gcs_address, dict(context.runtime_env)
    return tuple(json.loads(os.environ.get(CLUSTER_VARIABLE, "[null, {}]")))


class Worker:
    """A process in a session of its own, where the terminal's Ctrl-C does not reach it.

    `extra_environment` is added to its environment. If `pooled`, any job may use it once it is idle.
    """

    def __init__(self, extra_environment: dict[str, str] | None = None, pooled: bool = True) -> None:
        self._extra_environment = extra_environment or {}
        self._pooled = pooled
        self.process = subprocess.Popen(
            # Suppress the warning with which joblib's resource tracker cleans up after a cancellation.
            [sys.executable, "-P", "-u", "-W", "ignore:resource_tracker", WORKER_PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.build_environment(),
            start_new_session=True,
        )
        self._requests = cast(IO[bytes], self.process.stdin)
        self._replies = cast(IO[bytes], self.process.stdout)
        _live_workers.add(self)
        # Exit handlers run newest first, and a worker must end before a Ray that it has joined.
        atexit.unregister(terminate_workers)
        atexit.register(terminate_workers)

    def build_environment(self) -> dict[str, str]:
        """Return the current environment of this process, with its import paths and Ray cluster."""
        paths = os.pathsep.join(map(str, sys.path))
        return {
            **os.environ,
            "PYTHONPATH": paths,
            CLUSTER_VARIABLE: json.dumps(get_ray_cluster()),
            **self._extra_environment,
        }

    def is_alive(self) -> bool:
        return self in _live_workers and self.process.poll() is None

    def send_request(self, request: bytes, reply: Future[bytes]) -> None:
        """Send `request`, wait for the response, and resolve `reply` with it or with `WorkerDiedError`."""
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            response = pickle.load(self._replies)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.terminate_processes()
            failure = WorkerDiedError(
                f"The background worker ended with exit code {self.process.returncode} before its job was "
                "done. It may have crashed, or been killed for lack of memory."
            )
            if reply.set_running_or_notify_cancel():
                reply.set_exception(failure)
        else:
            if reply.set_running_or_notify_cancel():
                if self._pooled:
                    _idle_workers.append(self)
                reply.set_result(response)

    def cancel_request(self, reply: Future[bytes]) -> None:
        """Terminate the worker, unless `reply` is already resolved."""
        if reply.cancel():
            self.terminate_processes()

    def terminate_processes(self) -> None:
        """Terminate the worker and every process that it started."""
        if self not in _live_workers:
            return
        if sys.platform != "win32":  # Kill it first, or Ray would log the SIGTERM to the group.
            self.process.kill()
        with suppress(ProcessLookupError, PermissionError):  # The group has already exited.
            terminate_process_group(self.process.pid)
        self.process.wait()
        _kill_remaining_processes(self.process.pid)
        _live_workers.discard(self)
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


def _kill_remaining_processes(group_id: int) -> None:
    """Kill the processes of `group_id` that ignore SIGTERM, as Ray's workers can for up to a minute."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):  # The group is empty.
            for _ in range(TERMINATION_POLL_COUNT):
                os.killpg(group_id, 0)
                time.sleep(TERMINATION_POLL_SECONDS)
            os.killpg(group_id, signal.SIGKILL)


_live_workers: set[Worker] = set()
_idle_workers: list[Worker] = []


def _acquire_worker() -> Worker:
    """Return a live idle worker, or start a new one."""
    while True:
        try:
            worker = _idle_workers.pop()  # Atomic, unlike a check of the length followed by a pop.
        except IndexError:
            return Worker()
        if worker.is_alive():
            return worker
        worker.terminate_processes()


def terminate_workers() -> None:
    for worker in list(_live_workers):
        worker.terminate_processes()


if sys.platform != "win32":  # A forked child must neither use nor end its parent's workers.
    os.register_at_fork(after_in_child=_idle_workers.clear)
    os.register_at_fork(after_in_child=_live_workers.clear)


T = TypeVar("T")


class _RequestPickler(cloudpickle.Pickler):
    """Records the classes and functions that it pickles, so that the reply can refer to the originals."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.definitions: list[Any] = []

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType):
            self.definitions.append(obj)
        return super().reducer_override(obj)


class _ReplyUnpickler(pickle.Unpickler):
    """Resolves the indices in a reply to the original classes and functions in `definitions`."""

    def __init__(self, file: IO[bytes], definitions: list[Any]) -> None:
        super().__init__(file)
        self._definitions = definitions

    def persistent_load(self, index: int) -> Any:
        return self._definitions[index]


class Job(Generic[T]):
    """A callable that runs in the background. Dropping the last reference to a job cancels it."""

    def __init__(self, work: Callable[[], T], worker: Worker | None = None) -> None:
        request = io.BytesIO()
        pickler = _RequestPickler(request)
        pickler.dump(partial(_run_with_settings, work, CallerSettings()))
        self._definitions = list(pickler.definitions)
        pickler.dump(self._definitions)
        worker = worker or _acquire_worker()
        context = pickle.dumps((str(Path.cwd()), sys.path, sys.argv, worker.build_environment()))
        self._reply: Future[bytes] = Future()
        self._cancel = weakref.finalize(self, worker.cancel_request, self._reply)
        arguments = (context + request.getvalue(), self._reply)
        threading.Thread(target=worker.send_request, args=arguments, daemon=True).start()

    def done(self) -> bool:
        """Return whether `result` would return, or raise, without waiting."""
        return self._reply.done()

    def result(self) -> T:
        """Wait for the job, and return its value or raise its exception.

        Raises `WorkerDiedError` if its process died, and `CancelledError` after `cancel`.
        """
        if self._reply.cancelled():
            raise CancelledError("The job was cancelled, so it has no result.")
        while not self._reply.done():
            with suppress(TimeoutError):
                self._reply.result(timeout=RESULT_POLL_SECONDS)
        reply = io.BytesIO(self._reply.result())
        traceback_text = pickle.load(reply)
        unpickler = _ReplyUnpickler(reply, self._definitions)
        if traceback_text is None:
            return cast(T, unpickler.load())
        try:
            error = unpickler.load()
        except Exception:  # An exception whose constructor takes other arguments than it stores.
            error = RuntimeError(traceback_text.splitlines()[-1])
        error.add_note(f"In the background worker:\n{traceback_text}")
        raise error

    def cancel(self) -> None:
        """End the job and every process that it started. A finished job is left as it is."""
        self._cancel()


def _run_with_settings(work: Callable[[], T], settings: CallerSettings) -> T:
    with settings.apply_temporarily():
        return work()


def start_job(work: Callable[[], T]) -> Job[T]:
    """Start `work()` in another process and return at once.

    `work` is pickled before this returns, so later changes to its data do not affect it. It runs under
    the caller's scikit-learn settings and warning filters, and a search in it that uses Ray joins the
    caller's cluster, if there is one.
    """
    return Job(work)
