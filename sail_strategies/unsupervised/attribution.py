"""Attributes anomaly scores to input columns, by giving those columns typical values."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.window import concatenate_batches
from .base import UnsupervisedLearner
from .residuals import AVERAGE_FEATURE, RESIDUAL_FEATURE, get_feature_index

MIN_RELATIVE_CONTRIBUTION = 0.01
"""A column that contributes less than this share of the row's largest contribution is not a reason."""
MAX_ROUNDS = 3
"""The number of columns that are attributed one after another. Each round scores all columns again."""
MAX_VARIANT_CELLS = 1_000_000
"""The limit on the cells of the modified rows that one call of the detector scores."""


@dataclass(frozen=True)
class ScoreAttribution:
    """Measures how far the scores of `detector` fall when the columns `names` take `typical_row`'s values."""

    detector: UnsupervisedLearner
    typical_row: Batch
    names: list[Hashable]

    def compute_contributions(self, rows: Batch, scores: np.ndarray, recent_rows: Batch) -> np.ndarray:
        """Return the contributions to the `scores` of `rows`, by row and column.

        The typical values may lower no score, as between two operating modes. Such an alert is compared with
        the nearest normal row of `recent_rows` instead.
        """
        alert_score = -np.log10(self.detector.settings.false_alarm_rate)
        contributions = self._measure_falls(rows, scores, alert_score)
        unexplained_indices = np.flatnonzero((scores > alert_score) & ~contributions.any(axis=1))
        if len(unexplained_indices):
            is_normal = self.detector.predict(recent_rows).values == 0
            normal_rows = recent_rows[is_normal] if is_normal.any() else recent_rows
            for index in unexplained_indices:
                shares = _compute_distance_shares(rows[index : index + 1], normal_rows, self.names)
                contributions[index] = scores[index] * shares
        contributions[
            contributions < MIN_RELATIVE_CONTRIBUTION * contributions.max(axis=1, keepdims=True)
        ] = 0
        return contributions

    def _measure_falls(self, rows: Batch, scores: np.ndarray, alert_score: float) -> np.ndarray:
        """Return the fall of the `scores` of `rows`, by row and column.

        The most abnormal column hides the others. So while a row exceeds `alert_score` without that column,
        the column stays typical and the others are measured again.
        """
        contributions = np.zeros((len(rows), len(self.names)))
        replaced_mask = np.zeros(contributions.shape, bool)
        indices = np.arange(len(rows))
        for _ in range(MAX_ROUNDS):
            falls = (scores[:, None] - self._score_variants(rows[indices], replaced_mask[indices])).clip(0)
            contributions[indices] = np.where(replaced_mask[indices], contributions[indices], falls)
            replaced_mask[indices, falls.argmax(axis=1)] = True
            remaining_scores = scores - falls.max(axis=1)
            is_unexplained = (remaining_scores > alert_score) & (remaining_scores < scores)
            indices = indices[is_unexplained]
            scores = remaining_scores[is_unexplained]
            if not len(indices):
                break
        return contributions

    def _score_variants(self, rows: Batch, replaced_mask: np.ndarray) -> np.ndarray:
        """Return the score by row and column, if that column and those of `replaced_mask` are typical."""
        column_count = len(self.names)
        scores = np.empty(len(rows) * column_count)
        chunk_size = max(MAX_VARIANT_CELLS // column_count, 1)
        for start in range(0, len(scores), chunk_size):
            positions = np.arange(start, min(start + chunk_size, len(scores)))
            row_indices, column_indices = np.divmod(positions, column_count)
            mask = replaced_mask[row_indices]
            mask[np.arange(len(positions)), column_indices] = True
            prediction = self.detector.predict(self._copy_with_typical_cells(rows, row_indices, mask))
            assert prediction.scores is not None
            scores[positions] = np.fmax(prediction.scores[:, 0], 0.0)
        return scores.reshape(len(rows), column_count)

    def _copy_with_typical_cells(self, rows: Batch, row_indices: np.ndarray, mask: np.ndarray) -> Batch:
        """Return the rows at `row_indices`, with a typical value and no residual in the cells of `mask`."""
        variants = rows[row_indices]
        typical_row = concatenate_batches([self.typical_row, rows[:0]])
        for name, row_mask in zip(self.names, mask.T, strict=True):
            variants.column(name)[row_mask] = typical_row.column(name)
            if variants.features is not None and name not in rows.schema.text_names:
                slot = rows.schema.column_indices[name]
                for feature in (RESIDUAL_FEATURE, AVERAGE_FEATURE):
                    variants.features[row_mask, get_feature_index(feature, slot)] = np.nan
        return variants


def _compute_distance_shares(row: Batch, normal_rows: Batch, names: list[Hashable]) -> np.ndarray:
    """Return each column's share of the squared, scaled distance from `row` to the nearest normal row."""
    rows = concatenate_batches([normal_rows, row])
    distances = np.empty((len(normal_rows), len(names)))
    for index, name in enumerate(names):
        values = rows.column(name)
        if name in rows.schema.text_names:
            distances[:, index] = values[:-1] != values[-1]
        else:
            variance = pd.Series(values).var() or 1.0
            distances[:, index] = np.nan_to_num((values[:-1] - values[-1]) ** 2 / variance)
    nearest = distances[distances.sum(axis=1).argmin()]
    return nearest / (nearest.sum() or 1.0)


def build_typical_row(rows: Batch, imputes_numbers: bool) -> Batch:
    """Return one row with each column's mode or median. If the detector `imputes_numbers`, those are NaN."""
    numbers = np.full((1, rows.numbers.shape[1]), np.nan)
    if not imputes_numbers:
        numbers[0] = pd.DataFrame(rows.numbers).median()
    texts = np.empty((1, rows.texts.shape[1]), object)
    texts[0] = [Counter(values.tolist()).most_common(1)[0][0] for values in rows.texts.T]
    return Batch(rows.schema, numbers, texts, rows.y[:0])
