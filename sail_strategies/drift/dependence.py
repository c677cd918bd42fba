"""Estimates the serial dependence of errors, which makes each row weaker evidence of a change.

Dependence is expressed as a design effect: the number of rows that count as one independent row.
"""

from dataclasses import dataclass

import numpy as np

from ..storage.persistent import Persistent
from .change_point import scale_and_clip
from .steps import MAX_SHOCK_STEPS, StepCounter

MIN_BLOCK_ROWS = 8
SERIES_BLOCK_ROWS = 64
"""Dependence is measured on blocks of up to this many rows, or of one shock if that is longer."""
MIN_BLOCK_COUNT = 4
MIN_BLOCK_COUNT_OUTSIDE_PANELS = 12
"""Dependence is less likely outside panels, so it must show in more blocks."""
PANEL_WARM_UP_SHOCKS = 12
"""Until a panel has this many shocks' rows, its steps are assumed to vary strongly."""
WARM_UP_SHOCK_SHARE = 0.25
"""The design effect that is assumed for a classifier's new panel, as a share of the rows in a shock."""
DIFFERENCE_DESIGN_EFFECT = 1.5
"""The design effect of the absolute differences of independent errors, of which each shares a row."""
HEAVY_TAIL_FACTOR = 4.0
"""Shocks are seldom normally distributed, so their variance understates the size of the rare ones."""
MAX_TAIL_STEP_SHARE = 3
"""The correction for heavy tails adds at most `rows_per_step` divided by this to a design effect."""
MAX_SAMPLES_PER_STEP = 8
"""A step with fewer effective samples than this is treated as a single shock."""
CHI_SQUARED_CLIPPED_MEAN = 0.83
CHI_SQUARED_MEDIAN = 0.455
"""Of the chi-squared distribution with one degree of freedom. The mean is clipped at the 90th percentile."""
MIN_DESIGN_EFFECT = 1.25
"""A smaller estimate is treated as independence."""
MIN_MEDIAN_RATIO = 2.2
MEDIAN_RATIO_NOISE = 7
"""Unexpected dependence needs a median ratio above the minimum and above `exp(noise / sqrt(blocks))`."""


@dataclass(frozen=True)
class Dependence(Persistent, tag="dependence"):
    """An estimate of the dependence among errors.

    Attributes
    ----------
    design_effect : float
        Of the absolute errors.
    difference_design_effect : float or None
        Of the differences between consecutive residuals. None unless there are shared shocks, which cancel
        in those differences.
    rows_per_step : int
        The length of a step if one bad step can be a shock, which a change must outlast. Otherwise 0.
    estimated_at : int
        The row count at the time of the estimate.
    sample_size : int
        The number of errors that it is based on.
    """

    design_effect: float = 1.0
    difference_design_effect: float | None = None
    rows_per_step: int = 0
    estimated_at: int = 0
    sample_size: int = 0

    @property
    def is_dependent(self) -> bool:
        return self.design_effect > 1


def estimate_misclassification_dependence(
    errors: np.ndarray, steps: StepCounter, row_count: int, is_expected: bool
) -> Dependence:
    """Estimate the dependence among 0/1 `errors`. If it `is_expected`, less evidence of it is required."""
    design_effect = _estimate_magnitude_effect(errors, steps, is_expected)
    steps_vary = design_effect > 1
    warm_up_share = _compute_warm_up_share(len(errors), steps)
    design_effect = max(design_effect, warm_up_share * steps.rows_per_shock * WARM_UP_SHOCK_SHARE)
    rows_per_step = _get_shock_step(steps, design_effect, steps_vary, warm_up_share)
    return Dependence(float(design_effect), None, rows_per_step, row_count, len(errors))


def estimate_residual_dependence(
    residuals: np.ndarray, steps: StepCounter, row_count: int, is_expected: bool
) -> Dependence:
    """Estimate the dependence among signed `residuals`. If it `is_expected`, less evidence is required."""
    design_effect = _estimate_magnitude_effect(residuals, steps, is_expected)
    steps_vary = design_effect > 1
    warm_up_share = _compute_warm_up_share(len(residuals), steps)

    block_rows = max(SERIES_BLOCK_ROWS, steps.rows_per_shock)
    shock_rows = block_rows if steps.has_times else max(block_rows, MAX_SHOCK_STEPS * steps.rows_per_step)
    signed_effect = _estimate_design_effect(residuals, shock_rows, is_expected)
    difference_effect = None
    if signed_effect > 1 or warm_up_share:
        min_effect = 1 if steps.is_single_series else steps.rows_per_shock
        design_effect = max(design_effect, min_effect, min(signed_effect, shock_rows))
        excess_effect = _estimate_design_effect(compute_differences(residuals), block_rows, is_expected)
        steps_vary = excess_effect > 1
        difference_effect = DIFFERENCE_DESIGN_EFFECT * excess_effect
        if steps_vary and not steps.is_single_series:
            difference_effect *= 2  # A margin for heavy-tailed shocks in the variance.
    rows_per_step = _get_shock_step(steps, design_effect, steps_vary, warm_up_share)
    return Dependence(float(design_effect), difference_effect, rows_per_step, row_count, len(residuals))


def compute_differences(residuals: np.ndarray) -> np.ndarray:
    """Return each residual's absolute difference from the previous one, in which a shared shock cancels."""
    return np.abs(np.diff(residuals, prepend=residuals[1:2]))


def _estimate_magnitude_effect(errors: np.ndarray, steps: StepCounter, is_expected: bool) -> float:
    """Return the design effect of the absolute `errors`, with a margin for heavy-tailed shocks."""
    block_rows = max(SERIES_BLOCK_ROWS, steps.rows_per_shock)
    min_block_count = MIN_BLOCK_COUNT if steps.is_panel else MIN_BLOCK_COUNT_OUTSIDE_PANELS
    effect = _estimate_design_effect(np.abs(errors), block_rows, is_expected, min_block_count)
    if effect > 1 and not steps.is_single_series:
        return min(1 + HEAVY_TAIL_FACTOR * (effect - 1), effect + steps.rows_per_step / MAX_TAIL_STEP_SHARE)
    return effect


def _compute_warm_up_share(error_count: int, steps: StepCounter) -> float:
    """Return the share of a panel's warm-up period that is still to come, or 0 outside panels."""
    if not steps.is_panel:
        return 0.0
    return max(0.0, 1 - error_count / (PANEL_WARM_UP_SHOCKS * steps.rows_per_shock))


def _get_shock_step(steps: StepCounter, design_effect: float, steps_vary: bool, warm_up_share: float) -> int:
    """Return the value of `Dependence.rows_per_step`."""
    has_few_samples = design_effect > steps.rows_per_step / MAX_SAMPLES_PER_STEP
    step_is_shock = steps.is_panel or (has_few_samples and not steps.is_single_series)
    return steps.rows_per_step if warm_up_share or (steps_vary and step_is_shock) else 0


def _estimate_design_effect(
    errors: np.ndarray, block_rows: int, is_expected: bool, min_block_count: int = MIN_BLOCK_COUNT
) -> float:
    """Compare the variance of block means with that of independent rows, for blocks of up to `block_rows`.

    The variance is estimated from differences between nearby blocks. The largest differences are clipped,
    so that the few that span a real change have little influence.
    """
    if len(errors) < MIN_BLOCK_COUNT * MIN_BLOCK_ROWS:
        return 1.0
    errors = scale_and_clip(errors)
    row_variance = np.mean(np.diff(errors) ** 2)
    design_effect = 1.0
    while row_variance and block_rows >= MIN_BLOCK_ROWS:
        block_count = len(errors) // block_rows
        if block_count >= min_block_count:
            blocks = errors[len(errors) - block_count * block_rows :].reshape(block_count, block_rows)
            means = blocks.mean(axis=1)
            # For independent rows, these ratios follow a chi-squared distribution.
            ratios = np.sort((means[2:] - means[:-2]) ** 2) * block_rows / row_variance
            mean_ratio = np.minimum(ratios, ratios[len(ratios) * 9 // 10]).mean() / CHI_SQUARED_CLIPPED_MEAN
            median_ratio = np.median(np.diff(means) ** 2) * block_rows / row_variance / CHI_SQUARED_MEDIAN
            median_threshold = max(MIN_MEDIAN_RATIO, np.exp(MEDIAN_RATIO_NOISE / np.sqrt(block_count)))
            if mean_ratio > MIN_DESIGN_EFFECT and (is_expected or median_ratio > median_threshold):
                small_sample_margin = 1 + MIN_BLOCK_COUNT / block_count
                design_effect = max(design_effect, mean_ratio * small_sample_margin)
        block_rows //= 2
    return float(design_effect)
