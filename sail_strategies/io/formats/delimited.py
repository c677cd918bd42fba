"""Read CSV and similar files. Arrow parses blocks of regular lines, and the `csv` module all others."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ...data.values.column_names import normalize_name
from ..blocks import BadLineHandler, Block, GeneratedName, ReadContext, Syntax
from ..errors import InputError
from .headers import parse_header

BLANK_CHARACTERS = " \t\n\xa0-"
"""A row that has only these characters is skipped."""
DELIMITERS = ",;\t|"
HEAD_LINES = 50
"""Non-blank lines in which the delimiter and the header are sought."""
MIN_HEAD_LINES = 6
HEAD_CHARACTERS = 10_000
"""The head of a wide table ends here, once it has `MIN_HEAD_LINES`."""
MAX_RECORD_LINES = 1000
"""Lines in which a closing quote is sought before a line counts as bad."""
MAX_CELL_CHARACTERS = 2**26

VALID_CELL_PATTERN = re.compile(r' *"([^"]|"")*"|[^"]*')
REGULAR_QUOTING_REGEX = r'^(?:(?:"(?:[^"\n]|"")*"|[^"{0}\n]*)(?:[{0}\n]|$))*$'
"""Quotes enclose whole cells within one line. Arrow would silently accept a stray quote."""


def read_delimited(lines: Iterator[str], context: ReadContext) -> Iterator[Block]:
    """Find the delimiter and the header of `lines`, and yield the rows below the header."""
    head = _read_head(lines, min(HEAD_LINES, context.batch_size + 1) if context.is_live else HEAD_LINES)
    if not any(map(str.strip, head)):
        return
    delimiter = context.options.delimiter or _infer_delimiter(head, context.key_name)
    if delimiter == " ":
        head = list(map(_collapse_spaces, head))
        lines = map(_collapse_spaces, lines)
    head_records = dict(_parse_records(head, delimiter, 0, strict=False))
    if not head_records:
        return
    names, line_offset = parse_header(head_records, context)
    lines = chain(head[line_offset:], lines)
    if delimiter in "\t|":
        lines = _escape_literal_quotes(lines, delimiter, len(names))
    if context.on_bad_line:
        lines = _blank_bad_lines(lines, delimiter, names, line_offset, context.is_live, context.on_bad_line)
    yield from read_data_lines(lines, delimiter, names, line_offset, context)


def read_data_lines(
    lines: Iterator[str], delimiter: str, names: list[str], line_offset: int, context: ReadContext
) -> Iterator[Block]:
    """Yield blocks with the columns `names`. `lines` follow the first `line_offset` lines of the file."""
    block_size = context.compute_block_size(len(names))
    syntax: Syntax = "semicolons" if delimiter == ";" else "commas"
    for block_lines in iter(lambda: list(islice(lines, block_size)), []):
        line_numbers = line_offset + 1 + np.arange(len(block_lines))
        is_long = len(block_lines) >= context.config.min_arrow_lines
        columns = parse_with_arrow(block_lines, delimiter, names) if is_long else None
        if columns is None:
            records = dict(
                islice(_parse_records(chain(block_lines, lines), delimiter, line_offset), block_size)
            )
            if not records:
                return
            rows = (_fit_to_header(line_number, fields, names) for line_number, fields in records.items())
            columns = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
            line_numbers = np.array(list(records))
            if line_numbers[-1] - line_offset > len(records):
                _note_merged_rows(records, delimiter, context.notes)
        line_offset = int(line_numbers[-1])
        yield Block(dict(zip(names, columns, strict=True)), line_numbers, syntax)


def format_csv_line(cells: Iterable[Any], delimiter: str = ",") -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerow(cells)
    return buffer.getvalue()


def parse_with_arrow(lines: list[str], delimiter: str, names: list[str]) -> list[pa.Array] | None:
    """Return the columns of `lines`, or None unless each line is one complete, regular row."""
    if delimiter not in f"{DELIMITERS} ":
        return None
    if not all(map(str.strip, lines, repeat(f'{BLANK_CHARACTERS}"{delimiter}'))):
        return None
    text = "".join(lines)
    scalar = pa.scalar(text, pa.string())
    if '"' in text and not pc.match_substring_regex(scalar, REGULAR_QUOTING_REGEX.format(delimiter)).as_py():
        return None
    content = scalar.as_buffer()
    # Arrow also cancels on a signal, even if its handler lets the program continue.
    with suppress(pa.ArrowInvalid, pa.ArrowCancelled):
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=content.size + 1),
            arrow_csv.ParseOptions(delimiter=delimiter),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        return [column.chunk(0) for column in table.combine_chunks().columns]
    return None


def _parse_records(
    lines: Iterable[str], delimiter: str, line_offset: int, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yield the fields of each non-blank record, with the number of its last line."""
    csv.field_size_limit(max(MAX_CELL_CHARACTERS, csv.field_size_limit()))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line_number = line_offset
    try:
        for fields in reader:
            line_number = line_offset + reader.line_num
            if fields and (fields[-1].strip(BLANK_CHARACTERS) or "".join(fields).strip(BLANK_CHARACTERS)):
                yield line_number, fields
    except csv.Error as error:
        message = f"line {line_number + 1} has a stray or unclosed quote ({error}), or --delimiter is needed."
        raise InputError(message, line_number + 1) from None


def _fit_to_header(line_number: int, fields: list[str], names: list[str]) -> list[str]:
    """Add or drop empty trailing `fields`, as spreadsheets do. Any other difference in length is an error."""
    if len(fields) == len(names):
        return fields
    absent_names = names[len(fields) :]
    has_extra_values = bool("".join(fields[len(names) :]).strip())
    if has_extra_values or not all(isinstance(name, GeneratedName) for name in absent_names):
        raise InputError(
            f"line {line_number} has {len(fields)} field(s), but the header has {len(names)}. Correct the "
            "line, or skip it with --bad-lines FILE. If the columns are split wrongly, pass --delimiter.",
            line_number,
        )
    return fields[: len(names)] + [""] * len(absent_names)


def _read_head(lines: Iterator[str], line_count: int) -> list[str]:
    """Consume `line_count` non-blank `lines`, or fewer if they are long."""
    head = []
    character_count = 0
    for line in lines:
        head.append(line)
        character_count += len(line)
        if line.strip():
            line_count -= 1
        if line_count == 0 or (character_count > HEAD_CHARACTERS and len(head) >= MIN_HEAD_LINES):
            break
    return head


def _infer_delimiter(head: list[str], key_name: str) -> str:
    # Cells may be full of commas or bars, but the delimiter must occur in the header.
    header = "".join(line for line in head if key_name.casefold() in line.casefold()) or "".join(head)
    candidates = [delimiter for delimiter in DELIMITERS if delimiter in header]
    if not candidates:
        is_single_column = normalize_name(key_name) in map(normalize_name, head)
        return "," if is_single_column else " "
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv  # It is slow to import, and seldom needed.

    sample = "".join(line[:HEAD_CHARACTERS] for line in head).replace("\0", "")
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    if dialect is None:
        raise InputError("cannot tell what separates the columns. Name it with --delimiter.")
    return dialect.delimiter or candidates[0]


def _collapse_spaces(line: str) -> str:
    return (line.strip() if '"' in line else " ".join(line.split())) + "\n"


def _note_merged_rows(records: dict[int, list[str]], delimiter: str, notes: list[str]) -> None:
    """Add one note if two stray quotes seem to have merged the rows between them into a cell."""
    message = "ends a quoted cell whose lines look like rows. If they are, remove its quotes."
    if any(message in note for note in notes):
        return
    for line_number, fields in records.items():
        for cell in fields:
            if "\n" in cell and cell.count(delimiter) == cell.count("\n") * (len(fields) - 1):
                notes.append(f"Line {line_number} {message}")
                return


def _escape_literal_quotes(lines: Iterator[str], delimiter: str, column_count: int) -> Iterator[str]:
    """Escape a stray quote in a complete row that precedes another. Many TSV writers never quote."""
    is_inside_quotes = False
    lookahead: list[str] = []
    for line in iter(lambda: lookahead.pop() if lookahead else next(lines, ""), ""):
        if '"' in line:
            cells = line.rstrip("\n").split(delimiter)
            is_complete_row = not is_inside_quotes and len(cells) == column_count
            if is_complete_row and not all(map(VALID_CELL_PATTERN.fullmatch, cells)):
                if _has_unpaired_quote(line):
                    lookahead.extend(islice(lines, 1))
                if all(next_line.count(delimiter) == column_count - 1 for next_line in lookahead):
                    line = format_csv_line(cells, delimiter)
            if _has_unpaired_quote(line):
                is_inside_quotes = not is_inside_quotes
        yield line


def _has_unpaired_quote(line: str) -> bool:
    return line.count('"') % 2 == 1


def _blank_bad_lines(
    lines: Iterator[str],
    delimiter: str,
    names: list[str],
    line_offset: int,
    is_live: bool,
    on_bad_line: BadLineHandler,
) -> Iterator[str]:
    """Replace each invalid line by a blank one. In a pipe, a record is always one line."""

    def find_error(record: list[str]) -> str | None:
        try:
            for line_number, fields in _parse_records(record, delimiter, line_offset):
                _fit_to_header(line_number, fields, names)
        except InputError as error:
            return str(error)
        return None

    lookahead: list[str] = []
    for line in iter(lambda: lookahead.pop(0) if lookahead else next(lines, ""), ""):
        record = [line]
        is_regular = '"' not in line and line.count(delimiter) == len(names) - 1
        cause = None if is_regular else find_error(record)
        if cause and _has_unpaired_quote(line) and not is_live:
            lookahead.extend(islice(lines, MAX_RECORD_LINES - len(lookahead)))
            closing_counts = (count for count, text in enumerate(lookahead, 1) if _has_unpaired_quote(text))
            extra_count = next(closing_counts, 0)
            if extra_count and not find_error([line, *lookahead[:extra_count]]):
                record += lookahead[:extra_count]
                del lookahead[:extra_count]
                cause = None
        if cause:
            on_bad_line(line_offset + 1, cause, line)
            record = ["\n"]
        line_offset += len(record)
        yield from record
