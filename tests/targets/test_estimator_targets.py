import io
import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import linear_model
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor

from sail_strategies import SAILAutoPipeline
from sail_strategies.errors import AmbiguousTaskError, InvalidIdError, InvalidLabelError
from sail_strategies.strategies import PrequentialTraining

LINEAR_TARGETS = {"amount": {"pipeline": Ridge()}, "late": {"pipeline": LogisticRegression()}}


def run_stream(model, X, y, start=0, stop=600):
    predictions = []
    for first in range(start, stop, 100):
        rows = X[first : first + 100]
        if model.is_fitted:
            predictions.append(model.predict(rows))
        model.train(rows, y[first : first + 100])
    return np.concatenate(predictions)


@pytest.fixture(scope="module")
def trained(stream):
    X, Y = stream
    model = SAILAutoPipeline(random_state=0, search_data_size=200)
    run_stream(model, X, Y, stop=400)
    return model


@pytest.fixture
def linear(stream):
    X, Y = stream
    X = X[["x", "z"]]
    return SAILAutoPipeline(targets=LINEAR_TARGETS, random_state=0).train(X[:100], Y[:100]), X, Y


def test_each_target_equals_its_own_model_despite_missing_labels_and_a_new_column(stream):
    X, Y = stream
    Y = Y.assign(late=Y["late"].mask(Y.index % 7 == 0))
    Y.loc[200:299, "amount"] = np.nan

    def run(model, y):
        return np.concatenate([run_stream(model, X, y, stop=200), run_stream(model, X.assign(w=1.5), y, 200)])

    model = SAILAutoPipeline(random_state=0, search_data_size=200)
    predicted = run(model, Y)
    assert predicted.shape == (500, 2)
    for index, name in enumerate(Y):
        own_model = SAILAutoPipeline(random_state=0, search_data_size=200)
        assert predicted[:, index].tolist() == run(own_model, Y[name]).tolist()
        assert model.target_models[name].metrics == own_model.metrics
    assert model.missing_labels == Y.isna().sum().sum()


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame.to_numpy, pl.from_pandas, lambda Y: Y.to_dict("records"), lambda Y: Y.to_dict("list")],
)
def test_forms_of_y_give_the_same_model(stream, convert):
    X = stream[0][["x", "z"]]
    Y = pd.DataFrame({"a": X["x"] + 1, "b": X["z"] * 10})
    model = SAILAutoPipeline(Ridge(alpha=1e-9)).fit(X, convert(Y))
    assert model.predict(X).dtype == float
    np.testing.assert_allclose(model.predict(X), Y, atol=1e-6)
    assert model.score(X, convert(Y)) == pytest.approx(1)


def test_one_column_is_a_single_target(stream):
    X, Y = stream
    model = SAILAutoPipeline(Ridge()).train(X[["x"]], Y[["amount"]])
    assert model.predict(X[["x"]]).shape == (600,)
    assert not model.target_models


def test_metrics_are_given_overall_and_for_each_target(stream):
    X = stream[0][["x", "z"]]
    model = SAILAutoPipeline(Ridge())
    run_stream(model, X, pd.DataFrame({"a": X["x"] ** 2, "b": 5 * X["z"] ** 2}))
    metrics = model.metrics
    assert list(metrics) == ["MAE", "a/MAE", "b/MAE"]
    assert metrics["b/MAE"] > 3 * metrics["a/MAE"]
    assert model.progressive_score == pytest.approx((metrics["a/MAE"] + metrics["b/MAE"]) / 2)


def test_outputs_cover_the_targets_that_support_them(trained, stream):
    rows = stream[0][400:401]
    assert {name: table.shape for name, table in trained.predict_proba(rows).items()} == {"late": (1, 2)}
    assert trained.classes_["late"].tolist() == ["no", "yes"]
    [[low, high]] = trained.predict_interval(rows)["amount"]
    assert low < trained.predict(rows)[0, 0] < high
    reasons = trained.explain_predictions(rows, top_k=1)
    assert reasons[["target", "feature"]].to_numpy().tolist() == [["amount", "x"], ["late", "z"]]
    assert next(iter(trained.feature_importances(100)["late"])) == "z"
    assert {event.details["target"] for event in trained.events} == {"amount", "late"}
    assert "late/Accuracy" in trained._repr_html_()


def test_saved_and_pickled_models_continue_exactly(trained, stream):
    file = io.BytesIO()
    trained.save_model(file, {"note": 1})
    loaded = SAILAutoPipeline.load_model(file)
    unpickled = pickle.loads(pickle.dumps(trained))
    assert loaded.extras == {"note": 1}
    assert loaded.predict(stream[0][400:405]).tolist() == trained.predict(stream[0][400:405]).tolist()
    assert run_stream(loaded, *stream, 400).tolist() == run_stream(unpickled, *stream, 400).tolist()
    assert not clone(trained).target_models


def test_forecast_has_rows_for_each_target():
    X = pd.DataFrame({"day": pd.date_range("2025-01-06", periods=28)})
    sales = np.array([10, 12, 11, 13, 18, 25, 20] * 4, float)
    forecast = SAILAutoPipeline(horizon=2).train(X, {"sales": sales, "visits": 3 * sales}).forecast()
    assert forecast["target"].tolist() == ["sales", "sales", "visits", "visits"]
    np.testing.assert_allclose(forecast["prediction"], [10, 12, 30, 36], rtol=0.02)


@pytest.mark.parametrize("with_gaps", [False, True])
def test_one_label_can_arrive_later_than_another(linear, with_gaps):
    model, X, Y = linear
    ids = list(range(100, 110))
    predicted = model.observe(X[100:110], ids)
    labels = Y[100:110]
    model.label(ids, labels.assign(late=None) if with_gaps else labels[["amount"]])
    assert list(model.pending_ids) == ids
    assert model.metrics["amount/MAE"] == pytest.approx(np.abs(predicted[:, 0] - labels["amount"]).mean())
    model.label(ids, labels.assign(amount=None) if with_gaps else labels[["late"]])
    assert not model.pending_ids
    assert model.metrics["late/Accuracy"] == np.mean(predicted[:, 1] == labels["late"])
    assert model.missing_labels == 0


def test_label_each_gives_one_outcome_for_each_id(linear):
    model, X, _ = linear
    model.observe(X[100:102], ["a", "b"])
    assert model.label_each(["a", "b", "c"], [{"amount": 1.5}, {}, {"late": "no"}]) == [
        *("accepted", "pending", "unknown")
    ]
    assert model.label_each(["a"], [{"amount": 1.5}]) == ["repeated"]
    assert model.label_each(["a"], [{"amount": 2.5, "late": "no"}]) == ["corrected"]


def test_label_window_closes_for_each_target(stream):
    X, Y = stream[0][["x", "z"]], stream[1]
    targets = {
        "amount": {"pipeline": Ridge()},
        "late": {"pipeline": LogisticRegression(), "default_label": "no"},
    }
    model = SAILAutoPipeline(targets=targets, label_window=5).train(X[:100], Y[:100])
    model.observe(X[100:120], range(20))
    assert model.target_models["amount"].expired_rows == 14
    assert model.target_models["late"].expired_rows == 0
    assert model.label_each([0], [{"late": "no"}]) == ["repeated"]
    assert list(model.pending_ids) == list(range(14, 20))


def test_rows_can_be_remembered_before_the_targets_are_known(stream):
    X = stream[0][["x", "z"]]
    model = SAILAutoPipeline(Ridge())
    model.remember(X[:50], range(50))
    model.label(range(40), X[:40].set_axis(["a", "b"], axis=1))
    assert model.rows_seen == 40
    assert list(model.pending_ids) == list(range(40, 50))


def test_target_without_labels_does_not_stop_the_others(stream):
    X, Y = stream[0][["x", "z"]], stream[1]
    model = SAILAutoPipeline(targets=LINEAR_TARGETS).train(X[:100], Y[:100].assign(amount=None))
    assert model.predict(X[:1]).tolist() == [[None, Y["late"][0]]]
    model.train(X[100:200], Y[100:200])
    assert model.predict(X[:1])[0, 0] == pytest.approx(Y["amount"][0], abs=1)


def test_refused_call_changes_no_target(linear):
    model, X, Y = linear
    model.observe(X[100:102], ["a", "b"])
    with pytest.raises(InvalidLabelError, match="Target 'late'") as error:
        model.train(X[:2], {"amount": [1.0, 2.0], "late": ["no", 0.5]})
    assert (error.value.row, error.value.column) == (1, "late")
    for deliver in (model.label, model.label_each):
        with pytest.raises(InvalidLabelError) as error:
            deliver(["a", "b"], {"amount": [1.0, 2.0], "late": [None, 0.5]})
        assert error.value.row == 1
    with pytest.raises(InvalidIdError):
        model.label(["c"], [{"amount": None}])
    with pytest.raises(InvalidLabelError, match="the targets are"):
        model.train(X[:2], Y[:2].rename(columns={"late": "lat"}))
    with pytest.raises(InvalidLabelError, match="each of the 2 targets"):
        model.train(X[:2], [1.0, 2.0])
    assert [own_model.rows_seen for own_model in model.target_models.values()] == [100, 100]


def test_refused_first_call_leaves_the_targets_open(stream):
    X, Y = stream[0][["x", "z"]], stream[1]
    model = SAILAutoPipeline()
    with pytest.raises(AmbiguousTaskError, match="targets="):
        model.train(X[:3], {"amount": [0.5, 1.5, 2.5], "count": [1, 2, 3]})
    model.set_params(scoring="Accuracy")
    with pytest.raises(ValueError, match="Target 'amount'"):
        model.train(X[:50], Y[["late", "amount"]][:50])
    assert not model.is_fitted
    assert not model.target_models


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"targets": ["a"]}, "at least two"),
        ({"targets": {"a": {"tsk": "regression"}, "b": {}}}, "task"),
        ({"targets": {"a": {"max_pending": 5}, "b": {}}}, "all targets share"),
        ({"task": "anomaly"}, "'classification' or 'regression'"),
    ],
)
def test_invalid_settings_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        SAILAutoPipeline(**params).train([[0.0]], [{"a": 0.5, "b": 1.5}])


def test_threshold_applies_to_the_class_targets(linear):
    model, X, _ = linear
    model.set_params(threshold=1e-9)
    assert set(model.predict(X[:20])[:, 1]) == {"yes"}


def test_threshold_is_refused_if_all_targets_turn_out_numeric(stream):
    X, Y = stream
    model = SAILAutoPipeline(targets=["amount", "z"], threshold=0.3)
    with pytest.raises(ValueError, match="threshold and costs need a class target"):
        model.train(X[["x"]][:50], Y[["amount"]].assign(z=X["z"])[:50])
    assert not model.is_fitted


@pytest.mark.parametrize("convert", [pd.Index, np.array, pd.Series])
def test_targets_can_be_an_array_of_names(stream, convert):
    X = stream[0][["x", "z"]]
    model = SAILAutoPipeline(Ridge(), targets=convert(["a", "b"])).train(X, X.to_numpy())
    assert list(model.target_models) == ["a", "b"]
    assert list(model.clone().fit(X, X.to_numpy()).target_models) == ["a", "b"]
    saved = io.BytesIO()
    model.save_model(saved)
    assert list(SAILAutoPipeline.load_model(io.BytesIO(saved.getvalue())).target_models) == ["a", "b"]


def test_river_protocol_uses_dicts():
    model = SAILAutoPipeline(linear_model.LinearRegression(), pipeline_strategy="PrequentialTraining")
    assert model.predict_one({"x": 1.0}) is None
    for x in np.random.default_rng(0).normal(size=300).tolist():
        model.learn_one({"x": x}, {"a": x, "b": -2 * x})
    assert model.predict_one({"x": 1.0}) == pytest.approx({"a": 1, "b": -2}, abs=0.2)


def test_input_drift_is_reported_once():
    random = np.random.default_rng(0)
    events = []
    model = SAILAutoPipeline(Ridge(), callbacks=[events.append])
    for batch in range(30):
        X = random.normal(8 * (batch >= 15), size=(100, 2))
        model.train(X, X + 0.5)
    assert [event.kind for event in events].count("input_drift") == 1


def test_threads_predict_while_the_targets_learn(stream):
    X = stream[0][["x", "z"]]
    model = SAILAutoPipeline(SGDRegressor(), background=True).train(X[:50], X[:50])
    learner = threading.Thread(target=lambda: [model.train(X[:20], X[:20]) for _ in range(20)])
    learner.start()
    for row_id in range(50):
        assert model.observe(X[row_id : row_id + 1], [row_id]).shape == (1, 2)
    learner.join()
    assert [len(own_model.pending_ids) for own_model in model.target_models.values()] == [50, 50]


def test_failed_action_of_one_target_does_not_stop_the_others(stream):
    class FailingStrategy(PrequentialTraining):
        def partial_fit_pipeline(self):
            if self.rows_seen > 100:
                raise RuntimeError("The action has failed.")
            return super().partial_fit_pipeline()

    X = stream[0][["x", "z"]]
    targets = {"x": {"pipeline_strategy": FailingStrategy}, "z": {}}
    model = SAILAutoPipeline(SGDRegressor(), targets=targets, search_data_size=50).train(X[:100], X[:100])
    with pytest.raises(RuntimeError) as error:
        model.train(X[100:200], X[100:200])
    assert "The target was 'x'." in error.value.__notes__
    assert model.target_models["z"].rows_seen == 200


def test_pandas_rows_are_matched_to_targets_by_name(linear):
    model, X, Y = linear
    expected = pickle.loads(pickle.dumps(model))
    expected.learn_one(X.iloc[100].to_dict(), Y.iloc[100].to_dict())
    model.learn_one(X.iloc[100].to_dict(), Y.iloc[100][["late", "amount"]])
    assert model.metrics == expected.metrics


def test_none_in_a_list_of_dicts_is_a_row_without_labels(linear):
    model, X, _ = linear
    model.train(X[100:103], [None, {"amount": 1.5, "late": "no"}, None])
    assert (model.rows_seen, model.missing_labels) == (101, 4)


@pytest.mark.parametrize("y", [[{"amount": 1.5}], {"amount": [1.5]}])
def test_first_dict_with_one_key_is_refused(y):
    with pytest.raises(ValueError, match="list them in `targets`"):
        SAILAutoPipeline().train([{"x": 1.0}], y)


def test_threshold_can_change_before_a_target_has_labels(stream):
    X, Y = stream
    X = X[["x", "z"]]
    model = SAILAutoPipeline(targets=LINEAR_TARGETS).train(X[:50], Y[["amount"]][:50])
    model.set_params(threshold=0.3)
    assert model.target_models["late"].engine is model.engine.by_target["late"]
    model.train(X[50:100], Y[50:100])
    assert model.target_models["late"].threshold == 0.3
    assert list(model.classes_["late"]) == ["no", "yes"]


@pytest.mark.parametrize("method_name", ["train", "label", "label_each"])
def test_shared_threshold_skips_a_target_that_is_inferred_to_be_numeric(stream, method_name):
    X, Y = stream
    X = X[["x", "z"]]
    model = SAILAutoPipeline(threshold=0.999999, effort=0.05).train(X[:40], Y[:40].assign(amount=None))
    model.observe(X[40:60], ids=range(20))
    getattr(model, method_name)(X[40:60] if method_name == "train" else range(20), Y[40:60])
    predicted = model.predict(X[60:80])
    assert np.isfinite(predicted[:, 0].astype(float)).all()
    assert set(predicted[:, 1]) == {"no"}
