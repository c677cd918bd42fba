import pickle

import numpy as np
import pytest
from river import metrics, utils
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression, Ridge
from streams import make_linear_stream, make_small_model, run_stream

from sail_strategies import AveragePrecision, Pinball, SAILAutoPipeline
from sail_strategies.metrics.batch_metric import METRICS
from sail_strategies.metrics.unsupervised import UNSUPERVISED_METRICS

SUPERVISED_NAMES = METRICS.keys() - {metric.__name__ for metric in UNSUPERVISED_METRICS}


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("down", "up"), (1, 2), (-1, 1)])
def test_classification_metrics_match_scikit_learns(labels):
    X, codes = make_linear_stream(2600, noise=2)
    y = np.array(labels)[codes]
    probabilities = []
    predicted = []
    names = ["Accuracy", "F1", "MacroF1", "CohenKappa", "LogLoss", "CrossEntropy", "ROCAUC"]
    model = make_small_model(pipeline=LogisticRegression(), scoring=names).train(X[:100], y[:100])
    for rows in np.split(np.arange(100, 2600), 10):
        probabilities += model.predict_proba(X[rows]).tolist()
        predicted += model.predict(X[rows]).tolist()
        model.train(X[rows], y[rows])
    y = y[100:]
    probabilities = np.array(probabilities)
    assert model.metrics == pytest.approx(
        {
            "Accuracy": reference.accuracy_score(y, predicted),
            "F1": reference.f1_score(y, predicted, pos_label=1 if 1 in labels else "up"),
            "MacroF1": reference.f1_score(y, predicted, average="macro"),
            "CohenKappa": reference.cohen_kappa_score(y, predicted),
            "LogLoss": reference.log_loss(y, probabilities),
            "CrossEntropy": reference.log_loss(y, probabilities),
            "ROCAUC": reference.roc_auc_score(codes[100:], probabilities[:, 1]),
        },
        abs=1e-5,
    )
    assert model.recent_metrics["Accuracy"] == pytest.approx((y == predicted)[-1000:].mean())


def test_regression_metrics_match_scikit_learns():
    X, y = make_linear_stream(900, task="regression")
    scoring = [metrics.RMSE() + metrics.R2(), utils.Rolling(metrics.MAE, window_size=70)]
    model = SAILAutoPipeline(Ridge(), pipeline_strategy="DetectAndRetrain", scoring=scoring)
    predicted = run_stream(model, X, y)
    y = y[50:]
    assert model.metrics == pytest.approx(
        {
            "RMSE": reference.root_mean_squared_error(y, predicted),
            "R2": reference.r2_score(y, predicted),
            "RollingMAE": np.abs(y - predicted)[-70:].mean(),
        }
    )
    assert model.progressive_score == model.metrics["RMSE"]


@pytest.mark.parametrize("name", sorted(SUPERVISED_NAMES - {"MASE"}))  # MASE also needs each row's scale.
def test_named_metric_equals_row_by_row_updates(name):
    metric = METRICS[name]()
    task = "regression" if isinstance(metric, metrics.base.RegressionMetric) else "classification"
    X, y = make_linear_stream(120, task=task, noise=1)
    y = y + 50 if task == "regression" else y
    model = make_small_model(
        task=task, scoring=name, pipeline=Ridge() if y.dtype == float else LogisticRegression()
    )
    model.train(X[:60], y[:60])
    if getattr(metric, "requires_labels", True):
        predictions = model.predict(X[60:]).tolist()
    else:
        predictions = [dict(enumerate(row)) for row in model.predict_proba(X[60:]).tolist()]
    for label, prediction in zip(y[60:].tolist(), predictions, strict=True):
        metric.update(label, prediction)
    assert model.train(X[60:], y[60:]).progressive_score == pytest.approx(metric.get(), abs=1e-4)


def test_positive_class_can_be_named_and_used_metric_is_reset():
    X, codes = make_linear_stream(300, noise=2)
    y = np.array(["fraud", "ok"])[codes]
    used = metrics.Recall(pos_val="fraud")
    used.update("fraud", "ok", w=1000)
    model = make_small_model(scoring=used)
    predicted = run_stream(model, X, y)
    assert model.progressive_score == pytest.approx(
        reference.recall_score(y[50:], predicted, pos_label="fraud")
    )


@pytest.mark.parametrize("first", ["no", "yes"])
def test_single_class_leaves_metrics_undefined_without_error(first):
    X, codes = make_linear_stream(1200)
    y = np.where(np.arange(1200) < 400, first, np.array(["no", "yes"])[codes])
    model = make_small_model(pipeline=LogisticRegression(), scoring=["ROCAUC", "Accuracy", "Precision"])
    early = run_stream(model, X[:400], y[:400])
    assert np.isnan(model.metrics["ROCAUC"])
    assert model.metrics["Accuracy"] == 1
    predicted = np.concatenate([early, run_stream(model, X[400:], y[400:])])
    assert model.metrics["Precision"] == pytest.approx(
        reference.precision_score(y[50:], predicted, pos_label="yes")
    )
    assert (predicted[-200:] == y[-200:]).mean() > 0.9


@pytest.mark.parametrize("scoring", ["MAE", "R2"])
def test_the_search_follows_the_metrics_direction(scoring):
    model = make_small_model(
        task="regression", pipeline=Ridge(), pipeline_params_grid={"alpha": [1e6, 1.0, 1e4]}, scoring=scoring
    )
    model.train(*make_linear_stream(200, task="regression"))
    assert model.best_params == {"alpha": 1.0}
    assert model.events[0].details["best_score"] > 0


def test_search_optimizes_the_first_metric():
    X, _ = make_linear_stream(1000)
    y = (X[:, 0] + np.random.default_rng(1).normal(size=1000) > 2).astype(int)
    grid = {"class_weight": [None, "balanced"]}
    for scoring, expected_weight in (["Accuracy", "Recall"], None), (["Recall", "Accuracy"], "balanced"):
        model = SAILAutoPipeline(LogisticRegression(), grid, "DetectAndRetrain", scoring=scoring)
        assert model.train(X, y).best_params == {"class_weight": expected_weight}


@pytest.mark.parametrize(
    ("scoring", "message"),
    [("MAE", "MAE is for regression"), ("Acuracy", "Did you mean 'Accuracy'"), (len, "must be a river")],
)
def test_invalid_metric_is_rejected(scoring, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_small_model(scoring=scoring).train(*make_linear_stream(10))


@pytest.mark.parametrize("scoring", [Pinball(0.9), "Pinball(0.9)", "pinball(quantile=.9)"])
def test_the_pinball_loss_matches_scikit_learns(scoring):
    X, y = make_linear_stream(400, task="regression")
    model = make_small_model(task="regression", pipeline=Ridge(), scoring=[scoring, "R2"])
    predicted = run_stream(model, X, y)
    expected = reference.mean_pinball_loss(y[50:], predicted, alpha=0.9)
    assert model.metrics["Pinball(0.9)"] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["Pinball(90)", "MAE(2)", "Pinball(alpha=0.9)"])
def test_invalid_argument_in_metric_name_is_rejected(name):
    with pytest.raises(ValueError, match="quantile"):
        make_small_model(task="regression", scoring=name).train(*make_linear_stream(10, task="regression"))


def test_average_precision_follows_the_named_class():
    X, codes = make_linear_stream(900, noise=2)
    y = np.array(["fraud", "ok"])[codes]
    model = make_small_model(pipeline=LogisticRegression(), scoring=AveragePrecision("fraud")).train(
        X[:99], y[:99]
    )
    expected = reference.average_precision_score(y[99:] == "fraud", model.predict_proba(X[99:])[:, 0])
    assert model.train(X[99:], y[99:]).progressive_score == pytest.approx(expected, abs=1e-3)


def test_average_precision_ranks_tiny_probabilities_in_bounded_memory():
    rng = np.random.default_rng(0)
    metric = AveragePrecision()
    y = rng.random(400_000) < 0.005
    probabilities = np.exp(rng.normal(-16 + 3 * y))
    metric.update(y, probabilities)
    assert metric.get() == pytest.approx(reference.average_precision_score(y, probabilities), abs=1e-3)
    assert len(pickle.dumps(metric)) < 100_000


def test_metric_outside_its_domain_is_nan_without_error():
    X, y = make_linear_stream(3500, task="regression")
    y[500:] += 50
    model = make_small_model(task="regression", pipeline=Ridge(), scoring=["MAE", "RMSLE"])
    predicted = run_stream(model, X, y, size=100)
    assert np.isnan(model.metrics["RMSLE"])
    assert model.metrics["MAE"] == pytest.approx(np.abs(y[100:] - predicted).mean())
    assert model.recent_metrics["RMSLE"] == pytest.approx(
        reference.root_mean_squared_log_error(y[-1000:], predicted[-1000:])
    )
