"""Aggregates of each entity's recent rows, which need no labels."""

from collections.abc import Hashable, Sequence

import numpy as np

from ...data.batch import Batch
from ..event_log import EntityEventLog, EntityEvents, WindowAggregates
from ..hashing import hash_entities
from ..means import divide_or_nan
from ..ordering import MIN_FUTURE_GAP, MIN_OUTLIER_STEPS
from ..scaling import mask_extreme_values
from ..targets import TargetNames
from ..window_features import AMOUNT_AGGREGATES, WindowFeature
from .base import TREES, FeatureBlock, FeatureSpec

EXACT_FLOAT_BITS = 53


class TimeWindows(FeatureBlock, tag="time_windows"):
    """Computes `features`, which must all have the same roles.

    A row sees the rows that arrived before it, including those earlier in its own call, unless they are
    later in time. So a batch gets the same features as its rows would get one by one.

    Parameters
    ----------
    features : sequence of WindowFeature
        What to compute.
    time_column : hashable
        The column of event times.
    are_timestamps : bool
        Whether that column holds timestamps.
    time_step : float
        The typical interval between its values.
    """

    uses_labels = False

    def __init__(
        self, features: Sequence[WindowFeature], time_column: Hashable, are_timestamps: bool, time_step: float
    ) -> None:
        self.features = tuple(features)
        self.roles = features[0].roles
        self.time_column = time_column
        self.are_timestamps = are_timestamps
        self.windows = sorted({feature.window for feature in features if feature.window})
        self.amount_columns = _list_columns(features, AMOUNT_AGGREGATES)
        self.counterpart_columns = _list_columns(features, ("distinct",))
        max_disorder = max(MIN_OUTLIER_STEPS * time_step, MIN_FUTURE_GAP if are_timestamps else 0)
        measure_count = 1 + 2 * len(self.amount_columns)
        self.log = EntityEventLog(self.windows, measure_count, len(self.counterpart_columns), max_disorder)

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        return [
            FeatureSpec(
                feature.format_name(key, self.are_timestamps),
                (*key, self.time_column)
                if feature.column is None
                else (*key, self.time_column, feature.column),
                TREES,
            )
            for key in self.roles
            for feature in self.features
        ]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        return self.compute_call_features(rows, np.arange(len(rows)))

    def compute_call_features(self, rows: Batch, call_indices: np.ndarray) -> list[np.ndarray]:
        events = self._build_events(rows)
        event_indices = call_indices[:, None] * len(self.roles) + np.arange(len(self.roles))
        aggregates = self.log.compute_aggregates(events, event_indices.ravel())
        table = np.empty((len(events.keys), len(self.features)))
        for index, feature in enumerate(self.features):
            table[:, index] = self._compute_feature(feature, events, aggregates)
        return [table.reshape(len(rows), -1)]

    def update_inputs(self, rows: Batch) -> None:
        self.log.append_events(self._build_events(rows))

    def _build_events(self, rows: Batch) -> EntityEvents:
        """Return an event for each row and role. Its measures are 1, and each amount and its presence."""
        measures = np.ones((len(rows), 1 + 2 * len(self.amount_columns)))
        for index, name in enumerate(self.amount_columns):
            amounts = mask_extreme_values(rows.column(name))
            is_present = ~np.isnan(amounts)
            measures[:, 1 + 2 * index] = np.where(is_present, amounts, 0.0)
            measures[:, 2 + 2 * index] = is_present
        counterparts = np.empty((len(rows), len(self.counterpart_columns)))
        for index, name in enumerate(self.counterpart_columns):
            counterparts[:, index] = hash_entities(rows, (name,)) % 2**EXACT_FLOAT_BITS
        keys = np.column_stack([hash_entities(rows, key) for key in self.roles]).ravel()
        arrays = (rows.column(self.time_column), measures, counterparts)
        return EntityEvents(keys, *(array.repeat(len(self.roles), axis=0) for array in arrays))

    def _compute_feature(
        self, feature: WindowFeature, events: EntityEvents, aggregates: WindowAggregates
    ) -> np.ndarray:
        if feature.aggregate == "age":
            return aggregates.ages
        if feature.aggregate == "total":
            return aggregates.row_counts
        if feature.aggregate == "is_first":
            return 1 - np.sign(aggregates.row_counts)
        window = self.windows.index(feature.window)
        if feature.aggregate == "count":
            return aggregates.sums[:, window, 0] + 1
        if feature.aggregate == "distinct":
            return aggregates.distinct_counts[:, window, self.counterpart_columns.index(feature.column)]

        measure = 1 + 2 * self.amount_columns.index(feature.column)
        earlier_sums, earlier_counts = aggregates.sums[:, window, measure : measure + 2].T
        amounts, counts = events.measures[:, measure : measure + 2].T
        if feature.aggregate == "sum":
            return earlier_sums + amounts
        if feature.aggregate == "mean":
            return divide_or_nan(earlier_sums + amounts, earlier_counts + counts)
        return divide_or_nan(amounts * earlier_counts, np.abs(earlier_sums) * counts)


def _list_columns(features: Sequence[WindowFeature], aggregates: Sequence[str]) -> list[Hashable]:
    return list(dict.fromkeys(feature.column for feature in features if feature.aggregate in aggregates))
