"""The members of an ensemble, and their slots in the weights."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

import numpy as np

from ...data.batch import Batch
from ...storage.persistent import Persistent
from ..learner import Learner, Params
from .config import EnsembleConfig
from .member import Member


class MemberPool(Persistent, tag="member_pool"):
    """An ordered collection of members. A member's index is its *slot* in the weights and output tables.

    Methods that put a member on trial return the affected slots, whose error statistics must be reset.

    Parameters
    ----------
    members : list of Member
        The initial members.
    capacity : int
        The maximum number of members, not counting challengers.
    config : EnsembleConfig
        The tuning constants.
    """

    def __init__(self, members: list[Member], capacity: int, config: EnsembleConfig) -> None:
        self.members = members
        self.capacity = capacity
        self.config = config
        self.challengers: list[Member] = []
        """The members that were added after a drift, and are fitted only on the rows since."""
        self.failures: list[dict[str, str]] = []

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, slot: int) -> Member:
        return self.members[slot]

    @property
    def first_row(self) -> int:
        """The first row that any member may be fitted on."""
        return min(map(attrgetter("first_row"), self.members))

    def get_join_rows(self) -> np.ndarray:
        """Return each member's `joined_at`, by slot."""
        return np.array([member.joined_at for member in self.members])

    def fill_outputs(
        self,
        rows: Batch,
        table: np.ndarray,
        slots: Iterable[int],
        predicted_at: np.ndarray | None = None,
    ) -> list[tuple[Member, Exception]]:
        """Fill the NaN entries of the output `table` for the active members in `slots`.

        `predicted_at` is the labelled row count at each row's prediction. A member that has changed since
        then is left NaN, since it might have seen the label. Returns the members that raised an error.
        """
        errors = []
        earliest_prediction = 0 if predicted_at is None else min(predicted_at.tolist(), default=0)
        for slot in slots:
            member = self.members[slot]
            if not member.is_active:
                continue
            missing_mask = np.isnan(table[:, 0, 0, slot])
            if predicted_at is not None and member.changed_at > earliest_prediction:
                missing_mask &= predicted_at >= member.changed_at
            missing_count = np.count_nonzero(missing_mask)
            try:
                if missing_count == len(missing_mask):
                    table[..., slot] = member.predict_outputs(rows)
                elif missing_count:
                    table[missing_mask, :, :, slot] = member.predict_outputs(rows[missing_mask])
            except Exception as error:
                errors.append((member, error))
        return errors

    def record_failure(self, member: Member, error: Exception) -> None:
        """Keep `error` for `pop_failures`, since one member's failure must not stop the others."""
        failure = {"member": member.learner.name, "error": f"{type(error).__name__}: {error}"}
        if failure not in self.failures:
            self.failures.append(failure)

    def pop_failures(self) -> list[dict[str, str]]:
        failures = self.failures
        self.failures = []
        return failures

    def add_pretrained(self, learner: Learner) -> None:
        """Add a fitted `learner` that is never trained, and put all other members on trial."""
        for member in self.members:
            member.start_trial(member.joined_at)
        self.members.append(Member(learner, {}, 0, self.config.member, fitted_at=0))
        self.capacity += 1

    def add_search_winner(
        self, winner: Learner, params: Params, row_count: int, has_scores: bool
    ) -> list[int]:
        """Add the fitted `winner`, unless an equal member exists. `has_scores` is False before any round."""
        config = self.config
        candidate = Member(
            winner,
            params,
            winner.get_tags().max_rows,
            config.member,
            is_permanent=False,
            first_row=self.first_row,
            fitted_at=row_count,
        )
        if self.has_long_history(row_count) and winner.get_tags().scales_to_long_history:
            candidate.request_fit()  # The search saw only a sample of the history.
            if not has_scores:
                candidate.set_smoothed_weight(config.search_winner_weight)

        existing = self._find_equal_member(candidate)
        if existing is None:
            return [self._insert_member(candidate, self._find_slot_for_winner(), row_count)]
        existing.set_smoothed_weight(max(existing.smoothed_weight, candidate.smoothed_weight))
        has_poor_fit = existing.fitted_effort < config.replaceable_effort or not existing.is_fitted
        if candidate.needs_fit and has_poor_fit:
            existing.request_fit(winner)  # The next fit inherits the winner's column selection.
        return []

    def add_challengers(self, count: int, row_count: int) -> list[int]:
        """Add unfitted copies of the `count` members with the most weight, unless challengers exist."""
        if self.challengers:
            return []
        eligible = [
            member
            for member in self.members
            if member.is_active and member.window and not member.restarts_on_drift and not member.min_rows
        ]
        eligible.sort(key=lambda member: -member.smoothed_weight)
        self.challengers = [
            Member(member.learner, member.params, member.window, member.config, is_permanent=False)
            for member in eligible[:count]
        ]
        return [self._insert_member(member, len(self.members), row_count) for member in self.challengers]

    def remove_challengers(self, row_count: int) -> list[int]:
        """Remove the challengers. Members that joined after them move to lower slots."""
        remaining = self.get_regular_members()
        moved_slots = [slot for slot, member in enumerate(remaining) if member is not self.members[slot]]
        for slot in moved_slots:
            remaining[slot].start_trial(row_count)
        self.members = remaining
        self.challengers = []
        return moved_slots

    def restart_members(self, members: list[Member], first_row: int) -> None:
        """Request fits of `members` on the rows from `first_row`, and resume those that are suspended."""
        for member in members:
            if member.suspended_until:
                member.end_suspension(first_row)
            member.restart_from(first_row)

    def clone_unfitted(self, winner: Learner | None, params: Params) -> "MemberPool":
        """Return a pool of the trainable members without their state, and `winner` with `params` if given."""
        members = [
            Member(
                member.learner,
                member.params,
                member.window,
                member.config,
                min_rows=member.min_rows,
                is_permanent=member.is_permanent,
                restarts_on_drift=member.restarts_on_drift,
            )
            for member in self.get_regular_members()
            if member.window
        ]
        if winner is not None:
            added = Member(winner, params, winner.get_tags().max_rows, self.config.member, is_permanent=False)
            members = [*members[: self.capacity - 1], added]
        return MemberPool(members, self.capacity, self.config)

    def get_regular_members(self) -> list[Member]:
        """Return the members that are not challengers."""
        return [member for member in self.members if member not in self.challengers]

    def get_tunable_members(self, row_count: int) -> list[Member]:
        """Return the built-in members that a search can improve. One with its own "window" is a duplicate."""
        has_long_history = self.has_long_history(row_count)
        tunable = []
        for member in self.get_regular_members():
            tags = member.learner.get_tags()
            is_affordable = tags.scales_to_long_history or not has_long_history
            if tags.tuning_gain and is_affordable and member.params and "window" not in member.params:
                tunable.append(member)
        return tunable

    def has_long_history(self, row_count: int) -> bool:
        return row_count - self.first_row >= self.config.long_history_rows

    def _find_equal_member(self, candidate: Member) -> Member | None:
        expected = repr(candidate.learner.resolve_params(candidate.params))
        for member in self.members:
            if (
                not member.restarts_on_drift
                and repr(member.learner.resolve_params(member.params)) == expected
            ):
                return member
        return None

    def _find_slot_for_winner(self) -> int:
        """Return a new slot, or in a full pool that of the replaceable member with the least weight."""
        regular_members = self.get_regular_members()
        if len(regular_members) < self.capacity:
            return len(self.members)
        replaceable = [member for member in regular_members if not member.is_permanent]
        return self.members.index(min(replaceable, key=lambda member: member.smoothed_weight))

    def _insert_member(self, member: Member, slot: int, row_count: int) -> int:
        member.start_trial(row_count)
        self.members[slot : slot + 1] = [member]
        return slot
