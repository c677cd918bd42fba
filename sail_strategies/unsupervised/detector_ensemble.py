"""The default anomaly detector: a weighted combination of detectors of different types."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from ..data.batch import Batch, Prediction
from ..models.learner import Learner
from .columns import count_categories, read_numbers, select_number_slots
from .detectors import (
    CovarianceDetector,
    ExtremeValueDetector,
    IsolationDetector,
    MixtureDetector,
    NeighborDetector,
    count_components,
)
from .residuals import AVERAGE_FEATURE, RESIDUAL_FEATURE, read_feature, read_local_times
from .scaling import EntityScaler, compress_tails, measure_rounding_noise
from .temporal_detectors import SeasonalDetector, ShiftDetector

DEFAULT_GRID = {
    "neighbor_count": [3, 10, 30],
    "sharpness": [0.5, 1.5, 5.0],
    "trimmed_share": [0.0, 0.1, 0.2],
}
MAX_LABELLED_NORMAL_ROWS = 1000
"""The weights are fitted on the latest rows that are labelled as normal, up to this many."""
SPREAD_QUANTILE = 0.9
MIN_SPREAD = 0.1
"""In the units of the detectors' scores, which are logarithms."""
MIN_DEPTH_SPREAD = 1.2
"""The same for the isolation depth, which is nearly constant within a bounded column."""
MIN_DISTANCE_SPREAD = 0.5
"""The spread of the logarithm of a Gaussian's norm is about 0.85 over the root of its dimension. A distance
detector whose spread is far smaller is flat within its training rows, and would overrate any row outside."""
LOG_DISTANCE_PER_SPREAD = 0.5
"""Converts the combined score back to the scale of a distance, whose tail is about exponential."""
UNSEEN_CATEGORY_COUNT = 0.05
"""The count that a category gets if no training row has it."""
CATEGORY_SPREAD = 1.5
"""The spread of the category scores, in nats. It is fixed, since a few categories have too few values."""
FORECAST_MARGIN = 0.5
"""Subtracted from the forecast's score, a logarithm. Residuals are noise that is independent of all other
detectors, so without it their ordinary peaks would outrank the rows on which the others agree."""
WEIGHT_STRENGTH = 8.0
"""With many labels, a detector's weight falls by a factor of e for each 1/8 of average precision it lacks."""
PRIOR_ANOMALY_COUNT = 5
"""With this many labelled anomalies, the weights have half of `WEIGHT_STRENGTH`."""


class DetectorEnsemble(Learner, tag="detector_ensemble"):
    """Combines the detectors' standardised scores by a weighted soft maximum.

    A mean would dilute an anomaly that only one detector can see, and a maximum would discard agreement.
    `rows.series_ids` holds the entities, and `rows.features` the output of a `ResidualTracker`.

    Parameters
    ----------
    neighbor_count : int
        The number of neighbours of the distance detector.
    sharpness : float
        Near 0, the combination is the mean. As it grows, the combination approaches the maximum.
    trimmed_share : float
        The share of the rows, the most isolated, that are left out as possible anomalies.

    Attributes
    ----------
    weights : dict
        The weight of each detector that applies to the stream, by name.
    """

    def __init__(self, neighbor_count: int = 10, sharpness: float = 1.5, trimmed_share: float = 0.1) -> None:
        self.neighbor_count = neighbor_count
        self.sharpness = sharpness
        self.trimmed_share = trimmed_share
        self.weights: dict[str, float] = {}

    def fit(self, rows: Batch) -> None:
        """Fit the detectors on the normal `rows`. Call `fit_combination` next."""
        self._number_slots = select_number_slots(rows, _list_role_columns(rows))
        self._category_counts = count_categories(rows)
        self._typical_counts = {
            slot: sum(count**2 for count in counts.values()) / len(rows)
            for slot, counts in self._category_counts.items()
        }
        self._shift_detector: ShiftDetector | None = None
        self._seasonal_detector: SeasonalDetector | None = None
        if self._number_slots:
            self._fit_numeric_detectors(rows)

    def fit_combination(self, held_out: Batch, labelled_rows: Batch) -> np.ndarray:
        """Standardise the detectors' scores on `held_out`, and weight the detectors by `labelled_rows`.

        `held_out` are normal rows that `fit` did not get: on its own training rows, a flexible detector
        scores too low, and would then outweigh the others. Returns the combined scores of `held_out`.
        """
        scores = self._run_detectors(held_out)
        self._centers = np.array([_measure_center(name, values) for name, values in scores.items()])
        self._spreads = np.array([self._measure_spread(name, values) for name, values in scores.items()])
        self.weights = {name: 1 / len(scores) for name in scores}
        if scores and labelled_rows.y.any():
            false_alerts = labelled_rows[labelled_rows.y == 0][-MAX_LABELLED_NORMAL_ROWS:]
            self._fit_weights(labelled_rows[labelled_rows.y == 1], false_alerts, scores)
        return self._combine_scores(scores, len(held_out))

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        return Prediction(self._combine_scores(self._run_detectors(rows), len(rows)))

    def _measure_spread(self, detector_name: str, scores: np.ndarray) -> float:
        if detector_name == "category":
            return CATEGORY_SPREAD
        min_spread = MIN_DEPTH_SPREAD if detector_name == "isolation" else MIN_SPREAD
        if detector_name in self._distance_detectors:
            min_spread = max(MIN_DISTANCE_SPREAD / np.sqrt(len(self._number_slots)), MIN_SPREAD)
        return max(float(np.quantile(scores, SPREAD_QUANTILE) - np.median(scores)), min_spread)

    def _combine_scores(self, scores: dict[str, np.ndarray], row_count: int) -> np.ndarray:
        if not scores:
            return np.zeros(row_count)
        exponents = self.sharpness * (np.column_stack(list(scores.values())) - self._centers) / self._spreads
        largest = exponents.max(axis=1)
        sums = np.exp(exponents - largest[:, None]) @ np.array(list(self.weights.values()))
        combined = (largest + np.log(sums)) / self.sharpness
        return np.exp(LOG_DISTANCE_PER_SPREAD * combined)

    def _fit_numeric_detectors(self, rows: Batch) -> None:
        """Fit the isolation forest, and then the other detectors without the rows that it isolates first.

        Unlabelled anomalies that resemble each other would mask themselves from those other detectors.
        """
        generator = np.random.default_rng(self.seed)
        values = read_numbers(rows, self._number_slots)
        rounding_noise = measure_rounding_noise(values)
        self._scaler = EntityScaler(values, rows.series_ids, rounding_noise)
        noise_scales = rounding_noise / np.median(self._scaler.scales, axis=0)
        table = self._standardize_values(values, rows)
        # The forest would isolate each row with an occasional flag, and so have all of them trimmed.
        is_flag = noise_scales >= 1
        self._forest = IsolationDetector(table if is_flag.all() else np.where(is_flag, 0.0, table), generator)
        self._extreme_value_detector = ExtremeValueDetector(table, noise_scales)
        scores = self._forest.score_rows(table)
        is_core = scores <= np.quantile(scores, 1 - self.trimmed_share)
        core_table = compress_tails(table[is_core])
        self._distance_detectors: dict[str, Any] = {
            "distance": NeighborDetector(core_table, generator, self.neighbor_count),
            "covariance": CovarianceDetector(core_table, noise_scales),
        }
        if count_components(core_table) > 1:
            self._distance_detectors["mixture"] = MixtureDetector(core_table, generator, noise_scales)
        if rows.features is not None:
            self._shift_detector = ShiftDetector(self._read_averages(rows))
            seasonal_detector = SeasonalDetector(compress_tails(table), read_local_times(rows))
            self._seasonal_detector = seasonal_detector if seasonal_detector.has_cycle else None

    def _run_detectors(self, rows: Batch) -> dict[str, np.ndarray]:
        """Return each detector's scores of `rows`, by name."""
        scores = self._run_numeric_detectors(rows) if self._number_slots else {}
        if self._category_counts:
            scores["category"] = self._score_categories(rows)
        return scores

    def _run_numeric_detectors(self, rows: Batch) -> dict[str, np.ndarray]:
        values = read_numbers(rows, self._number_slots)
        table = self._standardize_values(values, rows)
        compressed_table = compress_tails(table)
        scores = {"isolation": self._forest.score_rows(table)}
        for name, detector in self._distance_detectors.items():
            scores[name] = detector.score_rows(compressed_table)
        scores["extreme_value"] = self._extreme_value_detector.score_rows(table)
        if self._shift_detector:
            residuals = read_feature(rows, RESIDUAL_FEATURE, self._number_slots)
            scores["forecast"] = np.log1p(np.fmax(residuals, 0.0).max(axis=1))
            scores["level_shift"] = self._shift_detector.score_rows(table, self._read_averages(rows))
        if self._seasonal_detector:
            present_table = np.where(np.isnan(values), np.nan, compressed_table)
            scores["seasonal"] = self._seasonal_detector.score_rows(present_table, read_local_times(rows))
        return scores

    def _standardize_values(self, values: np.ndarray, rows: Batch) -> np.ndarray:
        return np.ascontiguousarray(self._scaler.transform(values, rows.series_ids))

    def _read_averages(self, rows: Batch) -> np.ndarray:
        return self._standardize_values(read_feature(rows, AVERAGE_FEATURE, self._number_slots), rows)

    def _score_categories(self, rows: Batch) -> np.ndarray:
        """Return the largest logarithm of how much rarer a row's category is than a typical row's."""
        scores = np.zeros(len(rows))
        for slot, counts in self._category_counts.items():
            row_counts = [counts.get(value, UNSEEN_CATEGORY_COUNT) for value in rows.texts[:, slot].tolist()]
            scores = np.maximum(scores, np.log(self._typical_counts[slot] / np.array(row_counts)))
        return scores

    def _fit_weights(
        self, anomalies: Batch, false_alerts: Batch, sample_scores: dict[str, np.ndarray]
    ) -> None:
        """Weight each detector by how well it ranks `anomalies` above the other rows."""
        anomaly_scores = self._run_detectors(anomalies)
        false_alert_scores = self._run_detectors(false_alerts)
        precisions = []
        for name in self.weights:
            scores = np.concatenate([anomaly_scores[name], false_alert_scores[name], sample_scores[name]])
            precisions.append(average_precision_score(np.arange(len(scores)) < len(anomalies), scores))
        strength = WEIGHT_STRENGTH * len(anomalies) / (len(anomalies) + PRIOR_ANOMALY_COUNT)
        weights = np.exp(strength * np.array(precisions))
        self.weights = dict(zip(self.weights, (weights / weights.sum()).tolist(), strict=True))


def _measure_center(detector_name: str, scores: np.ndarray) -> float:
    margin = FORECAST_MARGIN if detector_name == "forecast" else 0.0
    return float(np.median(scores)) + margin


def _list_role_columns(rows: Batch) -> list[Hashable]:
    """Return the numeric columns that are no measurements: the time, and those that identify the entity."""
    names = [rows.schema.time_column]
    if rows.series_ids is not None:
        _, first_rows, inverse = np.unique(rows.series_ids, return_index=True, return_inverse=True)
        for slot, column in rows.schema.slots["number"]:
            entity_values = rows.numbers[first_rows, slot]
            if 1 < len(first_rows) < len(rows) and (entity_values[inverse] == rows.numbers[:, slot]).all():
                names.append(rows.schema.names[column])
    return names
