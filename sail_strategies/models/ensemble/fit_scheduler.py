"""Decides when the members of an ensemble train, and on which rows."""

import numpy as np

from ...data.batch import Batch
from ...data.window import Window, concatenate_batches
from ...features.targets import MAX_TRACKED_CLASSES
from ...storage.persistent import Persistent
from ...tasks import get_task
from ...threads import limit_threads, map_in_threads
from .config import EnsembleConfig
from .member import Member
from .member_pool import MemberPool


class FitScheduler(Persistent, tag="fit_scheduler"):
    """Runs the full fits and the incremental updates of the members in a pool.

    Members with the tag `learns_immediately` are updated with every batch. For the others, batches are
    queued until the scoring round ends, so that they can still be scored on rows that they have not seen.
    """

    def __init__(self, config: EnsembleConfig, data_signature: object = None) -> None:
        self.config = config
        self.data_signature = data_signature
        """The column types, class count and window revision. Any change makes all fits due."""
        self.queued_batches: list[Batch] = []
        self.skipped_ranges: list[tuple[int, int]] = []
        """Ranges of row indices that belong to another concept, and are left out of fits."""
        self.outlier_mask = np.zeros(0, bool)
        """The labels of the latest batch with outliers that are left out of incremental updates."""
        self.outlier_row_count = 0
        """The row count at the end of that batch."""

    def count_rows_to_refit(self, pool: MemberPool, window: Window, is_round_open: bool) -> int:
        """Return how many of the latest rows the due fits need. Routine fits wait for the round to end."""
        schema = window.schema
        signature = (schema.kinds, min(len(schema.classes), MAX_TRACKED_CLASSES + 1), window.revision)
        if signature != self.data_signature:
            self.data_signature = signature
            for member in pool:
                member.request_fit()
        elif is_round_open:
            return 0
        return max(member.count_rows_to_refit(window.row_count) for member in pool)

    def select_due_members(self, pool: MemberPool, row_count: int) -> list[Member]:
        """Return the members whose fit is due, or all trainable members if none is."""
        due_members = [member for member in pool if member.count_rows_to_refit(row_count)]
        return due_members or [
            member for member in pool if member.window and row_count - member.first_row >= member.min_rows
        ]

    def count_holdout_rows(self, rows: Batch, scored_row_count: int) -> int:
        """Return how many of the last `rows` to hold out of a fit, to initialise the weights on them."""
        config = self.config
        has_enough_scores = scored_row_count >= len(rows) // config.unscored_history_ratio
        if has_enough_scores or len(rows) < config.min_validation_rows:
            return 0
        rows_for_cases = get_task(rows.schema).count_rows_for_cases(config.holdout_cases, rows)
        min_rows, max_rows = (len(rows) // divisor for divisor in config.holdout_divisors)
        return min(max(config.holdout_rows, rows_for_cases, min_rows), max_rows)

    def prioritise_search_winners(self, members: list[Member]) -> list[Member]:
        """Give all `members` but the search winners the minimum effort, and return the winners.

        On a long history, a cheap first fit shows which of the others are worth an expensive one.
        """
        winners = []
        for member in members:
            if member.smoothed_weight == self.config.search_winner_weight:
                winners.append(member)
            else:
                member.set_smoothed_weight(0.0)
        return winners

    def fit_members(
        self,
        pool: MemberPool,
        members: list[Member],
        rows: Batch,
        row_count: int,
        outlier_mask: np.ndarray,
        concurrent_members: list[Member],
    ) -> None:
        """Fit `members` on `rows`, which end at `row_count`, without the outliers and skipped ranges.

        Those of them in `concurrent_members` are fitted at the same time as the others.
        """
        row_indices = np.arange(row_count - len(rows), row_count)
        excluded_mask = outlier_mask.copy()
        for start, stop in self.skipped_ranges:
            excluded_mask |= (row_indices >= start) & (row_indices < stop)
        if excluded_mask.any() and not excluded_mask.all():
            rows = rows[~excluded_mask]
            row_indices = row_indices[~excluded_mask]

        def fit_in_order(selected_members: list[Member]) -> None:
            for member in selected_members:
                start = max(int(row_indices.searchsorted(member.first_row)), len(rows) - member.window)
                try:
                    member.fit(rows[min(start, len(rows) - 1) :], row_count)
                except Exception as error:
                    pool.record_failure(member, error)

        other_members = [member for member in members if member not in concurrent_members]
        map_in_threads(fit_in_order, [group for group in (concurrent_members, other_members) if group])

    def record_outliers(self, outlier_mask: np.ndarray, row_count: int) -> None:
        """Store the outliers of the batch that ends at `row_count`, for `drop_outliers`."""
        self.outlier_mask = outlier_mask
        self.outlier_row_count = row_count

    def drop_outliers(self, rows: Batch, row_count: int) -> Batch:
        """Return `rows`, which end at `row_count`, without the outliers recorded for that batch."""
        if row_count == self.outlier_row_count and len(rows) == len(self.outlier_mask):
            return rows[~self.outlier_mask]
        return rows

    def queue_batch(self, pool: MemberPool, rows: Batch, row_count: int) -> None:
        """Update the members that learn immediately, and queue `rows` for the others."""
        self.queued_batches.append(rows)
        for member in pool:
            if member.learns_immediately:
                _update_member(pool, member, rows, row_count)

    def flush_queue(self, pool: MemberPool, row_count: int) -> None:
        """Update the other members with the queued rows."""
        if not self.queued_batches:
            return
        rows = concatenate_batches(self.queued_batches)
        self.clear_queue()
        with limit_threads():
            for member in pool:
                if not member.learns_immediately and member.changed_at < row_count:
                    _update_member(pool, member, rows, row_count)

    def clear_queue(self) -> None:
        self.queued_batches = []

    def skip_rows(self, row_range: tuple[int, int]) -> None:
        """Leave the row indices in the half-open `row_range` out of later fits."""
        self.skipped_ranges = [*self.skipped_ranges, row_range][-self.config.max_skipped_ranges :]


def _update_member(pool: MemberPool, member: Member, rows: Batch, row_count: int) -> None:
    if not member.is_active:
        return
    try:
        member.partial_fit(rows, row_count)
    except Exception as error:
        pool.record_failure(member, error)
