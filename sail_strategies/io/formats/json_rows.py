"""Read JSON Lines and JSON documents. Nested values become columns such as `user.age`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.cells import check_density
from ...data.values import convert_to_text
from ...data.values.column_names import normalize_name
from ...data.values.numbers import is_number
from ..blocks import Block, ReadContext, Syntax, normalize_text
from ..errors import InputError

Row = dict[Any, Any]

TEXT_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
"""Keeps the spelling of numbers, so that a cell is interpreted as it would be in a CSV."""
NUMBER_PLACEHOLDER = "0.0"
PLACEHOLDER_DECODER = json.JSONDecoder(
    parse_float=lambda _: NUMBER_PLACEHOLDER, parse_int=lambda _: NUMBER_PLACEHOLDER
)
"""Replaces every number, which distinguishes it from a string of digits."""
TYPE_SAMPLE_ROWS = 5
"""Rows of a block that show which columns are quoted."""


def read_json_lines(lines: Iterator[str], context: ReadContext) -> Iterator[Block]:
    numbered_lines = ((line_number, line) for line_number, line in enumerate(lines, 1) if line.strip())
    for line_number, line in numbered_lines:
        block_size = context.compute_block_size(column_count=line.count(":"))
        block_lines = dict([(line_number, line), *islice(numbered_lines, block_size - 1)])
        block = decode_json_block(block_lines, context)
        if block:
            yield block


def decode_json_block(lines: dict[int, str], context: ReadContext) -> Block | None:
    """Decode `lines`, which are JSON objects by line number. Return None if none is valid."""
    rows = _decode_lines(lines, context)
    if not rows:
        return None
    sample = [PLACEHOLDER_DECODER.decode(lines[key]) for key in islice(rows, TYPE_SAMPLE_ROWS)]
    return _build_block(list(rows.values()), list(rows), "json", sample)


def read_json_document(lines: Iterator[str], context: ReadContext) -> Iterator[Block]:
    """Read an array of objects, or an object with a list for each column."""
    text = "".join(lines)
    try:
        rows = _extract_rows(TEXT_DECODER.decode(text), context)
        sample = _extract_rows(PLACEHOLDER_DECODER.decode(text), context)[:TYPE_SAMPLE_ROWS]
    except json.JSONDecodeError as error:
        raise InputError(_describe_syntax_error(error, error.lineno), error.lineno) from None
    except RecursionError:
        raise InputError("the JSON document is nested too deeply.") from None
    block_size = context.compute_block_size(len(rows[0]) if rows else 1)
    for start in range(0, len(rows), block_size):
        block_rows = rows[start : start + block_size]
        yield _build_block(block_rows, range(start + 1, start + 1 + len(block_rows)), "json array", sample)


def _extract_rows(document: Any, context: ReadContext) -> list[Row]:
    rows = document
    if isinstance(document, dict):
        rows = _find_rows(document, normalize_name(context.find_key_name(document)))
    if rows is None or not all(isinstance(row, dict) for row in rows):
        raise InputError(
            "JSON must hold one object for each row, as to_json(orient='records') writes it, or one list for "
            "each column."
        )
    return rows


def _find_rows(document: dict[str, Any], key: str) -> list[Any] | None:
    """Return the rows of an object: itself, its lists of columns, or the array that an API has put in it."""
    scalar_keys = [
        normalize_name(name) for name, value in document.items() if not isinstance(value, list | dict)
    ]
    if key in scalar_keys:
        return [document]
    for candidate in (document, *document.values()):
        if isinstance(candidate, dict) and _has_column_list(candidate, key):
            return _transpose_columns(candidate)
    lists = [value for value in document.values() if isinstance(value, list) and value]
    arrays = [value for value in lists if isinstance(value[0], dict)]
    if arrays:
        return arrays[0] if len(arrays) == 1 else None
    return [document] if scalar_keys or "." in key else None


def _has_column_list(document: dict[str, Any], key: str) -> bool:
    """Return whether `document` has a list of scalars for the column `key`."""
    lists = (
        value for name, value in document.items() if isinstance(value, list) and normalize_name(name) == key
    )
    return any(not any(isinstance(item, list | dict) for item in values) for values in lists)


def _transpose_columns(document: dict[str, Any]) -> list[Row]:
    """Convert the lists of `document` to rows. Its other values are metadata."""
    columns = {name: value for name, value in document.items() if isinstance(value, list)}
    lengths = {len(values): name for name, values in columns.items()}
    if len(lengths) > 1:
        examples = ", and ".join(f"{name!r} has {length}" for length, name in islice(lengths.items(), 2))
        raise InputError(f"the lists of the columns must have equal lengths, but {examples} values.")
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _build_block(rows: list[Row], line_numbers: Sequence[int], syntax: Syntax, sample: list[Row]) -> Block:
    """`sample` is the first rows as `PLACEHOLDER_DECODER` reads them."""
    columns: dict[str, pa.Array] = {}
    for name, cells in flatten_rows(rows):
        # "a.b" and {"a": {"b": ...}} are the same column.
        columns[name] = pc.coalesce(columns[name], cells) if name in columns else cells
    sample_values = {name: set(cells.to_pylist()) - {None} for name, cells in flatten_rows(sample)}
    numeric_names = {name for name, values in sample_values.items() if NUMBER_PLACEHOLDER in values}
    string_names = {name for name, values in sample_values.items() if values} - numeric_names
    return Block(columns, np.array(line_numbers), syntax, frozenset(string_names if numeric_names else ()))


def _decode_lines(lines: dict[int, str], context: ReadContext) -> dict[int, Row]:
    """Return the object on each valid line, by line number."""
    # Decoding all lines at once is twice as fast, but cannot locate an error.
    with suppress(json.JSONDecodeError, RecursionError):
        values = TEXT_DECODER.decode(f"[{','.join(lines.values())}]")
        if len(values) == len(lines) and set(map(type, values)) == {dict}:
            return dict(zip(lines, values, strict=True))
    rows = {}
    for line_number, line in lines.items():
        try:
            rows[line_number] = _decode_line(line, line_number)
        except InputError as error:
            if context.on_bad_line is None:
                raise
            context.on_bad_line(line_number, str(error), line)
    return rows


def _decode_line(line: str, line_number: int) -> Row:
    advice = "JSON Lines has one complete object on each line."
    try:
        row = TEXT_DECODER.decode(line.rstrip())
    except json.JSONDecodeError as error:
        raise InputError(f"{_describe_syntax_error(error, line_number)} {advice}", line_number) from None
    except RecursionError:
        raise InputError(f"line {line_number} is nested too deeply.", line_number) from None
    if not isinstance(row, dict):
        raise InputError(f"line {line_number} is not a JSON object. {advice}", line_number)
    return row


def _describe_syntax_error(error: json.JSONDecodeError, line_number: int) -> str:
    return f"line {line_number} is not valid JSON ({error.msg}, at character {error.colno})."


def flatten_rows(rows: list[Row], prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    """Yield a name and a string array for each key of `rows`, and recursively for each nested key."""
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    try:
        check_density(rows, len(keys))
    except ValueError as error:
        raise InputError(str(error)) from None
    cells = list(chain.from_iterable(map(row.get, keys) for row in rows))
    for index, key in enumerate(keys):
        name = normalize_text(f"{prefix}{key}")
        values = cells[index :: len(keys)]
        try:
            yield name, pa.array(values, pa.string())
        except (pa.ArrowTypeError, pa.ArrowInvalid, UnicodeError):
            nested_rows = list(map(_to_nested_row, values))
            yield from flatten_rows([row or {} for row in nested_rows], f"{name}.")
            pairs = zip(values, nested_rows, strict=True)
            texts = [_to_valid_text(value) if row is None else None for value, row in pairs]
            if any(texts):
                yield name, pa.array(texts, pa.string())


def _to_nested_row(value: Any) -> Row | None:
    """Return an object as it is, a list of numbers by its indices, and None for any other value."""
    if type(value) is list and all(map(_is_numeric_item, value)):
        return dict(enumerate(value))
    return value if type(value) is dict else None


def _is_numeric_item(item: Any) -> bool:
    if type(item) is list:
        return bool(item) and all(map(_is_numeric_item, item))
    return item is None or str(item).lower() == "nan" or is_number(str(item))


def _to_valid_text(value: Any) -> str | None:
    """Escape lone surrogates, which JSON can hold and UTF-8 cannot."""
    text = convert_to_text(value)
    return text and text.encode(errors="backslashreplace").decode()
