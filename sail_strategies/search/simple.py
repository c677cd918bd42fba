"""Grid and random search: candidates in a fixed order, each on all rows."""

from collections.abc import Iterable
from typing import ClassVar

from .base import BaseSearch
from .parameters import POSITIVE_INTEGER, Constraints, inherit_parameters
from .sampling import sample_without_replacement
from .space import Point
from .study import Study
from .trajectory import SearchTrajectory

WARM_BATCH_SIZE = 2  # Candidates between two checks of whether a warm-started search has stalled.
MAX_EXHAUSTIVE_SIZE = 1_000_000  # A grid search holds the list of all candidates in memory.


@inherit_parameters
class GridSearchCV(BaseSearch):
    """Evaluate every candidate.

    With `start_points`, evaluate by increasing distance from the first, until the score stops improving.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree, grid = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, 3]}
    >>> GridSearchCV(tree, grid).fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 3}
    """

    def _search(self, study: Study) -> None:
        if study.space.size > MAX_EXHAUSTIVE_SIZE:
            raise ValueError(
                f"param_grid has {study.space.size:,} candidates; a grid search takes at most "
                f'{MAX_EXHAUSTIVE_SIZE:,}. Use fewer values, or the "bayes" or "random" search.'
            )
        points = list(study.space)
        if study.start_points:
            points.sort(key=lambda point: study.space.compute_distance(point, study.start_points[0]))
        _evaluate_in_order(self, study, points, len(points))


@inherit_parameters
class RandomSearchCV(BaseSearch):
    """Evaluate `n_iter` distinct random candidates. The grids of a list alternate, whatever their sizes.

    Parameters
    ----------
    n_iter : int
        Distinct candidates to try.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree, grid = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, 3]}
    >>> RandomSearchCV(tree, grid, random_state=0).fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 3}
    """

    n_iter: int = 25

    _parameter_constraints: ClassVar[Constraints] = {"n_iter": [POSITIVE_INTEGER]}

    def _search(self, study: Study) -> None:
        points = sample_without_replacement(study.space, self.n_iter, study.rng)
        _evaluate_in_order(self, study, points, self.n_iter)


def _evaluate_in_order(search: BaseSearch, study: Study, points: Iterable[Point], budget: int) -> None:
    """Evaluate the start points and then `points` on all rows, up to `budget` distinct candidates."""
    candidates = list(dict.fromkeys([*study.start_points, *points]))[:budget]
    trajectory = SearchTrajectory(study, rung=study.top_rung, is_warm_start=bool(study.start_points))
    # Batches are small only if the search may stop between them.
    if trajectory.is_warm_start:
        batch_size = WARM_BATCH_SIZE
    elif search.time_budget is not None:
        batch_size = study.workers.get_concurrency()
    else:
        batch_size = budget
    for start in range(0, len(candidates), batch_size):
        if trajectory.has_stalled(budget):
            break
        trajectory.visit_points(candidates[start : start + batch_size])
