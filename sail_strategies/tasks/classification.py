"""Classification: the outputs are one probability for each class."""

import math
import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..data.values import find_missing_labels, is_missing
from ..errors import ContinuousLabelError, InvalidLabelError
from .base import EncodedLabels, Task

MAX_CLASSES = 1000
MIN_PROBABILITY = 1e-4
"""Shared among the classes as a floor, since one wrong zero would make the log loss infinite."""
MISSING_CODE = -1


class Classification(Task):
    """Labels are encoded as indices into `schema.classes`."""

    name = "classification"
    default_metric = "Accuracy"
    value_dtype = int
    supports_probabilities = True

    def encode_labels(self, labels: list[Any], schema: Schema) -> EncodedLabels:
        try:
            return EncodedLabels(schema, schema.encode_labels(labels), None)
        except (KeyError, TypeError):  # There is a new class or a missing label.
            schema = _add_new_classes(schema, labels)
        y = np.array([schema.class_codes.get(label, MISSING_CODE) for label in labels])
        labelled_mask = y != MISSING_CODE
        return EncodedLabels(schema, y, None if labelled_mask.all() else labelled_mask)

    def count_outputs(self, schema: Schema) -> int:
        return len(schema.classes)

    def to_outputs(self, y: np.ndarray, schema: Schema) -> np.ndarray:
        return (y[:, None] == np.arange(len(schema.classes))).astype(float)

    def to_prediction(self, outputs: np.ndarray) -> Prediction:
        probabilities = np.maximum(outputs, MIN_PROBABILITY / outputs.shape[1], dtype=float)
        row_totals = np.add.reduce(probabilities, axis=1, keepdims=True)
        return Prediction(probabilities.argmax(axis=1), probabilities / row_totals)

    def compute_losses(self, rows: Batch, prediction: Prediction) -> np.ndarray:
        return (rows.y != prediction.values).astype(float)

    def count_rows_for_cases(self, case_count: int, rows: Batch) -> int:
        """Only the labels outside the majority class count as informative."""
        minority_count = len(rows) - int(np.bincount(rows.y).max())
        return case_count * len(rows) // (minority_count + 1)


def _add_new_classes(schema: Schema, labels: list[Any]) -> Schema:
    """Return `schema` with the classes in `labels` that it lacks, other than markers of a missing label."""
    unseen = [
        label for label in dict.fromkeys(labels) if not is_missing(label) and label not in schema.class_codes
    ]
    missing_markers, ambiguous_label = find_missing_labels([*schema.classes, *unseen])
    if ambiguous_label is not None and ambiguous_label in unseen:
        warnings.warn(
            f"The label {ambiguous_label!r} is taken for a class. If it marks a missing label, pass None "
            "instead; if it is a class, pass y as a categorical Series.",
            stacklevel=2,
        )
    new_classes = [
        str(label) if isinstance(label, str) else label for label in unseen if label not in missing_markers
    ]
    if not new_classes:
        return schema
    classes = (*schema.classes, *new_classes)
    _validate_classes(classes, labels)
    return replace(schema, classes=classes)


def _validate_classes(classes: tuple[Any, ...], labels: list[Any]) -> None:
    if len(classes) > MAX_CLASSES:
        raise ContinuousLabelError(
            f"The target y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "If it is a quantity, pass task='regression'."
        )
    for label in classes:
        if isinstance(label, float) and not label.is_integer():
            row, location = _locate_label(label, labels)
            problem = "infinite" if math.isinf(label) else "continuous"
            raise ContinuousLabelError(
                f"Unknown label type: the target y holds {label!r}{location}, which is {problem}; "
                "a class is a whole number or text. If y is a quantity, pass task='regression'.",
                row,
            )
        if not isinstance(label, str | Real):
            row, _ = _locate_label(label, labels)
            raise InvalidLabelError(
                f"Unknown label type: a class is a whole number or text; y holds {label!r}.", row
            )
        if isinstance(label, str) != isinstance(classes[0], str):
            row, location = _locate_label(label, labels)
            raise InvalidLabelError(
                f"The classes of y must be all text or all numbers; got {classes[0]!r} and "
                f"{label!r}{location}.",
                row,
            )


def _locate_label(label: Any, labels: list[Any]) -> tuple[int | None, str]:
    """Return the index of `label` in `labels`, and that as a phrase for an error message."""
    for row, candidate in enumerate(labels):
        if candidate is label:
            return row, f" in row {row}"
    return None, ""
