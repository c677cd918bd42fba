"""Estimates the seasonal pattern and the linear trend of many series at once.

Each function takes a `window` with one row per series, in which NaN marks a missing value.
"""

import numpy as np

from ..features import average_present
from .recursive import compute_posterior

CYCLE_DECAYS = np.array([1.0, 0.9, 0.75, 0.55, 0.3])
"""The candidate ratios between the weight of a cycle and that of the next."""
ERRORS_PER_OBSERVATION = 3
"""Neighbouring errors are correlated, so this many count as one observation in choosing a decay."""
MAX_EXTENSION_SHARE = 0.5
"""Extrapolation changes a moving average by at most this share, so that a positive one stays positive."""
MIN_CYCLES = 2
"""Complete cycles that a series needs before its seasonal pattern is estimated."""


def estimate_season(window: np.ndarray, season_length: int, is_multiplicative: np.ndarray) -> np.ndarray:
    """Return the seasonal effects by classical decomposition, shrunk towards 0 as far as noise explains them.

    Column `j` of the result belongs to the window's columns `j`, `j + season_length` and so on. An effect
    is a share of the level in the rows marked `is_multiplicative`, and is in the target's unit otherwise.
    """
    row_count, width = window.shape
    if season_length == 1 or width < MIN_CYCLES * season_length:
        return np.zeros((row_count, season_length))
    trend = _compute_centred_means(window, season_length)
    deviations = (window - trend) / np.where(is_multiplicative[:, None], trend, 1)
    padded = np.pad(deviations, [(0, 0), (0, -width % season_length)], constant_values=np.nan)
    cycles = padded.reshape(row_count, -1, season_length).swapaxes(0, 1)
    plain_means = np.nan_to_num(average_present(cycles))
    counts = np.count_nonzero(~np.isnan(cycles), axis=0)
    effects = _average_recent_cycles(cycles)
    effects -= effects.mean(axis=1, keepdims=True)

    degrees_of_freedom = np.maximum(counts - 1, 0).sum(axis=1)
    noise_variance = np.nansum((cycles - plain_means) ** 2, axis=(0, 2)) / np.maximum(degrees_of_freedom, 1)
    effect_variance = (counts * effects**2).sum(axis=1) / (season_length - 1)
    noise_share = noise_variance / np.where(effect_variance > 0, effect_variance, np.inf)
    has_cycles = np.count_nonzero(~np.isnan(window), axis=1) >= MIN_CYCLES * season_length
    return effects * np.where(has_cycles, np.clip(1 - noise_share, 0, 1), 0)[:, None]


def remove_season(window: np.ndarray, effects: np.ndarray, is_multiplicative: np.ndarray) -> np.ndarray:
    """Return `window` without the `effects` that `estimate_season` found in it."""
    repeated = effects[:, np.arange(window.shape[1]) % effects.shape[1]]
    factors = np.where(is_multiplicative[:, None], 1 + repeated, 1)
    return np.where(is_multiplicative[:, None], window / factors, window - repeated)


def fit_lines(window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's least-squares line, as its value just before the row's first value and its slope."""
    is_present = ~np.isnan(window)
    positions = np.arange(window.shape[1]) - is_present.argmax(axis=1)[:, None] + 1.0
    positions[~is_present] = np.nan
    mean_positions = average_present(positions.T)
    mean_values = average_present(window.T)
    centred = positions - mean_positions[:, None]
    covariances = np.nansum(centred * (window - mean_values[:, None]), axis=1)
    slopes = covariances / np.maximum(np.nansum(centred**2, axis=1), 0.5)
    return mean_values - slopes * mean_positions, slopes


def _average_recent_cycles(cycles: np.ndarray) -> np.ndarray:
    """Average `cycles`, of shape (cycles, series, phases), with a decay that predicts each next one."""
    decays = CYCLE_DECAYS[:, None, None]
    means = np.zeros((len(CYCLE_DECAYS), *cycles.shape[1:]))
    weight_sums = np.zeros_like(means)
    losses = np.zeros(means.shape[:2])
    for cycle in cycles:
        is_present = ~np.isnan(cycle)
        errors = np.where(is_present, cycle - means, 0)
        losses += np.abs(errors).sum(axis=2)
        weight_sums = weight_sums * decays + is_present
        means += errors / np.maximum(weight_sums, 1)
    counts = np.count_nonzero(~np.isnan(cycles), axis=(0, 2))
    return (compute_posterior(losses, counts / ERRORS_PER_OBSERVATION)[:, :, None] * means).sum(axis=0)


def _compute_centred_means(window: np.ndarray, length: int) -> np.ndarray:
    """Return the moving average over one cycle around each value. Near the ends, it is extrapolated."""
    is_present = ~np.isnan(window)
    sums = np.pad(np.where(is_present, window, 0).cumsum(axis=1), [(0, 0), (1, 0)])
    counts = np.pad(is_present.cumsum(axis=1), [(0, 0), (1, 0)])
    with np.errstate(invalid="ignore", divide="ignore"):
        means = (sums[:, length:] - sums[:, :-length]) / (counts[:, length:] - counts[:, :-length])
    last_start = means.shape[1] - 1
    first_starts = np.minimum(is_present.argmax(axis=1), last_start)[:, None]
    last_starts = np.full_like(first_starts, last_start)

    def get_means(starts: np.ndarray) -> np.ndarray:
        return np.take_along_axis(means, np.clip(starts, first_starts, last_starts), axis=1)

    first_slopes = (get_means(first_starts + length) - get_means(first_starts)) / length
    last_slopes = (get_means(last_starts) - get_means(last_starts - length)) / length
    positions = np.arange(window.shape[1])
    starts = positions - (length - 1) / 2
    centred = (get_means(positions - length // 2) + get_means(positions - (length - 1) // 2)) / 2
    extension = first_slopes * np.minimum(starts - first_starts, 0) + last_slopes * np.maximum(
        starts - last_starts, 0
    )
    max_extension = MAX_EXTENSION_SHARE * np.abs(centred)
    return centred + np.clip(extension, -max_extension, max_extension)
