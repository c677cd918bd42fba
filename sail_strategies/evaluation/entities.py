"""Errors and recent predictions for each entity."""

from typing import Any

import numpy as np
import pandas as pd

from ..storage.persistent import Persistent
from ..tasks import get_task
from .baselines import ENTITY_LAST_VALUE
from .labelled import LabelledRows
from .layout import hash_entities

MAX_ENTITIES = 50_000
"""At twice this number, the entities with the fewest rows are dropped."""
MAX_LOGGED_ROWS = 100_000
MAX_LOGGED_ROWS_PER_ENTITY = 400
"""The number of latest rows that each entity may keep, unless `MAX_LOGGED_ROWS` binds first."""
MAX_LOGGED_ROWS_OF_ONE_SERIES = 2000
LOG_COLUMNS = ["row", "seconds", "actual", "predicted", "lower", "upper"]

Entity = tuple[Any, ...]


class EntityErrors(Persistent, tag="entity_errors"):
    """Sums the losses of the model, and of the last-value baseline, for each entity."""

    def __init__(self) -> None:
        self._sums: dict[Entity, tuple[float, ...]] = {}
        """The row count, the model's loss, and the two losses on the rows that can be compared."""

    def list_entities(self) -> list[Entity]:
        return list(self._sums)

    def add_rows(self, scored: LabelledRows, weight: int = 1) -> None:
        """Add the losses of `scored`, times `weight`. A weight of -1 removes rows."""
        task = get_task(scored.rows.schema)
        losses = task.compute_losses(scored.rows, scored.prediction)
        last_values = scored.baselines[ENTITY_LAST_VALUE]
        baseline_losses = task.compute_losses(scored.rows, last_values)
        compared_losses = np.where(np.isnan(last_values.values), 0, [losses, baseline_losses])
        terms = [np.ones(len(scored)), losses, *compared_losses]

        codes, entities = pd.factorize(scored.entities)
        sums = weight * np.column_stack([np.bincount(codes, term) for term in terms])
        no_sums = (0.0,) * len(terms)
        sums = sums + np.array([self._sums.get(entity, no_sums) for entity in entities])
        self._sums.update(zip(entities, map(tuple, sums.tolist()), strict=True))
        if len(self._sums) > 2 * MAX_ENTITIES:
            self._sums = dict(sorted(self._sums.items(), key=lambda item: item[1])[-MAX_ENTITIES:])

    def build_table(self, key_names: list[Any]) -> pd.DataFrame:
        """Return `rows`, `error` and `scaled_error`, indexed by the entity's values of `key_names`."""
        row_counts, losses, compared_losses, baseline_losses = np.reshape(
            list(self._sums.values()), (-1, 4)
        ).T
        columns = {
            "rows": row_counts.round().astype(np.int64),
            "error": losses / np.maximum(row_counts, 1),
            "scaled_error": compared_losses / np.where(baseline_losses > 0, baseline_losses, np.nan),
        }
        return pd.DataFrame(columns, pd.MultiIndex.from_tuples(list(self._sums), names=key_names or [None]))


class PredictionLog(Persistent, tag="prediction_log"):
    """The latest scored rows of each entity of a regression, with their predictions and intervals."""

    def __init__(self) -> None:
        self._entity_hashes = np.empty(0, np.uint64)
        self._table = np.empty((0, len(LOG_COLUMNS)))
        self._unmerged_parts: list[tuple[np.ndarray, np.ndarray]] = []

    def add_rows(self, scored: LabelledRows, seconds: np.ndarray) -> None:
        """Log the rows of `scored`, whose timestamps are `seconds`."""
        hashes = (
            np.zeros(len(scored), np.uint64) if scored.entities is None else hash_entities(scored.entities)
        )
        bounds = scored.prediction.interval
        if bounds is None:
            bounds = np.full((len(scored), 2), np.nan)
        table = np.column_stack(
            [scored.row_numbers, seconds, scored.rows.y, scored.prediction.values, bounds]
        )
        self._unmerged_parts.append((hashes, table))
        if sum(len(part) for part, _ in self._unmerged_parts) > len(self._table) // 4:
            self._merge_parts()

    def correct_labels(self, row_numbers: np.ndarray, y: np.ndarray) -> None:
        self._merge_parts()
        _, log_indices, indices = np.intersect1d(self._table[:, 0], row_numbers, return_indices=True)
        self._table[log_indices, LOG_COLUMNS.index("actual")] = y[indices]

    def build_table(self, entities: list[Entity], key_names: list[Any]) -> pd.DataFrame:
        """Return the logged rows of `entities`, indexed by the entity's values of `key_names`."""
        hashes, values = self._select_retained_rows()
        table = pd.DataFrame(values, columns=LOG_COLUMNS).astype({"row": np.int64})
        table.insert(1, "time", pd.to_datetime(table.pop("seconds").round(), unit="s"))
        if not key_names:
            return table
        entity_hashes = hash_entities(np.fromiter(entities, object, len(entities)))
        indices = pd.Index(entity_hashes).get_indexer(hashes)
        index = pd.MultiIndex.from_tuples(entities, names=key_names).take(indices[indices >= 0])
        return table[indices >= 0].set_axis(index)

    def _merge_parts(self) -> None:
        self._entity_hashes, self._table = self._select_retained_rows()
        self._unmerged_parts = []

    def _select_retained_rows(self) -> tuple[np.ndarray, np.ndarray]:
        hashes = np.concatenate([self._entity_hashes, *(part for part, _ in self._unmerged_parts)])
        table = np.concatenate([self._table, *(part for _, part in self._unmerged_parts)])
        later_row_counts = pd.Series(hashes).groupby(hashes, sort=False).cumcount(ascending=False).to_numpy()
        limit = MAX_LOGGED_ROWS_PER_ENTITY if hashes.any() else MAX_LOGGED_ROWS_OF_ONE_SERIES
        indices = np.flatnonzero(later_row_counts < limit)[-MAX_LOGGED_ROWS:]
        return hashes[indices], table[indices]
