"""Converts a model when the type of a column is revised between numbers and text."""

from dataclasses import replace

from ..data.batch import Batch
from ..data.revision import convert_batch, find_column_changes
from ..data.schema import Schema
from .state import StreamState


def has_revised_types(state: StreamState, schema: Schema) -> bool:
    """Whether rows of `schema` have numbers where the model has learned text, or the reverse."""
    if schema is state.schema:
        return False
    return any(change.needs_rebuild for change in find_column_changes(state.schema, schema))


def revise_column_types(state: StreamState, rows: Batch) -> Batch:
    """Convert every stored row to the schema of the new `rows`, and rebuild the features and the model.

    Returns `rows` with the features of the rebuilt pipeline.
    """
    row_log = state.row_log
    previous_schema = state.schema
    assert previous_schema is not None
    row_log.convert_rows(lambda stored: convert_batch(stored, rows.schema), previous_schema)
    state.adopt_schema(rows.schema)
    state.reset_monitors()
    features = state.features
    if features is None or row_log.labelled is None:
        return rows
    history = convert_batch(row_log.labelled.get_retained_rows(), rows.schema)
    history = features.revise_features(history, row_log.read_unlearned_rows(rows.schema)) or history
    row_log.labelled.replace_rows(history)
    state.adopt_schema(history.schema)
    state.make_runner().respond_to_corrections()
    return replace(rows, schema=history.schema, features=features.compute_features(rows))
