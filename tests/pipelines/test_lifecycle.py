"""Validation of a user's pipeline at the first batch, pretrained pipelines, and the size limit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from river import forest, linear_model, naive_bayes, neighbors, preprocessing, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from streams import BUILT_IN, make_linear_stream, make_river_pipeline, make_small_model, run_stream

from sail_strategies import SAILAutoPipeline, prequential
from sail_strategies.models.adapters.growth import SizeLimit
from sail_strategies.models.adapters.pipeline import PipelineLearner
from sail_strategies.strategies import DetectAndBlend

TABLE = pd.DataFrame({"size": np.linspace(-1, 1, 50), "colour": ["red", "blue"] * 25})
LABELS = np.array(["no", "yes"] * 25)


def make_column_pipeline(step, column):
    return make_pipeline(make_column_transformer((step, column)), LogisticRegression())


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(
    ("pipeline", "columns", "message"),
    [
        (LogisticRegression(), ["size", "colour"], "to be encoded or left out: 'colour'"),
        (linear_model.LogisticRegression(), ["size", "colour"], "to be encoded or left out: 'colour'"),
        (LogisticRegression(class_weight="even"), ["size"], "'class_weight' parameter"),
        (MultinomialNB(), ["size"], "Negative values"),
        (make_pipeline(PCA(5), GaussianNB()), ["size"], "n_components=5"),
        (make_column_pipeline(StandardScaler(), ["weight"]), ["size"], "column"),
        (make_pipeline(TfidfVectorizer(), MultinomialNB()), ["size", "colour"], "reads one column of text"),
    ],
)
def test_incompatible_pipeline_raises_at_first_batch(pipeline, columns, message, rows):
    model = SAILAutoPipeline(pipeline)
    with pytest.raises(ValueError, match=message):
        model.train(TABLE[columns][:rows], LABELS[:rows])
    assert not model.is_fitted


@pytest.mark.parametrize(
    ("pipeline", "columns"),
    [
        (KNeighborsClassifier(15), ["size"]),
        (KNeighborsClassifier(1500), ["size"]),
        (CalibratedClassifierCV(GaussianNB()), ["size"]),
        (make_pipeline(VarianceThreshold(), GaussianNB()), ["size"]),
        (LogisticRegression(class_weight={"no": 1, "yes": 3}), ["size"]),
        (GaussianNB(priors=[0.2, 0.3, 0.5]), ["size"]),
        (LinearDiscriminantAnalysis(), ["size"]),
        (make_pipeline(OneHotEncoder(), TruncatedSVD(200), GaussianNB()), ["colour"]),
        (make_pipeline(TfidfVectorizer(min_df=3, max_df=0.5), MultinomialNB()), ["colour"]),
    ],
)
def test_pipeline_that_needs_more_rows_is_accepted(pipeline, columns):
    model = SAILAutoPipeline(pipeline, pipeline_strategy="DetectAndRetrain").train(TABLE[columns][:1], ["no"])
    assert model.predict(TABLE[columns][:1]).tolist() == ["no"]


def test_grid_with_one_working_model_is_accepted():
    X, y = make_linear_stream(200)
    grid = {"multinomialnb": [MultinomialNB(), MultinomialNB(alpha=2), GaussianNB()]}
    model = make_small_model(pipeline=make_pipeline(MultinomialNB()), pipeline_params_grid=grid).train(X, y)
    assert isinstance(model.best_pipeline[-1], GaussianNB)


def test_probability_metric_raises_without_predict_proba():
    with pytest.raises(ValueError, match="probabilities"):
        make_small_model(pipeline=LinearSVC(), scoring="LogLoss").train(*make_linear_stream(1))


@pytest.mark.parametrize(
    ("pipeline", "setting"),
    [
        (MLPClassifier(early_stopping=True), "early_stopping"),
        (SGDClassifier(class_weight="balanced"), "class_weight"),
    ],
)
def test_error_names_setting_that_disables_partial_fit(pipeline, setting):
    with pytest.raises(ValueError, match=setting):
        make_small_model("PrequentialTraining", pipeline=pipeline).train(*make_linear_stream(5))


def test_the_default_refits_a_model_whose_partial_fit_would_fail():
    X, y = make_linear_stream(900, flips=[400])
    model = make_small_model("DetectAndBlend", pipeline=SGDClassifier(early_stopping=True))
    assert (run_stream(model, X, y, size=100)[-200:] == y[-200:]).mean() > 0.85
    assert "fit_failed" not in model.event_counts


def make_wide_stream(rows, flip=np.inf, seed=0):
    """Too many columns to learn well from a few hundred rows."""
    X = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 60))).add_prefix("x")
    return X, np.array(["no", "yes"])[1 * ((X.sum(axis=1) > 0) != (np.arange(rows) >= flip))]


@pytest.fixture(scope="module")
def fitted():
    X, y = make_wide_stream(3000, seed=1)
    bayes = preprocessing.StandardScaler() | naive_bayes.GaussianNB()
    for x, label in zip(X[:2000].to_dict("records"), y.tolist(), strict=False):
        bayes.learn_one(x, label)
    return {
        "scikit-learn": make_pipeline(
            StandardScaler(), SGDClassifier("log_loss", learning_rate="constant", eta0=0.02, random_state=0)
        ).fit(X, y),
        "river": bayes,
    }


def predict_directly(pipeline, X):
    return np.array(
        pipeline.predict(X)
        if hasattr(pipeline, "fit")
        else [*map(pipeline.predict_one, X.to_dict("records"))]
    )


@pytest.mark.parametrize(
    ("library", "strategy"),
    [
        *(("scikit-learn", strategy) for strategy in BUILT_IN),
        ("river", "DetectAndBlend"),
        ("river", "DetectAndRetrain"),
    ],
)
def test_pretrained_pipeline_serves_until_outperformed(fitted, library, strategy):
    pipeline = fitted[library]
    X, y = make_wide_stream(1300 if library == "scikit-learn" else 500, flip=500)
    reference = predict_directly(pipeline, X[:500])
    model = make_small_model(strategy, pipeline=pipeline)
    assert model.predict(X[:100]).tolist() == reference[:100].tolist()
    predicted = np.concatenate(
        [reference[:100], run_stream(model.train(X[:100], y[:100]), X[100:], y[100:], size=100)]
    )
    assert (predicted[:500] == y[:500]).mean() > (reference == y[:500]).mean() - 0.02
    assert model.metrics["Accuracy"] == pytest.approx((predicted == y).mean())
    unlearns_slowly = strategy in ("DetectAndIncrement", "PrequentialTraining")
    accuracy, reference_accuracy = (
        (values[-200:] == y[-200:]).mean() for values in (predicted, predict_directly(pipeline, X[-200:]))
    )
    assert accuracy > (reference_accuracy if unlearns_slowly else 0.6)
    assert predict_directly(pipeline, X[:100]).tolist() == reference[:100].tolist()


def test_pretrained_pipeline_accepts_reordered_columns_and_new_category():
    pipeline = make_column_pipeline(OneHotEncoder(), ["colour"]).fit(TABLE, LABELS)
    X = pd.DataFrame({"colour": ["red", "blue", "pink"], "size": 0.0})
    model = SAILAutoPipeline(pipeline).train(X[:1], ["no"])
    assert model.predict(X)[:2].tolist() == ["no", "yes"]
    assert model.classes_.tolist() == ["no", "yes"]


def test_pretrained_regressor_serves_after_save_and_load(tmp_path):
    X, y = make_linear_stream(100, task="regression")
    ridge = Ridge().fit(X, y)
    SAILAutoPipeline(ridge).train(X[:2], y[:2]).save_model(tmp_path / "model.sail")
    assert SAILAutoPipeline.load_model(tmp_path / "model.sail").predict(X) == pytest.approx(ridge.predict(X))


def test_frozen_model_can_predict_unseen_class():
    frozen = FrozenEstimator(LogisticRegression().fit([[-1], [1]], ["no", "yes"]))
    model = make_small_model(pipeline=make_pipeline(PCA(1), frozen)).train([[-1], [1]], ["no", "no"])
    assert set(model.predict([[-5], [5]])) == {"no", "yes"}


def test_pretrained_fit_on_other_columns_is_discarded_with_warning():
    X, y = make_linear_stream(200)
    with pytest.warns(UserWarning, match="it has 2 columns and X has 3"):
        model = make_small_model(pipeline=LogisticRegression().fit(X[:, :2], y)).train(X, y)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    "pipeline",
    [make_river_pipeline(), forest.ARFClassifier(2), tree.SGTClassifier(), neighbors.KNNClassifier()],
)
def test_unfitted_river_model_is_detected_as_unfitted(pipeline):
    with pytest.raises(ValueError, match="no labelled rows"):
        make_small_model(pipeline=pipeline).predict(make_linear_stream(1)[0])


class ShortWindowBlend(DetectAndBlend):
    def _handle_schema_change(self, schema):
        self.window.set_retention(500, retains_rare_classes=False)


@pytest.mark.parametrize("strategy", [ShortWindowBlend, "PrequentialTraining"])
def test_growing_model_is_refitted_on_window(strategy):
    pipeline = PipelineLearner(forest.AMFClassifier(1), size_limit=SizeLimit(min_bytes=0, max_growth=2))
    X, y = make_linear_stream(8000, noise=1)
    model = make_small_model(strategy, pipeline=pipeline)
    sizes = []
    for start in range(0, 8000, 500):
        model.train(X[start : start + 500], y[start : start + 500])
        sizes.append(len(pickle.dumps(model.best_pipeline)))
    assert min(sizes[9:]) < 0.5 * max(sizes) < 0.75 * max(sizes[:9])
    assert model.progressive_score > 0.75


def test_constant_size_model_is_not_refitted():
    pipeline = PipelineLearner(GaussianNB(), size_limit=SizeLimit(min_bytes=0))
    model = make_small_model("PrequentialTraining", pipeline=pipeline)
    run_stream(model, *make_linear_stream(20_000), size=1000)
    assert model.best_pipeline.class_count_.sum() == 20_000


@pytest.mark.parametrize("strategy", ["DetectAndBlend", "DetectAndRetrain"])
def test_pretrained_regressor_supports_observe_and_intervals_without_labels(strategy, tmp_path):
    X, y = make_linear_stream(100, task="regression")
    ridge = Ridge().fit(X, y)
    model = SAILAutoPipeline(ridge, pipeline_strategy=strategy)
    assert model.is_fitted
    assert model.observe(X[:50], range(50)) == pytest.approx(ridge.predict(X[:50]))
    assert model.predict_interval(X[:2]).shape == (2, 2)
    model.save_model(tmp_path / "model.sail")
    model = SAILAutoPipeline.load_model(tmp_path / "model.sail").label(range(50), y[:50])
    assert model.metrics["MAE"] == pytest.approx(np.abs(ridge.predict(X) - y)[:50].mean())


def test_pretrained_pipeline_is_scored_on_first_batch():
    X, y = make_linear_stream(300)
    reference = LogisticRegression().fit(X[:200], y[:200])
    assert SAILAutoPipeline(reference).train(X[200:], y[200:]).progressive_score == reference.score(
        X[200:], y[200:]
    )
    assert prequential(SAILAutoPipeline(reference), (X[200:], y[200:])).score == reference.score(
        X[200:], y[200:]
    )
