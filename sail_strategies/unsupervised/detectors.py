"""The built-in anomaly detectors. Each is fitted on standardised rows, and scores higher when abnormal."""

import numpy as np
from sklearn.covariance import ledoit_wolf

from ..compiled import jit_compile
from ..storage.persistent import Persistent
from .mixture import Mixture, Points

TREE_COUNT = 100
ROWS_PER_TREE = 256
TREE_DEPTH = 8
"""These three are the values of Liu, Ting and Zhou (2008)."""
NEIGHBOR_SAMPLE_ROWS = 1000
DISTANCE_CHUNK_ROWS = 256
"""Distances are computed for this many rows at a time, which bounds the memory."""
MIN_VARIANCE = 1e-4
"""Added to each variance, so that duplicate columns leave the covariance invertible."""
MIN_DISTANCE = 0.01
"""Added before the logarithm, since duplicate rows have a distance of zero."""
MIN_NEIGHBOR_DISTANCE = 0.3
"""In standard deviations. In few dimensions, neighbours are so near that any small gap would dominate."""
COVARIANCE_ROWS_SHARE = 0.9
"""The covariance is refitted on this share of the rows, those nearest to the center."""
COVARIANCE_REFIT_COUNT = 2
MAX_COMPONENTS = 8
MAX_COMPONENTS_PER_COLUMN = 2
MIN_COMPONENT_ROWS_PER_COLUMN = 5
"""Fewer rows cannot estimate a component's own covariance."""
MIN_COMPONENT_SHARE = 0.04
"""A smaller component may be a cluster of anomalies, and is dissolved."""
MIN_COMPONENT_VARIANCE = 0.003
MIXTURE_SAMPLE_ROWS = 2000
MIXTURE_STEPS = 4
BULK_QUANTILE = 0.75
BULK_QUANTILE_SCORE = 1.15
"""The `BULK_QUANTILE` of the absolute value of a standard normal variable."""
MIN_BULK_SCALE = 0.1
"""In standard deviations."""


class IsolationDetector(Persistent, tag="isolation_detector"):
    """An isolation forest. The score is the negated mean depth at which random splits isolate a row."""

    def __init__(self, table: np.ndarray, generator: np.random.Generator) -> None:
        sample_size = min(len(table), ROWS_PER_TREE)
        samples = generator.integers(len(table), size=(TREE_COUNT, sample_size))
        draws = generator.random((TREE_COUNT, 2**TREE_DEPTH, 2))
        self.columns, self.thresholds, self.depths = _grow_trees(table, samples, draws)

    def score_rows(self, table: np.ndarray) -> np.ndarray:
        return -_sum_depths(table, self.columns, self.thresholds, self.depths) / TREE_COUNT


class NeighborDetector(Persistent, tag="neighbor_detector"):
    """The score is the logarithm of the mean distance to the nearest rows of a sample."""

    def __init__(self, table: np.ndarray, generator: np.random.Generator, neighbor_count: int) -> None:
        self.sample = table[generator.permutation(len(table))[:NEIGHBOR_SAMPLE_ROWS]]
        self.sample_norms = np.square(self.sample).sum(axis=1)
        self.neighbor_count = min(neighbor_count, len(self.sample))

    def score_rows(self, table: np.ndarray) -> np.ndarray:
        distances = np.empty(len(table))
        for start in range(0, len(table), DISTANCE_CHUNK_ROWS):
            chunk = table[start : start + DISTANCE_CHUNK_ROWS]
            distances[start : start + len(chunk)] = _average_nearest_distances(
                chunk @ self.sample.T, np.square(chunk).sum(axis=1), self.sample_norms, self.neighbor_count
            )
        return np.log(distances + MIN_NEIGHBOR_DISTANCE)


class CovarianceDetector(Persistent, tag="covariance_detector"):
    """The score is the logarithm of the Mahalanobis distance, under a shrunk and trimmed covariance.

    `noise_scales` holds each column's rounding noise, which is added to the covariance.
    """

    def __init__(self, table: np.ndarray, noise_scales: np.ndarray) -> None:
        self.noise_scales = noise_scales
        self._fit_covariance(table)
        for _ in range(COVARIANCE_REFIT_COUNT):
            scores = self.score_rows(table)
            self._fit_covariance(table[scores <= np.quantile(scores, COVARIANCE_ROWS_SHARE)])

    def score_rows(self, table: np.ndarray) -> np.ndarray:
        return score_norms((table - self.center) @ self.whitening)

    def _fit_covariance(self, table: np.ndarray) -> None:
        self.center = table.mean(axis=0)
        covariance = ledoit_wolf(table)[0] if len(table) > 1 else np.eye(table.shape[1])
        variances, axes = np.linalg.eigh(covariance + np.diag(np.square(self.noise_scales)))
        self.whitening = axes / np.sqrt(variances.clip(0) + MIN_VARIANCE)


class MixtureDetector(Persistent, tag="mixture_detector"):
    """The score is the logarithm of the distance to the most likely component of a Gaussian mixture.

    Each component has its own covariance, so a row is judged by the correlations of its own operating mode.
    """

    def __init__(self, table: np.ndarray, generator: np.random.Generator, noise_scales: np.ndarray) -> None:
        sample = table[generator.permutation(len(table))[:MIXTURE_SAMPLE_ROWS]]
        points = Points.from_numbers(sample)
        min_covariance = np.diag(np.square(noise_scales) + MIN_COMPONENT_VARIANCE)
        centers = sample[: count_components(sample)]
        labels = (np.square(centers).sum(axis=1) - 2 * sample @ centers.T).argmin(axis=1)
        for step in range(MIXTURE_STEPS):
            if step:
                labels = self.mixture.assign_points(points)
            is_kept = np.bincount(labels)[labels] >= MIN_COMPONENT_SHARE * len(sample)
            self.mixture: Mixture = Mixture(points.select_rows(is_kept), labels[is_kept], min_covariance)

    def score_rows(self, table: np.ndarray) -> np.ndarray:
        log_likelihoods, _ = self.mixture.evaluate_points(Points.from_numbers(table))
        deficits = self.mixture.max_log_likelihood - log_likelihoods.max(axis=1)
        return np.log(np.sqrt(2 * deficits) + MIN_DISTANCE)


class ExtremeValueDetector(Persistent, tag="extreme_value_detector"):
    """The score is the logarithm of the largest absolute value, relative to the bulk of its column.

    The standard deviation of a skewed or contaminated column is far wider than its bulk.
    """

    def __init__(self, table: np.ndarray, noise_scales: np.ndarray) -> None:
        bulk_scales = np.quantile(np.abs(table), BULK_QUANTILE, axis=0) / BULK_QUANTILE_SCORE
        min_scales = np.maximum(noise_scales, MIN_BULK_SCALE)
        self.scales = np.where(bulk_scales > 0, np.maximum(bulk_scales, min_scales), 1.0)

    def score_rows(self, table: np.ndarray) -> np.ndarray:
        return score_extremes(table / self.scales)


def count_components(table: np.ndarray) -> int:
    """Return the number of mixture components that `table` has enough rows for."""
    row_count, column_count = table.shape
    supported_count = row_count // (MIN_COMPONENT_ROWS_PER_COLUMN * column_count)
    return min(supported_count, MAX_COMPONENTS_PER_COLUMN * column_count, MAX_COMPONENTS)


def score_norms(table: np.ndarray) -> np.ndarray:
    """Return the logarithm of each row's Euclidean norm."""
    return np.log(np.sqrt(np.einsum("ij,ij->i", table, table)) + MIN_DISTANCE)


def score_extremes(table: np.ndarray) -> np.ndarray:
    """Return the logarithm of each row's largest absolute value."""
    return np.log(np.abs(table).max(axis=1) + MIN_DISTANCE)


@jit_compile
def _grow_trees(
    table: np.ndarray, samples: np.ndarray, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grow a complete binary tree on each row of `samples`, in which node n has the children 2n and 2n + 1.

    `draws` holds two uniform numbers for each inner node. A node that cannot be split sends every row left.
    Returns the inner nodes' columns and thresholds, and the leaves' expected isolation depths.
    """
    tree_count, leaf_count, _ = draws.shape
    column_count = table.shape[1]
    columns = np.zeros((tree_count, leaf_count), np.int32)
    thresholds = np.full((tree_count, leaf_count), np.inf)
    leaf_depths = np.zeros((tree_count, leaf_count))
    for tree in range(tree_count):
        order = samples[tree].copy()
        starts = np.zeros(2 * leaf_count, np.int64)
        stops = np.full(2 * leaf_count, len(order))
        depths = np.zeros(2 * leaf_count)
        for node in range(1, leaf_count):
            start = starts[node]
            stop = stops[node]
            middle = stop
            is_split = False
            for attempt in range(column_count if stop - start > 1 else 0):
                column = (int(draws[tree, node, 0] * column_count) + attempt) % column_count
                low = np.inf
                high = -np.inf
                for index in range(start, stop):
                    low = min(low, table[order[index], column])
                    high = max(high, table[order[index], column])
                if high > low:
                    is_split = True
                    columns[tree, node] = column
                    thresholds[tree, node] = low + draws[tree, node, 1] * (high - low)
                    break
            if is_split:
                middle = start
                for index in range(start, stop):
                    if table[order[index], columns[tree, node]] <= thresholds[tree, node]:
                        order[index], order[middle] = order[middle], order[index]
                        middle += 1
            starts[2 * node] = start
            stops[2 * node] = middle
            starts[2 * node + 1] = middle
            stops[2 * node + 1] = stop
            depths[2 * node : 2 * node + 2] = depths[node] + 1 if is_split else depths[node]
        for leaf in range(leaf_count, 2 * leaf_count):
            size = stops[leaf] - starts[leaf]
            # The mean depth of a random binary tree on the leaf's rows.
            remaining_depth = (
                2 * (np.log(size - 1) + np.euler_gamma - (size - 1) / size) if size > 2 else size // 2
            )
            leaf_depths[tree, leaf - leaf_count] = depths[leaf] + remaining_depth
    return columns, thresholds, leaf_depths


@jit_compile
def _sum_depths(
    table: np.ndarray, columns: np.ndarray, thresholds: np.ndarray, depths: np.ndarray
) -> np.ndarray:
    """Return the sum over the trees of each row's isolation depth."""
    tree_count, leaf_count = depths.shape
    totals = np.zeros(len(table))
    nodes = np.empty(len(table), np.int64)
    for tree in range(tree_count):
        nodes[:] = 1
        for _ in range(TREE_DEPTH):
            for row in range(len(table)):
                node = nodes[row]
                goes_right = table[row, columns[tree, node]] > thresholds[tree, node]
                nodes[row] = 2 * node + 1 if goes_right else 2 * node
        for row in range(len(table)):
            totals[row] += depths[tree, nodes[row] - leaf_count]
    return totals


@jit_compile
def _average_nearest_distances(
    products: np.ndarray, row_norms: np.ndarray, sample_norms: np.ndarray, neighbor_count: int
) -> np.ndarray:
    """Return each row's mean distance to its nearest sample rows, from dot products and squared norms."""
    means = np.empty(len(products))
    nearest = np.empty(neighbor_count)
    for row in range(len(products)):
        nearest[:] = np.inf
        for index in range(len(sample_norms)):
            square = sample_norms[index] - 2 * products[row, index]
            if square < nearest[neighbor_count - 1]:
                position = neighbor_count - 1
                while position > 0 and nearest[position - 1] > square:
                    nearest[position] = nearest[position - 1]
                    position -= 1
                nearest[position] = square
        means[row] = np.sqrt(np.maximum(nearest + row_norms[row], 0.0)).mean()
    return means
