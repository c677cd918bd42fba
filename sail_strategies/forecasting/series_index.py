"""Numbers the series by their keys, and remembers each one's latest inputs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.batch import NO_LABELS, Batch
from ..data.revision import convert_batch
from ..data.values import convert_to_text
from ..features.entities import EntityKey
from ..storage.persistent import Persistent
from .layout import number_groups

UNKNOWN_SERIES = -1


class SeriesIndex(Persistent, tag="forecast_series_index"):
    """Maps the values of `key_columns` to series indices.

    Attributes
    ----------
    latest_rows : Batch
        One row per series, with the latest non-missing value of each column.
    """

    def __init__(self, key_columns: EntityKey, first_rows: Batch) -> None:
        self.key_columns = key_columns
        self.latest_rows = Batch(
            first_rows.schema, first_rows.numbers[:0].copy(), first_rows.texts[:0].copy(), NO_LABELS
        )
        self._indices: dict[tuple[Any, ...], int] = {}
        self._free_indices: list[int] = []

    def __len__(self) -> int:
        return len(self._indices)

    def find_series(self, rows: Batch) -> np.ndarray:
        """Return the series index of each of `rows`, or `UNKNOWN_SERIES`."""
        groups, keys = self._read_keys(rows)
        return np.array([self._indices.get(key, UNKNOWN_SERIES) for key in keys])[groups]

    def add_rows(self, rows: Batch) -> np.ndarray:
        """Return the series index of each of `rows`, which are in time order, numbering new series."""
        groups, keys = self._read_keys(rows)
        for key in keys:
            if key not in self._indices:
                self._indices[key] = self._free_indices.pop() if self._free_indices else len(self._indices)
        series = np.array([self._indices[key] for key in keys])[groups]
        self._update_latest_rows(rows, series)
        return series

    def add_key_columns(self, names: EntityKey) -> None:
        """Extend the keys by the columns `names`, which are constant within each series."""
        columns = [self.latest_rows.column(name).tolist() for name in names]
        self.key_columns += names
        self._indices = {
            (*key, *(convert_to_text(column[index]) for column in columns)): index
            for key, index in self._indices.items()
        }

    def remove_series(self, series: np.ndarray) -> None:
        """Forget the keys of `series`, whose indices are then given to new ones."""
        removed = set(series.tolist())
        self._indices = {key: index for key, index in self._indices.items() if index not in removed}
        self._free_indices += sorted(removed)
        self.latest_rows.numbers[series] = np.nan
        self.latest_rows.texts[series] = None

    def _read_keys(self, rows: Batch) -> tuple[np.ndarray, list[tuple[Any, ...]]]:
        """Return the number of each row's key, and the distinct keys.

        Keys are text, so that a series keeps its key if a numeric column is revised to text.
        """
        groups = number_groups(rows, self.key_columns)
        sample_rows = np.empty(groups.max() + 1, dtype=np.int64)
        sample_rows[groups] = np.arange(len(groups))
        columns = [map(convert_to_text, rows.column(name)[sample_rows].tolist()) for name in self.key_columns]
        return groups, list(zip(*columns, strict=True)) or [()]

    def _update_latest_rows(self, rows: Batch, series: np.ndarray) -> None:
        latest = self.latest_rows
        if latest.schema.kinds != rows.schema.kinds:
            latest = convert_batch(latest, rows.schema)
        new_count = max(series.max() + 1 - len(latest), 0)
        numbers = np.vstack([latest.numbers, np.full((new_count, latest.numbers.shape[1]), np.nan)])
        texts = np.vstack([latest.texts, np.full((new_count, latest.texts.shape[1]), None)])
        for stored, given in [(numbers, rows.numbers), (texts, rows.texts)]:
            for slot in range(given.shape[1]):
                is_present = pd.notna(given[:, slot])
                stored[series[is_present], slot] = given[is_present, slot]
        self.latest_rows = replace(latest, schema=rows.schema, numbers=numbers, texts=texts)
