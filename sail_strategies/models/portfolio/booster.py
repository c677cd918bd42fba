"""Gradient-boosted trees whose leaf values are updated between fits."""

import copy
import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ...data.batch import Batch
from ...data.schema import Schema
from ...tasks import get_task
from ..learner import HISTORY_ROWS, LearnerTags, Params
from .arithmetic import apply_softmax
from .attribution import attribute_trees, linearise_softmax
from .base import limit_refit_interval
from .column_selector import ColumnSelector
from .feature_model import FeatureModel
from .lightgbm_trainer import LightGBMTrainer, TrainingSet, TreeSettings
from .target_encoders import create_target_encoder
from .tree_table import TreeTable


@dataclass(frozen=True)
class BoosterConfig:
    """The tuning constants of `Booster`."""

    tuning_gain: float = 0.35
    """The relative gain of a search. It is low because the size of the model already follows the rows."""
    max_sample_rows: int = 130_000
    """The rows of one fit at full effort. A longer history is subsampled."""
    max_sample_cells: int = 11_000_000
    """The same limit in rows times columns."""
    max_score_cells: int = 1_500_000
    """The same limit in rows times classes, since each class has its own trees."""
    majority_rows_per_minority_row: int = 10
    """The majority class is subsampled to this ratio."""
    min_majority_rows: int = 20_000
    """The majority class is not subsampled below this count."""
    leaf_learning_rate: float = 1.2
    """The total correction of all trees in an incremental update, as a multiple of the residual."""
    probability_gain: float = 4.0
    """Converts a probability residual to log odds: the inverse of the logistic function's steepest slope."""
    leaf_prior_rows: float = 5.0
    """The rows with zero residual that are added to each leaf in an incremental update."""
    batch_rows_per_prior_row: int = 50
    """One more such row is added for this many rows in the batch."""
    early_stopping_rows: int = 30_000
    """From this many rows, the number of boosting rounds is chosen on held-out rows."""
    early_stopping_effort: float = 0.8
    """The effort above which that is done."""
    holdout_rows: int = 5000
    """The latest rows that are held out for it."""
    refit_growth: float = 0.3
    """At full effort, the refit interval as a fraction of the fitted rows."""
    min_refit_interval: int = 900
    """At full effort, the minimum refit interval in rows."""
    long_fit_rows: int = 50_000
    """A fit is long if it has more rows than this, or more than the default rounds."""
    long_fit_interval_factor: float = 1.25
    """A long fit costs most and gains least from more rows, so its refit interval is this much longer."""
    small_history_rows: int = 10_000
    """Up to this many rows, the undated booster is cheap enough to get `min_undated_effort`."""
    min_undated_effort: float = 0.7
    """Its weight understates its value, since that is measured at the short horizon."""
    max_time_dependent_gain: float = 0.04
    """With a lower share of its split gain from time-dependent columns, a booster is time-invariant."""
    min_selection_rows: int = 700
    """Column gains from a fit on fewer rows are too noisy to select columns by."""
    max_inherited_row_ratio: float = 1.1
    """If the previous fit had this many times more rows, history was dropped, and nothing is inherited."""
    min_selected_columns: int = 16
    selected_gain_share: float = 0.95
    gain_smoothing_rate: float = 0.7
    """These three are the arguments of `ColumnSelector`."""
    low_noise_loss_ratio: float = 0.3
    """A classification has low noise if the Brier score is below this fraction of the class frequencies'."""
    loss_half_life: int = 2000
    """The half-life of both scores, in rows."""
    loss_half_life_share: float = 0.3
    """It is at most this share of the fitted rows, so that the scores of the first small fits fade."""
    low_noise_refit_growth: float = 0.08
    """The refit interval with low noise, where the error falls almost in proportion to the rows."""
    low_noise_fit_rows: int = 10_000
    """Beyond this many rows that fraction grows with them, which bounds the cost of fits per row."""
    screening_columns: int = 150
    """With more columns, a few small trees select columns before the first fit."""
    max_unscreened_columns: int = 500
    """With more columns, that is done even on fewer than `min_selection_rows`."""
    screening_rows: int = 4000
    """The sample on which they are grown."""
    screening_trees: float = 0.3
    screening_leaves: float = 0.4
    screening_column_share: float = 0.5
    """These three are their `TreeSettings`."""


class Booster(FeatureModel, tag="booster"):
    """Trees fitted by LightGBM.

    "trees" and "leaves" are multiples of the counts that suit the number of rows. "half_life" is the
    fraction of the rows over which their weight halves. "robust" replaces the squared loss by a smoothed
    absolute one. "random_splits" uses random thresholds.
    """

    defaults: ClassVar[Params] = {
        "view": "recent",
        "window": HISTORY_ROWS,
        "trees": 1.0,
        "leaves": 1.0,
        "half_life": None,
        "random_splits": False,
        "robust": True,
        "dated": True,
        "target": "auto",
    }
    config: ClassVar[BoosterConfig] = BoosterConfig()
    input_limit = 1e5
    missing_input = -1e6
    max_update_count = 1

    column_selector: ColumnSelector | None = None
    fitted_row_count = 0
    time_dependent_gain = 0.0
    """The share of the split gain that comes from the date and from recent labels."""
    round_multiple = 0.0
    """The multiple of the default boosting rounds that early stopping has chosen, or 0 before that."""
    sampled_share = 1.0
    """The share of the rows that subsampling the majority class has left."""
    brier_scores = (0.0, 0.0)
    """The decayed sums of the out-of-sample Brier scores of this model and of the class frequencies."""

    @property
    def has_low_noise(self) -> bool:
        """Whether the inputs nearly determine the class, so that regularisation costs more than it gains."""
        own_score, frequency_score = self.brier_scores
        return own_score < self.config.low_noise_loss_ratio * frequency_score

    def get_tags(self) -> LearnerTags:
        tags = super().get_tags()
        uses_whole_history = not self.params["half_life"] and self.max_fit_rows == HISTORY_ROWS
        ignores_time = self.time_dependent_gain < self.config.max_time_dependent_gain
        is_time_invariant = uses_whole_history and ignores_time
        return replace(
            tags,
            can_suspend=bool(self.params["dated"]),  # The undated booster is needed for long horizons.
            is_time_invariant=is_time_invariant,
            supports_long_horizon=tags.supports_long_horizon or is_time_invariant,
            scales_to_long_history=True,
            output_variant_count=2,
            tuning_gain=self.config.tuning_gain,
        )

    def get_search_space(self, schema: Schema) -> Params:
        search_space: Params = {
            "leaves": [0.1, 0.3, 1.0, 2.5],
            "half_life": [0.2, None],
            "view": ["inputs", "lasting", "recent"],
            "random_splits": [False, True],
        }
        if self.loss == "absolute":
            search_space["robust"] = [False, True]
        return super().get_search_space(schema) | search_space

    def clone_and_fit(self, rows: Batch, every_class: bool = False) -> Self:
        """Fit a new booster, which inherits the noise estimate, the column gains and the number of rounds."""
        config = self.config
        booster = self.with_params({}, self.seed)
        booster.set_effort(self.effort)
        if self.fitted_row_count <= config.max_inherited_row_ratio * len(rows):
            booster._inherit_from(self)
        booster.fit(rows)
        return booster

    def count_rows_until_refit(self, rows: int, effort: float) -> float:
        config = self.config
        fitted_rows = min(rows, self.fitted_row_count)
        relative_cost = self.sampled_share**0.5
        if self.round_multiple > 1 or fitted_rows * self.sampled_share > config.long_fit_rows:
            relative_cost *= config.long_fit_interval_factor
        refit_rate = self._apply_min_effort(effort) / relative_cost
        interval = max(config.refit_growth * fitted_rows, config.min_refit_interval)
        interval /= refit_rate
        if self.has_low_noise and not self.params["dated"]:
            growth = config.low_noise_refit_growth * max(fitted_rows / config.low_noise_fit_rows, 1)
            interval = min(interval, growth * fitted_rows / effort)
        return limit_refit_interval(interval / self.compute_budget**0.5, fitted_rows)

    def _inherit_from(self, previous: "Booster") -> None:
        self.brier_scores = previous.brier_scores
        if previous.fitted_row_count >= self.config.min_selection_rows:
            self.column_selector = copy.deepcopy(previous.column_selector)
            self.round_multiple = previous.round_multiple

    def _apply_min_effort(self, effort: float) -> float:
        if self.params["dated"] or self.fitted_row_count > self.config.small_history_rows:
            return effort
        return max(effort, self.config.min_undated_effort)

    def _sample_rows(self, rows: Batch) -> Batch:
        """Subsample the majority class, older rows and small series, with inverse-probability weights."""
        row_count = len(rows)
        self.fitted_row_count = row_count
        half_life = self.params["half_life"]
        ages = np.arange(row_count)[::-1] / row_count
        weights = np.ones(row_count) if rows.weights is None else rows.weights
        if half_life:
            weights = weights * 0.5 ** (ages / half_life)
        probabilities = self._compute_class_sampling(rows)
        self.sampled_share = float(probabilities.mean())
        max_rows = self._compute_max_sample_rows(rows)
        if probabilities.sum() > max_rows:
            priorities = 0.5 ** (ages / (half_life or 1)) * self._compute_transform_weights(rows) ** 0.5
            probabilities *= np.minimum(priorities * max_rows / (probabilities @ priorities), 1)
        if probabilities.min() == 1:
            return replace(rows, weights=weights)
        sampled_mask = np.random.default_rng(self.seed + row_count).random(row_count) < probabilities
        return replace(rows, weights=weights / probabilities)[sampled_mask]

    def _compute_transform_weights(self, rows: Batch) -> np.ndarray:
        """Return the weights that the target's transform gives to `rows`, such as their series' scales."""
        rows = replace(rows, weights=None)
        return create_target_encoder(rows, self.params["target"], self.loss).encode_labels(rows)[1]

    def _compute_class_sampling(self, rows: Batch) -> np.ndarray:
        """Return each row's sampling probability, which is below 1 only for a large majority class."""
        probabilities = np.ones(len(rows))
        if get_task(rows.schema).supports_probabilities:
            counts = np.bincount(rows.y)
            balanced_rows = self.config.majority_rows_per_minority_row * (len(rows) - int(counts.max()))
            majority_rows = max(balanced_rows, self.config.min_majority_rows) * self.compute_budget
            probabilities[rows.y == counts.argmax()] = min(majority_rows / counts.max(), 1)
        return probabilities

    def _compute_max_sample_rows(self, rows: Batch) -> float:
        column_count = rows.shape[1] + len(rows.schema.features)
        full_effort_rows = min(self.config.max_sample_rows, self.config.max_sample_cells // column_count)
        output_count = get_task(rows.schema).count_outputs(rows.schema)
        full_effort_rows = min(full_effort_rows, self.config.max_score_cells // output_count)
        max_rows = full_effort_rows * self.compute_budget**0.5 * self.effort
        is_first_long_fit = self.effort == 1 and not self.round_multiple  # It may be in use for long.
        return 2 * max_rows if is_first_long_fit else max_rows

    def _fit_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        config = self.config
        if self.column_selector is None or len(self.column_selector.gains) != X.shape[1]:
            self.column_selector = self._create_column_selector(TrainingSet(X, y, weights))
        is_wide = X.shape[1] > config.screening_columns
        uses_all_columns = self.has_low_noise and not is_wide
        columns = np.arange(X.shape[1]) if uses_all_columns else self.column_selector.select_columns()
        stops_early = (
            len(X) * self.sampled_share > config.early_stopping_rows  # Rare cases are too few to hold out.
            and self.effort > config.early_stopping_effort
            and not self.round_multiple
        )
        split = len(X) - config.holdout_rows if stops_early else len(X)
        settings = replace(
            self._get_tree_settings(),
            effort=self.compute_budget * self._apply_min_effort(self.effort),
            sampled_share=self.sampled_share,
            samples_node_columns=not is_wide,
            has_low_noise=self.has_low_noise,
        )
        trainer = self._create_trainer(
            TrainingSet(X[:split].take(columns, axis=1), y[:split], weights[:split]), settings
        )
        if stops_early:
            holdout = TrainingSet(X[split:].take(columns, axis=1), y[split:], weights[split:])
            self.round_multiple = trainer.train_with_early_stopping(holdout)
        else:
            trainer.train_rounds(self.round_multiple or 1)

        gains = trainer.get_column_gains()
        self.column_selector.record_gains(columns, gains)
        time_dependent_mask = self.input_encoder.time_dependent_mask[columns]
        self.time_dependent_gain = float(gains @ time_dependent_mask / (gains.sum() or 1))
        self.score_count = trainer.score_count
        self.trees: TreeTable = trainer.export_trees(columns)
        if stops_early:
            self._update_matrix(X[split:], y[split:], weights[split:])

    def _create_column_selector(self, data: TrainingSet) -> ColumnSelector:
        """Return a new selector. For a wide table, initialise its gains from a few small trees."""
        config = self.config
        row_count, column_count = data.X.shape
        selector = ColumnSelector(
            column_count,
            config.min_selected_columns,
            config.selected_gain_share,
            config.gain_smoothing_rate,
            self.seed,
        )
        needs_screening = (
            row_count >= config.min_selection_rows or column_count > config.max_unscreened_columns
        )
        if column_count > config.screening_columns and needs_screening:
            stride = math.ceil(row_count / config.screening_rows)
            settings = replace(
                self._get_tree_settings(),
                trees=config.screening_trees,
                leaves=config.screening_leaves,
                column_share=config.screening_column_share,
            )
            trainer = self._create_trainer(TrainingSet(*(array[::stride] for array in data)), settings)
            trainer.train_rounds(1)
            selector.record_gains(np.arange(column_count), trainer.get_column_gains())
        return selector

    def _get_tree_settings(self) -> TreeSettings:
        params = self.params
        return TreeSettings(params["trees"], params["leaves"], params["random_splits"], params["robust"])

    def _create_trainer(self, data: TrainingSet, settings: TreeSettings) -> LightGBMTrainer:
        return LightGBMTrainer(data, self.target_encoder.class_count, self.loss, settings, self.seed)

    def _predict_matrix(self, X: np.ndarray) -> np.ndarray:
        outputs = self._compute_outputs(self.trees.find_leaves(X))
        return outputs[:, :1] if self.target_encoder.class_count == 1 else outputs

    def _update_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        config = self.config
        leaves = self.trees.find_leaves(X)
        outputs = self._compute_outputs(leaves)[:, :, 0]
        residuals = self.target_encoder.to_outputs(y, outputs.shape[1]) - outputs
        if self.target_encoder.class_count:
            self._record_brier_scores(y, residuals)
        steps = self.target_encoder.compute_steps(residuals[:, -self.score_count :], config.probability_gain)
        rate_per_tree = config.leaf_learning_rate * self.score_count / len(leaves)
        prior_rows = config.leaf_prior_rows + len(X) / config.batch_rows_per_prior_row
        self.trees.update_leaves(leaves, steps * rate_per_tree, self.score_count, weights, prior_rows)

    def _attribute_matrix(self, X: np.ndarray, output_indices: np.ndarray, variant: int) -> np.ndarray:
        coefficients = np.ones((len(X), 1))
        if self.target_encoder.class_count:
            leaves = self.trees.find_leaves(np.vstack([X, np.zeros_like(X[:1])]))
            scores = self.trees.sum_leaves(leaves, self.score_count)[:, :, variant]
            coefficients = linearise_softmax(scores[:-1], scores[-1:], output_indices)
        return attribute_trees(self.trees, X, coefficients, variant)

    def _record_brier_scores(self, y: np.ndarray, residuals: np.ndarray) -> None:
        half_life = min(self.config.loss_half_life, self.config.loss_half_life_share * self.fitted_row_count)
        decay = 0.5 ** (len(y) / half_life)
        frequencies = np.bincount(y) / len(y)
        own_score, frequency_score = self.brier_scores
        self.brier_scores = (
            decay * own_score + float((residuals**2).sum()),
            decay * frequency_score + len(y) * float(1 - frequencies @ frequencies),
        )

    def _compute_outputs(self, leaves: np.ndarray) -> np.ndarray:
        scores = self.trees.sum_leaves(leaves, self.score_count)
        return apply_softmax(scores) if self.target_encoder.class_count else scores
