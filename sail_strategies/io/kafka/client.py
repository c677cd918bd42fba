"""The address and the client settings of a Kafka cluster. No message of this module holds a secret."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from ..errors import InputError

Client = TypeVar("Client", Consumer, Producer)

URL_PATTERN = re.compile(r"kafka://(?P<brokers>[^/@?\s]+)/(?P<topic>[\w.-]+)")
SECRET_PROPERTY_PATTERN = re.compile(r"password|secret|passphrase|token|jaas|key\.pem|oauthbearer\.config")
METADATA_TIMEOUT_SECONDS = 1.0
"""Each request for metadata blocks signals for up to this long."""
CONNECTION_ERROR_CODES = (KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN, KafkaError._RESOLVE)
"""The client's own error codes begin with an underscore, and are public."""

logger = logging.getLogger("sail_strategies.kafka")


@dataclass(frozen=True)
class KafkaConfig:
    """The tuning of a Kafka run.

    Attributes
    ----------
    connect_timeout_seconds : float
        How long the first contact with the cluster may take. After it, a broker is waited for indefinitely.
    poll_seconds : float
        The longest wait in one call of the client, during which signals are not handled.
    batch_wait_seconds : float
        How long a message waits for others to fill its batch.
    max_block_messages : int
        The messages that are decoded together, if so many are available.
    max_buffered_messages : int
        The limit on the messages that wait for those of other partitions, for all partitions together.
    partition_refresh_seconds : float
        The interval at which new partitions are looked for.
    """

    connect_timeout_seconds: float = 10.0
    poll_seconds: float = 0.05
    batch_wait_seconds: float = 0.2
    max_block_messages: int = 5000
    max_buffered_messages: int = 200_000
    partition_refresh_seconds: float = 60.0


def parse_url(url: str) -> tuple[str, str]:
    """Return the brokers and the topic of `url`. An invalid one is not quoted, as it may hold a password."""
    match = URL_PATTERN.fullmatch(url)
    if match is None:
        raise ValueError(
            "A Kafka address is kafka://HOST:PORT/TOPIC, with commas between several brokers. "
            "Put credentials and other client settings in the file that --kafka-config names."
        )
    return match["brokers"], match["topic"]


def read_properties(path: Path) -> dict[str, str]:
    """Read the librdkafka properties in the file at `path`, which has one `name=value` on each line."""
    properties = {}
    for line_number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, separator, value = line.partition("=")
        if not separator or not re.fullmatch(r"[a-z0-9_.]+", name.strip()):
            raise ValueError(f"Line {line_number} of {path} is not of the form name=value.")
        properties[name.strip()] = value.strip()
    return properties


class KafkaCluster:
    """Creates the clients of one cluster, and reports their errors.

    Parameters
    ----------
    brokers : str
        The bootstrap servers.
    properties : dict
        The user's librdkafka properties.
    report_note : callable
        Shows a message to the user at once.
    config : KafkaConfig
        The tuning.
    """

    def __init__(
        self,
        brokers: str,
        properties: dict[str, str],
        report_note: Callable[[str], None],
        config: KafkaConfig,
    ) -> None:
        self.config = config
        self._brokers = brokers
        self._properties = properties
        self._report_note = report_note
        self._has_connected = False
        self._is_outage_reported = False
        self._last_error = ""

    def create_client(
        self, client_type: type[Client], defaults: dict[str, Any], required: dict[str, Any]
    ) -> Client:
        """Create a client. The user's properties override `defaults`, and `required` overrides those."""
        # librdkafka's own log would go to standard error without redaction.
        own_properties = {"bootstrap.servers": self._brokers, "error_cb": self._record_error, "logger": self}
        try:
            return client_type(defaults | self._properties | required | own_properties)
        except KafkaException as error:
            raise ValueError(f"Invalid Kafka client settings: {self.describe_error(error.args[0])}") from None

    def wait_for_partitions(self, client: Consumer | Producer, topic: str) -> list[int]:
        """Return the partitions of `topic`, or raise if the cluster does not respond or lacks the topic."""
        deadline = time.monotonic() + self.config.connect_timeout_seconds
        while True:
            try:
                partitions = self.list_partitions(client, topic)
            except KafkaException as error:
                client.poll(0)  # This delivers the cause to `_record_error`.
                if time.monotonic() < deadline:
                    continue
                cause = self._last_error or self.describe_error(error.args[0])
                raise ConnectionError(
                    f"Cannot read the topic {topic!r} from Kafka at {self._brokers} within "
                    f"{self.config.connect_timeout_seconds:g} seconds: {cause}"
                ) from None
            self._has_connected = True
            return partitions

    def list_partitions(self, client: Consumer | Producer, topic: str) -> list[int]:
        """Request the partitions of `topic` once. Raises `KafkaException` if a retry may succeed."""
        metadata = client.list_topics(topic, timeout=METADATA_TIMEOUT_SECONDS).topics[topic]
        if metadata.error is None:
            return sorted(metadata.partitions)
        if metadata.error.code() == KafkaError.LEADER_NOT_AVAILABLE:  # The topic is being created.
            raise KafkaException(metadata.error)
        raise InputError(
            f"Kafka at {self._brokers} refuses the topic {topic!r}: {self.describe_error(metadata.error)}."
        )

    def record_success(self) -> None:
        """Note that a message has been received or delivered, which ends an outage."""
        if self._is_outage_reported:
            self._is_outage_reported = False
            self._report_note(f"Kafka at {self._brokers} is reachable again.")

    def describe_error(self, error: KafkaError) -> str:
        return self._redact_secrets(error.str())

    def log(self, level: int, template: str, *arguments: object) -> None:
        """Take a line of librdkafka's log, as a `logging.Logger` would."""
        logger.debug("%s", self._redact_secrets(template % arguments))

    def _record_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # That one does not give the cause.
            self._last_error = self.describe_error(error)
        is_outage = error.code() == KafkaError._ALL_BROKERS_DOWN or error.code() not in CONNECTION_ERROR_CODES
        if is_outage and self._has_connected and not self._is_outage_reported:
            self._is_outage_reported = True
            self._report_note(f"Waiting for Kafka at {self._brokers}: {self.describe_error(error)}")

    def _redact_secrets(self, text: str) -> str:
        for name, value in self._properties.items():
            if value and SECRET_PROPERTY_PATTERN.search(name):
                text = text.replace(value, "[redacted]")
        return text
