"""The default clusterer."""

import copy
import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from ..data.batch import Batch, Prediction
from ..models.learner import Learner
from .mixture import Mixture, PointEncoder, Points

DEFAULT_GRID: dict[str, list[int]] = {
    "cluster_count": [*range(1, 11), 12, 14, 16, 20, 25, 32, 40, 50],
    "standardize": [True, False],
}
DEFAULT_START = {"cluster_count": 8, "standardize": True}
"""The point that the first search evaluates first."""
START_COUNT = 3
"""The number of k-means runs from which the best is taken."""
MAX_CLUSTERS_TO_RESTART = 16
"""With more clusters, the runs differ little and cost much, so there is one."""
FIT_STEPS = 6
REFIT_STEPS = 2
MIN_CLUSTER_ROWS = 5
"""A smaller cluster is dissolved."""


class MixtureClusterer(Learner, tag="mixture_clusterer"):
    """Starts from k-means, and refines the clusters as a `Mixture` by classification EM.

    Parameters
    ----------
    cluster_count : int
        The number of clusters to start from.
    standardize : bool
        Whether k-means gets standardised columns. Otherwise it gets them in proportion to their own units.
    """

    def __init__(self, cluster_count: int = 8, standardize: bool = True) -> None:
        self.cluster_count = cluster_count
        self.standardize = standardize

    def fit(self, rows: Batch) -> None:
        self._encoder = PointEncoder(rows, [rows.schema.time_column])
        points = self._encoder.transform(rows)
        numbers = points.numbers
        if not self.standardize and numbers.size:
            numbers = numbers * self._encoder.scales / self._encoder.scales.max()
        table = np.hstack([numbers, points.indicators])
        cluster_count = min(self.cluster_count, len(rows) // MIN_CLUSTER_ROWS)
        labels = np.zeros(len(rows), int)
        if cluster_count > 1 and table.size:
            start_count = START_COUNT if cluster_count <= MAX_CLUSTERS_TO_RESTART else 1
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # For duplicate rows.
                labels = KMeans(cluster_count, n_init=start_count, random_state=self.seed).fit_predict(table)
        self._refine_clusters(points, labels, FIT_STEPS)

    def refit_final_step(self, rows: Batch) -> "MixtureClusterer":
        """Return a copy whose clusters have moved to `rows`. One that has too few of them is dissolved."""
        learner = copy.copy(self)
        points = self._encoder.transform(rows)
        learner._refine_clusters(points, self._mixture.assign_points(points), REFIT_STEPS)
        return learner

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        return Prediction(self._mixture.assign_points(self._encoder.transform(rows)))

    def _refine_clusters(self, points: Points, labels: np.ndarray, max_steps: int) -> None:
        for step in range(1, max_steps + 1):
            sizes = np.bincount(labels)
            is_kept = sizes[labels] >= min(MIN_CLUSTER_ROWS, sizes.max())
            self._mixture = Mixture(
                points.select_rows(is_kept), labels[is_kept], self._encoder.min_covariance
            )
            new_labels = labels if step == max_steps else self._mixture.assign_points(points)
            if (new_labels == labels).all():
                return
            labels = new_labels
