"""A likelihood-ratio test for a change in the mean of a sequence of errors."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

EVIDENCE_THRESHOLD = 11.0
"""A log-likelihood ratio that stationary errors reach far less often than once in 100,000 rows."""
MIN_SEGMENT_ROWS = 8
"""The minimum number of rows on each side of a change."""
CANDIDATE_EXPONENTS = np.linspace(0, 1, 400)
"""Candidate change points are spaced geometrically: densely among recent rows, sparsely among old ones."""
CLIP_FACTOR = 1.5
"""Errors are clipped at this multiple of their 90th percentile, so that outliers are no evidence."""
MIN_DISPERSION = 0.2
"""A lower bound on the variance relative to Bernoulli trials, which limits how far evidence is scaled up."""
MIN_VARIANCE = 1e-9
"""A smaller sum of Bernoulli variances is rounding error."""


class ChangePoint(NamedTuple):
    """A change in the mean error."""

    position: int
    """The index of the first error after the change."""
    evidence: float
    """The log-likelihood ratio of two means against one: positive for a rise, negative for a fall."""
    mean_before: float
    mean_after: float

    @property
    def is_significant_rise(self) -> bool:
        return bool(self.evidence >= EVIDENCE_THRESHOLD)

    @property
    def is_significant_fall(self) -> bool:
        return bool(self.evidence <= -EVIDENCE_THRESHOLD)

    @property
    def retest_delay(self) -> int:
        """The time until the next test, from 1 to 6 test intervals. Weak evidence needs longer to grow."""
        missing_evidence = min(EVIDENCE_THRESHOLD - self.evidence, EVIDENCE_THRESHOLD)
        return 1 + int(missing_evidence / 2)


class Rise(NamedTuple):
    """A rise in the errors that was detected after `row` rows. `change.position` is a row number."""

    row: int
    change: ChangePoint
    is_target_jump: bool = False
    """Whether the target has left its range, so that earlier errors are not comparable with later ones."""


def find_latest_change(errors: np.ndarray, design_effect: float = 1.0) -> ChangePoint:
    """Return the most likely change in `errors`. After a significant fall, a later change takes precedence.

    `design_effect` is the number of rows that count as one independent row.
    """
    change = _find_most_likely_change(errors)
    change = change._replace(evidence=change.evidence / design_effect)
    if not change.is_significant_fall:
        return change
    later_change = find_latest_change(errors[change.position :], design_effect)
    if abs(later_change.evidence) < EVIDENCE_THRESHOLD:
        return change
    return later_change._replace(position=change.position + later_change.position)


def scale_and_clip(errors: np.ndarray) -> np.ndarray:
    """Return `errors` scaled to [-1, 1], with outliers clipped."""
    magnitudes = np.abs(errors)
    percentile_index = len(errors) * 9 // 10
    percentile = np.partition(magnitudes, percentile_index)[percentile_index]
    limit = min(CLIP_FACTOR * percentile or np.inf, magnitudes.max()) or 1.0
    return np.clip(errors, -limit, limit) / limit


def _find_most_likely_change(errors: np.ndarray) -> ChangePoint:
    """Maximize a quasi-binomial likelihood: scaled errors are treated as fractions of a Bernoulli trial."""
    row_count = len(errors)
    if row_count < 2 * MIN_SEGMENT_ROWS or errors.min() == errors.max():
        mean = float(errors.mean()) if row_count else np.nan
        return ChangePoint(0, 0.0, mean, mean)

    scaled = scale_and_clip(errors)
    cumulative_sums = np.cumsum(scaled)
    total = cumulative_sums[-1]
    growth = (row_count / MIN_SEGMENT_ROWS - 1) ** CANDIDATE_EXPONENTS
    counts_after = (MIN_SEGMENT_ROWS * growth).round().astype(int)
    positions = row_count - counts_after
    sums_before = cumulative_sums[positions - 1]
    log_likelihoods = _compute_log_likelihood(sums_before, positions)
    log_likelihoods += _compute_log_likelihood(total - sums_before, counts_after)

    best = int(log_likelihoods.argmax())
    position = int(positions[best])
    rate_before = sums_before[best] / position
    rate_after = (total - sums_before[best]) / (row_count - position)
    explained_squares = position * rate_before**2 + (row_count - position) * rate_after**2
    bernoulli_variance = total - explained_squares
    dispersion = 1.0
    if bernoulli_variance > MIN_VARIANCE:
        dispersion = (scaled @ scaled - explained_squares) / bernoulli_variance
    log_ratio = float(log_likelihoods[best] - _compute_log_likelihood(total, row_count))
    evidence = log_ratio / max(dispersion, MIN_DISPERSION)

    if rate_after > rate_before:
        # The candidates are sparse, so move to the first large error, with which a rise begins.
        position += int((scaled[position:] > rate_before).argmax())
    else:
        evidence = -evidence
    return ChangePoint(position, evidence, float(errors[:position].mean()), float(errors[position:].mean()))


def _compute_log_likelihood(successes: np.ndarray, trials: np.ndarray | int) -> np.ndarray:
    """Return the maximum binomial log-likelihood of `successes` in `trials`."""
    rate = np.minimum(np.maximum(successes / trials, 0), 1)
    return trials * (xlogy(rate, rate) + xlogy(1 - rate, 1 - rate))
