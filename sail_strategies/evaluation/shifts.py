"""Measures how far each column's distribution moved between two segments of a stream."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..data.batch import Batch
from ..storage.persistent import Persistent
from ..tasks import get_task

MIN_COMPARED_ROWS = 10
SIGNIFICANCE_LEVEL = 0.01
MIN_REPORTED_MISSING_SHARE = 0.01


@dataclass(frozen=True)
class Shift(Persistent, tag="shift"):
    """The change of one column's distribution.

    Attributes
    ----------
    column : str
        The column's name.
    distance : float
        From 0, for equal distributions, to 1, for distributions without overlap.
    critical_value : float
        The distance that chance alone exceeds with probability `SIGNIFICANCE_LEVEL`.
    before, after : str
        A short description of each distribution.
    """

    column: str
    distance: float
    critical_value: float
    before: str
    after: str

    @property
    def is_significant(self) -> bool:
        return self.distance > self.critical_value


def compute_input_shifts(before: Batch, after: Batch) -> list[Shift]:
    """Return the shift of each input, the largest first. Timestamps always move, so they are left out."""
    if min(len(before), len(after)) < MIN_COMPARED_ROWS:
        return []
    kinds = dict(zip(after.schema.names, after.schema.kinds, strict=True))
    names = [name for kind in ("number", "text") for name in kinds if kinds[name] == kind]
    shifts = [
        _compute_shift(str(name), before.column(name), after.column(name), len(names)) for name in names
    ]
    return sorted(shifts, key=lambda shift: -shift.distance)


def compute_target_shift(before: Batch, after: Batch) -> Shift | None:
    if min(len(before), len(after)) < MIN_COMPARED_ROWS:
        return None
    dtype = object if get_task(after.schema).supports_probabilities else float
    return _compute_shift("target", before.labels.astype(dtype), after.labels.astype(dtype), 1)


def _compute_shift(column: str, old: np.ndarray, new: np.ndarray, tested_column_count: int) -> Shift:
    compare_values = _compare_categories if old.dtype == object else _compare_numbers
    distance, old_description, new_description = compare_values(old, new)
    # The Kolmogorov-Smirnov critical value, with Bonferroni's correction for the number of columns.
    coefficient = np.log(2 * tested_column_count / SIGNIFICANCE_LEVEL) / 2
    critical_value = float(np.sqrt(coefficient * (1 / len(old) + 1 / len(new))))
    return Shift(column, distance, critical_value, old_description, new_description)


def _compare_numbers(old: np.ndarray, new: np.ndarray) -> tuple[float, str, str]:
    """Return the Kolmogorov-Smirnov distance. NaN sorts last, so a column that goes missing has shifted."""
    old = np.sort(old)
    new = np.sort(new)
    values = np.concatenate([old, new])
    differences = old.searchsorted(values, "right") / len(old) - new.searchsorted(values, "right") / len(new)
    return float(np.abs(differences).max()), _describe_numbers(old), _describe_numbers(new)


def _describe_numbers(sorted_values: np.ndarray) -> str:
    """Return the mean, the standard deviation and the share of missing values, as text."""
    present = sorted_values[~np.isnan(sorted_values)]
    if not len(present):
        return "all missing"
    # The deviation of a constant column is exactly 0, whatever rounding makes of it.
    deviation = present.std() if present[0] < present[-1] else 0
    text = f"{_format_digits(present.mean(), 4)} ± {_format_digits(deviation, 2)}"
    missing_share = 1 - len(present) / len(sorted_values)
    return f"{text}, {missing_share:.0%} missing" if missing_share >= MIN_REPORTED_MISSING_SHARE else text


def _format_digits(value: float, digit_count: int) -> str:
    return f"{value:,.0f}" if 10 ** (digit_count - 1) <= abs(value) < 1e12 else f"{value:.{digit_count}g}"


def _compare_categories(old: np.ndarray, new: np.ndarray) -> tuple[float, str, str]:
    """Return the largest change in one category's share. Of two equal changes, a rise is described."""
    old_counts = Counter(old.tolist())
    new_counts = Counter(new.tolist())
    changes = {
        category: new_counts[category] / len(new) - old_counts[category] / len(old)
        for category in old_counts | new_counts
    }
    category = max(changes, key=lambda category: (round(abs(changes[category]), 9), changes[category]))
    name = "missing" if category is None else category
    old_description = f"{old_counts[category] / len(old):.0%} are {name}"
    new_description = f"{new_counts[category] / len(new):.0%} are {name}"
    return abs(changes[category]), old_description, new_description
