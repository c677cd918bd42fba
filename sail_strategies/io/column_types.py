"""Infer the type of each column of a file, and revise it when later rows contradict it."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import pyarrow as pa

from ..data.values import DateOrder, Kind
from ..data.values.column_names import find_date_column, is_clock_name, is_time_name
from ..data.values.dates import infer_date_order, is_time_of_day
from ..data.values.inference import MAX_INSPECTED_VALUES, MIN_CONFIRMING_VALUES, ValueSample, infer_kind
from ..data.values.numbers import is_number
from ..data.values.time_formats import YEAR_WEEK_PATTERN, infer_week_format, parse_with_format
from ..data.values.time_units import TimeUnit, count_padded_digits, infer_clock_unit, infer_time_unit
from .blocks import Block, factorize_cells
from .cell_parser import CellParser, get_stored_kind, has_long_integers, infer_plain_kind
from .errors import InputError
from .options import FileOptions

CLOCK_PROBE_CELLS = 100
"""Cells that must all be times of day for a column to be joined to a date."""
COMPACT_HOUR_PATTERN = re.compile(r"\d{10}")
"""The start of a time such as 2024013119, which is recognised under any column name."""
FORMAT_PROBE_VALUES = 20
"""Distinct values of which most must match the `time_format` option."""


@dataclass(frozen=True)
class ColumnType:
    """How the cells of one column are read.

    Attributes
    ----------
    kind : Kind
        "empty" until the column has had a value.
    date_order : DateOrder, optional
        The order of dates such as 01/02/2024.
    unit : TimeUnit, optional
        The unit of times, or times of day, that are stored as numbers.
    time_format : str, optional
        A format that was inferred, or that the file declares.
    uses_time_options : bool
        Whether the options `time_format` and `month_names` apply.
    clock_name : str, optional
        For a column of dates, the column that has their times of day.
    is_categorical : bool
        Whether it is text of which a few rows alone would be taken for numbers or times.
    missing_words : frozenset of str
        The words that a numeric column had while it was read as text.
    """

    kind: Kind
    date_order: DateOrder | None = None
    unit: TimeUnit | None = None
    time_format: str | None = None
    uses_time_options: bool = False
    clock_name: str | None = None
    is_categorical: bool = False
    missing_words: frozenset[str] = frozenset()

    def get_time_parser(self, options: FileOptions) -> Callable[[str], dt.datetime | None] | None:
        """Return the function that parses a cell, or None if the column has no special format."""
        if self.uses_time_options:
            return options.parse_time
        return partial(parse_with_format, time_format=self.time_format) if self.time_format else None


@dataclass(frozen=True)
class TypeHints:
    """What is known about the columns before their cells are read.

    Attributes
    ----------
    kinds : dict
        The kind of each column to read. "empty" leaves it to the values.
    targets : collection of str
        The target columns.
    time_column : str, optional
        The declared time column.
    fixed_names : collection of str
        The columns whose kind is never revised.
    skips_bad_lines : bool
        Whether a stray word makes a bad line, rather than a column of text.
    """

    kinds: Mapping[str, Kind]
    targets: Collection[str] = ()
    time_column: str | None = None
    fixed_names: Collection[str] = field(default_factory=frozenset)
    skips_bad_lines: bool = False


class ColumnTypes:
    """The type of each column. A column is typed by the first block in which it has a value.

    Attributes
    ----------
    by_name : dict
        The current `ColumnType` of each column.
    """

    def __init__(self, hints: TypeHints, options: FileOptions, parser: CellParser, notes: list[str]) -> None:
        self.by_name = {name: ColumnType(kind) for name, kind in hints.kinds.items()}
        self._hints = hints
        self._options = options
        self._parser = parser
        self._notes = notes
        self._fixed_names = {*hints.fixed_names, *hints.targets, hints.time_column}
        self._untyped_names = [
            name for name, kind in hints.kinds.items() if kind != "text" or name not in self._fixed_names
        ]
        self._early_cells: dict[str, list[pa.Array]] = {}
        """The first cells of each numeric column that may become text."""
        self._text_samples: dict[str, ValueSample] = {}
        """The values of each text column that may become numeric."""

    def add_column(self, name: str) -> None:
        self.by_name[name] = ColumnType("empty")
        self._untyped_names.append(name)

    def update_types(self, block: Block) -> None:
        """Type the columns that have their first values in `block`, and revise text to numbers."""
        for name in list(self._text_samples):
            self._revise_text_column(block, name)
        typed_names = dict.fromkeys(name for name in self._untyped_names if self._infer_type(block, name))
        self._untyped_names = [name for name in self._untyped_names if name not in typed_names]
        numeric_columns = (
            (name, block.get_cells(name))
            for name, column_type in self.by_name.items()
            if column_type.kind == "number" or column_type.unit
        )
        self._parser.update_decimal_mark(numeric_columns, expects_commas=block.syntax == "semicolons")

        for name in typed_names:
            if self.by_name[name].kind == "number" and name not in self._hints.targets:
                self._infer_numeric_times(block, name)
        date_names = [name for name, column_type in self.by_name.items() if column_type.kind == "time"]
        for name in typed_names if date_names else ():
            if self.by_name[name].kind in ("number", "text") and name not in self._hints.targets:
                self._infer_time_of_day(block, name, date_names)
        for name, arrays in self._early_cells.items():
            if len(arrays) * block.row_count < MAX_INSPECTED_VALUES and name not in typed_names:
                arrays.append(block.get_cells(name))

    def revise_to_text(self, block: Block, name: str) -> bool:
        """Make the numeric column `name` text if `block` calls for that, and return whether it does."""
        sample = self._sample_if_text(block, name)
        if sample is None:
            return False
        self._change_kind(block, name, ColumnType("text"))
        del self._early_cells[name]
        if sample.may_become_numeric:
            self._text_samples[name] = ValueSample(words=sample.words)
        return True

    def _sample_if_text(self, block: Block, name: str) -> ValueSample | None:
        """Return the values of the numeric column `name` if they are codes or categories, or else None."""
        if name not in self._early_cells:
            return None
        sample = ValueSample()
        for cells in (*self._early_cells[name], block.get_cells(name)):
            sample = sample.add_values(self._parser.count_texts(cells))
        if not sample.words or sample.resolve_words() != "text":
            return None
        is_stray_word = not sample.has_codes and (self._hints.skips_bad_lines or sample.has_many_numbers)
        return None if is_stray_word else sample

    def _revise_text_column(self, block: Block, name: str) -> None:
        sample = self._text_samples.pop(name).add_values(self._parser.count_texts(block.get_cells(name)))
        are_quoted_codes = name in block.quoted_names and sample.numbers and not sample.has_fractions
        if not sample.may_become_numeric or (are_quoted_codes and sample.has_many_numbers):
            return
        if sample.has_many_numbers:
            self._change_kind(block, name, ColumnType("number", missing_words=frozenset(sample.words)))
        else:
            self._text_samples[name] = sample

    def _change_kind(self, block: Block, name: str, column_type: ColumnType) -> None:
        self.by_name[name] = column_type
        description = "text" if column_type.kind == "text" else "numbers"
        note = f"From {block.format_location(0)} on, {name!r} is read as {description}"
        missing_words = "".join(f", and {word!r} as missing" for word in sorted(column_type.missing_words))
        self._notes.append(f"{note}{missing_words}.")

    def _infer_type(self, block: Block, name: str) -> bool:
        """Type the column `name` from `block`. Return False if the block has no value for it."""
        cells = block.get_cells(name)
        expected_kind = self.by_name[name].kind
        if cells.null_count == len(cells):
            return False
        formatted_type = self._infer_formatted_times(block, name)
        if formatted_type:
            self.by_name[name] = formatted_type
            return True

        is_quoted = name in block.quoted_names and name not in self._hints.targets
        found_kind = get_stored_kind(cells)
        if found_kind is None and not is_quoted and not self._parser.missing_texts:
            found_kind = infer_plain_kind(cells)
        counts = {} if found_kind else self._parser.count_texts(cells)
        if found_kind is None and all(map(self._parser.is_marker, counts)):
            if expected_kind == "empty":
                self.by_name[name] = ColumnType(infer_kind(counts))
            return False
        found_kind = found_kind or infer_kind(counts, is_quoted)
        has_long_ids = pa.types.is_integer(cells.type) and has_long_integers(cells)
        if name not in self._hints.targets and (found_kind == "text" or has_long_ids):
            found_kind = "text"
            if self._are_numeric_times(cells, name, counts):
                found_kind = "number"
                counts = {}  # They must not be inspected again as codes.

        was_only_none = expected_kind == "text" and self._hints.kinds.get(name, "empty") == "empty"
        if was_only_none and found_kind != "text":
            raise InputError(
                f"column {name!r} held only the category 'None' before {block.format_location(0)}, and "
                f"{found_kind}s from there on. Pass --missing None, or the column to --text.",
                column=name,
            )
        kind = found_kind if expected_kind == "empty" else expected_kind
        self.by_name[name] = self._build_type(block, name, kind, found_kind, counts)
        return True

    def _build_type(
        self, block: Block, name: str, kind: Kind, found_kind: Kind, counts: dict[str, int]
    ) -> ColumnType:
        """Complete the type of a column of `kind`, whose cells by themselves look like `found_kind`."""
        cells = block.get_cells(name)
        if kind == "time" and found_kind == "number":
            numbers = self._parser.parse_numbers(cells)
            return ColumnType("time", unit=infer_time_unit(name, numbers, is_declared=True) or "s")
        if kind == "time":
            known_orders = (column_type.date_order for column_type in self.by_name.values())
            known_order = next(filter(None, known_orders), None)
            return ColumnType("time", self._options.dates or infer_date_order(name, counts, known_order))

        is_revisable = name not in self._fixed_names
        if kind == "number":
            if is_revisable:
                self._early_cells[name] = [cells]
            if not counts or self._sample_if_text(block, name) is None:
                return ColumnType("number")
            del self._early_cells[name]
        first_texts = islice(counts, MAX_INSPECTED_VALUES)
        has_lookalikes = any(infer_kind({text: 1}) in ("number", "time") for text in first_texts)
        sample = ValueSample().add_values(counts)
        is_settled = has_lookalikes and sum(counts.values()) >= MIN_CONFIRMING_VALUES
        if is_revisable and counts and sample.may_become_numeric and not is_settled:
            self._text_samples[name] = sample
            return ColumnType("text")
        return ColumnType("text", is_categorical=has_lookalikes)

    def _are_numeric_times(self, cells: pa.Array, name: str, counts: dict[str, int]) -> bool:
        """Return whether quoted digits or long integers, which are usually codes, are times."""
        if not all(text.isdecimal() or self._parser.is_marker(text) for text in counts):
            return False
        is_declared = name == self._hints.time_column or self.by_name[name].kind == "time"
        unit = infer_time_unit(name, self._parser.parse_numbers(cells), is_declared)
        return unit is not None and (is_declared or unit != "serial")

    def _infer_formatted_times(self, block: Block, name: str) -> ColumnType | None:
        """Return a type if the file's header, the time options or a week number give the column a format."""
        cells = block.get_cells(name)
        if self.by_name[name].kind not in ("empty", "time") or name in self._hints.targets:
            return None
        if name in block.time_formats:
            return ColumnType("time", time_format=block.time_formats[name])
        if matches_time_options(cells, name, self._options, self._hints.time_column):
            return ColumnType("time", uses_time_options=True)
        if not YEAR_WEEK_PATTERN.fullmatch(self._get_first_text(cells)):
            return None
        texts = [text for text in self._parser.count_texts(cells) if not self._parser.is_marker(text)]
        week_format = infer_week_format(name, texts)
        return ColumnType("time", time_format=week_format) if week_format else None

    def _get_first_text(self, cells: pa.Array) -> str:
        """Return the first value that is not missing. It rules out most columns without parsing them."""
        texts = (str(cell.as_py()).strip() for cell in cells if cell.is_valid)
        return next((text for text in texts if not self._parser.is_marker(text)), "")

    def _infer_numeric_times(self, block: Block, name: str) -> None:
        cells = block.get_cells(name)
        is_declared = name == self._hints.time_column
        if self._hints.kinds.get(name, "empty") != "empty":
            return
        if is_declared or is_time_name(name) or COMPACT_HOUR_PATTERN.match(self._get_first_text(cells)):
            unit = infer_time_unit(name, self._parser.parse_numbers(cells), is_declared)
            if unit:
                self.by_name[name] = ColumnType("time", unit=unit)
                self._early_cells.pop(name, None)

    def _infer_time_of_day(self, block: Block, name: str, date_names: list[str]) -> None:
        """Join the column `name` to one of `date_names` if it holds times such as 19:30 or 1930."""
        cells = block.get_cells(name)
        is_text = self.by_name[name].kind == "text"
        if is_text and self._hints.kinds.get(name) == "text":
            return
        if not is_clock_name(name) and not is_time_of_day(self._get_first_text(cells)):
            return
        first_texts = [str(cell).strip() for cell in cells.drop_null()[:CLOCK_PROBE_CELLS].to_pylist()]
        texts = [text for text in first_texts if not self._parser.is_marker(text)]
        unit = None
        if is_text or not texts or not all(map(is_time_of_day, texts)):
            if not all(text.removesuffix(".0").isdecimal() for text in texts):
                return
            unit = infer_clock_unit(name, self._parser.parse_numbers(cells), count_padded_digits(texts))
            if unit is None:
                return
        date_name = find_date_column(name, date_names, list(block.columns))
        if date_name is not None and self.by_name[str(date_name)].clock_name is None:
            self.by_name[str(date_name)] = replace(self.by_name[str(date_name)], clock_name=name)
            self.by_name[name] = ColumnType("number", unit=unit)
            self._early_cells.pop(name, None)
            self._text_samples.pop(name, None)


def matches_time_options(cells: pa.Array, name: str, options: FileOptions, time_column: str | None) -> bool:
    """Return whether most `cells` of the column `name` are times by `time_format` and `month_names`."""
    if not (options.time_format or options.month_names) or get_stored_kind(cells) == "time":
        return False
    texts = [text for text in factorize_cells(cells)[0] if text][:FORMAT_PROBE_VALUES]
    if all(map(is_number, texts)) and name != time_column and not is_time_name(name):
        return False  # Many numbers match a format such as %Y%m by chance.
    return len(list(filter(options.parse_time, texts))) > len(texts) / 2
