"""Runs one search on a stream's rows. The search package sees only a scikit-learn estimator and folds."""

import inspect
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags

from ..data.batch import Batch, Prediction
from ..metrics.batch_metric import BatchMetric
from ..metrics.scorer import CumulativeScorer, Scored
from ..models.adaptation import SearchSpace
from ..models.fitted import Predictor
from ..models.learner import Learner, NotAnEstimatorError, Params, UnknownParameterError
from ..search import make_search, search_class
from ..search.space import Space
from ..storage.persistent import Persistent
from ..tasks import get_task
from ..threads import limit_threads

Fold = tuple[np.ndarray, np.ndarray]
"""The indices of the training rows and of the validation rows."""

DEFAULT_FOLD_COUNT = 3
MAX_FIRST_FOLD_FRACTION = 0.9
"""The first training fold grows to include a second class, unless that leaves too few rows to validate on."""
SHARED_START_CANDIDATE_SHARE = 0.5
"""The share of `n_iter` that a search evaluates if it also starts from another target's winner."""
RESERVED_SETTINGS = ("estimator", "param_grid", "scoring", "refit")
"""The parameters of a search that `search_method_params` cannot set."""


@dataclass
class SearchOutcome(Persistent, tag="search_outcome"):
    """The result of one search.

    Attributes
    ----------
    learner : Learner
        The winner, fitted on all rows.
    params : dict
        Its parameters.
    score : float
        Its mean validation score, in the metric's own units and sign.
    cv_results : dict
        The search's `cv_results_`.
    warm_start : bool
        Whether the search started from the previous best parameters.
    rows : int
        The number of rows that the winner was fitted on.
    seconds : float
        The duration.
    held_out : tuple, optional
        The targets of the later rows, and the predictions of a model that was fitted without them.
    """

    learner: Learner
    params: Params
    score: float
    cv_results: dict[str, Any]
    warm_start: bool
    rows: int
    seconds: float
    held_out: Scored | None = None


class Tuner(Persistent, tag="tuner"):
    """A pipeline, its grid and a search method. The constructor rejects invalid settings.

    Parameters
    ----------
    template : Learner
        The unfitted pipeline.
    grid : dict, list of dict or None
        The parameters to search.
    method : str or type
        The name or class of the search.
    settings : dict or None
        Keyword arguments for the search.
    has_default_grid : bool
        Whether the strategy chose `grid`, and so may replace it.
    """

    def __init__(
        self,
        template: Learner,
        grid: Any,
        method: str | type,
        settings: Params | None,
        has_default_grid: bool,
    ) -> None:
        self.template = template
        self.grid = grid or {}
        self.method = method
        self.settings = dict(settings or {})
        self.has_default_grid = has_default_grid
        self.shared_start: Params | None = None
        """A second start point, which the search of another target has found."""
        for name in RESERVED_SETTINGS:
            if name in self.settings:
                raise ValueError(f"search_method_params cannot set {name!r}: SAILAutoPipeline does.")
        search = make_search(method, Candidate(template, 0), self.grid, **self.settings)
        if hasattr(search, "_parameter_constraints"):
            search._validate_params()
        for start in self.settings.get("start_points") or ():
            Space(self.grid).find_point(start)

    @cached_property
    def supports_weights(self) -> bool:
        """Whether any candidate can use sample weights."""
        candidates = sample_candidates(self.template, self.grid)
        return any(learner.get_tags().supports_weights for _, learner in candidates)

    @property
    def max_rows(self) -> int:
        """The maximum number of rows on which every candidate can be fitted."""
        return min(learner.get_tags().max_rows for _, learner in sample_candidates(self.template, self.grid))

    def add_default_settings(self, defaults: Params) -> None:
        """Use those `defaults` that the search method accepts and the user has not set."""
        self.settings = self._select_accepted(defaults) | self.settings

    def set_search_space(self, space: SearchSpace, shared_start: Params | None) -> None:
        """Use the grid and the start point of `space`, and `shared_start`, for the following searches."""
        self.grid = space.grid
        self.shared_start = shared_start
        self.settings |= self._select_accepted({"start_points": [space.start, *space.other_starts]})

    def run_search(
        self, rows: Batch, sample: Batch, metric: BatchMetric, seed: int, start: Params | None, is_final: bool
    ) -> SearchOutcome:
        """Compare the candidates on `sample` by `metric`, and fit the winner on `rows`.

        `start`, if given, is evaluated first. `is_final` says that the winner will get no partial fits.
        """
        start_time = time.perf_counter()
        folds = create_time_ordered_folds(sample)
        metric = _select_defined_metric(metric, sample, folds)
        defaults = {"scoring": SignedScorer(metric), "cv": folds, "refit": False, "random_state": seed}
        keywords = self._select_accepted(defaults) | self.settings
        if "cv" in self.settings:
            keywords["cv"] = _resolve_folds(self.settings["cv"], sample)
        if start is not None:
            keywords |= self._select_accepted({"start_points": [start]})
        if self.shared_start is not None:
            keywords = _add_shared_start(keywords, self.shared_start)
        is_classifier = get_task(rows.schema).supports_probabilities
        candidate = Candidate(self.template, seed, is_classifier=is_classifier, is_final=is_final)
        with limit_threads(sample.numbers.size):
            search = make_search(self.method, candidate, self.grid, **keywords).fit(sample, sample.y)
        winner = clone(candidate).set_params(**search.best_params_).fit(rows, rows.y)
        return SearchOutcome(
            learner=winner.learner_,
            params=search.best_params_,
            score=float(search.best_score_ if metric.bigger_is_better else -search.best_score_),
            cv_results=search.cv_results_,
            warm_start=start is not None,
            rows=len(rows),
            seconds=time.perf_counter() - start_time,
        )

    def predict_held_out(self, params: Params, rows: Batch, seed: int, is_final: bool) -> Scored | None:
        """Fit on the first quarter of `rows` and predict the rest, which reveals a drift among them.

        Returns the targets and predictions of the rest, or None if the fit fails.
        """
        train_rows = rows[: len(rows) // 4]
        test_rows = rows[len(rows) // 4 :]
        try:
            candidate = Candidate(self.template, seed, params, is_final=is_final).fit(
                train_rows, train_rows.y
            )
            return test_rows.y, candidate.learner_.predict(test_rows)
        except Exception:  # The winner was fitted on more rows, and can still serve.
            return None

    def _select_accepted(self, settings: Params) -> Params:
        """Return the entries of `settings` that are parameters of the search method."""
        accepted_names = inspect.signature(search_class(self.method)).parameters
        return {name: value for name, value in settings.items() if name in accepted_names}


def _add_shared_start(keywords: Params, shared_start: Params) -> Params:
    """Return the `keywords` of a search that also starts from `shared_start`, and so explores less."""
    keywords = dict(keywords)
    if "start_points" in keywords and shared_start not in keywords["start_points"]:
        keywords["start_points"] = [*keywords["start_points"], shared_start]
    if "n_iter" in keywords:
        keywords["n_iter"] = max(math.ceil(SHARED_START_CANDIDATE_SHARE * keywords["n_iter"]), 2)
    return keywords


def sample_candidates(template: Learner, grid: Any) -> Iterator[tuple[Params, Learner]]:
    """Yield the parameters and the learner for the center of each grid, and for each alternative estimator.

    A candidate that cannot be built is skipped, since the search records it as failed. If none can be built,
    the first error is raised.
    """
    errors = []
    has_yielded = False
    for params, is_center in _iterate_sample_params(grid):
        try:
            learner = template.with_params(params, 0)
        except Exception as error:
            if isinstance(error, NotAnEstimatorError) or (
                is_center and isinstance(error, UnknownParameterError)
            ):
                raise
            errors.append(error)
        else:
            has_yielded = True
            yield params, learner
    if not has_yielded:
        raise errors[0]


def get_grid_center(template: Learner, grid: Any) -> Params:
    """Return the parameters of the first candidate that can be built, which is usually the grid's center."""
    params, _ = next(sample_candidates(template, grid))
    return params


def _iterate_sample_params(grid: Any) -> Iterator[tuple[Params, bool]]:
    """Yield the parameters for `sample_candidates`, each with whether it is the center of a grid."""
    space = Space(grid or {})
    for grid_index, axes in enumerate(space.grids):
        center = space.get_candidate_params(space.get_center(grid_index))
        yield center, True
        for axis in axes:
            for value in axis.values:
                is_estimator = hasattr(value, "fit") or hasattr(value, "learn_one")
                if is_estimator and value is not center[axis.name]:
                    yield center | {axis.name: value}, False


def create_time_ordered_folds(rows: Batch, fold_count: int = DEFAULT_FOLD_COUNT) -> list[Fold]:
    """Return expanding-window folds. If possible, the training rows of each contain two classes."""
    row_count = len(rows)
    first_size = max(1, row_count // (fold_count + 1) if fold_count > 1 else row_count * 3 // 4)
    if get_task(rows.schema).supports_probabilities:
        second_class_index = int((rows.y != rows.y[0]).argmax())
        if second_class_index < MAX_FIRST_FOLD_FRACTION * row_count:
            first_size = min(max(first_size, second_class_index + 1), row_count - 1)
    boundaries = np.unique(np.linspace(first_size, row_count, fold_count + 1).astype(int))
    return [(np.arange(start), np.arange(start, stop)) for start, stop in pairwise(boundaries)]


def _resolve_folds(cv: Any, rows: Batch) -> list[Fold]:
    """Return the folds for the user's `cv`: a fold count, a splitter or an iterable of folds."""
    if isinstance(cv, int):
        return create_time_ordered_folds(rows, cv)
    folds = list(cv.split(rows, rows.y) if hasattr(cv, "split") else cv)
    if any(np.max(train) >= np.min(validation) for train, validation in folds):
        raise ValueError(
            f"The cv in search_method_params, {type(cv).__name__}, validates on rows that come before its "
            "training rows. Give a number of folds or a TimeSeriesSplit."
        )
    return folds


def _select_defined_metric(metric: BatchMetric, rows: Batch, folds: list[Fold]) -> BatchMetric:
    """Return `metric`, or the task's default if it is undefined on every fold, as ROCAUC is on one class."""
    if not get_task(rows.schema).needs_labels:
        return metric
    for _, validation in folds:
        y = rows.y[validation]
        probabilities = (
            get_task(rows.schema).to_outputs(y, rows.schema) if metric.needs_probabilities else None
        )
        perfect_score = metric.clone_empty()
        naive_errors = None if rows.naive_errors is None else rows.naive_errors[validation]
        perfect_score.update(y, Prediction(y, probabilities), rows.schema, naive_errors=naive_errors)
        if not np.isnan(perfect_score.get()):
            return metric
    return CumulativeScorer(None, rows.schema.task).metrics[0]


class Candidate(BaseEstimator):
    """Wraps a learner as a scikit-learn estimator whose `X` is a `Batch`.

    Parameters
    ----------
    template : Learner
        The unfitted learner.
    seed : int
        Its seed.
    params : dict, optional
        The parameters to set in it.
    is_classifier : bool
        The estimator type to report in the tags.
    is_final : bool
        Whether to fit with `Learner.fit_final`.
    """

    def __init__(
        self,
        template: Learner,
        seed: int,
        params: Params | None = None,
        is_classifier: bool = False,
        is_final: bool = False,
    ) -> None:
        self.template = template
        self.seed = seed
        self.params = params
        self.is_classifier = is_classifier
        self.is_final = is_final

    def __sklearn_clone__(self) -> "Candidate":
        return Candidate(self.template, self.seed, self.params, self.is_classifier, self.is_final)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.is_classifier else "regressor"
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters of the learner, named as in the grid."""
        self.params = (self.params or {}) | params
        return self

    def fit(self, X: Batch, y: np.ndarray) -> Self:
        """Fit a new learner on `X`, which contains its labels, and store it as `learner_`."""
        self.learner_ = self.template.with_params(self.params or {}, self.seed)
        if self.is_final:
            self.learner_.fit_final(X)
        else:
            self.learner_.fit(X)
        return self


@dataclass
class SignedScorer:
    """Wraps `metric` as a scikit-learn scorer of a `Candidate`."""

    metric: BatchMetric

    def __call__(self, candidate: Candidate, X: Batch, y: np.ndarray) -> float:
        return compute_signed_score(self.metric, candidate.learner_, X)


def compute_signed_score(metric: BatchMetric, model: Predictor, rows: Batch) -> float:
    """Return `metric` for the predictions of `model` on `rows`, negated if smaller is better."""
    prediction = model.predict(rows, metric.needs_probabilities)
    if not np.isfinite(prediction.values).all():
        raise ValueError("The model diverged: its predictions are not finite.")
    score = metric.clone_empty()
    score.update(rows.y, prediction, rows.schema, naive_errors=rows.naive_errors)
    return score.get() if score.bigger_is_better else -score.get()
