"""Labelled rows together with everything that was predicted for them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction, concatenate_predictions
from ..data.revision import convert_batch
from ..data.window import concatenate_batches
from ..storage.persistent import Persistent


@dataclass(eq=False)
class LabelledRows(Persistent, tag="labelled_rows"):
    """Rows in the order in which their labels arrived.

    Attributes
    ----------
    rows : Batch
        The inputs and the labels.
    row_numbers : ndarray
        Each row's number among the model's labelled rows.
    prediction : Prediction
        What was served. `values` are floats, and NaN for a row that came before the first fit.
        `labelled_row_count` is always set. A row that was served without probabilities has zeros.
    baselines : dict of Prediction
        By baseline name, what that baseline predicted from the labels that had arrived.
    entities : ndarray or None
        Each row's tuple of entity key values.
    """

    rows: Batch
    row_numbers: np.ndarray
    prediction: Prediction
    baselines: dict[str, Prediction] = field(default_factory=dict)
    entities: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, indices: Any) -> "LabelledRows":
        return LabelledRows(
            self.rows[indices],
            self.row_numbers[indices],
            self.prediction[indices],
            {name: prediction[indices] for name, prediction in self.baselines.items()},
            None if self.entities is None else self.entities[indices],
        )

    def select_scored(self) -> "LabelledRows":
        """Return the rows for which the model made a prediction."""
        unscored_mask = np.isnan(self.prediction.values)
        return self[~unscored_mask] if unscored_mask.any() else self

    def drop_inputs(self) -> "LabelledRows":
        """Return these rows without their input columns, to save memory."""
        no_columns = np.empty((len(self), 0))
        return replace(self, rows=Batch(self.rows.schema, no_columns, no_columns, self.rows.y))


def join_batches(batches: list[tuple[Batch, Prediction | None]], first_row: int) -> LabelledRows:
    """Join consecutive `batches`, as `Callback.on_batch` received them, starting at row `first_row`."""
    rows = concatenate_revised_batches([batch for batch, _ in batches])
    row_counts = [len(batch) for batch, _ in batches]
    predictions = [prediction or Prediction(np.full(len(batch), np.nan)) for batch, prediction in batches]
    joined = _concatenate_with_probabilities(predictions)

    # A model that has diverged to NaN must be scored, unlike a model that did not exist yet.
    was_predicted = np.repeat([prediction is not None for _, prediction in batches], row_counts)
    joined.values = np.where(was_predicted & np.isnan(joined.values), np.inf, joined.values)

    batch_starts = np.repeat(first_row + np.cumsum([0, *row_counts[:-1]]), row_counts)
    if joined.labelled_row_count is None:
        joined.labelled_row_count = batch_starts
    else:
        served_counts = joined.labelled_row_count
        is_valid = (served_counts >= 0) & (served_counts <= batch_starts)
        joined.labelled_row_count = np.where(is_valid, served_counts, batch_starts).astype(np.int64)
    return LabelledRows(rows, first_row + np.arange(len(rows)), joined)


def concatenate_labelled_rows(parts: list[LabelledRows]) -> LabelledRows:
    """Join the rows and the served predictions of `parts`. Baselines and entities are left out."""
    return LabelledRows(
        concatenate_revised_batches([part.rows for part in parts]),
        np.concatenate([part.row_numbers for part in parts]),
        _concatenate_with_probabilities([part.prediction for part in parts]),
    )


def concatenate_revised_batches(batches: list[Batch]) -> Batch:
    """Join `batches` under the last one's schema, which may have revised the type of a column."""
    schema = batches[-1].schema
    return concatenate_batches(
        [batch if batch.schema.kinds == schema.kinds else convert_batch(batch, schema) for batch in batches]
    )


def _concatenate_with_probabilities(predictions: list[Prediction]) -> Prediction:
    """Join `predictions`. If only some have probabilities, the others get zeros."""
    if any(prediction.probabilities is not None for prediction in predictions):
        predictions = [_fill_probabilities(prediction) for prediction in predictions]
    return concatenate_predictions(predictions)


def _fill_probabilities(prediction: Prediction) -> Prediction:
    if prediction.probabilities is not None:
        return prediction
    return replace(prediction, probabilities=np.empty((len(prediction.values), 0)))
