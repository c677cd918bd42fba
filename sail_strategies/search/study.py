"""The state of one call to `fit`: the search space, the rungs, the cache of trials and the deadline."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .backends import Deadline, Workers
from .evaluator import FitTask, FoldResult
from .folds import Rung
from .log import logger
from .rung_results import RungResults, Trial
from .sampling import sample_without_replacement
from .space import Point, Space

MAX_FALLBACK_CANDIDATES = 25  # Tried on full data when a search ends without a complete trial there.
MAX_REPORTED_ERRORS = 3  # Distinct error messages in an exception or a warning.
# A warm-started search stops after this fraction of its budget, or this many candidates if that is more,
# without improvement.
WARM_STALL_FRACTION = 0.25
MIN_WARM_STALL_COUNT = 2
DEBUG_VERBOSITY = 2  # The value of `verbose` from which every evaluation and fold is logged.


class TimeBudgetExceededError(Exception):
    """Ends a search when `time_budget` has elapsed. `fit` catches it."""


class AllCandidatesFailedError(ValueError, TypeError):
    """No candidate could be fitted and scored. Invalid data raises either base class, so this has both."""


@dataclass(eq=False)
class Study:
    """Evaluates the candidates that a search method proposes, at most once per rung and fold."""

    space: Space
    rungs: list[Rung]
    workers: Workers
    primary_metric: str | None
    error_score: float
    start_points: list[Point]
    rng: np.random.Generator
    deadline: Deadline
    verbose: int

    def __post_init__(self) -> None:
        self.top_rung = len(self.rungs) - 1  # The index of the rung that holds all rows.
        self.rung_results = [
            RungResults(rung.folds, self.primary_metric, self.error_score) for rung in self.rungs
        ]
        self.trials: list[Trial] = []
        self.cache_hit_count = 0
        self._stall_count = 0  # Candidates finished since the best trial on full data last changed.
        self._previous_best: Trial | None = None

    def evaluate_points(
        self, points: Sequence[Point], rung: int, incumbent: Trial | None = None, margin: float | None = None
    ) -> list[Trial]:
        """Score `points` in `rung`, in parallel, and return one trial for each.

        With a `margin`, the points race. Their folds run in stages, and a point skips the remaining stages
        once it is `margin` standard errors worse than `incumbent` or than the best point of the batch.
        Raises `TimeBudgetExceededError` when the deadline expires.
        """
        if self.deadline.is_expired():
            raise TimeBudgetExceededError
        results = self.rung_results[rung]
        previous_trial_count = len(self.trials)
        trials = [self._get_or_create_trial(point, rung) for point in points]
        new_trials = self.trials[previous_trial_count:]
        self.cache_hit_count += len(trials) - len(new_trials)

        pending = list(dict.fromkeys(trials))
        if margin is not None and len(pending) > 1:
            # The best trial on the first fold finishes first, so that the others can be pruned against it.
            self._race_trials(pending, results.folds[:1])
            most_promising, *pending = sorted(pending, key=results.get_first_fold_score, reverse=True)
            self._race_trials([most_promising], results.folds, incumbent, margin)
            if results.is_complete(most_promising):
                incumbent = max(incumbent or most_promising, most_promising, key=results.get_rank_key)
        if pending:
            self._race_trials(pending, results.folds, incumbent, margin or 0)
        for trial in new_trials:
            self.log_message("Evaluated", trial, level=logging.DEBUG)
        return trials

    def record_results(self, point: Point, rung: int, results: dict[int, FoldResult]) -> None:
        """Store the `results`, by fold, that another process computed for `point` in `rung`."""
        trial = self._get_or_create_trial(point, rung)
        for fold, result in results.items():
            self._add_result(trial, fold, result)
        self.log_message("Evaluated", trial, level=logging.DEBUG)

    def finish_candidate(self, point: Point) -> None:
        """Count `point` towards `has_stalled`. Searches that use a `SearchTrajectory` count there instead."""
        best_trial = self.rung_results[self.top_rung].get_best_trial()
        if best_trial is not self._previous_best:
            self._previous_best = best_trial
            self._stall_count = 0
        elif best_trial and point not in self.start_points:
            self._stall_count += 1

    def has_stalled(self, budget: int) -> bool:
        """Return whether a warm-started search of `budget` candidates has stopped improving."""
        return self._stall_count >= self.get_stall_limit(budget)

    def get_stall_limit(self, budget: int) -> float:
        """Return the number of consecutive candidates without improvement that ends the search."""
        if not self.start_points:
            return math.inf
        return max(MIN_WARM_STALL_COUNT, WARM_STALL_FRACTION * min(budget, self.space.size))

    def get_score(self, trial: Trial) -> float:
        """Return the mean primary metric of `trial`. Greater is better, and a failed trial has NaN."""
        return self.rung_results[trial.rung].get_mean_score(trial)

    def ensure_best_trial(self) -> Trial:
        """Return the best trial on full data.

        If there is none, evaluate the most promising points there, regardless of the deadline, until one
        succeeds. Raises `AllCandidatesFailedError` if none does.
        """
        self.deadline.remove_limit()
        top_results = self.rung_results[self.top_rung]
        best_trial = top_results.get_best_trial()
        if best_trial:
            return best_trial
        for point in self._list_fallback_points():
            self.evaluate_points([point], self.top_rung)
            best_trial = top_results.get_best_trial()
            if best_trial:
                return best_trial
        errors = list(dict.fromkeys(str(trial.first_error) for trial in top_results.trials.values()))
        raise AllCandidatesFailedError(
            f"All {len(top_results.trials)} candidates that were tried failed: "
            + "\n".join(errors[:MAX_REPORTED_ERRORS])
        )

    def log_message(self, message: str, trial: Trial | None = None, level: int = logging.INFO) -> None:
        """Log `message`, followed by the parameters and score of `trial`, if `verbose` enables `level`."""
        required_verbosity = 1 if level >= logging.INFO else DEBUG_VERBOSITY
        if self.verbose < required_verbosity:
            return
        if trial:
            pruned_suffix = " (dropped early)" if trial.pruned_by else ""
            outcome = trial.first_error or f"{self.get_score(trial):.6g}{pruned_suffix}"
            row_count = self.rungs[trial.rung].row_count
            message += f" {self.space.get_candidate_params(trial.point)} on {row_count} rows: {outcome}"
        logger.log(level, message)

    def _list_fallback_points(self) -> list[Point]:
        """Return points that have not failed on full data: the best evaluated ones, then random ones."""
        points: list[Point] = []
        for results in reversed(self.rung_results):
            points.extend(trial.point for trial in results.rank_trials(results.trials.values()))
        points.extend(sample_without_replacement(self.space, MAX_FALLBACK_CANDIDATES, self.rng))
        top_results = self.rung_results[self.top_rung]
        failed_keys = {key for key, trial in top_results.trials.items() if top_results.has_failed(trial)}
        points = [
            point for point in dict.fromkeys(points) if self.space.get_cache_key(point) not in failed_keys
        ]
        return points[:MAX_FALLBACK_CANDIDATES]

    def _race_trials(
        self, trials: list[Trial], folds: list[int], incumbent: Trial | None = None, margin: float = 0
    ) -> None:
        """Run `folds` for `trials` of one rung in stages, and prune against `incumbent` before each stage."""
        rung = trials[0].rung
        results = self.rung_results[rung]
        if incumbent is None:
            tolerance = math.inf
        elif margin == 0:
            tolerance = 0.0  # The noise may be infinite.
        else:
            tolerance = margin * self._estimate_noise(rung)
        stages = _group_folds(folds, small_stages=self.top_rung > 0) if math.isfinite(tolerance) else [folds]
        for stage in stages:
            trials = [
                trial for trial in trials if not (results.has_failed(trial) or results.is_complete(trial))
            ]
            for trial in trials:
                is_pruned = incumbent is not None and results.should_prune(trial, incumbent, tolerance)
                trial.pruned_by = incumbent if is_pruned else None
            trials = [trial for trial in trials if not trial.pruned_by]
            self._run_folds(trials, stage)

    def _estimate_noise(self, rung: int) -> float:
        """Return the fold noise of `rung`. While that is unknown, scale the noise of the previous rung."""
        noise = self.rung_results[rung].estimate_noise()
        if math.isfinite(noise) or rung == 0:
            return noise
        size_ratio = self.rungs[rung - 1].row_count / self.rungs[rung].row_count
        return self._estimate_noise(rung - 1) * math.sqrt(size_ratio)

    def _get_or_create_trial(self, point: Point, rung: int) -> Trial:
        results = self.rung_results[rung]
        key = self.space.get_cache_key(point)
        if key not in results.trials:
            trial = Trial(point, rung)
            results.add_trial(key, trial)
            self.trials.append(trial)
        return results.trials[key]

    def _run_folds(self, trials: list[Trial], folds: list[int]) -> None:
        """Run those of `folds` that each of `trials` lacks, and store the results."""
        trial_by_task = {
            FitTask(trial.point, trial.rung, fold): trial
            for trial in trials
            for fold in folds
            if fold not in trial.results
        }
        if not trial_by_task:
            return
        # Starting the largest fits first balances the workers. Ordering by fold keeps one slow candidate
        # from occupying all workers until the time budget elapses.
        tasks = sorted(
            trial_by_task, key=lambda task: (-len(self.rungs[task.rung].folds[task.fold].train), task.fold)
        )
        results = self.workers.run_tasks(tasks, self.deadline)
        for task in tasks:
            if task in results:
                self._add_result(trial_by_task[task], task.fold, results[task])
        if len(results) < len(tasks):
            self.log_message("time_budget has elapsed")
            raise TimeBudgetExceededError

    def _add_result(self, trial: Trial, fold: int, result: FoldResult) -> None:
        self.rung_results[trial.rung].add_result(trial, fold, result)
        self.deadline.record_result(result)
        if self.verbose >= DEBUG_VERBOSITY:
            rung = self.rungs[trial.rung]
            params = self.space.get_candidate_params(trial.point)
            scores = ", ".join(f"{name}={score:.6g}" for name, score in result.test_scores.items())
            logger.debug(
                f"[CV {fold + 1}/{max(rung.folds) + 1}] END {params} on {rung.row_count} rows; "
                f"{result.error or scores}; time={result.fit_time + result.score_time:.3f}s"
            )


def _group_folds(folds: list[int], small_stages: bool) -> list[list[int]]:
    """Group `folds` into stages of size 1, 2, 4, ..., or of size 1, 1, 2, 4, ... if `small_stages`.

    The first form occupies two workers sooner, and the second form prunes sooner.
    """
    exponents = range(len(folds).bit_length() + 1)
    stage_ends = [2**exponent if small_stages else 2 ** (exponent + 1) - 1 for exponent in exponents]
    return [folds[start:end] for start, end in pairwise([0, *stage_ends]) if start < len(folds)]
