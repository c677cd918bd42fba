"""Keep the categories of categorical columns in a stable order."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .conversion import get_converter
from .schema import Schema
from .values import is_missing

MAX_CATEGORIES = 1000
"""The schema records no further categories of a column that has this many."""

DeclaredCategories = Mapping[Hashable, tuple[list[Any], bool]]


def set_categories(schema: Schema, declared: DeclaredCategories) -> Schema:
    """Return `schema` with the categories that the first batch has `declared`."""
    categories = []
    for column, name in enumerate(schema.names):
        if name in declared and schema.kinds[column] in ("text", "number"):
            values, is_ordered = declared[name]
            categories.append(
                (column, tuple(dict.fromkeys(_convert_categories(schema, column, values))), is_ordered)
            )
    return replace(schema, categories=tuple(categories))


def find_new_categories(schema: Schema, numbers: np.ndarray, texts: np.ndarray) -> dict[int, list[Any]]:
    """Return, by column, the values in `numbers` and `texts` that are not yet categories of `schema`."""
    new_categories = {}
    for column, codes in schema.category_codes.items():
        if len(codes) < MAX_CATEGORIES:
            array = texts if schema.kinds[column] == "text" else numbers
            values = array[:, schema.column_indices[schema.names[column]]].tolist()
            unknown_values = [value for value in values if value not in codes and not is_missing(value)]
            if unknown_values:
                new_categories[column] = unknown_values
    return new_categories


def append_categories(
    schema: Schema, new_categories: dict[int, list[Any]], declared: DeclaredCategories
) -> Schema:
    """Add `new_categories` after the known ones, so that no code changes.

    A frame's `declared` categories come first, so that the codes do not depend on which rows it holds.
    """
    categories = []
    for column, known_values, is_ordered in schema.categories:
        values = list(known_values)
        name = schema.names[column]
        if name in declared and len(values) < MAX_CATEGORIES:
            values += _convert_categories(schema, column, declared[name][0])
        values += new_categories.get(column, ())
        categories.append((column, tuple(dict.fromkeys(values)), is_ordered))
    return replace(schema, categories=tuple(categories))


def _convert_categories(schema: Schema, column: int, values: Sequence[Any]) -> list[Any]:
    if schema.kinds[column] != "text":
        return list(values)
    _, convert = get_converter(schema).text_converters[schema.column_indices[schema.names[column]]]
    return list(map(convert, values))
