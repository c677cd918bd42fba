"""Totals of forecasts over groups of series that span partitions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from ..engine.forecasts import get_forecaster
from ..forecasting.layout import number_groups
from ..forecasting.panel_forecaster import PanelForecaster
from ..forecasting.records import Forecast
from ..forecasting.steps import group_steps
from ..forecasting.totals import MOMENT_LEVELS, PRIOR_CORRELATION, add_forecasts, estimate_correlations


@dataclass(frozen=True)
class TotalTerms:
    """One partition's series, as terms of the totals.

    Attributes
    ----------
    frame : pandas.DataFrame
        The forecast of each series, with the group columns, and quantiles that include `MOMENT_LEVELS`.
    time_column : hashable
        The name of its time column.
    correlations : ndarray
        For each step, the correlation between the errors of two series in one group.
    point_level : float or None
        The quantile that is the point forecast, or None if that is the mean.
    """

    frame: pd.DataFrame
    time_column: Hashable
    correlations: np.ndarray
    point_level: float | None

    @property
    def times(self) -> pd.Series:
        """The time of each step."""
        return self.frame[self.time_column].iloc[: len(self.correlations)]


def forecast_total_terms(
    model: SAILAutoPipeline, horizon: int | None, X: Any, levels: np.ndarray, group_by: Sequence[Hashable]
) -> TotalTerms:
    """Forecast the series of one partition's `model`, all from the same period on."""
    forecaster = get_forecaster(model.engine.state)
    layout = forecaster.panel.layout
    loss = forecaster.loss
    point_level = {"squared": None, "absolute": 0.5}[loss] if isinstance(loss, str) else loss
    columns = list(dict.fromkeys([*group_by, *layout.key_columns]))
    all_levels = np.unique([*MOMENT_LEVELS, *levels, point_level or 0.5])
    frame = model.forecast(horizon, X, all_levels, group_by=columns)
    correlations = _estimate_step_correlations(forecaster, group_by, frame[layout.time_column].nunique())
    return TotalTerms(frame, layout.time_column, correlations, point_level)


def add_total_terms(
    terms: Sequence[TotalTerms], times: pd.Series, levels: np.ndarray, group_by: Sequence[Hashable]
) -> pd.DataFrame:
    """Return the frame of `forecast` with the total of each group at each of `times`."""
    time_column = terms[0].time_column
    point_level = terms[0].point_level
    frame = pd.concat([part.frame for part in terms], ignore_index=True)
    frame = frame[frame[time_column].isin(times)]
    cell_columns = [*group_by, time_column]
    cells = frame.groupby(cell_columns, dropna=False, observed=True).ngroup().to_numpy()
    totals = frame[cell_columns].iloc[np.unique(cells, return_index=True)[1]].reset_index(drop=True)
    step_indices = pd.Index(times).get_indexer(totals[time_column])

    # Keys are assigned by hash, so two series in different partitions are as correlated as two in one.
    correlations = np.average(
        [part.correlations[: len(times)] for part in terms],
        axis=0,
        weights=[len(part.frame) for part in terms],
    )
    total_levels = np.append(levels, point_level or 0.5)
    quantiles = frame[[str(level) for level in [*MOMENT_LEVELS.tolist(), *total_levels.tolist()]]].to_numpy()
    unused = np.zeros(len(frame))
    forecast = Forecast(frame["0.5"].to_numpy(), frame["mean"].to_numpy(), quantiles, unused, unused)
    sums = add_forecasts(forecast, cells, correlations[step_indices], total_levels)

    if time_column != "step":
        totals["step"] = step_indices + 1
    totals["prediction"] = sums.mean if point_level is None else sums.quantiles[:, -1]
    totals["mean"] = sums.mean
    for index, level in enumerate(levels.tolist()):
        totals[str(level)] = sums.quantiles[:, index]
    return totals


def _estimate_step_correlations(
    forecaster: PanelForecaster, group_by: Sequence[Hashable], horizon: int
) -> np.ndarray:
    records = forecaster.current.ledger.get_scored() if forecaster.current else None
    if records is None or forecaster.current is None:
        return np.full(horizon, PRIOR_CORRELATION)
    groups = number_groups(forecaster.panel.index.latest_rows, tuple(group_by))
    errors = forecaster.current.blender.standardize_errors(records)
    correlations = estimate_correlations(records, errors, groups[records.series])
    return correlations[np.minimum(group_steps(np.arange(1, horizon + 1)), len(correlations) - 1)]
