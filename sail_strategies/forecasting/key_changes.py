"""Tells a new series from a correction, when rows change a column that has had one value so far."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.values.column_names import split_name
from ..features.entities import EntityKey
from .layout import REVISION_WORDS, SERIES_WORDS, number_groups
from .panel import Panel
from .series_index import UNKNOWN_SERIES

MIN_CONFLICT_SHARE = 0.1
"""The share of the stored targets that rows must contradict to be another series, and not sent again."""
MIN_COVERED_SHARE = 0.5
"""The share of the stored periods that another series has too. A correction covers fewer."""
INPUT_WORDS = frozenset(
    {
        "price",
        "cost",
        "fee",
        "discount",
        "promo",
        "promotion",
        "budget",
        "spend",
        "stock",
        "inventory",
        "capacity",
        "staff",
        "hours",
        "temperature",
        "amount",
        "quantity",
        "count",
        "rate",
        "percent",
    }
)
"""A numeric column with such a word in its name holds a quantity, and not an id."""


class ChangedRows:
    """Those of `rows` that `is_changed` marks, which have a new value in the column `name` of `panel`."""

    def __init__(self, panel: Panel, name: Hashable, rows: Batch, is_changed: np.ndarray) -> None:
        self.name = name
        self._is_text = name in rows.schema.text_names
        self._is_flag = not self._is_text and _holds_flags(
            panel.index.latest_rows.column(name), rows.column(name)
        )
        self._history = panel.get_history()
        series = panel.index.find_series(rows)
        periods = panel.read_periods(rows)
        cells = pd.MultiIndex.from_arrays([series, panel.layout.read_periods(rows)])
        self.repeats_other_rows = bool(cells[is_changed].isin(cells[~is_changed]).any())
        positions = periods - self._history.first_periods[series]
        stored_targets = self._history.get_values(np.maximum(series, 0), positions)
        is_stored = is_changed & (series != UNKNOWN_SERIES) & ~np.isnan(stored_targets)
        self._series = series[is_stored]
        self._stored_targets = stored_targets[is_stored]
        self._targets = rows.y[is_stored]

    def is_correction(self) -> bool:
        """Return whether the rows replace stored ones: by the column's name and values, or by their number.

        A column that may be an id counts as one, because a wrong correction would overwrite a series.
        """
        words = split_name(self.name)
        if self.repeats_other_rows:
            return False
        if not words.isdisjoint(REVISION_WORDS):
            return True
        if self._is_text or not words.isdisjoint(SERIES_WORDS):
            return False
        if not self._is_flag and words.isdisjoint(INPUT_WORDS):
            return False
        stored_count = np.count_nonzero(~np.isnan(self._history.values[np.unique(self._series)]))
        return bool(len(self._series) < MIN_COVERED_SHARE * stored_count)

    def is_new_series(self) -> bool:
        """Return whether the rows repeat periods of the call's other rows, or contradict stored targets."""
        # Distinct series of intermittent demand agree in most periods, where both are 0.
        is_compared = (self._stored_targets != 0) | (self._targets != 0)
        is_different = ~np.isclose(self._stored_targets, self._targets)
        has_conflict = is_compared.any() and is_different[is_compared].mean() > MIN_CONFLICT_SHARE
        return self.repeats_other_rows or bool(has_conflict and not self.is_correction())


def find_changed_rows(panel: Panel, rows: Batch) -> list[ChangedRows]:
    """Return an item for each discrete column that has one value in `panel`, and another in `rows`."""
    has_time = ~np.isnan(rows.column(panel.layout.time_column))
    rows = rows if has_time.all() else rows[has_time]
    changes = []
    for name in (panel.input_columns[index] for index in panel.store.static_columns):
        stored_values = pd.Series(panel.index.latest_rows.column(name)).dropna().unique()
        values = rows.column(name)
        if len(stored_values) != 1 or (values.dtype.kind == "f" and (values % 1 > 0).any()):
            continue
        is_changed = pd.notna(values) & (values != stored_values[0])
        if is_changed.any():
            changes.append(ChangedRows(panel, name, rows, is_changed))
    return changes


def find_missing_key_columns(panel: Panel, rows: Batch) -> EntityKey:
    """Return the columns that tell new series in `rows` from those in `panel` that have the same key.

    Such a column has had one value so far, as the store has in a table of the first store's items.
    """
    names = [change.name for change in find_changed_rows(panel, rows) if change.is_new_series()]
    time_column = panel.layout.time_column
    for name in tuple(names):
        other_names = tuple(other for other in names if other != name)
        if other_names and _varies_over_time(rows, name, panel.layout.key_columns + other_names, time_column):
            names.remove(name)
    return tuple(names)


def _holds_flags(*columns: np.ndarray) -> bool:
    """Return whether the numeric `columns` hold only 0, 1 and missing values."""
    values = np.concatenate(columns)
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _varies_over_time(rows: Batch, name: Hashable, key_columns: EntityKey, time_column: Hashable) -> bool:
    """Return whether `key_columns` identify the series in `rows`, and `name` changes within one."""
    rows = rows[~np.isnan(rows.column(time_column))]
    cell_count = number_groups(rows, (*key_columns, time_column)).max() + 1
    is_constant = number_groups(rows, (*key_columns, name)).max() == number_groups(rows, key_columns).max()
    return bool(cell_count == len(rows) and not is_constant)
