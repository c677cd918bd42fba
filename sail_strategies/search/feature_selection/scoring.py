"""Cross-validates subsets of the features on fixed folds."""

from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.metrics import check_scoring
from sklearn.utils.parallel import Parallel, delayed

from .._sklearn import take_rows
from ..folds import Fold, SplitData, has_several_classes
from .annealing import Mask

MAX_SEED = 2**31 - 1


class FoldScorer:
    """A callable that fits and scores `estimator` on a subset of the features, for some folds of `data`.

    `fold_order` lists the folds in the order in which they are evaluated.
    """

    def __init__(
        self,
        estimator: Any,
        scoring: Any,
        data: SplitData,
        y: Any,
        parallel: Parallel,
        rng: np.random.RandomState,
    ) -> None:
        self._estimator = clone(estimator)
        self._scorer = _select_scorer(estimator, scoring, y)
        self._X = data.X
        self._y = y
        self._parallel = parallel
        self._rng = np.random.RandomState(rng.randint(MAX_SEED))
        self._unset_seed_names = [
            name
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        self._estimator.set_params(**dict.fromkeys(self._unset_seed_names, 0))
        all_folds = list(data.full_rung.folds.values())
        self._folds = [
            fold for fold in all_folds if self._is_score_defined(fold, data.class_codes)
        ] or all_folds
        self._are_params_validated = False
        self.first_error: Exception | None = None
        # From both ends inwards, because the first folds of a time series are all small and old.
        last_index = len(self._folds) - 1
        self.fold_order = sorted(
            range(len(self._folds)), key=lambda index: (min(index, last_index - index), -index)
        )

    def __call__(self, features: Mask, order_indices: range) -> list[float]:
        """Score `features` on the folds at `order_indices` of `fold_order`; NaN if one fails."""
        if self._unset_seed_names:
            self._estimator.set_params(**dict.fromkeys(self._unset_seed_names, self._rng.randint(MAX_SEED)))
        X = take_rows(self._X, np.flatnonzero(features), axis=1)
        score_fold = partial(_score_fold, self._estimator, self._scorer, X, self._y)
        folds = [self._folds[self.fold_order[index]] for index in order_indices]
        with config_context(skip_parameter_validation=self._are_params_validated):
            if self._parallel.n_jobs == 1:  # The overhead of joblib is significant for a fast fit.
                outcomes = [score_fold(fold) for fold in folds]
            else:
                outcomes = self._parallel(delayed(score_fold)(fold) for fold in folds)
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        if not errors:
            self._are_params_validated = True
        elif self.first_error is None:
            self.first_error = errors[0]
        return [np.nan if isinstance(outcome, Exception) else outcome for outcome in outcomes]

    def _is_score_defined(self, fold: Fold, class_codes: np.ndarray | None) -> bool:
        """Return False if `fold` tests one class and that makes the score NaN, as for ROC AUC."""
        if class_codes is None or has_several_classes(class_codes[fold.test]):
            return True
        score = _score_fold(self._estimator, self._scorer, self._X, self._y, fold)
        return isinstance(score, Exception) or not np.isnan(score)


def _score_r2(model: Any, X: Any, y: Any) -> float:
    if len(y) < 2 or np.ptp(y) == 0:
        return float(model.score(X, y))
    return float(1 - np.mean((y - np.ravel(model.predict(X))) ** 2) / np.var(y))


def _score_accuracy(model: Any, X: Any, y: Any) -> float:
    return float(np.mean(y == np.ravel(model.predict(X))))


def _select_scorer(estimator: Any, scoring: Any, y: Any) -> Any:
    """Return the scorer. The two default scores skip validating `y`, which costs as much as a fit."""
    fast_scorers: dict[Any, Any] = {RegressorMixin.score: _score_r2, ClassifierMixin.score: _score_accuracy}
    score_method = getattr(type(estimator), "score", None)
    if scoring is None and y.ndim == 1 and score_method in fast_scorers:
        return fast_scorers[score_method]
    return check_scoring(estimator, scoring)


def _select_rows(data: Any, row_indices: np.ndarray) -> Any:
    if isinstance(data, np.ndarray):  # Selecting columns gave a column-major array. Keep that layout.
        return data.T.take(row_indices, axis=-1).T
    return take_rows(data, row_indices)


def _score_fold(estimator: Any, scorer: Any, X: Any, y: Any, fold: Fold) -> float | Exception:
    """Return the test score of a clone of `estimator` on `fold`, or the exception that it raised."""
    try:
        model = clone(estimator).fit(_select_rows(X, fold.train), _select_rows(y, fold.train))
        return float(scorer(model, _select_rows(X, fold.test), _select_rows(y, fold.test)))
    except Exception as error:  # A subset can be invalid, such as two features for a three-component PCA.
        return error
