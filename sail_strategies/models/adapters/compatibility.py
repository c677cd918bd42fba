"""Distinguishes a pipeline that can never work on a stream from one that only needs more rows."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...data.batch import Batch

Trial = Callable[[Batch], None]


class SyntheticBatch(NamedTuple):
    """The size of a generated batch, and the number of new words that its text columns get."""

    row_count: int
    word_count: int


MAX_REAL_ROWS = 200
"""The rows of the first batch that a trial uses, so that the check stays quick."""
SYNTHETIC_BATCHES = (SyntheticBatch(307, 0), SyntheticBatch(613, 30), SyntheticBatch(911, 90))
"""The sizes are primes, which are unlikely to occur in an error message for another reason."""


def find_permanent_error(trial: Trial, rows: Batch, needs_two_classes: bool) -> Exception | None:
    """Return the error of `trial` on `rows` if more rows would not resolve it, and else None.

    The first batch may be a single row. So if it fails, or lacks the second class that `trial` needs, larger
    batches are generated from it, with new values, words and classes. An error is permanent only if all of
    them raise it with the same message.
    """
    rows = rows[:MAX_REAL_ROWS]
    lacks_class = needs_two_classes and len(set(rows.y.tolist())) == 1
    if not lacks_class and _catch_error(trial, rows) is None:
        return None
    errors = []
    messages = set()
    for batch in SYNTHETIC_BATCHES:
        error = _catch_error(trial, _generate_batch(rows, batch, lacks_class))
        if error is None or _may_be_temporary(error, batch.row_count, rows):
            return None
        errors.append(error)
        messages.add(_get_first_line(error).replace(str(batch.row_count), "N"))
    return errors[0] if len(messages) == 1 else None


def _catch_error(trial: Trial, rows: Batch) -> Exception | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            trial(rows)
    except Exception as error:
        return error
    return None


def _get_first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _may_be_temporary(error: Exception, row_count: int, rows: Batch) -> bool:
    """Return whether `error` may be due to too few rows or classes, or to a column that is still empty."""
    if type(error).__name__ == "InvalidParameterError":
        return False
    message = re.sub(r"'[^']*'", "", _get_first_line(error))
    names_larger_count = any(int(number) > row_count for number in re.findall(r"(?<![\w.])\d+\b", message))
    names_classes = re.search(r"(?<![a-z])(class(es)?|priors?)(?![a-z])", message.lower()) is not None
    has_empty_column = "empty" in rows.schema.kinds and "NaN" not in message
    return names_larger_count or (names_classes and bool(rows.schema.classes)) or has_empty_column


def _generate_batch(rows: Batch, batch: SyntheticBatch, add_class: bool) -> Batch:
    """Repeat `rows`, with classes of equal size. If `batch` has words, the repeats get new values."""
    generator = np.random.default_rng(batch.word_count)
    indices = np.arange(batch.row_count)
    repeated = rows[indices % len(rows)]  # Indexing by an array copies, so the result may be changed.
    schema = repeated.schema
    y = repeated.y
    if add_class:
        last_label = max(schema.classes)
        if isinstance(last_label, str):
            new_label = last_label + "?" * (batch.word_count + 1)
        else:
            new_label = type(last_label)(not last_label)
        schema = replace(schema, classes=tuple(dict.fromkeys((*schema.classes, new_label))))
    if schema.classes:
        class_codes = np.arange(len(schema.classes)) if add_class else np.unique(y)
        y = class_codes[indices % len(class_codes)]
    if batch.word_count:
        repeated.numbers[len(rows) :] = _perturb_values(repeated.numbers[len(rows) :], generator)
        if not schema.classes:
            y = _perturb_values(y, generator)
        texts = repeated.texts[len(rows) :]
        words = np.array([f" word{index}" for index in range(batch.word_count)], object)
        present_mask = ~pd.isna(texts)
        texts[present_mask] += generator.choice(words, present_mask.sum())
    return replace(repeated, schema=schema, y=y)


def _perturb_values(values: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Add random non-negative integers, so that positive values stay positive and integers stay integers."""
    return values + np.round(generator.random(values.shape) * (np.abs(values) + 10))
