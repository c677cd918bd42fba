"""Scores the predictions of several targets as scikit-learn scores those of one."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from ...data.target_columns import read_target_columns
from ...data.targets import as_column
from ...data.values import is_missing
from ...tasks import get_task
from .merging import compute_defined_mean
from .predictor import MultiTargetResult


def compute_mean_score(result: MultiTargetResult, y: Any, sample_weight: Any) -> float:
    """Return the mean of each target's accuracy or R², on the rows that have its label in `y`."""
    scores = []
    for name, column in read_target_columns(y, list(result.by_target)).items():
        own_result = result.by_target[name]
        if own_result.schema is None or own_result.prediction is None:
            continue
        predicted = own_result.decode_values()
        labels = as_column(column, len(predicted), f"y[{name!r}]")
        indices = [index for index, label in enumerate(labels) if not is_missing(label)]
        if indices:
            score_function = (
                accuracy_score if get_task(own_result.schema).supports_probabilities else r2_score
            )
            weights = None if sample_weight is None else np.asarray(sample_weight)[indices]
            actual = [labels[index] for index in indices]
            scores.append(float(score_function(actual, predicted[indices], sample_weight=weights)))
    return compute_defined_mean(scores)
