"""Convert blocks of raw cells to inputs and labels."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..data.cells import RowIdName
from ..data.schema import TaskName
from ..data.values import MISSING_MARKERS, Kind
from ..data.values.ambiguity import AmbiguousValueError
from ..data.values.inference import MAX_INSPECTED_VALUES
from ..data.values.time_formats import infer_counter_format, resembles_times
from .blocks import Block, ReadContext, factorize_cells, map_cells
from .column_types import TypeHints, matches_time_options
from .columns import ColumnReader
from .errors import InputError
from .labels import LabelReader, format_task_advice, infer_file_task, infer_label_kind
from .piece import Piece
from .roles import ColumnRoles
from .time_keys import KeyReader, TimeKey, find_time_keys


class BlockDecoder:
    """Infers the roles and types of the columns from a sample, and then decodes each block.

    Parameters
    ----------
    sample : Block
        The first rows. If they leave a type ambiguous, `AmbiguousValueError` is raised.
    context : ReadContext
        The options, and the list that receives notes.
    model_inputs : mapping, optional
        The columns and kinds that X must have.
    known_kinds : mapping
        The kinds that a resumed model gave to columns.
    accepts_new_columns : bool
        Whether X gains the columns that first appear after the sample.

    Attributes
    ----------
    time_column : str or None
        The declared time column, or the date to which it is joined if it holds times of day.
    target_tasks : dict
        For each target, the task that the options give or that `infer_task` has found, or None.
    """

    def __init__(
        self,
        sample: Block,
        context: ReadContext,
        model_inputs: Mapping[str, Kind] | None,
        known_kinds: Mapping[str, Kind],
        accepts_new_columns: bool,
    ) -> None:
        self.roles = ColumnRoles(sample, context.options, model_inputs)
        self.target_tasks: dict[str, TaskName | None] = dict(self.roles.targets)
        self.roles.check_no_repeated_header(sample)
        if self.roles.position and known_kinds and sample.syntax == "json":
            self.roles.restore_inputs(known_kinds)
        self._context = context
        self._accepts_new_columns = accepts_new_columns
        self._hints = self._build_hints(sample, known_kinds)
        self.columns = ColumnReader(self._hints, context.options, context.notes)
        self.columns.types.update_types(sample)
        dates_by_clock = {
            column_type.clock_name: name for name, column_type in self.columns.types.by_name.items()
        }
        self.time_column = self.roles.time and dates_by_clock.get(self.roles.time, self.roles.time)
        self._label_readers = {
            name: self._make_label_reader(name, context.notes) for name in self.target_tasks
        }
        self._header = pd.Index(list(self.roles.inputs))
        self._row_count = 0

    def infer_task(self, sample: Block, is_complete: bool, is_largest_sample: bool) -> None:
        """Complete `target_tasks` from the labels of `sample`. `is_complete` says that no rows follow.

        If `is_largest_sample`, a target without any label keeps an open task, unless all targets are empty.
        """
        empty_targets: list[str] = []
        for target in [name for name, task in self.target_tasks.items() if task is None]:
            if self._hints.kinds[target] == "text":
                self.target_tasks[target] = "classification"
                continue
            values = self.columns.read_column(sample, target)
            labels = self._make_label_reader(target, []).read_labels(values, sample, "regression")
            has_other_target = len(empty_targets) + 1 < len(self.target_tasks)
            if is_largest_sample and has_other_target and pd.isna(labels).all():
                empty_targets.append(target)
                continue
            advice = format_task_advice(target, len(self.target_tasks))
            self.target_tasks[target] = infer_file_task(labels, target, is_complete, advice)
        self._context.notes.extend(
            f"The target {target!r} has no values in the first {sample.row_count:,} rows. "
            "It is predicted once it has a label."
            for target in empty_targets
        )

    def find_time_keys(self, sample: Block) -> list[TimeKey]:
        """Return the candidate sort keys. A date that is not an input still gives the order of the rows."""
        readers = [self.columns]
        with suppress(AmbiguousValueError):
            hints = TypeHints(dict.fromkeys(self.roles.unused_names, "empty"))
            unused_reader = ColumnReader(hints, self._context.options, [])
            unused_reader.types.update_types(sample)
            readers.insert(0, unused_reader)
        kinds: dict[str, Kind] = {}
        key_readers: dict[str, KeyReader] = {}
        for reader in readers:
            kinds |= reader.kinds
            key_readers |= {name: partial(reader.read_sort_keys, name=name) for name in reader.kinds}
        for target in self.roles.targets:
            kinds.pop(target, None)
        for reader in readers:  # A time of day is already part of its date.
            for column_type in reader.types.by_name.values():
                kinds.pop(column_type.clock_name or "", None)
        return find_time_keys(kinds, key_readers, sample, self.time_column)

    def check_unparsed_times(self, sample: Block, needs_times: bool) -> None:
        """Report the text columns that look like times: as an error if `needs_times`, and else as a note."""
        options = self._context.options
        if options.target and (options.time_format or options.month_names):
            columns = sample.columns.items()
            if not any(
                matches_time_options(cells, name, options, self.roles.time) for name, cells in columns
            ):
                given = f"--time-format {options.time_format!r}" if options.time_format else "--month-names"
                raise InputError(f"no column matches {given}. {self._describe_first_row(sample)}")
        for name, kind in self.columns.kinds.items():
            is_time_column = name == self.roles.time
            if (
                kind != "text"
                or not (is_time_column or self._hints.kinds[name] == "empty")
                or name in self.roles.targets
            ):
                continue
            texts = [
                text
                for text in factorize_cells(sample.get_cells(name))[0]
                if text.lower() not in MISSING_MARKERS
            ]
            texts = texts[:MAX_INSPECTED_VALUES] or [""]
            if is_time_column:
                message = f"the time column {name!r} holds {texts[0]!r}, which is not a date or a number."
                raise InputError(f"{message} {_suggest_time_options(name, texts)}", column=name)
            if resembles_times(name, texts):
                message = (
                    f"{name!r} holds values such as {texts[0]!r}, which look like times. "
                    f"{_suggest_time_options(name, texts)} If they are categories, pass --text {name!r}."
                )
                if needs_times:
                    raise InputError(f"column {message}", column=name)
                self._context.notes.append(f"Column {message}")

    def validate_block(self, block: Block) -> None:
        """Raise the error that `decode_block` would raise for `block`."""
        columns = self._read_columns(block)
        for target, task in self.target_tasks.items():
            self._make_label_reader(target, []).read_labels(columns[target], block, task)

    def decode_block(self, block: Block) -> Piece:
        """Decode the next block of the stream."""
        roles = self.roles
        columns = self._read_columns(block)
        y = self._read_labels(columns, block)
        if self._row_count == 0:
            self._context.notes.extend(self.columns.describe_suspect_numbers(columns))
        if len(self._header) != len(roles.inputs):
            self._header = pd.Index(list(roles.inputs))
        # Unless they are categorical, the model would take categories such as 2024-01-31 for times.
        types = self.columns.types.by_name
        inputs = [
            pd.Categorical(columns[name])
            if name in roles.category_names or types[name].is_categorical
            else columns[name]
            for name in roles.inputs.values()
        ]
        X = _build_frame(inputs, self._build_index(block), self._header)
        self._row_count += block.row_count
        return Piece(X, y, columns.get(self.time_column or ""), block.row_numbers)

    def _read_labels(self, columns: dict[str, Any], block: Block) -> np.ndarray | pd.DataFrame | None:
        """Return the labels of `block`: an array, or a frame if there are several targets."""
        labels = {
            target: reader.read_labels(columns[target], block, self.target_tasks[target])
            for target, reader in self._label_readers.items()
        }
        if len(labels) > 1:
            return pd.DataFrame(
                {name: pd.Series(values, dtype=values.dtype) for name, values in labels.items()}
            )
        if labels:
            return next(iter(labels.values()))
        return np.full(block.row_count, None) if self._context.options.is_training_data else None

    def _build_hints(self, sample: Block, known_kinds: Mapping[str, Kind]) -> TypeHints:
        roles = self.roles
        kinds = roles.get_declared_kinds()
        fixed_names = {name for name, kind in kinds.items() if kind != "empty"}
        kinds |= {name: kind for name, kind in known_kinds.items() if kinds.get(name) == "empty"}
        for target, task in roles.targets.items():
            if kinds[target] == "empty":
                kinds[target] = infer_label_kind(sample.get_cells(target), task)
        return TypeHints(
            kinds, tuple(roles.targets), roles.time, fixed_names, self._context.on_bad_line is not None
        )

    def _make_label_reader(self, target: str, notes: list[str]) -> LabelReader:
        options = replace(self._context.options, task=self.roles.targets[target])
        advice = format_task_advice(target, len(self.roles.targets))
        return LabelReader(target, target in self.roles.category_names, options, notes, advice)

    def _read_columns(self, block: Block) -> dict[str, Any]:
        self.roles.check_no_repeated_header(block)
        for name in self.roles.add_new_inputs(block, self._accepts_new_columns):
            self.columns.types.add_column(name)
        self.columns.types.update_types(block)
        return self.columns.read_columns(block)

    def _build_index(self, block: Block) -> pd.Index:
        if self.roles.id:
            return pd.Index(map_cells(block.get_cells(self.roles.id)), object, name=RowIdName(self.roles.id))
        if block.row_numbers is None:
            return pd.RangeIndex(self._row_count, self._row_count + block.row_count)
        return pd.Index(block.row_numbers)

    def _describe_first_row(self, sample: Block) -> str:
        cells = ", ".join(repr(str(cells[0].as_py())) for cells in list(sample.columns.values())[:6])
        return f"The first row begins with {cells}."


def _suggest_time_options(name: str, texts: list[str]) -> str:
    counter_format = infer_counter_format(name, texts)
    if counter_format:
        return f"To read them as consecutive periods, pass --time-format {counter_format!r}."
    return (
        "Give their strptime format, as in --time-format '%d.%m.%Y %H:%M' (or '%Y-%V' for weeks), "
        "and month names that are not English as in --month-names Januar,Februar,...,Dezember."
    )


def _build_frame(columns: list[Any], index: pd.Index, header: pd.Index) -> pd.DataFrame:
    """Build the frame from one matrix for each dtype, which pandas does much faster than from columns."""
    remaining = dict(zip(header, columns, strict=True))
    frames = []
    for dtype in float, object:
        names = [name for name, column in remaining.items() if column.dtype == dtype]
        if names:
            matrix = np.array(list(map(remaining.pop, names))).T
            frames.append(pd.DataFrame(matrix, index, names, dtype, copy=False))
    if remaining:
        frames.append(pd.DataFrame(remaining, index))
    return frames[0] if len(frames) == 1 else pd.concat(frames, axis=1).reindex(columns=header)
