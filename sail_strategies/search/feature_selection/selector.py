"""Feature selection by simulated annealing, as a scikit-learn selector."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    MetaEstimatorMixin,
    is_classifier,
)
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.parallel import Parallel
from sklearn.utils.validation import check_is_fitted, validate_data

from .._sklearn import HasMethods, Interval
from ..folds import split_data
from ..log import log_to_console, logger
from ..parameters import POSITIVE_INTEGER, Constraints
from .annealing import Annealer, AnnealingStep, Mask, Scores
from .scoring import MAX_SEED, FoldScorer

FRACTION = Interval(Real, 0, 1, closed="both")
DEFAULT_FINAL_TEMPERATURE_RATIO = 1e-4  # Low enough that the last steps accept almost no loss.


@dataclass(eq=False, repr=False)
class RandomWalkFeatureSelection(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Select features by simulated annealing: a random walk that toggles one feature per step.

    Parameters
    ----------
    estimator : estimator
        A supervised scikit-learn estimator or pipeline.
    cv : int, splitter or iterable of (train, test)
        The folds, as in `cross_val_score`. They are drawn once, so every subset is scored on the same folds.
    n_steps : int
        Sets to score, the initial one included. Allow ten or more for each feature.
    initial_fraction : float
        The fraction of the features in the initial set.
    temperature : float
        A set that scores this much worse is at first accepted with probability 1/e.
    cooldown_factor : float or None
        Multiplies the temperature at each step. None divides it by 10,000 over all steps.
    cache_scores : bool
        Whether to reuse the scores of a set that is visited again.
    agg : callable
        Turns a set's fold scores into one number.
    gamma : float
        The weight of a step in the importances, relative to the step after it.
    threshold : float or None
        Selects the features of at least this importance. None selects `best_features_`.
    early_stopping : bool
        Whether to skip a set's folds once they are unlikely to matter. Applies when `agg` is `numpy.mean`.
    scoring : str, callable or None
        A scorer or its name. None uses the estimator's `score`.
    n_jobs : int or None
        Folds to fit in parallel.
    random_state : int, RandomState or None
        Seeds the search, and the splitter and the estimator where they have no seed of their own.

    Attributes
    ----------
    best_features_ : ndarray of bool
        The mask of the best set; of equally good sets, the smallest.
    best_score_ : float
        Its score over all folds.
    feature_importances_ : ndarray
        The weighted fraction of steps after which the accepted set held each feature.
    diagnostics_ : dict of ndarray
        One entry per step under "features", "feature_count", "scores", "score", "mean-score", "runs",
        "std", "se", "accepted" and "temperature".

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> selector = RandomWalkFeatureSelection(Ridge(), n_steps=30, random_state=0)
    >>> selector.fit(X, X[:, 0] - X[:, 2]).get_support(indices=True)
    array([0, 2])
    """

    estimator: Any
    cv: Any = 5
    n_steps: int = 200
    initial_fraction: float = 0.5
    temperature: float = 0.1
    cooldown_factor: float | None = None
    cache_scores: bool = False
    agg: Callable[[Scores], float] = np.mean
    gamma: float = 0.99
    _: KW_ONLY
    threshold: float | None = None
    early_stopping: bool = True
    scoring: Any = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None

    _parameter_constraints: ClassVar[Constraints] = {
        "estimator": [HasMethods(["fit"])],
        "n_steps": [POSITIVE_INTEGER],
        "initial_fraction": [FRACTION],
        "temperature": [Interval(Real, 0, None, closed="left")],
        "cooldown_factor": [Interval(Real, 0, 1, closed="right"), None],
        "agg": [callable],
        "gamma": [FRACTION],
        "threshold": [FRACTION, None],
        "scoring": [str, callable, None],
    }

    def fit(self, X: Any, y: Any, groups: Any = None, verbose: int = 0) -> Self:
        """Search for the best set of features.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows.
        y : array-like
            The targets.
        groups : array-like or None
            Passed to the splitter.
        verbose : int
            1 logs a line per step.

        Returns
        -------
        self
            The fitted selector.
        """
        self._validate_params()
        X, y, groups = self._validate_inputs(X, y, groups)
        rng = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        rng = copy.deepcopy(rng)
        splitter_seed = rng.randint(MAX_SEED)
        data = split_data(
            X, y, self.cv, {"groups": groups}, is_classifier(self.estimator), lambda: splitter_seed
        )

        initial_count = max(1, round(self.initial_fraction * self.n_features_in_))
        start = np.zeros(self.n_features_in_, dtype=bool)
        start[rng.permutation(self.n_features_in_)[:initial_count]] = True
        cooldown_factor = self.cooldown_factor or DEFAULT_FINAL_TEMPERATURE_RATIO ** (1 / self.n_steps)
        temperatures = self.temperature * cooldown_factor ** np.arange(self.n_steps, dtype=float)

        steps = []
        with log_to_console(verbose), Parallel(n_jobs=self.n_jobs) as parallel:
            scorer = FoldScorer(self.estimator, self.scoring, data, y, parallel, rng)
            early_stopping = self.early_stopping and self.agg is np.mean
            annealer = Annealer(scorer, len(scorer.fold_order), self.agg, early_stopping, self.cache_scores)
            for step in annealer.run_steps(start, temperatures, rng):
                steps.append(step)
                if verbose:
                    logger.info(
                        "step %d: %d features score %.6g", len(steps), step.features.sum(), step.score
                    )
        best_subset = annealer.best_subset
        if best_subset is None:
            raise scorer.first_error or ValueError(
                "No subset of the features had a finite score on every fold. Check that `scoring` is defined "
                "on each fold of `cv`: a fold may be too small, or hold one class."
            )

        self.best_features_ = best_subset.features
        self.best_score_ = float(self.agg(best_subset.scores[np.argsort(scorer.fold_order)]))
        self.diagnostics_ = _build_diagnostics(steps, scorer.fold_order)
        self.feature_importances_ = _compute_importances(steps, self.gamma)
        return self

    def _validate_inputs(self, X: Any, y: Any, groups: Any) -> tuple[Any, Any, Any]:
        """Reject columns that the estimator cannot read, which would otherwise appear uninformative."""
        options = {"dtype": None, "ensure_all_finite": False} if _accepts_raw_columns(self.estimator) else {}
        validated_X, y = validate_data(self, X, y, accept_sparse="csc", multi_output=True, **options)
        # A data frame is not converted, since the estimator may rely on its column names and types.
        return indexable(X if hasattr(X, "columns") else validated_X, y, groups)

    @property
    def feature_importances(self) -> Scores:
        """An alias of `feature_importances_`."""
        return self.feature_importances_

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self, "best_features_")
        return self.best_features_ if self.threshold is None else self.feature_importances_ >= self.threshold

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = get_tags(self.estimator).input_tags.sparse
        tags.input_tags.allow_nan = _accepts_raw_columns(self.estimator)
        return tags


def _accepts_raw_columns(estimator: Any) -> bool:
    """Return whether `estimator` allows NaN, or has a pipeline, which may impute and encode."""
    parts = [estimator, *estimator.get_params().values()]
    return get_tags(estimator).input_tags.allow_nan or any(isinstance(part, Pipeline) for part in parts)


def _compute_importances(steps: list[AnnealingStep], gamma: float) -> Scores:
    """Return the fraction of `steps`, discounted by `gamma`, after which each feature was selected."""
    selections: list[Mask] = []
    for step in steps:  # The first step is always accepted.
        selections.append(step.features if step.accepted else selections[-1])
    weights = gamma ** np.arange(len(steps), dtype=float)[::-1]
    # Averaging the complement gives exactly 1 for a feature that was always selected.
    return 1 - np.average(~np.array(selections), axis=0, weights=weights).clip(0, 1)


def _build_diagnostics(steps: list[AnnealingStep], fold_order: list[int]) -> dict[str, Any]:
    """Return `diagnostics_`. The scores of each step are in `fold_order`."""
    scores = np.full((len(steps), len(fold_order)), np.nan)
    for row, step in zip(scores, steps, strict=True):
        row[fold_order[: len(step.scores)]] = step.scores
    valid_scores = np.ma.masked_invalid(scores)
    std = valid_scores.std(axis=1)
    features = np.array([step.features for step in steps])
    return {
        "features": features,
        "feature_count": features.sum(axis=1),
        "scores": scores,
        "score": np.array([step.score for step in steps]),
        "mean-score": valid_scores.mean(axis=1).filled(np.nan),
        "runs": np.array([step.fit_count for step in steps]),
        "std": std.filled(np.nan),
        "se": (std / np.sqrt(valid_scores.count(axis=1))).filled(np.nan),
        "accepted": np.array([step.accepted for step in steps]),
        "temperature": np.array([step.temperature for step in steps]),
    }
