"""The internal representations of rows and of predictions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..storage.persistent import Persistent
from .schema import Schema


@dataclass(eq=False)
class Batch(Persistent, tag="batch"):
    """Rows, in arrival order. Index it like an array, and never write to it: batches share their arrays.

    Attributes
    ----------
    schema : Schema
        The columns, the task and the classes.
    numbers : ndarray
        Floats, a column for each of `schema.number_columns`: times in seconds since 1970, missing as NaN.
    texts : ndarray
        Strings or None, a column for each of `schema.text_columns`.
    y : ndarray
        Indices into `schema.classes`, or floats for regression; empty while the labels are unknown.
    weights : ndarray, optional
        Each row's weight in learning.
    features : ndarray, optional
        The values of `schema.features` when these rows were predicted. Only the built-in models have any.
    series_ids : ndarray, optional
        For the labelled rows of a regression with entities, a hash of each row's series.
    naive_errors : ndarray, optional
        If MASE is scored, the mean absolute naive error of each row's series before that row, or NaN.
    """

    schema: Schema
    numbers: np.ndarray
    texts: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    features: np.ndarray | None = None
    series_ids: np.ndarray | None = None
    naive_errors: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> "Batch":
        """The rows at a slice, a mask or an array of indices."""
        if type(rows) is tuple:  # scikit-learn asks for X[rows, ...]
            rows = rows[0]
        return Batch(
            self.schema,
            self.numbers[rows],
            self.texts[rows],
            self.y[rows] if len(self.y) else self.y,
            None if self.weights is None else self.weights[rows],
            None if self.features is None else self.features[rows],
            None if self.series_ids is None else self.series_ids[rows],
            None if self.naive_errors is None else self.naive_errors[rows],
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of input columns."""
        return len(self), len(self.schema.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numbers, dtype=dtype, copy=copy)

    @property
    def labels(self) -> np.ndarray:
        """The targets as the user gave them."""
        return self.schema.decode_labels(self.y)

    def list_labels(self) -> list[Any]:
        """Convert the targets without creating an array, which is faster than `labels` for few rows.

        Returns
        -------
        list
            The targets as the user gave them.
        """
        classes = self.schema.classes
        return list(map(classes.__getitem__, self.y.tolist())) if classes else self.y.tolist()

    def column(self, name: Hashable) -> np.ndarray:
        """Return one input column.

        Parameters
        ----------
        name : str
            The column's name.

        Returns
        -------
        ndarray
            As it is in `numbers` or in `texts`.
        """
        block = self.texts if name in self.schema.text_names else self.numbers
        return block[:, self.schema.column_indices[name]]

    def get_times(self) -> np.ndarray | None:
        """Take the time column. A user's pipeline infers none, so its first timestamp column is used.

        Returns
        -------
        ndarray or None
            None if there is no such column.
        """
        schema = self.schema
        if schema.time_column is not None:
            return self.column(schema.time_column)
        if schema.time_slots and not schema.features:
            return self.numbers[:, schema.time_slots[0]]
        return None

    def local_time(self, name: Hashable) -> np.ndarray:
        """Return a column's times in the local time of its zone.

        Parameters
        ----------
        name : str
            A column of timestamps.

        Returns
        -------
        ndarray
            Seconds since 1970, in local time.
        """
        return self.schema.to_local_seconds(self.schema.column_indices[name], self.column(name))

    def feature(self, name: str) -> np.ndarray:
        """Return one feature.

        Parameters
        ----------
        name : str
            One of `schema.features`.

        Returns
        -------
        ndarray
            NaN for rows that were predicted without it.
        """
        index = self.schema.feature_indices.get(name)
        if index is None or self.features is None or index >= self.features.shape[1]:
            return repeat_value(np.nan, len(self))
        return self.features[:, index]

    def drop_zero_weights(self) -> "Batch":
        """Drop the rows of weight zero, whose targets may be arbitrary.

        Returns
        -------
        Batch
            The other rows.
        """
        return self if self.weights is None or self.weights.all() else self[self.weights > 0]

    def has_inputs_of(self, other: "Batch") -> bool:
        """Compare the inputs, and not the labels.

        Parameters
        ----------
        other : Batch
            Rows of the same stream.

        Returns
        -------
        bool
            Whether they are the same, value for value.
        """
        return (
            self.numbers.shape == other.numbers.shape
            and self.numbers.tobytes() == other.numbers.tobytes()
            and self.texts.shape == other.texts.shape
            and (not self.texts.size or self.texts.ravel().tolist() == other.texts.ravel().tolist())
        )


@dataclass(eq=False)
class Prediction(Persistent, tag="prediction"):
    """A model's predictions for some rows.

    The fields after `probabilities` are kept with the rows until their labels arrive. Each is an array of
    floats with one entry for each row, in which NaN means that the row has none.

    Attributes
    ----------
    values : ndarray
        In the form of `Batch.y`.
    probabilities : ndarray, optional
        A column for each class, in the order of `schema.classes`; classes that came later are left out.
    member_outputs : ndarray of shape (rows, columns), optional
        What each member of an ensemble predicted, in the ensemble's own layout.
    values_before_costs : ndarray of shape (rows,), optional
        The classes that the model predicted before `threshold` or `costs` were applied.
    interval : ndarray of shape (rows, 2), optional
        The prediction interval that was served.
    interval_state : ndarray of shape (rows, columns), optional
        The state from which quantiles were computed, in the interval estimator's own layout.
    labelled_row_count : ndarray of shape (rows,), optional
        How many rows had labels when each row was predicted. None if no label has arrived since.
    scores : ndarray of shape (rows, columns), optional
        In a task that needs no labels, how unusual each row is, followed by any measures of its fit.
    """

    values: np.ndarray
    probabilities: np.ndarray | None = None
    member_outputs: np.ndarray | None = None
    values_before_costs: np.ndarray | None = None
    interval: np.ndarray | None = None
    interval_state: np.ndarray | None = None
    labelled_row_count: np.ndarray | None = None
    scores: np.ndarray | None = None

    def __getitem__(self, rows: Any) -> "Prediction":
        return Prediction(**{name: array[rows] for name, array in vars(self).items() if array is not None})


PREDICTION_ANNOTATIONS = tuple(field.name for field in fields(Prediction))[2:]
"""The names of the fields of `Prediction` after `values` and `probabilities`."""


def concatenate_predictions(parts: list[Prediction]) -> Prediction:
    """Join `parts` in order. Probabilities are kept only if all have them; an absent annotation is NaN."""
    row_counts = [len(part.values) for part in parts]
    joined = Prediction(np.concatenate([part.values for part in parts]))
    probability_tables = [part.probabilities for part in parts if part.probabilities is not None]
    if len(probability_tables) == len(parts):
        joined.probabilities = concatenate_tables(probability_tables, 0.0)
    for name in PREDICTION_ANNOTATIONS:
        arrays = [getattr(part, name) for part in parts]
        dimensions = {array.ndim for array in arrays if array is not None}
        if dimensions:
            tables = [None if array is None else np.atleast_2d(array.T).T for array in arrays]
            table = stack_tables(list(zip(tables, row_counts, strict=True)), np.nan)
            setattr(joined, name, table[:, 0] if dimensions == {1} else table)
    return joined


NO_LABELS = np.empty(0)
EXACT_UP_TO = 2.0**53
"""Beyond this, a float rounds whole numbers."""


def stack_features(rows: Batch, names: tuple[str, ...]) -> np.ndarray:
    """Return `rows.feature(name)` for each of `names`, as the columns of a new table of doubles."""
    indices = _find_feature_indices(rows.schema, names)
    if indices is None or rows.features is None or rows.features.shape[1] <= indices.largest:
        return np.column_stack([rows.feature(name) for name in names]).astype(float)
    return rows.features.take(indices.array, axis=1).astype(float)


class _FeatureIndices(NamedTuple):
    array: np.ndarray
    largest: int


@lru_cache(maxsize=256)
def _find_feature_indices(schema: Schema, names: tuple[str, ...]) -> _FeatureIndices | None:
    """Return the columns of the features `names`, or None if `schema` lacks any of them."""
    if not all(name in schema.feature_indices for name in names):
        return None
    indices = [schema.feature_indices[name] for name in names]
    return _FeatureIndices(np.array(indices), max(indices))


def repeat_value(value: float, count: int) -> np.ndarray:
    """Return `np.full(count, value)`, at a fraction of its cost for a few rows."""
    values = np.empty(count, type(value))
    values.fill(value)
    return values


def pad_axis(array: np.ndarray, length: int, fill: float | None = 0.0, *, axis: int) -> np.ndarray:
    """Return `array` with `fill` appended along `axis` up to `length`, or itself if it is that long."""
    missing_count = length - array.shape[axis]
    if missing_count <= 0:
        return array
    padding_shape = list(array.shape)
    padding_shape[axis] = missing_count
    return np.concatenate([array, np.full(padding_shape, fill, array.dtype)], axis=axis)


def pad_columns(table: np.ndarray, width: int, fill: float | None = 0.0) -> np.ndarray:
    """Return `table` with columns of `fill` appended up to `width`, for classes or features that are new."""
    return table if table.shape[1] >= width else pad_axis(table, width, fill, axis=1)


def concatenate_tables(tables: Sequence[np.ndarray], fill: float | None) -> np.ndarray:
    """Copy `tables` into one, vertically. The narrower ones are padded with columns of `fill`."""
    try:
        return np.concatenate(tables)
    except ValueError:  # The widths differ, which is too rare to test each table for.
        width = max(table.shape[1] for table in tables)
        return np.concatenate([pad_columns(table, width, fill) for table in tables])


def stack_tables(tables: list[tuple[np.ndarray | None, int]], fill: float | None) -> np.ndarray:
    """As `concatenate_tables`, but each table comes with its row count, which is used if it is None."""
    present = [np.empty((row_count, 0), "f4") if table is None else table for table, row_count in tables]
    return concatenate_tables(present, fill)
