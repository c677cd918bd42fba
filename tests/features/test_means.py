"""The compiled moving means agree with pandas, and seasons repeat."""

import numpy as np
import pandas as pd

from sail_strategies.features.means import KeyedMeans, MovingMeans
from sail_strategies.features.seasons import HALF_HOUR, HOUR, WEEK, compute_season_keys


def test_moving_means_skip_missing_values_like_pandas():
    values = np.random.default_rng(0).normal(size=(200, 3))
    values[::7, 1] = np.nan
    means = MovingMeans((0.5, 0.02), 3)
    trace = np.concatenate([means.add(values[:50]), means.add(values[50:])])
    fast, slow = (
        pd.DataFrame(values).ewm(alpha=rate, adjust=False, ignore_na=True).mean() for rate in means.rates
    )
    np.testing.assert_allclose(trace, fast)
    np.testing.assert_allclose(means.means[1], slow.iloc[-1])


def test_keyed_means_equal_grouped_means_of_pandas():
    rng = np.random.default_rng(0)
    keys = rng.integers(-(2**62), 2**62, 40)[rng.integers(0, 40, 1000)]
    values = rng.normal(size=(1000, 1))
    means = KeyedMeans()
    for start in range(0, 1000, 30):
        means.add(keys[start : start + 30], values[start : start + 30], [0.1])
    expected = pd.Series(values[:, 0]).groupby(keys).apply(lambda group: group.ewm(alpha=0.1).mean().iloc[-1])
    sums, weights = means.read(expected.index.to_numpy(), 1)
    np.testing.assert_allclose((sums / weights)[:, 0], expected)


def test_least_recently_updated_keys_are_evicted():
    means = KeyedMeans(max_key_count=100)
    for start in range(1, 1000, 10):
        means.add(np.r_[-5, start : start + 10], np.ones((11, 1)), [0.0])
    assert means.table.slot_count <= 100 + 11
    assert means.read(np.array([-5, 1, 995]), 1)[1].ravel().tolist() == [100, 0, 1]


def test_season_keys_repeat_weekly_and_change_every_half_hour():
    seconds = np.array([0.0, 1.7e9, -1e8])
    keys = compute_season_keys(seconds, HOUR)
    np.testing.assert_array_equal(keys, compute_season_keys(seconds + WEEK, HOUR))
    assert (keys != compute_season_keys(seconds + HALF_HOUR, HOUR)).all()
