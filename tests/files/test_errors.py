"""A file that cannot be read as it is gets a message with the location, the cause and the option."""

import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest

from sail_strategies.io import FileOptions, InputError, Table

ROWS = "".join(f"{n}.5,a\n" for n in range(30_000))


def build_empty_workbook():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
        archive.writestr("[Content_Types].xml", "")
    return buffer.getvalue()


def corrupt_bytes(content):
    return content[:500] + bytes(200) + content[700:]


INVALID_FILES = {
    "empty": ("", "no rows"),
    "header only": ("x,y\n", "no rows"),
    "misspelt target": ("x,yy\n1,a\n", "Unknown target column 'y'. Did you mean 'yy'?"),
    "target only among the values": ("x,label\n1,y\n2,n\n", "Unknown target column 'y'"),
    "target alone": ("y\na\nb\n", "no column is left"),
    "repeated name": ("x,x,y\n1,2,a\n", "line 1 .* 'x' 2 times"),
    "repeated Parquet name": (pd.DataFrame({"x": [1], "x ": 2, "y": "a"}).to_parquet(), "'x' 2 times"),
    "an odd separator": ("x~y\n1~a\n", "--delimiter"),
    "no header": ("1.5,a\n2.5,b\n3.5,a\n", "no header.*--target 'column 2'"),
    "a sentinel": (
        "x,y\n" + "".join(f"1,{n % 20 or -200}\n" for n in range(1, 99)),
        "line 21.*--missing -200",
    ),
    "NA among codes": ("x,y\n1,EU\n2,NA\n", "'NA'.*--text 'y'.*--missing NA"),
    "a word for a target": (
        "x,y\n" + "1,2.5\n" * 10_000 + "1,oops\n",
        "--missing if it marks a missing value.$",
    ),
    "repeated header": ("x,y\nk,a\nx,y\nl,b\n", "line 3 repeats the header"),
    "joined files with byte-order marks": ("\ufeffx,y\nk,a\n" * 2, "line 3 repeats the header"),
    "late repeated header": ("x,y\n" + ROWS + "x,y\n1,a\n", "line 30002 repeats the header"),
    "cut UTF-16": ("x,y\n1,a\n".encode("utf-16")[:-1], "line 2 is not utf-16 text"),
    "two objects on a line": (
        '{"x": 1, "y": "a"}\n{"x": 1, "y": "a"},{"x": 1, "y": "a"}',
        "line 2 is not valid",
    ),
    "long row": ("x,y\n" + ROWS + "\n1,a,b\n", "line 30003 has 3 field"),
    "short row": ("x,y\n" + ROWS + "1", "line 30002 has 1 field"),
    "unclosed quote": ('x,y\n1,a\n2,"b\n3,c\n', "line 3 has a stray or unclosed quote"),
    "two stray quotes": ("x,y\n" + ROWS + '1,"a\n2,b\n3,"c\n', "line 30002 has a stray"),
    "late word": (
        "x,y\n" + ROWS + "oops,a\n",
        "line 30002: 'oops' in column 'x' is not a number.*--missing.*--text",
    ),
    "early word": ("Title\nx,y\n\n#DIV/0!,a\n" + ROWS, "line 4: '#DIV/0!'"),
    "after a line break in a cell": ('x,y\n1,"a\nb"\n' + ROWS + "oops,a\n", "line 30004: 'oops'"),
    "two decimal marks": ("x;y\n1,5;a\n2,5;a\n3.5;a\n", "line 4: '3.5'"),
    "thousands or fraction": ('x,y\n"1,234",a\n12,b\n', "'1,234' in column 'x'.*--decimal"),
    "points among semicolons": ("x;y\n1.234;a\n12;b\n", "'1.234' in column 'x'.*--decimal"),
    "day or month": ("x,y\n01/02/2024,a\n03/02/2024,b\n", "--dates day-first or --dates month-first"),
    "day or month beside ISO dates": ("a,x,y\n2024-01-20,01/02/2024,a\n", "'x' has dates like.*--dates"),
    "day or month after ISO dates": (
        "x,y\n" + "2024-01-20,a\n" * 10_000 + "01/02/2024,a\n",
        "line 10002: '01/02/2024'.*--dates",
    ),
    "numbers after None alone": ("x,y\n" + "None,a\n" * 10_000 + "1.5,a\n", "line 10002.*--missing None"),
    "numbers with a unit": ("x,y\n" + "".join(f"{n} kg,a\n" for n in range(50)), "line 2: '0 kg'"),
    "metres or millions": ("x,y\n" + "".join(f"1,{n}.5m\n" for n in range(50)), "'0.5m'.*plain number"),
    "impossible date": (
        "x,y\n2024-01-01,a\n2024-01-02,a\n2024-02-30,a\n",
        "line 4: '2024-02-30'.*not a date",
    ),
    "encoding": (("x,y\n" + ROWS + "1,é\n").encode("cp1252"), "line 30002 is not utf-8 text.*--encoding"),
    "totals": ("shop,x,y\na,1,2.5\nb,2,3.5\nTotal,3,6\n", "line 4 looks like a row of totals"),
    "late unnamed column": ("x,y,\n" + ROWS + "1,a,b\n", "line 30002 has a value for 'column 3'"),
    "infinite target": ("x,y\n1,2.5\n2,inf\n", "line 3: the target is inf"),
    "cut gzip": (gzip.compress(("x,y\n" + ROWS).encode())[:-900], "damaged or cut short"),
    "scrambled gzip": (corrupt_bytes(gzip.compress(("x,y\n" + ROWS).encode(), mtime=0)), "damaged|line"),
    "scrambled xz": (corrupt_bytes(lzma.compress(("x,y\n" + ROWS).encode(), preset=0)), "damaged"),
    "cut Parquet": (pd.DataFrame({"x": [1], "y": ["a"]}).to_parquet()[:-20], "cannot be read as Parquet"),
    "damaged workbook": (build_empty_workbook(), "cannot be read as a workbook"),
    "broken JSON": ('{"x": 1, "y": "a"}\n\n{"x": 2,\n', "line 3 is not valid JSON"),
    "late JSON key": ('{"x": 1, "y": "a"}\n' * 10_000 + '{"x": 1, "z": 2}', "line 10001 has a value for 'z'"),
    "small whole numbers": ("x,y\n" + "1,0\n1,3\n1,1\n" * 100, r"\(0, 1, 3\).*--task"),
    "a count that starts as 0 and 1": ("x,y\n" + "1,0\n1,1\n" * 10_000 + "1,2\n", "line 20002.*--task"),
    "a count with a word for gaps": ("x,y\n" + "1,0\n1,3\n1,1\n1,n.a.\n" * 9, "'n.a.'.*--missing.*--task"),
    "no labels": ("x,y\n1,\n2,\n", "'y' has no values"),
}


def read_labels(tmp_path, content, **options):
    path = tmp_path / "data"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = Table(path, FileOptions("y", **options), find_task=True)
    return table.task, np.concatenate([batch.y for batch in table]).tolist()


@pytest.mark.parametrize("case", INVALID_FILES)
def test_error_names_location_cause_and_option(case, tmp_path):
    content, message = INVALID_FILES[case]
    with pytest.raises(InputError, match=f"data: .*({message})"):
        read_labels(tmp_path, content)


@pytest.mark.parametrize(
    ("labels", "options", "task", "first"),
    [
        (["yes", "no"], {}, "classification", "yes"),
        (["None", "Mild"], {}, "classification", "None"),
        (["TRUE", "FALSE"], {}, "classification", "TRUE"),
        (["1.0", "0.0"], {}, "classification", 1),
        (["-1", "1"], {"task": "classification"}, "classification", -1),
        (["007", "008"], {"task": "classification"}, "classification", "007"),
        (["1" * 20, "2" * 20], {"task": "classification"}, "classification", "1" * 20),
        (["3", "4"], {"text": "y"}, "classification", "3"),
        (["3", "4"], {"task": "regression"}, "regression", 3.0),
        (["2.5", "NA"], {}, "regression", 2.5),
        (range(0, 900, 7), {}, "regression", 0.0),
        ([0] * 15_000 + [1, 2.5], {}, "regression", 0.0),
    ],
)
def test_task_and_label_types_follow_the_target(labels, options, task, first, tmp_path):
    found_task, y = read_labels(tmp_path, "x,y\n" + "".join(f"1,{label}\n" for label in labels), **options)
    assert (found_task, y[0], type(y[0])) == (task, first, type(first))


@pytest.mark.parametrize("option", ["delimiter", "decimal", "dates", "encoding", "task"])
def test_invalid_option_is_refused(option):
    with pytest.raises(ValueError, match=f"{option}.*'wrong'"):
        FileOptions(**{option: "wrong"})
