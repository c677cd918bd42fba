"""Replaces the ensemble's outputs by those of trivial predictors for as long as those do better."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch, pad_columns, repeat_value, stack_features
from ...features.names import (
    ERROR_SCALE,
    LEVEL,
    LONG_SEASONAL_NAIVE,
    NAIVE_LAST_VALUE,
    RECENT_MEDIAN,
    SEASONAL_NAIVE,
)
from ...storage.persistent import Persistent
from ..portfolio.base import get_loss_quantile

ENSEMBLE = 0
"""The index of the ensemble among the candidates. The trivial predictors follow it."""
TRIVIAL_PREDICTORS = {
    NAIVE_LAST_VALUE: "NaiveLastValue",
    RECENT_MEDIAN: "RecentMedian",
    SEASONAL_NAIVE: "SeasonalNaive",
    LONG_SEASONAL_NAIVE: "LongSeasonalNaive",
}
"""The features that predict a numeric target, with the names under which they appear among the members."""
LAST_VALUE, MEDIAN, SEASONAL, LONG_SEASONAL = range(1, 5)
CANDIDATE_COUNT = 1 + len(TRIVIAL_PREDICTORS)
REFERENCE_FEATURES = (ERROR_SCALE, *TRIVIAL_PREDICTORS)
"""The columns of a table of references. Each trivial predictor has its index among the candidates."""
SCALE = 0
MAX_RESIDUAL = 1e100
"""Larger scaled residuals are clipped, so that their squares stay finite."""


class FallbackConfig(NamedTuple):
    """The tuning constants of the fallback. Regrets are in mean losses of the best trivial predictor."""

    max_regret: float = 8.0
    """The cap on a trivial predictor's regret, and on the ensemble's deficit. It bounds the recovery time."""
    max_lead: float = 60.0
    """The cap on the ensemble's lead. A long good record must outlast a run of correlated bad batches."""
    reserve_rate: float = 0.35
    """The share of its gains that the ensemble keeps once its lead exceeds `max_regret`."""
    max_step: float = 6.0
    """The cap on the change from one batch, so that one bad day does not change the leader."""
    max_row_regret: float = 5.0
    """The cap on the regret from one row, so that one series does not decide for the others."""
    blend_width: float = 2.0
    """Candidates whose regrets differ by less than this are averaged."""
    handicap: float = 0.03
    """The lead that the ensemble gains with each row, so that it wins a tie."""
    missing_season_regret: float = 1.0
    """The regret of the long season in a row where it is unknown, so that it starts without weight."""
    unit_rows: int = 20
    """The rows over which the unit of the regrets is averaged. A batch of n rows counts as sqrt(n)."""
    max_unit_ratio: float = 10.0
    """The cap on one batch's loss in that average, relative to the unit."""
    min_unit: float = 1e-3
    """The floor on the unit, for targets that a trivial predictor predicts exactly."""
    max_unit: float = 1.5
    """The cap on the unit. Scaled errors are only larger while the scales lag behind a change."""
    max_squared_unit: float = 10.0
    """The same for squared errors, which have longer tails."""
    implausible_scales: float = 100.0
    """A seasonal value this many error scales from both other predictors is a sentinel or in an old unit."""
    outlying_scales: float = 8.0
    """A prediction is outlying if it is this many error scales outside the range of the trivial ones."""


CONFIG = FallbackConfig()
"""A named tuple, so that the compiled functions can read it."""


class RegretTracker(Persistent, tag="regret_tracker"):
    """Cumulative loss differences between the ensemble and some trivial predictors, as in a CUSUM test.

    The sums are capped, so the time to follow a change does not depend on the length of the history.

    Parameters
    ----------
    candidate_count : int
        The number of trivial predictors, plus one for the ensemble.
    is_squared : bool
        Whether the losses are squared errors.
    """

    def __init__(self, candidate_count: int, is_squared: bool = False) -> None:
        self.is_squared = is_squared
        self.lead = CONFIG.blend_width
        """The ensemble's advantage over the blend of trivial predictors."""
        self.regrets = np.zeros(candidate_count - 1)
        """Each trivial predictor's excess loss over the best one."""
        self.unit = 0.0
        """The recent mean loss of the best trivial predictor, or 0 before the first batch."""

    def compute_fallback_share(self) -> float:
        """Return the total weight of the trivial predictors."""
        if self.lead >= CONFIG.blend_width:
            return 0.0
        return min(0.5 - self.lead / (2 * CONFIG.blend_width), 1.0)

    def compute_trivial_weights(self) -> np.ndarray:
        """Return how the trivial predictors divide their share."""
        return _convert_regrets_to_weights(self.regrets)

    def distrust_ensemble(self) -> None:
        """Discard all evidence, and give the trivial predictors all of the weight."""
        self.lead = -CONFIG.blend_width
        self.regrets = np.zeros(len(self.regrets))
        self.unit = 0.0

    def add_losses(self, losses: np.ndarray, weights: np.ndarray, is_validation: bool) -> None:
        """Add one batch of `losses` by row and candidate. Rows whose weight is 0 are ignored.

        The rows of a batch are correlated, so n rows count as sqrt(n). A validation set spans many batches,
        so `CONFIG.max_step` does not apply to it.
        """
        max_step = CONFIG.max_lead if is_validation else CONFIG.max_step
        max_unit = CONFIG.max_squared_unit if self.is_squared else CONFIG.max_unit
        self.lead, self.unit = _add_losses(
            losses, weights, self.regrets, self.lead, self.unit, max_step, max_unit
        )


class SeriesFallback(Persistent, tag="series_fallback"):
    """The fallback for a numeric target. Errors are divided by the error scale of each row's series.

    The tracker `overall` ranks the trivial predictors and sets their share. Two groups of rows have a tracker
    of their own. In *outlying* rows the ensemble is far from all trivial predictors: either it foresees a
    spike, or it fails on that series. *Distant* rows lie further ahead than usual, where only the seasonal
    naive predictor is comparable.

    Parameters
    ----------
    loss : {"absolute", "squared"} or float
        The loss to compare. A float is the quantile of a pinball loss.
    """

    def __init__(self, loss: str | float) -> None:
        self.loss = loss
        is_squared = loss == "squared"
        self.overall = RegretTracker(CANDIDATE_COUNT, is_squared)
        self.outlying = RegretTracker(2, is_squared)
        self.distant = RegretTracker(2, is_squared)
        self.has_record = False
        """Whether the ensemble has been scored on any row."""

    def get_trivial_weights(self) -> dict[str, float]:
        """Return the positive weights of the trivial predictors in an ordinary row, by name."""
        weights = (self.overall.compute_fallback_share() * self.overall.compute_trivial_weights()).tolist()
        return {
            name: weight for name, weight in zip(TRIVIAL_PREDICTORS.values(), weights, strict=True) if weight
        }

    def blend_outputs(self, rows: Batch, outputs: np.ndarray, remoteness: np.ndarray | None) -> np.ndarray:
        """Return the ensemble's `outputs` for `rows`, blended with the trivial predictors."""
        uses_distant = remoteness is not None and self.distant.compute_fallback_share()
        if not (
            uses_distant or self.overall.compute_fallback_share() or self.outlying.compute_fallback_share()
        ):
            return outputs
        candidates, weights = self.weight_candidates(rows, outputs, remoteness)
        return (candidates * weights).sum(axis=1, keepdims=True)

    def weight_candidates(
        self, rows: Batch, outputs: np.ndarray, remoteness: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions and their weights, by row and candidate.

        `remoteness` says from 0 to 1 how far each row lies beyond the usual horizon, if any row does.
        """
        references = stack_features(rows, REFERENCE_FEATURES)
        candidates, outlying_mask, _ = _get_candidates(references, outputs)
        shares = np.where(
            outlying_mask, self._compute_outlying_share(), self.overall.compute_fallback_share()
        )
        shares[np.isnan(references[:, LAST_VALUE])] = 0.0
        weights = np.empty(candidates.shape)
        weights[:, ENSEMBLE] = 1 - shares
        weights[:, 1:] = shares[:, None] * self.overall.compute_trivial_weights()
        if remoteness is not None:
            is_eligible = ~outlying_mask & ~np.isnan(references[:, SEASONAL])
            moved_share = np.where(is_eligible, remoteness * self.distant.compute_fallback_share(), 0.0)
            weights[:, SEASONAL] += moved_share * weights[:, ENSEMBLE]
            weights[:, ENSEMBLE] *= 1 - moved_share
        return candidates, weights

    def initialise_from_labels(self, rows: Batch) -> None:
        """Until it has a record, assume that on a time series the ensemble is no better than a constant."""
        is_time_series = rows.schema.time_column is not None or LEVEL in rows.schema.feature_indices
        if self.has_record or not is_time_series:
            return
        rows = rows.drop_zero_weights()
        if not len(rows):
            return
        self.overall.distrust_ensemble()
        references = stack_features(rows, REFERENCE_FEATURES)
        candidates, _, _ = _get_candidates(references, np.full((len(rows), 1), np.median(rows.y)))
        self._rank_candidates(rows, candidates, references, is_validation=False)

    def score_outputs(self, rows: Batch, outputs: np.ndarray, is_validation: bool) -> None:
        """Compare the ensemble's out-of-sample `outputs` for the labelled `rows` with the trivial ones."""
        references = stack_features(rows, REFERENCE_FEATURES)
        candidates, outlying_mask, has_outlying_rows = _get_candidates(references, outputs)
        if has_outlying_rows:
            trivial_outputs = candidates[:, 1:] @ self.overall.compute_trivial_weights()
            pair = np.column_stack([candidates[:, ENSEMBLE], trivial_outputs])
            outlying_references = np.where(outlying_mask[:, None], references, np.nan)
            self.outlying.add_losses(*self._compute_losses(rows, pair, outlying_references), is_validation)
            # Rows that fall back on their own must not count against the ensemble in the other rows.
            share = self._compute_outlying_share()
            candidates[outlying_mask, ENSEMBLE] = pair[outlying_mask] @ (1 - share, share)
        self._rank_candidates(rows, candidates, references, is_validation)
        self.has_record = self.has_record or bool(np.isfinite(references[:, SCALE]).any())

    def score_long_horizon(self, rows: Batch, outputs: np.ndarray, is_validation: bool) -> None:
        """Compare the `outputs` of the long-horizon weights with the seasonal naive predictor."""
        references = stack_features(rows, REFERENCE_FEATURES)
        pair = np.column_stack([outputs[:, 0], references[:, SEASONAL]])
        self.distant.add_losses(*self._compute_losses(rows, pair, references), is_validation)

    def _rank_candidates(
        self, rows: Batch, candidates: np.ndarray, references: np.ndarray, is_validation: bool
    ) -> None:
        penalty = CONFIG.missing_season_regret * (self.overall.unit or 1.0)
        losses, weights = self._compute_losses(rows, candidates, references, penalty)
        self.overall.add_losses(losses, weights, is_validation)

    def _compute_outlying_share(self) -> float:
        return (self.outlying if self.outlying.unit else self.overall).compute_fallback_share()

    def _compute_losses(
        self, rows: Batch, candidates: np.ndarray, references: np.ndarray, season_penalty: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled losses of `candidates`, and row weights that are 0 where a loss is NaN.

        `season_penalty` is added to the long season's loss in each row where `references` lacks it.
        """
        weights = repeat_value(1.0, len(candidates)) if rows.weights is None else rows.weights.astype(float)
        losses = np.empty(candidates.shape)
        quantile = get_loss_quantile(self.loss)
        is_squared = self.loss == "squared"
        _fill_losses(candidates, rows.y, references, quantile, is_squared, season_penalty, losses, weights)
        return losses, weights


class FrequencyFallback(Persistent, tag="frequency_fallback"):
    """The fallback for class probabilities: the recent class frequencies, compared by the Brier score."""

    half_life: ClassVar[int] = 2000
    """The half-life of the class counts, in effective samples."""
    max_share: ClassVar[float] = 0.99
    """The ensemble keeps a small share, so that the probabilities still rank the rows."""

    def __init__(self) -> None:
        self.tracker = RegretTracker(2)
        self.class_counts = np.zeros((1, 1))

    def get_trivial_weights(self) -> dict[str, float]:
        share = self._compute_share()
        return {"ClassFrequencies": share} if share else {}

    def blend_outputs(self, probabilities: np.ndarray) -> np.ndarray:
        share = self._compute_share()
        if not share:
            return probabilities
        return (1 - share) * probabilities + share * self._compute_frequencies(probabilities.shape[1])

    def score_outputs(
        self, probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray, sample_rows: float
    ) -> None:
        """Score out-of-sample `probabilities` against one-hot `targets`, and then count those."""
        class_count = targets.shape[1]
        if self.class_counts.any():
            candidates = (probabilities, self._compute_frequencies(class_count))
            losses = np.column_stack([((candidate - targets) ** 2).sum(axis=1) for candidate in candidates])
            # The scores are bounded, and a rare class's few rows must not be capped, so they are pooled.
            pooled_losses = np.average(losses, axis=0, weights=weights)
            sample_count = math.ceil(len(losses) / sample_rows)
            self.tracker.add_losses(np.tile(pooled_losses, (sample_count, 1)), np.ones(sample_count), False)
        decay = 0.5 ** (len(targets) / (self.half_life * sample_rows))
        self.class_counts = decay * pad_columns(self.class_counts, class_count) + weights @ targets

    def _compute_share(self) -> float:
        return min(self.tracker.compute_fallback_share(), self.max_share)

    def _compute_frequencies(self, class_count: int) -> np.ndarray:
        return pad_columns(self.class_counts, class_count) / self.class_counts.sum()


def _get_candidates(references: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the predictions by row and candidate, the outlying rows' mask, and whether there are any."""
    candidates = references.copy()
    candidates[:, ENSEMBLE] = outputs[:, 0]
    outlying_mask = np.empty(len(references), bool)
    has_outlying_rows = _complete_candidates(candidates, references, outlying_mask)
    return candidates, outlying_mask, has_outlying_rows


@jit_compile
def _complete_candidates(candidates: np.ndarray, references: np.ndarray, outlying_mask: np.ndarray) -> bool:
    """Replace missing and implausible predictions by those of simpler candidates.

    Fills `outlying_mask`, and returns whether any row is outlying.
    """
    has_outlying_rows = False
    for row in range(len(candidates)):
        scale = references[row, SCALE]
        lowest = np.inf
        highest = -np.inf
        for index in range(1, CANDIDATE_COUNT):
            value = candidates[row, index]
            is_usable = np.isfinite(value)
            if is_usable and index >= SEASONAL:
                deviation = min(
                    abs(value - candidates[row, LAST_VALUE]), abs(value - candidates[row, MEDIAN])
                )
                is_usable = deviation <= CONFIG.implausible_scales * scale
            if not is_usable:
                candidates[row, index] = candidates[row, LAST_VALUE if index == SEASONAL else index - 1]
            lowest = min(lowest, candidates[row, index])
            highest = max(highest, candidates[row, index])
        distance = max(lowest - candidates[row, ENSEMBLE], candidates[row, ENSEMBLE] - highest)
        outlying_mask[row] = distance > CONFIG.outlying_scales * scale
        has_outlying_rows |= outlying_mask[row]
    return has_outlying_rows


@jit_compile
def _fill_losses(
    candidates: np.ndarray,
    y: np.ndarray,
    references: np.ndarray,
    quantile: float,
    is_squared: bool,
    season_penalty: float,
    losses: np.ndarray,
    weights: np.ndarray,
) -> None:
    for row in range(len(y)):
        scale = references[row, SCALE]
        for index in range(candidates.shape[1]):
            residual = (y[row] - candidates[row, index]) / scale
            if not np.isfinite(residual) or np.isinf(scale):
                weights[row] = 0.0
            size = min(abs(residual), MAX_RESIDUAL)
            slope = quantile if residual > 0 else 1 - quantile
            losses[row, index] = size * size if is_squared else 2 * slope * size
            if index == LONG_SEASONAL and np.isnan(references[row, index]):
                losses[row, index] += season_penalty


@jit_compile
def _add_losses(
    losses: np.ndarray,
    weights: np.ndarray,
    regrets: np.ndarray,
    lead: float,
    unit: float,
    max_step: float,
    max_unit: float,
) -> tuple[float, float]:
    """Update the `regrets` of a `RegretTracker` in place, and return its new `lead` and `unit`."""
    sample_size = math.sqrt(np.count_nonzero(weights))
    if not sample_size:
        return lead, unit
    trivial_loss = _average_losses(losses, weights, math.inf, False)[1:].min()
    if unit:
        rate = min(sample_size / CONFIG.unit_rows, 0.5)
        unit += rate * (min(trivial_loss, CONFIG.max_unit_ratio * unit) - unit)
    else:
        unit = trivial_loss
    unit = min(max(unit, CONFIG.min_unit), max_unit)

    steps = _average_losses(losses, weights, CONFIG.max_row_regret * unit, True) * (sample_size / unit)
    trivial_steps = steps[1:]
    gain = (_convert_regrets_to_weights(regrets) * trivial_steps).sum() - steps[ENSEMBLE]
    threshold = max(lead, CONFIG.max_regret)
    lead += min(max(gain + CONFIG.handicap * sample_size, -max_step), max_step)
    if lead > threshold:
        lead = threshold + CONFIG.reserve_rate * (lead - threshold)
    _add_regrets(regrets, trivial_steps, max_step)
    return min(max(lead, -CONFIG.max_regret), CONFIG.max_lead), unit


@jit_compile
def _convert_regrets_to_weights(regrets: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1, and fall linearly to 0 at a regret of `CONFIG.blend_width`."""
    weights = np.maximum(CONFIG.blend_width - regrets, 0.0)
    return weights / weights.sum()


@jit_compile
def _add_regrets(regrets: np.ndarray, steps: np.ndarray, max_step: float) -> None:
    """Add `steps` to `regrets`. Both are taken relative to their minimum, and capped."""
    min_step = steps.min()
    for index in range(len(regrets)):
        regrets[index] += min(steps[index] - min_step, max_step)
    min_regret = regrets.min()
    for index in range(len(regrets)):
        regrets[index] = min(regrets[index] - min_regret, CONFIG.max_regret)


@jit_compile
def _average_losses(losses: np.ndarray, weights: np.ndarray, limit: float, is_relative: bool) -> np.ndarray:
    """Return each candidate's weighted mean loss, less each row's lowest if `is_relative`, up to `limit`."""
    totals = np.zeros(losses.shape[1])
    total_weight = 0.0
    for row in range(len(losses)):
        if weights[row] > 0:
            total_weight += weights[row]
            offset = losses[row].min() if is_relative else 0.0
            for index in range(len(totals)):
                totals[index] += weights[row] * min(losses[row, index] - offset, limit)
    return totals / total_weight
