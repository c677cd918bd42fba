"""CSV output that is safe to open in a spreadsheet and to print."""

import csv
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from ..display.text import escape_control_characters
from ..storage.files import open_atomic

FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")
"""A spreadsheet in another locale also splits cells at semicolons or tabs."""
SIGNED_NUMBER = re.compile(r"[-+][0-9]+(\.[0-9]+)?")


@lru_cache(maxsize=4096)
def escape_formula(text: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would evaluate.

    >>> escape_formula("=1+1"), escape_formula("-1"), escape_formula("a-b")
    ("'=1+1", '-1', 'a-b')
    """
    return text if SIGNED_NUMBER.fullmatch(text) else FORMULA_START.sub(r"\1'", text)


class CsvWriter:
    """Writes batches that are given as columns by name.

    Parameters
    ----------
    file : text file
        Where to write.
    has_header : bool
        Whether the file is being continued, and has its header already.
    flush_each_batch : bool
        Whether a reader is waiting for the rows. That is always so on a terminal.
    """

    def __init__(self, file: IO[str], *, has_header: bool = False, flush_each_batch: bool = False) -> None:
        self._file = file
        self._writer = csv.writer(file, lineterminator="\n")
        self._has_header = has_header
        self._is_terminal = file.isatty()
        self._flush_each_batch = flush_each_batch or self._is_terminal

    def write(self, columns: Mapping[Any, Any]) -> None:
        if not self._has_header:
            self._writer.writerow(self._escape_text(str(name)) for name in columns)
            self._has_header = True
        self._writer.writerows(zip(*map(self._format_column, columns.values()), strict=True))
        if self._flush_each_batch:
            self.flush()

    def flush(self) -> None:
        self._file.flush()

    def _escape_text(self, text: str) -> str:
        text = escape_formula(text)
        return escape_control_characters(text) if self._is_terminal else text

    def _format_column(self, column: Any) -> Iterable[Any]:
        """Return the cells of `column`, with None for a missing value."""
        if isinstance(column, range):
            return column
        values = np.asarray(column)
        if values.dtype.kind == "M":
            return _format_times(values)
        if values.dtype.kind in "iub" or (values.dtype.kind == "f" and not np.isnan(values).any()):
            return values.tolist()
        cells = values.astype(object)
        cells[pd.isna(values)] = None
        return [self._escape_text(cell) if isinstance(cell, str) else cell for cell in cells.tolist()]


def _format_times(times: np.ndarray) -> list[str | None]:
    """Return ISO 8601 strings, with fractions of a second only where there are any."""
    is_whole_second = times.astype("datetime64[s]") == times
    texts = np.where(is_whole_second, np.datetime_as_string(times, "s"), np.datetime_as_string(times))
    return [None if text == "NaT" else text.replace("T", " ") for text in texts.tolist()]


def write_csv_file(path: Path, frame: pd.DataFrame) -> None:
    """Write `frame` atomically, for its owner alone."""
    with open_atomic(path, text=True, private=True) as file:
        CsvWriter(file).write(dict(frame.items()))
