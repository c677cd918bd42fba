"""Describes a partition of rows as a mixture: Gaussian in the numbers, and multinomial in the categories."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ..data.batch import Batch
from ..storage.persistent import Persistent
from .columns import count_categories, read_numbers, select_number_slots
from .scaling import EntityScaler

MAX_DIMENSIONS = 24
"""More numeric columns are reduced to this many principal components."""
MAX_CATEGORIES = 20
"""The rarer values of a column share one code."""
MIN_VARIANCE = 1e-4
"""Of a standardised column within a cluster."""


class Points(NamedTuple):
    """Rows as standardised `numbers` without missing values, and as one-hot `indicators` of categories."""

    numbers: np.ndarray
    indicators: np.ndarray

    @classmethod
    def from_numbers(cls, numbers: np.ndarray) -> "Points":
        return cls(numbers, np.empty((len(numbers), 0)))

    def select_rows(self, mask: np.ndarray) -> "Points":
        return Points(self.numbers[mask], self.indicators[mask])


class PointEncoder(Persistent, tag="point_encoder"):
    """Converts rows to `Points`. Times, counters, free text and `excluded_names` are left out.

    Attributes
    ----------
    min_covariance : ndarray
        Added to each covariance. It keeps a column with few distinct values from having an infinite density.
    scales : ndarray
        The scale of each dimension in the units of the input, or ones after a reduction.
    """

    def __init__(self, rows: Batch, excluded_names: list[Hashable]) -> None:
        self._number_slots = select_number_slots(rows, excluded_names)
        schema = rows.schema
        self._categories = {
            slot: {value: code for code, (value, _) in enumerate(counts.most_common(MAX_CATEGORIES))}
            for slot, counts in count_categories(rows).items()
            if schema.names[schema.text_columns[slot]] not in excluded_names
        }
        values = read_numbers(rows, self._number_slots)
        self._scaler = EntityScaler(values, None)
        numbers = self._scaler.transform(values, None)
        resolutions = np.array([_measure_resolution(column) for column in numbers.T])
        self.min_covariance = np.diag(np.square(resolutions) / (2 * np.pi) + MIN_VARIANCE)
        self.scales = self._scaler.scales[0]
        self._axes: np.ndarray | None = None
        if numbers.shape[1] > MAX_DIMENSIONS:
            self._axes = np.linalg.svd(numbers - numbers.mean(axis=0), full_matrices=False)[2][
                :MAX_DIMENSIONS
            ].T
            self.min_covariance = self._axes.T @ self.min_covariance @ self._axes
            self.scales = np.ones(self._axes.shape[1])

    def transform(self, rows: Batch) -> Points:
        numbers = self._scaler.transform(read_numbers(rows, self._number_slots), None)
        blocks = [np.empty((len(rows), 0))]
        for slot, codes in self._categories.items():
            row_codes = [codes.get(value, len(codes)) for value in rows.texts[:, slot].tolist()]
            blocks.append(np.eye(len(codes) + 1)[row_codes])
        return Points(numbers if self._axes is None else numbers @ self._axes, np.hstack(blocks))


class Mixture(Persistent, tag="mixture"):
    """One component for each distinct value of `labels`, estimated from its own `points`.

    Attributes
    ----------
    labels : ndarray
        The label of each component, sorted.
    sizes : ndarray
        The number of points in each.
    means : ndarray of shape (components, dimensions)
        Their centers.
    """

    def __init__(self, points: Points, labels: np.ndarray, min_covariance: np.ndarray) -> None:
        self.labels, components, self.sizes = np.unique(labels, return_inverse=True, return_counts=True)
        memberships = np.eye(len(self.labels))[components].T
        self.means = memberships @ points.numbers / self.sizes[:, None]
        deviations = points.numbers - self.means[components]
        groups = [deviations[components == component] for component in range(len(self.labels))]
        scatters = np.array([group.T @ group for group in groups])
        # The pooled covariance weighs as much in each component's own as one row for each parameter.
        dimension_count = deviations.shape[1]
        prior_rows = dimension_count * (dimension_count + 1) // 2
        prior = prior_rows * scatters.sum(axis=0) / len(labels)
        covariances = (scatters + prior) / (self.sizes + prior_rows)[:, None, None] + min_covariance
        factors = np.linalg.cholesky(covariances)
        self._whitenings = np.linalg.inv(factors).transpose(0, 2, 1)
        log_volumes = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        self._log_priors = np.log(self.sizes / len(labels)) - log_volumes
        overall_shares = (points.indicators.sum(axis=0) + 1) / (len(labels) + 1)
        shares = (memberships @ points.indicators + overall_shares) / (self.sizes[:, None] + 1)
        self._log_shares = np.log(shares).T

    @property
    def max_log_likelihood(self) -> float:
        """The upper bound of the log-likelihoods from `evaluate_points`."""
        return float(self._log_priors.max())

    def evaluate_points(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return unnormalised log-likelihoods and Mahalanobis distances, by point and component."""
        squares = np.empty((len(points.numbers), len(self.labels)))
        for component, (mean, whitening) in enumerate(zip(self.means, self._whitenings, strict=True)):
            whitened = (points.numbers - mean) @ whitening
            squares[:, component] = np.einsum("ij,ij->i", whitened, whitened)
        return self._log_priors - squares / 2 + points.indicators @ self._log_shares, np.sqrt(squares)

    def assign_points(self, points: Points) -> np.ndarray:
        """Return the label of each point's most likely component."""
        return self.labels[self.evaluate_points(points)[0].argmax(axis=1)]


def _measure_resolution(values: np.ndarray) -> float:
    """Return the median gap between the distinct `values`."""
    gaps = np.diff(np.unique(values))
    return float(np.median(gaps)) if len(gaps) else 1.0
