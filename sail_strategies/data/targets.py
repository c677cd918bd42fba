"""Reads the user's y and sample weights."""

from numbers import Real
from typing import Any

import numpy as np

from ..errors import InvalidDataError
from .values import MISSING_MARKERS, Declared

PLAIN_TYPES = {int, float, str, bool}
CATEGORICAL_DTYPE_NAMES = {"CategoricalDtype", "Categorical", "Enum"}
MAX_WEIGHT = 1e100
"""Products of larger weights with losses could overflow."""


def as_column(values: Any, row_count: int, name: str) -> list[Any]:
    """Return `values` as a list of `row_count` plain Python values. `name` is the parameter's, for errors."""
    if values is None:
        raise InvalidDataError(f"Training requires {name} to be passed, but the target {name} is None.")
    if type(values) in PLAIN_TYPES:
        values = [values]
    elif type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind != "O":
        values = values.tolist()
    elif hasattr(values, "to_list"):
        values = _convert_series(values)
    if type(values) is not list or not PLAIN_TYPES.issuperset(map(type, values)):
        values = _convert_array(values, name)
    check_length(values, row_count, name)
    return values


def check_length(values: list[Any], row_count: int, name: str) -> None:
    if len(values) != row_count:
        raise InvalidDataError(
            f"The lengths differ: there are {row_count} rows, but {name} has {len(values)} values."
        )


def validate_weights(weights: Any, row_count: int) -> np.ndarray:
    """Return `sample_weight` as an array with one float for each row."""
    if isinstance(weights, Real):
        weights = [weights] * row_count
    array = np.array(as_column(weights, row_count, "sample_weight"), float)
    invalid_mask = ~((array >= 0) & (array <= MAX_WEIGHT))
    if invalid_mask.any():
        row = int(invalid_mask.argmax())
        raise InvalidDataError(
            f"sample_weight must be finite and not negative, and at most {MAX_WEIGHT:g}; "
            f"got {array[row]:g} in row {row}.",
            row,
        )
    return array


def _convert_series(series: Any) -> list[Any]:
    """Convert a pandas or polars series. A declared category such as "NA" is not a missing value."""
    values = series.to_list()
    if type(series.dtype).__name__ not in CATEGORICAL_DTYPE_NAMES:
        return values
    return [
        Declared(value) if type(value) is str and value.lower() in MISSING_MARKERS else value
        for value in values
    ]


def _convert_array(values: Any, name: str) -> list[Any]:
    array = np.array(values, object) if isinstance(values, list | tuple) else np.asanyarray(values)
    if array.shape[1:] not in ((), (1,)):
        raise InvalidDataError(f"{name} must have one value for each row; got shape {array.shape}.")
    if not np.ma.isMaskedArray(array):
        array = np.asarray(array)
    values = array.ravel().tolist()
    if array.dtype == object:
        if any(isinstance(value, dict) for value in values):
            raise InvalidDataError(
                f"{name} must have one value for each row; got a dict. Labels by name need a model with "
                "several targets: give it at least two in the first y, or list them in `targets`."
            )
        return [value.item() if isinstance(value, np.generic) else value for value in values]
    return values
