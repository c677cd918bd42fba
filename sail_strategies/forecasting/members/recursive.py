"""The base of members that keep a state for each series, and update it in constant time per row."""

from abc import abstractmethod

import numpy as np

from ...data.batch import pad_axis
from ..features import PairTable
from ..history import History
from ..windows import gather_windows
from .base import Member

UNFITTED_REVISION = -1
REFIT_GROWTH = 0.08
"""A series is refitted when it has grown by this share of a fit's width: a constant mean cost per row."""
CELLS_PER_CHUNK = 500_000
"""Values that are fitted at once. It bounds temporary memory."""


class RecursiveMember(Member, tag="forecast_recursive_member"):
    """Decides which series to refit and which to advance. Subclasses hold the state and the recursion.

    Parameters
    ----------
    fit_width : int
        The latest periods of a series that a fit reads.
    """

    forecasts_from_end = True

    def __init__(self, fit_width: int) -> None:
        self.fit_width = fit_width
        self._end_periods = np.empty(0, dtype=np.int64)
        self._refit_periods = np.empty(0, dtype=np.int64)
        self._revisions = np.empty(0, dtype=np.int64)

    def fit(self, table: PairTable, targets: np.ndarray) -> None:
        self._revisions[:] = UNFITTED_REVISION

    def update(self, history: History) -> None:
        count = history.series_count
        self._end_periods = pad_axis(self._end_periods, count, axis=0)
        self._refit_periods = pad_axis(self._refit_periods, count, axis=0)
        self._revisions = pad_axis(self._revisions, count, UNFITTED_REVISION, axis=0)
        self._add_series(count)

        end_periods = history.end_periods
        new_counts = end_periods - self._end_periods
        is_stale = (self._revisions != history.revisions) | (new_counts < 0)
        needs_fit = (is_stale | (end_periods >= self._refit_periods)) & (history.lengths > 0)
        fitted = np.flatnonzero(needs_fit)
        chunk_size = max(CELLS_PER_CHUNK // self.fit_width, 1)
        for start in range(0, len(fitted), chunk_size):
            series = fitted[start : start + chunk_size]
            lengths = history.lengths[series]
            width = min(self.fit_width, int(lengths.max()))
            self._fit_series(
                series, gather_windows(history.values, series, lengths, width), end_periods[series]
            )
        # The intervals differ between series, so that the refits of a panel do not all fall in one update.
        intervals = REFIT_GROWTH * np.minimum(history.lengths[fitted], self.fit_width) * (1 + fitted % 16 / 8)
        self._refit_periods[fitted] = end_periods[fitted] + 1 + intervals.astype(np.int64)
        self._revisions[fitted] = history.revisions[fitted]

        is_advanced = ~needs_fit & (new_counts > 0) & (history.lengths > 0)
        for new_count in np.unique(new_counts[is_advanced]):
            series = np.flatnonzero(is_advanced & (new_counts == new_count))
            window = gather_windows(history.values, series, history.lengths[series], int(new_count))
            self._advance_series(series, window, end_periods[series])
        self._end_periods = end_periods

    @abstractmethod
    def _add_series(self, series_count: int) -> None:
        """Extend the state to `series_count` series."""

    @abstractmethod
    def _fit_series(self, series: np.ndarray, window: np.ndarray, end_periods: np.ndarray) -> None:
        """Set the parameters and state of `series` from `window`, whose rows end before `end_periods`."""

    @abstractmethod
    def _advance_series(self, series: np.ndarray, window: np.ndarray, end_periods: np.ndarray) -> None:
        """Update the state of `series` with the new values in `window`."""


def compute_posterior(losses: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the probability of each candidate for each series, if errors follow a Laplace distribution.

    An average by these probabilities is steadier than the best candidate.

    Parameters
    ----------
    losses : ndarray of shape (candidates, series)
        The sums of absolute errors.
    counts : ndarray of shape (series,)
        The number of errors in each sum.
    """
    log_losses = np.log(np.nan_to_num(losses, nan=np.finfo(float).max) + np.finfo(float).tiny)
    weights = np.exp(-counts * (log_losses - log_losses.min(axis=0)))
    return weights / weights.sum(axis=0)
