"""Metrics that river lacks, with river's interface."""

from collections import Counter
from typing import Any

import numpy as np
from river import metrics, stats
from scipy.special import logit

BINS_PER_LOGIT = 1000
MAX_LOGIT = 36
"""A float cannot hold a probability closer to 1."""


class Pinball(metrics.base.RegressionMetric):
    """The mean pinball loss, which is lowest for a model that predicts the given quantile.

    Parameters
    ----------
    quantile
        Between 0 and 1. A prediction that is too low costs `quantile` for each unit, and one that is too
        high costs `1 - quantile`. As a name, it is written "Pinball(0.9)".

    Examples
    --------
    >>> loss = Pinball(0.9)
    >>> loss.update(y_true=20.0, y_pred=10.0)
    >>> loss.get()
    9.0
    """

    def __init__(self, quantile: float = 0.5) -> None:
        if not 0 < quantile < 1:
            raise ValueError(f"The quantile of Pinball must be above 0 and below 1; got {quantile!r}.")
        self.quantile = quantile
        self._mean = stats.Mean()

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Score one row, or arrays of rows.

        Parameters
        ----------
        y_true, y_pred
            The targets and the predictions.
        w
            The weight of each row.
        """
        self._mean.update(self._compute_loss(y_true, y_pred), w * np.size(y_true))

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Undo an `update`.

        Parameters
        ----------
        y_true, y_pred, w
            What was passed to `update`.
        """
        self._mean.revert(self._compute_loss(y_true, y_pred), w * np.size(y_true))

    def get(self) -> float:
        """Return the score so far.

        Returns
        -------
        float
            The mean loss, in the target's units.
        """
        return self._mean.get()

    def _compute_loss(self, y_true: Any, y_pred: Any) -> float:
        error = np.subtract(y_true, y_pred)
        return float(np.maximum(self.quantile * error, (self.quantile - 1) * error).mean())


class AveragePrecision(metrics.base.BinaryMetric):
    """The area under the precision-recall curve, as scikit-learn's `average_precision_score` defines it.

    Probabilities whose odds differ by less than 0.1% may count as tied. That bounds the memory at 72,001
    bins, and still tells a probability of 0.00001 from one of 0.00002.

    Parameters
    ----------
    pos_val
        The positive class.

    Examples
    --------
    >>> score = AveragePrecision()
    >>> for label, probability in [(0, 0.1), (0, 0.4), (1, 0.35), (1, 0.8)]:
    ...     score.update(label, probability)
    >>> round(score.get(), 3)
    0.833
    """

    def __init__(self, pos_val: Any = True) -> None:
        self.pos_val = pos_val
        self._rows: Any = Counter()
        self._positives: Any = Counter()
        """The weights of all rows and of the positive ones, by bin. Users' pickles depend on these names."""

    @property
    def requires_labels(self) -> bool:
        """False, since it scores probabilities."""
        return False

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Score one row, or arrays of rows.

        Parameters
        ----------
        y_true
            The labels.
        y_pred
            The probabilities of the positive class, or one row's dict from class to probability.
        w
            The weight of each row.
        """
        probability = y_pred.get(self.pos_val, 0.0) if isinstance(y_pred, dict) else y_pred
        log_odds = logit(np.clip(np.atleast_1d(probability), 0, 1)).clip(-MAX_LOGIT, MAX_LOGIT)
        bins = np.rint(log_odds * BINS_PER_LOGIT).astype(int)
        is_positive = np.atleast_1d(y_true) == self.pos_val
        _add_to_histogram(self._rows, bins.tolist(), w)
        _add_to_histogram(self._positives, bins[is_positive].tolist(), w)

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Undo an `update`.

        Parameters
        ----------
        y_true, y_pred, w
            What was passed to `update`.
        """
        self.update(y_true, y_pred, -w)

    def get(self) -> float:
        """Return the score so far.

        Returns
        -------
        float
            Between 0 and 1, and 0 before the first positive row.
        """
        row_counts, positive_counts = self.get_histogram()
        if not positive_counts.any():
            return 0.0
        precisions = positive_counts.cumsum() / row_counts.cumsum()
        return float(positive_counts @ precisions / positive_counts.sum())

    def get_histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts from which the score is computed.

        Returns
        -------
        tuple of ndarray
            The weight of all rows, and of the positive rows, in each bin from the highest probability down.
        """
        bins = sorted((key for key, count in self._rows.items() if count > 0), reverse=True)
        row_counts = np.array([self._rows[key] for key in bins], float)
        return row_counts, np.array([self._positives.get(key, 0) for key in bins], float)

    def merge(self, other: "AveragePrecision") -> None:
        """Add the rows that another instance has scored.

        Parameters
        ----------
        other : AveragePrecision
            It is not changed.
        """
        self._rows.update(other._rows)
        self._positives.update(other._positives)


def _add_to_histogram(histogram: Any, bins: list[int], weight: float) -> None:
    histogram.update(bins if weight == 1 else {key: weight * count for key, count in Counter(bins).items()})


class ErrorRatio(metrics.base.RegressionMetric):
    """Base class of the metrics that are the ratio of two sums over the rows."""

    def __init__(self) -> None:
        self.numerator = 0.0
        self.denominator = 0.0

    def get(self) -> float:
        """Return the score so far.

        Returns
        -------
        float
            NaN while the denominator is 0.
        """
        return self.numerator / self.denominator if self.denominator > 0 else np.nan


class WAPE(ErrorRatio):
    """The weighted absolute percentage error, `sum(abs(error)) / sum(abs(y))`, as a fraction.

    Examples
    --------
    >>> score = WAPE()
    >>> score.update([10.0, 30.0], [12.0, 22.0])
    >>> score.get()
    0.25
    """

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Score one row, or arrays of rows.

        Parameters
        ----------
        y_true, y_pred
            The targets and the predictions.
        w
            The weight of each row.
        """
        self.numerator += w * float(np.abs(np.subtract(y_true, y_pred)).sum())
        self.denominator += w * float(np.abs(y_true).sum())

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        """Undo an `update`.

        Parameters
        ----------
        y_true, y_pred, w
            What was passed to `update`.
        """
        self.update(y_true, y_pred, -w)


class MASE(ErrorRatio):
    """The mean absolute scaled error: each error is divided by its series' mean absolute naive error.

    A model supplies `naive_error` from the earlier labels of each row's series.

    Examples
    --------
    >>> score = MASE()
    >>> score.update([10.0, 500.0], [11.0, 400.0], naive_error=[2.0, 100.0])
    >>> score.get()
    0.75
    """

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0, *, naive_error: Any = np.nan) -> None:
        """Score one row, or arrays of rows.

        Parameters
        ----------
        y_true, y_pred
            The targets and the predictions.
        w
            The weight of each row.
        naive_error
            Each row's scale. A row whose scale is 0 or NaN is left out.
        """
        errors, scales = np.broadcast_arrays(np.abs(np.subtract(y_true, y_pred)), naive_error)
        has_scale = scales > 0
        self.numerator += w * float((errors[has_scale] / scales[has_scale]).sum())
        self.denominator += w * int(has_scale.sum())

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0, *, naive_error: Any = np.nan) -> None:
        """Undo an `update`.

        Parameters
        ----------
        y_true, y_pred, w, naive_error
            What was passed to `update`.
        """
        self.update(y_true, y_pred, -w, naive_error=naive_error)
