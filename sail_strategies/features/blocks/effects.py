"""The effect of each entity and category on the target, net of the row's other columns."""

from collections.abc import Hashable

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch, repeat_value
from ..bins import Bins
from ..entities import EntityKey
from ..hash_table import HashTable
from ..hashing import hash_entities
from ..names import EFFECT_SUM, format_key
from ..seasons import DAY
from ..targets import TargetNames, has_class_labels
from ..timeline import NO_TIMES
from .base import EVERY_VIEW, FeatureBlock, FeatureSpec

# Prior variances: of the log odds divided by three, or as a share of a regression target's variance.
KEY_VARIANCE = 0.08
BIN_VARIANCE = 0.3
INTERCEPT_VARIANCE = 100.0
DRIFT_RATE = 1e-5
"""The share of `KEY_VARIANCE` that is added to an effect's variance with each of its rows."""
TERM_KEY_SPACING = 100
"""Added to the keys of each further term, so that equal bin indices of two terms do not collide."""

MIN_PROBABILITY = 1e-4
MAX_LOG_ODDS_STEP = 2
MIN_MOMENT_RATE = 1e-3
WARM_UP_ROWS = 20
MAX_RESIDUAL_Z_SCORE = 5
"""After `WARM_UP_ROWS`, a regression residual is clipped to this many standard deviations."""
NOISE_SHARE = 0.7
"""The share of the residual variance that is attributed to noise, and not to uncertain effects."""
MIN_NOISE = 0.02

# The columns of `AdditiveEffects.beliefs`.
EFFECT = 0
EXPLAINED_SHARE = 1
# The elements of `AdditiveEffects.moments`.
ROW_COUNT = 0
MEAN = 1
VARIANCE = 2
RESIDUAL_VARIANCE = 3


class AdditiveEffects(FeatureBlock, tag="effects"):
    """An online additive model with an independent Gaussian belief about each effect.

    The plain mean of an entity's few labels mostly reflects the other inputs of those rows. Here those inputs
    explain their share first. It follows the click model of Graepel, Candela, Borchert and Herbrich (2010).

    Parameters
    ----------
    keys : tuple of tuple
        The entity keys and categories. Each gives a term and a feature.
    bins : Bins
        The numeric inputs, each of which gives a term.
    timestamp_column : hashable or None
        If given, the hour and the weekday are terms.
    """

    def __init__(self, keys: tuple[EntityKey, ...], bins: Bins, timestamp_column: Hashable | None) -> None:
        self.keys = keys
        self.bins = bins
        self.timestamp_column = timestamp_column
        self.beliefs = HashTable((2,))
        """For each value of each term, its effect and the share of its prior variance that is explained."""
        self.moments = np.zeros(4)
        """Running moments of a regression target."""

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        specs = [FeatureSpec(f"{format_key(key)}: effect", key, EVERY_VIEW) for key in self.keys]
        key_names = [name for key in self.keys for name in key]
        sources = tuple(dict.fromkeys([*key_names, *self.bins.edges]))
        return [*specs, FeatureSpec(EFFECT_SUM, sources, EVERY_VIEW)]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        effects = self.beliefs.get_values(self._compute_term_keys(rows))[:, :, EFFECT]
        return [effects[:, : len(self.keys)], effects.sum(1, keepdims=True)]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        term_keys = self._compute_term_keys(rows)
        prior_variances = repeat_value(BIN_VARIANCE, term_keys.shape[1])
        prior_variances[: len(self.keys)] = KEY_VARIANCE
        prior_variances[-1] = INTERCEPT_VARIANCE
        y = targets[:, 0].copy()
        if self.bins.log_floor:
            y = np.log(np.maximum(y, self.bins.log_floor))
        slots = self.beliefs.insert_keys(term_keys.ravel()).reshape(term_keys.shape)
        is_binary = has_class_labels(rows.schema)
        _update_beliefs(self.beliefs.values, slots, y, prior_variances, is_binary, self.moments)

    def _compute_term_keys(self, rows: Batch) -> np.ndarray:
        """Return a key for each row and term. The last term is the intercept."""
        terms = [hash_entities(rows, key) for key in self.keys]
        terms += [edges.searchsorted(rows.column(name)) for name, edges in self.bins.edges.items()]
        seconds = NO_TIMES
        term_count = len(terms) + 1
        if self.timestamp_column is not None:
            seconds = np.ascontiguousarray(rows.local_time(self.timestamp_column))
            term_count += 2
        keys = np.zeros((len(rows.numbers), term_count), np.int64)
        _fill_term_keys(np.array(terms, np.int64, ndmin=2), seconds, keys)
        return keys


@jit_compile
def _fill_term_keys(terms: np.ndarray, seconds: np.ndarray, keys: np.ndarray) -> None:
    """Write `terms`, by term and row, and then the hour and weekday of any `seconds`, to the zeros `keys`.

    A multiple of `TERM_KEY_SPACING` is added to each term. A missing time counts as the epoch.
    """
    for row in range(len(seconds)):
        days = 0.0 if np.isnan(seconds[row]) else seconds[row] / DAY
        keys[row, -3] = int(days * 24 % 24)
        keys[row, -2] = int(days % 7)
    for row in range(terms.shape[1]):
        for term in range(len(terms)):
            keys[row, term] = terms[term, row]
    for row in range(len(keys)):
        for term in range(keys.shape[1]):
            keys[row, term] += TERM_KEY_SPACING * term


@jit_compile
def _update_beliefs(
    beliefs: np.ndarray,
    slots: np.ndarray,
    y: np.ndarray,
    prior_variances: np.ndarray,
    is_binary: bool,
    moments: np.ndarray,
) -> None:
    """Apply one Kalman update for each row to the `beliefs` at its `slots`."""
    for row in range(len(y)):
        score = 0.0
        score_variance = 0.0
        for term in range(len(prior_variances)):
            score += beliefs[slots[row, term], EFFECT]
            score_variance += prior_variances[term] * (1 - beliefs[slots[row, term], EXPLAINED_SHARE])

        if is_binary:
            probability = min(max(1 / (1 + np.exp(-score)), MIN_PROBABILITY), 1 - MIN_PROBABILITY)
            residual = (y[row] - probability) / (probability * (1 - probability))
            noise = 1 / (3 * probability * (1 - probability))
            noise = max(noise, abs(residual) * min(score_variance, 1.0) / MAX_LOG_ODDS_STEP)
        else:
            moments[ROW_COUNT] += 1
            rate = max(1 / moments[ROW_COUNT], MIN_MOMENT_RATE)
            residual = y[row] - score
            if moments[ROW_COUNT] > WARM_UP_ROWS:
                limit = MAX_RESIDUAL_Z_SCORE * moments[RESIDUAL_VARIANCE] ** 0.5
                residual = min(max(residual, -limit), limit)
            squared_residual = residual**2 if moments[ROW_COUNT] > 1 else 0.0
            moments[MEAN] += rate * (y[row] - moments[MEAN])
            moments[VARIANCE] += rate * ((y[row] - moments[MEAN]) ** 2 - moments[VARIANCE])
            moments[RESIDUAL_VARIANCE] += rate * (squared_residual - moments[RESIDUAL_VARIANCE])
            noise = NOISE_SHARE * moments[RESIDUAL_VARIANCE] / (moments[VARIANCE] + 1e-300)
            noise = min(max(noise, MIN_NOISE), 1.0)

        for term in range(len(prior_variances)):
            slot = slots[row, term]
            unexplained_share = 1 - beliefs[slot, EXPLAINED_SHARE]
            gain = prior_variances[term] * unexplained_share / (score_variance + noise)
            drift = DRIFT_RATE * KEY_VARIANCE / prior_variances[term]
            beliefs[slot, EFFECT] += gain * residual
            beliefs[slot, EXPLAINED_SHARE] = 1 - min(unexplained_share * (1 - gain) + drift, 1.0)
