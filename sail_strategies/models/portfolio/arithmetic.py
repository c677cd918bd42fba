"""Array operations. Those used for predictions avoid BLAS, whose rounding depends on the batch size."""

import numpy as np

from ...compiled import jit_compile, jit_compile_fastmath


def compute_squared_distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return an array of shape (queries, points). `points` has shape (coordinates, points)."""
    distances = np.zeros((len(queries), points.shape[1]), points.dtype)
    _add_squared_differences(queries, np.ascontiguousarray(points), distances)
    return distances


def apply_affine(X: np.ndarray, slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Return `X @ slopes.T + intercepts`. Columns of `X` beyond those of `slopes` are ignored."""
    scores = np.empty((len(X), len(slopes)))
    _fill_affine(X, np.ascontiguousarray(slopes), intercepts, scores)
    return scores


def apply_softmax(scores: np.ndarray) -> np.ndarray:
    """Convert `scores` of shape (rows, classes, variants) to probabilities.

    A single score is the log odds of the second of two classes.
    """
    probabilities = np.zeros((len(scores), max(scores.shape[1], 2), scores.shape[2]))
    _fill_softmax(scores, probabilities)
    return probabilities


def compute_correlations(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the absolute correlation of each column of `X` with `targets`, pooled over the outputs."""
    X = X - X.mean(axis=0)
    targets = targets - targets.mean(axis=0)
    norms = np.sqrt((X * X).sum(axis=0) * (targets * targets).sum())
    return np.linalg.norm(X.T @ targets, axis=1) / (norms + 1e-12)


@jit_compile
def _add_squared_differences(queries: np.ndarray, points: np.ndarray, distances: np.ndarray) -> None:
    for query in range(queries.shape[0]):
        for coordinate in range(queries.shape[1]):
            position = queries[query, coordinate]
            for point in range(points.shape[1]):
                difference = position - points[coordinate, point]
                distances[query, point] += difference * difference


@jit_compile_fastmath
def _fill_affine(X: np.ndarray, slopes: np.ndarray, intercepts: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(X)):
        for output in range(len(slopes)):
            total = intercepts[output]
            for column in range(slopes.shape[1]):
                total += X[row, column] * slopes[output, column]
            scores[row, output] = total


@jit_compile
def _fill_softmax(scores: np.ndarray, probabilities: np.ndarray) -> None:
    class_count = probabilities.shape[1]
    first_scored_class = class_count - scores.shape[1]
    for row in range(len(scores)):
        for variant in range(scores.shape[2]):
            max_score = 0.0 if first_scored_class else -np.inf
            for index in range(first_scored_class, class_count):
                probabilities[row, index, variant] = scores[row, index - first_scored_class, variant]
                max_score = max(max_score, probabilities[row, index, variant])
            total = 0.0
            for index in range(class_count):
                probabilities[row, index, variant] = np.exp(probabilities[row, index, variant] - max_score)
                total += probabilities[row, index, variant]
            for index in range(class_count):
                probabilities[row, index, variant] /= total
