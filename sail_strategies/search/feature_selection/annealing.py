"""Simulated annealing over subsets of features, which scores only the folds that each decision needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Mask = NDArray[np.bool_]
Scores = NDArray[np.float64]

MIN_FOLD_COUNT = 2  # A t-test needs two differences.
CONFIDENCE_LEVEL = 0.9  # One-sided, of the t-test that skips the remaining folds.


@dataclass
class FeatureSubset:
    """A subset of the features, and its scores on the folds evaluated so far. A failed fold scores NaN."""

    features: Mask
    scores: Scores

    @property
    def has_failed(self) -> bool:
        return not np.isfinite(self.scores).all()

    @property
    def feature_count(self) -> int:
        return int(self.features.sum())


@dataclass(frozen=True)
class AnnealingStep:
    """The subset that one step proposed, and its outcome."""

    features: Mask
    scores: Scores
    score: float
    fit_count: int
    accepted: bool
    temperature: float


class Annealer:
    """Toggles one feature per step, and accepts the change by the Metropolis rule.

    `score_folds(features, fold_indices)` fits and scores those folds, and `aggregate` reduces fold scores to
    one score. With `early_stopping`, which requires `aggregate` to be the mean, two subsets are compared
    fold by fold until the remaining folds are unlikely to change the decision.
    """

    def __init__(
        self,
        score_folds: Callable[[Mask, range], Sequence[float]],
        fold_count: int,
        aggregate: Callable[[Scores], float],
        early_stopping: bool,
        cache_scores: bool,
    ) -> None:
        self._score_folds = score_folds
        self._fold_count = fold_count
        self._aggregate = aggregate
        self._min_fold_count = min(MIN_FOLD_COUNT, fold_count) if early_stopping else fold_count
        self._cache: dict[bytes, FeatureSubset] | None = {} if cache_scores else None
        self._fit_count = 0  # In the current step.
        self.best_subset: FeatureSubset | None = None

    def run_steps(
        self, start: Mask, temperatures: Scores, rng: np.random.RandomState
    ) -> Iterator[AnnealingStep]:
        """Yield one step per temperature. The first scores `start`, and each later one a neighbor."""
        current: FeatureSubset | None = None
        for temperature in temperatures:
            self._fit_count = 0
            features = start if current is None else _toggle_random_feature(current.features, rng)
            candidate = self._evaluate_subset(features)
            # Drawn before the comparison, so that scoring can stop once the loss clearly differs from it.
            max_loss = temperature * rng.exponential()
            accepted = current is None or self._should_accept(candidate, current, max_loss)
            if accepted:
                current = candidate
            score = self._update_best(candidate)
            yield AnnealingStep(
                candidate.features, candidate.scores, score, self._fit_count, accepted, temperature
            )

    def _evaluate_subset(self, features: Mask) -> FeatureSubset:
        """Return the subset of `features`, from the cache if possible, scored on at least the first folds."""
        subset = FeatureSubset(features, np.empty(0))
        if self._cache is not None:
            subset = self._cache.setdefault(features.tobytes(), subset)
        self._ensure_scores(subset, self._min_fold_count)
        return subset

    def _ensure_scores(self, subset: FeatureSubset, fold_count: int) -> Scores:
        """Return the scores of `subset` on the first `fold_count` folds, computing those that are missing."""
        missing_folds = range(len(subset.scores), fold_count)
        if missing_folds:
            subset.scores = np.append(subset.scores, self._score_folds(subset.features, missing_folds))
            self._fit_count += len(missing_folds)
        return subset.scores[:fold_count]

    def _should_accept(self, candidate: FeatureSubset, current: FeatureSubset, max_loss: float) -> bool:
        """Return whether `candidate` scores at most `max_loss` below `current`."""
        for fold_count in range(self._min_fold_count, self._fold_count + 1):
            candidate_scores = self._ensure_scores(candidate, fold_count)
            current_scores = self._ensure_scores(current, fold_count)
            if current.has_failed or candidate.has_failed:
                return current.has_failed
            margin = self._aggregate(candidate_scores) - self._aggregate(current_scores) + max_loss
            if fold_count == self._fold_count:
                break
            if abs(margin) > self._compute_error_bound(candidate_scores - current_scores):
                break
        return bool(margin >= 0)

    def _compute_error_bound(self, differences: Scores) -> float:
        """Bound how far the mean over all folds lies from the mean of `differences`, by a paired t-test."""
        count = len(differences)
        finite_population_factor = 1 - count / self._fold_count
        standard_error = differences.std(ddof=1) * np.sqrt(finite_population_factor / count)
        return float(stdtrit(count - 1, CONFIDENCE_LEVEL) * standard_error)

    def _update_best(self, candidate: FeatureSubset) -> float:
        """Score more folds while `candidate` is better than `best_subset`, which it replaces after the last.

        Return its score over all folds. If it stops early, that is estimated as the best score minus the
        deficit so far.
        """
        best = self.best_subset
        for fold_count in range(len(candidate.scores), self._fold_count + 1):
            scores = self._ensure_scores(candidate, fold_count)
            if candidate.has_failed:
                return np.nan
            if best is not None and fold_count < self._fold_count:
                deficit = self._aggregate(best.scores[:fold_count]) - self._aggregate(scores)
                if deficit > 0 or (deficit == 0 and candidate.feature_count >= best.feature_count):
                    return float(self._aggregate(best.scores) - deficit)
        if best is None or self._get_rank_key(candidate) > self._get_rank_key(best):
            self.best_subset = candidate
        return float(self._aggregate(candidate.scores))

    def _get_rank_key(self, subset: FeatureSubset) -> tuple[float, int]:
        """Rank by score, and then prefer fewer features."""
        return self._aggregate(subset.scores), -subset.feature_count


def _toggle_random_feature(features: Mask, rng: np.random.RandomState) -> Mask:
    """Return a copy of `features` with one feature toggled. The last selected feature is never removed."""
    choices = np.flatnonzero(~features) if features.sum() == 1 else np.arange(len(features))
    neighbor = features.copy()
    if len(choices):
        index = rng.choice(choices)
        neighbor[index] = not neighbor[index]
    return neighbor
