"""Forecasts the series of all partitions, as one frame."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from ..features.entities import EntityKey
from .actor import encode_request
from .datasets import is_dataset_source, read_dataset, read_shard, split_dataset
from .layout import StreamLayout
from .partition import Partition
from .router import CallRouter
from .routing import read_frame, take_rows
from .state import PartitionedState
from .totals import TotalTerms, add_total_terms, forecast_total_terms


class PartitionedForecast:
    """One call of `forecast` on the partitions of `state`.

    Parameters
    ----------
    state : PartitionedState
        A fitted model.
    X : data frame, list of dicts, path, ray.data.Dataset or None
        The future inputs. Each actor reads its own share of a path or a dataset.
    levels : ndarray
        The levels of the quantiles.
    """

    def __init__(self, state: PartitionedState, X: Any, levels: np.ndarray) -> None:
        self._state = state
        self._layout = state.get_layout()
        self._router = CallRouter(state)
        self._levels = levels
        self._source = state.group.connection.resolve_source(X) if is_dataset_source(X) else None
        self._future = None if X is None or self._source is not None else read_frame(X, None)
        self._future_parts = self._split_future_inputs(self._future)

    def compute_frame(self, horizon: int | None, group_by: Sequence[Hashable] | None) -> pd.DataFrame:
        """Return the forecast of each series, or with `group_by` of each group."""
        with self._load_future_shards():
            horizon = horizon or self._state.settings.horizon or self._count_future_times()
            if group_by is not None:
                return self._forecast_totals(horizon, group_by)
            frames = self._apply_in_partitions(_forecast_series, dict.fromkeys(self._future_parts, horizon))
        frame = pd.concat(frames.values(), ignore_index=True)
        leading_names = frame.columns[: frame.columns.get_loc("prediction")]
        return frame.sort_values(list(leading_names), kind="stable", ignore_index=True)

    def _split_future_inputs(self, future: pd.DataFrame | None) -> dict[int, pd.DataFrame | None]:
        """Return the future inputs of each fitted partition."""
        partitions = self._state.group.fitted_partitions
        names = [] if future is None else [*future.columns, *future.index.names]
        if future is None or not _names_partitions(names, self._layout, self._state.partition_key):
            return dict.fromkeys(partitions, future)
        row_indices = self._router.group_by_fitted_partition(future)
        return {
            partition: take_rows(future, row_indices[partition]) if partition in row_indices else None
            for partition in partitions
        }

    @contextmanager
    def _load_future_shards(self) -> Iterator[None]:
        if self._source is None:
            yield
            return
        state = self._state
        arguments = (
            self._source,
            self._layout,
            state.partition_key,
            self._router.list_predicting_partitions(),
        )
        with state.group.connection.load_shards(_build_future_shards, *arguments):
            yield

    def _count_future_times(self) -> int | None:
        """Return the number of distinct times in the future inputs of all partitions, if there are any."""
        requests = {
            partition: encode_request(_list_future_times, future)
            for partition, future in self._future_parts.items()
        }
        times = self._state.group.read_values(requests, reads_shards=self._source is not None)
        return len(set().union(*times.values())) or None

    def _apply_in_partitions(
        self, forecast: Any, horizons: dict[int, Any], *arguments: Any
    ) -> dict[int, Any]:
        """Call `forecast` in the partitions of `horizons`. That is a change, since forecasts are scored."""
        requests = {
            partition: encode_request(
                forecast, horizon, self._future_parts[partition], self._levels, *arguments
            )
            for partition, horizon in horizons.items()
        }
        return self._state.apply_changes(requests, reads_shards=self._source is not None)

    def _forecast_totals(self, horizon: int | None, group_by: Sequence[Hashable]) -> pd.DataFrame:
        """Add up the series of all partitions, for the periods after the last label of any."""
        terms: dict[int, TotalTerms] = self._apply_in_partitions(
            _forecast_terms, dict.fromkeys(self._future_parts, horizon), group_by
        )
        times = max((part.times for part in terms.values()), key=lambda times: times.iloc[0])
        # A partition whose series all end earlier needs more steps. One that is a horizon behind has ended.
        lags = {partition: int((part.times < times.iloc[0]).sum()) for partition, part in terms.items()}
        active_lags = {partition: lag for partition, lag in lags.items() if lag < len(times)}
        longer_horizons = {partition: len(times) + lag for partition, lag in active_lags.items() if lag}
        terms |= self._apply_in_partitions(_forecast_terms, longer_horizons, group_by)
        return add_total_terms([terms[partition] for partition in active_lags], times, self._levels, group_by)


def _names_partitions(names: Sequence[Hashable], layout: StreamLayout, partition_key: EntityKey) -> bool:
    """Return whether future inputs with the columns `names` are split. Rows of no series are for all."""
    if set(partition_key) <= set(names):
        return True
    series_key = layout.entity_columns
    if series_key and set(series_key) <= set(names):
        raise ValueError(
            f"X names series by {list(series_key)}, so it also needs the columns of "
            f"partition_by={list(partition_key)}; got {[name for name in names if name is not None]}."
        )
    return False


def _build_future_shards(
    source: Any, layout: StreamLayout, partition_key: EntityKey, destinations: list[int]
) -> dict[int, Any]:
    """Return each partition's future inputs. This runs in the Ray driver."""
    dataset = read_dataset(source)
    if not dataset.count():
        return {}
    if _names_partitions(dataset.columns(), layout, partition_key):
        return split_dataset(dataset, None, partition_key, destinations)
    return dict.fromkeys(destinations, dataset)


# These run in the actors. A `shard` replaces the future inputs `X`.


def _list_future_times(partition: Partition, X: pd.DataFrame | None, shard: Any = None) -> list[Any]:
    future = X if shard is None else read_shard(shard)
    time_column = partition.model.time_column_
    return future[time_column].unique().tolist() if future is not None and time_column in future else []


def _forecast_series(
    partition: Partition, horizon: int | None, X: pd.DataFrame | None, levels: np.ndarray, shard: Any = None
) -> pd.DataFrame:
    return partition.model.forecast(horizon, X if shard is None else read_shard(shard), levels)


def _forecast_terms(
    partition: Partition,
    horizon: int | None,
    X: pd.DataFrame | None,
    levels: np.ndarray,
    group_by: Sequence[Hashable],
    shard: Any = None,
) -> TotalTerms:
    future = X if shard is None else read_shard(shard)
    return forecast_total_terms(partition.model, horizon, future, levels, group_by)
