"""The discretisation of numeric inputs for the additive model of `blocks.effects`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.batch import Batch
from ..storage.persistent import Persistent
from .scaling import MAX_MAGNITUDE
from .targets import has_class_labels

BIN_COUNT = 20
MIN_SKEW_RATIO = 1.1
"""A positive target whose mean exceeds its median by this factor is modelled on a log scale."""


@dataclass
class Bins(Persistent, tag="bins"):
    """The bin edges of each input, and the transform of the target.

    Attributes
    ----------
    edges : dict
        By column name, the increasing inner edges.
    log_floor : float
        If positive, the model uses `log(max(target, log_floor))`. If 0, it uses the target itself.
    """

    edges: dict[Hashable, np.ndarray]
    log_floor: float


def fit_bins(rows: Batch, names: Sequence[Hashable]) -> Bins:
    """Return quantile bins for the columns `names` of the labelled `rows`."""
    levels = np.arange(1, BIN_COUNT) / BIN_COUNT
    edges = {
        name: np.unique(np.nanquantile(np.clip(rows.column(name), -MAX_MAGNITUDE, MAX_MAGNITUDE), levels))
        for name in names
    }
    y = rows.y
    is_skewed = (
        not has_class_labels(rows.schema)
        and y.min() > 0
        and (y / len(y)).sum() > MIN_SKEW_RATIO * np.median(y)
    )
    return Bins(edges, float(y.min()) / 2 if is_skewed else 0.0)
