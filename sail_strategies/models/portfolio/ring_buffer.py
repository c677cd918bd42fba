"""A fixed-size buffer of the latest encoded rows."""

import numpy as np

from ...storage.persistent import Persistent


class RingBuffer(Persistent, tag="ring"):
    """Parallel arrays that store row `n` at index `n % capacity`. `arrays` are the initial rows."""

    def __init__(self, capacity: int, *arrays: np.ndarray) -> None:
        self.capacity = capacity
        self.row_count = 0
        """The rows that have been appended, including those since overwritten."""
        self.arrays = [np.zeros_like(array, shape=(capacity, *array.shape[1:])) for array in arrays]
        self.append_rows(*arrays)

    def __len__(self) -> int:
        return min(self.row_count, self.capacity)

    def append_rows(self, *arrays: np.ndarray) -> None:
        new_count = len(arrays[0])
        start = self.row_count % self.capacity
        self.row_count += new_count
        indices: slice | np.ndarray = slice(start, start + new_count)
        if start + new_count > self.capacity:
            arrays = tuple(array[-self.capacity :] for array in arrays)
            indices = np.arange(self.row_count - len(arrays[0]), self.row_count) % self.capacity
        for index, array in enumerate(arrays):
            self.arrays[index][indices] = array

    def get_rows_by_age(self, ages: np.ndarray) -> list[np.ndarray]:
        """Return the rows with `ages` from each array. The latest row has age 0."""
        indices = (self.row_count - 1 - ages) % self.capacity
        return [array.take(indices, axis=0) for array in self.arrays]
