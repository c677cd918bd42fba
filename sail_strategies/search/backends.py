"""The backend interface and the local backend. A backend only runs fits, so it does not affect results."""

import math
import multiprocessing
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from .evaluator import Evaluator, FitTask, FoldResult

TaskResults = dict[FitTask, FoldResult]
FAST_FIT_SECONDS = 0.5  # A few fits of less than this take less time than starting worker processes.


@dataclass
class Deadline:
    """The end of a time budget, on the `time.monotonic` clock. It applies only after a fit has succeeded."""

    expiry_time: float = math.inf
    has_result: bool = False

    def record_result(self, result: FoldResult) -> None:
        if not result.error:
            self.has_result = True

    def remove_limit(self) -> None:
        self.expiry_time = math.inf

    def get_remaining_seconds(self) -> float:
        return self.expiry_time - time.monotonic() if self.has_result else math.inf

    def is_expired(self) -> bool:
        return self.get_remaining_seconds() <= 0


class Workers(Protocol):
    """Runs the fits of one search."""

    def get_concurrency(self) -> int:
        """Return the number of fits that run at the same time."""

    def run_tasks(self, tasks: Sequence[FitTask], deadline: Deadline) -> TaskResults:
        """Return the results of the `tasks` that finish before `deadline`."""


class Backend(Protocol):
    """A factory of `Workers`."""

    def open(self, evaluator: Evaluator) -> AbstractContextManager[Workers]:
        """Provide workers that run `evaluator`, for the duration of one search."""


BackendSpec = str | Mapping[str, Any] | Backend


@dataclass
class LocalBackend:
    """Runs fits in this process, or in `n_jobs` joblib workers."""

    n_jobs: int | None = None
    pre_dispatch: int | str = "2*n_jobs"

    @contextmanager
    def open(self, evaluator: Evaluator) -> Iterator[Workers]:
        with Parallel(n_jobs=self.n_jobs, pre_dispatch=self.pre_dispatch) as parallel:
            yield LocalWorkers(evaluator, parallel)


@dataclass
class LocalWorkers:
    """Runs `evaluator` with the joblib pool `parallel`."""

    evaluator: Evaluator
    parallel: Parallel

    def get_concurrency(self) -> int:
        return int(effective_n_jobs(self.parallel.n_jobs))

    def run_tasks(self, tasks: Sequence[FitTask], deadline: Deadline) -> TaskResults:
        if self.get_concurrency() == 1:
            return self._run_sequentially(tasks, deadline)
        calls = (delayed(_evaluate_task)(self.evaluator, task) for task in tasks)
        if deadline.expiry_time == math.inf:
            return dict(self.parallel(calls))
        return self._run_with_timeout(calls, deadline)

    def _run_sequentially(self, tasks: Sequence[FitTask], deadline: Deadline) -> TaskResults:
        results: TaskResults = {}
        for task in tasks:
            if deadline.is_expired():
                break
            results[task] = self.evaluator(task)
            deadline.record_result(results[task])
        return results

    def _run_with_timeout(self, calls: Iterator[Any], deadline: Deadline) -> TaskResults:
        """Run `calls` in parallel, and terminate the workers when `deadline` expires."""
        # joblib terminates its workers on a timeout, so later batches must not use the open pool.
        self.parallel = Parallel(self.parallel.n_jobs, pre_dispatch=self.parallel.pre_dispatch)
        timed_parallel = Parallel(
            self.parallel.n_jobs,
            pre_dispatch=self.parallel.pre_dispatch,
            batch_size=1,
            return_as="generator_unordered",
            timeout=deadline.get_remaining_seconds(),
        )
        results: TaskResults = {}
        try:
            for task, result in timed_parallel(calls):
                results[task] = result
                deadline.record_result(result)
                timed_parallel.timeout = deadline.get_remaining_seconds()
        except multiprocessing.TimeoutError:
            if results and all(result.fit_time < FAST_FIT_SECONDS for result in results.values()):
                self.parallel = Parallel(1)  # Only the remaining folds of the best candidate are left to run.
        return results


def _evaluate_task(evaluator: Evaluator, task: FitTask) -> tuple[FitTask, FoldResult]:
    return task, evaluator(task)
