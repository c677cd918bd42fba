"""The Ray backend, in which each fit is a Ray task."""

import math
import os
import sys
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from numbers import Integral, Real
from typing import Any

from sklearn.utils import check_scalar
from threadpoolctl import threadpool_limits

from ..backends import Deadline, TaskResults
from ..evaluator import Evaluator, FitTask, FoldResult
from ..jobs import CallerSettings, WorkerDiedError
from .driver import Driver, find_driver

RESULT_POLL_SECONDS = 0.1  # Bounds the delay with which the deadline is noticed.
CAPACITY_POLL_SECONDS = 1  # Nodes can join and leave during a search.
MAX_AUTOSCALER_POLL_SECONDS = 10


@dataclass(frozen=True)
class RayBackend:
    """Runs a search's fits as Ray tasks. Pass it to any search as `backend`.

    Parameters
    ----------
    address : "host:port", "auto" or None
        The cluster's head node. None uses a running Ray, or else starts one on this machine.
    cpus_per_trial, gpus_per_trial : float
        What each fit reserves. Its BLAS and OpenMP threads are limited to its CPUs.
    max_concurrent : int or None
        Fits at a time. None is as many as the cluster holds; more than that makes an autoscaler grow it.
    max_retries : int
        How often a fit is retried after losing its worker, before it counts as failed.
    node_timeout : float
        Seconds to wait while no node is large enough for a fit.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from sail_strategies.search import GridSearchCV
    >>> search = GridSearchCV(SVC(), {"C": [1, 10]}, backend=RayBackend("auto", cpus_per_trial=2))
    """

    address: str | None = None
    _: KW_ONLY
    cpus_per_trial: float = 1
    gpus_per_trial: float = 0
    max_concurrent: int | None = None
    max_retries: int = 3
    node_timeout: float = 5

    def __post_init__(self) -> None:
        if self.address is not None:
            check_scalar(self.address, "address", str)
        check_scalar(self.cpus_per_trial, "cpus_per_trial", Real, min_val=0, include_boundaries="neither")
        check_scalar(self.gpus_per_trial, "gpus_per_trial", Real, min_val=0)
        if self.max_concurrent is not None:
            check_scalar(self.max_concurrent, "max_concurrent", Integral, min_val=1)
        check_scalar(self.max_retries, "max_retries", Integral, min_val=0)
        check_scalar(self.node_timeout, "node_timeout", Real, min_val=0)

    @contextmanager
    def open(self, evaluator: Evaluator) -> Iterator["RayWorkers"]:
        """Keep a search's data in the cluster's object store. Searches call this once per `fit`.

        Parameters
        ----------
        evaluator : Evaluator
            The estimator, the data and the folds.

        Yields
        ------
        RayWorkers
            Runs the search's fits.
        """
        workers = RayWorkers(find_driver(self.address), uuid.uuid4().hex)
        workers.driver(partial(_register_search, workers.search_id, self, evaluator))
        try:
            yield workers
        finally:
            with suppress(WorkerDiedError):  # The data was released when the driver exited.
                workers.driver(partial(_unregister_search, workers.search_id))


@dataclass(frozen=True)
class RayWorkers:
    """A proxy of the `Dispatcher` of one search, which may be in another process."""

    driver: Driver
    search_id: str

    def call_in_driver(self, function: Any, *arguments: Any) -> Any:
        """Return `function(dispatcher, *arguments)`, computed in the driver."""
        return self.driver(partial(_call_with_dispatcher, self.search_id, function, *arguments))

    def get_concurrency(self) -> int:
        return int(self.call_in_driver(Dispatcher.get_concurrency))

    def run_tasks(self, tasks: Sequence[FitTask], deadline: Deadline) -> TaskResults:
        return dict(self.call_in_driver(Dispatcher.run_tasks, tasks, deadline))


@dataclass(frozen=True)
class Dispatcher:
    """Submits the fits of one search as Ray tasks."""

    backend: RayBackend
    data_ref: Any  # The object store's reference to the `Evaluator` and the `CallerSettings`.
    import_paths: list[str]
    raise_errors: bool

    def get_concurrency(self) -> int:
        """Return the number of concurrent fits, after waiting up to `node_timeout` for a node to hold one."""
        import ray

        backend = self.backend
        start_time = time.monotonic()
        required = {"CPU": backend.cpus_per_trial, "GPU": backend.gpus_per_trial}
        while True:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            available = [{name: node.get(name, 0) for name in required} for node in nodes]
            capacity = sum(_count_fits_on_node(resources, required) for resources in available)
            if capacity:
                return backend.max_concurrent or capacity
            if time.monotonic() - start_time >= backend.node_timeout:
                raise RuntimeError(
                    f"A fit needs {required}, but the Ray cluster's nodes have {available}. Lower "
                    "cpus_per_trial or gpus_per_trial, or raise node_timeout to wait for an autoscaler."
                )
            # An autoscaler adds nodes only for pending tasks.
            placeholder_ref = self._configure_remote(_do_nothing).remote()
            ray.wait([placeholder_ref], timeout=min(backend.node_timeout, MAX_AUTOSCALER_POLL_SECONDS))
            _cancel_unfinished([placeholder_ref])

    def run_tasks(self, tasks: Sequence[FitTask], deadline: Deadline) -> TaskResults:
        """Return the results of the `tasks` that finish before `deadline`, and cancel the others."""
        import ray

        remote_fit = self._configure_remote(_run_fit_task)
        pending = deque(tasks)
        running: dict[Any, FitTask] = {}  # By object reference.
        results: TaskResults = {}
        concurrency = 0
        next_capacity_check = -math.inf
        try:
            while (pending or running) and not deadline.is_expired():
                if time.monotonic() > next_capacity_check:
                    concurrency = self.get_concurrency()
                    next_capacity_check = time.monotonic() + CAPACITY_POLL_SECONDS
                while pending and len(running) < concurrency:
                    task = pending.popleft()
                    running[remote_fit.remote(self, task)] = task
                finished_refs, _ = ray.wait(list(running), timeout=RESULT_POLL_SECONDS)
                for result_ref in finished_refs:
                    result = self._fetch_result(result_ref)
                    results[running.pop(result_ref)] = result
                    deadline.record_result(result)
        finally:
            _cancel_unfinished(list(running))
        return results

    def _configure_remote(self, function: Any) -> Any:
        """Return `function` as a Ray remote function with the resources of one fit."""
        return _get_remote_function(function).options(
            num_cpus=self.backend.cpus_per_trial,
            num_gpus=self.backend.gpus_per_trial,
            max_retries=self.backend.max_retries,
            scheduling_strategy="DEFAULT",  # Not in the placement group of the Tune trial that submits it.
        )

    def _fetch_result(self, result_ref: Any) -> FoldResult:
        """Return the result of a finished task. A lost worker is a failed fit, unless `raise_errors`."""
        import ray

        try:
            return ray.get(result_ref)
        except ray.exceptions.RayTaskError as error:
            error.cause.add_note(f"On a Ray worker:\n{error}")
            raise error.cause from None
        except ray.exceptions.RayError as error:
            message = (
                f"The Ray worker died on each of {self.backend.max_retries + 1} attempts at this fit. "
                f"It may have crashed, or been killed for lack of memory ({type(error).__name__})."
            )
            if self.raise_errors:
                raise RuntimeError(message) from error
            return FoldResult(error=message)


def _count_fits_on_node(resources: dict[str, float], required: dict[str, float]) -> int:
    return min(int(resources[name] / amount) for name, amount in required.items() if amount)


_dispatchers: dict[str, Dispatcher] = {}  # In the driver, by the id of each running search.


def _register_search(search_id: str, backend: RayBackend, evaluator: Evaluator) -> None:
    """Put `evaluator` in the object store, and create the dispatcher of `search_id`."""
    import ray

    import_paths = [os.path.abspath(path) for path in sys.path]  # noqa: PTH100
    data_ref = ray.put((evaluator, CallerSettings()))
    _dispatchers[search_id] = Dispatcher(
        backend, data_ref, import_paths, raise_errors=evaluator.error_score == "raise"
    )


def _call_with_dispatcher(search_id: str, function: Any, *arguments: Any) -> Any:
    return function(_dispatchers[search_id], *arguments)


def _unregister_search(search_id: str) -> None:
    del _dispatchers[search_id]


@cache
def _get_remote_function(function: Any) -> Any:
    import ray

    return ray.remote(function)


def _cancel_unfinished(task_refs: list[Any]) -> None:
    """Cancel the unfinished tasks of `task_refs`. Cancelling a finished task can crash Ray's driver."""
    import ray

    if not task_refs:
        return
    _, unfinished_refs = ray.wait(task_refs, num_returns=len(task_refs), timeout=0)
    for task_ref in unfinished_refs:
        ray.cancel(task_ref, force=True)


def _do_nothing() -> None:
    pass


def _run_fit_task(dispatcher: Dispatcher, task: FitTask) -> FoldResult:
    """Run `task` in a Ray worker, with the caller's import paths and settings."""
    import ray

    sys.path.extend(path for path in dispatcher.import_paths if path not in sys.path)
    evaluator, settings = ray.get(dispatcher.data_ref)
    with settings.apply_temporarily(), threadpool_limits(math.ceil(dispatcher.backend.cpus_per_trial)):
        return evaluator(task)
