"""Checksums of the rows that a run has learned, by which `--resume` recognises them."""

import datetime as dt
import struct
import zlib
from itertools import groupby
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ..io import Piece

MISSING_BYTES = np.float64("nan").tobytes()
MAX_QUEUED_BATCHES = 100
MAX_QUEUED_CELLS = 1_000_000
MAX_NAMED_CHANGES = 2
"""If more checksums than this differ, rows have moved, and the message names no column."""
LABELS_KEY = "the labels"


class Fingerprint:
    """One checksum for each column, of the values as they were read.

    It depends neither on the batches nor on a column's dtype, both of which can change as a file grows.
    """

    def __init__(self) -> None:
        self.row_count = 0
        self._checksums: dict[str, int] = {}
        self._missing_label_count = 0
        self._last_batch: Piece | None = None
        self._queued_inputs: list[pd.DataFrame] = []
        """Frames that are checksummed together later, since splitting a small one into columns is slow."""

    def add_batch(self, batch: Piece) -> None:
        X = batch.X
        # The rows of a sorted file may move as it grows, so their numbers in the file are not used.
        ids = X.index if X.index.name else np.arange(self.row_count, self.row_count + len(X))
        labels = {LABELS_KEY: batch.y}
        if isinstance(batch.y, pd.DataFrame):
            labels = {f"{LABELS_KEY} of {name!r}": column for name, column in batch.y.items()}
        columns = {**labels, "the times": batch.times, "the ids or row numbers": ids}
        self._update_checksums({name: column for name, column in columns.items() if column is not None})
        self._queued_inputs.append(X)
        queued_count = len(self._queued_inputs)
        if queued_count >= MAX_QUEUED_BATCHES or queued_count * X.size >= MAX_QUEUED_CELLS:
            self._flush_inputs()
        self._missing_label_count += int(np.count_nonzero(pd.isna(batch.y)))
        self.row_count += len(X)
        self._last_batch = batch

    def build_summary(self) -> dict[str, Any]:
        """Return plain data for `check_matches`."""
        self._flush_inputs()
        last_row = self._last_batch.X.iloc[-1] if self._last_batch else ()
        cells = [cell.replace(tzinfo=None) if isinstance(cell, dt.datetime) else cell for cell in last_row]
        return {
            "checksums": dict(self._checksums),
            "missing_labels": self._missing_label_count,
            "last_row": ["" if pd.isna(cell) else str(cell) for cell in cells],
        }

    def check_matches(self, saved: dict[str, Any]) -> None:
        """Raise a ValueError that names the cause, unless the rows so far have the summary `saved`."""
        current = self.build_summary()
        changed = [
            name for name, value in saved["checksums"].items() if current["checksums"].get(name) != value
        ]
        filled_count = saved["missing_labels"] - current["missing_labels"]
        if changed and all(name.startswith(LABELS_KEY) for name in changed) and filled_count > 0:
            cause = f"{filled_count:,} of their labels were blank then, and have been filled in"
        elif 0 < len(changed) <= MAX_NAMED_CHANGES:
            cause = f"{' and '.join(changed)} changed among them, by an edit or a line that was half written"
        elif changed or current["last_row"] != saved["last_row"]:
            cause = "rows were changed, removed or put in among them (a file is read in time order)"
        else:
            return
        raise ValueError(
            f"Cannot resume: the data does not begin with the {self.row_count:,} rows that the run has "
            f"learned: {cause}. Restore those rows, or start again with --overwrite."
        )

    def _flush_inputs(self) -> None:
        for _, frames in groupby(self._queued_inputs, lambda X: X.columns.tolist()):
            self._update_checksums(
                {f"the column {name!r}": column for name, column in pd.concat(frames).items()}
            )
        self._queued_inputs = []

    def _update_checksums(self, columns: dict[str, Any]) -> None:
        for name, column in columns.items():
            self._checksums[name] = zlib.crc32(_encode_column(column), self._checksums.get(name, 0))


def _encode_column(column: Any) -> bytes:
    values = np.asarray(column)
    if values.dtype.kind == "M":
        values = _convert_to_seconds(values)
    if values.dtype.kind in "biuf":
        return (
            np.where(np.isnan(values), np.nan, values).astype(float).tobytes()
        )  # NaN has many bit patterns.
    if infer_dtype(values, skipna=False) == "string":
        return "\0".join([*values.tolist(), ""]).encode(errors="surrogatepass")
    return b"".join(map(_encode_cell, values.tolist()))


def _convert_to_seconds(times: Any) -> Any:
    return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _encode_cell(cell: Any) -> bytes:
    if not isinstance(cell, str):
        if pd.isna(cell):
            return MISSING_BYTES
        if isinstance(cell, Real):
            return struct.pack("d", cell)
        if (
            isinstance(cell, pd.Timestamp) and cell.tz is None
        ):  # Its frame was joined to one of another dtype.
            return struct.pack("d", _convert_to_seconds(cell.to_datetime64()))
    return f"{cell}\0".encode(errors="surrogatepass")
