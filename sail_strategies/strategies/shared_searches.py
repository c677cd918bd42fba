"""Lets the search of one target start from the winner of a strongly correlated target's search."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..models.adaptation import SearchSpace
from ..models.learner import Params
from ..storage.persistent import Persistent

MIN_LABEL_CORRELATION = 0.8
"""Unrelated targets can need quite different parameters, which a short search does not find."""
COMPARED_ROWS = 2000
"""The correlation of two targets is measured among this many of the latest rows of each."""
MIN_COMMON_ROWS = 100
"""With fewer rows that have both labels, the correlation is unknown."""
MAX_ROW_COUNT_RATIO = 2.0
"""A winner is reused only on a history of a similar length, since the best model size follows the rows."""


@dataclass
class SharedWinner(Persistent, tag="shared_winner"):
    """The result of one target's full search.

    Attributes
    ----------
    params : dict
        The parameters that it chose.
    row_count : int
        The rows of the target's concept at that time.
    row_keys, labels : ndarray
        A hash of the inputs of each of the target's latest rows, and their labels.
    class_count : int
        The target's number of classes, or 0 if it is numeric.
    used_by : list
        The targets whose searches have evaluated `params`.
    """

    params: Params
    row_count: int
    row_keys: np.ndarray
    labels: np.ndarray
    class_count: int
    used_by: list[Hashable]

    def is_transferable(self, latest_rows: Batch, row_count: int) -> bool:
        """Return whether `params` should suit the target of `latest_rows`, which has `row_count` rows."""
        smaller_count, larger_count = sorted((row_count, self.row_count))
        if larger_count > MAX_ROW_COUNT_RATIO * smaller_count:
            return False
        if len(latest_rows.schema.classes) != self.class_count:
            return False
        _, indices, other_indices = np.intersect1d(
            self.row_keys, _hash_rows(latest_rows), return_indices=True
        )
        if len(indices) < MIN_COMMON_ROWS:
            return False
        with np.errstate(all="ignore"):  # Constant labels give NaN.
            correlation = np.corrcoef(self.labels[indices], latest_rows.y[other_indices])[0, 1]
        return bool(abs(correlation) >= MIN_LABEL_CORRELATION)


class SharedSearches(Persistent, tag="shared_searches"):
    """The winner of each target's latest full search of a built-in model.

    A target reuses a winner once, so that the targets cannot go on exchanging winners and never explore.
    """

    def __init__(self) -> None:
        self._winners: dict[Hashable, SharedWinner] = {}

    def add_winner(self, target: Hashable, params: Params, latest_rows: Batch, row_count: int) -> None:
        """Record that a full search of `target` on `row_count` rows, up to `latest_rows`, chose `params`."""
        class_count = len(latest_rows.schema.classes)
        self._winners[target] = SharedWinner(
            params, row_count, _hash_rows(latest_rows), latest_rows.y.copy(), class_count, [target]
        )

    def take_start(
        self, target: Hashable, space: SearchSpace, latest_rows: Batch, row_count: int
    ) -> Params | None:
        """Return the point of `space` nearest to a winner that suits `target`, and mark that winner as used.

        `target` has `row_count` rows, up to `latest_rows`. Returns None if no winner suits it.
        """
        for winner in self._winners.values():
            is_candidate = target not in winner.used_by and winner.params["model"] == space.start["model"]
            if is_candidate and winner.is_transferable(latest_rows, row_count):
                winner.used_by.append(target)
                return space.start | {
                    name: value for name, value in winner.params.items() if value in space.grid.get(name, ())
                }
        return None


def _hash_rows(rows: Batch) -> np.ndarray:
    """Return a key for the inputs of each of `rows`, which is the same in every process."""
    inputs = pd.concat([pd.DataFrame(rows.numbers), pd.DataFrame(rows.texts, dtype=object)], axis=1)
    return pd.util.hash_pandas_object(inputs, index=False).to_numpy()
