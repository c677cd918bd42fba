"""Stores the labels and the served predictions of the latest scored rows."""

import copy

import numpy as np

from ..data.batch import stack_tables
from ..storage.persistent import Persistent
from .holdout import MIN_HOLDOUT_ROWS

MAX_STORED_ROWS = 20_000
MAX_STORED_PROBABILITIES = 200_000
MAX_UNMERGED_ROWS = 256

ScoredBlock = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""Labels, predicted values and details: a classifier's probabilities, or a regressor's interval state."""


class ScoredRows(Persistent, tag="scored_rows"):
    """The latest scored rows, without their inputs. `row_count` counts all rows that were ever added."""

    def __init__(self) -> None:
        self.row_count = 0
        self.last_batch_size = 0
        self._blocks: list[ScoredBlock] = []
        self._unmerged: list[ScoredBlock] = []
        self._merged_count = 0

    def make_snapshot(self) -> "ScoredRows":
        """Return a copy that shares the arrays, and does not see later rows."""
        snapshot = copy.copy(self)
        snapshot._blocks = list(self._blocks)
        snapshot._unmerged = list(self._unmerged)
        return snapshot

    def append(self, block: ScoredBlock, output_count: int) -> None:
        """Add a batch. Fewer rows are retained if each has many outputs, one for each class."""
        self._unmerged.append(block)
        self.last_batch_size = len(block[0])
        self.row_count += self.last_batch_size
        if self.row_count >= self._merged_count + MAX_UNMERGED_ROWS:
            capacity = max(min(MAX_STORED_ROWS, MAX_STORED_PROBABILITIES // output_count), MIN_HOLDOUT_ROWS)
            blocks = [*self._blocks, _concatenate_blocks(self._unmerged)]
            self._blocks = _select_last_blocks(blocks, capacity + self.last_batch_size)
            self._unmerged = []
            self._merged_count = self.row_count

    def get_last(self, count: int) -> ScoredBlock:
        """Return up to `count` of the latest rows. A row without details has NaN."""
        y, values, details = _concatenate_blocks(_select_last_blocks(self._blocks + self._unmerged, count))
        return y[-count:], values[-count:], None if details is None else details[-count:]


def _select_last_blocks(blocks: list[ScoredBlock], row_count: int) -> list[ScoredBlock]:
    """Return the fewest last `blocks` that hold `row_count` rows."""
    start = len(blocks)
    while start and row_count > 0:
        start -= 1
        row_count -= len(blocks[start][0])
    return blocks[start:]


def _concatenate_blocks(blocks: list[ScoredBlock]) -> ScoredBlock:
    labels, values, detail_tables = zip(*blocks, strict=True)
    details = None
    if any(table is not None for table in detail_tables):
        details = stack_tables(list(zip(detail_tables, map(len, labels), strict=True)), np.nan)
    return np.concatenate(labels), np.concatenate(values), details
