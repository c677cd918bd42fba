"""The model of `task="anomaly"`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction, pad_columns
from ..data.window import concatenate_batches
from ..features.column_statistics import list_columns
from ..features.entities import EntityKey
from ..features.hashing import hash_entities
from ..features.time_detection import rank_timestamp_columns
from ..models.ensemble.contributions import Contributions
from ..models.learner import Learner, Params
from ..models.model import Model, ModelEvent
from ..threads import limit_threads
from .attribution import ScoreAttribution, build_typical_row
from .base import UnsupervisedLearner, UnsupervisedModel
from .calibration import TailModel
from .detector_ensemble import DetectorEnsemble
from .reference import NEUTRAL_SCORE, Episode, ReferenceSample
from .residuals import ResidualTracker, find_entity_key

MIN_FIT_ROWS = 20
MAX_ROWS_BETWEEN_FITS = 2000
BLOCK_COUNT = 30
CALIBRATION_BLOCK_STEP = 3
"""Every third block of rows calibrates the scores. Single rows would resemble their training neighbours."""
MAX_CALIBRATION_ROWS = 2000
MAX_TRAINING_ROWS = 4000
MAX_ROWS_TO_FIND_ROLES = 5000
"""The time column and the entity key are inferred again at each fit, until the stream has so many rows."""
MIN_ANOMALIES_TO_SEARCH = 8
LABEL_GROWTH_TO_REFIT = 1.25
"""A batch that raises the number of labelled anomalies by this factor makes a fit due at once."""
SEARCH_ROWS = 1500
MAX_DRIFT_ERROR = 2 * NEUTRAL_SCORE
"""The drift detector gets scores that are clipped at this, so that single anomalies are no drift."""


class CalibratedDetector(UnsupervisedLearner, tag="calibrated_detector"):
    """Fits a detector on some normal rows, and the distribution of its scores on others."""

    task = "anomaly"

    def create_model(self, params: Params, seed: int) -> "AnomalyModel":
        return AnomalyModel(self, params, seed)

    def fit(self, rows: Batch) -> None:
        generator = np.random.default_rng(self.seed)
        normal_indices = np.flatnonzero(rows.y != 1)
        blocks = np.arange(len(normal_indices)) * BLOCK_COUNT // len(normal_indices)
        is_held_out = blocks % CALIBRATION_BLOCK_STEP == 1
        training_indices = np.sort(generator.permutation(normal_indices[~is_held_out])[:MAX_TRAINING_ROWS])
        self.estimator.fit(rows[training_indices])
        held_out = rows[np.sort(generator.permutation(normal_indices[is_held_out])[:MAX_CALIBRATION_ROWS])]
        if isinstance(self.estimator, DetectorEnsemble):  # Only it learns from labels.
            raw_scores = self.estimator.fit_combination(held_out, rows[~np.isnan(rows.y)])
        else:
            raw_scores = self.estimator.predict(held_out).values
        self.tail_model = TailModel(raw_scores)

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        scores = self.tail_model.transform(self.estimator.predict(rows).values)
        is_alert = scores > -np.log10(self.settings.false_alarm_rate)
        return Prediction(is_alert.astype(int), scores=scores[:, None])


class AnomalyModel(UnsupervisedModel, tag="anomaly_model"):
    """Refits a `CalibratedDetector` on the rows that `ReferenceSample` admits as normal.

    Attributes
    ----------
    detector : CalibratedDetector or None
        None until there are `MIN_FIT_ROWS` rows. Until then every score is 0.
    entity_key : tuple
        The columns that identify an entity.
    time_column : hashable or None
        Without one, there are no forecast residuals.
    """

    def __init__(self, template: CalibratedDetector, params: Params, seed: int) -> None:
        super().__init__(template, params, seed)
        self.detector: UnsupervisedLearner | None = None
        self.entity_key: EntityKey = template.settings.entity_key or ()
        self.time_column = template.settings.time_column
        self._reference = ReferenceSample(template.settings.regime_duration)
        self._tracker = ResidualTracker()
        self._typical_row: Batch | None = None
        self._row_count = 0
        self._searched_anomaly_count = 0

    @property
    def members(self) -> list[dict[str, Any]]:
        estimator = self.detector and self.detector.estimator
        if not isinstance(estimator, DetectorEnsemble):
            return super().members
        return [{"name": name, "weight": weight, "params": {}} for name, weight in estimator.weights.items()]

    @property
    def can_search(self) -> bool:
        """Without labelled anomalies, nothing tells a better detector from a worse one."""
        return self.detector is not None and self._reference.anomaly_count >= MIN_ANOMALIES_TO_SEARCH

    @property
    def _max_rows_between_fits(self) -> int:
        return MAX_ROWS_BETWEEN_FITS

    def is_search_due(self) -> bool:
        """A search is due each time the number of labelled anomalies has doubled."""
        return self.can_search and self._reference.anomaly_count >= 2 * self._searched_anomaly_count

    def set_false_alarm_rate(self, rate: float) -> None:
        """Change the rate for later predictions. The scores do not depend on it."""
        settings = replace(self.template.settings, false_alarm_rate=rate)
        self.template = CalibratedDetector(self.template.estimator, settings)
        if self.detector:
            self.detector.settings = settings

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        if self.detector is None:
            return Prediction(np.zeros(len(rows), int), scores=np.zeros((len(rows), 1)))
        rows = self._add_features(rows, update=False)
        with limit_threads():
            prediction = self.detector.predict(rows)
        prediction.member_outputs = rows.features
        return prediction

    def compute_contributions(self, rows: Batch, prediction: Prediction, background: Batch) -> Contributions:
        """Return, for each input column, how far each row's score falls if that column has a typical value.

        For the built-in detectors, the typical number is a missing one: the median of the row's entity.
        """
        rows = self._add_entities(rows)
        rows.features = prediction.member_outputs  # The residuals depend on rows that `rows` may lack.
        names = [name for name in rows.schema.names if name != self.time_column]
        scores = _get_scores(prediction)
        values = np.empty((len(rows), len(names)), object)
        contributions = np.zeros((len(rows), len(names)))
        for index, name in enumerate(names):
            values[:, index] = rows.column(name)
        if self.detector and self._typical_row and names:
            attribution = ScoreAttribution(self.detector, self._typical_row, names)
            recent_rows = replace(self._add_entities(background), features=None)
            with limit_threads():
                contributions = attribution.compute_contributions(rows, scores, recent_rows)
        return Contributions(names, values, contributions, scores - contributions.sum(axis=1))

    def update_inputs(self, rows: Batch) -> None:
        self._add_features(rows, update=True)

    def standardize_errors(self, rows: Batch, prediction: Prediction) -> tuple[Batch, Prediction]:
        errors = np.minimum(_get_scores(prediction), MAX_DRIFT_ERROR)
        return replace(rows, y=errors), Prediction(np.zeros(len(rows)))

    def track_rows(self, rows: Batch, prediction: Prediction | None) -> None:
        first_row = self._row_count
        self._row_count += len(rows)
        if not first_row:
            self._find_roles(rows)
        is_labelled = ~np.isnan(rows.y)
        rows = self._add_features(rows, update=True)
        if rows.features is not None and prediction is not None and prediction.member_outputs is not None:
            # A late label must be joined to the residuals that its row had when it was served.
            rows.features = pad_columns(prediction.member_outputs, rows.features.shape[1], np.nan)
        scores = np.zeros(len(rows)) if prediction is None else _get_scores(prediction)
        if is_labelled.any():
            anomaly_count = self._reference.anomaly_count
            self._reference.add_labelled_rows(rows[is_labelled])
            if self._reference.anomaly_count > LABEL_GROWTH_TO_REFIT * anomaly_count:
                self._request_fit()
            rows = rows[~is_labelled]
            scores = scores[~is_labelled]
        has_timestamps = self.time_column in list_columns(rows.schema, "time")
        times = rows.column(self.time_column) if has_timestamps else None
        for episode in self._reference.add_rows(rows, scores, times, first_row):
            self._events.append(self._describe_regime(episode))
            self._request_fit()

    def prepare_search_rows(self, rows: Batch) -> Batch:
        """Return normal rows, labelled as such, with the labelled anomalies spread evenly among them."""
        self._searched_anomaly_count = self._reference.anomaly_count
        normal_rows = self._reference.compact_rows() or rows
        normal_rows = normal_rows[-min(SEARCH_ROWS, len(rows) * 3 // 4) :]
        [anomalies] = self._reference.get_anomalies()
        anomalies = self._add_entities(anomalies[-max(len(rows) // 4, 1) :])
        mixed = concatenate_batches([anomalies, replace(normal_rows, y=np.zeros(len(normal_rows)))])
        positions = np.r_[np.linspace(0, 1, len(anomalies)), np.linspace(0, 1, len(normal_rows))]
        return mixed[np.argsort(positions, kind="stable")]

    def adopt_search_winner(self, winner: Learner, params: Params, end: int) -> Model:
        """Take only the parameters, since the winner was fitted on a small sample."""
        self.params = params
        self._request_fit()
        return self

    def discard_fits(self) -> None:
        self.detector = None
        self._request_fit()

    def _fit_rows(self, rows: Batch) -> None:
        normal_rows = self._reference.compact_rows()
        if normal_rows is None or len(normal_rows) < MIN_FIT_ROWS:
            return
        if self._row_count <= MAX_ROWS_TO_FIND_ROLES and self._find_roles(normal_rows):
            self._tracker = ResidualTracker()
            normal_rows = self._add_features(normal_rows, update=True)
            self._reference.replace_rows(normal_rows)
        anomalies = map(self._add_entities, self._reference.get_anomalies())
        detector = self.template.with_params(self.params, self.seed)
        with limit_threads():
            detector.fit(concatenate_batches([*anomalies, normal_rows]))
        self.detector = detector
        is_built_in = isinstance(detector.estimator, DetectorEnsemble)
        self._typical_row = build_typical_row(normal_rows[-SEARCH_ROWS:], imputes_numbers=is_built_in)

    def _find_roles(self, rows: Batch) -> bool:
        """Infer the time column and the entity key unless they are set. Returns whether they changed."""
        settings = self.template.settings
        previous_roles = (self.time_column, self.entity_key)
        if settings.time_column is None:
            self.time_column = next(iter(rank_timestamp_columns(rows)), None)
        if settings.entity_key is None:
            self.entity_key = find_entity_key(rows[-MAX_ROWS_TO_FIND_ROLES:], self.time_column)
        return (self.time_column, self.entity_key) != previous_roles

    def _add_entities(self, rows: Batch) -> Batch:
        return replace(rows, series_ids=hash_entities(rows, self.entity_key) if self.entity_key else None)

    def _add_features(self, rows: Batch, update: bool) -> Batch:
        """Return `rows` with their entities and their residuals. With `update`, they enter the forecasts."""
        rows = self._add_entities(rows)
        rows.features = None
        if self.time_column is not None:
            rows.features = self._tracker.compute_features(rows, self.time_column, update)
        return rows

    def _describe_regime(self, episode: Episode) -> ModelEvent:
        last_row = episode.rows[-1]
        entity = {name: last_row.column(name)[0] for name in self.entity_key}
        return ModelEvent(
            "regime", {"change_row": episode.first_row, "rows": episode.row_count, "entity": entity}
        )


def _get_scores(prediction: Prediction) -> np.ndarray:
    """Return the anomaly scores, with 0 for a row whose score was not kept."""
    if prediction.scores is None:
        return np.zeros(len(prediction.values))
    return np.fmax(prediction.scores[:, 0], 0.0)
