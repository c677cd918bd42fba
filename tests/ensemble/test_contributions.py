"""The contributions of columns and features to single predictions."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from sail_strategies import SAILAutoPipeline
from sail_strategies.models.portfolio import MODELS
from sail_strategies.models.portfolio.attribution import attribute_trees
from sail_strategies.models.portfolio.tree_table import Splits, TreeTable


def explain_last_rows(model, row_count):
    window = model.strategy.window
    rows = window.last(row_count)
    return rows, model.strategy.learner.compute_contributions(
        rows, model.strategy.learner.predict(rows, True), window.last(500)
    )


def get_top_names(result):
    return [result.names[index] for index in np.abs(result.contributions).argmax(axis=1)]


@pytest.fixture(scope="module", params=["regression", "binary", "multiclass"])
def trained_model(request):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 4)), columns=list("abcd"))
    X.loc[698] = [2.0, 0.0, 1.0, -1.0]
    X.loc[699] = [0.0, -2.0, 1.0, -1.0]
    signal = (X["a"] + X["b"]).to_numpy()
    y = {"regression": signal, "binary": signal > 0, "multiclass": np.digitize(signal, [-0.7, 0.7])}
    task = "regression" if request.param == "regression" else "classification"
    return SAILAutoPipeline(task=task, effort=0.3, random_state=0).train(X, y[request.param])


def test_tree_contributions_equal_brute_force_shapley_values():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)).astype(np.float32)
    model = DecisionTreeRegressor(max_depth=7, random_state=0).fit(X, X[:, 0] * X[:, 1] + X[:, 2] ** 2)
    tree = model.tree_
    table = TreeTable(1, tree.node_count, 1)
    table.store_tree(
        0, Splits(tree.children_left, tree.children_right, tree.feature, tree.threshold), tree.value[:, 0]
    )
    expected = np.zeros((20, 4))
    for order in itertools.permutations(range(4)):
        mixture = np.zeros((20, 4), np.float32)
        for column in order:
            before = model.predict(mixture)
            mixture[:, column] = X[:20, column]
            expected[:, column] += (model.predict(mixture) - before) / math.factorial(4)
    np.testing.assert_allclose(attribute_trees(table, X[:20], np.ones((20, 1)), 0), expected, atol=1e-5)


def test_largest_contribution_names_the_deciding_column(trained_model):
    _, result = explain_last_rows(trained_model, 2)
    assert get_top_names(result) == ["a", "b"]
    assert result.values[0, result.names.index("a")] == 2.0
    is_classifier = bool(trained_model.strategy.window.schema.classes)
    assert (result.contributions[1, result.names.index("b")] > 0) == is_classifier


@pytest.mark.parametrize("name", ["booster", "forest", "linear", "kernel", "neighbours"])
def test_member_contributions_sum_to_the_output_minus_a_constant(trained_model, name):
    rows = trained_model.strategy.window.last(700)
    member = MODELS[name](**{"trees": 3} if name == "forest" else {})  # Three trees are not trimmed.
    member.fit(rows[:600])
    member.partial_fit(rows[600:680], True)
    rows = replace(rows[680:], weights=None)
    contributions = member.compute_contributions(rows, np.zeros(20, int), 0)
    outputs = member.predict_outputs(rows)[:, 0, 0]
    assert np.ptp(outputs) > 0.5
    assert np.ptp(outputs - contributions.sum(axis=1)) < 0.01


def test_series_level_explains_the_size_of_a_forecast():
    rng = np.random.default_rng(0)
    steps, shops = np.divmod(np.arange(600), 10)
    X = pd.DataFrame({"day": pd.to_datetime(steps, unit="D"), "shop": [f"shop {index}" for index in shops]})
    X["price"] = rng.uniform(0, 1, 600)
    y = 100 * (1 + shops) * (2 - X["price"])
    rows, result = explain_last_rows(SAILAutoPipeline(effort=0.3, random_state=0).train(X, y), 10)
    assert np.abs(result.base_values).max() < 0.1 * rows.y.mean()
    price_contributions = result.contributions[:, result.names.index("price")]
    assert np.corrcoef(price_contributions / (1 + shops[-10:]), X["price"][-10:])[0, 1] < -0.9


def test_contributions_of_a_linear_pipeline_are_its_terms():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(301, 3)), columns=list("abc"))
    model = SAILAutoPipeline(LinearRegression(), {}).train(X, 3 * X["a"] - X["c"])
    _, result = explain_last_rows(model, 5)
    assert result.names == ["a", "b", "c"]
    np.testing.assert_allclose(result.contributions, (X[-5:] - X.median()) * [3, 0, -1], atol=1e-8)
