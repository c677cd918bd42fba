"""Hooke-Jeeves pattern search with adaptive fidelity."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

from joblib import effective_n_jobs

from ._sklearn import Interval, StrOptions
from .adaptive_fidelity import AdaptiveFidelitySearch, TrajectoryRunner
from .parameters import Constraints, inherit_parameters
from .sampling import select_start_points
from .space import Axis, Point
from .trajectory import SearchTrajectory, TrajectoryStep

PROMOTION_COUNT = 3  # The best points that are evaluated again in the next rung.
CONTRACTION_FACTOR = 0.5
MIN_POLL_BATCH_SIZE = 2  # Probes per batch of an opportunistic poll, so that two workers are occupied.
COMPLETE_POLL_WORKERS_PER_FOLD = 2  # From this many workers per fold, poll="auto" means "complete".
# The initial step is the axis length divided by this. From the center, a step of half the axis would reach
# only its ends, which are seldom good.
COLD_STEP_DIVISOR = 4
WARM_STEP_DIVISOR = 8


@dataclass
class MeshProposer:
    """Proposes the points one step away from the best point of a trajectory, along each of `axes`."""

    axes: tuple[Axis, ...]
    step_sizes: list[int]  # In indices, by axis.
    complete_poll: bool
    expansion_factor: float
    eager_contraction: bool

    def propose_batches(self, trajectory: SearchTrajectory) -> Iterator[list[Point]]:
        """Poll around the best point, and contract the mesh, until a poll at step size 1 fails."""
        while True:
            origin = trajectory.get_current_point()
            if self.complete_poll:
                yield from self._poll_completely(trajectory)
            else:
                yield from self._poll_opportunistically(trajectory)
            is_finest_mesh = max(self.step_sizes, default=1) == 1
            if is_finest_mesh and trajectory.get_current_point() == origin:
                yield self._propose_diagonal(trajectory)
            if trajectory.get_current_point() != origin:
                self._scale_steps(self.expansion_factor)
                yield from self._propose_pattern_moves(trajectory, origin)
            elif is_finest_mesh:
                return
            else:
                self._scale_steps(CONTRACTION_FACTOR)

    def _poll_opportunistically(self, trajectory: SearchTrajectory) -> Iterator[list[Point]]:
        """Probe the axes in small batches, each around the best point so far."""
        pending_axes = list(range(len(self.axes)))
        while pending_axes:
            batch: list[Point] = []
            while pending_axes and len(batch) < MIN_POLL_BATCH_SIZE:
                batch += self._list_probes(trajectory, pending_axes.pop(0))
            if batch:
                yield batch

    def _poll_completely(self, trajectory: SearchTrajectory) -> Iterator[list[Point]]:
        """Probe all axes in one batch, then propose the point that combines the best value of each."""
        center = trajectory.get_current_point()
        probes_by_axis = [self._list_probes(trajectory, axis_index) for axis_index in range(len(self.axes))]
        yield list(itertools.chain.from_iterable(probes_by_axis))
        best_by_axis = [max([center, *probes], key=trajectory.get_rank_key) for probes in probes_by_axis]
        indices = tuple(point.indices[axis_index] for axis_index, point in enumerate(best_by_axis))
        yield [Point(center.grid, indices)]

    def _propose_diagonal(self, trajectory: SearchTrajectory) -> list[Point]:
        """Combine the best steps of the two best axes, to follow a ridge that is not axis-aligned."""
        center = trajectory.get_current_point()
        best_steps = []
        for axis_index in range(len(self.axes)):
            scored_steps = [
                (trajectory.get_rank_key(point).score, axis_index, point)
                for point in self._list_neighbors(center, axis_index)
                if point != center and point in trajectory.visited
            ]
            if scored_steps:
                best_steps.append(max(scored_steps))
        indices = list(center.indices)
        for _, axis_index, point in sorted(best_steps)[-2:]:
            indices[axis_index] = point.indices[axis_index]
        diagonal = Point(center.grid, tuple(indices))
        return [] if diagonal in trajectory.visited else [diagonal]

    def _list_probes(self, trajectory: SearchTrajectory, axis_index: int) -> list[Point]:
        """Return the unvisited neighbors of the best point along one axis."""
        neighbors = self._list_neighbors(trajectory.get_current_point(), axis_index)
        probes = [point for point in neighbors if point not in trajectory.visited]
        if not trajectory.has_informative_prior:
            return probes

        # After an informative rung, skip a probe whose value on this axis was tried at an adjacent point.
        def was_tried_nearby(probe: Point) -> bool:
            return any(
                probe.indices[axis_index] == point.indices[axis_index]
                and math.dist(probe.indices, point.indices) == 1
                for point in trajectory.visited
            )

        return [probe for probe in probes if not was_tried_nearby(probe)]

    def _list_neighbors(self, center: Point, axis_index: int) -> list[Point]:
        """Return the points one step from `center` on an ordered axis, or all values of an unordered axis."""
        axis = self.axes[axis_index]
        index = center.indices[axis_index]
        step_size = self.step_sizes[axis_index]
        if axis.ordered:
            targets = [min(index + step_size, len(axis) - 1), max(index - step_size, 0)]
        else:
            targets = list(range(len(axis)))
        prefix = center.indices[:axis_index]
        suffix = center.indices[axis_index + 1 :]
        return [Point(center.grid, (*prefix, target, *suffix)) for target in targets]

    def _propose_pattern_moves(self, trajectory: SearchTrajectory, origin: Point) -> Iterator[list[Point]]:
        """Double the displacement of the best point from `origin`, for as long as the score improves."""
        while True:
            center = trajectory.get_current_point()
            indices = tuple(
                min(max(2 * index - origin_index, 0), len(axis) - 1) if axis.ordered else index
                for axis, origin_index, index in zip(self.axes, origin.indices, center.indices, strict=True)
            )
            target = Point(center.grid, indices)
            if target not in trajectory.visited:
                yield [target]
            if trajectory.get_current_point() == center:
                if self.eager_contraction:
                    self._scale_steps(CONTRACTION_FACTOR)
                return

    def _scale_steps(self, factor: float) -> None:
        """Multiply the step sizes by `factor`, keeping each between 1 and half its axis."""
        round_step = math.ceil if factor > 1 else math.floor
        self.step_sizes = [
            max(1, min(round_step(step_size * factor), len(axis) // 2))
            for axis, step_size in zip(self.axes, self.step_sizes, strict=True)
        ]


def _get_initial_step_size(axis: Axis, is_warm_start: bool) -> int:
    if is_warm_start:
        return max(1, len(axis) // WARM_STEP_DIVISOR)
    return max(1, (len(axis) + COLD_STEP_DIVISOR // 2) // COLD_STEP_DIVISOR)  # Rounds half up.


@inherit_parameters
class PatternSearchCV(AdaptiveFidelitySearch):
    """Hooke-Jeeves pattern search that moves to larger samples of the rows as it converges.

    Parameters
    ----------
    poll : {"auto", "complete", "opportunistic"}
        "complete" probes every axis in one batch; "opportunistic" moves as soon as a probe improves.
        "auto" is "complete" when there are at least two workers per fold.
    mesh_expansion : float
        Multiplies the steps after a successful poll.
    contraction : {"patient", "eager"}
        "patient" halves the steps after a failed poll; "eager" after a failed pattern move as well.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree, grid = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, 3]}
    >>> PatternSearchCV(tree, grid).fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 3}
    """

    poll: str = "auto"
    mesh_expansion: float = 1.0
    contraction: str = "patient"

    # Pruning a probe because of one noisy fold would exclude a whole direction, so the margin is positive.
    _full_data_racing_margin: ClassVar[float] = 0.25
    _parameter_constraints: ClassVar[Constraints] = {
        "poll": [StrOptions({"auto", "complete", "opportunistic"})],
        "mesh_expansion": [Interval(Real, 1, None, closed="left")],
        "contraction": [StrOptions({"patient", "eager"})],
    }

    def _run_trajectories(self, runner: TrajectoryRunner) -> None:
        study = runner.study
        # Every grid of a list gets a start point, and the best `n_starts` trajectories continue.
        covered_grids = {point.grid for point in study.start_points}
        centers = [center for center in study.space.list_centers() if center.grid not in covered_grids]
        required_starts = [*study.start_points, *centers]
        start_count = max(self.n_starts, len(required_starts))
        starts = select_start_points(study.space, required_starts, start_count, study.rng)
        trajectories = [runner.start_trajectory([start]) for start in starts]
        proposers = {trajectory: self._create_proposer(trajectory) for trajectory in trajectories}
        if len(trajectories) > self.n_starts:
            if not study.start_points:
                for trajectory in trajectories:
                    runner.search_rung(trajectory, proposers[trajectory])
            # The smallest rung favors simple models, so the grids are compared in the next one.
            if study.top_rung > 0:
                for trajectory in trajectories:
                    trajectory.promote_to(1, promotion_count=1)
            trajectories.sort(
                key=lambda trajectory: trajectory.get_rank_key(trajectory.get_current_point()), reverse=True
            )
        for trajectory in trajectories[: self.n_starts]:
            runner.run_to_convergence(trajectory, proposers[trajectory], PROMOTION_COUNT)

    def _create_proposer(self, trajectory: SearchTrajectory) -> MeshProposer:
        study = trajectory.study
        axes = study.space.grids[trajectory.get_current_point().grid]
        fold_count = len(study.rungs[0].folds)
        has_spare_workers = effective_n_jobs(self.n_jobs) >= COMPLETE_POLL_WORKERS_PER_FOLD * fold_count
        return MeshProposer(
            axes,
            step_sizes=[_get_initial_step_size(axis, trajectory.is_warm_start) for axis in axes],
            complete_poll=self.poll == "complete" or (self.poll == "auto" and has_spare_workers),
            expansion_factor=self.mesh_expansion,
            eager_contraction=self.contraction == "eager",
        )

    def _is_in_history(self, step: TrajectoryStep) -> bool:
        return step.improved

    def _build_history_entry(
        self, trajectory: SearchTrajectory, start_index: int, step_index: int
    ) -> dict[str, Any]:
        entry = super()._build_history_entry(trajectory, start_index, step_index)
        entry["climber"] = start_index
        if trajectory.steps[step_index].trial is trajectory.best_trial:
            entry["status"] = "converged" if trajectory.converged else "stopped"
        return entry
