"""Grows one extremely randomised tree (Geurts, Ernst and Wehenkel, 2006)."""

from typing import NamedTuple

import numpy as np

from ...compiled import jit_compile_fastmath
from .tree_table import LEAF, Splits

# The rows of the node table. START and STOP delimit a node's range in the permutation of the training rows.
LEFT, RIGHT, COLUMN, START, STOP = range(5)
MIN_MEAN_RESIDUAL = 1e-5
"""A node whose mean absolute residual is not larger is pure, and is not split."""
MIN_BALANCE = 1e-6
"""The floor on the product of the children's weight shares, which divides the gain."""


class GrownTree(NamedTuple):
    splits: Splits
    leaves: np.ndarray
    """The leaf of each training row."""
    gains: np.ndarray
    """For each column, the squared error that its splits remove."""


def grow_extra_tree(
    X: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    *,
    candidate_count: int,
    min_leaf_rows: int,
    max_nodes: int,
) -> GrownTree:
    """Grow a tree breadth first on the finite matrix `X` and `targets` of shape (rows, outputs).

    Each node draws one random threshold in each of `candidate_count` random columns, and takes the split
    with the least weighted squared error.
    """
    row_count, column_count = X.shape
    capacity = min(max_nodes, 2 * row_count)
    nodes = np.full((5, capacity), LEAF)
    nodes[START, 0] = 0
    nodes[STOP, 0] = row_count
    thresholds = np.zeros(capacity, np.float32)
    leaves = np.empty(row_count, int)
    gains = np.zeros(column_count)
    node_count = _grow_nodes(
        np.ascontiguousarray(X.T, np.float32),
        np.vstack([weights, targets.T]).astype(np.float32, order="C"),
        rng,
        candidate_count,
        min_leaf_rows,
        (np.arange(row_count, dtype=np.uint32), np.arange(column_count, dtype=np.uint32)),
        np.empty((targets.shape[1] + 2, row_count), np.float32),
        (nodes, thresholds, leaves, gains),
    )
    nodes = nodes[:, :node_count]
    return GrownTree(Splits(nodes[LEFT], nodes[RIGHT], nodes[COLUMN], thresholds[:node_count]), leaves, gains)


@jit_compile_fastmath
def _grow_nodes(
    X: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
    candidate_count: int,
    min_leaf_rows: int,
    permutations: tuple[np.ndarray, np.ndarray],
    buffer: np.ndarray,
    tree: tuple[np.ndarray, ...],
) -> int:
    """Fill the arrays in `tree`, and return the number of nodes.

    `X` has shape (columns, rows). `labels` holds the weights and then the targets, in the same layout.
    `buffer` holds one node's rows contiguously: their weights, their weighted residuals, and one column.
    Comparisons are used as numbers in the inner loops, because their branches would be unpredictable.
    """
    row_order, column_order = permutations
    nodes, thresholds, leaves, gains = tree
    values = buffer[-1]
    node_count = 1
    for node in range(len(thresholds)):
        if node == node_count:
            break
        start = nodes[START, node]
        stop = nodes[STOP, node]
        rows = row_order[start:stop]

        # Gather the node's weights and residuals.
        node_weight = np.float32(0)
        for index in range(len(rows)):
            leaves[rows[index]] = node
            buffer[0, index] = labels[0, rows[index]]
            node_weight += buffer[0, index]
        if len(rows) < 2 * min_leaf_rows or node_count + 2 > len(thresholds):
            continue
        absolute_residuals = np.float32(0)
        for output in range(1, len(labels)):
            total = np.float32(0)
            for index in range(len(rows)):
                values[index] = labels[output, rows[index]]
                total += buffer[0, index] * values[index]
            for index in range(len(rows)):
                buffer[output, index] = buffer[0, index] * (values[index] - total / node_weight)
                absolute_residuals += abs(buffer[output, index])
        if absolute_residuals <= MIN_MEAN_RESIDUAL * node_weight:
            continue

        # Try random splits, in more than `candidate_count` columns if those are all constant.
        best_column = np.int64(-1)
        best_gain = np.float64(0)
        has_varying_column = False
        for attempt in range(len(column_order)):
            if attempt >= candidate_count and has_varying_column:
                break
            drawn = attempt + int(rng.random() * (len(column_order) - attempt))
            column = column_order[drawn]
            column_order[drawn] = column_order[attempt]
            column_order[attempt] = column
            minimum = X[column, rows[0]]
            maximum = minimum
            for index in range(len(rows)):
                value = X[column, rows[index]]
                values[index] = value
                minimum = min(minimum, value)
                maximum = max(maximum, value)
            if minimum == maximum:
                continue
            has_varying_column = True
            threshold = np.float32(minimum + rng.random() * (maximum - minimum))
            left_count = 0
            left_weight = np.float32(0)
            for index in range(len(rows)):
                left_count += values[index] <= threshold
                left_weight += np.float32(values[index] <= threshold) * buffer[0, index]
            if not min_leaf_rows <= left_count <= len(rows) - min_leaf_rows:
                continue
            gain = np.float64(0)
            for output in range(1, len(labels)):
                total = np.float32(0)
                for index in range(len(rows)):
                    total += np.float32(values[index] <= threshold) * buffer[output, index]
                gain += np.float64(total) * total
            left_share = np.float64(left_weight) / node_weight
            gain /= max(left_share * (1 - left_share), MIN_BALANCE) * node_weight
            if gain > best_gain:
                best_column = np.int64(column)
                best_gain = gain
                thresholds[node] = threshold
        if best_column < 0:
            continue

        # Partition the rows, and append the two children.
        middle = start
        for index in range(start, stop):
            row = row_order[index]
            row_order[index] = row_order[middle]
            row_order[middle] = row
            middle += X[best_column, row] <= thresholds[node]
        nodes[LEFT, node] = node_count
        nodes[RIGHT, node] = node_count + 1
        nodes[COLUMN, node] = best_column
        nodes[START, node_count] = start
        nodes[STOP, node_count] = middle
        nodes[START, node_count + 1] = middle
        nodes[STOP, node_count + 1] = stop
        gains[best_column] += best_gain
        node_count += 2
    return node_count
