"""The latest labelled rows."""

import copy
from dataclasses import replace
from types import NoneType

import numpy as np

from ..storage.persistent import Persistent
from .batch import Batch, concatenate_tables, stack_tables
from .schema import Schema

MAX_UNMERGED_BATCHES = 64
"""Appending only lists a batch. This many are merged into one block, so each row is copied once."""
MAX_EXCESS_ROWS = 20_000
"""The window is trimmed when it exceeds its capacity by this many rows, or by the capacity if smaller."""
CORRECTED_SHARE_FOR_REFIT = 0.1
MAX_RARE_SHARE = 0.05
"""The classes other than the majority class are rare if together they have at most this share."""
MAJORITY_ROWS_PER_RARE_ROW = 4
MIN_MAJORITY_SAMPLING_RATE = 0.01
CAPACITY_PER_RARE_ROW = 4
"""The sample of older rows is bounded by the capacity divided by this."""


class Window(Persistent, tag="window"):
    """Holds the last batch, and at least `capacity` rows before it.

    Rows are numbered from the start of the stream. If rare classes are retained, their rows are kept beyond
    the capacity, with a weighted sample of the majority class so that the class shares stay unbiased.

    Attributes
    ----------
    row_count : int
        The number of rows ever appended, which is also the number of the next row.
    last_batch_size : int
        The number of rows in the last batch.
    revision : int
        How often the retained rows have changed so much that models should be refitted.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.retains_rare_classes = False
        self.row_count = 0
        self.last_batch_size = 0
        self.revision = 0
        self._corrected_count = 0
        self._stored_count = 0
        self._blocks: list[Batch] = []
        self._unmerged: list[Batch] = []
        self._rare_sample: tuple[Batch, np.ndarray] | None = None
        """The rows that are kept beyond the capacity, and their numbers."""

    @property
    def schema(self) -> Schema:
        """That of the last batch."""
        return self._unmerged[-1].schema

    def set_retention(self, capacity: int, retains_rare_classes: bool) -> None:
        self.capacity = capacity
        self.retains_rare_classes = retains_rare_classes

    def append(self, rows: Batch) -> None:
        excess_count = self._stored_count - self.capacity
        is_overfull = excess_count > self.capacity or excess_count > MAX_EXCESS_ROWS
        if is_overfull or len(self._unmerged) >= MAX_UNMERGED_BATCHES:
            self._compact_blocks()
        self._unmerged.append(rows)
        self.last_batch_size = len(rows.y)
        self._stored_count += self.last_batch_size
        self.row_count += self.last_batch_size

    def since(self, row: int) -> Batch:
        """Return the rows from number `row` on, or as many of them as are retained."""
        if self.row_count - row == len(self._unmerged[-1].y):
            return self._unmerged[-1]
        # The limit keeps the result independent of when the blocks were last compacted.
        remaining_count = min(self.row_count - row, self.capacity + self.last_batch_size)
        first_row = self.row_count - min(remaining_count, self._stored_count)
        parts: list[Batch] = []
        for batch in reversed(self._blocks + self._unmerged):
            parts.append(batch[len(batch) - remaining_count :] if remaining_count < len(batch) else batch)
            remaining_count -= len(batch)
            if remaining_count <= 0:
                break
        if self._rare_sample:
            sample, row_numbers = self._rare_sample
            is_requested = (row_numbers >= row) & (row_numbers < first_row)
            if is_requested.any():
                parts.append(sample[is_requested])
        return concatenate_batches(parts[::-1])

    def last(self, count: int) -> Batch:
        """Return the last `count` rows, or as many of them as are retained."""
        return self.since(self.row_count - count)

    def get_retained_rows(self) -> Batch:
        """Return all the consecutive latest rows, without the sample of older ones."""
        return self.last(min(self._stored_count, self.capacity + self.last_batch_size))

    def read_rows(self, row_numbers: np.ndarray) -> tuple[Batch, np.ndarray]:
        """Return those rows with `row_numbers` that are retained, in that order, and their mask."""
        is_retained = row_numbers >= self.row_count - min(
            self._stored_count, self.capacity + self.last_batch_size
        )
        parts = []
        positions = []
        for batch, first_row in self._list_batches():
            found = np.flatnonzero(
                is_retained & (row_numbers >= first_row) & (row_numbers < first_row + len(batch))
            )
            parts.append(batch[row_numbers[found] - first_row])
            positions.append(found)
        return concatenate_batches(parts)[np.argsort(np.concatenate(positions))], is_retained

    def make_snapshot(self) -> "Window":
        """Return a window that keeps the present rows, which it shares, while this one changes."""
        snapshot = copy.copy(self)
        snapshot._blocks = list(self._blocks)
        snapshot._unmerged = list(self._unmerged)
        return snapshot

    def request_refit(self) -> None:
        self.revision += 1

    def replace_rows(self, rows: Batch) -> None:
        """Replace the content by a revised version of what `get_retained_rows` has returned."""
        earlier_count = len(rows) - self.last_batch_size
        self._blocks = [rows[:earlier_count]] if earlier_count else []
        self._unmerged = [rows[earlier_count:]]
        self._stored_count = len(rows)
        self._rare_sample = None
        self.request_refit()

    def correct_labels(self, row_numbers: np.ndarray, y: np.ndarray, schema: Schema) -> None:
        """Give the rows with `row_numbers` the labels `y`. `schema` may have a new class.

        A refit is requested for a new class, or once enough of the informative labels have been corrected.
        """
        corrected_batches = []
        for batch, first_row in self._list_batches():
            is_inside = (row_numbers >= first_row) & (row_numbers < first_row + len(batch))
            corrected_batches.append(_replace_labels(batch, row_numbers[is_inside] - first_row, y[is_inside]))
            self._corrected_count += int(is_inside.sum())
        block_count = len(self._blocks)
        self._blocks = corrected_batches[:block_count]
        self._unmerged = corrected_batches[block_count:]
        if self._rare_sample:
            sample, sample_numbers = self._rare_sample
            _, sample_indices, found = np.intersect1d(sample_numbers, row_numbers, return_indices=True)
            self._rare_sample = _replace_labels(sample, sample_indices, y[found]), sample_numbers
        has_new_class = len(schema.classes) > len(self.schema.classes)
        if has_new_class:
            new_schema = replace(self.schema, classes=schema.classes, features=schema.features)
            self._unmerged[-1] = replace(self._unmerged[-1], schema=new_schema)
        if (
            has_new_class
            or self._corrected_count > CORRECTED_SHARE_FOR_REFIT * self._count_informative_labels()
        ):
            self._corrected_count = 0
            self.request_refit()

    def _list_batches(self) -> list[tuple[Batch, int]]:
        """Return each stored batch with the number of its first row."""
        batches = self._blocks + self._unmerged
        first_rows = np.cumsum([self.row_count - self._stored_count, *map(len, batches)])
        return list(zip(batches, first_rows.tolist(), strict=False))

    def _count_informative_labels(self) -> int:
        """Count the retained labels, other than those of a majority class."""
        labels = np.concatenate([batch.y for batch in self._blocks + self._unmerged])[-self.capacity :]
        return len(labels) - (np.bincount(labels).max() if labels.dtype.kind == "i" else 0)

    def _compact_blocks(self) -> None:
        """Merge the unmerged batches if they are many, and drop the rows beyond the capacity."""
        if len(self._unmerged) >= MAX_UNMERGED_BATCHES:
            blocks = [*self._blocks, concatenate_batches(self._unmerged)]
        else:
            blocks = self._blocks + self._unmerged
        stored_count = self._stored_count
        while stored_count - len(blocks[0]) >= self.capacity:
            self._sample_dropped_rows(blocks[0], self.row_count - stored_count)
            stored_count -= len(blocks.pop(0))
        excess_count = stored_count - self.capacity
        if excess_count > min(self.capacity, MAX_EXCESS_ROWS) // 2:
            self._sample_dropped_rows(blocks[0][:excess_count], self.row_count - stored_count)
            blocks[0] = blocks[0][np.arange(excess_count, len(blocks[0]))]  # A copy, which frees the rest.
            stored_count = self.capacity
        self._blocks, self._unmerged, self._stored_count = blocks, [], stored_count

    def _sample_dropped_rows(self, rows: Batch, first_row: int) -> None:
        """Keep the rare-class rows of `rows`, and a sample of the others with inverse-probability weights."""
        if not self.retains_rare_classes or rows.y.dtype.kind != "i":
            return
        is_majority = rows.y == np.bincount(rows.y).argmax()
        rare_share = 1 - is_majority.mean()
        if rare_share > MAX_RARE_SHARE:
            return
        majority_rate = max(MAJORITY_ROWS_PER_RARE_ROW * rare_share, MIN_MAJORITY_SAMPLING_RATE)
        sampling_rates = np.where(is_majority, majority_rate, 1.0)
        is_kept = np.random.default_rng(first_row).random(len(rows)) < sampling_rates
        weights = (1.0 if rows.weights is None else rows.weights) / sampling_rates
        sample = replace(rows, weights=weights)[is_kept]
        row_numbers = first_row + np.flatnonzero(is_kept)
        if self._rare_sample:
            sample = concatenate_batches([self._rare_sample[0], sample])
            row_numbers = np.concatenate([self._rare_sample[1], row_numbers])
        newest = slice(-self.capacity // CAPACITY_PER_RARE_ROW, None)
        self._rare_sample = sample[newest], row_numbers[newest]


def _replace_labels(rows: Batch, indices: np.ndarray, y: np.ndarray) -> Batch:
    if not len(indices):
        return rows
    labels = rows.y.copy()
    labels[indices] = y
    return replace(rows, y=labels)


def concatenate_batches(batches: list[Batch]) -> Batch:
    """Join `batches` under the schema of the last. The result has labels only if all of them do."""
    if len(batches) == 1:
        return batches[0]
    row_counts = [len(batch.numbers) for batch in batches]
    y = np.concatenate([batch.y for batch in batches])
    if len(y) < sum(row_counts):
        y = batches[0].y[:0]
    weights = _concatenate_optional([batch.weights for batch in batches], row_counts, 1.0)
    feature_tables = [batch.features for batch in batches]
    features = None
    if _has_any_array(feature_tables):
        features = stack_tables(list(zip(feature_tables, row_counts, strict=True)), np.nan)
    numbers = concatenate_tables([batch.numbers for batch in batches], np.nan)
    texts = concatenate_tables([batch.texts for batch in batches], None)
    series_ids = _concatenate_optional([batch.series_ids for batch in batches], row_counts, 0)
    naive_errors = _concatenate_optional([batch.naive_errors for batch in batches], row_counts, np.nan)
    return Batch(batches[-1].schema, numbers, texts, y, weights, features, series_ids, naive_errors)


def _has_any_array(arrays: list[np.ndarray | None]) -> bool:
    return set(map(type, arrays)) != {NoneType}


def _concatenate_optional(
    arrays: list[np.ndarray | None], row_counts: list[int], fill: float
) -> np.ndarray | None:
    """Join `arrays`, with `fill` for each that is None. Returns None if all are."""
    if not _has_any_array(arrays):
        return None
    pairs = zip(arrays, row_counts, strict=True)
    return np.concatenate([np.full(count, fill) if array is None else array for array, count in pairs])
