"""Stores scored rows, and computes quantiles and estimated scores from them on demand."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.batch import Batch, Prediction, pad_columns
from ..data.window import Window
from ..features.entities import EntityKey
from ..features.names import OVERSHOOT
from ..metrics.scorer import CumulativeScorer
from ..models.model import Model
from ..storage.persistent import Persistent
from ..tasks import get_task
from .estimates import (
    calibrate_probabilities,
    compute_expected_scores,
    make_stratified_levels,
    sample_classes,
)
from .holdout import (
    HOLDOUT_DIVISOR,
    MIN_HOLDOUT_ROWS,
    make_holdout,
    predict_probabilities,
    simulate_long_horizon,
)
from .intervals import ConformalQuantiles, make_infinite_quantiles
from .scored_rows import MAX_STORED_ROWS, ScoredRows

HISTORY_FACTOR = 4
"""A batch with this multiple of all earlier rows changes the model too much for past errors to count."""
MIN_UPDATE_ROWS = 20
UPDATES_PER_DOUBLING = 4
"""The quantiles are updated every `MIN_UPDATE_ROWS` rows, or this often while their rows double."""
HOLDOUT_CHUNK_COUNT = 8
MAX_CHUNK_COUNT = 200
MAX_SHORT_HORIZON_OVERSHOOT = 1.0
MIN_CALIBRATION_ROWS = 3000
MIN_CALIBRATION_BATCHES = 3
MIN_CALIBRATION_MINORITY_ROWS = 300
EPSILON = 1e-9


class ModelContext(NamedTuple):
    """The model in service, its training window, and the entity keys in use."""

    model: Model
    window: Window
    entity_keys: tuple[EntityKey, ...]


class UncertaintyEstimator(Persistent, tag="uncertainty"):
    """Only stores each scored batch until it is queried. It then learns the rows that it has not seen yet."""

    def __init__(self) -> None:
        self._scored_rows = ScoredRows()
        self._row_count = 0
        self._quantiles: ConformalQuantiles | None = None
        self._learned_count = 0
        """How many of the scored rows `_quantiles` has learned."""
        self._long_horizon_quantiles: ConformalQuantiles | None = None
        self._long_horizon_fitted_at = 0
        self._entity_keys: tuple[EntityKey, ...] = ()
        self._layout_id = 0
        """Increases when the entity keys change. It is the first column of `Prediction.interval_state`."""

    def make_snapshot(self) -> "UncertaintyEstimator":
        """Return a copy that can be queried while this one is updated."""
        snapshot = copy.copy(self)
        snapshot._scored_rows = self._scored_rows.make_snapshot()
        snapshot._quantiles = copy.deepcopy(self._quantiles)
        return snapshot

    @property
    def fit_version(self) -> tuple[bool, int]:
        """Changes with each model fit that `prepare_intervals` makes."""
        return self._quantiles is None, self._long_horizon_fitted_at

    @property
    def lower_bound(self) -> float:
        """The least value of a quantile from `predict_quantiles`."""
        return -np.inf if self._quantiles is None else self._quantiles.lower_bound

    def prepare_intervals(self, context: ModelContext, has_long_horizons: bool) -> None:
        """Make in advance the fits that `predict_quantiles` would make."""
        self._update_quantiles(context)
        if has_long_horizons:
            self._update_long_horizon_quantiles(context)

    def record_batch(self, rows: Batch, prediction: Prediction | None) -> None:
        """Store labelled `rows` with their served `prediction`, which is None for a history."""
        is_history = len(rows.y) > max(HISTORY_FACTOR * self._row_count, MIN_HOLDOUT_ROWS)
        self._row_count += len(rows.y)
        if prediction is None or is_history:
            self._scored_rows = ScoredRows()
            self._quantiles = None
            self._long_horizon_fitted_at = 0
            return
        task = get_task(rows.schema)
        details = self._get_served_state(prediction) if task.supports_intervals else prediction.probabilities
        if task.supports_intervals or details is not None:
            self._scored_rows.append((rows.y, prediction.values, details), task.count_outputs(rows.schema))

    def predict_quantiles(
        self, context: ModelContext, rows: Batch, values: np.ndarray, levels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the quantiles at `levels` around the predicted `values`, and the interval state.

        The caller stores that state as `Prediction.interval_state`, so that the labels can calibrate it.
        """
        if not context.window.row_count:  # The user has fitted the model, so no errors are known.
            return make_infinite_quantiles(values, levels), None
        estimator = self._update_quantiles(context)
        state = estimator.compute_state(rows, values)
        quantiles = estimator.compute_quantiles(values, state, levels)

        overshoot = rows.feature(OVERSHOOT)
        is_distant = overshoot > MAX_SHORT_HORIZON_OVERSHOOT
        long_horizon = self._update_long_horizon_quantiles(context) if is_distant.any() else None
        if long_horizon:
            distant_values = values[is_distant]
            distant_state = long_horizon.compute_state(
                replace(rows[is_distant], features=None), distant_values
            )
            distant_levels = levels[is_distant] if levels.ndim > 1 else levels
            distant_quantiles = long_horizon.compute_quantiles(distant_values, distant_state, distant_levels)
            weights = MAX_SHORT_HORIZON_OVERSHOOT / overshoot[is_distant, None]
            quantiles[is_distant] = weights * quantiles[is_distant] + (1 - weights) * distant_quantiles
        return quantiles, np.column_stack([np.full(len(state), self._layout_id), state])

    def estimate_scores(
        self, context: ModelContext, scorer: CumulativeScorer, rows: Batch, prediction: Prediction
    ) -> dict[str, float]:
        """Return the expected metrics of `prediction`, if `rows` follow the concept of the scored rows."""
        if get_task(rows.schema).supports_probabilities:
            probabilities = _complete_probabilities(context.model, rows, prediction.probabilities)
            prediction = Prediction(prediction.values.astype(int), probabilities)
            calibrated = calibrate_probabilities(probabilities, *self._get_calibration_rows(context))
            labels = sample_classes(calibrated)
        else:
            levels = make_stratified_levels(len(rows)).clip(EPSILON)
            labels, _ = self.predict_quantiles(context, rows, prediction.values, levels)
        if not np.isfinite(labels).all():
            return dict.fromkeys(scorer.names, np.nan)
        return compute_expected_scores(scorer, rows, prediction, labels)

    def _get_served_state(self, prediction: Prediction) -> np.ndarray | None:
        """Return the interval state that was served, with NaN where it has an outdated layout."""
        state = prediction.interval_state
        return None if state is None else np.where(state[:, :1] == self._layout_id, state[:, 1:], np.nan)

    def _get_calibration_rows(self, context: ModelContext) -> tuple[np.ndarray, np.ndarray]:
        """Return recent out-of-sample probabilities and their labels. A rare class needs more rows."""
        scored_rows = self._scored_rows
        if scored_rows.row_count < MIN_HOLDOUT_ROWS:
            rows, model = make_holdout(context.model, context.window)
            return predict_probabilities(model, rows) if len(rows) else np.empty((0, 0)), rows.y
        y, _, probabilities = scored_rows.get_last(MAX_STORED_ROWS)
        minority_share = 1 - np.bincount(y).max() / len(y) + EPSILON
        row_count = max(
            MIN_CALIBRATION_ROWS,
            MIN_CALIBRATION_BATCHES * scored_rows.last_batch_size,
            int(MIN_CALIBRATION_MINORITY_ROWS / minority_share),
        )
        return np.nan_to_num(np.asarray(probabilities)[-row_count:]), y[-row_count:]

    def _update_long_horizon_quantiles(self, context: ModelContext) -> ConformalQuantiles | None:
        """Return the estimator for rows far beyond the last label. It is refitted when the rows double."""
        window = context.window
        if window.row_count >= max(2 * self._long_horizon_fitted_at, MIN_HOLDOUT_ROWS):
            rows, model = make_holdout(context.model, window)
            self._long_horizon_fitted_at = window.row_count
            self._long_horizon_quantiles = None
            if len(rows):
                values = model.predict(simulate_long_horizon(rows)).values
                rows = replace(rows, features=None)
                estimator = ConformalQuantiles(context.entity_keys, rows, uses_recent_errors=False)
                _update_in_chunks(estimator, rows, values, None, len(rows) // HOLDOUT_CHUNK_COUNT + 1)
                self._long_horizon_quantiles = estimator
        return self._long_horizon_quantiles

    def _update_quantiles(self, context: ModelContext) -> ConformalQuantiles:
        """Return the estimator for ordinary rows, after it has learned the new scored rows."""
        estimator = self._quantiles
        is_new = estimator is None or context.entity_keys != self._entity_keys
        if estimator is None or is_new:
            estimator = self._start_quantiles(context)
        scored_rows = self._scored_rows
        new_count = scored_rows.row_count - self._learned_count
        if new_count > 0 and new_count >= min(MIN_UPDATE_ROWS, self._learned_count // UPDATES_PER_DOUBLING):
            rows = context.window.last(min(new_count, MAX_STORED_ROWS + scored_rows.last_batch_size))
            _, values, state = scored_rows.get_last(len(rows))
            chunk_size = max(scored_rows.last_batch_size, MIN_UPDATE_ROWS, len(rows) // MAX_CHUNK_COUNT)
            _update_in_chunks(estimator, rows, values, None if is_new else state, chunk_size)
            self._learned_count = scored_rows.row_count
        return estimator

    def _start_quantiles(self, context: ModelContext) -> ConformalQuantiles:
        """Create the estimator. If too few rows have been scored, calibrate it on held-out rows."""
        window = context.window
        if context.entity_keys != self._entity_keys:
            self._entity_keys = context.entity_keys
            self._layout_id += 1
        estimator = ConformalQuantiles(context.entity_keys, window.last(MAX_STORED_ROWS))
        self._quantiles = estimator
        self._learned_count = 0
        if self._scored_rows.row_count < min(MIN_HOLDOUT_ROWS, window.row_count // HOLDOUT_DIVISOR):
            rows, model = make_holdout(context.model, window)
            if len(rows):
                chunk_size = max(len(rows) // HOLDOUT_CHUNK_COUNT, MIN_UPDATE_ROWS)
                _update_in_chunks(estimator, rows, model.predict(rows).values, None, chunk_size)
                self._learned_count = self._scored_rows.row_count
        return estimator


def _complete_probabilities(model: Model, rows: Batch, served: np.ndarray | None) -> np.ndarray:
    """Return the `served` probabilities, with those of `model` for the rows that were served without any."""
    class_count = len(rows.schema.classes)
    if served is None:
        served = np.zeros((len(rows), class_count))
    probabilities = pad_columns(served, class_count).copy()
    is_missing = ~probabilities.any(axis=1)
    if is_missing.any():
        probabilities[is_missing] = pad_columns(predict_probabilities(model, rows[is_missing]), class_count)
    return probabilities


def _update_in_chunks(
    estimator: ConformalQuantiles, rows: Batch, values: np.ndarray, state: np.ndarray | None, chunk_size: int
) -> None:
    """Update `estimator` chunk by chunk, so that each chunk is scored before it is learned."""
    for indices in np.array_split(np.arange(len(rows)), max(len(rows) // chunk_size, 1)):
        estimator.update(rows[indices], values[indices], None if state is None else state[indices])
