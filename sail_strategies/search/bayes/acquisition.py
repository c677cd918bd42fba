"""Acquisition functions, which rate how useful it is to evaluate each candidate next."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr

MAX_VALUE_SAMPLE_COUNT = 16  # Monte Carlo samples of the maximum, for max-value entropy.


@dataclass(frozen=True)
class AcquisitionInput:
    """The surrogate's predictions for the candidates, as standardized scores, and exploration settings."""

    mean: np.ndarray
    std: np.ndarray
    best_value: float
    xi: float
    kappa: float
    rng: np.random.Generator

    def compute_z_scores(self) -> np.ndarray:
        """Return the predicted improvement over `best_value + xi`, in standard deviations."""
        return (self.mean - self.best_value - self.xi) / self.std


def _compute_normal_log_density(z: np.ndarray) -> np.ndarray:
    return -(z * z + np.log(2 * np.pi)) / 2


def compute_improvement_probability(inputs: AcquisitionInput) -> np.ndarray:
    return ndtr(inputs.compute_z_scores())


def compute_expected_improvement(inputs: AcquisitionInput) -> np.ndarray:
    z = inputs.compute_z_scores()
    return inputs.std * (z * ndtr(z) + np.exp(_compute_normal_log_density(z)))


def compute_upper_confidence_bound(inputs: AcquisitionInput) -> np.ndarray:
    return inputs.mean + inputs.kappa * inputs.std


def compute_max_value_entropy(inputs: AcquisitionInput) -> np.ndarray:
    """Return the information gained about the highest score (Wang and Jegelka, 2017)."""
    samples = inputs.rng.normal(inputs.mean, inputs.std, (MAX_VALUE_SAMPLE_COUNT, len(inputs.mean)))
    maxima = np.maximum(samples.max(axis=1, keepdims=True), inputs.best_value)
    gamma = (maxima - inputs.mean) / inputs.std
    log_cdf = log_ndtr(gamma)
    return (gamma * np.exp(_compute_normal_log_density(gamma) - log_cdf) / 2 - log_cdf).mean(axis=0)


Acquisition = Callable[[AcquisitionInput], np.ndarray]

ACQUISITIONS: dict[str, Acquisition] = {
    "poi": compute_improvement_probability,
    "ei": compute_expected_improvement,
    "ucb": compute_upper_confidence_bound,
    "mes": compute_max_value_entropy,
}
