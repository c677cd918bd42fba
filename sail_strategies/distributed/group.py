"""Applies a change to all partitions or to none, and restores partitions that are lost."""

import pickle
import shutil
import tempfile
import uuid
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from ..engine.locks import ModelLock
from ..events import logger
from .actor import Call, Reply, Request, encode_request
from .connection import ClusterUnavailableError, PoolConnection
from .partition import Partition, PartitionStatus
from .pool import ActorPool, RestorePoint

Requests = dict[int, Request]
"""The result of `encode_request`, by partition."""


@dataclass(frozen=True)
class RecoveryConfig:
    """When checkpoints are taken, and how often a partition is restored.

    Attributes
    ----------
    max_replay_seconds : float
        The CPU time that one partition may lose. A checkpoint takes about a second, so this bounds its share.
    max_journal_bytes : int
        The size of all partitions' journals together, which the driver holds in memory.
    max_journal_length : int
        The requests in one partition's journal, which is copied as it grows.
    max_restore_count : int
        Restores within one call. More mean that the call itself kills the actor.
    """

    max_replay_seconds: float = 60.0
    max_journal_bytes: int = 256 * 2**20
    max_journal_length: int = 10_000
    max_restore_count: int = 3


class PartitionGroup:
    """The driver's record of the partitions, from which any of them can be rebuilt.

    A change counts once every partition has applied it and it is in the journals. Checkpoints are files in
    a temporary directory of this machine, so no other node holds anything that cannot be replaced.

    Attributes
    ----------
    lock : ModelLock
        Held during each call of the actors.
    statuses : list of PartitionStatus
        Each partition after the last change.
    change_count : int
        Rises with each change.
    cpu_seconds : float
        The CPU time that the actors have spent on requests.
    """

    def __init__(self, partition_count: int, address: str | None, config: RecoveryConfig) -> None:
        self.connection = PoolConnection(address, partition_count)
        self.lock = ModelLock()
        self.statuses = [PartitionStatus()] * partition_count
        self.change_count = 0
        self.cpu_seconds = 0.0
        self._config = config
        self._directory = tempfile.TemporaryDirectory(prefix="sail-partitions-")
        self._restore_points = [RestorePoint()] * partition_count
        self._replay_seconds = [0.0] * partition_count
        self._journal_bytes = 0
        self._loaded_partitions: set[int] = set()
        """Those whose actor has been given its state."""
        self._received_payloads: dict[int, bytes] = {}
        """The last payload that each actor has received since it was restored."""

    @property
    def partitions(self) -> range:
        return range(len(self.statuses))

    @property
    def fitted_partitions(self) -> list[int]:
        return [partition for partition in self.partitions if self.statuses[partition].is_fitted]

    @property
    def largest_partition(self) -> int:
        """The fitted partition with the most labelled rows."""
        return max(self.fitted_partitions, key=lambda partition: self.statuses[partition].rows_seen)

    def run_queries(self, requests: Requests, reads_shards: bool = False) -> dict[int, Reply]:
        """Run `requests` that change nothing. An error is returned in its reply."""
        return self._run_requests(requests, {}, reads_shards=reads_shards)

    def read_values(self, requests: Requests, reads_shards: bool = False) -> dict[int, Any]:
        """Return the values of `requests` that change nothing, or raise the first error."""
        return unpack_values(self.run_queries(requests, reads_shards))

    def apply_changes(
        self, requests: Requests, reads_shards: bool = False, reports_all_hooks: bool = False
    ) -> dict[int, Reply]:
        """Apply `requests` and return their replies, or raise the first error and leave all as they were.

        A shard is not kept for a replay, so with `reads_shards` a change includes a checkpoint.
        """
        if self._is_checkpoint_due():
            self.take_checkpoints()
        checkpoint_paths = self._make_checkpoint_paths(requests) if reads_shards else {}
        replies = self._run_requests(requests, checkpoint_paths, True, reads_shards, reports_all_hooks)
        unpack_values(replies)
        for partition, reply in replies.items():
            assert reply.status is not None
            point = self._restore_points[partition]
            journal = (*point.journal, requests[partition])
            self._restore_points[partition] = replace(point, journal=journal, version=point.version + 1)
            self._journal_bytes += requests[partition].byte_count
            self.statuses[partition] = reply.status
        self.change_count += 1
        self._adopt_checkpoints(checkpoint_paths)
        return replies

    def take_checkpoints(self) -> list[Path]:
        """Bring all checkpoints up to date, in parallel, and return their paths."""
        changed = [partition for partition in self.partitions if self._restore_points[partition].journal]
        checkpoint_paths = self._make_checkpoint_paths(changed)
        requests = dict.fromkeys(changed, encode_request(Partition.get_status))
        unpack_values(self._run_requests(requests, checkpoint_paths))
        self._adopt_checkpoints(checkpoint_paths)
        self._replay_seconds = [0.0] * len(self.partitions)  # Also of those that have had only queries.
        return [point.checkpoint_path for point in self._restore_points if point.checkpoint_path]

    def load_checkpoints(self, paths: Sequence[Path]) -> None:
        """Start from copies of the model files at `paths`."""
        for partition, copy_path in self._make_checkpoint_paths(self.partitions).items():
            shutil.copyfile(paths[partition], copy_path)
            self._restore_points[partition] = RestorePoint(copy_path)
        statuses = self.read_values(dict.fromkeys(self.partitions, encode_request(Partition.get_status)))
        self.statuses = list(statuses.values())

    def reset_partitions(self, request: Request) -> None:
        """Make each partition a new one that has applied `request`. The actors follow at their next call."""
        self._restore_points = [RestorePoint(journal=(request,))] * len(self.partitions)
        self._journal_bytes = request.byte_count * len(self.partitions)
        self._loaded_partitions.clear()
        self.statuses = [PartitionStatus()] * len(self.partitions)
        self.change_count += 1

    def release_actors(self) -> None:
        """Give up the actors. A later call gets others, and restores the partitions."""
        with self.lock:
            self.connection.close()
            self._loaded_partitions.clear()

    def _run_requests(
        self,
        requests: Requests,
        checkpoint_paths: dict[int, Path],
        is_change: bool = False,
        reads_shards: bool = False,
        reports_all_hooks: bool = False,
    ) -> dict[int, Reply]:
        """Send `requests`. A partition that is lost or out of date is restored, and asked again."""
        replies: dict[int, Reply] = {}
        restore_count = 0
        with self.lock:
            if not self._loaded_partitions.issuperset(requests):
                self._restore_partitions(set(self.partitions) - self._loaded_partitions)
            calls = {
                partition: Call(
                    request,
                    self._restore_points[partition].version,
                    is_change,
                    reports_all_hooks,
                    needs_checkpoint=partition in checkpoint_paths,
                )
                for partition, request in requests.items()
            }
            while calls:
                replies |= self._send_calls(calls, checkpoint_paths, reads_shards)
                calls = {partition: call for partition, call in calls.items() if partition not in replies}
                if calls:
                    if restore_count >= self._config.max_restore_count:
                        self._abandon_call(list(calls))
                    logger.warning("Restoring the partitions %s from their checkpoints.", list(calls))
                    self._restore_partitions(calls)
                    restore_count += 1
        return dict(sorted(replies.items()))

    def _send_calls(
        self, calls: dict[int, Call], checkpoint_paths: dict[int, Path], reads_shards: bool
    ) -> dict[int, Reply]:
        """Return the replies of the partitions that are not lost."""
        sent_calls = dict(calls)
        for partition, call in calls.items():
            payload = call.request.payload
            if payload and payload == self._received_payloads.pop(partition, None):
                sent_calls[partition] = replace(
                    call, request=Request(call.request.header), reuses_payload=True
                )
        results = self.connection.call_pool(ActorPool.run_calls, sent_calls, checkpoint_paths, reads_shards)
        replies = {partition: pickle.loads(result) for partition, result in results.items() if result}
        for partition, reply in replies.items():
            self._replay_seconds[partition] += reply.cpu_seconds
            self.cpu_seconds += reply.cpu_seconds
            payload = calls[partition].request.payload
            if payload:
                self._received_payloads[partition] = payload
        return replies

    def _abandon_call(self, lost_partitions: list[int]) -> NoReturn:
        """Raise. The actors may be dead for good, so the next call connects again and gets new ones."""
        self.connection.abandon_actors()
        self._loaded_partitions.clear()
        raise ClusterUnavailableError(
            f"The actors of the partitions {lost_partitions} were lost in each of "
            f"{self._config.max_restore_count + 1} attempts at this call, which was not applied. The cluster "
            "may be down, or the call may crash them or exhaust their memory."
        )

    def _restore_partitions(self, partitions: Iterable[int]) -> None:
        restore_points = {partition: self._restore_points[partition] for partition in partitions}
        for partition in restore_points:
            self._received_payloads.pop(partition, None)
        self.connection.call_pool(ActorPool.restore_partitions, restore_points)
        self._loaded_partitions.update(restore_points)

    def _is_checkpoint_due(self) -> bool:
        journal_length = max(len(point.journal) for point in self._restore_points)
        config = self._config
        return (
            max(self._replay_seconds) > config.max_replay_seconds
            or self._journal_bytes > config.max_journal_bytes
            or journal_length > config.max_journal_length
        )

    def _make_checkpoint_paths(self, partitions: Iterable[int]) -> dict[int, Path]:
        return {partition: Path(self._directory.name, uuid.uuid4().hex) for partition in partitions}

    def _adopt_checkpoints(self, checkpoint_paths: dict[int, Path]) -> None:
        """Replace the checkpoints and journals of these partitions by the files at `checkpoint_paths`."""
        for partition, path in checkpoint_paths.items():
            previous = self._restore_points[partition]
            self._restore_points[partition] = RestorePoint(path, version=previous.version)
            self._replay_seconds[partition] = 0.0
            self._journal_bytes -= sum(request.byte_count for request in previous.journal)
            if previous.checkpoint_path:
                previous.checkpoint_path.unlink()


def unpack_values(replies: dict[int, Reply]) -> dict[int, Any]:
    """Return the replies' values and repeat their warnings, or raise the first error."""
    for reply in replies.values():
        reply.raise_error()
    distinct_warnings = {str(warning): warning for reply in replies.values() for warning in reply.warnings}
    for warning in distinct_warnings.values():
        warnings.warn(warning, stacklevel=2)
    return {partition: reply.value for partition, reply in replies.items()}
