"""The shared part of the pattern and Bayesian searches, which use more rows as they converge."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Integral
from statistics import fmean
from typing import Any, ClassVar, Protocol

from ._sklearn import Interval
from .base import MultiFidelitySearch
from .parameters import POSITIVE_INTEGER, Constraints, inherit_parameters
from .rung_results import Trial
from .space import Point
from .study import Study, TimeBudgetExceededError
from .trajectory import SearchTrajectory, TrajectoryStep

TIE_COUNT_FOR_PROMOTION = 6  # A rung in which this many candidates all tie is uninformative.
# With a single rung, a space of at most this many candidates is cheap enough to score on every fold.
MAX_SPACE_SIZE_WITHOUT_RACING = 12
SINGLE_RUNG_RACING_MARGIN = 0.25  # In standard errors.
DISTANCE_TOLERANCE = 1e-9  # Absorbs rounding errors when distances are compared.


class Proposer(Protocol):
    """Chooses the next points of a trajectory."""

    def propose_batches(self, trajectory: SearchTrajectory) -> Iterator[list[Point]]:
        """Yield batches of points for the current rung. It is called again after each promotion.

        `trajectory` holds the results of a batch before the next batch is requested.
        """


def select_rung(move_distances: Sequence[float], warmup: int, top_rung: int, smallest_step: float) -> int:
    """Return the rung that the last of `move_distances` qualifies for. Shorter moves give higher rungs.

    The reference radius is the mean move between the first `warmup` best points, rounded down to a multiple
    of `smallest_step`. The threshold of each rung falls linearly from there to `smallest_step`.
    """
    if len(move_distances) < warmup:
        return 0
    mean_warmup_move = fmean(move_distances[: warmup - 1])
    radius = int(mean_warmup_move / smallest_step + DISTANCE_TOLERANCE) * smallest_step
    for rung in range(top_rung, 0, -1):
        threshold = max(smallest_step, radius * (top_rung - rung) / top_rung)
        if move_distances[-1] <= threshold + DISTANCE_TOLERANCE:
            return rung
    return 0


class TrajectoryRunner:
    """Starts the trajectories of one study, and decides when to promote them to a larger rung."""

    def __init__(self, study: Study, warmup: int, racing_margins: list[float] | None) -> None:
        self.study = study
        self.trajectories: list[SearchTrajectory] = []
        self._warmup = warmup
        self._racing_margins = racing_margins

    def start_trajectory(self, points: Sequence[Point]) -> SearchTrajectory:
        """Create a trajectory and evaluate its first `points`."""
        study = self.study
        rung = study.top_rung if study.space.size == 1 else 0  # A single candidate needs no screening.
        is_warm_start = points[0] in study.start_points
        trajectory = SearchTrajectory(study, rung, is_warm_start, self._racing_margins)
        self.trajectories.append(trajectory)
        trajectory.visit_points(points)
        return trajectory

    def search_rung(self, trajectory: SearchTrajectory, proposer: Proposer) -> int:
        """Evaluate the batches of `proposer` in the current rung, and return the rung to continue in."""
        top_rung = self.study.top_rung
        for batch in proposer.propose_batches(trajectory):
            improved = trajectory.visit_points(batch)
            if improved:
                rung = select_rung(
                    trajectory.move_distances, self._warmup, top_rung, self.study.space.smallest_step
                )
                if rung > trajectory.rung:
                    return rung
            has_enough_points = len(trajectory.visited) >= TIE_COUNT_FOR_PROMOTION
            if trajectory.rung < top_rung and has_enough_points and trajectory.is_tied():
                break
        return trajectory.rung + 1

    def run_to_convergence(
        self, trajectory: SearchTrajectory, proposer: Proposer, promotion_count: int, budget: float = math.inf
    ) -> None:
        """Search rung after rung up to full data, promoting the best `promotion_count` points each time.

        A promotion that would exhaust `budget`, a number of evaluations, goes directly to full data.
        """
        top_rung = self.study.top_rung
        next_rung = self.search_rung(trajectory, proposer)
        while next_rung <= top_rung:
            if trajectory.evaluation_count + promotion_count >= budget:
                next_rung = top_rung
            trajectory.promote_to(next_rung, promotion_count)
            next_rung = self.search_rung(trajectory, proposer)
        trajectory.mark_converged()


@inherit_parameters
class AdaptiveFidelitySearch(MultiFidelitySearch):
    """A search that moves to larger samples as the distance between consecutive best points decreases.

    Parameters
    ----------
    warmup : int
        The number of best points, the start included, whose mean distance defines a short move.
    n_starts : int
        Independent searches that share one cache.
    racing : bool
        Whether a candidate that is clearly worse after its first folds skips the remaining folds.

    Attributes
    ----------
    local_optima_ : list of dict
        The final point of each start on full data, best first.
    search_history_ : list of dict
        The trajectory of each start.
    """

    warmup: int = 3
    n_starts: int = 1
    racing: bool = True

    _full_data_racing_margin: ClassVar[float] = 0.0  # In standard errors.
    _parameter_constraints: ClassVar[Constraints] = {
        "warmup": [Interval(Integral, 3, None, closed="left")],
        "n_starts": [POSITIVE_INTEGER],
        "racing": ["boolean"],
    }

    @abstractmethod
    def _run_trajectories(self, runner: TrajectoryRunner) -> None:
        """Start the trajectories with `runner`, and run them to convergence."""

    def _search(self, study: Study) -> None:
        runner = TrajectoryRunner(study, self.warmup, self._get_racing_margins(study))
        with suppress(TimeBudgetExceededError):
            self._run_trajectories(runner)
        best_trial = study.ensure_best_trial()  # This may complete a trial, and so change its score.
        self.search_history_ = [
            self._build_history_entry(trajectory, start_index, step_index)
            for start_index, trajectory in enumerate(runner.trajectories)
            for step_index, step in enumerate(trajectory.steps)
            if self._is_in_history(step)
        ]
        self.local_optima_ = _list_local_optima(study, runner.trajectories, best_trial)

    def _get_racing_margins(self, study: Study) -> list[float] | None:
        """Return, by rung, the standard errors by which a candidate may trail without being pruned."""
        if not self.racing:
            return None
        if study.top_rung > 0:
            # The smaller rungs only select points for promotion, so they prune every candidate that trails.
            return [0.0] * study.top_rung + [self._full_data_racing_margin]
        return [SINGLE_RUNG_RACING_MARGIN] if study.space.size > MAX_SPACE_SIZE_WITHOUT_RACING else None

    def _is_in_history(self, step: TrajectoryStep) -> bool:
        """Return whether `search_history_` gets an entry for `step`."""
        return True

    def _build_history_entry(
        self, trajectory: SearchTrajectory, start_index: int, step_index: int
    ) -> dict[str, Any]:
        study = trajectory.study
        step = trajectory.steps[step_index]
        return {
            "start": start_index,
            "trial": step_index,
            "event": step.event,
            "params": study.space.get_candidate_params(step.trial.point),
            "fraction": study.rungs[step.trial.rung].row_count / study.rungs[-1].row_count,
            "score": study.get_score(step.trial),
            "improved": step.improved,
            "converged": trajectory.converged and step.trial is trajectory.best_trial,
        }


def _list_local_optima(
    study: Study, trajectories: list[SearchTrajectory], best_trial: Trial
) -> list[dict[str, Any]]:
    """Return `local_optima_`. It holds only `best_trial` if no trajectory reached full data."""
    starts_by_optimum: dict[Trial, list[Point]] = {}
    for trajectory in trajectories:
        if trajectory.best_trial and trajectory.rung == study.top_rung:
            starts_by_optimum.setdefault(trajectory.best_trial, []).append(trajectory.steps[0].trial.point)
    if not starts_by_optimum:
        starts_by_optimum[best_trial] = []
    return [
        {
            "params": study.space.get_candidate_params(trial.point),
            "score": study.get_score(trial),
            "n_starts_converged": len(starts_by_optimum[trial]),
            "start_points": [study.space.get_candidate_params(point) for point in starts_by_optimum[trial]],
        }
        for trial in study.rung_results[study.top_rung].rank_trials(starts_by_optimum)
    ]
