"""Times that are stored as numbers: epoch times, spreadsheet serial dates, and digits such as 20240131."""

import datetime as dt
import math
from collections.abc import Collection, Hashable
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from .column_names import is_clock_name, is_date_name, is_id_name, is_time_name, is_week_name, split_name
from .dates import EPOCH, SECONDS_PER_DAY

TimeUnit = Literal[
    "serial", "yyyymm", "yyyyww", "yyyymmdd", "yyyymmddhh", "yyyymmddhhmm", "yyyymmddhhmmss",
    "s", "ms", "us", "ns", "hhmm", "hhmmss",
]  # fmt: skip

TICKS_PER_SECOND: dict[TimeUnit, float] = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
CALENDAR_FORMATS: dict[TimeUnit, str] = {
    "yyyymm": "%Y%m",
    "yyyyww": "%G%V",
    "yyyymmdd": "%Y%m%d",
    "yyyymmddhh": "%Y%m%d%H",
    "yyyymmddhhmm": "%Y%m%d%H%M",
    "yyyymmddhhmmss": "%Y%m%d%H%M%S",
}
CLOCK_SCALES: dict[TimeUnit, int] = {"hhmm": 100, "hhmmss": 1}
"""The units of a time of day, each with the factor that brings it to six digits."""
UNIT_RANGES: dict[TimeUnit, tuple[float, float]] = {
    "serial": (20_000, 60_000),
    **{unit: (1900 * 10 ** (len(unit) - 4), 2101 * 10 ** (len(unit) - 4)) for unit in CALENDAR_FORMATS},
    **{unit: (3e8 * ticks, 4.2e9 * ticks) for unit, ticks in TICKS_PER_SECOND.items()},
}
"""Plausible values, in order of precedence: 2024010100 is an hour of 2024, not an epoch time in 2034."""
SERIAL_OF_1970 = 25_569
SERIAL_OF_2000 = 36_526
MIN_MONOTONIC_STEPS = 10
MIN_MONOTONIC_SHARE = 0.8
"""The net share of a column's steps that must go in one direction."""
MIN_UNNAMED_TIMES = 20
"""So many distinct values of ten or more digits are not all valid calendar times by chance."""


def infer_time_unit(name: Hashable, numbers: np.ndarray, is_declared: bool = False) -> TimeUnit | None:
    """Return the unit in which the `numbers` of the column `name` count time, or None if they do not.

    `is_declared` says that the column is known to hold times, whatever its name.
    """
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    if not len(numbers):
        return None
    minimum = numbers.min()
    maximum = numbers.max()
    units = [unit for unit, (low, high) in UNIT_RANGES.items() if low <= minimum and maximum <= high]
    if "yyyymm" in units and is_week_name(name):
        units.remove("yyyymm")
    for unit in units:
        is_plausible = is_declared or _is_plausible_unit(unit, name, numbers)
        if is_plausible and not np.isnan(decode_times(numbers, unit)).any():
            return unit
    return None


def _is_plausible_unit(unit: TimeUnit, name: Hashable, numbers: np.ndarray) -> bool:
    if is_date_name(name):
        return True
    has_hours = unit.startswith("yyyymmddhh")
    if is_time_name(name):
        # A column called "time" may hold durations, but hardly rising ones that are dates of this century.
        is_rising_date = numbers.min() >= SERIAL_OF_2000 and is_mostly_monotonic(numbers)
        return unit in TICKS_PER_SECOND or has_hours or is_rising_date
    return has_hours and not is_id_name(name) and len(pd.unique(numbers)) >= MIN_UNNAMED_TIMES


def resembles_numeric_times(name: Hashable, numbers: np.ndarray) -> bool:
    """Return whether `numbers` may be times although the column's `name` does not say so."""
    if (np.abs(numbers[:1]) < UNIT_RANGES["serial"][0]).any() or is_id_name(name):
        return False
    return is_mostly_monotonic(numbers) and infer_time_unit(name, numbers, is_declared=True) is not None


def resembles_non_iso_weeks(name: Hashable, numbers: np.ndarray) -> bool:
    """Return whether the `numbers` of the column `name` are a year and a week that may be 0 or 53."""
    low, high = UNIT_RANGES["yyyyww"]
    numbers = numbers[np.isfinite(numbers)]
    is_week = (low <= numbers) & (numbers <= high) & (numbers % 100 <= 53)
    return bool(len(numbers) and is_week.all() and is_date_name(name))


def is_mostly_monotonic(numbers: np.ndarray) -> bool:
    steps = np.sign(np.diff(numbers[np.isfinite(numbers)]))
    return bool(abs(steps.sum()) >= max(MIN_MONOTONIC_STEPS, MIN_MONOTONIC_SHARE * np.count_nonzero(steps)))


def infer_clock_unit(name: Hashable, numbers: np.ndarray, digit_count: int = 0) -> TimeUnit | None:
    """Return "hhmm" or "hhmmss" if the `numbers` of the column `name` are times of day such as 1930.

    `digit_count` is the common length of the values if they are zero-padded strings, and otherwise 0.
    """
    words = split_name(name)
    numbers = numbers[np.isfinite(numbers)]
    if not is_clock_name(name) or not len(numbers):
        return None
    for unit, scale in CLOCK_SCALES.items():
        # Unpadded numbers under 100 are more probably hours or minutes.
        reaches_one_hour = numbers.max() * scale >= 1_00_00
        is_plausible = digit_count == len(unit) or unit in words or (reaches_one_hour and not digit_count)
        if is_plausible and not np.isnan(decode_times(numbers, unit)).any():
            return unit
    return None


def count_padded_digits(texts: Collection[str]) -> int:
    """Return the common length of `texts` if some have a leading zero, and otherwise 0."""
    lengths = set(map(len, texts))
    is_padded = len(lengths) == 1 and any(len(text) > 1 and text.startswith("0") for text in texts)
    return lengths.pop() if is_padded else 0


def decode_times(numbers: Any, unit: TimeUnit) -> Any:
    """Convert a float or an array in `unit` to seconds since 1970, or since midnight for a time of day.

    A number that is not a valid time gives NaN.
    """
    if unit in TICKS_PER_SECOND:
        return numbers / TICKS_PER_SECOND[unit]
    if unit == "serial":
        return np.round((numbers - SERIAL_OF_1970) * SECONDS_PER_DAY)
    if unit in CLOCK_SCALES:
        return np.where(numbers % 1 == 0, _decode_clock(numbers * CLOCK_SCALES[unit]), np.nan)

    if unit in ("yyyymm", "yyyyww", "yyyymmdd") and isinstance(numbers, float):
        return _decode_date(numbers, unit)

    clock_digit_count = max(len(unit) - len("yyyymmdd"), 0)
    dates, clocks = np.divmod(numbers, 10**clock_digit_count)
    distinct_dates, indices = np.unique(dates, return_inverse=True)
    midnights = np.array([_decode_date(date, unit) for date in distinct_dates.tolist()])
    seconds = midnights[indices].reshape(np.shape(numbers))
    return seconds + _decode_clock(clocks * 10 ** (6 - clock_digit_count)) if clock_digit_count else seconds


def _decode_clock(digits: Any) -> Any:
    """Convert HHMMSS to seconds. Hour 24 is valid, since many exports end a day with it."""
    hours, minutes_and_seconds = np.divmod(digits, 1_00_00)
    minutes, seconds = np.divmod(minutes_and_seconds, 100)
    is_valid = (digits >= 0) & (digits <= 24_00_00) & (minutes < 60) & (seconds < 60)
    return np.where(is_valid, hours * 3600 + minutes * 60 + seconds, np.nan)


@lru_cache(maxsize=2**15)
def _decode_date(digits: float, unit: TimeUnit) -> float:
    try:
        leading, last = divmod(int(digits), 100)
        if unit == "yyyyww":
            date = dt.datetime.fromisocalendar(leading, last, 1)
        elif unit == "yyyymm":
            date = dt.datetime(leading, last, 1)
        else:
            date = dt.datetime(leading // 100, leading % 100, last)
    except (ValueError, OverflowError):
        return math.nan
    return (date - EPOCH).total_seconds() if date.year >= 1000 else math.nan


def encode_times(seconds: np.ndarray, unit: TimeUnit) -> np.ndarray:
    """Convert `seconds` back to numbers in `unit`. This is the inverse of `decode_times`."""
    if unit in CALENDAR_FORMATS:
        digits = pd.to_datetime(seconds, unit="s").strftime(CALENDAR_FORMATS[unit])
        return np.array(digits.astype(float))
    if unit in CLOCK_SCALES:
        return (seconds // 3600 * 1_00_00 + seconds // 60 % 60 * 100 + seconds % 60) / CLOCK_SCALES[unit]
    if unit == "serial":
        return seconds / SECONDS_PER_DAY + SERIAL_OF_1970
    return seconds if unit == "s" else np.round(seconds * TICKS_PER_SECOND[unit])
