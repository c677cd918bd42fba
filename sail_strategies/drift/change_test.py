"""The change-point test, adjusted for dependent errors."""

import numpy as np

from ..storage.persistent import Persistent
from .change_point import EVIDENCE_THRESHOLD, ChangePoint, find_latest_change
from .dependence import SERIES_BLOCK_ROWS, Dependence, compute_differences
from .error_models import ErrorModel, outlasts_step
from .steps import StepCounter

MAX_ROWS_BETWEEN_ESTIMATES = 2000
ESTIMATES_PER_SAMPLE = 8
"""Dependence is estimated again when the sample has grown by `1 / ESTIMATES_PER_SAMPLE`."""
MIN_REFERENCE_RUNS = 4
"""An unprecedented rise is compared with at least this many earlier runs of errors."""
MAX_INCONCLUSIVE_EVIDENCE = EVIDENCE_THRESHOLD - 1


class ChangeTest(Persistent, tag="change_test"):
    """Finds a change in the errors, and keeps the estimate of their `dependence` up to date."""

    def __init__(self) -> None:
        self.dependence = Dependence()

    def find_change(
        self, history: np.ndarray, tested_count: int, steps: StepCounter, model: ErrorModel, row_count: int
    ) -> ChangePoint:
        """Return the most likely change in the last `tested_count` errors of `history`.

        Parameters
        ----------
        history : ndarray
            The latest errors, including those of earlier concepts.
        tested_count : int
            The position of the result is an index into this many last errors.
        steps : StepCounter
            The time structure of the stream.
        model : ClassificationErrors or RegressionErrors
            The type of the errors.
        row_count : int
            The number of rows so far.
        """
        errors = history[len(history) - tested_count :]
        magnitudes = np.abs(errors)
        change = find_latest_change(magnitudes, self.dependence.design_effect)
        if self._is_estimate_due(change, row_count):
            sample = self._exclude_rise(history, change, tested_count)
            is_expected = self.dependence.is_dependent or steps.is_panel
            self.dependence = model.estimate_dependence(sample, steps, row_count, is_expected)
            change = find_latest_change(magnitudes, self.dependence.design_effect)

        dependence = self.dependence
        if dependence.is_dependent and not steps.is_panel:
            unadjusted = find_latest_change(magnitudes)
            if unadjusted.is_significant_rise and model.is_large_rise(unadjusted, magnitudes, dependence):
                changed_count = tested_count - unadjusted.position
                if _is_unprecedented(np.abs(history), changed_count, model.unprecedented_margin):
                    return unadjusted
        if dependence.difference_design_effect and not change.is_significant_rise and tested_count > 1:
            change = _select_stronger_rise(change, errors, dependence.difference_design_effect)
        can_be_shock = dependence.is_dependent and dependence.rows_per_step
        if can_be_shock and not outlasts_step(change, magnitudes, dependence.rows_per_step):
            evidence = min(max(change.evidence, -MAX_INCONCLUSIVE_EVIDENCE), MAX_INCONCLUSIVE_EVIDENCE)
            return change._replace(evidence=evidence)
        return change

    def _is_estimate_due(self, change: ChangePoint, row_count: int) -> bool:
        """Independence is checked before a change is accepted. Dependence is estimated on a schedule."""
        dependence = self.dependence
        if not dependence.is_dependent:
            return abs(change.evidence) >= EVIDENCE_THRESHOLD
        interval = min(dependence.sample_size // ESTIMATES_PER_SAMPLE, MAX_ROWS_BETWEEN_ESTIMATES)
        return row_count >= dependence.estimated_at + interval

    def _exclude_rise(self, history: np.ndarray, change: ChangePoint, tested_count: int) -> np.ndarray:
        """Return `history` without the errors after a possible rise, which would look like dependence."""
        if change.evidence * self.dependence.design_effect < EVIDENCE_THRESHOLD:
            return history
        excluded_count = tested_count - change.position
        if self.dependence.is_dependent:
            excluded_count = min(excluded_count, len(history) // 2)
        return history[: len(history) - excluded_count]


def _select_stronger_rise(change: ChangePoint, residuals: np.ndarray, design_effect: float) -> ChangePoint:
    """Return a rise in the differences of `residuals` if it has more evidence than `change`."""
    rise = find_latest_change(compute_differences(residuals), design_effect)
    if rise.evidence <= max(change.evidence, 0):
        return change
    rise = recompute_means(rise, np.abs(residuals))
    return rise if rise.mean_after > rise.mean_before else change


def recompute_means(change: ChangePoint, magnitudes: np.ndarray) -> ChangePoint:
    """Return `change` with the means of `magnitudes` on its two sides."""
    mean_before = float(magnitudes[: change.position].mean())
    mean_after = float(magnitudes[change.position :].mean())
    return change._replace(mean_before=mean_before, mean_after=mean_after)


def _is_unprecedented(magnitudes: np.ndarray, changed_count: int, margin: float) -> bool:
    """Return whether the last `changed_count` errors are worse than every earlier run, by `margin`.

    This comparison holds for any form of dependence.
    """
    earlier = magnitudes[:-changed_count]
    run_length = min(changed_count, len(earlier) // MIN_REFERENCE_RUNS)
    if run_length < SERIES_BLOCK_ROWS:
        return False
    cumulative_sums = np.cumsum(earlier)
    worst_run_mean = (cumulative_sums[run_length:] - cumulative_sums[:-run_length]).max() / run_length
    earlier_mean = earlier.mean()
    return bool(magnitudes[-changed_count:].mean() - earlier_mean > margin * (worst_run_mean - earlier_mean))
