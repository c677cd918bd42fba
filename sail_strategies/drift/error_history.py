"""Stores the latest errors for the change-point test."""

from collections.abc import Sequence

import numpy as np

from ..storage.persistent import Persistent

MIN_SERIES_ERRORS = 5
"""The series that have fewer errors in the history share one scale."""


class ErrorHistory(Persistent, tag="error_history"):
    """A buffer of the latest errors, of which the last `concept_length` belong to the current concept.

    A change is searched for in the current concept. The earlier errors serve to estimate their dependence.
    """

    def __init__(self) -> None:
        self.concept_length = 0
        self._errors = np.zeros(0)
        self._series_codes = np.zeros(0, np.uint16)
        """The low bits of each error's series id. Two series that collide only share a scale."""
        self._length = 0

    def append(self, errors: Sequence[float], series_ids: np.ndarray | None, capacity: int) -> None:
        """Add `errors` to the current concept. At least the last `capacity` errors are retained."""
        if self._length + len(errors) > len(self._errors):
            errors = errors[-capacity:]
            retained = self._get_last_slice(capacity)
            self._length = retained.stop - retained.start
            padding = (0, 2 * capacity - self._length)
            self._errors = np.pad(self._errors[retained], padding)
            self._series_codes = np.pad(self._series_codes[retained], padding)
            self.concept_length = min(self.concept_length, self._length)
        count = len(errors)
        added = slice(self._length, self._length + count)
        self._errors[added] = errors
        if series_ids is not None:  # The padding has the code 0.
            self._series_codes[added] = series_ids[len(series_ids) - count :]
        self._length += count
        self.concept_length += count

    def get_errors(self, count: int) -> np.ndarray:
        """Return a view of up to `count` of the latest errors."""
        return self._errors[self._get_last_slice(count)]

    def compute_scaled_errors(self, count: int) -> np.ndarray:
        """Return up to `count` of the latest errors, each divided by its series' scale if there are several.

        A series has one scale over all these rows, so scaling can neither create a change nor hide one.
        """
        errors = self.get_errors(count)
        codes = self._series_codes[self._get_last_slice(count)]
        if not codes.any():
            return errors
        groups = np.where(np.bincount(codes)[codes] >= MIN_SERIES_ERRORS, codes.astype(int) + 1, 0)
        # The mean of square roots is robust to outliers, and is positive even if most errors are 0.
        mean_roots = np.bincount(groups, np.sqrt(np.abs(errors)))[groups] / np.bincount(groups)[groups]
        return errors / np.where(mean_roots > 0, mean_roots**2, 1.0)

    def start_concept(self, length: int = 0) -> None:
        """Begin a new concept, which consists of the last `length` errors."""
        self.concept_length = length

    def _get_last_slice(self, count: int) -> slice:
        return slice(max(0, self._length - count), self._length)
