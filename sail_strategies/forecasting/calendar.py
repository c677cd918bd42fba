"""Calendar and public-holiday features of periods."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from ..storage.persistent import Persistent
from .frequency import Frequency

MAX_HOLIDAY_DISTANCE = 10
"""Days before or after a holiday beyond which it is taken to have no effect."""


@dataclass(frozen=True)
class Calendar(Persistent, tag="forecast_calendar"):
    """Describes the periods of a frequency.

    Attributes
    ----------
    frequency : Frequency
        The grid of times.
    season_lengths : tuple of int
        The periods in up to two seasonal cycles, shortest first.
    holidays : str or None
        A country code of the `holidays` package, with an optional subdivision: "US" or "DE-BY".
    time_zone : str, float or None
        A zone's name or UTC offset in seconds. If given, the grid is in UTC and the features are local.
    uses_day_of_month, uses_day_of_year : bool
        Whether these are features. In a short history they single out dates, and a model then repeats the
        shocks that the series shared on them.
    """

    frequency: Frequency
    season_lengths: tuple[int, ...]
    holidays: str | None = None
    time_zone: str | float | None = None
    uses_day_of_month: bool = True
    uses_day_of_year: bool = True

    @property
    def season_length(self) -> int:
        """The periods in the shortest cycle; 1 if there is none."""
        return self.season_lengths[0] if self.season_lengths else 1

    def compute_features(self, periods: np.ndarray) -> dict[str, np.ndarray]:
        """Return the named calendar features of `periods`."""
        if self.frequency.unit == "number":
            return {f"phase_{length}": periods % length for length in self.season_lengths}
        distinct, inverse = np.unique(periods, return_inverse=True)
        times = pd.DatetimeIndex(self.frequency.convert_to_times(distinct))
        if isinstance(self.time_zone, str):
            times = times.tz_localize("UTC").tz_convert(self.time_zone).tz_localize(None)
        elif self.time_zone is not None:
            times += pd.Timedelta(seconds=self.time_zone)
        days_per_period = self.frequency.days_per_period
        features = {}
        if days_per_period < 1:
            features["hour"] = times.hour + times.minute / 60
        if days_per_period < 7:
            features["weekday"] = times.day_of_week
        if self.uses_day_of_month and 1 <= days_per_period < 7:
            features["day_of_month"] = times.day
        if self.uses_day_of_year and 1 <= days_per_period < 360:
            features["day_of_year"] = times.day_of_year if days_per_period < 28 else times.month
        if self.holidays is not None and days_per_period < 360 and len(times):
            features |= self._compute_holiday_features(self.holidays, times)
        return {name: np.asarray(values, dtype=float)[inverse] for name, values in features.items()}

    def _compute_holiday_features(self, code: str, times: pd.DatetimeIndex) -> dict[str, np.ndarray]:
        holiday_days = list_holidays(code, times.year.min() - 1, times.year.max() + 1)
        days = times.to_numpy().astype("M8[D]").view(np.int64)
        span = max(round(self.frequency.days_per_period), 1) if self.frequency.unit != "weekday" else 1
        following = np.searchsorted(holiday_days, days)
        preceding = np.searchsorted(holiday_days, days, side="right") - 1
        padded = np.append(holiday_days, np.nan)
        max_distance = max(MAX_HOLIDAY_DISTANCE, 2 * span)
        return {
            "holiday_count": np.searchsorted(holiday_days, days + span) - following,
            "days_to_holiday": np.fmin(padded[following] - days, max_distance),
            "days_since_holiday": np.fmin(days - padded[preceding], max_distance),
        }


@lru_cache(maxsize=32)
def list_holidays(code: str, first_year: int, last_year: int) -> np.ndarray:
    """Return the sorted public holidays of the region `code`, as days from the epoch.

    Raises
    ------
    ValueError
        If the `holidays` package does not know `code`.
    """
    import holidays

    country, _, subdivision = code.partition("-")
    try:
        dates = holidays.country_holidays(country, subdivision or None, range(first_year, last_year + 1))
    except NotImplementedError as error:
        raise ValueError(
            f"holidays must be a country code such as 'US' or 'DE-BY', got {code!r}: {error}"
        ) from None
    return np.array(sorted(dates), dtype="M8[D]").view(np.int64)
