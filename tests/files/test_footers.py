"""A closing row of totals is refused or skipped, and a last row of data is kept."""

import json

import numpy as np
import pandas as pd
import pytest

from sail_strategies import read_batches
from sail_strategies.io import InputError


def write_sales(tmp_path, row_count, last_line, columns=("day", "shop", "y")):
    days = pd.date_range("2024-01-01", periods=row_count, freq="h")
    frame = pd.DataFrame({"day": days, "shop": "A", "price": 2.5, "y": 100.5 + np.arange(row_count) % 7})
    text = frame[list(columns)].to_csv(index=False) + last_line.format(frame.y.sum()) + "\n"
    (tmp_path / "data.csv").write_text(text)
    return tmp_path / "data.csv"


def count_rows(path, **options):
    return sum(len(y) for _, y in read_batches(path, "y", 1000, **options))


@pytest.mark.parametrize("row_count", [5, 300, 10_000, 10_500])
@pytest.mark.parametrize("footer", ["Total,,{}", ",Total,{}", ",,{}", "Summe,,{}", "Yhteensä,,{}", ",,103.5"])
def test_footer_is_refused_or_skipped(footer, row_count, tmp_path):
    path = write_sales(tmp_path, row_count, footer)
    with pytest.raises(InputError, match=f"line {row_count + 2}.*--bad-lines"):
        count_rows(path)
    assert count_rows(path, bad_lines=tmp_path / "bad.jsonl") == row_count
    assert json.loads((tmp_path / "bad.jsonl").read_text())["line"] == row_count + 2


@pytest.mark.parametrize("footer", [",,{}", "Summe,,{}", "Gesamt,750,{}"])
def test_footer_of_a_file_without_times_is_refused(footer, tmp_path):
    with pytest.raises(InputError, match="line 302 looks like a row of totals"):
        count_rows(write_sales(tmp_path, 300, footer, ("shop", "price", "y")))


@pytest.mark.parametrize(
    "last_line", [",A,101.5", "2025-01-01,,101.5", "2025-01-01,Mean,101.5", "2025-01-01,,"]
)
def test_last_row_of_data_is_kept(last_line, tmp_path):
    assert count_rows(write_sales(tmp_path, 300, last_line)) == 301
