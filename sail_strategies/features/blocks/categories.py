"""Categories as hash codes, and as the mean target of each."""

from collections.abc import Hashable

import numpy as np

from ...data.batch import Batch
from ..hashing import hash_columns
from ..means import KeyedMeans, MovingMeans
from ..names import CATEGORY_CODE, format_memory
from ..targets import TargetNames, count_target_columns
from .base import EVERY_VIEW, RECENT, TREES, FeatureBlock, FeatureSpec

VIEWS_BY_RATE = {0.001: EVERY_VIEW, 0.01: RECENT, 0.08: RECENT}
RATES = tuple(VIEWS_BY_RATE)
OVERALL_RATE = 0.01
PRIOR_ROWS = 3.0
"""A category's mean is shrunk as if it had this many more rows at the overall mean."""
CODE_COUNT = 2**16
"""Codes stay below this, so that single precision holds them exactly."""


class CategoryMeans(FeatureBlock, tag="categories"):
    """For each of `columns`, a code and the category's mean deviation from the overall mean target."""

    def __init__(self, columns: tuple[Hashable, ...]) -> None:
        self.columns = columns
        self.means = KeyedMeans()
        self.overall_means = MovingMeans((OVERALL_RATE,), 1)

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        specs = [FeatureSpec(f"{name}: {CATEGORY_CODE}", (name,), TREES) for name in self.columns]
        return specs + [
            FeatureSpec(f"{name}: {mean} above overall, {format_memory(rate)}", (name,), views)
            for name in self.columns
            for mean in target_names.means
            for rate, views in VIEWS_BY_RATE.items()
        ]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        keys = hash_columns(rows, self.columns)
        prior_means = np.zeros(count_target_columns(rows.schema) * len(RATES))
        means = self.means.compute_shrunk_means(keys.ravel(), prior_means, PRIOR_ROWS)
        return [keys % CODE_COUNT, means.reshape(len(keys), -1)]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        deviations = targets - self.overall_means.add(targets)
        values = deviations.repeat(len(self.columns), axis=0).repeat(len(RATES), axis=1)
        self.means.add(hash_columns(rows, self.columns).ravel(), values, RATES * targets.shape[1])

    def correct_targets(self, rows: Batch, targets: np.ndarray, previous_targets: np.ndarray) -> None:
        """Only the slowest mean is corrected, since the faster ones soon forget the old label."""
        changes = np.zeros((len(rows), targets.shape[1] * len(RATES)))
        changes[:, :: len(RATES)] = targets - previous_targets
        self.means.adjust_sums(
            hash_columns(rows, self.columns).ravel(), changes.repeat(len(self.columns), axis=0)
        )
