"""Takes the locks of several targets as one. The fixed order of the targets prevents deadlocks."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

from ..locks import ModelLock

T = TypeVar("T")


class CombinedLock(ModelLock):
    """Holds all of `locks`, or none. Each of them takes care of forks itself."""

    def __init__(self, locks: list[ModelLock]) -> None:
        self._locks = locks

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def acquire(self, timeout: float = -1) -> bool:
        """Return whether every lock was acquired. `timeout` applies to each."""
        acquired_locks = []
        try:
            for lock in self._locks:
                if not lock.acquire(timeout):
                    return False
                acquired_locks.append(lock)
            acquired_locks = []
            return True
        finally:
            for lock in acquired_locks:
                lock.release()

    def release(self) -> None:
        for lock in reversed(self._locks):
            lock.release()


@contextmanager
def enter_contexts(contexts: Iterable[AbstractContextManager[T]]) -> Iterator[list[T]]:
    """Enter `contexts` in order, and yield their values."""
    with ExitStack() as stack:
        yield [stack.enter_context(context) for context in contexts]
