"""Checks one target's part of a call, so that all targets accept the call or none does.

A `validate_` function returns the labelled rows if they are the target's first, and else None.
"""

from collections.abc import Hashable
from typing import Any

from ...data.batch import Batch
from ...data.shared_inputs import SharedInputs
from ...data.values import is_missing
from ..interface import Engine
from ..settings import Settings
from ..state import StreamState

TRIAL_ROWS = 50
"""A target's settings are tried on this many of its first rows. They are checked against the schema."""


def validate_training(engine: Engine, inputs: SharedInputs, labels: Any, weights: Any) -> Batch | None:
    """Raise if `engine.train` would refuse these arguments."""
    labelled_rows = engine.validator.validate_training(inputs, labels, weights)
    return labelled_rows if engine.state.strategy is None else None


def validate_labels(engine: Engine, ids: list[Hashable], labels: list[Any], weights: Any) -> Batch | None:
    """Raise if `engine.label` would refuse these arguments."""
    state = engine.state
    engine.validator.validate_labels(ids, labels, weights)
    if ids and state.strategy is None:
        rows = state.row_log.read_pending(ids, state.schema).rows
        return state.label_encoder.attach_labels(rows, labels, weights)[0]
    return None


def validate_each_label(engine: Engine, ids: list[Hashable], labels: list[Any], weights: Any) -> Batch | None:
    """Raise if `engine.label_each` would refuse these arguments. It ignores the labels of unknown ids."""
    state = engine.state
    if state.schema is None:
        return None
    outcomes = state.row_log.get_outcomes(ids)
    known_labels = [
        label if outcome in ("pending", "repeated") else None
        for label, outcome in zip(labels, outcomes, strict=True)
    ]
    state.label_encoder.encode_labels(known_labels, state.schema)
    indices_by_id = {
        row_id: index
        for index, row_id in enumerate(ids)
        if outcomes[index] == "pending" and not is_missing(labels[index])
    }
    if state.strategy is None or weights is not None:
        indices = list(indices_by_id.values())
        first_labels = [labels[index] for index in indices]
        return validate_labels(
            engine, list(indices_by_id), first_labels, None if weights is None else weights[indices]
        )
    return None


def check_can_start(settings: Settings, first_rows: Batch) -> None:
    """Raise if a target's `settings` do not suit its first labelled rows."""
    StreamState(settings).start_strategy(first_rows[:TRIAL_ROWS])
