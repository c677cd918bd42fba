"""Find the header among the first records of a delimited file."""

import re
from itertools import islice, pairwise

from ...data.values.column_names import normalize_name
from ...data.values.inference import infer_kind
from ...data.values.numbers import is_number
from ..blocks import ReadContext, make_column_names, normalize_text

MAX_EXTRA_HEADER_ROWS = 3
"""Rows of units, or further levels of a pandas header."""
MIN_PERIOD_COLUMNS = 3
YEAR = re.compile(r"(19|20)\d\d")
SAMPLE_ROWS = 5
SAMPLE_COLUMNS = 20
"""The corner of the data with which an extra header row is compared."""
MAX_COMPARED_CELLS = 500
"""Cells of the data in which the values of a possible header are sought."""

Records = dict[int, list[str]]
"""The fields of each record, by its line number."""


def parse_header(records: Records, context: ReadContext) -> tuple[list[str], int]:
    """Return the column names, and the number of lines that precede the data."""
    key = normalize_name(context.find_key_name(text for row in records.values() for text in row))
    header_line = _find_header_line(records, key)
    fields = list(records[header_line])
    records_below = {line: record for line, record in records.items() if line > header_line}
    rows_below = list(records_below.values())
    if header_line > min(records):
        context.add_note(f"The table begins at line {header_line}; the text above it is skipped.")
    if _is_data_row(fields, rows_below, key):
        context.add_note(f"There is no header, so the columns are 'column 1' to 'column {len(fields)}'.")
        return [f"column {index}" for index in range(1, len(fields) + 1)], header_line - 1

    if _has_unlabelled_row_names(fields, rows_below):
        fields.insert(0, "")
    if fields[0] == "#" and all(len(row) == len(fields) - 1 for row in rows_below):
        del fields[0]  # NumPy writes its header as a comment.
    last_line = header_line
    for last_line, row in _find_extra_header_rows(records_below, len(fields)).items():
        if not "".join(row[1:]).strip():
            fields[0] = row[0]  # pandas writes the name of the index on a line of its own.
        context.add_note(f"Line {last_line} holds no number or time, and is read as part of the header.")
    return make_column_names(fields, f"line {header_line} is the header, and"), last_line


def _find_header_line(records: Records, key: str) -> int:
    """Skip titles and export details, which leave most fields empty and do not name the `key` column."""
    values = {line: [normalize_text(text) for text in row if text.strip()] for line, row in records.items()}
    max_value_count = max(map(len, values.values()))
    candidates = [line for line in values if len(values[line]) > max_value_count / 2]
    for line in sorted(candidates, key=lambda line: (-len(records[line]), line)):
        has_numbers = any(re.fullmatch(r"[-+.,\d]+", text) for text in values[line])
        if key in map(normalize_name, values[line]) and (line == candidates[0] or not has_numbers):
            return line
    return candidates[0]


def _is_data_row(fields: list[str], rows_below: list[list[str]], key: str) -> bool:
    """Return whether `fields` are data rather than a header: numbers, or values that recur below them."""
    cells = list(map(normalize_text, fields))
    row_count = max(SAMPLE_ROWS, MAX_COMPARED_CELLS // len(fields))
    rows = [list(map(normalize_text, row)) for row in rows_below[:row_count]]
    rows = [row for row in rows if row != cells]
    has_key = key in map(normalize_name, cells)
    if has_key and not is_number(key) and not any(key in map(normalize_name, row) for row in rows):
        return False
    if all(map(str.isdecimal, cells)) and all(int(right) == int(left) + 1 for left, right in pairwise(cells)):
        return False  # pandas numbers the columns that have no names.
    if rows and _are_period_names(cells, rows[0]):
        return False
    is_data = [
        _is_number_or_time(cell) or any(cell in row[index : index + 1] for row in rows)
        for index, cell in enumerate(cells)
        if cell
    ]
    if has_key:
        return all(is_data)
    return sum(is_data) > len(is_data) / 2 or (key.startswith("column") and any(is_data))


def _has_unlabelled_row_names(fields: list[str], rows: list[list[str]]) -> bool:
    """Return whether each row starts with a name or number that has no header field, as R writes it."""
    if len(rows) < 2 or not all(len(row) == len(fields) + 1 and row[-1].strip() for row in rows):
        return False
    names = [row[0] for row in rows]
    if all(map(str.isdecimal, names)) and all(int(left) < int(right) for left, right in pairwise(names)):
        return True
    return len(set(names)) == len(names) and infer_kind(dict.fromkeys(names, 1)) != "number"


def _find_extra_header_rows(records: Records, column_count: int) -> Records:
    """Return the leading `records` that have only text in the columns of numbers and times."""
    later_rows = list(records.values())[MAX_EXTRA_HEADER_ROWS:]
    sample = [row[:SAMPLE_COLUMNS] for row in later_rows if len(row) == column_count][:SAMPLE_ROWS]
    kinds = [infer_kind(dict.fromkeys(map(normalize_text, cells), 1)) for cells in zip(*sample, strict=True)]
    extra_rows = {}
    for line, row in islice(records.items(), MAX_EXTRA_HEADER_ROWS):
        pairs = zip(row, kinds, strict=False)
        cells = [normalize_text(cell) for cell, kind in pairs if kind in ("number", "time")]
        is_text = len(cells) >= 2 and infer_kind(dict.fromkeys(cells, 1)) == "text"
        if not is_text or any(map(_is_number_or_time, cells)):
            break
        extra_rows[line] = row
    return extra_rows


def _are_period_names(cells: list[str], next_row: list[str]) -> bool:
    """Return whether the last `cells` are dates above numbers, or consecutive years, as in a wide table.

    Cells without a digit may follow them, such as "Total".
    """
    end = max((index + 1 for index, cell in enumerate(cells) if re.search(r"\d", cell)), default=0)
    cells = cells[:end]
    next_row = next_row[:end]
    last_cells = cells[-MIN_PERIOD_COLUMNS:]
    if len(last_cells) < MIN_PERIOD_COLUMNS:
        return False
    if all(YEAR.fullmatch(cell) for cell in last_cells):
        return all(int(right) == int(left) + 1 for left, right in pairwise(last_cells))
    are_dates = all(infer_kind({cell: 1}) == "time" for cell in last_cells)
    cells_below = [cell for cell in next_row[-MIN_PERIOD_COLUMNS:] if cell]
    return are_dates and bool(cells_below) and all(infer_kind({cell: 1}) == "number" for cell in cells_below)


def _is_number_or_time(text: str) -> bool:
    """A spreadsheet's error value, such as #DIV/0!, counts as a number."""
    return text.startswith("#") or infer_kind({text: 1}) in ("number", "time")
