"""Mistyped labels, rows far ahead, a long history, rare events and text."""

import copy
import sys

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import f1_score
from tables import make_mixed_table, predict_prequentially

from sail_strategies import SAILAutoPipeline
from sail_strategies.data.window import Window
from sail_strategies.metrics import Pinball
from sail_strategies.strategies import DetectAndBlend


def make_autoregressive_stream(rows):
    """Return a target that is the sum of an input's effect and an AR(1) process."""
    rng, level = np.random.default_rng(0), np.zeros(rows)
    for row in range(1, rows):
        level[row] = 0.95 * level[row - 1] + rng.normal(0, 0.3)
    X = pd.DataFrame({"x": rng.normal(size=rows), "time": pd.date_range("2024", periods=rows, freq="10min")})
    return X, 10 + 2 * X["x"].to_numpy() + level


@pytest.mark.parametrize("batch", [1, 100])
def test_a_mistyped_label_moves_no_later_prediction(batch):
    X, y = make_autoregressive_stream(800)
    model = SAILAutoPipeline(task="regression", search_data_size=300, random_state=0)
    predict_prequentially(model, X[: 500 - batch], y[: 500 - batch], batch)

    def compute_error(index, label):
        labels = y[500 - batch : 500].copy()
        labels[index] = label
        trained = copy.deepcopy(model).train(X[500 - batch : 500], labels)
        return np.abs(trained.predict(X[500:]) - y[500:]).mean()

    clean = compute_error(-1, y[499])
    for index, label in [(-1, 999), (-1, 1e9), (0, 1e9), (-1, -1e6)]:
        assert compute_error(index, label) < 1.1 * clean


@pytest.mark.parametrize("columns", [["x", "time"], ["x"]])
def test_recent_labels_are_used_for_short_horizons_only(columns):
    X, y = make_autoregressive_stream(2500)
    model = SAILAutoPipeline(task="regression", random_state=0)
    stop = 600 + np.abs(y - 10 - 2 * X["x"])[600:800].argmax() + 1  # The level is far from its mean.
    near = predict_prequentially(model, X[columns][:stop], y[:stop], 1)
    assert np.abs(near - y[1:stop])[-300:].mean() < 0.4
    plain = LGBMRegressor(verbose=-1, n_jobs=1).fit(X[["x"]][:stop], y[:stop]).predict(X[["x"]][stop:])
    assert np.abs(model.predict(X[columns][stop:]) - y[stop:]).mean() < 1.1 * np.abs(plain - y[stop:]).mean()


def test_a_long_history_given_at_once_is_used_whole():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 100, (32_000, 2)) / 100
    y = rng.normal(size=(2, 100))[[0, 1], np.rint(100 * X).astype(int)].sum(1) + rng.normal(0, 0.3, len(X))
    model = SAILAutoPipeline(random_state=0).train(X[:30_000], y[:30_000])
    plain = LGBMRegressor(verbose=-1, n_jobs=1).fit(X[:30_000], y[:30_000])
    ours, theirs = (np.abs(estimator.predict(X[30_000:]) - y[30_000:]).mean() for estimator in (model, plain))
    assert ours < 1.02 * theirs


def test_more_effort_gives_less_error():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2500, 3))
    y = np.floor(6 * X) ** 2 % 5 @ [1, 0.7, 1.3]  # Steps, which take many trees.
    little, much = (
        np.abs(
            SAILAutoPipeline(effort=effort, random_state=0).train(X[:1500], y[:1500]).predict(X[1500:])
            - y[1500:]
        )
        for effort in (0.1, 3)
    )
    assert much.mean() < 0.9 * little.mean()


def test_probabilities_of_a_rare_event_average_its_rate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 2))
    chance = 1 / (1 + np.exp(6 - 1.7 * X[:, 0]))
    y = rng.random(len(X)) < chance
    model = SAILAutoPipeline(scoring="LogLoss", random_state=0).train(X[:25_000], y[:25_000])
    assert model.predict_proba(X[25_000:])[:, 1].mean() == pytest.approx(chance[25_000:].mean(), rel=0.15)


def test_a_full_window_keeps_the_rare_class_and_its_true_share():
    model = SAILAutoPipeline().train(np.zeros((20, 1)), np.arange(20) == 0)
    template, window = model.strategy.window.last(20), Window(4000)
    window.retains_rare_classes = True
    for _ in range(150):
        window.append(template[np.r_[0, np.ones(99, int)]])
    rows = window.since(0)
    rare = rows.y == template.y[0]
    assert len(rows) < 6000 and rare.sum() > 100
    assert np.average(rare, weights=rows.weights) == pytest.approx(0.01, rel=0.2)


def test_free_text_is_read_as_words():
    rng = np.random.default_rng(0)
    spam = rng.random(1200) < 0.15
    common_words, spam_words = [f"word{n}" for n in range(300)], ["prize", "winner", "claim", "free", "cash"]
    texts = [
        " ".join([*rng.choice(common_words, 8), *rng.choice(spam_words if is_spam else common_words, 2)])
        for is_spam in spam
    ]
    predicted = predict_prequentially(
        SAILAutoPipeline(random_state=0), pd.DataFrame({"message": texts}), spam
    )
    assert f1_score(spam[-600:], predicted[-600:]) > 0.95


def test_a_pinball_loss_is_optimised():
    X, y = make_mixed_table(1500)
    y = y + np.random.default_rng(1).normal(size=1500)
    predicted = predict_prequentially(SAILAutoPipeline(scoring=Pinball(0.9), random_state=0), X, y)
    assert (y[-800:] < predicted[-800:]).mean() == pytest.approx(0.9, abs=0.04)


def test_other_members_predict_when_lightgbm_is_unavailable(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    X = np.random.default_rng(0).normal(size=(20_100, 2))
    model = SAILAutoPipeline(effort=0.2, random_state=0).train(X[100:], X[100:, 0])
    assert {"search_failed", "fit_failed"} <= set(model.event_counts)
    assert np.abs(model.predict(X[:100]) - X[:100, 0]).mean() < 0.05


def test_time_gaps_between_single_rows_trigger_no_refit():
    X, y = make_autoregressive_stream(700)
    X["time"] += pd.to_timedelta(np.r_[np.zeros(400), np.arange(300) // 3 * 10], unit="h")
    model = SAILAutoPipeline(task="regression", random_state=0)
    predict_prequentially(model, X[:400], y[:400], 1)
    revision = model.strategy.window.revision
    for row in range(400, 700):
        model.train(X[row : row + 1], y[row : row + 1])
    assert model.strategy.window.revision == revision


def test_predictions_go_below_zero_as_soon_as_a_label_has():
    x = np.random.default_rng(0).normal(size=(700, 1))
    y = 6.1 - np.arange(700) / 100 + 0.001 * x[:, 0]
    model = SAILAutoPipeline(task="regression", random_state=0).train(x[:590], y[:590])
    predicted = []
    for row in range(590, 700):
        predicted.append(model.predict(x[row : row + 1])[0])
        model.train(x[row : row + 1], y[row : row + 1])
    assert 0.0 not in predicted[25:]


def test_other_members_fill_in_where_the_best_member_returns_nan():
    class PartialRegressor(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.fitted_ = True
            return self

        def predict(self, X):
            return np.where(np.asarray(X)[:, 1] > 1.5, np.nan, np.sin(3 * np.asarray(X)[:, 0]))

    X = np.random.default_rng(0).normal(size=(900, 2))
    y = np.sin(3 * X[:, 0])
    model = SAILAutoPipeline(
        pipeline_strategy=DetectAndBlend(extra_members=[PartialRegressor()]), random_state=0
    )
    predict_prequentially(model, X[:800], y[:800])
    assert model.members[-1]["weight"] > 0.5
    assert np.abs(model.predict(X[800:]) - y[800:]).mean() < 0.1


def test_initial_weights_after_a_history_favour_the_most_accurate_members():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(4000, 4))
    truth = 10 * np.sin(3 * X[:, 0] * X[:, 1]) + 10 * X[:, 2]
    y = truth + rng.normal(0, 1.5, len(X))
    model = SAILAutoPipeline(random_state=0, search_data_size=5000).train(X[:3000], y[:3000])
    assert not [
        member for member in model.members if member["weight"] and member["name"] in ("Median", "LastValue")
    ]
    assert np.abs(model.predict(X[3000:]) - y[3000:]).mean() < 1.08 * np.abs(truth - y)[3000:].mean()
