"""Fits the members, scores them from rolling origins, and combines their forecasts."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..data.batch import pad_axis
from ..storage.persistent import Persistent
from ..threads import limit_threads, map_in_threads
from .blender import Blender
from .calendar import Calendar
from .combiner import CombinerConfig
from .features import PairTable, fill_missing
from .history import History, Pairs
from .ledger import Ledger
from .members.base import Member
from .quantiles import QuantileConfig
from .records import Forecast, ForecastRecords
from .windows import find_last_values, gather_windows

MIN_NEW_SERIES_SAMPLE_SIZE = 30
"""Values of other series that the quantiles of a new series rest on. Few series give several periods each."""


@dataclass(frozen=True)
class ForecasterConfig(Persistent, tag="forecaster_config"):
    """The sample sizes and schedules of a `Forecaster`."""

    training_pair_count: int = 60_000
    """Pairs that the regression members are fitted on. More gain little, except on very large panels."""
    pairs_per_row: int = 6
    """A small history gets this many pairs per row, since pairs with one target mostly repeat each other."""
    rows_per_pair: int = 60
    """A large history gets one pair per this many rows, up to `max_training_pair_count`."""
    max_training_pair_count: int = 300_000
    scored_pair_count: int = 50_000
    """The latest scored forecasts, on which weights and quantiles are fitted."""
    update_budget_share: float = 0.5
    """The share of a first fit's scored forecasts that one update may add."""
    update_origin_share: float = 0.15
    """The share of a first fit's origins that one update may use, if a costly member limits them."""
    min_origin_count: int = 12
    """Origins from which a stretch of new periods is forecast, at least. Few series get more."""
    max_origin_count: int = 60
    holdout_share: float = 0.25
    """The share of a typical series that the first fit scores, unless one horizon is longer."""
    min_error_memory: int = 24
    """Periods over which a series' own errors are averaged, at least. Otherwise it is two horizons."""
    min_recovery_periods: int = 7
    """Periods after a drift, at least, until its errors replace the earlier ones. Otherwise one horizon."""
    oldest_row_weight: float = 0.4
    """The weight of the oldest scored forecast, relative to the newest."""
    regression_row_count: int = 1500
    """Rows of history at which the regression members have half their prior weight."""
    refit_growth: float = 0.08
    """The regression members are due for a fit when the history has grown by this share."""
    recalibration_growth: float = 0.1
    """Weights and quantiles are refitted when this share of the scored forecasts is new."""
    chunk_size: int = 100_000
    """Pairs that are forecast at once. It bounds temporary memory."""
    combiner: CombinerConfig = field(default_factory=CombinerConfig)
    quantiles: QuantileConfig = field(default_factory=QuantileConfig)


class Forecaster(Persistent, tag="forecaster"):
    """Forecasts many series up to `horizon` steps ahead with a learned combination of `members`.

    The forecaster keeps no targets. Each method takes the current `History`. As that grows, the forecaster
    makes forecasts from the origins that it passes, and scores each one when its target arrives.

    Parameters
    ----------
    members : list of Member
        The methods to combine.
    calendar : Calendar
        The frequency and seasons of the series.
    horizon : int
        The largest step that is trained and calibrated.
    known_columns : ndarray of bool
        For each covariate, whether its future values are given.
    config : ForecasterConfig, optional
        The sample sizes and schedules.
    random_state : int
        The seed for sampling pairs and origins.
    """

    def __init__(
        self,
        members: list[Member],
        calendar: Calendar,
        horizon: int,
        known_columns: np.ndarray,
        config: ForecasterConfig | None = None,
        random_state: int = 0,
    ) -> None:
        self.members = members
        self.calendar = calendar
        self.horizon = horizon
        self.known_columns = known_columns
        self.config = config or ForecasterConfig()
        self.blender = Blender(members, self.config.combiner, self.config.quantiles)
        error_memory = max(2 * horizon, self.config.min_error_memory)
        self.ledger = Ledger(len(members), self.config.scored_pair_count, error_memory)
        self._random = np.random.default_rng(random_state)
        self._end_periods = np.empty(0, dtype=np.int64)
        self._is_seen = np.empty(0, dtype=bool)
        self._fitted_row_count = 0
        self._new_row_count = 0
        self._calibrated_count = 0
        self._drift_period: int | None = None

    @property
    def is_fit_due(self) -> bool:
        """Whether the history has grown enough since `fit_members` for another call to be worthwhile."""
        return self._new_row_count > self.config.refit_growth * self._fitted_row_count

    def fit(self, history: History) -> None:
        """Score the members on the last periods of `history`, then fit them on all of it."""
        config = self.config
        typical_length = np.median(history.lengths[history.lengths > 0])
        sufficient = max(3 * self.horizon, config.scored_pair_count / (self.horizon * history.series_count))
        holdout = max(
            min(config.holdout_share * typical_length, sufficient), min(self.horizon, typical_length / 2)
        )
        holdout_counts = np.minimum(int(holdout), history.lengths // 2)
        self.fit_members(history.drop_last(holdout_counts))
        self._replay_periods(history, holdout_counts, budget_share=1, origin_share=1)
        self.fit_members(history)
        self._calibrate(history)

    def update(self, history: History) -> None:
        """Score the members on the periods that `history` has gained, and advance their state."""
        seen_ends = pad_axis(self._end_periods, history.series_count, axis=0)
        is_seen = pad_axis(self._is_seen, history.series_count, axis=0)
        counts = np.where(
            is_seen, np.clip(history.end_periods - seen_ends, 0, history.lengths), history.lengths
        )
        self._new_row_count += int(counts.sum())
        shift_count = self.ledger.shift_count
        config = self.config
        self._replay_periods(history, counts, config.update_budget_share, config.update_origin_share)
        if self.ledger.shift_count > shift_count:
            # The errors during a shift would favour the last value long after the others have caught up.
            self.forget_old_errors(history)
        new_count = self.ledger.total_scored_count - self._calibrated_count
        calibrated_count = min(self._calibrated_count, self.config.scored_pair_count)
        is_calibration_due = new_count > self.config.recalibration_growth * calibrated_count
        recovery_periods = max(self.horizon, self.config.min_recovery_periods)
        if (
            self._drift_period is not None
            and history.end_periods.max() >= self._drift_period + recovery_periods
        ):
            self.ledger.forget_before(self._drift_period)
            self._drift_period = None
            is_calibration_due = True
        if is_calibration_due:
            self._calibrate(history)

    def fit_members(self, history: History) -> None:
        """Fit every member from scratch on `history`. The scored forecasts are kept."""
        table, targets = self.sample_training_pairs(history, self._random)

        def fit_member(member: Member) -> None:
            with limit_threads(len(table)):
                member.fit(table, targets)
                member.update(history)

        map_in_threads(fit_member, self.members)
        self._fitted_row_count = int(history.lengths.sum())
        self._new_row_count = 0

    def forget_old_errors(self, history: History) -> None:
        """Respond to drift at the end of `history`: only later forecasts are to decide the weights.

        Each series' own errors are dropped now. The shared ones are dropped once enough new ones exist.
        """
        self.ledger.forget_series(np.arange(history.series_count))
        self._drift_period = int(history.end_periods.max())

    def sample_training_pairs(
        self, history: History, random: np.random.Generator, pair_limit: float = np.inf
    ) -> tuple[PairTable, np.ndarray]:
        """Return a sample of at most `pair_limit` pairs in `history`, in time order, and their targets."""
        config = self.config
        row_count = int(history.lengths.sum())
        usual_count = max(
            min(config.pairs_per_row * row_count, config.training_pair_count),
            min(row_count // config.rows_per_pair, config.max_training_pair_count),
        )
        pair_count = int(min(usual_count, pair_limit))
        pairs = history.sample_pairs(self.horizon, pair_count, random)
        return self._build_table(history, pairs), history.get_values(pairs.series, pairs.target_positions)

    def predict(self, history: History, pairs: Pairs, levels: np.ndarray) -> Forecast:
        """Forecast `pairs` in the `history` that was last fitted or updated.

        A series without any value gets the distribution of the other series' last values.

        Parameters
        ----------
        history : History
            The series.
        pairs : Pairs
            The forecast requests.
        levels : ndarray
            The quantiles to compute, each between 0 and 1.
        """
        forecast = _forecast_new_series(history, len(pairs), levels)
        known_rows = np.flatnonzero(
            ~np.isnan(find_last_values(history.values, pairs.series, pairs.origins, 1))
        )
        known_rows = known_rows[np.argsort(pairs.series[known_rows], kind="stable")]
        for start in range(0, len(known_rows), self.config.chunk_size):
            rows = known_rows[start : start + self.config.chunk_size]
            with limit_threads(len(rows)):
                table = self._build_table(history, pairs.select_rows(rows))
                records = self._complete_records(self._start_records(table), table)
                chunk = self.blender.predict(records, levels)
            forecast.assign_rows(rows, chunk)
        return forecast

    def _build_table(self, history: History, pairs: Pairs) -> PairTable:
        return PairTable(history, pairs, self.calendar, self.known_columns)

    def _replay_periods(
        self, history: History, counts: np.ndarray, budget_share: float, origin_share: float
    ) -> None:
        """Pass over the last `counts` periods of each series, forecasting from a sample of the origins."""
        config = self.config
        pair_budget = int(budget_share * config.scored_pair_count)
        affordable = pair_budget // (self.horizon * history.series_count)
        origin_count = min(max(affordable, config.min_origin_count), config.max_origin_count)
        member_limit = min(member.count_affordable_origins(history) for member in self.members)
        origin_count = max(int(min(origin_count, origin_share * member_limit)), 1)
        # The origins are random within equal stretches, so that they cover every phase of a season.
        span = int(counts.max(initial=0))
        fractions = (np.arange(origin_count) + self._random.random(origin_count)) / origin_count
        offsets = np.unique(np.append(np.ceil(span * fractions[:-1]), span).astype(np.int64))
        with limit_threads():
            for offset in offsets[offsets > 0][::-1]:
                past = history.drop_last(np.minimum(counts, offset))
                self._advance_members(past)
                series = np.flatnonzero((counts >= offset) & (past.lengths > 0))
                self._issue_forecasts(past, series, pair_budget // origin_count, history)
            self._advance_members(history)

    def _issue_forecasts(self, past: History, series: np.ndarray, max_count: int, history: History) -> None:
        """Add up to `max_count` forecasts from the end of `past` to the pending ones."""
        population = len(series) * self.horizon
        if population == 0:
            return
        draws = np.sort(self._random.choice(population, min(population, max_count), replace=False))
        indices, step_indices = np.divmod(draws, self.horizon)
        pairs = history.build_past_pairs(series[indices], past.lengths[series[indices]], step_indices + 1)
        self.ledger.add_pending(self._start_records(self._build_table(past, pairs)))

    def _advance_members(self, history: History) -> None:
        """Update the members to the end of `history`, and score the pending forecasts that it reaches."""
        for member in self.members:
            member.update(history)
        self._end_periods = history.end_periods
        self._is_seen = history.lengths > 0
        due = self.ledger.take_due(history)
        if due is None:
            return
        origins = due.origin_periods - history.first_periods[due.series]
        targets = history.get_values(due.series, origins + due.steps - 1)
        is_scorable = ~np.isnan(targets) & (due.scales > 0)
        if is_scorable.any():
            due = replace(due, targets=targets).select_rows(is_scorable)
            pairs = history.build_past_pairs(due.series, origins[is_scorable], due.steps)
            self.ledger.add_scored(self._complete_records(due, self._build_table(history, pairs)))

    def _start_records(self, table: PairTable) -> ForecastRecords:
        """Collect the forecasts that can only be made now. The others may need covariates that come later."""
        forecasts = np.full((len(table), len(self.members)), np.nan)
        is_from_end = table.pairs.origins == table.history.lengths[table.pairs.series]
        for index, member in enumerate(self.members):
            if member.forecasts_from_end and is_from_end.any():
                forecasts[is_from_end, index] = member.predict(table)[is_from_end]
        return ForecastRecords.from_table(
            table, forecasts, *self.ledger.get_series_errors(table.pairs.series)
        )

    def _complete_records(self, records: ForecastRecords, table: PairTable) -> ForecastRecords:
        """Add the other members' forecasts. A member that has none is given the median of the others."""
        forecasts = records.member_forecasts.copy()
        for index, member in enumerate(self.members):
            if not member.forecasts_from_end:
                forecasts[:, index] = member.predict(table)
        forecasts[~np.isfinite(forecasts)] = np.nan
        is_incomplete = np.isnan(forecasts).any(axis=1)
        if is_incomplete.any():
            candidates = np.column_stack([forecasts, table.statistics.last])[is_incomplete]
            forecasts[is_incomplete] = fill_missing(
                candidates[:, :-1], np.nanmedian(candidates, axis=1)[:, None]
            )
        return replace(records, member_forecasts=np.maximum(forecasts, records.lower_bounds[:, None]))

    def _calibrate(self, history: History) -> None:
        """Fit new weights and quantiles on the scored forecasts."""
        config = self.config
        row_count = int(history.lengths.sum())
        # Only the regression members use inputs, so they keep their prior however small the history is.
        has_inputs = self.known_columns.any() or self.calendar.holidays is not None
        regression_share = 1.0 if has_inputs else row_count / (row_count + config.regression_row_count)
        self.blender = Blender(self.members, config.combiner, config.quantiles, regression_share)
        self._calibrated_count = self.ledger.total_scored_count
        records = self.ledger.get_scored()
        if records is not None:
            positions = records.target_periods - history.first_periods[records.series]
            sample_weights = history.get_relative_weights(records.series, positions)
            recency_weights = np.linspace(config.oldest_row_weight, 1, len(records))
            with limit_threads():
                self.blender.fit(records, recency_weights * sample_weights)


def _forecast_new_series(history: History, row_count: int, levels: np.ndarray) -> Forecast:
    """Return `row_count` forecasts with the distribution of the last values of the series in `history`.

    A few last values understate the spread, so the quantiles are widened to those of several periods.
    """
    series = np.arange(history.series_count)
    last_values = find_last_values(history.values, series, history.lengths, 1)
    last_values = last_values[~np.isnan(last_values)]
    forecast = Forecast.from_sample(last_values, row_count, levels)
    period_count = math.ceil(MIN_NEW_SERIES_SAMPLE_SIZE / max(len(last_values), 1))
    if period_count == 1 or not len(levels):
        return forecast
    recent_values = gather_windows(history.values, series, history.lengths, period_count)
    bounds = np.quantile(np.append(recent_values[~np.isnan(recent_values)], last_values), levels)
    lower_limits = np.where(levels > 0.5, bounds, -np.inf)
    upper_limits = np.where(levels < 0.5, bounds, np.inf)
    return replace(forecast, quantiles=np.clip(forecast.quantiles, lower_limits, upper_limits))
