"""Read the target column: infer the task, and convert the labels for that task."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.schema import TaskName
from ..data.values import BOOLEAN_VALUES, MISSING_MARKERS, Declared, Kind, find_missing_labels
from ..data.values.ambiguity import AmbiguousValueError
from ..data.values.missing import find_sentinel
from ..data.values.numbers import MAX_EXACT_INTEGER, is_number
from ..tasks.inference import infer_task
from .blocks import Block, factorize_cells
from .errors import BadRowsError, InputError
from .options import FileOptions

MIN_BINARY_LABELS = 100
"""Fewer zeros and ones may be the start of a count."""
MAX_LISTED_LABELS = 6
NUMERIC_CLASS_PATTERN = re.compile(r"0\d+|\d{16,}|(?![-+]?[.,\d]+(e[-+]?\d+)?$).*\d.*")
"""A class such as 007 or 10%, whose spelling would be lost in a number."""


def format_task_advice(target: str, target_count: int) -> str:
    """Return the sentence that says how to state the task of `target`, which is one of `target_count`."""
    if target_count == 1:
        return "Pass --task classification or --task regression."
    return f"In --target, write {target}:classification or {target}:regression."


def infer_label_kind(cells: pa.Array, task: TaskName | None) -> Kind:
    """Return "text" if the labels must keep their spelling, or "empty" to infer the kind as for an input."""
    if task == "regression":
        return "number"
    texts = factorize_cells(cells)[0]
    if any(
        text.lower() in BOOLEAN_VALUES or (task and NUMERIC_CLASS_PATTERN.fullmatch(text)) for text in texts
    ):
        return "text"
    return "empty"


def infer_file_task(labels: np.ndarray, name: str, is_complete: bool, task_advice: str) -> TaskName:
    """Infer the task from the `labels` of the target `name`. `is_complete` says that the file has no more."""
    labels = labels[~pd.isna(labels)]
    values = pd.unique(labels).tolist()
    if not values:
        raise AmbiguousValueError(f"the target column {name!r} has no values.")
    if labels.dtype == object:
        words = [value for value in values if not is_number(value)]
        if len(words) > len(values) / 2:
            return "classification"
        example = f" ({words[0]!r}; if that marks a missing label, pass it to --missing)" if words else ""
        raise InputError(f"the target {name!r} holds numbers as text{example}. {task_advice}", column=name)
    with suppress(ValueError):  # The message below names the option instead.
        task = infer_task(values)
        if task == "regression" or is_complete or len(labels) >= MIN_BINARY_LABELS:
            return task
    listed = [f"{value:g}" for value in sorted(values)[:MAX_LISTED_LABELS]]
    if len(values) > MAX_LISTED_LABELS:
        listed.append("...")
    message = f"the target {name!r} holds whole numbers ({', '.join(listed)}): classes or quantities?"
    raise AmbiguousValueError(message, task_advice)


class LabelReader:
    """Validates and converts the labels of each block.

    Parameters
    ----------
    name : str
        The target column.
    is_categorical : bool
        Whether every string is a class, even "NA".
    options : FileOptions
        The user's options.
    notes : list of str
        Receives a note for each label that is read as missing.
    task_advice : str
        What `format_task_advice` returns for this target.
    """

    def __init__(
        self, name: str, is_categorical: bool, options: FileOptions, notes: list[str], task_advice: str
    ) -> None:
        self._task_advice = task_advice
        self._name = name
        self._is_categorical = is_categorical
        self._options = options
        self._notes = notes
        self._seen_labels: set[str] = set()

    def read_labels(self, values: np.ndarray, block: Block, task: TaskName | None) -> np.ndarray:
        """Convert the target's `values` in `block`. Whole numbers become integers, except in regression."""
        if values.dtype.kind == "M":
            raise InputError("the target holds dates. Pass --task classification if they are classes.")
        if values.dtype == object:
            return self._read_text_labels(values)
        if np.isinf(values).any():
            raise self._make_error(
                np.isinf(values), values, block, "which cannot be learned. Leave the cell empty."
            )
        if task != "classification" and not self._options.missing:
            self._check_sentinel(values, block)
        if task == "regression":
            return values

        is_missing = np.isnan(values)
        is_inexact = ((values % 1 != 0) | (np.abs(values) > MAX_EXACT_INTEGER)) & ~is_missing
        if task == "classification":
            self._check_numeric_classes(values, is_inexact, block)
        if is_inexact.any():
            return values
        integers = np.where(is_missing, 0, values).astype(np.int64)
        return _replace_by_none(integers, is_missing) if is_missing.any() else integers

    def _check_sentinel(self, values: np.ndarray, block: Block) -> None:
        sentinel = find_sentinel(values)
        if sentinel is not None and sentinel < 0:
            reason = (
                f"far from its other values. If it marks a missing value, pass --missing {sentinel:g}; "
                "if it is real, pass --missing NaN."
            )
            raise _as_fatal_error(self._make_error(np.isclose(values, sentinel), values, block, reason))

    def _check_numeric_classes(self, values: np.ndarray, is_inexact: np.ndarray, block: Block) -> None:
        if self._options.task is None:
            is_third_value = ~(np.isin(values, (-1, 0, 1)) | np.isnan(values))
            if is_third_value.any():
                reason = f"after two values that were read as classes. {self._task_advice}"
                raise _as_fatal_error(self._make_error(is_third_value, values, block, reason))
        elif is_inexact.any():
            reason = "which is not a class. Pass --task regression, or the target to --text."
            raise self._make_error(is_inexact, values, block, reason)

    def _read_text_labels(self, values: np.ndarray) -> np.ndarray:
        if self._is_categorical:
            labels = [
                Declared(label) if label and label.lower() in MISSING_MARKERS else label for label in values
            ]
            return np.array(labels, object)
        new_labels = set(values.tolist()) - self._seen_labels - {None}
        self._seen_labels |= new_labels
        markers, ambiguous_label = find_missing_labels(self._seen_labels)
        if ambiguous_label:
            raise InputError(
                f"the target {self._name!r} holds {ambiguous_label!r}, which may be a class or a missing "
                f"label. Pass --text {self._name!r} if it is a class, or else --missing {ambiguous_label}.",
                column=self._name,
            )
        self._notes.extend(
            f"The label {label!r} is read as missing. If it is a class, pass --text {self._name!r}."
            for label in sorted(markers & new_labels)
        )
        return _replace_by_none(values, pd.Series(values).isin(markers).to_numpy()) if markers else values

    def _make_error(self, mask: np.ndarray, values: np.ndarray, block: Block, reason: str) -> BadRowsError:
        causes = {row: f": the target is {values[row]:g}, {reason}" for row in np.flatnonzero(mask).tolist()}
        return block.make_error(causes, self._name)


def _as_fatal_error(error: BadRowsError) -> InputError:
    """The rows need an option, so they must not be skipped as bad lines."""
    return InputError(str(error), error.line, error.column)


def _replace_by_none(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    objects = values.astype(object)
    objects[mask] = None
    return objects
