"""Finds two columns whose entities meet in each row, such as two players, or a student and a question."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from ..storage.persistent import Persistent
from .column_statistics import ColumnStatistics
from .entities import ColumnNames, EntityKey, sort_names
from .hashing import hash_entities

MAX_CLASSES = 3
MAX_CANDIDATE_COLUMNS = 8
MIN_ENTITIES = 6
MIN_SHARED_ROW_SHARE = 0.5
"""In each column, this share of the rows must have a value that also occurs in the other column."""
MIN_EXPECTED_SELF_MEETINGS = 5
MAX_SELF_MEETING_RATIO = 0.2
"""Two separate sets of ids can overlap, but then some rows have the same id twice, as often as by chance."""
MIN_FREQUENCY_CORRELATION = 0.5
MAX_CONTEXT_COLUMNS = 3
MAX_CONTEXT_VALUES = 10


@dataclass(frozen=True)
class Matchup(Persistent, tag="matchup"):
    """Two columns whose entities meet.

    Attributes
    ----------
    columns : tuple
        The two column names.
    shares_entities : bool
        Whether the same entities appear in both columns.
    are_opponents : bool
        Whether an entity that raises the target in one column lowers it in the other.
    contexts : tuple of tuple
        The groups of columns on which an entity's strength may depend, such as a court's surface.
    """

    columns: ColumnNames
    shares_entities: bool
    are_opponents: bool
    contexts: tuple[ColumnNames, ...]


def find_matchup(
    statistics: ColumnStatistics, keys: Sequence[EntityKey], categories: ColumnNames
) -> Matchup | None:
    """Return two of the `keys` or `categories` that share their entities, or else the first two keys."""
    if len(statistics.rows.schema.classes) > MAX_CLASSES:
        return None
    entity_names = [key[0] for key in keys if len(key) == 1]
    names = [
        name
        for name in dict.fromkeys([*entity_names, *categories])
        if statistics.count_groups((name,)) >= MIN_ENTITIES
    ]
    for pair in combinations(names[:MAX_CANDIDATE_COLUMNS], 2):
        codes = _encode_jointly(statistics, pair)
        if _has_shared_entities(codes):
            contexts = _find_contexts(statistics, pair, categories)
            return Matchup(sort_names(pair), True, _are_opponents(codes, statistics.targets), contexts)

    for first, second in combinations(entity_names, 2):
        if not (statistics.is_static(first, (second,)) or statistics.is_static(second, (first,))):
            composite_keys = [key for key in keys if len(key) > 1 and (first in key) != (second in key)]
            return Matchup((first, second), False, False, tuple(composite_keys[:MAX_CONTEXT_COLUMNS]))
    return None


def _encode_jointly(statistics: ColumnStatistics, pair: ColumnNames) -> np.ndarray:
    """Return codes of shape (2, rows), which are equal for equal values in either column of `pair`."""
    hashes = np.concatenate([hash_entities(statistics.rows, (name,)) for name in pair])
    return pd.factorize(hashes)[0].reshape(2, -1)


def _has_shared_entities(codes: np.ndarray) -> bool:
    first_counts, second_counts = (np.bincount(column, minlength=codes.max() + 1) for column in codes)
    shared_row_count = min(first_counts[second_counts > 0].sum(), second_counts[first_counts > 0].sum())
    row_count = codes.shape[1]
    if shared_row_count < MIN_SHARED_ROW_SHARE * row_count:
        return False
    expected_self_meetings = first_counts @ second_counts / row_count
    if np.count_nonzero(codes[0] == codes[1]) > MAX_SELF_MEETING_RATIO * expected_self_meetings:
        return False
    if expected_self_meetings >= MIN_EXPECTED_SELF_MEETINGS:
        return True
    return bool(np.cov(first_counts, second_counts)[0, 1] > MIN_FREQUENCY_CORRELATION * first_counts.var())


def _are_opponents(codes: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether the entities' total targets in the two columns are negatively correlated."""
    covariance = 0.0
    for target in (targets - targets.mean(0)).T:
        first_totals, second_totals = (np.bincount(column, target, codes.max() + 1) for column in codes)
        covariance += float(first_totals @ second_totals)
    return covariance < 0


def _find_contexts(
    statistics: ColumnStatistics, pair: Sequence[Hashable], categories: ColumnNames
) -> tuple[ColumnNames, ...]:
    """Return the small categories that describe the meeting, and not one of its two entities."""
    names = [
        name
        for name in categories
        if 1 < statistics.count_groups((name,)) <= MAX_CONTEXT_VALUES
        and not any(statistics.is_static(name, (column,)) for column in pair)
    ]
    names.sort(key=lambda name: statistics.count_groups((name,)))
    return tuple((name,) for name in names[:MAX_CONTEXT_COLUMNS])
