"""Attaches the user's labels to rows, and infers the task from the first ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.batch import Batch
from ..data.schema import Schema, TaskName
from ..data.targets import validate_weights
from ..data.values import is_missing
from ..errors import InvalidLabelError
from ..storage.persistent import Persistent
from ..tasks import TASKS, get_task
from ..tasks.inference import infer_task, make_ambiguous_task_error

MIN_EXPECTED_TWOS = 10
"""Labels 0 and 1 are surely classes once a count with as many ones would have shown this many twos."""


class LabelEncoder(Persistent, tag="label_encoder"):
    """Encodes labels for one stream.

    Parameters
    ----------
    stated_task : str, optional
        The task that the settings give. None infers it from the labels.
    """

    def __init__(self, stated_task: TaskName | None) -> None:
        self.stated_task = stated_task
        self._binary_counts: list[int] | None = None
        """The numbers of zeros and ones, if numeric labels were only inferred to be classes."""

    @property
    def needs_labels(self) -> bool:
        """Whether only labelled rows are learned."""
        return self.stated_task is None or TASKS[self.stated_task].needs_labels

    def attach_labels(
        self, rows: Batch, labels: list[Any], weights: Any
    ) -> tuple[Batch | None, np.ndarray | None]:
        """Return the rows that have a label (None if none has), and their mask (None if all have)."""
        schema = rows.schema
        if schema.task is None:
            if self.needs_labels and all(map(is_missing, labels)):
                return None, None
            schema = replace(schema, task=self.stated_task or infer_task(labels))
        new_schema, y, labelled_mask = get_task(schema).encode_labels(labels, schema)
        if weights is not None:
            weights = validate_weights(weights, len(y))
        if self._binary_counts and new_schema is not schema:
            self._check_not_counts(new_schema)
        labelled = Batch(new_schema, rows.numbers, rows.texts, y, weights, rows.features)
        if labelled_mask is None:
            return labelled, None
        return (labelled[labelled_mask] if labelled_mask.any() else None), labelled_mask

    def encode_labels(self, labels: list[Any], schema: Schema) -> tuple[np.ndarray, Schema]:
        """Return `labels` as floats, with NaN for a missing one, and the schema that has their classes."""
        no_inputs = np.empty((len(labels), 0))
        labelled, labelled_mask = self.attach_labels(
            Batch(schema, no_inputs, no_inputs, no_inputs), labels, None
        )
        y = np.full(len(labels), np.nan)
        if labelled is None:
            return y, schema
        y[slice(None) if labelled_mask is None else labelled_mask] = labelled.y
        return y, labelled.schema

    def add_default_label(self, default_label: Any, schema: Schema) -> Schema:
        """Return `schema` with `default_label` among its classes, or raise if it does not suit the labels."""
        if isinstance(default_label, str) and default_label not in schema.classes:
            for known_class in schema.classes:
                if isinstance(known_class, str) and known_class.casefold() == default_label.casefold():
                    raise ValueError(
                        f"default_label={default_label!r} differs from the class {known_class!r} only in "
                        "letter case. Spell it as the labels do."
                    )
        try:
            return self.encode_labels([default_label], schema)[1]
        except InvalidLabelError as error:
            raise ValueError(f"default_label={default_label!r} does not suit the labels. {error}") from None

    def start_counting(self, schema: Schema) -> None:
        """Take the schema of the first labelled rows."""
        if not self.stated_task and schema.classes and type(schema.classes[0]) in (int, float):
            self._binary_counts = [0, 0]

    def count_labels(self, rows: Batch) -> None:
        """Take rows that are being learned."""
        if self._binary_counts:
            one_count = rows.y.tolist().count(rows.schema.class_codes.get(1))
            self._binary_counts[0] += len(rows.y) - one_count
            self._binary_counts[1] += one_count

    def _check_not_counts(self, schema: Schema) -> None:
        """Raise if a new class shows that the zeros and ones so far may have been the start of a count."""
        if not self._binary_counts or set(schema.classes) <= {0, 1}:
            return
        zero_count, one_count = self._binary_counts
        expected_twos = one_count**2 / (2 * zero_count + 2)  # As in a Poisson distribution.
        if expected_twos < MIN_EXPECTED_TWOS:
            raise make_ambiguous_task_error(list(schema.classes))
