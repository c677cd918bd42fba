"""Joins the columns of a date that a table gives in parts, such as a year and a month."""

import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype

from ..data.values.date_parts import match_part_names, select_date_parts

DATE_COLUMN = "date"
MONTHS_PER_QUARTER = 3
MONTH_PREFIXES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NUMBERS = {prefix: number for number, prefix in enumerate(MONTH_PREFIXES, start=1)}


def find_date_parts(frame: pd.DataFrame) -> list[str]:
    """Return the columns that form a date, or none if `frame` has timestamps."""
    if DATE_COLUMN in frame or len(frame.select_dtypes(["datetime", "datetimetz"]).columns):
        return []
    frame = _convert_month_names(frame)
    candidates = match_part_names(name for name in frame if is_integer_dtype(frame[name]))
    columns = list(select_date_parts(candidates, lambda name: frame[name].to_numpy()).values())
    return columns if len(columns) > 1 and _compute_dates(frame[columns]).notna().all() else []


def join_date_parts(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return `frame` with `DATE_COLUMN` in place of `columns`, if it has them all."""
    if not columns or not set(columns).issubset(frame.columns):
        return frame
    dates = _compute_dates(_convert_month_names(frame[columns]))
    return frame.drop(columns=columns).assign(**{DATE_COLUMN: dates})


def _convert_month_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with month numbers, if its column of months holds only English month names."""
    name = match_part_names(frame.columns).get("month")
    if name is None or is_numeric_dtype(frame[name]):
        return frame
    months = frame[name].astype(str).str.lower().str[:3].map(MONTH_NUMBERS)
    return frame.assign(**{name: months}) if months.notna().all() else frame


def _compute_dates(parts: pd.DataFrame) -> pd.Series:
    """Return the start of each row's period, or NaT if there is none. Weeks are those of ISO 8601."""
    parts = parts.rename(columns={name: part for part, name in match_part_names(parts.columns).items()})
    if "week" in parts:
        mondays = parts["year"].astype(str) + "-" + parts["week"].astype(str) + "-1"
        return pd.to_datetime(mondays, format="%G-%V-%u", errors="coerce")
    if "quarter" in parts:
        parts["month"] = MONTHS_PER_QUARTER * (parts.pop("quarter") - 1) + 1
    return pd.to_datetime(parts.assign(day=parts.get("day", 1)), errors="coerce")
