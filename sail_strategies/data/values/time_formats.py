"""Parse times by a declared format, and recognise text that needs one."""

import calendar
import datetime as dt
import re
from collections.abc import Collection, Hashable, Sequence
from functools import lru_cache

from dateutil.relativedelta import relativedelta

from .column_names import PERIOD_WORDS, is_date_name, is_week_name, split_name
from .dates import EPOCH, MONTH_REGEX, YEAR_REGEX, strip_interval_end

COUNTER_ORIGIN = dt.datetime(2001, 1, 1)
"""The time of day 1, week 1 and month 1 of a counter. It is a Monday."""
COUNTER_STEPS = {
    "%j": relativedelta(days=1),
    "%V": relativedelta(weeks=1),
    "%m": relativedelta(months=1),
    "%H": relativedelta(hours=1),
}
"""A format that has one of these directives and no other counts periods, without an upper bound."""
COUNTER_DIRECTIVES = {
    **dict.fromkeys(("d", "day", "t", "p", "period", "step"), "%j"),
    **dict.fromkeys(("w", "wk", "week"), "%V"),
    **dict.fromkeys(("m", "month"), "%m"),
    **dict.fromkeys(("h", "hour"), "%H"),
}
COUNTER_PATTERN = re.compile(r"(?P<prefix>(?P<word>[A-Za-z]+)[-_ ]?)\d+")
YEAR_WEEK_PATTERN = re.compile(rf"(?P<year>{YEAR_REGEX})(?P<separator>[-/_ ])(?P<week>[0-5]?\d)")
MIN_UNNAMED_PERIODS = 10
"""Distinct values that are needed to take a column for periods if its name does not say so."""
MIN_TIME_SHARE = 0.9
"""The share of a column's distinct values that must look like times."""
MIN_MONTH_SHARE = 0.3
"""In most European languages, at least this share of the month names start as the English ones do."""
MAX_TIME_WORDS = 4
"""Text with more words is a sentence that mentions a time."""

_WORD = r"[^\W\d_]"
_YEAR = rf"(?<!\d){YEAR_REGEX}(?!\d)"
UNPARSED_TIME_PATTERN = re.compile(
    rf"{_YEAR}.*\d:\d\d|\d:\d\d.*{_YEAR}"  # A year and a time of day.
    rf"|^({_WORD}+[.,]* )?\d\d?\W*({_WORD}+\W+){{1,3}}{_YEAR}"  # 1. Januar 2024
    rf"|(?i:^{_YEAR}\W*(week|wk|kw)\W*\d\d?$|^(week|wk|kw)\W*\d\d?\W+{_YEAR}$)"
    rf"|^{_YEAR}\s*[^\x00-\x7f]\s*\d\d?\s*[^\x00-\x7f]"  # A year and a month, each followed by a sign.
)


@lru_cache(maxsize=2**15)
def parse_with_format(text: str, time_format: str) -> dt.datetime | None:
    """Parse `text` with the `strptime` directives of `time_format`. Return None if it does not match.

    A week gives its Monday, an interval gives its start, and a lone %j, %V, %m or %H counts periods.

    >>> str(parse_with_format("2018-14", "%Y-%V")), str(parse_with_format("d_400", "d_%j"))
    ('2018-04-02 00:00:00', '2002-02-04 00:00:00')
    """
    directives = re.findall("%.", time_format)
    try:
        if len(directives) == 1 and directives[0] in COUNTER_STEPS:
            return _parse_counter(text, time_format, directives[0])
        text = strip_interval_end(text)
        if "%V" in directives:
            time_format = time_format.replace("%Y", "%G")
        if {"%V", "%W", "%U"}.intersection(directives) and {"%u", "%w", "%a", "%A"}.isdisjoint(directives):
            # strptime ignores a week that has no weekday.
            return dt.datetime.strptime(f"{text} 1", f"{time_format} %u")
        return dt.datetime.strptime(text, time_format)
    except (ValueError, OverflowError):
        return None


def _parse_counter(text: str, time_format: str, directive: str) -> dt.datetime | None:
    prefix, suffix = time_format.split(directive)
    match = re.fullmatch(rf"{re.escape(prefix)}(\d+){re.escape(suffix)}", text, re.IGNORECASE)
    return COUNTER_ORIGIN + COUNTER_STEPS[directive] * (int(match[1]) - 1) if match else None


def is_valid_time_format(time_format: str) -> bool:
    """Return whether `time_format` has directives, and can parse a time that it has formatted."""
    if "%" not in time_format:
        return False
    try:
        example = EPOCH.replace(year=2024, tzinfo=dt.UTC).strftime(time_format)
        return parse_with_format(example, time_format) is not None
    except (ValueError, re.error):
        return False


def translate_month_names(text: str, month_names: Sequence[str]) -> str:
    """Translate to English each word of `text` that is one of the 12 `month_names`, or abbreviates one.

    >>> translate_month_names("3. Mär 2024", ["Januar", "Februar", "März"])
    '3. March 2024'
    """
    folded_names = [name.casefold() for name in month_names]

    def translate_word(match: re.Match[str]) -> str:
        word = match[0].casefold()
        months = [month for month, name in enumerate(folded_names, 1) if name.startswith(word)]
        return calendar.month_name[months[0]] if len(months) == 1 else match[0]

    return re.sub(rf"{_WORD}{{3,}}", translate_word, text)


def infer_week_format(name: Hashable, texts: Collection[str]) -> str | None:
    """Return the format of the column `name` if its distinct `texts` are ISO weeks such as "2018-14"."""
    first_match = YEAR_WEEK_PATTERN.fullmatch(next(iter(texts), ""))
    if first_match is None:
        return None
    time_format = f"%G{first_match['separator']}%V"
    if not all(YEAR_WEEK_PATTERN.fullmatch(text) and parse_with_format(text, time_format) for text in texts):
        return None
    if is_week_name(name):
        return time_format
    year_weeks = [(int(text[:4]), int(text[5:])) for text in texts]
    may_be_months = all(week <= 12 for _, week in year_weeks)
    may_be_seasons = all(week == (year + 1) % 100 for year, week in year_weeks)  # 2018-19
    has_evidence = is_date_name(name) or len(texts) >= MIN_UNNAMED_PERIODS
    return time_format if has_evidence and not may_be_months and not may_be_seasons else None


def infer_counter_format(name: Hashable, texts: Collection[str]) -> str | None:
    """Return a format for the column `name` if its distinct `texts` look like numbered periods ("d_14")."""
    first_match = COUNTER_PATTERN.fullmatch(next(iter(texts), ""))
    if first_match is None or first_match["word"].lower() not in COUNTER_DIRECTIVES:
        return None
    word = first_match["word"].lower()
    time_format = first_match["prefix"] + COUNTER_DIRECTIVES[word]
    # "M14" may as well be a machine, and "W14" a warehouse.
    is_named = is_date_name(name) or split_name(name) == {word}
    is_spelled_out = word in PERIOD_WORDS or first_match["prefix"] == "d_"
    has_evidence = is_named or (is_spelled_out and len(texts) >= MIN_UNNAMED_PERIODS)
    return time_format if has_evidence and all(parse_with_format(t, time_format) for t in texts) else None


def resembles_times(name: Hashable, texts: Collection[str]) -> bool:
    """Return whether the distinct `texts` of the text column `name` look like times in an unknown format."""
    if not any(character.isdecimal() for character in next(iter(texts), "")):
        return False
    if infer_counter_format(name, texts):
        return True
    pattern = UNPARSED_TIME_PATTERN
    if is_date_name(name):
        pattern = re.compile(r"\d" if len(texts) >= MIN_UNNAMED_PERIODS else _YEAR)
    elif sum(bool(re.match(MONTH_REGEX, text.lower())) for text in texts) >= MIN_MONTH_SHARE * len(texts):
        pattern = re.compile(rf"{UNPARSED_TIME_PATTERN.pattern}|^{_WORD}+\W+{_YEAR}$")
    matches = [
        text
        for text in texts
        if pattern.search(text) and len(re.findall(f"{_WORD}{{2,}}", text)) <= MAX_TIME_WORDS
    ]
    return len(matches) >= MIN_TIME_SHARE * len(texts)
