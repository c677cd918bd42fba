"""How a booster sizes its trees, samples its rows and transforms its target."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tables import create_feature_pipeline, make_labelled_rows

from sail_strategies import threads
from sail_strategies.models.portfolio.booster import Booster, BoosterConfig
from sail_strategies.models.portfolio.lightgbm_trainer import LightGBMTrainer, TrainingSet, TreeSettings
from sail_strategies.models.portfolio.linear import Linear


def replay_features(X, y, entities):
    pipeline, rows = create_feature_pipeline(make_labelled_rows(X, y), entities)
    return pipeline.replay(rows)


def fit_transform_name(model, rows):
    model.fit(rows)
    return model.target_encoder.transform


def count_classifier_splits(signal_strength):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 5)).astype(np.float32)
    y = signal_strength * np.sin(3 * X).sum(axis=1) > rng.logistic(size=len(X))
    trainer = LightGBMTrainer(TrainingSet(X, y.astype(int), np.ones(len(y))), 2, "log", TreeSettings(), 0)
    trainer.train_rounds(0.5)
    return trainer.models[0].feature_importance().sum()


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_long_fit_is_the_mean_of_two_models_on_any_number_of_cores(class_count, monkeypatch, capfd):
    monkeypatch.setattr(LightGBMTrainer, "config", replace(LightGBMTrainer.config, min_averaged_rows=500))
    X = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
    y = np.digitize(X[:, 0] * X[:, 1], [-0.2, 0.2][: class_count - 1]) if class_count else X[:, 0] * X[:, 1]

    def compute_scores(core_count):
        monkeypatch.setattr(threads, "cpu_count", lambda: core_count)
        settings = TreeSettings(trees=1.5, column_share=0.5)
        trainer = LightGBMTrainer(TrainingSet(X, y, np.ones(500)), class_count, "absolute", settings, 0)
        with threads.allow_all_cores():
            trainer.train_rounds(1)
        table = trainer.export_trees(np.arange(4))
        scores = table.sum_leaves(table.find_leaves(X), trainer.score_count)[:, :, 0]
        return scores, [model.predict(X, raw_score=True).reshape(500, -1) for model in trainer.models]

    scores, (first_scores, second_scores) = compute_scores(core_count=2)
    assert not np.allclose(first_scores, second_scores)
    np.testing.assert_allclose(scores, (first_scores + second_scores) / 2, atol=1e-5)
    np.testing.assert_array_equal(scores, compute_scores(core_count=1)[0])
    assert capfd.readouterr() == ("", "")


def test_long_fit_on_many_classes_keeps_its_rounds(monkeypatch):
    X = np.random.default_rng(0).random((2000, 2)).astype(np.float32)
    y = (20 * X[:, 0]).astype(int)

    def compute_true_class_probability(min_averaged_rows):
        config = replace(LightGBMTrainer.config, min_averaged_rows=min_averaged_rows)
        monkeypatch.setattr(LightGBMTrainer, "config", config)
        trainer = LightGBMTrainer(TrainingSet(X, y, np.ones(2000)), 20, "log", TreeSettings(), 0)
        trainer.train_rounds(1)
        return np.mean([model.predict(X)[np.arange(2000), y] for model in trainer.models])

    assert compute_true_class_probability(2000) >= compute_true_class_probability(2001)


def test_classifier_grows_fewer_splits_on_noise_than_on_a_signal():
    assert count_classifier_splits(signal_strength=0) < 0.6 * count_classifier_splits(signal_strength=2)


@pytest.mark.parametrize(
    ("model_class", "loss", "log_spread", "expected"),
    [
        (Booster, "absolute", 1.0, "log"),
        (Booster, 0.9, 1.0, "log"),
        (Booster, "squared", 1.0, "raw"),
        (Booster, "absolute", 0.01, "raw"),
        (Linear, "absolute", 1.0, "raw"),
    ],
)
def test_log_transform_needs_skewed_labels_a_quantile_loss_and_bounded_outputs(
    model_class, loss, log_spread, expected
):
    rng = np.random.default_rng(0)
    rows = make_labelled_rows(rng.normal(size=(400, 2)), rng.lognormal(3, log_spread, 400))
    assert fit_transform_name(model_class(0, loss, 1.0), rows) == expected


@pytest.mark.parametrize(
    ("age_effect", "level_step", "expected"), [(1.0, 0.0, "raw"), (0.0, 1.0, "relative")]
)
def test_events_are_learned_relative_to_their_entity_only_if_its_level_explains_most(
    age_effect, level_step, expected
):
    rng = np.random.default_rng(0)
    models = rng.integers(0, 30, 3000)
    ages = rng.normal(size=3000)
    random_walks = pd.Series(rng.normal(0, level_step, 3000)).groupby(models).cumsum()
    y = rng.normal(0, 2, 30)[models] + random_walks + age_effect * ages + rng.normal(0, 0.1, 3000)
    times = pd.to_datetime(rng.exponential(60, 3000).cumsum(), unit="s")
    rows = replay_features(
        pd.DataFrame({"time": times, "model": models.astype(str), "age": ages}), y, ["model"]
    )
    assert fit_transform_name(Booster(0, "absolute", 1.0), rows) == expected


def test_sample_favours_large_series_and_keeps_their_share_of_the_weight():
    class RecordingBooster(Booster):
        config = BoosterConfig(max_sample_rows=1000)

        def _fit_matrix(self, X, y, weights):
            self.weights = weights

    rng = np.random.default_rng(0)
    days, shops = np.divmod(np.arange(8000), 100)
    sizes = np.where(shops < 10, 1000.0, 10.0)
    X = pd.DataFrame({"day": pd.to_datetime(days, unit="D"), "shop": shops.astype(str)})
    rows = replay_features(X, sizes * rng.normal(1, 0.1, len(X)), ["shop"])
    booster = RecordingBooster(0, "absolute", 1.0)
    booster.fit(rows)
    is_large = booster.weights > booster.weights.mean()
    assert is_large.mean() > 0.3
    assert booster.weights[is_large].sum() / booster.weights.sum() == pytest.approx(10_000 / 10_900, abs=0.04)
