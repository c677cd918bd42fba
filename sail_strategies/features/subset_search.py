"""Finds the subset of candidate features that most improves a fast additive model of the target.

A stagewise pass reduces hundreds of candidates to a shortlist. The random walk of the package's feature
selector then searches the subsets of that list. Each subset is scored by ridge regression on binned
candidates, trained on earlier rows and validated on later ones. The Gram matrices are computed once, so
scoring a subset costs one small linear solve for each fold.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..search.feature_selection.annealing import Annealer
from .scaling import RobustScale

BIN_QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995)
"""The tails have narrow bins, because bursts and fraud are rare."""
BIN_COUNT = len(BIN_QUANTILES) + 2
"""The last bin holds missing values."""
QUANTILE_SAMPLE_ROWS = 4000
MAX_BASE_Z_SCORE = 3
RIDGE_PENALTY = 20.0
"""In rows: the effect of a bin with so many rows is shrunk by half."""

SCREENED_COUNT = 60
SHORTLIST_LENGTH = 16
FOLD_COUNT = 4
STEP_COUNT = 150
FEATURE_COST = 2e-4
"""The share of the validation error that a feature must remove to pay for its CPU and memory."""


def encode_bins(values: np.ndarray) -> np.ndarray:
    """Return the bin of each of `values`, below `BIN_COUNT`."""
    sample = values[:: -(-len(values) // QUANTILE_SAMPLE_ROWS)]
    sample = np.sort(sample[~np.isnan(sample)])
    codes = np.zeros(len(values), np.uint8)
    if len(sample):
        for edge in sample[(np.array(BIN_QUANTILES) * len(sample)).astype(int)]:
            codes += values > edge
    codes[np.isnan(values)] = BIN_COUNT - 1
    return codes


def search_candidates(
    bin_codes: Sequence[np.ndarray], base_table: np.ndarray, targets: np.ndarray
) -> list[int]:
    """Return the increasing indices of the candidates that help to predict `targets`.

    Parameters
    ----------
    bin_codes : sequence of ndarray
        For each candidate, the result of `encode_bins` for each of its features: shape (features, rows).
    base_table : ndarray of shape (rows, columns)
        The features that are always available. The rows are in time order.
    targets : ndarray of shape (rows, target columns)
        What to predict.
    """
    base = _standardise_table(base_table)
    targets = targets - targets.mean(0)
    gram = (base.T @ base).astype(float) + RIDGE_PENALTY * np.eye(base.shape[1])
    residuals = targets - base @ np.linalg.solve(gram, base.T @ targets.astype(np.float32)).astype(np.float32)
    shortlist = _build_shortlist(bin_codes, residuals)
    if not shortlist:
        return []

    scorer = SubsetScorer(base, [bin_codes[index] for index in shortlist], targets)
    annealer = Annealer(scorer.score_folds, FOLD_COUNT, np.mean, early_stopping=True, cache_scores=True)
    temperatures = np.geomspace(FEATURE_COST, FEATURE_COST / 20, STEP_COUNT)
    for _ in annealer.run_steps(np.ones(len(shortlist), bool), temperatures, np.random.RandomState(0)):
        pass
    best_subset = annealer.best_subset
    empty_score = np.mean(scorer.score_folds(np.zeros(len(shortlist), bool), range(FOLD_COUNT)))
    if best_subset is None or best_subset.scores.mean() <= empty_score:
        return []
    return sorted(np.array(shortlist)[best_subset.features].tolist())


class SubsetScorer:
    """Scores subsets of the candidates `bin_codes`, as additions to `base`, on consecutive time blocks."""

    def __init__(self, base: np.ndarray, bin_codes: Sequence[np.ndarray], targets: np.ndarray) -> None:
        indicators = [
            np.eye(BIN_COUNT, dtype=np.float32)[codes.T].reshape(len(base), -1) for codes in bin_codes
        ]
        owners = np.repeat(np.arange(len(indicators)), [table.shape[1] for table in indicators])
        candidates = np.hstack(indicators)
        is_used = candidates.any(0)
        self.column_owners = np.r_[np.full(base.shape[1], -1), owners[is_used]]
        """For each column of the design matrix, its candidate, or -1 for a column of `base`."""

        table = np.hstack([base, candidates[:, is_used], targets.astype(np.float32)])
        grams = np.array([block.T @ block for block in np.array_split(table, FOLD_COUNT + 1)], float)
        self.training_grams = grams.cumsum(0)[:-1]
        self.validation_grams = grams[1:]
        empty_subset = np.zeros(len(bin_codes), bool)
        self.base_error = np.mean([self._compute_error(empty_subset, fold) for fold in range(FOLD_COUNT)])

    def score_folds(self, subset: np.ndarray, folds: range) -> list[float]:
        """Return the negative relative error on each of `folds`, less the cost of the mask `subset`."""
        cost = FEATURE_COST * np.count_nonzero(subset)
        return [-self._compute_error(subset, fold) / (self.base_error or 1.0) - cost for fold in folds]

    def _compute_error(self, subset: np.ndarray, fold: int) -> float:
        """Return the squared validation error of a ridge regression on the blocks before that of `fold`."""
        columns = np.flatnonzero(np.append(subset, True)[self.column_owners])
        target_columns = slice(len(self.column_owners), None)
        training = self.training_grams[fold][columns]
        factor = cho_factor(training[:, columns] + RIDGE_PENALTY * np.eye(len(columns)), check_finite=False)
        coefficients = cho_solve(factor, training[:, target_columns], check_finite=False)

        validation = self.validation_grams[fold]
        rows = validation[columns]
        explained = coefficients * (2 * rows[:, target_columns] - rows[:, columns] @ coefficients)
        return float(np.trace(validation[target_columns, target_columns]) - explained.sum())


def _standardise_table(table: np.ndarray) -> np.ndarray:
    """Return clipped z-scores, with 0 for a missing value, and a constant column."""
    scale = RobustScale(table)
    with np.errstate(over="ignore"):
        z_scores = np.clip((table - scale.centre) / scale.spread, -MAX_BASE_Z_SCORE, MAX_BASE_Z_SCORE)
    z_scores[np.isnan(z_scores)] = 0
    return np.column_stack([z_scores.astype(np.float32), np.ones(len(table), np.float32)])


def _build_shortlist(bin_codes: Sequence[np.ndarray], residuals: np.ndarray) -> list[int]:
    """Repeatedly take the candidate that explains most of `residuals`, and subtract what it explains."""
    residuals = np.ascontiguousarray((residuals - residuals.mean(0)).T)
    variance = float(residuals.var(1).sum())
    counts = [[np.bincount(codes, minlength=BIN_COUNT) for codes in by_feature] for by_feature in bin_codes]

    def compute_bin_effects(codes: np.ndarray, bin_counts: np.ndarray) -> np.ndarray:
        sums = np.array([np.bincount(codes, target, BIN_COUNT) for target in residuals])
        return sums / (bin_counts + RIDGE_PENALTY)

    def compute_gain(index: int) -> float:
        """Return the fall in squared error, less twice what chance would give."""
        gain = 0.0
        for codes, bin_counts in zip(bin_codes[index], counts[index], strict=True):
            gain += float((compute_bin_effects(codes, bin_counts) ** 2 * (bin_counts + RIDGE_PENALTY)).sum())
            gain -= 2 * variance * (np.count_nonzero(bin_counts) - 1)
        return gain

    remaining = sorted(range(len(bin_codes)), key=compute_gain, reverse=True)[:SCREENED_COUNT]
    shortlist: list[int] = []
    while remaining and len(shortlist) < SHORTLIST_LENGTH:
        gains = [compute_gain(index) for index in remaining]
        if max(gains) <= 0:
            break
        best_index = remaining.pop(int(np.argmax(gains)))
        shortlist.append(best_index)
        for codes, bin_counts in zip(bin_codes[best_index], counts[best_index], strict=True):
            residuals -= compute_bin_effects(codes, bin_counts)[:, codes]
    return shortlist
