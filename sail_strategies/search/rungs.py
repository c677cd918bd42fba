"""Builds the rungs of a multi-fidelity search: nested samples of the rows, each with its folds."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from .folds import Fold, Rung, SplitData, SubsetSplitter, has_several_classes
from .row_order import interleave_classes, order_by_transitions

DEFAULT_ZONES = (0.005, 0.01, 0.1, 1.0)
# Pruners and schedulers count each rung as this multiple of the resources of the previous rung.
REDUCTION_FACTOR = 3
HALVING_ZONES = (1 / REDUCTION_FACTOR**2, 1 / REDUCTION_FACTOR, 1.0)
# Fewer rows rank candidates unreliably, and the fixed costs of a fit begin to dominate.
DEFAULT_MIN_ROWS = 1500
AUTO_MIN_ROWS_DIVISOR = 4  # On small data, min_resources="auto" is a quarter of the rows.
MIN_ROWS_PER_FOLD = 10
MIN_MINORITY_ROWS_PER_FOLD = 5
# A rung that was raised to the minimum size saves time only if the next rung is this many times larger.
MIN_RUNG_SIZE_RATIO = 3

DataZones = int | Sequence[float]


def compute_rung_sizes(
    data: SplitData, data_zones: DataZones, min_resources: int | str, auto_lower_bound: int
) -> list[int]:
    """Return the ascending row counts of the rungs that are smaller than the full data.

    For the default `data_zones`, `min_resources="auto"` is a quarter of the rows, clipped to
    `auto_lower_bound` and `DEFAULT_MIN_ROWS`. A rare class raises the minimum.
    """
    fractions = _parse_data_zones(data_zones)
    row_count = data.full_rung.row_count
    fold_count = len(data.full_rung.folds)
    if not isinstance(min_resources, str):
        min_rows = min_resources
    elif fractions == DEFAULT_ZONES:
        min_rows = min(max(row_count // AUTO_MIN_ROWS_DIVISOR, auto_lower_bound), DEFAULT_MIN_ROWS)
    else:
        min_rows = MIN_ROWS_PER_FOLD * fold_count
    if data.class_codes is not None:
        minority_count = max(row_count - int(np.bincount(data.class_codes).max()), 1)
        min_rows = max(min_rows, int(MIN_MINORITY_ROWS_PER_FOLD * fold_count * row_count / minority_count))

    requested_sizes = sorted({round(fraction * row_count) for fraction in fractions})
    sizes = [size for size in requested_sizes if size >= min_rows]
    if sizes and requested_sizes[0] < min_rows <= sizes[0] / MIN_RUNG_SIZE_RATIO:
        sizes.insert(0, min_rows)
    return sizes[:-1]


def build_rungs(
    data: SplitData, sizes: Sequence[int], subsample: str, columns: list[int] | None, rng: np.random.Generator
) -> list[Rung]:
    """Return a usable rung for each of `sizes`, followed by the full rung.

    `subsample` and `columns` determine one ordering of the rows, of which every rung is a prefix.
    """
    full_rung = data.full_rung
    if subsample == "expanding":
        order = np.arange(full_rung.row_count)
    elif subsample == "stratified" or (subsample == "auto" and full_rung.is_time_ordered()):
        order = order_by_transitions(data.X, full_rung.row_count, columns)
    else:
        order = rng.permutation(full_rung.row_count)
    if data.class_codes is not None:
        order = interleave_classes(order, data.class_codes)

    rungs = []
    for size in sizes:
        row_indices = np.sort(order[:size])
        if subsample == "expanding" and data.split_subset:
            # Restricting the full folds to the oldest rows would leave the later folds empty.
            folds = _split_rows(data.split_subset, full_rung, row_indices)
        else:
            folds = _restrict_folds(full_rung, row_indices)
        if _are_folds_usable(folds, data):
            rungs.append(Rung(size, folds))
    return [*rungs, full_rung]


def validate_subsample_columns(columns: Sequence[int] | None, X: Any) -> list[int] | None:
    """Return `columns` as a list, or raise a ValueError if one is not a column index of `X`."""
    if columns is None:
        return None
    column_count = math.prod(np.shape(X)[1:])
    if not all(isinstance(column, Integral) and -column_count <= column < column_count for column in columns):
        raise ValueError(f"subsample_columns is {columns!r}; expected column indices below {column_count}.")
    return list(columns)


def _restrict_folds(full_rung: Rung, row_indices: np.ndarray) -> dict[int, Fold]:
    """Restrict the full folds to `row_indices`. This preserves time order, gaps and disjoint groups."""
    is_selected = np.zeros(full_rung.row_count, dtype=bool)
    is_selected[row_indices] = True
    return {
        index: Fold(train[is_selected[train]], test[is_selected[test]])
        for index, (train, test) in full_rung.folds.items()
    }


def _split_rows(split_subset: SubsetSplitter, full_rung: Rung, row_indices: np.ndarray) -> dict[int, Fold]:
    """Run the splitter on `row_indices`. Return no folds if the splitter needs more rows."""
    try:
        return {
            index: Fold(row_indices[train], row_indices[test])
            for index, (train, test) in enumerate(split_subset(row_indices))
            if index in full_rung.folds
        }
    except ValueError:
        return {}


def _are_folds_usable(folds: dict[int, Fold], data: SplitData) -> bool:
    """Return whether every split of the full rung is in `folds`, with enough rows and classes."""
    if folds.keys() != data.full_rung.folds.keys():
        return False
    for fold in folds.values():
        if len(fold.train) <= 1 or len(fold.test) <= 1:
            return False
        if data.class_codes is not None and not has_several_classes(data.class_codes[fold.train]):
            return False
    return True


def _parse_data_zones(data_zones: Any) -> tuple[float, ...]:
    """Return the fraction of the rows in each rung."""
    if isinstance(data_zones, Integral):
        rung_count = int(data_zones)
        return tuple(number / rung_count for number in range(1, rung_count + 1))
    fractions = tuple(data_zones)
    is_numeric = fractions and all(isinstance(fraction, Real) for fraction in fractions)
    if not (is_numeric and fractions[-1] == 1 and (np.diff((0, *fractions)) > 0).all()):
        raise ValueError(
            f"data_zones is {data_zones!r}; expected a number of zones, or increasing fractions above 0 "
            "that end at 1.0, such as (0.1, 0.3, 1.0)."
        )
    return fractions
