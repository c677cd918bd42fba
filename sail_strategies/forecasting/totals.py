"""Adds up the forecasts of several series, allowing for the correlation of their errors."""

import numpy as np
from scipy.special import ndtri

from .records import Forecast, ForecastRecords
from .steps import group_steps

MOMENT_LEVELS = np.array([0.005, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995])
"""The quantiles of a series' forecast from which its variance is computed."""
MOMENT_WEIGHTS = np.array([0.013, 0.045, 0.11, 0.202, 0.26, 0.202, 0.11, 0.045, 0.013])
"""The probability that each of `MOMENT_LEVELS` stands for."""
PRIOR_CORRELATION = 0.3
"""The correlation between two series' errors until some are scored."""
PRIOR_PAIR_COUNT = 30.0
"""Pairs of errors at which the estimated correlation and its prior count equally."""
MAX_STANDARDIZED_ERROR = 8.0
"""Expected errors. Larger ones are clipped, so that no pair decides the correlation."""
TOTAL_INFLATION = 1.1
"""Widens a total's diversified part, since few scored origins tend to understate the shared errors."""


def estimate_correlations(records: ForecastRecords, errors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean correlation between the errors of two series in one group, for each group of steps.

    The errors are not centred, so a bias that the series share counts as correlation.

    Parameters
    ----------
    records : ForecastRecords
        Scored forecasts.
    errors : ndarray
        Their errors, each divided by its expected size.
    groups : ndarray of int
        The group of each record's series.
    """
    errors = np.clip(errors, -MAX_STANDARDIZED_ERROR, MAX_STANDARDIZED_ERROR)
    errors = errors / (np.sqrt(np.mean(errors**2)) or 1)
    keys = np.column_stack([records.steps, records.origin_periods, groups])
    cells, cell_indices, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    products = np.bincount(cell_indices, errors) ** 2 - np.bincount(cell_indices, errors**2)
    pair_counts = sizes * (sizes - 1.0)
    overall = (products.sum() + PRIOR_PAIR_COUNT * PRIOR_CORRELATION) / (pair_counts.sum() + PRIOR_PAIR_COUNT)
    step_groups = group_steps(cells[:, 0])
    prior_count = PRIOR_PAIR_COUNT + pair_counts.sum() / (step_groups.max() + 1)
    by_step = (np.bincount(step_groups, products) + prior_count * overall) / (
        np.bincount(step_groups, pair_counts) + prior_count
    )
    return np.clip(by_step, 0, 1)


def add_forecasts(
    forecast: Forecast, cells: np.ndarray, correlations: np.ndarray, levels: np.ndarray
) -> Forecast:
    """Return the forecast of the sum over the rows in each cell.

    A sum's variance follows from its terms' variances and their correlation. Its shape goes from that of
    its terms, if they move as one, to a normal distribution, if they are many and independent.

    Parameters
    ----------
    forecast : Forecast
        The terms, with quantiles at `MOMENT_LEVELS` followed by `levels`.
    cells : ndarray of int
        The index of the sum that each row belongs to.
    correlations : ndarray
        For each cell, the correlation between the errors of two of its terms.
    levels : ndarray
        The quantiles to return.
    """
    moment_quantiles, quantiles = np.split(forecast.quantiles, [len(MOMENT_LEVELS)], axis=1)
    variances = (moment_quantiles - forecast.mean[:, None]) ** 2 @ MOMENT_WEIGHTS
    means = np.bincount(cells, forecast.mean)
    max_deviations = np.bincount(cells, np.sqrt(variances))
    total_variances = (1 - correlations) * np.bincount(cells, variances) + correlations * max_deviations**2
    ratios = np.sqrt(total_variances) / np.where(max_deviations > 0, max_deviations, 1)
    ratios = np.where(max_deviations > 0, ratios, 1)[:, None]

    columns = np.column_stack([forecast.median, quantiles])
    comonotone = np.column_stack([np.bincount(cells, column) for column in columns.T]) - means[:, None]
    normal = max_deviations[:, None] * ndtri(np.append(0.5, levels)) * TOTAL_INFLATION
    totals = means[:, None] + ratios * (ratios * comonotone + (1 - ratios) * normal)
    has_negative_term = np.bincount(cells, np.minimum(moment_quantiles[:, 0], columns.min(axis=1)) < 0) > 0
    totals = np.where(has_negative_term[:, None], totals, np.maximum(totals, 0))
    return Forecast(totals[:, 0], means, totals[:, 1:], np.zeros(len(means)), np.zeros(len(means)))
