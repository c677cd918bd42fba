"""Selects the input columns that the built-in unsupervised models use, by slot, since slots never move."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from ..data.batch import Batch, pad_columns

MIN_COUNTER_ROWS = 20
"""A column that only rises over fewer rows may do so by chance."""
MAX_DISTINCT_SHARE = 0.5
"""A text column with more distinct values for each row holds ids or free text."""
MAX_MAGNITUDE = 1e30
"""Inputs are clipped at this, so that their squares are finite."""


def select_number_slots(rows: Batch, excluded_names: Iterable[Hashable]) -> list[int]:
    """Return the slots of the numeric columns that have values, without counters such as a row number."""
    schema = rows.schema
    excluded = set(excluded_names)
    slots = [slot for slot, column in schema.slots["number"] if schema.names[column] not in excluded]
    columns = read_numbers(rows, slots).T
    return [slot for slot, values in zip(slots, columns, strict=True) if _is_measurement(values)]


def count_categories(rows: Batch) -> dict[int, Counter[str | None]]:
    """Return the counts of the values in each text slot that holds categories."""
    counts = {slot: Counter(rows.texts[:, slot].tolist()) for slot, _ in rows.schema.slots["text"]}
    return {slot: count for slot, count in counts.items() if len(count) <= MAX_DISTINCT_SHARE * len(rows)}


def read_numbers(rows: Batch, slots: list[int]) -> np.ndarray:
    """Return the finite or missing values in `slots`. A slot that is newer than `rows` is missing."""
    numbers = pad_columns(rows.numbers, max(slots, default=-1) + 1, np.nan)
    return numbers[:, slots].clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def _is_measurement(values: np.ndarray) -> bool:
    present = values[~np.isnan(values)]
    if len(present) < MIN_COUNTER_ROWS:
        return len(present) > 0
    steps = np.diff(present)
    return bool(steps.min() < 0 or np.median(steps) == 0)
