"""Anomaly detection, through the public methods."""

import numpy as np
import pandas as pd
import pytest
from river import anomaly, preprocessing
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from sail_strategies import SAILAutoPipeline
from sail_strategies.errors import InvalidLabelError


def make_sensors(row_count, seed=0, frequency=None):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(row_count, 3)), columns=["pressure", "flow", "current"])
    X["flow"] = 0.3 * X["flow"] + X["pressure"]
    if frequency:
        X["time"] = pd.date_range("2025-01-01", periods=row_count, freq=frequency)
    return X


def make_model(**params):
    return SAILAutoPipeline(task="anomaly", random_state=0, **params)


def run_stream(model, X, batch_size=100):
    """Return each row's score from before it was learned, and 0 for the first batch."""
    scores = np.zeros(len(X))
    model.train(X[:batch_size])
    for start in range(batch_size, len(X), batch_size):
        batch = X[start : start + batch_size]
        scores[start : start + batch_size] = model.score_anomalies(batch)
        model.train(batch)
    return scores


def get_events(model, kind):
    return [event for event in model.events if event.kind == kind]


@pytest.mark.parametrize("rate", [0.05, 0.01])
def test_alert_rate_on_normal_rows_is_the_false_alarm_rate(rate):
    model = make_model().train(make_sensors(6000)).set_params(false_alarm_rate=rate)
    assert 0.6 * rate < model.predict(make_sensors(8000, seed=1)).mean() < 1.5 * rate


def test_unlabelled_anomalies_do_not_use_up_the_false_alarm_rate():
    X = make_sensors(4000)
    X.loc[::25, "current"] += 12
    is_alert = run_stream(make_model(), X)[2000:] > 2
    assert is_alert[::25].mean() > 0.9
    assert np.delete(is_alert, np.s_[::25]).mean() < 0.02


def test_each_type_of_anomaly_is_flagged_and_explained():
    X = make_sensors(2000).assign(mode=["auto", "manual"] * 1000)
    X.loc[::7, "current"] = np.nan
    model = make_model().train(X)
    rows = pd.DataFrame(
        [[0, 0, 9, "auto"], [1.5, -1.5, 0, "auto"], [0, 0, 0, "bypass"], [0.1, 0.1, np.nan, "manual"]],
        columns=X.columns,
    )
    assert model.predict(rows).tolist() == [1, 1, 1, 0]
    reasons = model.explain_predictions(rows[:3], top_k=1)["feature"].tolist()
    assert reasons in (["current", "flow", "mode"], ["current", "pressure", "mode"])


def test_jump_within_the_range_is_flagged_for_its_own_entity():
    steps = np.repeat(np.arange(1000), 3)
    machines = np.tile([1, 2, 3], 1000)
    noise = np.random.default_rng(0).normal(0, 0.05, 3000)
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(steps, "min")
    X = pd.DataFrame(
        {"time": times, "machine": machines, "level": 50 * machines + 5 * np.sin(steps / 20) + noise}
    )
    X.loc[2827, "level"] += 3
    model = make_model()
    scores = run_stream(model, X, 150)
    assert (model.entities_, model.time_column_) == (["machine"], "time")
    assert scores[2000:].argmax() + 2000 == 2827
    assert scores[2827] > 2


def test_lasting_fault_stays_anomalous_and_new_regime_is_adopted():
    X = make_sensors(5200, frequency="min")
    X.loc[2000:2400, "current"] += 8
    X.loc[3000:, "current"] += 8
    model = make_model()
    is_alert = run_stream(model, X) > 2
    assert is_alert[2000:2400].mean() > 0.95
    assert is_alert[2500:3000].mean() < 0.04
    assert is_alert[3000:4400].mean() > 0.95
    assert is_alert[4600:].mean() < 0.04
    [event] = get_events(model, "regime")
    assert abs(event.details["change_row"] - 3000) < 5


def test_fault_outlasts_the_retained_history_of_its_entity():
    """Each of 100 machines has 200 retained rows, which must not shorten the wait for a regime."""
    machine_count = 100
    steps = np.repeat(np.arange(520), machine_count)
    X = make_sensors(len(steps))[["current"]].assign(machine=np.tile(np.arange(machine_count), 520))
    X["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(steps, "min")
    is_fault = (X["machine"] == 7) & (steps >= 280)
    X.loc[is_fault, "current"] += 10
    model = make_model(entities=["machine"])
    assert (run_stream(model, X, 13_000)[is_fault] > 2).all()
    assert not get_events(model, "regime")


def test_value_at_the_wrong_time_of_day_is_flagged():
    times = pd.date_range("2025-01-01", periods=1000, freq="30min")
    noise = np.random.default_rng(0).normal(0, 0.1, 1000)
    X = pd.DataFrame({"time": times, "load": np.sin(2 * np.pi * np.arange(1000) / 48) + noise})
    model = make_model().train(X[:960])
    stuck_rows = X[960:].assign(load=0.0)
    assert model.predict(stuck_rows)[[12, 36]].tolist() == [1, 1]
    assert model.predict(X[960:]).sum() <= 2


def test_row_that_breaks_the_correlation_of_its_mode_is_flagged():
    X = make_sensors(3000)
    X.loc[::2, "flow"] *= -1
    X.loc[::2, "current"] += 8
    rows = pd.DataFrame([[1, 1, 0], [1, -1, 8], [1, -1.5, 0], [1, 1.5, 8]], columns=X.columns)
    assert make_model().train(X).predict(rows).tolist() == [0, 0, 1, 1]


def test_occasional_flags_keep_the_false_alarm_rate():
    flags = np.random.default_rng(1).random((8000, 2)) < 0.03
    X = make_sensors(8000).assign(is_open=flags[:, 0].astype(int), is_manual=flags[:, 1].astype(int))
    assert make_model().train(X[:5000]).predict(X[5000:]).mean() < 0.02


def test_regime_duration_counts_rows():
    X = make_sensors(1500)
    X.loc[1000:, "current"] += 8
    model = make_model(regime_duration=150)
    assert (run_stream(model, X)[1300:] > 2).mean() < 0.1
    assert [event.details["rows"] for event in get_events(model, "regime")] == [150]


def test_late_labels_reweight_the_detectors_and_start_a_search():
    X = make_sensors(3000)
    is_anomaly = np.arange(3000) % 100 == 0
    X.loc[is_anomaly, "flow"] = X["pressure"] - np.sign(X["pressure"]) * 1.5
    model = make_model(search_method_params={"n_iter": 3, "cv": 2}).train(X[:1500])
    assert not get_events(model, "search")
    ids = np.flatnonzero(is_anomaly)[15:]
    model.observe(X.iloc[ids], ids)
    model.label(ids, [True] * len(ids)).train(X[1500:1600])
    weights = {member["name"]: member["weight"] for member in model.members}
    assert weights["covariance"] > 5 * weights["extreme_value"]
    assert len(get_events(model, "search")) == 1
    assert model.metrics["AnomalyAveragePrecision"] == 1
    assert model.label_each(ids[:5], [False] * 5) == ["corrected"] * 5
    assert model.metrics["AnomalyAveragePrecision"] < 1


@pytest.mark.parametrize(
    "pipeline",
    [
        IsolationForest(n_estimators=20),
        make_pipeline(StandardScaler(), LocalOutlierFactor()),
        OneClassSVM(),
        EllipticEnvelope(),
        preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(n_trees=5, height=5, window_size=100),
        anomaly.OneClassSVM(nu=0.5),
        anomaly.QuantileFilter(anomaly.OneClassSVM(nu=0.5), q=0.99, protect_anomaly_detector=False),
        anomaly.GaussianScorer(),
        anomaly.ThresholdFilter(anomaly.StandardAbsoluteDeviation(), threshold=1e12),
    ],
    ids=lambda pipeline: type(pipeline).__name__,
)
def test_own_detector_scores_anomalies_higher(pipeline):
    model = SAILAutoPipeline(pipeline, random_state=0).train(make_sensors(400) + 5)
    rows = make_sensors(100, seed=1) + 5
    rows[:10] -= 4
    assert roc_auc_score(np.arange(100) < 10, model.score_anomalies(rows)) > 0.9
    reasons = model.explain_predictions({"pressure": 5.0, "flow": 5.0, "current": -5.0}, top_k=1)
    assert reasons["feature"].tolist() == ["current"]


@pytest.mark.parametrize("strategy", ["DetectAndBlend", "DetectAndIncrement", "PeriodicRestart"])
def test_saved_model_continues_identically(strategy, tmp_path):
    X = make_sensors(1500, frequency="s")
    X.loc[750:900, "current"] += 8
    model = make_model(pipeline_strategy=strategy, search_data_size=300)
    run_stream(model, X[:800])
    model.save_model(tmp_path / "model.sail")
    loaded = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    np.testing.assert_array_equal(run_stream(model, X[800:]), run_stream(loaded, X[800:]))
    assert not get_events(model, "fit_failed")


def test_single_rows_constant_columns_and_new_columns():
    model = make_model()
    for index in range(60):
        model.learn_one({"value": index % 7, "constant": 1.0, "row_number": index, "note": None})
    model.train({"value": 3, "constant": 1.0, "row_number": 60, "note": "new", "extra": 2.0})
    assert model.predict_one({"value": 3, "constant": 1.0, "row_number": 999}) == 0
    assert model.predict_one({"value": 3, "constant": 2.0, "row_number": 61}) == 1
    assert not get_events(model, "fit_failed")


def test_invalid_input_is_refused():
    with pytest.raises(ValueError, match="false_alarm_rate must be above 0 and below 1"):
        make_model(false_alarm_rate=5).train(make_sensors(5))
    with pytest.raises(InvalidLabelError, match="'fraud' in row 1"):
        make_model().train(make_sensors(2), [0, "fraud"])
    with pytest.raises(ValueError, match="requires y"):
        SAILAutoPipeline(task="regression").train(make_sensors(2))
    assert not hasattr(SAILAutoPipeline(task="regression"), "score_anomalies")
