"""Collects labelled rows with the members' outputs, and scores the members once per round."""

import math
from dataclasses import replace

import numpy as np

from ...data.batch import Batch, Prediction, pad_columns, repeat_value
from ...data.window import concatenate_batches
from ...storage.persistent import Persistent
from ...tasks import get_task
from ...threads import limit_threads
from .combiner import Combiner
from .config import EnsembleConfig
from .member_pool import MemberPool


class ScoringRound(Persistent, tag="scoring_round"):
    """The rows that have been labelled since the weights were last updated.

    Every member is scored on what it would have predicted when a row was served. With prompt labels, the
    members without weight are evaluated when the round closes, before they train on its rows. With late
    labels that is impossible, so all members are evaluated when the row is served.
    """

    def __init__(self, config: EnsembleConfig) -> None:
        self.config = config
        self.batches: list[tuple[Batch, np.ndarray, np.ndarray]] = []
        """Each batch, its output table, and the labelled row count at each row's prediction."""
        self.size = 0
        """The rows in `batches`."""
        self.last_change_row = 0
        """Where the errors last jumped or members were restarted. Rounds are shorter just after it."""
        self.labels_are_late = True

    @property
    def is_open(self) -> bool:
        return bool(self.batches)

    def add_served_batch(
        self,
        rows: Batch,
        prediction: Prediction,
        outlier_mask: np.ndarray | None,
        pool: MemberPool,
        combiner: Combiner,
        row_count: int,
    ) -> None:
        """Add `rows`, which end at `row_count` and were served `prediction`, and close the round if full.

        Outliers are not scored.
        """
        first_row = row_count - len(rows.y)
        if prediction.labelled_row_count is None:
            predicted_at = repeat_value(first_row, len(rows.y))
            self.labels_are_late = False
        else:
            predicted_at = np.fmin(prediction.labelled_row_count, first_row).astype(int)
            self.labels_are_late = bool(predicted_at.min() < first_row)
        table = combiner.restore_table(rows, prediction.member_outputs, pool, predicted_at)
        if outlier_mask is not None:
            weights = 1.0 if rows.weights is None else rows.weights
            rows = replace(rows, weights=np.where(outlier_mask, 0.0, weights))
        combiner.score_served_batch(rows, table)
        self.add_batch(rows, table, predicted_at)
        if self.is_full(row_count):
            self.close_round(pool, combiner, row_count)
            return
        # These members are about to train on the rows, so they cannot be evaluated later.
        immediate_slots = [slot for slot, member in enumerate(pool) if member.learns_immediately]
        for member, error in pool.fill_outputs(rows, table, immediate_slots, predicted_at):
            pool.record_failure(member, error)
        combiner.record_last_errors(rows, table)

    def add_batch(self, rows: Batch, table: np.ndarray, predicted_at: np.ndarray) -> None:
        self.batches.append((rows, table, predicted_at))
        self.size += len(table)

    def is_full(self, row_count: int) -> bool:
        rows_since_change = row_count - self.size - self.last_change_row
        return self.size >= min(self.config.round_rows, rows_since_change // self.config.rounds_since_change)

    def record_change(self, row: int) -> None:
        self.last_change_row = row

    def clear_batches(self) -> None:
        self.batches = []
        self.size = 0

    def close_round(self, pool: MemberPool, combiner: Combiner, row_count: int) -> None:
        """Score the members on the collected rows, if there are any, and update the weights."""
        if not self.batches:
            return
        with limit_threads():
            rows, table, predicted_at = self._pop_batches()
            combiner.update_sample_size(rows)
            first_row = row_count - len(rows)
            stride = math.ceil(table.shape[0] * table.shape[1] / self.config.max_scored_cells)
            if stride > 1:
                rows = rows[::stride]
                table = table[::stride]
                predicted_at = predicted_at[::stride]
                first_row = row_count + 1  # A subsample lacks the rows that corrections were taken from.
            for member, error in pool.fill_outputs(rows, table, range(len(pool)), predicted_at):
                pool.record_failure(member, error)

            # Negative counts mark rows whose residual correction cannot be scored, such as held-out rows.
            known_label_counts = np.where(predicted_at < row_count, predicted_at - first_row, -1)
            combiner.update_errors(rows, table, known_label_counts, stride)
            if combiner.weights.was_shock:
                self.last_change_row = max(self.last_change_row, row_count - self.config.round_rows)
            _record_scores(pool, combiner, table, stride, row_count)
            combiner.update_weights(pool)
            combiner.score_new_weights(rows, table, is_validation=bool(predicted_at.min() >= row_count))

    def _pop_batches(self) -> tuple[Batch, np.ndarray, np.ndarray]:
        batches, tables, prediction_times = zip(*self.batches, strict=True)
        self.clear_batches()
        rows = concatenate_batches(list(batches))
        output_count = get_task(rows.schema).count_outputs(rows.schema)
        table = np.concatenate([pad_columns(part, output_count) for part in tables])
        return rows, table, np.concatenate(prediction_times)


def _record_scores(
    pool: MemberPool, combiner: Combiner, table: np.ndarray, stride: int, row_count: int
) -> None:
    """Report the round to each active member, and resume those whose suspension is over.

    A resumed member keeps its error statistics. Otherwise one lucky round could give it all the weight.
    """
    for slot, member in enumerate(pool):
        if member.is_active:
            scored_rows = int(np.count_nonzero(~np.isnan(table[:, 0, 0, slot]))) * stride
            member.record_round(
                combiner.get_weight(slot),
                combiner.get_long_horizon_weight(slot),
                scored_rows,
                combiner.rows_per_effective_sample,
                row_count,
            )
        elif 0 < member.suspended_until <= row_count:
            member.end_suspension(row_count)
