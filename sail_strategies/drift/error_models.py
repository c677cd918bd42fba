"""The parts of drift detection that differ between predicted classes and predicted numbers."""

from operator import ne
from typing import Any, ClassVar

import numpy as np

from ..storage.persistent import Persistent
from .change_point import ChangePoint
from .dependence import (
    HEAVY_TAIL_FACTOR,
    Dependence,
    estimate_misclassification_dependence,
    estimate_residual_dependence,
)
from .loss_scale import LossScale
from .rare_classes import RareClassMonitor
from .steps import StepCounter
from .target_jumps import MAX_SERIES_COUNT, Screening, TargetJumpMonitor

UNPRECEDENTED_MARGIN = 1.5
"""A rise is unprecedented if it exceeds that of the worst earlier run of errors by this factor."""
MIN_LOST_ACCURACY = 0.3
"""The share of correct predictions that a large rise must cost. A few bad days can cost nearly as many."""
MIN_PERSISTENCE = 0.7
"""The share of a change that must remain after its first step."""
MIN_SERIES_ROWS = 4
"""Until a series has this many rows, its losses are relative to the mean error of all series."""
ROUNDING_TOLERANCE = 1e-9
"""A residual below this share of the target is rounding error, and counts as 0."""
MAX_RESIDUAL = 1e150
"""Replaces the residual of a diverged model, so that its square is finite."""


class ClassificationErrors(Persistent, tag="classification_errors"):
    """An error is a misclassification. Rare classes are also tested separately."""

    estimate_dependence: ClassVar = staticmethod(estimate_misclassification_dependence)
    unprecedented_margin: ClassVar[float] = UNPRECEDENTED_MARGIN

    def __init__(self) -> None:
        self._rare_classes = RareClassMonitor()

    def restart(self) -> None:
        """Drop the state that depends on the model."""
        self._rare_classes.clear_losses()

    def compute_errors(self, y: list[Any], predicted: list[Any]) -> list[Any]:
        """Return True for each misclassified row."""
        return list(map(ne, y, predicted))

    def compute_losses(self, errors: list[Any], series_ids: np.ndarray | None) -> list[Any]:
        """Return the detector's input for each of `errors`, between 0 and 1."""
        return errors

    def screen_errors(
        self,
        y: list[Any],
        errors: list[Any],
        probabilities: np.ndarray | None,
        series_ids: np.ndarray | None,
        first_row: int,
        steps: StepCounter,
    ) -> Screening:
        """Return `errors` unchanged, with the rises on rare classes."""
        return Screening(errors, self._rare_classes.update(y, errors, probabilities, first_row))

    def is_large_rise(self, change: ChangePoint, magnitudes: np.ndarray, dependence: Dependence) -> bool:
        """Return whether `change` is too large for a run of bad batches."""
        return change.mean_after - change.mean_before > MIN_LOST_ACCURACY * (1 - change.mean_before)


class RegressionErrors(Persistent, tag="regression_errors"):
    """An error is a signed residual. Losses are relative to the mean absolute error of the row's series."""

    estimate_dependence: ClassVar = staticmethod(estimate_residual_dependence)
    unprecedented_margin: ClassVar[float] = UNPRECEDENTED_MARGIN * HEAVY_TAIL_FACTOR
    """Wider than a classifier's, because the shocks have no upper bound."""

    def __init__(self) -> None:
        self._overall_scale = LossScale()
        self._series_scales: dict[int, LossScale] = {}
        self._target_jumps = TargetJumpMonitor()

    def restart(self) -> None:
        """Drop the state that depends on the model."""
        self._overall_scale = LossScale()
        self._series_scales = {}

    def compute_errors(self, y: list[Any], predicted: list[Any]) -> list[Any]:
        """Return the residuals, which are finite."""
        return list(map(_compute_residual, y, predicted))

    def compute_losses(self, errors: list[Any], series_ids: np.ndarray | None) -> list[Any]:
        """Return the detector's input for each of `errors`, between 0 and 1, and update the scales."""
        losses = list(map(self._overall_scale.compute_loss, map(abs, errors)))
        if series_ids is None:
            return losses
        scales = self._series_scales
        for index, series_id in enumerate(series_ids.tolist()):
            if series_id not in scales:
                if len(scales) >= MAX_SERIES_COUNT:
                    del scales[next(iter(scales))]
                scales[series_id] = LossScale()
            scale = scales[series_id]
            loss = scale.compute_loss(abs(errors[index]))
            if scale.row_count >= MIN_SERIES_ROWS:
                losses[index] = loss
        return losses

    def screen_errors(
        self,
        y: list[Any],
        errors: list[Any],
        probabilities: np.ndarray | None,
        series_ids: np.ndarray | None,
        first_row: int,
        steps: StepCounter,
    ) -> Screening:
        """Return `errors` with those of outliers clipped, and the rises that are jumps of the target."""
        id_list = None if series_ids is None else series_ids.tolist()
        return self._target_jumps.update(y, errors, id_list, first_row, steps)

    def is_large_rise(self, change: ChangePoint, magnitudes: np.ndarray, dependence: Dependence) -> bool:
        """Return whether `change` lasts too long for one bad batch."""
        return not dependence.rows_per_step or outlasts_step(change, magnitudes, dependence.rows_per_step)


ErrorModel = ClassificationErrors | RegressionErrors


def outlasts_step(change: ChangePoint, magnitudes: np.ndarray, rows_per_step: int) -> bool:
    """Return whether `change` has two steps on each side, and still shows after the first one."""
    if min(change.position, len(magnitudes) - change.position) < 2 * rows_per_step:
        return False
    shift = change.mean_after - change.mean_before
    later_shift = magnitudes[change.position + rows_per_step :].mean() - change.mean_before
    return later_shift * shift > MIN_PERSISTENCE * shift**2


def _compute_residual(target: float, predicted: float) -> float:
    residual = target - predicted
    if abs(residual) < ROUNDING_TOLERANCE * abs(target):
        return 0.0
    return residual if abs(residual) < MAX_RESIDUAL else MAX_RESIDUAL
