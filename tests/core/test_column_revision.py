"""Column types follow the data: revised kinds, exact ids, and index levels."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sail_strategies import SAILAutoPipeline, read_batches
from sail_strategies.data.inputs import read_inputs
from sail_strategies.data.revision import ColumnChange, convert_batch, find_column_changes
from sail_strategies.data.views import convert_to_dicts, convert_to_table
from sail_strategies.errors import ColumnMismatchError, InvalidDataError

PRICES = (np.arange(40) + 0.5).tolist()
LONG_IDS = [1_500_000_000_000_000_001 + number for number in range(20)]
PANEL = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=12), "shop": list("AB") * 6, "x": 1.5})


def read_stream(values, batch_size=1):
    """Read `values` as one column. Return all of them under the last schema, and the column's changes."""
    schema = None
    batches = []
    changes = []
    for start in range(0, len(values), batch_size):
        X = [{"a": 0.5, "c": value, "z": "town"} for value in values[start : start + batch_size]]
        batches.append(read_inputs(X, schema, "add", type_changes="revise"))
        changes += find_column_changes(schema, batches[-1].schema)
        schema = batches[-1].schema
    converted = [convert_batch(batch, schema) for batch in batches]
    assert {(batch.numbers[0, 0], batch.column("z")[0]) for batch in converted} == {(0.5, "town")}
    return np.concatenate([batch.column("c") for batch in converted]).tolist(), changes


@pytest.mark.parametrize("batch_size", [1, 3, 100])
@pytest.mark.parametrize("word_index", [0, 1, 20])
@pytest.mark.parametrize("numbers", [PRICES, list(map(str, PRICES)), list(range(40))])
def test_word_among_quantities_is_missing(numbers, word_index, batch_size):
    values = [*numbers[:word_index], "unknown", *numbers[word_index:], "unknown"]
    expected = [np.nan if value == "unknown" else float(value) for value in values]
    np.testing.assert_equal(read_stream(values, batch_size)[0], expected)


def test_revision_to_numbers_is_reported_once():
    assert read_stream(["unknown", *PRICES])[1] == [ColumnChange("c", "number", "text", ("unknown",))]


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(
    "values",
    [
        [*range(1001, 1301), "A-17", 1001],
        [*[0] * 300, "XMAS", 0],
        [*[True, False] * 150, "maybe", True],
        [*range(300), *LONG_IDS],
    ],
)
def test_numbers_become_text_without_loss(values, batch_size):
    assert read_stream(values, batch_size) == (list(map(str, values)), [ColumnChange("c", "text", "number")])


def test_strings_of_digits_become_text_at_a_code():
    schema = read_inputs({"sku": "1001"}, None).schema
    assert read_inputs({"sku": "A-17"}, schema, type_changes="revise").column("sku").tolist() == ["A-17"]


@pytest.mark.parametrize(
    "values",
    [["A-17", *range(1001, 1040)], ["unknown", *map(str, range(10115, 10150))], ["low", "high", 1, 2] * 9],
)
def test_codes_and_categories_stay_text(values):
    assert read_stream(values) == (list(map(str, values)), [])


@pytest.mark.parametrize("type_changes", ["refuse", "ignore", "revise"])
def test_stray_word_in_confirmed_fractions_is_a_typed_error(type_changes):
    schema = read_inputs(pd.DataFrame({"price": PRICES}), None).schema
    with pytest.raises(InvalidDataError, match="'high'") as error:
        read_inputs([{"price": 1.5}, {"price": "high"}], schema, type_changes=type_changes)
    assert (error.value.row, error.value.column) == (1, "price")


def test_batch_of_words_revises_confirmed_fractions():
    assert read_stream([*PRICES, *["low", "high"] * 20], batch_size=40)[1] == [
        ColumnChange("c", "text", "number")
    ]


def test_ignore_reads_a_new_word_as_missing_and_keeps_the_schema():
    schema = read_inputs({"coupon": 0}, None).schema
    rows = read_inputs([{"coupon": "XMAS"}, {"coupon": 1}], schema, type_changes="ignore")
    assert rows.schema is schema
    np.testing.assert_equal(rows.numbers, [[np.nan], [1]])


def test_revision_moves_no_other_column():
    first = read_inputs({"a": 1, "b": "x", "c": 2.5, "d": "y"}, None).schema
    rows = read_inputs({"a": "A-1", "b": "x", "c": 2.5, "d": "y"}, first, type_changes="revise")
    assert all(rows.schema.column_indices[name] == first.column_indices[name] for name in "bcd")
    assert convert_to_dicts(pickle.loads(pickle.dumps(rows)))[0] == [
        {"a": "A-1", "b": "x", "c": 2.5, "d": "y"}
    ]


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"shop": LONG_IDS, "x": 1.5}),
        pd.DataFrame({"shop": pd.array(LONG_IDS, "Int64"), "x": 1.5}),
        pd.DataFrame({"shop": map(Decimal, LONG_IDS), "x": 1.5}),
        pd.DataFrame({"shop": map(str, LONG_IDS)}),
        pl.DataFrame({"shop": LONG_IDS, "x": 1.5}),
        [{"shop": value, "x": 1.5} for value in LONG_IDS],
        np.array(LONG_IDS)[:, None],
    ],
)
def test_long_ids_stay_exact(X):
    rows = read_inputs(X, None)
    assert rows.texts[:, 0].tolist() == list(map(str, LONG_IDS))
    assert read_inputs(X[3:4], rows.schema).has_inputs_of(rows[3:4])


@pytest.mark.parametrize("build_frame", [pd.DataFrame, pl.DataFrame])
def test_long_ids_after_short_ones_stay_exact(build_frame):
    schema = read_inputs(build_frame({"shop": range(20), "x": 1.5}), None).schema
    rows = read_inputs(build_frame({"shop": LONG_IDS, "x": 1.5}), schema, type_changes="revise")
    assert list(convert_to_table(rows)["shop"]) == LONG_IDS


def test_pipelines_receive_long_ids_as_integers():
    X = pd.DataFrame({"shop": LONG_IDS, "x": 1.5})
    pd.testing.assert_frame_equal(convert_to_table(read_inputs(X, None)), X)
    assert convert_to_dicts(read_inputs(X, None))[0] == X.to_dict("records")


@pytest.mark.parametrize(("name", "time_column"), [("timestamp", None), ("placed", "placed")])
def test_nanoseconds_are_not_ids(name, time_column):
    assert read_inputs({name: LONG_IDS[0]}, None, time_column=time_column).schema.kinds == ("time",)


@pytest.mark.parametrize(
    ("trained", "given"),
    [("00101", 101), ("00101", "101"), ("00101", 101.0), ("101", "00101"), (101, "00101")],
)
@pytest.mark.parametrize("dtype", [None, "category"])
def test_ids_match_with_and_without_leading_zeros(trained, given, dtype):
    rows = read_inputs(pd.DataFrame({"shop": pd.Series([trained], dtype=dtype), "x": 1.5}), None)
    assert read_inputs({"shop": given, "x": 1.5}, rows.schema).has_inputs_of(rows)


def test_schema_records_numeric_columns_that_came_as_strings():
    schema = read_inputs({"shop": "26", "town": "Leeds", "price": "2.5"}, None).schema
    assert (schema.kinds, schema.string_columns) == (("number", "text", "number"), (0, 2))
    assert read_inputs({"shop": 26}, None).schema.string_columns == ()


def test_codes_that_differ_only_in_zeros_stay_distinct():
    assert read_inputs(pd.DataFrame({"code": ["007", "7"]}), None).texts.tolist() == [["007"], ["7"]]


@pytest.mark.parametrize("levels", [["day"], ["day", "shop"], ["day", "shop", "x"]])
def test_index_levels_are_columns(levels):
    expected = read_inputs(PANEL, None)
    rows = read_inputs(PANEL.set_index(levels), None, use_index=True)
    assert (rows.schema.names, rows.schema.table_names) == (
        ("day", "shop", "x"),
        ("day", "shop", "x")[len(levels) :],
    )
    assert rows.has_inputs_of(expected)
    for X in PANEL.set_index(levels), PANEL, PANEL.set_index("shop"):
        assert read_inputs(X, rows.schema).has_inputs_of(expected)
        assert read_inputs(X[:1], rows.schema, "add").has_inputs_of(expected[:1])


@pytest.mark.parametrize(("first_name", "later_name"), [(None, None), ("day", None), (None, "day")])
def test_datetime_index_matches_without_its_name(first_name, later_name):
    X = PANEL.set_index("day")
    rows = read_inputs(X.rename_axis(first_name), None, use_index=True)
    assert len(rows.schema.time_slots) == 1
    assert read_inputs(X.rename_axis(later_name), rows.schema).has_inputs_of(rows)


def test_later_batch_may_omit_the_index():
    schema = read_inputs(PANEL.set_index("day"), None, use_index=True).schema
    for X in {"shop": "A", "x": 1.5}, [["A", 1.5]]:
        np.testing.assert_equal(read_inputs(X, schema).numbers, [[np.nan, 1.5]])
    with pytest.raises(ColumnMismatchError, match="missing the columns 'x'"):
        read_inputs({"shop": "A"}, schema)


def test_index_is_ignored_by_a_schema_without_it():
    X = PANEL.set_index("day")
    rows = read_inputs(X, None)
    assert rows.schema.names == ("shop", "x")
    assert read_inputs(X, rows.schema, "add").schema is rows.schema


@pytest.mark.parametrize("levels", [["day"], ["day", "shop"]])
def test_pipelines_do_not_receive_index_levels(levels):
    X = PANEL.set_index(levels)
    rows = read_inputs(X, None, use_index=True)
    assert convert_to_table(rows).to_dict("records") == convert_to_dicts(rows)[0] == X.to_dict("records")


@pytest.mark.parametrize("new_values", [1.5, 1, pd.Categorical(["a"] * 12)])
def test_pipelines_do_not_receive_added_columns(new_values):
    X = PANEL[["x"]]
    rows = read_inputs(X.assign(new=new_values), read_inputs(X, None).schema, "add")
    assert rows.schema.names == ("x", "new")
    assert convert_to_table(rows).to_dict("records") == convert_to_dicts(rows)[0] == X.to_dict("records")


def test_id_column_of_a_file_is_not_an_input(tmp_path):
    PANEL.assign(key=range(12), y=1.5).to_csv(tmp_path / "data.csv", index=False)
    X = pd.concat(X for X, _ in read_batches(tmp_path / "data.csv", "y", 5, id_column="key"))
    assert read_inputs(X, None, use_index=True).schema.names == ("day", "shop", "x")


def test_model_learns_from_its_index():
    X = pd.DataFrame({"shop": list("ABC") * 100, "x": 1.5}).set_index("shop")
    y = np.tile([10.0, 20.0, 30.0], 100)
    model = SAILAutoPipeline(task="regression", random_state=0).train(X, y)
    np.testing.assert_allclose(model.predict(X[:3]), y[:3], atol=1)
    assert model.feature_names_in_.tolist() == ["x"]


def test_model_revises_a_column_and_logs_an_event():
    model = SAILAutoPipeline(task="regression", random_state=0).train([{"sku": "1001"}] * 60, [10.0] * 60)
    X = [{"sku": "1001"}, {"sku": "A-17"}] * 60
    assert np.isfinite(model.predict(X)).all()
    for _ in range(4):
        model.train(X, [10.0, 50.0] * 60)
    assert model.event_counts["column"] == 1
    np.testing.assert_allclose(model.predict(X[:2]), [10, 50], atol=5)


def test_dicts_with_ever_new_keys_are_refused():
    with pytest.raises(InvalidDataError, match=r"20,000 different keys.*limit is 10,000,000"):
        read_inputs([{f"word {number}": 1} for number in range(20_000)], None)
