"""A file, a set of files or a pipe as a stream of batches."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from ..data.schema import TaskName
from ..data.values import Kind
from ..data.values.ambiguity import AmbiguousValueError
from .blocks import Block, ReadContext, align_to_batches, concatenate_blocks
from .decoder import BlockDecoder
from .errors import BadRowsError, EmptyInputError, InputError
from .opening import STANDARD_INPUT
from .options import FileOptions, ReaderConfig
from .ordering import check_pipe_order, sort_if_unordered
from .piece import Piece
from .queues import BadLines, Positions, add_absent_keys
from .sources import MessageSource, Source, is_live, list_paths, read_blocks
from .time_keys import TimeKey

SAMPLE_GROWTH = 4
"""The factor by which the sample grows while a type is ambiguous."""
DEFAULT_CONFIG = ReaderConfig()


class Table:
    """Reads far enough ahead to type the columns and to check their order. It can be iterated once.

    Each batch is a `Piece`, whose X is a frame that is indexed by the id column or by row number from 0.

    Parameters
    ----------
    path : path, sequence of paths or MessageSource
        Files, directories or glob patterns, or "-" for standard input.
    options : FileOptions
        The user's options. Rows are sorted only if they are training data.
    batch_size : int, default=100
        The rows in each batch but the last.
    inputs : mapping, optional
        The columns of a trained model with their kinds. X then has exactly these columns.
    find_task : bool, default=False
        Whether to infer the task from the labels if `options` has none.
    known : mapping, optional
        The kinds with which a resumed run began to read its columns.
    name : str, optional
        What messages call the input.
    logged : bool, default=False
        Whether notes are also logged as warnings.
    new_columns : bool, default=False
        Whether X gains the columns that first appear in later rows.
    reached : mapping, optional
        The last position of each partition that a resumed queue has learned.
    bad_lines : BadLines, optional
        Receives invalid lines, which are then skipped.
    config : ReaderConfig, optional
        The size limits.

    Attributes
    ----------
    notes : list of str
        What was skipped or looks suspect, for the user.
    has_label_messages : bool
        Whether a row may lack its label, which a later message with only the id and the label then brings.
    initial_kinds : dict
        The kind of each column of X before any revision.
    reopen : callable
        Returns a new table of the same input.
    """

    def __init__(
        self,
        path: Source | MessageSource,
        options: FileOptions,
        batch_size: int = 100,
        *,
        inputs: Mapping[str, Kind] | None = None,
        find_task: bool = False,
        known: Mapping[str, Kind] | None = None,
        name: str | None = None,
        logged: bool = False,
        new_columns: bool = False,
        reached: Mapping[str, float] | None = None,
        bad_lines: BadLines | None = None,
        config: ReaderConfig = DEFAULT_CONFIG,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; got {batch_size}.")
        self._paths = [] if isinstance(path, MessageSource) else list_paths(path)
        self.name = name or (path.name if isinstance(path, MessageSource) else _describe_paths(self._paths))
        self.is_live = isinstance(path, MessageSource) or is_live(path)
        self.has_label_messages = bool(options.id_column and (self.is_live or options.position_column))
        self._known_names = list(known or ())
        self.bad_lines = bad_lines
        self.positions: Positions | None = None
        self.notes: list[str] = []
        self.reopen = partial(
            Table, path, options, batch_size,
            inputs=inputs, find_task=find_task, name=name, new_columns=new_columns, config=config,
        )  # fmt: skip
        required_names = [name for name, _ in options.list_targets(lambda name: False)] or list(inputs or ())
        self._context = ReadContext(
            options, config, batch_size, self.is_live, required_names, self.notes, bad_lines
        )
        self._logged_note_count = 0 if logged else None
        self._build_decoder = partial(
            BlockDecoder, model_inputs=inputs, known_kinds=known or {}, accepts_new_columns=new_columns
        )
        self._resources = ExitStack()
        read_source = (
            path.read_blocks if isinstance(path, MessageSource) else partial(read_blocks, self._paths)
        )
        blocks = self._resources.enter_context(closing(read_source(self._context)))
        with self._add_name_to_errors():
            sample, self._decoder = self._read_sample(blocks, find_task)
            roles = self._decoder.roles
            self.notes += roles.notes
            if roles.position:
                self.positions = Positions(roles.position, roles.partition, dict(reached or {}), self.notes)
            self.initial_kinds = self.kinds
            self._blocks = self._filter_blocks(chain(sample, blocks), self._context)
            self._apply_time_order(concatenate_blocks(sample))

    @property
    def task(self) -> TaskName | None:
        """The task of the only target. Without a target, or with several, it is that of the options."""
        tasks = list(self.target_tasks.values())
        return tasks[0] if len(tasks) == 1 else self._context.options.task

    @property
    def target_tasks(self) -> dict[str, TaskName | None]:
        """The task of each target, under its name as the file spells it."""
        return self._decoder.target_tasks

    @property
    def time_column(self) -> str | None:
        return self._decoder.time_column

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column of X."""
        kinds = self._decoder.columns.kinds
        return {name: kinds[file_name] for name, file_name in self._decoder.roles.inputs.items()}

    @property
    def inferred_options(self) -> dict[str, Any]:
        """The options `dates`, `decimal` and `time_format`, as far as they are given or inferred."""
        return self._decoder.columns.inferred_options

    def find_entity_column(self, name: str) -> str:
        """Return the entity column `name` as the file spells it."""
        with self._add_name_to_errors():
            file_name = self._decoder.roles.names.find_name(name, "entity column")
            if file_name not in self._decoder.roles.inputs:
                raise InputError(
                    f"the entity {file_name!r} must be an input: not the target, the id or ignored."
                )
            return str(file_name)

    def __iter__(self) -> Iterator[Piece]:
        return (
            batch
            for block in self.iterate_blocks()
            for batch in block.split_into_batches(self._context.batch_size)
        )

    def iterate_blocks(self) -> Iterator[Piece]:
        """Yield as many whole batches at a time as are parsed at once."""
        with self._add_name_to_errors(), self._resources:
            for block in self._blocks:
                piece = self._decoder.decode_block(block)
                if self.positions:
                    piece = replace(piece, positions=self.positions.read_positions(block))
                self._log_new_notes()
                yield piece
        self._log_new_notes()

    def _read_sample(self, blocks: Iterator[Block], find_task: bool) -> tuple[list[Block], BlockDecoder]:
        """Read `blocks` until no type is ambiguous. Return them with the decoder that they determine."""
        config = self._context.config
        sample: list[Block] = []
        cell_count = 0
        min_cell_count = 1
        is_complete = False
        while True:
            while not is_complete and (cell_count < min_cell_count or self._needs_more_files(sample)):
                block = next(blocks, None)
                is_complete = block is None
                if block is not None:
                    sample.append(block)
                    cell_count += block.row_count * max(1, len(block.columns))
            if not sample:
                raise EmptyInputError("there are no rows of data.")
            joined_sample = concatenate_blocks(sample)
            is_largest_sample = is_complete or cell_count >= config.max_sample_cells
            try:
                if self.has_label_messages and joined_sample.syntax == "json":
                    joined_sample = add_absent_keys(joined_sample, self._context, self._known_names)
                decoder = self._build_decoder(joined_sample, self._context)
                if find_task:
                    decoder.infer_task(joined_sample, is_complete, is_largest_sample)
                return sample, decoder
            except BadRowsError as error:
                valid_rows = self._context.drop_bad_rows(joined_sample, error)
                sample = [valid_rows] if valid_rows.row_count else []
                if not sample:
                    min_cell_count = max(min_cell_count, cell_count + 1)
            except AmbiguousValueError:
                if is_largest_sample:
                    raise
                min_cell_count = min(SAMPLE_GROWTH * cell_count, config.max_sample_cells)
                if not self._paths:  # A topic may fall silent, so each block is tried as it arrives.
                    sample = [concatenate_blocks(sample)]
                    min_cell_count = cell_count + 1

    def _needs_more_files(self, sample: list[Block]) -> bool:
        """Return whether `sample` comes from small files, and has fewer rows than the block of one file."""
        if self.is_live or not sample or not sample[0].file_names:
            return False
        row_count = sum(block.row_count for block in sample)
        return row_count < self._context.compute_block_size(len(sample[0].columns))

    def _apply_time_order(self, sample: Block) -> None:
        options = self._context.options
        needs_order = options.is_training_data and not options.keep_order and self.positions is None
        keys = self._decoder.find_time_keys(sample) if needs_order else []
        self._decoder.check_unparsed_times(sample, needs_times=needs_order and not keys)
        if keys:
            self._order_blocks(keys)

    def _order_blocks(self, keys: list[TimeKey]) -> None:
        def reread_blocks() -> Iterator[Block]:
            on_bad_line = (lambda *_: None) if self.bad_lines else None
            silent_context = replace(self._context, notes=[], on_bad_line=on_bad_line)
            return self._filter_blocks(read_blocks(self._paths, silent_context), silent_context)

        if self.is_live or self._paths == [STANDARD_INPUT]:
            ordered_blocks = check_pipe_order(self._blocks, keys, self._context)
        else:
            ordered_blocks = sort_if_unordered(self._blocks, reread_blocks, keys, self._context)
        self._resources.callback(ordered_blocks.close)
        # Reading the first block now makes the notes on the order available before the first batch.
        self._blocks = chain(list(islice(ordered_blocks, 1)), ordered_blocks)

    def _filter_blocks(self, blocks: Iterator[Block], context: ReadContext) -> Iterator[Block]:
        """Drop bad rows if there is a handler for them, and the rows that a queue has delivered before."""
        if context.on_bad_line is None and self.positions is None:
            return blocks
        if context.on_bad_line:
            blocks = (self._drop_bad_rows(block, context) for block in blocks)
        if self.positions:
            blocks = map(self.positions.drop_seen_rows, blocks)
        if not self._paths:  # A message source has already decided not to wait for a whole batch.
            return (block for block in blocks if block.row_count)
        return align_to_batches(blocks, context.batch_size)

    def _drop_bad_rows(self, block: Block, context: ReadContext) -> Block:
        while block.row_count:
            try:
                self._decoder.validate_block(block)
                if self.positions:
                    self.positions.read_positions(block)
                break
            except BadRowsError as error:
                block = context.drop_bad_rows(block, error)
        return block

    def _log_new_notes(self) -> None:
        if self._logged_note_count is not None:
            for note in self.notes[self._logged_note_count :]:
                logging.getLogger("sail_strategies").warning("%s: %s", self.name, note)
            self._logged_note_count = len(self.notes)

    @contextmanager
    def _add_name_to_errors(self) -> Iterator[None]:
        try:
            yield
        except AmbiguousValueError as error:
            self._resources.close()
            raise InputError(f"{self.name}: {error} {error.advice}".rstrip()) from None
        except InputError as error:
            self._resources.close()
            error_type = EmptyInputError if isinstance(error, EmptyInputError) else InputError
            raise error_type(f"{self.name}: {error}", error.line, error.column) from None


def _describe_paths(paths: list[str]) -> str:
    if len(paths) == 1:
        return "standard input" if paths == [STANDARD_INPUT] else paths[0]
    return f"{len(paths)} files"
