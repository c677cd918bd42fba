"""The interface of a forecasting method."""

from abc import ABC, abstractmethod

import numpy as np

from ...storage.persistent import Persistent
from ..features import PairTable
from ..history import History


class Member(Persistent, ABC, tag="forecast_member"):
    """A method that forecasts (origin, step) pairs.

    A member learns from a table of pairs in `fit`, follows each series in `update`, or does neither.

    Attributes
    ----------
    name : str
        Identifies the member in weights and reports.
    prior_weight : float
        Its relative weight before any forecast has been scored.
    short_prior_weight : float
        The same, for series of only a few periods.
    is_regression : bool
        Whether it fits many coefficients on the lag features, and so overfits a small history.
    is_median : bool
        Whether it estimates the median, which is far below the mean for intermittent demand.
    is_tuned : bool
        Whether searches set its parameters.
    forecasts_from_end : bool
        Whether it forecasts only from the end of the history that was last passed to `update`. The other
        members forecast from any origin.
    """

    name: str
    prior_weight = 1.0
    short_prior_weight = 1.0
    is_regression = False
    is_median = False
    is_tuned = False
    forecasts_from_end = False

    def fit(self, table: PairTable, targets: np.ndarray) -> None:
        """Learn from the pairs in `table`, which are in time order, and their `targets`."""

    def update(self, history: History) -> None:
        """Advance the state of each series to the end of `history`."""

    def count_affordable_origins(self, history: History) -> float:
        """Return from how many origins a first fit may forecast all series of `history` with this member."""
        return np.inf

    @abstractmethod
    def predict(self, table: PairTable) -> np.ndarray:
        """Return a forecast for each pair in `table`, or NaN where the member has none."""
