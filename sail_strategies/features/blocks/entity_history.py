"""Each entity's labelled history: its mean targets, its typical inputs and the age of its labels."""

from collections.abc import Hashable

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch
from ...data.schema import Schema
from ..entities import ColumnNames, EntityKey
from ..hashing import hash_entities
from ..means import SUM, WEIGHT, KeyedMeans, divide_or_nan
from ..names import format_key, format_memory
from ..scaling import mask_extreme_values
from ..targets import MAX_TRACKED_CLASSES, TargetNames, count_target_columns, has_class_labels
from .base import EVERY_VIEW, LASTING, RECENT, FeatureBlock, FeatureSpec

VIEWS_BY_TARGET_RATE = {1.0: RECENT, 0.4: RECENT, 0.15: RECENT, 0.04: LASTING, 0.002: LASTING}
TARGET_RATES = tuple(VIEWS_BY_TARGET_RATE)
DEVIATION_RATE = 0.002
PRIOR_ROWS = 3
"""An entity's deviation from the overall mean is shrunk as if it had this many more rows at that mean."""
FAST_INPUT_RATE = 0.5
SLOW_INPUT_RATE = 0.04
MAX_REPORTED_COUNT = 100
"""The label count is capped, because an ever-growing feature would only tell the date."""

# The columns of `EntityHistory.means` are the row count, the last time, three groups for the inputs (fast
# mean, slow mean, variance), and then a group with `TARGET_GROUP_RATES` for each target column.
ROW_COUNT = 0
LAST_TIME = 1
FIRST_INPUT = 2
TARGET_GROUP_RATES = (*TARGET_RATES, DEVIATION_RATE, 1.0, 1.0)
DEVIATION = len(TARGET_RATES)
LAST_POSITIVE_TIME = DEVIATION + 1
LAST_NEGATIVE_TIME = DEVIATION + 2
MAX_CORRECTED_RATE = 0.04
"""A correction reaches faster means only if it concerns the entity's last labelled row."""


class EntityHistory(FeatureBlock, tag="entity_history"):
    """Statistics of the labelled rows of each entity.

    Parameters
    ----------
    key : tuple
        The columns that identify an entity.
    input_columns : tuple
        The numeric columns that are compared with the entity's own means.
    time_column : hashable or None
        Without one, ages are counted in labelled rows.
    tracks_targets : bool
        False if the entities are series, whose targets `SeriesHistory` tracks.
    """

    def __init__(
        self, key: EntityKey, input_columns: ColumnNames, time_column: Hashable | None, tracks_targets: bool
    ) -> None:
        self.key = key
        self.input_columns = input_columns
        self.time_column = time_column
        self.tracks_targets = tracks_targets
        self.row_count = 0
        self.overall_means = np.zeros(MAX_TRACKED_CLASSES)
        self.means = KeyedMeans()
        self.has_early_targets = False

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        specs = [self._describe_feature("label count"), self._describe_feature("time since last label")]
        for comparison, views in (
            ("minus recent mean", RECENT),
            ("z-score", LASTING),
            ("over mean", LASTING),
        ):
            specs += [
                self._describe_feature(f"{name} {comparison}", views, (name,)) for name in self.input_columns
            ]
        if not self.tracks_targets:
            return specs
        for target, mean in zip(target_names.columns, target_names.means, strict=True):
            for rate, views in VIEWS_BY_TARGET_RATE.items():
                specs.append(self._describe_feature(f"{mean}, {format_memory(rate)}", views))
            specs.append(self._describe_feature(f"{mean} above overall", EVERY_VIEW))
            if target_names.classes:
                specs.append(self._describe_feature(f"time since {target}"))
                specs.append(self._describe_feature(f"time since other than {target}"))
        return specs

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        sums, weights = self.means.read(hash_entities(rows, self.key), len(self._list_rates(rows.schema)))
        if self.has_early_targets:
            self._include_early_targets(sums, weights, rows.schema)
        means = divide_or_nan(sums, weights)
        times = self._get_times(rows)
        inputs = self._get_inputs(rows)
        fast_means, slow_means, variances = (means[:, self._get_input_group(index)] for index in range(3))
        features = [
            np.minimum(weights[:, ROW_COUNT, None], MAX_REPORTED_COUNT),
            times - means[:, LAST_TIME, None],
            inputs - fast_means,
            divide_or_nan(inputs - slow_means, np.sqrt(variances)),
            divide_or_nan(inputs, np.abs(slow_means)),
        ]
        for start in self._list_target_groups(rows.schema):
            deviation = start + DEVIATION
            features.append(means[:, start:deviation])
            features.append(sums[:, deviation, None] / (weights[:, deviation, None] + PRIOR_ROWS))
            if has_class_labels(rows.schema):
                features.append(times - means[:, start + LAST_POSITIVE_TIME : start + LAST_NEGATIVE_TIME + 1])
        return features

    def update_targets(self, rows: Batch, targets: np.ndarray) -> None:
        rates = np.array(self._list_rates(rows.schema))
        table = self.means.table
        table.widen_values(len(rates))
        slots = table.insert_keys(hash_entities(rows, self.key))
        if self.time_column is None:
            times = np.arange(self.row_count, self.row_count + len(rows), dtype=float)
        else:
            times = np.ascontiguousarray(rows.column(self.time_column))
        tracked_targets = np.ascontiguousarray(targets[:, : len(self._list_target_groups(rows.schema))])
        inputs = self._get_inputs(rows)
        _update_totals(
            table.values, slots, rates, times, inputs, tracked_targets, self.overall_means, self.row_count
        )
        self.row_count += len(rows)

    def record_early_targets(self, rows: Batch, targets: np.ndarray) -> None:
        """Advance the time of each entity's last label of each class, which is idempotent."""
        if self.time_column is None or not has_class_labels(rows.schema):
            return
        self.has_early_targets = True
        table = self.means.table
        table.widen_values(len(self._list_rates(rows.schema)))
        slots = table.insert_keys(hash_entities(rows, self.key))
        times = rows.column(self.time_column)
        for index, start in enumerate(self._list_target_groups(rows.schema)):
            columns = start + np.where(targets[:, index] > 0, LAST_POSITIVE_TIME, LAST_NEGATIVE_TIME)
            cells = (slots[np.isfinite(times)], columns[np.isfinite(times)])
            last_times, weights = table.values[:, SUM], table.values[:, WEIGHT]
            last_times[cells] = np.where(weights[cells] > 0, last_times[cells], -np.inf)
            np.maximum.at(last_times, cells, times[np.isfinite(times)])
            weights[cells] = 1.0

    def correct_targets(self, rows: Batch, targets: np.ndarray, previous_targets: np.ndarray) -> None:
        keys = hash_entities(rows, self.key)
        rates = np.array(self._list_rates(rows.schema))
        sums, _ = self.means.read(keys, len(rates))
        is_last_row = self._get_times(rows) == sums[:, LAST_TIME, None]
        changes = np.zeros_like(sums)
        for index, start in enumerate(self._list_target_groups(rows.schema)):
            columns = slice(start, start + DEVIATION + 1)
            change = (targets - previous_targets)[:, index, None]
            changes[:, columns] = np.where(is_last_row | (rates[columns] <= MAX_CORRECTED_RATE), change, 0.0)
        self.means.adjust_sums(keys, changes)
        self.record_early_targets(rows, targets)

    def _include_early_targets(self, sums: np.ndarray, weights: np.ndarray, schema: Schema) -> None:
        """Update the copies `sums` and `weights` as if an early label of the rarer side had been learned.

        A model that was trained on mature labels then responds to a known positive at once.
        """
        last_times = np.where(weights[:, LAST_TIME] > 0, sums[:, LAST_TIME], -np.inf)
        decays = 1 - np.array(TARGET_GROUP_RATES[: DEVIATION + 1])
        for index, start in enumerate(self._list_target_groups(schema)):
            is_positive_rare = self.overall_means[index] < 0.5
            column = start + (LAST_POSITIVE_TIME if is_positive_rare else LAST_NEGATIVE_TIME)
            has_early_label = (weights[:, column] > 0) & (sums[:, column] > last_times)
            values = np.full(len(decays), 1.0 if is_positive_rare else 0.0)
            values[DEVIATION] -= self.overall_means[index]
            cells = (has_early_label, slice(start, start + DEVIATION + 1))
            sums[cells] = sums[cells] * decays + values
            weights[cells] = weights[cells] * decays + 1

    def _describe_feature(
        self, name: str, views: tuple[str, ...] = RECENT, inputs: ColumnNames = ()
    ) -> FeatureSpec:
        return FeatureSpec(f"{format_key(self.key)}: {name}", self.key + inputs, views)

    def _get_input_group(self, group_index: int) -> slice:
        start = FIRST_INPUT + group_index * len(self.input_columns)
        return slice(start, start + len(self.input_columns))

    def _list_target_groups(self, schema: Schema) -> range:
        """Return the first column of `means` for each tracked target column."""
        start = FIRST_INPUT + 3 * len(self.input_columns)
        group_count = count_target_columns(schema) if self.tracks_targets else 0
        return range(start, start + group_count * len(TARGET_GROUP_RATES), len(TARGET_GROUP_RATES))

    def _list_rates(self, schema: Schema) -> list[float]:
        input_count = len(self.input_columns)
        input_rates = [FAST_INPUT_RATE] * input_count + [SLOW_INPUT_RATE] * 2 * input_count
        return [0.0, 1.0, *input_rates, *TARGET_GROUP_RATES * len(self._list_target_groups(schema))]

    def _get_inputs(self, rows: Batch) -> np.ndarray:
        indices = [rows.schema.column_indices[name] for name in self.input_columns]
        return mask_extreme_values(rows.numbers.take(indices, axis=1))

    def _get_times(self, rows: Batch) -> np.ndarray:
        if self.time_column is None:
            return np.full((len(rows), 1), float(self.row_count))
        return rows.column(self.time_column)[:, None]


@jit_compile
def _update_totals(
    totals: np.ndarray,
    slots: np.ndarray,
    rates: np.ndarray,
    times: np.ndarray,
    inputs: np.ndarray,
    targets: np.ndarray,
    overall_means: np.ndarray,
    previous_row_count: int,
) -> None:
    """Add each row to the `totals` at its slot, and to the cumulative `overall_means`."""

    def add_value(slot: int, column: int, value: float) -> None:
        if not np.isnan(value):
            totals[slot, SUM, column] = totals[slot, SUM, column] * (1 - rates[column]) + value
            totals[slot, WEIGHT, column] = totals[slot, WEIGHT, column] * (1 - rates[column]) + 1

    input_count = inputs.shape[1]
    for row in range(len(slots)):
        slot = slots[row]
        last_time = totals[slot, SUM, LAST_TIME] if totals[slot, WEIGHT, LAST_TIME] else -np.inf
        add_value(slot, ROW_COUNT, 1.0)
        add_value(slot, LAST_TIME, times[row])
        for index in range(input_count):
            slow_column = FIRST_INPUT + input_count + index
            slow_mean = totals[slot, SUM, slow_column] / totals[slot, WEIGHT, slow_column]
            add_value(slot, FIRST_INPUT + index, inputs[row, index])
            add_value(slot, slow_column, inputs[row, index])
            add_value(slot, slow_column + input_count, (inputs[row, index] - slow_mean) ** 2)
        for index in range(targets.shape[1]):
            target = targets[row, index]
            start = FIRST_INPUT + 3 * input_count + index * len(TARGET_GROUP_RATES)
            overall_means[index] += (target - overall_means[index]) / (previous_row_count + row + 1)
            for column in range(start, start + DEVIATION):
                add_value(slot, column, target)
            add_value(slot, start + DEVIATION, target - overall_means[index])
            time_column = start + (LAST_POSITIVE_TIME if target else LAST_NEGATIVE_TIME)
            recorded_time = totals[slot, SUM, time_column]
            has_later_early_label = totals[slot, WEIGHT, time_column] and recorded_time > max(
                last_time, times[row]
            )
            if not has_later_early_label:
                add_value(slot, time_column, times[row])
