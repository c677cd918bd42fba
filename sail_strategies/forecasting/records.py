"""Forecasts as tables: those of the members, with what is needed to combine them, and the combined ones."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from ..storage.persistent import Persistent
from . import windows
from .features import MIN_SCALE_WIDTH, PairTable, fill_missing, normalize

MIN_REGULAR_LENGTH = 6
"""Periods below which a series counts as short."""
MIN_INTERMITTENT_SHARE = 0.3
"""The share of zeros from which a series counts as intermittent."""
MIN_TRENDING_SHARE = 0.5
"""A series counts as trending if its mean change over a cycle exceeds this share of its scale."""
MIN_PERSISTENCE = 1.3
"""The value of `PairTable.persistence` above which a series counts as persistent."""
SERIES_INDEPENDENCE = 0.75
"""Errors of n series in one stretch of time count as n to this power independent ones."""
MIN_NAIVE_ERROR = 0.1
"""Scales."""


class SeriesType(IntEnum):
    """The types of series that get their own combination weights and quantiles."""

    SHORT = 0
    INTERMITTENT = 1
    NOISY = 2
    """Changes do not accumulate: the series returns to its level."""
    PERSISTENT = 3
    """Changes accumulate, as in a random walk."""
    TRENDING = 4


@dataclass(frozen=True)
class Forecast:
    """The combined forecast of each requested row.

    Attributes
    ----------
    median, mean : ndarray of shape (rows,)
        The point forecasts.
    quantiles : ndarray of shape (rows, levels)
        The requested quantiles.
    spreads, scales : ndarray of shape (rows,)
        The expected absolute error, and the unit of scaled errors. 0 where they are unknown.
    """

    median: np.ndarray
    mean: np.ndarray
    quantiles: np.ndarray
    spreads: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_sample(cls, values: np.ndarray, row_count: int, levels: np.ndarray) -> Self:
        """Return `row_count` rows that all have the distribution of `values`."""
        return cls(
            median=np.full(row_count, np.median(values)),
            mean=np.full(row_count, values.mean()),
            quantiles=np.tile(np.quantile(values, levels), (row_count, 1)),
            spreads=np.zeros(row_count),
            scales=np.zeros(row_count),
        )

    def assign_rows(self, rows: np.ndarray, source: Self) -> None:
        for name, array in vars(self).items():
            array[rows] = getattr(source, name)


@dataclass(frozen=True)
class ForecastRecords(Persistent, tag="forecast_records"):
    """One row per pair. Everything but `targets` depends only on what was known at the pair's origin.

    Attributes
    ----------
    series, origin_periods, steps : ndarray of int
        The series, the first period that was not known, and the step.
    member_forecasts : ndarray of shape (rows, members)
        In the target's unit.
    member_errors : ndarray of shape (rows, members)
        Each member's recent mean absolute error on this series.
    evidence : ndarray
        The number of periods behind `member_errors`.
    series_types : ndarray of int
        A `SeriesType`.
    scales, naive_errors : ndarray
        The unit of scaled errors, and the mean absolute error of a naive forecast at this step.
    levels, minimums, maximums, magnitudes, volatilities, recent_volatilities, zero_shares : ndarray
        As in `OriginStatistics`.
    lower_bounds : ndarray
        0 for a series that is never negative, and minus infinity otherwise.
    is_count : ndarray of bool
        Whether the series takes only whole values.
    zero_gaps : ndarray
        For a series that has zeros, the smallest size of its other values. 0 otherwise.
    targets : ndarray
        NaN until the target is known.
    """

    series: np.ndarray
    origin_periods: np.ndarray
    steps: np.ndarray
    member_forecasts: np.ndarray
    member_errors: np.ndarray
    evidence: np.ndarray
    series_types: np.ndarray
    scales: np.ndarray
    naive_errors: np.ndarray
    levels: np.ndarray
    minimums: np.ndarray
    maximums: np.ndarray
    magnitudes: np.ndarray
    volatilities: np.ndarray
    recent_volatilities: np.ndarray
    zero_shares: np.ndarray
    lower_bounds: np.ndarray
    is_count: np.ndarray
    zero_gaps: np.ndarray
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.series)

    @property
    def target_periods(self) -> np.ndarray:
        return self.origin_periods + self.steps - 1

    @classmethod
    def from_table(
        cls, table: PairTable, member_forecasts: np.ndarray, member_errors: np.ndarray, evidence: np.ndarray
    ) -> Self:
        """Describe the pairs of `table`, given the members' forecasts and recent errors."""
        pairs = table.pairs
        statistics = table.statistics
        return cls(
            series=pairs.series,
            origin_periods=table.history.first_periods[pairs.series] + pairs.origins,
            steps=pairs.steps,
            member_forecasts=member_forecasts,
            member_errors=member_errors,
            evidence=evidence,
            series_types=_classify_series(table),
            scales=statistics.scale,
            naive_errors=_compute_naive_errors(table),
            levels=statistics.level,
            minimums=statistics.minimum,
            maximums=statistics.maximum,
            magnitudes=statistics.magnitude,
            volatilities=statistics.volatility,
            recent_volatilities=statistics.recent_volatility,
            zero_shares=statistics.zero_share,
            lower_bounds=np.where(statistics.is_non_negative, 0, -np.inf),
            is_count=statistics.is_whole,
            zero_gaps=np.where(statistics.zero_share > 0, np.nan_to_num(statistics.smallest_size), 0),
            targets=np.full(len(pairs), np.nan),
        )

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    def compute_scaled_errors(self) -> np.ndarray:
        """Return `(forecast - target) / scale` for each row and member."""
        return normalize(self.member_forecasts - self.targets[:, None], self.scales[:, None])

    def count_independent_rows(self, rows: np.ndarray) -> float:
        """Estimate how many independent errors `rows` hold.

        Errors of one series overlap unless their targets are a step apart, and series share shocks.
        """
        if len(rows) == 0:
            return 0.0
        blocks = self.target_periods[rows] // max(int(np.median(self.steps[rows])), 1)
        blocks -= blocks.min()
        series_blocks = len(np.unique(self.series[rows] * (blocks.max() + 1) + blocks))
        block_count = len(np.unique(blocks))
        return block_count * (series_blocks / block_count) ** SERIES_INDEPENDENCE


def _classify_series(table: PairTable) -> np.ndarray:
    statistics = table.statistics
    pairs = table.pairs
    cycle = table.cycle_length
    conditions = {
        SeriesType.SHORT: pairs.origins < MIN_REGULAR_LENGTH,
        SeriesType.INTERMITTENT: statistics.zero_share >= MIN_INTERMITTENT_SHARE,
        SeriesType.TRENDING: np.abs(statistics.slope) * cycle > MIN_TRENDING_SHARE * statistics.scale,
        SeriesType.PERSISTENT: table.persistence > MIN_PERSISTENCE,
    }
    return np.select(list(conditions.values()), list(conditions), SeriesType.NOISY)


def _compute_naive_errors(table: PairTable) -> np.ndarray:
    """Return the past error of the better of last value and seasonal naive, extrapolated in short series."""
    pairs = table.pairs
    source = (table.history.values, pairs.series, pairs.origins)
    lags = np.clip(pairs.origins // 2, 1, pairs.steps)
    _, errors = windows.compute_mean_changes(*source, lags, MIN_SCALE_WIDTH // 2)
    errors *= np.sqrt(pairs.steps / lags)
    cycle = table.cycle_length
    if cycle > 1:
        seasonal_lags = -(-pairs.steps // cycle) * cycle
        _, seasonal = windows.compute_mean_changes(
            *source, seasonal_lags, max(MIN_SCALE_WIDTH // 2, 3 * cycle)
        )
        errors = np.fmin(errors, np.where(pairs.origins >= seasonal_lags + cycle, seasonal, np.nan))
    scale = table.statistics.scale
    return np.maximum(fill_missing(errors, scale * np.sqrt(pairs.steps)), MIN_NAIVE_ERROR * scale)
