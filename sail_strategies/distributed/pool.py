"""The actors of one model. This code runs in the Ray driver, which may be a child of the user's process."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .actor import Call, PartitionActor, Request

IDLE_SECONDS = 60.0
"""How long the actor of a closed model waits for another model."""


class ClusterUnavailableError(ConnectionError):
    """The actors could not be reached or started, or kept dying. The call was not applied."""


@dataclass(frozen=True)
class RestorePoint:
    """A partition's state at `version`: a checkpoint, if it has one, and the requests since."""

    checkpoint_path: Path | None = None
    journal: tuple[Request, ...] = ()
    version: int = 0


class IdleActors:
    """The actors of closed models. A new actor spends seconds on imports, so the next model reuses these."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._timers: dict[Any, threading.Timer] = {}

    def add_actor(self, actor: Any) -> None:
        """Keep `actor` for `IDLE_SECONDS`. Ray ends an actor when its last handle is dropped."""
        actor.discard_state.remote()
        timer = threading.Timer(IDLE_SECONDS, self._drop_actor, [actor])
        timer.daemon = True
        with self._lock:
            self._timers[actor] = timer
        timer.start()

    def take_actors(self, max_count: int) -> list[Any]:
        """Remove and return up to `max_count` actors, those that were added first."""
        with self._lock:
            actors = list(self._timers)[:max_count]
            for actor in actors:
                self._timers.pop(actor).cancel()
        return actors

    def _drop_actor(self, actor: Any) -> None:
        with self._lock:
            self._timers.pop(actor, None)


class ActorPool:
    """One actor for each partition. Ray places them, and restarts those that die."""

    def __init__(self, partition_count: int) -> None:
        import ray

        # An actor reserves no CPU, so that any cluster, or what is left of one, can hold all partitions.
        actor_class = ray.remote(
            num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy="SPREAD"
        )(PartitionActor)
        self._connection_key = _get_connection_key()
        self._actors = _idle_actors[self._connection_key].take_actors(partition_count)
        self._actors += [actor_class.remote() for _ in range(partition_count - len(self._actors))]
        self._shards: dict[int, Any] = {}
        self._first_shard_number = 0

    def run_calls(
        self, calls: dict[int, Call], checkpoint_paths: dict[int, Path], reads_shards: bool
    ) -> dict[int, bytes | None]:
        """Run `calls` in parallel. Return each pickled reply, or None if that partition must be restored.

        A checkpoint is written to its partition's entry in `checkpoint_paths`. With `reads_shards`, a
        partition's shard is the keyword argument `shard` of its request.
        """
        shards = self._shards if reads_shards else {}
        result_refs = {
            partition: self._actors[partition].run_call.remote(
                call, shards.get(self._first_shard_number + partition)
            )
            for partition, call in calls.items()
        }
        replies: dict[int, bytes | None] = {}
        for partition in calls:
            reply, checkpoint = _fetch_result(result_refs.pop(partition)) or (None, None)
            if checkpoint:
                checkpoint_paths[partition].write_bytes(checkpoint)
            replies[partition] = reply
        return replies

    def restore_partitions(self, restore_points: dict[int, RestorePoint]) -> None:
        """Bring the partitions to their `restore_points`, in parallel."""
        import_paths = [os.path.abspath(path) for path in sys.path]  # noqa: PTH100
        result_refs = []
        for partition, point in restore_points.items():
            checkpoint = point.checkpoint_path.read_bytes() if point.checkpoint_path else None
            # Without retries, since a replay that kills its actor would be repeated for ever.
            restore_state = self._actors[partition].restore_state.options(max_task_retries=0)
            result_refs.append(
                restore_state.remote(checkpoint, list(point.journal), point.version, import_paths)
            )
        for result_ref in result_refs:
            _fetch_result(result_ref)

    def load_shards(self, build_shards: Callable[..., dict[int, Any]], *arguments: Any) -> list[int]:
        """Hold the datasets that `build_shards(*arguments)` returns, and return their numbers."""
        from ray.exceptions import RayTaskError

        try:
            self._shards = build_shards(*arguments)
        except RayTaskError as error:
            raise error.cause from None
        return list(self._shards)

    def select_chunk(self, chunk_index: int) -> None:
        """Give the following calls the shards of this chunk, and not of the first."""
        if not self._shards:  # This pool has replaced the one that read the dataset.
            raise ClusterUnavailableError("The connection to Ray was lost, and with it the sorted dataset.")
        self._first_shard_number = chunk_index * len(self._actors)

    def release_shards(self) -> None:
        self._shards = {}
        self._first_shard_number = 0

    def release_actors(self) -> None:
        """Hand the actors to the next pool, unless the program has left their cluster."""
        if self._connection_key == _get_connection_key():
            for actor in self._actors:
                _idle_actors[self._connection_key].add_actor(actor)


_pools: dict[str, ActorPool] = {}
_idle_actors: defaultdict[tuple[str, str], IdleActors] = defaultdict(IdleActors)


def call_pool(pool_id: str, partition_count: int, method: Callable[..., Any], *arguments: Any) -> Any:
    """Return `method(pool, *arguments)`. The pool is created if this process does not have it."""
    from ray.exceptions import RayError

    if pool_id not in _pools:
        _pools[pool_id] = ActorPool(partition_count)
    try:
        return method(_pools[pool_id], *arguments)
    except RayError as error:  # To unpickle it, the user's process would import Ray, with its stock settings.
        raise ClusterUnavailableError(f"{type(error).__name__}: {error}") from None


def close_pool(pool_id: str) -> None:
    """Release the actors of a pool, if this process has it."""
    import ray

    pool = _pools.pop(pool_id, None)
    if pool and ray.is_initialized():
        pool.release_actors()


def discard_pool(pool_id: str) -> None:
    """Drop a pool, so that Ray ends those of its actors that are still alive."""
    _pools.pop(pool_id, None)


def _get_connection_key() -> tuple[str, str]:
    """Return what identifies one `ray.init`. An actor's handle is valid only within it."""
    import ray

    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _fetch_result(result_ref: Any) -> Any:
    """Return an actor's result, or None if the actor or the result was lost."""
    import ray
    from ray import exceptions

    try:
        return ray.get(result_ref)
    except exceptions.RayTaskError as error:
        raise error.cause from None
    except (exceptions.RayActorError, exceptions.ObjectLostError, exceptions.OutOfMemoryError) as error:
        if isinstance(error, exceptions.ActorDiedError) and error.actor_init_failed:
            raise
        return None
