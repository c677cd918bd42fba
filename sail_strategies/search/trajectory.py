"""The sequence of evaluations from one start point, through the search space and up the rungs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .rung_results import RankKey, Trial
from .space import Point
from .study import Study

# The values of "event" in `search_history_`.
PROPOSAL_EVENT = "trial"
PROMOTION_EVENT = "climb-rescore"
FULL_DATA_PROMOTION_EVENT = "final-polish"


class TrajectoryStep(NamedTuple):
    """The first visit of a trajectory to a point in a rung."""

    trial: Trial
    event: str
    improved: bool


@dataclass(eq=False)
class SearchTrajectory:
    """The state of a search from one start point. Proposers read it, and `visit_points` updates it."""

    study: Study
    rung: int
    is_warm_start: bool
    racing_margins: Sequence[float] | None = None  # By rung. None runs every fold.
    steps: list[TrajectoryStep] = field(default_factory=list)
    visited: dict[Point, Trial] = field(default_factory=dict)  # In the current rung.
    best_trial: Trial | None = None  # In the current rung.
    move_distances: list[float] = field(default_factory=list)  # Between consecutive best points.
    evaluation_count: int = 0  # Evaluations that were not in the cache.
    stall_count: int = 0  # Proposals since the last improvement.
    has_informative_prior: bool = False  # Whether the scores in the previous rung differed.
    converged: bool = False

    def visit_points(self, points: Sequence[Point], event: str = PROPOSAL_EVENT) -> bool:
        """Evaluate `points` in the current rung, and return whether `best_trial` changed."""
        study = self.study
        previous_best = self.best_trial
        previous_trial_count = len(study.trials)
        if self.racing_margins:
            trials = study.evaluate_points(points, self.rung, previous_best, self.racing_margins[self.rung])
        else:
            trials = study.evaluate_points(points, self.rung)
        self.evaluation_count += len(study.trials) - previous_trial_count
        for point, trial in zip(points, trials, strict=True):
            self._record_visit(point, trial, event)

        if self.best_trial is None or self.best_trial is previous_best:
            return False
        if previous_best and event == PROPOSAL_EVENT:
            self.move_distances.append(
                study.space.compute_distance(previous_best.point, self.best_trial.point)
            )
        study.log_message("New best", self.best_trial)
        return True

    def promote_to(self, rung: int, promotion_count: int) -> None:
        """Move to the larger `rung`, and evaluate the best `promotion_count` points there."""
        study = self.study
        ranked_trials = study.rung_results[self.rung].rank_trials(self.visited.values())
        promoted_points = [trial.point for trial in ranked_trials[:promotion_count]]
        study.log_message(f"Promoting to {study.rungs[rung].row_count} rows")
        self.has_informative_prior = not self.is_tied()
        self.rung = rung
        self.visited = {}
        self.best_trial = None
        event = FULL_DATA_PROMOTION_EVENT if rung == study.top_rung else PROMOTION_EVENT
        # The first start point is scored in every rung, so that a small sample alone cannot reject it.
        self.visit_points(study.start_points[:1], event)
        self.visit_points([point for point in promoted_points if point not in self.visited], event)

    def mark_converged(self) -> None:
        self.converged = True

    def get_current_point(self) -> Point:
        """Return the best point of the current rung, or its first point if all have failed."""
        return self.best_trial.point if self.best_trial else next(iter(self.visited))

    def get_rank_key(self, point: Point) -> RankKey:
        """Return the sort key of `point`, which must have been visited in the current rung."""
        return self.study.rung_results[self.rung].get_rank_key(self.visited[point])

    def is_tied(self) -> bool:
        """Return whether all points visited in the current rung have the same score, or none has a score."""
        return len(set(map(self.get_rank_key, self.visited))) == 1

    def has_stalled(self, budget: int) -> bool:
        """Return whether a warm-started trajectory of `budget` evaluations has stopped improving."""
        return self.is_warm_start and self.stall_count >= self.study.get_stall_limit(budget)

    def _record_visit(self, point: Point, trial: Trial, event: str) -> None:
        results = self.study.rung_results[self.rung]
        improved = results.is_complete(trial) and (
            self.best_trial is None or results.get_rank_key(trial) > results.get_rank_key(self.best_trial)
        )
        if improved:
            self.best_trial = trial
            self.stall_count = 0
        elif self.best_trial and point not in self.study.start_points:
            self.stall_count += 1
        if point not in self.visited:
            self.steps.append(TrajectoryStep(trial, event, improved))
        self.visited[point] = trial
