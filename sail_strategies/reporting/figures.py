"""Plotly figures of a run's scores, errors, cost and drifts."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..evaluation import Comparison, Evaluation
from . import style
from .style import RowAxis, Trace, build_figure, build_line_figure, escape_label, make_labels, make_line
from .summaries import get_baseline_title, look_up_metric

MAX_SHOWN_CLASSES = 50
MAX_CLASSES_WITH_COUNTS = 12
MAX_CLASS_NAME_LENGTH = 20
MAX_HORIZONTAL_LABEL_LENGTH = 24
"""The characters of all class names together that fit side by side on a phone."""
SMOOTHING_WINDOW_COUNT = 80
"""A moving mean spans the figure's width over this number, so that a long run is a line and not a band."""
MARKER_AXIS = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
"""A hidden second y axis, on which event markers keep their height when the user zooms."""


def score_figure(result: Evaluation | Comparison, metric: str | None = None) -> go.Figure:
    """Plot the recent score over time, beside the best baseline. For one run, drifts and searches are marked.

    Parameters
    ----------
    result : Evaluation or Comparison
        What `prequential` or `compare` returned.
    metric : str, optional
        The first by default.

    Returns
    -------
    plotly.graph_objects.Figure
        A line for each run.
    """
    runs = {"Model": result} if isinstance(result, Evaluation) else result.runs
    best_run = next(iter(runs.values()))
    metric = look_up_metric(best_run, metric)
    axis = RowAxis(best_run)
    tables = [_select_scores(run, metric) for run in runs.values()]
    best_x = axis.convert_rows(tables[0].index)
    baseline_scores = _smooth_values(tables[0]["baseline_recent"])
    baseline_title = get_baseline_title(best_run, metric)
    traces = [make_line(baseline_title, best_x, baseline_scores, style.BASELINE_COLOR, 1.5, legendrank=2)]
    if not best_run.summary()["baselines"]:  # A task that needs no labels has none.
        traces = []

    ranked_runs = list(enumerate(zip(make_labels(runs), tables, cycle(style.PALETTE), strict=False)))
    for rank, (name, table, color) in reversed(ranked_runs):  # The best run is drawn last, on top.
        x = axis.convert_rows(table.index)
        width = 1.4 if rank else 2
        traces.append(
            make_line(name, x, _smooth_values(table["recent"]), color, width, legendrank=rank / len(runs))
        )
    if isinstance(result, Evaluation):
        cumulative = tables[0]["cumulative"]
        if cumulative.nunique() > 1:
            name = "Model, all rows so far"
            traces.append(
                make_line(name, best_x, cumulative, style.TEXT_COLOR, 1.2, "dot", legendrank=1, mode="lines")
            )
        traces += _make_event_markers(result, axis)
    if best_run.history.detection:
        change_rows = [start for start, _ in best_run.history.detection.changes]
        traces += _make_vertical_lines(
            "Known change", axis.convert_rows(change_rows), style.TEXT_COLOR, "dash", 0.5
        )
    y_axis = {"title": escape_label(metric or "Score"), "hoverformat": ".4~r"}
    return build_line_figure(traces, axis.layout, y_axis, yaxis2=MARKER_AXIS, height=380)


def _select_scores(run: Evaluation, metric: str | None) -> pd.DataFrame:
    """Return the points of `metric` at which rows had been scored, indexed by row."""
    scores = run.scores
    table = scores[scores["metric"] == metric].set_index("row").drop(columns="metric").dropna(how="all")
    return style.extend_to_first_row(run, table) if len(table) == 1 else table


def _smooth_values(values: pd.Series) -> pd.Series:
    return values.rolling(max(1, len(values) // SMOOTHING_WINDOW_COUNT), min_periods=1).mean()


def _make_event_markers(run: Evaluation, axis: RowAxis) -> list[Trace]:
    """Return traces for drifts, searches and input drifts. Frequent ones are fainter or smaller."""
    drift_x = axis.convert_rows(run.history.event_rows["drift"])
    opacity = float(np.clip(12 / max(len(drift_x), 1), 0.16, 0.7))
    traces = _make_vertical_lines("Drift", drift_x, style.DRIFT_COLOR, "solid", opacity)

    search_rows = list(run.history.event_rows["search"])
    input_drift_rows = [event.row for event in run.history.input_drifts]
    markers = [
        ("Search", search_rows, 0.015, style.SEARCH_COLOR, "triangle-up", 10 if len(search_rows) < 80 else 6),
        ("Input drift", input_drift_rows, 0.98, style.INPUT_DRIFT_COLOR, "diamond", 8),
    ]
    for name, rows, height, color, symbol, size in markers:
        if rows:
            trace = make_line(name, axis.convert_rows(rows), [height] * len(rows), color, mode="markers")
            marker = {"symbol": symbol, "size": size, "color": color}
            traces.append(trace | {"marker": marker, "yaxis": "y2", "hoverinfo": "skip"})
    return traces


def _make_vertical_lines(
    name: str, positions: list[Any], color: str, dash: str, opacity: float
) -> list[Trace]:
    """Return one trace for all the lines, so that the legend can hide them together."""
    if not positions:
        return []
    x = [coordinate for position in positions for coordinate in (position, position, None)]
    trace = make_line(name, x, [0, 1, np.nan] * len(positions), color, 1.2, dash, mode="lines")
    return [trace | {"yaxis": "y2", "hoverinfo": "skip", "opacity": opacity}]


def weights_figure(run: Evaluation) -> go.Figure:
    """Plot each member's share of the ensemble over time. Members of the same name are shown as one.

    Parameters
    ----------
    run : Evaluation
        What `prequential` returned.

    Returns
    -------
    plotly.graph_objects.Figure
        Stacked bands.
    """
    weights = run.weights.pivot_table("weight", "row", "member", "sum", fill_value=0)
    return style.build_stacked_figure(run, weights.apply(_smooth_values), "Weight")


def confusion_figure(run: Evaluation) -> go.Figure:
    """Plot the confusion matrix, colored by share of each actual class. Beyond 50, rare classes are pooled.

    Parameters
    ----------
    run : Evaluation
        What `prequential` returned.

    Returns
    -------
    plotly.graph_objects.Figure
        The confusion matrix.
    """
    names, counts = _pool_rare_classes(run.confusion)
    full_names = [escape_label(name) for name in names]
    shows_counts = len(names) <= MAX_CLASSES_WITH_COUNTS
    heatmap = {
        "type": "heatmap",
        "z": (counts / counts.sum(axis=1, keepdims=True).clip(1)).round(3).tolist(),
        "zmin": 0,
        "zmax": 1,
        "xgap": 2,
        "ygap": 2,
        "text": [[f"{count:,}" for count in row] for row in counts],
        "texttemplate": "%{text}" if shows_counts else "",
        "hovertemplate": "Actual %{y}<br>Predicted %{x}<br>%{text} rows (%{z:.1%})<extra></extra>",
        "colorscale": [[0, style.EMPTY_CELL_COLOR], [1, style.MODEL_COLOR]],
        "showscale": not shows_counts,
        "colorbar": {"tickformat": ".0%", "thickness": 10, "outlinewidth": 0},
    }
    if shows_counts:
        heatmap["hovertext"] = [
            [f"Actual {actual}<br>Predicted {predicted}" for predicted in full_names] for actual in full_names
        ]
        heatmap["hovertemplate"] = "%{hovertext}<br>%{text} rows (%{z:.1%})<extra></extra>"
    # The coordinates are indices, because Plotly would read some names as numbers or dates.
    tick_labels = make_labels(names, MAX_CLASS_NAME_LENGTH)
    axis = {
        "tickvals": list(range(len(names))),
        "ticktext": tick_labels,
        "showgrid": False,
        "showline": False,
    }
    y_axis = axis | {"title": "Actual", "autorange": "reversed", "ticklabelstandoff": 6}
    x_axis = axis | {"title": "Predicted", "ticklabeloverflow": "allow"}
    height = max(340, 14 * len(names) + 80)
    if sum(map(len, tick_labels)) > MAX_HORIZONTAL_LABEL_LENGTH:
        x_axis["tickangle"] = 90  # Plotly hides slanted labels that reach beyond the figure.
        height += 5 * min(max(map(len, tick_labels)), MAX_CLASS_NAME_LENGTH)
    return build_figure([heatmap], x_axis, y_axis, height=height)


def _pool_rare_classes(confusion: pd.DataFrame) -> tuple[list[Any], np.ndarray]:
    """Return at most `MAX_SHOWN_CLASSES` names, and the confusion matrix over them."""
    names = confusion.index.tolist()
    counts = confusion.to_numpy()
    if len(names) <= MAX_SHOWN_CLASSES:
        return names, counts
    kept_indices = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[: MAX_SHOWN_CLASSES - 1])
    kept_membership = np.eye(len(names), dtype=int)[kept_indices]
    membership = np.vstack([kept_membership, 1 - kept_membership.sum(axis=0)])
    return [*(names[index] for index in kept_indices), "Others"], membership @ counts @ membership.T


def residuals_figure(run: Evaluation) -> go.Figure:
    """Plot actual minus predicted, for a uniform sample of the scored rows.

    Parameters
    ----------
    run : Evaluation
        What `prequential` returned.

    Returns
    -------
    plotly.graph_objects.Figure
        A point for each row, over its prediction.
    """
    sample = run.residuals
    points = {
        "type": "scatter",
        "mode": "markers",
        "x": style.round_values(sample["predicted"]),
        "y": style.round_values(sample["residual"]),
        "customdata": sample["row"].tolist(),
        "marker": {"color": style.MODEL_COLOR, "size": 5, "opacity": 0.35 if len(sample) > 200 else 0.8},
        "hovertemplate": "Row %{customdata:,}<br>Predicted %{x}<br>Residual %{y}<extra></extra>",
    }
    y_axis = {"title": "Actual minus predicted", "zeroline": True, "zerolinecolor": style.TEXT_COLOR}
    return build_figure([points], {"title": "Predicted"}, y_axis)


def cost_figure(result: Evaluation | Comparison) -> go.Figure:
    """Plot the cumulative CPU time: by phase for one run, by run for a comparison.

    Parameters
    ----------
    result : Evaluation or Comparison
        What `prequential` or `compare` returned.

    Returns
    -------
    plotly.graph_objects.Figure
        Lines over time.
    """
    if isinstance(result, Evaluation):
        first_run = result
        table = result.cost.set_index("row")
        curves = {
            "Training and searching": table["train_cpu_seconds"],
            "Predicting": table["predict_cpu_seconds"],
        }
    else:
        first_run = result.runs[result.best]
        totals = [run.cost.set_index("row")["cpu_seconds"] for run in result.runs.values()]
        curves = dict(zip(make_labels(result.runs), totals, strict=True))
    axis = RowAxis(first_run)
    traces = [
        make_line(name, axis.convert_rows([first_run.history.first_row, *curve.index]), [0, *curve], color)
        for (name, curve), color in zip(curves.items(), cycle(style.PALETTE))
    ]
    y_axis = {"title": "CPU seconds", "rangemode": "tozero", "hoverformat": ".2f"}
    return build_line_figure(traces, axis.layout, y_axis)


def shift_figure(run: Evaluation, number: int) -> go.Figure:
    """Plot the inputs that shifted most at one drift. Drifts are numbered from 1.

    Parameters
    ----------
    run : Evaluation
        What `prequential` returned.
    number : int
        As in `run.drifts`.

    Returns
    -------
    plotly.graph_objects.Figure
        A bar for each column.
    """
    drifts = {drift.number: drift for drift in run.drift_records}
    if number not in drifts:
        raise ValueError(f"There is no record of drift {number}; `run.drifts` lists the recorded numbers.")
    shifts = drifts[number].inputs
    colors = [style.DRIFT_COLOR if shift.is_significant else style.BASELINE_COLOR for shift in shifts]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [shift.distance for shift in shifts],
        "marker": {"color": colors},
        "hovertext": [escape_label(f"{shift.before} → {shift.after}", 120) for shift in shifts],
        "hoverinfo": "text",
    }
    names = make_labels(shift.column for shift in shifts)
    y_axis = {
        "tickvals": list(range(len(names))),
        "ticktext": names,
        "autorange": "reversed",
        "showgrid": False,
    }
    return build_figure([bars], {"title": "Shift", "range": [0, 1]}, y_axis, height=240)
