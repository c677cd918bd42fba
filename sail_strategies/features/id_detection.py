"""Tells integer ids, such as customer numbers, from integer quantities.

Rows with the same id resemble each other, and rows with neighbouring ids do not. For a quantity, both do.
"""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from .column_statistics import ColumnStatistics

ID_NAME_PATTERN = re.compile(r"(^|[\W_])(id|Id|ID)$|[a-z](Id|ID)$")
ROWS_PER_VALUE = 40
"""About this many rows of each value are sampled, so that the most frequent values do not decide alone."""
MAX_COMPARED_COLUMNS = 30
MIN_COMPARED_ROWS = 50

MIN_TARGET_Z_SCORE = 6
MIN_TARGET_CORRELATION = 0.01
MAX_NEIGHBOUR_CORRELATION_RATIO = 0.3
"""An id's neighbours have less than this share of the target correlation of its own rows."""
MIN_INPUT_Z_SCORE = 5
MIN_GAP_SHARE = 0.7
"""The neighbours of an id lie at least this far along the way from its own rows to random rows."""
MIN_RELATIVE_GAP = 0.3
"""They are further away than its own rows by at least this share of the distance of random rows."""


def has_id_name(name: Hashable) -> bool:
    return ID_NAME_PATTERN.search(str(name)) is not None


def is_id_column(name: Hashable, statistics: ColumnStatistics, input_names: Sequence[Hashable]) -> bool:
    """Return whether the integer column `name` is an id, by its name, the target or `input_names`."""
    if has_id_name(name):
        return True
    codes = statistics.get_codes((name,))
    sample_mask = np.random.default_rng(0).random(len(codes)) < ROWS_PER_VALUE / np.bincount(codes)[codes]
    if _groups_similar_targets(codes[sample_mask], statistics.targets[sample_mask, 0]):
        return True
    other_names = [other for other in input_names[:MAX_COMPARED_COLUMNS] if other != name]
    return _groups_similar_inputs(codes, np.flatnonzero(sample_mask), statistics, other_names)


def _groups_similar_targets(codes: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether `targets` covary within a code, and hardly between consecutive codes."""
    targets = targets - targets.mean()
    sums = np.bincount(codes, targets)
    counts = np.bincount(codes)
    pair_count = counts @ (counts - 1) + 1
    own_covariance = (sums @ sums - targets @ targets) / pair_count
    neighbour_covariance = sums[1:] @ sums[:-1] / (counts[1:] @ counts[:-1] + 1)
    min_correlation = max(MIN_TARGET_Z_SCORE * np.sqrt(3 / pair_count), MIN_TARGET_CORRELATION)
    return bool(
        own_covariance - neighbour_covariance > min_correlation * targets.var()
        and neighbour_covariance < MAX_NEIGHBOUR_CORRELATION_RATIO * own_covariance
    )


def _groups_similar_inputs(
    codes: np.ndarray, sample: np.ndarray, statistics: ColumnStatistics, input_names: Sequence[Hashable]
) -> bool:
    """Return whether, in the rows `sample`, some input is much closer within a code than to the next code."""
    generator = np.random.default_rng(0)
    order = sample[np.lexsort((generator.random(len(sample)), codes[sample]))]
    sorted_codes = codes[order]
    # Skipping as many rows as a code has always lands on a later code.
    neighbour_indices = np.arange(len(order)) + np.bincount(sorted_codes)[sorted_codes]
    indices = np.flatnonzero((np.diff(sorted_codes) == 0) & (neighbour_indices[:-1] < len(order)))
    if len(indices) < MIN_COMPARED_ROWS:
        return False

    rows = order[indices]
    partner_rows = (order[indices + 1], order[neighbour_indices[indices]], generator.permutation(rows))
    for name in input_names:
        values = statistics.get_codes((name,))
        distances = np.abs([values[rows] - values[partners] for partners in partner_rows])
        if name in statistics.rows.schema.text_names:
            distances = np.sign(distances)
        own_distances, neighbour_distances, random_distances = distances
        gaps = neighbour_distances - own_distances
        min_gap = max(
            MIN_GAP_SHARE * (random_distances - own_distances).mean(),
            MIN_RELATIVE_GAP * random_distances.mean(),
            MIN_INPUT_Z_SCORE * gaps.std() / np.sqrt(len(gaps)),
        )
        if gaps.mean() > min_gap:
            return True
    return False
