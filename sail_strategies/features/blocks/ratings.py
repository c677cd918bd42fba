"""Online ratings for entities that meet, such as two players, or a student and a question."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch
from ...storage.persistent import Persistent
from ..entities import EntityKey
from ..hash_table import HashTable
from ..hashing import hash_entities
from ..matchups import MAX_CLASSES, Matchup
from ..names import format_key
from ..targets import TargetNames, count_target_columns, has_class_labels
from .base import EVERY_VIEW, RECENT, FeatureBlock, FeatureSpec

# Variances of a rating, in log odds or in units of `REGRESSION_UNIT`.
ENTITY_VARIANCE = 0.6
CONTEXT_VARIANCE = 0.15
INTERCEPT_VARIANCE = 4.0
# The variance that a rating gains with each of its rows. `SLOW_DRIFT` settles near Elo's K factor of 16.
NEGLIGIBLE_DRIFT = 1e-5
SLOW_DRIFT = 0.002
FAST_DRIFT = 0.02

REGRESSION_UNIT = 0.5
"""In standard deviations of the target. A row then carries as much information as an even binary outcome."""
MAX_Z_SCORE = 4
MIN_MOMENT_RATE = 1e-3
MIN_OUTCOME_VARIANCE = 1e-3

# The fields of a belief.
RATING = 0
VARIANCE_CHANGE = 1
# The elements of `Ratings.moments`.
ROW_COUNT = 0
MEAN = 1
VARIANCE = 2


@dataclass(frozen=True)
class RatingTerm(Persistent, tag="rating_term"):
    """One summand of a row's score: the rating of the entity `key`, times `sign`.

    Terms with the same `namespace` give the same rating to equal values.
    """

    key: EntityKey
    namespace: int
    sign: float
    prior_variance: float
    drift: float


class Ratings(FeatureBlock, tag="ratings"):
    """Ratings with Gaussian uncertainty, which an extended Kalman filter updates after each row.

    Parameters
    ----------
    description : str
        The part of the feature names that tells this model from others, such as "recent rating".
    terms : tuple of RatingTerm
        The summands of a row's score, which is the main feature. The first two are the entities that meet.
    reports_entities : bool
        Whether the ratings of those two are features too.
    """

    def __init__(self, description: str, terms: tuple[RatingTerm, ...], reports_entities: bool) -> None:
        self.description = description
        intercept = RatingTerm((), -1, 1.0, INTERCEPT_VARIANCE, NEGLIGIBLE_DRIFT)
        self.terms = (*terms, intercept)
        self.reported_term_count = 2 if reports_entities else 0
        self.beliefs = HashTable((MAX_CLASSES - 1, 2))
        """By entity and target column, the rating and the change of its variance from the prior."""
        self.moments = np.zeros(3)
        """Running moments of a regression target."""

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        sources = tuple(dict.fromkeys(name for term in self.terms for name in term.key))
        first, second = (format_key(term.key) for term in self.terms[:2])
        pair = f"{first} {'minus' if self.terms[1].sign < 0 else 'plus'} {second}"
        targets = target_names.columns[: MAX_CLASSES - 1]
        specs = [
            FeatureSpec(f"{pair}: {self.description} for {target}", sources, EVERY_VIEW) for target in targets
        ]
        return specs + [
            FeatureSpec(f"{format_key(term.key)}: {self.description} for {target}", term.key, RECENT)
            for term in self.terms[: self.reported_term_count]
            for target in targets
        ]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        beliefs = self.beliefs.get_values(self._compute_term_keys(rows))
        ratings = beliefs[:, :-1, : count_target_columns(rows.schema), RATING]
        signs = np.array([term.sign for term in self.terms[:-1]])
        return [
            (ratings * signs[:, None]).sum(1),
            ratings[:, : self.reported_term_count].reshape(len(rows), -1),
        ]

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        keys = self._compute_term_keys(rows)
        slots = self.beliefs.insert_keys(keys.ravel()).reshape(keys.shape)
        parameters = np.array([(term.sign, term.prior_variance, term.drift) for term in self.terms])
        targets = np.ascontiguousarray(targets[:, : MAX_CLASSES - 1])
        _update_ratings(
            self.beliefs.values, slots, parameters, targets, has_class_labels(rows.schema), self.moments
        )

    def _compute_term_keys(self, rows: Batch) -> np.ndarray:
        return np.column_stack([hash_entities(rows, term.key) + term.namespace for term in self.terms])


def create_ratings(matchup: Matchup) -> Iterator[Ratings]:
    """Yield the rating models of `matchup`, which differ in how fast ratings move and in their contexts."""
    first_name, second_name = matchup.columns
    first = RatingTerm((first_name,), 0, 1.0, ENTITY_VARIANCE, SLOW_DRIFT)
    if matchup.shares_entities:
        second = replace(first, key=(second_name,), sign=-1.0 if matchup.are_opponents else 1.0)
        yield Ratings("rating", (first, second), reports_entities=True)
        fast_terms = tuple(replace(term, drift=FAST_DRIFT) for term in (first, second))
        yield Ratings("recent rating", fast_terms, reports_entities=False)
        for context in matchup.contexts:
            context_terms = tuple(
                RatingTerm(term.key + context, 1, term.sign, CONTEXT_VARIANCE, SLOW_DRIFT / 2)
                for term in (first, second)
            )
            yield Ratings(
                f"rating by {format_key(context)}", (first, second, *context_terms), reports_entities=False
            )
        return

    # Either side may be the one that changes, as a student does while the questions stay the same.
    first = replace(first, drift=NEGLIGIBLE_DRIFT)
    second = replace(first, key=(second_name,), namespace=1)
    context_terms = tuple(
        RatingTerm(key, 2 + index, 1.0, CONTEXT_VARIANCE, FAST_DRIFT)
        for index, key in enumerate(matchup.contexts)
    )
    for name, terms in (
        (first_name, (replace(first, drift=FAST_DRIFT), second)),
        (second_name, (first, replace(second, drift=FAST_DRIFT))),
    ):
        yield Ratings(f"rating with changing {name}", terms + context_terms, reports_entities=False)


@jit_compile
def _update_ratings(
    beliefs: np.ndarray,
    slots: np.ndarray,
    parameters: np.ndarray,
    targets: np.ndarray,
    is_binary: bool,
    moments: np.ndarray,
) -> None:
    """Update the `beliefs` at each row's `slots`. `parameters` has each term's sign, variance and drift."""
    signs = parameters[:, 0]
    prior_variances = parameters[:, 1]
    drifts = parameters[:, 2]
    for row in range(len(targets)):
        for column in range(targets.shape[1]):
            target = targets[row, column]
            score = 0.0
            score_variance = 0.0
            for term in range(len(signs)):
                score += signs[term] * beliefs[slots[row, term], column, RATING]
                score_variance += prior_variances[term] + beliefs[slots[row, term], column, VARIANCE_CHANGE]

            if is_binary:
                probability = 1 / (1 + np.exp(-score))
                information = max(probability * (1 - probability), MIN_OUTCOME_VARIANCE)
                gradient = target - probability
            else:
                moments[ROW_COUNT] += 1
                rate = max(1 / moments[ROW_COUNT], MIN_MOMENT_RATE)
                moments[MEAN] += rate * (target - moments[MEAN])
                moments[VARIANCE] += rate * ((target - moments[MEAN]) ** 2 - moments[VARIANCE])
                z_score = (target - moments[MEAN]) / np.sqrt(moments[VARIANCE]) if moments[VARIANCE] else 0.0
                information = REGRESSION_UNIT**2
                gradient = information * (
                    min(max(z_score, -MAX_Z_SCORE), MAX_Z_SCORE) / REGRESSION_UNIT - score
                )

            for term in range(len(signs)):
                slot = slots[row, term]
                variance = prior_variances[term] + beliefs[slot, column, VARIANCE_CHANGE]
                gain = variance / (1 + information * score_variance)
                variance = min(variance * (1 - gain * information) + drifts[term], 2 * prior_variances[term])
                beliefs[slot, column, RATING] += signs[term] * gain * gradient
                beliefs[slot, column, VARIANCE_CHANGE] = variance - prior_variances[term]
