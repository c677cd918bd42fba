"""Proposes the candidates with the highest acquisition value under a surrogate model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..sampling import get_nearest_distance, sample_design
from ..space import Point
from ..study import Study
from ..trajectory import SearchTrajectory
from .acquisition import Acquisition, AcquisitionInput
from .surrogates import PointArray, Surrogate


@dataclass(frozen=True)
class ProposerConfig:
    """The tuning constants of `ModelBasedProposer`."""

    # A space of at most this many points is rated exhaustively. A larger one is sampled, to bound the cost.
    max_exhaustive_size: int = 2048
    global_sample_count: int = 1024  # Sobol points, divided among the grids.
    min_samples_per_grid: int = 16
    local_sample_count: int = 512  # Random perturbations of the best point.
    max_perturbation_scale: float = 0.3  # The largest standard deviation of one, as a fraction of the axis.
    perturbation_probability: float = 0.5  # For each axis, so that some perturbations are axis-aligned.
    tie_sample_count: int = 32  # Random points from which the farthest are proposed while all scores tie.
    full_data_budget_fraction: float = 0.16  # Reserved for the top rung.
    # The fractions of the budget without improvement that end a rung. Full-data evaluations cost more.
    full_data_stall_fraction: float = 0.08
    sample_stall_fraction: float = 0.32
    min_bounds_radius: float = (
        0.15  # Of the narrowed bounds at the end of the budget, as a fraction of an axis.
    )
    warp_quantile: float = 0.3  # Regrets below this quantile are warped nearly linearly.


@dataclass(eq=False)
class ModelBasedProposer:
    """Proposes `initial_points`, and then batches of the unvisited points with the highest acquisition."""

    study: Study
    initial_points: list[Point]
    surrogate: Surrogate
    acquisition: Acquisition
    xi: float
    get_kappa: Callable[[int], float]  # Takes the number of model-based proposals so far.
    narrow_bounds: bool
    budget: int
    batch_size: int
    config: ProposerConfig = field(default_factory=ProposerConfig)
    _proposal_count: int = 0

    def propose_batches(self, trajectory: SearchTrajectory) -> Iterator[list[Point]]:
        """Yield batches until the current rung has used its part of the budget or stops improving."""
        evaluation_limit = self._get_evaluation_limit(trajectory)
        first_step_index = len(trajectory.steps)
        while self.initial_points and trajectory.evaluation_count < self.budget:
            batch_size = min(self.batch_size, self.budget - trajectory.evaluation_count)
            batch = self.initial_points[:batch_size]
            self.initial_points = self.initial_points[batch_size:]
            yield batch
        while trajectory.evaluation_count < evaluation_limit and not trajectory.has_stalled(self.budget):
            if self._has_rung_stalled(trajectory, first_step_index):
                return
            pool = self._build_pool(trajectory)
            if not pool:
                return
            batch_size = min(self.batch_size, evaluation_limit - trajectory.evaluation_count, len(pool))
            yield self._select_batch(trajectory, pool, batch_size)

    def _get_evaluation_limit(self, trajectory: SearchTrajectory) -> int:
        """Return the `evaluation_count` at which `trajectory` must leave its current rung."""
        remaining_rung_count = self.study.top_rung - trajectory.rung
        if remaining_rung_count > 0:
            sample_budget = round(self.budget * (1 - self.config.full_data_budget_fraction))
            remaining_budget = sample_budget - trajectory.evaluation_count
            return trajectory.evaluation_count + remaining_budget // remaining_rung_count
        if self.study.top_rung > 0:  # The points that were promoted to full data are outside the budget.
            return self.budget + len(trajectory.visited)
        return self.budget

    def _has_rung_stalled(self, trajectory: SearchTrajectory, first_step_index: int) -> bool:
        """Return whether too many proposals since `first_step_index` have failed to improve the score."""
        if trajectory.best_trial is None:
            return False
        if trajectory.rung < self.study.top_rung:
            stall_fraction = self.config.sample_stall_fraction
        elif trajectory.has_informative_prior:
            stall_fraction = self.config.full_data_stall_fraction
        else:
            return False
        stall_count = min(trajectory.stall_count, len(trajectory.steps) - first_step_index)
        return stall_count >= stall_fraction * self.budget

    def _build_pool(self, trajectory: SearchTrajectory) -> list[Point]:
        """Return unvisited points: all of a small space, or else a global and a local sample."""
        space = self.study.space
        config = self.config
        if space.size <= config.max_exhaustive_size:
            points = list(space)
        else:
            count_per_grid = max(config.global_sample_count // len(space.grids), config.min_samples_per_grid)
            points = sample_design(space, "sobol", count_per_grid, self.study.rng)
            if trajectory.best_trial:
                points += self._sample_neighborhood(trajectory.best_trial.point)
        return [point for point in dict.fromkeys(points) if point not in trajectory.visited]

    def _sample_neighborhood(self, center: Point) -> list[Point]:
        """Return Gaussian perturbations of `center`, each with a random scale and a random subset of axes."""
        rng = self.study.rng
        config = self.config
        shape = np.array(self.study.space.shapes[center.grid])
        relative_scales = rng.uniform(0, config.max_perturbation_scale, (config.local_sample_count, 1))
        offsets = rng.normal(0, np.maximum(shape * relative_scales, 1))
        is_perturbed = rng.random(offsets.shape) < config.perturbation_probability
        indices = np.rint(center.indices + np.where(is_perturbed, offsets, 0))
        indices = np.clip(indices, 0, shape - 1).astype(int)
        return [Point(center.grid, tuple(row)) for row in indices.tolist()]

    def _select_batch(self, trajectory: SearchTrajectory, pool: list[Point], batch_size: int) -> list[Point]:
        """Select `batch_size` points of `pool` greedily, refitting the surrogate after each."""
        study = self.study
        trials = [step.trial for step in trajectory.steps]
        evaluated_points = [trial.point for trial in trials]
        rungs = np.array([trial.rung for trial in trials])
        scores = np.array([study.get_score(trial) for trial in trials])
        values = _warp_scores(scores, rungs, self.config.warp_quantile)
        if np.ptp(values) == 0:
            return self._select_farthest(pool, evaluated_points, batch_size)

        best_value = values[rungs == trajectory.rung].max()
        candidates = PointArray.from_points(study.space, pool)
        is_eligible = self._get_bounds_mask(trajectory, candidates, batch_size)
        batch: list[Point] = []
        for _ in range(batch_size):
            self.surrogate.fit(PointArray.from_points(study.space, evaluated_points + batch), rungs, values)
            mean, std = self.surrogate.predict(candidates, trajectory.rung)
            kappa = self.get_kappa(self._proposal_count)
            utilities = self.acquisition(AcquisitionInput(mean, std, best_value, self.xi, kappa, study.rng))
            index = int(np.where(is_eligible, utilities, -np.inf).argmax())
            batch.append(pool[index])
            is_eligible[index] = False
            self._proposal_count += 1
            # Kriging believer: treating the prediction as observed moves the next selection elsewhere.
            rungs = np.append(rungs, trajectory.rung)
            values = np.append(values, min(mean[index], best_value))
        return batch

    def _select_farthest(self, pool: list[Point], evaluated_points: list[Point], count: int) -> list[Point]:
        """Return the `count` points of a random subset of `pool` farthest from `evaluated_points`."""
        indices = self.study.rng.permutation(len(pool))[: self.config.tie_sample_count]
        subset = [pool[index] for index in indices]
        subset.sort(key=lambda point: -get_nearest_distance(self.study.space, point, evaluated_points))
        return subset[:count]

    def _get_bounds_mask(
        self, trajectory: SearchTrajectory, candidates: PointArray, min_count: int
    ) -> np.ndarray:
        """Return a mask of the `candidates` within the narrowed bounds, which hold at least `min_count`."""
        if not self.narrow_bounds or trajectory.best_trial is None:
            return np.ones(len(candidates.grids), dtype=bool)
        space = self.study.space
        center = trajectory.best_trial.point
        ordered_axes = [index for index, axis in enumerate(space.grids[center.grid]) if axis.ordered]
        squared_differences = candidates.compute_squared_differences(PointArray.from_points(space, [center]))
        chebyshev_distances = np.sqrt(squared_differences[:, 0, ordered_axes].max(axis=1, initial=0))
        distances = np.where(candidates.grids == center.grid, chebyshev_distances, 1)
        used_budget_fraction = min(trajectory.evaluation_count / self.budget, 1)
        radius = self.config.min_bounds_radius**used_budget_fraction
        return distances <= max(radius, np.sort(distances)[min_count - 1])


def _warp_scores(scores: np.ndarray, rungs: np.ndarray, quantile: float) -> np.ndarray:
    """Return the standardized negative logarithm of each score's regret within its rung.

    The logarithm keeps very low scores from dominating the surrogate. A NaN gets the largest regret.
    """
    regrets = np.full(len(scores), np.nan)
    is_finite = np.isfinite(scores)
    for rung in np.unique(rungs[is_finite]):
        in_rung = is_finite & (rungs == rung)
        regrets[in_rung] = scores[in_rung].max() - scores[in_rung]
    positive_regrets = regrets[regrets > 0]
    offset = np.quantile(positive_regrets, quantile) if len(positive_regrets) else 1.0
    regrets[~is_finite] = positive_regrets.max(initial=offset)
    values = -np.log(regrets + offset)
    return (values - values.mean()) / (values.std() or 1.0)
