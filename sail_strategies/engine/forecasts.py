"""Connects a stream to its forecaster: the model itself if `horizon` is set, or else one made on demand."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..features import FeaturePipeline
from ..features.column_statistics import is_autocorrelated
from ..forecasting.frames import forecast_frame, read_future_inputs
from ..forecasting.learner import PairLearner
from ..forecasting.model import ForecastModel
from ..forecasting.panel import PanelChanges
from ..forecasting.panel_forecaster import PanelForecaster
from ..forecasting.served import ServedForecasts
from ..models.ensemble import get_training_loss
from ..tasks import get_task
from .state import StreamState

MIN_CALL_GROWTH = 2
"""A call goes to a new forecaster if it has over this many times the rows of the calls so far."""
MIN_DENSITY = 0.5
"""The share of the series' periods that must have a row. Sparser rows are events, not series."""


def find_forecaster(state: StreamState) -> PanelForecaster | None:
    """Return the stream's forecaster as it is, or None if there is none yet."""
    model = state.get_strategy().learner
    return model.forecaster if isinstance(model, ForecastModel) else state.on_demand_forecaster


def check_forecast_rows(state: StreamState, rows: Batch) -> None:
    """Raise if the model is a forecaster, and the labelled `rows` are not rows of its series."""
    model = state.get_strategy().learner
    if isinstance(model, ForecastModel):
        model.forecaster.recorder.check_rows(rows)


def record_forecast_rows(state: StreamState) -> None:
    """Pass the window's new rows to the model if it is a forecaster. One made on demand catches up later."""
    strategy = state.get_strategy()
    if isinstance(strategy.learner, ForecastModel):
        _report_changes(state, strategy.learner.forecaster.record_window(strategy.window))


def correct_forecast_rows(state: StreamState, row_numbers: np.ndarray) -> None:
    """Pass the window's rows with `row_numbers`, whose labels were corrected, to the forecaster."""
    forecaster = find_forecaster(state)
    if forecaster is not None:
        recorded = row_numbers[row_numbers < forecaster.recorded_row_count]
        forecaster.record_rows(state.get_strategy().window.read_rows(recorded)[0])


def select_forecaster(state: StreamState, rows: Batch, is_observed: bool) -> PanelForecaster | None:
    """Return the forecaster if it is to predict `rows`, or None if the one-step model is.

    Without a `horizon`, it gets the calls that reach more than one step beyond the last labels of series,
    unless the stream's calls have always been that long: the one-step model has then been trained for them.
    """
    if state.settings.horizon is not None:
        return find_forecaster(state)
    features = state.features
    if is_observed or features is None or len(rows) < 2 or features.time_column is None:
        return None
    if not (state.on_demand_forecaster or _may_start_forecasting(state, features, rows)):
        return None
    times = rows.column(features.time_column)
    if not times.min() < times.max():
        return None
    if state.on_demand_forecaster is None:
        try:
            state.set_on_demand_forecaster(_create_forecaster(state))
        except ValueError:  # The rows are not series.
            return None
    forecaster = get_forecaster(state)
    steps = forecaster.count_steps(forecaster.read_request(rows))
    is_future = steps.min() >= 1 and np.median(steps) > 1
    return forecaster if is_future and forecaster.panel.compute_density() >= MIN_DENSITY else None


def get_forecaster(state: StreamState) -> PanelForecaster:
    """Return the stream's forecaster. Without a `horizon`, create it from the window or catch it up."""
    strategy = state.get_strategy()
    if isinstance(strategy.learner, ForecastModel):
        return strategy.learner.forecaster
    window = strategy.window
    forecaster = state.on_demand_forecaster
    retained_count = window.capacity + window.last_batch_size
    if forecaster is None or window.row_count - forecaster.recorded_row_count > retained_count:
        forecaster = _create_forecaster(state)
        state.set_on_demand_forecaster(forecaster)
    events = state.event_log.events
    has_drifted = any(event.kind == "drift" and event.row > forecaster.recorded_row_count for event in events)
    forecaster.record_window(window)
    if has_drifted:
        forecaster.forget_old_errors()
    if forecaster.current and forecaster.current.is_fit_due:
        forecaster.refit()
    return forecaster


def compute_forecast(
    state: StreamState, horizon: int | None, X: Any, levels: np.ndarray, group_by: Sequence[Hashable] | None
) -> pd.DataFrame:
    """Return the frame of `SAILAutoPipeline.forecast`."""
    forecaster = get_forecaster(state)
    time_column = forecaster.panel.layout.time_column
    future = None if X is None else read_future_inputs(X, state.get_schema(), time_column)
    horizon = horizon or state.settings.horizon
    if horizon is None and future is not None:
        horizon = len(np.unique(future.column(time_column)))
    if horizon is None:
        raise ValueError("forecast needs a horizon: pass horizon or X, or set horizon in the constructor.")
    return forecast_frame(forecaster, horizon, future, levels, group_by)


def compute_step_metrics(state: StreamState) -> pd.DataFrame:
    """Return the frame of `SAILAutoPipeline.step_metrics`."""
    served = get_forecaster(state).served if find_forecaster(state) else ServedForecasts()
    return served.compute_metrics()


def _may_start_forecasting(state: StreamState, features: FeaturePipeline, rows: Batch) -> bool:
    """Test cheaply whether `rows` are an unusually long call, for future times of series."""
    if not state.forecasts_long_calls:
        return False
    window = state.get_strategy().window
    if not MIN_CALL_GROWTH * features.label_delay.max_call_rows < len(rows) < window.row_count:
        return False
    is_future = rows.column(features.time_column).max() > features.last_time
    if not (is_future and get_task(rows.schema).supports_intervals):
        return False
    if features.series_key or len(rows.schema.names) == 1:
        return True
    # With one series, the inputs may be all that matters, as in a table that merely has a date.
    return features.series_key == () and is_autocorrelated(window.get_retained_rows().y)


def _create_forecaster(state: StreamState) -> PanelForecaster:
    strategy = state.get_strategy()
    task = get_task(state.get_schema())
    if not task.supports_intervals:
        raise AttributeError(f"forecast needs a regression, and this model's task is {task.name}.")
    if state.features is None:
        raise ValueError("To forecast with your own pipeline, set horizon in the constructor.")
    settings = state.settings.build_forecast_settings(state.get_schema())
    settings = replace(settings, time_column=state.features.time_column)
    factory = PairLearner(settings, None).build_member_factory({}, strategy.seed)
    loss = get_training_loss(strategy.cumulative_scorer.metrics[0])
    return PanelForecaster(strategy.window.get_retained_rows(), settings, factory, loss)


def _report_changes(state: StreamState, changes: PanelChanges) -> None:
    if changes.isolated_row_count:
        state.emit_event("time_outlier", rows=changes.isolated_row_count)
    if changes.masked_series:
        state.emit_event("series_outlier", series_count=len(set(changes.masked_series)))
    if changes.restarted_series:
        state.emit_event("series_restart", series_count=len(set(changes.restarted_series)))
