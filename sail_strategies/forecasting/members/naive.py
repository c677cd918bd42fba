"""The forecasts that need no fitting."""

import numpy as np

from .. import windows
from ..features import PairTable, fill_missing
from .base import Member

MEDIAN_VALUE_COUNT = 7
MIN_DRIFT_LENGTH = 4
"""Periods that a series needs before its slope is extrapolated."""


class LastValue(Member, tag="forecast_last_value"):
    """Repeats the last value."""

    name = "last_value"
    prior_weight = 0.5
    short_prior_weight = 30.0

    def predict(self, table: PairTable) -> np.ndarray:
        return table.statistics.last


class SeasonalNaive(Member, tag="forecast_seasonal_naive"):
    """Repeats the last cycle of `season_length` periods, or the last value if the series is shorter."""

    prior_weight = 0.5

    def __init__(self, season_length: int) -> None:
        self.season_length = season_length
        self.name = f"seasonal_naive_{season_length}"

    def predict(self, table: PairTable) -> np.ndarray:
        forecasts = table.statistics.last
        for length in table.calendar.season_lengths:
            if length <= self.season_length:
                ends = table.find_seasonal_ends(length)
                seasonal = windows.find_last_values(table.history.values, table.pairs.series, ends, length)
                forecasts = fill_missing(seasonal, forecasts)
        return forecasts


class Drift(Member, tag="forecast_drift"):
    """Extends the last value by the mean slope of the series."""

    name = "drift"
    prior_weight = 2.5

    def predict(self, table: PairTable) -> np.ndarray:
        slopes = np.where(table.pairs.origins >= MIN_DRIFT_LENGTH, table.statistics.slope, 0)
        return table.statistics.last + slopes * table.pairs.steps


class RecentMedian(Member, tag="forecast_recent_median"):
    """The median of the last few values: consecutive ones, or if `is_seasonal`, in the target's phase."""

    prior_weight = 0.5
    is_median = True

    def __init__(self, is_seasonal: bool) -> None:
        self.is_seasonal = is_seasonal
        self.name = "seasonal_median" if is_seasonal else "recent_median"

    def predict(self, table: PairTable) -> np.ndarray:
        stride = table.cycle_length if self.is_seasonal else 1
        ends = table.find_seasonal_ends(stride)
        medians = windows.compute_medians(
            table.history.values, table.pairs.series, ends, MEDIAN_VALUE_COUNT, stride
        )
        return fill_missing(medians, table.statistics.last)
