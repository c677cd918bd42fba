"""What a run records beyond its scores: coverage, calibration, estimated scores and importances."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..auto_pipeline import SAILAutoPipeline
from ..data.batch import pad_columns
from ..metrics.scorer import CumulativeScorer
from ..storage.persistent import Persistent
from .labelled import LabelledRows
from .samples import SumSeries
from .scores import convert_for_scorer

PROBABILITY_BIN_EDGES = np.array([0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99])
COVERAGE_STRIDE_ROWS = 250
MIN_INTERVALS_PER_POINT = 200
FIRST_SNAPSHOT_ROWS = 500
MIN_SNAPSHOT_STRIDE_ROWS = 1000
IMPORTANCE_GROWTH = 0.25
"""Importances are measured again when the row count has grown by this share."""
IMPORTANCE_SAMPLE_LIMITS = (60, 500)
ESTIMATE_GROWTH = 0.04
"""Scores are estimated again when the row count has grown by this share."""
MIN_ESTIMATED_ROWS = 30
"""The actual score of fewer pending rows is too noisy to compare with an estimate."""
MIN_LABELLED_SHARE = 0.8
"""The share of the estimated rows that must have labels before the estimate is compared with their score."""
MAX_OPEN_ESTIMATES = 20


@dataclass
class ScoreEstimate(Persistent, tag="score_estimate"):
    """The estimated scores of the rows that were pending at one time, and their actual scores so far."""

    first_row: int
    """The number of labelled rows at that time."""
    pending_count: int
    estimated_scores: dict[str, float]
    scorer: CumulativeScorer
    labelled_count: int = 0
    end_row: int = 0
    """The number of labelled rows after the latest label of these rows."""

    def add_rows(self, labelled: LabelledRows) -> None:
        """Score those of `labelled` that were predicted before the estimate, and labelled after it."""
        assert labelled.prediction.labelled_row_count is not None
        is_unscored = np.isnan(labelled.prediction.values)
        was_pending = is_unscored | (labelled.prediction.labelled_row_count < self.first_row)
        indices = np.flatnonzero(was_pending & (labelled.row_numbers >= self.first_row))
        indices = indices[: self.pending_count - self.labelled_count]
        if not len(indices):
            return
        self.labelled_count += len(indices)
        self.end_row = int(labelled.row_numbers[indices[-1]]) + 1
        scored = labelled[indices].select_scored()
        if len(scored):
            self.scorer.update(scored.rows, convert_for_scorer(scored.prediction, scored.rows))

    def list_records(self) -> list[dict[str, Any]]:
        """Return a record for each metric, or none while too few of the rows have been scored."""
        is_representative = self.labelled_count >= MIN_LABELLED_SHARE * self.pending_count
        if not is_representative or self.scorer.row_count < MIN_ESTIMATED_ROWS:
            return []
        rows = {"first_row": self.first_row, "row": self.end_row}
        return [
            {**rows, "metric": name, "estimated": self.estimated_scores[name], "actual": score}
            for name, score in self.scorer.values.items()
        ]


class Insights(Persistent, tag="run_insights"):
    """Records how reliable the model's uncertainty was, and which columns it used.

    Attributes
    ----------
    requested_coverage : float or None
        The share of labels that the intervals should cover, if it is known.
    calibration : ndarray of shape (3, classes, bins)
        The row count, the sum of the probabilities, and the count of rows that were of the class.
    importances : list
        Pairs of a row count and each column's importance.
    """

    def __init__(self, first_row: int, max_points: int) -> None:
        self.requested_coverage: float | None = None
        self.calibration = np.zeros((3, 0, len(PROBABILITY_BIN_EDGES) + 1))
        self.importances: list[tuple[int, dict[str, float]]] = []
        self._row_count = first_row
        self._interval_series = SumSeries(first_row, COVERAGE_STRIDE_ROWS, max_points)
        self._interval_sums = np.zeros(3)
        """Since the last point: the intervals, those that covered their label, and their total width."""
        self._estimate_records: list[dict[str, Any]] = []
        self._open_estimates: list[ScoreEstimate] = []
        self._next_estimate_row = first_row + FIRST_SNAPSHOT_ROWS
        self._next_importances_row = first_row + FIRST_SNAPSHOT_ROWS

    def set_requested_coverage(self, coverage: float) -> None:
        self.requested_coverage = coverage

    def query_model(self, model: SAILAutoPipeline, row_count: int) -> None:
        """Take importances and estimated scores if they are due, which is less often as the run grows."""
        if row_count >= self._next_importances_row:
            self._measure_importances(model, row_count)
        if row_count >= self._next_estimate_row and len(model.pending_ids) >= MIN_ESTIMATED_ROWS:
            self._open_estimate(model, row_count)

    def add_rows(self, labelled: LabelledRows) -> None:
        """Count the intervals and probabilities that were served for the next labelled rows."""
        for estimate in self._open_estimates:
            estimate.add_rows(labelled)
        self._close_estimates()
        self._count_probabilities(labelled.select_scored(), labelled.select_scored().rows.y, weight=1)

        series = self._interval_series
        first_row = int(labelled.row_numbers[0])
        self._row_count = first_row + len(labelled)
        start = 0
        while series.next_row <= self._row_count:
            stop = max(series.next_row - first_row, start)
            self._interval_sums += _sum_intervals(labelled[start:stop], labelled.rows.y[start:stop])
            start = stop
            if self._interval_sums[0] >= MIN_INTERVALS_PER_POINT:
                series.add_point(series.next_row, self._interval_sums.tolist())
                self._interval_sums = np.zeros(3)
            else:
                series.skip_point()
        self._interval_sums += _sum_intervals(labelled[start:], labelled.rows.y[start:])

    def correct_labels(self, old: LabelledRows, new_y: np.ndarray) -> None:
        """Count the scored rows `old` with the labels `new_y` instead."""
        self._count_probabilities(old, old.rows.y, weight=-1)
        self._count_probabilities(old, new_y, weight=1)
        points = self._interval_series.points
        point_indices = np.searchsorted([row for row, _ in points], old.row_numbers, "right")
        for index in np.unique(point_indices):
            mask = point_indices == index
            change = _sum_intervals(old[mask], new_y[mask]) - _sum_intervals(old[mask], old.rows.y[mask])
            sums = points[index][1] if index < len(points) else self._interval_sums
            sums[1] += float(change[1])

    def list_coverage_records(self) -> list[tuple[int, int, float, float]]:
        """Return each point's row, and the count, coverage and mean width of its intervals."""
        points = [*self._interval_series.points, (self._row_count, self._interval_sums)]
        return [
            (row, int(count), covered_count / count, total_width / count)
            for row, (count, covered_count, total_width) in points
            if count
        ]

    def list_estimate_records(self) -> list[dict[str, Any]]:
        open_records = [record for estimate in self._open_estimates for record in estimate.list_records()]
        return sorted(self._estimate_records + open_records, key=lambda record: record["first_row"])

    def _measure_importances(self, model: SAILAutoPipeline, row_count: int) -> None:
        """Each sampled row is predicted once for each column, so wide tables are measured less often."""
        stride = max(int(IMPORTANCE_GROWTH * row_count), MIN_SNAPSHOT_STRIDE_ROWS)
        column_count = model.n_features_in_
        sample_size = int(np.clip(stride // (2 * column_count), *IMPORTANCE_SAMPLE_LIMITS))
        self._next_importances_row = row_count + max(stride, 2 * sample_size * column_count)
        shares = model.feature_importances(sample_size)
        self.importances.append((row_count, {str(name): share for name, share in shares.items()}))

    def _open_estimate(self, model: SAILAutoPipeline, row_count: int) -> None:
        pending_count = len(model.pending_ids)
        stride = max(int(ESTIMATE_GROWTH * row_count), MIN_SNAPSHOT_STRIDE_ROWS, pending_count // 4)
        self._next_estimate_row = row_count + stride
        scorer = model.strategy.cumulative_scorer.clone_empty()
        self._open_estimates.append(ScoreEstimate(row_count, pending_count, model.estimated_metrics, scorer))

    def _close_estimates(self) -> None:
        """Close the estimates whose rows all have labels, and the oldest beyond `MAX_OPEN_ESTIMATES`."""
        excess_count = len(self._open_estimates) - MAX_OPEN_ESTIMATES
        still_open = []
        for index, estimate in enumerate(self._open_estimates):
            if index < excess_count or estimate.labelled_count >= estimate.pending_count:
                self._estimate_records += estimate.list_records()
            else:
                still_open.append(estimate)
        self._open_estimates = still_open

    def _count_probabilities(self, scored: LabelledRows, y: np.ndarray, weight: int) -> None:
        if scored.prediction.probabilities is None:
            return
        served_mask = scored.prediction.probabilities.any(axis=1)
        probabilities = scored.prediction.probabilities[served_mask]
        class_indices = np.arange(probabilities.shape[1])
        self.calibration = pad_columns(self.calibration, len(class_indices))
        bin_count = self.calibration.shape[2]
        cells = PROBABILITY_BIN_EDGES.searchsorted(probabilities) + class_indices * bin_count
        terms = np.ones(cells.shape), probabilities, y[served_mask, None] == class_indices
        for totals, term in zip(self.calibration, terms, strict=True):
            totals += weight * np.bincount(cells.ravel(), term.ravel(), totals.size).reshape(totals.shape)


def _sum_intervals(labelled: LabelledRows, y: np.ndarray) -> np.ndarray:
    """Return the number of finite intervals, the number that cover `y`, and their total width."""
    bounds = labelled.prediction.interval
    if bounds is None:
        return np.zeros(3)
    finite_mask = np.isfinite(bounds).all(axis=1)
    lower, upper = bounds[finite_mask].T
    covered_mask = (lower <= y[finite_mask]) & (y[finite_mask] <= upper)
    return np.array([len(lower), np.count_nonzero(covered_mask), (upper - lower).sum()])
