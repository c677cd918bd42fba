"""Writes JSON messages to a topic, and waits for their delivery."""

import json
from collections.abc import Iterable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from .client import KafkaCluster

DEFAULT_PROPERTIES = {
    "enable.idempotence": True,  # The client's own retries neither repeat nor reorder messages.
    "message.timeout.ms": 0,  # An unreachable broker is waited for.
}
REQUIRED_PROPERTIES = {"delivery.report.only.error": True}


class TopicWriter:
    """Produces to `topic` of `cluster`. After a failed delivery, every method raises `OSError`."""

    def __init__(self, cluster: KafkaCluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._failure: str | None = None
        required_properties = REQUIRED_PROPERTIES | {"on_delivery": self._record_delivery}
        self._producer = cluster.create_client(Producer, DEFAULT_PROPERTIES, required_properties)
        cluster.wait_for_partitions(self._producer, topic)

    def write_messages(self, messages: Iterable[tuple[str, dict[str, Any]]]) -> None:
        """Queue each key and JSON object of `messages`. Wait while the client's queue is full."""
        for key, content in messages:
            value = json.dumps(content, default=str)
            while not self._try_to_produce(key, value):
                self._producer.poll(self._cluster.config.poll_seconds)
        self._producer.poll(0)
        self._raise_failure()

    def flush_messages(self) -> None:
        """Wait until the brokers have acknowledged every message."""
        while self._producer.flush(self._cluster.config.poll_seconds):
            pass
        self._raise_failure()

    def _try_to_produce(self, key: str, value: str) -> bool:
        try:
            self._producer.produce(self._topic, value, key)
        except BufferError:
            return False
        except KafkaException as error:
            self._record_delivery(error.args[0], None)
            self._raise_failure()
        return True

    def _record_delivery(self, error: KafkaError | None, message: object) -> None:
        if error is not None:
            self._failure = self._failure or self._cluster.describe_error(error)

    def _raise_failure(self) -> None:
        if self._failure:
            raise OSError(f"Predictions cannot be written to the topic {self._topic!r}: {self._failure}.")
