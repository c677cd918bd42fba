"""Stores predicted rows by key, with their predictions, until they are learned."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.batch import NO_LABELS, PREDICTION_ANNOTATIONS, Batch, Prediction, pad_columns
from ..data.schema import Schema
from ..storage.persistent import Persistent
from .keyed_table import KeyedTable

PREDICTION_FIELDS = ("values", "probabilities", *PREDICTION_ANNOTATIONS)
ONE_DIMENSIONAL_FIELDS = ("values", "values_before_costs", "labelled_row_count")
ARRIVAL_FIELDS = ("sequence_numbers", "call_ends", "event_times")


@dataclass
class PredictedRows:
    """Rows, what was predicted for them, and when they arrived.

    Attributes
    ----------
    rows : Batch
        With the features that they were predicted with.
    prediction : Prediction
        Its values are floats, and NaN for a row that arrived before there was a model.
    sequence_numbers : ndarray
        Each row's index in the order of arrival.
    call_ends : ndarray
        For each row, the sequence number that follows the last row of its call.
    event_times : ndarray, optional
        Each row's time, from which its label window is measured.
    """

    rows: Batch
    prediction: Prediction
    sequence_numbers: np.ndarray
    call_ends: np.ndarray
    event_times: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> "PredictedRows":
        return PredictedRows(
            self.rows[index],
            self.prediction[index],
            self.sequence_numbers[index],
            self.call_ends[index],
            None if self.event_times is None else self.event_times[index],
        )


def number_rows(
    rows: Batch, prediction: Prediction | None, first_number: int, labelled_row_count: int
) -> PredictedRows:
    """Describe the rows of one call, which were predicted when `labelled_row_count` rows had labels."""
    row_count = len(rows)
    if prediction is None:
        prediction = Prediction(np.full(row_count, np.nan))
    if prediction.labelled_row_count is None:
        prediction = replace(prediction, labelled_row_count=np.full(row_count, float(labelled_row_count)))
    call_end = first_number + row_count
    sequence_numbers = np.arange(first_number, call_end, dtype=float)
    return PredictedRows(rows, prediction, sequence_numbers, np.full(row_count, float(call_end)))


class RowStore(Persistent, tag="pending_rows"):
    """Stores at most `max_size` predicted rows by key. Iterating gives the keys, oldest first."""

    def __init__(self, max_size: int) -> None:
        self.inserted_count = 0
        self.schema: Schema | None = None
        """That of the latest rows."""
        self._table = KeyedTable(max_size)

    def __len__(self) -> int:
        return len(self._table)

    def __contains__(self, key: object) -> bool:
        return key in self._table

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._table)

    def __reversed__(self) -> Iterator[Hashable]:
        return reversed(self._table)

    @property
    def max_size(self) -> int:
        return self._table.max_size

    def insert_rows(self, keys: list[Hashable], predicted: PredictedRows) -> list[Hashable]:
        """Store the rows under the new `keys`, and return the keys of the rows that this evicts."""
        evicted_keys = self._table.insert_rows(keys, _to_arrays(predicted))
        self.inserted_count += len(keys)
        self.schema = predicted.rows.schema
        return evicted_keys

    def read_rows(self, keys: list[Hashable], schema: Schema | None = None) -> PredictedRows:
        """Return the rows of `keys` under `schema`, which may have more columns than they had."""
        schema = schema or self.schema
        assert schema is not None
        return _from_arrays(self._table.read_rows(keys), schema)

    def read_all_rows(self, schema: Schema | None = None) -> PredictedRows | None:
        """Return every row, oldest first, or None if there are none."""
        return self.read_rows(list(self._table), schema) if self._table else None

    def convert_rows(self, convert: Callable[[Batch], Batch], schema: Schema) -> None:
        """Replace every row by `convert` of it. `schema` is the one that they are read under."""
        stored = self.read_all_rows(schema)
        if stored:
            self.replace_rows(list(self._table), convert(stored.rows))

    def get_sequence_number(self, key: Hashable) -> float:
        return self._table.read_value(key, "sequence_numbers")

    def get_call_end(self, key: Hashable) -> float:
        return self._table.read_value(key, "call_ends")

    def get_event_time(self, key: Hashable) -> float:
        return self._table.read_value(key, "event_times")

    def replace_rows(self, keys: list[Hashable], rows: Batch) -> None:
        """Overwrite the inputs, features and any labels of the existing `keys`."""
        for name, values in _get_batch_arrays(rows).items():
            if values is not None:
                self._table.update_rows(keys, name, values)
        self.schema = rows.schema

    def remove_rows(self, keys: Iterable[Hashable]) -> None:
        self._table.remove_rows(keys)


def _get_batch_arrays(rows: Batch) -> dict[str, np.ndarray | None]:
    return {
        "numbers": rows.numbers,
        "texts": rows.texts,
        "features": rows.features,
        "y": _as_table(rows.y) if len(rows.y) else None,
        "weights": _as_table(rows.weights),
    }


def _to_arrays(predicted: PredictedRows) -> dict[str, np.ndarray | None]:
    arrays = _get_batch_arrays(predicted.rows)
    for name in PREDICTION_FIELDS:
        arrays[name] = _as_table(getattr(predicted.prediction, name))
    for name in ARRIVAL_FIELDS:
        arrays[name] = _as_table(getattr(predicted, name))
    return arrays


def _from_arrays(arrays: dict[str, np.ndarray], schema: Schema) -> PredictedRows:
    rows = Batch(
        schema,
        pad_columns(arrays["numbers"], len(schema.number_columns), np.nan),
        pad_columns(arrays["texts"], len(schema.text_columns), None),
        arrays["y"][:, 0] if "y" in arrays else NO_LABELS,
        np.nan_to_num(arrays["weights"][:, 0], nan=1.0) if "weights" in arrays else None,
        arrays.get("features"),
    )
    prediction_fields = {
        name: arrays[name][:, 0] if name in ONE_DIMENSIONAL_FIELDS else arrays[name]
        for name in PREDICTION_FIELDS
        if name in arrays
    }
    arrival_fields = {name: arrays[name][:, 0] for name in ARRIVAL_FIELDS if name in arrays}
    return PredictedRows(rows, Prediction(**prediction_fields), **arrival_fields)


def _as_table(values: np.ndarray | None) -> np.ndarray | None:
    """Return a 1-D array as one column of floats, and anything else unchanged."""
    if values is None or values.ndim > 1:
        return values
    return values[:, None].astype(float, copy=False)
