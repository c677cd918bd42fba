"""The block: consecutive rows of raw cells, as the reader of every format returns them."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ..data.values import is_missing
from ..data.values.column_names import normalize_name
from .errors import BadRowsError, InputError
from .options import FileOptions, ReaderConfig

CELLS_PER_BLOCK = 400_000
"""Bounds the memory of a block of a wide table."""

Syntax = Literal["commas", "semicolons", "json", "json array", "typed"]
BadLineHandler = Callable[[int, str, Any], None]
"""Takes the number, the error message and the content of a line that is skipped."""


@dataclass(frozen=True)
class Block:
    """Rows whose cells are not yet interpreted.

    Attributes
    ----------
    columns : dict
        An Arrow array for each column: strings as the file has them, unless the format stores types.
    line_numbers : ndarray
        Each row's line (or row) in its file, counted from 1.
    syntax : Syntax
        How the file writes its rows.
    quoted_names : frozenset
        The columns that hold strings although the format has a numeric type.
    category_names : frozenset
        The columns that the file declares to be text.
    time_formats : dict
        The `strptime` formats that the file declares for its columns.
    row_numbers : ndarray, optional
        Each row's index in the input, if the rows have been sorted.
    file_names : tuple
        All files of the input, if it has several.
    file_indices : ndarray, optional
        Each row's index into `file_names`.
    """

    columns: dict[str, pa.Array]
    line_numbers: np.ndarray
    syntax: Syntax
    quoted_names: frozenset[str] = frozenset()
    category_names: frozenset[str] = frozenset()
    time_formats: Mapping[str, str] = field(default_factory=dict)
    row_numbers: np.ndarray | None = None
    file_names: tuple[str, ...] = ()
    file_indices: np.ndarray | None = None

    @property
    def row_count(self) -> int:
        return len(self.line_numbers)

    def get_cells(self, name: str) -> pa.Array:
        """Return the column `name`, or nulls if it is absent, as a JSON key can be."""
        return self.columns[name] if name in self.columns else pa.nulls(self.row_count, pa.string())

    def format_location(self, row: int) -> str:
        """Describe where the row at index `row` is in the input, as in "line 12 of a.csv"."""
        unit = "row" if self.syntax in ("typed", "json array") else "line"
        location = f"{unit} {self.line_numbers[row]}"
        if self.file_indices is None:
            return location
        return f"{location} of {self.file_names[self.file_indices[row]]}"

    def make_error(self, causes: Mapping[int, str], column: str | None = None) -> BadRowsError:
        """Build the error for invalid rows. `causes` has the text that follows each row's location."""
        messages = {row: f"{self.format_location(row)}{cause}" for row, cause in causes.items()}
        return BadRowsError(messages, int(self.line_numbers[next(iter(causes))]), column)

    def take_rows(self, rows: np.ndarray | slice) -> "Block":
        is_slice = isinstance(rows, slice)
        return replace(
            self,
            columns={
                name: cells[rows] if is_slice else cells.take(rows) for name, cells in self.columns.items()
            },
            line_numbers=self.line_numbers[rows],
            row_numbers=None if self.row_numbers is None else self.row_numbers[rows],
            file_indices=None if self.file_indices is None else self.file_indices[rows],
        )


class GeneratedName(str):
    """The name of a column whose header cell is empty, such as "column 3"."""


@dataclass(frozen=True)
class ReadContext:
    """What the reader of a format needs to know, and where it reports notes and bad lines.

    Attributes
    ----------
    is_live : bool
        Whether reading may have to wait for a writer.
    required_names : sequence of str
        The columns that must be present: the target, or a model's inputs.
    notes : list of str
        Messages for the user, to which readers append.
    on_bad_line : callable, optional
        Receives each invalid line, which is then skipped. Without it, an invalid line is an error.
    """

    options: FileOptions
    config: ReaderConfig
    batch_size: int
    is_live: bool
    required_names: Sequence[str]
    notes: list[str] = field(default_factory=list)
    on_bad_line: BadLineHandler | None = None

    @property
    def key_name(self) -> str:
        """The column name by which a header, a sheet or a JSON row is recognised."""
        return normalize_text(self.required_names[0]) if self.required_names else ""

    def find_key_name(self, names: Iterable[str]) -> str:
        """Return the first target that is among `names`, or else `key_name`."""
        keys = set(map(normalize_name, names))
        targets = self.options.list_targets(lambda name: normalize_name(name) in keys)
        return next(
            (normalize_text(name) for name, _ in targets if normalize_name(name) in keys), self.key_name
        )

    def add_note(self, note: str) -> None:
        """Add `note`, unless an earlier file of the same input has done so."""
        if note not in self.notes:
            self.notes.append(note)

    def compute_block_size(self, column_count: int) -> int:
        """Return the rows in a block: many whole batches of a file, but only one batch of a pipe."""
        if self.is_live:
            return self.batch_size
        max_rows = min(self.config.max_block_rows, CELLS_PER_BLOCK // max(column_count, 1))
        return self.batch_size * max(1, max_rows // self.batch_size)

    def drop_bad_rows(self, block: Block, error: BadRowsError) -> Block:
        """Pass the rows of `error` to `on_bad_line` and return the others. Without a handler, raise it."""
        if self.on_bad_line is None:
            raise error
        for row, cause in error.causes.items():
            cells = {
                name: column[row].as_py() for name, column in block.columns.items() if column[row].is_valid
            }
            self.on_bad_line(block.line_numbers[row], cause, cells)
        return block.take_rows(np.delete(np.arange(block.row_count), list(error.causes)))


def make_column_names(fields: list[str], location: str) -> list[str]:
    """Normalise a header's `fields`, name the empty ones, and refuse duplicates at `location`."""
    names = [normalize_text(text) or GeneratedName(f"column {index}") for index, text in enumerate(fields, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{location} has {name!r} {count} times. Give each column its own name.")
    return names


def concatenate_blocks(blocks: list[Block]) -> Block:
    """Join unsorted `blocks`. A column that some of them lack is null there."""
    if len(blocks) == 1:
        return blocks[0]
    columns = {}
    for name in dict.fromkeys(name for block in blocks for name in block.columns):
        parts = [block.get_cells(name) for block in blocks]
        if any(part.type != parts[0].type for part in parts):
            common_type = find_common_type({part.type for part in parts if part.null_count < len(part)})
            parts = [cast_cells(part, common_type) for part in parts]
        columns[name] = pa.concat_arrays(parts)
    file_indices = [block.file_indices for block in blocks if block.file_indices is not None]
    return replace(
        blocks[0],
        columns=columns,
        line_numbers=np.concatenate([block.line_numbers for block in blocks]),
        file_indices=np.concatenate(file_indices) if file_indices else None,
    )


def find_common_type(types: set[pa.DataType]) -> pa.DataType:
    """Return a type that holds the values of all `types`, which may differ between files."""
    if len(types) == 1:
        return next(iter(types))
    if types and all(map(pa.types.is_signed_integer, types)):
        return pa.int64()
    has_floats = any(map(pa.types.is_floating, types))
    is_numeric = all(pa.types.is_floating(dtype) or pa.types.is_integer(dtype) for dtype in types)
    return pa.float64() if has_floats and is_numeric else pa.string()


def cast_cells(cells: pa.Array, dtype: pa.DataType) -> pa.Array:
    return cells if cells.type == dtype else cells.cast(dtype, safe=False)


def align_to_batches(blocks: Iterable[Block], batch_size: int) -> Iterator[Block]:
    """Regroup the rows of `blocks`, so that each block but the last has a multiple of `batch_size` rows."""
    remainder: list[Block] = []
    for next_block in blocks:
        block = concatenate_blocks([*remainder, next_block])
        aligned_count = block.row_count - block.row_count % batch_size
        is_aligned = aligned_count == block.row_count
        remainder = [] if is_aligned else [block.take_rows(slice(aligned_count, None))]
        if aligned_count:
            yield block.take_rows(slice(aligned_count)) if remainder else block
    yield from remainder


def resize_record_batches(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `batches`, `size` at a time."""
    remainder = None
    for batch in batches:
        remainder = pa.concat_batches([remainder, batch]) if remainder else batch
        while len(remainder) >= size:
            yield remainder[:size]
            remainder = remainder[size:]
    if remainder:
        yield remainder


def factorize_cells(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """Return the distinct `cells` as normalised text ("" for null), and each row's index among them."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    values = encoded.dictionary.to_pylist()
    if pa.types.is_floating(cells.type):
        values = [None if is_missing(value) else str(value).removesuffix(".0") for value in values]
    texts = ["" if value is None else str(value) for value in values]
    all_text = "".join(texts)
    is_plain = all_text.isascii() and "\0" not in all_text
    return list(map(str.strip if is_plain else normalize_text, texts)), encoded.indices.to_numpy()


def map_cells(cells: pa.Array, convert: Callable[[str], Any] = str, dtype: Any = object) -> np.ndarray:
    """Apply `convert` to the normalised text of each cell, calling it once for each distinct text."""
    texts, indices = factorize_cells(cells)
    return np.array(list(map(convert, texts)), dtype)[indices]


def normalize_text(text: str) -> str:
    """Strip white space, NUL characters and byte-order marks, and compose accents."""
    if text.isascii():
        return text.strip().strip("\0")
    return unicodedata.normalize("NFC", text.strip().strip("\0\ufeff").replace("\N{NO-BREAK SPACE}", " "))
