"""Builds the future rows of all series, and returns their forecasts as a data frame."""

import difflib
from collections.abc import Hashable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.inputs import read_inputs
from ..data.schema import Schema
from ..data.values import convert_to_text
from ..data.values.time_units import encode_times
from ..data.views import convert_to_table
from .frequency import MICROSECONDS_PER_DAY, MICROSECONDS_PER_WEEK
from .layout import PanelLayout, number_groups
from .panel import Panel
from .panel_forecaster import PanelForecaster, Request
from .records import Forecast
from .series_index import UNKNOWN_SERIES, SeriesIndex
from .steps import group_steps
from .totals import MOMENT_LEVELS, PRIOR_CORRELATION, add_forecasts, estimate_correlations

MAX_FORECAST_ROWS = 50_000_000
"""Series times steps of one call, which takes about 100 bytes a row."""
TYPO_SIMILARITY = 0.85
"""The `difflib` ratio from which an unknown column counts as a misspelt input."""
OUTPUT_COLUMNS = ("step", "prediction", "mean")


class FutureRows:
    """The next `horizon` periods of each series, with the covariates that `X` gives for them.

    Parameters
    ----------
    panel : Panel
        The stored series.
    horizon : int
        The number of steps.
    X : Batch or None
        Rows of the future. They may introduce new series.
    is_aligned : bool
        Whether all series start after the last period of any. Those that ended over `horizon` periods
        earlier are then left out. Otherwise each starts after its own last period.

    Attributes
    ----------
    series_rows : Batch
        One row for each series that is forecast.
    request : Request
        The rows to forecast, ordered by series and step.
    periods : ndarray
        Their periods on the grid of the panel's layout.
    """

    def __init__(self, panel: Panel, horizon: int, X: Batch | None, is_aligned: bool) -> None:
        history = panel.get_history()
        series = np.flatnonzero(history.lengths > 0)
        first_periods = panel.compute_grid_ends(series)
        last_end = first_periods.max()
        if is_aligned:
            series = series[first_periods > last_end - horizon]
            first_periods = np.full(len(series), last_end)
        self.series_rows = panel.index.latest_rows[series]
        given_keys = tuple(name for name in panel.layout.key_columns if X and pd.notna(X.column(name)).any())
        if X and given_keys == panel.layout.key_columns:
            new_rows = _list_new_series(panel, X)
            self.series_rows = _append_rows(self.series_rows, new_rows)
            series = np.append(series, np.full(len(new_rows), UNKNOWN_SERIES))
            first_periods = np.append(first_periods, np.full(len(new_rows), last_end))
        if len(series) * horizon > MAX_FORECAST_ROWS:
            raise ValueError(
                f"horizon={horizon} for {len(series):,} series gives more than {MAX_FORECAST_ROWS:,} rows."
            )
        self.horizon = horizon
        periods = (first_periods[:, None] + np.arange(horizon)).ravel()
        covariates = np.full((len(periods), len(history.covariates)), np.nan)
        if X:
            matches = self._match_rows(panel.layout, X, given_keys, periods)
            covariates[matches >= 0] = panel.read_covariates(X)[matches[matches >= 0]]
        self.periods = periods
        stored_periods = panel.convert_to_stored(periods, (X or self.series_rows).schema)
        self.request = Request(np.repeat(series, horizon), stored_periods, covariates)

    def _match_rows(
        self, layout: PanelLayout, X: Batch, key_columns: tuple[Hashable, ...], periods: np.ndarray
    ) -> np.ndarray:
        """Return the row of `X` that has the period and the `key_columns` of each future row, or -1."""
        index = SeriesIndex(key_columns, X)
        given = pd.MultiIndex.from_arrays([index.add_rows(X), layout.read_periods(X)])
        if given.has_duplicates:
            columns = [*key_columns, layout.time_column]
            raise ValueError(f"The future inputs X must have one row for each value of {columns}.")
        groups = np.repeat(index.find_series(self.series_rows), self.horizon)
        matches = given.get_indexer(pd.MultiIndex.from_arrays([groups, periods]))
        if (matches < 0).all():
            first_time = layout.frequency.convert_to_times(periods.min(keepdims=True))[0]
            if isinstance(first_time, np.datetime64):
                first_time = np.datetime_as_string(first_time, "auto")
            raise ValueError(
                f"The future inputs X have no row for any of the periods to forecast, from {first_time} on."
            )
        return matches


def forecast_frame(
    forecaster: PanelForecaster,
    horizon: int,
    X: Batch | None,
    levels: np.ndarray,
    group_by: Sequence[Hashable] | None,
) -> pd.DataFrame:
    """Return the forecast of each series, or the totals of each group of them, for `horizon` steps."""
    panel = forecaster.panel
    layout = panel.layout
    columns = layout.key_columns if group_by is None else tuple(group_by)
    _check_output_columns(panel, columns, is_grouping=group_by is not None)
    future = FutureRows(panel, horizon, X, is_aligned=group_by is not None)
    key_rows = future.series_rows
    periods = future.periods
    if group_by is None:
        points, forecast = forecaster.serve(future.request, levels)
    else:
        groups = number_groups(key_rows, columns)
        key_rows = key_rows[np.unique(groups, return_index=True)[1]]
        periods = np.tile(periods[:horizon], len(key_rows))
        points, forecast = forecaster.select_points(_forecast_totals(forecaster, future, groups, levels))

    frame = _restore_columns(key_rows, columns).take(np.repeat(np.arange(len(key_rows)), horizon))
    frame = frame.reset_index(drop=True)
    day_offsets = _compute_day_offsets(layout, key_rows) if group_by is None else np.zeros(len(key_rows), int)
    frame[layout.time_column] = _restore_times(layout, key_rows.schema, periods, day_offsets.repeat(horizon))
    if layout.time_column != "step":
        frame["step"] = np.tile(np.arange(1, horizon + 1), len(key_rows))
    frame["prediction"] = points
    frame["mean"] = forecast.mean
    for level, quantiles in zip(levels.tolist(), forecast.quantiles.T, strict=True):
        frame[str(level)] = quantiles
    return frame


def read_future_inputs(X: Any, schema: Schema, time_column: Hashable) -> Batch | None:
    """Read a table that has the time column and any of the other columns of `schema`."""
    if isinstance(X, str | PathLike):
        raise TypeError(
            f"X must be a data frame or a list of dicts; got the path {X!r}. Read the file first."
        )
    if not isinstance(X, pd.DataFrame):
        X = nw.from_native(X, pass_through=True)
        X = X.to_pandas() if isinstance(X, nw.DataFrame) else pd.DataFrame(X)
    if X.empty:
        return None
    index_names = [schema.names[column] for column in schema.index_columns]
    if not set(index_names).issubset(X.columns) and X.index.nlevels == len(index_names):
        X = X.rename_axis(index_names).reset_index()
    elif time_column in X.index.names and time_column not in X.columns:
        X = X.reset_index()
    if time_column not in X.columns:
        raise ValueError(
            f"The future inputs X need the time column {time_column!r}; got the columns {list(X.columns)}."
        )
    if not any(name in schema.names for name in X.columns if name != time_column) and X.shape[1] > 1:
        raise ValueError(
            f"The future inputs X have none of the input columns {list(schema.names)}; got {list(X.columns)}."
        )
    _check_no_misspelt_columns(list(X.columns), schema)
    flat_schema = replace(schema, index_columns=())
    return read_inputs(X.reindex(columns=schema.index).reset_index(drop=True), flat_schema)


def _check_no_misspelt_columns(names: list[Hashable], schema: Schema) -> None:
    """Raise if one of `names` is unknown, and resembles an input that would be taken as not known."""
    absent_names = {str(name).lower(): name for name in schema.names if name not in names}
    for name in names:
        if name not in schema.names:
            matches = difflib.get_close_matches(str(name).lower(), absent_names, 1, TYPO_SIMILARITY)
            if matches:
                raise ValueError(
                    f"The future inputs X have the unknown column {name!r}, and lack the input "
                    f"{absent_names[matches[0]]!r}. Rename the column, or drop it."
                )


def _forecast_totals(
    forecaster: PanelForecaster, future: FutureRows, groups: np.ndarray, levels: np.ndarray
) -> Forecast:
    """Return the forecast of the sum of each group at each step. `groups` has one entry for each series."""
    levels = forecaster.extend_levels(levels)
    forecaster.prepare(future.request)
    _, terms = forecaster.predict(future.request, np.concatenate([MOMENT_LEVELS, levels]))
    correlations = np.array([PRIOR_CORRELATION])
    assert forecaster.current is not None
    records = forecaster.current.ledger.get_scored()
    if records is not None:
        # A series that is not forecast gets a group of its own. The last entry is for `UNKNOWN_SERIES`.
        all_groups = -1 - np.arange(forecaster.panel.store.series_count + 1)
        all_groups[future.request.series[:: future.horizon]] = groups
        errors = forecaster.current.blender.standardize_errors(records)
        correlations = estimate_correlations(records, errors, all_groups[records.series])
    step_groups = np.minimum(group_steps(np.arange(1, future.horizon + 1)), len(correlations) - 1)
    cells = (groups[:, None] * future.horizon + np.arange(future.horizon)).ravel()
    return add_forecasts(terms, cells, np.tile(correlations[step_groups], groups.max() + 1), levels)


def _check_output_columns(panel: Panel, columns: tuple[Hashable, ...], is_grouping: bool) -> None:
    """Raise unless each of `columns` is constant within a series, and is not named like a result."""
    static_names = [panel.input_columns[index] for index in panel.store.static_columns]
    allowed = list(dict.fromkeys([*panel.layout.key_columns, *static_names]))
    for name in columns:
        if is_grouping and name not in allowed:
            raise ValueError(
                f"group_by must name columns that are constant within a series: {allowed}; got {name!r}."
            )
        if name in OUTPUT_COLUMNS:
            raise ValueError(f"The column {name!r} has the name of a column of the forecast. Rename it.")


def _list_new_series(panel: Panel, rows: Batch) -> Batch:
    """Return one of `rows` for each series that `panel` does not have."""
    new_rows = rows[panel.index.find_series(rows) == UNKNOWN_SERIES]
    return new_rows[np.unique(number_groups(new_rows, panel.layout.key_columns), return_index=True)[1]]


def _append_rows(rows: Batch, more_rows: Batch) -> Batch:
    numbers = np.vstack([rows.numbers, more_rows.numbers])
    return replace(rows, numbers=numbers, texts=np.vstack([rows.texts, more_rows.texts]))


def _restore_columns(rows: Batch, columns: tuple[Hashable, ...]) -> pd.DataFrame:
    """Return `columns` of `rows` in the types that the user gave them in."""
    schema = rows.schema
    flat_schema = replace(schema, library="pandas", index_columns=(), added_column_count=0)
    frame = convert_to_table(replace(rows, schema=flat_schema))[list(columns)]
    for name in columns:
        if schema.names.index(name) in schema.string_columns and frame[name].dtype.kind in "fiu":
            frame[name] = [convert_to_text(value) for value in frame[name].tolist()]
    return frame


def _compute_day_offsets(layout: PanelLayout, series_rows: Batch) -> np.ndarray:
    """Return the days by which each series lies off the grid, as weeks that end on another weekday do."""
    frequency = layout.frequency
    if frequency.unit != "microsecond" or frequency.stride % MICROSECONDS_PER_WEEK:
        return np.zeros(len(series_rows), dtype=np.int64)
    grid_times = frequency.convert_to_times(layout.read_periods(series_rows))
    offsets = series_rows.local_time(layout.time_column) * 1e6 - grid_times.view(np.int64)
    day_offsets = np.rint(offsets / MICROSECONDS_PER_DAY).astype(np.int64)
    # The grid is the usual weekday. If every series is off it, only the last date moved, as for a holiday.
    return np.zeros_like(day_offsets) if day_offsets.all() else day_offsets


def _restore_times(layout: PanelLayout, schema: Schema, periods: np.ndarray, day_offsets: np.ndarray) -> Any:
    """Return the times of `periods`, moved by `day_offsets`, in the user's time zone or numeric unit."""
    times = layout.frequency.convert_to_times(periods)
    if layout.frequency.unit == "number":
        return times.astype(np.int64) if (times % 1 == 0).all() else times
    times, inverse = np.unique(times + day_offsets.astype("m8[D]"), return_inverse=True)
    unit = dict(schema.units).get(schema.names.index(layout.time_column))
    if unit is not None:
        numbers = encode_times(times.astype("M8[us]").astype(np.int64) / 1e6, unit)
        return (numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers)[inverse]
    index = pd.DatetimeIndex(times.astype("M8[us]"))
    zone = schema.time_zones.get(schema.column_indices[layout.time_column])
    if zone is not None and layout.is_local:
        index = index.tz_localize(
            zone, ambiguous=np.ones(len(index), dtype=bool), nonexistent="shift_forward"
        )
    elif zone is not None:
        index = index.tz_localize("UTC").tz_convert(zone)
    return index[inverse]
