"""Finds the time column, the series key and the frequency of a table, and reads its times."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.schema import Schema
from ..data.values.column_names import split_name
from ..data.values.date_parts import match_part_names
from ..features.entities import EntityKey
from ..storage.persistent import Persistent
from .frequency import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    Frequency,
    count_grid_times,
    infer_frequency,
)

MAX_SAMPLE_ROWS = 1_000_000
MAX_KEY_CANDIDATES = 12
MAX_KEY_LENGTH = 3
MIN_KEY_ROWS = 3
"""Rows for each value below which an id column numbers rows, and not series."""
MIN_UNIQUE_SHARE = 0.98
"""The share of rows that must be the only one of their series and time. The rest are taken as repeats."""
MIN_GRID_CHECK_ROWS = 30
MAX_GRID_CHECK_ROWS = 20_000
MIN_UNIQUE_PERIOD_SHARE = 0.85
"""The share of rows that must keep a period of their own on the grid. Of random events, about 0.72 do."""
MIN_EVEN_GAP_SHARE = 0.7
GAP_TOLERANCE = 0.15
"""Timestamps are evenly spaced if that share of their gaps is within this fraction of the median gap."""
MIN_INTERLEAVED_GAP_RATIO = 1.5
"""Series are interleaved if their mean gap is this many times that of all rows. Two series give 2."""
PERIOD_COLUMN_NAMES = frozenset(
    {
        "t",
        "ds",
        "time",
        "timestamp",
        "period",
        "step",
        "time_step",
        "time_idx",
        "day",
        "week",
        "month",
        "year",
    }
)
"""A numeric column with such a name counts the periods, if no column holds timestamps."""
KEY_WORDS = frozenset({"id", "unique", "series"})
"""A column that is named by such words identifies the series, even if no two rows share a time."""
ENTITY_WORDS = frozenset({"store", "shop", "item", "sku", "product", "sensor", "meter"})
"""By themselves, these do so only for a constant column, since one that varies may be an input."""
GROUP_WORDS = frozenset(
    {"region", "country", "city", "site", "location", "market", "customer", "device", "machine", "station"}
)
SERIES_WORDS = KEY_WORDS | ENTITY_WORDS | GROUP_WORDS
"""A column with such a word in its name identifies series, if its values behave like those of a key."""
REVISION_WORDS = frozenset(
    {"status", "version", "revision", "revised", "corrected", "quality", "flag", "note"}
)
"""A column with such a word in its name describes a value, and so changes when the value is corrected."""


@dataclass(frozen=True)
class PanelLayout(Persistent, tag="forecast_layout"):
    """How the rows of a table form series.

    Attributes
    ----------
    time_column : hashable
        The column of times.
    key_columns : tuple
        The columns that identify a series. Empty for a single series.
    frequency : Frequency
        The grid of times.
    is_local : bool
        Whether the grid is on the wall clock of the column's time zone, as days and longer periods are.
        Shorter ones are if they keep their local times, such as 0:00 and 12:00, when the UTC offset changes.
    """

    time_column: Hashable
    key_columns: EntityKey
    frequency: Frequency
    is_local: bool

    def read_periods(self, rows: Batch) -> np.ndarray:
        """Return the period of each of `rows`, or raise if one has no time."""
        if np.isnan(rows.column(self.time_column)).any():
            raise ValueError(
                f"A forecast needs each row's time, but {self.time_column!r} has missing values."
            )
        return self.frequency.convert_to_periods(_read_times(rows, self.time_column, self.is_local))

    def check_regular_times(self, rows: Batch) -> None:
        """Raise if many of `rows` would replace each other on the grid, as irregular events do."""
        if len(rows) < MIN_GRID_CHECK_ROWS:
            return
        rows = rows[-MAX_GRID_CHECK_ROWS:]
        rows = rows[~np.isnan(rows.column(self.time_column))]
        if not len(rows):
            return
        periods = pd.factorize(self.read_periods(rows))[0]
        if _compute_unique_share(number_groups(rows, self.key_columns), periods) < MIN_UNIQUE_PERIOD_SHARE:
            raise ValueError(
                f"A forecast needs one row per series and period, but the times in {self.time_column!r} are "
                "irregular, or more frequent than those of earlier calls. Round them to a period, such as "
                "the day, and add up the rows of each series and period. If they are regular within each "
                "series, name the series key in `entities`."
            )

    def get_time_zone(self, schema: Schema) -> str | float | None:
        """Return the name or the UTC offset in seconds of the time column's zone, if it has one."""
        return dict(schema.zones).get(schema.names.index(self.time_column))


def infer_layout(rows: Batch, key_columns: EntityKey | None, time_column: Hashable | None) -> PanelLayout:
    """Infer the layout of `rows`, which may be in any order.

    Parameters
    ----------
    rows : Batch
        Rows of the series.
    key_columns : tuple or None
        The columns that identify a series. None finds the fewest that leave one row per series and time.
    time_column : hashable or None
        The column of times. None finds it.

    Raises
    ------
    ValueError
        If there is no time column, or a series has several rows at one time.
    """
    time_column = _find_time_column(rows) if time_column is None else time_column
    rows = _sample_latest_rows(rows, time_column)
    time_codes = pd.factorize(rows.column(time_column))[0]
    if key_columns is None:
        key_columns = _find_key_columns(rows, time_column, time_codes)
        _check_whole_times(rows.schema, key_columns, time_column)
    series = number_groups(rows, key_columns)
    check_unique_rows(series, time_codes, key_columns, time_column)

    local_times = _read_times(rows, time_column, is_local=True)
    frequency = infer_frequency(series, local_times) or _guess_frequency(local_times[0])
    is_local = not frequency.days_per_period < 1
    if not is_local:
        times = _read_times(rows, time_column, is_local=False)
        utc_frequency = infer_frequency(series, times) or _guess_frequency(times[0], is_subdaily=True)
        is_local = frequency.stride > MICROSECONDS_PER_HOUR and (
            count_grid_times(frequency, local_times) > count_grid_times(utc_frequency, times)
        )
        frequency = frequency if is_local else utc_frequency
    return PanelLayout(time_column, key_columns, frequency, is_local)


def check_unique_rows(
    series: np.ndarray, times: np.ndarray, key_columns: EntityKey, time_column: Hashable
) -> None:
    """Raise if many rows share their series and their time, both given as integers."""
    if _compute_unique_share(series, times) < MIN_UNIQUE_SHARE:
        raise ValueError(
            f"A forecast needs one row per series and time, but the columns {[*key_columns, time_column]} "
            "have repeated values. Add up the rows of each period, or name the series key in `entities`."
        )


def number_groups(rows: Batch, columns: EntityKey) -> np.ndarray:
    """Number the distinct combinations of `columns` in order of appearance, and return each row's number."""
    groups = np.zeros(len(rows), dtype=np.int64)
    for name in columns:
        codes, distinct = pd.factorize(rows.column(name), use_na_sentinel=False)
        groups = pd.factorize(groups * len(distinct) + codes)[0]
    return groups


def _check_whole_times(schema: Schema, key_columns: EntityKey, time_column: Hashable) -> None:
    """Raise if the inferred key holds a part of the time, as the year is beside a column of months."""
    parts = list(match_part_names((*key_columns, time_column)).values())
    if len(parts) > 1 and schema.kinds[schema.names.index(time_column)] != "time":
        raise ValueError(
            f"A forecast needs one time column, but {parts} are parts of a date. "
            "Join them first, for example with pandas.to_datetime."
        )


def _compute_unique_share(series: np.ndarray, times: np.ndarray) -> float:
    return len(pd.unique(times * (series.max() + 1) + series)) / len(series)


def _read_times(rows: Batch, name: Hashable, is_local: bool) -> np.ndarray:
    """Return the column `name` as `datetime64[us]` if it holds timestamps, and as floats otherwise."""
    if rows.schema.kinds[rows.schema.names.index(name)] != "time":
        return rows.column(name)
    seconds = rows.local_time(name) if is_local else rows.column(name)
    return np.rint(seconds * 1e3).astype(np.int64).astype("M8[ms]").astype("M8[us]")


def _find_time_column(rows: Batch) -> Hashable:
    """Return the best timestamp column, or else a number that is named as a time.

    Columns rank by a usual name, then by even spacing, and then by their number of distinct values.
    """
    columns = list(zip(rows.schema.names, rows.schema.kinds, strict=True))
    names = [name for name, kind in columns if kind == "time"] or [
        name for name, kind in columns if kind == "number" and str(name).lower() in PERIOD_COLUMN_NAMES
    ]
    if not names:
        raise ValueError(
            f"A forecast needs a time column, and none of {list(rows.schema.names)} holds timestamps. "
            "Set time_column to a column of times or of period numbers."
        )
    if len(names) == 1:
        return names[0]
    stride = max(len(rows) // MAX_SAMPLE_ROWS, 1)

    def rank_column(name: Hashable) -> tuple[bool, bool, int]:
        values = rows.column(name)[::stride]
        is_named = str(name).lower() in {"date", "ds", "time", "timestamp"}
        distinct_times = np.unique(values[~np.isnan(values)])
        return is_named, _are_even_gaps(np.diff(distinct_times)), len(distinct_times)

    return max(names, key=rank_column)


def _are_even_gaps(gaps: np.ndarray) -> bool:
    """Return whether there are several `gaps` between times, and most are about equal."""
    if len(gaps) < 2:
        return False
    median_gap = np.median(gaps)
    return bool(np.mean(np.abs(gaps - median_gap) <= GAP_TOLERANCE * median_gap) >= MIN_EVEN_GAP_SHARE)


def _sample_latest_rows(rows: Batch, time_column: Hashable) -> Batch:
    times = rows.column(time_column)
    if np.isnan(times).all():
        raise ValueError(f"A forecast needs each row's time, but {time_column!r} has only missing values.")
    first_time = np.nanquantile(times, max(1 - MAX_SAMPLE_ROWS / len(rows), 0), method="lower")
    return rows[times >= first_time]


def _find_key_columns(rows: Batch, time_column: Hashable, time_codes: np.ndarray) -> EntityKey:
    """Return the key with the fewest series that leaves one row per series and time, or all candidates."""
    schema = rows.schema
    text_names = [name for name, kind in zip(schema.names, schema.kinds, strict=True) if kind == "text"]
    integer_names = [
        name
        for name, kind in zip(schema.names, schema.kinds, strict=True)
        if kind == "number" and name != time_column and (rows.column(name) % 1 == 0).all()
    ]
    codes = {
        name: number_groups(rows, (name,)) for name in [*text_names, *integer_names][:MAX_KEY_CANDIDATES]
    }
    if _compute_unique_share(np.zeros_like(time_codes), time_codes) >= MIN_UNIQUE_SHARE:
        # Series need not share any time. A constant name or id may be that of the first of several series.
        labels = [name for name in codes if _is_key_column(name, codes[name])]
        times = rows.column(time_column)
        # Where all rows form one even series, a number that cycles may be an input of that series.
        is_even = _are_even_gaps(np.diff(np.sort(times)))
        labels += [
            name
            for name in codes
            if (name in text_names or not is_even)
            and split_name(name) & SERIES_WORDS
            and _are_interleaved(codes[name], times)
        ]
        labels += [name for name in text_names if name in codes and not codes[name].any()]
        return tuple(name for name in labels if split_name(name).isdisjoint(REVISION_WORDS))[:1]

    best_key = tuple(codes)
    best_count = np.inf
    for length in range(1, MAX_KEY_LENGTH + 1):
        for key in combinations(codes, length):
            series = codes[key[0]]
            for name in key[1:]:
                series = pd.factorize(series * (codes[name].max() + 1) + codes[name])[0]
            series_count = series.max() + 1
            if series_count < best_count and _compute_unique_share(series, time_codes) >= MIN_UNIQUE_SHARE:
                best_key = key
                best_count = series_count
        if best_count <= 2 * np.bincount(time_codes).max():
            break
    return best_key


def _is_key_column(name: Hashable, codes: np.ndarray) -> bool:
    """Return whether the column `name`, whose values have `codes`, identifies series that share no time."""
    words = split_name(name)
    if not words or not words <= KEY_WORDS | ENTITY_WORDS:
        return False
    return not codes.any() or (not words.isdisjoint(KEY_WORDS) and codes.max() < len(codes) / MIN_KEY_ROWS)


def _are_interleaved(series: np.ndarray, times: np.ndarray) -> bool:
    """Return whether each of `series` has evenly spaced `times`, which lie between those of the others."""
    order = np.lexsort((times, series))
    gaps = np.diff(times[order])[np.diff(series[order]) == 0]
    if len(gaps) < len(times) / 2 or not _are_even_gaps(gaps):
        return False
    return bool(gaps.mean() >= MIN_INTERLEAVED_GAP_RATIO * np.ptp(times) / (len(times) - 1))


def _guess_frequency(time: np.generic, is_subdaily: bool = False) -> Frequency:
    """Return a grid through the only `time` there is, until a second one shows the true frequency."""
    if not isinstance(time, np.datetime64):
        return Frequency("number", 1, time.item() % 1)
    if time == time.astype("M8[M]") and not is_subdaily:
        return Frequency("month", 1)
    is_daily = time == time.astype("M8[D]") and not is_subdaily
    stride = MICROSECONDS_PER_DAY if is_daily else MICROSECONDS_PER_HOUR
    return Frequency("microsecond", stride, int(time.astype(np.int64)) % stride)
