"""Tell from their names which columns are the parts of one date, such as a year and a month."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from .column_names import normalize_name

NameT = TypeVar("NameT", bound=Hashable)

PART_NAMES = ("year", "quarter", "month", "week", "day", "hour", "minute")
YEAR_NAMES = ("year", "yr", "date")
"""By preference. A column "date" counts if it holds years."""
MIN_YEAR = 1800
MAX_WEEKDAY = 7
"""A "day" that never exceeds this is a day of the week."""
FINER_PARTS = {"year": ("week", "month", "quarter"), "month": ("day",), "day": ("hour",), "hour": ("minute",)}
"""The parts that can subdivide each part, by preference."""


def match_part_names(names: Iterable[NameT]) -> dict[str, NameT]:
    """Return those of `names` that are named as a part of a date, by that part."""
    names_by_key = {normalize_name(str(name)): name for name in names}
    columns = {part: names_by_key[part] for part in PART_NAMES if part in names_by_key}
    year_names = [names_by_key[key] for key in YEAR_NAMES if key in names_by_key]
    return columns | {"year": year_names[0]} if year_names else columns


def select_date_parts(
    columns: Mapping[str, NameT], read_values: Callable[[NameT], np.ndarray]
) -> dict[str, NameT]:
    """Return the year and the parts that subdivide it, coarsest first, or none if there is no year.

    `columns` is what `match_part_names` returns, and `read_values` returns the numbers in a column.
    """
    if "year" not in columns or not (read_values(columns["year"]) > MIN_YEAR).any():
        return {}
    available_parts = set(columns)
    if "day" in columns and not _is_day_of_month(columns, read_values):
        available_parts.remove("day")
    if available_parts >= {"month", "day"}:
        available_parts.discard("week")
    selected = {}
    part: str | None = "year"
    while part:
        selected[part] = columns[part]
        part = next((finer for finer in FINER_PARTS.get(part, ()) if finer in available_parts), None)
    return selected


def _is_day_of_month(columns: Mapping[str, NameT], read_values: Callable[[NameT], np.ndarray]) -> bool:
    """Return whether the days exceed those of a week, or lie within one month, as at a stream's start."""
    if (read_values(columns["day"]) > MAX_WEEKDAY).any():
        return True
    return "month" in columns and len(np.unique(read_values(columns["month"]))) == 1
