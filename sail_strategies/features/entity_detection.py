"""Finds the columns that identify entities, such as shops, cards or sensors."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

import numpy as np

from .column_statistics import MAX_SCREENED_COLUMNS, ColumnStatistics
from .entities import EntityKey, sort_names
from .id_detection import has_id_name, is_id_column
from .seasons import HALF_HOUR
from .targets import has_class_labels
from .timeline import estimate_nominal_time_step

MIN_ROWS = 50
"""With fewer rows, recurring values are no evidence of entities."""
INTEGER_SAMPLE_ROWS = 2000
MAX_CANDIDATE_COLUMNS = 12
MAX_ENTITY_KEYS = 3
MIN_ID_VALUES = 11
MAX_CATEGORY_VALUES = 200
"""A column with more values is an entity key, and one with fewer is a category."""
MIN_RUNS_PER_VALUE = 1.05
"""Values that come in a single run each, as day numbers do, are not entities."""

MIN_ROWS_PER_TIME = 1.5
"""With fewer rows for each distinct time, the stream is not a panel."""
MAX_ROWS_PER_PANEL_CELL = 1.02
"""A panel has one row for each entity and time, apart from a few duplicates."""
MIN_PANEL_DENSITY = 0.2
"""The entities of a panel have rows at this share of the times, on average."""
MAX_PANEL_KEY_LENGTH = 3
MIN_SHORT_PANEL_DENSITY = 0.9
"""The same for a sample of very few times or rows, in which a sparse panel could arise by chance."""
MAX_ID_RANGE_RATIO = 2
"""Without a second time, an integer column is a key only by its name or if its range is nearly filled."""

MIN_SERIES_LENGTH = 4
MIN_SERIES_AUTOCORRELATION = 0.3
MIN_INTERLEAVED_ROWS = 200
MAX_INTERLEAVED_KEY_LENGTH = 2
MAX_ERROR_RATIO = 0.8
"""An entity's last label must predict its next with this share of the error of each alternative."""


class EntityDetector:
    """Searches the category and integer columns of a sample in time order for entity keys.

    Parameters
    ----------
    statistics : ColumnStatistics
        The sample.
    category_names, numeric_names : sequence
        The text columns that are not free text, and the numeric columns other than `time_column`.
    time_column : hashable or None
        The column of event times.
    """

    def __init__(
        self,
        statistics: ColumnStatistics,
        category_names: Sequence[Hashable],
        numeric_names: Sequence[Hashable],
        time_column: Hashable | None,
    ) -> None:
        self.statistics = statistics
        self.category_names = category_names
        self.numeric_names = numeric_names
        self.time_column = time_column
        integer_names = [name for name in numeric_names[:MAX_SCREENED_COLUMNS] if self._holds_integers(name)]
        self.discrete_names = [*category_names, *integer_names][:MAX_SCREENED_COLUMNS]
        recurring_names = [name for name in self.discrete_names if self._has_recurring_values(name)]
        recurring_names.sort(key=lambda name: -statistics.count_groups((name,)))
        self.candidates = recurring_names[:MAX_CANDIDATE_COLUMNS]

    def find_id_columns(self) -> list[Hashable]:
        """Return the integer columns that are ids and not quantities."""
        statistics = self.statistics
        input_names = [*self.category_names, *self.numeric_names]
        id_names = [
            name
            for name in self.candidates
            if name in self.numeric_names
            and statistics.count_groups((name,)) >= MIN_ID_VALUES
            and statistics.count_runs((name,)) > len(statistics.rows) / 4
            and is_id_column(name, statistics, input_names)
        ]
        return self._drop_equivalent_columns(id_names)

    def find_entity_keys(self, id_names: Sequence[Hashable]) -> tuple[EntityKey, ...]:
        """Return the key of a set of series, or else the ids and categories that have many values."""
        series_key = self.find_panel_key() or self._find_interleaved_key()
        if series_key:
            return (series_key,)
        names = [
            name
            for name in self.candidates
            if name in (*id_names, *self.category_names)
            and self.statistics.count_groups((name,)) > MAX_CATEGORY_VALUES
        ]
        return tuple((name,) for name in sort_names(self._drop_equivalent_columns(names)[:MAX_ENTITY_KEYS]))

    def find_panel_key(self) -> EntityKey | None:
        """Return the smallest key that has one row at each of a good share of the times."""
        if not self._has_shared_times():
            return None
        time_count = self.statistics.count_groups((self.time_column,))
        if time_count < MIN_SERIES_LENGTH or len(self.statistics.rows) < MIN_ROWS:
            names = self._list_short_panel_columns(time_count)
            min_rows = MIN_SHORT_PANEL_DENSITY * time_count
        else:
            names = self.candidates
            min_rows = max(np.nextafter(MIN_PANEL_DENSITY * time_count, np.inf), 2)
        return next(
            (key for key in self._iter_keys(names, MAX_PANEL_KEY_LENGTH, min_rows) if self.is_panel_key(key)),
            None,
        )

    def is_panel_key(self, key: EntityKey) -> bool:
        """Return whether the entities of `key` share their times, and each has one row at a time."""
        if not self._has_shared_times():
            return False
        return self.statistics.compute_rows_per_group((*key, self.time_column)) < MAX_ROWS_PER_PANEL_CELL

    def is_dense_key(self, key: EntityKey) -> bool:
        """Return whether the entities of `key` have about as many rows as a panel's would."""
        time_count = self.statistics.count_groups((self.time_column,))
        return self.statistics.compute_rows_per_group(key) > MIN_PANEL_DENSITY * time_count

    def is_series_key(self, key: EntityKey) -> bool:
        """Return whether `key` is that of a panel, or each entity's labels are autocorrelated."""
        series_length = self.statistics.compute_rows_per_group(key)
        if self.is_panel_key(key):
            time_count = self.statistics.count_groups((self.time_column,))
            return series_length >= min(MIN_SERIES_LENGTH, MIN_SHORT_PANEL_DENSITY * time_count)
        if series_length < MIN_SERIES_LENGTH:
            return False
        codes = self.statistics.get_codes(key)
        order = np.argsort(codes, kind="stable")
        ranks = self.statistics.targets[order, 0] - 0.5
        is_same_entity = np.diff(codes[order]) == 0
        autocovariance = (ranks[1:] * ranks[:-1])[is_same_entity].mean()
        return bool(autocovariance > MIN_SERIES_AUTOCORRELATION * ranks.var())

    def _find_interleaved_key(self) -> EntityKey | None:
        """Return the key whose last label predicts the next better than older labels or the last row do."""
        statistics = self.statistics
        if len(statistics.rows) < MIN_INTERLEAVED_ROWS or self._is_regular_single_series():
            return None
        last_row_error = np.abs(np.diff(statistics.targets, axis=0)).mean()
        best_key = None
        max_error = MAX_ERROR_RATIO * last_row_error
        for key in self._iter_keys(self.candidates, MAX_INTERLEAVED_KEY_LENGTH, MIN_SERIES_LENGTH):
            last_label_error, other_label_error = compute_entity_errors(statistics, key)
            if last_label_error < min(max_error, MAX_ERROR_RATIO * other_label_error):
                best_key = key
                max_error = MAX_ERROR_RATIO * last_label_error
        return best_key

    def _is_regular_single_series(self) -> bool:
        """In such a stream, columns such as the hour or the weekday are seasons and not entities."""
        if self.time_column is None or self._has_shared_times():
            return False
        return estimate_nominal_time_step(self.statistics.rows.column(self.time_column)) % HALF_HOUR == 0

    def _has_shared_times(self) -> bool:
        if self.time_column is None:
            return False
        return self.statistics.compute_rows_per_group((self.time_column,)) >= MIN_ROWS_PER_TIME

    def _holds_integers(self, name: Hashable) -> bool:
        values = self.statistics.rows.column(name)[-INTEGER_SAMPLE_ROWS:]
        return bool(np.isfinite(values).all() and (values == np.floor(values)).all())

    def _has_recurring_values(self, name: Hashable) -> bool:
        value_count = self.statistics.count_groups((name,))
        if len(self.statistics.rows) < MIN_ROWS or value_count < 2:
            return False
        return self.statistics.count_runs((name,)) >= MIN_RUNS_PER_VALUE * value_count

    def _list_short_panel_columns(self, time_count: int) -> list[Hashable]:
        """Return the columns that may be part of a panel's key although their values have hardly recurred."""
        statistics = self.statistics
        if time_count == 1 and has_class_labels(statistics.rows.schema):
            return []
        names = []
        for name in self.discrete_names:
            value_count = statistics.count_groups((name,))
            is_plausible = time_count > 1 or name in self.category_names or has_id_name(name)
            if value_count > 1 and (is_plausible or self._fills_its_range(name, value_count)):
                names.append(name)
        return names

    def _fills_its_range(self, name: Hashable, value_count: int) -> bool:
        return bool(np.ptp(self.statistics.rows.column(name)) < MAX_ID_RANGE_RATIO * value_count)

    def _iter_keys(self, names: Sequence[Hashable], max_length: int, min_rows: float) -> Iterator[EntityKey]:
        """Yield the keys of `names` that have `min_rows` for each entity, on average.

        Shorter keys come first, and of those the ones with fewer entities.
        """
        for length in range(1, max_length + 1):
            keys = [
                sort_names(key) for key in combinations(names[: MAX_CANDIDATE_COLUMNS // length + 2], length)
            ]
            keys = [key for key in keys if self.statistics.compute_rows_per_group(key) >= min_rows]
            yield from sorted(keys, key=self.statistics.count_groups)

    def _drop_equivalent_columns(self, names: Sequence[Hashable]) -> list[Hashable]:
        """Return `names` without those that group the rows exactly as an earlier one does."""
        count_groups = self.statistics.count_groups
        kept_names: list[Hashable] = []
        for name in names:
            is_equivalent = any(
                count_groups((other, name)) == count_groups((name,)) == count_groups((other,))
                for other in kept_names
            )
            if not is_equivalent:
                kept_names.append(name)
        return kept_names


def compute_entity_errors(statistics: ColumnStatistics, key: EntityKey) -> tuple[float, float]:
    """Return the mean errors of predicting a label by its entity's previous label, and by a random one."""
    codes = statistics.get_codes(key)
    row_order = np.argsort(codes, kind="stable")
    random_order = np.lexsort((np.random.default_rng(0).random(len(codes)), codes))
    is_same_entity = np.diff(codes[row_order]) == 0
    last_label_error, other_label_error = (
        float(np.abs(np.diff(statistics.targets[order], axis=0))[is_same_entity].mean())
        for order in (row_order, random_order)
    )
    return last_label_error, other_label_error
