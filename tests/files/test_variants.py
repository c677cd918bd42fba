"""Variants of a table, as spreadsheets and exports write them, are read as the clean table."""

import bz2
import csv
import datetime as dt
import gzip
import io
import json
import lzma
import random
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

from sail_strategies.io import FileOptions, ReaderConfig, Table, read_batches
from sail_strategies.io.formats.delimited import parse_with_arrow

generator = random.Random(0)
CLEAN = pd.DataFrame(
    {
        "when": pd.date_range("2024-01-01", periods=120, freq="7h", unit="us"),
        "city": [generator.choice(["Orléans", "None", "NA", "New York", 'a, "b"; c']) for _ in range(120)],
        "amount": [round(generator.uniform(-5000, 5000), 2) for _ in range(120)],
        "visits": [float(generator.randrange(900)) for _ in range(120)],
        "sold": [generator.choice(["yes", "no"]) for _ in range(120)],
    }
)


def format_csv(frame=CLEAN, **options):
    return frame.to_csv(index=False, **options)


def format_amounts(format_amount):
    return CLEAN.assign(amount=CLEAN.amount.map(format_amount))


def edit_lines(edit):
    return "".join(line + "\n" for line in edit(format_csv().splitlines()))


def build_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("export/data.csv", content)
        archive.writestr("__MACOSX/._data.csv", "junk")
    return buffer.getvalue()


JSON = CLEAN.to_json(orient="records", lines=True, date_format="iso")
VARIANTS = {
    "clean": format_csv(),
    "semicolons": format_csv(sep=";"),
    "tabs": format_csv(sep="\t"),
    "bars": format_csv(sep="|"),
    "decimal commas": format_csv(sep=";", decimal=","),
    "quoted decimal commas": format_csv(decimal=","),
    "thousands commas": format_csv(format_amounts("{:,}".format)),
    "thousands points": format_csv(
        format_amounts(lambda x: f"{x:_}".replace(".", ",").replace("_", "."))
        .drop(columns="visits")
        .assign(visits=CLEAN.visits.astype(int))[CLEAN.columns],
        sep=";",
    ),
    "row numbers": CLEAN.to_csv(),
    "exponents": format_csv(format_amounts("{:.5e}".format), sep=";"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "byte-order mark": format_csv().encode("utf-8-sig"),
    "UTF-16": format_csv(sep="\t").encode("utf-16"),
    "Windows line ends": format_csv(lineterminator="\r\n"),
    "Mac line ends": format_csv(lineterminator="\r"),
    "split accents": unicodedata.normalize("NFD", format_csv()),
    "title": "Sold, by city\n\n" + format_csv(sep=";"),
    "title naming the target": "Bikes, sold, by city\n" + format_csv(),
    "padded title": "Export,,,,\nTarget,sold,,,\n,,,,\n" + format_csv(),
    "group names": "time,place,money,money,result\n" + format_csv(),
    "empty rows": edit_lines(
        lambda lines: ["", *lines[:9], "", "  ", ",-,-,,-", ",,,,", *lines[9:], ",,,,", ""]
    ),
    "empty columns": edit_lines(lambda lines: [f",{line},," for line in lines]),
    "ragged empty ends": edit_lines(lambda lines: [line + "," * (n % 3) for n, line in enumerate(lines, 1)]),
    "spaces": format_csv(CLEAN.map(" {} ".format).add_suffix(" ")),
    "upper-case target": format_csv(CLEAN.rename(columns={"sold": "SOLD"})),
    "day first": format_csv(date_format="%d/%m/%Y %H:%M"),
    "month first": format_csv(date_format="%m/%d/%y %I:%M %p"),
    "dotted dates": format_csv(date_format="%d.%m.%Y %H.%M.%S"),
    "month names": format_csv(date_format="%b %d, %Y %H:%M"),
    "weekdays": format_csv(date_format="%a %d/%m/%Y %H:%M"),
    "hours alone": format_csv(date_format="%m/%d/%Y %I %p"),
    "clock first": format_csv(date_format="%H:%M %d/%m/%Y"),
    "ctime": format_csv(date_format="%a %b %d %H:%M:%S %Y"),
    "web log": format_csv(date_format="%d/%b/%Y:%H:%M:%S +0100"),
    "short month names": format_csv(date_format="%d-%b-%y %H:%M"),
    "compact": format_csv(date_format="%Y%m%dT%H%M%S"),
    "year first": format_csv(date_format="%Y/%m/%d %H:%M:%S"),
    "time zone": format_csv(date_format="%Y-%m-%dT%H:%M:%S+02:00"),
    "gzip": gzip.compress(format_csv().encode()),
    "bzip2": bz2.compress(format_csv().encode()),
    "xz": lzma.compress(format_csv().encode()),
    "zip": build_zip(format_csv()),
    "JSON Lines": JSON,
    "gzipped JSON Lines": gzip.compress(JSON.encode("utf-8-sig")),
    "Parquet": CLEAN.to_parquet(),
    "Parquet with categories and zones": CLEAN.assign(
        city=CLEAN.city.astype("category"), when=CLEAN.when.dt.tz_localize("Asia/Tokyo")
    )
    .set_axis(np.arange(120) ** 2)
    .to_parquet(),
    "gzipped Parquet": gzip.compress(CLEAN.to_parquet()),
}


def read_in_blocks(path, options, batch_size, **limits):
    table = Table(path, options, batch_size, config=ReaderConfig(**limits))
    return [(piece.X, piece.y) for piece in table]


def assert_clean(path, max_block_rows=10_000, **options):
    batches = read_in_blocks(path, FileOptions("sold", **options), 50, max_block_rows=max_block_rows)
    assert [len(y) for _, y in batches] == [50, 50, 20]
    read = pd.concat([X.assign(sold=y) for X, y in batches]).astype({"sold": object})
    read["when"] = read.when.dt.tz_localize(None)
    pd.testing.assert_frame_equal(read, CLEAN.astype({"city": object, "sold": object}))


@pytest.mark.parametrize("max_block_rows", [1, 10_000])
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_equals_the_clean_table(variant, max_block_rows, tmp_path):
    content = VARIANTS[variant]
    path = tmp_path / "data [copy]"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert_clean(path, max_block_rows)


def test_zstandard_file_is_read(tmp_path):
    path = tmp_path / "data.csv.zst"
    with xopen(path, "wt", threads=0) as file:
        file.write(format_csv())
    assert_clean(path)


@pytest.mark.parametrize(("saved", "named"), [("cp1252", "cp1252"), ("utf-8-sig", "utf-8")])
def test_encoding_option(saved, named, tmp_path):
    path = tmp_path / "data.csv"
    path.write_bytes(format_csv(quoting=csv.QUOTE_ALL).encode(saved))
    assert_clean(path, encoding=named)


def read_column(tmp_path, cells, separator=",", **options):
    lines = [f"x{separator}y", *(f"{cell}{separator}a" for cell in cells)]
    path = tmp_path / "data.csv"
    path.write_text("\n".join(lines))
    return pd.concat(X for X, _ in read_batches(path, "y", **options)).x.tolist()


@pytest.mark.parametrize(("last", "separator"), [("2.5", ","), ("2,5", ";")])
def test_fraction_after_100_000_integers(last, separator, tmp_path):
    assert read_column(tmp_path, [*range(100_000), last], separator)[-2:] == [99_999, 2.5]


@pytest.mark.parametrize(
    ("late", "value"), [("7", 7), ("rain", "rain"), ("2024-03-04", dt.datetime(2024, 3, 4))]
)
def test_empty_column_is_typed_by_a_late_value(late, value, tmp_path):
    assert read_column(tmp_path, [""] * 20_000 + [late])[-1] == value


def test_date_order_is_inferred_from_a_later_row(tmp_path):
    assert read_column(tmp_path, ["01/02/2024"] * 20_000 + ["13/02/2024"])[0] == dt.datetime(2024, 2, 1)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "NA", "None", "?", "", "2"], {}, [1, np.nan, np.nan, np.nan, np.nan, 2]),
        (["-200", "-200.0", "3"], {"missing": -200}, [np.nan, np.nan, 3]),
        (["NA", "EU", "unknown"], {"missing": "unknown"}, ["NA", "EU", None]),
        (["007", "7"], {"text": "x"}, ["007", "7"]),
        (["2", "3", "4", "5more", "5more"], {}, ["2", "3", "4", "5more", "5more"]),
        (["2020_01", "2020_02"], {}, ["2020_01", "2020_02"]),
        (["TRUE", "false"], {}, [1, 0]),
        (["None", "None"], {}, ["None", "None"]),
        (["None"] * 20_000 + ["Easter"], {}, ["None"] * 20_000 + ["Easter"]),
        (["None"] * 20_000 + ["3"], {"missing": "None"}, [np.nan] * 20_000 + [3]),
        *(([cell], {}, [cell]) for cell in ("10-19", "A7", "May", "Mon 5", "10.1.2.3", "1.2.3")),
        (["1st Sept 2024"], {}, [dt.datetime(2024, 9, 1)]),
        *(
            ([cell], {}, [dt.datetime(1999, 3, 1)])
            for cell in ("03-1999", "1999 Mar", "1999-Mar", "Mar1999", "1999-3", "March 1999", "1999M03")
        ),
        (
            ["$(1.5)", "$ -", "$1.5m", "2.5bn", "Rs. 7", "8 kr", "21.5°C"],
            {},
            [-1.5, 0, 1.5e6, 2.5e9, 7, 8, 21.5],
        ),
        (["3,2000"], {"separator": ";"}, [3.2]),
        (["1.234", "5.678"], {}, [1.234, 5.678]),
        (["1.234", "5.678"], {"decimal": ","}, [1234, 5678]),
        (["01/02/2024"], {"dates": "month-first"}, [dt.datetime(2024, 1, 2)]),
        (["-200"] * 10_000 + ["fog"], {"missing": -200}, [np.nan] * 10_000 + ["fog"]),
        (["1900-01-01"] * 10_000 + ["7"], {"missing": "1900-01-01"}, [np.nan] * 10_000 + [7]),
    ],
)
def test_cell_values(cells, options, expected, tmp_path):
    np.testing.assert_equal(read_column(tmp_path, cells, **options), expected)


def test_missing_option_accepts_a_date(tmp_path):
    cells = read_column(tmp_path, ["1900-01-01", "2024-01-02"], missing="1900-01-01")
    assert cells == [pd.NaT, dt.datetime(2024, 1, 2)]


@pytest.mark.parametrize(
    ("values", "expects_note"), [(CLEAN.sold, True), (CLEAN.sold[::-1].to_numpy(), False)]
)
def test_copy_of_the_target_gets_a_note(values, expects_note, tmp_path):
    path = tmp_path / "data.csv"
    path.write_text(format_csv(CLEAN.assign(outcome=values)))
    assert ("'outcome' repeats the target" in "".join(Table(path, FileOptions("sold")).notes)) == expects_note


def test_parquet_codes_are_not_dates(tmp_path):
    path = tmp_path / "data"
    pd.DataFrame({"x": ["010203", "1,2,3", "20240105"], "y": "a"}).to_parquet(path)
    assert Table(path, FileOptions("y")).kinds == {"x": "text"}


def test_nested_and_absent_json_keys(tmp_path):
    rows = [{"user": {"age": 30}, "y": "a", "note": "x"}, {"y": "b", "user": None}]
    path = tmp_path / "data.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    ((X, _),) = read_batches(path, "y")
    np.testing.assert_equal(X.to_dict("list"), {"user.age": [30, np.nan], "note": ["x", None]})


def test_id_time_and_ignored_column_roles(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("Key,When,junk,x,y\n007,2024-01-05,?!,1,0\n008,2024-01-06,,2,\n")
    (batch,) = Table(path, FileOptions("y", time_column="when", id_column="key", ignore=["junk", "when"]))
    assert batch.X.to_dict() == {"x": {"007": 1, "008": 2}}
    assert batch.y.tolist() == [0, None]
    assert batch.times.tolist() == [dt.datetime(2024, 1, 5), dt.datetime(2024, 1, 6)]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.text('ab,;"\n é', max_size=6).map("x{}x".format), min_size=1, max_size=12),
    st.sampled_from(",;\t"),
    st.integers(1, 5),
)
def test_text_is_unchanged_for_any_block_size(tmp_path_factory, cells, delimiter, size):
    path = tmp_path_factory.mktemp("text") / "data.csv"
    path.write_text(format_csv(pd.DataFrame({"y": cells, "x": cells[::-1]}), sep=delimiter), "utf-8")
    batches = read_in_blocks(
        path, FileOptions("y", delimiter=delimiter), size, max_block_rows=1, min_arrow_lines=1
    )
    assert [cell for _, y in batches for cell in y] == cells
    assert [cell for X, _ in batches for cell in X.x] == cells[::-1]
    assert all(len(y) == size for _, y in batches[:-1])


def test_arrow_and_csv_parsers_agree(tmp_path):
    def read_or_fail(min_arrow_lines):
        options = FileOptions("y", text=["x", "y"])
        try:
            batches = read_in_blocks(path, options, 2, max_block_rows=1, min_arrow_lines=min_arrow_lines)
        except ValueError as error:
            return str(error)
        return [(X.to_json(), y.tolist()) for X, y in batches]

    generator = random.Random(0)
    path = tmp_path / "data.csv"
    regular_cells = ["a", "é b", "", " c ", "-", '"d"', '""', '"e,""f"""', '"g\nh"']
    irregular_cells = ['"', '5" nail', ' "i,j"', '"k"l', '"m" ', "n,o", "\n", "\0"]
    valid_file_count = 0
    for _ in range(200):
        cells = iter(generator.choices(regular_cells * 4 + irregular_cells, k=10))
        path.write_text("x,y\n" + "\n".join(map(",".join, zip(cells, cells, strict=True))), "utf-8")
        arrow_result = read_or_fail(min_arrow_lines=1)
        assert arrow_result == read_or_fail(min_arrow_lines=1000), path.read_text("utf-8")
        if isinstance(arrow_result, list):
            valid_file_count += 1
    assert 50 < valid_file_count < 190


@pytest.mark.parametrize("separator", ",;\t|")
def test_regular_rows_are_parsed_by_arrow(separator):
    lines = format_csv(sep=separator).splitlines(keepends=True)[1:]
    columns = parse_with_arrow(lines, separator, list(CLEAN))
    assert columns[1].to_pylist() == CLEAN.city.tolist()


def test_repeated_ids_keep_their_rows(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("id,x,z,y\n7,a,1,0\n7,b,2,1\n3,c,3,1\n")
    ((X, y),) = read_batches(path, "y", id_column="id")
    assert list(X.assign(y=y).itertuples()) == [("7", "a", 1, 0), ("7", "b", 2, 1), ("3", "c", 3, 1)]


def test_json_keys_that_name_one_column_lose_no_value(tmp_path):
    rows = [{"a.b": 1}, {"a.b ": 2}, {"a": {"b": 3}}]
    path = tmp_path / "data.jsonl"
    path.write_text("\n".join(json.dumps(row | {"y": "a"}) for row in rows))
    ((X, _),) = read_batches(path, "y")
    assert X.to_dict("list") == {"a.b": [1, 2, 3]}


def test_target_beyond_int64_keeps_its_value(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x,y\n1,1e30\n2,1\n")
    ((_, y),) = read_batches(path, "y")
    assert y.tolist() == [1e30, 1]


def test_lone_surrogate_in_json_is_escaped(tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text(r'{"x": "cut \ud83d", "y": "a"}')
    ((X, _),) = read_batches(path, "y")
    assert X.x.tolist() == [r"cut \ud83d"]
