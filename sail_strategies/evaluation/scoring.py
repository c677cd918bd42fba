"""Scores labelled rows in bulk: overall, against the baselines, by entity and over time."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.schema import Schema
from ..metrics.scorer import CumulativeScorer
from ..storage.persistent import Persistent
from ..tasks import get_task
from .baselines import Baselines
from .entities import EntityErrors, PredictionLog
from .labelled import LabelledRows, concatenate_labelled_rows
from .layout import EntityKey, StreamLayout, find_layout
from .samples import TimeAxis
from .scores import RunScores

MIN_WARM_UP_ROWS = 4000
MIN_WARM_UP_TIMESTAMPS = 4
"""A panel's key and time step show only after a few timestamps, however many rows those have."""
MAX_WARM_UP_CELLS = 2_000_000
MAX_CORRECTABLE_ROWS = 100_000


class RunScorer(Persistent, tag="run_scorer"):
    """Owns every record that depends on the stream's layout.

    The layout is uncertain on the first rows. So these warm-up rows are kept, and are scored again whenever
    the layout changes. Afterwards only the entity key can change, which resets the records by entity.

    Parameters
    ----------
    scorer : CumulativeScorer
        Gives the metrics.
    schema : Schema
        Gives the task.
    first_row, max_points : int
        The number of the first row, and the limit on the points over time.
    """

    def __init__(self, scorer: CumulativeScorer, schema: Schema, first_row: int, max_points: int) -> None:
        self.layout = StreamLayout()
        self._max_points = max_points
        self._model_entity_keys: tuple[EntityKey, ...] = ()
        self._warm_up_parts: list[LabelledRows] | None = []
        self._reset_records(scorer, schema, first_row)

    @property
    def state_row_count(self) -> int:
        """The number of stored rows that each call of `add_rows` processes again."""
        return max(self.baselines.entry_count, sum(map(len, self._warm_up_parts or ())))

    def add_rows(
        self,
        labelled: LabelledRows,
        time_column: Hashable | None,
        entity_keys: Sequence[EntityKey],
        is_correctable: bool,
    ) -> None:
        """Score the next labelled rows.

        `time_column` and `entity_keys` are the model's. `is_correctable` says whether to keep the rows for
        `correct_labels`.
        """
        if self._warm_up_parts is not None:
            labelled = self._warm_up(self._warm_up_parts, labelled, time_column, entity_keys)
        elif tuple(entity_keys) != self._model_entity_keys:
            self._adopt_entity_keys(entity_keys)
        self._model_entity_keys = tuple(entity_keys)

        if get_task(labelled.rows.schema).needs_labels:  # Baselines and errors by entity both need labels.
            if self.layout.entity_key:
                labelled = replace(labelled, entities=self.layout.read_entities(labelled.rows))
            labelled = replace(labelled, baselines=self.baselines.update_and_predict(labelled, self.layout))
        self.scores.add_rows(labelled)
        if self.layout.time_column is not None:
            self.time_axis.add_rows(labelled.row_numbers, self.layout.read_seconds(labelled.rows))

        scored = labelled.select_scored()
        if len(scored):
            self._add_to_entity_records(scored)
        if is_correctable:
            self._keep_for_corrections(labelled)

    def correct_labels(
        self, row_numbers: np.ndarray, new_y: np.ndarray, schema: Schema
    ) -> list[LabelledRows]:
        """Replace the labels of the rows `row_numbers`, as far as they are kept.

        Returns the scored ones among those rows, with their old labels, in parts.
        """
        self._warm_up_parts = None  # Scoring those rows again would undo the correction.
        corrected_parts = []
        for part in self._correctable_parts:
            indices = row_numbers - part.row_numbers[0]
            inside_mask = (indices >= 0) & (indices < len(part))
            if not inside_mask.any():
                continue
            old = part[indices[inside_mask]]
            old.rows.schema = schema
            y = new_y[inside_mask].astype(old.rows.y.dtype)
            part.rows.y[indices[inside_mask]] = y
            self.baselines.correct_labels(self.scores.row_count, old.rows.y, y)
            scored_mask = ~np.isnan(old.prediction.values)
            if scored_mask.any():
                corrected_parts.append(old[scored_mask])
                self._correct_scored_rows(corrected_parts[-1], y[scored_mask])
        return corrected_parts

    def _correct_scored_rows(self, old: LabelledRows, y: np.ndarray) -> None:
        self.scores.correct_labels(old, y)
        self.predictions.correct_labels(old.row_numbers, y)
        if old.entities is not None:
            self.entity_errors.add_rows(old, weight=-1)
            self.entity_errors.add_rows(replace(old, rows=replace(old.rows, y=y)))

    def _reset_records(self, scorer: CumulativeScorer, schema: Schema, first_row: int) -> None:
        self.baselines = Baselines(self.layout.seasons, schema, scorer.needs_probabilities)
        baseline_names = self.baselines.names if get_task(schema).needs_labels else []
        self.scores = RunScores(scorer, baseline_names, first_row, self._max_points)
        self.time_axis = TimeAxis()
        self.entity_errors = EntityErrors()
        self.predictions = PredictionLog()
        self._correctable_parts: deque[LabelledRows] = deque()

    def _warm_up(
        self,
        earlier_parts: list[LabelledRows],
        labelled: LabelledRows,
        time_column: Hashable | None,
        entity_keys: Sequence[EntityKey],
    ) -> LabelledRows:
        """Infer the layout again. Return the rows to score: `labelled`, or all rows if the layout changed."""
        all_rows = concatenate_labelled_rows([*earlier_parts, labelled])
        layout = find_layout(all_rows.rows, time_column, entity_keys)
        self._warm_up_parts = None if _is_warm_up_complete(all_rows, layout) else [all_rows]
        if layout == self.layout:
            return labelled
        self.layout = layout
        self._reset_records(self.scores.scorer, all_rows.rows.schema, int(all_rows.row_numbers[0]))
        return all_rows

    def _adopt_entity_keys(self, entity_keys: Sequence[EntityKey]) -> None:
        if not entity_keys or self.layout.entity_key in entity_keys:
            return
        self.layout = replace(self.layout, entity_key=entity_keys[0])
        self.entity_errors = EntityErrors()
        self.predictions = PredictionLog()
        self._correctable_parts = deque(replace(part, entities=None) for part in self._correctable_parts)

    def _add_to_entity_records(self, scored: LabelledRows) -> None:
        if scored.entities is not None:
            self.entity_errors.add_rows(scored)
        is_series = scored.entities is not None or self.layout.time_column is not None
        if is_series and get_task(scored.rows.schema).supports_intervals:
            self.predictions.add_rows(scored, self.layout.read_seconds(scored.rows))

    def _keep_for_corrections(self, labelled: LabelledRows) -> None:
        # Indexing by positions copies the arrays, so that a correction does not write to the model's.
        parts = self._correctable_parts
        parts.append(labelled.drop_inputs()[np.arange(len(labelled))[-MAX_CORRECTABLE_ROWS:]])
        while parts[0].row_numbers[-1] < self.scores.row_count - MAX_CORRECTABLE_ROWS:
            parts.popleft()


def _is_warm_up_complete(labelled: LabelledRows, layout: StreamLayout) -> bool:
    row_count, column_count = labelled.rows.shape
    if row_count * column_count >= MAX_WARM_UP_CELLS:
        return True
    if row_count < MIN_WARM_UP_ROWS:
        return False
    if layout.time_column is None:
        return True
    return len(pd.unique(layout.read_seconds(labelled.rows))) >= MIN_WARM_UP_TIMESTAMPS
