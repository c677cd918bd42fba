"""Combines the outputs of an ensemble's members into one prediction.

An *output table* has shape (rows, outputs, variants, slots). Its variants are a member's current outputs
and those of its last full fit. NaN marks a member that has not been evaluated on a row.
"""

from collections.abc import Hashable, Iterable

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch, Prediction, pad_columns
from ...features.names import OVERSHOOT
from ...storage.persistent import Persistent
from ...tasks import get_task
from .config import EnsembleConfig
from .heads import OutputHead
from .member import MAX_VARIANT_COUNT
from .member_pool import MemberPool
from .weights import AS_FITTED, CORRECTED, CURRENT, EligibleSlots, Weights, compute_weighted_sum


class Combiner(Persistent, tag="combiner"):
    """Applies and updates the weights of the members.

    Parameters
    ----------
    weights : Weights
        The error statistics, with one slot for each possible member.
    head : OutputHead
        Converts the weighted outputs to predictions.
    allows_corrections : bool
        Whether residual corrections may be used. They need the features of the built-in models.
    config : EnsembleConfig
        The tuning constants.
    """

    def __init__(
        self, weights: Weights, head: OutputHead, allows_corrections: bool, config: EnsembleConfig
    ) -> None:
        self.weights = weights
        self.head = head
        self.allows_corrections = allows_corrections
        self.config = config
        self.serving_weights: dict[int, float] = {}
        """The positive short-horizon weights, by slot. It is empty until a member has been fitted."""
        self.last_errors = weights.last_errors
        """The members' errors on the last labelled row, by output and slot."""
        self.rows_per_effective_sample = 1.0
        self.class_counts = np.zeros((1, 1))
        """The decayed count of each class, if the outputs are class probabilities."""

    def get_weight(self, slot: int) -> float:
        return self.serving_weights.get(slot, 0.0)

    def get_long_horizon_weight(self, slot: int) -> float:
        """Return the weight of the member's current outputs for rows far beyond the last label."""
        return self.weights.long_horizon[CURRENT, slot]

    def predict(self, rows: Batch, pool: MemberPool, evaluates_all: bool) -> Prediction:
        """Predict `rows`, with the output table in `member_outputs`.

        Only the members with weight are evaluated, unless `evaluates_all` is true.
        """
        remoteness = self._compute_remoteness(rows)
        table = self._evaluate_weighted_members(rows, pool, remoteness)
        outputs = self._combine_outputs(rows, table, remoteness)
        has_missing = _contains_nan(outputs)  # A user's model may return NaN for some rows.
        if has_missing or evaluates_all:
            pool.fill_outputs(rows, table, range(len(pool)))
        if has_missing:
            outputs = np.where(np.isnan(outputs), np.nanmedian(table[:, :, CURRENT], axis=2), outputs)

        prediction = self.head.to_prediction(rows, outputs, remoteness)
        member_outputs = table.reshape(len(table), -1)
        if evaluates_all:
            member_outputs = member_outputs.astype(self.head.storage_dtype, copy=False)
        prediction.member_outputs = member_outputs
        return prediction

    def decompose_prediction(
        self, rows: Batch, prediction: Prediction, pool: MemberPool
    ) -> tuple[dict[tuple[int, int], np.ndarray], dict[Hashable, np.ndarray]]:
        """Return each row's weights by slot and stored variant, and the terms that columns add directly."""
        remoteness = self._compute_remoteness(rows)
        if prediction.member_outputs is None:
            table = self._evaluate_weighted_members(rows, pool, remoteness)
        else:
            shape = (len(rows), -1, MAX_VARIANT_COUNT, self.weights.slot_count)
            table = prediction.member_outputs.astype(float).reshape(shape)
        outputs = self._combine_outputs(rows, table, remoteness)
        shares, column_terms = self.head.decompose_outputs(rows, outputs, remoteness)
        long_shares = np.zeros(len(rows)) if remoteness is None else remoteness
        weights = np.multiply.outer(self.weights.short_horizon, shares * (1 - long_shares))
        weights += np.multiply.outer(self.weights.long_horizon, shares * long_shares)
        weights[CURRENT] += weights[CORRECTED]
        variants, slots = np.nonzero(weights[:MAX_VARIANT_COUNT].any(axis=2))
        keys = zip(slots.tolist(), variants.tolist(), strict=True)
        return {(slot, variant): weights[variant, slot] for slot, variant in keys}, column_terms

    def create_table(self, rows: Batch) -> np.ndarray:
        """Return an output table for `rows` that is all NaN."""
        output_count = get_task(rows.schema).count_outputs(rows.schema)
        row_count = len(rows.numbers)
        is_large = row_count * output_count > self.config.max_scored_cells
        shape = (row_count, output_count, MAX_VARIANT_COUNT, self.weights.slot_count)
        table = np.empty(shape, self.head.storage_dtype if is_large else float)
        table.fill(np.nan)
        return table

    def restore_table(
        self, rows: Batch, member_outputs: np.ndarray | None, pool: MemberPool, predicted_at: np.ndarray
    ) -> np.ndarray:
        """Return the output table in a prediction's `member_outputs`.

        A class that appeared later gets zeros. A slot whose member joined after `predicted_at` gets NaN.
        """
        table = self.create_table(rows)
        if member_outputs is None:
            return table
        stored = member_outputs.reshape(len(table), -1, MAX_VARIANT_COUNT, self.weights.slot_count)
        _copy_valid_outputs(stored, predicted_at, pool.get_join_rows(), table)
        return table

    def score_served_batch(self, rows: Batch, table: np.ndarray) -> None:
        """Show the head what the members with weight predicted for the newly labelled `rows`."""
        if self.head.scores_every_batch and rows.features is not None:
            outputs = self._combine_outputs(rows, table, self._compute_remoteness(rows))
            self.head.score_batch(rows, outputs, is_validation=False)

    def score_new_weights(self, rows: Batch, table: np.ndarray, is_validation: bool) -> None:
        """Show the head a round's outputs under the weights just solved. `is_validation` marks a holdout."""
        if not (self.head.scores_every_batch and rows.features is not None):
            return
        table = np.ascontiguousarray(table)
        self.head.score_long_horizon(
            rows, compute_weighted_sum(table, self.weights.long_horizon), is_validation
        )
        if is_validation:
            self.head.score_batch(
                rows, compute_weighted_sum(table, self.weights.short_horizon), is_validation
            )

    def record_last_errors(self, rows: Batch, table: np.ndarray) -> None:
        """Keep the errors on the last of `rows`, for the residual correction of the next predictions."""
        if not self.weights.uses_corrections:
            return
        target: np.ndarray | float = np.nan
        if rows.weights is None or rows.weights[-1]:
            target = get_task(rows.schema).to_outputs(rows.y[-1:], rows.schema).T
        self.last_errors = self.weights.clip_corrections(table[-1, :, CURRENT] - target)

    def update_sample_size(self, rows: Batch) -> None:
        """Update `rows_per_effective_sample` from the size and the class balance of a round's `rows`."""
        config = self.config
        task = get_task(rows.schema)
        sample_rows = max(1.0, min(len(rows), config.max_sample_rows) / config.round_rows)
        output_count = task.count_outputs(rows.schema)
        if task.supports_probabilities:
            counts = pad_columns(self.class_counts, output_count) * config.class_count_decay
            counts = counts + np.bincount(rows.y, minlength=output_count)
            self.class_counts = counts
            minority_count = counts.sum() - counts.max() + config.minority_prior_rows
            rarity = config.rare_class_share * counts.sum() / minority_count
            if output_count > 1:
                sample_rows = max(sample_rows, min(rarity, config.max_rarity))
        self.rows_per_effective_sample += (
            sample_rows - self.rows_per_effective_sample
        ) * config.sample_size_rate

    def update_errors(
        self, rows: Batch, table: np.ndarray, known_label_counts: np.ndarray, stride: int
    ) -> None:
        """Add a round to the head and the error statistics. `rows` are every `stride`-th of the round.

        `known_label_counts` is as for `Weights.add_errors`.
        """
        outputs = compute_weighted_sum(np.ascontiguousarray(table), self.weights.short_horizon)
        usable_mask = ~np.isnan(outputs[:, 0])
        if rows.weights is not None:
            usable_mask &= rows.weights > 0
        if usable_mask.any():
            self.head.score_round(rows[usable_mask], outputs[usable_mask], self.rows_per_effective_sample)
        targets = get_task(rows.schema).to_outputs(rows.y, rows.schema)
        errors = table - targets[:, :, None, None]
        self.weights.add_errors(rows, errors, known_label_counts, self.rows_per_effective_sample / stride)

    def update_weights(self, pool: MemberPool) -> None:
        """Solve the weights of the active members. Those on trial get weight only if no other is active."""
        active_slots = [slot for slot, member in enumerate(pool) if member.is_active]
        slots = [slot for slot in active_slots if not pool[slot].is_on_trial] or active_slots
        self.serving_weights = {}
        if slots:
            self.weights.solve_weights(self._find_eligible_slots(pool, slots))
            totals = self.weights.short_horizon.sum(axis=0).tolist()
            self.serving_weights = {slot: weight for slot, weight in enumerate(totals) if weight}
        self.last_errors = self.weights.last_errors

    def reset_slots(self, slots: Iterable[int]) -> None:
        """Replace the error statistics of `slots` by those of a new member."""
        for slot in slots:
            self.weights.reset_slot(slot)

    def reset_weights(self) -> None:
        """Discard all error statistics."""
        self.weights = self.weights.clone_empty()

    def stop_serving(self) -> None:
        self.serving_weights = {}

    def clone_empty(self) -> "Combiner":
        """Return a combiner with the same settings and no state."""
        weights = self.weights.clone_empty()
        return Combiner(weights, self.head.clone_empty(), self.allows_corrections, self.config)

    def _compute_remoteness(self, rows: Batch) -> np.ndarray | None:
        """Return each row's share of the long-horizon weights, or None if all are within the usual reach."""
        if rows.features is None:
            return None
        overshoot = rows.feature(OVERSHOOT)
        if not np.count_nonzero(overshoot):
            return None
        return 1 - self.weights.persistence ** np.nan_to_num(overshoot).astype(float)

    def _evaluate_weighted_members(
        self, rows: Batch, pool: MemberPool, remoteness: np.ndarray | None
    ) -> np.ndarray:
        slots: Iterable[int] = self.serving_weights
        if remoteness is not None:
            slots = sorted({*slots, *self.weights.find_long_horizon_slots()})
        table = self.create_table(rows)
        output_count = table.shape[1]
        for slot in slots:
            table[..., slot] = pad_columns(pool.members[slot].learner.predict_outputs(rows), output_count)
        return table

    def _combine_outputs(self, rows: Batch, table: np.ndarray, remoteness: np.ndarray | None) -> np.ndarray:
        outputs = self.weights.combine_short_horizon(rows, table, self.last_errors)
        if remoteness is None:
            return outputs
        long_outputs = compute_weighted_sum(table, self.weights.long_horizon)
        return (1 - remoteness[:, None]) * outputs + remoteness[:, None] * long_outputs

    def _find_eligible_slots(self, pool: MemberPool, slots: list[int]) -> EligibleSlots:
        shape = self.weights.short_horizon.shape
        eligible = EligibleSlots(np.zeros(shape, bool), np.zeros(shape, bool), [], [])
        for slot in slots:
            tags = pool[slot].learner.get_tags()
            eligible.short_horizon[CURRENT, slot] = True
            eligible.short_horizon[AS_FITTED, slot] = tags.output_variant_count > 1
            eligible.short_horizon[CORRECTED, slot] = self.allows_corrections
            eligible.long_horizon[AS_FITTED, slot] = tags.supports_long_horizon
            if tags.is_time_invariant:
                eligible.time_invariant.append(slot)
            if tags.is_local_average and tags.supports_long_horizon:
                eligible.local_average.append(slot)
        return eligible


@jit_compile
def _contains_nan(outputs: np.ndarray) -> bool:
    return bool(np.isnan(outputs).any())


@jit_compile
def _copy_valid_outputs(
    stored: np.ndarray, predicted_at: np.ndarray, joined_at: np.ndarray, table: np.ndarray
) -> None:
    """Copy the entries of `stored` that the slots' current members produced into the NaN-filled `table`."""
    for row in range(len(table)):
        for slot in range(len(joined_at)):
            if predicted_at[row] < joined_at[slot]:
                continue
            for variant in range(MAX_VARIANT_COUNT):
                if np.isnan(stored[row, 0, variant, slot]):
                    continue
                for output in range(table.shape[1]):
                    value = stored[row, output, variant, slot] if output < stored.shape[1] else 0.0
                    table[row, output, variant, slot] = 0.0 if np.isnan(value) else value
