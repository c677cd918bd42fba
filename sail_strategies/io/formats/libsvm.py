"""Read LIBSVM files."""

import io
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...data.cells import MAX_COLUMNS
from ..blocks import Block, ReadContext, make_column_names
from ..errors import InputError

LABEL_REGEX = r"[-+]?[\d.][-+\d.e]*"
LIBSVM_ROW_PATTERN = re.compile(rf"{LABEL_REGEX}(\s+(qid|\d+):[^\s:,;]+)+\s*(#|$)")
LIBSVM_LABEL_PATTERN = re.compile(rf"{LABEL_REGEX}\s*(#.*)?")
"""A row whose inputs are all zero."""


def read_libsvm(lines: Iterator[str], context: ReadContext) -> Iterator[Block]:
    """Name the label after the target, and the inputs x1, x2 and so on after their indices."""
    from sklearn.datasets import load_svmlight_file

    try:
        X, y = load_svmlight_file(io.BytesIO("".join(lines).encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"cannot be read as LIBSVM: {error}") from error
    required_indices = [int(name[1:]) for name in context.required_names if re.fullmatch(r"x\d+", name)]
    first_index = 0 if 0 in required_indices or 0 in X.indices else 1
    column_count = max(X.shape[1] - 1, *required_indices, 0) + 1
    if column_count > MAX_COLUMNS:
        raise InputError(f"there are {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
    X.resize(len(y), column_count)
    input_names = [f"x{index}" for index in range(first_index, column_count)]
    names = make_column_names(
        [context.key_name if context.options.target else "label", *input_names], "the table"
    )
    block_size = context.compute_block_size(column_count)
    for start in range(0, len(y), block_size):
        labels = y[start : start + block_size]
        inputs = X[start : start + block_size, first_index:].toarray(order="F")
        columns = dict(zip(names, map(pa.array, [labels, *inputs.T]), strict=True))
        yield Block(columns, start + 1 + np.arange(len(labels)), "typed")
