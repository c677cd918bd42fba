"""Runs a study with an Optuna sampler and pruner, through Optuna's ask-and-tell interface."""

import copy
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .dependencies import import_optional
from .encoding import PointEncoder
from .rungs import REDUCTION_FACTOR
from .sampling import draw_seed, sample_without_replacement
from .space import Point
from .study import Study

REPLACEMENT_POOL_SIZE = 256  # Unvisited random points from which a repeated proposal is replaced.
# TPE and the Gaussian process draw a third of `n_iter` at random first, within these bounds.
STARTUP_BUDGET_DIVISOR = 3
MIN_STARTUP_TRIALS = 2
MAX_STARTUP_TRIALS = 10
MEDIAN_PRUNER_STARTUP_TRIALS = 3
CMAES_SOURCE_TRIAL_COUNT = 10  # CMA-ES initializes itself from the best tenth of its source trials.
NUMERIC_ONLY_SAMPLERS = ("cmaes", "qmc")


@contextmanager
def silence_optuna() -> Iterator[None]:
    """Suppress Optuna's progress messages and its warnings about experimental features."""
    experimental_warning = import_optional("optuna").exceptions.ExperimentalWarning
    logger = logging.getLogger("optuna")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=experimental_warning):
            yield
    finally:
        logger.setLevel(previous_level)


class OptunaDriver:
    """Evaluates up to `n_iter` distinct candidates from `sampler`, rung by rung until `pruner` stops them."""

    def __init__(self, study: Study, sampler: Any, pruner: Any, n_iter: int) -> None:
        self._optuna = import_optional("optuna")
        self._study = study
        self._budget = min(n_iter, study.space.size)
        self._encoder = PointEncoder(study.space)
        self._distributions = self._build_distributions(use_categorical=sampler not in NUMERIC_ONLY_SAMPLERS)
        self._optuna_study = self._optuna.create_study(
            study_name="search",  # Hyperband assigns trials to brackets by a hash of this name.
            direction="maximize",
            sampler=self._create_sampler(sampler) if isinstance(sampler, str) else copy.deepcopy(sampler),
            pruner=self._create_pruner(pruner) if isinstance(pruner, str | None) else copy.deepcopy(pruner),
        )

    def run_trials(self) -> None:
        """Evaluate candidates until the budget is used or a warm-started search stalls."""
        study = self._study
        for point in study.start_points or study.space.list_centers():
            self._enqueue_point(point)
        visited: set[Point] = set()
        while len(visited) < self._budget and not study.has_stalled(self._budget):
            optuna_trial = self._optuna_study.ask(self._distributions)
            point = self._encoder.decode_point(optuna_trial.params)
            self._run_trial(optuna_trial, point)
            if point in visited:
                # A sampler that has converged would propose the same point indefinitely.
                self._enqueue_point(self._find_nearest_unvisited(point, visited))
            else:
                study.finish_candidate(point)
                visited.add(point)

    def _enqueue_point(self, point: Point) -> None:
        self._optuna_study.enqueue_trial(self._encoder.encode_point(point))

    def _run_trial(self, optuna_trial: Any, point: Point) -> None:
        """Evaluate `point` in successive rungs until it is pruned, and report the outcome to Optuna."""
        study = self._study
        for rung in range(len(study.rungs)):
            (trial,) = study.evaluate_points([point], rung)
            score = study.get_score(trial)
            if rung == study.top_rung:
                break
            optuna_trial.report(score, REDUCTION_FACTOR**rung)
            if optuna_trial.should_prune() and point not in study.start_points:
                score = math.nan
                break
        if math.isfinite(score):
            self._optuna_study.tell(optuna_trial, score)
        else:  # Samplers ignore a failed trial, but avoid the region of a pruned one.
            self._optuna_study.tell(optuna_trial, state=self._optuna.trial.TrialState.PRUNED)

    def _find_nearest_unvisited(self, point: Point, visited: set[Point]) -> Point:
        space = self._study.space
        pool = sample_without_replacement(space, len(visited) + REPLACEMENT_POOL_SIZE, self._study.rng)
        unvisited = [candidate for candidate in pool if candidate not in visited]
        return min(unvisited, key=lambda candidate: space.compute_distance(point, candidate))

    def _build_distributions(self, use_categorical: bool) -> dict[str, Any]:
        """Return a distribution over the indices of each dimension."""
        distributions = {}
        for name, dimension in self._encoder.dimensions.items():
            if use_categorical and not dimension.ordered:
                distributions[name] = self._optuna.distributions.CategoricalDistribution(
                    range(dimension.size)
                )
            else:
                distributions[name] = self._optuna.distributions.IntDistribution(0, dimension.size - 1)
        return distributions

    def _create_sampler(self, name: str) -> Any:
        samplers = self._optuna.samplers
        start_points = self._study.start_points
        seed = draw_seed(self._study.rng)
        if start_points:
            startup_count = MIN_STARTUP_TRIALS
        else:
            startup_count = min(
                MAX_STARTUP_TRIALS, max(MIN_STARTUP_TRIALS, self._budget // STARTUP_BUDGET_DIVISOR)
            )
        if name == "cmaes":
            import_optional("cmaes")
            source_trials = self._build_source_trials(start_points[0]) if start_points else None
            return samplers.CmaEsSampler(seed=seed, source_trials=source_trials)
        if name == "qmc":
            return samplers.QMCSampler(seed=seed, scramble=True)
        if name == "gp":
            import_optional("torch")
            return samplers.GPSampler(seed=seed, n_startup_trials=startup_count)
        if name == "tpe":
            return samplers.TPESampler(seed=seed, n_startup_trials=startup_count)
        return samplers.RandomSampler(seed=seed)

    def _build_source_trials(self, start: Point) -> list[Any]:
        """Return synthetic trials that center the initial distribution of CMA-ES on `start`."""
        distributions = {
            name: distribution
            for name, distribution in self._distributions.items()
            if not distribution.single()
        }
        indices = self._encoder.encode_point(start)
        params = {
            name: indices.get(name, distribution.high // 2) for name, distribution in distributions.items()
        }
        trial = self._optuna.trial.create_trial(params=params, distributions=distributions, value=0.0)
        return [trial] * CMAES_SOURCE_TRIAL_COUNT

    def _create_pruner(self, name: str | None) -> Any:
        pruners = self._optuna.pruners
        if name == "median":
            return pruners.MedianPruner(n_startup_trials=MEDIAN_PRUNER_STARTUP_TRIALS)
        if name == "successive_halving":
            return pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION_FACTOR)
        if name == "hyperband":
            max_resource = REDUCTION_FACTOR**self._study.top_rung
            return pruners.HyperbandPruner(
                min_resource=1, max_resource=max_resource, reduction_factor=REDUCTION_FACTOR
            )
        return pruners.NopPruner()
