"""Every row that the model holds, by the state of its label."""

import sys
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import replace

import numpy as np

from ..data.batch import NO_LABELS, Batch, Prediction
from ..data.schema import Schema
from ..data.window import Window, concatenate_batches
from ..errors import InvalidIdError, PendingLimitError
from ..storage.persistent import Persistent
from .immature_labels import ImmatureLabels
from .label_window import LabelWindow
from .resolved_ids import LabelOutcome, ResolvedIds
from .row_ids import check_unique_ids
from .row_store import PredictedRows, RowStore, number_rows
from .served_rows import ServedRows


class RowLog(Persistent, tag="row_log"):
    """Holds each row once, with the features and the prediction that it had when it arrived.

    A row moves through these states, and may skip any but the last:

    ========== ==================================================================================
    `served`   Predicted without an id. `train` finds it by its values.
    `pending`  Observed under an id, and waiting for its label.
    `immature` Labelled, but waiting for the labels of other rows of its age.
    `labelled` Scored and learned. Rows are numbered in this order, and readers keep a row number.
    ========== ==================================================================================

    Parameters
    ----------
    max_pending : int
        The limit on served rows, and on pending rows unless there is a `label_window`.
    label_window : LabelWindow, optional
        Bounds the pending rows by their age instead.
    """

    unsaved = ("_reserved_ids",)
    _reserved_ids: Container[Hashable] = ()

    def __init__(self, max_pending: int, label_window: LabelWindow | None = None) -> None:
        self.served = ServedRows(max_pending)
        self.pending = RowStore(sys.maxsize if label_window else max_pending)
        self.immature = ImmatureLabels()
        self.labelled: Window | None = None
        """The strategy's window. None until the first label."""
        self.resolved_ids = ResolvedIds(max_pending)
        self.label_window = label_window
        self.missing_label_count = 0
        self.expired_count = 0

    @property
    def labelled_count(self) -> int:
        return self.labelled.row_count if self.labelled else 0

    def are_labels_late(self) -> bool:
        """Return whether rows that were predicted after the last labelled ones still wait for labels."""
        return not self.served.labels_are_prompt or len(self.pending) > 0

    def start_labelled_rows(self, window: Window) -> None:
        self.labelled = window

    def make_replica_log(self, labelled: Window | None) -> "RowLog":
        """Return an empty log for the read replica, which refuses the ids that are pending in this one."""
        log = RowLog(self.served.max_size)
        log.pending = RowStore(self.pending.max_size)
        log.labelled = labelled
        log._reserved_ids = self.pending
        return log

    def check_new_ids(self, ids: list[Hashable]) -> None:
        """Raise unless rows can be appended under `ids`."""
        check_unique_ids(ids)
        for row, row_id in enumerate(ids):
            if row_id in self.pending or row_id in self._reserved_ids:
                raise InvalidIdError(
                    f"The id {row_id!r} is repeated: a row with it already waits for its label.", row
                )
        if len(ids) > self.pending.max_size:
            raise PendingLimitError(
                f"len(ids)={len(ids):,} exceeds max_pending={self.pending.max_size:,}. Increase max_pending."
            )

    def append_pending(self, ids: list[Hashable], rows: Batch, prediction: Prediction | None) -> int:
        """Append observed rows under checked `ids`, and return how many older rows this has expired."""
        arrived = number_rows(rows, prediction, self.pending.inserted_count, self.labelled_count)
        if self.label_window:
            arrived.event_times = self.label_window.advance_time(arrived)
        self.served.discard_call(rows, self.labelled_count)
        evicted_ids = self.pending.insert_rows(ids, arrived)
        if evicted_ids:
            self.resolved_ids.add_expired(evicted_ids)
            self.expired_count += len(evicted_ids)
        return len(evicted_ids)

    def read_pending(self, ids: list[Hashable], schema: Schema | None) -> PredictedRows:
        """Return the pending rows of the user's `ids`, or raise if one is repeated or not pending."""
        check_unique_ids(ids)
        for row, row_id in enumerate(ids):
            if row_id not in self.pending:
                limit = "label_window" if self.label_window else f"max_pending={self.pending.max_size:,}"
                raise InvalidIdError(
                    f"The id {row_id!r} is unknown: it was never observed, is already labelled, or expired "
                    f"({self.expired_count:,} rows have, by {limit}). "
                    "Use label_each to skip such ids, or to correct a label.",
                    row,
                )
        return self.pending.read_rows(ids, schema)

    def read_unlearned_rows(self, schema: Schema) -> Batch | None:
        """Return the inputs of the immature and the pending rows in order of arrival, if there are any."""
        parts = [self.immature.read_all_rows(schema), self.pending.read_all_rows(schema)]
        present = [part for part in parts if part]
        if not present:
            return None
        sequence_numbers = np.concatenate([part.sequence_numbers for part in present])
        rows = concatenate_batches([replace(part.rows, y=NO_LABELS, weights=None) for part in present])
        return rows[np.argsort(sequence_numbers)]

    def get_outcome(self, row_id: Hashable) -> LabelOutcome:
        """Return the outcome of a label that changes nothing, such as a missing one or a retry."""
        return "pending" if row_id in self.pending else self.resolved_ids.get_outcome(row_id)

    def get_outcomes(self, ids: Iterable[Hashable]) -> list[LabelOutcome]:
        """Return `get_outcome` of each of `ids`."""
        return [self.get_outcome(row_id) for row_id in ids]

    def find_overdue_ids(self) -> list[Hashable]:
        """Return the pending ids whose `label_window` has closed."""
        return self.label_window.find_overdue_ids(self.pending) if self.label_window else []

    def expire_rows(self, ids: list[Hashable]) -> None:
        """Drop pending rows that got no label in time."""
        self.pending.remove_rows(ids)
        self.resolved_ids.add_expired(ids)
        self.expired_count += len(ids)

    def count_missing_labels(self, count: int) -> None:
        self.missing_label_count += count

    def count_expired_rows(self, count: int) -> None:
        """Count rows that expired in the read replica's log."""
        self.expired_count += count

    def convert_rows(self, convert: Callable[[Batch], Batch], schema: Schema) -> None:
        """Replace every row that is not learned yet by `convert` of it. They were read under `schema`."""
        for rows in (self.served, self.pending, self.immature):
            rows.convert_rows(convert, schema)

    def discard_unlabelled_rows(self) -> None:
        """Forget the served rows, and expire the pending ones without counting them."""
        self.served.discard_rows()
        ids = list(self.pending)
        self.pending.remove_rows(ids)
        self.resolved_ids.add_expired(ids)
