"""The contributions of input columns and features to each prediction."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...data.batch import NO_LABELS, Batch, Prediction, pad_columns
from ...tasks import get_task
from ..learner import Learner
from ..portfolio.attribution import attribute_by_paths
from ..portfolio.base import BuiltInModel
from .combiner import Combiner
from .member_pool import MemberPool


class Contributions(NamedTuple):
    """The contributions to the predicted value, or to the probability of the predicted class.

    Each is measured against a typical row. With `base_values`, a row's contributions sum to its prediction.
    """

    names: list[Hashable]
    """The numeric input columns, the features, and the other input columns."""
    values: np.ndarray
    """Each row's value for each name, as objects. Times are in seconds since 1970."""
    contributions: np.ndarray
    """An array of shape (rows, names)."""
    base_values: np.ndarray
    """The prediction for a typical row, plus the effects of calibration and residual corrections."""


def explain_ensemble(
    pool: MemberPool, combiner: Combiner, rows: Batch, prediction: Prediction, background: Batch
) -> Contributions:
    """Return the weighted sum of the members' contributions to the ensemble's `prediction` for `rows`.

    A user's pipeline is compared with the typical row of `background`.
    """
    output_indices = _select_outputs(rows, prediction)
    contributions = _create_contributions(rows)
    if not combiner.serving_weights:
        return _label_contributions(rows, prediction, contributions, {})
    member_weights, column_terms = combiner.decompose_prediction(rows, prediction, pool)
    for (slot, variant), row_weights in member_weights.items():
        learner = pool[slot].learner
        own_variant = min(variant, learner.get_tags().output_variant_count - 1)
        part = _attribute_learner(learner, rows, output_indices, own_variant, background)
        contributions[:, : part.shape[1]] += row_weights[:, None] * part
    return _label_contributions(rows, prediction, contributions, column_terms)


def explain_learner(
    learner: Learner, rows: Batch, prediction: Prediction, background: Batch
) -> Contributions:
    """Return the contributions to one `learner`'s `prediction`, as `explain_ensemble` does."""
    contributions = _create_contributions(rows)
    part = _attribute_learner(learner, rows, _select_outputs(rows, prediction), 0, background)
    contributions[:, : part.shape[1]] = part
    return _label_contributions(rows, prediction, contributions, {})


def _select_outputs(rows: Batch, prediction: Prediction) -> np.ndarray:
    """Return the index of the output to explain in each row."""
    if get_task(rows.schema).supports_probabilities:
        return prediction.values.astype(int)
    return np.zeros(len(rows), int)


def _count_features(rows: Batch) -> int:
    return max((feature.index + 1 for feature in rows.schema.features), default=0)


def _create_contributions(rows: Batch) -> np.ndarray:
    """Return a table of zeros with columns for the numbers, the features and the texts of `rows`."""
    return np.zeros((len(rows), rows.numbers.shape[1] + _count_features(rows) + rows.texts.shape[1]))


def _attribute_learner(
    learner: Learner, rows: Batch, output_indices: np.ndarray, variant: int, background: Batch
) -> np.ndarray:
    if isinstance(learner, BuiltInModel):
        return learner.compute_contributions(rows, output_indices, variant)
    number_count = rows.numbers.shape[1]
    text_count = rows.texts.shape[1]
    typical_numbers = np.array([_find_median(column) for column in background.numbers.T])
    typical_texts = np.array([Counter(column).most_common(1)[0][0] for column in background.texts.T], object)
    contributions = _create_contributions(rows)
    for row, output_index in enumerate(output_indices):

        def compute_outputs(
            masks: np.ndarray, row: int = row, output_index: int = output_index
        ) -> np.ndarray:
            mixtures = replace(
                rows[np.full(len(masks), row)],
                numbers=np.where(masks[:, :number_count], rows.numbers[row], typical_numbers),
                texts=np.where(masks[:, number_count:], rows.texts[row], typical_texts),
                y=NO_LABELS,
            )
            outputs = pad_columns(learner.predict_outputs(mixtures), output_index + 1)
            return outputs[:, output_index, variant]

        by_column = attribute_by_paths(compute_outputs, number_count + text_count)
        contributions[row, :number_count] = by_column[:number_count]
        contributions[row, contributions.shape[1] - text_count :] = by_column[number_count:]
    return contributions


def _find_median(values: np.ndarray) -> float:
    """Return the lower median of the non-missing `values`, which for integer codes is itself a code."""
    present = np.sort(values[~np.isnan(values)])
    return present[(len(present) - 1) // 2] if len(present) else np.nan


def _label_contributions(
    rows: Batch,
    prediction: Prediction,
    contributions: np.ndarray,
    column_terms: Mapping[Hashable, np.ndarray],
) -> Contributions:
    """Attach names and values, add `column_terms` by name, and drop feature indices that are not in use."""
    schema = rows.schema
    number_count = rows.numbers.shape[1]
    feature_count = _count_features(rows)
    feature_indices = [feature.index for feature in schema.features]
    features = np.empty((len(rows), 0)) if rows.features is None else rows.features
    features = pad_columns(features, feature_count, np.nan)[:, feature_indices]
    names: list[Hashable] = [schema.names[column] for column in schema.number_columns]
    names += [feature.name for feature in schema.features]
    names += [schema.names[column] for column in schema.text_columns]
    columns = list(range(number_count))
    columns += [number_count + index for index in feature_indices]
    columns += range(number_count + feature_count, contributions.shape[1])
    values = np.hstack([rows.numbers.astype(object), features.astype(object), rows.texts])
    outputs = prediction.probabilities
    if outputs is None:
        outputs = get_task(schema).to_outputs(prediction.values, schema)
    explained = outputs[np.arange(len(rows)), _select_outputs(rows, prediction)]
    contributions = contributions[:, columns]
    for name, term in column_terms.items():
        contributions[:, names.index(name)] += term
    return Contributions(names, values, contributions, explained - contributions.sum(axis=1))
