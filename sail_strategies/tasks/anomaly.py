"""Anomaly detection: each row gets a score, and 1 as its value if it raises an alert."""

from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.values import is_missing
from ..errors import InvalidLabelError
from .base import EncodedLabels, UnsupervisedTask

LABEL_VALUES = {0: 0.0, 1: 1.0, "0": 0.0, "1": 1.0, "false": 0.0, "true": 1.0}


class AnomalyDetection(UnsupervisedTask):
    """The optional labels are 1 for an anomaly and 0 for a normal row."""

    name = "anomaly"
    default_metric = ("AnomalyAveragePrecision", "AlertRate")
    supports_anomaly_scores = True

    def encode_labels(self, labels: list[Any], schema: Schema) -> EncodedLabels:
        y = np.full(len(labels), np.nan)
        for row, label in enumerate(labels):
            if label is None or is_missing(label):
                continue
            try:
                y[row] = LABEL_VALUES[label.lower() if isinstance(label, str) else label]
            except (KeyError, TypeError):
                raise InvalidLabelError(
                    "With task='anomaly', a label is 1 or True for an anomaly, 0 or False for a normal row, "
                    f"or None; y holds {label!r} in row {row}.",
                    row,
                ) from None
        return EncodedLabels(schema, y, None)
