"""Assigns each feature a permanent column of `Batch.features`."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ..data.schema import Feature
from ..storage.persistent import Persistent
from .blocks.base import FeatureSpec


class FeatureLayout(Persistent, tag="feature_layout"):
    """The column of every feature that a stream has had.

    A column is never reused, so rows that were predicted earlier stay valid when features are added or
    removed. The column of a removed feature is NaN.
    """

    def __init__(self) -> None:
        self.column_indices: dict[str, int] = {}
        """By the stable name of a feature, which refers to a class by its index."""
        self.features: tuple[Feature, ...] = ()
        """The current features, in the order in which they are computed."""
        self.column_order: np.ndarray | None = None
        """The column of each of `features`. None if they fill all columns in order."""

    @property
    def column_count(self) -> int:
        return len(self.column_indices)

    def set_features(self, specs: Sequence[FeatureSpec], stable_names: Iterable[str]) -> None:
        """Make `specs` the current features. One whose stable name is known keeps its column."""
        indices = [
            self.column_indices.setdefault(name, self.column_count) for name in _make_unique(stable_names)
        ]
        names = _make_unique(spec.name for spec in specs)
        self.features = tuple(
            Feature(name, index, spec.sources, spec.views)
            for name, index, spec in zip(names, indices, specs, strict=True)
        )
        self.column_order = None if indices == list(range(self.column_count)) else np.array(indices)

    def write_features(self, parts: Iterable[np.ndarray], table: np.ndarray) -> None:
        """Write the first features, which the 2-D `parts` hold side by side, to their columns of `table`.

        A part with one row applies to all rows.
        """
        row_count = len(table)
        features = np.concatenate(
            [part if len(part) == row_count else part.repeat(row_count, axis=0) for part in parts],
            axis=1,
            dtype=table.dtype,
        )
        count = features.shape[1]
        table[:, slice(count) if self.column_order is None else self.column_order[:count]] = features


def _make_unique(names: Iterable[str]) -> list[str]:
    """Number repeated `names`, which arise when two columns print alike, such as 1 and "1"."""
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return unique_names
