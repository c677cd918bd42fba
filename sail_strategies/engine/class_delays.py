"""Estimates how late the labels of each class arrive, and so when a label is mature.

A delay is the number of rows that were observed between a row's own call and its label.
"""

from dataclasses import dataclass

import numpy as np

from ..data.batch import pad_axis
from ..storage.persistent import Persistent


@dataclass(frozen=True)
class ClassDelayConfig:
    """The tuning constants of `ClassDelayEstimator`."""

    memory_labels: int = 300
    """The delay of a class is a moving average over this many of its labels."""
    min_labels: int = 5
    """With fewer labels than this, the delay of a class is unknown."""
    min_z_score: float = 4.0
    """Standard errors by which two classes' mean delays must differ, since the test is repeated often."""
    min_relative_difference: float = 0.2
    """The share of the longer delay by which they must also differ. A smaller difference biases little."""
    tail_deviations: float = 3.0
    """Standard deviations above the mean delay by which nearly all labels have arrived."""
    min_expected_labels: float = 5.0
    """A class is overdue if this many labels were expected for each that came, plus one."""
    max_unlabelled_ratio: float = 1.5
    """The overtaken rows can belong to an overdue class if their share is within this ratio of its share."""
    unlabelled_share_margin: float = 0.02
    """Added to that limit, for the sampling noise of a rare class."""
    min_corrected_share: float = 0.3
    """First labels are provisional if corrections bring this share of some class's labels."""
    max_rare_share: float = 0.1
    """First labels are also provisional while they lack classes that had at most this share in all."""
    count_memory_labels: int = 50_000
    """Shares are measured over this many labels of all classes, enough to include a rare one."""


CONFIG = ClassDelayConfig()


class DelayMoments(Persistent, tag="delay_moments"):
    """The moving mean and variance of the delays of each class."""

    def __init__(self) -> None:
        self._sums = np.zeros((3, 0))
        """By class: the weighted count, sum and sum of squares."""

    def add_delays(self, class_codes: np.ndarray, delays: np.ndarray, class_count: int) -> None:
        added = np.array([np.bincount(class_codes, delays**power, class_count) for power in range(3)])
        decay = (1 - 1 / CONFIG.memory_labels) ** added[0]
        self._sums = pad_axis(self._sums, class_count, axis=-1) * decay + added

    def get_counts(self, class_count: int) -> np.ndarray:
        return pad_axis(self._sums[0], class_count, axis=-1)

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the count, mean and variance of each class that has enough labels."""
        counts, sums, squares = self._sums[:, self._sums[0] >= CONFIG.min_labels - 0.5]
        means = sums / counts
        return counts, means, np.maximum(squares / counts - means**2, 0.0)

    def compute_max_delay(self) -> float:
        """Return the delay by which nearly all labels of the slowest class have arrived."""
        _, means, variances = self.compute_moments()
        return float((means + CONFIG.tail_deviations * np.sqrt(variances)).max(initial=0.0))

    def differ_by_class(self) -> bool:
        """Whether the slowest class is clearly slower than the fastest."""
        counts, means, variances = self.compute_moments()
        if len(means) < 2:
            return False
        pair = [means.argmax(), means.argmin()]
        difference = means[pair[0]] - means[pair[1]]
        pooled_variance = counts @ variances / counts.sum()
        standard_error = np.sqrt((np.maximum(variances[pair], pooled_variance) / counts[pair]).sum())
        min_difference = max(
            CONFIG.min_z_score * standard_error, CONFIG.min_relative_difference * means.max()
        )
        return bool(difference > min_difference)


class ClassDelayEstimator(Persistent, tag="class_delay_estimator"):
    """Follows the delays of first labels and of corrections, by class.

    Parameters
    ----------
    class_shares : ndarray
        Each class's share of the rows that were learned before labels began to come late.
    history_row_count : int
        The number of those rows. It bounds the wait for corrections that have not been seen yet.
    """

    def __init__(self, class_shares: np.ndarray, history_row_count: int) -> None:
        self._class_shares = class_shares
        self._history_row_count = history_row_count
        self._label_delays = DelayMoments()
        self._correction_delays = DelayMoments()
        self._label_counts = np.zeros(0)
        self._correction_counts = np.zeros(0)

    def add_labels(self, class_codes: np.ndarray, delays: np.ndarray, class_count: int) -> None:
        self._label_delays.add_delays(class_codes, delays, class_count)
        decay = (1 - 1 / CONFIG.count_memory_labels) ** len(class_codes)
        self._label_counts = pad_axis(self._label_counts, class_count, axis=-1) * decay
        self._label_counts += np.bincount(class_codes, minlength=class_count)
        self._correction_counts = pad_axis(self._correction_counts, class_count, axis=-1) * decay

    def add_corrections(self, class_codes: np.ndarray, delays: np.ndarray, class_count: int) -> None:
        self._correction_delays.add_delays(class_codes, delays, class_count)
        self._label_counts = pad_axis(self._label_counts, class_count, axis=-1)
        self._correction_counts = pad_axis(self._correction_counts, class_count, axis=-1)
        self._correction_counts += np.bincount(class_codes, minlength=class_count)

    def compute_max_wait(self, unlabelled_share: float) -> float:
        """Return the age up to which a label should wait for those of older rows; 0 if it need not.

        `unlabelled_share` is the share that is still pending, of the rows that labels have overtaken.
        """
        if self._has_overdue_class(unlabelled_share):
            return np.inf
        return self._label_delays.compute_max_delay() if self._label_delays.differ_by_class() else 0.0

    def compute_min_wait(self, waits_for_pending: bool) -> float:
        """Return the age up to which a label is provisional, because corrections are likely; else 0.

        With `waits_for_pending`, a class that is missing is expected among the pending rows instead.
        """
        corrections = self._correction_counts
        is_common = corrections >= CONFIG.min_corrected_share * (corrections + self._label_counts)
        if (is_common & (corrections >= CONFIG.min_labels)).any():
            return self._correction_delays.compute_max_delay()
        if self._lacks_rare_classes() and not waits_for_pending:
            return float(self._history_row_count)
        return 0.0

    def _lacks_rare_classes(self) -> bool:
        """Whether every first label has had the majority class, although several others were expected."""
        majority_code = self._class_shares.argmax()
        rare_share = 1 - self._class_shares[majority_code]
        majority_count = self._label_counts[majority_code]
        if rare_share > CONFIG.max_rare_share or majority_count < self._label_counts.sum():
            return False
        return bool(rare_share * majority_count >= CONFIG.min_expected_labels)

    def _has_overdue_class(self, unlabelled_share: float) -> bool:
        """Whether some class is too slow to have been measured yet, and could be that of the pending rows."""
        shares = pad_axis(self._class_shares, len(self._label_counts), axis=-1)
        counts = self._label_delays.get_counts(len(shares))
        expected_counts = shares * self._label_counts.sum()
        is_overdue = (counts < CONFIG.min_labels - 0.5) & (
            expected_counts >= CONFIG.min_expected_labels * (counts + 1)
        )
        max_share = CONFIG.max_unlabelled_ratio * shares[is_overdue].sum() + CONFIG.unlabelled_share_margin
        return bool(is_overdue.any()) and unlabelled_share <= max_share
