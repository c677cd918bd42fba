"""Each member forecasts the pattern that it is for, and features never read the future."""

from dataclasses import replace

import numpy as np
import pytest

from sail_strategies.forecasting.calendar import Calendar
from sail_strategies.forecasting.features import PairTable
from sail_strategies.forecasting.frequency import Frequency
from sail_strategies.forecasting.members.intermittent import IntermittentDemand
from sail_strategies.forecasting.members.naive import Drift, SeasonalNaive
from sail_strategies.forecasting.members.smoothing import DampedTrend, Theta
from sail_strategies.forecasting.store import SeriesStore


def build_history(values, inputs=None):
    store = SeriesStore(0 if inputs is None else 1)
    series, periods = np.indices(values.shape).reshape(2, -1)
    store.append(series, periods + 5, values.ravel(), None if inputs is None else inputs.reshape(-1, 1))
    return store.get_history()


def build_table(history, pairs, season_lengths):
    known_columns = np.ones(len(history.covariates), dtype=bool)
    return PairTable(history, pairs, Calendar(Frequency("number", 1), season_lengths), known_columns)


def forecast_first_series(member, history, step_count, season_lengths=()):
    member.update(history)
    periods = history.end_periods[0] + np.arange(step_count)
    pairs = history.build_pairs(np.zeros(step_count, dtype=int), periods, np.empty((step_count, 0)))
    return member.predict(build_table(history, pairs, season_lengths))


def test_smoothing_continues_a_trend_with_two_multiplicative_seasons():
    periods = np.arange(12 * 20)
    values = (100 + periods) * (1 + 0.3 * np.sin(periods * np.pi / 2)) * np.where(periods % 20 < 4, 0.7, 1)
    forecasts = forecast_first_series(DampedTrend((4, 20), 5), build_history(values[None, :-20]), 20, (4, 20))
    np.testing.assert_allclose(forecasts, values[-20:], rtol=0.04)


def test_theta_continues_half_of_a_linear_trend():
    forecasts = forecast_first_series(Theta((), 1), build_history(np.arange(10.0, 50)[None]), 5)
    np.testing.assert_allclose(np.diff(forecasts), 0.5, atol=1e-4)


def test_drift_and_seasonal_naive_are_exact_on_their_patterns():
    drift = forecast_first_series(Drift(), build_history(np.arange(10.0, 20)[None]), 3)
    np.testing.assert_allclose(drift, [20, 21, 22])
    history = build_history(np.array([[1, 2, 3, 4, np.nan, 6]]))
    assert forecast_first_series(SeasonalNaive(3), history, 4, (3,)).tolist() == [4, 2, 6, 4]


def test_intermittent_demand_forecasts_the_mean():
    values = np.tile([0.0, 0, 0, 8], (1, 40))
    assert forecast_first_series(IntermittentDemand(), build_history(values), 1) == pytest.approx(2, rel=0.1)


def test_updating_row_by_row_equals_updating_at_once():
    history = build_history(100 + np.random.default_rng(0).normal(size=(1, 200)).cumsum(axis=1))
    members = [DampedTrend((7,), 3), DampedTrend((7,), 3)]
    for member, remaining_counts in zip(members, [[6], range(6, 0, -1)], strict=True):
        for count in remaining_counts:
            member.update(history.drop_last(count))
    at_once, by_row = (forecast_first_series(member, history, 7, (7,)) for member in members)
    np.testing.assert_allclose(by_row, at_once)


@pytest.mark.parametrize("season_lengths", [(), (4,), (7, 28), (52,)])
def test_features_do_not_depend_on_values_after_the_origin(season_lengths):
    random = np.random.default_rng(0)
    history = build_history(random.uniform(1, 9, (40, 120)), random.normal(size=(40, 120)))
    origins = random.integers(1, 100, 40)
    pairs = history.build_past_pairs(np.arange(40), origins, random.integers(1, 20, 40))
    is_future = np.arange(history.values.shape[1]) >= origins[:, None]
    altered = replace(
        history,
        values=np.where(is_future, -77.0, history.values),
        covariates=np.where(is_future, np.float32(-77), history.covariates),
    )
    tables = [build_table(source, pairs, season_lengths) for source in (history, altered)]
    np.testing.assert_equal(
        *[[table.estimates, table.descriptors, table.covariate_changes] for table in tables]
    )
