"""Tests the errors on rare classes, which are too few to change the overall error rate."""

from collections import deque
from math import log
from typing import Any

import numpy as np

from ..storage.persistent import Persistent
from .change_point import ChangePoint, Rise, find_latest_change

RARE_FRACTION = 0.1
"""A class is rare below this fraction of an equal share. With two classes, that is 5% of the rows."""
MAX_STORED_LOSSES = 500
MEMORY_ROWS = 100_000
"""The class counts are halved when they sum to this, so that they follow a change in the class shares."""


class RareClassMonitor(Persistent, tag="rare_class_monitor"):
    """Runs the change-point test on the losses of the rows whose class is rare."""

    def __init__(self) -> None:
        self._class_counts: dict[Any, float] = {}
        self._total_count = 0.0
        self._losses: deque[float] = deque(maxlen=MAX_STORED_LOSSES)
        self._row_numbers: deque[int] = deque(maxlen=MAX_STORED_LOSSES)
        self._losses_until_test = 0

    def clear_losses(self) -> None:
        """Drop the stored losses, and keep the class counts."""
        self._losses.clear()
        self._row_numbers.clear()

    def update(
        self, y: list[Any], errors: list[bool], probabilities: np.ndarray | None, first_row: int
    ) -> list[Rise]:
        """Add the rows that start at number `first_row`, and return each rise that they confirm."""
        class_counts = self._class_counts
        rises = []
        for index, label in enumerate(y):
            count = class_counts.get(label, 0) + 1
            class_counts[label] = count
            self._total_count += 1
            total_count = self._total_count
            if count * len(class_counts) < RARE_FRACTION * total_count:
                loss = float(errors[index])
                if probabilities is not None and label < probabilities.shape[1]:
                    # A rare class may never be the most probable one, so use its log loss. The loss is 1
                    # for a probability that does not exceed the class's share.
                    share = count / total_count
                    loss = max(log(max(share, probabilities[index, label])) / log(share), 0.0)
                change = self._add_loss(loss, first_row + index)
                if change:
                    rises.append(Rise(first_row + index + 1, change))
            if total_count >= MEMORY_ROWS:
                self._halve_counts()
        return rises

    def _halve_counts(self) -> None:
        self._total_count /= 2
        for label in self._class_counts:
            self._class_counts[label] /= 2

    def _add_loss(self, loss: float, row_number: int) -> ChangePoint | None:
        """Store `loss`, run the test if it is due, and return the change if it is a significant rise."""
        self._losses.append(loss)
        self._row_numbers.append(row_number)
        self._losses_until_test -= 1
        if self._losses_until_test > 0:
            return None
        change = find_latest_change(np.array(self._losses))
        self._losses_until_test = change.retest_delay
        if not change.is_significant_rise:
            return None
        change = change._replace(position=self._row_numbers[change.position])
        self.clear_losses()
        return change
