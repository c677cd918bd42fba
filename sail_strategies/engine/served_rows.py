"""What `predict` has served, so that a later `train` on the same rows scores those predictions."""

from bisect import bisect_right
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..data.window import Window
from ..storage.persistent import Persistent
from ..tasks import get_task
from .row_store import PredictedRows, RowStore, number_rows

CELLS_PER_ROW = 100
"""Rows with more columns and features than this count as several towards `max_size`."""
MIN_STORED_ROWS = 1000
MAX_MEMBER_OUTPUT_COLUMNS = 200
"""Wider outputs, as with many classes, are not stored: the ensemble computes them again."""
ROWS_CHECKED_FOR_DUPLICATES = 500


ServedMatch = tuple[np.ndarray | None, Batch, Prediction]
"""The mask of those rows of a `train` call that were served (None for all), the rows and their prediction."""


class ServedRows(Persistent, tag="served_rows"):
    """Rows without ids, which are recognised by their values.

    If the stream has no duplicate rows, a row that was predicted twice is matched with its latest prediction.
    Otherwise labels are matched in the order of the predictions, skipping rows that were never trained on.

    The last call is kept as it is, since `train` usually follows at once. It is copied into the store only
    when another call or a change of the model follows.
    """

    unsaved = ("_value_index",)
    _value_index: "_ValueIndex | None" = None

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self.discard_rows()

    def discard_rows(self) -> None:
        """Forget everything that has been served."""
        self.labels_are_prompt = True
        """Whether the last labels were for the call just before them."""
        self._store = RowStore(self.max_size)
        self._value_index = None
        self._last_call: tuple[Batch, Prediction, int] | None = None
        """Its rows, its prediction, and the number of labelled rows at the time."""
        self._call_counts = [0, 0]
        """How often the last call was repeated: for values, and for probabilities or quantiles."""
        self._last_matched_number = -1

    def get_last_call(self, rows: Batch, labelled_row_count: int) -> tuple[Batch, Prediction] | None:
        """Return the last call's rows and prediction, if it was for `rows` and no label has come since."""
        call = self._last_call
        if call and call[2] == labelled_row_count and call[0].has_inputs_of(rows):
            return call[:2]
        return None

    def record_call(
        self, rows: Batch, prediction: Prediction, labelled_row_count: int, is_distribution: bool
    ) -> None:
        """Record served rows. `is_distribution` says that the call was for probabilities or quantiles."""
        if self._last_call and not self.get_last_call(rows, labelled_row_count):
            self.flush_last_call()
        if len(rows.numbers) > self.max_size:  # The first rows are the next to be labelled.
            first_rows = np.arange(self.max_size)
            rows = rows[first_rows]
            prediction = prediction[first_rows]
        self._last_call = rows, prediction, labelled_row_count
        self._call_counts[is_distribution] += 1

    def add_rows(self, rows: Batch, prediction: Prediction) -> None:
        """Store rows that another log has served. `prediction` has their `labelled_row_count`."""
        self.flush_last_call()
        self.record_call(rows, prediction, labelled_row_count=-1, is_distribution=False)
        self.flush_last_call()

    def discard_call(self, rows: Batch, labelled_row_count: int) -> None:
        """Discard the last call if it was for `rows`, which are now pending under ids; else flush it."""
        if self.get_last_call(rows, labelled_row_count):
            self._clear_last_call()
        self.flush_last_call()

    def pop_matches(self, rows: Batch, labelled_row_count: int, window: Window) -> ServedMatch | None:
        """Remove and return those of `rows` that were served. `window` shows whether rows have duplicates."""
        if self._last_call and (self.labels_are_prompt or not self._store):
            call = self.get_last_call(rows, labelled_row_count)
            if call:
                self._clear_last_call()
                self.labels_are_prompt = True
                return None, *call
        last_call_start = self._store.inserted_count
        self.flush_last_call()
        self.labels_are_prompt = True
        if not self._store:
            return None
        sequence_numbers = self._match_rows(rows, lambda: _has_duplicates(rows, window))
        served_mask = sequence_numbers >= 0
        if not served_mask.any():
            return None
        keys = sequence_numbers[served_mask].tolist()
        self.labels_are_prompt = min(keys) >= last_call_start
        served = self._store.read_rows(keys, rows.schema)
        self._store.remove_rows(keys)
        prediction = get_task(rows.schema).cast_prediction(served.prediction)
        return None if served_mask.all() else served_mask, served.rows, prediction

    def flush_last_call(self) -> None:
        """Copy the last call into the store, once for each time that it was repeated."""
        if not self._last_call:
            return
        rows, prediction, labelled_row_count = self._last_call
        member_outputs = prediction.member_outputs
        if member_outputs is not None and member_outputs.shape[1] > MAX_MEMBER_OUTPUT_COLUMNS:
            prediction = replace(prediction, member_outputs=None)
        if not self._store.inserted_count:
            self._store = RowStore(self._compute_store_size(rows))
        rows = rows[: self._store.max_size]
        prediction = prediction[: self._store.max_size]
        for _ in range(min(max(self._call_counts), self._store.max_size // len(rows))):
            predicted = number_rows(rows, prediction, self._store.inserted_count, labelled_row_count)
            self._store.insert_rows(predicted.sequence_numbers.astype(int).tolist(), predicted)
        self._clear_last_call()

    def read_all_rows(self) -> PredictedRows | None:
        """Return every served row, oldest first, or None if there are none."""
        self.flush_last_call()
        return self._store.read_all_rows()

    def convert_rows(self, convert: Callable[[Batch], Batch], schema: Schema) -> None:
        """Replace every served row by `convert` of it. `schema` is the one that they were read under."""
        self.flush_last_call()
        self._store.convert_rows(convert, schema)
        self._value_index = None

    def _clear_last_call(self) -> None:
        self._last_call = None
        self._call_counts = [0, 0]

    def _compute_store_size(self, rows: Batch) -> int:
        width = rows.shape[1] + (0 if rows.features is None else rows.features.shape[1])
        return min(self.max_size, max(CELLS_PER_ROW * self.max_size // width, MIN_STORED_ROWS))

    def _match_rows(self, rows: Batch, has_duplicates: Callable[[], bool]) -> np.ndarray:
        """Return for each row the sequence number of a stored row with the same values, or -1."""
        if self._value_index is None or self._value_index.is_outdated(self._store):
            self._value_index = _ValueIndex()
        self._value_index.add_new_rows(self._store)
        match_in_order = None
        sequence_numbers = np.full(len(rows), -1)
        for row, key in enumerate(_make_value_keys(rows)):
            candidates = self._value_index.get_candidates(key, self._store)
            if not candidates:
                continue
            if len(candidates) > 1 and match_in_order is None:
                match_in_order = has_duplicates()
            next_in_order = bisect_right(candidates, self._last_matched_number) % len(candidates)
            self._last_matched_number = candidates.pop(next_in_order if match_in_order else -1)
            sequence_numbers[row] = self._last_matched_number
        return sequence_numbers


class _ValueIndex:
    """Maps row values to sequence numbers. It is built only when labels come, so predicting never pays."""

    def __init__(self) -> None:
        self._sequence_numbers: dict[Hashable, list[int]] = {}
        self._indexed_count: int | None = None

    def is_outdated(self, store: RowStore) -> bool:
        """Whether a new index would be much smaller than this one, or quicker to build than to catch up."""
        has_many_stale_keys = len(self._sequence_numbers) > 2 * len(store) + MIN_STORED_ROWS
        return has_many_stale_keys or store.inserted_count - (self._indexed_count or 0) > len(store)

    def add_new_rows(self, store: RowStore) -> None:
        if self._indexed_count is None:
            new_numbers: list = list(store)
        else:
            new_numbers = [n for n in range(self._indexed_count, store.inserted_count) if n in store]
        if new_numbers:
            keys = _make_value_keys(store.read_rows(new_numbers).rows)
            for number, key in zip(new_numbers, keys, strict=True):
                self._sequence_numbers.setdefault(key, []).append(number)
        self._indexed_count = store.inserted_count

    def get_candidates(self, key: Hashable, store: RowStore) -> list[int]:
        """Return the index's own list of the stored rows with this value key, oldest first."""
        candidates = self._sequence_numbers.get(key, [])
        while candidates and candidates[0] not in store:
            del candidates[0]
        return candidates


def _make_value_keys(rows: Batch) -> list[Hashable]:
    """Return a key for each row's values. Added columns are left out, since earlier rows lack them."""
    schema = rows.schema
    original_count = len(schema.names) - schema.added_column_count
    number_indices = [i for i, column in enumerate(schema.number_columns) if column < original_count]
    text_indices = [i for i, column in enumerate(schema.text_columns) if column < original_count]
    numbers = rows.numbers[:, number_indices]
    texts = rows.texts[:, text_indices].tolist()
    return [
        (row_numbers.tobytes(), *row_texts) for row_numbers, row_texts in zip(numbers, texts, strict=True)
    ]


def _has_duplicates(rows: Batch, window: Window) -> bool:
    """Whether any two rows are equal, among `rows` and the latest labelled ones."""
    keys = _make_value_keys(window.last(ROWS_CHECKED_FOR_DUPLICATES)) + _make_value_keys(rows)
    return len(set(keys)) < len(keys)
