"""Nearest neighbours, with a distance that grows with the age of a row."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch
from ...tasks import get_task
from ..learner import LearnerTags, Params
from .arithmetic import compute_correlations
from .base import RefitSchedule, get_loss_quantile
from .feature_model import FeatureModel
from .input_encoder import MAX_SEPARABLE_CATEGORIES, InputEncoder
from .ring_buffer import RingBuffer

MAX_COORDINATE = 300
"""The limit on a coordinate. On this scale, squared distances below 1 are treated as equal."""
MIN_CATEGORY_ROWS = 20
"""With fewer rows for each category on average, their means are too noisy to judge a column's relevance."""
# The columns of the table of nearest neighbours.
DISTANCE, LABEL, VOTE = range(3)


@dataclass(frozen=True)
class NeighboursConfig:
    """The tuning constants of `Neighbours`."""

    max_columns: int = 40
    """Only the most relevant columns are used."""
    min_relevance: float = 0.02
    """Added to each correlation with the target, which misses non-linear dependence."""
    coordinate_range: float = 3.0
    """For the most relevant column, the arcsinh of the standardised value at `MAX_COORDINATE`."""
    max_immediate_age_scale: int = 100
    """Up to this "age_scale", the latest rows matter enough to be learned without delay."""


class Neighbours(FeatureModel, tag="neighbours"):
    """A weighted vote or quantile of the nearest rows.

    "neighbours" is their number. The squared distance of a row that is "age_scale" rows old is doubled.
    """

    defaults: ClassVar[Params] = {"view": "smooth", "window": 1000, "neighbours": 4, "age_scale": 100}
    config: ClassVar[NeighboursConfig] = NeighboursConfig()
    refit_schedule = RefitSchedule(interval=1000)
    max_update_count = 1

    def get_tags(self) -> LearnerTags:
        if self.params["age_scale"] > self.config.max_immediate_age_scale:
            return super().get_tags()
        return replace(super().get_tags(), learns_immediately=True, supports_long_horizon=False)

    def _create_input_encoder(self, rows: Batch) -> InputEncoder:
        """For a numeric target, add the category codes.

        A new category at another level shifts the target means of all the others, which are measured from the
        overall mean. By those means alone, a row would then be nearest to older rows of a different category.
        """
        includes_codes = not get_task(rows.schema).supports_probabilities
        return InputEncoder(rows, self.params["view"], includes_date=True, includes_codes=includes_codes)

    def _fit_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        config = self.config
        targets = self.target_encoder.to_outputs(y, self.target_encoder.output_count)
        columns = np.arcsinh(X)
        if not self.target_encoder.class_count:
            _replace_categories_by_means(columns, y)
        relevance = compute_correlations(columns, targets) + config.min_relevance
        self.columns = np.argsort(-relevance, kind="stable")[: config.max_columns]
        relative_scales = np.sqrt(relevance[self.columns] / relevance.max())
        self.column_scales = relative_scales * MAX_COORDINATE / config.coordinate_range
        points = np.asfortranarray(self._compute_points(X))
        self.buffer = RingBuffer(self.params["window"], points, y.astype(float), weights)

    def _update_matrix(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self.buffer.append_rows(self._compute_points(X), y, weights)

    def _predict_matrix(self, X: np.ndarray) -> np.ndarray:
        return aggregate_neighbours(
            self._compute_points(X),
            self.buffer,
            self.params["neighbours"],
            self.params["age_scale"],
            self.target_encoder.class_count,
            get_loss_quantile(self.loss),
        )

    def _compute_points(self, X: np.ndarray) -> np.ndarray:
        points = np.empty((len(X), len(self.columns)), np.float32)
        _fill_points(X, self.columns, self.column_scales, points)
        return points


def _replace_categories_by_means(X: np.ndarray, y: np.ndarray) -> None:
    """In each column of `X` with few distinct values, replace each value by the mean of `y` in its rows.

    The column's correlation with `y` then does not depend on the order of those values.
    """
    max_categories = min(MAX_SEPARABLE_CATEGORIES, len(X) // MIN_CATEGORY_ROWS)
    value_counts = 1 + np.count_nonzero(np.diff(np.sort(X, axis=0), axis=0), axis=0)
    for column in np.flatnonzero((value_counts > 2) & (value_counts <= max_categories)):
        categories = np.unique(X[:, column], return_inverse=True)[1]
        X[:, column] = (np.bincount(categories, y) / np.bincount(categories))[categories]


def aggregate_neighbours(
    queries: np.ndarray,
    buffer: RingBuffer,
    neighbour_count: int,
    age_scale: float,
    class_count: int,
    quantile: float,
) -> np.ndarray:
    """Return the class shares of each query's neighbours, or their `quantile` if `class_count` is 0.

    `buffer` holds points, labels and weights. The result has shape (queries, outputs, 1).
    """
    points, y, weights = buffer.arrays
    outputs = np.zeros((len(queries), max(class_count, 1), 1))
    has_classes = class_count > 0
    row_count = buffer.row_count
    points = np.ascontiguousarray(points.T)
    _fill_outputs(
        queries, points, y, weights, row_count, neighbour_count, age_scale, has_classes, quantile, outputs
    )
    return outputs


@jit_compile
def _fill_points(X: np.ndarray, columns: np.ndarray, scales: np.ndarray, points: np.ndarray) -> None:
    for row in range(len(X)):
        for index in range(len(columns)):
            coordinate = np.arcsinh(X[row, columns[index]]) * scales[index]
            points[row, index] = min(max(coordinate, -MAX_COORDINATE), MAX_COORDINATE)


@jit_compile
def _fill_outputs(
    queries: np.ndarray,
    points: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    row_count: int,
    neighbour_count: int,
    age_scale: float,
    has_classes: bool,
    quantile: float,
    outputs: np.ndarray,
) -> None:
    """`points`, of shape (coordinates, capacity), `y` and `weights` are a ring buffer of `row_count` rows."""
    stored_count = min(row_count, len(y))
    distances = np.empty(stored_count, points.dtype)
    nearest = np.zeros((min(neighbour_count, stored_count), 3))
    for query in range(len(queries)):
        distances[:] = 0
        for coordinate in range(queries.shape[1]):
            position = queries[query, coordinate]
            for point in range(stored_count):
                difference = position - points[coordinate, point]
                distances[point] += difference * difference
        _find_nearest(distances, y, weights, row_count, 1 / age_scale, nearest)
        total_votes = 0.0
        for rank in range(len(nearest)):
            total_votes += nearest[rank, VOTE]
        if has_classes:
            for rank in range(len(nearest)):
                outputs[query, int(nearest[rank, LABEL]), 0] += nearest[rank, VOTE] / total_votes
        else:
            outputs[query, 0, 0] = _find_quantile(nearest, quantile * total_votes)


@jit_compile
def _find_nearest(
    distances: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    row_count: int,
    age_penalty: float,
    nearest: np.ndarray,
) -> None:
    """Fill `nearest`, in order of distance. `distances` are squared, by index in the ring buffer."""
    last_rank = len(nearest) - 1
    index = row_count % len(y)
    max_distance = np.inf
    nearest[:, DISTANCE] = max_distance
    for age in range(len(distances)):
        index = (index or len(y)) - 1
        distance = (distances[index] + 1.0) * (1 + age * age_penalty)
        if distance < max_distance:
            rank = last_rank
            while rank and nearest[rank - 1, DISTANCE] > distance:
                for column in range(3):
                    nearest[rank, column] = nearest[rank - 1, column]
                rank -= 1
            nearest[rank, DISTANCE] = distance
            nearest[rank, LABEL] = y[index]
            nearest[rank, VOTE] = weights[index] / distance
            max_distance = nearest[last_rank, DISTANCE]


@jit_compile
def _find_quantile(nearest: np.ndarray, required_votes: float) -> float:
    """Return the lowest label in `nearest` that has `required_votes` at or below it, or 0 if none has."""
    lowest_label = np.inf
    for rank in range(len(nearest)):
        label = nearest[rank, LABEL]
        cumulative_votes = 0.0
        for other in range(len(nearest)):
            if nearest[other, LABEL] <= label:
                cumulative_votes += nearest[other, VOTE]
        if cumulative_votes >= required_votes and label < lowest_label:
            lowest_label = label
    return lowest_label if lowest_label < np.inf else 0.0
