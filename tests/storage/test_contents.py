"""Values in a model or its extras keep their type, content and shared references through a save."""

import datetime as dt
import io
import uuid
from collections import OrderedDict, deque

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import tree

from sail_strategies import SAILAutoPipeline

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    SCALARS | st.dates(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner),
    max_leaves=8,
)


def save_to_buffer(value):
    file = io.BytesIO()
    SAILAutoPipeline().save_model(file, {"value": value})
    return file


def save_and_load(value):
    return SAILAutoPipeline.load_model(save_to_buffer(value)).extras["value"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(VALUES, max_size=4))
def test_plain_data_keeps_its_values_and_types_in_short_and_long_lists(values):
    value = [values, values * 40, [(item, 1) for item in values] * 40, deque(values * 40, 500)]
    assert repr(save_and_load(value)) == repr(value)


def test_shared_and_cyclic_references_are_preserved():
    items = [1]
    array = np.zeros(3)
    cycle = {"items": items, "again": items, "arrays": (array, array)}
    cycle["self"] = cycle
    loaded = save_and_load(cycle)
    assert loaded["self"] is loaded
    assert loaded["items"] is loaded["again"]
    assert loaded["arrays"][0] is loaded["arrays"][1]


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(np.arange(12.0).reshape(3, 4)),
        np.arange(40, dtype=np.int16)[::3],
        np.empty((5, 0), object),
        np.array(["2024-01-01", "NaT"], "M8[s]"),
        np.array([["a\0b", "a\0c"], ["\ud800", None]] * 30, object),
        np.array([1, 1.0, True, "1"] * 30, object),
        np.array([(1, "a")], [("n", int), ("text", object)]),
    ],
)
def test_array_keeps_dtype_shape_values_and_order(array):
    loaded = save_and_load(array)
    assert loaded.dtype == array.dtype
    assert loaded.shape == array.shape
    assert repr(loaded.tolist()) == repr(array.tolist())
    assert loaded.flags.writeable
    assert np.isfortran(loaded) == np.isfortran(array)


def test_long_tables_take_under_two_bytes_per_cell():
    generator = np.random.default_rng(0)
    words = np.array([f"customer-{number}@example.org" for number in range(200)], object)
    assert len(save_to_buffer(words[generator.integers(200, size=(50_000, 2))]).getvalue()) < 1.1 * 100_000
    assert len(save_to_buffer(generator.integers(10, size=(50_000, 2)) / 10).getvalue()) < 2 * 100_000


@pytest.mark.parametrize(
    "create_id", [lambda n: uuid.UUID(int=n), lambda n: pd.Timestamp(2024, 1, 1) + dt.timedelta(n)]
)
def test_ids_take_under_twenty_bytes_each(create_id):
    ids = OrderedDict((create_id(number), number) for number in range(2000))
    assert save_and_load(ids) == ids
    assert len(save_to_buffer(ids).getvalue()) < 20 * len(ids)


def test_tree_deeper_than_the_recursion_limit_allows_is_saved_and_resumes():
    X = np.arange(4600.0)[:, None]
    pipeline = tree.HoeffdingTreeRegressor(grace_period=20, leaf_prediction="mean")
    model = SAILAutoPipeline(pipeline, pipeline_strategy="PrequentialTraining").train(X[:1000], X[:1000, 0])
    model.train(X[1000:4500], X[1000:4500, 0])
    file = io.BytesIO()
    model.save_model(file)
    loaded = SAILAutoPipeline.load_model(file)
    assert loaded.best_pipeline.height == model.best_pipeline.height > 200
    model.train(X[4500:], X[4500:, 0])
    loaded.train(X[4500:], X[4500:, 0])
    assert np.array_equal(loaded.predict(X[::50]), model.predict(X[::50]))
    assert model.strategy.keep_model().name == "HoeffdingTreeRegressor"
