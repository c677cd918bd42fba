"""Directories, glob patterns and lists of files are read as one table, in time order."""

import json

import numpy as np
import pandas as pd
import pytest

from sail_strategies import read_batches
from sail_strategies.io import FileOptions, InputError, Table, is_live

DAYS = pd.date_range("2024-01-25", periods=12, unit="us")
SALES = pd.DataFrame({"day": DAYS.repeat(3), "shop": ["A", "B b", "C/c"] * 12, "y": np.arange(36) + 0.5})


def read_frame(source, **options):
    batches = [X.assign(y=y) for X, y in read_batches(source, "y", 5, **options)]
    assert {len(batch) for batch in batches[:-1]} <= {5}
    return pd.concat(batches)


def assert_equals_sales(frame):
    assert frame[list(SALES)].to_dict("list") == SALES.to_dict("list")


def write_daily_files(directory, name_format):
    for day, rows in SALES.groupby("day"):
        rows.to_csv(directory / day.strftime(name_format), index=False)


@pytest.mark.parametrize("keys", [["shop"], ["day"], ["shop", "day"]])
def test_partitioned_parquet_directory(keys, tmp_path):
    SALES.to_parquet(tmp_path / "sales", partition_cols=keys)
    (tmp_path / "sales" / "_SUCCESS").touch()
    assert not is_live(tmp_path / "sales")
    assert_equals_sales(read_frame(tmp_path / "sales"))
    assert_equals_sales(read_frame(f"{tmp_path}/sales/**/*.parquet"))


@pytest.mark.parametrize("name_format", ["%Y-%m-%d.csv", "%a %d.csv.gz"])
def test_daily_files_as_directory_glob_or_list(name_format, tmp_path):
    write_daily_files(tmp_path, name_format)
    for source in tmp_path, str(tmp_path / "*.csv*"), sorted(tmp_path.iterdir(), reverse=True):
        assert_equals_sales(read_frame(source))


def test_files_without_times_are_in_numeric_name_order(tmp_path):
    for number in range(12):
        (tmp_path / f"part-{number}.csv").write_text(f"x,y\n1,{number}.5\n")
    assert read_frame(tmp_path).y.is_monotonic_increasing


def test_files_may_differ_in_format_column_order_and_types(tmp_path):
    rows = SALES.assign(price=[1] * 18 + [1.5] * 18)
    rows[24:].to_csv(tmp_path / "a.csv", index=False)
    rows[12:24][["y", "price", "shop", "day"]].to_parquet(tmp_path / "b.parquet")
    rows[:12].astype({"price": int}).to_parquet(tmp_path / "c.parquet")
    frame = read_frame(tmp_path)
    assert_equals_sales(frame)
    assert frame.price.tolist() == rows.price.tolist()


def test_error_names_the_file_line_and_column(tmp_path):
    write_daily_files(tmp_path, "%a %d.csv")
    (tmp_path / "late.csv").write_text("day,shop,y\n2024-01-26,D,1.5\n2024-01-27,D,oops\n")
    with pytest.raises(InputError, match=r"line 3 of late\.csv: 'oops'") as error:
        read_frame(tmp_path)
    assert (error.value.line, error.value.column) == (3, "y")


def test_unrelated_file_and_empty_match_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no file"):
        Table(tmp_path, FileOptions("y"))
    write_daily_files(tmp_path, "%F.csv")
    with pytest.raises(InputError, match="matches no file"):
        Table(str(tmp_path / "*.tsv"), FileOptions("y"))
    (tmp_path / "shops.txt").write_text("shop,town\nA,Leeds\n")
    with pytest.raises(InputError, match=r"in shops\.txt, there is no column 'y'"):
        read_frame(tmp_path)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("is_nested", [False, True])
def test_json_with_a_list_for_each_column(is_nested, indent, tmp_path):
    columns = SALES[::-1].astype({"day": str}).to_dict("list")
    document = {"latitude": 52.5, "daily": columns} if is_nested else columns
    (tmp_path / "data.json").write_text(json.dumps(document, indent=indent) + "\n")
    assert_equals_sales(read_frame(tmp_path / "data.json"))


def test_json_lists_of_unequal_length_are_refused(tmp_path):
    (tmp_path / "data.json").write_text('{"x": [1, 2], "y": [1]}')
    with pytest.raises(InputError, match="'x' has 2, and 'y' has 1"):
        read_frame(tmp_path / "data.json")
