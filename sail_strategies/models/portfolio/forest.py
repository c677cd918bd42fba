"""A forest of extremely randomised trees, which are replaced one at a time."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ...data.batch import Batch
from ...data.schema import Schema
from ..learner import LearnerTags, Params
from .attribution import attribute_trees
from .base import RefitSchedule
from .column_selector import ColumnSelector
from .extra_tree import grow_extra_tree
from .feature_model import FeatureModel
from .ring_buffer import RingBuffer
from .target_encoders import encode_one_hot
from .tree_table import TreeTable


@dataclass(frozen=True)
class ForestConfig:
    """The tuning constants of `Forest`."""

    leaf_learning_rate: float = 1.4
    """The correction of a leaf in an incremental update, as a multiple of the residual."""
    leaf_prior_rows: float = 1.0
    """The rows with zero residual that are added to each leaf in that update."""
    rows_per_new_tree: int = 200
    """At full effort, the rows after which the oldest tree is replaced."""
    large_batch_rows: int = 300
    """An update with this many rows replaces at most a third of the trees, and a smaller one half."""
    single_row_leaf_sample_factor: int = 5
    """The factor on "sample" for leaves of one row. They gain from rows, which a search cannot show."""
    rows_per_leaf_row: int = 300
    """On few rows, the minimum leaf size is reduced to 1 plus the rows divided by this."""
    trimmed_share: float = 0.25
    """For a numeric target, the share of the trees that is cut from each end of their mean."""
    max_candidate_columns: int = 24
    """The most columns that one node tries."""
    max_tree_values: int = 100_000
    """The most nodes times outputs of one tree, which bounds memory with many classes."""
    max_buffer_cells: int = 2_000_000
    """The most rows times columns that are kept for new trees."""
    class_code_width: int = 4
    """The dimension of the random codes that represent the classes during split selection."""
    class_code_exponent: float = 0.25
    """A code is divided by this power of its class count, so that rare classes get splits."""
    min_selected_columns: int = 10
    selected_gain_share: float = 0.7
    gain_smoothing_rate: float = 0.1
    """These three are the arguments of `ColumnSelector`."""


class Forest(FeatureModel, tag="forest"):
    """Each batch updates the leaf values, and trees grown on recent rows replace the oldest ones.

    "trees" is their number, "leaf_rows" the minimum leaf size, "columns" the share of the columns that a
    node tries, and "sample" the rows that are drawn for one tree.
    """

    defaults: ClassVar[Params] = {
        "view": "inputs",
        "window": 8000,
        "trees": 32,
        "leaf_rows": 3,
        "columns": 0.7,
        "sample": 3000,
        "target": "auto",
    }
    config: ClassVar[ForestConfig] = ForestConfig()
    refit_schedule = RefitSchedule(interval=50_000, growth=8.0)
    missing_input = -10.0
    max_update_count = 2

    column_selector: ColumnSelector | None = None

    def get_tags(self) -> LearnerTags:
        return replace(super().get_tags(), output_variant_count=2, is_local_average=True, tuning_gain=1.0)

    def get_search_space(self, schema: Schema) -> Params:
        return super().get_search_space(schema) | {"leaf_rows": [1, 3], "columns": [0.7, 1.0]}

    def can_partial_fit(self, rows: Batch) -> bool:
        """Return False for a new class, since the existing trees have no splits for it."""
        return len(rows.schema.classes) == self.target_encoder.class_count

    def _fit_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        config = self.config
        tree_count = self.params["trees"]
        output_count = self.target_encoder.output_count
        capacity = min(self.params["window"], max(config.max_buffer_cells // X.shape[1], len(X)))
        max_leaves = min(self._count_draws(), capacity) / self.params["leaf_rows"]
        nodes_per_tree = min(int(2 * max_leaves), config.max_tree_values // output_count)
        self.rng = np.random.default_rng(self.seed)
        self.buffer = RingBuffer(capacity, _compress_tails(X), y, weights)
        self.trimmed_count = 0 if self.target_encoder.class_count else int(tree_count * config.trimmed_share)
        self.trees = TreeTable(tree_count, nodes_per_tree, output_count)
        self.grown_count = 0
        self.pending_trees = 0.0
        """The fraction of a tree that is due for replacement."""
        self._grow_trees(tree_count)

    def _predict_matrix(self, X: np.ndarray) -> np.ndarray:
        return self.trees.average_leaves(self.trees.find_leaves(X), self.trimmed_count)

    def _update_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        config = self.config
        encoder = self.target_encoder
        leaves = self.trees.find_leaves(X)
        outputs = self.trees.average_leaves(leaves, self.trimmed_count)[:, :, 0]
        steps = encoder.compute_steps(encoder.to_outputs(y, encoder.output_count) - outputs, 1.0)
        self.trees.update_leaves(
            leaves, steps * config.leaf_learning_rate, 1, weights, config.leaf_prior_rows
        )
        self.buffer.append_rows(_compress_tails(X), y, weights)

        # While the buffer is small, about a third of the trees is replaced each time that it doubles.
        tree_count = self.params["trees"]
        trees_per_row = max(1 / config.rows_per_new_tree, tree_count / 2 / len(self.buffer))
        pending_trees = self.pending_trees + len(X) * trees_per_row * self.effort * self.compute_budget
        due_count, self.pending_trees = divmod(pending_trees, 1)
        max_count = tree_count // (2 if len(X) < config.large_batch_rows else 3) + 1
        self._grow_trees(min(int(due_count), max_count))

    def _attribute_matrix(self, X: np.ndarray, output_indices: np.ndarray, variant: int) -> np.ndarray:
        """Return the contributions to the untrimmed mean of the trees."""
        coefficients = encode_one_hot(output_indices, self.trees.values.shape[1]) / self.params["trees"]
        return attribute_trees(self.trees, X, coefficients, variant)

    def _count_draws(self) -> int:
        if self.params["leaf_rows"] == 1:
            return self.params["sample"] * self.config.single_row_leaf_sample_factor
        return self.params["sample"]

    def _grow_trees(self, count: int) -> None:
        """Replace the `count` oldest trees, each on its own sample that favours recent rows."""
        if not count:
            return
        draws_by_age = self._count_draws() * np.diff(np.sqrt(np.linspace(0, 1, len(self.buffer) + 1)))
        probabilities = -np.expm1(-draws_by_age)
        probabilities[0] = 1.0  # Every tree includes the latest row.
        for _ in range(count):
            ages = np.flatnonzero(self.rng.random(len(probabilities)) < probabilities)
            self._grow_tree(*self.buffer.get_rows_by_age(ages))

    def _grow_tree(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        config = self.config
        if self.column_selector is None:
            self.column_selector = ColumnSelector(
                X.shape[1],
                config.min_selected_columns,
                config.selected_gain_share,
                config.gain_smoothing_rate,
                self.seed,
            )
        columns = self.column_selector.select_columns()
        splits, leaves, gains = grow_extra_tree(
            X.T.take(columns, axis=0).T,
            self._draw_class_codes(y)[y] if self.target_encoder.class_count > 2 else y[:, None],
            weights,
            self.rng,
            candidate_count=min(
                math.ceil(self.params["columns"] * len(columns)), config.max_candidate_columns
            ),
            min_leaf_rows=min(self.params["leaf_rows"], 1 + len(X) // config.rows_per_leaf_row),
            max_nodes=self.trees.nodes_per_tree,
        )
        self.column_selector.record_gains(columns, gains)
        splits = splits._replace(
            feature=columns.take(splits.feature, mode="clip"), threshold=np.sinh(splits.threshold)
        )
        values = self._compute_leaf_means(leaves, len(splits.feature), y, weights)
        self.trees.store_tree(self.grown_count % self.params["trees"], splits, values)
        self.grown_count += 1

    def _draw_class_codes(self, y: np.ndarray) -> np.ndarray:
        """Return a short random code for each class, so that the cost of a split does not grow with them."""
        class_count = self.target_encoder.class_count
        shape = (class_count, min(class_count, self.config.class_code_width))
        codes = np.linalg.qr(self.rng.standard_normal(shape))[0]
        return codes / (np.bincount(y, minlength=class_count)[:, None] + 1) ** self.config.class_code_exponent

    def _compute_leaf_means(
        self, leaves: np.ndarray, node_count: int, y: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the weighted mean outputs, by node. They are 0 for nodes that are not leaves."""
        class_count = self.target_encoder.class_count
        if class_count:
            sums = np.bincount(leaves * class_count + y, weights, node_count * class_count)
        else:
            sums = np.bincount(leaves, weights * y, node_count)
        return sums.reshape(node_count, -1) / (np.bincount(leaves, weights, node_count)[:, None] + 1e-300)


def _compress_tails(X: np.ndarray) -> np.ndarray:
    """Apply arcsinh, because uniform random thresholds would nearly all fall in a long tail."""
    return np.arcsinh(X, dtype=np.float32)
