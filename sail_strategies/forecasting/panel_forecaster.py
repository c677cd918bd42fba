"""Forecasts the series of a stream: joins the stored rows to the forecasters that are fitted on them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.batch import Batch
from ..data.window import Window
from ..storage.persistent import Persistent
from .calendar import Calendar
from .forecaster import Forecaster, ForecasterConfig
from .members.defaults import MemberFactory
from .panel import Panel, PanelChanges
from .recorder import PanelRecorder
from .records import Forecast
from .seasons import detect_season_lengths
from .series_index import UNKNOWN_SERIES
from .served import ServedForecasts
from .settings import ForecastSettings

MAX_FORECASTER_COUNT = 3
"""Forecasters that are kept, each for one set of covariates with known future values."""
MIN_SCORED_PAIR_COUNT = 4000
"""Scored forecasts that are kept however low the effort is."""
MIN_DAYS_FOR_DAY_OF_MONTH = 180
MIN_DAYS_FOR_DAY_OF_YEAR = 900
"""Days of history from which a date has recurred, even before the periods that a first fit holds out."""
TOLERATED_REGRET = 0.04
"""The value of `ServedForecasts.regret` above which another model's predictions are served."""
HORIZON_TOLERANCE = 1.2
"""A request that reaches at most this many horizons ahead is extrapolated. Calls of one size differ by a few
steps as rows and labels go missing, and each new horizon costs a whole fit."""
MAX_FOLLOWED_HORIZON = 1000
"""The largest horizon that requests can set. Later steps are extrapolated."""


@dataclass(frozen=True)
class Request:
    """Rows to forecast: each one's series index or `UNKNOWN_SERIES`, its period, and its covariates."""

    series: np.ndarray
    periods: np.ndarray
    covariates: np.ndarray


class PanelForecaster(Persistent, tag="panel_forecaster"):
    """Records a stream's labelled rows, and forecasts its series.

    Which covariates are known for the future shows only in a request. A `Forecaster` is fitted for each
    such set when it is first needed. The one that was used last is the current one.

    Parameters
    ----------
    first_rows : Batch
        Rows from which the layout is inferred. They are not recorded.
    settings : ForecastSettings
        The horizon and the other settings.
    member_factory : MemberFactory
        Builds the members.
    loss : str or float
        What the point forecast minimizes: "absolute", "squared", or the pinball loss at this quantile.
    """

    def __init__(
        self, first_rows: Batch, settings: ForecastSettings, member_factory: MemberFactory, loss: str | float
    ) -> None:
        self.settings = settings
        self.member_factory = member_factory
        self.loss = loss
        self.recorder = PanelRecorder(first_rows, settings.key_columns, settings.time_column)
        self.served = ServedForecasts()
        self.horizon = settings.horizon or 1
        self.recorded_row_count = 0
        self._forecasters: list[Forecaster] = []
        """The fitted ones, with the current one last."""

    @property
    def panel(self) -> Panel:
        return self.recorder.panel

    @property
    def current(self) -> Forecaster | None:
        """The forecaster that serves, or None before the first fit."""
        return self._forecasters[-1] if self._forecasters else None

    def record_window(self, window: Window) -> PanelChanges:
        """Record the rows that `window` has received since the last call."""
        if self.recorded_row_count >= window.row_count:
            return PanelChanges()
        changes = self.record_rows(window.since(self.recorded_row_count))
        self.recorded_row_count = window.row_count
        return changes

    def record_rows(self, rows: Batch) -> PanelChanges:
        """Store labelled `rows`, score the forecasts that they answer, and advance the current forecaster."""
        rows = rows.drop_zero_weights()
        if not len(rows):
            return PanelChanges()
        previous_panel = self.panel
        previous_columns = (len(self.panel.input_columns), len(self.panel.store.dynamic_columns))
        changes = self.recorder.record_rows(rows)
        if self.panel is not previous_panel:
            self.served = ServedForecasts()
        if self.panel is not previous_panel or previous_columns != (
            len(self.panel.input_columns),
            len(self.panel.store.dynamic_columns),
        ):
            self.discard_fits()
        self.served.drop_series(np.array(changes.removed_series))
        history = self.panel.get_history()
        self.served.score_due(history)
        for forecaster in self._forecasters:
            forecaster.ledger.forget_series(
                np.array(changes.restarted_series + changes.removed_series, dtype=int)
            )
        if self.current:
            self.current.update(history)
        return changes

    def forget_old_errors(self) -> None:
        """Respond to drift in the recorded rows."""
        for forecaster in self._forecasters:
            forecaster.forget_old_errors(self.panel.get_history())

    def discard_fits(self) -> None:
        self._forecasters = []

    def refit(self) -> None:
        """Fit the members of the current forecaster on all recorded rows, or fit the first forecaster."""
        if self.current and self.current.calendar == self._build_calendar():
            self.current.fit_members(self.panel.get_history())
        else:
            known_columns = self._get_known_columns()
            self.discard_fits()
            self._select_forecaster(known_columns)

    def set_regressor(self, regressor: Any) -> None:
        """Use `regressor` in the tunable members, from their next fit on."""
        self.member_factory = replace(self.member_factory, regressor=regressor)
        for forecaster in self._forecasters:
            self.member_factory.update_members(forecaster.members)

    def build_forecaster(self, known_columns: np.ndarray | None = None) -> Forecaster:
        """Return an unfitted forecaster. `known_columns` defaults to that of the current one."""
        calendar = self._build_calendar()
        defaults = ForecasterConfig()
        config = replace(
            defaults,
            training_pair_count=int(defaults.training_pair_count * self.settings.effort),
            scored_pair_count=max(
                int(defaults.scored_pair_count * self.settings.effort), MIN_SCORED_PAIR_COUNT
            ),
            max_training_pair_count=int(defaults.max_training_pair_count * self.settings.effort),
        )
        members = self.member_factory.build_members(calendar, self.horizon, self.settings.pretrained)
        known_columns = self._get_known_columns() if known_columns is None else known_columns
        return Forecaster(members, calendar, self.horizon, known_columns, config, self.member_factory.seed)

    def read_request(self, rows: Batch) -> Request:
        """Return the request for `rows`. One without a time stands for the next period of its series."""
        panel = self.panel
        series = panel.index.find_series(rows)
        periods = self._get_end_periods(series)
        has_time = ~np.isnan(rows.column(panel.layout.time_column))
        periods[has_time] = panel.read_periods(rows[has_time])
        return Request(series, periods, panel.read_covariates(rows))

    def count_steps(self, request: Request) -> np.ndarray:
        """Return how far each row is beyond the end of its series, or of all series if its own is new."""
        return request.periods - self._get_end_periods(request.series) + 1

    def prepare(self, request: Request) -> None:
        """Make the current forecaster one that suits the covariates of `request`, and its steps."""
        if self.settings.horizon is None:
            last_steps = np.zeros(self.panel.store.series_count + 1)
            np.maximum.at(last_steps, request.series, self.count_steps(request))
            horizon = min(int(np.median(last_steps[np.unique(request.series)])), MAX_FOLLOWED_HORIZON)
            if horizon > HORIZON_TOLERANCE * self.horizon:
                self.horizon = horizon
                self.discard_fits()
        self._select_forecaster(~np.isnan(request.covariates).all(axis=0))

    def predict(self, request: Request, levels: np.ndarray) -> tuple[np.ndarray, Forecast]:
        """Return the point forecasts that suit `loss`, and the full forecast with quantiles at `levels`."""
        forecaster = self.current or self._select_forecaster(self._get_known_columns())
        history = self.panel.get_history()
        pairs = history.build_pairs(request.series, request.periods, request.covariates)
        return self.select_points(forecaster.predict(history, pairs, self.extend_levels(levels)))

    def extend_levels(self, levels: np.ndarray) -> np.ndarray:
        """Return `levels`, followed by the quantile that is the point forecast if there is one."""
        return levels if isinstance(self.loss, str) else np.append(levels, self.loss)

    def select_points(self, forecast: Forecast) -> tuple[np.ndarray, Forecast]:
        """Return the point forecasts, and `forecast` without the quantile that `extend_levels` added."""
        if isinstance(self.loss, str):
            return forecast.mean if self.loss == "squared" else forecast.median, forecast
        return forecast.quantiles[:, -1], replace(forecast, quantiles=forecast.quantiles[:, :-1])

    def serve(
        self, request: Request, levels: np.ndarray, alternative: np.ndarray | None = None
    ) -> tuple[np.ndarray, Forecast]:
        """Answer a user's `request` as `predict` does, and hold the answer until it can be scored.

        `alternative` holds another model's predictions. While those have recently been better, as after a
        level shift that the other model followed sooner, they are served, and the quantiles move with them.
        """
        self.prepare(request)
        points, forecast = self.predict(request, levels)
        has_interval = len(levels) > 1
        missing = np.full(len(points), np.nan)
        self.served.add_forecasts(
            series=request.series,
            period=request.periods,
            step=np.where(request.series == UNKNOWN_SERIES, 0, self.count_steps(request)),
            prediction=points,
            alternative=missing if alternative is None else alternative,
            scale=forecast.scales,
            lower=forecast.quantiles.min(axis=1) if has_interval else missing,
            upper=forecast.quantiles.max(axis=1) if has_interval else missing,
        )
        if alternative is not None and self.served.regret > TOLERATED_REGRET:
            return alternative, replace(
                forecast, quantiles=forecast.quantiles + (alternative - points)[:, None]
            )
        return points, forecast

    def _get_end_periods(self, series: np.ndarray) -> np.ndarray:
        end_periods = self.panel.get_history().end_periods
        return np.where(series == UNKNOWN_SERIES, end_periods.max(), end_periods[series])

    def _get_known_columns(self) -> np.ndarray:
        if self.current:
            return self.current.known_columns
        return np.ones(len(self.panel.store.dynamic_columns), dtype=bool)

    def _build_calendar(self) -> Calendar:
        layout = self.panel.layout
        season_lengths = layout.frequency.season_lengths
        if layout.frequency.unit == "number":
            season_lengths = detect_season_lengths(self.panel.get_history())
        time_zone = None if layout.is_local else layout.get_time_zone(self.panel.index.latest_rows.schema)
        if self.panel.clock:
            time_zone = self.panel.clock.reference_offset
        history_days = self.panel.get_history().lengths.max(initial=0) * layout.frequency.days_per_period
        return Calendar(
            layout.frequency,
            season_lengths,
            self.settings.holidays,
            time_zone,
            uses_day_of_month=bool(history_days >= MIN_DAYS_FOR_DAY_OF_MONTH),
            uses_day_of_year=bool(history_days >= MIN_DAYS_FOR_DAY_OF_YEAR),
        )

    def _select_forecaster(self, known_columns: np.ndarray) -> Forecaster:
        """Make the forecaster for `known_columns` the current one, fitting it or catching it up first."""
        history = self.panel.get_history()
        matches = [other for other in self._forecasters if np.array_equal(other.known_columns, known_columns)]
        forecaster = matches[0] if matches else self.build_forecaster(known_columns)
        if not matches:
            forecaster.fit(history)
        elif forecaster is not self.current:
            forecaster.update(history)
        others = [other for other in self._forecasters if other is not forecaster]
        self._forecasters = [*others, forecaster][-MAX_FORECASTER_COUNT:]
        return forecaster
