"""Clustering: each row's value is the id of its cluster."""

from hashlib import blake2b
from numbers import Real
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.values import is_missing
from .base import EncodedLabels, UnsupervisedTask

HASH_BYTES = 6
"""A float holds a hash of this size exactly."""


class Clustering(UnsupervisedTask):
    """The optional labels name the rows' true groups. They are scored, and never learned."""

    name = "clustering"
    default_metric = ("LikelihoodGain", "Silhouette", "AdjustedRand")

    def encode_labels(self, labels: list[Any], schema: Schema) -> EncodedLabels:
        return EncodedLabels(schema, np.array([_encode_group(label) for label in labels]), None)


def _encode_group(label: Any) -> float:
    """Return a whole number as it is, and a hash of any other label."""
    if label is None or is_missing(label):
        return np.nan
    if isinstance(label, Real) and float(label).is_integer():
        return float(label)
    digest = blake2b(str(label).encode(errors="replace"), digest_size=HASH_BYTES).digest()
    return float(int.from_bytes(digest))
