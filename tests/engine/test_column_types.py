"""A column type that was inferred from few rows is revised, and the model is rebuilt."""

import numpy as np
import pandas as pd
import pytest
from streams import get_events

from sail_strategies import SAILAutoPipeline


def make_model(**settings):
    return SAILAutoPipeline(task="regression", effort=0.2, random_state=0, **settings)


def learn_by_training(model, rows, y):
    model.predict(rows)
    model.train(rows, y)


def learn_by_observing(model, rows, y):
    ids = range(model.rows_seen, model.rows_seen + len(y))
    model.observe(rows, ids)
    model.label(ids, y)


@pytest.mark.parametrize("learn", [learn_by_training, learn_by_observing])
@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_numeric_column_whose_first_value_is_a_word_becomes_numeric(learn, batch_size):
    prices = np.random.default_rng(0).uniform(0, 100, 400).round(2)
    rows = [{"price": price} for price in prices.tolist()]
    model = make_model().train([{"price": "unknown"}], [150.0])
    for start in range(0, 300, batch_size):
        learn(model, rows[start : start + batch_size], 3 * prices[start : start + batch_size])
    assert np.abs(model.predict(rows[300:]) - 3 * prices[300:]).mean() < 4
    [event] = get_events(model, "column")
    assert (event.details["kind"], event.details["previous_kind"]) == ("number", "text")


@pytest.mark.parametrize("learn", [learn_by_training, learn_by_observing])
@pytest.mark.parametrize("entities", ["auto", ["sku"]])
def test_numeric_codes_become_text_and_keep_what_was_learned(learn, entities, tmp_path):
    rng = np.random.default_rng(0)
    levels = {"1001": 10.0, "1002": 200.0, "1003": 50.0, "A-17": 400.0}
    skus = np.r_[rng.choice(list(levels)[:3], 300), rng.choice(list(levels), 300)]
    X = pd.DataFrame({"sku": skus.tolist()})
    y = X["sku"].map(levels).to_numpy() + rng.normal(size=600)
    model = make_model(entities=entities).train(X[:300], y[:300])
    model.observe(X[:1], ["pending"])
    learn(model, X[300:320], y[300:320])
    assert model.predict(pd.DataFrame({"sku": ["1002"]})) == pytest.approx([200], abs=20)
    model.save_model(tmp_path / "model.sail")
    model = SAILAutoPipeline.load_model(tmp_path / "model.sail").label(["pending"], y[:1])
    assert model.strategy.window.last(1).column("sku").tolist() == [skus[0]]
    for start in range(320, 530, 70):
        learn(model, X[start : start + 70], y[start : start + 70])
    errors = pd.Series(np.abs(model.predict(X[530:]) - y[530:])).groupby(skus[530:]).mean()
    assert errors.index.tolist() == list(levels)
    assert errors.max() < 5
    assert not [kind for kind in model.event_counts if kind.endswith("_failed")]


def test_rows_remembered_before_the_first_label_are_converted():
    model = make_model()
    model.remember([{"sku": "1001"}], ["first"])
    model.train([{"sku": "A-17"}, {"sku": "1001"}], [5.0, 7.5]).label(["first"], [7.0])
    assert model.strategy.window.last(1).column("sku").tolist() == ["1001"]
