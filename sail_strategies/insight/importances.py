"""Measures how much a model's predictions depend on each input column."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ..data.batch import Batch
from ..data.schema import Schema
from ..data.window import Window, concatenate_batches
from ..models.model import Model
from ..tasks import get_task
from .holdout import predict_probabilities

MAX_SOURCE_ROWS = 20_000
"""Rows are sampled from this many of the latest ones."""
MAX_CELLS_PER_CALL = 2_000_000
MAX_UNSCREENED_COLUMNS = 100
"""Each column costs predictions on all columns. So a wider table is screened on a smaller sample first."""
REFINED_COLUMNS = 50
"""The columns with the largest effects in the screening, which are measured again on the whole sample."""
MIN_SCREENING_ROWS = 16
"""With fewer rows, the screening often misses a column that a tree splits on only once."""
MAX_DIFFERENCE = 1e100
"""Differences between predictions are clipped at this, so that their squares are finite."""
RANKING_SAMPLE_SIZE = 100
MAX_RANKED_COLUMNS = 50
"""Each ranked column costs a prediction on all columns, so a wide table has only its most shifted ranked."""
BASE_IMPORTANCE = 0.01
"""Added to each importance, so that unimportant columns are ranked by their shift."""
MAX_RANKED_SHIFT = 20


def compute_importances(
    model: Model, window: Window, names: Sequence[Hashable], sample_size: int
) -> dict[Hashable, float]:
    """Return each column's share of the squared change in the predictions when it takes another row's value.

    This is Sobol's total effect, on `sample_size` rows of `window`. Features that are derived from a column
    are replaced with it. No labels are compared, so overfitting does not bias the result. Beyond
    `MAX_UNSCREENED_COLUMNS` names, the less important columns are measured on fewer rows.
    """
    rows = window.last(MAX_SOURCE_ROWS)
    if get_task(rows.schema).supports_probabilities:
        weights = 1 / np.bincount(rows.y)[rows.y]  # Each class is sampled equally often, even a rare one.
    else:
        weights = np.ones(len(rows))
    generator = np.random.default_rng(0)
    sample = rows[generator.choice(len(rows), sample_size, p=weights / weights.sum())]
    donors = rows[generator.choice(len(rows), sample_size)]

    effects: dict[Hashable, float] = {}
    refined_names = names
    if len(names) > MAX_UNSCREENED_COLUMNS:
        screening_size = max(sample_size * REFINED_COLUMNS // len(names), MIN_SCREENING_ROWS)
        effects = _compute_effects(model, sample[:screening_size], donors[:screening_size], names)
        refined_names = sorted(names, key=effects.__getitem__, reverse=True)[:REFINED_COLUMNS]
    effects |= _compute_effects(model, sample, donors, refined_names)

    total_effect = sum(effects.values())
    ranked_names = sorted(names, key=effects.__getitem__, reverse=True)
    return {name: effects[name] / total_effect if total_effect else 1 / len(names) for name in ranked_names}


def sort_by_importance(model: Model, window: Window, shifts: dict[Hashable, float]) -> list[Hashable]:
    """Return the columns of `shifts`, ranked by their importance to `model` and then by their shift."""
    learned_names = set(window.schema.names)
    names = [name for name in shifts if name in learned_names]
    names.sort(key=lambda name: -shifts[name])
    importances = compute_importances(model, window, names[:MAX_RANKED_COLUMNS], RANKING_SAMPLE_SIZE)

    def compute_priority(name: Hashable) -> float:
        return (importances.get(name, 0.0) + BASE_IMPORTANCE) * np.log1p(min(shifts[name], MAX_RANKED_SHIFT))

    return sorted(shifts, key=compute_priority, reverse=True)


def _compute_effects(
    model: Model, sample: Batch, donors: Batch, names: Sequence[Hashable]
) -> dict[Hashable, float]:
    """Return the mean squared change in the predictions when each of `names` takes the values of `donors`."""
    schema = sample.schema
    task = get_task(schema)
    predict_outputs = predict_probabilities if task.supports_probabilities else _predict_values
    derived_indices = _index_features_by_source(schema)
    cells_per_row = sample.shape[1] + len(schema.features) + task.count_outputs(schema) - 1
    names_per_call = max(MAX_CELLS_PER_CALL // (len(sample) * cells_per_row), 1)
    effects = []
    for start in range(0, len(names), names_per_call):
        variants = [
            _replace_column(sample, donors, name, derived_indices[name])
            for name in names[start : start + names_per_call]
        ]
        outputs = predict_outputs(model, concatenate_batches([sample, *variants]))
        outputs = outputs.reshape(1 + len(variants), -1)
        differences = np.minimum(np.abs(outputs[1:] - outputs[0]), MAX_DIFFERENCE)
        effects += (np.nansum(differences**2, axis=1) / len(sample)).tolist()
    return dict(zip(names, effects, strict=True))


def _index_features_by_source(schema: Schema) -> defaultdict[Hashable, list[int]]:
    """Return for each input column the indices of the features that are derived from it."""
    indices = defaultdict(list)
    for feature in schema.features:
        for name in feature.sources:
            indices[name].append(feature.index)
    return indices


def _predict_values(model: Model, rows: Batch) -> np.ndarray:
    """Return the predicted values, or how unusual the rows are if the task needs no labels."""
    prediction = model.predict(rows)
    return prediction.values if prediction.scores is None else prediction.scores[:, 0]


def _replace_column(rows: Batch, donors: Batch, name: Hashable, feature_indices: list[int]) -> Batch:
    """Return a copy of `rows` with the column `name`, and the features at `feature_indices`, of `donors`."""
    result = Batch(rows.schema, rows.numbers.copy(), rows.texts.copy(), rows.y)
    result.column(name)[:] = donors.column(name)
    if rows.features is not None and donors.features is not None:
        stored_indices = [index for index in feature_indices if index < rows.features.shape[1]]
        result.features = rows.features.copy()
        result.features[:, stored_indices] = donors.features[:, stored_indices]
    return result
