"""Infers the task from the labels, for `task="auto"`."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

from ..data.schema import TaskName
from ..data.values import BOOLEAN_VALUES, DIGIT_CODE_PATTERN, MISSING_MARKERS, is_missing, parse_number
from ..errors import AmbiguousTaskError

MAX_CLASS_CODES = 150
"""More distinct whole numbers than this are quantities."""
MIN_VALUES_TO_JUDGE_RANGE = 20
MAX_RANGE_PER_CODE = 1.5
RANGE_MARGIN = 30
"""Class codes lie close together: their range is at most `MAX_RANGE_PER_CODE` for each, plus this margin."""
LABELS_IN_MESSAGE = 6


def infer_task(labels: list[Any]) -> TaskName:
    """Return the task of `labels`. Raises `AmbiguousTaskError` if whole numbers may be classes or counts."""
    distinct = [label for label in dict.fromkeys(labels) if not is_missing(label)]
    if distinct and all(isinstance(label, str | bool) for label in distinct):
        return "regression" if are_quantities_as_text(distinct) else "classification"
    distinct = [
        label for label in distinct if not (isinstance(label, str) and label.lower() in MISSING_MARKERS)
    ]
    if distinct and all(issubclass(label_type, Real) for label_type in set(map(type, distinct))):
        if _are_quantities(distinct):
            return "regression"
        if _are_binary_codes(distinct):
            return "classification"
    raise make_ambiguous_task_error(distinct)


def are_quantities_as_text(labels: Iterable[Any]) -> bool:
    """Return whether distinct `labels` are strings that, parsed as numbers, would be quantities."""
    cells = [str(label).strip() for label in labels]
    cells = [cell for cell in cells if cell.lower() not in MISSING_MARKERS]
    if any(DIGIT_CODE_PATTERN.fullmatch(cell) or cell.lower() in BOOLEAN_VALUES for cell in cells):
        return False
    for decimal_mark in ".,":
        numbers = [parse_number(cell, decimal_mark) for cell in cells]
        if None not in numbers:
            return _are_quantities(numbers)
    return False


def make_ambiguous_task_error(labels: list[Any]) -> AmbiguousTaskError:
    examples = ", ".join(map(repr, labels[:LABELS_IN_MESSAGE]))
    return AmbiguousTaskError(
        f"Cannot tell whether the labels ({examples}) are classes or quantities. "
        "Set task to 'classification' or 'regression'."
    )


def _are_quantities(distinct: list[Any]) -> bool:
    if len(distinct) > MAX_CLASS_CODES or not all(float(label).is_integer() for label in distinct):
        return True
    if len(distinct) < MIN_VALUES_TO_JUDGE_RANGE:
        return False
    return max(distinct) - min(distinct) > MAX_RANGE_PER_CODE * len(distinct) + RANGE_MARGIN


def _are_binary_codes(distinct: list[Any]) -> bool:
    """A single float, 0.0 or 1.0, is not enough: it may be the first value of a quantity."""
    if set(distinct) == {-1, 1}:
        return True
    return set(distinct) <= {0, 1} and (len(distinct) == 2 or isinstance(distinct[0], int))
