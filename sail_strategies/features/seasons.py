"""Durations in seconds, and the position of a timestamp within the day, the week and the year."""

import numpy as np

from ..compiled import jit_compile

MINUTE = 60
HALF_HOUR = 1800
HOUR = 3600
DAY = 86_400
WEEK = 7 * DAY
YEAR = 365.2425 * DAY
MONTH = YEAR / 12
EPOCH_WEEKDAY = 3
"""1970-01-01 was a Thursday, and Monday is weekday 0."""

# The smallest time step of each frequency. The margins allow for daylight saving and for short months.
MIN_DAILY_STEP = 0.9 * DAY
MIN_WEEKLY_STEP = 0.9 * WEEK
MAX_WEEKLY_STEP = 3 * WEEK


def list_season_names(time_step: float) -> tuple[str, ...]:
    """Return the seasons that rows `time_step` seconds apart can have."""
    if time_step < MIN_DAILY_STEP:
        return "time of day", "time of week", "time of working day"
    if time_step < MIN_WEEKLY_STEP:
        return "weekday", "time of year"
    return ("time of year",)


def compute_season_keys(seconds: np.ndarray, time_step: float) -> np.ndarray:
    """Return a small integer for each timestamp and each of `list_season_names(time_step)`.

    Different seasons use disjoint integers, so they can share one table. A missing time counts as the epoch.
    """
    half_hours = np.empty(len(seconds), np.int64)
    _fill_half_hours_of_week(np.ascontiguousarray(seconds), half_hours)
    if time_step < MIN_DAILY_STEP:
        return _KEYS_BY_HALF_HOUR.take(half_hours, axis=0)

    seconds = np.where(np.isnan(seconds), 0.0, seconds)
    if time_step > MAX_WEEKLY_STEP:
        periods_of_year = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12
    else:
        periods_of_year = (seconds % YEAR // WEEK).astype(np.int64)
    year_keys = 7 + periods_of_year
    if time_step >= MIN_WEEKLY_STEP:
        return year_keys[:, None]
    return np.column_stack([half_hours * HALF_HOUR // DAY, year_keys])


def count_steps(seconds: np.ndarray, origin: float, time_step: float) -> np.ndarray:
    """Return the nearest whole number of steps from `origin` to each of `seconds`, with 0 for NaN."""
    steps = np.rint((seconds - origin) / time_step)
    steps[np.isnan(steps)] = 0
    return steps.astype(np.int64)


@jit_compile
def _fill_half_hours_of_week(seconds: np.ndarray, half_hours: np.ndarray) -> None:
    for row in range(len(seconds)):
        time = 0.0 if np.isnan(seconds[row]) else seconds[row]
        half_hours[row] = int((time + EPOCH_WEEKDAY * DAY) // HALF_HOUR % (WEEK // HALF_HOUR))


def _build_keys_by_half_hour() -> np.ndarray:
    """Return the keys of the three sub-daily seasons for each half hour of the week."""
    day_length = DAY // HALF_HOUR
    half_hours = np.arange(7 * day_length)
    time_of_day = half_hours % day_length
    time_of_week = day_length + half_hours
    is_working_day = half_hours < 5 * day_length
    time_of_working_day = time_of_day + day_length * np.where(is_working_day, 8, 9)
    return np.column_stack([time_of_day, time_of_week, time_of_working_day])


_KEYS_BY_HALF_HOUR = _build_keys_by_half_hour()
