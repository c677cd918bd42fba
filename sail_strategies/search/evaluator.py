"""Fits and scores one candidate on one fold. This is the unit of work that backends distribute."""

import copy
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from ._sklearn import take_kernel_rows, take_row_params, take_rows
from .folds import Rung
from .space import Params, Point, Space

MAX_CACHED_CELLS = 25_000_000  # Bounds the transformed rows in the cache: 200 MB of float64.
SINGLE_METRIC_NAME = "score"  # scikit-learn's name for the metric when `scoring` has only one.


def count_fixed_steps(estimator: Any, space: Space) -> int:
    """Count the leading steps of a plain `Pipeline` that have no parameter in `space`."""
    if type(estimator) is not Pipeline or estimator.memory is not None:
        return 0
    step_names = [name for name, _ in estimator.steps]
    searched_steps = {axis.name.partition("__")[0] for axes in space.grids for axis in axes}
    if not searched_steps or not searched_steps <= set(step_names):
        return 0
    return min(step_names.index(name) for name in searched_steps)


@dataclass(eq=False)
class TransformerCache:
    """Caches the first `step_count` fitted steps of a pipeline, and their output, for each fold."""

    step_count: int = 0
    _entries: dict[Hashable, tuple[list[Any], Any]] = field(default_factory=dict)
    _cell_count: int = 0

    def fit_pipeline(self, pipeline: Pipeline, fold_key: Hashable, X: Any, y: Any = None) -> None:
        """Fit `pipeline` in place, reusing the leading steps that were fitted under `fold_key`."""
        if fold_key in self._entries:
            fitted_steps, transformed = self._entries[fold_key]
        else:
            head = pipeline[: self.step_count]
            transformed = head.fit_transform(X, y)
            fitted_steps = head.steps
            cell_count = getattr(transformed, "size", MAX_CACHED_CELLS)
            if self._cell_count + cell_count < MAX_CACHED_CELLS:
                self._entries[fold_key] = (fitted_steps, transformed)
                self._cell_count += cell_count
        # A step with copy=False writes to its input.
        tail = pipeline[self.step_count :].fit(copy.deepcopy(transformed), y)
        pipeline.steps = [*fitted_steps, *tail.steps]

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """Pickle without the entries, so that workers receive an empty cache."""
        return TransformerCache, (self.step_count,)


class FitTask(NamedTuple):
    """One fit. `rung` is an index of `Evaluator.rungs`, and `fold` is a key of that rung's `folds`."""

    point: Point
    rung: int
    fold: int


@dataclass(frozen=True)
class FoldResult:
    """The outcome of a `FitTask`. Scores are keyed by metric name, and times are in seconds."""

    test_scores: dict[str, float] = field(default_factory=dict)
    train_scores: dict[str, float] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    error: str | None = None  # Why the test score of the primary metric is missing.
    secondary_error: str | None = None  # Why any other score is missing.
    is_fitted: bool = False


@dataclass(frozen=True, eq=False)
class Evaluator:
    """A picklable callable that runs a `FitTask`. Tasks may run in any order."""

    estimator: Any
    space: Space
    X: Any
    y: Any
    rungs: list[Rung]
    scorer: Callable[..., Any]
    fit_params: Params
    score_params: Params
    return_train_score: bool
    primary_metric: str | None  # The metric that ranks candidates. None means the first.
    error_score: float | str
    transformer_cache: TransformerCache = field(default_factory=TransformerCache)

    def __call__(self, task: FitTask) -> FoldResult:
        train, test = self.rungs[task.rung].folds[task.fold]
        start_time = time.perf_counter()
        try:
            model = self._fit_candidate(task, train)
        except Exception as error:
            return FoldResult(fit_time=time.perf_counter() - start_time, error=self._format_or_raise(error))
        fit_time = time.perf_counter() - start_time
        test_scores, test_errors = self._score_rows(model, test, train)
        score_time = time.perf_counter() - start_time - fit_time
        train_scores, train_errors = (
            self._score_rows(model, train, train) if self.return_train_score else ({}, {})
        )

        if self.primary_metric in test_scores:
            primary_metric = self.primary_metric
        else:
            primary_metric = next(iter(test_scores), SINGLE_METRIC_NAME)
        primary_error = test_errors.pop(primary_metric, None)
        secondary_error = next(iter([*test_errors.values(), *train_errors.values()]), None)
        return FoldResult(
            test_scores, train_scores, fit_time, score_time, primary_error, secondary_error, is_fitted=True
        )

    def _fit_candidate(self, task: FitTask, train: np.ndarray) -> Any:
        model = clone_with_params(self.estimator, self.space.get_candidate_params(task.point))
        train_data = self._select_rows(model, train)
        if self.transformer_cache.step_count and not self.fit_params:
            self.transformer_cache.fit_pipeline(model, (task.rung, task.fold), *train_data)
        else:
            model.fit(*train_data, **take_row_params(self.X, self.fit_params, train))
        return model

    def _format_or_raise(self, error: Exception) -> str:
        """Return `error` as text, or raise it if `error_score` is "raise"."""
        if self.error_score == "raise":
            raise error
        return f"{type(error).__name__}: {error}"

    def _select_rows(self, model: Any, rows: np.ndarray, train: np.ndarray | None = None) -> tuple[Any, ...]:
        """Return `(X, y)` or `(X,)` for `rows`. `train` selects the columns of a precomputed kernel."""
        if get_tags(model).input_tags.pairwise:
            X, y = take_kernel_rows(model, self.X, self.y, rows, train)
            return (X,) if y is None else (X, y)
        # On a small fold, scikit-learn's detection of the container type costs more than the copy.
        return tuple(
            data[rows] if type(data) is np.ndarray else take_rows(data, rows)
            for data in (self.X, self.y)
            if data is not None
        )

    def _score_rows(
        self, model: Any, rows: np.ndarray, train: np.ndarray
    ) -> tuple[dict[str, float], dict[str, str]]:
        """Return the scores and the errors of `model` on `rows`, both by metric name."""
        score_params = take_row_params(self.X, self.score_params, rows)
        scores = {}
        errors = {}
        try:
            output = self.scorer(model, *self._select_rows(model, rows, train), **score_params)
            if not isinstance(output, Mapping):
                output = {SINGLE_METRIC_NAME: float(output)}
            for name, value in output.items():
                # scikit-learn's multimetric scorer returns the traceback in place of a score that failed.
                if isinstance(value, str):
                    errors[name] = self._format_or_raise(ValueError(f"Scoring {name!r} failed: {value}"))
                    scores[name] = float(self.error_score)
                else:
                    scores[name] = float(value)
        except Exception as error:
            return {}, {SINGLE_METRIC_NAME: self._format_or_raise(error)}
        return scores, errors


def clone_with_params(estimator: Any, params: Params) -> Any:
    """Return an unfitted `estimator` with `params` that shares no object with either argument."""
    return clone(estimator).set_params(**clone(params, safe=False))


def check_parameter_names(estimator: Any, space: Space) -> None:
    """Raise if a grid names a parameter that `estimator` does not have.

    Otherwise every candidate of that grid would fail, and the search would return one of another grid.
    Where the grid replaces whole steps, a name needs to be valid for only one of them.
    """
    for grid, axes in enumerate(space.grids):
        center_params = space.get_candidate_params(space.get_center(grid))
        replacements = (
            {axis.name: step} for axis in axes for step in axis.values if hasattr(step, "set_params")
        )
        for replacement in replacements:
            with suppress(ValueError, AttributeError):
                clone_with_params(estimator, center_params | replacement)
                break
        else:
            clone_with_params(estimator, center_params)
