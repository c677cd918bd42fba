"""Converts a wide table of series to a long one, with a row for each series and period."""

import re
from typing import NamedTuple

import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from ..data.inputs import to_epoch_seconds
from ..data.values.column_names import split_name

SERIES_COLUMN = "series"
PERIOD_COLUMN = "period"
MIN_PERIOD_COLUMNS = 3
UNNAMED_PREFIX = "column "
"""How the readers name the columns of a file without a header. Its first row may hold the periods."""
NUMBERED_HEADER = re.compile(r"(\D*)(\d{1,5})")
"""Such as d_14 or 2019. Longer numbers, such as 20240131, are dates."""
SUMMARY_WORDS = frozenset({"total", "sum", "average", "mean"})
"""After the periods, a column with such a name is computed from them, and would leak into a backtest."""


class LongTable(NamedTuple):
    """A long frame, the names of its time and key columns, and a note on how it was read."""

    frame: pd.DataFrame
    time_column: str
    key_columns: tuple[str, ...]
    note: str


def convert_wide_table(frame: pd.DataFrame, value_name: str, time_column: str | None) -> LongTable | None:
    """Return `frame` in long form, with its values under `value_name`; or None if it is not a wide table."""
    timestamp_columns = [name for name in frame if is_datetime64_any_dtype(frame[name])]
    time_column = time_column or next((name for name in timestamp_columns if frame[name].is_unique), None)
    by_series = _melt_series_columns(frame, value_name, time_column) if time_column else None
    return by_series or _melt_period_columns(frame, value_name)


def _melt_series_columns(frame: pd.DataFrame, value_name: str, time_column: str) -> LongTable | None:
    series_names = [name for name in frame if name != time_column]
    if not series_names or not frame[time_column].is_unique:
        return None
    if not all(_holds_numbers(frame[name]) for name in series_names):
        return None
    long_frame = frame.melt([time_column], series_names, SERIES_COLUMN, value_name).dropna(subset=value_name)
    note = f"The table is wide: each of its {len(series_names):,} numeric columns is a series."
    return LongTable(long_frame.astype({value_name: float}), time_column, (SERIES_COLUMN,), note)


def _melt_period_columns(frame: pd.DataFrame, value_name: str) -> LongTable | None:
    headers = [name for name in frame if _holds_numbers(frame[name]) and re.search(r"\d", name)]
    periods = _parse_periods(headers) if len(headers) >= MIN_PERIOD_COLUMNS else None
    if periods is None:
        return None
    later_names = frame.columns[frame.columns.get_loc(headers[-1]) + 1 :]
    summary_names = [name for name in later_names if split_name(name) & SUMMARY_WORDS]
    key_columns = [name for name in frame if name not in periods and name not in summary_names]
    if not key_columns or frame.duplicated(key_columns).any():
        frame = frame.assign(**{SERIES_COLUMN: range(len(frame))})
        key_columns = list(dict.fromkeys([SERIES_COLUMN, *key_columns]))
    long_frame = frame.melt(key_columns, headers, PERIOD_COLUMN, value_name).dropna(subset=value_name)
    long_frame[PERIOD_COLUMN] = long_frame[PERIOD_COLUMN].map(periods)
    unique_columns = [name for name in key_columns if frame[name].is_unique]
    note = f"The table is wide: each row is a series, and {len(headers):,} columns are its periods."
    if summary_names:
        note += f" The columns {summary_names} summarise them, and are not used."
    key = tuple(unique_columns[:1] or key_columns)
    return LongTable(long_frame.astype({value_name: float}), PERIOD_COLUMN, key, note)


def _holds_numbers(column: pd.Series) -> bool:
    return is_numeric_dtype(column) or bool(column.isna().all())


def _parse_periods(headers: list[str]) -> dict[str, int | pd.Timestamp] | None:
    """Return the period of each header: its number if all are numbered alike, or else its date."""
    if headers[-1].startswith(UNNAMED_PREFIX):
        return None
    matches = [NUMBERED_HEADER.fullmatch(header) for header in headers]
    if len({match and match[1] for match in matches}) == 1 and all(matches):
        return {match[0]: int(match[2]) for match in matches if match}
    try:
        return dict(zip(headers, pd.to_datetime(to_epoch_seconds(headers), unit="s"), strict=True))
    except ValueError:
        return None
