"""Stores the rows of a table as regularly spaced series."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.revision import convert_batch
from ..data.schema import Schema
from ..data.window import concatenate_batches
from ..features.entities import EntityKey
from ..storage.persistent import Persistent
from .history import History
from .layout import PanelLayout
from .series_index import SeriesIndex
from .store import SeriesStore
from .time_screen import find_plausible_range
from .wall_clock import infer_wall_clock

MAX_INPUT_COLUMNS = 60
"""Columns that are used as inputs. Each one that changes over time takes half the memory of the targets."""
MAX_CATEGORIES = 10_000
"""Distinct values of a text column that get a code. Later ones count as missing."""
ROWS_PER_CHUNK = 1_000_000
"""Rows that are stored at once. It bounds temporary memory."""
MAX_IDLE_SERIES = 100_000
"""Series beyond which those that ended longer ago than the store's `min_length` are dropped."""
SECONDS_PER_DAY = 86_400


@dataclass
class PanelChanges:
    """What `Panel.add_rows` did besides storing rows. The lists hold series indices."""

    masked_series: list[int] = field(default_factory=list)
    restarted_series: list[int] = field(default_factory=list)
    removed_series: list[int] = field(default_factory=list)
    isolated_row_count: int = 0
    """Rows that were set aside because their time is far from all others."""


class Panel(Persistent, tag="forecast_panel"):
    """The series in rows that have the given `layout`. `first_rows` are not stored.

    Attributes
    ----------
    clock : WallClock or None
        If there is one, the stored periods are its local ones, and not those of `layout`.
    """

    def __init__(self, layout: PanelLayout, first_rows: Batch) -> None:
        self.layout = layout
        self.clock = infer_wall_clock(layout, first_rows)
        self.index = SeriesIndex(layout.key_columns, first_rows)
        self.store = SeriesStore()
        self.input_columns: list[Hashable] = []
        self._category_codes: dict[Hashable, dict[str | None, int]] = {}
        self._period_range: tuple[int, int] | None = None
        self._held_rows: Batch | None = None
        """The latest rows if they are far after all others. They are stored if more such rows follow."""

    def get_history(self) -> History:
        return self.store.get_history()

    def read_periods(self, rows: Batch) -> np.ndarray:
        """Return the period under which each of `rows` is stored."""
        return self.convert_to_stored(self.layout.read_periods(rows), rows.schema)

    def convert_to_stored(self, grid_periods: np.ndarray, schema: Schema) -> np.ndarray:
        """Return the stored period of each of `grid_periods`, which are those of `layout`."""
        return self.clock.convert_to_local(grid_periods, schema) if self.clock else grid_periods

    def compute_grid_ends(self, series: np.ndarray) -> np.ndarray:
        """Return the first period of `layout` after each of the stored `series`."""
        end_periods = self.get_history().end_periods[series]
        if self.clock is None:
            return end_periods
        latest_rows = self.index.latest_rows[series]
        # Only the latest row tells whether a series has reached the second pass of a repeated hour.
        last_periods = self.clock.convert_to_utc(end_periods - 1, latest_rows.schema)
        return np.maximum(last_periods, self.layout.read_periods(latest_rows)) + 1

    def add_rows(self, rows: Batch) -> PanelChanges:
        """Store the labelled `rows`, in any order. A row for a stored series and period replaces it."""
        changes = PanelChanges()
        has_time = ~np.isnan(rows.column(self.layout.time_column))
        rows = replace(rows if has_time.all() else rows[has_time], features=None)
        if not len(rows):
            return changes
        held_count = len(self._held_rows or ())
        if self._held_rows:
            rows = concatenate_batches([convert_batch(self._held_rows, rows.schema), rows])
        periods = self.layout.read_periods(rows)
        order = np.argsort(periods, kind="stable")
        periods = periods[order]
        self._period_range = find_plausible_range(periods, self._period_range, len(self.index))
        start = int(np.searchsorted(periods, self._period_range[0]))
        stop = int(np.searchsorted(periods, self._period_range[1], side="right"))
        self._held_rows = rows[order[stop:]] if start == stop else None
        changes.isolated_row_count = int((np.append(order[:start], order[stop:]) >= held_count).sum())

        self._add_input_columns(rows)
        for chunk_start in range(start, stop, ROWS_PER_CHUNK):
            positions = slice(chunk_start, min(chunk_start + ROWS_PER_CHUNK, stop))
            chunk = rows[order[positions]]
            self._add_categories(chunk)
            series = self.index.add_rows(chunk)
            inputs = self._encode_inputs(chunk)
            stored_periods = self.convert_to_stored(periods[positions], chunk.schema)
            result = self.store.append(series, stored_periods, chunk.y, inputs, chunk.weights)
            changes.masked_series += result.masked_series.tolist()
            changes.restarted_series += result.restarted_series.tolist()
        changes.removed_series = self._remove_idle_series(self._period_range[1]).tolist()
        return changes

    def add_key_columns(self, names: EntityKey) -> None:
        """Extend the series key by the columns `names`, which are constant within each series."""
        self.layout = replace(self.layout, key_columns=self.layout.key_columns + names)
        self.index.add_key_columns(names)

    def compute_density(self) -> float:
        """Return the share of the stored periods that have a value."""
        history = self.get_history()
        return np.count_nonzero(~np.isnan(history.values)) / max(int(history.lengths.sum()), 1)

    def read_covariates(self, rows: Batch) -> np.ndarray:
        """Return the inputs of `rows` that change over time, in the order and precision of the history."""
        with np.errstate(over="ignore"):
            return self._encode_inputs(rows)[:, self.store.dynamic_columns].astype(np.float32).astype(float)

    def _add_input_columns(self, rows: Batch) -> None:
        """The parts of a compound key are inputs, since each groups several series. A simple key is not."""
        key_columns = self.layout.key_columns
        excluded = {
            self.layout.time_column,
            *self.input_columns,
            *(key_columns if len(key_columns) == 1 else ()),
        }
        names = [name for name in rows.schema.names if name not in excluded]
        names = names[: MAX_INPUT_COLUMNS - len(self.input_columns)]
        if names:
            self.input_columns += names
            self.store.add_input_columns(len(names))

    def _add_categories(self, rows: Batch) -> None:
        for name in rows.schema.text_names.intersection(self.input_columns):
            codes = self._category_codes.setdefault(name, {})
            for value in pd.factorize(rows.column(name))[1][:MAX_CATEGORIES]:
                if len(codes) < MAX_CATEGORIES:
                    codes.setdefault(value, len(codes))

    def _encode_inputs(self, rows: Batch) -> np.ndarray:
        """Return the inputs as numbers: a category as its code, and a time as days since 1970."""
        kinds = dict(zip(rows.schema.names, rows.schema.kinds, strict=True))
        inputs = np.full((len(rows), len(self.input_columns)), np.nan)
        for index, name in enumerate(self.input_columns):
            if kinds[name] == "text":
                codes = self._category_codes.get(name, {})
                positions, values = pd.factorize(rows.column(name))
                inputs[:, index] = np.array([*(codes.get(value, np.nan) for value in values), np.nan])[
                    positions
                ]
            elif kinds[name] != "empty":
                inputs[:, index] = rows.column(name) / (SECONDS_PER_DAY if kinds[name] == "time" else 1)
        return inputs

    def _remove_idle_series(self, last_period: int) -> np.ndarray:
        if len(self.index) <= MAX_IDLE_SERIES:
            return np.empty(0, dtype=np.int64)
        history = self.get_history()
        is_idle = (history.lengths > 0) & (history.end_periods < last_period - self.store.config.min_length)
        series = np.flatnonzero(is_idle)
        if len(series):
            self.index.remove_series(series)
            self.store.clear_series(series)
        return series
