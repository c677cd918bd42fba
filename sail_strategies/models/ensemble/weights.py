"""The out-of-sample error statistics of an ensemble's members, and the weights solved from them."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ...compiled import jit_compile
from ...data.batch import Batch
from ...features.names import CLOSENESS, LEVEL
from ...features.scaling import RobustErrorScale, clip_values
from ...storage.persistent import Persistent
from .config import WeightConfig

CURRENT = 0
"""The variant of a member's outputs that includes its incremental updates."""
AS_FITTED = 1
"""The variant of its last full fit."""
CORRECTED = 2
"""The current variant minus its error on the last labelled row: a residual correction."""
VARIANT_COUNT = 3

PROBABILITY_LOSSES = ("brier", "log")
MAX_ERROR = 1e100
"""Larger errors are clipped, so that their products stay finite."""
TINY = 1e-300
"""Added to denominators that can be zero."""
UNSCORED_ERROR_FACTOR = 2
"""A correction that cannot be scored is assumed to multiply the error by this, so it gets no weight."""


class EligibleSlots(NamedTuple):
    """Which members may have weight."""

    short_horizon: np.ndarray
    """A mask by variant and slot."""
    long_horizon: np.ndarray
    """The same, for rows far beyond the last label."""
    time_invariant: list[int]
    """The slots of the members with the tag `is_time_invariant`."""
    local_average: list[int]
    """The slots of the long-horizon members with the tag `is_local_average`."""


class Weights(Persistent, tag="weights"):
    """Non-negative weights that sum to one and minimise the recent loss, by variant and slot.

    The squared error of a weighted average is a quadratic form in the products of the members' errors. So
    only decayed sums of those products are stored, for a short and a long half-life. Other losses are
    approximated by iteratively reweighted least squares.

    Parameters
    ----------
    slot_count : int
        The maximum number of members.
    loss : {"absolute", "squared", "brier", "log"} or float
        The loss to minimise. A float is the quantile of a pinball loss.
    config : WeightConfig
        The tuning constants.
    """

    def __init__(self, slot_count: int, loss: str | float, config: WeightConfig) -> None:
        self.slot_count = slot_count
        self.loss = loss
        self.config = config
        self.short_horizon = np.zeros((VARIANT_COUNT, slot_count))
        self.long_horizon = np.zeros((VARIANT_COUNT, slot_count))
        """The weights for rows far beyond the last label, for which recent labels are uninformative."""
        self.persistence = 0.5
        """The factor by which the short-horizon share decays with each further usual horizon."""
        column_count = VARIANT_COUNT * slot_count
        self.error_products = np.zeros((len(config.half_lives), column_count, column_count))
        self.decayed_row_counts = np.zeros(len(config.half_lives))
        self.autocovariance = np.full((2, 1), TINY)
        """By slot, the sums of the AS_FITTED errors' lag-1 products and of their squares.

        The two start equal, so a stream counts as non-stationary until its errors show otherwise.
        """
        self.scored_row_count = 0
        self.error_scale = RobustErrorScale(config.error_scale_rows)
        self.ridge = config.ridge
        self.last_errors = np.zeros((1, slot_count))
        """The clipped errors on the last scored row, by output and slot."""
        self.was_shock = False
        """Whether the last round's loss was capped by `config.shock_loss_ratio`."""
        self.withheld_products: np.ndarray | None = None
        """The part of its error products that the cap removed, if that may still be added."""
        self.memory_factor = 1.0
        """The factor on the short half-life. Members that differ little take many rows to tell apart."""
        self.rows_per_correction = 1.0
        """The mean number of rows that share one residual correction."""

    @property
    def uses_corrections(self) -> bool:
        return any(self.short_horizon[CORRECTED].tolist())

    def find_long_horizon_slots(self) -> list[int]:
        return np.flatnonzero(self.long_horizon.sum(axis=0)).tolist()

    def clone_empty(self) -> "Weights":
        return Weights(self.slot_count, self.loss, self.config)

    def combine_short_horizon(self, rows: Batch, table: np.ndarray, last_errors: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the output `table`, corrected by the `last_errors` that are not NaN."""
        outputs = compute_weighted_sum(table, self.short_horizon)
        if self.uses_corrections:
            closeness = rows.feature(CLOSENESS).astype(float)
            last_errors = np.ascontiguousarray(last_errors)
            _subtract_corrections(outputs, self.short_horizon[CORRECTED], last_errors, closeness)
        return outputs

    def clip_corrections(self, errors: np.ndarray) -> np.ndarray:
        """Clip `errors` for use as residual corrections: the more rows share one, the tighter the limit."""
        if self.loss in PROBABILITY_LOSSES:
            return errors
        base, shared = self.config.correction_limit
        limit = self.error_scale.size * (base + shared / self.rows_per_correction)
        return clip_values(errors, -limit, limit)

    def add_errors(
        self, rows: Batch, errors: np.ndarray, known_label_counts: np.ndarray, sample_rows: float
    ) -> None:
        """Add one round of errors to the statistics.

        Parameters
        ----------
        rows : Batch
            The labelled rows.
        errors : ndarray of shape (rows, outputs, 2, slots)
            The errors of the CURRENT and AS_FITTED variants. NaN is replaced by the ensemble's error.
        known_label_counts : ndarray of shape (rows,)
            How many of `rows` had labels when each row was predicted. It is negative if the last label
            at that time is no longer available, as with late labels.
        sample_rows : float
            The rows per effective sample.
        """
        config = self.config
        row_weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        errors = np.clip(errors, -MAX_ERROR, MAX_ERROR)
        errors[row_weights == 0] = 0.0
        scored_mask = ~np.isnan(errors)
        errors, usable_mask = self._impute_errors(errors, scored_mask)
        usable_mask &= row_weights > 0
        corrected = self._compute_corrected_errors(rows, errors[:, :, CURRENT], known_label_counts)
        if not usable_mask.any():
            return
        # From here on, the last axis runs over variants and slots together.
        errors = np.concatenate([errors.reshape(*corrected.shape[:2], -1), corrected], axis=2)[usable_mask]
        if not self.scored_row_count and len(errors) >= config.initial_solve_rows:
            self._initialise_weights(errors, scored_mask[:, 0, CURRENT].any(axis=0))
        errors = self._reweight_errors(errors, rows.y[usable_mask])
        self.scored_row_count += len(errors)
        is_panel = sample_rows > config.unordered_sample_rows and LEVEL in rows.schema.feature_indices
        self.ridge = config.panel_ridge if is_panel else config.ridge
        rows_per_call = len(rows) / len(np.unique(known_label_counts))
        self._accumulate_products(errors, row_weights[usable_mask], rows_per_call, sample_rows)

    def solve_weights(self, eligible: EligibleSlots) -> None:
        """Solve the short-horizon and long-horizon weights among the `eligible` slots."""
        config = self.config
        mean_products = self.error_products / (self.decayed_row_counts[:, None, None] + TINY)
        products = mean_products.sum(axis=0)
        short_horizon_mask = eligible.short_horizon.copy()
        if self.scored_row_count <= config.min_correction_rows:
            short_horizon_mask[CORRECTED] = False
        self.short_horizon = solve_simplex_weights(
            products, short_horizon_mask, self.ridge, config.min_weight
        )
        if eligible.long_horizon.any():
            self.long_horizon = solve_simplex_weights(
                products, eligible.long_horizon, self.ridge, config.min_weight
            )
        else:
            self.long_horizon = self.short_horizon.copy()

        long_memory = mean_products[-1]
        self._update_memory_factor(long_memory, eligible)
        # As in an AR(1) process, persistence squared is the share of variance that recent labels explain.
        loss_ratio = _compute_loss_ratio(long_memory, self.short_horizon, self.long_horizon, 1.0)
        variance_ratio = loss_ratio if self.loss in ("squared", *PROBABILITY_LOSSES) else loss_ratio**2
        self.persistence = float(np.sqrt(np.clip(1 - variance_ratio, *config.squared_persistence_range)))
        if eligible.time_invariant:
            self._shift_long_horizon_weights(products, long_memory, eligible)

    def reset_slot(self, slot: int) -> None:
        """Give `slot` the ensemble's error statistics with a slightly higher loss, so it has no weight."""
        products = self.error_products.copy()
        weights = self.short_horizon.ravel()
        columns = slot + self.slot_count * np.arange(VARIANT_COUNT)
        ensemble_products = products @ weights
        ensemble_losses = ensemble_products @ weights
        ensemble_products[:, columns] = ensemble_losses[:, None]
        products[:, columns] = ensemble_products[:, None]
        products[:, :, columns] = ensemble_products[:, :, None]
        loss_ratio = self.config.new_member_loss_ratio
        loss_ratios = (loss_ratio, loss_ratio, UNSCORED_ERROR_FACTOR)
        products[:, columns, columns] = ensemble_losses[:, None] * loss_ratios
        self.error_products = products
        self.withheld_products = None

    def _update_memory_factor(self, products: np.ndarray, eligible: EligibleSlots) -> None:
        """Set `memory_factor` in inverse proportion to the median member's excess loss in `products`."""
        config = self.config
        weights = self.short_horizon.ravel()
        member_losses = products.diagonal()[: self.slot_count][eligible.short_horizon[CURRENT]]
        loss = float(weights @ products @ weights)
        if loss > 0:
            excess_loss = float(np.median(member_losses)) / loss - 1
            factor = config.distinct_excess_loss / max(excess_loss, TINY)
            self.memory_factor = min(max(factor, 1.0), config.max_memory_factor)

    def _impute_errors(self, errors: np.ndarray, scored_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Replace missing `errors` by the ensemble's, and flag the rows with most of the weight scored."""
        weights = self.short_horizon
        stored_weights = np.stack([weights[CURRENT] + weights[CORRECTED], weights[AS_FITTED]])
        scored_weight = np.tensordot(scored_mask, stored_weights, 2)
        weighted_errors = np.tensordot(np.where(scored_mask, errors, 0.0), stored_weights, 2)
        ensemble_errors = weighted_errors / np.maximum(scored_weight, 1e-9)
        return np.where(scored_mask, errors, ensemble_errors[:, :, None, None]), scored_weight[:, 0] > 0.5

    def _compute_corrected_errors(
        self, rows: Batch, errors: np.ndarray, known_label_counts: np.ndarray
    ) -> np.ndarray:
        """Return the errors of the CORRECTED variant from those of the CURRENT one."""
        corrections = np.zeros((len(errors) + 1, *errors.shape[1:]))
        corrections[0, : len(self.last_errors)] = self.last_errors
        corrections[1:] = self.clip_corrections(errors)
        self.last_errors = corrections[-1].copy()
        if rows.features is None:
            return UNSCORED_ERROR_FACTOR * errors
        closeness = np.nan_to_num(rows.feature(CLOSENESS))
        self.rows_per_correction = max(float(closeness.sum()) / len(np.unique(known_label_counts)), 1.0)
        applied_corrections = corrections.take(known_label_counts, axis=0, mode="clip")
        corrected = errors - closeness[:, None, None] * applied_corrections
        scored_mask = (known_label_counts >= 0) & closeness.any()
        return np.where(scored_mask[:, None, None], corrected, UNSCORED_ERROR_FACTOR * errors)

    def _initialise_weights(self, errors: np.ndarray, scored_slot_mask: np.ndarray) -> None:
        """Solve by plain least squares, because reweighting keeps the weights near their current values."""
        flat_errors = errors.reshape(-1, errors.shape[2])
        mask = np.zeros(self.short_horizon.shape, bool)
        mask[CURRENT] = scored_slot_mask
        products = flat_errors.T @ flat_errors
        self.short_horizon = solve_simplex_weights(products, mask, self.config.ridge, self.config.min_weight)

    def _reweight_errors(self, errors: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Scale each row's `errors` so that, near the current weights, their square behaves like the loss."""
        config = self.config
        if self.loss == "brier":
            return errors
        ensemble_errors = errors @ self.short_horizon.ravel()
        if self.loss == "log":
            class_count = ensemble_errors.shape[1]
            probabilities = ensemble_errors + (y[:, None] == np.arange(class_count))
            floors = config.probability_floor * (np.bincount(y, minlength=class_count) + 1) / len(y)
            return errors / np.sqrt(np.abs(probabilities) + floors)[:, :, None]
        mean_error = self.error_scale.update(np.abs(ensemble_errors))
        sizes = np.maximum(np.abs(ensemble_errors), config.min_relative_error * mean_error)[:, :, None]
        sizes = sizes + TINY**0.5
        capped_sizes = np.minimum(sizes, config.max_relative_error * mean_error)
        if not isinstance(self.loss, str):
            capped_sizes *= np.where(ensemble_errors > 0, 1 - self.loss, self.loss)[:, :, None]
        ratios = np.clip(errors / sizes, -config.max_member_error_ratio, config.max_member_error_ratio)
        return ratios * (capped_sizes if self.loss == "squared" else np.sqrt(capped_sizes))

    def _accumulate_products(
        self, errors: np.ndarray, row_weights: np.ndarray, rows_per_call: float, sample_rows: float
    ) -> None:
        """Decay the statistics, and add the products of the reweighted `errors`."""
        config = self.config
        row_count, output_count, column_count = errors.shape
        min_half_life = config.min_half_life_batches * min(rows_per_call, config.max_batch_rows)
        factor = max(self.memory_factor / sample_rows, 1.0)  # Large samples already lengthen the memories.
        half_lives = np.multiply(config.half_lives, (factor, factor**0.5))
        half_lives = np.maximum(half_lives, min_half_life) * sample_rows
        is_ordered = sample_rows < config.unordered_sample_rows
        ages = np.arange(row_count)[::-1] if is_ordered else np.zeros(row_count)
        decayed_weights = row_weights * 0.5 ** (ages / half_lives[:, None])
        decays = 0.5 ** (row_count / half_lives)
        flat_errors = errors.reshape(-1, column_count)
        products = (flat_errors.T * decayed_weights.repeat(output_count, axis=1)[:, None]) @ flat_errors

        # Rows that share a correction are one sample of it, so a few batches could give it weight by chance.
        weights = self.short_horizon.ravel()
        losses = products @ weights @ weights
        penalties = min(config.correction_penalty_per_row * (self.rows_per_correction - 1), 1.0) * losses
        products[:, -self.slot_count :, -self.slot_count :] += penalties[:, None, None]

        past_loss = (self.error_products @ weights @ weights)[0]
        max_loss = config.shock_loss_ratio * past_loss / (self.decayed_row_counts[0] + TINY)
        max_loss *= decayed_weights[0].sum()
        products = self._limit_shock(products, losses[0], max_loss)
        self.error_products = decays[:, None, None] * self.error_products + products
        self.decayed_row_counts = decays * self.decayed_row_counts + decayed_weights.sum(axis=1)

        fitted_errors = errors[:, :, self.slot_count * AS_FITTED : self.slot_count * (AS_FITTED + 1)]
        lag_products = np.einsum("ros,ros->s", fitted_errors[1:], fitted_errors[:-1])
        squares = np.einsum("ros,ros->s", fitted_errors[1:], fitted_errors[1:])
        self.autocovariance = decays[-1] * self.autocovariance + [lag_products, squares]

    def _limit_shock(self, products: np.ndarray, loss: float, max_loss: float) -> np.ndarray:
        """Return a round's `products`, scaled down if its `loss` is the first to exceed `max_loss`.

        At a concept change all members fail, which says little about them. If the next round is normal, or
        far better, the failure was transient, and a classifier's withheld products are added after all: with
        little noise, such rounds hold nearly all of its errors. Numeric errors are unbounded, so they stay
        limited.
        """
        exceeds_limit = bool(loss > max_loss > 0)
        if self.loss in PROBABILITY_LOSSES:
            best_member_loss = products[0].diagonal()[: self.slot_count].min()
            exceeds_limit &= bool(self.config.shock_loss_ratio * best_member_loss > loss)
        withheld_products = self.withheld_products
        self.withheld_products = None
        self.was_shock = exceeds_limit and not self.was_shock
        if self.was_shock:
            limited_products = products * (max_loss / loss)
            if self.loss in PROBABILITY_LOSSES:
                self.withheld_products = products - limited_products
            return limited_products
        if withheld_products is None:
            return products
        weights = self.short_horizon.ravel()
        has_recovered = self.config.shock_loss_ratio * loss < withheld_products[0] @ weights @ weights
        return products + withheld_products if has_recovered or not exceeds_limit else products

    def _shift_long_horizon_weights(
        self, products: np.ndarray, long_memory: np.ndarray, eligible: EligibleSlots
    ) -> None:
        """On a non-stationary stream, move long-horizon weight to members that do not extrapolate.

        The errors are measured at the short horizon. If they are autocorrelated, they favour members that
        use the date, and do not show how those extrapolate.
        """
        config = self.config
        invariant_weights = self._solve_among(products, AS_FITTED, eligible.time_invariant)
        lag_product, square = (self.autocovariance * invariant_weights[AS_FITTED]).sum(axis=1)
        non_stationarity = np.interp(lag_product / (square + TINY), config.autocorrelation_range, (0, 1))
        share = non_stationarity * config.time_invariant_share
        self.long_horizon += share * (invariant_weights - self.long_horizon)
        if not eligible.local_average:
            return
        local_weights = self._solve_among(products, CURRENT, eligible.local_average)
        max_ratio = 1 + config.max_local_average_excess
        loss_ratio = _compute_loss_ratio(long_memory, local_weights, invariant_weights, max_ratio)
        competitiveness = np.interp(loss_ratio, (1, max_ratio), (1, 0))
        share = non_stationarity * competitiveness * config.local_average_share
        self.long_horizon += share * (local_weights - self.long_horizon)

    def _solve_among(self, products: np.ndarray, variant: int, slots: list[int]) -> np.ndarray:
        mask = np.zeros(self.short_horizon.shape, bool)
        mask[variant, slots] = True
        return solve_simplex_weights(products, mask, self.ridge, self.config.min_weight)


def solve_simplex_weights(
    products: np.ndarray, mask: np.ndarray, ridge: float, min_weight: float
) -> np.ndarray:
    """Return the non-negative weights that sum to one and minimise the quadratic form `products`.

    `mask` gives the allowed variants and slots, and `ridge` is a penalty relative to the diagonal. Slots
    with less than `min_weight` are removed one at a time, because similar members share their weight.
    """
    columns = np.flatnonzero(mask)
    if len(columns) == 1:
        return mask.astype(float)
    products = products.take(columns, axis=0).take(columns, axis=1)
    losses = products.diagonal()
    products = products / (losses.min() + 1e-12 * losses.max() + TINY)
    products.flat[:: len(columns) + 1] += ridge * products.diagonal() + 1e-9
    # The last equation asks for a sum of one. Normalising the solution then satisfies it exactly.
    system = np.ones((len(columns) + 1, len(columns)))
    system[:-1] = np.linalg.cholesky(products).T
    right_side = np.zeros(len(columns) + 1)
    right_side[-1] = 1.0
    while True:
        solution = nnls(system, right_side, maxiter=999)[0]
        solution = solution / solution.sum()
        slots = columns % mask.shape[1]
        slot_weights = np.bincount(slots, solution)[slots]
        smallest_weight = slot_weights[slot_weights > 0].min()
        if smallest_weight >= min(min_weight, slot_weights.max()):
            weights = np.zeros(mask.shape)
            weights.flat[columns] = solution
            return weights
        system = system[:, slot_weights > smallest_weight]
        columns = columns[slot_weights > smallest_weight]


def compute_weighted_sum(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum of an output `table` with `weights` by variant and slot, without corrections."""
    outputs = np.zeros(table.shape[:2])
    _add_weighted_outputs(table, weights, outputs)
    return outputs


def _compute_loss_ratio(
    products: np.ndarray, weights: np.ndarray, reference: np.ndarray, max_ratio: float
) -> float:
    """Return the loss of `weights` divided by that of the `reference` weights, up to `max_ratio`."""
    loss = max(weights.ravel() @ products @ weights.ravel(), TINY)
    reference_loss = max(reference.ravel() @ products @ reference.ravel(), TINY)
    return min(loss, max_ratio * reference_loss) / reference_loss


@jit_compile
def _add_weighted_outputs(table: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
    """Zero weights are skipped, because their entries of `table` may be NaN."""
    for variant in range(len(weights)):
        stored_variant = AS_FITTED if variant == AS_FITTED else CURRENT
        for slot in range(weights.shape[1]):
            weight = weights[variant, slot]
            if weight == 0:
                continue
            for row in range(len(outputs)):
                for output in range(outputs.shape[1]):
                    outputs[row, output] += weight * table[row, output, stored_variant, slot]


@jit_compile
def _subtract_corrections(
    outputs: np.ndarray, weights: np.ndarray, errors: np.ndarray, closeness: np.ndarray
) -> None:
    for output in range(min(len(errors), outputs.shape[1])):
        correction = 0.0
        for slot in range(len(weights)):
            if not np.isnan(errors[output, slot]):
                correction += weights[slot] * errors[output, slot]
        for row in range(len(outputs)):
            outputs[row, output] -= closeness[row] * correction
