"""Time-window features: exact values, independence of batching, no leaks, and their selection."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from tables import create_feature_pipeline, make_labelled_rows, make_shop_sales

from sail_strategies import SAILAutoPipeline
from sail_strategies.features.blocks.time_windows import TimeWindows
from sail_strategies.features.event_log import EntityEventLog, EntityEvents
from sail_strategies.features.seasons import DAY, HOUR
from sail_strategies.features.window_features import WindowFeature

CARD = (("card",),)
FEATURES = [
    WindowFeature(CARD, "age"),
    WindowFeature(CARD, "total"),
    WindowFeature(CARD, "is_first"),
    WindowFeature(CARD, "count", HOUR),
    WindowFeature(CARD, "count", DAY),
    WindowFeature(CARD, "sum", DAY, "amount"),
    WindowFeature(CARD, "mean", DAY, "amount"),
    WindowFeature(CARD, "ratio", DAY, "amount"),
    WindowFeature(CARD, "distinct", HOUR, "shop"),
]


def make_payments(row_count, card_count, days, seed=0):
    rng = np.random.default_rng(seed)
    minutes = np.sort(rng.integers(0, days * 1440, row_count))
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2026-01-01") + pd.to_timedelta(minutes, "min"),
            "card": [f"card {index}" for index in rng.integers(0, card_count, row_count)],
            "shop": [f"shop {index}" for index in rng.integers(0, 6, row_count)],
            "amount": rng.lognormal(3, 1, row_count),
        }
    )


def compute_window_features(X, batch_size):
    rows = make_labelled_rows(X, np.zeros(len(X)))
    block = TimeWindows(FEATURES, "time", are_timestamps=True, time_step=60.0)
    tables = []
    for start in range(0, len(rows), batch_size):
        tables += block.compute_features(rows[start : start + batch_size])
        block.update_inputs(rows[start : start + batch_size])
    return np.concatenate(tables)


def list_window_features(pipeline):
    indices = pipeline.state.list_input_columns()
    return [feature.name for feature in pipeline.state.layout.features if feature.index in indices]


@pytest.mark.parametrize("batch_size", [1, 37, 400])
def test_aggregates_equal_those_of_pandas(batch_size):
    X = make_payments(400, card_count=3, days=3)
    X.loc[::9, "amount"] = np.nan
    X["code"] = X["shop"].factorize()[0]
    expected = np.empty((len(X), len(FEATURES)))
    for _, rows in X.groupby("card"):
        hour, day = (rows.set_index("time").rolling(window) for window in ("1h", "1D"))
        amounts = rows["amount"].to_numpy()
        sums = np.nan_to_num(day["amount"].sum().to_numpy())
        earlier_counts = day["amount"].count().to_numpy() - 1
        columns = [
            rows["time"].diff().dt.total_seconds(),
            np.arange(len(rows)),
            np.arange(len(rows)) == 0,
            hour["code"].count(),
            day["code"].count(),
            sums,
            day["amount"].mean(),
            amounts * earlier_counts / np.where(earlier_counts > 0, sums - amounts, np.nan),
            hour["code"].apply(lambda codes: len(set(codes)), raw=True),
        ]
        expected[rows.index] = np.column_stack(columns)
    np.testing.assert_allclose(compute_window_features(X, batch_size), expected)


@pytest.mark.parametrize("seed", range(3))
def test_batch_equals_its_rows_despite_disorder_and_a_full_log(seed):
    rng = np.random.default_rng(seed)
    times = np.arange(500) + rng.normal(0, 3, 500)
    times[rng.integers(0, 500, 6)] = [np.nan, np.nan, 1e9, 1e9, -1e9, 250]
    events = EntityEvents(
        rng.integers(0, 5, 500), times, rng.random((500, 2)), rng.integers(0, 4, (500, 1)) * 1.0
    )
    results = []
    for batch_size in (1, 23, 500):
        log = EntityEventLog([10.0, 300.0], 2, 1, max_disorder=20.0, capacity=64)
        parts = []
        for start in range(0, 500, batch_size):
            batch = EntityEvents(*(array[start : start + batch_size] for array in events))
            parts.append(log.compute_aggregates(batch, np.arange(len(batch.keys))))
            log.append_events(batch)
        assert len(log.nodes) == 64
        results.append(
            np.hstack([np.concatenate(arrays).reshape(500, -1) for arrays in zip(*parts, strict=True)])
        )
    np.testing.assert_array_equal(results[1], results[0])
    np.testing.assert_array_equal(results[2], results[0])


@pytest.mark.parametrize("time", ["2026-01-05", "2062-01-01"])
def test_planted_future_row_changes_no_other_row(time):
    X = make_payments(200, card_count=3, days=2)
    planted = X[100:101].assign(time=pd.Timestamp(time), amount=1e6)
    features = compute_window_features(pd.concat([X[:100], planted, X[100:]]), batch_size=60)
    np.testing.assert_allclose(np.delete(features, 100, axis=0), compute_window_features(X, batch_size=60))


def test_predicting_changes_nothing_and_separate_calls_do_not_see_each_other():
    X = make_payments(330, card_count=5, days=1)
    rows = make_labelled_rows(X, np.arange(330) % 2, "classification")
    pipeline, rows = create_feature_pipeline(rows, entities=["card"])
    pipeline.replay(rows[:300])
    saved_state = pickle.dumps(pipeline)
    together = pipeline.compute_features(rows[300:])
    separate = np.concatenate(
        [pipeline.compute_features(rows[start : start + 10]) for start in (300, 310, 320)]
    )
    joined = pipeline.compute_features(rows[300:], np.repeat([0, -10, -20], 10))
    assert pickle.dumps(pipeline) == saved_state
    np.testing.assert_array_equal(joined, separate)
    assert not np.array_equal(together, separate, equal_nan=True)


def test_selection_keeps_the_informative_window_and_few_others():
    X = make_payments(4000, card_count=60, days=30)
    daily_sums = X.groupby("card").rolling("1D", on="time")["amount"].sum().to_numpy()
    y = np.empty(len(X), bool)
    y[X.sort_values("card", kind="stable").index] = daily_sums > np.quantile(daily_sums, 0.8)
    selections = []
    for labels in (y, np.random.default_rng(0).permutation(y)):
        pipeline, rows = create_feature_pipeline(make_labelled_rows(X, labels, "classification"), ["card"])
        core_names = list_window_features(pipeline)
        pipeline.replay(rows)
        selections.append(set(list_window_features(pipeline)) - set(core_names))
    assert "card: sum of amount in 1 day" in selections[0]
    assert len(selections[0]) <= 6
    assert len(selections[1]) <= 2


def test_later_selection_counts_the_rows_that_still_wait_for_labels():
    X = make_payments(2000, card_count=30, days=10)
    X["time"] += pd.to_timedelta(X.index, "ms")  # The order of equal times would be unknown.
    daily_counts = X.groupby("card").rolling("1D", on="time")["amount"].count().to_numpy()
    counts = np.empty(len(X))
    counts[X.sort_values("card", kind="stable").index] = daily_counts
    all_rows = make_labelled_rows(X, counts > 7, "classification")
    is_pending = np.arange(1990) % 5 == 0
    pipeline, _ = create_feature_pipeline(all_rows[:200], ["card"])
    pipeline.set_row_count(1592)
    history = pipeline.revise_features(all_rows[:1990][~is_pending], all_rows[:1990][is_pending])
    np.testing.assert_array_equal(history.feature("card: count in 1 day"), counts[:1990][~is_pending])
    future = pipeline.attach_feature_schema(all_rows[1990:])
    future.features = pipeline.compute_features(future)
    np.testing.assert_array_equal(future.feature("card: count in 1 day"), counts[1990:])


def test_panel_gets_no_window_features():
    pipeline, _ = create_feature_pipeline(make_labelled_rows(*make_shop_sales(10, 20)))
    assert not list_window_features(pipeline)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_bursts_are_detected_before_any_of_their_labels_and_shuffled_labels_are_not(is_shuffled):
    X = make_payments(2400, card_count=300, days=12).assign(is_fraud=False)
    bursts = X.sample(40, random_state=0)
    repeats = [
        bursts.assign(time=bursts["time"] + pd.Timedelta(minutes=step), is_fraud=True) for step in range(1, 6)
    ]
    X = pd.concat([X, *repeats]).sort_values("time", kind="stable", ignore_index=True)
    y = X.pop("is_fraud").to_numpy()
    y = np.random.default_rng(0).permutation(y) if is_shuffled else y
    model = SAILAutoPipeline(entities=["card"], scoring="LogLoss", effort=0.3, random_state=0)
    model.train(X[:1400], y[:1400])
    risks = [
        model.observe_proba(X[start : start + 200], range(start, start + 200))
        for start in range(1400, 2600, 200)
    ]
    risks = np.concatenate(risks)[:, 1]
    if is_shuffled:
        assert roc_auc_score(y[1400:], risks) == pytest.approx(0.5, abs=0.1)
    else:
        assert average_precision_score(y[1400:], risks) > 0.9


def test_selection_finds_a_ratio_of_two_inputs():
    rng = np.random.default_rng(0)
    X = make_payments(3000, card_count=60, days=30)
    X["limit"] = X["amount"] * rng.lognormal(0, 0.2, len(X))
    X["age"] = rng.uniform(18, 80, len(X))
    pipeline, rows = create_feature_pipeline(
        make_labelled_rows(X, X["amount"] > X["limit"], "classification"), ["card"]
    )
    history = pipeline.replay(rows)
    np.testing.assert_allclose(history.feature("limit over amount"), X["limit"] / X["amount"], rtol=1e-6)
    assert not [name for name in list_window_features(pipeline) if name.startswith("age over")]
