"""Read the columns of a block according to their types, and refuse the cells that do not fit."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.values import Kind
from ..data.values.dates import SECONDS_PER_DAY
from ..data.values.missing import find_sentinel
from ..data.values.numbers import MAX_EXACT_INTEGER, NUMBER_BEFORE_UNIT_PATTERN, is_number
from ..data.values.time_units import (
    TimeUnit,
    decode_times,
    encode_times,
    resembles_non_iso_weeks,
    resembles_numeric_times,
)
from .blocks import Block
from .cell_parser import ONE_SECOND, CellParser, ParsedTimes, attach_zone, get_stored_kind, has_long_integers
from .column_types import ColumnTypes, TypeHints
from .options import FileOptions

MAX_QUOTED_CHARACTERS = 60
"""The length to which a cell is cut in an error message."""
CELL_ADVICE = (
    "Correct it, skip its line with --bad-lines FILE, or pass it to --missing if it marks a missing value."
)


class ColumnReader:
    """Converts the cells of the columns in `hints` to arrays of numbers, times or strings."""

    def __init__(self, hints: TypeHints, options: FileOptions, notes: list[str]) -> None:
        self._hints = hints
        self._options = options
        self._parser = CellParser(options)
        self.types = ColumnTypes(hints, options, self._parser, notes)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {name: column_type.kind for name, column_type in self.types.by_name.items()}

    @property
    def inferred_options(self) -> dict[str, Any]:
        """The options `dates`, `decimal` and `time_format`, as far as the cells have determined them."""
        column_types = self.types.by_name.values()
        date_orders = {column_type.date_order for column_type in column_types} - {None}
        time_formats = {column_type.time_format for column_type in column_types} - {None}
        if any(column_type.unit == "yyyyww" for column_type in column_types):
            time_formats.add("%G%V")
        options = {
            "dates": date_orders.pop() if len(date_orders) == 1 else None,
            "decimal": self._parser.decimal_mark,
            "time_format": self._options.time_format
            or (time_formats.pop() if len(time_formats) == 1 else None),
        }
        return {name: value for name, value in options.items() if value}

    def read_columns(self, block: Block) -> dict[str, Any]:
        """Read every column. If all numbers are plain, one call converts all numeric columns."""
        types = self.types.by_name
        clock_names = {column_type.clock_name for column_type in types.values()}
        names = [name for name in types if types[name].kind == "number" and name not in clock_names]
        arrays = [block.get_cells(name) for name in names]
        columns: dict[str, Any] = {}
        if arrays and not any(map(get_stored_kind, arrays)):
            numbers = self._parser.parse_plain_numbers(pa.concat_arrays(arrays))
            if numbers is not None and not _exceeds_exact_range(numbers):
                columns = dict(zip(names, numbers.reshape(len(names), -1), strict=True))
        for name in types.keys() & clock_names:
            columns[name] = _format_times_of_day(self.read_column(block, name), types[name].unit)
        return {name: columns[name] if name in columns else self.read_column(block, name) for name in types}

    def read_column(self, block: Block, name: str) -> Any:
        cells = block.get_cells(name)
        column_type = self.types.by_name[name]
        if column_type.kind == "empty":
            return np.full(len(cells), np.nan)
        if column_type.kind == "text":
            return self._parser.parse_texts(cells)

        zone = None
        if column_type.kind == "time":
            values, zone = self._parse_times(block, name)
        else:
            values = self._parse_numbers(block, name)
        invalid_cells = self._parser.find_invalid_cells(cells, values)
        invalid_cells = {
            row: text for row, text in invalid_cells.items() if text not in column_type.missing_words
        }
        has_long_ids = (
            column_type.kind == "number" and _exceeds_exact_range(values) and has_long_integers(cells)
        )
        if (invalid_cells or has_long_ids) and self.types.revise_to_text(block, name):
            return self._parser.parse_texts(cells)
        if invalid_cells:
            causes = {
                row: f": {self._describe_invalid_cell(name, text)}" for row, text in invalid_cells.items()
            }
            raise block.make_error(causes, name)
        return values if zone is None else attach_zone(values, zone)

    def read_sort_keys(self, block: Block, name: str) -> np.ndarray:
        """Return a column of numbers, or of times in seconds, with NaN for invalid cells."""
        if self.types.by_name[name].kind == "time":
            return (self._parse_times(block, name)[0] - np.datetime64(0, "us")) / ONE_SECOND
        return self._parse_numbers(block, name)

    def describe_suspect_numbers(self, columns: Mapping[str, Any]) -> Iterator[str]:
        """Yield a note for each of the read `columns` that may hold sentinels or times."""
        has_times = bool(self._hints.time_column) or "time" in self.kinds.values()
        for name, values in columns.items():
            if values.dtype != float:
                continue
            sentinel = find_sentinel(values)
            if sentinel:
                advice = f"If it marks a missing value, pass --missing {sentinel:g}."
                yield f"{sentinel:g} is far from the other values of {name!r}. {advice}"
            elif has_times or name in self._hints.targets:
                continue
            elif resembles_non_iso_weeks(name, values):
                yield f"{name!r} is read as numbers. If they are weeks, pass --time-format '%Y%W'."
            elif resembles_numeric_times(name, values):
                yield f"{name!r} is read as numbers. If they are times, pass --time-column {name!r}."

    def _parse_numbers(self, block: Block, name: str) -> np.ndarray:
        """Return floats. Times that are stored as numbers are converted to seconds."""
        numbers = self._parser.parse_numbers(block.get_cells(name))
        unit = self.types.by_name[name].unit
        return decode_times(numbers, unit) if unit else numbers

    def _parse_times(self, block: Block, name: str) -> ParsedTimes:
        column_type = self.types.by_name[name]
        zone = None
        if column_type.unit:
            times = np.round(self._parse_numbers(block, name) * 1e6).astype("M8[us]")
        else:
            parse_time = column_type.get_time_parser(self._options)
            times, zone = self._parser.parse_times(block.get_cells(name), column_type.date_order, parse_time)
        if column_type.clock_name and zone is None:
            seconds = np.fmax(self._parse_numbers(block, column_type.clock_name), 0)
            is_midnight = times == times.astype("M8[D]")
            times = times + np.where(is_midnight, seconds, 0) * ONE_SECOND
        return times, zone

    def _describe_invalid_cell(self, name: str, text: str) -> str:
        column_type = self.types.by_name[name]
        advice = CELL_ADVICE
        expected = "a number"
        if column_type.kind == "time":
            expected = "a date like the others (see --dates, --time-format and --month-names)"
        elif column_type.unit:
            expected = f"a time of day in the form {column_type.unit.upper()}"
        elif is_number(text):
            expected = (
                f"a number with the file's decimal mark {self._parser.decimal_mark or '.'!r} (see --decimal)"
            )
        else:
            if NUMBER_BEFORE_UNIT_PATTERN.match(text):
                advice = "Write it as a plain number, with any unit in the column's name."
            if name not in self._hints.targets:
                advice += " Only if the whole column holds categories, pass it to --text."
        return f"{text[:MAX_QUOTED_CHARACTERS]!r} in column {name!r} is not {expected}. {advice}"


def _format_times_of_day(seconds: np.ndarray, unit: TimeUnit | None) -> np.ndarray:
    """Return times of day in a form that the model recognises too.

    Digits stay digits, so that the model can read later rows that come without this reader.
    """
    if unit is None:
        return pd.to_datetime(seconds, unit="s").time
    numbers = encode_times(seconds % SECONDS_PER_DAY, unit).tolist()
    return np.array(
        [None if math.isnan(digits) else f"{digits:0{len(unit)}.0f}" for digits in numbers], object
    )


def _exceeds_exact_range(numbers: np.ndarray) -> bool:
    return bool((np.abs(numbers) >= MAX_EXACT_INTEGER).any())
