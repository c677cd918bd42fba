"""The built-in models, and their compiled loops against reference implementations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.tree import ExtraTreeRegressor

from sail_strategies import SAILAutoPipeline
from sail_strategies.models.portfolio import MODELS
from sail_strategies.models.portfolio.arithmetic import apply_affine, apply_softmax, compute_squared_distances
from sail_strategies.models.portfolio.booster import Booster
from sail_strategies.models.portfolio.extra_tree import grow_extra_tree
from sail_strategies.models.portfolio.lightgbm_trainer import LightGBMTrainer, TrainingSet, TreeSettings
from sail_strategies.models.portfolio.neighbours import aggregate_neighbours
from sail_strategies.models.portfolio.ring_buffer import RingBuffer
from sail_strategies.models.portfolio.tree_table import Splits, TreeTable


def grow_tree(X, targets, weights, rng, candidate_count, min_leaf_rows=3, max_nodes=2000):
    """Return an extra tree, and a table that holds it with the leaf means of the first target."""
    tree = grow_extra_tree(
        X,
        targets,
        weights,
        rng,
        candidate_count=candidate_count,
        min_leaf_rows=min_leaf_rows,
        max_nodes=max_nodes,
    )
    node_count = len(tree.splits.feature)
    sums = np.bincount(tree.leaves, weights * targets[:, 0], node_count)
    leaf_weights = np.bincount(tree.leaves, weights, node_count)
    table = TreeTable(1, 2000, 1)
    table.store_tree(0, tree.splits, (sums / (leaf_weights + 1e-300))[:, None])
    return tree, table


def predict_with_table(table, X):
    return table.sum_leaves(table.find_leaves(X), 1)[:, 0, 0]


def make_rows(X, y):
    """Return `X` and `y` as a batch with features."""
    model = SAILAutoPipeline(pipeline_strategy="DetectAndRetrain", search_data_size=len(X) + 1, effort=0.1)
    return model.train(X, y).strategy.window.last(len(X))


@pytest.mark.parametrize("seed", range(12))
def test_extra_tree_respects_limits_and_reports_removed_error(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.choice([1, 2, 40, 700])
    min_leaf_rows = int(rng.integers(1, 5))
    max_nodes = int(rng.choice([2, 9, 2000]))
    X = np.c_[rng.normal(size=(row_count, 3)), rng.integers(0, 2, row_count), np.ones(row_count)].astype("f4")
    targets = X[:, :2] + rng.normal(size=(row_count, 2))
    weights = rng.uniform(0.1, 5, row_count)
    tree, table = grow_tree(X, targets, weights, rng, 2, min_leaf_rows, max_nodes)
    np.testing.assert_array_equal(table.find_leaves(X)[0], tree.leaves)
    assert len(tree.splits.feature) <= max_nodes
    assert np.unique(tree.leaves, return_counts=True)[1].min() >= min(min_leaf_rows, row_count)

    def compute_squared_error(rows):
        residuals = targets[rows] - np.average(targets[rows], 0, weights[rows])
        return weights[rows] @ (residuals**2).sum(axis=1)

    remaining_error = sum(compute_squared_error(tree.leaves == leaf) for leaf in set(tree.leaves))
    assert tree.gains.sum() == pytest.approx(compute_squared_error(slice(None)) - remaining_error, rel=1e-3)
    assert tree.gains[-1] == 0


def test_extra_trees_are_as_accurate_as_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(2000, 6)).astype("f4")
    y = np.sin(6 * X[:, 0] * X[:, 1]) + X[:, 2]
    predictions = []
    reference_predictions = []
    for seed in range(15):
        _, table = grow_tree(X[:1000], y[:1000, None].astype(float), np.ones(1000), rng, 4)
        predictions.append(predict_with_table(table, X[1000:]))
        reference = ExtraTreeRegressor(max_features=4, min_samples_leaf=3, random_state=seed)
        reference_predictions.append(reference.fit(X[:1000], y[:1000]).predict(X[1000:]))
    error = np.abs(np.mean(predictions, axis=0) - y[1000:]).mean()
    assert error < 1.1 * np.abs(np.mean(reference_predictions, axis=0) - y[1000:]).mean()


def test_tree_table_reproduces_lightgbm_and_scikit_learn():
    X = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    y = X[:, 0] * X[:, 1]
    trainer = LightGBMTrainer(TrainingSet(X, y, np.ones(300)), 0, "absolute", TreeSettings(), seed=0)
    trainer.train_rounds(1)
    exported = trainer.export_trees(np.arange(3))
    np.testing.assert_allclose(predict_with_table(exported, X), trainer.models[0].predict(X), atol=1e-5)

    reference = ExtraTreeRegressor(max_depth=3, random_state=0).fit(X, y)
    tree = reference.tree_
    table = TreeTable(2, tree.node_count, 1)
    splits = Splits(tree.children_left, tree.children_right, tree.feature, tree.threshold)
    table.store_tree(0, splits, tree.value[:, 0])
    table.store_tree(1, splits, tree.value[:, 0])
    np.testing.assert_allclose(predict_with_table(table, X), 2 * reference.predict(X), atol=1e-5)


def test_trimmed_mean_of_leaves_handles_ties():
    rng = np.random.default_rng(0)
    table = TreeTable(16, 5, 1)
    table.values[:] = rng.integers(0, 6, table.values.shape)
    leaves = rng.integers(0, 80, (16, 30), np.uint32)
    expected = stats.trim_mean(table.values[leaves], 0.25)
    np.testing.assert_allclose(table.average_leaves(leaves, 4), expected, 1e-6)


@pytest.mark.parametrize("class_count", [0, 3])
@pytest.mark.parametrize("row_count", [4, 150, 390])
def test_neighbours_are_nearest_by_distance_and_age(class_count, row_count):
    rng = np.random.default_rng(row_count)
    points = rng.normal(0, 100, (row_count, 3)).astype("f4")
    queries = rng.normal(0, 100, (70, 3)).astype("f4")
    y = rng.integers(0, 3, row_count) if class_count else rng.normal(size=row_count)
    weights = rng.uniform(1, 3, row_count)
    buffer = RingBuffer(200, np.asfortranarray(points[:3]), y[:3].astype(float), weights[:3])
    for rows in np.array_split(np.arange(3, row_count), min(row_count - 3, 7)):
        buffer.append_rows(points[rows], y[rows], weights[rows])
    outputs = aggregate_neighbours(queries, buffer, 4, 100, class_count, 0.5)[:, :, 0]

    retained = np.arange(row_count)[-200:]
    ages = row_count - 1 - retained
    for query, output in zip(queries, outputs, strict=True):
        distances = (((points[retained] - query) ** 2).sum(axis=1) + 1) * (100 + ages)
        nearest = retained[distances.argsort()[:4]]
        votes = weights[nearest] / np.sort(distances)[:4]
        if class_count:
            np.testing.assert_allclose(output, np.bincount(y[nearest], votes, 3) / votes.sum(), 1e-4)
        else:
            assert output == np.quantile(y[nearest], 0.5, weights=votes, method="inverted_cdf")


def test_compiled_arithmetic_matches_numpy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9, 40))
    points = rng.normal(size=(40, 5))
    scores = 500 * rng.normal(size=(9, 3, 2))
    np.testing.assert_allclose(apply_affine(X, points.T, np.arange(5.0)), X @ points + np.arange(5))
    np.testing.assert_allclose(compute_squared_distances(X, points), ((X[:, :, None] - points) ** 2).sum(1))
    np.testing.assert_allclose(apply_softmax(scores), special.softmax(scores, 1), atol=1e-12)
    np.testing.assert_allclose(apply_softmax(scores[:, :1] / 300)[:, 1], special.expit(scores[:, 0] / 300))


def test_early_stopping_adds_rounds_while_the_loss_falls():
    class EarlyStoppingBooster(Booster):
        config = replace(Booster.config, early_stopping_rows=4000, holdout_rows=1000)

    rng = np.random.default_rng(0)
    codes = rng.integers(0, 60, (7000, 2))
    y = rng.normal(size=(2, 60))[[0, 1], codes].sum(axis=1) + rng.normal(0, 0.1, len(codes))
    rows = make_rows(codes / 60, y)
    errors = []
    for model_class in (Booster, EarlyStoppingBooster):
        booster = model_class(view="inputs", leaves=0.2)
        booster.fit(rows[:6000])
        errors.append(np.abs(booster.predict(rows[6000:]).values - y[6000:]).mean())
    assert errors[1] < 0.8 * errors[0]


def test_undated_booster_ignores_target_mean_of_nearly_constant_category():
    """That mean follows the trend of the target, and so reveals the date."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"holiday": np.where(rng.random(900) < 0.02, "yes", "no"), "x": rng.normal(size=900)})
    X["type"] = rng.choice(list("abc"), 900)
    rows = make_rows(X, X["x"] + np.arange(900) / 100)
    excluded_sources = set()
    dated = Booster(view="inputs")
    undated = Booster(view="inputs", dated=False)
    dated.fit(rows)
    undated.fit(rows)
    excluded_indices = set(dated.input_encoder.feature_indices) - set(undated.input_encoder.feature_indices)
    for feature in rows.schema.features:
        if feature.index in excluded_indices:
            excluded_sources.update(feature.sources)
    assert excluded_sources == {"holiday"}


@pytest.mark.parametrize("name", ["linear", "kernel"])
def test_wide_table_is_screened_for_the_informative_column(name):
    X = np.random.default_rng(0).normal(size=(300, 400))
    rows = make_rows(X, 3 * X[:, 390])
    model = MODELS[name]()
    model.fit(rows)
    assert 390 in model.input_encoder.number_indices
    assert len(model.input_encoder.number_indices) <= 300


@pytest.mark.parametrize(("noise", "expected"), [(0.0, True), (2.0, False)])
def test_booster_detects_low_noise_and_passes_it_to_its_next_fit(noise, expected):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    rows = make_rows(X, X[:, 0] + noise * rng.normal(size=1000) > 0)
    booster = Booster(view="inputs")
    booster.fit(rows[:800])
    booster.partial_fit(rows[800:], transformers=True)
    assert booster.clone_and_fit(rows).has_low_noise == expected


def test_undated_booster_learns_a_rule_of_categories_from_their_codes():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 3, (1500, 4))
    y = rng.integers(0, 2, (3, 3, 3))[tuple(codes[:, :3].T)]
    rows = make_rows(pd.DataFrame(np.array(list("abc"))[codes]), y)
    booster = Booster(view="inputs", dated=False)
    booster.fit(rows[:700])
    np.testing.assert_array_equal(booster.predict(rows[700:]).values, rows.y[700:])


def test_low_noise_gives_frequent_refits_and_precise_thresholds():
    X = np.random.default_rng(0).uniform(size=(8000, 1))
    rows = make_rows(X, np.sin(40 * X[:, 0]) > 0)
    booster = Booster(view="inputs", dated=False)
    booster.fit(rows[:2500])
    initial_interval = booster.count_rows_until_refit(2500, effort=1.0)
    booster.partial_fit(rows[2500:3000], transformers=True)
    booster = booster.clone_and_fit(rows[:3000])
    assert booster.count_rows_until_refit(3000, effort=1.0) < initial_interval / 3
    assert np.mean(booster.predict(rows[3000:]).values != rows.y[3000:]) < 0.02


def test_linear_model_of_a_rare_class_does_not_extrapolate():
    rng = np.random.default_rng(0)
    X = np.r_[rng.uniform(size=(1000, 1)), [[1.0], [50.0]]]
    rows = make_rows(X, (X[:, 0] > 0.9) & (rng.random(1002) < 0.3))
    model = MODELS["linear"](loss="log")
    model.fit(rows[:1000])
    probabilities = model.predict_outputs(rows[1000:])[:, 1, 0]
    assert probabilities[1] == pytest.approx(probabilities[0], abs=0.01)


def test_linear_model_requests_long_windows_only_for_a_rare_class():
    X = np.random.default_rng(0).normal(size=(1500, 2))
    requested_rows = []
    for threshold in (0.0, 2.3):
        model = MODELS["linear"](loss="brier")
        model.fit(make_rows(X, X[:, 0] > threshold))
        requested_rows.append(model.get_tags().max_rows)
    assert requested_rows[0] == 1200
    assert requested_rows[1] > 6000


@pytest.mark.parametrize("seed", range(2))
def test_neighbours_keep_categories_apart_after_a_new_one_shifts_the_overall_mean(seed):
    rng = np.random.default_rng(seed)
    levels = pd.Series({"a": 100.0, "b": 120.0, "c": 80.0, "d": 300.0, "new": 10_000.0})
    categories = [*rng.choice(levels.index[:-1], 300), *rng.choice(levels.index, 150)]
    X = pd.DataFrame({"category": categories, "noise": rng.normal(size=450)})
    y = levels[categories].to_numpy() + rng.normal(size=450)
    rows = make_rows(X, y)
    model = MODELS["neighbours"]()
    model.fit(rows[:420])
    assert np.abs(model.predict(rows[420:]).values - y[420:]).max() < 5
