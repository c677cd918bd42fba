"""Free text, as the scores of a linear model of its words."""

import warnings
from collections.abc import Hashable

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import safe_sparse_dot

from ...data.batch import Batch, pad_columns
from ...data.schema import Schema
from ...threads import limit_threads
from ..names import format_key
from ..outliers import clip_outliers
from ..targets import TargetNames, has_class_labels
from ..text_terms import count_terms
from .base import EVERY_VIEW, FeatureBlock, FeatureSpec

NGRAM_SPAN = 200
"""Character n-grams match misspelt and inflected words. A longer text has enough other words to match."""
MAX_ROWS = 50_000
MAX_STORED_TERMS = 10_000_000
"""The oldest texts are dropped beyond so many rows, or so many entries in the table of term counts."""
MAX_SCORE_COUNT = 128
"""With more classes, each further class shares a distinct pair of the scores, and class centroids replace
logistic regression, whose cost grows with terms times classes."""
CENTROID_SHARPNESS = 20.0
"""The factor that turns the cosine similarity to a class centroid into log odds."""
MAX_COEFFICIENTS = 1_000_000
"""The vocabulary is limited to the most frequent terms, so that the model has at most this many."""

MIN_REFIT_ROWS = 20
REFIT_SHARE = 0.25
"""The model is refitted when this share of the stored rows is new..."""
EARLY_REFIT_ROWS = 300
"""...and at least half of them, or this many."""
BASE_RELEVANCE = 0.5
"""The relevance of a term that is equally frequent in all classes."""
LOGISTIC_PENALTY = 0.2
RIDGE_PENALTY = 1.0
MAX_ITERATIONS = 30
MIN_LOG_PROBABILITY = -12
ABSENT_CLASS_INTERCEPT = -30.0


class TextScores(FeatureBlock, tag="words"):
    """The length of the text in `columns`, and the outputs of a TF-IDF model of its terms.

    A row's scores come from a fit that has not seen the row, so the members do not overrate them.
    """

    def __init__(self, columns: tuple[Hashable, ...]) -> None:
        self.columns = columns
        self.ngram_span = NGRAM_SPAN
        """The leading characters of a text from which the stored counts and the model take n-grams."""
        self.term_counts: list[sparse.csr_matrix] = []
        self.labels: list[float] = []
        self.rows_since_fit = 0
        self.vocabulary = np.zeros(0, int)
        """The sorted hash buckets that the model uses."""
        self.term_weights = np.zeros(0)
        self.coefficients: np.ndarray | sparse.csr_matrix = np.zeros((0, 1))
        self.intercepts = np.full((1, 1), np.nan)

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        outputs = target_names.classes[:MAX_SCORE_COUNT] or target_names.columns
        names = ["log text length", *(f"text score for {output}" for output in outputs)]
        return [
            FeatureSpec(f"{format_key(self.columns)}: {name}", self.columns, EVERY_VIEW) for name in names
        ]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        texts = self._join_texts(rows)
        if len(self.vocabulary):
            tf_idf = self._compute_tf_idf(count_terms(texts, self.ngram_span))
            scores = safe_sparse_dot(tf_idf, self.coefficients, dense_output=True) + self.intercepts
        else:
            scores = np.full((len(rows), 1), np.nan)
        if has_class_labels(rows.schema):
            scores = np.maximum(_fold_classes(log_softmax(scores, axis=1)), MIN_LOG_PROBABILITY)
        score_count = min(_count_outputs(rows.schema), MAX_SCORE_COUNT)
        log_lengths = np.log1p([len(text) for text in texts])
        return [log_lengths[:, None], pad_columns(scores, score_count, np.nan)]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        self.term_counts.append(count_terms(self._join_texts(rows), self.ngram_span))
        self.labels += rows.y.tolist()
        self.rows_since_fit += len(rows)
        row_count = len(self.labels)
        refit_rows = max(REFIT_SHARE * row_count, min(row_count / 2, EARLY_REFIT_ROWS), MIN_REFIT_ROWS)
        if self.rows_since_fit >= refit_rows:
            term_counts = self._drop_oldest_rows()
            self.rows_since_fit = 0
            self._fit_model(term_counts, np.array(self.labels), rows.schema)

    def _drop_oldest_rows(self) -> sparse.csr_matrix:
        """Enforce the limits on the stored rows, and return the term counts of those that remain."""
        term_counts = sparse.vstack(self.term_counts, "csr")
        rows_within_term_limit = np.count_nonzero(
            term_counts.nnz - term_counts.indptr[:-1] <= MAX_STORED_TERMS
        )
        row_count = max(min(MAX_ROWS, int(rows_within_term_limit)), 1)
        self.term_counts = [term_counts[-row_count:]]
        self.labels = self.labels[-row_count:]
        return self.term_counts[0]

    @limit_threads()
    def _fit_model(self, term_counts: sparse.csr_matrix, y: np.ndarray, schema: Schema) -> None:
        document_counts = np.bincount(term_counts.indices, minlength=1)
        buckets = np.flatnonzero(document_counts > 1)
        if not len(buckets) or y.min() == y.max():
            return
        output_count = _count_outputs(schema)
        buckets = buckets[np.argsort(-document_counts[buckets], kind="stable")]
        uses_centroids = output_count > MAX_SCORE_COUNT
        self.vocabulary = np.sort(buckets if uses_centroids else buckets[: MAX_COEFFICIENTS // output_count])
        self.term_weights = 1 + np.log(len(y) / document_counts[self.vocabulary])
        if has_class_labels(schema) and not uses_centroids:
            relevances = _compute_relevances(term_counts[:, self.vocabulary], y)
            self.term_weights = np.sqrt(self.term_weights) * relevances
        X = self._compute_tf_idf(term_counts)
        if uses_centroids:
            self.coefficients, self.intercepts = _fit_centroid_model(X, y, output_count)
        elif has_class_labels(schema):
            self.coefficients, self.intercepts = _fit_logistic_model(X, y, output_count)
        else:
            self.coefficients, self.intercepts = _fit_ridge_model(X, y)

    def _compute_tf_idf(self, term_counts: sparse.csr_matrix) -> sparse.csr_matrix:
        """Return unit-length rows with a column for each bucket of the vocabulary."""
        columns = np.minimum(self.vocabulary.searchsorted(term_counts.indices), len(self.vocabulary) - 1)
        is_in_vocabulary = self.vocabulary[columns] == term_counts.indices
        values = np.where(is_in_vocabulary, (1 + np.log(term_counts.data)) * self.term_weights[columns], 0.0)
        shape = (term_counts.shape[0], len(self.vocabulary))
        table = sparse.csr_matrix((values, columns, term_counts.indptr.copy()), shape)
        table.eliminate_zeros()
        return normalize(table, copy=False)

    def _join_texts(self, rows: Batch) -> tuple[str, ...]:
        cells_by_row = zip(*(rows.column(name).tolist() for name in self.columns), strict=True)
        return tuple(" ".join(cell or "" for cell in cells) for cells in cells_by_row)


def _fold_classes(log_probabilities: np.ndarray) -> np.ndarray:
    """Reduce the columns to `MAX_SCORE_COUNT`. Each holds the maximum over the classes that share it."""
    scores = log_probabilities[:, :MAX_SCORE_COUNT].copy()
    for start in range(MAX_SCORE_COUNT, log_probabilities.shape[1], MAX_SCORE_COUNT):
        group = pad_columns(log_probabilities[:, start : start + MAX_SCORE_COUNT], MAX_SCORE_COUNT, -np.inf)
        scores = np.maximum(scores, np.maximum(group, np.roll(group, start // MAX_SCORE_COUNT, axis=1)))
    return scores


def _compute_relevances(term_counts: sparse.csr_matrix, y: np.ndarray) -> np.ndarray:
    """Return for each term how much its smoothed log frequency differs between the classes in `y`.

    Scaling by it weakens the penalty on the terms that naive Bayes would rely on (Wang and Manning 2012).
    """
    document_counts = (_build_membership(y) @ term_counts.sign()).toarray()[np.unique(y)] + 1
    frequencies = document_counts / document_counts.sum(axis=1, keepdims=True)
    return BASE_RELEVANCE + np.log(frequencies).std(axis=0)


def _build_membership(y: np.ndarray, class_count: int = 0) -> sparse.csr_matrix:
    """Return the indicators of `y` by class and row, for at least `class_count` classes."""
    shape = (max(class_count, y.max() + 1), len(y))
    return sparse.csr_matrix((np.ones(len(y)), (y, np.arange(len(y)))), shape)


def _fit_ridge_model(X: sparse.csr_matrix, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients, of shape (terms, 1), and the intercept, of shape (1, 1)."""
    model = Ridge(RIDGE_PENALTY, solver="lsqr").fit(X, clip_outliers(y))
    return model.coef_[:, None], np.array([[model.intercept_]])


def _fit_logistic_model(
    X: sparse.csr_matrix, y: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return softmax coefficients, of shape (terms, classes), and intercepts, of shape (1, classes)."""
    # Sample weights stand in for the penalty, whose parameter differs between scikit-learn releases.
    weights = np.full(len(y), 1 / LOGISTIC_PENALTY)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", (ConvergenceWarning, UserWarning))
        model = LogisticRegression(max_iter=MAX_ITERATIONS).fit(X, y, weights)
    coefficients = np.zeros((X.shape[1], class_count))
    intercepts = np.full((1, class_count), ABSENT_CLASS_INTERCEPT)
    intercepts[0, model.classes_] = 0.0
    # A binary model has coefficients for its second class only.
    fitted_classes = model.classes_[-len(model.coef_) :]
    coefficients[:, fitted_classes] = model.coef_.T
    intercepts[0, fitted_classes] = model.intercept_
    return coefficients, intercepts


def _fit_centroid_model(
    X: sparse.csr_matrix, y: np.ndarray, class_count: int
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Return sparse coefficients and intercepts that score each class by the similarity to its centroid."""
    centroids = normalize(_build_membership(y, class_count) @ X)
    return (CENTROID_SHARPNESS * centroids).T.tocsr(), np.zeros((1, class_count))


def _count_outputs(schema: Schema) -> int:
    return len(schema.classes) or 1
