"""The operations that are tuned for a single row give the results of their plain definitions."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from sail_strategies.data.batch import stack_features
from sail_strategies.data.inputs import read_inputs
from sail_strategies.data.schema import Feature
from sail_strategies.models.portfolio.ring_buffer import RingBuffer
from sail_strategies.tasks import TASKS

KERNELS = """
from sail_strategies.compiled import jit_compile

@jit_compile
def add_squares(first, second):
    return compute_square(first) + compute_square(second)

@jit_compile
def compute_square(value):
    return value * value
"""


def test_compiled_function_calls_another_of_its_module(tmp_path, monkeypatch):
    (tmp_path / "example_kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    kernels = import_module("example_kernels")
    stub = kernels.add_squares
    assert (stub(3, 4), stub(1, 2), kernels.add_squares(2, 2), kernels.compute_square(5)) == (25, 5, 8, 25)


@pytest.mark.parametrize("names", [("c", "a"), ("a", "unknown")])
@pytest.mark.parametrize("stored_width", [None, 2, 3])
def test_stacked_features_are_nan_where_the_rows_or_the_schema_lack_them(names, stored_width):
    rows = read_inputs(np.zeros((4, 1)), None)
    features = tuple(Feature(name, index, (), ()) for index, name in enumerate("abc"))
    table = stored_width and np.arange(12, dtype=np.float32).reshape(4, 3)[:, :stored_width]
    rows = replace(rows, schema=replace(rows.schema, features=features), features=table)
    stacked = stack_features(rows, names)
    assert stacked.dtype == float
    np.testing.assert_array_equal(stacked.T, [rows.feature(name) for name in names])


@pytest.mark.parametrize("seed", range(5))
def test_ring_buffer_holds_the_latest_rows_for_any_batch_sizes(seed):
    buffer = RingBuffer(7, np.arange(2))
    for size in np.random.default_rng(seed).choice([0, 1, 1, 3, 7, 16], 30):
        buffer.append_rows(buffer.row_count + np.arange(size))
        ages = np.arange(len(buffer))
        np.testing.assert_array_equal(buffer.get_rows_by_age(ages)[0], buffer.row_count - 1 - ages)


@pytest.mark.parametrize(
    ("labels", "expected_mask"),
    [([1.0, 2], None), ([9e99, -9e99], None), ([1.0, None, np.nan], [True, False, False])],
)
def test_only_missing_regression_labels_are_masked(labels, expected_mask):
    schema = read_inputs({"x": 1.0}, None).schema
    mask = TASKS["regression"].encode_labels(labels, schema).labelled_mask
    assert (None if mask is None else mask.tolist()) == expected_mask
