"""Exponentially weighted means, over all rows and by key.

A mean with rate `r` gives the newest value the weight `r`, so it remembers about `1 / r` values.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..compiled import jit_compile
from ..data.batch import pad_columns
from ..storage.persistent import Persistent
from .hash_table import MAX_KEY_COUNT, HashTable
from .scaling import MAX_MAGNITUDE

SUM = 0
WEIGHT = 1


class MovingMeans(Persistent, tag="moving_means"):
    """The means of `column_count` columns, in one row of `means` for each of `rates`. They start as NaN."""

    def __init__(self, rates: tuple[float, ...], column_count: int) -> None:
        self.rates = rates
        self.means = np.full((len(rates), column_count), np.nan)

    def add(self, values: np.ndarray) -> np.ndarray:
        """Update the means with each row of `values`, skipping missing and extreme values.

        Returns the means at the first rate after each row, in the shape of `values`.
        """
        self.means = pad_columns(self.means, values.shape[1]).copy()
        trace = np.empty(values.shape)
        _update_means(self.means, _to_array(self.rates), np.ascontiguousarray(values, float), trace)
        return trace


class KeyedMeans(Persistent, tag="keyed_means"):
    """For each key, the means of several columns. A key's means decay only when that key is updated."""

    def __init__(self, max_key_count: int = MAX_KEY_COUNT) -> None:
        self.table = HashTable((2, 0), max_key_count)
        """For each key, the weighted `SUM` and the `WEIGHT` of each column."""

    def read(self, keys: np.ndarray, column_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted sums and the weights, each of shape `(*keys.shape, column_count)`."""
        totals = self.table.get_values(keys)
        missing_count = column_count - totals.shape[-1]
        if missing_count:
            totals = np.pad(totals, [(0, 0)] * (totals.ndim - 1) + [(0, missing_count)])
        return totals[..., SUM, :], totals[..., WEIGHT, :]

    def compute_shrunk_means(
        self, keys: np.ndarray, prior_means: np.ndarray, prior_weight: float
    ) -> np.ndarray:
        """Return the means for the 1-D `keys`, as if each also had `prior_weight` at `prior_means`."""
        means = np.empty((len(keys), len(prior_means)))
        _fill_shrunk_means(self.table.values, self.table.find_slots(keys), prior_means, prior_weight, means)
        return means

    def add(self, keys: np.ndarray, values: np.ndarray, rates: Sequence[float]) -> None:
        """Add a row of `values` for each of `keys`, in order, with a rate for each column. NaN is skipped."""
        self.table.widen_values(len(rates))
        slots = self.table.insert_keys(keys)
        _update_totals(self.table.values, slots, np.ascontiguousarray(values, float), _to_array(tuple(rates)))

    def adjust_sums(self, keys: np.ndarray, changes: np.ndarray) -> None:
        """Add a row of `changes` to the weighted sums of each of `keys` that is known."""
        self.table.widen_values(changes.shape[1])
        slots = self.table.find_slots(keys)
        np.add.at(self.table.values[:, SUM], slots[slots > 0], changes[slots > 0])


def divide_or_nan(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide elementwise, with NaN where the denominator is not positive."""
    return numerators / np.where(denominators > 0, denominators, np.nan)


@jit_compile
def _update_means(means: np.ndarray, rates: np.ndarray, values: np.ndarray, trace: np.ndarray) -> None:
    for row in range(len(values)):
        for index in range(len(rates)):
            rate = rates[index]
            for column in range(values.shape[1]):
                mean = means[index, column]
                value = values[row, column]
                if abs(value) < MAX_MAGNITUDE:
                    means[index, column] = value if np.isnan(mean) else (1 - rate) * mean + rate * value
                trace[row, column] = means[0, column]


@jit_compile
def _update_totals(totals: np.ndarray, slots: np.ndarray, values: np.ndarray, rates: np.ndarray) -> None:
    for row in range(len(slots)):
        slot = slots[row]
        for column in range(len(rates)):
            value = values[row, column]
            if not np.isnan(value):
                decay = 1 - rates[column]
                totals[slot, SUM, column] = totals[slot, SUM, column] * decay + value
                totals[slot, WEIGHT, column] = totals[slot, WEIGHT, column] * decay + 1.0


@jit_compile
def _fill_shrunk_means(
    totals: np.ndarray, slots: np.ndarray, prior_means: np.ndarray, prior_weight: float, means: np.ndarray
) -> None:
    """A column that `totals` lacks, such as that of a new class, has no weight of its own."""
    for row in range(len(slots)):
        for column in range(len(prior_means)):
            weighted_sum = prior_weight * prior_means[column]
            weight = prior_weight
            if column < totals.shape[2]:
                weighted_sum += totals[slots[row], SUM, column]
                weight += totals[slots[row], WEIGHT, column]
            means[row, column] = weighted_sum / weight


@lru_cache(maxsize=64)
def _to_array(rates: tuple[float, ...]) -> np.ndarray:
    return np.array(rates, float)
