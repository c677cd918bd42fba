"""Finds the entities of a stream, and computes each row's residual from its entity's own forecast."""

from collections.abc import Hashable

import numpy as np

from ..compiled import jit_compile
from ..data.batch import Batch, pad_columns
from ..features.column_statistics import list_columns
from ..features.entities import EntityKey
from ..features.hashing import hash_entities
from ..storage.persistent import Persistent
from .columns import count_categories, read_numbers, select_number_slots

LEVEL_RATE = 0.5
"""The weight of the latest value in the forecast."""
AVERAGE_RATE = 0.1
"""The weight of the latest value in the moving average, which shows shifts that the noise hides."""
MAX_AVERAGE_LAG = 2.0
"""In mean absolute residuals. The average stays this near to the forecast, so that it ends with a fault."""
SCALE_ROWS = 200
"""The number of an entity's rows over which its absolute residuals are averaged."""
WARMUP_ROWS = 10
"""An entity has residuals from this many values on."""
MAX_UPDATE = 4.0
"""In mean absolute residuals. Clipping keeps a spike out of the forecasts for the following rows."""
MAX_RESIDUAL = 1e6
MAX_ENTITIES = 50_000
"""Beyond this, the entity that was seen least recently is forgotten."""
LEVEL, AVERAGE, SCALE, COUNT, TIME = range(5)
STATE_FIELD_COUNT = 5
RESIDUAL_FEATURE, AVERAGE_FEATURE = range(2)
FEATURES_PER_SLOT = 2
MAX_STEP_RATIO = 0.7
"""A column identifies entities if it shrinks the steps between the consecutive values of an input so much."""
MIN_ROWS_PER_ENTITY = 4
MIN_ROWS_TO_FIND_ENTITIES = 100


class ResidualTracker(Persistent, tag="residual_tracker"):
    """Forecasts each numeric column of each entity by exponential smoothing.

    A row whose time precedes that of the entity's previous row starts a new sequence, and has no residual.
    """

    def __init__(self) -> None:
        self._states: dict[int, np.ndarray] = {}

    def compute_features(self, rows: Batch, time_column: Hashable, update: bool) -> np.ndarray:
        """Return each row's local time, and the scaled residual and moving average of each of its numbers.

        Earlier `rows` inform later ones. The tracker changes only if `update` is true.
        """
        width = rows.numbers.shape[1]
        entity_ids = np.zeros(len(rows), np.int64) if rows.series_ids is None else rows.series_ids
        ids, inverse = np.unique(entity_ids, return_inverse=True)
        no_state = np.zeros((STATE_FIELD_COUNT, width))
        states = np.array([pad_columns(self._states.get(key, no_state), width) for key in ids.tolist()])
        values = np.ascontiguousarray(read_numbers(rows, list(range(width))))
        features = _smooth_values(values, np.ascontiguousarray(rows.column(time_column)), inverse, states)
        if update:
            for key, state in zip(ids.tolist(), states, strict=True):
                self._states.pop(key, None)
                self._states[key] = state.copy()
            while len(self._states) > MAX_ENTITIES:
                del self._states[next(iter(self._states))]
        has_timestamps = time_column in list_columns(rows.schema, "time")
        local_times = rows.local_time(time_column) if has_timestamps else np.full(len(rows), np.nan)
        return np.column_stack([local_times, features])


def get_feature_index(feature: int, slot: int) -> int:
    """Return the column of `Batch.features` with `RESIDUAL_FEATURE` or `AVERAGE_FEATURE` of a number slot."""
    return 1 + FEATURES_PER_SLOT * slot + feature


def read_feature(rows: Batch, feature: int, slots: list[int]) -> np.ndarray:
    """Return `RESIDUAL_FEATURE` or `AVERAGE_FEATURE` of the number `slots`, with NaN where it is unknown."""
    indices = [get_feature_index(feature, slot) for slot in slots]
    features = np.empty((len(rows), 0)) if rows.features is None else rows.features
    return pad_columns(features, max(indices) + 1, np.nan)[:, indices]


def read_local_times(rows: Batch) -> np.ndarray:
    """Return each row's local time in seconds, or NaN without timestamps."""
    return np.full(len(rows), np.nan) if rows.features is None else rows.features[:, 0]


@jit_compile
def _smooth_values(
    values: np.ndarray, times: np.ndarray, entities: np.ndarray, states: np.ndarray
) -> np.ndarray:
    """Return the features of `values`, and update `states`, of shape (entities, fields, columns)."""
    features = np.full((len(values), FEATURES_PER_SLOT * values.shape[1]), np.nan)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            state = states[entities[row], :, column]
            value = values[row, column]
            if np.isnan(value):
                continue
            is_new_sequence = state[COUNT] == 0 or times[row] < state[TIME]
            state[TIME] = times[row]
            if is_new_sequence:
                state[LEVEL] = value
                state[AVERAGE] = value
                state[COUNT] = max(state[COUNT], 1)
                continue
            error = value - state[LEVEL]
            average_error = value - state[AVERAGE]
            first_feature = FEATURES_PER_SLOT * column
            if state[COUNT] >= WARMUP_ROWS and state[SCALE] > 0:
                features[row, first_feature + RESIDUAL_FEATURE] = min(abs(error) / state[SCALE], MAX_RESIDUAL)
                limit = MAX_UPDATE * state[SCALE]
                error = min(max(error, -limit), limit)
                average_error = min(max(average_error, -limit), limit)
            state[LEVEL] += LEVEL_RATE * error
            state[SCALE] += (abs(error) - state[SCALE]) / min(state[COUNT], SCALE_ROWS)
            max_lag = MAX_AVERAGE_LAG * state[SCALE]
            lag = state[AVERAGE] + AVERAGE_RATE * average_error - state[LEVEL]
            state[AVERAGE] = state[LEVEL] + min(max(lag, -max_lag), max_lag)
            if state[COUNT] >= WARMUP_ROWS:
                features[row, first_feature + AVERAGE_FEATURE] = state[AVERAGE]
            state[COUNT] += 1
    return features


def find_entity_key(rows: Batch, time_column: Hashable | None) -> EntityKey:
    """Return the column within whose groups the numeric inputs vary least from row to row, or no column."""
    best_key: EntityKey = ()
    best_ratio = MAX_STEP_RATIO
    if len(rows) < MIN_ROWS_TO_FIND_ENTITIES:
        return best_key
    for name in _list_key_candidates(rows, time_column):
        entity_ids = hash_entities(rows, (name,))
        order = np.argsort(entity_ids, kind="stable")
        is_same_entity = np.diff(entity_ids[order]) == 0
        if np.count_nonzero(~is_same_entity) > len(rows) / MIN_ROWS_PER_ENTITY:
            continue
        values = read_numbers(rows, select_number_slots(rows, [name, time_column]))
        grouped_steps = _average_steps(np.diff(values[order], axis=0)[is_same_entity])
        steps = _average_steps(np.diff(values, axis=0))
        varies = (grouped_steps > 0) & (steps > 0)
        ratio = np.min(grouped_steps[varies] / steps[varies], initial=1.0)
        if ratio < best_ratio:
            best_key = (name,)
            best_ratio = ratio
    return best_key


def _list_key_candidates(rows: Batch, time_column: Hashable | None) -> list[Hashable]:
    """Return the category columns, and the integer columns that tell apart the rows of each time."""
    schema = rows.schema
    names = [schema.names[schema.text_columns[slot]] for slot in count_categories(rows)]
    if time_column is None:
        return names
    times = rows.column(time_column)
    if len(np.unique(times)) > len(rows) / 2:
        return names
    for slot, column in schema.slots["number"]:
        values = rows.numbers[:, slot]
        if (values == values.round()).all() and len(np.unique(times + 1j * values)) == len(rows):
            names.append(schema.names[column])
    return names


def _average_steps(steps: np.ndarray) -> np.ndarray:
    """Return the mean absolute value in each column, without NaN. It is 0 for a column that has none."""
    return np.nansum(np.abs(steps), axis=0) / np.count_nonzero(~np.isnan(steps), axis=0).clip(1)
