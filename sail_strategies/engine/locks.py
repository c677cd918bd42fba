"""A lock that a forked child process can use."""

import itertools
import os
import threading
import weakref

FORK_TIMEOUT_SECONDS = 2.0
"""How long a fork waits for each lock. The holder may itself be waiting for the forking thread."""


class ModelLock:
    """A reentrant lock. A fork waits for it up to `fork_timeout` seconds, so the child gets a whole model.

    Attributes
    ----------
    native : threading.RLock
        The wrapped lock, which is cheaper to enter. Do not store it, since a fork can replace it.
    """

    def __init__(self, fork_timeout: float = FORK_TIMEOUT_SECONDS) -> None:
        self.fork_timeout = fork_timeout
        self.native = threading.RLock()
        _all_locks[next(_lock_numbers)] = self

    def __enter__(self) -> None:
        self.native.acquire()

    def __exit__(self, *exception: object) -> None:
        self.native.release()

    def acquire(self, timeout: float = -1) -> bool:
        """Return whether the lock was acquired within `timeout` seconds. The default waits for ever."""
        return self.native.acquire(True, timeout)

    def release(self) -> None:
        self.native.release()

    def reset(self) -> None:
        """Make the lock free, in a child process in which its holder does not exist."""
        self.native = threading.RLock()


_all_locks: weakref.WeakValueDictionary[int, ModelLock] = weakref.WeakValueDictionary()
"""Oldest first, which is the order in which a thread that needs several acquires them."""
_lock_numbers = itertools.count()
_forking_thread = threading.local()


def _acquire_before_fork() -> None:
    _forking_thread.acquired = [lock for lock in list(_all_locks.values()) if lock.acquire(lock.fork_timeout)]


def _release_after_fork() -> None:
    for lock in _forking_thread.acquired:
        lock.release()


def _reset_in_child() -> None:
    _release_after_fork()
    for lock in _all_locks.values():
        if lock not in _forking_thread.acquired:
            lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_before_fork, after_in_parent=_release_after_fork, after_in_child=_reset_in_child
    )
