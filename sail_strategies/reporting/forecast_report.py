"""The report of a forecast, and of its backtest."""

import os
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..display.text import format_number
from ..evaluation import Backtest
from ..evaluation.series import SeriesTable
from . import style
from .page import render_page, write_page
from .series_figures import MAX_SELECTABLE_SERIES, SeriesSelector, build_series_selector
from .style import build_line_figure, make_line
from .summaries import MAX_LISTED_ENTITIES, TextTable, describe_relation, format_entity, list_backtest_figures

HISTORY_HORIZONS = 3
MIN_HISTORY_PERIODS = 60
"""The history shown spans `HISTORY_HORIZONS` horizons, and at least this many periods."""
MAX_FORECAST_POINTS = 25_000
"""The forecast rows that the page embeds. With a long horizon, that limits the selectable series."""


def write_forecast_report(
    path: str | os.PathLike[str],
    history: Any,
    forecast: pd.DataFrame,
    *,
    target: Hashable,
    backtest: Backtest | None = None,
    title: str = "",
) -> Path:
    """Write the report of a forecast, replacing any file at `path`.

    It holds some of the data, so only its owner can read it.

    Parameters
    ----------
    path : path
        The HTML file to write.
    history : data frame
        The rows that the model was trained on, with the target.
    forecast : pandas.DataFrame
        What `model.forecast` returned. Its lowest and highest quantiles are drawn as the interval.
    target : hashable
        The column of `history` that was forecast.
    backtest : Backtest, optional
        What `backtest` returned, to show the errors by step and by series.
    title : str
        The heading of the page.

    Returns
    -------
    Path
        The file.
    """
    if "prediction" not in forecast.columns or forecast.empty:
        raise ValueError(f"forecast must be a result of model.forecast; got the columns {list(forecast)}.")
    *key_columns, time_column = _list_identifying_columns(forecast)
    table = SeriesTable(history, target, key_columns, time_column)
    quantile_columns = _list_quantile_columns(forecast)
    rows = table.locate_rows(forecast).assign(predicted=forecast["prediction"], lower=np.nan, upper=np.nan)
    interval_note = ""
    if len(quantile_columns) > 1:
        rows[["lower", "upper"]] = forecast[[quantile_columns[0], quantile_columns[-1]]].to_numpy()
        interval_note = f"The interval runs from quantile {quantile_columns[0]} to {quantile_columns[-1]}."
    rows = rows[rows["series"] >= 0]
    horizon = int(rows.groupby("series").size().max())
    values: dict[str, Any] = {
        "target": target,
        "horizon": horizon,
        "entity_name": format_entity(tuple(key_columns)),
        "interval_note": interval_note,
        "selector": _build_selector(table, rows, horizon, backtest),
        "backtest": backtest and _collect_backtest_values(backtest),
    }
    return write_page(path, render_page("forecast.html", title, **values))


def step_error_figure(backtest: Backtest) -> go.Figure:
    """Plot the error of each forecast step, beside that of the baseline.

    Parameters
    ----------
    backtest : Backtest
        What `backtest` returned.

    Returns
    -------
    plotly.graph_objects.Figure
        The MASE, or the WAPE if no series has a MASE.
    """
    metric = _select_metric(backtest)
    scores = backtest.by_step
    baseline_title = f"Baseline: {backtest.baseline_name}"
    traces = [
        make_line("Model", scores.index, scores[metric], style.MODEL_COLOR),
        make_line(baseline_title, scores.index, scores[f"baseline_{metric}"], style.BASELINE_COLOR, 1.5),
    ]
    y_axis = {"title": metric, "rangemode": "tozero", "hoverformat": ".4~r"}
    return build_line_figure(traces, _make_step_axis(backtest), y_axis)


def _list_identifying_columns(forecast: pd.DataFrame) -> list[Hashable]:
    """Return the entity columns and then the time column, which may itself be named "step"."""
    names = list(forecast.columns[: forecast.columns.get_loc("prediction")])
    counts_steps = len(names) > 1 and forecast["step"].iloc[0] == 1
    return names[:-1] if counts_steps else names


def _list_quantile_columns(forecast: pd.DataFrame) -> list[Hashable]:
    """Return the columns that are named by a quantile level, the lowest first."""
    levels = {}
    for name in forecast.columns[forecast.columns.get_loc("prediction") :]:
        with suppress(ValueError):
            levels[name] = float(name)
    return sorted(levels, key=levels.__getitem__)


def _build_selector(
    table: SeriesTable, forecast_rows: pd.DataFrame, horizon: int, backtest: Backtest | None
) -> SeriesSelector:
    """Return a selector of the largest series, and of those that did worst in `backtest`."""
    history_length = max(HISTORY_HORIZONS * horizon, MIN_HISTORY_PERIODS)
    history = table.rows.groupby("series").tail(history_length)
    history = history[history["series"].isin(forecast_rows["series"])]
    by_size = history["actual"].abs().groupby(history["series"]).sum().sort_values(ascending=False).index
    max_count = int(np.clip(MAX_FORECAST_POINTS // horizon, MAX_LISTED_ENTITIES, MAX_SELECTABLE_SERIES))
    is_selected = np.arange(len(by_size)) < max_count
    if backtest is not None:
        worst_entities = set(backtest.by_series.index[:MAX_LISTED_ENTITIES])
        is_selected |= [entity in worst_entities for entity in table.entities[by_size]]
    selected = by_size[is_selected]

    rows = pd.concat([history, forecast_rows], ignore_index=True)
    groups = rows[rows["series"].isin(selected)].groupby("series")
    tables = {table.entities[series]: groups.get_group(series) for series in selected}
    return build_series_selector(tables, len(by_size), "Forecast", (HISTORY_HORIZONS + 1) * horizon)


def _collect_backtest_values(backtest: Backtest) -> dict[str, Any]:
    return {
        "verdict": _summarize_backtest(backtest),
        "key_figures": list_backtest_figures(backtest),
        "error_figure": step_error_figure(backtest),
        "coverage_figure": _build_coverage_figure(backtest),
        "worst_series": _list_worst_series(backtest),
    }


def _select_metric(backtest: Backtest) -> str:
    return "WAPE" if backtest.summary()["metrics"]["MASE"] is None else "MASE"


def _summarize_backtest(backtest: Backtest) -> str:
    metric = _select_metric(backtest)
    summary = backtest.summary()
    score = summary["metrics"][metric]
    baseline_score = summary["baseline"][metric]
    if score is None:
        return "The errors of the backtest have no scale: every series was constant, and every value was 0."
    relation = describe_relation(score, baseline_score, bigger_is_better=False)
    scores = f"{metric} {format_number(score)} against {format_number(baseline_score)}"
    return f"In the backtest, the model {relation} {backtest.baseline_name}: {scores}."


def _make_step_axis(backtest: Backtest) -> dict[str, Any]:
    return {"title": "Steps ahead", "showgrid": False, "tick0": 0, "dtick": -(-backtest.horizon // 8)}


def _build_coverage_figure(backtest: Backtest) -> go.Figure:
    coverage = backtest.by_step["coverage"]
    requested = [backtest.requested_coverage] * 2
    traces = [
        make_line("Covered", coverage.index, coverage, style.MODEL_COLOR),
        make_line(
            "Requested", [0.5, backtest.horizon + 0.5], requested, style.TEXT_COLOR, 1.2, "dot", mode="lines"
        ),
    ]
    y_axis = {"title": "Coverage", "tickformat": ".0%", "hoverformat": ".1%", "range": [0, 1.02]}
    return build_line_figure(traces, _make_step_axis(backtest), y_axis)


def _list_worst_series(backtest: Backtest) -> TextTable | None:
    scores = backtest.by_series
    if len(scores) < 2:
        return None
    worst = scores[["MASE", "baseline_MASE", "WAPE"]][:MAX_LISTED_ENTITIES]
    rows = [[format_entity(entity), *map(format_number, values)] for entity, *values in worst.itertuples()]
    return TextTable([format_entity(tuple(scores.index.names)), "MASE", "Baseline MASE", "WAPE"], rows)
