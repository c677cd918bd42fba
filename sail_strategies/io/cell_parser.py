"""Convert whole columns of cells to numbers and times.

`data.values` defines what a value means. Arrow parses the standard spellings about 100 times faster.
"""

import datetime as dt
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data.values import DIGIT_CODE_PATTERN, MISSING_MARKERS, DateOrder, Kind, parse_number, parse_time
from ..data.values.dates import (
    DATE_AND_CLOCK_REGEX,
    INTERVAL_REGEX,
    INTERVAL_START,
    MAX_UTC_OFFSET,
    get_utc_offset,
    parse_date,
    parse_time_of_day,
)
from ..data.values.numbers import MAX_EXACT_INTEGER, infer_decimal_mark
from .blocks import factorize_cells, map_cells, normalize_text
from .options import FileOptions

NUMBER_TYPE = pa.float64()
TIME_TYPE = pa.timestamp("us")
NULL_TEXT = pa.scalar(None, pa.string())
ONE_SECOND = np.timedelta64(1_000_000, "us")
PROBE_CELLS = 200
"""Arrow is slow on each cell that fails to convert, so a long column is first tried on so many cells."""
COMMA_PROBE_CELLS = 1000
"""Cells whose commas are replaced to test whether a column holds numbers."""

ParsedTimes = tuple[np.ndarray, Any]
"""Instants or NaT, and their zone: None, a zone's name, or each row's UTC offset in seconds."""


class CellParser:
    """Parses cells with a file's decimal mark and its markers of missing values.

    Attributes
    ----------
    decimal_mark : str or None
        None until the option or a number has determined it.
    missing_texts : set of str
        The values of the `missing` option.
    """

    def __init__(self, options: FileOptions) -> None:
        self.decimal_mark: str | None = options.decimal
        self.missing_texts = {normalize_text(str(value)) for value in options.missing}
        self._markers = MISSING_MARKERS | {text.lower() for text in self.missing_texts}
        self._marker_array = pa.array(self._markers)
        parsed = [parse_number(text.replace(",", "."), ".") for text in self.missing_texts]
        sentinels = [value for value in parsed if value is not None]
        self._sentinels = np.append(sentinels, np.array(sentinels, np.float32))

    def update_decimal_mark(self, columns: Iterable[tuple[str, pa.Array]], expects_commas: bool) -> None:
        """Infer the decimal mark from the named numeric `columns`, unless it is known."""
        if self.decimal_mark is None:
            cells = (
                (name, cell.as_py().strip())
                for name, column in columns
                if _contains_any(column, b".,")
                for cell in column.filter(pc.match_substring_regex(column, "[.,]"))
            )
            self.decimal_mark = infer_decimal_mark(cells, expects_commas)

    def is_marker(self, text: str) -> bool:
        return text.lower() in self._markers

    def count_texts(self, cells: pa.Array) -> dict[str, int]:
        """Count the distinct `cells`, apart from the values of the `missing` option."""
        texts, indices = factorize_cells(cells)
        counts = zip(texts, np.bincount(indices).tolist(), strict=True)
        return {text: count for text, count in counts if text not in self.missing_texts}

    def parse_texts(self, cells: pa.Array) -> np.ndarray:
        """Return strings, with None for missing values."""
        return map_cells(cells, lambda text: text if text and text not in self.missing_texts else None)

    def parse_numbers(self, cells: pa.Array) -> np.ndarray:
        """Return floats, with NaN for each cell that is missing or is not a number."""
        if get_stored_kind(cells) == "number":
            return self._mask_sentinels(cells.to_numpy(zero_copy_only=False).astype(float, copy=False))
        cells = self.mask_markers(cells.cast(pa.string()))
        numbers = self.parse_plain_numbers(cells)
        if numbers is not None:
            return numbers
        decimal_mark = self.decimal_mark or "."
        return self._mask_sentinels(map_cells(cells, lambda text: parse_number(text, decimal_mark), float))

    def parse_plain_numbers(self, cells: pa.Array) -> np.ndarray | None:
        """Return floats if Arrow can convert every one of the string `cells`, and otherwise None."""
        if self.decimal_mark == ",":
            if _contains_any(cells, b"."):
                return None
            cells = _replace_commas(cells)
        numbers = _try_cast(cells, NUMBER_TYPE)
        return None if numbers is None else self._mask_sentinels(numbers)

    def parse_times(
        self, cells: pa.Array, order: DateOrder | None, parse_time: Callable[[str], dt.datetime | None] | None
    ) -> ParsedTimes:
        """Parse `cells` with `parse_time` if it is given, and otherwise as any date in the given `order`."""
        if get_stored_kind(cells) == "time":
            return cells.to_numpy(zero_copy_only=False), cells.type.tz
        cells = cells.cast(pa.string())
        if parse_time:
            return _convert_to_utc(*_split_datetimes(map_cells(self.mask_markers(cells), parse_time)))
        times = None if self.missing_texts else _try_cast(cells, TIME_TYPE)
        return _parse_any_times(self.mask_markers(cells), order) if times is None else (times, None)

    def find_invalid_cells(self, cells: pa.Array, parsed: np.ndarray) -> dict[int, str]:
        """Return, by row, the `cells` that are NaN or NaT in `parsed` although they are not missing."""
        rows = np.flatnonzero(np.isnan(parsed))
        if not len(rows):
            return {}
        is_invalid = map_cells(cells.take(rows), self._is_invalid, bool)
        rows = rows[is_invalid]
        return dict(zip(rows.tolist(), map_cells(cells.take(rows)), strict=True)) if len(rows) else {}

    def mask_markers(self, cells: pa.Array) -> pa.Array:
        """Trim the string `cells`, and replace markers of missing values by null."""
        cells = pc.ascii_trim_whitespace(cells)
        return pc.if_else(pc.is_in(pc.ascii_lower(cells), self._marker_array), NULL_TEXT, cells)

    def _is_invalid(self, text: str) -> bool:
        if self.is_marker(text):
            return False
        value = parse_number(text, self.decimal_mark or ".")
        return value is None or value not in self._sentinels

    def _mask_sentinels(self, numbers: np.ndarray) -> np.ndarray:
        return (
            np.where(np.isin(numbers, self._sentinels), np.nan, numbers) if len(self._sentinels) else numbers
        )


def get_stored_kind(cells: pa.Array) -> Kind | None:
    """Return the kind that the Arrow type of `cells` implies, or None for strings."""
    if cells.type == pa.string():
        return None
    return "time" if pa.types.is_timestamp(cells.type) else "number"


def infer_plain_kind(cells: pa.Array) -> Kind | None:
    """Return the kind of the string `cells` if Arrow can convert them all and none is a code, or None."""
    probe = cells
    if _contains_any(cells, b","):
        probe = pc.replace_substring(cells.drop_null()[:COMMA_PROBE_CELLS], ",", ".")
    numbers = _try_cast(probe, NUMBER_TYPE)
    if numbers is None:
        return None if _try_cast(cells, TIME_TYPE) is None else "time"
    has_codes = not _contains_any(cells, b".,") and _count_codes(cells) > 0
    return None if has_codes or np.isnan(numbers).all() else "number"


def has_long_integers(cells: pa.Array) -> bool:
    """Return whether `cells` are integers of which a float would round some."""
    if pa.types.is_integer(cells.type):
        return any(abs(bound or 0) > MAX_EXACT_INTEGER for bound in pc.min_max(cells).as_py().values())
    return cells.type == pa.string() and not _contains_any(cells, b".,") and _count_codes(cells) > 0


def _count_codes(cells: pa.Array) -> int:
    return pc.match_substring_regex(cells, f"^({DIGIT_CODE_PATTERN.pattern})$").true_count


def attach_zone(instants: np.ndarray, zone: Any) -> Any:
    """Return `instants` as pandas holds them: a column with one zone, or datetimes with their own offsets."""
    utc_times = pd.array(instants).tz_localize(dt.UTC)
    if isinstance(zone, str):
        return utc_times.tz_convert(zone)
    offsets = pd.unique(zone[~np.isnat(instants)])
    fixed_zones = {offset: dt.timezone(dt.timedelta(seconds=offset)) for offset in offsets}
    if len(fixed_zones) == 1:
        return utc_times.tz_convert(*fixed_zones.values())
    times = np.full(len(zone), None)
    for offset, fixed_zone in fixed_zones.items():
        times[zone == offset] = utc_times[zone == offset].tz_convert(fixed_zone).to_pydatetime()
    return times


def _parse_any_times(cells: pa.Array, order: DateOrder | None) -> ParsedTimes:
    first_text = cells.drop_null()[:1].to_pylist()
    if first_text and re.match(INTERVAL_REGEX, first_text[0]):
        cells = pc.replace_substring_regex(cells, INTERVAL_REGEX, INTERVAL_START)
    times = _try_cast(cells, TIME_TYPE)
    if times is not None:
        return times, None
    times = _try_cast(cells, pa.timestamp("us", "UTC"))
    if times is not None:
        offsets = map_cells(pc.utf8_slice_codeunits(cells, -len("+01:00")), _parse_iso_offset, float)
        if offsets.min() < -MAX_UTC_OFFSET:  # "22:00-23:00" is an interval, not a UTC offset.
            return times + offsets * ONE_SECOND, None
        return times, offsets

    # Dates and times of day repeat, so parsing them separately saves most of the work.
    dates, clocks = _split_dates_and_clocks(cells)
    seconds, offsets = map_cells(clocks, lambda text: parse_time_of_day(text) or (np.nan, np.nan), float).T
    times = map_cells(dates, lambda text: parse_date(text, order), "M8[us]")
    times += np.round(seconds * 1e6).astype("m8[us]")
    is_unparsed = np.isnat(times)
    if is_unparsed.any():
        datetimes = map_cells(cells.filter(is_unparsed), lambda text: parse_time(text, order))
        times[is_unparsed], offsets[is_unparsed] = _split_datetimes(datetimes)
    return _convert_to_utc(times, offsets)


def _split_datetimes(datetimes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the wall-clock times and the UTC offsets (or NaN) of `datetimes`."""
    wall_clocks = np.array([time and time.replace(tzinfo=None) for time in datetimes], "M8[us]")
    return wall_clocks, np.array(list(map(get_utc_offset, datetimes)))


def _convert_to_utc(wall_clocks: np.ndarray, offsets: np.ndarray) -> ParsedTimes:
    """A row without an offset takes that of its neighbour, if any row has one."""
    if np.isnan(offsets).all():
        return wall_clocks, None
    offsets = pd.Series(offsets).ffill().bfill().to_numpy()
    return wall_clocks - offsets * ONE_SECOND, offsets


def _parse_iso_offset(ending: str) -> float:
    """Return the UTC offset in seconds, from the last characters of an ISO 8601 time."""
    match = re.search(r"([-+])(\d\d):?(\d\d)?$", ending)
    if match is None:
        return 0.0
    seconds = int(match[2]) * 3600 + int(match[3] or 0) * 60
    return -seconds if match[1] == "-" else seconds


def _split_dates_and_clocks(cells: pa.Array) -> list[pa.Array]:
    """Split all `cells` at the position of the first, which is much faster than a search in each."""
    first_text = cells[0].as_py() or ""
    match = re.match(DATE_AND_CLOCK_REGEX, first_text)
    if match:
        date_end = match.end("date")
        clock_start = match.start("clock")
        separators = pc.utf8_slice_codeunits(cells, date_end, clock_start)
        if not pc.not_equal(separators, first_text[date_end:clock_start]).true_count:
            return [pc.utf8_slice_codeunits(cells, 0, date_end), pc.utf8_slice_codeunits(cells, clock_start)]
    return pc.extract_regex(cells, DATE_AND_CLOCK_REGEX).flatten()


def _try_cast(cells: pa.Array, dtype: pa.DataType) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        if len(cells) > 10 * PROBE_CELLS:
            cells[:PROBE_CELLS].cast(dtype)
        return cells.cast(dtype).to_numpy(zero_copy_only=False)
    return None


def _replace_commas(cells: pa.Array) -> pa.Array:
    """Replace commas by points in the data buffer, which is many times faster than cell by cell."""
    *layout_buffers, content = cells.buffers()
    replaced = pa.py_buffer(bytes(content or b"").translate(bytes.maketrans(b",", b".")))
    return pa.Array.from_buffers(cells.type, len(cells), [*layout_buffers, replaced], offset=cells.offset)


def _contains_any(cells: pa.Array, characters: bytes) -> bool:
    """Return whether the data buffer of the string `cells` has any of `characters`."""
    content = b"" if get_stored_kind(cells) else bytes(cells.buffers()[2] or b"")
    return any(character in content for character in characters)
