"""The mean target at each time of the day, the week and the year."""

from collections.abc import Hashable

import numpy as np

from ...data.batch import Batch, pad_columns
from ..means import KeyedMeans, MovingMeans
from ..seasons import compute_season_keys, list_season_names
from ..targets import TargetNames, count_target_columns
from .base import RECENT, SEASONAL, FeatureBlock, FeatureSpec

SEASON_RATE = 0.25
OVERALL_RATE = 0.002
OVERALL_WEIGHT = 1e-3
"""The weight of the overall mean in a seasonal mean. It matters only for a season without labels."""


class SeasonalMeans(FeatureBlock, tag="seasons"):
    """For each season, the mean target at the row's time, and the last label's residual from its own mean."""

    def __init__(self, time_column: Hashable, time_step: float) -> None:
        self.time_column = time_column
        self.time_step = time_step
        self.means = KeyedMeans()
        self.overall_means = MovingMeans((OVERALL_RATE,), 1)
        self.last_residuals = np.zeros((len(list_season_names(time_step)), 1))

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        seasons = list_season_names(self.time_step)
        sources = (self.time_column,)
        specs = [
            FeatureSpec(f"{mean} by {season}", sources, SEASONAL)
            for season in seasons
            for mean in target_names.means
        ]
        return specs + [
            FeatureSpec(f"last residual of {target} by {season}", sources, RECENT)
            for season in seasons
            for target in target_names.columns
        ]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        target_count = count_target_columns(rows.schema)
        means = self._compute_means(self._compute_keys(rows), target_count)
        return [means.reshape(len(rows), -1), pad_columns(self.last_residuals, target_count).reshape(1, -1)]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        keys = self._compute_keys(rows)
        if len(rows) > 1:
            self._add_targets(keys[:-1], targets[:-1])
        self.last_residuals = targets[-1] - self._compute_means(keys[-1], targets.shape[1])
        self._add_targets(keys[-1:], targets[-1:])

    def _add_targets(self, keys: np.ndarray, targets: np.ndarray) -> None:
        self.means.add(keys.ravel(), targets.repeat(keys.shape[1], axis=0), [SEASON_RATE] * targets.shape[1])
        self.overall_means.add(targets)

    def _compute_keys(self, rows: Batch) -> np.ndarray:
        return compute_season_keys(rows.local_time(self.time_column), self.time_step)

    def _compute_means(self, keys: np.ndarray, target_count: int) -> np.ndarray:
        """Return the mean of each target column for each of `keys`, in the shape `(keys.size, columns)`."""
        overall_means = pad_columns(self.overall_means.means, target_count)[0]
        return self.means.compute_shrunk_means(keys.ravel(), overall_means, OVERALL_WEIGHT)
