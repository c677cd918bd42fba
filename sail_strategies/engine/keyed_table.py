"""A bounded table whose rows are addressed by key."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np

from ..storage.persistent import Persistent

ZERO_FILLED_COLUMNS = ("probabilities",)
"""A class that was unknown when a row was stored had probability 0. Other absent values are NaN or None."""


class KeyedTable(Persistent, tag="keyed_table"):
    """Stores one row of several named 2-D arrays for each key, in insertion order.

    Each key has one slot, which indexes every array. An array grows wider when a later row needs it.

    Parameters
    ----------
    max_size : int
        The maximum number of keys. Inserting more evicts the oldest.
    """

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self._slots: OrderedDict[Hashable, int] = OrderedDict()
        self._free_slots: list[int] = []
        self._slot_count = 0
        self._arrays: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, key: object) -> bool:
        return key in self._slots

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._slots)

    def __reversed__(self) -> Iterator[Hashable]:
        return reversed(self._slots)

    def insert_rows(self, keys: list[Hashable], arrays: Mapping[str, np.ndarray | None]) -> list[Hashable]:
        """Store a row of each of `arrays` under each of the new `keys`, and return the evicted keys."""
        evicted_keys = []
        for _ in range(len(self._slots) + len(keys) - self.max_size):
            key, slot = self._slots.popitem(last=False)
            evicted_keys.append(key)
            self._free_slots.append(slot)
        self._reserve_slots(len(keys))
        slots = self._free_slots[-len(keys) :]
        slot_indices = np.array(slots)
        for name, values in arrays.items():
            if values is not None:
                self._write_array(name, slot_indices, values)
        for name in list(self._arrays):
            if arrays.get(name) is None:
                self._write_array(name, slot_indices, np.empty((len(keys), 0)))
        del self._free_slots[-len(keys) :]
        self._slots.update(zip(keys, slots, strict=True))
        return evicted_keys

    def read_rows(self, keys: list[Hashable]) -> dict[str, np.ndarray]:
        """Return a copy of the rows of `keys`, by array name."""
        slots = self._get_slots(keys)
        return {name: array[slots] for name, array in self._arrays.items()}

    def read_value(self, key: Hashable, name: str) -> float:
        """Return the first column of the array `name` for one key."""
        return self._arrays[name][self._slots[key], 0]

    def update_rows(self, keys: list[Hashable], name: str, values: np.ndarray) -> None:
        """Overwrite the rows of the existing `keys` in the array `name`."""
        self._write_array(name, self._get_slots(keys), values)

    def remove_rows(self, keys: Iterable[Hashable]) -> None:
        self._free_slots += [self._slots.pop(key) for key in keys]

    def _get_slots(self, keys: list[Hashable]) -> np.ndarray:
        return np.array([self._slots[key] for key in keys], np.intp)

    def _reserve_slots(self, count: int) -> None:
        """Ensure `count` free slots, doubling the capacity. Each array grows when it is next written."""
        if len(self._free_slots) < count:
            slot_count = min(self.max_size, max(2 * self._slot_count, len(self._slots) + count))
            self._free_slots += range(self._slot_count, slot_count)
            self._slot_count = slot_count

    def _write_array(self, name: str, slots: np.ndarray, values: np.ndarray) -> None:
        array = self._arrays.get(name)
        if array is None:
            array = values[:0]
        shape = (self._slot_count, max(array.shape[1], values.shape[1]))
        dtype = np.result_type(array, values) if values.size else array.dtype
        if array.shape != shape or array.dtype != dtype:
            grown = np.full(shape, _get_fill_value(name, array), dtype)
            grown[: len(array), : array.shape[1]] = array
            array = grown
            self._arrays[name] = array
        if values.shape[1] < shape[1]:
            array[slots] = _get_fill_value(name, array)
        array[slots, : values.shape[1]] = values


def _get_fill_value(name: str, array: np.ndarray) -> float | None:
    if array.dtype == object:
        return None
    return 0.0 if name in ZERO_FILLED_COLUMNS else np.nan
