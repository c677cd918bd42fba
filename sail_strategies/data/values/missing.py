"""Recognise missing values, missing labels and numeric sentinels."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "\\n"})
"""Lower-case strings that are missing values among numbers and times, but categories among text."""
LABEL_MARKERS = frozenset(
    {"", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?", "\\N"}
)
"""Strings that are missing labels among any classes. "None" is absent because it is a common class."""
BINARY_ANSWERS = frozenset(
    {"yes", "no", "y", "n", "true", "false", "t", "f", "up", "down", "on", "off", "ok"}
)
REGION_CODE_PATTERNS = {"NA": "[A-Z]{2}|APAC|EMEA|LATAM", "na": "[a-z]{2}"}
"""Beside classes that match the pattern, the key may mean North America or Namibia."""
NUMERIC_LABEL_PATTERN = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?%?", re.IGNORECASE)

SENTINEL_PATTERN = re.compile(r"-?9{3,}[89]?(\.9+|\.25)?|-99(\.9+)?|-[1-9]00+|-?3276[78]|65535|.*e\+[23]\d")
MIN_VALUES_BESIDE_SENTINEL = 10
"""Distinct values that are needed to estimate a column's range."""
MIN_SENTINEL_COUNT = 3
"""Occurrences that are needed of any sentinel other than -99, -999 and the like."""


class Declared(str):
    """A label that the user has declared to be a class, although it is spelled like a missing label."""


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NaT or NA. No string is missing."""
    return value is None or value is pd.NA or value != value


def find_missing_labels(labels: Collection[Any]) -> tuple[set[str], str | None]:
    """Find the strings among the distinct `labels` of a target that mark a missing label.

    Returns those strings, and a label that may be either a class or a marker (None if there is none).
    """
    markers = {label for label in labels if type(label) is str and label.strip().lower() in MISSING_MARKERS}
    if not markers:
        return markers, None
    classes = [str(label) for label in labels if label not in markers]
    if classes and all(map(_is_answer_or_number, classes)):
        return markers, None

    missing = {label for label in markers if label.strip() in LABEL_MARKERS}
    if "-" in markers and classes and "+" not in classes:
        missing.add("-")
    for marker, pattern in REGION_CODE_PATTERNS.items():
        if marker in missing and any(re.fullmatch(pattern, label) for label in classes):
            return missing - {marker}, marker
    return missing, None


def _is_answer_or_number(label: str) -> bool:
    return label.lower() in BINARY_ANSWERS or NUMERIC_LABEL_PATTERN.fullmatch(label) is not None


def find_sentinel(numbers: np.ndarray) -> float | None:
    """Return a value such as -999 that lies far outside the range of the other `numbers`, or None."""
    for extreme in np.fmin.reduce(numbers), np.fmax.reduce(numbers):
        spelling = f"{extreme:.7g}"
        if not SENTINEL_PATTERN.fullmatch(spelling):
            continue
        others = np.unique(numbers[np.isfinite(numbers) & (numbers != extreme)])
        is_frequent = np.count_nonzero(numbers == extreme) >= MIN_SENTINEL_COUNT
        if len(others) < MIN_VALUES_BESIDE_SENTINEL or not (is_frequent or spelling.startswith("-99")):
            continue
        gap = np.abs(others - extreme).min()
        is_only_negative = extreme < 0 <= others[0]
        if gap > others[-1] - others[0] or is_only_negative:
            return float(spelling)
    return None
