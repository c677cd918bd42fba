"""Detects that the errors have changed their order of magnitude, so that the intervals must be relearned."""

import numpy as np

from ..storage.persistent import Persistent

MIN_WINDOW_ROWS = 20
WINDOW_BATCHES = 2
"""The window spans two batches, so that one bad batch is not a break."""
BREAK_RATIO = 10
BREAK_SHARE = 0.8
"""In a break, this share of the errors is `BREAK_RATIO` times larger, or smaller, than expected."""


class ScaleBreakDetector(Persistent, tag="scale_break_detector"):
    """Compares the latest errors with the scales that were expected for them."""

    def __init__(self) -> None:
        self._errors = np.empty(0)
        self._directions = np.empty(0)
        """For each of `_errors`: 1 if it was far too large, -1 if far too small, else 0."""

    def update(self, y: np.ndarray, errors: np.ndarray, scales: np.ndarray) -> np.ndarray | None:
        """Add a batch. If it completes a break, return the errors that were too large or too small."""
        magnitudes = np.abs(errors)
        # Exact predictions of 0 are normal for intermittent demand, and for solar power at night.
        is_too_small = (BREAK_RATIO * magnitudes < scales) & (y != 0) & (errors != 0)
        directions = np.select([magnitudes > BREAK_RATIO * scales, is_too_small], [1.0, -1.0])
        window_rows = max(MIN_WINDOW_ROWS, WINDOW_BATCHES * len(errors))
        self._errors = np.concatenate([self._errors, errors])[-window_rows:]
        self._directions = np.concatenate([self._directions, directions])[-window_rows:]
        balance = self._directions.sum()
        if abs(balance) < BREAK_SHARE * window_rows:
            return None
        break_errors = self._errors[self._directions == np.sign(balance)]
        self._errors = np.empty(0)
        self._directions = np.empty(0)
        return break_errors
