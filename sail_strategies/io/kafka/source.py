"""Presents Kafka messages, each of which is one JSON object, as the blocks of a `Table`."""

import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.values.column_names import normalize_name
from ..blocks import Block, ReadContext
from ..errors import InputError
from ..formats.json_rows import decode_json_block
from .client import KafkaConfig
from .consumer import MergingConsumer, Message


class KafkaSource:
    """A `MessageSource`. Messages of any topic but the consumer's first only carry an id and a label.

    Parameters
    ----------
    name : str
        What error messages call the input.
    consumer : MergingConsumer
        Provides the messages.
    config : KafkaConfig
        The tuning.
    stops_at_end : bool
        Whether the input ends when every partition has been read to its end.
    on_idle : callable
        Called while there is no message to process.
    """

    def __init__(
        self,
        name: str,
        consumer: MergingConsumer,
        config: KafkaConfig,
        stops_at_end: bool,
        on_idle: Callable[[], None],
    ) -> None:
        self.name = name
        self._consumer = consumer
        self._config = config
        self._stops_at_end = stops_at_end
        self._on_idle = on_idle

    def read_blocks(self, context: ReadContext) -> Generator[Block]:
        """Yield whole batches while there is a backlog, and a short one when the topics fall silent."""
        batch_size = context.batch_size
        max_count = max(self._config.max_block_messages // batch_size, 1) * batch_size
        messages: list[Message] = []
        deadline = 0.0
        while True:
            if not messages:
                deadline = time.monotonic() + self._config.batch_wait_seconds
            messages += self._consumer.take_messages(max_count - len(messages))
            has_ended = self._stops_at_end and self._consumer.is_at_end
            ready_count = len(messages) - len(messages) % batch_size
            if has_ended or (not ready_count and time.monotonic() >= deadline):
                ready_count = len(messages)
            if ready_count:
                yield from self._decode_messages(messages[:ready_count], context)
                messages = messages[ready_count:]
                deadline = time.monotonic() + self._config.batch_wait_seconds
            elif not messages:
                self._on_idle()
            if has_ended:
                return

    def _decode_messages(self, messages: list[Message], context: ReadContext) -> Generator[Block]:
        """Yield one block, or one without the invalid `messages` if `context` has a handler for them."""
        strict_context = replace(context, on_bad_line=None)
        block = None
        with suppress(InputError, UnicodeDecodeError):
            block = _decode_together(messages, strict_context)
        if block is None:
            messages = [message for message in messages if self._validate_message(message, context)]
            block = _decode_together(messages, strict_context)
        if block is not None:
            yield self._add_positions(_drop_inputs_of_labels(block, messages, context), messages, context)

    def _validate_message(self, message: Message, context: ReadContext) -> bool:
        """Return whether `message` is valid. If not, pass it to the handler of bad lines, or raise."""
        try:
            decode_json_block({message.offset: message.value.decode()}, replace(context, on_bad_line=None))
        except (InputError, UnicodeDecodeError) as error:
            partition_name = self._consumer.partition_names[message.partition_index]
            cause = f"in {partition_name} at offset {message.offset}, {error}"
            if context.on_bad_line is None:
                raise InputError(
                    f"{cause} To skip such messages, pass --bad-lines.", message.offset
                ) from None
            context.on_bad_line(message.offset, cause, message.value.decode(errors="backslashreplace"))
            return False
        return True

    def _add_positions(self, block: Block, messages: list[Message], context: ReadContext) -> Block:
        """Add the position columns that `context` names. Errors then cite the partition and offset."""
        partition_names = tuple(self._consumer.partition_names)
        offsets = np.array([message.offset for message in messages])
        partition_indices = np.array([message.partition_index for message in messages])
        positions = {
            str(context.options.position_column): pa.array(offsets).cast(pa.string()),
            str(context.options.partition_column): pa.array(partition_names).take(partition_indices),
        }
        return replace(
            block,
            columns=block.columns | positions,
            line_numbers=offsets,
            file_names=partition_names,
            file_indices=partition_indices,
        )


def _decode_together(messages: list[Message], context: ReadContext) -> Block | None:
    return decode_json_block(dict(enumerate(message.value.decode() for message in messages)), context)


def _drop_inputs_of_labels(block: Block, messages: list[Message], context: ReadContext) -> Block:
    """Keep only the id and the target of the messages of a label topic, whose other keys are not inputs."""
    is_row = np.array([message.topic_index == 0 for message in messages])
    if is_row.all():
        return block
    keys = set(map(normalize_name, block.columns))
    targets = [name for name, _ in context.options.list_targets(lambda name: normalize_name(name) in keys)]
    kept_names = {normalize_name(name or "") for name in (context.options.id_column, *targets)}
    columns = {}
    for name, cells in block.columns.items():
        row_cells = pc.if_else(is_row, cells, None)
        if normalize_name(name) in kept_names:
            columns[name] = cells
        elif row_cells.null_count < len(row_cells):
            columns[name] = row_cells
    return replace(block, columns=columns)
