"""Runs the blocks that need no labels, and lets several targets compute their features once."""

import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import joblib
import numpy as np

from ..data.batch import Batch
from .blocks.base import FeatureBlock

MAX_CACHED_CELLS = 16_000_000
"""The bound on the cached feature values, which take 128 MB. It holds the candidates of one selection."""
MAX_CACHED_RESULTS = 100
"""The bound on the cached results, after which a stream's small calls evict those of a long history."""


class InputRunner:
    """Calls the input blocks of one target."""

    def compute_features(
        self, blocks: Sequence[FeatureBlock], rows: Batch, call_indices: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """Return the features of `rows` from all `blocks`. The caller must not modify the arrays.

        `call_indices` is given if `rows` join several calls, as for `FeatureBlock.compute_call_features`.
        """
        parts = []
        for block in blocks:
            if call_indices is None:
                parts += block.compute_features(rows)
            else:
                parts += block.compute_call_features(rows, call_indices)
        return parts

    def update_inputs(self, blocks: Sequence[FeatureBlock], rows: Batch) -> None:
        """Record the arrival of `rows` in all `blocks`."""
        for block in blocks:
            block.update_inputs(rows)


class CachingInputRunner(InputRunner):
    """Calls the input blocks of several targets. Equal blocks compute the features of equal rows once.

    Two blocks are equal if they started equal and have since received equal rows, which a chain of hashes
    tracks. So a target that has missed a call, or has selected other features, gets its own values.
    """

    def __init__(self) -> None:
        self._state_hashes: WeakKeyDictionary[FeatureBlock, int] = WeakKeyDictionary()
        self._results: dict[tuple[int, int], list[np.ndarray]] = {}
        self._cell_count = 0
        self._lock = threading.Lock()

    def compute_features(
        self, blocks: Sequence[FeatureBlock], rows: Batch, call_indices: np.ndarray | None = None
    ) -> list[np.ndarray]:
        if not blocks:
            return []
        request_hash = hash((_hash_inputs(rows), None if call_indices is None else call_indices.tobytes()))
        parts = []
        for block in blocks:
            key = (self._find_state_hash(block), request_hash)
            result = self._results.get(key)
            if result is None:
                result = super().compute_features([block], rows, call_indices)
                self._store_result(key, result)
            parts += result
        return parts

    def update_inputs(self, blocks: Sequence[FeatureBlock], rows: Batch) -> None:
        if not blocks:
            return
        rows_hash = _hash_inputs(rows)
        for block in blocks:
            previous_hash = self._find_state_hash(block)
            del self._state_hashes[block]  # If the update is interrupted, the block is hashed again.
            block.update_inputs(rows)
            self._state_hashes[block] = hash((previous_hash, rows_hash))

    def _find_state_hash(self, block: FeatureBlock) -> int:
        """Return the hash of the state of `block`. That of a new or loaded block comes from its contents."""
        if block not in self._state_hashes:
            self._state_hashes[block] = hash(joblib.hash(block))
        return self._state_hashes[block]

    def _store_result(self, key: tuple[int, int], result: list[np.ndarray]) -> None:
        """Cache `result`, and evict the oldest results beyond the bounds."""
        with self._lock:
            if key not in self._results:
                self._results[key] = result
                self._cell_count += _count_cells(result)
            while len(self._results) > MAX_CACHED_RESULTS or self._cell_count > MAX_CACHED_CELLS:
                oldest_key = next(iter(self._results))
                self._cell_count -= _count_cells(self._results.pop(oldest_key))


def _hash_inputs(rows: Batch) -> int:
    """Return a hash of the columns and the values of `rows`, which is valid within this process."""
    schema = rows.schema
    return hash((schema.names, schema.kinds, rows.numbers.tobytes(), tuple(rows.texts.flat)))


def _count_cells(parts: list[np.ndarray]) -> int:
    return sum(part.size for part in parts)
