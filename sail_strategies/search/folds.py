"""The cross-validation folds of the full data."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from ._sklearn import count_rows, take_row_params

# Runs the splitter on the rows with the given indices.
SubsetSplitter = Callable[[np.ndarray], Iterable[tuple[np.ndarray, np.ndarray]]]


class Fold(NamedTuple):
    """The indices of the training rows and the test rows of one split."""

    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Rung:
    """A sample of the rows on which candidates are scored. The public API calls it a zone.

    `folds` maps split indices to folds, and has the same keys in every rung of a search.
    """

    row_count: int
    folds: dict[int, Fold]

    def is_time_ordered(self) -> bool:
        """Return whether the training rows precede the test rows in every fold."""
        return all(
            fold.train.max(initial=-1) < fold.test.min(initial=self.row_count) for fold in self.folds.values()
        )


@dataclass(frozen=True)
class SplitData:
    """The features with their folds. The smaller rungs are derived from it."""

    X: Any
    class_codes: np.ndarray | None  # None unless the task is single-output classification.
    full_rung: Rung
    split_count: int
    split_subset: SubsetSplitter | None  # None if `cv` lists fixed indices.


def split_data(
    X: Any, y: Any, cv: Any, split_params: dict[str, Any], is_classifier: bool, get_seed: Callable[[], int]
) -> SplitData:
    """Split `X` and `y` by `cv`. `get_seed` is called only for a splitter that shuffles without a seed."""
    splitter = check_cv(cv, y, classifier=is_classifier)
    if getattr(splitter, "shuffle", True) and getattr(splitter, "random_state", 0) is None:
        splitter = copy.copy(splitter)
        splitter.random_state = get_seed()
    splits = list(splitter.split(X, y, **split_params))
    class_codes = _encode_classes(y) if is_classifier else None

    def split_subset(row_indices: np.ndarray) -> Any:
        subset = take_row_params(X, {"X": X, "y": y, **split_params}, row_indices)
        return splitter.split(subset.pop("X"), subset.pop("y"), **subset)

    full_rung = _build_full_rung(splits, count_rows(X), class_codes)
    return SplitData(
        X, class_codes, full_rung, len(splits), None if isinstance(cv, Iterable) else split_subset
    )


def has_several_classes(class_codes: np.ndarray) -> bool:
    return bool((class_codes != class_codes[:1]).any())


def _build_full_rung(
    splits: Iterable[tuple[Any, Any]], row_count: int, class_codes: np.ndarray | None
) -> Rung:
    """Return the rung of all rows, without the folds that would train a classifier on one class."""
    row_indices = np.arange(row_count)
    folds = {index: Fold(row_indices[train], row_indices[test]) for index, (train, test) in enumerate(splits)}
    if not folds:
        raise ValueError("cv gave no splits; expected at least one. One fit exhausts a generator.")
    if class_codes is None:
        return Rung(row_count, folds)
    usable_folds = {
        index: fold for index, fold in folds.items() if has_several_classes(class_codes[fold.train])
    }
    if usable_folds:
        return Rung(row_count, usable_folds)
    last_index = max(folds)
    return Rung(row_count, {last_index: _extend_to_second_class(folds[last_index], class_codes)})


def _extend_to_second_class(fold: Fold, class_codes: np.ndarray) -> Fold:
    """Move test rows to the training rows until those hold two classes, provided that test rows remain."""
    if not len(fold.train):
        return fold
    other_class_offsets = np.flatnonzero(class_codes[fold.test] != class_codes[fold.train[0]])
    if not len(other_class_offsets):
        return fold
    moved_count = other_class_offsets[0] + 1
    gap = max(fold.test[0] - fold.train[-1] - 1, 0)
    extended = Fold(np.r_[fold.train, fold.test[:moved_count]], fold.test[moved_count + gap :])
    return extended if len(extended.test) else fold


def _encode_classes(y: Any) -> np.ndarray | None:
    """Encode the classes as integers from 0. Return None unless `y` has one label per row."""
    labels = np.asarray(y)
    if labels.ndim != 1 or not len(labels):
        return None
    if labels.dtype == object:
        labels = labels.astype(str)
    return np.unique(labels, return_inverse=True)[1]
