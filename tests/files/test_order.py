"""A file is learned in time order, however it was saved."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

from sail_strategies import read_batches
from sail_strategies.cli import main
from sail_strategies.io import FileOptions, InputError, ReaderConfig, Table
from sail_strategies.io.blocks import Block
from sail_strategies.io.ordering import sort_blocks
from sail_strategies.io.time_keys import TimeKey

TIMES = pd.date_range("2024-03-13", periods=100, freq="7h", unit="us").repeat(3)
rng = np.random.default_rng(0)
CLEAN = pd.DataFrame({"when": TIMES, "shop": list("ABC") * 100, "y": rng.normal(size=300).cumsum().round(2)})
ROW_ORDERS = {
    "newest first": CLEAN[::-1],
    "shop by shop": CLEAN.sort_values("shop", kind="stable"),
    "shop by shop, newest first": CLEAN.sort_values(["shop", "when"], ascending=[True, False]),
    "two files joined": pd.concat([CLEAN[150:], CLEAN[:150]]),
}
SMALL_LIMITS = {"max_block_rows": 1, "memory_spool_bytes": 4000, "sort_partition_bytes": 2000}
CONFIGS = {
    "in memory": ReaderConfig(),
    "spooled to disk": ReaderConfig(**SMALL_LIMITS),
    "parsed twice": ReaderConfig(**SMALL_LIMITS, disk_spool_bytes=1),
}
ZONES = ["Asia/Tokyo", "UTC", "America/New_York"]
TIME_SPELLINGS = {
    "epoch": lambda t: {"when": t.astype("int64") // 10**6},
    "serial": lambda t: {"when": (t - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")},
    "date and time": lambda t: {"when": t.dt.strftime("%d/%m/%Y"), "time": t.dt.strftime("%H.%M.%S")},
    "date and hour": lambda t: {"when": t.dt.date, "hour": t.dt.hour},
    "offsets": lambda t: {"when": [v.tz_localize("UTC").tz_convert(ZONES[n % 3]) for n, v in enumerate(t)]},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.csv"


def write_and_read(path, frame, **options):
    frame.to_csv(path, index=False)
    batches = list(read_batches(path, "y", 40, **options))
    assert {len(y) for _, y in batches[:-1]} == {40}
    return pd.concat(X.assign(y=y) for X, y in batches)


def run_command(data, out, *options, **arguments):
    return CliRunner().invoke(
        main, ["run", str(data), "--target", "y", "--out", str(out), "--no-report", *options], **arguments
    )


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("order", ROW_ORDERS)
def test_rows_are_sorted_and_indexed_by_file_row(order, config, path):
    ROW_ORDERS[order].to_csv(path, index=False)
    table = Table(path, FileOptions("y"), 40, config=CONFIGS[config])
    batches = [piece.X.assign(y=piece.y) for piece in table]
    assert {len(batch) for batch in batches[:-1]} == {40}
    rows = pd.concat(batches)
    assert rows.to_dict("list") == CLEAN.to_dict("list") == ROW_ORDERS[order].iloc[rows.index].to_dict("list")
    assert "sorted by 'when'" in table.notes[0]


@pytest.mark.parametrize("options", [{}, {"ignore": "when"}, {"time_column": "when"}])
@pytest.mark.parametrize("spelling", TIME_SPELLINGS)
def test_rows_are_sorted_by_any_time_format(spelling, options, path):
    frame = ROW_ORDERS["shop by shop"]
    time_columns = TIME_SPELLINGS[spelling](frame.when)
    options = {name: list(time_columns) if name == "ignore" else value for name, value in options.items()}
    assert write_and_read(path, frame.assign(**time_columns), **options).y.tolist() == CLEAN.y.tolist()


@pytest.mark.parametrize("options", [{}, {"time_column": "year"}])
@pytest.mark.parametrize("order", ROW_ORDERS)
def test_rows_are_sorted_by_year_month_day_and_hour_columns(order, options, path):
    parts = {unit.title(): getattr(CLEAN.when.dt, unit) for unit in ("year", "month", "day", "hour")}
    assert (
        write_and_read(path, ROW_ORDERS[order].assign(**parts).drop(columns="when"), **options).y.tolist()
        == CLEAN.y.tolist()
    )


@pytest.mark.parametrize(
    ("year", "part", "format_part"),
    [
        ("Yr", "Month", lambda t: t.month_name()),
        ("year", "quarter", lambda t: t.quarter),
        ("date", "quarter", lambda t: "Q" + t.quarter.astype(str)),
    ],
)
def test_rows_are_sorted_by_year_and_month_name_or_quarter(year, part, format_part, path):
    times = pd.date_range("1990-01-01", periods=100, freq="QS").repeat(3)
    frame = pd.DataFrame({year: times.year, part: format_part(times), "shop": CLEAN.shop, "y": CLEAN.y})
    assert write_and_read(path, frame.sort_values("shop", kind="stable")).y.tolist() == CLEAN.y.tolist()


@pytest.mark.parametrize("spelling", ["epoch", "serial"])
def test_numeric_times_under_any_name_are_read_or_noted(spelling, path, caplog):
    frame = CLEAN.assign(**TIME_SPELLINGS[spelling](CLEAN.when))[::-1]
    assert write_and_read(path, frame.rename(columns={"when": "time"})).time.tolist() == TIMES.tolist()
    frame = frame.rename(columns={"when": "placed"})
    write_and_read(path, frame)
    assert "pass --time-column 'placed'" in caplog.text
    assert write_and_read(path, frame, time_column="placed").placed.tolist() == TIMES.tolist()


def test_weekday_column_is_not_a_sort_key(path, caplog):
    frame = CLEAN.assign(year=2024, month=CLEAN.when.dt.month, day=CLEAN.when.dt.day_of_week + 1)
    assert write_and_read(path, frame.drop(columns="when")).y.tolist() == CLEAN.y.tolist()
    assert not caplog.text


@pytest.mark.parametrize("step_count", [2, 50, 5000])
def test_disk_sort_is_stable_and_bounds_its_partitions(step_count):
    steps = np.random.default_rng(0).integers(step_count, size=5000)
    blocks = [
        Block({"step": pa.array(steps[rows])}, rows + 1, "typed") for rows in np.split(np.arange(5000), 20)
    ]
    key = TimeKey("step", lambda block: block.columns["step"].to_numpy().astype(float), None, True)
    key_sample = [entry for block in blocks for entry in key.add_block(block)]
    partitions = list(sort_blocks(blocks, {"step": pa.int64()}, key, key_sample, partition_count=8))
    row_numbers = np.concatenate([partition["row"] for partition in partitions])
    assert row_numbers.tolist() == np.argsort(steps, kind="stable").tolist()
    assert max(map(len, partitions)) < 2000


def test_shuffled_file_is_sorted_only_with_time_column(path, caplog):
    shuffled = CLEAN.sample(frac=1, random_state=0)
    assert write_and_read(path, shuffled).y.tolist() == shuffled.y.tolist()
    assert "date of birth" in caplog.text
    assert write_and_read(path, shuffled, time_column="when").when.tolist() == TIMES.tolist()


def test_birth_dates_and_keep_order_cause_no_sort(path, caplog):
    born = CLEAN.assign(born=rng.permutation(TIMES))
    assert write_and_read(path, born).y.tolist() == CLEAN.y.tolist()
    assert write_and_read(path, CLEAN[::-1], keep_order=True).y.tolist() == CLEAN.y.tolist()[::-1]
    assert not caplog.text


def test_row_without_time_follows_the_previous_row(path):
    frame = CLEAN.assign(when=CLEAN.when.mask(CLEAN.index == 100))[::-1]
    assert write_and_read(path, frame).y.tolist() == CLEAN.y.tolist()


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("order", ROW_ORDERS)
def test_unordered_pipe_is_refused(order, size, monkeypatch):
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(ROW_ORDERS[order].to_csv(index=False).encode()))
    )
    with pytest.raises(InputError, match=r"standard input.*'when'.*--keep-order"):
        list(Table("-", FileOptions("y"), size))


def test_pipe_accepts_a_few_late_rows(monkeypatch):
    frame = CLEAN.assign(when=CLEAN.when - pd.Timedelta("1D") * (CLEAN.index % 50 // 49))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(frame.to_csv(index=False).encode())))
    assert sum(len(piece.y) for piece in Table("-", FileOptions("y"))) == 300


@pytest.mark.parametrize("order", ["newest first", "shop by shop"])
def test_resumed_run_on_a_grown_unordered_file_matches_one_run(order, path, tmp_path):
    options = ["--time-column", "when", "--delay", "7h", "--strategy", "PrequentialTraining"]
    CLEAN.to_csv(path, index=False)
    assert run_command(path, tmp_path / "clean", *options).exit_code == 0
    for frame in ROW_ORDERS[order].query("index < 240"), ROW_ORDERS[order]:
        frame.to_csv(path, index=False)
        assert run_command(path, tmp_path / "grown", "--resume", *options).exit_code == 0
    clean, grown = (pd.read_csv(tmp_path / name / "predictions.csv") for name in ("clean", "grown"))
    pd.testing.assert_frame_equal(grown.drop(columns="row"), clean.drop(columns="row"))
    assert frame.y.iloc[grown.row].tolist() == grown.actual.tolist()


def test_compare_error_names_standard_input():
    result = CliRunner().invoke(main, ["compare", "-", "--target", "y"], input="x,y\n1,a\n2\n")
    assert "Error: standard input: line 3" in result.output
