"""Orderings of the rows in which every prefix is a representative sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

# This stride spreads every prefix evenly, and does not alias with a daily or weekly cycle.
GOLDEN_RATIO_STRIDE = (5**0.5 - 1) / 2
FIRST_OCCURRENCE_LEVEL = -1


def order_by_transitions(X: Any, row_count: int, columns: Sequence[int] | None) -> np.ndarray:
    """Order the row indices by runs of equal values in `columns` (all columns if None).

    The first occurrence of each combination of values comes first. Then come the run starts (level 0),
    the run midpoints (level 1) and successively finer bisections. Each level is spread evenly over time.
    """
    codes = _encode_combinations(X, row_count, columns)
    run_starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
    run_lengths = np.diff(run_starts, append=row_count)
    run_length_by_row = np.repeat(run_lengths, run_lengths)
    offset_in_run = np.arange(row_count) - np.repeat(run_starts, run_lengths)

    levels = np.zeros(row_count, dtype=int)
    for level in range(int(run_lengths.max()).bit_length(), -1, -1):
        part_count = 2**level
        # The first of the run's `part_count` parts that starts at or after the row, by ceiling division.
        next_part = (offset_in_run * part_count + run_length_by_row - 1) // run_length_by_row
        next_part_start = next_part * run_length_by_row // part_count
        levels[next_part_start == offset_in_run] = level
    _, first_occurrences = np.unique(codes, return_index=True)
    levels[first_occurrences] = FIRST_OCCURRENCE_LEVEL
    order_within_level = _rank_within_groups(levels) * GOLDEN_RATIO_STRIDE % 1
    return np.lexsort((order_within_level, levels))


def interleave_classes(order: np.ndarray, class_codes: np.ndarray) -> np.ndarray:
    """Rearrange `order` so that every prefix holds each class in its overall proportion."""
    ordered_codes = class_codes[order]
    class_sizes = np.bincount(class_codes)
    quantile_within_class = _rank_within_groups(ordered_codes) / class_sizes[ordered_codes]
    return order[np.argsort(quantile_within_class, kind="stable")]


def _rank_within_groups(groups: np.ndarray) -> np.ndarray:
    """Return, for each element of `groups`, the number of earlier elements with the same value."""
    sort_order = np.argsort(groups, kind="stable")
    sorted_groups = groups[sort_order]
    ranks = np.empty(len(groups), dtype=int)
    ranks[sort_order] = np.arange(len(groups)) - np.searchsorted(sorted_groups, sorted_groups)
    return ranks


def _encode_combinations(X: Any, row_count: int, columns: Sequence[int] | None) -> np.ndarray:
    """Return one integer per row, which is equal for rows with equal values in `columns`."""
    import pandas as pd  # Slow to import, and searches on small data do not need it.

    if sparse.issparse(X):
        table = X[:, list(columns or ())].toarray()
    else:
        table = np.asarray(X, dtype=object if isinstance(X, list) else None)
        table = table.reshape(row_count, table.size // row_count)
        if columns is not None:
            table = table[:, list(columns)]
    if not table.size:
        return np.arange(row_count)
    codes = np.zeros(row_count, dtype=int)
    for column in table.T:
        try:
            column_codes, distinct_values = pd.factorize(column, use_na_sentinel=False)
        except TypeError:  # A cell may be unhashable, such as a list of tokens.
            column_codes, distinct_values = pd.factorize(pd.Series(column).map(str))
        codes, combinations = pd.factorize(codes * len(distinct_values) + column_codes)
        if len(combinations) == row_count:  # All rows are distinct already.
            break
    return codes
