"""Keeps a `Panel` up to date with a stream, and revises its layout while few rows have been seen."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.revision import convert_batch
from ..data.window import concatenate_batches
from ..features.entities import EntityKey
from ..storage.persistent import Persistent
from .key_changes import find_changed_rows, find_missing_key_columns
from .layout import PanelLayout, check_unique_rows, infer_layout, number_groups
from .panel import Panel, PanelChanges

SETTLED_TIME_COUNT = 30
"""Distinct times from which the layout is final. Business days, for one, need a few weeks to show."""
SETTLED_ROWS_PER_SERIES = 3
"""The mean that those times need, since one reading of many sensors has many times but shows no frequency."""
SETTLED_ROW_COUNT = 1_000_000
"""Rows from which the layout is final, if they have more than one time."""
REVISION_GROWTH = 1.25
"""Until then, it is inferred again at each new time, and when the rows have grown by this factor."""


class PanelRecorder(Persistent, tag="forecast_recorder"):
    """Owns the panel. The constructor raises `ValueError` if `first_rows` are not rows of series.

    Parameters
    ----------
    first_rows : Batch
        Rows from which the layout is inferred. They are not stored.
    key_columns, time_column
        As for `infer_layout`.

    Attributes
    ----------
    panel : Panel
        It is replaced when the layout changes.
    """

    def __init__(
        self, first_rows: Batch, key_columns: EntityKey | None, time_column: Hashable | None
    ) -> None:
        self.key_columns = key_columns
        self.time_column = time_column
        self.panel = Panel(infer_layout(first_rows, key_columns, time_column), first_rows)
        self._early_rows: list[Batch] | None = []
        self._early_times = np.empty(0)
        self._inferred_row_count = 0

    def check_rows(self, rows: Batch) -> None:
        """Raise `ValueError` if `rows` have several rows for a series and a period."""
        layout = self.panel.layout
        has_time = ~np.isnan(rows.column(layout.time_column))
        if self._early_rows is not None and has_time.any():
            layout = self._infer_layout(rows)
        if has_time.any():
            key_columns = layout.key_columns + self._find_missing_key_columns(rows)
            times = pd.factorize(rows.column(layout.time_column)[has_time])[0]
            series = number_groups(rows, key_columns)[has_time]
            check_unique_rows(series, times, key_columns, layout.time_column)
            replace(layout, key_columns=key_columns).check_regular_times(rows)

    def record_rows(self, rows: Batch) -> PanelChanges:
        """Store the labelled `rows`."""
        if self._early_rows is None:
            missing_columns = self._find_missing_key_columns(rows)
            if missing_columns:
                self.panel.add_key_columns(missing_columns)
            return self.panel.add_rows(rows)
        self._early_rows = self._drop_corrected_rows(self._early_rows, rows)
        self._early_rows.append(replace(rows, features=None))
        row_count = sum(map(len, self._early_rows))
        times = np.union1d(self._early_times, pd.unique(rows.column(self.panel.layout.time_column)))
        has_new_time = len(self._early_times) < min(len(times), SETTLED_TIME_COUNT)
        is_due = has_new_time or row_count > REVISION_GROWTH * self._inferred_row_count
        self._early_times = times
        if is_due and len(self._early_rows) > 1:
            self._inferred_row_count = row_count
            all_rows = concatenate_batches([convert_batch(part, rows.schema) for part in self._early_rows])
            with suppress(ValueError):  # Rows that were sent again are repeats, and the layout stays.
                layout = self._infer_layout(all_rows)
                if layout != self.panel.layout:
                    self.panel = Panel(layout, all_rows)
                    rows = all_rows
        changes = self.panel.add_rows(rows)
        has_long_series = row_count >= SETTLED_ROWS_PER_SERIES * len(self.panel.index)
        shows_frequency = len(times) >= SETTLED_TIME_COUNT and has_long_series
        if shows_frequency or (row_count >= SETTLED_ROW_COUNT and len(times) > 1):
            self._early_rows = None
            self._early_times = np.empty(0)
        return changes

    def _drop_corrected_rows(self, early_rows: list[Batch], rows: Batch) -> list[Batch]:
        """Return `early_rows` without those that `rows` correct along with a column that has been constant.

        With both versions of a row, that column would be inferred to be a part of the key.
        """
        layout = self.panel.layout
        changes = find_changed_rows(self.panel, rows)
        if not changes or not all(change.is_correction() for change in changes):
            return early_rows
        all_rows = concatenate_batches([convert_batch(part, rows.schema) for part in [*early_rows, rows]])
        cells = number_groups(all_rows, (*layout.key_columns, layout.time_column))
        return [all_rows[np.flatnonzero(~np.isin(cells[: -len(rows)], cells[-len(rows) :]))]]

    def _find_missing_key_columns(self, rows: Batch) -> EntityKey:
        """Return the columns that a settled key needs for `rows`. A key that the user gave is complete."""
        if self._early_rows is not None or self.key_columns is not None:
            return ()
        return find_missing_key_columns(self.panel, rows)

    def _infer_layout(self, rows: Batch) -> PanelLayout:
        return infer_layout(rows, self.key_columns, self.time_column)
