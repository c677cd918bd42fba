"""Read a sheet of a workbook as the CSV that it would be saved as, with numbers and dates unrounded."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

from ...data.values.column_names import normalize_name
from ..blocks import Block, ReadContext
from ..errors import InputError
from .delimited import HEAD_LINES, format_csv_line, read_delimited


def read_workbook(file: IO[bytes], context: ReadContext) -> Iterator[Block]:
    from python_calamine import CalamineError, load_workbook

    try:
        workbook = load_workbook(file)
        sheet = workbook.get_sheet_by_name(_choose_sheet(workbook, context), load_merged_cells=False)
        rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"cannot be read as a workbook: {error}") from error
    lines = (format_csv_line(map(_format_cell, row)) for row in rows)
    return read_delimited(lines, replace(context, options=replace(context.options, delimiter=",")))


def _choose_sheet(workbook: Any, context: ReadContext) -> str:
    """Return the name of the requested sheet, or else of the only sheet that has the key column."""

    def has_key_column(name: str) -> bool:
        head = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=HEAD_LINES)
        cells = [str(cell) for row in head for cell in row]
        return normalize_name(context.find_key_name(cells)) in map(normalize_name, cells)

    requested = context.options.sheet
    names = [
        name
        for name in workbook.sheet_names
        if not requested or normalize_name(name) == normalize_name(requested)
    ]
    if len(names) > 1:
        names = list(filter(has_key_column, names)) or names[:1]
    if len(names) != 1:
        raise InputError(f"the workbook has the sheets {workbook.sheet_names}. Name one with --sheet.")
    return names[0]


def _format_cell(cell: Any) -> Any:
    if type(cell) is dt.timedelta:
        cell = cell.total_seconds()
    return str(cell).removesuffix(".0") if type(cell) is float else cell
