"""One schema for the whole stream. A partition meets new columns and classes in an order of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.revision import convert_batch
from ..data.schema import Schema


def merge_schemas(stream_schema: Schema | None, partition_schema: Schema) -> Schema:
    """Return the more complete columns of the two, and the classes of both. No class changes its code."""
    if stream_schema is None:
        return partition_schema
    merged = stream_schema
    if _measure_completeness(partition_schema) > _measure_completeness(stream_schema):
        merged = partition_schema
    classes = tuple(dict.fromkeys([*stream_schema.classes, *partition_schema.classes]))
    return merged if classes == merged.classes else replace(merged, classes=classes)


def convert_rows(rows: Batch, schema: Schema) -> Batch:
    """Return a partition's labelled `rows` under the stream's `schema`."""
    y = convert_codes(rows.y, rows.schema.classes, schema)
    if _get_columns(rows.schema) != _get_columns(schema):
        rows = convert_batch(rows, schema)
    return replace(rows, schema=schema, y=y)


def convert_prediction(prediction: Prediction, classes: tuple[Any, ...], schema: Schema) -> Prediction:
    """Return the `prediction` of a partition with `classes` under `schema`. Other classes get 0."""
    if classes == schema.classes:
        return prediction
    probabilities = None
    if prediction.probabilities is not None:
        own_classes = classes[: prediction.probabilities.shape[1]]
        probabilities = np.zeros((len(prediction.values), len(schema.classes)))
        probabilities[:, [schema.class_codes[label] for label in own_classes]] = prediction.probabilities
    return replace(
        prediction, values=convert_codes(prediction.values, classes, schema), probabilities=probabilities
    )


def convert_codes(codes: np.ndarray, classes: tuple[Any, ...], schema: Schema) -> np.ndarray:
    """Convert indices into `classes` to indices into the classes of `schema`. NaN stays."""
    if classes == schema.classes[: len(classes)]:
        return codes
    is_known = ~np.isnan(codes)
    converted = codes.copy()
    converted[is_known] = np.take(
        [schema.class_codes[label] for label in classes], codes[is_known].astype(int)
    )
    return converted


def _get_columns(schema: Schema) -> tuple[Any, ...]:
    return schema.names, schema.kinds, schema.number_columns, schema.text_columns


def _measure_completeness(schema: Schema) -> tuple[int, ...]:
    """Return a key that grows as a schema gains a task, columns, types, revised types and a time column."""
    return (
        schema.task is not None,
        len(schema.names),
        -schema.kinds.count("empty"),
        len(schema.number_columns) + len(schema.text_columns),
        schema.time_column is not None,
    )
