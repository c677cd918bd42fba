"""Infers how often series are observed, and converts between times and integer periods."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..storage.persistent import Persistent

MICROSECONDS_PER_MINUTE = 60_000_000
MICROSECONDS_PER_HOUR = 60 * MICROSECONDS_PER_MINUTE
MICROSECONDS_PER_DAY = 24 * MICROSECONDS_PER_HOUR
MICROSECONDS_PER_WEEK = 7 * MICROSECONDS_PER_DAY
DAYS_PER_MONTH = 30.4375
DAYS_PER_YEAR = 365.25
MAX_SEASON_LENGTH = 2016
"""Periods in the longest season that is modelled: a week of 5-minute periods."""
MIN_REGULAR_SHARE = 0.9
"""The share of times that must fit a rule, so that a few mistyped ones do not change the frequency."""
MIN_WEEKDAY_SPAN = 10
"""Days that the times must span before a weekday without rows is taken as a day off."""
MIN_EXACT_SHARE = 0.6
"""The share of times that must be on fixed days of the month. Weekends move the others, as with paydays."""
MAX_MONTH_PARTS = 4
"""Fixed days of the month, at most."""
ONE_DAY = np.timedelta64(1, "D")
ONE_MONTH = np.timedelta64(1, "M")
LAST_DAY = 31
BUSINESS_DAYS = "1111100"
EPOCH_WEEKDAY = 3
"""1970-01-01 was a Thursday, and Monday is 0."""

Unit = Literal["number", "microsecond", "weekday", "month_part", "month"]


@dataclass(frozen=True)
class Frequency(Persistent, tag="forecast_frequency"):
    """A regular grid of times. Period `p` is at `offset + p * stride`, counted in `unit` from the epoch.

    Times are `datetime64[us]` without a time zone, or plain numbers if `unit` is "number".

    Attributes
    ----------
    unit : {"number", "microsecond", "weekday", "month_part", "month"}
        What `stride` and `offset` count. "weekday" counts only the days in `weekdays`, and "month_part" only
        those in `part_days`.
    stride, offset : int or float
        The distance between periods, and the position of period 0.
    day_of_month : int
        For months, the day on which a period is dated. 31 means the last day.
    time_of_day : int
        For months, their parts and weekdays, the microseconds after midnight at which a period is dated.
    weekdays : str
        Seven digits from Monday to Sunday, with 1 for a day that has rows. A month that would be dated on
        another day is dated on the nearest such day within the month.
    part_days : tuple of int
        For parts of a month, the days on which they are dated, such as (1, 15). 31 means the last day.
    """

    unit: Unit
    stride: float
    offset: float = 0
    day_of_month: int = 1
    time_of_day: int = 0
    weekdays: str = "1111111"
    part_days: tuple[int, ...] = ()

    @property
    def days_per_period(self) -> float:
        """The mean length of a period; NaN for plain numbers."""
        days_per_unit = {
            "number": np.nan,
            "microsecond": 1 / MICROSECONDS_PER_DAY,
            "weekday": 7 / self.weekdays.count("1"),
            "month_part": DAYS_PER_MONTH / max(len(self.part_days), 1),
            "month": DAYS_PER_MONTH,
        }
        return self.stride * days_per_unit[self.unit]

    @property
    def season_lengths(self) -> tuple[int, ...]:
        """The periods in up to two calendar cycles, shortest first."""
        if self.unit == "number":
            return ()
        if self.unit == "weekday":
            return (self.weekdays.count("1"), 52 * self.weekdays.count("1"))
        if self.unit == "month_part":
            return (len(self.part_days), 12 * len(self.part_days))
        if self.unit == "month":
            return (12 // int(self.stride),) if self.stride < 12 and 12 % self.stride == 0 else ()
        cycles = [MICROSECONDS_PER_DAY, MICROSECONDS_PER_WEEK, 52 * MICROSECONDS_PER_WEEK]
        if self.stride * MAX_SEASON_LENGTH < MICROSECONDS_PER_WEEK:
            cycles = [MICROSECONDS_PER_MINUTE, MICROSECONDS_PER_HOUR, MICROSECONDS_PER_DAY]
        lengths = [int(cycle // self.stride) for cycle in cycles if cycle % self.stride == 0]
        return tuple(length for length in lengths if 2 <= length <= MAX_SEASON_LENGTH)[:2]

    def convert_to_periods(self, times: np.ndarray) -> np.ndarray:
        """Return the period of each of `times`; the nearest one for a time between two."""
        if self.unit == "number":
            return np.rint((times - self.offset) / self.stride).astype(np.int64)
        if self.unit == "weekday":
            return np.busday_count(np.datetime64(0, "D"), times.astype("M8[D]"), weekmask=self.weekdays)
        if self.unit == "month_part":
            distinct, inverse = np.unique(times, return_inverse=True)
            part_count = len(self.part_days)
            first_periods = distinct.astype("M8[M]").view(np.int64) * part_count - 1
            candidates = first_periods[:, None] + np.arange(part_count + 2)
            distances = np.abs(self.convert_to_times(candidates) - distinct[:, None])
            return (first_periods + distances.argmin(axis=1))[inverse]
        counts = times.astype("M8[M]" if self.unit == "month" else "M8[us]").view(np.int64)
        return (counts - int(self.offset) + int(self.stride) // 2) // int(self.stride)

    def convert_to_times(self, periods: np.ndarray) -> np.ndarray:
        """Return the time of each of `periods`."""
        counts = self.offset + periods * self.stride
        if self.unit == "number":
            return counts
        if self.unit == "microsecond":
            return counts.astype("M8[us]")
        if self.unit == "weekday":
            days = np.busday_offset(np.datetime64(0, "D"), counts, roll="forward", weekmask=self.weekdays)
        else:
            days_of_month = self.part_days or (self.day_of_month,)
            month_counts, parts = np.divmod(counts, len(days_of_month))
            months = month_counts.astype("M8[M]")
            last_days = (months + ONE_MONTH).astype("M8[D]") - ONE_DAY
            days = np.minimum(
                months.astype("M8[D]") + (np.take(days_of_month, parts) - 1) * ONE_DAY, last_days
            )
            days = np.busday_offset(days, 0, roll="modifiedfollowing", weekmask=self.weekdays)
        return days + np.timedelta64(self.time_of_day, "us")


def infer_frequency(series: np.ndarray, times: np.ndarray) -> Frequency | None:
    """Infer the grid on which `times` lie, allowing for gaps and for a few mistyped times.

    Parameters
    ----------
    series : ndarray of int
        The series index of each row.
    times : ndarray of datetime64[us], or of numbers
        The time of each row, in any order.

    Returns
    -------
    Frequency or None
        None if there are fewer than two distinct times and their dates suggest no frequency.
    """
    is_datetime = times.dtype.kind == "M"
    counts = times.view(np.int64) if is_datetime else times
    order = np.lexsort((counts, series))
    gaps = np.diff(counts[order])[np.diff(series[order]) == 0]
    gaps = gaps[gaps > 0]
    if len(gaps) == 0:
        gaps = np.diff(np.unique(counts))
    if len(gaps) == 0:
        return None
    if not is_datetime:
        stride = _find_stride(gaps)
        return Frequency("number", stride, _find_mode(counts % stride))
    if _is_monthly(times, gaps):
        return _build_monthly_frequency(times, gaps)
    stride = _find_stride(gaps)
    if stride == MICROSECONDS_PER_DAY:
        weekdays = _find_weekdays(counts // MICROSECONDS_PER_DAY)
        if "0" in weekdays:
            time_of_day = _find_mode(counts % MICROSECONDS_PER_DAY)
            return Frequency("weekday", 1, time_of_day=time_of_day, weekdays=weekdays)
    fixed = Frequency("microsecond", stride, _find_mode(counts % stride))
    return _find_month_parts(times, fixed) or fixed


def count_grid_times(frequency: Frequency, times: np.ndarray) -> int:
    """Return how many of the distinct `times` are exactly on the grid of `frequency`."""
    distinct = np.unique(times)
    return int((frequency.convert_to_times(frequency.convert_to_periods(distinct)) == distinct).sum())


def _find_month_parts(times: np.ndarray, fixed: Frequency) -> Frequency | None:
    """Return a grid of fixed days of the month, such as the 1st and 15th, if it fits better than `fixed`."""
    part_count = round(DAYS_PER_MONTH / fixed.days_per_period)
    if not 2 <= part_count <= MAX_MONTH_PARTS:
        return None
    distinct = np.unique(times)
    days, day_counts = np.unique(_get_days_of_month(distinct), return_counts=True)
    if min(len(days), len(distinct) - 1) < part_count:
        return None
    nominal = Frequency(
        "month_part",
        1,
        time_of_day=_find_mode(distinct.view(np.int64) % MICROSECONDS_PER_DAY),
        part_days=tuple(sorted(days[np.argsort(-day_counts, kind="stable")[:part_count]].tolist())),
    )
    frequency = _choose_weekdays(nominal, distinct)
    exact_count = count_grid_times(frequency, distinct)
    is_better = exact_count > count_grid_times(fixed, distinct)
    return frequency if is_better and exact_count >= MIN_EXACT_SHARE * len(distinct) else None


def _choose_weekdays(frequency: Frequency, times: np.ndarray) -> Frequency:
    """Return `frequency` on business days if more of `times` are on that grid, and as it is otherwise."""
    candidates = [frequency, replace(frequency, weekdays=BUSINESS_DAYS)]
    return max(candidates, key=lambda candidate: count_grid_times(candidate, times))


def _find_mode(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()].item()


def _find_stride(gaps: np.ndarray) -> int:
    """Return the largest usual gap that divides nearly all `gaps`, or a round median if times jitter."""
    short_gap = np.quantile(gaps, 1 - MIN_REGULAR_SHARE, method="lower").item()
    for stride in (_find_mode(gaps), short_gap):
        multiples = gaps / stride
        if np.mean(np.abs(multiples - np.rint(multiples)) < 1e-6) >= MIN_REGULAR_SHARE:
            return stride
    median = np.quantile(gaps, 0.5, method="lower").item()
    for unit in (MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, MICROSECONDS_PER_MINUTE, 1_000_000):
        rounded = round(median / unit) * unit
        if abs(rounded - median) <= 0.05 * median:
            return rounded
    return median


def _is_monthly(times: np.ndarray, gaps: np.ndarray) -> bool:
    """Tell whole months from multiples of a week, such as four-week periods."""
    gap_days = gaps / MICROSECONDS_PER_DAY
    if np.mean(gap_days >= 26) < MIN_REGULAR_SHARE:
        return False
    if np.mean(_get_days_of_month(times) == _find_mode(_get_days_of_month(times))) >= MIN_REGULAR_SHARE:
        return True
    month_errors = np.abs(gap_days - np.rint(gap_days / DAYS_PER_MONTH) * DAYS_PER_MONTH)
    has_fixed_gap = np.mean(gaps % _find_mode(gaps) == 0) >= MIN_REGULAR_SHARE
    return bool(np.mean(month_errors <= 5) >= MIN_REGULAR_SHARE and not has_fixed_gap)


def _get_days_of_month(times: np.ndarray) -> np.ndarray:
    """Return each day of the month, from 1, with `LAST_DAY` for the last day of any month."""
    days = times.astype("M8[D]")
    months = times.astype("M8[M]")
    is_last = (days + ONE_DAY).astype("M8[M]") != months
    return np.where(is_last, LAST_DAY, (days - months).astype(np.int64) + 1)


def _build_monthly_frequency(times: np.ndarray, gaps: np.ndarray) -> Frequency:
    month_gaps = np.rint(gaps / (DAYS_PER_MONTH * MICROSECONDS_PER_DAY)).astype(np.int64)
    stride = _find_stride(np.maximum(month_gaps, 1))
    frequency = Frequency(
        "month",
        stride,
        offset=_find_mode(times.astype("M8[M]").view(np.int64) % stride),
        day_of_month=_find_mode(_get_days_of_month(times)),
        time_of_day=_find_mode(times.view(np.int64) % MICROSECONDS_PER_DAY),
    )
    return _choose_weekdays(frequency, times)


def _find_weekdays(days: np.ndarray) -> str:
    """Return the mask of the weekdays on which `days`, counted from the epoch, regularly fall."""
    distinct = np.unique(days)
    if distinct[-1] - distinct[0] < MIN_WEEKDAY_SPAN:
        return "1111111"
    counts = np.bincount((distinct + EPOCH_WEEKDAY) % 7, minlength=7)
    return "".join("1" if count > 0.02 * counts.max() else "0" for count in counts)
