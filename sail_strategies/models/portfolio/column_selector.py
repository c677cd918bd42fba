"""Selects the columns that are worth offering to a tree."""

import numpy as np

from ...storage.persistent import Persistent

EXPLORED_SHARE = 1 / 8
"""The share of all columns that is drawn at random from the others, so that a column can be rediscovered."""
EXPLORED_RANGE = (4, 24)
"""The limits on their number."""


class ColumnSelector(Persistent, tag="shortlist"):
    """Tracks each column's share of the split gain in earlier trees.

    Parameters
    ----------
    column_count : int
        The number of columns.
    min_columns : int
        The minimum number of top columns in a selection.
    gain_share : float
        The share of the total gain that the top columns must cover.
    smoothing_rate : float
        The weight of a new gain in its moving average.
    seed : int
        The seed of the random draws.
    """

    def __init__(
        self, column_count: int, min_columns: int, gain_share: float, smoothing_rate: float, seed: int
    ) -> None:
        self.gains = np.zeros(column_count)
        self.min_columns = min_columns
        self.gain_share = gain_share
        self.smoothing_rate = smoothing_rate
        self.rng = np.random.default_rng(seed)

    def select_columns(self) -> np.ndarray:
        """Draw the sorted indices of the top columns and some others, or all until a gain is recorded."""
        if not self.gains.any():
            return np.arange(len(self.gains))
        order = np.argsort(-self.gains, kind="stable")
        cumulative_gains = self.gains[order].cumsum()
        covering_count = int(cumulative_gains.searchsorted(self.gain_share * cumulative_gains[-1])) + 1
        top_count = max(self.min_columns, covering_count)
        explored_count = int(np.clip(EXPLORED_SHARE * len(order), *EXPLORED_RANGE))
        self.rng.shuffle(order[top_count:])
        return np.sort(order[: top_count + explored_count])

    def record_gains(self, columns: np.ndarray, gains: np.ndarray) -> None:
        """Update the moving averages of `columns` with their split `gains` in a new fit."""
        shares = gains / (gains.sum() or 1.0)
        self.gains[columns] += self.smoothing_rate * (shares - self.gains[columns])
