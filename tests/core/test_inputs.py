import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from streams import make_linear_stream, make_small_model, run_stream

from sail_strategies import SAILAutoPipeline
from sail_strategies.data.batch import pad_axis
from sail_strategies.data.inputs import read_inputs

X, Y = make_linear_stream(500, flips=[300])
FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.fixture(scope="module")
def array_predictions():
    return run_stream(make_small_model(), X, Y)


@pytest.mark.parametrize(
    ("table", "y"),
    [
        (FRAME, pd.Series(Y)),
        (FRAME.astype("Float64"), pd.Series(Y, dtype="Int64")),
        (pl.from_pandas(FRAME), pl.Series(Y)),
        (FRAME.to_dict("records"), Y.tolist()),
        (X.tolist(), Y[:, None]),
    ],
)
def test_every_form_of_input_gives_the_same_predictions(table, y, array_predictions):
    assert np.array_equal(run_stream(make_small_model(), table, y), array_predictions)


def test_columns_are_matched_by_name_across_forms():
    model = make_small_model().train(FRAME.assign(a=FRAME.a * 100), Y)
    expected, reordered = model.predict_proba(FRAME), FRAME[list("cab")]
    for table in reordered, pl.from_pandas(reordered), reordered.to_dict("records"):
        assert np.array_equal(model.predict_proba(table), expected)


def test_changing_an_array_after_the_call_changes_nothing():
    model, buffer = make_small_model(), np.empty((50, 3))
    for start in range(0, 500, 50):
        buffer[:] = X[start : start + 50]
        model.train(buffer, Y[start : start + 50])
        model.predict(buffer)[:] = 7
    reference = make_small_model()
    run_stream(reference, X, Y)
    assert model.metrics == reference.metrics


def test_times_in_any_form_are_the_same_numbers():
    times = [dt.datetime(2024, 3, 1, 12, 30), None]
    forms = [
        pd.DataFrame({"t": pd.to_datetime(times)}),
        pd.DataFrame({"t": pd.to_datetime(times).tz_localize("UTC").tz_convert("Asia/Tokyo")}),
        pl.DataFrame({"t": times}),
        [{"t": "2024-03-01 12:30:00"}, {"t": None}],
    ]
    for table in forms:
        np.testing.assert_array_equal(read_inputs(table, None).numbers[:, 0], [1709296200.0, np.nan])


def test_empty_column_is_typed_by_its_first_value():
    first = read_inputs([{"n": None, "t": None}], None)
    later = read_inputs([{"n": 2, "t": "red"}], first.schema)
    assert later.schema.kinds == ("number", "text")
    assert (later.numbers[0, 0], later.texts[0, 1]) == (2, "red")


@pytest.mark.parametrize(
    ("table", "y", "message"),
    [
        (FRAME[:5], X[:4, 0], "5 rows, but y has 4"),
        (FRAME[:5][["a", "b"]], X[:5, 0], "missing the columns 'c'"),
        (FRAME[:5][["a", "b", "c", "a"]], X[:5, 0], "duplicate columns: 'a'"),
        (FRAME[:2].assign(b=[1.0, "high"]), X[:2, 0], "Column 'b' holds numbers, but row 1 has 'high'"),
        (FRAME[:2], [1.0, np.inf], "y is infinite in row 1"),
        (FRAME[:2], [1.0, "much"], "must be numbers"),
        (X[:5, :2], X[:5, 0], "2 features"),
        (X[0], X[:1, 0], "Reshape"),
        ("abc", [1.0], "must be an array"),
    ],
)
def test_invalid_batch_names_its_cause_and_changes_nothing(table, y, message):
    model = make_small_model(task="regression").train(FRAME, X[:, 0])
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.train(table, y)
    assert pickle.dumps(model) == before


def test_a_batch_that_the_users_model_refuses_changes_nothing():
    model = make_small_model(task="regression", pipeline=Ridge()).train(X, X[:, 0])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.train(X[:3] * np.nan, X[:3, 0])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("empty", [[], X[:0], FRAME[:0], pl.from_pandas(FRAME[:0])])
def test_an_empty_batch_does_nothing(empty):
    model = make_small_model().train(empty, [])
    assert not model.is_fitted
    model.train(FRAME, Y).train(empty, [])
    assert model.rows_seen == 500
    assert model.predict(empty).shape == (0,)
    assert model.predict_proba(empty).shape == (0, 2)


def test_too_many_classes_are_refused_at_once():
    with pytest.raises(ValueError, match="limit is 1,000"):
        SAILAutoPipeline(task="classification").train(np.ones((2000, 1)), np.arange(2000))


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_rows_without_a_label_are_counted_and_not_learned(missing):
    y = [missing if row < 50 or row % 5 == 0 else label for row, label in enumerate(Y.tolist())]
    model = make_small_model()
    run_stream(model, X, y)
    assert (model.missing_labels, model.rows_seen) == (140, 360)
    assert model.strategy.cumulative_scorer.row_count == 320


@pytest.mark.parametrize(
    ("y", "settings", "task"),
    [
        (["a", "b", "c"], {}, "classification"),
        ([True, False, True], {}, "classification"),
        ([0, 1, 1], {}, "classification"),
        ([0.5, 1, 2], {}, "regression"),
        ([0, 1, 5], {"pipeline": Ridge()}, "regression"),
        ([0, 1, 5], {"scoring": "MacroF1"}, "classification"),
        ([0, 1, 5], {"scoring": "MAE"}, "regression"),
        (np.arange(30) ** 2, {}, "regression"),
    ],
)
def test_the_task_follows_the_estimator_the_metric_or_the_labels(y, settings, task):
    model = SAILAutoPipeline(**settings).train(X[: len(y)], y)
    assert hasattr(model, "classes_") == (task == "classification")


def test_count_target_needs_an_explicit_task():
    with pytest.raises(ValueError, match="Set task"):
        SAILAutoPipeline().train(X[:100], np.random.default_rng(0).poisson(3, 100))
    model = SAILAutoPipeline().train(X[:4], [0, 1, 0, 0])
    with pytest.raises(ValueError, match="Set task"):
        model.train(X[:2], [2, 3])
    assert SAILAutoPipeline().train(X, Y).train(X[:1], [2]).classes_.tolist() == [0, 1, 2]


def test_single_rows_equal_the_whole_frame():
    with_missing = [1, None, 3] * 4
    frame = pd.DataFrame(
        {
            "float32": np.array(with_missing, "float32") / 3,
            "nullable": pd.array(with_missing, "Int64"),
            "flag": [True, False] * 6,
            "text": ["a", None, "c"] * 4,
            "arrow": pd.array(["a", None, "c"] * 4, "string[pyarrow]"),
            "category": pd.Categorical(["a", None, "c"] * 4),
            "time": pd.to_datetime(with_missing, unit="D").tz_localize("Asia/Tokyo"),
            "wait": pd.to_timedelta(with_missing, "s"),
        }
    )
    whole = read_inputs(frame, None)
    for row in range(3):
        assert read_inputs(frame[row : row + 1], whole.schema).has_inputs_of(whole[row : row + 1])


def test_numeric_series_is_refused_with_advice():
    with pytest.raises(ValueError, match=r"df\.iloc\[\[i\]\] is one row"):
        make_small_model().train(pd.Series({"a": 1.0, "b": 2.0}), [1])


def test_a_pipeline_that_fails_names_the_columns_that_are_not_numbers():
    X = pd.DataFrame({"size": np.arange(200.0), "town": "Leeds", "day": pd.Timestamp("2024-03-01")})
    with pytest.raises(ValueError, match="'town', 'day'"):
        make_small_model().train(X, np.arange(200) % 2)


@pytest.mark.parametrize(("axis", "expected_shape"), [(0, (4, 3)), (1, (2, 4)), (-1, (2, 4))])
def test_pad_axis_appends_the_fill_value_and_keeps_the_dtype(axis, expected_shape):
    array = np.ones((2, 3), np.int32)
    padded = pad_axis(array, 4, -1, axis=axis)
    assert padded.shape == expected_shape
    assert padded.dtype == np.int32
    assert (padded[:2, :3] == 1).all()
    assert (padded == -1).sum() == padded.size - array.size
    assert pad_axis(array, 2, axis=axis) is array
