"""The base class of the built-in models that work on a numeric feature matrix."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from ...data.batch import Batch
from ...data.schema import Schema
from ...features.names import LEVEL
from ...tasks import get_task
from ...threads import limit_threads
from ..learner import LearnerTags, Params
from .arithmetic import compute_correlations
from .attribution import attribute_by_paths
from .base import BuiltInModel, get_feature_column, spread_contributions
from .input_encoder import InputEncoder
from .target_encoders import TargetEncoder, create_target_encoder

PREDICTION_CHUNK_ROWS = 4000
"""The most rows that are predicted at once, which bounds the size of intermediate arrays."""
MIN_UPDATE_ROWS = 100
"""A batch is not split into incremental updates smaller than this."""


class FeatureModel(BuiltInModel, tag="feature_model"):
    """Encodes rows as a standardised matrix `X`, labels `y` and weights, and leaves the rest to a subclass.

    The parameter "view" selects the features. With "dated" False, columns that reveal the date are left
    out. "target" selects the transform of a numeric target.
    """

    input_limit: ClassVar[float] = 1e30
    """Standardised inputs are clipped to this magnitude."""
    missing_input: ClassVar[float] = 0.0
    """The standardised value of a missing input."""
    max_update_count: ClassVar[int] = 4
    """A large batch is split into at most this many incremental updates."""
    max_input_columns: ClassVar[float] = math.inf
    """Of more columns, only this many with the highest correlation with the target are used."""

    input_encoder: InputEncoder
    target_encoder: TargetEncoder

    def get_tags(self) -> LearnerTags:
        return replace(super().get_tags(), supports_long_horizon=self.params["view"] != "recent")

    def get_search_space(self, schema: Schema) -> Params:
        if "target" not in self.defaults or not get_task(schema).supports_intervals:
            return {}
        has_series = LEVEL in schema.feature_indices
        return {"target": ["log", "auto", "raw"] if has_series else ["log", "auto"]}

    @limit_threads()
    def fit(self, rows: Batch) -> None:
        weighted_rows = rows.drop_zero_weights() or replace(rows, weights=None)
        rows = self._sample_rows(weighted_rows[-self.max_fit_rows :])
        self.input_encoder = self._create_input_encoder(rows)
        self.target_encoder = create_target_encoder(rows, self.params.get("target", "affine"), self.loss)
        y, weights = self.target_encoder.encode_labels(rows)
        y = self.target_encoder.clip_outliers(y, rows)
        X = self._encode_inputs(rows)
        if X.shape[1] > self.max_input_columns:
            correlations = compute_correlations(
                X, self.target_encoder.to_outputs(y, self.target_encoder.output_count)
            )
            columns = np.sort(np.argsort(-correlations, kind="stable")[: int(self.max_input_columns)])
            self.input_encoder.keep_columns(columns, rows)
            X = X.take(columns, axis=1)
        self._fit_matrix(X, y, weights)

    def partial_fit(self, rows: Batch, transformers: bool) -> None:
        rows = rows.drop_zero_weights()
        if len(rows.y) > self.params["window"]:
            rows = rows[-self.params["window"] :]
        if not len(rows.y):
            return
        self.target_encoder.add_new_classes(rows.schema)
        update_rows = max(MIN_UPDATE_ROWS, math.ceil(len(rows.y) / self.max_update_count))
        for part in _split_rows(rows, update_rows):
            y, weights = self.target_encoder.encode_labels(part)
            self._update_matrix(self._encode_inputs(part), y, weights)

    def predict_outputs(self, rows: Batch) -> np.ndarray:
        if len(rows.numbers) > PREDICTION_CHUNK_ROWS:
            parts = _split_rows(rows, PREDICTION_CHUNK_ROWS)
            return np.concatenate([self.predict_outputs(part) for part in parts])
        return self.target_encoder.decode_outputs(self._predict_matrix(self._encode_inputs(rows)), rows)

    def compute_contributions(self, rows: Batch, output_indices: np.ndarray, variant: int) -> np.ndarray:
        X = self._encode_inputs(rows)
        # The standardised row of zeros has each column's median, and is the reference.
        X_with_reference = np.vstack([X, np.zeros_like(X[:1])])
        outputs = self._predict_matrix(X_with_reference)[:, :, variant]
        is_known_output = output_indices < outputs.shape[1]
        contributions = self._attribute_matrix(X, np.where(is_known_output, output_indices, 0), variant)
        contributions[~is_known_output] = 0.0
        contributions *= self.target_encoder.compute_slopes(rows, outputs[:-1], outputs[-1])[:, None]
        columns = self.input_encoder.get_source_columns(rows)
        level_terms = self.target_encoder.compute_level_terms(rows, outputs[-1])
        if level_terms is not None:
            contributions = np.column_stack([contributions, level_terms])
            columns = np.append(columns, get_feature_column(rows, LEVEL))
        return spread_contributions(contributions, columns)

    @abstractmethod
    def _fit_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        """Fit from scratch on encoded rows."""

    @abstractmethod
    def _predict_matrix(self, X: np.ndarray) -> np.ndarray:
        """Return encoded outputs of shape (rows, outputs, variants)."""

    def _update_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        """Learn incrementally from encoded rows, which may contain new classes."""

    def _attribute_matrix(self, X: np.ndarray, output_indices: np.ndarray, variant: int) -> np.ndarray:
        """Return the contribution of each entry of `X` to the row's encoded output, relative to zeros."""
        pairs = zip(X, output_indices, strict=True)
        return np.array([self._attribute_row(row, output_index, variant) for row, output_index in pairs])

    def _attribute_row(self, row: np.ndarray, output_index: int, variant: int) -> np.ndarray:
        columns = np.flatnonzero(row)

        def compute_outputs(masks: np.ndarray) -> np.ndarray:
            mixtures = np.zeros((len(masks), len(row)), np.float32)
            mixtures[:, columns] = np.where(masks, row[columns], 0.0)
            return self._predict_matrix(mixtures)[:, output_index, variant]

        contributions = np.zeros(len(row))
        contributions[columns] = attribute_by_paths(compute_outputs, len(columns))
        return contributions

    def _sample_rows(self, rows: Batch) -> Batch:
        """Return those of `rows` that a fit uses."""
        return rows

    def _create_input_encoder(self, rows: Batch) -> InputEncoder:
        return InputEncoder(rows, self.params["view"], self.params.get("dated", True))

    def _encode_inputs(self, rows: Batch) -> np.ndarray:
        return self.input_encoder.encode_inputs(rows, self.input_limit, self.missing_input)


def _split_rows(rows: Batch, part_rows: int) -> list[Batch]:
    if len(rows.numbers) <= part_rows:
        return [rows]
    return [rows[start : start + part_rows] for start in range(0, len(rows), part_rows)]
