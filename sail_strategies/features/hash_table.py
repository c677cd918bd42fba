"""A bounded hash table from 64-bit keys to the rows of a NumPy array, with vectorised lookups."""

from functools import cached_property
from typing import Any

import numpy as np

from ..compiled import jit_compile
from ..storage.persistent import Persistent

MAX_KEY_COUNT = 200_000
HASH_MULTIPLIER = 0x5851F42D4C957F2D
"""Spreads keys that are close together, such as those of one entity's seasons, over the hash index."""

KEY = 0
LAST_UPDATE = 1


class HashTable(Persistent, tag="hash_table"):
    """Maps each key to a slot, which is an index into `values`.

    Slot 0 stands for every unknown key, and callers never write to it. When the table exceeds
    `max_key_count` keys, the least recently inserted quarter is evicted, and the other slots change.

    Parameters
    ----------
    row_shape : tuple of int
        The shape of `values[slot]`.
    max_key_count : int
        The table can exceed this by the new keys of one call.
    dtype : dtype
        The dtype of `values`.
    fill_value : float
        The initial content of `values[slot]`.
    """

    unsaved = ("_index",)

    def __init__(
        self,
        row_shape: tuple[int, ...],
        max_key_count: int = MAX_KEY_COUNT,
        dtype: Any = float,
        fill_value: float = 0.0,
    ) -> None:
        self.max_key_count = max_key_count
        self.fill_value = fill_value
        self.slot_count = 1
        self.update_count = 0
        self.keys = np.zeros((1, 2), np.int64)
        """For each slot, its `KEY` and the `update_count` of its `LAST_UPDATE`."""
        self.values = np.full((1, *row_shape), fill_value, dtype)

    def find_slots(self, keys: np.ndarray) -> np.ndarray:
        """Return the slot of each of `keys`, in the same shape, with 0 for an unknown key."""
        slots = np.zeros(keys.shape, np.intp)
        _probe_index(keys.ravel(), self._index, self.keys, slots.ravel())
        return slots

    def get_values(self, keys: np.ndarray) -> np.ndarray:
        """Return a copy of the row of `values` for each of `keys`."""
        return self.values.take(self.find_slots(keys), axis=0)

    def insert_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the slots of the 1-D `keys`, adding those that are new. This can reallocate `values`."""
        if self.slot_count > self.max_key_count:
            self._evict_keys()
        self.update_count += 1
        slots = np.zeros(len(keys), np.intp)
        if _refresh_keys(keys.ravel(), self._index, self.keys, self.update_count, slots):
            is_new = slots == 0
            new_keys, new_key_indices = np.unique(keys[is_new], return_inverse=True)
            slots[is_new] = self._append_keys(new_keys) + new_key_indices
        return slots

    def widen_values(self, column_count: int) -> None:
        """Pad the last axis of `values` with zeros, to at least `column_count`."""
        missing_count = column_count - self.values.shape[-1]
        if missing_count > 0:
            self.values = np.pad(self.values, [(0, 0)] * (self.values.ndim - 1) + [(0, missing_count)])

    @cached_property
    def _index(self) -> np.ndarray:
        """An open-addressing index of slots, at most half full. A dict is ten times slower for a batch."""
        index = np.zeros(2 << len(self.keys).bit_length(), np.int32)
        _probe_index(
            self.keys[1 : self.slot_count, KEY].copy(), index, self.keys, np.arange(1, self.slot_count)
        )
        return index

    def _append_keys(self, new_keys: np.ndarray) -> int:
        """Give `new_keys` consecutive slots, and return the first."""
        start = self.slot_count
        end = start + len(new_keys)
        if end > len(self.keys):
            self._reallocate_slots(np.arange(start), capacity=end * 5 // 4)
        self.keys[start:end, KEY] = new_keys
        self.keys[start:end, LAST_UPDATE] = self.update_count
        _probe_index(new_keys, self._index, self.keys, np.arange(start, end))
        self.slot_count = end
        return start

    def _evict_keys(self) -> None:
        slots_by_age = np.argsort(self.keys[: self.slot_count, LAST_UPDATE], kind="stable")
        kept_slots = np.sort(slots_by_age[-self.max_key_count * 3 // 4 :])
        self._reallocate_slots(np.r_[0, kept_slots], capacity=self.max_key_count)

    def _reallocate_slots(self, kept_slots: np.ndarray, capacity: int) -> None:
        padding = (0, capacity - len(kept_slots))
        self.keys = np.pad(self.keys[kept_slots], (padding, (0, 0)))
        value_padding = [padding] + [(0, 0)] * (self.values.ndim - 1)
        self.values = np.pad(self.values[kept_slots], value_padding, constant_values=self.fill_value)
        self.slot_count = len(kept_slots)
        vars(self).pop("_index", None)


@jit_compile
def _refresh_keys(
    keys: np.ndarray, index: np.ndarray, table_keys: np.ndarray, update_count: int, slots: np.ndarray
) -> bool:
    """Find the `slots` of `keys`, and record their update. Return whether any key is unknown."""
    _probe_index(keys, index, table_keys, slots)
    has_unknown_keys = False
    for slot in slots:
        if slot:
            table_keys[slot, LAST_UPDATE] = update_count
        else:
            has_unknown_keys = True
    return has_unknown_keys


@jit_compile
def _probe_index(keys: np.ndarray, index: np.ndarray, table_keys: np.ndarray, slots: np.ndarray) -> None:
    """Look up each key by linear probing, and write its slot to `slots`.

    A key whose entry in `slots` is already non-zero is inserted into `index` with that slot.
    """
    mask = len(index) - 1
    for row in range(len(keys)):
        bucket = (keys[row] * HASH_MULTIPLIER >> 32) & mask
        while index[bucket] and table_keys[index[bucket], KEY] != keys[row]:
            bucket = (bucket + 1) & mask
        if slots[row]:
            index[bucket] = slots[row]
        slots[row] = index[bucket]
