"""Regression: the output is one number."""

from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..data.values import convert_to_number
from ..errors import InvalidLabelError
from .base import EncodedLabels, Task

MAX_MAGNITUDE = 1e100
"""Of a label and of a loss. Sums of squares of larger values could overflow."""


class Regression(Task):
    """Labels are encoded as floats."""

    name = "regression"
    default_metric = "MAE"
    value_dtype = float
    supports_intervals = True

    def encode_labels(self, labels: list[Any], schema: Schema) -> EncodedLabels:
        values = _convert_to_floats(labels, schema.decimal)
        y = np.array(values, float)
        if sum(map(abs, values)) <= MAX_MAGNITUDE:  # It is NaN if a label is missing.
            return EncodedLabels(schema, y, None)
        valid_mask = np.abs(y) <= MAX_MAGNITUDE
        too_large_mask = ~valid_mask & ~np.isnan(y)
        if too_large_mask.any():
            row = int(too_large_mask.argmax())
            problem = (
                "infinite" if np.isinf(y[row]) else f"{y[row]:g}, beyond the limit of {MAX_MAGNITUDE:g},"
            )
            raise InvalidLabelError(f"The target y is {problem} in row {row}. A missing label is NaN.", row)
        return EncodedLabels(schema, y, None if valid_mask.all() else valid_mask)

    def count_outputs(self, schema: Schema) -> int:
        return 1

    def to_outputs(self, y: np.ndarray, schema: Schema) -> np.ndarray:
        return y[:, None]

    def to_prediction(self, outputs: np.ndarray) -> Prediction:
        return Prediction(outputs[:, 0])

    def compute_losses(self, rows: Batch, prediction: Prediction) -> np.ndarray:
        return np.fmin(np.abs(rows.y - prediction.values), MAX_MAGNITUDE)

    def count_rows_for_cases(self, case_count: int, rows: Batch) -> int:
        return case_count


def _convert_to_floats(labels: list[Any], decimal_mark: str | None) -> list[float]:
    converted: list[float] = []
    try:
        converted.extend(
            label if type(label) is float else convert_to_number("y", decimal_mark, label) for label in labels
        )
    except (TypeError, ValueError, OverflowError) as error:
        row = len(converted)
        raise InvalidLabelError(
            f"The target y of a regression must be numbers, but row {row} has {labels[row]!r}: {error}.", row
        ) from None
    return converted
