"""Pipelines of other libraries, and the less usual ones of scikit-learn and river."""

import re
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline as SamplingPipeline
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from river import feature_extraction, imblearn, linear_model, naive_bayes, optim, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from streams import make_linear_stream, make_small_model, run_stream
from xgboost import XGBClassifier

from sail_strategies import SAILAutoPipeline

LABELS = np.array(["no", "yes"])


def make_numeric_stream(rows, flips=()):
    X, codes = make_linear_stream(rows, flips, noise=0.1)
    return pd.DataFrame(X, columns=list("abc")), LABELS[codes]


def make_mixed_stream(rows, flips=()):
    X, y = make_numeric_stream(rows, flips)
    return X.assign(shop=np.random.default_rng(0).choice(["north", "south"], rows)), y


def make_text_stream(rows, flips=()):
    generator = np.random.default_rng(0)
    is_positive = generator.integers(2, size=rows)
    words = np.array([["dull", "awful", "slow"], ["great", "fine", "lovely"]])[
        is_positive, generator.integers(3, size=rows)
    ]
    texts = [
        f"the {subject} was {word}"
        for subject, word in zip(generator.choice(["film", "book"], rows), words, strict=True)
    ]
    return pd.DataFrame({"text": texts}), LABELS[
        (is_positive + np.searchsorted(flips, np.arange(rows), "right")) % 2
    ]


def make_xgboost():
    return XGBClassifier(n_estimators=10, max_depth=3, learning_rate=0.8, max_bin=16)


def make_network(outputs=2, **settings):
    skorch = pytest.importorskip("skorch")
    nn = pytest.importorskip("torch").nn
    settings |= {"lr": 0.3, "max_epochs": 5, "batch_size": 32, "verbose": 0}
    if outputs == 1:
        return skorch.NeuralNetRegressor(nn.Linear, module__in_features=3, module__out_features=1, **settings)
    return skorch.NeuralNetClassifier(
        nn.Linear,
        module__in_features=3,
        module__out_features=outputs,
        criterion=nn.CrossEntropyLoss,
        **settings,
    )


def make_skrub_pipeline():
    from skrub import TableVectorizer  # It takes seconds to import.

    return make_pipeline(TableVectorizer(), LogisticRegression())


def make_river_sampler():
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(0.1))
    return imblearn.RandomUnderSampler(model, {"no": 0.5, "yes": 0.5})


LIBRARIES = {
    "XGBoost": (make_xgboost, make_numeric_stream),
    "LightGBM": (
        lambda: LGBMClassifier(n_estimators=15, learning_rate=0.5, min_child_samples=5, verbose=-1),
        make_numeric_stream,
    ),
    "imbalanced-learn": (
        lambda: make_sampling_pipeline(StandardScaler(), SMOTE(), LogisticRegression()),
        make_numeric_stream,
    ),
    "river's sampler": (make_river_sampler, make_numeric_stream),
    "skrub": (make_skrub_pipeline, make_mixed_stream),
    "scikit-learn's text": (lambda: make_pipeline(TfidfVectorizer(), MultinomialNB()), make_text_stream),
    "river's text": (lambda: feature_extraction.TFIDF() | naive_bayes.MultinomialNB(), make_text_stream),
    "skorch": (lambda: make_pipeline(StandardScaler(), make_network()), make_numeric_stream),
}


def assert_no_failures(model):
    assert not [event for event in model.events if event.kind.endswith("failed")]


@pytest.mark.parametrize(
    ("library", "strategy"),
    [
        *((library, "DetectAndBlend") for library in LIBRARIES if library != "skrub"),  # Its fits are slow.
        *((library, "DetectAndRetrain") for library in LIBRARIES),
        *((library, "DetectAndRestart") for library in ("XGBoost", "imbalanced-learn", "river's text")),
    ],
)
def test_library_pipeline_handles_drift_save_and_load(library, strategy, tmp_path):
    pipeline, make_stream = LIBRARIES[library]
    X, y = make_stream(1100, flips=[400])
    model = make_small_model(strategy, pipeline=pipeline(), scoring=["Accuracy", "LogLoss"])
    run_stream(model, X[:600], y[:600], size=100)
    model.save_model(tmp_path / "model.sail")
    loaded = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    assert np.array_equal(loaded.predict_proba(X[600:700]), model.predict_proba(X[600:700]))

    predicted = run_stream(loaded, X[600:], y[600:], size=100)
    assert loaded.event_counts["drift"] >= 1
    assert (predicted[-200:] == y[-200:]).mean() > 0.82
    assert_no_failures(loaded)
    best = loaded.best_pipeline
    X = X["text"] if make_stream is make_text_stream else X
    if library.startswith("river"):
        rows = X[-200:].tolist() if make_stream is make_text_stream else X[-200:].to_dict("records")
        assert set(map(best.predict_one, rows)) == {"no", "yes"}
    else:
        assert set(best.predict(X[-200:])) == {"no", "yes"}


@pytest.mark.parametrize("nested", [False, True])
def test_frozen_step_is_applied_and_never_changed(nested):
    X, y = make_linear_stream(700, flips=[300])
    scaler = StandardScaler().fit(X[:20])
    pca = PCA(2).fit(X[:20] @ np.ones((3, 3)) + 0.1 * X[:20])
    frozen = make_union(FrozenEstimator(pca)) if nested else FrozenEstimator(pca)
    before = scaler.mean_.copy(), pca.components_.copy()
    pipeline = make_pipeline(FrozenEstimator(scaler), frozen, SGDClassifier())
    model = make_small_model("PrequentialTraining", pipeline=pipeline)
    run_stream(model, X, y)
    assert model.best_pipeline[-1].n_features_in_ == 2
    assert model.best_pipeline[:-1].transform(X) == pytest.approx(pca.transform(scaler.transform(X)))
    assert np.array_equal(scaler.mean_, before[0])
    assert np.array_equal(pca.components_, before[1])


def test_frozen_encoder_keeps_its_parameters():
    X, y = make_mixed_stream(300)
    encoder = OneHotEncoder().fit(X[["shop"]])
    columns = make_column_transformer((FrozenEstimator(encoder), ["shop"]), remainder="passthrough")
    assert (
        make_small_model(pipeline=make_pipeline(columns, LogisticRegression())).train(X, y).score(X, y) > 0.9
    )
    assert encoder.handle_unknown == "error"


@pytest.mark.parametrize("labels", [(0, 1, 2), (1, 2, 3), ("a", "b", "c")])
def test_xgboost_accepts_any_labels_and_disappearing_class(labels):
    X, _ = make_linear_stream(900)
    codes = np.where(np.arange(900) < 400, np.digitize(X[:, 0], [-0.5, 0.5]), 2 * (X[:, 0] < 0))
    y = np.array(labels)[codes]
    model = make_small_model(pipeline=make_xgboost(), scoring="LogLoss")
    assert (run_stream(model, X, y, size=100)[-200:] == y[-200:]).mean() > 0.9
    assert model.predict_proba(X[:5])[:, 1].tolist() == [0] * 5
    assert model.best_pipeline.predict(X).tolist() == model.predict(X).tolist()
    assert model.best_pipeline.feature_importances_.argmax() == 0
    assert_no_failures(model)


def test_xgboost_takes_any_labels_inside_a_transformer():
    X, y = make_numeric_stream(200)
    pipeline = make_pipeline(SelectFromModel(make_xgboost(), threshold=0), LogisticRegression())
    assert make_small_model(pipeline=pipeline).train(X, y).score(X, y) > 0.9


def test_class_weight_uses_original_labels():
    X, y = make_numeric_stream(200)
    model = make_small_model(pipeline=LogisticRegression(class_weight={"no": 1, "yes": 1000})).train(X, y)
    assert isinstance(model.best_pipeline, LogisticRegression)
    assert (model.predict(X) == "yes").mean() > 0.65


def test_string_as_pipeline_step_raises():
    pipeline = make_pipeline(PCA(), LogisticRegression())
    grid = {"pca": ["StandardScaler"]}
    with pytest.raises(ValueError, match="'pca' is the string 'StandardScaler'"):
        make_small_model(pipeline=pipeline, pipeline_params_grid=grid).train(*make_numeric_stream(5))


def test_ids_and_numbers_with_a_unit_in_a_frame_are_categories():
    X, y = make_numeric_stream(60)
    X = X.assign(key=[UUID(int=row % 3) for row in range(60)], age=[f"{row} years" for row in range(60)])
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["key", "age"])), LogisticRegression())
    assert make_small_model(pipeline=pipeline).train(X, y).best_pipeline[-1].n_features_in_ == 63


@pytest.mark.parametrize(("given", "used"), [(None, 0), (1, 1)])
def test_lightgbm_uses_openmp_thread_limit_unless_n_jobs_is_set(given, used):
    pipeline = make_pipeline(LGBMClassifier(n_estimators=2, n_jobs=given, verbose=-1))
    model = make_small_model(pipeline=pipeline).train(*make_numeric_stream(50))
    assert (model.best_pipeline[-1].booster_.params["num_threads"], pipeline[-1].n_jobs) == (used, given)


def test_grid_accepts_unlisted_keyword():
    pipeline = LGBMClassifier(n_estimators=2, verbose=-1)
    model = make_small_model(pipeline=pipeline, pipeline_params_grid={"extra_trees": [True]}).train(
        *make_numeric_stream(200)
    )
    assert model.best_pipeline.get_params()["extra_trees"] is True
    with pytest.raises(ValueError, match="Did you mean 'n_estimators'"):
        make_small_model(pipeline=pipeline, pipeline_params_grid={"n_estimator": [3]}).train(
            *make_numeric_stream(5)
        )


@pytest.mark.parametrize("strategy", ["DetectAndRetrain", "PrequentialTraining"])
@pytest.mark.parametrize("sampler", [SMOTE(), RandomUnderSampler()])
def test_sampler_applies_to_training_but_not_prediction(sampler, strategy):
    X, _ = make_linear_stream(1200)
    y = LABELS[(X[:, 0] + np.random.default_rng(1).normal(size=1200) > 2) * 1]
    model = make_small_model(strategy, pipeline=make_sampling_pipeline(sampler, GaussianNB()))
    assert len(run_stream(model, X, y, size=100)) == 1100
    assert isinstance(model.best_pipeline, SamplingPipeline)
    assert model.best_pipeline[-1].class_prior_[1] > 0.25 > 2 * (y == "yes").mean()
    assert_no_failures(model)


class Clipped(Pipeline):
    def predict(self, X):
        return super().predict(X).clip(0)


def test_pipeline_subclass_keeps_its_own_methods():
    X, y = make_linear_stream(200, task="regression")
    pipeline = Clipped([("scale", StandardScaler()), ("model", Ridge())])
    model = make_small_model(
        task="regression", pipeline=pipeline, pipeline_params_grid={"model__alpha": [2.0]}
    )
    expected = clone(pipeline).set_params(model__alpha=2.0).fit(X, y).predict(X)
    assert model.train(X, y).predict(X) == pytest.approx(expected)


TEXT_PIPELINES = {
    "a union": make_pipeline(
        make_union(CountVectorizer(), TfidfVectorizer(analyzer="char")), MultinomialNB()
    ),
    "a function of strings": make_pipeline(
        FunctionTransformer(lambda texts: [text.upper() for text in texts]),
        CountVectorizer(),
        MultinomialNB(),
    ),
    "a function of a frame": make_pipeline(
        FunctionTransformer(lambda frame: frame["text"].fillna("")), CountVectorizer(), MultinomialNB()
    ),
    "a meta-estimator": CalibratedClassifierCV(make_pipeline(CountVectorizer(), MultinomialNB()), cv=2),
    "both libraries": make_pipeline(
        HashingVectorizer(n_features=4096), linear_model.LogisticRegression(optim.SGD(1))
    ),
    "river's union": (feature_extraction.TFIDF() + feature_extraction.BagOfWords())
    | naive_bayes.MultinomialNB(),
    "river's column": feature_extraction.TFIDF(on="text") | naive_bayes.MultinomialNB(),
    "river's function": (lambda text: text.upper())
    | feature_extraction.TFIDF()
    | naive_bayes.MultinomialNB(),
    "dicts": make_pipeline(DictVectorizer(), MultinomialNB()),
}


@pytest.mark.parametrize("name", TEXT_PIPELINES)
def test_text_is_converted_to_expected_input_type(name):
    X, y = make_text_stream(300)
    X.loc[[3, 250], "text"] = None
    model = make_small_model(pipeline=TEXT_PIPELINES[name]).train(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.95


@pytest.mark.parametrize("form", [list, pd.Series, np.array])
@pytest.mark.parametrize("library", ["scikit-learn's text", "river's text"])
def test_text_is_accepted_as_list_series_or_array(library, form):
    X, y = make_text_stream(300)
    texts = form(X["text"].tolist())
    model = make_small_model("PrequentialTraining", pipeline=LIBRARIES[library][0]())
    assert (run_stream(model, texts, y)[-100:] == y[-100:]).all()


def test_refit_learns_new_words():
    X, y = make_text_stream(1000)
    X.loc[400:, "text"] = X.loc[400:, "text"].str[::-1] + [f" no{row}" for row in range(600)]
    model = make_small_model(pipeline=make_pipeline(TfidfVectorizer(), MultinomialNB()))
    assert (run_stream(model, X, y, size=100)[-200:] == y[-200:]).all()


@pytest.mark.parametrize(
    "pipeline",
    [
        VotingRegressor([("a", Ridge()), ("b", Ridge(2))]),
        StackingRegressor([("a", Ridge())], cv=2),
        TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
        TransformedTargetRegressor(),
    ],
)
def test_meta_estimator_takes_weights_as_in_scikit_learn(pipeline):
    X, y = make_linear_stream(200, task="regression")
    weights = np.random.default_rng(0).exponential(size=200)
    model = make_small_model(task="regression", pipeline=pipeline).train(X, y, sample_weight=weights)
    assert model.predict(X) == pytest.approx(clone(pipeline).fit(X, y, sample_weight=weights).predict(X))


@pytest.mark.parametrize(
    ("pipeline", "task"),
    [
        (VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]), "regression"),
        (OneVsRestClassifier(LogisticRegression()), "classification"),
        (make_sampling_pipeline(SMOTE(), LogisticRegression()), "classification"),
    ],
)
def test_sample_weight_raises_if_it_cannot_be_forwarded(pipeline, task):
    with pytest.raises(ValueError, match="cannot use weights"):
        make_small_model(task=task, pipeline=pipeline).train(
            *make_linear_stream(50, task=task), sample_weight=2.0
        )


@pytest.mark.parametrize(
    ("dtype", "final", "strategy"),
    [
        (np.uint8, DecisionTreeClassifier(), "DetectAndRetrain"),
        (float, CategoricalNB(), "DetectAndRetrain"),
        (float, CategoricalNB(), "PrequentialTraining"),
        (np.uint8, CategoricalNB(), "PrequentialTraining"),
    ],
)
def test_ordinal_encoder_tolerates_new_category_until_refit(dtype, final, strategy):
    generator = np.random.default_rng(0)
    colours = np.concatenate(
        [generator.choice(["red", "blue"], 400), generator.choice(["red", "blue", "pink"], 600)]
    )
    X = pd.DataFrame({"colour": colours})
    y = colours != "blue"
    model = make_small_model(strategy, pipeline=make_pipeline(OrdinalEncoder(dtype=dtype), final))
    correct = run_stream(model, X, y) == y[50:]
    assert correct[colours[50:] != "pink"].all()
    assert correct[-200:].all()
    assert_no_failures(model)


def test_network_with_unused_output_learns_single_rows_reproducibly():
    X, y = make_numeric_stream(260)
    models = [make_small_model("PrequentialTraining", pipeline=make_network(outputs=3)) for _ in range(2)]
    for model in models:
        run_stream(model.train(X[:200], y[:200]), X[200:], y[200:], size=1)
    assert models[0].score(X, y) > 0.85
    assert np.array_equal(models[0].predict_proba(X), models[1].predict_proba(X))
    assert len(models[0].best_pipeline.history) == 5


def test_network_regressor_supports_module_parameters_in_grid():
    X, y = make_linear_stream(200, task="regression")
    grid = {"module__bias": [True, False], "optimizer__momentum": [0.1]}
    model = make_small_model(task="regression", pipeline=make_network(outputs=1), pipeline_params_grid=grid)
    assert model.train(X, y).score(X, y) > 0.9


def test_network_example_in_manual_learns():
    pytest.importorskip("skorch")
    page = (Path(__file__).parents[2] / "docs/from-ibm-sail.md").read_text("utf-8")
    code = re.search(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1]
    namespace = {}
    exec(code, namespace)
    assert namespace["model"].progressive_score > 0.8
