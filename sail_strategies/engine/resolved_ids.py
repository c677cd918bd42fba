"""The ids that are no longer pending, so that a further label for one can be told from a mistake."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Literal

import numpy as np

from ..data.batch import Prediction
from ..events import Corrections
from ..storage.persistent import Persistent
from .keyed_table import KeyedTable
from .row_store import PredictedRows

LabelOutcome = Literal["accepted", "corrected", "repeated", "pending", "unknown", "expired"]
MIN_REMEMBERED_IDS = 100_000

# The columns of the array "labels".
CURRENT_LABEL = 0
FIRST_LABEL = 1
PREVIOUS_LABEL = 2
# The columns of the array "row_numbers". Both are NaN until the row is learned.
LABELLED_NUMBER = 0
SCORED_NUMBER = 1


class ResolvedIds(Persistent, tag="closed_ids"):
    """Remembers the latest `max_size` ids that were labelled, and as many that expired without a label."""

    def __init__(self, max_size: int) -> None:
        self._labelled = KeyedTable(max(max_size, MIN_REMEMBERED_IDS))
        self._expired: OrderedDict[Hashable, None] = OrderedDict()

    def __iter__(self) -> Iterator[Hashable]:
        yield from self._expired
        yield from self._labelled

    def is_labelled(self, row_id: Hashable) -> bool:
        return row_id in self._labelled

    def get_outcome(self, row_id: Hashable) -> LabelOutcome:
        """Return the outcome of a label that changes nothing."""
        if row_id in self._labelled:
            return "repeated"
        return "expired" if row_id in self._expired else "unknown"

    def add_labelled(self, ids: list[Hashable], labelled: PredictedRows, keep_probabilities: bool) -> None:
        """Remember the labels and predictions of `ids`, for a later correction."""
        kept = slice(-self._labelled.max_size, None)
        self._remove_ids(ids)
        if len(ids) > self._labelled.max_size:
            ids = ids[kept]
            labelled = labelled[kept]
        arrays = {
            "labels": np.repeat(labelled.rows.y[:, None].astype(float), 3, axis=1),
            "row_numbers": np.full((len(ids), 2), np.nan),
            "values": labelled.prediction.values[:, None].astype(float),
            "probabilities": labelled.prediction.probabilities if keep_probabilities else None,
            "scores": labelled.prediction.scores,
            "sequence_numbers": labelled.sequence_numbers[:, None],
            "call_ends": labelled.call_ends[:, None],
        }
        self._labelled.insert_rows(ids, arrays)

    def set_row_numbers(
        self, ids: list[Hashable], sequence_numbers: np.ndarray, row_numbers: np.ndarray
    ) -> None:
        """Record each row's number among the labelled rows and among the scored ones, as it is learned.

        An id that has since been forgotten, or reused for a row with another sequence number, is skipped.
        """
        table = self._labelled
        current = [
            index
            for index, (row_id, number) in enumerate(zip(ids, sequence_numbers.tolist(), strict=True))
            if row_id in table and table.read_value(row_id, "sequence_numbers") == number
        ]
        table.update_rows([ids[index] for index in current], "row_numbers", row_numbers[current])

    def add_expired(self, ids: list[Hashable]) -> None:
        self._remove_ids(ids)
        self._expired.update(dict.fromkeys(ids))
        for _ in range(len(self._expired) - self._labelled.max_size):
            self._expired.popitem(last=False)

    def correct_labels(
        self, ids: list[Hashable], y: np.ndarray, force: bool
    ) -> tuple[list[LabelOutcome], Corrections]:
        """Apply further labels `y`, in order, to labelled `ids`. NaN is no label.

        Unless `force` is set, an id's first label and its previous one are taken for late retries.
        """
        distinct_ids = list(dict.fromkeys(ids))
        stored = self._labelled.read_rows(distinct_ids)
        label_histories = dict(zip(distinct_ids, stored["labels"].tolist(), strict=True))
        outcomes: list[LabelOutcome] = []
        for row_id, label in zip(ids, y.tolist(), strict=True):
            history = label_histories[row_id]
            retried_labels = [history[CURRENT_LABEL]] if force else history
            if np.isnan(label) or label in retried_labels:
                outcomes.append("repeated")
            else:
                history[PREVIOUS_LABEL] = history[CURRENT_LABEL]
                history[CURRENT_LABEL] = label
                outcomes.append("corrected")
        labels = np.array(list(label_histories.values()))
        self._labelled.update_rows(distinct_ids, "labels", labels)
        corrections = Corrections(
            row_numbers=stored["row_numbers"][:, LABELLED_NUMBER],
            scored_row_numbers=stored["row_numbers"][:, SCORED_NUMBER],
            sequence_numbers=stored["sequence_numbers"][:, 0],
            call_ends=stored["call_ends"][:, 0],
            prediction=Prediction(
                stored["values"][:, 0], stored.get("probabilities"), scores=stored.get("scores")
            ),
            previous_y=stored["labels"][:, CURRENT_LABEL],
            y=labels[:, CURRENT_LABEL],
        )
        return outcomes, corrections[corrections.y != corrections.previous_y]

    def _remove_ids(self, ids: list[Hashable]) -> None:
        """An id may be used again for another row."""
        self._labelled.remove_rows([row_id for row_id in ids if row_id in self._labelled])
        if self._expired:
            for row_id in ids:
                self._expired.pop(row_id, None)
