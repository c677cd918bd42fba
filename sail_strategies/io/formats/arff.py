"""Read dense and sparse ARFF files.

SciPy's reader rejects string attributes, and river's cannot distinguish a sparse 0 from a missing value.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from ..blocks import Block, ReadContext, make_column_names
from ..errors import InputError
from .delimited import format_csv_line, read_data_lines

QUOTED_REGEX = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
ATTRIBUTE_PATTERN = re.compile(rf"\s*@attribute\s+({QUOTED_REGEX}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
DATE_TYPE_PATTERN = re.compile(rf"date\s+({QUOTED_REGEX}|[^%]+)", re.IGNORECASE)
CELL_PATTERN = re.compile(
    rf"(?:\d+\s+(?={QUOTED_REGEX}))?(?:{QUOTED_REGEX})|%.*|[^,\s{{}}](?:(?!\s%)[^,\t{{}}])*"
)
ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
JAVA_DATE_FIELDS = {
    **{"y": "%Y", "yy": "%y", "yyy": "%Y", "yyyy": "%Y", "M": "%m", "MM": "%m", "MMM": "%b", "MMMM": "%B"},
    **{
        "d": "%d",
        "dd": "%d",
        "D": "%j",
        "DDD": "%j",
        "w": "%V",
        "ww": "%V",
        "E": "%a",
        "EEE": "%a",
        "EEEE": "%A",
    },
    **{"H": "%H", "HH": "%H", "h": "%I", "hh": "%I", "m": "%M", "mm": "%M", "s": "%S", "ss": "%S"},
    **{"SSS": "%f", "a": "%p", "Z": "%z", "X": "%z", "XX": "%z", "XXX": "%z", "z": "%Z"},
}
"""The `strptime` directive for each field of Java's SimpleDateFormat."""


def read_arff(lines: Iterator[str], context: ReadContext) -> Iterator[Block]:
    header = list(takewhile(lambda line: not line.strip().lower().startswith("@data"), lines))
    attributes = [match.groups() for match in map(ATTRIBUTE_PATTERN.match, header) if match]
    names = make_column_names([_unquote_cell(name) for name, _ in attributes], "the header")
    types = dict(zip(names, (declaration for _, declaration in attributes), strict=True))
    category_names = frozenset(name for name in names if re.match(r"(?i){|str", types[name]))
    time_formats = {name: _convert_date_format(types[name]) for name in names}
    # A sparse row omits zeros, and the first value of a nominal attribute.
    defaults = [CELL_PATTERN.findall(types[name])[0] if types[name][:1] == "{" else "0" for name in names]

    line_offset = len(header) + 1
    csv_lines = (_convert_line(line, number, defaults) for number, line in enumerate(lines, line_offset + 1))
    declared_formats = {name: time_format for name, time_format in time_formats.items() if time_format}
    for block in read_data_lines(csv_lines, ",", names, line_offset, context):
        yield replace(block, category_names=category_names, time_formats=declared_formats)


def _convert_line(line: str, line_number: int, defaults: list[str]) -> str:
    """Convert a data `line` to CSV. `defaults` has each attribute's value in a sparse row that omits it."""
    if "," in line and not re.search(r"""['"{?%\t]""", line):
        return line.rstrip(", \t\n") + "\n"
    if re.search(r"^[^%]*,\s*{[\d.]+}\s*$", line):
        message = f"line {line_number} ends with a row's weight. Weights are not supported: remove them."
        raise InputError(message, line_number)
    cells = [cell for cell in CELL_PATTERN.findall(line) if cell[0] != "%"]
    if line.lstrip().startswith("{"):
        values = {index: "".join(value) for index, *value in (cell.split(None, 1) for cell in cells)}
        cells = [values.pop(str(index), default) for index, default in enumerate(defaults)]
        if values:
            raise InputError(
                f"line {line_number} has the unknown attribute index {min(values)!r}.", line_number
            )
    elif len(cells) < len(defaults):  # Weka also accepts spaces between cells.
        cells = [part for cell in cells for part in re.findall(rf"{QUOTED_REGEX}|\S+", cell)]
    return format_csv_line(map(_unquote_cell, cells))


def _unquote_cell(cell: str) -> str:
    cell = cell.strip()
    if re.fullmatch(QUOTED_REGEX, cell):
        return re.sub(r"\\(.)", lambda escape: ESCAPED_CHARACTERS.get(escape[1], escape[1]), cell[1:-1])
    return "" if cell == "?" else cell


def _convert_date_format(declaration: str) -> str | None:
    """Return the `strptime` format of a date attribute, or None for any other type and for ISO 8601."""
    date_type = DATE_TYPE_PATTERN.match(declaration)
    java_format = _unquote_cell(date_type[1]) if date_type else ""
    if not java_format or java_format.startswith("yyyy-MM-dd"):
        return None

    def convert_token(token: re.Match[str]) -> str:
        return JAVA_DATE_FIELDS.get(token[0], token[0].strip("'"))

    time_format = re.sub(r"'[^']*'|([A-Za-z])\1*", convert_token, java_format)
    return time_format if "%p" in time_format else time_format.replace("%I", "%H")
