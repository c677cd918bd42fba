"""librdkafka's mock cluster, which speaks the real protocol on loopback, in a process of its own."""

import json
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from forks import Fork

PARTITION_COUNT = 4
"""Of each topic, which the mock cluster creates on first use."""


def run_brokers():
    owner = Producer({"test.mock.num.brokers": 2, "log_level": 0})
    brokers = owner.list_topics(timeout=30).brokers.values()
    print(",".join(f"{broker.host}:{broker.port}" for broker in brokers), flush=True)
    sys.stdin.read()


class MockCluster:
    def __init__(self):
        self.fork = Fork(run_brokers)
        self.brokers = self.fork.stdout.readline().strip()
        self._producer = Producer({"bootstrap.servers": self.brokers, "log_level": 0})

    def get_url(self, topic):
        return f"kafka://{self.brokers}/{topic}"

    def write_messages(self, topic, messages, timestamps):
        """Spread `messages`, which are dicts or bytes, over the partitions. `timestamps` are positive."""
        for index, (message, timestamp) in enumerate(zip(messages, timestamps, strict=True)):
            value = json.dumps(message) if isinstance(message, dict) else message
            self._producer.produce(topic, value, partition=index % PARTITION_COUNT, timestamp=timestamp)
        assert not self._producer.flush(60)

    def read_messages(self, topic):
        """Return the key and the JSON object of every message."""
        properties = {"group.id": "test", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer({"bootstrap.servers": self.brokers, "fetch.wait.max.ms": 10, **properties})
        consumer.assign(
            [TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(PARTITION_COUNT)]
        )
        messages = []
        ended_count = 0
        while ended_count < PARTITION_COUNT:
            message = consumer.poll(60)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                ended_count += 1
            else:
                messages.append((message.key().decode(), json.loads(message.value())))
        consumer.close()
        return messages

    def close(self):
        self._producer = None
        self.fork.close()
