"""Reads a long table as series, so that its rows can be matched with those of a forecast."""

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.targets import as_column
from ..forecasting.frames import read_future_inputs
from ..forecasting.layout import infer_layout, number_groups
from ..naming import look_up_name
from ..tasks.regression import Regression
from .layout import get_time_columns, read_key_values, read_leniently


class SeriesTable:
    """A table with one row for each series and time, in any order.

    Parameters
    ----------
    data : data frame
        A pandas, polars or Arrow frame. Named index levels are columns.
    target : hashable
        The column of values.
    key_columns : sequence or None
        The columns that identify a series. None infers them.
    time_column : hashable or None
        The column of times. None infers it.

    Attributes
    ----------
    inputs : pandas.DataFrame
        The table without the target.
    layout : PanelLayout
        Its time column, key columns and frequency.
    entities : pandas.Index
        The tuple of key values of each series.
    rows : pandas.DataFrame
        For each row of `inputs` that has a value, under the same index and in time order: `series`, an index
        into `entities`; `period`, an integer; `time`; and `actual`.
    """

    def __init__(
        self,
        data: Any,
        target: Hashable,
        key_columns: Sequence[Hashable] | None,
        time_column: Hashable | None,
    ) -> None:
        frame = convert_to_pandas(data)
        target = look_up_name(str(target), {str(name): name for name in frame.columns}, "target column")
        self.inputs = frame.drop(columns=[target])
        batch = read_leniently(self.inputs, None, time_column)
        if batch is None:
            raise ValueError("data must have at least one row; got an empty frame.")
        self._schema = batch.schema
        self.layout = infer_layout(batch, None if key_columns is None else tuple(key_columns), time_column)
        keys, _ = self._read_distinct_keys(batch)
        self.entities = pd.Index(pd.unique(keys), tupleize_cols=False)
        labels = Regression().encode_labels(as_column(frame[target], len(frame), "the target"), batch.schema)
        rows = self._locate_batch(batch).assign(actual=labels.y)
        self.rows = rows.dropna(subset="actual").sort_values("period", kind="stable")

    def locate_rows(self, forecast: pd.DataFrame) -> pd.DataFrame:
        """Return `series`, `period` and `time` for each row of `forecast`. An unknown series is -1."""
        columns = [*self.layout.key_columns, self.layout.time_column]
        batch = read_future_inputs(forecast[columns], self._schema, self.layout.time_column)
        assert batch is not None
        return self._locate_batch(batch).set_axis(forecast.index)

    def _read_distinct_keys(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the key tuples of `batch` in order of appearance, and the index of each row's among them."""
        key_indices = number_groups(batch, self.layout.key_columns)
        _, first_rows = np.unique(key_indices, return_index=True)
        return read_key_values(batch[first_rows], self.layout.key_columns), key_indices

    def _locate_batch(self, batch: Batch) -> pd.DataFrame:
        time_column = self.layout.time_column
        times: Any = batch.column(time_column)
        if time_column in get_time_columns(batch.schema):
            times = pd.to_datetime(np.round(batch.local_time(time_column) * 1000), unit="ms")
        keys, key_indices = self._read_distinct_keys(batch)
        series = self.entities.get_indexer(pd.Index(keys, tupleize_cols=False))[key_indices]
        return pd.DataFrame({"series": series, "period": self.layout.read_periods(batch), "time": times})


def convert_to_pandas(data: Any) -> pd.DataFrame:
    """Return the frame `data` with its named index levels as columns, and with a default index."""
    if not isinstance(data, pd.DataFrame):
        table = nw.from_native(data, pass_through=True)
        if not isinstance(table, nw.DataFrame | nw.LazyFrame):
            raise TypeError(f"data must be a pandas, polars or Arrow frame; got {type(data).__name__}.")
        data = table.lazy().collect().to_pandas()
    has_index_columns = isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex) or any(data.index.names)
    return data.reset_index(drop=not has_index_columns)
