"""Consumes all partitions of some topics, as one sequence in the order of the messages' timestamps."""

import heapq
import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

from ..errors import InputError
from .client import KafkaCluster

DEFAULT_PROPERTIES = {
    "group.id": "sail-strategies",  # The client requires one. No group is joined, and nothing is committed.
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 20,
}
REQUIRED_PROPERTIES = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",  # After an expired offset, the retained messages are not skipped.
}
PERMANENT_ERROR_CODES = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._BAD_COMPRESSION)


class Message(NamedTuple):
    """One message. Messages sort by time, and at equal times those of the first topic come first.

    Attributes
    ----------
    timestamp : int
        The latest timestamp in its partition up to this message, so that it never decreases.
    topic_index, partition_index : int
        Indices into the consumer's topics, and into its `partition_names`.
    """

    timestamp: int
    topic_index: int
    offset: int
    partition_index: int
    value: bytes


@dataclass
class PartitionState:
    """A partition's progress, and its messages that have been received but not yet taken."""

    topic: str
    number: int
    index: int
    topic_index: int
    last_offset: int | None
    last_timestamp: int = -1
    is_at_end: bool = False
    is_assigned: bool = False
    messages: deque[Message] = field(default_factory=deque)


class MergingConsumer:
    """Merges partitions by time, so that a backlog of rows and labels is read in the order it was written.

    A message is released only when each other partition has a later message, or has been read to its end.

    Parameters
    ----------
    cluster : KafkaCluster
        The cluster.
    topics : sequence of str
        The topics to read.
    last_offsets : mapping
        The last offset that has been processed, by partition name. Other partitions are read from the start.

    Attributes
    ----------
    partition_names : list of str
        "TOPIC/NUMBER" for each partition.
    """

    def __init__(
        self, cluster: KafkaCluster, topics: Sequence[str], last_offsets: Mapping[str, float]
    ) -> None:
        self.partition_names: list[str] = []
        self._cluster = cluster
        self._config = cluster.config
        self._topics = topics
        self._last_offsets = last_offsets
        self._partitions: dict[tuple[str | None, int | None], PartitionState] = {}
        self._refresh_time = time.monotonic() + self._config.partition_refresh_seconds
        self._consumer = cluster.create_client(Consumer, DEFAULT_PROPERTIES, REQUIRED_PROPERTIES)
        try:
            for topic in topics:
                self._add_partitions(topic, cluster.wait_for_partitions(self._consumer, topic))
            self._check_last_offsets()
        except BaseException:
            self.close()
            raise

    @property
    def is_at_end(self) -> bool:
        """Whether every message that the brokers had has been taken."""
        return all(partition.is_at_end and not partition.messages for partition in self._partitions.values())

    def take_messages(self, max_count: int) -> list[Message]:
        """Return up to `max_count` messages. If none is ready, wait for at most one poll interval."""
        if time.monotonic() >= self._refresh_time:
            self._refresh_partitions()
        messages = self._release_messages(max_count)
        if len(messages) < max_count:
            self._receive_messages(0 if messages else self._config.poll_seconds)
            messages += self._release_messages(max_count - len(messages))
        return messages

    def close(self) -> None:
        self._consumer.close()

    def _add_partitions(self, topic: str, numbers: list[int]) -> None:
        for number in numbers:
            if (topic, number) not in self._partitions:
                name = f"{topic}/{number}"
                last_offset = int(self._last_offsets[name]) if name in self._last_offsets else None
                self._partitions[topic, number] = PartitionState(
                    topic, number, len(self.partition_names), self._topics.index(topic), last_offset
                )
                self.partition_names.append(name)

    def _refresh_partitions(self) -> None:
        for topic in self._topics:
            with suppress(KafkaException, InputError):  # The cluster is unreachable, and is waited for.
                self._add_partitions(topic, self._cluster.list_partitions(self._consumer, topic))
        self._refresh_time = time.monotonic() + self._config.partition_refresh_seconds

    def _check_last_offsets(self) -> None:
        """Refuse a partition that ends before the checkpoint, whose messages would be skipped as seen."""
        for partition in self._partitions.values():
            if partition.last_offset is None:
                continue
            with suppress(KafkaException):  # The partition's broker is unreachable, and is waited for.
                offsets = self._consumer.get_watermark_offsets(
                    TopicPartition(partition.topic, partition.number),
                    timeout=self._config.connect_timeout_seconds,
                )
                if offsets and offsets[1] <= partition.last_offset:
                    name = self.partition_names[partition.index]
                    raise InputError(
                        f"Cannot resume: the run has read {name} up to offset "
                        f"{partition.last_offset}, but the partition ends before offset {offsets[1]}. "
                        "The topic has been recreated or truncated."
                    )

    def _release_messages(self, max_count: int) -> list[Message]:
        partitions = list(self._partitions.values())
        if not all(partition.messages or partition.is_at_end for partition in partitions):
            return []
        first_messages = [partition.messages[0] for partition in partitions if partition.messages]
        heapq.heapify(first_messages)
        released: list[Message] = []
        while first_messages and len(released) < max_count:
            partition = partitions[first_messages[0].partition_index]
            released.append(partition.messages.popleft())
            if partition.messages:
                heapq.heapreplace(first_messages, partition.messages[0])
            elif partition.is_at_end:
                heapq.heappop(first_messages)
            else:
                break
        return released

    def _receive_messages(self, timeout_seconds: float) -> None:
        self._update_assignment()
        # `consume` waits until it has all the messages that it asks for, and `poll` only for the first.
        first_message = self._consumer.poll(timeout_seconds)
        if first_message is None:
            return
        for message in [first_message, *self._consumer.consume(self._config.max_block_messages, 0)]:
            partition = self._partitions.get((message.topic(), message.partition()))
            error = message.error()
            if error is not None:
                self._handle_error(error, partition)
            elif partition:
                offset = message.offset() or 0
                value = message.value()
                partition.is_at_end = False
                partition.last_offset = offset
                partition.last_timestamp = max(partition.last_timestamp, message.timestamp()[1])
                if value:  # A tombstone is not a row.
                    partition.messages.append(
                        Message(
                            partition.last_timestamp, partition.topic_index, offset, partition.index, value
                        )
                    )
                self._cluster.record_success()

    def _handle_error(self, error: KafkaError, partition: PartitionState | None) -> None:
        """Raise a permanent `error`. The client retries after any other."""
        if error.code() == KafkaError._PARTITION_EOF and partition:
            partition.is_at_end = True
        elif error.fatal() or error.code() in PERMANENT_ERROR_CODES:
            raise InputError(f"Kafka cannot be read: {self._cluster.describe_error(error)}.")

    def _update_assignment(self) -> None:
        """Stop fetching the partitions that are far ahead of the others, and start fetching the rest."""
        max_length = math.ceil(self._config.max_buffered_messages / len(self._partitions))
        for partition in self._partitions.values():
            offset = OFFSET_BEGINNING if partition.last_offset is None else partition.last_offset + 1
            if partition.is_assigned and len(partition.messages) > max_length:
                self._consumer.incremental_unassign([TopicPartition(partition.topic, partition.number)])
                partition.is_assigned = False
                partition.is_at_end = False
            elif not partition.is_assigned and len(partition.messages) <= max_length // 2:
                self._consumer.incremental_assign([TopicPartition(partition.topic, partition.number, offset)])
                partition.is_assigned = True
