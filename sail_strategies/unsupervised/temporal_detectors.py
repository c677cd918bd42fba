"""The built-in anomaly detectors that need a time column. Both take standardised rows."""

import numpy as np

from ..storage.persistent import Persistent

SHIFT_QUANTILE = 0.75
MIN_SHIFT_SCALE = 0.2
"""In standard deviations: about the scale of the moving average of white noise."""
DAY_SECONDS = 24 * 3600
DAYS_PER_WEEK = 7
FIRST_WEEKDAY = 3
"""Day 0 of Unix time is a Thursday, and Monday is weekday 0."""
SATURDAY = 5
HARMONIC_COUNT = 4
MIN_CYCLE_COUNT = 4
"""Over fewer days, a random walk can resemble a daily cycle."""
MIN_WEEKLY_DAYS = 21
MIN_EXPLAINED_SHARE = 0.5
"""A column is seasonal if the calendar explains this share of its variance."""
RIDGE_PENALTY = 1.0
"""In rows. It keeps the profile near zero at times that the training rows lack."""
MIN_RESIDUAL_SCALE = 0.02
"""In standard deviations."""


class ShiftDetector(Persistent, tag="shift_detector"):
    """Scores the deviation of each column's moving average, as an EWMA control chart does.

    Parameters
    ----------
    averages : ndarray of shape (rows, columns)
        The standardised moving averages of the training rows.
    """

    def __init__(self, averages: np.ndarray) -> None:
        self.centers = np.median(averages, axis=0)
        scales = np.quantile(np.abs(averages - self.centers), SHIFT_QUANTILE, axis=0)
        self.scales = np.maximum(scales, MIN_SHIFT_SCALE)

    def score_rows(self, table: np.ndarray, averages: np.ndarray) -> np.ndarray:
        """Return the logarithm of the largest shift. A row is charged only as far as it shares the shift."""
        deviations = table - self.centers
        shifts = np.clip(averages - self.centers, np.minimum(deviations, 0), np.maximum(deviations, 0))
        return np.log1p((np.abs(shifts) / self.scales).max(axis=1))


class SeasonalDetector(Persistent, tag="seasonal_detector"):
    """Scores the residual from each column's daily and weekly profile, which is a Fourier regression.

    Parameters
    ----------
    table : ndarray of shape (rows, columns)
        The training rows.
    times : ndarray
        Their local times, in seconds.

    Attributes
    ----------
    columns : ndarray
        The indices of the columns that have a cycle.
    """

    def __init__(self, table: np.ndarray, times: np.ndarray) -> None:
        self.columns = np.empty(0, int)
        table = table[~np.isnan(times)]
        times = times[~np.isnan(times)]
        day_count = np.ptp(times) / DAY_SECONDS if len(times) else 0.0
        if day_count < MIN_CYCLE_COUNT:
            return
        self.is_weekly = bool(day_count >= MIN_WEEKLY_DAYS)
        design = self._build_design(times)
        gram = design.T @ design + RIDGE_PENALTY * np.eye(design.shape[1])
        coefficients = np.linalg.solve(gram, design.T @ table)
        degrees_of_freedom = len(table) - design.shape[1]
        square_sums = np.square(table - design @ coefficients).sum(axis=0)
        is_seasonal = square_sums < (1 - MIN_EXPLAINED_SHARE) * table.var(axis=0) * degrees_of_freedom
        self.columns = np.flatnonzero(is_seasonal)
        self.coefficients = coefficients[:, is_seasonal]
        self.scales = np.sqrt(square_sums[is_seasonal] / degrees_of_freedom).clip(MIN_RESIDUAL_SCALE)

    @property
    def has_cycle(self) -> bool:
        return len(self.columns) > 0

    def score_rows(self, table: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the logarithm of the largest scaled residual. A missing value or time has no residual."""
        residuals = table[:, self.columns] - self._build_design(times) @ self.coefficients
        return np.log1p(np.fmax(np.abs(residuals) / self.scales, 0.0).max(axis=1))

    def _build_design(self, times: np.ndarray) -> np.ndarray:
        """Return the daily harmonics; with `is_weekly`, also those of the weekend, and the weekday."""
        days, seconds = np.divmod(times, DAY_SECONDS)
        angles = np.outer(2 * np.pi * seconds / DAY_SECONDS, np.arange(1, HARMONIC_COUNT + 1))
        harmonics = np.hstack([np.sin(angles), np.cos(angles)])
        if not self.is_weekly:
            return np.column_stack([harmonics, np.ones(len(times))])
        weekdays = (days[:, None] + FIRST_WEEKDAY) % DAYS_PER_WEEK
        weekend_harmonics = np.where(weekdays >= SATURDAY, harmonics, 0.0)
        return np.hstack([harmonics, weekend_harmonics, weekdays == np.arange(DAYS_PER_WEEK)])
