"""The metrics of anomaly detection and clustering. They take whole batches, with NaN for a missing label."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
from river import metrics
from scipy.special import expit

from ..data.batch import Prediction
from ..data.schema import TaskName
from .additional import AveragePrecision

ANOMALY_SCORE_COLUMN = 0
LIKELIHOOD_GAIN_COLUMN = 1
SILHOUETTE_COLUMN = 2
LOG_ODDS_PER_LOG_SCORE = 4.0
"""Maps anomaly scores to the bins of `AveragePrecision`, in which scores within 0.03% count as tied."""


class UnsupervisedMetric(metrics.base.Metric):
    """A metric of a task that needs no labels. It is NaN until it has had the rows that it needs."""

    task: ClassVar[TaskName]

    @abstractmethod
    def update(self, y_true: np.ndarray, y_pred: Prediction, w: int = 1) -> None:
        """Score a batch.

        Parameters
        ----------
        y_true : ndarray
            The labels, with NaN for each row that has none.
        y_pred : Prediction
            What was predicted, with its `scores`.
        w : int
            1 to add the rows, or -1 to remove them.
        """

    def revert(self, y_true: np.ndarray, y_pred: Prediction, w: int = 1) -> None:
        """Undo an `update`.

        Parameters
        ----------
        y_true, y_pred, w
            What was passed to `update`.
        """
        self.update(y_true, y_pred, -w)

    @property
    def bigger_is_better(self) -> bool:
        return True

    def works_with(self, model: object) -> bool:
        return False  # river's own loops do not pass a `Prediction`.


class RowMean(UnsupervisedMetric):
    """The mean of one value for each row. Rows whose value is NaN are left out."""

    def __init__(self) -> None:
        self.total = 0.0
        self.row_count = 0

    @abstractmethod
    def _select_values(self, y: np.ndarray, prediction: Prediction) -> np.ndarray: ...

    def update(self, y_true: np.ndarray, y_pred: Prediction, w: int = 1) -> None:
        values = self._select_values(y_true, y_pred)
        self.total += w * float(np.nansum(values))
        self.row_count += w * int(np.count_nonzero(~np.isnan(values)))

    def get(self) -> float:
        return self.total / self.row_count if self.row_count else np.nan


class AlertRate(RowMean):
    """The share of the rows that raised an alert."""

    task = "anomaly"

    @property
    def bigger_is_better(self) -> bool:
        return False

    def _select_values(self, y: np.ndarray, prediction: Prediction) -> np.ndarray:
        return prediction.values


class AlertPrecision(RowMean):
    """The share of anomalies among the alerts that have a label."""

    task = "anomaly"

    def _select_values(self, y: np.ndarray, prediction: Prediction) -> np.ndarray:
        return y[prediction.values == 1]


class AnomalyAveragePrecision(UnsupervisedMetric):
    """The average precision of the anomaly scores, over the rows that have a label."""

    task = "anomaly"

    def __init__(self) -> None:
        self.histogram = AveragePrecision()

    def update(self, y_true: np.ndarray, y_pred: Prediction, w: int = 1) -> None:
        scores = get_score_column(y_pred, ANOMALY_SCORE_COLUMN)
        is_usable = ~np.isnan(y_true + scores)
        if is_usable.any():
            probabilities = expit(LOG_ODDS_PER_LOG_SCORE * np.log1p(scores[is_usable]))
            self.histogram.update(y_true[is_usable], probabilities, w)

    def get(self) -> float:
        return self.histogram.get() or np.nan


class LikelihoodGain(RowMean):
    """The mean log-likelihood of the rows and their clusters, less that of a single cluster, in nats.

    Each cluster is taken for a Gaussian. Splitting one in two lowers the gain, and so does merging two.
    """

    task = "clustering"

    def _select_values(self, y: np.ndarray, prediction: Prediction) -> np.ndarray:
        return get_score_column(prediction, LIKELIHOOD_GAIN_COLUMN)


class Silhouette(RowMean):
    """The mean simplified silhouette, from the standardised distances to the clusters' centers."""

    task = "clustering"

    def _select_values(self, y: np.ndarray, prediction: Prediction) -> np.ndarray:
        return get_score_column(prediction, SILHOUETTE_COLUMN)


class AdjustedRand(UnsupervisedMetric):
    """The adjusted Rand index between the cluster ids and the labels, over the rows that have a label."""

    task = "clustering"

    def __init__(self) -> None:
        self.pair_counts: dict[tuple[float, float], int] = {}

    def update(self, y_true: np.ndarray, y_pred: Prediction, w: int = 1) -> None:
        is_labelled = ~np.isnan(y_true)
        pairs = zip(y_true[is_labelled].tolist(), y_pred.values[is_labelled].tolist(), strict=True)
        for pair, count in Counter(pairs).items():
            self.pair_counts[pair] = self.pair_counts.get(pair, 0) + w * count

    def get(self) -> float:
        label_counts: Counter[float] = Counter()
        cluster_counts: Counter[float] = Counter()
        for (label, cluster), count in self.pair_counts.items():
            label_counts[label] += count
            cluster_counts[cluster] += count
        all_pairs = _count_pairs([label_counts.total()])
        if not all_pairs:
            return np.nan
        label_pairs = _count_pairs(label_counts.values())
        cluster_pairs = _count_pairs(cluster_counts.values())
        expected = label_pairs * cluster_pairs / all_pairs
        maximum = (label_pairs + cluster_pairs) / 2
        if maximum == expected:
            return 1.0
        return (_count_pairs(self.pair_counts.values()) - expected) / (maximum - expected)


def _count_pairs(group_sizes: Iterable[int]) -> int:
    return sum(size * (size - 1) // 2 for size in group_sizes)


def get_score_column(prediction: Prediction, column: int) -> np.ndarray:
    """Return one column of `prediction.scores`, or NaN if the scores were not kept."""
    if prediction.scores is None:
        return np.full(len(prediction.values), np.nan)
    return prediction.scores[:, column]


UNSUPERVISED_METRICS = (
    AlertRate,
    AlertPrecision,
    AnomalyAveragePrecision,
    LikelihoodGain,
    Silhouette,
    AdjustedRand,
)
