"""Each format, and each odd layout of a table, gives the rows of the plain CSV."""

import datetime as dt
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from forks import run_script

from sail_strategies import read_batches
from sail_strategies.io import FileOptions, InputError, Table

ROWS = {
    "x": [0.0, 2.5, np.nan, -1.0],
    "town": ["a", "New York", "it's, so", None],
    "y": ["up", "no", "up", "no"],
}
ARFF = """% A comment, with commas.
@RELATION toy
@attribute x REAL
@attribute 'town' {a, 'New York', "it's, so"}

@attribute y{up,no}
@data
"""


def read_columns(tmp_path, content, target="y", **options):
    path = tmp_path / "data"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    frame = pd.concat(X.assign(y=y) for X, y in read_batches(path, target, **options))
    return {name: [None if pd.isna(cell) else cell for cell in frame[name]] for name in frame}


def build_workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


FRAME = pd.DataFrame(ROWS)
RECORDS = FRAME.to_json(orient="records")
FILE_CONTENTS = {
    "ARFF": ARFF + "0,a,up,\n2.5, 'New York', no\n% between\n?,'it\\'s, so',up\n-1,?,no\n",
    "ARFF by hand": ARFF + "0 a up % first\n2.5\t'New York'\tno\n?,\"it's, so\",up %\n-1 ? no\n",
    "sparse ARFF": ARFF + "{}\n{0 2.5, 1 'New York', 2 no}\n{0 ?,1 \"it's, so\"}\n{0 -1,1 ?,2 no}\n",
    "JSON array": RECORDS,
    "indented JSON array": json.dumps(json.loads(RECORDS), indent=2),
    "JSON array under a key": f'{{"count": 4, "items": {RECORDS}}}',
    "workbook": build_workbook(notes=pd.DataFrame({"about": ["this"]}), rows=FRAME),
    "spaces": ' x    town   y\n 0  a up\n2.5 "New York"  no\nNA "it\'s, so" up \n-1 "" no\n',
    "R's row names": FRAME.set_axis(range(1, 5)).to_csv(index_label=False),
    "bytes in Parquet": FRAME.assign(town=FRAME.town.str.encode("utf-8")).to_parquet(),
}


@pytest.mark.parametrize("variant", FILE_CONTENTS)
def test_each_format_equals_plain_csv(variant, tmp_path):
    assert read_columns(tmp_path, FILE_CONTENTS[variant]) == read_columns(tmp_path, FRAME.to_csv(index=False))


def test_nominal_digits_in_arff_are_classes(tmp_path):
    path = tmp_path / "a"
    path.write_text("@relation r\n@attribute d {1,2}\n@attribute y {1,2,3}\n@data\n1,3\n2,1\n")
    table = Table(path, FileOptions("y"), find_task=True)
    assert (table.task, table.kinds) == ("classification", {"d": "text"})


def test_libsvm_columns_task_and_absent_indices(tmp_path):
    rows = read_columns(tmp_path, "# made by hand\n+1 1:0.5 3:2\n-1 2:7 # note\n")
    assert rows == {"x1": [0.5, 0], "x2": [0, 7], "x3": [2, 0], "y": [1, -1]}
    assert Table(tmp_path / "data", FileOptions("y"), find_task=True).task == "classification"
    (piece,) = Table(tmp_path / "data", FileOptions(), inputs=dict.fromkeys(["x1", "x9"], "number"))
    assert piece.X.to_numpy().tolist() == [[0.5, 0], [0, 0]]


def test_workbook_keeps_dates_and_needs_a_sheet_if_ambiguous(tmp_path):
    frame = pd.DataFrame({"day": [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 3, 4)], "y": [1.234, 2.0]})
    with pytest.raises(InputError, match=r"'May', 'June'.*--sheet"):
        workbook = build_workbook(May=frame[:1], June=frame)
        read_columns(tmp_path, workbook)
    assert read_columns(tmp_path, workbook, sheet="june") == frame.to_dict("list")


@pytest.mark.parametrize("text", ["1.5,up\n2.5,no\n3,up\n", "p,up\np,no\ne,up\n"])
def test_file_without_header_keeps_its_first_row(text, tmp_path):
    with pytest.raises(InputError, match=r"no header.*--target 'column 2'"):
        read_columns(tmp_path, text, "up")
    assert read_columns(tmp_path, text, "column 2")["y"] == ["up", "no", "up"]


@pytest.mark.parametrize("extra_rows", ["Ticker,ZZZ,ZZZ\nday,,\n", "UTC,USD,kg\n"])
def test_extra_header_rows_are_skipped(extra_rows, tmp_path):
    rows = "".join(f"2024-01-0{n},{n}.5,{n}.25\n" for n in range(1, 6))
    first = "Price" if "Ticker" in extra_rows else "day"
    assert read_columns(tmp_path, f"{first},x,y\n{extra_rows}{rows}") == read_columns(
        tmp_path, f"day,x,y\n{rows}"
    )


def test_numpy_comment_header_is_read(tmp_path):
    buffer = io.StringIO()
    np.savetxt(buffer, [[1.5, 2], [3, 4.5]], header="x y")
    assert read_columns(tmp_path, buffer.getvalue()) == {"x": [1.5, 3], "y": [2, 4.5]}


@pytest.mark.parametrize("orient", ["columns", "index", "split", "values"])
def test_unsupported_json_orientation_is_refused(orient, tmp_path):
    with pytest.raises(InputError, match="orient='records'"):
        read_columns(tmp_path, FRAME.to_json(orient=orient))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF + "0,a,up,{2}\n", "line 8 ends with a row's weight"),
        (b"ARROW1\0\0\xff\xff", "neither text, Parquet nor a workbook"),
        (
            "day,y\n2024-01-01,1\n2024-01-02,2\nTotal,3\n",
            "totals. Remove it, or skip it with --bad-lines FILE.$",
        ),
        ("day,y\n2024-01-01,1\n2024-01-02,2\nsoon,3\n", "'soon'.*marks a missing value.$"),
    ],
)
def test_errors_do_not_suggest_harmful_options(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_columns(tmp_path, content)


@pytest.mark.parametrize(("missing", "first"), [("-200", None), ("NaN", -200)])
def test_both_suggested_sentinel_options_work(missing, first, tmp_path):
    text = "x,y\n" + "".join(f"1,{n % 20 or -200}\n" for n in range(99))
    with pytest.raises(InputError, match=f"--missing {missing}"):
        read_columns(tmp_path, text)
    assert read_columns(tmp_path, text, missing=missing)["y"][0] == first


def test_quoted_digits_are_text_and_number_lists_are_columns(tmp_path):
    rows = [{"code": "7001", "price": "2.5", "at": {"xy": [1, 2.5]}, "tags": ["a"], "y": 0.5}]
    expected = {
        "code": ["7001"],
        "price": [2.5],
        "at.xy.0": [1],
        "at.xy.1": [2.5],
        "tags": ["['a']"],
        "y": [0.5],
    }
    assert read_columns(tmp_path, json.dumps(rows[0])) == expected
    assert read_columns(tmp_path, pd.DataFrame(rows).to_parquet()) == expected


@pytest.mark.parametrize("row", ["{}\ta\n", "a\t{}\n"])
def test_unpaired_quote_in_tsv_is_literal(row, tmp_path):
    cells = ['"Hi', "plain", '"So" she said', '5 inch"', '"last']
    assert cells in read_columns(tmp_path, "x\ty\n" + "".join(map(row.format, cells))).values()


def test_stray_quotes_that_merge_rows_get_a_note(tmp_path, caplog):
    read_columns(tmp_path, 'x,y\n"two\nlines",a\n')
    assert not caplog.text
    read_columns(tmp_path, 'x,y\n"Hi,a\nplain,b\n5 inch",a\n')
    assert "Line 4 ends a quoted cell whose lines look like rows" in caplog.text


def test_parquet_binary_and_nested_list_columns(tmp_path):
    frame = pd.DataFrame({"key": [b"\xff"], "m": [[[1, 2], [3, 4]]], "y": "a"})
    expected = {"key": [r"\xff"], "m.0.0": [1], "m.0.1": [2], "m.1.0": [3], "m.1.1": [4], "y": ["a"]}
    assert read_columns(tmp_path, frame.to_parquet()) == expected


def test_parquet_pandas_extension_types(tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2024-01", periods=600, freq="M"),
            "shop": pd.Categorical(list("abc") * 200),
            "bin": pd.arrays.IntervalArray.from_tuples([(0, 5), (5, 10)] * 300),
            "x": np.float32([-999.9, 0.5] * 300),
            "y": "a",
        }
    )
    path = tmp_path / "data"
    frame.to_parquet(path, row_group_size=250)
    batches = [X for X, _ in read_batches(path, "y", missing=-999.9)]
    assert list(map(len, batches)) == [100] * 6
    assert batches[0].iloc[1].tolist() == [dt.datetime(2024, 2, 1), "b", "(5, 10]", 0.5]
    assert batches[0].x.isna().sum() == 50


def test_cell_longer_than_the_csv_field_limit(tmp_path):
    assert read_columns(tmp_path, f'x,y\n"{"a; b" * 50_000}",c\n')["x"] == ["a; b" * 50_000]


@pytest.mark.xdist_group("forks")
def test_zip_on_standard_input():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.csv", "x,y\n1,a\n")
    code = "from sail_strategies import read_batches; print(*next(read_batches('-', 'y'))[1])"
    assert run_script(code, stdin=buffer.getvalue()) == "a\n"


def test_missing_marker_in_target_is_noted(tmp_path, caplog):
    text = "x,y\n1,yes\n2,NA\n3,no\n"
    assert read_columns(tmp_path, text)["y"] == ["yes", None, "no"]
    assert "'NA' is read as missing" in caplog.text
    assert read_columns(tmp_path, text, text="y")["y"] == ["yes", "NA", "no"]


def test_sentinel_in_input_gets_a_note(tmp_path, caplog):
    read_columns(tmp_path, "x,y\n" + "".join(f"{n % 20 or 9999},a\n" for n in range(99)))
    assert "--missing 9999" in caplog.text
