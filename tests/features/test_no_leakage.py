"""A prediction depends on no later row, and on no label that has not arrived."""

import numpy as np
import pytest
from tables import make_mixed_table, make_shop_sales, predict_prequentially, predict_with_delay

from sail_strategies import SAILAutoPipeline


@pytest.mark.parametrize("batch", [1, 100])
def test_shuffled_labels_score_at_chance(batch):
    X, y = make_mixed_table(900)
    X["id"] = [f"customer {number}" for number in range(len(X))]
    y = np.random.default_rng(1).permutation(y > np.median(y))
    predicted = predict_prequentially(SAILAutoPipeline(random_state=0), X, y, batch)
    assert abs((predicted == y[batch:]).mean() - 0.5) < 0.055


def test_shuffled_regression_targets_are_predicted_no_better_than_by_their_median():
    X, y = make_mixed_table(2000)
    y = np.random.default_rng(1).permutation(y)
    error = np.abs(predict_prequentially(SAILAutoPipeline(random_state=0), X, y) - y[100:]).mean()
    assert 0.98 < error / np.abs(y - np.median(y)).mean() < 1.1


@pytest.mark.parametrize("batch", [10, 100])
def test_changing_later_rows_changes_no_earlier_prediction(batch):
    X, y = make_mixed_table(600)
    other_X, other_y = X.copy(), y.copy()
    other_X.loc[350:, ["level", "colour"]] = 1e6, "purple"
    other_y[300:] = -1000.0
    first, second = (
        predict_prequentially(SAILAutoPipeline(random_state=0, search_data_size=200), *stream, batch)
        for stream in ((X, y), (other_X, other_y))
    )
    unaffected = min(350, 300 + batch) - batch
    np.testing.assert_array_equal(first[:unaffected], second[:unaffected])
    assert (first[-50:] != second[-50:]).all()


def test_prediction_without_entities_does_not_depend_on_other_rows_in_the_call():
    X, y = make_mixed_table(1300)
    model = SAILAutoPipeline(task="classification", random_state=0, search_data_size=300)
    predict_prequentially(model, X[:800], np.digitize(y[:800], [-1, 1]))
    together = model.predict_proba(X[800:])
    np.testing.assert_allclose(model.predict_proba(X[800:][::-1])[::-1], together, rtol=1e-12)
    for row in range(0, 500, 25):
        np.testing.assert_allclose(model.predict_proba(X[800 + row :][:1])[0], together[row], rtol=1e-12)


@pytest.mark.parametrize("late", [0, 3])
def test_planted_label_changes_nothing_until_it_arrives(late):
    X, y = make_shop_sales(shops=8, days=50)
    X["discount"] = np.random.default_rng(1).uniform(0, 1, len(X))
    y = y * (1 + X["discount"].to_numpy())  # The ensemble then serves, and not a trivial predictor.
    planted = y.copy()
    planted[8 * 40 : 8 * 41] *= 3
    first, second = (
        predict_with_delay(SAILAutoPipeline(task="regression", random_state=0), X, labels, 8, 30, late)
        for labels in (y, planted)
    )
    unaffected = 8 * (41 + late - 30)
    np.testing.assert_array_equal(first[:unaffected], second[:unaffected])
    assert (first[unaffected:][:8] != second[unaffected:][:8]).any()


@pytest.mark.parametrize("order", ["by day", "by shop"])
def test_replayed_history_does_not_leak_a_label_into_its_own_row(order):
    """A feature that held the label of its row would score well in the search, and then fail."""
    X, _ = make_shop_sales(shops=40, days=70)
    y = np.random.default_rng(1).normal(size=len(X))
    history = X[:2400] if order == "by day" else X[:2400].sort_values("shop", kind="stable")
    model = SAILAutoPipeline(entities=["shop"], random_state=0).train(history, y[history.index])
    assert model.events[-1].details["best_score"] > 0.72  # The error of predicting 0 is 0.8.
    assert np.abs(model.predict(X[2400:]) - y[2400:]).mean() < 1.06 * np.abs(y[2400:]).mean()


def test_shuffled_labels_of_entities_score_at_chance_with_delayed_labels():
    X, _ = make_shop_sales(shops=50, days=50)
    y = np.random.default_rng(1).random(len(X)) < 0.5
    model = SAILAutoPipeline(entities=["shop"], random_state=0)
    assert abs((predict_with_delay(model, X, y, 50, 10, late=2) == y[500:]).mean() - 0.5) < 0.04
