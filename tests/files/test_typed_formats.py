"""The types that Parquet, ARFF and LIBSVM files declare are kept."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from sail_strategies import read_batches

LONG_IDS = [1_500_000_000_000_000_001, 1_500_000_000_000_000_002]


def read_parquet_column(tmp_path, column, write_options=None, **options):
    table = pa.table({"c": column, "x": [1.5, 2.5], "y": ["a", "b"]})
    parquet.write_table(table, tmp_path / "data", **write_options or {})
    ((X, _),) = read_batches(tmp_path / "data", "y", **options)
    return X.drop(columns="x")


def read_text(tmp_path, text):
    (tmp_path / "data").write_text(text)
    return pd.concat(X.assign(y=y) for X, y in read_batches(tmp_path / "data", "y"))


@pytest.mark.parametrize(
    "ids",
    [
        pa.array(LONG_IDS),
        pa.array([2**64 - 2, 2**64 - 1], pa.uint64()),
        pa.array(map(Decimal, LONG_IDS), pa.decimal128(38, 0)),
        pa.array([Decimal(10**30 + 1), Decimal(10**30 + 2)], pa.decimal128(38, 0)),
    ],
)
def test_long_parquet_ids_stay_exact(ids, tmp_path):
    expected = [str(int(value)) for value in ids.to_pylist()]
    assert read_parquet_column(tmp_path, ids).c.tolist() == expected
    assert read_parquet_column(tmp_path, ids, id_column="c").index.tolist() == expected


def test_small_whole_decimals_are_numbers(tmp_path):
    counts = pa.array([Decimal(3), Decimal(4)], pa.decimal128(38, 0))
    assert read_parquet_column(tmp_path, counts).c.tolist() == [3, 4]


def test_long_csv_ids_stay_exact_and_nanoseconds_are_times(tmp_path):
    frame = read_text(tmp_path, "user,ts,y\n" + "".join(f"{value},{value},a\n" for value in LONG_IDS))
    assert frame.user.tolist() == list(map(str, LONG_IDS))
    assert set(frame.ts.dt.year) == {2017}


def test_int96_timestamp_after_2262(tmp_path):
    times = [dt.datetime(2024, 1, 1), dt.datetime(9999, 12, 31)]
    frame = read_parquet_column(tmp_path, pa.array(times), {"use_deprecated_int96_timestamps": True})
    assert frame.c.tolist() == times


@pytest.mark.parametrize(
    "vectors",
    [
        pa.array([[1.0, np.nan], [3.0, 4.0]]),
        pa.array([[1.0], [3.0, 4.0]]),
        pa.array([[1.0, np.nan, None], [3.0, 4.0]]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1, np.nan], [3, 4]], "float32")),
    ],
)
def test_float_lists_and_tensors_are_numbers(vectors, tmp_path):
    frame = read_parquet_column(tmp_path, vectors)
    np.testing.assert_equal(frame[["c.0", "c.1"]].to_numpy(), [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    ("declaration", "cell", "expected"),
    [
        ('"dd/MM/yyyy"', "01/02/2024", dt.datetime(2024, 2, 1)),
        ("'MM/dd/yy HH:mm'", "'01/02/24 19:30'", dt.datetime(2024, 1, 2, 19, 30)),
        ("yyyyMMdd", "20240201", dt.datetime(2024, 2, 1)),
        ("\"d MMM yyyy 'at' h a\"", "'1 Feb 2024 at 7 PM'", dt.datetime(2024, 2, 1, 19)),
        ("", "2024-02-01T19:30:00", dt.datetime(2024, 2, 1, 19, 30)),
    ],
)
def test_arff_date_format(declaration, cell, expected, tmp_path):
    text = f"@relation r\n@attribute c date {declaration}\n@attribute y real\n@data\n{cell},1\n?,2\n"
    assert read_text(tmp_path, text).c.tolist() == [expected, pd.NaT]


def test_arff_string_escapes(tmp_path):
    text = "@relation r\n@attribute c string\n@attribute y real\n@data\n" + r"'a\nb\tc\\n',1" + "\n"
    assert read_text(tmp_path, text + "d,2\n" * 40).c.tolist() == ["a\nb\tc\\n", *"d" * 40]


def test_libsvm_may_start_with_bare_labels(tmp_path):
    frame = read_text(tmp_path, "1\n-1 # no inputs\n1 2:0.5\n")
    assert frame.to_dict("list") == {"x1": [0, 0, 0], "x2": [0, 0, 0.5], "y": [1, -1, 1]}
