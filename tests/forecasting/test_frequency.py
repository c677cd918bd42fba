"""Frequencies are inferred from times, and continue them exactly."""

import numpy as np
import pandas as pd
import pytest

from sail_strategies.forecasting.calendar import Calendar
from sail_strategies.forecasting.frequency import infer_frequency

SEASONS_BY_FREQUENCY = {
    "1min": (60, 1440),
    "15min": (96, 672),
    "h": (24, 168),
    "D": (7, 364),
    "B": (5, 260),
    "W-WED": (52,),
    "2W-SUN": (26,),
    "28D": (13,),
    "SMS": (2, 24),
    "SME": (2, 24),
    "SMS-16": (2, 24),
    "MS": (12,),
    "ME": (12,),
    "BMS": (12,),
    "BME": (12,),
    "BQE": (4,),
    "QS-FEB": (4,),
    "QE": (4,),
    "YS": (),
    "YE-JUN": (),
}


def infer_from_times(times):
    return infer_frequency(np.zeros(len(times), dtype=int), np.asarray(times, dtype="M8[us]"))


@pytest.mark.parametrize(("name", "season_lengths"), SEASONS_BY_FREQUENCY.items())
def test_future_times_continue_a_series_with_gaps_and_a_mistyped_time(name, season_lengths):
    times = pd.date_range("1961-03-01", periods=80, freq=name).to_numpy().astype("M8[us]")
    random = np.random.default_rng(0)
    observed = np.append(random.choice(times[:60], 50, replace=False), np.datetime64("2162-09-23T07:13"))

    frequency = infer_from_times(observed)

    first_period = frequency.convert_to_periods(times[:1])[0]
    np.testing.assert_array_equal(frequency.convert_to_times(first_period + np.arange(80)), times)
    np.testing.assert_array_equal(frequency.convert_to_periods(times), first_period + np.arange(80))
    assert frequency.season_lengths == season_lengths


@pytest.mark.parametrize("days", [(1, 15), (5, 20), (1, 11, 21), (1, 8, 15, 22)])
@pytest.mark.parametrize("month_count", [3, 14])
def test_fixed_days_of_the_month_are_continued(days, month_count):
    months = pd.date_range("2024-03-01", periods=month_count + 6, freq="MS")
    times = pd.DatetimeIndex([month.replace(day=day) for month in months for day in days])
    frequency = infer_from_times(times[: month_count * len(days)])
    first_period = frequency.convert_to_periods(times[:1].to_numpy())[0]
    np.testing.assert_array_equal(frequency.convert_to_times(first_period + np.arange(len(times))), times)


def test_a_six_day_week_skips_its_day_off():
    days = pd.date_range("2024-01-01", periods=28)
    frequency = infer_from_times(days[days.day_of_week != 6])
    saturday = frequency.convert_to_periods(np.array(["2024-01-27"], dtype="M8[us]"))
    assert frequency.convert_to_times(saturday + 1) == np.datetime64("2024-01-29")


def test_jittered_times_get_a_round_frequency():
    times = pd.date_range("2024-01-01", periods=200, freq="h")
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(0, 20, 200), unit="s")
    frequency = infer_from_times(times + jitter)
    assert (np.diff(frequency.convert_to_periods((times + jitter).to_numpy())) == 1).all()
    assert frequency.season_lengths == (24, 168)


def test_numbers_keep_their_stride():
    frequency = infer_frequency(np.zeros(4, dtype=int), np.array([2003.0, 2008, 2013, 2023]))
    assert frequency.convert_to_times(frequency.convert_to_periods(np.array([2023.0])) + 1) == 2028


def test_holiday_features_follow_the_subdivision():
    days = pd.date_range("2025-01-04", periods=4)
    frequency = infer_from_times(days)
    periods = frequency.convert_to_periods(days.to_numpy())
    bavaria = Calendar(frequency, (7,), "DE-BY").compute_features(periods)
    berlin = Calendar(frequency, (7,), "DE-BE").compute_features(periods)
    assert bavaria["holiday_count"].tolist() == [0, 0, 1, 0]
    assert bavaria["days_to_holiday"].tolist()[:3] == [2, 1, 0]
    assert not berlin["holiday_count"].any()
