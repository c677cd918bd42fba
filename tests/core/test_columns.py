"""What users' pipelines see of a column: its dtype, and categories that come late."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import compose, linear_model, optim, preprocessing
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier
from streams import CLASSIC, make_small_model, run_stream

from sail_strategies.data.inputs import read_inputs
from sail_strategies.data.views import convert_to_dicts, convert_to_table

FRAME = pd.DataFrame(
    {"count": [1, 2], "flag": [True, False], "size": [1.0, 2.0], "colour": pd.Categorical(["red", "blue"])}
)


@pytest.mark.parametrize("frame", [FRAME, FRAME[["count", "flag", "size"]], pl.from_pandas(FRAME)])
def test_a_frame_reaches_scikit_learn_with_its_dtypes(frame):
    assert list(convert_to_table(read_inputs(frame, None)).dtypes) == list(frame.dtypes)


@pytest.mark.parametrize("X", [FRAME, FRAME.to_dict("records"), pl.from_pandas(FRAME)])
def test_rows_reach_river_with_their_types(X):
    first, _ = convert_to_dicts(read_inputs(X, None))[0]
    assert repr(first) == "{'count': 1, 'flag': True, 'size': 1.0, 'colour': 'red'}"


def test_later_fraction_or_missing_value_in_an_integer_column_is_kept():
    schema = read_inputs([{"a": 1, "b": True}], None).schema
    rows = read_inputs([{"a": 1.5, "b": None}, {"a": 2, "b": 3}], schema)
    assert convert_to_dicts(rows)[0] == [{"a": 1.5, "b": None}, {"a": 2, "b": 3}]
    np.testing.assert_equal(convert_to_table(rows).to_numpy(), [[1.5, np.nan], [2, 3]])


def test_duration_is_read_as_seconds():
    frame = pd.DataFrame({"wait": pd.to_timedelta([90, None], "s"), "size": [1, 2]})
    for X in (frame, frame[["wait"]], pl.from_pandas(frame)):
        np.testing.assert_equal(read_inputs(X, None).numbers[:, 0], [90, np.nan])


def test_columns_can_be_selected_by_dtype():
    X = pd.DataFrame({"shop": pd.Categorical(np.arange(300) % 3), "noise": np.linspace(0, 1, 300)})
    categories = make_column_transformer((OneHotEncoder(), make_column_selector(dtype_include="category")))
    model = make_small_model(pipeline=make_pipeline(categories, LogisticRegression())).train(X, X.shop == 1)
    assert model.score(X, X.shop == 1) == 1


def test_best_river_pipeline_accepts_integer_categories():
    X = [{"shop": row % 3} for row in range(300)]
    pipeline = preprocessing.OneHotEncoder() | linear_model.LogisticRegression(optim.SGD(0.1))
    model = make_small_model(pipeline=pipeline).train(X, [x["shop"] == 1 for x in X])
    assert [model.best_pipeline.predict_one(x) for x in X[:3]] == [False, True, False]


def make_colour_stream(rows, new_from):
    """From `new_from` on, a fifth of the rows have one of two new colours, which are of opposite classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, rows)
    new = (np.arange(rows) >= new_from) & (rng.random(rows) < 0.2)
    return pd.DataFrame({"colour": np.array(["red", "blue", "pink", "teal"])[y + 2 * new]}), y


@pytest.mark.parametrize(
    ("strategy", "new_from"),
    [*((strategy, 400) for strategy in CLASSIC), ("DetectAndRetrain", 50), ("PrequentialTraining", 50)],
)
def test_a_category_that_appears_late_is_learned(strategy, new_from):
    X, y = make_colour_stream(900, new_from)
    model = make_small_model(strategy, pipeline=make_pipeline(OneHotEncoder(), SGDClassifier()))
    assert (run_stream(model, X, y)[-100:] == y[-100:]).all()


@pytest.mark.parametrize(
    "pipeline",
    [
        make_pipeline(make_column_transformer((OrdinalEncoder(), ["colour"])), DecisionTreeClassifier()),
        compose.Pipeline(preprocessing.OneHotEncoder(), linear_model.LogisticRegression(optim.SGD(0.3))),
    ],
)
def test_other_encoders_learn_a_late_category(pipeline):
    X, y = make_colour_stream(900, 400)
    assert (run_stream(make_small_model(pipeline=pipeline), X, y)[-100:] == y[-100:]).all()


def test_ids_are_not_taken_for_new_categories():
    X, y = make_colour_stream(900, 900)
    model = make_small_model(pipeline=make_pipeline(OneHotEncoder(), LogisticRegression()))
    run_stream(model, X.assign(id=[f"row {row}" for row in range(900)]), y)
    assert model.event_counts == {"search": 1}


def test_dates_declared_as_categories_stay_categories():
    days = ["2024-03-01", "2024-03-02"]
    rows = read_inputs(pd.DataFrame({"declared": pd.Categorical(days), "plain": days}), None)
    assert rows.schema.kinds == ("text", "time")
    assert rows.texts.ravel().tolist() == days
