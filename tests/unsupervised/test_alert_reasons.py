"""The columns that are named for an alert."""

import numpy as np
import pandas as pd
import pytest
from river import anomaly

from sail_strategies import SAILAutoPipeline


@pytest.fixture
def table():
    """1,000 rows of history, and 20 to score."""
    return pd.DataFrame(np.random.default_rng(0).normal(size=(1020, 6)), columns=list("abcdef"))


def test_most_abnormal_column_does_not_hide_the_others(table):
    table.loc[1005, ["b", "d", "e"]] = [50, 30, 20]
    model = SAILAutoPipeline(task="anomaly", random_state=0).train(table[:1000])
    reasons = model.explain_alerts(table[1000:]).query("row == 5")
    assert set(reasons["feature"]) == {"b", "d", "e"}
    assert reasons["contribution"].min() > 2


def test_alerts_have_the_reasons_that_they_have_among_all_rows(table):
    table["a"] = 10 * np.sin(table.index / 15) + table["a"] / 10
    table["time"] = pd.date_range("2025-01-01", periods=len(table), freq="min")
    table.loc[1015, "a"] -= 8  # Within the normal range, so only the preceding rows show it.
    model = SAILAutoPipeline(task="anomaly", random_state=0).train(table[:1000])
    rows = table[1000:]
    reasons = model.explain_alerts(rows)
    assert reasons.query("row == 15")["feature"].iloc[0] == "a"
    all_reasons = model.explain_predictions(rows)
    expected = all_reasons[model.predict(rows)[all_reasons["row"]] == 1].reset_index(drop=True)
    pd.testing.assert_frame_equal(reasons, expected, atol=1e-4)


def test_gaussian_scorer_raises_an_alert_despite_its_bounded_score(table):
    table.loc[1005, "c"] = 7
    model = SAILAutoPipeline(anomaly.GaussianScorer(), false_alarm_rate=0.001).train(table[:1000])
    assert model.explain_alerts(table[1000:], top_k=1)[["row", "feature"]].to_numpy().tolist() == [[5, "c"]]
