"""The scores of a model and of its baselines, on the same rows."""

import math
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..metrics.scorer import CumulativeScorer
from ..storage.persistent import Persistent
from ..tasks import get_task
from .labelled import LabelledRows
from .samples import ConfusionMatrix, ResidualSample, ThinnedSeries

SEGMENT_ROWS = 200
SCORE_COLUMNS = ("row", "metric", "cumulative", "recent", "baseline_cumulative", "baseline_recent")

ScorePoint = list[Any]
"""Three tables by predictor and metric: the cumulative scores, and since the previous point the sum of
segment scores times their row counts, and the sum of those row counts. Predictor 0 is the model."""


class ScoreSeries(ThinnedSeries, tag="score_series"):
    """A series of `ScorePoint` values."""

    def merge_values(self, earlier: ScorePoint, later: ScorePoint) -> ScorePoint:
        return [later[0], *np.add(earlier[1:], later[1:]).tolist()]


class RunScores(Persistent, tag="tally"):
    """Scores the rows of one run. The model's own scorer also counts the rows before the run.

    A recent score is the mean over the segments of `SEGMENT_ROWS` rows since the previous point. Segments
    keep their length as points merge, because some metrics, such as R2, depend on the number of rows.

    Parameters
    ----------
    scorer : CumulativeScorer
        Gives the metrics.
    baseline_names : list of str
        The keys of `LabelledRows.baselines`.
    first_row, max_points : int
        The number of the first row, and the limit on the points over time.
    """

    def __init__(
        self, scorer: CumulativeScorer, baseline_names: list[str], first_row: int, max_points: int
    ) -> None:
        self.scorer = scorer.clone_empty()
        self.baseline_scorers = {name: scorer.clone_empty() for name in baseline_names}
        self.row_count = first_row
        self.classes: tuple[Any, ...] = ()
        self.confusion = ConfusionMatrix()
        self.residuals = ResidualSample()
        self._series = ScoreSeries(first_row, SEGMENT_ROWS, max_points)
        self._segment_scorers = [scorer.clone_empty() for _ in self._get_scorers()]
        self._segment_end = first_row + SEGMENT_ROWS
        self._sums = np.zeros((2, len(self._segment_scorers), len(scorer.names)))

    def add_rows(self, labelled: LabelledRows) -> None:
        """Score the next labelled rows."""
        first_row = self.row_count
        end_row = first_row + len(labelled)
        while self.row_count < end_row:
            stop_row = min(self._segment_end, end_row)
            self._update_scorers(labelled[self.row_count - first_row : stop_row - first_row].select_scored())
            self.row_count = stop_row
            if stop_row == self._segment_end:
                self._end_segment()

        scored = labelled.select_scored()
        self.classes = labelled.rows.schema.classes
        if get_task(labelled.rows.schema).supports_probabilities:
            self.confusion.add_rows(scored.rows.y, scored.prediction.values, len(self.classes))
        elif get_task(labelled.rows.schema).supports_intervals:
            self.residuals.add_rows(scored.row_numbers, scored.rows.y, scored.prediction.values)

    def correct_labels(self, scored: LabelledRows, new_y: np.ndarray) -> None:
        """Score the rows of `scored` against `new_y`. Points over time that are complete stay as they are."""
        schema = scored.rows.schema
        rows_from_end = self.row_count - scored.row_numbers
        for scorer, prediction in zip(self._get_scorers(), self._get_predictions(scored), strict=True):
            mask = ~np.isnan(prediction.values)
            if mask.any():
                old_rows = scored.rows.y[mask], convert_for_scorer(prediction[mask], scored.rows)
                scorer.correct_labels(scorer.row_count - rows_from_end[mask], old_rows, new_y[mask], schema)

        self.classes = schema.classes
        if get_task(schema).supports_probabilities:
            self.confusion.add_rows(scored.rows.y, scored.prediction.values, len(self.classes), weight=-1)
            self.confusion.add_rows(new_y, scored.prediction.values, len(self.classes))
        elif get_task(schema).supports_intervals:
            self.residuals.correct_labels(scored.row_numbers, new_y)

    def find_best_baselines(self) -> dict[str, str]:
        """Return for each metric the name of the baseline with the best score. Ties go to the earlier one."""
        scores = {name: scorer.values for name, scorer in self.baseline_scorers.items()}
        best_names = {}
        for metric_name, metric in zip(self.scorer.names, self.scorer.metrics, strict=True):
            losses = {
                name: convert_to_loss(values[metric_name], metric.bigger_is_better)
                for name, values in scores.items()
            }
            if losses:
                best_names[metric_name] = min(losses, key=losses.__getitem__)
        return best_names

    def list_records(self) -> list[tuple[Any, ...]]:
        """Return the values of `SCORE_COLUMNS` for each point and metric."""
        points = list(self._series.points)
        last_point = self._make_point(self._sums + self._compute_segment_sums())
        has_too_few_rows = points and self.row_count - points[-1][0] < self._series.stride / 2
        if has_too_few_rows:
            last_point = self._series.merge_values(points.pop()[1], last_point)
        points.append((self.row_count, last_point))

        baseline_indices = {name: index for index, name in enumerate(self.baseline_scorers, start=1)}
        best_baselines = self.find_best_baselines()
        records = []
        for row, (cumulative, weighted_sums, row_counts) in points:
            recent = np.divide(weighted_sums, np.where(row_counts, row_counts, np.nan))
            for column, metric_name in enumerate(self.scorer.names):
                model_scores = cumulative[0][column], recent[0][column]
                baseline_scores = np.nan, np.nan
                if best_baselines:
                    baseline = baseline_indices[best_baselines[metric_name]]
                    baseline_scores = cumulative[baseline][column], recent[baseline][column]
                records.append((row, metric_name, *model_scores, *baseline_scores))
        return records

    def _get_scorers(self) -> list[CumulativeScorer]:
        return [self.scorer, *self.baseline_scorers.values()]

    def _get_predictions(self, labelled: LabelledRows) -> list[Prediction]:
        return [labelled.prediction, *(labelled.baselines[name] for name in self.baseline_scorers)]

    def _update_scorers(self, scored: LabelledRows) -> None:
        predictors = zip(
            self._get_predictions(scored), self._get_scorers(), self._segment_scorers, strict=True
        )
        for prediction, scorer, segment_scorer in predictors:
            rows = scored.rows
            # A baseline has no prediction before its first label, if the model was fitted before the run.
            unknown_mask = np.isnan(prediction.values)
            if unknown_mask.any():
                rows = rows[~unknown_mask]
                prediction = prediction[~unknown_mask]
            if len(rows):
                prediction = convert_for_scorer(prediction, rows)
                scorer.update(rows, prediction)
                segment_scorer.update(rows, prediction)

    def _end_segment(self) -> None:
        self._sums += self._compute_segment_sums()
        self._segment_scorers = [scorer.clone_empty() for scorer in self._segment_scorers]
        self._segment_end += SEGMENT_ROWS
        if self.row_count >= self._series.next_row:
            self._series.add_point(self.row_count, self._make_point(self._sums))
            self._sums[:] = 0

    def _compute_segment_sums(self) -> np.ndarray:
        """Return the current segment's scores times its row count, and that count, where they are defined."""
        scores = np.array([list(scorer.values.values()) for scorer in self._segment_scorers])
        segment_row_counts = [[scorer.row_count] for scorer in self._segment_scorers]
        row_counts = np.where(np.isnan(scores), 0, segment_row_counts)
        return np.array([np.where(row_counts, scores, 0) * row_counts, row_counts])

    def _make_point(self, sums: np.ndarray) -> ScorePoint:
        cumulative = [list(scorer.values.values()) for scorer in self._get_scorers()]
        return [cumulative, *sums.tolist()]


def convert_to_loss(score: float, bigger_is_better: bool) -> float:
    """Return `score` with the sign for which less is better. An undefined score is infinite."""
    if math.isnan(score):
        return math.inf
    return -score if bigger_is_better else score


def convert_for_scorer(prediction: Prediction, rows: Batch) -> Prediction:
    """Return `prediction` with values of the labels' dtype, since classes are recorded as floats."""
    return Prediction(
        prediction.values.astype(rows.y.dtype), prediction.probabilities, scores=prediction.scores
    )
