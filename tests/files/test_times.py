"""Times in unusual formats are read, or refused with an option that reads them."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import pytest

from sail_strategies import read_batches
from sail_strategies.data.inputs import read_inputs
from sail_strategies.io import FileOptions, InputError, Table

HOURS = pd.date_range("2023-12-28", periods=200, freq="h", unit="us")
WEEKS = pd.date_range("2018-01-01", periods=120, freq="7D", unit="us")
MONTH_STARTS = pd.date_range("2024-01-01", periods=12, freq="MS", unit="us")
GERMAN_MONTHS = "Januar,Februar,März,April,Mai,Juni,Juli,August,September,Oktober,November,Dezember"


def write_panel(tmp_path, **time_columns):
    """Write two shops one after the other. The target numbers the rows in time order."""
    shops = [pd.DataFrame(time_columns).assign(shop=shop) for shop in "AB"]
    frame = pd.concat(
        shop.assign(y=2 * np.arange(len(shop)) + index + 0.5) for index, shop in enumerate(shops)
    )
    frame.to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def read_sorted_panel(path, **options):
    rows = pd.concat(X.assign(y=y) for X, y in read_batches(path, "y", **options))
    assert rows.y.is_monotonic_increasing
    return rows[rows.shop == "A"]


def to_seconds(times):
    return [time.timestamp() for time in times]


@pytest.mark.parametrize("name", ["time", "MESS_DATUM", "obs"])
@pytest.mark.parametrize("time_format", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_compact_timestamps_are_times(name, time_format, tmp_path):
    digits = HOURS.strftime(time_format)
    assert read_sorted_panel(write_panel(tmp_path, **{name: digits}))[name].tolist() == HOURS.tolist()
    for values in digits, digits.astype("int64"):
        rows = read_inputs(pd.DataFrame({name: values, "x": 1.5}), None)
        assert rows.column(name).tolist() == to_seconds(HOURS)


@pytest.mark.parametrize("time_format", ["%H%M", "%H%M%S"])
@pytest.mark.parametrize("dtype", [str, "int64"])
@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Y%m%d"])
def test_digits_beside_a_date_are_its_time_of_day(date_format, dtype, time_format, tmp_path):
    times = HOURS + pd.Timedelta("30min")
    columns = {"date": times.strftime(date_format), "time": times.strftime(time_format).astype(dtype)}
    assert read_sorted_panel(write_panel(tmp_path, **columns)).date.tolist() == times.tolist()
    rows = read_inputs(pd.DataFrame(columns), None)
    assert rows.column("date").tolist() == to_seconds(times)
    row = {name: values[13] for name, values in columns.items()}
    assert read_inputs(row, rows.schema).has_inputs_of(rows[13:14])


@pytest.mark.parametrize("batch_size", [1, 100])
def test_model_of_a_file_reads_hhmm_in_later_dicts(batch_size, tmp_path):
    path = write_panel(tmp_path, date=HOURS.strftime("%F"), hour=100 * (HOURS.hour + 1))
    assert read_sorted_panel(path).date.tolist() == (HOURS + pd.Timedelta("1h")).tolist()
    X, _ = next(read_batches(path, "y", batch_size))
    rows = read_inputs({"date": "2024-02-01", "hour": 1930, "shop": "A"}, read_inputs(X, None).schema)
    assert rows.column("date").tolist() == [pd.Timestamp("2024-02-01 19:30").timestamp()]


@pytest.mark.parametrize(("name", "values"), [("time", HOURS.hour), ("prep_time", np.arange(200))])
def test_hours_and_minutes_are_not_taken_for_hhmm(name, values):
    rows = read_inputs(pd.DataFrame({"date": HOURS.normalize(), name: values}), None)
    assert rows.column(name).tolist() == list(values)


@pytest.mark.parametrize(
    "interval_format",
    [
        "{0:%d.%m.%Y %H:%M} - {1:%d.%m.%Y %H:%M} (CET)",
        "{0:%Y-%m-%d %H:%M} - {1:%H:%M}",
        "{0} to {1}",
        "{0:%FT%R}/{1:%FT%R}",
    ],
)
def test_an_interval_is_its_start(interval_format, tmp_path):
    intervals = [interval_format.format(start, start + pd.Timedelta("1h")) for start in HOURS]
    assert read_sorted_panel(write_panel(tmp_path, MTU=intervals)).MTU.tolist() == HOURS.tolist()
    assert read_inputs(pd.DataFrame({"MTU": intervals}), None).column("MTU").tolist() == to_seconds(HOURS)


def test_interval_without_spaces_is_not_a_utc_offset(tmp_path):
    intervals = [f"{start:%F %R}-{start + pd.Timedelta('1h'):%R}" for start in HOURS]
    assert read_sorted_panel(write_panel(tmp_path, MTU=intervals)).MTU.tolist() == HOURS.tolist()


@pytest.mark.parametrize(
    ("name", "times", "time_format"), [("time", HOURS, "%Y%m%d%H"), ("week", WEEKS, "%G%V")]
)
def test_quoted_digits_in_a_time_column_are_times(name, times, time_format, tmp_path):
    pd.DataFrame({name: times.strftime(time_format), "y": 0.5}).to_parquet(tmp_path / "data")
    assert next(read_batches(tmp_path / "data", "y", 200))[0][name].tolist() == times.tolist()


def test_non_iso_weeks_get_a_note_with_their_format(tmp_path, caplog):
    path = write_panel(tmp_path, week=WEEKS.shift(-3, "D").strftime("%Y%W").insert(0, "201700"))
    list(read_batches(path, "y"))
    assert "--time-format '%Y%W'" in caplog.text
    assert Table(path, FileOptions("y", time_format="%Y%W")).kinds["week"] == "time"


def format_in_german(time_format):
    months = GERMAN_MONTHS.split(",")
    return [time.strftime(time_format).format(months[time.month - 1]) for time in MONTH_STARTS]


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        (MONTH_STARTS.strftime("%Y年%m月%d日 %H:%M"), {"time_format": "%Y年%m月%d日 %H:%M"}),
        (MONTH_STARTS.strftime("%Y년 %m월"), {"time_format": "%Y년 %m월"}),
        (format_in_german("%d. {} %Y %H:%M"), {"month_names": GERMAN_MONTHS}),
        (format_in_german("{} %Y"), {"month_names": GERMAN_MONTHS}),
        (format_in_german("%d. {:.3} %Y"), {"month_names": GERMAN_MONTHS.split(",")}),
        (format_in_german("%d de {} de %Y"), {"month_names": GERMAN_MONTHS, "time_format": "%d de %b de %Y"}),
    ],
)
def test_unknown_formats_are_refused_with_options_that_read_them(texts, options, tmp_path):
    path = write_panel(tmp_path, Zeitpunkt=texts)
    with pytest.raises(InputError, match=r"'Zeitpunkt'.*--time-format.*--month-names"):
        read_sorted_panel(path)
    assert read_sorted_panel(path, **options).Zeitpunkt.tolist() == MONTH_STARTS.tolist()
    assert Table(path, FileOptions("y", text="Zeitpunkt")).kinds["Zeitpunkt"] == "text"


def test_unknown_format_beside_a_time_column_gets_a_note(tmp_path, caplog):
    read_sorted_panel(write_panel(tmp_path, day=MONTH_STARTS, due=MONTH_STARTS.strftime("%Y年%m月%d日")))
    assert re.search("'due'.*--time-format", caplog.text)


def test_unknown_format_in_a_frame_gets_a_warning():
    with pytest.warns(UserWarning, match="'due'.*pd.to_datetime"):
        read_inputs(pd.DataFrame({"due": MONTH_STARTS.strftime("%Y年%m月%d日")}), None, type_changes="revise")


def test_time_format_that_matches_no_column_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no column matches --time-format '%d/%m/%Y'.*'2023-12-28"):
        read_sorted_panel(write_panel(tmp_path, day=HOURS), time_format="%d/%m/%Y")


@pytest.mark.parametrize("name", ["week", "period", "YearWeek"])
@pytest.mark.parametrize("week_format", ["%G%V", "%G-%V", "%G_%V", "%G-W%V"])
def test_year_and_week_are_times(name, week_format, tmp_path):
    texts = WEEKS.strftime(week_format)
    assert read_sorted_panel(write_panel(tmp_path, **{name: texts}))[name].tolist() == WEEKS.tolist()
    rows = read_inputs(pd.DataFrame({name: texts}), None)
    assert rows.column(name).tolist() == to_seconds(WEEKS)
    assert read_inputs({name: texts[2]}, rows.schema).has_inputs_of(rows[2:3])


@pytest.mark.parametrize("week_format", ["%G%V", "%G-%V"])
def test_inferred_week_format_reads_a_file_whose_weeks_could_be_months(week_format, tmp_path):
    options = Table(
        write_panel(tmp_path, period=WEEKS.strftime(week_format)), FileOptions("y")
    ).inferred_options
    path = write_panel(tmp_path, period=WEEKS[:5].strftime(week_format))
    assert read_sorted_panel(path, **options).period.tolist() == WEEKS[:5].tolist()


def test_week_numbers_under_any_name_get_a_note(tmp_path, caplog):
    path = write_panel(tmp_path, key=WEEKS.strftime("%G%V"))
    list(read_batches(path, "y"))
    assert "--time-column 'key'" in caplog.text
    assert read_sorted_panel(path, time_column="key").key.tolist() == WEEKS.tolist()


@pytest.mark.parametrize(
    ("name", "prefix", "step_days"), [("d", "d_", 1), ("x", "Week ", 7), ("period", "W", 7)]
)
def test_numbered_periods_are_refused_with_the_format_that_reads_them(name, prefix, step_days, tmp_path):
    path = write_panel(tmp_path, **{name: [f"{prefix}{number}" for number in range(1, 500)]})
    with pytest.raises(InputError) as error:
        read_sorted_panel(path)
    time_format = re.search("--time-format '(.*?)'", str(error.value))[1]
    steps = read_sorted_panel(path, time_format=time_format)[name].diff().dropna()
    assert set(steps) == {dt.timedelta(days=step_days)}


@pytest.mark.parametrize(
    "texts",
    [
        [f"M{number}" for number in range(40)],
        [f"INV-2024-{number:04}" for number in range(40)],
        [f"{year}-{year % 100 + 1}" for year in range(2012, 2024)],
        [f"The order of {year} was sent at 10:30 to the wrong address" for year in range(2012, 2024)],
    ],
)
def test_codes_and_sentences_stay_text(texts, tmp_path):
    table = Table(write_panel(tmp_path, item=texts), FileOptions("y"))
    assert (table.kinds["item"], table.notes) == ("text", [])


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/New_York"])
@pytest.mark.parametrize("batch_size", [1, 7, 200])
def test_calendar_follows_the_utc_offset_of_each_row(zone, batch_size, tmp_path):
    noons = pd.date_range("2024-01-05 12:00", periods=100, freq="5D").tz_localize(zone)
    texts = noons.map(pd.Timestamp.isoformat)
    pd.DataFrame({"when": texts, "y": 0.5}).to_csv(tmp_path / "data.csv", index=False)
    file_batches = [X for X, _ in read_batches(tmp_path / "data.csv", "y", batch_size)]
    dict_batches = [
        [{"when": text} for text in texts[row : row + batch_size]] for row in range(0, 100, batch_size)
    ]
    for batches in file_batches, dict_batches:
        schema = None
        for X in batches:
            rows = read_inputs(X, schema)
            schema = rows.schema
            assert set(rows.local_time("when") % 86400) == {12 * 3600}
        assert set(schema.to_local_seconds(0, np.array(to_seconds(noons))) % 86400) == {12 * 3600}


def test_offsets_in_any_row_order_give_local_times():
    noons = pd.date_range("2024-01-05 12:00", periods=500).tz_localize("Europe/Berlin")
    texts = np.random.default_rng(0).permutation(noons.map(pd.Timestamp.isoformat))
    assert set(read_inputs(pd.DataFrame({"when": texts}), None).local_time("when") % 86400) == {12 * 3600}
