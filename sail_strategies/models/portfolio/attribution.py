"""Shapley values of a model's columns, relative to one reference row.

A row's contributions sum to the difference between its output and that of the reference row.
"""

from collections.abc import Callable

import numpy as np

from ...compiled import jit_compile
from .arithmetic import apply_softmax
from .tree_table import TreeTable

GRADIENT_POINTS = 16
"""The points at which the softmax gradient is averaged, which sets the accuracy of the sum."""


def attribute_trees(trees: TreeTable, X: np.ndarray, coefficients: np.ndarray, variant: int) -> np.ndarray:
    """Return the exact Shapley values of the columns of `X` for a sum of trees, relative to a row of zeros.

    This is interventional TreeSHAP (Lundberg et al., 2020). LightGBM's `pred_contrib` cannot be used,
    because the leaves are updated after the fit. `coefficients` of shape (rows, outputs) weights the outputs
    of `TreeTable.sum_leaves`, and `variant` selects the current or the fitted leaf values.
    """
    contributions = np.zeros(X.shape)
    values = trees.values[:, :, variant]
    stack = np.empty((trees.nodes_per_tree + 1, 3), np.int64)
    path = np.empty((X.shape[1], 2), np.int64)
    _add_tree_contributions(
        X,
        trees.links,
        trees.thresholds,
        values,
        trees.nodes_per_tree,
        coefficients,
        stack,
        path,
        contributions,
    )
    return contributions


def attribute_by_paths(compute_outputs: Callable[[np.ndarray], np.ndarray], column_count: int) -> np.ndarray:
    """Estimate one row's Shapley values by replacing the reference's columns in both column orders.

    `compute_outputs` takes a mask of shape (steps, columns), which is true where a step has the row's own
    value, and returns the output of each step. The estimate is exact for pairwise interactions.
    """
    forward_masks = np.tri(column_count + 1, column_count, -1, dtype=bool)
    outputs = compute_outputs(np.vstack([forward_masks, ~forward_masks]))
    forward_outputs, backward_outputs = np.split(outputs, 2)
    return (np.diff(forward_outputs) - np.diff(backward_outputs)) / 2


def linearise_softmax(scores: np.ndarray, reference_scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the mean gradient of the probability of `classes` between `reference_scores` and `scores`.

    It converts contributions to the scores into contributions to that probability, and has their shape.
    """
    fractions = (np.arange(GRADIENT_POINTS) + 0.5) / GRADIENT_POINTS
    points = reference_scores[:, :, None] + (scores - reference_scores)[:, :, None] * fractions
    probabilities = apply_softmax(points)
    is_selected = (classes[:, None] == np.arange(probabilities.shape[1]))[:, :, None]
    selected_probabilities = (probabilities * is_selected).sum(axis=1, keepdims=True)
    gradients = selected_probabilities * (is_selected - probabilities)
    return gradients.mean(axis=2)[:, -scores.shape[1] :]


@jit_compile
def _add_tree_contributions(
    X: np.ndarray,
    links: np.ndarray,
    thresholds: np.ndarray,
    values: np.ndarray,
    nodes_per_tree: int,
    coefficients: np.ndarray,
    stack: np.ndarray,
    path: np.ndarray,
    contributions: np.ndarray,
) -> None:
    """Visit each leaf that some mixture of a row and the reference reaches.

    `path` lists the columns at which the two have taken different branches, each with 1 if the row's branch
    was followed. `stack` holds the reference's remaining branches: the node, the path length and the column.
    """
    group_count = coefficients.shape[1] // values.shape[1]
    for row in range(len(X)):
        for tree in range(len(links) // nodes_per_tree):
            node = np.int64(tree * nodes_per_tree)
            path_length = 0
            stack_size = 0
            while True:
                if links[node, 0] != node:
                    column = np.int64(links[node, 2])
                    row_child = np.int64(links[node, np.int64(X[row, column] > thresholds[node])])
                    reference_child = np.int64(links[node, np.int64(thresholds[node] < 0)])
                    node = row_child
                    if row_child == reference_child:
                        continue
                    position = 0
                    while position < path_length and path[position, 0] != column:
                        position += 1
                    if position == path_length:
                        stack[stack_size, 0] = reference_child
                        stack[stack_size, 1] = path_length
                        stack[stack_size, 2] = column
                        stack_size += 1
                        path[position, 0] = column
                        path[position, 1] = 1
                        path_length += 1
                    elif not path[position, 1]:
                        node = reference_child
                    continue

                # With a columns from the row and b from the reference, a column's Shapley weight is
                # 1 / (a * C(a + b, a)) if it is the row's, and -1 / (b * C(a + b, a)) otherwise.
                value = 0.0
                for output in range(values.shape[1]):
                    value += coefficients[row, tree % group_count + output] * values[node, output]
                row_column_count = 0
                for position in range(path_length):
                    row_column_count += path[position, 1]
                for factor in range(row_column_count):
                    value *= (factor + 1) / (path_length - factor)
                for position in range(path_length):
                    divisor = row_column_count if path[position, 1] else row_column_count - path_length
                    contributions[row, path[position, 0]] += value / divisor

                if not stack_size:
                    break
                stack_size -= 1
                node = stack[stack_size, 0]
                path_length = stack[stack_size, 1] + 1
                path[path_length - 1, 0] = stack[stack_size, 2]
                path[path_length - 1, 1] = 0
