"""Hashes the values of entity and category columns to 64-bit keys that are stable across processes."""

from collections.abc import Hashable, Sequence
from functools import cache
from hashlib import blake2b
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from ..data.batch import Batch

MAX_CACHED_HASHES = 50_000
"""For the first column of a key. Later columns get less, which bounds the cache for a wide table."""

_keys_by_batch: WeakKeyDictionary[Batch, dict[tuple[Hashable, ...], np.ndarray]] = WeakKeyDictionary()
"""The keys of each live batch, by column names. Many blocks hash the same columns of one batch."""


def hash_columns(rows: Batch, names: Sequence[Hashable]) -> np.ndarray:
    """Return a key for each cell of the columns `names`, with shape (rows, columns).

    A key depends on the value and on the column's index in `names`. The id 7 and the id "7" have equal keys.
    The array is shared.
    """
    known_keys = _keys_by_batch.setdefault(rows, {})
    memo_key = tuple(names)
    if memo_key not in known_keys:
        columns = [
            map(_get_hash_cache(index).__getitem__, rows.column(name).tolist())
            for index, name in enumerate(names)
        ]
        keys = np.fromiter(chain.from_iterable(columns), np.int64, len(names) * len(rows))
        known_keys[memo_key] = np.ascontiguousarray(keys.reshape(len(names), len(rows)).T)
    return known_keys[memo_key]


def hash_entities(rows: Batch, key: Sequence[Hashable]) -> np.ndarray:
    """Return one key for each row, which identifies its values in the columns `key`."""
    return np.add.reduce(hash_columns(rows, key), axis=1) if key else np.zeros(len(rows), np.int64)


class _HashCache(dict[str | float | None, int]):
    """The hashes of recent values at one column index. A dict lookup is faster than `lru_cache`."""

    def __init__(self, column_index: int) -> None:
        self.column_index = column_index

    def __missing__(self, value: str | float | None) -> int:
        if len(self) >= MAX_CACHED_HASHES // (1 + self.column_index):
            self.clear()
        canonical_value = int(value) if isinstance(value, float) and value.is_integer() else value
        content = f"{self.column_index}:{canonical_value}".encode(errors="replace")
        key = int.from_bytes(blake2b(content, digest_size=8).digest(), signed=True)
        self[value] = key
        return key


_get_hash_cache = cache(_HashCache)
