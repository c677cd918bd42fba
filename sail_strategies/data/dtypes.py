"""Read what the dtypes and the index of a frame declare about its columns."""

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .cells import Names, RowIdName
from .schema import Form

FORMS_BY_DTYPE_KIND: dict[str, Form] = {"i": "whole", "u": "whole", "b": "boolean"}
UNNAMED_INDEX_NAME = "index"


def infer_forms(X: Any, columns: Sequence[Any]) -> list[Form | None]:
    """Return the form of each of the `columns` of `X`, from its dtypes or else from the values."""
    dtypes = _get_dtypes(X) or [pd.Series(column).infer_objects().dtype for column in columns]
    return list(map(get_form, dtypes))


def get_form(dtype: Any) -> Form | None:
    if isinstance(dtype, pd.CategoricalDtype | nw.Categorical | nw.Enum):
        return "category"
    if not isinstance(dtype, nw.dtypes.DType):
        return FORMS_BY_DTYPE_KIND.get(dtype.kind)
    if dtype.is_integer():
        return "whole"
    return "boolean" if dtype == nw.Boolean else None


def get_declared_categories(X: Any, names: Names) -> dict[Hashable, tuple[list[Any], bool]]:
    """Return the categories that the columns `names` of `X` declare, and whether they are ordered."""
    return {
        name: (list(dtype.categories), bool(getattr(dtype, "ordered", True)))
        for name, dtype in zip(names, _get_dtypes(X), strict=False)
        if isinstance(dtype, pd.CategoricalDtype | nw.Enum)
    }


def get_index_levels(X: Any, column_names: Names) -> dict[Hashable, Any]:
    """Return the index levels of a pandas frame `X` that have a name or hold times, as arrays by name.

    A level that has one of the `column_names` repeats that column, and is left out.
    """
    if not isinstance(X, pd.DataFrame):
        return {}
    levels = {}
    for number, name in enumerate(X.index.names):
        level = X.index.get_level_values(number)
        if name is None and (
            isinstance(level, pd.DatetimeIndex | pd.PeriodIndex) or level.inferred_type == "date"
        ):
            name = UNNAMED_INDEX_NAME
        is_input = name is not None and not isinstance(name, RowIdName) and name not in column_names
        if is_input and level.inferred_type != "mixed":  # A level of tuples is not a column.
            is_plain = isinstance(level.dtype, np.dtype) and level.dtype.kind not in "Mm"
            levels[name] = level.to_numpy() if is_plain else level.array
    return levels


def _get_dtypes(X: Any) -> list[Any]:
    if isinstance(X, pd.DataFrame):
        return X.dtypes.tolist()
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame.schema.dtypes() if isinstance(frame, nw.DataFrame) else []
