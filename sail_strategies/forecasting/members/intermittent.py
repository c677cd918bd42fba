"""The Teunter-Syntetos-Babai (TSB) method for intermittent demand."""

from itertools import product

import numpy as np

from ...compiled import jit_compile
from ...data.batch import pad_axis
from ..features import PairTable, average_present
from .recursive import RecursiveMember, compute_posterior

SMOOTHING_RATES = np.array(list(product([0.02, 0.05, 0.1, 0.2], [0.03, 0.1, 0.2])))
"""The candidate rates of the demand probability and of the demand size."""


class IntermittentDemand(RecursiveMember, tag="forecast_intermittent"):
    """Smooths the probability of a non-zero value and its size separately. Their product is the mean."""

    name = "intermittent"
    prior_weight = 0.5

    def __init__(self, fit_width: int = 200) -> None:
        super().__init__(fit_width)
        self._rates = np.empty((0, 2))
        # The columns are the probability and the size.
        self._states = np.empty((0, 2))

    def predict(self, table: PairTable) -> np.ndarray:
        return self._states[table.pairs.series].prod(axis=1)

    def _add_series(self, series_count: int) -> None:
        self._rates = pad_axis(self._rates, series_count, axis=0)
        self._states = pad_axis(self._states, series_count, axis=0)

    def _fit_series(self, series: np.ndarray, window: np.ndarray, end_periods: np.ndarray) -> None:
        probabilities = average_present(np.abs(np.sign(window.T)))
        sizes = average_present(np.where(window == 0, np.nan, window).T)
        initial = np.nan_to_num(np.column_stack([probabilities, sizes]))
        losses = [
            _run_recursion(window, np.tile(rates, (len(series), 1)), initial.copy())
            for rates in SMOOTHING_RATES
        ]
        counts = np.count_nonzero(~np.isnan(window), axis=1)
        self._rates[series] = compute_posterior(np.sqrt(losses), counts).T @ SMOOTHING_RATES
        self._states[series] = initial
        self._advance_series(series, window, end_periods)

    def _advance_series(self, series: np.ndarray, window: np.ndarray, end_periods: np.ndarray) -> None:
        states = self._states[series]
        _run_recursion(window, self._rates[series], states)
        self._states[series] = states


@jit_compile
def _run_recursion(window: np.ndarray, rates: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Update `states` in place with each row of `window`, and return the sums of squared errors."""
    losses = np.zeros(len(window))
    for row in range(len(window)):
        probability, size = states[row]
        for value in window[row]:
            if np.isnan(value):
                continue
            losses[row] += (value - probability * size) ** 2
            if value == 0:
                probability -= rates[row, 0] * probability
            else:
                probability += rates[row, 0] * (1 - probability)
                size += rates[row, 1] * (value - size)
        states[row, 0] = probability
        states[row, 1] = size
    return losses
