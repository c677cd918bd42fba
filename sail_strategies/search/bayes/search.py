"""Bayesian optimization with adaptive fidelity."""

from numbers import Integral, Real
from typing import ClassVar

from .._sklearn import Interval, StrOptions
from ..adaptive_fidelity import AdaptiveFidelitySearch, TrajectoryRunner
from ..parameters import POSITIVE_INTEGER, Constraints, inherit_parameters
from ..sampling import DESIGNS, sample_design, select_start_points
from ..space import Point
from ..study import Study
from .acquisition import ACQUISITIONS
from .proposer import ModelBasedProposer
from .surrogates import SURROGATES

# The "auto" settings exploit up to the first `n_iter`, balance up to the second, and explore above it.
MAX_SMALL_BUDGET = 10
MAX_MEDIUM_BUDGET = 50
MIN_INITIAL_POINTS = 2  # The surrogate needs two observations.
INITIAL_BUDGET_DIVISOR = 4  # By default, the initial design is a quarter of `n_iter`.
INITIAL_POINTS_PER_GRID = 3  # For a list of grids, as far as half of `n_iter` allows.


@inherit_parameters
class BayesHalvingSearchCV(AdaptiveFidelitySearch):
    """Bayesian search that moves to larger samples of the rows as it converges.

    Parameters
    ----------
    n_iter : int
        Evaluations per start over all zones, not counting at most `promote_k + 1` to enter full data.
    promote_k : int
        The number of best points that are evaluated again in each next zone.
    surrogate : {"gp", "forest"}
        A Gaussian process, or randomised trees as in SMAC.
    acquisition : {"ei", "poi", "ucb", "mes", "auto"}
        Expected improvement, probability of improvement, upper confidence bound or max-value entropy.
    xi : float
        The improvement that "ei" and "poi" ask for, in standard deviations. A larger one explores more.
    kappa, kappa_decay, kappa_decay_delay : float, float, int
        The weight of uncertainty in "ucb", multiplied by the decay at each proposal after the delay.
    initial_design : {"auto", "random", "latin_hypercube", "sobol", "halton"}
        How the points before the first surrogate fit are sampled.
    n_initial_points : int or None
        Their number; by default a quarter of `n_iter`. `start_points` replace them.
    narrow_bounds : bool or "auto"
        Whether proposals stay in a box around the best point that shrinks as the budget runs out.
    batch_size : int
        Proposals evaluated together. Raise it to occupy more than two workers.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree, grid = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, 3]}
    >>> BayesHalvingSearchCV(tree, grid, random_state=0).fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 3}
    """

    n_iter: int = 25
    promote_k: int = 3
    surrogate: str = "gp"
    acquisition: str = "ei"
    xi: float = 0.01
    kappa: float = 2.5
    kappa_decay: float = 1.0
    kappa_decay_delay: int = 0
    initial_design: str = "auto"
    n_initial_points: int | None = None
    narrow_bounds: bool | str = "auto"
    batch_size: int = 2

    # A surrogate averages out the noise of a small sample, so it needs fewer rows than a pattern search.
    _auto_min_rows_lower_bound: ClassVar[int] = 400
    _parameter_constraints: ClassVar[Constraints] = {
        "n_iter": [POSITIVE_INTEGER],
        "promote_k": [POSITIVE_INTEGER],
        "surrogate": [StrOptions(set(SURROGATES))],
        "acquisition": [StrOptions({"auto", *ACQUISITIONS})],
        "xi": [Interval(Real, 0, None, closed="left")],
        "kappa": [Interval(Real, 0, None, closed="left")],
        "kappa_decay": [Interval(Real, 0, 1, closed="right")],
        "kappa_decay_delay": [Interval(Integral, 0, None, closed="left")],
        "initial_design": [StrOptions({"auto", *DESIGNS})],
        "n_initial_points": [POSITIVE_INTEGER, None],
        "narrow_bounds": ["boolean", StrOptions({"auto"})],
        "batch_size": [POSITIVE_INTEGER],
    }

    def _run_trajectories(self, runner: TrajectoryRunner) -> None:
        study = runner.study
        narrow_bounds = (
            self.n_iter <= MAX_SMALL_BUDGET if self.narrow_bounds == "auto" else self.narrow_bounds
        )
        for start in select_start_points(study.space, study.start_points, self.n_starts, study.rng):
            initial_points = self._list_initial_points(study, start)
            proposer = ModelBasedProposer(
                study,
                initial_points=initial_points[MIN_INITIAL_POINTS:],
                surrogate=SURROGATES[self.surrogate](study.rng),
                acquisition=ACQUISITIONS[self._resolve_acquisition()],
                xi=self.xi,
                get_kappa=self._get_kappa,
                narrow_bounds=bool(narrow_bounds),
                budget=self.n_iter,
                batch_size=self.batch_size,
            )
            trajectory = runner.start_trajectory(initial_points[:MIN_INITIAL_POINTS])
            runner.run_to_convergence(trajectory, proposer, self.promote_k, self.n_iter)

    def _list_initial_points(self, study: Study, start: Point) -> list[Point]:
        """Return the points to evaluate before the surrogate is used, beginning with `start`."""
        if start in study.start_points:
            return [start, *study.start_points[self.n_starts :]][: self.n_iter]
        space = study.space
        grid_count = len(space.grids)
        count_for_grids = max(grid_count, min(INITIAL_POINTS_PER_GRID * grid_count, self.n_iter // 2))
        default_count = max(self.n_iter // INITIAL_BUDGET_DIVISOR, MIN_INITIAL_POINTS, count_for_grids)
        count = self.n_initial_points or default_count
        samples = sample_design(space, self._resolve_initial_design(), count, study.rng)
        points = list(dict.fromkeys([start, *space.list_centers(), *samples]))
        return points[: min(count, self.n_iter)]

    def _resolve_acquisition(self) -> str:
        if self.acquisition != "auto":
            return self.acquisition
        if self.n_iter <= MAX_SMALL_BUDGET:
            return "poi"
        return "ei" if self.n_iter <= MAX_MEDIUM_BUDGET else "ucb"

    def _resolve_initial_design(self) -> str:
        if self.initial_design != "auto":
            return self.initial_design
        return "latin_hypercube" if self.n_iter <= MAX_SMALL_BUDGET else "sobol"

    def _get_kappa(self, proposal_count: int) -> float:
        """Return `kappa` after its decay over `proposal_count` model-based proposals."""
        return self.kappa * self.kappa_decay ** max(0, proposal_count - self.kappa_decay_delay)


@inherit_parameters
class ForestSearchCV(BayesHalvingSearchCV):
    """The Bayesian search with a forest as its surrogate, as in SMAC."""

    surrogate: str = "forest"
