"""The series store keeps what it is given, within its bounds."""

import numpy as np
import pytest

from sail_strategies.forecasting.store import SeriesStore, StoreConfig


def append_series(store, values, first_period=0):
    periods = first_period + np.arange(len(values))
    return store.append(np.zeros(len(values), dtype=int), periods, np.asarray(values, dtype=float))


def get_series(store):
    history = store.get_history()
    return history.values[0, : history.lengths[0]]


@pytest.mark.parametrize("seed", range(5))
def test_rows_in_any_order_are_stored_under_their_period(seed):
    random = np.random.default_rng(seed)
    store = SeriesStore(2, StoreConfig(min_length=40, max_length=40))
    expected = {}
    for call in range(30):
        series = random.integers(0, 1 + call // 4, 12)
        periods = 3 * call + random.integers(-15, 3, 12)
        targets = random.uniform(1, 2, 12)
        store.append(series, periods, targets, np.column_stack([series, periods]).astype(float))
        expected.update(zip(zip(series, periods, strict=True), targets, strict=True))

    history = store.get_history()
    assert history.values.shape[1] <= 40
    np.testing.assert_array_equal(history.static[:, 0], np.arange(history.series_count))
    recent = {key: target for key, target in expected.items() if key[1] >= history.end_periods[key[0]] - 30}
    series, periods = np.array(list(recent)).T
    positions = periods - history.first_periods[series]
    np.testing.assert_array_equal(history.get_values(series, positions), list(recent.values()))
    np.testing.assert_array_equal(history.get_covariates(series, positions)[:, 0], periods)


def test_an_isolated_sentinel_is_stored_as_missing():
    store = SeriesStore()
    result = append_series(store, [*range(10, 30), -999999, 20])
    assert result.masked_series.tolist() == [0]
    assert np.isnan(get_series(store)).tolist() == [False] * 20 + [True, False]


def test_peaks_that_recur_are_kept_and_sentinels_that_recur_are_not():
    store = SeriesStore()
    append_series(store, [*range(10, 30), 9999, 20, 9999, 20, 2000, 20, 2100, 20, 1900])
    np.testing.assert_array_equal(get_series(store)[20::2], [np.nan, np.nan, np.nan, 2100, 1900])


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_a_change_of_unit_restarts_the_series(factor):
    store = SeriesStore()
    append_series(store, range(10, 30))
    new_values = factor * np.arange(20, 25)
    results = [append_series(store, [value], 20 + index) for index, value in enumerate(new_values)]
    assert [len(result.restarted_series) for result in results] == [0, 0, 1, 0, 0]
    np.testing.assert_array_equal(get_series(store), new_values)


def test_intermittent_demand_is_kept_whole():
    values = [0] * 30 + [1, 0] * 10 + [2, 3, 9, 0, 0, 15]
    store = SeriesStore()
    append_series(store, values)
    assert get_series(store).tolist() == values
