"""Predicts rare spikes of a numeric target that one input column announces, such as a promotion flag.

The members cannot learn an effect from a handful of rows: their leaves are larger, their windows are too
short, and their losses are robust to outliers.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...data.batch import Batch
from ...features.names import ERROR_SCALE, RECENT_MEDIAN
from ...storage.persistent import Persistent
from .fallback import RegretTracker

COMPARISONS = {"==": np.equal, ">=": np.greater_equal, "<=": np.less_equal}


@dataclass(frozen=True)
class SpikeConfig:
    """The tuning constants of `SpikeModel`."""

    central_quantiles: tuple[float, float] = (0.05, 0.95)
    """These bound the central range of the scaled deviations from the recent median."""
    min_range_multiple: float = 5.0
    """A spike deviates by more than this many widths of that range."""
    min_occasions: int = 3
    """A rule needs spikes at this many separate times, so that one bad day does not create it."""
    min_precision: float = 0.7
    """The share of the rows matching a rule that must be spikes."""


class Condition(NamedTuple):
    column: Hashable
    comparison: str
    value: Any


class SpikeRule(Persistent, tag="spike_rule"):
    """Predicts `factor` times the recent median plus `offset`, where `column` compares true with `value`."""

    def __init__(self, condition: Condition, factor: float, offset: float) -> None:
        self.column = condition.column
        self.comparison = condition.comparison
        self.value = condition.value
        self.factor = factor
        self.offset = offset

    @property
    def condition(self) -> Condition:
        return Condition(self.column, self.comparison, self.value)

    def predict_spikes(self, rows: Batch) -> np.ndarray:
        """Return the prediction for each row, which is NaN if the row does not match."""
        predictions = self.factor * rows.feature(RECENT_MEDIAN).astype(float) + self.offset
        return np.where(_match_rows(rows, self.condition), predictions, np.nan)


class SpikeModel(Persistent, tag="spike_model"):
    """Holds a rule for upward spikes and one for downward spikes. Each serves while it beats the ensemble."""

    config: ClassVar[SpikeConfig] = SpikeConfig()

    def __init__(self) -> None:
        self.rules: dict[int, SpikeRule] = {}
        self.trackers: dict[int, RegretTracker] = {}
        """Both are by the sign of the spikes."""

    def find_rules(self, rows: Batch) -> None:
        """Look for rules in the labelled `rows`. An earlier rule stays until another is found."""
        rows = rows.drop_zero_weights()
        deviations = (rows.y - rows.feature(RECENT_MEDIAN)) / rows.feature(ERROR_SCALE)
        known_deviations = deviations[np.isfinite(deviations)]
        if not len(known_deviations):
            return
        central_range = np.ptp(np.quantile(known_deviations, self.config.central_quantiles))
        limit = self.config.min_range_multiple * max(central_range, 1.0)
        for sign in (1, -1):
            spike_mask = sign * deviations > limit
            condition = self._find_condition(rows, spike_mask)
            if condition is None:
                continue
            if sign not in self.rules or self.rules[sign].column != condition.column:
                self.trackers[sign] = RegretTracker(2)
                self.trackers[sign].distrust_ensemble()
            self.rules[sign] = _fit_rule(rows[spike_mask & _match_rows(rows, condition)], condition)

    def weight_rules(self, rows: Batch) -> Iterator[tuple[Hashable, np.ndarray, np.ndarray]]:
        """Yield each rule's column, and its prediction and weight for each row."""
        for sign, rule in self.rules.items():
            predictions = rule.predict_spikes(rows)
            is_match = np.isfinite(predictions)
            weights = np.where(is_match, self.trackers[sign].compute_fallback_share(), 0.0)
            yield rule.column, np.where(is_match, predictions, 0.0), weights

    def blend_outputs(self, rows: Batch, outputs: np.ndarray) -> np.ndarray:
        for _, predictions, weights in self.weight_rules(rows):
            outputs = (1 - weights[:, None]) * outputs + (weights * predictions)[:, None]
        return outputs

    def score_outputs(self, rows: Batch, outputs: np.ndarray) -> None:
        """Compare each rule with the ensemble's `outputs` on the labelled `rows` that match it."""
        for sign, rule in self.rules.items():
            candidates = np.column_stack([outputs[:, 0], rule.predict_spikes(rows)])
            errors = np.abs(candidates - rows.y[:, None])
            totals = errors.sum(axis=1)
            weights = np.where(totals > 0, 1.0 if rows.weights is None else rows.weights, 0.0)
            if weights.any():
                losses = errors / np.where(totals > 0, totals, 1.0)[:, None]
                self.trackers[sign].add_losses(losses, weights, is_validation=False)

    def _find_condition(self, rows: Batch, spike_mask: np.ndarray) -> Condition | None:
        """Return the sufficiently precise condition that matches the most spikes, if there is one."""
        config = self.config
        if _count_occasions(rows, spike_mask) < config.min_occasions:
            return None
        best_condition = None
        best_count = 0
        for condition in _generate_conditions(rows[spike_mask]):
            match_mask = _match_rows(rows, condition)
            hit_mask = match_mask & spike_mask
            hit_count = int(np.count_nonzero(hit_mask))
            if hit_count <= best_count or hit_count < config.min_precision * np.count_nonzero(match_mask):
                continue
            if _count_occasions(rows, hit_mask) >= config.min_occasions:
                best_condition = condition
                best_count = hit_count
        return best_condition


def _generate_conditions(spikes: Batch) -> Iterator[Condition]:
    """Yield, for each column that is not a time, conditions that many of `spikes` meet."""
    schema = spikes.schema
    for name in schema.sorted_number_names:
        values = spikes.column(name)
        values = values[~np.isnan(values)]
        is_time = name == schema.time_column or schema.column_indices[name] in schema.time_slots
        if is_time or not len(values):
            continue
        # The quartiles allow for some spikes that have another cause.
        lowest, lower, upper, highest = np.quantile(values, (0, 0.25, 0.75, 1), method="nearest").tolist()
        yield from (Condition(name, ">=", value) for value in (lowest, lower))
        yield from (Condition(name, "<=", value) for value in (highest, upper))
        yield Condition(name, "==", Counter(values.tolist()).most_common(1)[0][0])
    for name in sorted(schema.text_names, key=str):
        yield Condition(name, "==", Counter(spikes.column(name).tolist()).most_common(1)[0][0])


def _match_rows(rows: Batch, condition: Condition) -> np.ndarray:
    """Return a mask of the `rows` that meet `condition`. None does if the column's type has changed."""
    values = rows.column(condition.column)
    if (values.dtype == object) == isinstance(condition.value, float):
        return np.zeros(len(rows), bool)
    return COMPARISONS[condition.comparison](values, condition.value)


def _count_occasions(rows: Batch, mask: np.ndarray) -> int:
    """Return the number of separate runs of rows in `mask`, or of their distinct times if that is less."""
    run_count = int(np.count_nonzero(np.diff(np.flatnonzero(mask), prepend=-2) > 1))
    if rows.schema.time_column is None:
        return run_count
    return min(run_count, len(np.unique(rows.column(rows.schema.time_column)[mask])))


def _fit_rule(spikes: Batch, condition: Condition) -> SpikeRule:
    """Return the additive or the multiplicative rule, whichever fits `spikes` better."""
    medians = spikes.feature(RECENT_MEDIAN).astype(float)
    rules = [SpikeRule(condition, 1.0, float(np.median(spikes.y - medians)))]
    if medians.all():
        rules.append(SpikeRule(condition, float(np.median(spikes.y / medians)), 0.0))
    return min(rules, key=lambda rule: np.abs(rule.predict_spikes(spikes) - spikes.y).sum())
