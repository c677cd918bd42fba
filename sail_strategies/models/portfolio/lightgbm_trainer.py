"""Trains LightGBM models, with hyperparameters derived from the size of the data."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...threads import map_in_threads
from ..learner import Params
from .target_encoders import encode_one_hot
from .tree_table import LEAF, Splits, TreeTable


class TrainingSet(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class TreeSettings:
    """The options of one fit."""

    trees: float = 1.0
    """The number of trees, as a multiple of the default for the number of rows."""
    leaves: float = 1.0
    """The same for the leaves of each tree."""
    random_splits: bool = False
    robust: bool = True
    """Whether a numeric target uses the Fair loss, unless the loss is "squared" or a quantile."""
    effort: float = 1.0
    """The number of trees is proportional to its square root."""
    sampled_share: float = 1.0
    """The share of the rows that subsampling the majority class has left."""
    column_share: float | None = None
    """The share of the columns for each tree. By default it depends on their number."""
    samples_node_columns: bool = True
    """Whether each node may sample columns. That harms when few of the columns are informative."""
    has_low_noise: bool = False
    """Whether the inputs nearly determine the label, so that the trees should fit the rows closely."""


@dataclass(frozen=True)
class PowerLaw:
    """The size `min(factor * (rows / 1000) ** exponent, maximum)`."""

    factor: float
    exponent: float
    maximum: float

    def compute_size(self, row_count: int) -> float:
        return min(self.factor * (row_count / 1000) ** self.exponent, self.maximum)


@dataclass(frozen=True)
class TrainerConfig:
    """The tuning constants of `LightGBMTrainer`."""

    tree_count: PowerLaw = PowerLaw(60, 0.25, 160)
    min_tree_count: int = 20
    leaf_count: PowerLaw = PowerLaw(16, 0.3, 48)
    leaf_count_range: tuple[int, int] = (3, 255)
    total_learning_rate: float = 9.0
    """The learning rate times the rounds, so that fewer rounds take larger steps."""
    learning_rate_exponent: float = 0.7
    """That product grows with this power of `TreeSettings.trees`."""
    low_noise_rate_factor: float = 2.0
    """The factor on the learning rate with low noise."""
    low_noise_l2: float = 0.01
    """The L2 penalty with low noise, where a larger one would outweigh the small Hessians."""
    low_noise_tree_columns: int = 40
    """The columns for each tree with low noise, where a rule often needs several particular columns."""
    max_learning_rate: float = 0.3
    max_leaf_step: float = 3.0
    """The limit on a leaf value in log odds, which a nearly pure leaf would otherwise overshoot."""

    large_data_rows: int = 15_000
    """With more rows, fewer columns are tried."""
    default_column_share: float = 0.6
    column_share_range: tuple[float, float] = (0.25, 0.9)
    min_tree_columns: int = 12
    max_tree_columns: int = 30
    max_tree_columns_large_data: int = 22
    """These five give the share of the columns for each tree, which dominates the cost of a fit."""
    many_columns: int = 16
    """With more columns, bins are coarser, and on large data each node samples columns."""
    node_column_share: float = 0.6
    bagging_rows: int = 20_000
    """The target size of a bag. Bagging starts at twice this many rows."""
    bagging_share_range: tuple[float, float] = (0.3, 0.5)
    bagging_rounds: int = 4
    """The rounds that share one bag."""

    min_averaged_rows: int = 20_000
    averaged_model_count: int = 2
    """From that many rows, this many models divide the trees, train concurrently, and are averaged.

    LightGBM's own threads spin while they wait, which makes a fit several times slower on a busy machine.
    """
    min_averaged_rounds: int = 50
    """Fewer rounds, as with many classes, are not divided: `max_learning_rate` would leave them underfit."""

    max_bundled_columns: int = 500
    """With more columns, LightGBM's search for exclusive ones is skipped, since its cost is quadratic."""

    min_leaf_rows: int = 8
    rows_per_extra_leaf_row: int = 6000
    min_possible_leaves: int = 20
    """The minimum leaf size grows with the rows, but always allows about this many leaves."""
    l2_range: tuple[float, float] = (1.0, 10.0)
    """The L2 penalty is the first value, plus 1 for each `rows_per_l2` rows up to the second."""
    rows_per_l2: int = 10_000
    rare_majority_share: float = 0.95
    """With a larger majority class, the other classes count as rare."""
    split_test_rows: int = 3000
    """With more rows, a classifier's splits must be significant, which keeps trees small on noisy labels."""
    min_split_gain: float = 4.0
    """The chi-squared statistic that a split then needs."""
    min_rare_split_gain: float = 6.0
    """The same for a rare class, on large data."""

    small_data_rows: int = 700
    """With fewer rows, most of a fit's time is spent on evaluating bins."""
    fine_bin_rows: int = 10_000
    small_data_bins: int = 31
    many_column_bins: int = 40
    default_bins: int = 63
    fine_bins: int = 127
    max_bins: int = 255
    """For a rare class, which tends to lie in the tails, and for low noise, where thresholds are sharp."""
    bin_sample_range: tuple[int, int] = (500, 8000)
    """Bin edges come from the first number of rows plus a tenth of all rows, up to the second number."""

    fair_loss_smoothing: float = 0.2
    """The width of the quadratic part of the Fair loss, in mean errors."""
    fair_loss_step: float = 1.4
    """The over-relaxation factor, since reweighted least squares takes steps that are too short."""
    early_stopping_step: float = 0.5
    """The rounds between two evaluations, as a multiple of the default number."""
    max_round_multiple: float = 4.0
    min_early_stopping_gain: float = 0.005
    """Training stops when a step reduces the held-out loss by less than this fraction."""


class LightGBMTrainer:
    """One fit, whose result is the mean of one or more LightGBM models. Call one `train_` method, once.

    A multi-class model gets twice the trees of a binary one in total, so its cost grows little with classes.

    Parameters
    ----------
    data : TrainingSet
        The encoded rows.
    class_count : int
        The number of classes, or 0 for a numeric target.
    loss : str or float
        The name of the loss, or the quantile of a pinball loss.
    settings : TreeSettings
        The options of this fit.
    seed : int
        The seed of the first model.
    """

    config: ClassVar[TrainerConfig] = TrainerConfig()

    def __init__(
        self, data: TrainingSet, class_count: int, loss: str | float, settings: TreeSettings, seed: int
    ) -> None:
        import lightgbm  # The import is slow, and a user's own pipeline does not need it.

        config = self.config
        row_count, column_count = data.X.shape
        self.class_count = class_count
        self.score_count = class_count if class_count > 2 else 1
        """The trees in each boosting round."""
        tree_count = config.tree_count.compute_size(row_count) * settings.trees * settings.effort**0.5
        tree_count = max(tree_count, config.min_tree_count)
        total_rounds = tree_count * min(self.score_count, 2) / self.score_count
        is_averaged = row_count >= config.min_averaged_rows and total_rounds >= config.min_averaged_rounds
        model_count = config.averaged_model_count if is_averaged else 1
        self.round_count = max(int(total_rounds / model_count), 1)
        """The default boosting rounds of each model."""
        leaf_count = config.leaf_count.compute_size(row_count) * settings.leaves
        self.leaf_count = int(np.clip(leaf_count, *config.leaf_count_range))

        params = self._get_objective_params(loss, settings) | self._get_tree_params(data, settings)
        params["seed"] = seed
        dataset = lightgbm.Dataset(data.X, data.y, weight=data.weights, params=params).construct()
        self.custom_objective: Any = None
        if params["objective"] == "none":
            if any(dataset.feature_num_bin(column) for column in range(column_count)):
                self.custom_objective = partial(
                    self._compute_fair_gradients, data.y.astype(np.float32), data.weights.astype(np.float32)
                )
            else:  # LightGBM rejects a custom objective when all columns are constant.
                params["objective"] = "l2"
        self._model_factories = [
            partial(lightgbm.Booster, params | {"seed": seed + index}, dataset)
            for index in range(model_count)
        ]
        self.models: list[Any] = []

    def train_rounds(self, round_multiple: float) -> None:
        """Train for `round_multiple` times the default number of boosting rounds."""
        self._train_models(partial(self._add_rounds, round_multiple=round_multiple))

    def train_with_early_stopping(self, holdout: TrainingSet) -> float:
        """Train while the loss on `holdout` falls, and return the `round_multiple` for later fits."""
        return self._train_models(partial(self._add_rounds_while_loss_falls, holdout=holdout))

    def get_column_gains(self) -> np.ndarray:
        return np.mean([model.feature_importance("gain") for model in self.models], axis=0)

    def export_trees(self, columns: np.ndarray) -> TreeTable:
        """Return the trees as a table, in which training column `i` has the index `columns[i]`."""
        text = "".join(map_in_threads(methodcaller("model_to_string"), self.models))
        node_count = 2 * self.leaf_count
        split_counts = _read_field(text, "num_leaves")[:, None] - 1
        tree_count = len(split_counts)
        # In each tree, the split nodes come first and the leaves follow.
        nodes = np.arange(node_count)
        split_mask = nodes < split_counts
        leaf_mask = (nodes >= split_counts) & (nodes <= 2 * split_counts)
        roots = node_count * np.arange(tree_count)[:, None]

        def read_nodes(name: str, mask: np.ndarray) -> np.ndarray:
            values = np.full((tree_count, node_count), float(LEAF))
            values[mask] = _read_field(text, name)
            return values

        def read_children(name: str) -> np.ndarray:
            children = read_nodes(name, split_mask)
            children = np.where(children < 0, split_counts - 1 - children, children)  # ~n is leaf n.
            return np.where(split_mask, children + roots, LEAF).ravel()

        splits = Splits(
            read_children("left_child"),
            read_children("right_child"),
            columns.take(read_nodes("split_feature", split_mask).ravel().astype(int)),
            read_nodes("threshold", split_mask).ravel(),
        )
        table = TreeTable(tree_count, node_count, 1)
        table.store_tree(0, splits, read_nodes("leaf_value", leaf_mask).reshape(-1, 1) / len(self.models))
        return table

    def _train_models(self, train_model: Callable[[Any], float]) -> float:
        """Create the models, and call `train_model` on each concurrently. Return the mean of its results."""

        def create_and_train(create_model: Callable[[], Any]) -> tuple[Any, float]:
            model = create_model()  # This sets LightGBM's log level, which applies to one thread.
            return model, train_model(model)

        trained = map_in_threads(create_and_train, self._model_factories)
        self.models = [model for model, _ in trained]
        return fmean(result for _, result in trained)

    def _add_rounds(self, model: Any, round_multiple: float) -> float:
        """Add `round_multiple` times the default number of boosting rounds to `model`, and return it."""
        for _ in range(int(self.round_count * round_multiple)):
            model.update(fobj=self.custom_objective)
        return round_multiple

    def _add_rounds_while_loss_falls(self, model: Any, holdout: TrainingSet) -> float:
        """Return the `round_multiple` for later fits, which lies within the last, futile step."""
        config = self.config
        round_multiple = self._add_rounds(model, config.early_stopping_step)
        loss = self._compute_loss(model, holdout)
        while round_multiple < config.max_round_multiple:
            round_multiple += self._add_rounds(model, config.early_stopping_step)
            previous_loss = loss
            loss = self._compute_loss(model, holdout)
            if loss > (1 - config.min_early_stopping_gain) * previous_loss:
                return round_multiple - config.early_stopping_step / 2
        return round_multiple

    def _get_objective_params(self, loss: str | float, settings: TreeSettings) -> Params:
        max_step = self.config.max_leaf_step
        if self.class_count > 2:
            return {"objective": "multiclass", "num_class": self.class_count, "max_delta_step": max_step}
        if self.class_count:
            return {"objective": "binary", "max_delta_step": max_step}
        if not isinstance(loss, str):
            return {"objective": "quantile", "alpha": loss}
        return {"objective": "none" if settings.robust and loss != "squared" else "l2"}

    def _get_tree_params(self, data: TrainingSet, settings: TreeSettings) -> Params:
        config = self.config
        row_count, column_count = data.X.shape
        is_large = row_count > config.large_data_rows
        has_rare_class = self._has_rare_class(data)
        total_rate = config.total_learning_rate * settings.trees**config.learning_rate_exponent
        samples_nodes = is_large and column_count > config.many_columns and settings.samples_node_columns
        min_leaf_rows = config.min_leaf_rows + row_count // config.rows_per_extra_leaf_row
        base_l2, max_extra_l2 = config.l2_range
        base_bin_rows, max_bin_rows = config.bin_sample_range
        bin_sample_rows = min(base_bin_rows + row_count // 10, max_bin_rows)
        l2_penalty = base_l2 + min(row_count / config.rows_per_l2, max_extra_l2)
        column_share = self._compute_column_share(column_count, is_large)
        bin_count = self._select_bin_count(row_count, column_count, has_rare_class)
        if settings.has_low_noise:
            total_rate *= config.low_noise_rate_factor
            l2_penalty = config.low_noise_l2
        if settings.has_low_noise and not is_large:
            column_share = max(column_share, min(config.low_noise_tree_columns / column_count, 1.0))
        if settings.has_low_noise and column_count <= config.low_noise_tree_columns:
            bin_count = config.max_bins
            bin_sample_rows = max_bin_rows
        return {
            "learning_rate": min(total_rate / self.round_count, config.max_learning_rate),
            "num_leaves": self.leaf_count,
            "extra_trees": settings.random_splits,
            "feature_fraction": settings.column_share or column_share,
            "feature_fraction_bynode": config.node_column_share if samples_nodes else 1,
            "bagging_fraction": float(np.clip(config.bagging_rows / row_count, *config.bagging_share_range)),
            "bagging_freq": config.bagging_rounds if row_count > 2 * config.bagging_rows else 0,
            "min_data_in_leaf": min(min_leaf_rows, 1 + row_count // config.min_possible_leaves),
            "min_data_in_bin": 1,
            "lambda_l2": l2_penalty,
            "min_gain_to_split": self._select_min_split_gain(data, settings) * settings.sampled_share,
            "max_bin": bin_count,
            "enable_bundle": column_count <= config.max_bundled_columns,
            "use_missing": False,
            "bin_construct_sample_cnt": 2 * bin_sample_rows if has_rare_class else bin_sample_rows,
            "force_col_wise": True,
            "num_threads": 1,
            "verbose": -1,
        }

    def _select_min_split_gain(self, data: TrainingSet, settings: TreeSettings) -> float:
        config = self.config
        if self._has_rare_class(data):
            return config.min_rare_split_gain if len(data.y) > config.large_data_rows else 0.0
        tests_splits = self.class_count == 2 and len(data.y) > config.split_test_rows
        return config.min_split_gain if tests_splits and not settings.has_low_noise else 0.0

    def _has_rare_class(self, data: TrainingSet) -> bool:
        if not self.class_count:
            return False
        return np.bincount(data.y, data.weights).max() > self.config.rare_majority_share * data.weights.sum()

    def _compute_column_share(self, column_count: int, is_large: bool) -> float:
        config = self.config
        max_columns = config.max_tree_columns_large_data if is_large else config.max_tree_columns
        share = max(config.default_column_share, config.min_tree_columns / column_count)
        return float(np.clip(min(share, max_columns / column_count), *config.column_share_range))

    def _select_bin_count(self, row_count: int, column_count: int, has_rare_class: bool) -> int:
        config = self.config
        if row_count < config.small_data_rows:
            return config.small_data_bins
        if has_rare_class:
            return config.max_bins
        if row_count >= config.fine_bin_rows:
            return config.fine_bins
        return config.many_column_bins if column_count > config.many_columns else config.default_bins

    def _compute_loss(self, model: Any, data: TrainingSet) -> float:
        """Return the weighted Brier score of a classifier, or the absolute error of a regressor."""
        outputs = np.reshape(model.predict(data.X, num_threads=1), (len(data.X), -1))
        if self.class_count:
            losses = (encode_one_hot(data.y, self.class_count)[:, -self.score_count :] - outputs) ** 2
        else:
            losses = np.abs(data.y[:, None] - outputs)
        return float(data.weights @ losses.sum(axis=1))

    @classmethod
    def _compute_fair_gradients(
        cls, y: np.ndarray, weights: np.ndarray, scores: np.ndarray, dataset: object
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradients and Hessians of the Fair loss, a smoothed absolute error.

        LightGBM's own absolute error is slower, because it sorts the rows of every leaf.
        """
        errors = scores.astype(np.float32) - y
        sizes = np.abs(errors)
        hessians = weights / (sizes + np.float32(cls.config.fair_loss_smoothing * sizes.mean() + 1e-12))
        hessians /= hessians.mean()
        return cls.config.fair_loss_step * errors * hessians, hessians


def _read_field(model_text: str, name: str) -> np.ndarray:
    """Return the values of the field `name` of all trees in LightGBM's text format, concatenated."""
    return np.array(" ".join(re.findall(f"\n{name}=(.*)", model_text)).split(), float)
