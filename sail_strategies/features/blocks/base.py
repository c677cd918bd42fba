"""The interface of a feature block."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import ClassVar, NamedTuple

import numpy as np

from ...data.batch import Batch
from ...storage.persistent import Persistent
from ..targets import TargetNames

# An ensemble member sees the features of one view. These are the sets of views that a feature can be in.
# Only the view "recent" has features that become stale when no labels arrive.
Views = tuple[str, ...]
EVERY_VIEW: Views = ("inputs", "smooth", "lasting", "recent")
TREES: Views = ("inputs", "lasting", "recent")
SMOOTH: Views = ("smooth",)
SEASONAL: Views = ("smooth", "lasting", "recent")
LASTING: Views = ("lasting", "recent")
RECENT: Views = ("recent",)
HIDDEN: Views = ()


class FeatureSpec(NamedTuple):
    """A feature's readable name, the input columns that it is derived from, and the views that include it."""

    name: str
    sources: tuple[Hashable, ...]
    views: tuple[str, ...]


class FeatureBlock(Persistent, ABC, tag="feature_block"):
    """Computes a group of features from its own state, independently of the other blocks.

    To add a block, subclass this and list a factory for it in `registry.BLOCK_FACTORIES`.

    Attributes
    ----------
    handles_outliers : bool
        If true, the block receives every regression label unchanged. Otherwise mistyped labels are left
        out, and extreme ones are clipped.
    uses_labels : bool
        If false, the block is an input block: it receives only `update_inputs`, and keeps its state and its
        past features when the history is replayed for another label delay.
    """

    handles_outliers: ClassVar[bool] = False
    uses_labels: ClassVar[bool] = True

    @abstractmethod
    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        """Describe the columns of `compute_features`, in order."""

    @abstractmethod
    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        """Return the features of `rows` as 2-D arrays, to be placed side by side. No state may change.

        An array with one row applies to all rows.
        """

    def compute_call_features(self, rows: Batch, call_indices: np.ndarray) -> list[np.ndarray]:
        """Like `compute_features`, for the joined rows of several calls, which must not affect each other.

        `call_indices` is each row's index within its own call. Only a block in which a row affects later
        rows of its call needs to override this.
        """
        return self.compute_features(rows)

    def update_inputs(self, rows: Batch) -> None:
        """Record the arrival of `rows`, whose labels are not known yet."""

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        """Learn the labels of `rows`, which `targets` holds as encoded by `encode_targets`."""

    def correct_targets(self, rows: Batch, targets: np.ndarray, previous_targets: np.ndarray) -> None:
        """Replace `previous_targets`, with which `rows` were learned, by `targets`."""

    def record_early_targets(self, rows: Batch, targets: np.ndarray) -> None:
        """Note labels that `update_targets` will receive later. It may be called again for the same rows."""
