"""Labels whose delay depends on their class, label windows, and labels that depend on the prediction."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from streams import get_events

from sail_strategies import SAILAutoPipeline

DAY_COUNT = 30
ROWS_PER_DAY = 200
HISTORY_DAYS = 10
row_days = np.repeat(np.arange(DAY_COUNT), ROWS_PER_DAY)
IS_LIVE = row_days >= HISTORY_DAYS


def make_payments(seed=0):
    """Return inputs and labels, of which about 5% are positive."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(len(row_days), 2)), columns=["a", "b"])
    return X, (rng.random(len(row_days)) < 1 / (1 + np.exp(4 - 1.6 * X["a"]))).to_numpy(int)


def make_model(**settings):
    """Return a model that is refitted on its latest labelled rows, and so shows any bias among them."""
    defaults = {"pipeline_strategy": "PeriodicRestart", "search_method": "grid", "search_data_size": 400}
    return SAILAutoPipeline(LogisticRegression(), scoring="LogLoss", random_state=0, **defaults | settings)


def serve_days(model, X, y, deliver_labels):
    """Observe each live day, then call `deliver_labels(model, day)`. Return the served probabilities."""
    model.train(X[~IS_LIVE], y[~IS_LIVE])
    risks = np.full(len(y), np.nan)
    for day in range(HISTORY_DAYS, DAY_COUNT):
        ids = np.flatnonzero(row_days == day)
        risks[ids] = model.observe_proba(X.iloc[ids], ids)[:, 1]
        deliver_labels(model, day)
    return risks


def deliver_after(delays, y):
    """Return a function that labels each live row after its number of days in `delays`."""

    def deliver_labels(model, day):
        ids = np.flatnonzero(IS_LIVE & (row_days + delays == day))
        model.label(ids, y[ids])

    return deliver_labels


@pytest.mark.parametrize(("positive_delay", "negative_delay"), [(1, 7), (7, 1)])
def test_class_dependent_delay_gives_the_result_of_the_longer_delay(positive_delay, negative_delay):
    X, y = make_payments()
    model = make_model()
    risks = serve_days(model, X, y, deliver_after(np.where(y, positive_delay, negative_delay), y))
    uniform_risks = serve_days(make_model(), X, y, deliver_after(7, y))
    assert log_loss(y[IS_LIVE], risks[IS_LIVE]) < 1.02 * log_loss(y[IS_LIVE], uniform_risks[IS_LIVE])
    is_mature = IS_LIVE & (row_days < DAY_COUNT - 7)
    assert model.metrics["LogLoss"] == pytest.approx(log_loss(y[is_mature], risks[is_mature]), rel=0.02)
    assert model.metrics_coverage == pytest.approx(13 / 20, abs=0.005)
    assert [event.details for event in get_events(model, "immature_labels")] == [{"cause": "class_delays"}]


@pytest.mark.parametrize("seed", range(2))
def test_random_delays_with_rows_that_are_never_labelled_stay_unbiased(seed):
    X, y = make_payments(seed)
    rng = np.random.default_rng(seed)
    delays = np.where(y, rng.integers(0, 3, len(y)), rng.integers(4, 8, len(y)))
    delays[rng.random(len(y)) < 0.1] = DAY_COUNT
    model = make_model()
    risks = serve_days(model, X, y, deliver_after(delays, y))
    learned = model.strategy.window.last(400).y
    assert model.rows_seen > HISTORY_DAYS * ROWS_PER_DAY + 1500
    assert learned.mean() == pytest.approx(y.mean(), abs=0.03)
    assert risks[IS_LIVE].mean() == pytest.approx(y[IS_LIVE].mean(), abs=0.02)


def test_labels_are_learned_at_once_if_the_delay_does_not_depend_on_the_class():
    X, y = make_payments()
    delays = np.random.default_rng(0).integers(0, 8, len(y))
    model = make_model()
    serve_days(model, X, y, deliver_after(delays, y))
    assert model.rows_seen == np.count_nonzero(~IS_LIVE | (row_days + delays < DAY_COUNT))
    assert not {"immature_labels", "selective_labels"} & model.event_counts.keys()


def test_immature_labels_are_saved_corrected_and_finally_learned(tmp_path):
    X, y = make_payments()
    model = make_model()
    risks = serve_days(model, X, y, deliver_after(np.where(y, 1, 7), y))
    model.save_model(tmp_path / "model.sail")
    model = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    immature_id = np.flatnonzero((row_days == DAY_COUNT - 3) & (y == 1))[0]
    assert model.label_each([immature_id] * 2, [1, 0]) == ["repeated", "corrected"]
    y[immature_id] = 0
    remaining_ids = list(model.pending_ids)
    model.label(remaining_ids, y[remaining_ids])
    assert (model.rows_seen, model.metrics_coverage) == (len(y), 1.0)
    assert model.metrics["LogLoss"] == pytest.approx(log_loss(y[IS_LIVE], risks[IS_LIVE]))


def test_labels_are_provisional_where_corrections_bring_the_positives():
    X, y = make_payments()

    def label_good_then_correct(model, day):
        model.label(np.flatnonzero(row_days == day), [0] * ROWS_PER_DAY)
        chargebacks = np.flatnonzero(IS_LIVE & (row_days == day - 3) & (y == 1))
        model.label_each(chargebacks, y[chargebacks])

    model = make_model()
    risks = serve_days(model, X, y, label_good_then_correct)
    true_label_risks = serve_days(make_model(), X, y, deliver_after(3, y))
    is_late = row_days >= 20
    assert log_loss(y[is_late], risks[is_late]) < 1.1 * log_loss(y[is_late], true_label_risks[is_late])
    assert [event.details for event in get_events(model, "immature_labels")] == [{"cause": "corrections"}]


def test_labels_without_the_rare_class_wait_for_at_most_the_length_of_the_history():
    X, y = make_payments()
    rare_y = (np.arange(len(y)) % 20 == 0).astype(int)
    model = make_model().train(X[:1000], rare_y[:1000])
    for start in range(1000, 2600, 200):
        ids = range(start, start + 200)
        model.observe(X[start : start + 200], ids)
        model.label(ids, [0] * 200)
        assert model.rows_seen == max(1000, start - 1000)
    model.observe(X[2600:2601], [2600])
    model.label([2600], [1])
    assert model.rows_seen == 2601


def test_labels_for_alerts_only_are_reported():
    X, y = make_payments()

    def label_top_alerts(model, day):
        ids = np.flatnonzero(row_days == day)
        alerts = ids[np.argsort(-X["a"].to_numpy()[ids])[:20]]
        model.label(alerts, y[alerts])

    model = make_model()
    serve_days(model, X, y, label_top_alerts)
    [event] = get_events(model, "selective_labels")
    assert event.details["auc"] > 0.9
    assert model.metrics_coverage == pytest.approx(0.1)


@pytest.mark.parametrize("window", ["7d", pd.Timedelta(days=7), 7 * ROWS_PER_DAY])
def test_rows_get_the_default_label_when_their_window_closes(window):
    X, y = make_payments()
    X["time"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(row_days, unit="D")
    model = SAILAutoPipeline(
        scoring="LogLoss", label_window=window, default_label=0, max_pending=10, effort=0.1, random_state=0
    )
    risks = serve_days(model, X, y, deliver_after(np.where(y, 2, DAY_COUNT), y))
    closed_day_count = DAY_COUNT - HISTORY_DAYS - 8
    is_closed = IS_LIVE & (row_days < HISTORY_DAYS + closed_day_count)
    assert (model.expired_rows, model.rows_seen) == (0, (HISTORY_DAYS + closed_day_count) * ROWS_PER_DAY)
    assert model.metrics["LogLoss"] == pytest.approx(log_loss(y[is_closed], risks[is_closed]))
    late_chargeback_id = np.flatnonzero(is_closed & (y == 0))[0]
    assert model.label_each([late_chargeback_id], [1]) == ["corrected"]


@pytest.mark.parametrize(
    "settings", [{"effort": 0.1, "entities": ["card"]}, {"effort": 0.1, "background": True}, {"own": True}]
)
def test_first_chargebacks_do_not_flag_every_row_of_the_first_window(settings):
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"amount": generator.normal(size=700), "card": generator.integers(30, size=700)})
    y = (X["amount"] > 1.3).to_numpy(int)
    X["time"] = pd.date_range("2026-01-01", periods=700, freq="min")
    if "own" in settings:
        X = X[["amount"]]
        settings = {"pipeline": GaussianNB()}
    model = SAILAutoPipeline(label_window=300, default_label=0, random_state=0, **settings)
    predicted = np.zeros(700, int)
    model.remember(X[:50], range(50))
    for start in range(50, 700, 50):
        fraud_ids = [row for row in range(start - 50, start) if y[row]]
        model.label(fraud_ids, y[fraud_ids])
        rows = X[start : start + 50]
        if start == 150:
            model = pickle.loads(pickle.dumps(model))
            assert model.rows_seen == 0
            assert model.explain_predictions(rows).empty
            assert 0.02 < model.predict_proba(rows)[:, 1].mean() < 0.3
            assert np.isnan(model.metrics["Accuracy"])
            assert model.estimated_metrics and model.members and model.metrics_coverage == 0
        predicted[start : start + 50] = model.observe(rows, range(start, start + 50))
    assert not predicted[:300].any()
    assert model.rows_seen >= 350
    assert (predicted[600:] == y[600:]).mean() > 0.95


def test_rows_expire_without_a_default_label_and_a_mistyped_time_closes_no_window():
    times = pd.Series(pd.date_range("2026-01-01", periods=60, freq="h"))
    X = pd.DataFrame(
        {"a": np.arange(60.0), "time": times.mask(times.index == 25, pd.Timestamp("2062-01-02"))}
    )
    model = SAILAutoPipeline(label_window="12h", effort=0.1).train(X[:20], np.arange(20) % 2)
    for row in range(20, 30):
        model.observe(X[row : row + 1], [row])
    assert list(model.pending_ids) == list(range(20, 30))
    model.observe(X[30:], range(30, 60))
    assert 45 <= min(model.pending_ids) <= 47
    assert model.expired_rows == min(model.pending_ids) - 20
    assert model.label_each([25], [1]) == ["expired"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label_window": "soon"}, "label_window is a number of rows, or a time"),
        ({"label_window": 0}, "label_window must be above 0"),
        ({"default_label": 0}, "needs a label_window"),
        ({"label_window": 5, "default_label": "good"}, "all text or all numbers"),
        ({"label_window": "3d"}, "no column of timestamps"),
    ],
)
def test_invalid_label_window_settings_are_refused(settings, message):
    X, y = make_payments()
    with pytest.raises(ValueError, match=message):
        make_model(**settings).train(X[:200], y[:200]).observe(X[:1], ["first"])


def test_a_missing_label_leaves_its_row_pending_in_label_each():
    X, y = make_payments()
    model = make_model().train(X[:200], y[:200])
    model.observe(X[:1], ["first"])
    before = pickle.dumps(model)
    assert model.label_each(["first"], [None]) == ["pending"]
    assert pickle.dumps(model) == before
    assert model.label_each(["first", "first"], [None, 1]) == ["repeated", "accepted"]
