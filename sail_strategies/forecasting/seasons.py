"""Finds the season of series whose times are plain numbers."""

import numpy as np

from .history import History
from .windows import compute_mean_changes

MAX_SEASON_LENGTH = 60
MAX_SERIES_COUNT = 500
MAX_CHANGE_RATIO = 0.9
"""A lag is a season if changes over it are at most this share of those over 0.5 and 1.5 times the lag."""
TOLERANCE = 1.15
"""The shortest lag whose ratio is within this factor of the best is chosen, since its multiples fit too."""


def detect_season_lengths(history: History) -> tuple[int, ...]:
    """Return the one cycle length over which the series change least, or nothing if there is none."""
    series = np.flatnonzero(history.lengths > 0)[:MAX_SERIES_COUNT]
    ends = history.lengths[series]

    def compute_changes(lag: int) -> np.ndarray:
        return compute_mean_changes(history.values, series, ends, np.full(len(series), lag), 1000)[1]

    ratios = {}
    for lag in range(2, min(MAX_SEASON_LENGTH, int(np.median(ends) / 2.5)) + 1):
        reference = (compute_changes(lag - lag // 2) + compute_changes(lag + lag // 2)) / 2
        is_usable = reference > 0
        if is_usable.any():
            ratios[lag] = float(np.nanmean(compute_changes(lag)[is_usable] / reference[is_usable]))
    best_ratio = min(ratios.values(), default=1)
    # Few values give a noisy ratio, which must then be lower.
    if best_ratio > MAX_CHANGE_RATIO - 2 / np.sqrt(np.minimum(ends, 1000).sum()):
        return ()
    return (min(lag for lag, ratio in ratios.items() if ratio <= TOLERANCE * best_ratio),)
