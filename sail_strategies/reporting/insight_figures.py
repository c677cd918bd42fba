"""Plotly figures of a run's intervals, probabilities, estimated scores and importances."""

import plotly.graph_objects as go

from ..evaluation import Evaluation
from . import style
from .style import RowAxis, build_figure, build_line_figure, escape_label, make_labels, make_line
from .summaries import get_requested_coverage, look_up_metric

MIN_ROWS_PER_BIN = 10
MAX_SHOWN_CLASSES = 6
WIDTH_AXIS_HEADROOM = 1.6
"""The top of the width axis over the largest width, which keeps that line below the coverage."""


def coverage_figure(run: Evaluation) -> go.Figure:
    """Plot the share of labels inside their intervals, and the intervals' width, over time.

    Parameters
    ----------
    run : Evaluation
        A regression with insights.

    Returns
    -------
    plotly.graph_objects.Figure
        Each point covers the rows since the one before.
    """
    table = run.coverage
    table = table[table["rows"] >= table["rows"].median() / 2]  # The last point may have too few rows.
    table = table.set_index("row")
    if len(table) == 1:
        table = style.extend_to_first_row(run, table)
    axis = RowAxis(run)
    x = axis.convert_rows(table.index)
    traces = [make_line("Covered", x, table["coverage"], style.MODEL_COLOR)]
    requested_coverage = get_requested_coverage(run)
    if requested_coverage is not None:
        span = axis.convert_rows([run.history.first_row, run.history.row_count])
        traces.append(
            make_line("Requested", span, [requested_coverage] * 2, style.TEXT_COLOR, 1.2, "dot", mode="lines")
        )
    traces.append(make_line("Mean width", x, table["width"], style.BASELINE_COLOR, 1.2, yaxis="y2"))
    y_axis = {"title": "Coverage", "tickformat": ".0%", "hoverformat": ".1%", "range": [0, 1.02]}
    width_axis = {
        "title": "Width",
        "overlaying": "y",
        "side": "right",
        "showgrid": False,
        "zeroline": False,
        "automargin": True,
        "range": [0, WIDTH_AXIS_HEADROOM * table["width"].max()],
        "tickmode": "auto",
    }
    return build_line_figure(traces, axis.layout, y_axis, yaxis2=width_axis)


def calibration_figure(run: Evaluation) -> go.Figure:
    """Plot how often each class occurred, against its predicted probability.

    Parameters
    ----------
    run : Evaluation
        A classification with insights.

    Returns
    -------
    plotly.graph_objects.Figure
        With the rarer of two classes, or the six most frequent of more.
    """
    table = run.calibration
    class_counts = (table["rows"] * table["observed"]).groupby(table["class"], sort=False).sum()
    shown = class_counts.nsmallest(1) if len(class_counts) == 2 else class_counts.nlargest(MAX_SHOWN_CLASSES)
    diagonal = make_line("Calibrated", [0, 1], [0, 1], style.BASELINE_COLOR, 1.2, "dot", mode="lines")
    traces = [diagonal | {"hoverinfo": "skip"}]
    hover_template = "Predicted %{x:.1%}, observed %{y:.1%}<br>%{customdata:,} rows<extra></extra>"
    for name, label, color in zip(shown.index, make_labels(shown.index, 26), style.PALETTE, strict=False):
        bins = table[table["class"] == name]
        bins = bins[bins["rows"] >= min(MIN_ROWS_PER_BIN, bins["rows"].median())]
        trace = make_line(
            f"Class {label}", bins["probability"], bins["observed"], color, mode="lines+markers"
        )
        traces.append(trace | {"customdata": bins["rows"].tolist(), "hovertemplate": hover_template})
    axis = {"tickformat": ".0%", "range": [-0.02, 1.02]}
    return build_figure(
        traces, axis | {"title": "Probability"}, axis | {"title": "Observed"}, showlegend=True
    )


def estimate_figure(run: Evaluation, metric: str | None = None) -> go.Figure:
    """Plot the score that was estimated for pending rows, beside what their labels then gave.

    Parameters
    ----------
    run : Evaluation
        A run with late labels and insights.
    metric : str, optional
        The first by default.

    Returns
    -------
    plotly.graph_objects.Figure
        Each point is at the last of its rows.
    """
    metric = look_up_metric(run, metric)
    table = run.estimates.loc[lambda estimates: estimates["metric"] == metric].sort_values("row")
    axis = RowAxis(run)
    x = axis.convert_rows(table["row"])
    traces = [
        make_line("Actual", x, table["actual"], style.MODEL_COLOR, mode="lines+markers"),
        make_line("Estimated", x, table["estimated"], style.PALETTE[1], mode="lines+markers"),
    ]
    return build_line_figure(traces, axis.layout, {"title": escape_label(metric), "hoverformat": ".4~r"})


def importance_figure(run: Evaluation) -> go.Figure:
    """Plot each input column's importance over time.

    Parameters
    ----------
    run : Evaluation
        A run with insights.

    Returns
    -------
    plotly.graph_objects.Figure
        Stacked bands, with the least important columns as one.
    """
    shares = run.importances.pivot_table("importance", "row", "column", "sum", fill_value=0)
    return style.build_stacked_figure(run, shares, "Importance")
