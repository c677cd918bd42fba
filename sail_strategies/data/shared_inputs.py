"""Lets the models of several targets parse the user's X once."""

from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, NamedTuple

from .alignment import NewColumns
from .batch import NO_LABELS, Batch
from .inputs import read_inputs
from .schema import Schema

TARGET_FIELDS = ("task", "classes", "features", "time_column")
"""The fields of a `Schema` that depend on the labels. Parsing neither reads nor changes them."""
INPUT_FIELDS = tuple(field.name for field in fields(Schema) if field.name not in TARGET_FIELDS)
MAX_CACHED_SCHEMAS = 256


class _ParsedRows(NamedTuple):
    """One result of `read_inputs`, with the arguments that it depends on."""

    arguments: tuple[Any, ...]
    rows: Batch | None
    has_new_schema: bool


class SharedInputs:
    """The X of one call. It is parsed again only for a schema whose input columns differ."""

    def __init__(self, X: Any) -> None:
        self._X = X
        self._results: list[_ParsedRows] = []

    def read_rows(self, schema: Schema | None, new_columns: NewColumns, **options: Any) -> Batch | None:
        """Return what `read_inputs` returns for these arguments. The batches share their arrays."""
        arguments = (schema and _list_input_fields(schema), new_columns, options)
        result = next((result for result in self._results if result.arguments == arguments), None)
        if result is None:
            rows = read_inputs(self._X, schema, new_columns, **options)
            result = _ParsedRows(arguments, rows, rows is not None and rows.schema is not schema)
            self._results.append(result)
        if result.rows is None:
            return None
        if schema is None:
            schema = result.rows.schema
        elif result.has_new_schema:
            schema = replace(result.rows.schema, **{name: getattr(schema, name) for name in TARGET_FIELDS})
        return Batch(schema, result.rows.numbers, result.rows.texts, NO_LABELS)


@lru_cache(maxsize=MAX_CACHED_SCHEMAS)
def _list_input_fields(schema: Schema) -> tuple[Any, ...]:
    return tuple(getattr(schema, name) for name in INPUT_FIELDS)
