"""The model of `task="clustering"`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..data.batch import Batch, Prediction
from ..data.window import Window
from ..models.adaptation import AdaptationPolicy, HistoryLimits, SearchSpace
from ..models.learner import Learner, Params
from ..models.model import Model, ModelEvent
from ..storage.pickles import deep_copy
from ..threads import limit_threads
from .base import UnsupervisedLearner, UnsupervisedModel, UnsupervisedPolicy
from .clusterer import DEFAULT_GRID, DEFAULT_START, MixtureClusterer
from .mixture import Mixture, PointEncoder

NOISE = -1
"""The label of a row that a density-based clusterer leaves in no cluster."""
OUTLIER_QUANTILE = 0.98
OUTLIER_MARGIN = 1.5
"""A row is an outlier beyond this many times the `OUTLIER_QUANTILE` of the training rows' distances."""
MAX_GAIN_DEFICIT = 10.0
"""In nats. A row's likelihood gain is at least minus this, so that no outlier decides a search."""
MIN_FIT_ROWS = 10
MAX_FIT_ROWS = 20_000
MAX_WINDOW_CELLS = 2_000_000
ROWS_PER_CLUSTER = 100
"""With many clusters, the window grows to this many rows for each, so that it still holds the rare ones."""
MAX_WINDOW_GROWTH = 5
"""The window is at most this many times `search_data_size`."""
FITS_PER_WINDOW = 10
"""The built-in clusterer moves its clusters this many times in `window_rows` rows."""
FULL_FITS_PER_WINDOW = 2
"""The user's pipeline is fitted from scratch this many times in as many rows."""
FIRST_SEARCH_ROWS = 60
SEARCH_GROWTH = 4
MAX_WINDOWS_BETWEEN_SEARCHES = 10
MIN_SEARCH_GAP_DIVISOR = 4
"""Outliers start a search at most four times in `window_rows` rows."""
MIN_OUTLIERS_TO_SEARCH = 20
OUTLIER_SHARE_TO_SEARCH = 0.03
SEARCH_EVALUATIONS = 18
MIN_SEARCH_ROWS_PER_CLUSTER = 10
"""Larger counts are not searched. They all fit alike, and would use up the evaluations on a short stream."""
FIRST_SEARCH_COUNTS = range(2, 8)
"""The first search evaluates each. The score falls steeply below the right count and hardly above it, so an
optimiser that samples both sides can miss it."""
MIN_OVERLAP = 0.5
"""A cluster inherits an id if that id had this share of its rows, or it has this share of that id's rows."""


class ScoredClusterer(UnsupervisedLearner, tag="scored_clusterer"):
    """Scores how well each row fits the cluster that any clusterer assigns it to.

    `Prediction.scores` has three columns: the distance to that cluster, which is above 1 for an outlier; the
    log-likelihood gain over a single cluster; and the silhouette, from the distances to the centers.
    """

    task = "clustering"

    def create_model(self, params: Params, seed: int) -> "ClusterModel":
        return ClusterModel(self, params, seed)

    def fit(self, rows: Batch) -> None:
        self.estimator.fit(rows)
        self._encoder = PointEncoder(rows, [rows.schema.time_column])
        self._describe_clusters(rows)

    def refit_final_step(self, rows: Batch) -> Self:
        learner = type(self)(self.estimator.refit_final_step(rows), self.settings)
        learner._encoder = self._encoder
        learner._describe_clusters(rows)
        return learner

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        labels = self.estimator.predict(rows).values.astype(int)
        points = self._encoder.transform(rows)
        components = np.searchsorted(self._mixture.labels, labels).clip(max=len(self._mixture.labels) - 1)
        own = (np.arange(len(rows)), components)
        likelihoods, distances = self._mixture.evaluate_points(points)
        gains = likelihoods[own] - self._single_cluster.evaluate_points(points)[0][:, 0]
        silhouettes = _compute_silhouettes(cdist(points.numbers, self._mixture.means), components)
        scores = [distances[own] / self._outlier_distance, gains.clip(-MAX_GAIN_DEFICIT), silhouettes]
        return Prediction(labels, scores=np.column_stack(scores))

    def _describe_clusters(self, rows: Batch) -> None:
        labels = self.estimator.predict(rows).values.astype(int)
        points = self._encoder.transform(rows)
        self._mixture = Mixture(points, labels, self._encoder.min_covariance)
        self._single_cluster = Mixture(points, np.zeros(len(rows), int), self._encoder.min_covariance)
        components = np.searchsorted(self._mixture.labels, labels)
        distances = self._mixture.evaluate_points(points)[1][np.arange(len(rows)), components]
        self._outlier_distance = OUTLIER_MARGIN * max(float(np.quantile(distances, OUTLIER_QUANTILE)), 1.0)


class ClusterModel(UnsupervisedModel, tag="cluster_model"):
    """Refits a `ScoredClusterer` on the latest rows, and gives its clusters ids that last across fits.

    Attributes
    ----------
    clusterer : Learner or None
        None until there are `MIN_FIT_ROWS` rows. Until then every row is in cluster 0.
    ids : dict
        The id for each label of `clusterer`. An id is never used again for another cluster.
    """

    def __init__(self, template: ScoredClusterer, params: Params, seed: int) -> None:
        super().__init__(template, params, seed)
        self.clusterer: Learner | None = None
        self.ids: dict[int, int] = {}
        self._next_id = 0
        self._row_count = 0
        self._search_row = 0
        """The row count at the last search. Before the first, the clusters and their ids are provisional."""
        self._has_winner = False
        self._outlier_count = 0
        self._search_rows: Batch | None = None

    @property
    def window_rows(self) -> int:
        """The number of latest rows that are clustered."""
        min_rows = self.template.settings.window_rows
        return min(max(ROWS_PER_CLUSTER * len(self.ids), min_rows), MAX_WINDOW_GROWTH * min_rows)

    @property
    def _is_built_in(self) -> bool:
        return isinstance(self.template.estimator, MixtureClusterer)

    def is_search_due(self) -> bool:
        """Search as the stream grows, at intervals, and when the outliers may be a new cluster."""
        new_row_count = self._row_count - self._search_row
        if self._outlier_count >= max(MIN_OUTLIERS_TO_SEARCH, OUTLIER_SHARE_TO_SEARCH * self.window_rows):
            return new_row_count >= self.window_rows // MIN_SEARCH_GAP_DIVISOR
        has_grown = self._row_count >= max(SEARCH_GROWTH * self._search_row, FIRST_SEARCH_ROWS)
        return has_grown or new_row_count >= MAX_WINDOWS_BETWEEN_SEARCHES * self.window_rows

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        if self.clusterer is None:
            return Prediction(np.zeros(len(rows), int))
        with limit_threads():
            prediction = self.clusterer.predict(rows)
        ids = [self.ids.get(label, NOISE) for label in prediction.values.tolist()]
        return replace(prediction, values=np.array(ids, int))

    def standardize_errors(self, rows: Batch, prediction: Prediction) -> tuple[Batch, Prediction]:
        distances = (
            np.zeros(len(rows)) if prediction.scores is None else np.fmin(prediction.scores[:, 0], 1.0)
        )
        return replace(rows, y=distances), Prediction(np.zeros(len(rows)))

    def track_rows(self, rows: Batch, prediction: Prediction | None) -> None:
        self._row_count += len(rows)

    def count_rows_to_refit(self, window: Window) -> int:
        return _count_fit_rows(window, self.window_rows) if super().count_rows_to_refit(window) else 0

    def prepare_search_rows(self, rows: Batch) -> Batch:
        """Shuffle the rows, so that each fold has every cluster, including one that has just appeared."""
        self._search_row = self._row_count
        self._outlier_count = 0
        self._search_rows = rows
        return rows[np.random.default_rng(self.seed).permutation(len(rows))]

    def adopt_search_winner(self, winner: Learner, params: Params, end: int) -> Model:
        assert self._search_rows is not None
        if not self._has_winner:
            self.clusterer = None
            self._next_id = 0
        self._has_winner = True
        self.params = params
        self._replace_clusterer(winner, self._search_rows)
        self._search_rows = None
        return self

    def fit_challenger(self, rows: Batch, params: Params | None, end: int) -> Model:
        challenger = deep_copy(self)
        challenger.params = self.params | (params or {})
        challenger._replace_clusterer(challenger._fit_from_scratch(rows), rows)
        return challenger

    def discard_fits(self) -> None:
        self.clusterer = None
        self._request_fit()

    def get_adaptation_policy(self) -> AdaptationPolicy:
        return ClusterPolicy(self)

    @property
    def _max_rows_between_fits(self) -> int:
        return self.window_rows // (FITS_PER_WINDOW if self._is_built_in else FULL_FITS_PER_WINDOW)

    def _fit_rows(self, rows: Batch) -> None:
        if len(rows) < MIN_FIT_ROWS:
            return
        if self.clusterer is None or not self._has_winner:
            self._replace_clusterer(self._fit_from_scratch(rows), rows)
            return
        is_outlier = _find_outliers(self.predict(rows))
        self._outlier_count = int(np.count_nonzero(is_outlier))
        # Outliers would stretch the nearest cluster. If they are a new one, a search has to add it.
        can_move_clusters = self._is_built_in and len(rows) - self._outlier_count >= self._outlier_count
        with limit_threads():
            if can_move_clusters:
                clusterer = self.clusterer.refit_final_step(rows[~is_outlier])
            else:
                clusterer = self._fit_from_scratch(rows)
        self._replace_clusterer(clusterer, rows)

    def _fit_from_scratch(self, rows: Batch) -> Learner:
        clusterer = self.template.with_params(self.params, self.seed)
        with limit_threads():
            clusterer.fit(rows)
        return clusterer

    def _replace_clusterer(self, clusterer: Learner, rows: Batch) -> None:
        """Serve `clusterer`. Its clusters inherit the ids that their `rows` had, or else get new ones."""
        with limit_threads():
            labels = clusterer.predict(rows).values
        previous_ids = set(self.ids.values()) if self.clusterer else set()
        ids = _match_clusters(labels, self.predict(rows)) if self.clusterer else {}
        for label in dict.fromkeys(labels[labels != NOISE].tolist()):
            if label not in ids:
                ids[label] = self._next_id
                self._next_id += 1
                if self._has_winner:
                    details = {"cluster": ids[label], **_describe_rows(rows[labels == label], len(rows))}
                    self._events.append(ModelEvent("cluster_appeared", details))
        for cluster_id in sorted(previous_ids - set(ids.values())) if self._has_winner else ():
            self._events.append(ModelEvent("cluster_disappeared", {"cluster": cluster_id}))
        self.clusterer = clusterer
        self.ids = ids


class ClusterPolicy(UnsupervisedPolicy):
    """Searches on the rows that the model is fitted on."""

    model: ClusterModel

    def get_history_limits(self) -> HistoryLimits:
        max_rows = MAX_WINDOW_GROWTH * self.model.template.settings.window_rows
        return HistoryLimits(max_rows, MAX_WINDOW_CELLS, retains_rare_classes=False)

    def get_search_settings(self) -> Params:
        """Use one fold, with most of the rows: the small folds of three cannot support many clusters."""
        return {"n_iter": SEARCH_EVALUATIONS, "cv": 1}

    def select_search_space(self, window: Window) -> SearchSpace | None:
        """Return the default grid, without the cluster counts that the rows so far cannot support."""
        row_count = min(_count_fit_rows(window, self.model.window_rows), window.row_count)
        max_count = max(row_count // MIN_SEARCH_ROWS_PER_CLUSTER, 2)
        counts = [count for count in DEFAULT_GRID["cluster_count"] if count <= max_count]
        start = DEFAULT_START | self.model.params
        start["cluster_count"] = min(start["cluster_count"], counts[-1])
        other_starts = tuple(
            start | {"cluster_count": count}
            for count in FIRST_SEARCH_COUNTS
            if count < start["cluster_count"]
        )
        return SearchSpace(DEFAULT_GRID | {"cluster_count": counts}, start, other_starts)

    def select_search_rows(self, window: Window, min_rows: int, max_rows: int, seed: int) -> Batch:
        return window.last(min(_count_fit_rows(window, self.model.window_rows), max_rows))


def _count_fit_rows(window: Window, window_rows: int) -> int:
    """A long batch is used whole, since its rows may be sorted by cluster."""
    return max(window_rows, min(window.last_batch_size, MAX_FIT_ROWS))


def _find_outliers(prediction: Prediction) -> np.ndarray:
    assert prediction.scores is not None
    return prediction.scores[:, 0] > 1


def _match_clusters(labels: np.ndarray, previous: Prediction) -> dict[int, int]:
    """Return the previous id for each of the new `labels` that has one, by the largest total overlap.

    The previous outliers do not count, so that a new cluster never takes the id of the nearest old one.
    """
    is_counted = ~_find_outliers(previous) & (previous.values != NOISE) & (labels != NOISE)
    new_labels, new_indices = np.unique(labels[is_counted], return_inverse=True)
    old_ids, old_indices = np.unique(previous.values[is_counted], return_inverse=True)
    overlaps = np.zeros((len(new_labels), len(old_ids)))
    np.add.at(overlaps, (new_indices, old_indices), 1)
    ids = {}
    for new, old in zip(*linear_sum_assignment(overlaps, maximize=True), strict=True):
        smaller_size = min(np.count_nonzero(labels == new_labels[new]), overlaps[:, old].sum())
        if overlaps[new, old] >= MIN_OVERLAP * smaller_size:
            ids[int(new_labels[new])] = int(old_ids[old])
    return ids


def _describe_rows(rows: Batch, total_count: int) -> dict[str, Any]:
    """Return the share of one cluster's `rows` in `total_count`, and the median of each numeric column."""
    names = [rows.schema.names[column] for _, column in rows.schema.slots["number"]]
    center = {name: float(pd.Series(rows.column(name)).dropna().median()) for name in names}
    return {"share": len(rows) / total_count, "center": center}


def _compute_silhouettes(distances: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return each row's simplified silhouette from its `distances` to the centers. It is 0 for one center."""
    if distances.shape[1] == 1:
        return np.zeros(len(distances))
    is_own = components[:, None] == np.arange(distances.shape[1])
    own = distances[is_own]
    nearest_other = np.where(is_own, np.inf, distances).min(axis=1)
    largest = np.maximum(own, nearest_other)
    return np.divide(nearest_other - own, largest, out=np.zeros(len(own)), where=largest > 0)
