"""Joins the `{id, label}` messages of a queue to the rows that wait for them."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from ..data.target_columns import list_row_labels
from ..io import Piece
from ..storage.persistent import Persistent


class Messages(NamedTuple):
    """Consecutive messages, in which no row follows a label for its id.

    Attributes
    ----------
    rows : Piece
        The messages that are rows.
    label_ids, labels : list
        The ids and the labels of the others.
    """

    rows: Piece
    label_ids: list[Hashable]
    labels: list[Any]


class LabelJoin(Persistent, tag="label_join"):
    """Separates label messages from rows, and keeps the labels that arrive before their rows.

    A label message has an id and a label, and no inputs. The index of X holds the ids.

    Attributes
    ----------
    message_count : int
        The number of label messages so far.
    """

    def __init__(self) -> None:
        self.message_count = 0
        self._early_labels: OrderedDict[Hashable, Any] = OrderedDict()

    @property
    def unmatched_count(self) -> int:
        """The number of labels whose row has not arrived."""
        return len(self._early_labels)

    def select_waiting_ids(self, rows: Piece, model: SAILAutoPipeline) -> dict[int, Hashable]:
        """Return the id of each of `rows` that lacks a label, by row index. An id can wait only once."""
        pending_ids = model.pending_ids
        indices_by_id: dict[Hashable, int] = {}
        for index in np.flatnonzero(_find_missing_labels(rows).any(axis=1)).tolist():
            row_id = rows.X.index[index]
            if row_id and row_id not in pending_ids:
                indices_by_id.setdefault(row_id, index)
        return {index: row_id for row_id, index in indices_by_id.items()}

    def deliver_labels(self, messages: Messages, model: SAILAutoPipeline) -> None:
        """Deliver the labels of `messages`, and the early ones of its rows, which have been observed."""
        pending_ids = model.pending_ids
        arrived_ids = dict.fromkeys(messages.rows.X.index if self._early_labels else ())
        ids = [row_id for row_id in arrived_ids if row_id in self._early_labels and row_id in pending_ids]
        labels = [self._early_labels.pop(row_id) for row_id in ids] + messages.labels
        ids += messages.label_ids
        self.message_count += len(messages.labels)
        if not ids:
            return
        for row_id, label, outcome in zip(ids, labels, model.label_each(ids, labels), strict=True):
            if outcome == "unknown" and not pd.isna(label):
                self._early_labels[row_id] = _merge_labels(self._early_labels.get(row_id), label)
        while len(self._early_labels) > model.max_pending:
            self._early_labels.popitem(last=False)


def split_messages(piece: Piece, model: SAILAutoPipeline) -> Iterator[Messages]:
    """Separate the rows of `piece` from its label messages. A row that reuses an id starts a new part."""
    is_label = _find_label_messages(piece, model)
    if not is_label.any():
        yield Messages(piece, [], [])
        return
    ids = piece.X.index.tolist()
    labels = list_row_labels(piece.y, len(ids), list(model.target_models))
    for start, stop in pairwise([*_find_part_starts(ids, is_label), len(ids)]):
        row_indices = start + np.flatnonzero(~is_label[start:stop])
        label_indices = (start + np.flatnonzero(is_label[start:stop])).tolist()
        yield Messages(
            _take_rows(piece, row_indices),
            [ids[index] for index in label_indices],
            [labels[index] for index in label_indices],
        )


def find_partial_labels(
    labels: list[Any], waiting_ids: dict[int, Hashable]
) -> dict[int, tuple[Hashable, Any]]:
    """Return the id and the labels of each waiting row that has those of some targets, by row index."""
    return {
        index: (row_id, labels[index])
        for index, row_id in waiting_ids.items()
        if isinstance(labels[index], dict) and not all(map(pd.isna, labels[index].values()))
    }


def _find_label_messages(piece: Piece, model: SAILAutoPipeline) -> np.ndarray:
    """Return the mask of the messages that have no inputs, or only a time and the id of a waiting row."""
    ids = piece.X.index
    is_missing = piece.X.isna().to_numpy()
    is_label = is_missing.all(axis=1)
    is_other_input = piece.X.columns != model.time_column_
    has_only_time = is_missing[:, is_other_input].all(axis=1) & ~is_label & ~_find_unlabelled(piece)
    if is_other_input.any() and has_only_time.any():
        pending_ids = model.pending_ids
        unlabelled_ids = set(ids[_find_missing_labels(piece).any(axis=1)])
        for index in np.flatnonzero(has_only_time):
            is_label[index] = ids[index] in pending_ids or ids[index] in unlabelled_ids
    return is_label & (ids != "")


def _find_unlabelled(piece: Piece) -> np.ndarray:
    """Return the mask of the messages that have no label for any target."""
    return np.asarray(_find_missing_labels(piece).all(axis=1))


def _find_missing_labels(piece: Piece) -> np.ndarray:
    """Return a mask with a row for each message and a column for each target."""
    is_missing = np.asarray(pd.isna(piece.y))
    return is_missing[:, None] if is_missing.ndim == 1 else is_missing


def _merge_labels(earlier: Any, later: Any) -> Any:
    """Return the `later` label. With several targets, one that it lacks is taken from the `earlier`."""
    if not isinstance(earlier, dict):
        return later
    return earlier | {name: label for name, label in later.items() if not pd.isna(label)}


def _find_part_starts(ids: list[Hashable], is_label: np.ndarray) -> list[int]:
    """Return 0, and the index of each row whose id has had a label message earlier in the same part."""
    starts = [0]
    labelled_ids: set[Hashable] = set()
    for index, (row_id, is_label_message) in enumerate(zip(ids, is_label.tolist(), strict=True)):
        if is_label_message:
            labelled_ids.add(row_id)
        elif row_id in labelled_ids:
            starts.append(index)
            labelled_ids.clear()
    return starts


def _take_rows(piece: Piece, indices: np.ndarray) -> Piece:
    return Piece(
        piece.X.iloc[indices],
        getattr(piece.y, "iloc", piece.y)[indices],
        times=None if piece.times is None else piece.times[indices],
        positions=None if piece.positions is None else [piece.positions[index] for index in indices],
    )
