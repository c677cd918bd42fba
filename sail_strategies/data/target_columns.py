"""Reads a y that has a column for each of several targets."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import InvalidLabelError
from .targets import as_column

TargetColumns = dict[Hashable, Any]
"""The labels of each target, in any form that `as_column` takes."""


def find_target_names(y: Any) -> list[Hashable] | None:
    """Return the names of the columns of `y` if it has several, and else None. An array's are 0, 1, ..."""
    columns = _split_named_columns(y)
    if columns is None:
        columns = dict(enumerate(_split_unnamed_columns(y)))
    return list(columns) if len(columns) > 1 else None


def read_target_columns(y: Any, target_names: Sequence[Hashable]) -> TargetColumns:
    """Return the columns of `y`, in the order of `target_names`.

    A `y` with column names may lack some of the targets. One without must have a column for each.
    """
    columns = _split_named_columns(y)
    if columns is None:
        unnamed_columns = _split_unnamed_columns(y)
        if not unnamed_columns and hasattr(y, "__len__") and not len(y):
            return {name: [] for name in target_names}
        if len(unnamed_columns) != len(target_names):
            raise InvalidLabelError(
                f"y must have a column for each of the {len(target_names)} targets {list(target_names)}; "
                f"got {len(unnamed_columns) or 1}. To label only some targets, pass a frame or a dict."
            )
        return dict(zip(target_names, unnamed_columns, strict=True))
    for name in columns:
        if name not in target_names:
            raise InvalidLabelError(
                f"y has the column {name!r}, but the targets are {list(target_names)}. "
                "A target whose labels start later must be listed in the parameter `targets`.",
                column=name,
            )
    return {name: columns[name] for name in target_names if name in columns}


def list_row_labels(y: Any, row_count: int, target_names: Sequence[Hashable]) -> list[Any]:
    """Return the label of each row. With `target_names`, it is a dict with a value for each target."""
    if not target_names:
        return as_column(y, row_count, "y")
    columns = read_target_columns(y, target_names)
    label_lists = [as_column(column, row_count, f"y[{name!r}]") for name, column in columns.items()]
    return [dict(zip(columns, labels, strict=True)) for labels in zip(*label_lists, strict=True)]


def _split_named_columns(y: Any) -> TargetColumns | None:
    """Return the columns of a frame, a dict or a list of dicts. For any other `y`, return None."""
    if isinstance(y, Mapping) and not sparse.issparse(y):
        return {name: value if pd.api.types.is_list_like(value) else [value] for name, value in y.items()}
    if isinstance(y, list | tuple):
        first_row = next((labels for labels in y if labels is not None), None)
        return _split_named_rows(y) if isinstance(first_row, Mapping | pd.Series) else None
    if isinstance(y, pd.DataFrame):
        if not y.columns.is_unique:
            raise InvalidLabelError(f"The columns of y must have distinct names; got {y.columns.tolist()}.")
        return dict(y.items())
    frame = nw.from_native(y, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return {name: frame.get_column(name).to_native() for name in frame.columns}
    return None


def _split_named_rows(y: Sequence[Any]) -> TargetColumns:
    """Return the columns of a list of dicts or of pandas rows. A row that is None has no labels."""
    rows = []
    for row, labels in enumerate(y):
        if not isinstance(labels, Mapping | pd.Series | None):
            raise InvalidLabelError(f"y is a list of dicts, but row {row} is {labels!r}.", row)
        rows.append({} if labels is None else dict(labels.items()))
    return {name: [labels.get(name) for labels in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def _split_unnamed_columns(y: Any) -> list[Any]:
    """Return the columns of a two-dimensional array or of a list of rows, and none for any other `y`."""
    if sparse.issparse(y):
        y = y.toarray()
    elif isinstance(y, list | tuple) and y and pd.api.types.is_list_like(y[0]):
        y = np.array(y, object)
    return list(y.T) if isinstance(y, np.ndarray) and y.ndim == 2 else []
