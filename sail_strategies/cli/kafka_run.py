"""Connects `run` to Kafka. The run is that of any queue, with the offsets as its positions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from ..evaluation import Step
from ..events import replace_non_finite
from ..reporting.monitor import import_optional_module
from .output import print_notes
from .run_config import RunConfig

if TYPE_CHECKING:
    from ..io.kafka.producer import TopicWriter
    from ..io.sources import MessageSource

URL_PREFIX = "kafka://"
KAFKA_OPTIONS = ("label_topic", "output_topic", "kafka_config", "stop_at_end")
OFFSET_COLUMN = "kafka_offset"
PARTITION_COLUMN = "kafka_partition"
"""These two come from the broker. They replace any keys of the same names in a message."""


class PredictionPublisher:
    """A `StepWriter` that sends one JSON message for each row, whose key is the row's id.

    Parameters
    ----------
    writer : TopicWriter
        The output topic.
    has_ids : bool
        Whether the second column is the id. Otherwise the key is the row's partition and offset.
    """

    def __init__(self, writer: "TopicWriter", has_ids: bool) -> None:
        self._writer = writer
        self._has_ids = has_ids

    def write(self, columns: Mapping[Any, Any]) -> None:
        cells = {str(name): _convert_to_json_values(column) for name, column in columns.items()}
        keys = list(cells.values())[1]
        if not self._has_ids:
            keys = list(map("{}/{}".format, cells[PARTITION_COLUMN], cells[OFFSET_COLUMN]))
        rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
        self._writer.write_messages(zip(keys, rows, strict=True))

    def flush(self) -> None:
        self._writer.flush_messages()


class KafkaConnection:
    """The input and the optional output of one run.

    Parameters
    ----------
    config : RunConfig
        As `configure_kafka_run` returns it.
    last_offsets : mapping
        The positions of the checkpoint that the run continues from.
    stack : ExitStack
        Closes the consumer.

    Attributes
    ----------
    source : MessageSource
        The messages of the row topic and the label topic.
    publisher : PredictionPublisher or None
        For the output topic.
    """

    def __init__(self, config: RunConfig, last_offsets: Mapping[str, float], stack: ExitStack) -> None:
        from ..io.kafka.client import KafkaCluster, KafkaConfig, parse_url, read_properties
        from ..io.kafka.consumer import MergingConsumer
        from ..io.kafka.producer import TopicWriter
        from ..io.kafka.source import KafkaSource

        brokers, topic = parse_url(config.paths[0])
        if config.output_topic and config.output_topic in (topic, config.label_topic):
            raise click.UsageError(f"--output-topic {config.output_topic} is also an input of the run.")
        properties = read_properties(Path(config.kafka_config)) if config.kafka_config else {}
        cluster = KafkaCluster(brokers, properties, lambda note: print_notes([note]), KafkaConfig())
        topics = list(dict.fromkeys([topic, config.label_topic or topic]))
        consumer = stack.enter_context(closing(MergingConsumer(cluster, topics, last_offsets)))
        self._idle_callback: Callable[[], None] | None = None
        self.source: MessageSource = KafkaSource(
            config.paths[0], consumer, cluster.config, config.stop_at_end, self._run_idle_callback
        )
        self.publisher: PredictionPublisher | None = None
        if config.output_topic:
            writer = TopicWriter(cluster, config.output_topic)
            self.publisher = PredictionPublisher(writer, has_ids=bool(config.file.id_column))

    def set_idle_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` repeatedly while the topics are silent."""
        self._idle_callback = callback

    def _run_idle_callback(self) -> None:
        if self._idle_callback:
            self._idle_callback()


def reads_kafka(config: RunConfig) -> bool:
    return any(path.startswith(URL_PREFIX) for path in config.paths)


def configure_kafka_run(config: RunConfig) -> RunConfig:
    """Validate the Kafka options of `config`. If it reads Kafka, return it with the position columns set."""
    if not reads_kafka(config):
        for name in KAFKA_OPTIONS:
            if getattr(config, name):
                raise click.UsageError(f"--{name.replace('_', '-')} needs kafka://HOST:PORT/TOPIC as DATA.")
        return config
    import_optional_module("confluent_kafka", "kafka")
    if len(config.paths) > 1:
        raise click.UsageError("A Kafka topic must be the only DATA. Name a second one with --label-topic.")
    if config.file.position_column or config.file.partition_column:
        raise click.UsageError(
            "Kafka provides the positions. Leave out --position-column and --partition-column."
        )
    if config.label_topic and not config.file.id_column:
        raise click.UsageError("--label-topic needs --id-column, the key that joins a label to its row.")
    file_options = replace(config.file, position_column=OFFSET_COLUMN, partition_column=PARTITION_COLUMN)
    return replace(config, file=file_options)


@contextmanager
def connect_to_kafka(config: RunConfig, resumed: SAILAutoPipeline | None) -> Iterator[KafkaConnection | None]:
    """Yield the connection for a run from `resumed`, or None if `config` does not read Kafka."""
    if not reads_kafka(config):
        yield None
        return
    last_offsets = resumed.extras["checkpoint"]["positions"] if resumed else {}
    with ExitStack() as stack:
        yield KafkaConnection(config, last_offsets, stack)


def build_position_columns(step: Step) -> dict[str, list[Any]]:
    """Return the partition and the offset of each row of `step`, which identify it across resumes."""
    positions = step.positions or []
    return {
        PARTITION_COLUMN: [partition for partition, _ in positions],
        OFFSET_COLUMN: [offset for _, offset in positions],
    }


def _convert_to_json_values(column: Any) -> list[Any]:
    """Return the cells of `column`, with ISO 8601 for a time and None for a non-finite number."""
    values = np.asarray(column)
    if values.dtype.kind == "M":
        return [None if pd.isna(time) else time.isoformat() for time in pd.DatetimeIndex(values)]
    return replace_non_finite(values.tolist())
