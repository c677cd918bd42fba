"""Figures of one series' actual and predicted values, and the data for a selector among many series."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..display.text import abbreviate_names
from ..evaluation import Evaluation
from . import style
from .style import build_line_figure, make_line
from .summaries import format_entity

MAX_SELECTABLE_SERIES = 1000
MAX_EMBEDDED_POINTS = 40_000
"""The total over all selectable series, which adds about 1.5 MB to the page."""
MAX_OPTION_LENGTH = 36
MIN_INTERVAL_SHARE = 0.5
"""The share of the rows that must have an interval for a band to be drawn. Insights sample fewer."""
RANGE_MARGIN = 0.05
VALUE_COLUMNS = ("lower", "upper", "actual", "predicted")
"""The columns that `build_series_figure` plots, in the order of its traces."""


class SeriesValues(NamedTuple):
    """The coordinates of one series. `y` has a list for each of `VALUE_COLUMNS`, within `range`."""

    x: list[Any]
    y: list[list[float | None]]
    range: list[float] | None


class SeriesSelector(NamedTuple):
    """A figure, and the values that replace its own when the reader selects a series.

    Attributes
    ----------
    figure : plotly.graph_objects.Figure
        The figure of the first series.
    options : list of dict
        For each series its `name`, a short `label`, and the fields of `SeriesValues`.
    series_count : int
        The number of series in the data, of which `options` may hold only the first.
    """

    figure: go.Figure
    options: list[dict[str, Any]]
    series_count: int


def predictions_figure(run: Evaluation, entity: Any = None) -> go.Figure:
    """Plot the latest actual and predicted values of one entity, with the intervals that were served.

    Parameters
    ----------
    run : Evaluation
        A regression with a time column or entities.
    entity : optional
        A value of the entity column, or a tuple for a key of several columns. By default it is the entity
        with the highest scaled error.

    Returns
    -------
    plotly.graph_objects.Figure
        Lines over time.
    """
    tables = group_predictions(run)
    if not tables:
        raise ValueError(
            "predictions_figure needs scored rows of a regression with a time column or entities."
        )
    if entity is None:
        return build_series_figure(next(iter(tables.values())), "Predicted")
    key = entity if isinstance(entity, tuple) else (entity,)
    if key not in tables:
        raise ValueError(
            f"entity={entity!r} has no recorded predictions; `run.predictions` lists the entities."
        )
    return build_series_figure(tables[key], "Predicted")


def group_predictions(run: Evaluation, max_count: int | None = None) -> dict[tuple[Any, ...], pd.DataFrame]:
    """Return `run.predictions` by entity, the worst first, for at most `max_count` entities."""
    predictions = run.predictions
    if predictions["lower"].notna().mean() < MIN_INTERVAL_SHARE:
        predictions = predictions.assign(lower=np.nan, upper=np.nan)
    if not isinstance(predictions.index, pd.MultiIndex):
        return {(): predictions} if len(predictions) else {}
    codes, entities = pd.factorize(predictions.index.to_flat_index())
    indices_by_code = pd.Series(codes).groupby(codes).indices
    codes_by_entity = {entity: code for code, entity in enumerate(entities)}
    ranked_entities = [entity for entity in run.entity_errors.index if entity in codes_by_entity]
    return {
        entity: predictions.iloc[indices_by_code[codes_by_entity[entity]]]
        for entity in ranked_entities[:max_count]
    }


def build_series_selector(
    tables: Mapping[tuple[Any, ...], pd.DataFrame],
    series_count: int,
    prediction_name: str,
    min_points: int = 0,
) -> SeriesSelector:
    """Return a selector among `tables`, each cut to its latest rows, but to no fewer than `min_points`."""
    point_count = max(MAX_EMBEDDED_POINTS // len(tables), min_points)
    latest_rows = [table[-point_count:] for table in tables.values()]
    names = [format_entity(entity) for entity in tables]
    options = [
        {"name": name, "label": label, **_extract_values(table)._asdict()}
        for name, label, table in zip(
            names, abbreviate_names(names, MAX_OPTION_LENGTH), latest_rows, strict=True
        )
    ]
    figure = build_series_figure(latest_rows[0], prediction_name)
    return SeriesSelector(figure, options, series_count)


def build_series_figure(table: pd.DataFrame, prediction_name: str) -> go.Figure:
    """Plot the `VALUE_COLUMNS` of `table` over its column `time`, or over `row` if that has no values."""
    x, (lower, upper, actual, predicted), y_range = _extract_values(table)
    bound = {"mode": "lines", "legendgroup": "interval"}
    upper_bound = {
        "fill": "tonexty",
        "fillcolor": style.INTERVAL_COLOR,
        "legendrank": 3,
        "hovertemplate": "Upper bound : %{y}<extra></extra>",
    }
    traces = [
        make_line("Lower bound", x, lower, style.INTERVAL_COLOR, 0, showlegend=False) | bound,
        make_line("Interval", x, upper, style.INTERVAL_COLOR, 0) | bound | upper_bound,
        make_line("Actual", x, actual, style.TEXT_COLOR, 1.4, legendrank=1),
        make_line(prediction_name, x, predicted, style.MODEL_COLOR, legendrank=2),
    ]
    x_axis = {"type": "date"} if _has_dates(table) else {"tickformat": ",~g"}
    if table["time"].isna().all():
        x_axis = {"title": "Labelled rows", "tickformat": ",d"}
    figure = build_line_figure(
        traces, x_axis | {"showgrid": False}, {"hoverformat": ",.5~r", "range": y_range}
    )
    return figure.update_layout(legend_traceorder="normal")


def _has_dates(table: pd.DataFrame) -> bool:
    return pd.api.types.is_datetime64_any_dtype(table["time"])


def _extract_values(table: pd.DataFrame) -> SeriesValues:
    x_column = "row" if table["time"].isna().all() else "time"
    order = np.argsort(table[x_column].to_numpy(), kind="stable")  # Labels may have arrived in any order.
    x = table[x_column].to_numpy()[order]
    columns = [table[name].to_numpy(float)[order] for name in VALUE_COLUMNS]
    return SeriesValues(
        style.format_times(x) if x.dtype.kind == "M" else x.tolist(),
        [style.round_values(values) if np.isfinite(values).any() else [] for values in columns],
        _compute_range(*columns),
    )


def _compute_range(
    lower: np.ndarray, upper: np.ndarray, actual: np.ndarray, predicted: np.ndarray
) -> list[float] | None:
    """Return a y range for the lines and the later intervals. A young model's would flatten the lines."""
    later_rows = slice(len(actual) // 4, None)
    values = np.concatenate([actual, predicted, lower[later_rows], upper[later_rows]])
    values = values[np.isfinite(values)]
    if not len(values) or values.min() == values.max():
        return None
    margin = RANGE_MARGIN * np.ptp(values)
    return [float(values.min() - margin), float(values.max() + margin)]
