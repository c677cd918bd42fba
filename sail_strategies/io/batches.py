"""The public function that reads files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from .options import FileOptions
from .queues import BadLines
from .sources import PathLike, Source
from .table import Table


def read_batches(
    path: Source, target: Any, batch_size: int = 100, *, bad_lines: PathLike | None = None, **options: Any
) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
    """Stream files in time order, as the commands read them. Their notes are logged as warnings.

    Parameters
    ----------
    path : str, path or list of them
        CSV, TSV, JSON, Parquet, ARFF or LIBSVM files, workbooks, directories or glob patterns.
        "-" is standard input.
    target : str or list of str
        The column to predict, or several, whose labels are then a frame. Names match in any letter case.
    batch_size : int, default=100
        The rows in each batch but the last.
    bad_lines : str or path, optional
        A JSON Lines file to which invalid lines are appended. Without it, an invalid line is an error.
    **options
        `time_column`, `id_column`, `ignore`, `text`, `missing`, `task`, `delimiter`, `decimal`, `dates`,
        `time_format`, `month_names`, `encoding`, `sheet` and `keep_order`: the commands' options of
        those names.

    Returns
    -------
    iterator of (DataFrame, Series)
        The inputs and the labels, indexed by `id_column`, or else by the row's number in the input.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "sales.csv")
    ...     _ = path.write_text("price,sold\\n$4.50,yes\\n$12,no\\n")
    ...     [(X.price.tolist(), y.tolist()) for X, y in read_batches(path, "sold")]
    [([4.5, 12.0], ['yes', 'no'])]
    """
    handler = None if bad_lines is None else BadLines(Path(bad_lines))
    table = Table(path, FileOptions(target, **options), batch_size, logged=True, bad_lines=handler)
    return _split_into_batches(table, target, batch_size)


def _split_into_batches(
    table: Table, target: Any, batch_size: int
) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
    for block in table.iterate_blocks():
        if isinstance(block.y, pd.DataFrame):
            y = block.y.set_axis(block.X.index)
        else:
            y = pd.Series(
                block.y, block.X.index, block.y.dtype, target if isinstance(target, str) else target[0]
            )
        for start in range(0, len(y), batch_size):
            yield block.X[start : start + batch_size], y[start : start + batch_size]
