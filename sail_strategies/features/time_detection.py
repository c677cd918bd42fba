"""Finds the column of event times, in rows of any order.

A column of dates need not be the event time: it may hold birth dates. So a column is accepted only if the
rows follow it forwards or backwards, if it forms a regular grid, or if its name leaves no doubt.
"""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..data.batch import Batch
from .column_statistics import MAX_SCREENED_COLUMNS, ColumnStatistics, list_columns
from .entity_detection import MAX_ERROR_RATIO, EntityDetector, compute_entity_errors
from .ordering import find_time_order

MIN_DIRECTED_SHARE = 0.6
"""The share of a column's changes that must go in one direction."""
MIN_SORTED_SHARE = 0.9
MIN_DIRECTION_Z_SCORE = 4

MIN_GRID_ROWS = 12
MIN_REGULAR_SHARE = 0.8
"""The share of a grid's intervals that must be within `INTERVAL_TOLERANCE` of their median."""
INTERVAL_TOLERANCE = 0.11
MIN_COMPLETE_DENSITY = 0.9
MIN_EXPECTED_DUPLICATES = 30
"""An incomplete panel is evidence only if chance would have put this many rows into an occupied cell."""
MAX_PERIOD_CANDIDATES = 4
MIN_UNNAMED_PERIODS = 8
MAX_PERIOD_SIZE_RATIO = 1.5
"""An integer column without a telling name must have about as many rows for each value."""

EVENT_TIME_NAME = re.compile(
    r"((event|order|transaction|trans|txn|tx|sales?|invoice|purchase|payment|log|record|observation|"
    r"measurement|reading)[\W_]?)?(time|timestamp|date|date[\W_]?time|ts|ds|day)",
    re.IGNORECASE,
)
PERIOD_NAME = re.compile(
    r"(time[\W_]?|year[\W_]?)?(period|step|tick|t|time|date|day|week|wk|month|quarter|year)"
    r"([\W_]?(id|no|num|number|idx|index))?",
    re.IGNORECASE,
)
CALENDAR_FIELD_NAME = re.compile(r"hour|hr|minute|second|weekday|day[\W_]?of[\W_]?\w+", re.IGNORECASE)


class TimeColumn(NamedTuple):
    """The name of the time column, and whether the evidence for it justifies sorting rows by it."""

    name: Hashable | None
    is_certain: bool


def detect_time_column(rows: Batch, category_names: Sequence[Hashable]) -> TimeColumn:
    """Find the event time among the timestamp and integer columns of the labelled `rows`."""
    timestamp_names = rank_timestamp_columns(rows)
    period_names = _list_period_candidates(rows)
    if timestamp_names and not _is_named_event_time(timestamp_names[0]):
        for name in filter(_is_named_period, period_names):
            if _is_constant_over_periods(rows, timestamp_names[0], name) and _forms_time_grid(
                rows, name, category_names
            ):
                return TimeColumn(name, True)
    if timestamp_names:
        forward_count, backward_count = _count_moves(rows.column(timestamp_names[0]))
        move_count = forward_count + backward_count
        # In random order, the difference of the two counts has a variance of a third of their sum.
        is_significant = abs(forward_count - backward_count) > MIN_DIRECTION_Z_SCORE * np.sqrt(move_count / 3)
        if is_significant and max(forward_count, backward_count) > MIN_DIRECTED_SHARE * move_count:
            return TimeColumn(timestamp_names[0], True)
    for name in timestamp_names:
        if _forms_time_grid(rows, name, category_names) or _is_named_event_time(name):
            return TimeColumn(name, True)
    for name in timestamp_names:
        forward_count, backward_count = _count_moves(rows.column(name))
        if forward_count + 1 > MIN_DIRECTED_SHARE * (forward_count + backward_count + 1):
            return TimeColumn(name, False)
    for name in period_names:
        if _forms_time_grid(rows, name, category_names, needs_autocorrelation=not _is_named_period(name)):
            return TimeColumn(name, True)
    return TimeColumn(None, False)


def rank_timestamp_columns(rows: Batch) -> list[Hashable]:
    """Return the timestamp columns, with the one that the order of `rows` follows most closely first."""

    def compute_rank(name: Hashable) -> tuple[float, int, int]:
        forward_count, backward_count = _count_moves(rows.column(name))
        move_count = forward_count + backward_count
        directed_share = (max(forward_count, backward_count) + 1) / (move_count + 1)
        return min(directed_share, MIN_SORTED_SHARE), move_count, forward_count

    return sorted(list_columns(rows.schema, "time"), key=compute_rank, reverse=True)


def _count_moves(times: np.ndarray) -> tuple[int, int]:
    """Return how often `times` rises and how often it falls from one row to the next."""
    intervals = np.diff(times[np.isfinite(times)])
    return int(np.count_nonzero(intervals > 0)), int(np.count_nonzero(intervals < 0))


def _is_named_event_time(name: Hashable) -> bool:
    return EVENT_TIME_NAME.fullmatch(str(name)) is not None


def _is_named_period(name: Hashable) -> bool:
    return PERIOD_NAME.fullmatch(str(name)) is not None


def _is_constant_over_periods(rows: Batch, timestamp_name: Hashable, period_name: Hashable) -> bool:
    """Return whether each timestamp recurs in most periods, as the opening date of a shop does."""
    statistics = ColumnStatistics(rows)
    pair_count = statistics.count_groups((timestamp_name, period_name))
    max_pair_count = statistics.count_groups((timestamp_name,)) * statistics.count_groups((period_name,))
    return pair_count > max_pair_count / 2


def _list_period_candidates(rows: Batch) -> list[Hashable]:
    """Return the integer columns that may count periods: first by name, then by balanced counts."""
    named_columns = []
    unnamed_columns = []
    for name in list_columns(rows.schema, "number")[:MAX_SCREENED_COLUMNS]:
        values = rows.column(name)
        if not (values == np.floor(values)).all() or CALENDAR_FIELD_NAME.fullmatch(str(name)):
            continue
        if _is_named_period(name):
            named_columns.append(name)
            continue
        counts = np.unique(values, return_counts=True)[1]
        if len(counts) >= MIN_UNNAMED_PERIODS and 1 < counts.max() <= MAX_PERIOD_SIZE_RATIO * np.median(
            counts
        ):
            unnamed_columns.append(name)
    return [*named_columns, *unnamed_columns][:MAX_PERIOD_CANDIDATES]


def _forms_time_grid(
    rows: Batch, name: Hashable, category_names: Sequence[Hashable], needs_autocorrelation: bool = False
) -> bool:
    """Return whether the column `name` has evenly spaced values, each once for the stream or for each series.

    With `needs_autocorrelation`, each series' target must also change gradually along the column.
    """
    values = rows.column(name)
    distinct_values = np.unique(values[np.isfinite(values)])
    if len(rows) < MIN_GRID_ROWS or len(distinct_values) < 2:
        return False
    intervals = np.diff(distinct_values)
    if np.mean(np.abs(intervals / np.median(intervals) - 1) < INTERVAL_TOLERANCE) < MIN_REGULAR_SHARE:
        return False
    if len(distinct_values) == np.count_nonzero(np.isfinite(values)):
        return not needs_autocorrelation

    order = find_time_order(rows, name)
    statistics = ColumnStatistics(rows if order is None else rows[order])
    numeric_names = [
        other
        for other in list_columns(rows.schema, "number")
        if other != name and not _is_named_period(other) and not CALENDAR_FIELD_NAME.fullmatch(str(other))
    ]
    key = EntityDetector(statistics, category_names, numeric_names, name).find_panel_key()
    if key is None:
        return False
    density = statistics.compute_rows_per_group(key) / len(distinct_values)
    if density < MIN_COMPLETE_DENSITY and len(rows) * density / 2 < MIN_EXPECTED_DUPLICATES:
        return False
    if not needs_autocorrelation:
        return True
    last_label_error, other_label_error = compute_entity_errors(statistics, key)
    return last_label_error < MAX_ERROR_RATIO * other_label_error
