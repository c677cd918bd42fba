"""Runs independent jobs in threads, and limits native thread pools where their overhead exceeds their use."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from typing import Any, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

MIN_CELLS_FOR_THREADS = 500_000

Item = TypeVar("Item")
Result = TypeVar("Result")
ThreadCounts = list[tuple[Any, int]]
"""Thread pools, each with the number of threads to restore."""

_may_use_all_cores = ContextVar("may_use_all_cores", default=False)
_lock = threading.Lock()
_active_context_count = 0
_original_blas_counts: ThreadCounts = []


@contextmanager
def allow_all_cores() -> Iterator[None]:
    """Let `map_in_threads` start threads. Otherwise it leaves the other cores for serving."""
    token = _may_use_all_cores.set(True)
    try:
        yield
    finally:
        _may_use_all_cores.reset(token)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each of `items`, concurrently within `allow_all_cores`.

    The calls must be independent, and should release the interpreter lock. The calling thread takes part.
    `ThreadPoolExecutor` is not used, since it refuses work once the main thread has ended.
    """
    if len(items) < 2 or not _may_use_all_cores.get():
        return list(map(function, items))
    futures: list[Future[Result]] = [Future() for _ in items]
    remaining_indices = iter(range(len(items)))

    def compute_remaining() -> None:
        for index in remaining_indices:
            try:
                futures[index].set_result(function(items[index]))
            except Exception as error:
                futures[index].set_exception(error)

    threads = [
        threading.Thread(target=copy_context().run, args=(compute_remaining,))
        for _ in range(min(len(items), cpu_count()) - 1)
    ]
    for thread in threads:
        thread.start()
    try:
        compute_remaining()
    finally:
        list(remaining_indices)  # After an interrupt, the other threads start no further call.
        for thread in threads:
            thread.join()
    return [future.result() for future in futures]


def _reset_lock_after_fork() -> None:
    global _lock
    _lock = threading.Lock()  # The thread that held it does not exist in the child process.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock_after_fork)


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> list[Any]:
    """The search takes milliseconds. Only an import can add a pool, so `module_count` is the cache key."""
    return ThreadpoolController().lib_controllers


def _set_single_thread(api: str) -> ThreadCounts:
    """Limit each pool of `api` to one thread, and return the previous counts of those that changed."""
    original_counts = []
    for pool in _find_thread_pools(len(sys.modules)):
        thread_count = pool.num_threads if pool.user_api == api else 1
        if thread_count != 1:
            original_counts.append((pool, thread_count))
    for pool, _ in original_counts:
        pool.set_num_threads(1)
    return original_counts


def _restore_thread_counts(counts: ThreadCounts) -> None:
    for pool, thread_count in counts:
        pool.set_num_threads(thread_count)


@contextmanager
def limit_threads(cell_count: int = 0) -> Iterator[None]:
    """Use one native thread, unless `cell_count` is at least `MIN_CELLS_FOR_THREADS`.

    OpenMP's limit applies to the calling thread. BLAS's limit applies to the whole process, so the last
    thread to exit restores it.
    """
    global _active_context_count, _original_blas_counts
    if cell_count >= MIN_CELLS_FOR_THREADS:
        yield
        return
    original_openmp_counts = _set_single_thread("openmp")
    with _lock:
        _active_context_count += 1
        if _active_context_count == 1:
            _original_blas_counts = _set_single_thread("blas")
    try:
        yield
    finally:
        with _lock:
            _active_context_count -= 1
            _restore_thread_counts(original_openmp_counts)
            if not _active_context_count:
                _restore_thread_counts(_original_blas_counts)
