"""The ids under which users observe and label rows."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Set
from typing import Any

import numpy as np
import pandas as pd

from ..data.values import is_missing
from ..errors import InvalidIdError
from .row_store import RowStore


def read_ids(ids: Any) -> list[Hashable]:
    """Return the user's `ids` as a list of plain Python values, none of them missing."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise TypeError(f"ids must be a sequence with one id for each row; got {ids!r}.")
    if isinstance(ids, np.ndarray) and ids.dtype.kind == "M":
        ids = pd.Index(ids)
    values = [value.item() if isinstance(value, np.generic) else value for value in ids]
    for row, value in enumerate(values):
        if is_missing(value):
            raise InvalidIdError(f"The id of row {row} is missing. Each row needs an id of its own.", row)
    return values


def check_unique_ids(ids: list[Hashable]) -> None:
    if len(set(ids)) < len(ids):
        repeated_id = Counter(ids).most_common(1)[0][0]
        raise InvalidIdError(f"The id {repeated_id!r} is repeated within the call.", ids.index(repeated_id))


class PendingIds(Set[Hashable]):
    """A read-only view of the ids in a store. Iteration uses a snapshot, so ids can be labelled meanwhile."""

    def __init__(self, store: RowStore) -> None:
        self._store = store

    def __len__(self) -> int:
        return len(self._store)

    def __contains__(self, row_id: object) -> bool:
        return row_id in self._store

    def __iter__(self) -> Iterator[Hashable]:
        return iter(list(self._store))

    def __reversed__(self) -> Iterator[Hashable]:
        return reversed(list(self._store))

    def __repr__(self) -> str:
        return f"PendingIds({list(self)!r})"

    @classmethod
    def _from_iterable(cls, ids: Iterable[Any]) -> set[Any]:
        """Set operations return plain sets."""
        return set(ids)
