"""The scores of the candidates in one rung. Scores from different rungs are never compared."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from .evaluator import SINGLE_METRIC_NAME, FoldResult
from .space import Point

NOISE_TRIAL_COUNT = 4  # The fold noise is estimated from this many trials after the best one.


@dataclass(eq=False)
class Trial:
    """One candidate in one rung, with its results by fold."""

    point: Point
    rung: int
    results: dict[int, FoldResult] = field(default_factory=dict)
    pruned_by: "Trial | None" = None  # The better trial because of which racing skipped the other folds.

    @property
    def first_error(self) -> str | None:
        return next((result.error for result in self.results.values() if result.error), None)

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for result in self.results.values() for name in result.test_scores))


class RankKey(NamedTuple):
    """A sort key that is greater for a better trial."""

    is_valid: bool
    is_complete: bool
    score: float


class RungResults:
    """The trials of one rung, ranked by `primary_metric` (the first metric if None).

    As in scikit-learn, a fold that fails scores `error_score`, and NaN disqualifies the candidate.
    """

    def __init__(self, folds: Iterable[int], primary_metric: str | None, error_score: float) -> None:
        self.folds = list(folds)
        self.trials: dict[Hashable, Trial] = {}
        self._primary_metric = primary_metric
        self._error_score = error_score
        self._min_scores: dict[tuple[str, int], float] = {}  # By metric name and fold.

    def add_trial(self, key: Hashable, trial: Trial) -> None:
        self.trials[key] = trial

    def add_result(self, trial: Trial, fold: int, result: FoldResult) -> None:
        """Store the `result` of `trial` on `fold`."""
        trial.results[fold] = result
        if not result.test_scores:
            return
        if self._primary_metric is None or list(result.test_scores) == [SINGLE_METRIC_NAME]:
            self._primary_metric = next(iter(result.test_scores))
        if self._primary_metric not in result.test_scores:
            raise ValueError(
                f"refit is {self._primary_metric!r}; expected one of {list(result.test_scores)}."
            )
        for metric, score in result.test_scores.items():
            if math.isfinite(score):
                self._min_scores[metric, fold] = min(score, self._min_scores.get((metric, fold), score))

    def has_failed(self, trial: Trial) -> bool:
        """Return whether `trial` failed on every fold or, if `error_score` is NaN, on any fold."""
        error_count = sum(1 for result in trial.results.values() if result.error)
        if math.isnan(self._error_score):
            return error_count > 0
        return error_count >= len(self.folds)

    def is_complete(self, trial: Trial) -> bool:
        """Return whether `trial` has run every fold and has not failed."""
        return len(trial.results) == len(self.folds) and not self.has_failed(trial)

    def get_mean_score(self, trial: Trial, metric: str | None = None) -> float:
        """Return the mean test score of `trial`, or NaN if it has none.

        For a pruned trial, this is the mean of `pruned_by` plus their mean difference on the shared folds.
        """
        if self.has_failed(trial):
            return math.nan
        scores = self._get_fold_scores(trial, metric)
        if not scores:
            return math.nan
        if trial.pruned_by is None:
            return fmean(scores.values())
        differences = self._get_differences(trial, trial.pruned_by, metric)
        return self.get_mean_score(trial.pruned_by, metric) + fmean(differences)

    def get_first_fold_score(self, trial: Trial) -> float:
        """Return the score of `trial` on the first fold, or -inf if it has none."""
        return self._get_fold_scores(trial).get(self.folds[0], -math.inf)

    def get_rank_key(self, trial: Trial) -> RankKey:
        score = self.get_mean_score(trial)
        return RankKey(
            is_valid=not self.has_failed(trial),
            is_complete=self.is_complete(trial),
            score=-math.inf if math.isnan(score) else score,
        )

    def rank_trials(self, trials: Iterable[Trial]) -> list[Trial]:
        """Sort `trials` from best to worst. Tied trials keep their order."""
        return sorted(trials, key=self.get_rank_key, reverse=True)

    def get_best_trial(self) -> Trial | None:
        """Return the best complete trial, or None if no trial is complete."""
        return max(filter(self.is_complete, self.trials.values()), key=self.get_rank_key, default=None)

    def estimate_noise(self) -> float:
        """Return the pooled standard deviation, over folds, of the score differences to the best trial.

        It is infinite until two complete trials differ.
        """
        ranked_trials = self.rank_trials(filter(self.is_complete, self.trials.values()))
        sum_of_squares = 0.0
        degrees_of_freedom = 0
        for trial in ranked_trials[1 : NOISE_TRIAL_COUNT + 1]:
            differences = self._get_differences(trial, ranked_trials[0])
            if any(differences):
                mean_difference = fmean(differences)
                deviations = [difference - mean_difference for difference in differences]
                sum_of_squares += sum(deviation * deviation for deviation in deviations)
                degrees_of_freedom += len(differences) - 1
        return math.sqrt(sum_of_squares / degrees_of_freedom) if degrees_of_freedom else math.inf

    def should_prune(self, trial: Trial, incumbent: Trial, tolerance: float) -> bool:
        """Return whether `trial` ties with `incumbent`, or is worse by more than its other folds can offset.

        `tolerance` is the racing margin times the fold noise, in units of the score.
        """
        differences = self._get_differences(trial, incumbent)
        if not differences:
            return False
        min_tied_folds = 2 if tolerance else 1
        if not any(differences) and len(differences) >= min_tied_folds:
            # Equal scores nearly always mean equal models, unless all candidates tie on these folds.
            return any(
                score > self._min_scores.get((self._primary_metric or "", fold), score)
                for fold, score in self._get_fold_scores(trial).items()
            )
        standard_error_factor = math.sqrt(1 / len(differences) - 1 / len(self.folds))
        return fmean(differences) < -tolerance * standard_error_factor

    def _get_differences(self, trial: Trial, other: Trial, metric: str | None = None) -> list[float]:
        """Return the score of `trial` minus that of `other`, on each fold that both have."""
        scores = self._get_fold_scores(trial, metric)
        other_scores = self._get_fold_scores(other, metric)
        return [scores[fold] - other_scores[fold] for fold in scores if fold in other_scores]

    def _get_fold_scores(self, trial: Trial, metric: str | None = None) -> dict[int, float]:
        """Return the test scores of `trial` by fold.

        A fold whose score is NaN for every candidate is omitted. A NaN for only some candidates is replaced
        by the lowest score on that fold, so that an undefined score on a difficult fold is no advantage.
        """
        metric = metric or self._primary_metric or ""
        scores = {
            fold: result.test_scores.get(metric, self._error_score if result.error else math.nan)
            for fold, result in trial.results.items()
        }
        if all(map(math.isnan, scores.values())):
            return {}
        return {
            fold: self._min_scores[metric, fold] if math.isnan(score) else score
            for fold, score in scores.items()
            if (metric, fold) in self._min_scores or not math.isnan(score)
        }
