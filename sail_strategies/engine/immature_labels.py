"""Holds back labels that would bias the model, because rows of their age have only some of their labels."""

import heapq
import sys
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from ..data.batch import Batch
from ..data.schema import Schema
from ..storage.persistent import Persistent
from .row_store import PredictedRows, RowStore


class ImmatureLabels(Persistent, tag="immature_labels"):
    """Labelled rows that have not been scored or learned yet. They are released in order of arrival."""

    def __init__(self) -> None:
        self._store = RowStore(sys.maxsize)
        """By sequence number, since an id may be used again."""
        self._ids: dict[Hashable, Hashable] = {}
        self._heap: list[int] = []

    def __len__(self) -> int:
        return len(self._store)

    def add_rows(self, ids: list[Hashable], labelled: PredictedRows) -> None:
        sequence_numbers = labelled.sequence_numbers.astype(int).tolist()
        self._store.insert_rows(sequence_numbers, labelled)
        self._ids.update(zip(sequence_numbers, ids, strict=True))
        for number in sequence_numbers:
            heapq.heappush(self._heap, number)

    def pop_rows(self, max_call_end: float, schema: Schema) -> tuple[list[Hashable], PredictedRows] | None:
        """Remove and return the rows whose calls ended by sequence number `max_call_end`, with their ids."""
        keys: list[Hashable] = []
        while self._heap and self._store.get_call_end(self._heap[0]) <= max_call_end:
            keys.append(heapq.heappop(self._heap))
        if not keys:
            return None
        labelled = self._store.read_rows(keys, schema)
        self._store.remove_rows(keys)
        labelled.rows = replace(labelled.rows, y=labelled.rows.y.astype(int))
        return [self._ids.pop(key) for key in keys], labelled

    def read_all_rows(self, schema: Schema) -> PredictedRows | None:
        return self._store.read_all_rows(schema)

    def correct_labels(self, sequence_numbers: np.ndarray, y: np.ndarray, schema: Schema) -> Batch:
        """Give the rows with `sequence_numbers` the labels `y`, and return those rows."""
        keys = sequence_numbers.astype(int).tolist()
        rows = replace(self._store.read_rows(keys, schema).rows, y=y)
        self._store.replace_rows(keys, rows)
        return rows

    def convert_rows(self, convert: Callable[[Batch], Batch], schema: Schema) -> None:
        """Replace every row by `convert` of it. `schema` is the one that they were read under."""
        self._store.convert_rows(convert, schema)
