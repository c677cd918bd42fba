"""Encodes labels as the few numeric target columns whose statistics the feature blocks track."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..data.batch import Batch
from ..data.schema import Schema
from ..tasks import get_task

MAX_TRACKED_CLASSES = 8
"""The maximum number of target columns. Each one multiplies the number of target features."""


class TargetNames(NamedTuple):
    """The phrases with which feature names refer to the target.

    Attributes
    ----------
    columns : list of str
        For each target column, "target" or a phrase such as "class fraud".
    means : list of str
        The same for its mean: "mean target" or "share of class fraud".
    classes : list of str
        A phrase for each class. Empty for a regression.
    """

    columns: list[str]
    means: list[str]
    classes: list[str]


def _build_class_codes() -> np.ndarray:
    """Return every 0/1 vector of `MAX_TRACKED_CLASSES` elements, those with fewer ones first.

    A class is encoded by the vector at its index. So the first class is all zeros, each of the next has a
    column to itself, and further classes have distinct combinations of columns.
    """
    bits = np.arange(2**MAX_TRACKED_CLASSES)[:, None] >> np.arange(MAX_TRACKED_CLASSES) & 1
    return bits[np.argsort(bits.sum(1), kind="stable")].astype(float)


@cache
def _get_class_codes(column_count: int) -> np.ndarray:
    """Return the first `column_count` columns of the codes. `take` would copy a mere view of them."""
    return np.ascontiguousarray(_build_class_codes()[:, :column_count])


def has_class_labels(schema: Schema) -> bool:
    """Return whether the labels of `schema` are class indices, as opposed to quantities."""
    return get_task(schema).supports_probabilities


def count_target_columns(schema: Schema) -> int:
    """Return 1 for a regression, and otherwise one column for each class but the first, within the limit."""
    return min(max(len(schema.classes) - 1, 1), MAX_TRACKED_CLASSES)


def encode_targets(rows: Batch) -> np.ndarray:
    """Return the labels of `rows` as floats of shape (rows, target columns)."""
    if not has_class_labels(rows.schema):
        return rows.y[:, None]
    return _get_class_codes(count_target_columns(rows.schema)).take(rows.y, axis=0, mode="wrap")


def build_target_names(schema: Schema, use_labels: bool) -> TargetNames:
    """Name the target columns of `schema`.

    With `use_labels`, a class is named by its label. Otherwise it is named by its index, which gives
    phrases that do not change when a new class appears.
    """
    if not has_class_labels(schema):
        return TargetNames(["target"], ["mean target"], [])

    def format_class(index: int) -> str:
        has_label = use_labels and index < len(schema.classes)
        return f"class {schema.classes[index]}" if has_label else f"class #{index}"

    columns = [format_class(index + 1) for index in range(count_target_columns(schema))]
    if use_labels and len(schema.classes) > MAX_TRACKED_CLASSES + 1:
        columns = [f"class group {index + 1}" for index in range(MAX_TRACKED_CLASSES)]
    means = [f"share of {column}" for column in columns]
    return TargetNames(columns, means, [format_class(index) for index in range(len(schema.classes))])
