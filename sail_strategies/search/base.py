"""The base classes of the searches. `fit` is implemented once, and each method implements `_search`."""

import copy
import math
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags, get_tags, indexable

from ._sklearn import BaseSearchCV, HasMethods, Interval, StrOptions
from .backends import Backend, BackendSpec, Deadline, LocalBackend
from .evaluator import (
    SINGLE_METRIC_NAME,
    Evaluator,
    TransformerCache,
    check_parameter_names,
    clone_with_params,
    count_fixed_steps,
)
from .folds import Rung, SplitData, split_data
from .log import log_to_console
from .parameters import POSITIVE_INTEGER, Constraints, check_keywords, inherit_parameters
from .results import build_cv_results, log_summary, warn_about_failures
from .rung_results import Trial
from .rungs import (
    DEFAULT_MIN_ROWS,
    DEFAULT_ZONES,
    DataZones,
    build_rungs,
    compute_rung_sizes,
    validate_subsample_columns,
)
from .sampling import SEED_LIMIT, draw_seed
from .space import ParamGrid, Params, Space
from .study import Study, TimeBudgetExceededError

MEAN_SCORE_PREFIX = "mean_test_"
MAX_ZONE_COUNT = 1000


@dataclass(eq=False, repr=False)
class BaseSearch(BaseSearchCV):
    """The parameters and results that all searches share.

    Parameters
    ----------
    estimator : estimator
        The scikit-learn estimator or pipeline to tune.
    param_grid : dict or list of dict
        Values are lists, `(low, high, num)` ranges, `(low, high, num, "log")` ranges or distributions.
    scoring : str, callable, list, dict or None
        As in scikit-learn. Candidates are ranked by the metric that `refit` names, or else by the first.
    n_jobs : int or None
        Fits to run in parallel on this machine; -1 uses every core.
    refit : bool, str or callable
        Whether to fit the best candidate on all rows, as `best_estimator_`.
    cv : int, splitter, iterable of (train, test) or None
        The folds, as in scikit-learn. None means five.
    verbose : int
        1 logs the search's decisions and a closing summary, and 2 every evaluation and fold as well.
    random_state : int, RandomState or None
        Seeds the search, and a splitter that shuffles without a seed.
    pre_dispatch : int or str
        Fits that are queued at a time, as in joblib.
    error_score : float or "raise"
        The score of a fold on which fitting or scoring fails, with a warning. NaN disqualifies the candidate.
    return_train_score : bool
        Whether `cv_results_` holds training scores too.
    start_points : list of dict or None
        Candidates to evaluate first. A search with start points stops once it no longer improves.
    backend : "local", "ray", dict or RayBackend
        Where candidates are fitted. A dict holds `name` and the keywords of that backend.
    time_budget : float or None
        Seconds after which the search ends, as soon as one fit has succeeded. Fits in workers are stopped;
        one in this process finishes. The best candidate is then scored on all rows, and refitted.

    Attributes
    ----------
    best_params_, best_score_, best_index_ : dict, float, int
        The best candidate, its mean score on all rows and folds, and its row in `cv_results_`.
    best_estimator_ : estimator
        The best candidate, fitted on all rows, if `refit` is set.
    cv_results_ : dict
        scikit-learn's table, with a row per candidate and zone, and "n_resources", "dropped" and "error".
    n_splits_, scorer_, refit_time_, multimetric_
        As in scikit-learn's `GridSearchCV`.
    n_cache_hits_ : int
        Proposals that needed no new evaluation.
    """

    estimator: Any
    param_grid: ParamGrid
    _: KW_ONLY
    scoring: Any = None
    n_jobs: int | None = None
    refit: Any = True
    cv: Any = None
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None
    pre_dispatch: int | str = "2*n_jobs"
    error_score: float | str = np.nan
    return_train_score: bool = False
    start_points: Sequence[Params] | None = None
    backend: BackendSpec = "local"
    time_budget: float | None = None

    _parameter_constraints: ClassVar[Constraints] = {
        **BaseSearchCV._parameter_constraints,
        "param_grid": [Mapping, list, tuple],
        "random_state": ["random_state"],
        "start_points": [list, tuple, None],
        "backend": [StrOptions({"local", "ray"}), Mapping, HasMethods(["open"])],
        "time_budget": [Interval(Real, 0, None, closed="neither"), None],
    }

    @abstractmethod
    def _search(self, study: Study) -> None:
        """Choose candidates, `study.start_points` first, and pass them to `study.evaluate_points`."""

    def _build_rungs(self, data: SplitData, rng: np.random.Generator) -> list[Rung]:
        """Return the rungs to search in ascending size. The last one holds all rows."""
        return [data.full_rung]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in any form that the estimator takes.
        y : array-like or None
            The targets.
        **params
            `groups` goes to the splitter, `sample_weight` to the estimator and the scorer, and any other
            to the estimator's `fit`.

        Returns
        -------
        self
            The fitted search.
        """
        self._validate_params()
        deadline = Deadline(time.monotonic() + (self.time_budget or math.inf))
        space = Space(self.param_grid)
        check_parameter_names(self.estimator, space)
        start_points = list(dict.fromkeys(map(space.find_point, self.start_points or ())))
        rng = _create_generator(self.random_state)
        scorer, _ = self._get_scorers()
        X, y = indexable(X, y)
        routed_params = self._get_routed_params_for_fit(params)
        split_params = routed_params.splitter.split
        data = split_data(X, y, self.cv, split_params, is_classifier(self.estimator), lambda: draw_seed(rng))
        evaluator = Evaluator(
            estimator=self.estimator,
            space=space,
            X=X,
            y=y,
            rungs=self._build_rungs(data, rng),
            scorer=scorer,
            fit_params=dict(routed_params.estimator.fit),
            score_params=dict(routed_params.scorer.score),
            return_train_score=self.return_train_score,
            primary_metric=self.refit if isinstance(self.refit, str) else None,
            error_score=self.error_score,
            transformer_cache=TransformerCache(count_fixed_steps(self.estimator, space)),
        )
        with log_to_console(self.verbose), self._create_backend().open(evaluator) as workers:
            study = Study(
                space=space,
                rungs=evaluator.rungs,
                workers=workers,
                primary_metric=evaluator.primary_metric,
                error_score=math.nan if isinstance(self.error_score, str) else self.error_score,
                start_points=start_points,
                rng=rng,
                deadline=deadline,
                verbose=self.verbose,
            )
            with suppress(TimeBudgetExceededError):
                self._search(study)
            best_trial = study.ensure_best_trial()
            self.n_splits_ = data.split_count
            self.scorer_ = getattr(scorer, "_scorers", scorer)
            self._store_results(study, best_trial)
            if self.verbose:
                log_summary(study, study.trials[self.best_index_])
        warn_about_failures(study)
        if self.refit:
            self._refit_best(X, y, evaluator.fit_params)
        return self

    def score(self, X: Any, y: Any = None, **params: Any) -> float:
        """Score `best_estimator_` by the metric that ranked the candidates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like or None
            Their targets.
        **params
            Passed to the scorer, if scikit-learn's metadata routing is on.

        Returns
        -------
        float
            Greater is better.
        """
        if self.refit and not isinstance(self.refit, str) and getattr(self, "multimetric_", False):
            # scikit-learn reads the metric from `refit`, so score with a copy that names the first metric.
            first_column = next(name for name in self.cv_results_ if name.startswith(MEAN_SCORE_PREFIX))
            search = copy.copy(self)
            search.refit = first_column.removeprefix(MEAN_SCORE_PREFIX)
            return search.score(X, y, **params)
        return super().score(X, y, **params)

    def _create_backend(self) -> Backend:
        """Return the backend that the `backend` parameter holds or describes."""
        if not isinstance(self.backend, str | Mapping):
            return self.backend
        settings: Params = {"name": self.backend} if isinstance(self.backend, str) else dict(self.backend)
        name = settings.pop("name", None)
        if name == "local":
            check_keywords(LocalBackend, settings)
            settings = {"n_jobs": self.n_jobs, "pre_dispatch": self.pre_dispatch, **settings}
            return LocalBackend(**settings)
        if name == "ray":
            # Not at module level: the `ray` subpackage also exports TuneSearchCV, a subclass of this class.
            from .ray.backend import RayBackend

            check_keywords(RayBackend, settings)
            return RayBackend(**settings)
        raise ValueError(f'backend is {self.backend!r}; expected the name "local" or "ray".')

    def _store_results(self, study: Study, best_trial: Trial) -> None:
        """Set `cv_results_` and the other fitted attributes that describe the search."""
        self.multimetric_ = best_trial.metric_names != [SINGLE_METRIC_NAME] or isinstance(self.scorer_, dict)
        self.cv_results_ = build_cv_results(study, best_trial.metric_names, self.n_splits_)
        self.n_cache_hits_ = study.cache_hit_count
        if callable(self.refit):
            self.best_index_ = self._select_index_by_refit(study)
        else:
            self.best_index_ = study.trials.index(best_trial)
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        self.best_score_ = study.get_score(study.trials[self.best_index_])

    def _select_index_by_refit(self, study: Study) -> int:
        """Call `refit` with the trials that ran every fold on full data, and return the row it selects."""
        top_results = study.rung_results[study.top_rung]
        rows = [
            row
            for row, trial in enumerate(study.trials)
            if trial.rung == study.top_rung and top_results.is_complete(trial)
        ]
        complete_results = {
            name: [column[row] for row in rows] if isinstance(column, list) else column[rows]
            for name, column in self.cv_results_.items()
        }
        return rows[self._select_best_index(self.refit, None, complete_results)]

    def _refit_best(self, X: Any, y: Any, fit_params: Params) -> None:
        """Fit `best_estimator_` on all rows."""
        start_time = time.perf_counter()
        self.best_estimator_ = clone_with_params(self.estimator, self.best_params_)
        if y is None:
            self.best_estimator_.fit(X, **fit_params)
        else:
            self.best_estimator_.fit(X, y, **fit_params)
        self.refit_time_ = time.perf_counter() - start_time
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_


@inherit_parameters
class MultiFidelitySearch(BaseSearch):
    """A search that scores candidates on nested samples of the rows (zones) before it uses all rows.

    Parameters
    ----------
    data_zones : int or sequence of float
        Increasing fractions of the rows that end at 1.0, or a number of evenly spaced ones.
    min_resources : int or "auto"
        Rows in the smallest zone. For the default zones "auto" is 1,500, but the Bayesian search takes a
        quarter of smaller data, down to 400. For other zones it is 10 per fold.
    subsample : {"auto", "expanding", "stratified", "random"}
        Which rows come first: the oldest, those where `subsample_columns` change, or random ones.
        "auto" is "stratified" when the splits are time-ordered, else "random".
    subsample_columns : sequence of int or None
        The indices of the columns that "stratified" uses; all by default.
    """

    data_zones: DataZones = DEFAULT_ZONES
    min_resources: int | str = "auto"
    subsample: str = "auto"
    subsample_columns: Sequence[int] | None = None

    _auto_min_rows_lower_bound: ClassVar[int] = DEFAULT_MIN_ROWS  # For min_resources="auto".
    _parameter_constraints: ClassVar[Constraints] = {
        "data_zones": [Interval(Integral, 1, MAX_ZONE_COUNT, closed="both"), "array-like"],
        "min_resources": [POSITIVE_INTEGER, StrOptions({"auto"})],
        "subsample": [StrOptions({"auto", "expanding", "stratified", "random"})],
        "subsample_columns": ["array-like", None],
    }

    def _build_rungs(self, data: SplitData, rng: np.random.Generator) -> list[Rung]:
        columns = validate_subsample_columns(self.subsample_columns, data.X)
        sizes = compute_rung_sizes(data, self.data_zones, self.min_resources, self._auto_min_rows_lower_bound)
        if not sizes:
            return [data.full_rung]
        return build_rungs(data, sizes, self.subsample, columns, rng)


def _create_generator(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(SEED_LIMIT))
    return np.random.default_rng(random_state)
