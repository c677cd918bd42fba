"""Finds rows whose time is far from all others, as a mistyped year is."""

import numpy as np

MIN_GAP = 20
"""Periods without any row that separate one stretch of rows from the next, at least."""
GAP_RATIO = 10
"""Such a gap is also this many times longer than the usual ones."""
MIN_STRETCH_PERIODS = 3
"""Distinct periods from which a separate stretch is believed, however few its rows."""


def find_plausible_range(
    periods: np.ndarray, known_range: tuple[int, int] | None, series_count: int
) -> tuple[int, int]:
    """Return the first and the last period that are not isolated outliers.

    Parameters
    ----------
    periods : ndarray of int
        The sorted periods of new rows.
    known_range : tuple of int, or None
        The first and the last period of the earlier rows.
    series_count : int
        The number of series so far. A stretch with rows of most of them is believed at once.
    """
    starts = np.flatnonzero(np.diff(periods, prepend=periods[0] - 1))
    distinct = periods[starts]
    gaps = np.diff(distinct)
    usual_gap = np.quantile(gaps, 0.9, method="lower") if len(gaps) > 1 else 1
    max_gap = max(MIN_GAP, GAP_RATIO * usual_gap)
    stretches = np.concatenate([[0], np.cumsum(gaps > max_gap)])
    row_counts = np.bincount(stretches, np.diff(starts, append=len(periods)))
    is_believed = np.bincount(stretches) >= MIN_STRETCH_PERIODS
    if known_range is None:
        is_believed |= row_counts >= row_counts.max() / 2
        bounds = []
    else:
        is_believed |= row_counts > max(series_count / 2, 1)
        is_near = (distinct >= known_range[0] - max_gap) & (distinct <= known_range[1] + max_gap)
        is_believed[stretches[is_near]] = True
        bounds = list(known_range)
    bounds += distinct[is_believed[stretches]].tolist()
    return min(bounds), max(bounds)
