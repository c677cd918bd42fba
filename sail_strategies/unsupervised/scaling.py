"""Standardises numeric columns with statistics that anomalies do not move."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..storage.persistent import Persistent

MIN_ENTITY_ROWS = 10
"""An entity with fewer rows is compared with all rows."""
PRIOR_ROWS = 5
"""The weight of the pooled variance in each entity's variance, in rows."""
CLIPPED_SHARE = 0.005
"""This share of the largest deviations is clipped before the variance is computed."""
MAX_SQUARE_RATIO = 20
"""Within an entity, squared deviations are clipped at this times their median: 3 standard deviations."""
CONSTANT_COLUMN_SCALE = 1e-3
"""The scale of a constant column, relative to its value. Any real change of it is then anomalous."""
MAX_STANDARD_SCORE = 1e6
MIN_STEP_SCORE = 2.5
"""One step of a discrete column is at most this many standard deviations, unless such steps are rare."""
MIN_COMMON_FLAG_SHARE = 0.01
"""A two-valued column whose rarer value has this share marks ordinary states. Its step is one deviation."""
LINEAR_RANGE = 3.0
"""In standard deviations. `compress_tails` leaves smaller values as they are, and so keeps correlations."""
TAIL_WIDTH = 0.5
"""In standard deviations: what `compress_tails` adds for each factor of e beyond `LINEAR_RANGE`."""


class EntityScaler(Persistent, tag="entity_scaler"):
    """Subtracts each entity's medians, and divides by its winsorised standard deviations.

    Parameters
    ----------
    values : ndarray of shape (rows, columns)
        The training values. Each column has at least one that is not NaN.
    entity_ids : ndarray or None
        Each row's entity. None is one entity.
    min_scales : ndarray or float
        The lower bound of each column's scale.
    """

    def __init__(
        self, values: np.ndarray, entity_ids: np.ndarray | None, min_scales: np.ndarray | float = 0.0
    ) -> None:
        center = np.nanmedian(values, axis=0)
        squares = _compute_clipped_squares(values - center)
        variance = _fill_zero_variances(np.nanmean(squares, axis=0), center)
        self.entity_ids = np.empty(0, np.int64)
        self.centers = center[None]
        """One row for each of `entity_ids`, and a last one for all other entities. So has `scales`."""
        self.scales = np.sqrt(variance)[None]
        if entity_ids is not None and values.size:
            self._add_entities(values, entity_ids)
        self.scales = np.maximum(self.scales, min_scales)

    def transform(self, values: np.ndarray, entity_ids: np.ndarray | None) -> np.ndarray:
        """Return the standard scores of `values`, with 0 for a missing one."""
        indices: np.ndarray | int = -1
        if entity_ids is not None and len(self.entity_ids):
            positions = np.searchsorted(self.entity_ids, entity_ids).clip(max=len(self.entity_ids) - 1)
            indices = np.where(self.entity_ids[positions] == entity_ids, positions, -1)
        scores = (values - self.centers[indices]) / self.scales[indices]
        return np.where(np.isnan(scores), 0.0, scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE))

    def _add_entities(self, values: np.ndarray, entity_ids: np.ndarray) -> None:
        ids, inverse, row_counts = np.unique(entity_ids, return_inverse=True, return_counts=True)
        is_known = row_counts >= MIN_ENTITY_ROWS
        medians = pd.DataFrame(values).groupby(inverse).median().to_numpy()
        centers = np.where(np.isnan(medians) | ~is_known[:, None], self.centers, medians)
        deviations = pd.DataFrame(np.square(values - centers[inverse]))
        limits = MAX_SQUARE_RATIO * deviations.groupby(inverse).median().to_numpy()[inverse]
        squares = deviations.clip(upper=np.where(limits > 0, limits, np.inf)).groupby(inverse)
        pooled = _fill_zero_variances(squares.mean().median().to_numpy(), self.centers[0])
        variances = (squares.sum().to_numpy() + PRIOR_ROWS * pooled) / (
            squares.count().to_numpy() + PRIOR_ROWS
        )
        self.entity_ids = ids[is_known]
        self.centers = np.vstack([centers[is_known], self.centers])
        self.scales = np.vstack([np.sqrt(variances[is_known]), self.scales])


def compress_tails(table: np.ndarray) -> np.ndarray:
    """Return the standard scores in `table`, growing only logarithmically beyond `LINEAR_RANGE`.

    Otherwise the usual spikes of one heavy-tailed column outrank rows that are abnormal in many columns.
    """
    compressed = table.copy()
    is_tail = np.abs(table) > LINEAR_RANGE
    excess = np.abs(table[is_tail]) - LINEAR_RANGE
    magnitudes = LINEAR_RANGE + TAIL_WIDTH * np.log1p(excess / TAIL_WIDTH)
    compressed[is_tail] = np.copysign(magnitudes, table[is_tail])
    return compressed


def measure_rounding_noise(values: np.ndarray) -> np.ndarray:
    """Return the smallest scale that the steps between the distinct `values` of each column justify.

    By its standard deviation, a value that 0.1% of the rows have would be a deviation of 30. By this scale
    it is one of about 4, as rare as it is. The scale is near 0 for a continuous or constant column.
    """
    scales = np.zeros(values.shape[1])
    for index, column in enumerate(values.T):
        distinct_values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if len(distinct_values) > 1:
            mode_share = counts.max() / counts.sum()
            is_common_flag = len(distinct_values) == 2 and mode_share <= 1 - MIN_COMMON_FLAG_SHARE
            step_score = 1.0 if is_common_flag else max(MIN_STEP_SCORE, 1 + ndtri(mode_share))
            scales[index] = _measure_step(distinct_values, counts) / step_score
    return scales


def _measure_step(distinct_values: np.ndarray, counts: np.ndarray) -> float:
    """Return the distance from the most frequent of the sorted `distinct_values` to the nearest other."""
    gaps = np.diff(distinct_values)
    mode_index = int(counts.argmax())
    return float(min(gaps[max(mode_index - 1, 0) : mode_index + 1].min(), np.median(gaps)))


def _compute_clipped_squares(deviations: np.ndarray) -> np.ndarray:
    """Square `deviations`, and clip the largest, unless they are the only ones that are not zero."""
    squares = np.square(deviations)
    if not squares.size:
        return squares
    limits = np.nanquantile(squares, 1 - CLIPPED_SHARE, axis=0)
    return np.minimum(squares, np.where(limits > 0, limits, np.inf))


def _fill_zero_variances(variances: np.ndarray, centers: np.ndarray) -> np.ndarray:
    fallback = np.square(CONSTANT_COLUMN_SCALE * np.where(centers == 0, 1.0, centers))
    return np.where(variances > 0, variances, fallback)
