"""Parse strings as dates and times of day without a declared format."""

import datetime as dt
import math
import re
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, get_args

from dateutil import parser

from .ambiguity import AmbiguousValueError

DateOrder = Literal["day-first", "month-first", "year-first"]

EPOCH = dt.datetime(1970, 1, 1)
SECONDS_PER_DAY = 86_400
FIRST_TWO_DIGIT_YEAR = 1940
"""Two-digit years lie in the hundred years that start here."""
MAX_DATE_LENGTH = 80
"""Characters. Longer text is not given to dateutil, which is slow."""
DATE_PREFIX_LENGTH = len("31/01/2024 ")
YEAR_MONTH_DAY_INDICES = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}

AMBIGUOUS_DATE_PATTERN = re.compile(r"(?<![\w:./-])(\d\d?)[-/.\s]+(\d\d?)[-/.\s]+(\d{4}|\d\d)(?![\d:])")
"""A date such as 01/02/2024, whose meaning depends on a `DateOrder`."""
MONTH_REGEX = r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
YEAR_REGEX = r"(?:18|19|20)\d\d"
SUBPERIOD_REGEX = rf"[MQW]?\d\d?|{MONTH_REGEX}[a-z]*"
FULL_DATE_PATTERN = re.compile(
    rf"\d{{4}}[-/. ]\d|\d{{8}}[T ]|\d.*{MONTH_REGEX}|{MONTH_REGEX}.*\d", re.IGNORECASE
)
PERIOD_PATTERN = re.compile(
    rf"(?:(?P<before>{SUBPERIOD_REGEX})(?:[-/]|,? +)?(?<!\d))?"
    rf"(?P<year>{YEAR_REGEX})"
    rf"(?(before)|(?!\d)[-/ ]?(?P<after>{SUBPERIOD_REGEX}))"
    rf"|(?P<month>{MONTH_REGEX})-(?P<short_year>\d\d)",  # Mar-24, as a spreadsheet shows a month.
    re.IGNORECASE,
)
DATE_AND_CLOCK_REGEX = r"^(?P<date>.{6,}?)[T,:\s]+(?P<clock>\d\d?(?:[:.]\d\d|\s?[AaPp][Mm]).*)$"
INTERVAL_REGEX = (
    "^(?:(.{8,}?:.*?) (?:-|\N{EN DASH}|to) [0-9].*:.*"
    "|([^:]{8,}?) (?:-|\N{EN DASH}|to) [^:]{8,}"
    r"|(\d{4}-\d\d-\d\d[^/]*)/\d{4}-.*)$"
)
"""An interval such as "31.01.2024 00:00 - 01:00" or "2024-01-01/2024-01-07". One group is its start."""
INTERVAL_START = r"\1\2\3"
MAX_UTC_OFFSET = 14 * 3600
CLOCK_PATTERN = re.compile(
    r"\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?(\s?[ap]m|Z)?|[0-2]\d\.[0-5]\d\.[0-5]\d", re.IGNORECASE
)


class FixedCenturyParserInfo(parser.parserinfo):
    """Expand two-digit years by a fixed rule. The rule of dateutil depends on today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if year >= 100 or century_specified:
            return year
        return FIRST_TWO_DIGIT_YEAR + (year - FIRST_TWO_DIGIT_YEAR) % 100


PARSER_INFO = FixedCenturyParserInfo()


def parse_time(text: str, order: DateOrder | None) -> dt.datetime | None:
    """Parse `text` as a time, with its UTC offset if it has one. Return None if it is not a time.

    A period or an interval gives its start. `order` is needed for dates such as 01/02/2024.

    >>> str(parse_time("31/01/70 7:30 PM", "day-first")), str(parse_time("2024-Q2", None))
    ('1970-01-31 19:30:00', '2024-04-01 00:00:00')
    """
    if text[4:5] == "-" == text[7:8]:
        try:
            return dt.datetime.fromisoformat(text)
        except ValueError:
            pass
    text = strip_interval_end(text)
    # Dates and times of day repeat, so parsing them separately makes their caches effective.
    parts = re.match(DATE_AND_CLOCK_REGEX, text)
    date = parse_date(parts["date"], order) if parts else None
    clock = parse_time_of_day(parts["clock"]) if parts and date else None
    if date is None or clock is None:
        return parse_date(text, order)
    seconds, offset = clock
    zone = None if math.isnan(offset) else dt.timezone(dt.timedelta(seconds=offset))
    return (date + dt.timedelta(seconds=seconds)).replace(tzinfo=zone)


def strip_interval_end(text: str) -> str:
    """Return the start of `text` if it is an interval of two times, and otherwise `text` itself."""
    has_separator = text.count(" ") > 1 or (text[4:5] == "-" and "/" in text)
    return re.sub(INTERVAL_REGEX, INTERVAL_START, text) if has_separator else text


@lru_cache(maxsize=2**15)
def parse_date(text: str, order: DateOrder | None) -> dt.datetime | None:
    """Parse all of `text` as a period or a date with an optional time. It is slow unless it is cached."""
    with suppress(ValueError, ArithmeticError):
        period = PERIOD_PATTERN.fullmatch(text)
        if period:
            return _get_period_start(period)
        # dateutil would silently swap the day and the month of 01/02/2024.
        numeric_date = AMBIGUOUS_DATE_PATTERN.search(text)
        if numeric_date:
            date = _build_date(numeric_date.groups(), order)
            if date is None or numeric_date[0] == text:
                return date
            text = text.replace(numeric_date[0], f"{date:%Y-%m-%d}")
        if len(text) <= MAX_DATE_LENGTH and FULL_DATE_PATTERN.search(text):
            # dateutil fills in absent fields, so a complete date is one that no default changes.
            first = _parse_with_dateutil(text, dt.datetime(1, 1, 1))
            second = _parse_with_dateutil(text, dt.datetime(2, 2, 2))
            is_plausible = first.year >= 1000 and not abs(get_utc_offset(first)) > MAX_UTC_OFFSET
            return first if is_plausible and first == second else None
    return None


def _parse_with_dateutil(text: str, default: dt.datetime) -> dt.datetime:
    """By itself, dateutil would invert GMT+1, and take a zone's abbreviation for the machine's zone."""
    text = re.sub(r"(GMT|UTC)(?=[-+]\d)", "", text)
    return parser.parse(text, PARSER_INFO, default=default, tzinfos=lambda name, offset: offset)


def _get_period_start(period: re.Match[str]) -> dt.datetime:
    year = PARSER_INFO.convertyear(int(period["year"] or period["short_year"]))
    subperiod = (period["before"] or period["after"] or period["month"]).upper()
    if subperiod[0] == "W":
        return dt.datetime.fromisocalendar(year, int(subperiod[1:]), 1)
    month = parse_month(subperiod) or int(subperiod.removeprefix("M"))
    return dt.datetime(year, month, 1)


def parse_month(text: str) -> int | None:
    """Return the number of an English month, or of the first month of a quarter such as "Q2"."""
    if re.fullmatch("[Qq][1-4]", text):
        return 3 * int(text[1]) - 2
    return PARSER_INFO.month(text)


def _build_date(fields: Sequence[str], order: DateOrder | None) -> dt.datetime | None:
    if order is None:
        return None
    year, month, day = (fields[index] for index in YEAR_MONTH_DAY_INDICES[order])
    try:
        return dt.datetime(PARSER_INFO.convertyear(int(year), len(year) > 2), int(month), int(day))
    except ValueError:
        return None


@lru_cache(maxsize=100_000)
def parse_time_of_day(text: str) -> tuple[float, float] | None:
    """Return the seconds since midnight and the UTC offset in seconds (or NaN), or None.

    A duration such as "100:00:01" may exceed 24 hours.
    """
    if ":" not in text:
        text = text.replace(".", ":", 2)
    if re.fullmatch(r"\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?", text):
        fields = zip(text.split(":"), (3600, 60, 1), strict=False)
        return sum(float(field) * scale for field, scale in fields), math.nan
    with suppress(ValueError, ArithmeticError):
        try:
            time = dt.datetime.fromisoformat(f"1970-01-01T{text}")
        except ValueError:
            time = _parse_with_dateutil(text, EPOCH)
        seconds = (time.replace(tzinfo=None) - EPOCH).total_seconds()
        if 0 <= seconds < SECONDS_PER_DAY:
            return seconds, get_utc_offset(time)
    return None


def get_utc_offset(time: dt.datetime | None) -> float:
    """Return the UTC offset of `time` in seconds, or NaN if it has none."""
    offset = time.utcoffset() if time else None
    return math.nan if offset is None else offset.total_seconds()


def is_time_of_day(value: Any) -> bool:
    if isinstance(value, str) and CLOCK_PATTERN.fullmatch(value):
        clock = parse_time_of_day(value)
        return clock is not None and clock[0] <= SECONDS_PER_DAY
    return isinstance(value, dt.time)


def infer_date_order(
    name: Hashable, texts: Collection[str], known_order: DateOrder | None = None
) -> DateOrder | None:
    """Return the order under which most `texts` of the column `name` are valid dates.

    `known_order`, from another column, breaks a tie, and is the result if no text needs an order.
    Any other tie raises `AmbiguousValueError`.
    """
    prefixes = dict.fromkeys(text[:DATE_PREFIX_LENGTH] for text in texts)
    if all(map(AMBIGUOUS_DATE_PATTERN.match, prefixes)):
        texts = prefixes  # There are far fewer dates than times.
    dates = {match[0]: match.groups() for match in map(AMBIGUOUS_DATE_PATTERN.search, texts) if match}
    if not dates:
        return known_order

    orders = list(get_args(DateOrder))
    if "-" not in "".join(dates):
        orders.remove("year-first")  # 24-01-31 is in use, but 24/01/31 is very rare.
    failure_counts = {
        order: sum(_build_date(fields, order) is None for fields in dates.values()) for order in orders
    }
    best_orders = [order for order in orders if failure_counts[order] == min(failure_counts.values())]
    if known_order in best_orders:
        return known_order
    if len(best_orders) > 1:
        options = " or ".join(f"--dates {order}" for order in best_orders)
        raise AmbiguousValueError(
            f"column {name!r} has dates like {next(iter(dates))!r}, which may be {' or '.join(best_orders)}.",
            f"Pass {options} (or --text, if they are not dates).",
        )
    return best_orders[0]
