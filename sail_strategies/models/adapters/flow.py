"""The forms in which rows pass between the steps of a pipeline, and the conversions between them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from ...data.batch import Batch
from ...data.schema import Schema
from ...data.values import is_missing
from ...data.views import Row, convert_numbers_to_dicts, convert_to_dicts, convert_to_table
from ...storage.persistent import Persistent

ColumnDefaults = dict[Hashable, float]
"""The keys to take from dicts, in order, each with the value to use in a row that lacks it."""


class Table(NamedTuple):
    """The output `values` of a scikit-learn transformer, and the `names` of its columns."""

    values: Any
    names: Sequence[Hashable]


@dataclass(slots=True)
class Dicts:
    """The `rows` that river takes and returns. If `has_missing` is true, some values may be None."""

    rows: list[Row]
    has_missing: bool


Flow = Batch | Table | Dicts
"""The input of a stage: the stream's own rows, or the output of the previous stage."""


@dataclass
class StageLayout(Persistent, tag="stage_layout"):
    """What a stage has learned about its columns. It is saved, while the stage is rebuilt after loading.

    Attributes
    ----------
    reads_documents : bool
        Whether the stage takes one column as a sequence of strings, although its tags do not say so.
    names : list, optional
        The output columns of a scikit-learn transformer, or the input keys of river steps.
    column_defaults : dict, optional
        How dicts are converted to the table that a scikit-learn step takes.
    pretrained_columns : list of str, optional
        The input columns of a step that the user fitted. It is empty if that fit was on an array.
    pretrained_classes : list, optional
        The classes of a river classifier that the user fitted.
    """

    reads_documents: bool = False
    names: list[Hashable] | None = None
    column_defaults: ColumnDefaults | None = None
    pretrained_columns: list[str] | None = None
    pretrained_classes: list[Any] | None = None


def has_single_text_column(schema: Schema) -> bool:
    """Return whether a user's pipeline receives exactly one column, which can hold text."""
    names = schema.view_names
    return len(names) == 1 and schema.names.index(names[0]) in schema.text_columns


def to_dicts(flow: Flow) -> Dicts:
    """Return one dict for each row. The zeros of a sparse matrix are left out."""
    if isinstance(flow, Dicts):
        return flow
    if isinstance(flow, Batch):
        return Dicts(*convert_to_dicts(flow))
    values, names = flow
    if sparse.issparse(values):
        matrix = values.tolil()
        rows = [
            {names[index]: value for index, value in zip(indices, row_values, strict=True)}
            for indices, row_values in zip(matrix.rows, matrix.data, strict=True)
        ]
        return _normalize_missing(rows)
    if not isinstance(values, np.ndarray):
        return _normalize_missing(nw.from_native(values, eager_only=True).rows(named=True))
    if values.dtype == object:
        return _normalize_missing([dict(zip(names, row, strict=True)) for row in values.tolist()])
    return Dicts(*convert_numbers_to_dicts(values, names))


def _normalize_missing(rows: list[Any]) -> Dicts:
    """Replace NaN and other missing values in `rows` by None."""
    normalized = [{name: None if is_missing(value) else value for name, value in row.items()} for row in rows]
    return Dicts(normalized, has_missing=True)


def to_documents(rows: Batch, vectorizer: Any) -> pd.Series:
    """Return the only column of `rows` as the strings that `vectorizer` takes. A missing value is ""."""
    schema = rows.schema
    if not has_single_text_column(schema):
        raise ValueError(
            f"{type(vectorizer).__name__} reads one column of text, and X is not that. Choose the column "
            "with a ColumnTransformer, or with `on` in river."
        )
    (name,) = schema.view_names
    texts = rows.texts[:, schema.text_columns.index(schema.names.index(name))]
    return pd.Series([text or "" for text in texts.tolist()], name=name)


def to_table(flow: Flow, column_defaults: ColumnDefaults, pretrained_columns: list[str] | None) -> Any:
    """Return an array or a frame. See `StageLayout` for the last two parameters."""
    if isinstance(flow, Table):
        return flow.values
    if isinstance(flow, Dicts):
        cells = [[row.get(name, default) for name, default in column_defaults.items()] for row in flow.rows]
        return pd.DataFrame(cells, columns=list(map(str, column_defaults))).fillna(np.nan)
    table = convert_to_table(flow)
    if pretrained_columns is None:
        return table
    if not pretrained_columns:
        return np.asarray(table)
    if isinstance(table, np.ndarray):
        return pd.DataFrame(table, columns=pretrained_columns).infer_objects()
    return nw.from_native(table).select(pretrained_columns).to_native()


def get_column_names(flow: Flow, column_defaults: ColumnDefaults) -> Sequence[Hashable]:
    """Return the names of the columns that `to_table` produces."""
    if isinstance(flow, Batch):
        return flow.schema.view_names
    return flow.names if isinstance(flow, Table) else list(column_defaults)


def infer_column_defaults(flow: Flow, input_names: Sequence[Hashable]) -> ColumnDefaults:
    """Return the keys in the dicts of `flow`, with the value that an absent key stands for.

    One of `input_names` is a missing value. Any other key is zero, as in river's sparse encodings.
    """
    keys = {name for row in flow.rows for name in row} if isinstance(flow, Dicts) else set()
    input_defaults = {name: np.nan for name in input_names if name in keys}
    return input_defaults | dict.fromkeys(sorted(keys - set(input_defaults), key=str), 0.0)
