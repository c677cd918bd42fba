"""Handles categories that first appear after a pipeline's encoders were fitted."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from ...data.batch import Batch
from ...storage.persistent import Persistent

MAX_CATEGORIES = 200
"""A column with more distinct values holds ids or free text, whose new values justify no refit."""
MIN_ROWS_PER_CATEGORY = 10
"""The same test for a fit on few rows."""
REFIT_FRACTION = 0.05
"""The fraction of rows with an unknown category from which the transformers are refitted."""


class KnownCategories(Persistent, tag="known_categories"):
    """The distinct values of each categorical column in the `rows` that a pipeline was fitted on.

    Attributes
    ----------
    values : dict
        The set of values for each slot of `Batch.texts`.
    """

    def __init__(self, rows: Batch) -> None:
        schema = rows.schema
        input_names = set(schema.view_names)
        max_count = min(MAX_CATEGORIES, len(rows) // MIN_ROWS_PER_CATEGORY)
        self.values: dict[int, set[str | None]] = {}
        for slot, column in enumerate(schema.text_columns):
            distinct_values = set(rows.texts[:, slot].tolist())
            if len(distinct_values) <= max_count and schema.names[column] in input_names:
                self.values[slot] = distinct_values | {None}

    def covers_rows(self, rows: Batch) -> bool:
        """Return whether, in every column, fewer than `REFIT_FRACTION` of `rows` have an unknown value."""
        for slot, known_values in self.values.items():
            unknown_count = sum(value not in known_values for value in rows.texts[:, slot])
            if unknown_count >= REFIT_FRACTION * len(rows):
                return False
        return True


def tolerate_new_categories(step: Any) -> None:
    """If `step` is an encoder that raises on an unknown category, configure it to accept one."""
    if isinstance(step, OneHotEncoder) and step.handle_unknown == "error":
        step.set_params(handle_unknown="ignore")
    elif isinstance(step, OrdinalEncoder) and step.handle_unknown == "error":
        step.set_params(handle_unknown="use_encoded_value", unknown_value=_get_unknown_code(step.dtype))


def find_unknown_codes(X: Any) -> np.ndarray:
    """Return a mask of the rows of `X` in which an `OrdinalEncoder` has encoded an unknown category."""
    if sparse.issparse(X):
        return np.zeros(X.shape[0], bool)
    codes = np.asarray(X)
    return (codes == _get_unknown_code(codes.dtype)).any(axis=1)


def _get_unknown_code(dtype: Any) -> int:
    return int(np.iinfo(dtype).max) if np.dtype(dtype).kind == "u" else -1
