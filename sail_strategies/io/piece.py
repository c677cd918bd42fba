"""Rows as their source provides them, before the model has read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Piece:
    """Consecutive rows of a stream.

    Attributes
    ----------
    X : table
        The inputs.
    y : array or None
        The labels, or None if there is no target. Several targets have a column each.
    times : array, optional
        The time of each row, which need not be a column of X.
    rows : ndarray, optional
        The index of each row in its file, if the rows have been sorted.
    positions : list, optional
        The partition and the position of each row in its queue.
    """

    X: Any
    y: Any
    times: Any = None
    rows: Any = None
    positions: Any = None

    def __getitem__(self, rows: slice) -> "Piece":
        fields = self.X, self.y, self.times, self.rows, self.positions
        return Piece(*[None if field is None else getattr(field, "iloc", field)[rows] for field in fields])

    def split_into_batches(self, batch_size: int) -> Iterator["Piece"]:
        """Split the rows into batches of `batch_size`."""
        if 0 < len(self.X) <= batch_size:
            return iter([self])
        return (self[start : start + batch_size] for start in range(0, len(self.X), batch_size))
