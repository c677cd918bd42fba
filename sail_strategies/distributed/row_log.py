"""Answers the questions that callers ask of a `RowLog`, for the logs of all partitions together."""

from collections.abc import Hashable, Iterable, Iterator, Set
from itertools import chain

import numpy as np

from ..data.batch import Batch
from ..data.window import Window
from ..engine import LabelOutcome
from ..engine.label_window import LabelWindow
from ..engine.row_ids import check_unique_ids
from ..errors import InvalidIdError
from ..events import EventLog
from .actor import encode_request
from .group import PartitionGroup
from .partition import Partition

NO_PARTITION = -1
EXAMPLE_WINDOW_ROWS = 50_000
"""The rows of `labelled`: enough to hold two times of a large panel."""


class PartitionedPendingIds(Set[Hashable]):
    """The pending ids of all partitions of `group`. Only its length needs no call of the actors."""

    def __init__(self, group: PartitionGroup) -> None:
        self._group = group
        self._ids: dict[Hashable, None] = {}
        self._read_at_change_count = -1

    def __len__(self) -> int:
        return sum(status.pending_count for status in self._group.statuses)

    def __contains__(self, row_id: object) -> bool:
        return row_id in self._read_ids()

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._read_ids())

    def __reversed__(self) -> Iterator[Hashable]:
        return reversed(self._read_ids())

    def _read_ids(self) -> dict[Hashable, None]:
        """Fetch the ids once after each change, so that a loop of membership tests makes one call."""
        group = self._group
        with group.lock:
            if self._read_at_change_count != group.change_count:
                partitions = [index for index in group.partitions if group.statuses[index].pending_count]
                id_lists = group.read_values(dict.fromkeys(partitions, encode_request(_list_pending_ids)))
                self._ids = dict.fromkeys(chain.from_iterable(id_lists.values()))
                self._read_at_change_count = group.change_count
            return self._ids


class PartitionedRowLog:
    """The read-only part of `RowLog`. The driver keeps no index of the ids, which could grow.

    Parameters
    ----------
    group : PartitionGroup
        The partitions.
    event_log : EventLog
        The stream's events, with its row count.
    label_window : LabelWindow or None
        Each partition has a window like it.
    """

    def __init__(self, group: PartitionGroup, event_log: EventLog, label_window: LabelWindow | None) -> None:
        self._group = group
        self._event_log = event_log
        self.label_window = label_window
        self.pending = PartitionedPendingIds(group)

    @property
    def labelled_count(self) -> int:
        return self._event_log.row_count

    @property
    def missing_label_count(self) -> int:
        return sum(status.missing_label_count for status in self._group.statuses)

    @property
    def expired_count(self) -> int:
        return sum(status.expired_count for status in self._group.statuses)

    @property
    def labelled(self) -> Window | None:
        """The latest labelled rows of the largest partition. None until the first label."""
        if not self.labelled_count:
            return None
        partition = self._group.largest_partition
        window = Window(EXAMPLE_WINDOW_ROWS)
        window.append(self._group.read_values({partition: encode_request(_read_latest_rows)})[partition])
        return window

    def find_partitions(self, ids: list[Hashable], pending_only: bool) -> np.ndarray:
        """Return the partition that has each id, or `NO_PARTITION`. A pending id counts first."""
        partitions, outcomes = self._look_up_ids(ids)
        return np.where(outcomes == "pending", partitions, NO_PARTITION) if pending_only else partitions

    def get_outcomes(self, ids: Iterable[Hashable]) -> list[LabelOutcome]:
        _, outcomes = self._look_up_ids(list(ids))
        return outcomes.tolist()

    def check_new_ids(self, ids: list[Hashable]) -> None:
        """Raise if one of `ids` is repeated, or is pending in any partition."""
        check_unique_ids(ids)
        if not self.pending:
            return
        is_pending = self.find_partitions(ids, pending_only=True) != NO_PARTITION
        if is_pending.any():
            row = int(is_pending.argmax())
            message = f"The id {ids[row]!r} is repeated: a row with it already waits for its label."
            raise InvalidIdError(message, row)

    def find_overdue_ids(self) -> list[Hashable]:
        group = self._group
        partitions = [index for index in group.partitions if group.statuses[index].has_overdue_rows]
        id_lists = group.read_values(dict.fromkeys(partitions, encode_request(_find_overdue_ids)))
        return list(chain.from_iterable(id_lists.values()))

    def _look_up_ids(self, ids: list[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        """Return the partition and the outcome of each id."""
        group = self._group
        replies = group.read_values(dict.fromkeys(group.partitions, encode_request(_find_known_ids, ids)))
        partitions = np.full(len(ids), NO_PARTITION)
        outcomes = np.full(len(ids), "unknown", object)
        for partition, (indices, known_outcomes) in replies.items():
            is_open = outcomes[indices] != "pending"
            partitions[indices[is_open]] = partition
            outcomes[indices[is_open]] = known_outcomes[is_open]
        return partitions, outcomes


# These run in the actors.


def _list_pending_ids(partition: Partition) -> list[Hashable]:
    return list(partition.model.pending_ids)


def _find_overdue_ids(partition: Partition) -> list[Hashable]:
    return partition.model.engine.state.row_log.find_overdue_ids()


def _find_known_ids(partition: Partition, ids: list[Hashable]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the outcomes of the `ids` that are pending here, or were until recently."""
    outcomes = np.array(partition.model.engine.state.row_log.get_outcomes(ids), object)
    indices = np.flatnonzero(outcomes != "unknown")
    return indices, outcomes[indices]


def _read_latest_rows(partition: Partition) -> Batch:
    return partition.model.strategy.window.last(EXAMPLE_WINDOW_ROWS)
