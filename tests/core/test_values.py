"""A value means the same in a frame, in a dict and in a file."""

import csv
import datetime as dt
import io
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from streams import make_small_model, run_stream

from sail_strategies import SAILAutoPipeline, read_batches
from sail_strategies.data.inputs import read_inputs
from sail_strategies.data.schema import Schema
from sail_strategies.data.views import convert_to_table


def to_seconds(*parts):
    return dt.datetime(*parts, tzinfo=dt.UTC).timestamp()


STRING_CASES = [
    ("x", ["3.1", "NA", "", " 4 "], "number", [3.1, np.nan, np.nan, 4]),
    ("x", ["2,5", "1.234"], "number", [2.5, 1234]),
    ("x", ["$1,250", "-$3.5", "(12.5)", "7 €"], "number", [1250, -3.5, -12.5, 7]),
    ("x", ["-0.36%", "\N{MINUS SIGN}2 %"], "number", [-0.36, -2]),
    ("x", ["28.41K", "1.1M", "950", "2.5B"], "number", [28_410, 1.1e6, 950, 2.5e9]),
    ("x", ["07:30", "7:30 PM", "100:00:01"], "number", [27_000, 70_200, 360_001]),
    ("x", ["True", "false"], "number", [1, 0]),
    ("x", ["007", "120"], "text", ["007", "120"]),
    ("x", ["4B", "12K"], "text", ["4B", "12K"]),
    ("x", ["NA", "EU"], "text", ["NA", "EU"]),
    (
        "x",
        ["2024-03", "1970/01", "Mar 2024", "03/2024"],
        "time",
        [to_seconds(2024, 3, 1), 0, *[to_seconds(2024, 3, 1)] * 2],
    ),
    ("x", ["2024Q2", "Q2 2024", "2024M04", "2024-W14"], "time", [to_seconds(2024, 4, 1)] * 4),
    ("x", ["31/01/70", "31 Jan 70", "31-Jan-70"], "time", [to_seconds(1970, 1, 31)] * 3),
    (
        "x",
        ["31/01/55", "31 Jan 55", "31/01/24"],
        "time",
        [*[to_seconds(1955, 1, 31)] * 2, to_seconds(2024, 1, 31)],
    ),
    ("x", ["2024-03-01T12:00Z", "2024-03-01 21:00+09:00"], "time", [to_seconds(2024, 3, 1, 12)] * 2),
    (
        "x",
        ["1 Mar 2024 13:00 GMT+0100", "13/03/2024 07:00 -0500"],
        "time",
        [to_seconds(2024, 3, d, 12) for d in (1, 13)],
    ),
    ("ts", ["1615593600", ""], "time", [1615593600, np.nan]),
    ("createdAt", ["1615593600500"], "time", [1615593600.5]),
    ("Order Date", ["44268.5"], "time", [to_seconds(2021, 3, 13, 12)]),
    ("date", ["20210313"], "time", [to_seconds(2021, 3, 13)]),
    ("YearMonth", ["202103"], "time", [to_seconds(2021, 3, 1)]),
    ("x", ["Jan-70", "Mar-24"], "time", [0, to_seconds(2024, 3, 1)]),
    ("id", [str(10**17 + 1), str(10**17 + 2)], "text", [str(10**17 + 1), str(10**17 + 2)]),
    ("sales_per_day", ["44268"], "number", [44268]),
    ("revenue", ["1615593600"], "number", [1615593600]),
    ("lap_time", ["44268"], "number", [44268]),
]


@pytest.mark.parametrize(("name", "cells", "kind", "expected"), STRING_CASES)
def test_strings_are_read_alike_in_frames_dicts_and_files(name, cells, kind, expected, tmp_path):
    frame = pd.DataFrame({name: cells})
    path = tmp_path / "data.csv"
    frame.assign(y="a").to_csv(path, index=False)
    for X in frame, frame.to_dict("records"), pl.DataFrame({name: cells}), next(read_batches(path, "y"))[0]:
        rows = read_inputs(X, None)
        assert rows.schema.kinds == (kind,)
        np.testing.assert_equal((rows.texts if kind == "text" else rows.numbers)[:, 0].tolist(), expected)
    first = read_inputs(frame, None)
    for row, cell in enumerate(cells):
        assert read_inputs({name: cell}, first.schema).has_inputs_of(first[row : row + 1])


def test_rows_of_strings_give_the_result_of_the_file(tmp_path):
    rng = np.random.default_rng(0)
    times = pd.date_range("2021-03-13", periods=300, freq="17min")
    frame = pd.DataFrame({"Date": times.strftime("%d/%m/%Y"), "Time": times.time, "x": rng.normal(size=300)})
    text = frame.assign(shop="007", y=frame.x + times.hour).to_csv(index=False)
    path = tmp_path / "data.csv"
    path.write_text(text)
    rows = list(csv.DictReader(io.StringIO(text)))
    labels = [row.pop("y") for row in rows]
    ((X, y),) = read_batches(path, "y", 300)
    assert read_inputs(rows, None).numbers[:, 0].tolist() == [time.timestamp() for time in times]
    predictions = [
        run_stream(SAILAutoPipeline(random_state=0), *data, 100) for data in ((rows, labels), (X, y))
    ]
    np.testing.assert_array_equal(*predictions)


def test_digits_in_quotes_beside_real_numbers_are_codes():
    assert read_inputs({"shop": "7001", "price": "2.5", "x": 1}, None).schema.kinds == (
        "text",
        "number",
        "number",
    )


def test_ambiguous_date_is_refused():
    with pytest.raises(ValueError, match=r"'01/02/2024'.*day-first or month-first.*Convert"):
        read_inputs({"day": "01/02/2024"}, None)


@pytest.mark.parametrize("marker", ["NA", "", "?", "N/A", "null"])
@pytest.mark.parametrize("size", [1, 6])
def test_marker_among_classes_is_a_missing_label(marker, size):
    model, y = make_small_model(), [marker, "yes", "no"] * 2
    for start in range(0, 6, size):
        model.train(np.ones((size, 1)), y[start : start + size])
    assert (model.classes_.tolist(), model.missing_labels) == (["no", "yes"], 2)


def test_marker_may_be_a_class():
    X = np.ones((3, 1))
    assert len(make_small_model().train(X, ["None", "Mild", "Severe"]).classes_) == 3
    assert len(make_small_model().train(X, pd.Series(["NA", "yes", "no"], dtype="category")).classes_) == 3
    with pytest.warns(UserWarning, match="'NA' is taken for a class.*None.*categorical"):
        assert len(make_small_model().train(X, ["NA", "EU", "AS"]).classes_) == 3


@pytest.mark.parametrize("form", [pd.Series, pl.Series, list, tuple, np.array])
def test_one_dimensional_strings_are_text(form):
    first = read_inputs(form(["good film", "2024-01-01", "3"]), None)
    assert (first.schema.flat, first.texts.tolist()) == (True, [["good film"], ["2024-01-01"], ["3"]])
    for later in form(["bad"]), pd.DataFrame({"review": ["bad"]}):
        assert read_inputs(later, first.schema).texts.tolist() == [["bad"]]


def test_equal_strings_are_interned():
    first, second = (read_inputs({"town": "".join(["Le", "eds"])}, None).texts[0, 0] for _ in range(2))
    assert first is second


@pytest.mark.parametrize("sizes", [["small", "medium", "large"], [30, 10, 20], pd.interval_range(0, 3)])
def test_pipeline_receives_categories_in_declared_order(sizes):
    codes = np.arange(300) % 3
    X = pd.DataFrame({"size": pd.Categorical.from_codes(codes, sizes, ordered=True)})
    step = FunctionTransformer(lambda X: X["size"].cat.codes.to_frame() * X["size"].cat.ordered)
    model = make_small_model(task="regression", pipeline=make_pipeline(step, LinearRegression())).train(
        X, codes * 1.5
    )
    np.testing.assert_allclose(
        [model.predict(X[row : row + 1])[0] for row in range(3)], [0, 1.5, 3], atol=1e-9
    )


def test_code_of_a_new_category_does_not_depend_on_the_batch():
    schema = read_inputs(pd.DataFrame({"c": pd.Categorical(["b"], ["b", "a"])}), None).schema
    later = pd.DataFrame({"c": pd.Categorical(["z", "y", "a"], ["b", "a", "y", "z"])})
    assert convert_to_table(read_inputs(later, schema)).c.cat.codes.tolist() == [3, 2, 1]
    assert convert_to_table(read_inputs(later[:1], schema)).c.cat.codes.tolist() == [3]


def test_an_enum_keeps_its_order():
    X = pl.DataFrame({"c": pl.Series(["low"], dtype=pl.Enum(["low", "high"]))})
    assert convert_to_table(read_inputs(X, None)).dtypes == X.dtypes


def test_periods_times_of_day_bytes_and_bins():
    X = pd.DataFrame(
        {
            "month": pd.period_range("2024-03", periods=1, freq="M"),
            "name": [b"caf\xc3\xa9"],
            "bin": pd.cut([5], [0, 10]),
            "opens": [dt.time(7, 30)],
        }
    )
    rows = read_inputs(X, None)
    assert (rows.numbers.tolist(), rows.texts.tolist()) == (
        [[to_seconds(2024, 3, 1), 27_000]],
        [["café", "(0, 10]"]],
    )
    assert read_inputs(X, rows.schema).has_inputs_of(rows)


def test_masked_values_are_missing():
    np.testing.assert_equal(read_inputs(np.ma.masked_equal([[1, -9]], -9), None).numbers, [[1, np.nan]])
    assert make_small_model().train(np.ones((3, 1)), np.ma.masked_equal([0, 1, -9], -9)).missing_labels == 1


@pytest.mark.parametrize("days", [2, 60])
def test_the_calendar_follows_one_zone_through_daylight_saving(days):
    noons = pd.date_range("2024-03-30 12:00", periods=days, tz="Europe/Paris")
    schema = read_inputs(pd.DataFrame({"t": noons}), None).schema
    for times in noons.tz_convert("Asia/Tokyo"), noons.tz_localize(None), noons.map(pd.Timestamp.isoformat):
        rows = read_inputs(pd.DataFrame({"t": times}), schema)
        assert rows.numbers[:, 0].tolist() == [noon.timestamp() for noon in noons]
        assert set(schema.to_local_seconds(0, rows.numbers[:, 0]) % 86400) == {12 * 3600}
        assert set(convert_to_table(rows).t.dt.hour) == {12}
    assert np.isnan(schema.to_local_seconds(0, np.full(days, np.nan))).all()


def test_schema_without_zones_reads_wall_clock_times():
    schema = Schema(("t",), ("time",), (0,), (), "pandas")
    noon = dt.datetime(2024, 3, 1, 12, tzinfo=ZoneInfo("Asia/Tokyo"))
    for X in {"t": noon}, {"t": noon.isoformat()}, pd.DataFrame({"t": [noon] * 20}):
        assert read_inputs(X, schema).numbers[0, 0] == to_seconds(2024, 3, 1, 12)


@pytest.mark.parametrize("value", [1615593600, 1615593600123, 44268.5, 20210313, 202103])
def test_pipeline_receives_numeric_times_unchanged(value):
    X = pd.DataFrame({"date": [value]})
    rows = read_inputs(X, None)
    assert rows.schema.kinds == ("time",)
    pd.testing.assert_frame_equal(convert_to_table(rows), X)
