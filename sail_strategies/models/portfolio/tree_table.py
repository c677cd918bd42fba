"""Fitted decision trees in flat arrays, with leaf values that can be updated incrementally."""

from typing import NamedTuple

import numpy as np

from ...compiled import jit_compile
from ...data.batch import pad_columns
from ...storage.persistent import Persistent

LEAF = -1
"""The children of a leaf in `Splits`."""
LANE_COUNT = 12
"""The traversals that are interleaved, so that the processor can overlap their memory accesses."""


class Splits(NamedTuple):
    """One tree by node, root first, as in scikit-learn. A row goes left if it is at most the threshold."""

    children_left: np.ndarray
    children_right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray


class TreeTable(Persistent, tag="trees"):
    """Storage for `tree_count` trees with up to `nodes_per_tree` nodes and `output_count` values per leaf."""

    def __init__(self, tree_count: int, nodes_per_tree: int, output_count: int) -> None:
        node_count = tree_count * nodes_per_tree
        self.nodes_per_tree = nodes_per_tree
        self.links = np.zeros((node_count, 3), np.uint32)
        """Each node's left child, right child and column. Both children of a leaf are the leaf itself."""
        self.thresholds = np.zeros(node_count, np.float32)
        self.values = np.zeros((node_count, output_count, 2), np.float32)
        """By node and output: the current value, and the value as fitted."""

    def store_tree(self, tree_index: int, splits: Splits, values: np.ndarray) -> None:
        """Store one tree with `values` by node and output, or several that start `nodes_per_tree` apart."""
        root = tree_index * self.nodes_per_tree
        nodes = slice(root, root + len(values))
        # Thresholds are rounded down, so that float32 inputs take the same branch as before.
        rounded = splits.threshold.astype(np.float32)
        self.thresholds[nodes] = np.where(rounded > splits.threshold, np.nextafter(rounded, -np.inf), rounded)
        children = np.column_stack([splits.children_left, splits.children_right])
        self.links[nodes, :2] = np.where(children == LEAF, np.arange(len(values))[:, None], children) + root
        self.links[nodes, 2] = np.maximum(splits.feature, 0)
        self.values[nodes] = values[:, :, None]

    def find_leaves(self, X: np.ndarray) -> np.ndarray:
        """Return the leaf of each row of the float32 matrix `X`, in an array of shape (trees, rows)."""
        leaves = np.empty((len(self.links) // self.nodes_per_tree, len(X)), np.uint32)
        _traverse_trees(np.ascontiguousarray(X), self.links, self.thresholds, self.nodes_per_tree, leaves)
        return leaves

    def sum_leaves(self, leaves: np.ndarray, group_count: int) -> np.ndarray:
        """Return the sums of shape (rows, outputs, 2). Tree `i` belongs to group `i % group_count`.

        Either there is one group, or each tree has one output and each group is one output of the result.
        """
        sums = np.zeros((leaves.shape[1], group_count * self.values.shape[1], 2))
        _add_leaf_values(leaves, self.values, group_count, sums)
        return sums

    def average_leaves(self, leaves: np.ndarray, trimmed_count: int) -> np.ndarray:
        """Return the mean of the leaves. For one output, `trimmed_count` values are cut from each end."""
        if not trimmed_count:
            return self.sum_leaves(leaves, 1) / len(leaves)
        means = np.zeros((leaves.shape[1], 1, 2))
        _add_trimmed_means(leaves, self.values, trimmed_count, np.empty(len(leaves), np.float32), means)
        return means

    def update_leaves(
        self, leaves: np.ndarray, steps: np.ndarray, group_count: int, weights: np.ndarray, prior_rows: float
    ) -> None:
        """Add to each leaf the weighted mean of its rows' `steps`, and of `prior_rows` zero steps."""
        self.values = pad_columns(self.values, steps.shape[1] // group_count)
        steps = np.ascontiguousarray(steps, float)
        leaf_weights = np.zeros(self.nodes_per_tree)
        _add_mean_steps(leaves, steps, group_count, weights, prior_rows, self.values, leaf_weights)


@jit_compile
def _traverse_trees(
    X: np.ndarray, links: np.ndarray, thresholds: np.ndarray, nodes_per_tree: int, leaves: np.ndarray
) -> None:
    """Fill `leaves`. Each lane follows one row through one tree, without branches."""
    flat_leaves = leaves.ravel()
    flat_inputs = X.ravel()
    lanes = np.zeros((2, LANE_COUNT), np.uint32)  # Each lane's node, and the offset of its row.
    tree = 0
    row = 0
    for start in range(0, len(flat_leaves), LANE_COUNT):
        used_lanes = min(LANE_COUNT, len(flat_leaves) - start)
        for lane in range(used_lanes):
            lanes[0, lane] = tree * nodes_per_tree
            lanes[1, lane] = row * X.shape[1]
            row += 1
            if row == len(X):
                tree += 1
                row = 0
        has_moved = True
        while has_moved:
            has_moved = False
            for lane in range(LANE_COUNT):
                node = np.uint64(lanes[0, lane])
                goes_right = flat_inputs[lanes[1, lane] + links[node, 2]] > thresholds[node]
                child = links[node, np.uint64(goes_right)]
                lanes[0, lane] = child
                has_moved |= child != node
        for lane in range(used_lanes):
            flat_leaves[np.uint64(start + lane)] = lanes[0, lane]


@jit_compile
def _add_leaf_values(leaves: np.ndarray, values: np.ndarray, group_count: int, sums: np.ndarray) -> None:
    for tree in range(leaves.shape[0]):
        group = tree % group_count
        for row in range(leaves.shape[1]):
            for output in range(values.shape[1]):
                sums[row, group + output, 0] += values[leaves[tree, row], output, 0]
                sums[row, group + output, 1] += values[leaves[tree, row], output, 1]


@jit_compile
def _add_trimmed_means(
    leaves: np.ndarray, values: np.ndarray, trimmed_count: int, buffer: np.ndarray, means: np.ndarray
) -> None:
    """Ranks are counted without branches, which is faster than sorting a few dozen values."""
    tree_count = len(buffer)
    for row in range(leaves.shape[1]):
        for variant in range(2):
            for tree in range(tree_count):
                buffer[tree] = values[leaves[tree, row], 0, variant]
            for tree in range(tree_count):
                rank = np.int64(0)
                for other in range(tree_count):
                    is_earlier_tie = (buffer[other] == buffer[tree]) & (other < tree)
                    rank += np.int64((buffer[other] < buffer[tree]) | is_earlier_tie)
                is_kept = (rank >= trimmed_count) & (rank < tree_count - trimmed_count)
                share = buffer[tree] / (tree_count - 2 * trimmed_count)
                means[row, 0, variant] += share if is_kept else 0.0


@jit_compile
def _add_mean_steps(
    leaves: np.ndarray,
    steps: np.ndarray,
    group_count: int,
    weights: np.ndarray,
    prior_rows: float,
    values: np.ndarray,
    leaf_weights: np.ndarray,
) -> None:
    """`leaf_weights` is a buffer with one entry for each node of a tree."""
    for tree in range(leaves.shape[0]):
        root = tree * len(leaf_weights)
        group = tree % group_count
        for row in range(len(weights)):
            leaf_weights[np.int64(leaves[tree, row]) - root] = prior_rows
        for row in range(len(weights)):
            leaf_weights[np.int64(leaves[tree, row]) - root] += weights[row]
        for row in range(len(weights)):
            leaf = np.int64(leaves[tree, row])
            for output in range(values.shape[1]):
                weighted_step = steps[row, group + output] * weights[row]
                values[leaf, output, 0] += weighted_step / leaf_weights[leaf - root]
