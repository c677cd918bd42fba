"""The appearance of the figures, and the escaping of users' text in them."""

import html
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..display.text import abbreviate_names, escape_control_characters
from ..evaluation import Evaluation
from ..evaluation.result import get_scorer
from .summaries import needs_labels

BACKGROUND_COLOR = "#ffffff"
TEXT_COLOR = "#1c2430"
MUTED_COLOR = "#667085"
GRID_COLOR = "#e9ecf1"
EMPTY_CELL_COLOR = "#f4f7fc"
MODEL_COLOR = "#2563c9"
INTERVAL_COLOR = "rgba(66,133,235,0.22)"
BASELINE_COLOR = "#98a2b3"
DRIFT_COLOR = "#d9480f"
SEARCH_COLOR = "#0b8577"
INPUT_DRIFT_COLOR = "#7a5bc7"
PALETTE = (
    *(MODEL_COLOR, "#e8913a", "#1f9e89", "#c2467e", INPUT_DRIFT_COLOR, "#8a9a2b"),
    *("#53b4e0", "#a8603a", "#d4b62c", "#405366", "#e38b9b", BASELINE_COLOR),
)
DARK_THEME_COLORS = {
    BACKGROUND_COLOR: "#1a2029",
    TEXT_COLOR: "#e6eaf0",
    MUTED_COLOR: "#9aa5b5",
    GRID_COLOR: "#2e3744",
    EMPTY_CELL_COLOR: "#222a36",
    MODEL_COLOR: "#6ba3f5",
    BASELINE_COLOR: "#7c8798",
    DRIFT_COLOR: "#ff8a50",
    SEARCH_COLOR: "#35c2b0",
    INPUT_DRIFT_COLOR: "#a98ff0",
    "#405366": "#b9c7d6",
}
"""The replacement of each color when the browser prefers a dark theme. The others suit both."""
FONT = "Inter, -apple-system, 'Segoe UI', Roboto, Helvetica, Arial, sans-serif"
MAX_LEGEND_LENGTH = 32
"""The characters that fit in a legend on a phone."""
MAX_MARKED_POINTS = 12
"""A line with no more points than this also gets markers, since one point alone draws no line."""

Trace = dict[str, Any]


class RowAxis:
    """The horizontal axis of a figure over time: dates if `run` has a time column, or else row numbers."""

    def __init__(self, run: Evaluation) -> None:
        scorer = get_scorer(run)
        self._time_axis = scorer.time_axis if scorer and scorer.time_axis.is_defined else None
        self._title = "Labelled rows" if needs_labels(run) else "Rows"

    @property
    def layout(self) -> dict[str, Any]:
        if self._time_axis:
            return {"type": "date", "showgrid": False}
        formats = {"tickformat": ",d", "hoverformat": ",d"}
        return {"title": self._title, "showgrid": False, "rangemode": "tozero", **formats}

    def convert_rows(self, row_numbers: Iterable[int]) -> list[Any]:
        """Return the coordinate of each of `row_numbers`."""
        if self._time_axis:
            return format_times(self._time_axis.interpolate_times(list(row_numbers)))
        return list(row_numbers)


def format_times(times: Any) -> list[str | None]:
    """Return `times` as text that Plotly reads as dates, without a time of day if all are at midnight."""
    values = pd.DatetimeIndex(times).tz_localize(None).to_numpy()
    is_daily = (np.isnat(values) | (values == values.astype("M8[D]"))).all()
    texts = np.datetime_as_string(values, "D" if is_daily else "s").tolist()
    return [None if text == "NaT" else text.replace("T", " ") for text in texts]


def escape_label(value: Any, limit: int = 200) -> str:
    """Escape tags, `%{...}` templates and `$...$` formulas, all of which Plotly would interpret."""
    text = html.escape(escape_control_characters(value, limit), quote=False)
    return text.replace("$", "&#36;").replace("%{", "&#37;{")


def make_labels(names: Iterable[Any], limit: int = MAX_LEGEND_LENGTH) -> list[str]:
    """Return `names` escaped and abbreviated to about `limit` characters, and still distinct."""
    return [escape_label(name) for name in abbreviate_names(names, limit)]


def build_figure(
    traces: list[Trace], x_axis: dict[str, Any], y_axis: dict[str, Any], **layout: Any
) -> go.Figure:
    axis_defaults = {
        "gridcolor": GRID_COLOR,
        "linecolor": GRID_COLOR,
        "zeroline": False,
        "automargin": True,
        "exponentformat": "SI",
    }
    legend = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "font": {"color": TEXT_COLOR}}
    hover_label = {"namelength": -1, "bgcolor": BACKGROUND_COLOR, "font": {"color": TEXT_COLOR}}
    return go.Figure(
        traces,
        {
            "template": {"layout": {"colorway": PALETTE}},
            "height": 340,
            "paper_bgcolor": BACKGROUND_COLOR,
            "plot_bgcolor": BACKGROUND_COLOR,
            "font": {"family": FONT, "size": 12, "color": MUTED_COLOR},
            "margin": {"l": 48, "r": 12, "t": 28, "b": 44},
            "legend": legend,
            "hoverlabel": hover_label,
            "xaxis": axis_defaults | x_axis,
            "yaxis": axis_defaults | y_axis,
            **layout,
        },
    )


def build_line_figure(
    traces: list[Trace], x_axis: dict[str, Any], y_axis: dict[str, Any], **layout: Any
) -> go.Figure:
    """Return a figure with a legend, whose hover label lists all traces at one x."""
    return build_figure(traces, x_axis, y_axis, hovermode="x unified", showlegend=True, **layout)


def extend_to_first_row(run: Evaluation, table: pd.DataFrame) -> pd.DataFrame:
    """Repeat the first point of `table`, which is indexed by row, at the start of `run`.

    A line or a band needs two points, and a short run may have only one.
    """
    return table.reindex([run.history.first_row, *table.index], method="bfill") if len(table) else table


def build_stacked_figure(run: Evaluation, shares: pd.DataFrame, title: str) -> go.Figure:
    """Return a band for each column of `shares`, which is indexed by row. The smallest are pooled."""
    shares = extend_to_first_row(run, shares)
    shares = shares[shares.sum().sort_values(ascending=False).index]
    max_band_count = len(PALETTE) - 1
    shown_columns = shares.columns[:max_band_count]
    bands = list(zip(make_labels(shown_columns), (shares[name] for name in shown_columns), strict=True))
    if len(shares.columns) > max_band_count:
        bands.append(("Others", shares.iloc[:, max_band_count:].sum(axis=1)))

    axis = RowAxis(run)
    x = axis.convert_rows(shares.index)
    traces = [
        make_line(name, x, band.round(3), color, width=0, mode="lines", stackgroup="shares", fillcolor=color)
        for (name, band), color in zip(bands, PALETTE, strict=False)
    ]
    y_axis = {"title": title, "tickformat": ".0%", "range": [0, 1]}
    return build_line_figure(traces, axis.layout, y_axis, height=300).update_layout(
        legend_traceorder="normal"
    )


def make_line(
    name: str, x: Any, y: Any, color: str, width: float = 2, dash: str = "solid", **attributes: Any
) -> Trace:
    values = round_values(y)
    point_count = sum(value is not None for value in values)
    return {
        "type": "scatter",
        "mode": "lines+markers" if point_count <= MAX_MARKED_POINTS else "lines",
        "name": name,
        "x": list(x),
        "y": values,
        "line": {"color": color, "width": width, "dash": dash},
        **attributes,
    }


def round_values(values: Any) -> list[float | None]:
    """Round to six digits, which is more than a figure shows and a third of the bytes. NaN becomes None."""
    return [
        float(f"{value:.6g}") if math.isfinite(value) else None for value in np.array(values, float).tolist()
    ]
