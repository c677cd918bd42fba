"""Reaches a model's `ActorPool` through the same Ray driver that searches use."""

import os
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..search.jobs import WorkerDiedError, get_ray_cluster
from ..search.ray.driver import ChildDriver, Driver, find_driver
from .datasets import is_ray_dataset
from .pool import ActorPool, ClusterUnavailableError, call_pool, close_pool, discard_pool


class PoolConnection:
    """A proxy of the pool of `partition_count` actors at `address`. It connects at the first call."""

    def __init__(self, address: str | None, partition_count: int) -> None:
        self._address = address
        self._partition_count = partition_count
        self._driver: Driver | None = None
        self._pool_id = ""
        self._program_cluster: str | None = None
        self._finalizer: weakref.finalize | None = None

    @property
    def is_open(self) -> bool:
        """Whether there is a driver, and Ctrl-C has not ended it."""
        if isinstance(self._driver, ChildDriver):
            return self._driver.worker.is_alive()
        return self._driver is not None

    def call_pool(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Return `method(pool, *arguments)`, computed in the Ray driver."""
        try:
            driver = self._connect()
        except (ConnectionError, WorkerDiedError) as error:
            raise ClusterUnavailableError(str(error)) from error
        try:
            return driver(partial(call_pool, self._pool_id, self._partition_count, method, *arguments))
        except WorkerDiedError as error:
            raise ClusterUnavailableError(
                f"The connection to Ray was lost, and the call was not applied. {error}"
            ) from error

    @contextmanager
    def load_shards(
        self, build_shards: Callable[..., dict[int, Any]], *arguments: Any
    ) -> Iterator[list[int]]:
        """Keep the result of `build_shards(*arguments)` in the cluster, and yield the shards' numbers."""
        try:
            yield self.call_pool(ActorPool.load_shards, build_shards, *arguments)
        finally:
            if self.is_open:
                self.call_pool(ActorPool.release_shards)

    def resolve_source(self, source: Any) -> Any:
        """Return a dataset, URI or absolute path that the cluster can read, or raise."""
        if not is_ray_dataset(source):
            path = os.fspath(source)
            return path if "://" in path else Path(path).resolve(strict=True)
        if isinstance(self._connect(), ChildDriver):
            raise ValueError(
                "A Ray dataset must be on the cluster of the partitions. Call ray.init, and leave out "
                f"address; got address={self._address!r}."
            )
        return source

    def close(self) -> None:
        """Release the actors. A later call gets others."""
        if self._finalizer and self._driver:
            self._finalizer.detach()
            _close_remote_pool(self._driver, self._pool_id)
        self._driver = None

    def abandon_actors(self) -> None:
        """Close, and reuse no actor. Ray never restarts those of a driver whose own node is lost."""
        if isinstance(self._driver, ChildDriver):
            self._driver.terminate_process()
        elif self._driver:
            self._driver(partial(discard_pool, self._pool_id))
        self.close()

    def _connect(self) -> Driver:
        """Return the driver. It is found again after Ctrl-C has ended it, or after a `ray.init`."""
        program_cluster, _ = get_ray_cluster()
        if self._driver is None or not self.is_open or program_cluster != self._program_cluster:
            self.close()
            self._driver = find_driver(self._address)
            self._program_cluster = program_cluster
            self._pool_id = uuid.uuid4().hex
            self._finalizer = weakref.finalize(self, _close_in_background, self._driver, self._pool_id)
            self._finalizer.atexit = False  # The actors end with their driver.
        return self._driver


def _close_remote_pool(driver: Driver, pool_id: str) -> None:
    if isinstance(driver, ChildDriver) and not driver.worker.is_alive():
        return
    with suppress(WorkerDiedError):
        driver(partial(close_pool, pool_id))


def _close_in_background(driver: Driver, pool_id: str) -> None:
    """The garbage collector may run while this thread holds the driver's lock, so another thread closes."""
    threading.Thread(target=_close_remote_pool, args=(driver, pool_id), daemon=True).start()
