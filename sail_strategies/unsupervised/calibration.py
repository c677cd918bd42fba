"""Converts any detector's raw scores to tail probabilities, which are comparable between fits."""

import numpy as np
from scipy.stats import rankdata

from ..storage.persistent import Persistent

KNOT_COUNT = 100
MIN_TAIL_ROWS = 10
"""The empirical distribution is used up to the score that this many rows exceed."""
MIN_TAIL_PROBABILITY = 0.002
SLOPE_PROBABILITIES = (0.3, 0.03)
"""The tail's decay is measured between the scores that these shares of the rows exceed."""
BULK_PROBABILITIES = (0.5, 0.15)
"""Outliers are judged by the decay between the scores that these shares exceed, which they hardly move."""
OUTLIER_LEVEL = 2.5
"""A score that a power-law tail with this decay makes rarer than 1 in 300 is an unlabelled anomaly."""
DEPENDENT_OUTLIER_LEVEL = 3.0
"""The same for autocorrelated scores, in which a single ordinary excursion makes a bump and a gap."""
POWER_LAW_OFFSET = 2.0
"""The origin of that power law lies this many widths of the bulk below the median."""
GAP_SHARES = np.geomspace(0.004, 0.12, 30)
"""The shares of anomalies that a gap in the scores may separate from the normal rows."""
GAP_WINDOW = 1.25
"""The decay at a share is measured between that share divided and multiplied by this."""
GAP_REFERENCE_FACTORS = (2, 5)
"""It is compared with the decay between these multiples of the share."""
MIN_GAP_RATIO = 3.0
MIN_ROWS_ABOVE_GAP = 8
BATCH_COUNT = 10
"""The effective sample size is estimated from this many runs of consecutive scores."""
TAIL_SHAPE_PER_ROW = 1.0
"""Each independent row adds this to the shape of the tail. With few, extreme scores are less surprising."""
MIN_INDEPENDENT_SHARE = 0.2
"""Scores with a smaller effective sample size for each row are autocorrelated."""
MIN_DECADE_WIDTH = 1e-6
"""The width of a tail in which all scores are equal, relative to that score."""


class TailModel(Persistent, tag="tail_model"):
    """The distribution of raw scores: empirical in its bulk, and with an exponential tail beyond.

    Few or autocorrelated scores determine that tail poorly, and make it heavier.

    Parameters
    ----------
    raw_scores : ndarray
        The scores of normal rows that the detector was not fitted on, in the order of the stream.
    """

    def __init__(self, raw_scores: np.ndarray) -> None:
        effective_count = _count_independent_rows(raw_scores)
        self.tail_shape = TAIL_SHAPE_PER_ROW * effective_count
        """The shape of the Lomax distribution that an exponential tail of uncertain scale amounts to."""
        raw_scores = _drop_outliers(raw_scores, effective_count)
        last_probability = min(max(MIN_TAIL_ROWS / len(raw_scores), MIN_TAIL_PROBABILITY), 0.5)
        levels = np.linspace(0, -np.log10(last_probability), KNOT_COUNT)
        # Tied scores get the lowest of their levels, which is the probability of a score at least as high.
        self.knots, first_indices = np.unique(np.quantile(raw_scores, 1 - 10**-levels), return_index=True)
        self.levels = levels[first_indices]
        self.last_level = levels[-1]
        low, high = np.quantile(raw_scores, 1 - np.array(SLOPE_PROBABILITIES))
        decade_count = np.log10(SLOPE_PROBABILITIES[0] / SLOPE_PROBABILITIES[1])
        min_width = MIN_DECADE_WIDTH * (1 + abs(high))
        self.decade_width = max((high - low) / decade_count or raw_scores.std(), min_width)
        """The rise of the raw score over which the tail probability falls tenfold."""

    def transform(self, raw_scores: np.ndarray) -> np.ndarray:
        """Return -log10 of the probability that a normal row has at least each of `raw_scores`."""
        excess = (raw_scores - self.knots[-1]) / self.decade_width
        bulk_levels = np.interp(raw_scores, self.knots, self.levels)
        levels = np.where(excess > MIN_DECADE_WIDTH, self.last_level + excess, bulk_levels)
        return self.tail_shape * np.log10(1 + np.log(10) * levels / self.tail_shape)


def _count_independent_rows(raw_scores: np.ndarray) -> float:
    """Return the effective sample size of the consecutive `raw_scores`, by the batch means of their ranks."""
    if len(raw_scores) <= BATCH_COUNT:
        return len(raw_scores)
    ranks = rankdata(raw_scores)
    batch_variance = np.var([batch.mean() for batch in np.array_split(ranks, BATCH_COUNT)], ddof=1)
    if batch_variance == 0:
        return len(raw_scores)
    return min(float(BATCH_COUNT * ranks.var() / batch_variance), len(raw_scores))


def _drop_outliers(raw_scores: np.ndarray, effective_count: float) -> np.ndarray:
    """Drop the scores of unlabelled anomalies, which would otherwise use up the false-alarm rate.

    Real normal rows have heavy tails, so a score must lie beyond a power law or a gap to be dropped.
    """
    median, high = np.quantile(raw_scores, 1 - np.array(BULK_PROBABILITIES))
    if high == median:
        return raw_scores
    log_scores = np.log1p((raw_scores - median).clip(0) / (POWER_LAW_OFFSET * (high - median)))
    decade_width = np.log1p(1 / POWER_LAW_OFFSET) / np.log10(BULK_PROBABILITIES[0] / BULK_PROBABILITIES[1])
    is_independent = effective_count >= MIN_INDEPENDENT_SHARE * len(raw_scores)
    level = OUTLIER_LEVEL if is_independent else DEPENDENT_OUTLIER_LEVEL
    limit = decade_width * (level + np.log10(BULK_PROBABILITIES[0]))
    if is_independent:
        limit = min(limit, _find_gap(log_scores))
    return raw_scores[log_scores <= limit]


def _find_gap(log_scores: np.ndarray) -> float:
    """Return the score at which the tail is far sparser than just below it, or infinity if there is none."""
    shares = GAP_SHARES[len(log_scores) * GAP_SHARES >= MIN_ROWS_ABOVE_GAP]
    if not len(shares):
        return np.inf
    factors = np.array([1 / GAP_WINDOW, GAP_WINDOW, *GAP_REFERENCE_FACTORS])
    top, bottom, reference_top, reference_bottom = np.quantile(log_scores, 1 - np.outer(factors, shares))
    widths = (top - bottom) / np.log(factors[1] / factors[0])
    reference_widths = (reference_top - reference_bottom) / np.log(factors[3] / factors[2])
    ratios = np.divide(widths, reference_widths, out=np.zeros(len(shares)), where=reference_widths > 0)
    index = ratios.argmax()
    return (top[index] + bottom[index]) / 2 if ratios[index] > MIN_GAP_RATIO else np.inf
