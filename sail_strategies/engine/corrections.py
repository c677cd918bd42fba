"""Applies corrected labels to everything that holds the old ones."""

from dataclasses import replace

import numpy as np

from ..data.schema import Schema
from ..events import Corrections
from ..tasks import get_task
from .forecasts import correct_forecast_rows
from .series import correct_naive_errors
from .state import StreamState


def apply_corrections(state: StreamState, corrections: Corrections, schema: Schema) -> None:
    """Apply `corrections` to the scores, the stored rows and the features. `schema` may have a new class."""
    window = state.get_strategy().window
    value_dtype = get_task(schema).value_dtype
    corrections = replace(
        corrections,
        y=corrections.y.astype(value_dtype),
        previous_y=corrections.previous_y.astype(value_dtype),
    )
    state.set_version(state.version + 1)
    if state.features:
        schema = state.features.attach_feature_schema(replace(window.last(1), schema=schema)).schema
    state.adopt_schema(schema)
    state.label_maturity.add_corrections(corrections, state.row_log, schema)
    is_learned = ~np.isnan(corrections.row_numbers)
    if not is_learned.all():
        _correct_immature_rows(state, corrections[~is_learned], schema)
    if is_learned.any():
        _correct_learned_rows(state, corrections[is_learned], schema)


def _correct_immature_rows(state: StreamState, corrections: Corrections, schema: Schema) -> None:
    rows = state.row_log.immature.correct_labels(corrections.sequence_numbers, corrections.y, schema)
    if state.features:
        state.features.record_early_labels(rows)


def _correct_learned_rows(state: StreamState, corrections: Corrections, schema: Schema) -> None:
    strategy = state.get_strategy()
    scored = corrections[~np.isnan(corrections.scored_row_numbers)]
    if len(scored.y):
        scored = replace(scored, prediction=get_task(schema).cast_prediction(scored.prediction))
        strategy.cumulative_scorer.correct_labels(
            scored.scored_row_numbers.astype(int), (scored.previous_y, scored.prediction), scored.y, schema
        )
    row_numbers = corrections.row_numbers.astype(int)
    strategy.window.correct_labels(row_numbers, corrections.y, schema)
    correct_forecast_rows(state, row_numbers)
    correct_naive_errors(state, row_numbers)
    if state.features:
        rows, is_retained = strategy.window.read_rows(row_numbers)
        if is_retained.any():
            state.features.correct_targets(replace(rows, schema=schema), corrections.previous_y[is_retained])
    if len(scored.y):
        state.event_log.notify("on_corrections", scored)
    state.row_log.served.flush_last_call()
    state.make_runner().respond_to_corrections()
