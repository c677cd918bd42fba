"""Detects drift in the input columns, which needs no labels."""

import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np

from ..data.batch import Batch, concatenate_tables
from ..data.schema import Schema
from ..storage.persistent import Persistent
from .input_detector import Alarm, InputDetector
from .input_reference import BLOCK_ROWS, SETTLING_BLOCKS

MAX_INITIAL_CATEGORIES = 300
MAX_CATEGORIES = 3000
"""A text column with more values than these, in the first rows or in total, holds ids or free text."""
NUMBER_CHANGES = ("level", "scale", "scale", "missing values")
TEXT_CHANGES = ("categories", "categories", "categories", "missing values")
"""For each statistic, the name under which its change is reported."""
ID_OR_CALENDAR_NAME = re.compile(
    r"(^|[\W_])(?i:id)$|[a-z]I[dD]$|^(?i:year|yr|season|quarter|month|mnth|week|day|(day|week)_?of_?\w+)$"
)


@dataclass(frozen=True)
class InputDrift(Persistent, tag="input_drift"):
    """A change in one or more input columns.

    Attributes
    ----------
    row : int
        The number of monitored rows before the detection.
    change_row : int
        The estimated first row after the change.
    shifts : dict
        For each changed column, its distance from its range, where 1 is the alarm limit.
    changes : dict
        For each changed column: "level", "scale", "missing values" or "categories".
    """

    row: int
    change_row: int
    shifts: dict[Hashable, float]
    changes: dict[Hashable, str]


class InputMonitor(Persistent, tag="input_monitor"):
    """Reports columns whose level, scale or share of missing values leaves the range that it has had.

    The first call, and at least 480 rows, define the ranges. Only the missing values of counters, times,
    calendar fields and ids are monitored.

    Parameters
    ----------
    id_names : collection
        The names of columns that hold ids, in addition to those that are recognized by their names.

    Attributes
    ----------
    row_count : int
        The number of rows so far.
    """

    def __init__(self, id_names: Collection[Hashable] = ()) -> None:
        self.id_names = set(id_names)
        self.row_count = 0
        self._groups: list[ColumnGroup] = []

    def update(self, rows: Batch) -> list[InputDrift]:
        """Process the next `rows`, with or without labels, and return each change that they confirm."""
        first_number = self._groups[-1].number_range[1] if self._groups else 0
        first_text = self._groups[-1].text_range[1] if self._groups else 0
        if rows.numbers.shape[1] > first_number or rows.texts.shape[1] > first_text:
            group = ColumnGroup(rows.schema, first_number, first_text, self.id_names, self.row_count)
            self._groups.append(group)
        self.row_count += len(rows.numbers)
        drifts = []
        for group in self._groups:
            drifts += group.update(rows)
        return drifts


class ColumnGroup(Persistent, tag="input_column_group"):
    """Buffers and encodes the columns that first appeared in the same batch, and runs their detector.

    Parameters
    ----------
    schema : Schema
        The schema of that batch.
    first_number, first_text : int
        The group's first column in `Batch.numbers` and in `Batch.texts`. It has all the later ones.
    id_names : set
        The names of columns that hold ids.
    first_row : int
        The number of that batch's first row.
    """

    def __init__(
        self, schema: Schema, first_number: int, first_text: int, id_names: set[Hashable], first_row: int
    ) -> None:
        self.number_range = (first_number, len(schema.number_columns))
        self.text_range = (first_text, len(schema.text_columns))
        text_columns = schema.text_columns[first_text:]
        self._columns = schema.number_columns[first_number:] + text_columns
        self._names = [schema.names[column] for column in self._columns]
        self._has_id_name = [
            name in id_names or bool(ID_OR_CALENDAR_NAME.search(str(name))) for name in self._names
        ]
        self._category_codes: list[dict[str | None, float] | None] = [{None: np.nan} for _ in text_columns]
        """For each text column, codes in order of first appearance. None if it has too many values."""
        self._queue: list[tuple[np.ndarray, np.ndarray]] = []
        """The numbers and texts of each batch. The group's columns are selected later, for all at once."""
        self._queued_count = 0
        self._required_count = BLOCK_ROWS * SETTLING_BLOCKS
        """No change can be confirmed until this many rows are queued."""
        self._processed_count = first_row
        self._detector: InputDetector | None = None

    def update(self, rows: Batch) -> list[InputDrift]:
        """Queue `rows`, and process the queue if it can confirm a change."""
        self._queue.append((rows.numbers, rows.texts))
        self._queued_count += len(rows.numbers)
        if self._queued_count < self._required_count:
            return []
        alarms = []
        with np.errstate(all="ignore"):  # Statistics of empty, constant or extreme blocks are NaN.
            values = self._dequeue_blocks(rows.schema)
            id_mask = np.zeros(len(self._names), bool)
            id_mask[self._number_count :] = [codes is None for codes in self._category_codes]
            if self._detector is None:
                self._detector = InputDetector(values, id_mask)
            else:
                self._detector.set_id_mask(id_mask)
                alarms = self._detector.update(values)
        drifts = [self._create_drift(alarm) for alarm in alarms]
        self._processed_count += len(values)
        self._required_count = BLOCK_ROWS * self._detector.blocks_until_alarm
        return drifts

    @property
    def _number_count(self) -> int:
        return len(self._names) - len(self._category_codes)

    def _dequeue_blocks(self, schema: Schema) -> np.ndarray:
        """Remove all whole blocks from the queue, and return them as one table of floats."""
        remainder = self._queued_count % BLOCK_ROWS
        row_count = self._queued_count - remainder
        number_tables, text_tables = zip(*self._queue, strict=True)
        numbers = concatenate_tables(number_tables, np.nan)
        texts = concatenate_tables(text_tables, None)
        self._queue = [(numbers[row_count:].copy(), texts[row_count:].copy())] if remainder else []
        self._queued_count = remainder

        numbers = numbers[:row_count, slice(*self.number_range)]
        text_columns = texts[:row_count, slice(*self.text_range)].T.tolist()
        codes = [self._encode_text(index, cells) for index, cells in enumerate(text_columns)]
        values = np.column_stack([numbers, *codes]) if codes else np.ascontiguousarray(numbers)
        is_ignored = [
            has_id_name or schema.kinds[column] == "time"
            for has_id_name, column in zip(self._has_id_name, self._columns, strict=True)
        ]
        if any(is_ignored):
            values[:, is_ignored] *= 0.0  # Missing values stay NaN.
        return values

    def _encode_text(self, text_index: int, cells: list[str | None]) -> np.ndarray:
        """Return the category codes of `cells`, or zeros if the column has too many values."""
        codes = self._category_codes[text_index]
        if codes is None:
            return np.array([np.nan if cell is None else 0.0 for cell in cells], float)
        for cell in dict.fromkeys(cells):
            codes.setdefault(cell, len(codes))
        encoded = np.fromiter(map(codes.__getitem__, cells), float, len(cells))
        if len(codes) > (MAX_CATEGORIES if self._detector else MAX_INITIAL_CATEGORIES):
            self._category_codes[text_index] = None
        return encoded

    def _create_drift(self, alarm: Alarm) -> InputDrift:
        row = self._processed_count + alarm.block_count * BLOCK_ROWS
        shifts = {}
        changes = {}
        for column in alarm.columns:
            change_names = NUMBER_CHANGES if column < self._number_count else TEXT_CHANGES
            shifts[self._names[column]] = float(alarm.shifts[column])
            changes[self._names[column]] = change_names[alarm.statistics[column]]
        return InputDrift(row, row - alarm.delay_rows, shifts, changes)
