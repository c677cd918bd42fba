"""The `forecast` command, on long and wide tables."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

DAYS = pd.date_range("2026-01-05", periods=70)
LEVELS = {"north": 50.0, "south": 400.0, "west": 2000.0}
OPTIONS = "--horizon 7 --effort 0.05"


def make_sales(days):
    """Return a long table in which weekends sell twice as much."""
    sales = pd.MultiIndex.from_product([list(LEVELS), days], names=["shop", "day"]).to_frame(index=False)
    weekend_factor = np.where(sales["day"].dt.day_of_week < 5, 1, 2)
    noise = np.random.default_rng(0).normal(1, 0.01, len(sales))
    return sales.assign(sales=(sales["shop"].map(LEVELS) * weekend_factor * noise).round(1))


def assert_forecast_is_accurate(forecast, series_column, time_column):
    expected = make_sales(DAYS[-7:] + pd.Timedelta(days=7))
    forecast = forecast.sort_values([series_column, "step"])
    assert forecast[series_column].tolist() == expected["shop"].tolist()
    assert pd.to_datetime(forecast[time_column]).tolist() == expected["day"].tolist()
    assert forecast["prediction"].to_numpy() == pytest.approx(expected["sales"].to_numpy(), rel=0.06)


def test_a_long_table_with_a_backtest_and_a_report(run_command):
    make_sales(DAYS).to_csv("sales.csv", index=False)
    run_command(f"forecast sales.csv --target sales {OPTIONS} --backtest 2 --out out")
    forecast = pd.read_csv("out/forecast.csv")
    assert list(forecast) == ["shop", "day", "step", "prediction", "mean", "0.1", "0.9"]
    assert_forecast_is_accurate(forecast, "shop", "day")
    assert len(pd.read_csv("out/backtest.csv")) == 2 * 7 * len(LEVELS)
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["entities"], summary["time_column"], summary["rows"]) == (["shop"], "day", 210)
    assert "north" in Path("out/report.html").read_text()
    assert json.loads(run_command("inspect out --json").stdout)["rows"] == 210


def test_a_terminal_shows_each_stage(run_command, monkeypatch):
    monkeypatch.setattr(Console, "is_terminal", True)
    monkeypatch.setenv("TERM", "xterm")
    make_sales(DAYS[:30]).to_csv("sales.csv", index=False)
    output = run_command(f"forecast sales.csv --target sales {OPTIONS} --backtest 2 --out out").stderr
    stages = [
        "sales.csv: 90 rows",
        "Fitting on 90 rows",
        "Forecasting",
        "window 2 of 2",
        "Writing the report",
    ]
    assert [stage for stage in stages if stage not in output] == []


@pytest.mark.parametrize("target_option", ["", "--target units"])
def test_a_column_for_each_series(run_command, target_option):
    make_sales(DAYS).pivot(index="day", columns="shop", values="sales").to_csv("wide.csv")
    result = run_command(f"forecast wide.csv {target_option} {OPTIONS} --out out --no-report")
    assert "each of its 3 numeric columns is a series" in result.stderr
    assert_forecast_is_accurate(pd.read_csv("out/forecast.csv"), "series", "day")


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y"])
def test_a_column_for_each_date(run_command, date_format):
    wide = make_sales(DAYS).pivot(index="shop", columns="day", values="sales")
    wide.set_axis(DAYS.strftime(date_format), axis=1).to_csv("wide.csv")
    run_command(f"forecast wide.csv {OPTIONS} --out out --no-report")
    assert_forecast_is_accurate(pd.read_csv("out/forecast.csv"), "shop", "period")


def test_a_column_for_each_year(run_command):
    Path("wide.csv").write_text("country,2020,2021,2022,2023\nChile,5,5,5,5\nPeru,70,70,70,70\n")
    lines = run_command("forecast wide.csv --horizon 1 --effort 0.05 --out -").stdout.splitlines()
    assert [line.split(",")[:4] for line in lines[1:]] == [
        ["Chile", "2024", "1", "5.0"],
        ["Peru", "2024", "1", "70.0"],
    ]


def test_numbered_periods_and_totals_by_group(run_command):
    wide = pd.DataFrame(np.outer([1, 2, 4], np.full(30, 10.0)), columns=[f"d_{day}" for day in range(1, 31)])
    wide.insert(0, "item", ["a", "b", "c"])
    wide.insert(1, "region", ["east", "east", "west"])
    wide.to_csv("wide.csv", index=False)
    output = run_command(f"forecast wide.csv {OPTIONS} --group-by region --out -").stdout
    Path("totals.csv").write_text(output)
    totals = pd.read_csv("totals.csv").query("step == 7")
    assert totals["period"].tolist() == [37, 37]
    assert dict(zip(totals["region"], totals["mean"], strict=True)) == pytest.approx(
        {"east": 30, "west": 40}, rel=0.02
    )


@pytest.mark.parametrize(("part", "count"), [("Month", 12), ("Quarter", 4), ("Week", 52)])
def test_a_date_in_parts_is_joined(run_command, part, count):
    levels = [[2022, 2023], range(1, count + 1), ["a", "b"]]
    sales = pd.MultiIndex.from_product(levels, names=["Year", part, "shop"]).to_frame(index=False)
    sales.assign(sales=np.where(sales["shop"] == "a", 5, 70)).to_csv("sales.csv", index=False)
    lines = run_command(
        "forecast sales.csv --target sales --horizon 1 --effort 0.05 --out -"
    ).stdout.splitlines()
    assert [line.split(",")[:4] for line in lines[1:]] == [
        ["a", "2024-01-01", "1", "5.0"],
        ["b", "2024-01-01", "1", "70.0"],
    ]


def test_the_hour_is_joined_to_a_date_in_parts(run_command):
    times = pd.date_range("2026-01-05", periods=72, freq="h")
    parts = {name: getattr(times, name) for name in ("year", "month", "day", "hour")}
    pd.DataFrame(parts).assign(load=5.5).to_csv("load.csv", index=False)
    output = run_command("forecast load.csv --target load --horizon 2 --effort 0.05 --out -").stdout
    written = pd.to_datetime([line.split(",")[0] for line in output.splitlines()[1:]])
    assert written.tolist() == pd.date_range("2026-01-08", periods=2, freq="h").tolist()


def test_the_backtest_does_not_use_an_input_that_is_empty_in_the_future(run_command):
    footfall = np.random.default_rng(0).uniform(50, 150, 150).round(1)
    footfall[-3:] = np.nan
    days = pd.date_range("2025-01-06", periods=150)
    pd.DataFrame({"day": days, "footfall": footfall, "sales": 2 * footfall}).to_csv("both.csv", index=False)
    pd.read_csv("both.csv").dropna().to_csv("past.csv", index=False)
    options = "--target sales --horizon 3 --effort 0.05 --backtest 1 --no-report"
    for name in ("both", "past"):
        run_command(f"forecast {name}.csv {options} --out {name}")
    pd.testing.assert_frame_equal(pd.read_csv("both/backtest.csv"), pd.read_csv("past/backtest.csv"))


def test_numeric_ids_and_dates_are_written_as_they_were_read(run_command):
    sales = make_sales(DAYS[:21]).assign(shop=np.repeat([7, 12, 4_000_000_001], 21))
    sales.to_csv("sales.csv", index=False)
    run_command(
        "forecast sales.csv --target sales --horizon 1 --effort 0.05 --backtest 1 --out out --no-report"
    )
    for name, day in [("forecast", "2026-01-26"), ("backtest", "2026-01-25")]:
        written = pd.read_csv(f"out/{name}.csv", dtype=str)
        assert written["shop"].tolist() == ["7", "12", "4000000001"]
        assert (written == day).any(axis=1).all()


@pytest.mark.parametrize("options", ["past.csv --future future.csv", "both.csv"])
def test_future_inputs_are_used(run_command, options):
    sales = make_sales(pd.date_range("2025-01-06", periods=200))
    sales["promotion"] = np.random.default_rng(1).random(len(sales)) < 0.3
    sales["sales"] *= 1 + sales["promotion"]
    is_future = sales["day"] > sales["day"].max() - pd.Timedelta(days=7)
    sales[~is_future].to_csv("past.csv", index=False)
    sales.assign(sales=sales["sales"].mask(is_future)).to_csv("both.csv", index=False)
    sales[is_future].assign(sales=None).to_csv("future.csv", index=False)
    run_command(f"forecast {options} --target sales --horizon 7 --effort 0.3 --out out --no-report")
    forecast = pd.read_csv("out/forecast.csv").sort_values(["shop", "step"])
    relative_errors = forecast["prediction"].to_numpy() / sales["sales"][is_future].to_numpy() - 1
    assert np.abs(relative_errors).mean() < 0.15  # It is about 0.25 without the promotions.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target sale --horizon 7 --out out", "Did you mean 'sales'"),
        ("--target sales --out out", "Missing option '--horizon'"),
        ("--horizon 7 --out out", "Missing option '--target'"),
        ("--target sales --horizon 7 --quantiles 90 --out out", "not in the range"),
    ],
)
def test_invalid_options_leave_no_output(run_failing_command, options, message):
    make_sales(DAYS).to_csv("sales.csv", index=False)
    assert message in run_failing_command(f"forecast sales.csv {options}")
    assert not Path("out").exists()


def test_a_pipe_may_be_sorted_by_series(run_command):
    text = make_sales(DAYS).to_csv(index=False)
    result = run_command(f"forecast - --target sales {OPTIONS} --out -", input=text)
    assert_forecast_is_accurate(pd.read_csv(io.StringIO(result.stdout)), "shop", "day")
    assert result.stderr == ""


def test_a_future_file_follows_the_history_and_its_mismatches_get_notes(run_command):
    history = make_sales(DAYS[:55]).assign(price=np.arange(165) % 3)
    history.to_csv("sales.csv", index=False, date_format="%d/%m/%Y")
    Path("future.csv").write_text("Shop,Day,Price,Comment\nnorth,01/03/2026,1,a\neast,02/03/2026,2,b\n")
    command = f"forecast sales.csv --target sales {OPTIONS} --future future.csv --group-by SHOP --out -"
    result = run_command(command)
    forecast = pd.read_csv(io.StringIO(result.stdout))
    assert (forecast["day"].min(), set(forecast["shop"])) == ("2026-03-01", {"east", *LEVELS})
    for expected_text in ("['Comment']", "only 2 of the 7 periods", "such as 'east'"):
        assert expected_text in result.stderr


def test_a_column_of_totals_after_the_periods_is_not_used(run_command):
    wide = make_sales(DAYS).pivot(index="shop", columns="day", values="sales")
    wide.columns = wide.columns.strftime("%Y-%m-%d")
    wide.assign(Total=wide.sum(axis=1)).to_csv("wide.csv")
    run_command(f"forecast wide.csv {OPTIONS} --no-report --out out")
    assert_forecast_is_accurate(pd.read_csv("out/forecast.csv"), "shop", "period")
    assert "Total" not in json.loads(run_command("inspect out --json").stdout)["columns"]


def test_a_year_and_a_month_name_are_joined(run_command):
    months = pd.date_range("2023-01-01", periods=26, freq="MS")
    table = pd.DataFrame({"Year": months.year, "Month": months.month_name(), "sales": 5.5})
    table.to_csv("sales.csv", index=False)
    output = run_command(f"forecast sales.csv --target sales {OPTIONS} --out -").stdout
    assert output.splitlines()[1].startswith("2025-03-01,1,")


def test_group_by_none_gives_the_total_of_all_series(run_command):
    make_sales(DAYS).to_csv("sales.csv", index=False)
    output = run_command(f"forecast sales.csv --target sales {OPTIONS} --group-by none --out -").stdout
    forecast = pd.read_csv(io.StringIO(output))
    assert len(forecast) == 7
    assert forecast["mean"][0] == pytest.approx(sum(LEVELS.values()), rel=0.05)


def test_predict_reads_a_file_with_the_time_format_of_the_forecast(run_command):
    make_sales(DAYS).to_csv("sales.csv", index=False, date_format="Tag %j %Y")
    run_command(
        f"forecast sales.csv --target sales {OPTIONS} --time-format 'Tag %j %Y' --no-report --out out"
    )
    Path("new.csv").write_text("shop,day\nsouth,Tag 080 2026\n")
    [_, line] = run_command("predict out new.csv").stdout.splitlines()
    assert float(line.split(",")[1]) == pytest.approx(2 * LEVELS["south"], rel=0.06)


def test_the_output_directory_is_not_named_like_a_csv_file(run_failing_command):
    assert "names a directory" in run_failing_command(f"forecast data.csv {OPTIONS} --out forecast.csv")
