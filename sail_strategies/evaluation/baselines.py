"""Trivial predictors to compare a model with.

A baseline predicts a row when its label arrives, but only from the labels that the model had when it
predicted that row. So it waits for labels exactly as the model does, whatever delivered them.
"""

import numpy as np
import pandas as pd

from ..data.batch import Prediction
from ..data.schema import Schema
from ..storage.persistent import Persistent
from ..tasks import get_task
from .labelled import LabelledRows
from .layout import Season, StreamLayout, hash_entities

LAST_VALUE = "last value"
ENTITY_LAST_VALUE = "entity last value"
"""Not a baseline, but the scale of an entity's errors: its own last label, or NaN if it has had none."""
MIN_RETAINED_ROWS = 5000
"""Labels stay individually available for this many rows, or for twice the longest label delay so far."""
MAX_KEYS = 500_000
"""The number of keys whose last label is kept beyond that."""
PSEUDO_COUNT = 0.5
"""Added to each class count, so that a class that has not occurred has a probability above zero."""
PHASE_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""An odd 64-bit constant that spreads phases over the range of the entity hashes."""


class LabelHistory(Persistent, tag="label_history"):
    """Answers which label a key had most recently, as of an earlier number of labelled rows."""

    def __init__(self) -> None:
        self._keys = np.empty(0, np.uint64)
        self._row_numbers = np.empty(0, np.int64)
        self._labels = np.empty(0)

    def __len__(self) -> int:
        return len(self._keys)

    def add_labels(self, keys: np.ndarray, row_numbers: np.ndarray, labels: np.ndarray) -> None:
        self._keys = np.concatenate([self._keys, keys])
        self._row_numbers = np.concatenate([self._row_numbers, row_numbers])
        self._labels = np.concatenate([self._labels, labels])

    def look_up_labels(self, keys: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
        """Return for each of `keys` its last label with a row number below `row_counts`, or else NaN."""
        codes, _ = pd.factorize(np.concatenate([self._keys, keys]))
        stored_codes, requested_codes = np.split(codes, [len(self)])
        order = np.argsort(stored_codes, kind="stable")
        # One integer orders the entries by key and then by row number.
        code_spacing = int(self._row_numbers[-1]) + 2
        positions = (stored_codes * code_spacing + self._row_numbers)[order]
        previous = positions.searchsorted(requested_codes * code_spacing + row_counts) - 1
        indices = order[previous]
        found_mask = (previous >= 0) & (stored_codes[indices] == requested_codes)
        return np.where(found_mask, self._labels[indices], np.nan)

    def discard_before(self, row_number: int) -> None:
        """Of the labels before `row_number`, keep only the last of each key."""
        old_count = int(self._row_numbers.searchsorted(row_number))
        is_superseded = pd.Index(self._keys[:old_count]).duplicated(keep="last")
        kept = np.concatenate([np.flatnonzero(~is_superseded)[-MAX_KEYS:], np.arange(old_count, len(self))])
        self._keys = self._keys[kept]
        self._row_numbers = self._row_numbers[kept]
        self._labels = self._labels[kept]


class ClassCounts(Persistent, tag="class_counts"):
    """Answers how often each class had occurred, as of an earlier number of labelled rows."""

    def __init__(self) -> None:
        self._old_counts = np.zeros(0)
        self._changes = np.empty((0, 3), np.int64)
        """The columns are the row number, the class index and the change of its count."""

    def add_labels(self, row_numbers: np.ndarray, y: np.ndarray, weight: int = 1) -> None:
        changes = np.column_stack([row_numbers, y, np.full(len(y), weight)])
        self._changes = np.concatenate([self._changes, changes])

    def look_up_counts(self, row_counts: np.ndarray, class_count: int) -> np.ndarray:
        """Return a table of class counts with one row for each of `row_counts`."""
        distinct_row_counts, inverse = np.unique(row_counts, return_inverse=True)
        row_numbers, classes, weights = self._changes.T
        increments = np.zeros((len(distinct_row_counts) + 1, class_count))
        increments[0, : len(self._old_counts)] = self._old_counts
        np.add.at(increments, (distinct_row_counts.searchsorted(row_numbers, "right"), classes), weights)
        return increments.cumsum(axis=0)[inverse]

    def discard_before(self, row_number: int) -> None:
        """Merge the changes before `row_number` into one total."""
        old_mask = self._changes[:, 0] < row_number
        _, classes, weights = self._changes[old_mask].T
        totals = np.bincount(classes, weights, len(self._old_counts)).astype(float)
        totals[: len(self._old_counts)] += self._old_counts
        self._old_counts = totals
        self._changes = self._changes[~old_mask]


class Baselines(Persistent, tag="baselines"):
    """All baselines of one stream.

    - The last value of the row's entity. For a new entity, it is the last label of the stream.
    - For each season, the entity's last label at the same point of that season, or else its last value.
    - For classes, the majority class. Its probabilities are the class frequencies.

    Parameters
    ----------
    seasons : tuple of Season
        The seasons for the seasonal naive baselines.
    schema : Schema
        Gives the task.
    needs_probabilities : bool
        Whether a metric scores probabilities.
    """

    def __init__(self, seasons: tuple[Season, ...], schema: Schema, needs_probabilities: bool) -> None:
        self._needs_probabilities = needs_probabilities
        self._stream_history = LabelHistory()
        self._entity_history = LabelHistory()
        self._seasonal_histories = [(season, LabelHistory()) for season in seasons]
        self._class_counts = ClassCounts() if get_task(schema).supports_probabilities else None
        self._max_delay_rows = 0

    @property
    def names_by_entity(self) -> list[str]:
        """The baselines that predict each entity from its own labels."""
        return [LAST_VALUE, *(f"seasonal naive ({season.name})" for season, _ in self._seasonal_histories)]

    @property
    def names(self) -> list[str]:
        names = self.names_by_entity
        if self._class_counts is not None:
            names.append("class frequencies" if self._needs_probabilities else "majority class")
        return names

    @property
    def entry_count(self) -> int:
        """The length of the longest label history, which each `update_and_predict` has to sort."""
        return max(map(len, self._get_histories()))

    def update_and_predict(self, labelled: LabelledRows, layout: StreamLayout) -> dict[str, Prediction]:
        """Learn the labels of `labelled`, and return by name what each baseline predicted for those rows."""
        row_counts = labelled.prediction.labelled_row_count
        assert row_counts is not None

        def look_up(history: LabelHistory, keys: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
            history.add_labels(keys, labelled.row_numbers, labelled.rows.y)
            labels = history.look_up_labels(keys, row_counts)
            return np.where(np.isnan(labels), fallback, labels)

        keys = np.zeros(len(labelled), np.uint64)
        last_values = look_up(self._stream_history, keys, np.nan)
        scales = {}
        if labelled.entities is not None:
            keys = hash_entities(labelled.entities)
            entity_values = look_up(self._entity_history, keys, np.nan)
            scales[ENTITY_LAST_VALUE] = Prediction(entity_values)
            last_values = np.where(np.isnan(entity_values), last_values, entity_values)
        all_values = [last_values]
        for season, history in self._seasonal_histories:
            phases = season.compute_phases(layout.read_seconds(labelled.rows)).astype(np.uint64)
            all_values.append(look_up(history, keys + phases * PHASE_MULTIPLIER, last_values))

        schema = labelled.rows.schema
        predictions = [self._make_certain_prediction(values, schema) for values in all_values]
        if self._class_counts is not None:
            self._class_counts.add_labels(labelled.row_numbers, labelled.rows.y)
            counts = self._class_counts.look_up_counts(row_counts, get_task(schema).count_outputs(schema))
            predictions.append(self._make_frequency_prediction(counts, np.isnan(last_values)))
        self._discard_old_labels(labelled.row_numbers, row_counts)
        return dict(zip(self.names, predictions, strict=True)) | scales

    def correct_labels(self, row_count: int, old_y: np.ndarray, new_y: np.ndarray) -> None:
        """Correct the class frequencies, for the rows that are predicted after the next label."""
        if self._class_counts is not None:
            row_numbers = np.full(len(new_y), row_count)
            self._class_counts.add_labels(row_numbers, old_y, weight=-1)
            self._class_counts.add_labels(row_numbers, new_y)

    def _make_certain_prediction(self, values: np.ndarray, schema: Schema) -> Prediction:
        if not self._needs_probabilities:
            return Prediction(values)
        return Prediction(values, get_task(schema).to_outputs(values, schema))

    def _make_frequency_prediction(self, counts: np.ndarray, unknown_mask: np.ndarray) -> Prediction:
        values = np.where(unknown_mask, np.nan, counts.argmax(axis=1))
        if not self._needs_probabilities:
            return Prediction(values)
        smoothed_counts = counts + PSEUDO_COUNT
        return Prediction(values, smoothed_counts / smoothed_counts.sum(axis=1, keepdims=True))

    def _discard_old_labels(self, row_numbers: np.ndarray, row_counts: np.ndarray) -> None:
        self._max_delay_rows = max(self._max_delay_rows, int((row_numbers - row_counts).max()))
        first_retained_row = int(row_numbers[-1]) - max(MIN_RETAINED_ROWS, 2 * self._max_delay_rows)
        for history in self._get_histories():
            history.discard_before(first_retained_row)
        if self._class_counts is not None:
            self._class_counts.discard_before(first_retained_row)

    def _get_histories(self) -> list[LabelHistory]:
        seasonal_histories = [history for _, history in self._seasonal_histories]
        return [self._stream_history, self._entity_history, *seasonal_histories]
