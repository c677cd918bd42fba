"""Tell from a column's name whether it may hold times."""

import re
import unicodedata
from collections.abc import Hashable, Sequence

DATE_WORDS = frozenset({"date", "timestamp", "when", "datum", "fecha", "dt", "ds"})
WEEK_WORDS = frozenset({"week", "wk", "yearweek", "yyyyww", "isoweek", "woche", "kw"})
PERIOD_WORDS = WEEK_WORDS | {
    "day",
    "month",
    "year",
    "yr",
    "iso",
    "period",
    "yearmonth",
    "yyyymm",
    "yyyymmdd",
    "monat",
    "mois",
    "mes",
}
TIME_WORDS = frozenset(
    {"time", "ts", "t", "epoch", "unix", "created", "at", "utc", "zeit", "hour", "stamp", "tstamp"}
)
CLOCK_WORDS = frozenset({"time", "hhmm", "hhmmss", "hour", "zeit", "uhrzeit", "hora", "heure"})
DURATION_WORDS = frozenset({"duration", "elapsed", "length", "pace", "lap", "wait", "delay", "total"})


def normalize_name(name: str) -> str:
    """Return the form in which column names are compared: without letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", "").split())


def split_name(name: Hashable) -> set[str]:
    """Return the lower-case words of a column's `name`, in snake case, camel case or with spaces."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))).lower()
    return set(re.sub(r"(date|time(?!stamp)|timestamp)", r" \1 ", words).split())


def is_date_name(name: Hashable) -> bool:
    """Return whether `name` suggests dates or periods, as "day" does and "sales_per_day" does not."""
    words = split_name(name)
    return bool(words & DATE_WORDS) or (bool(words) and words <= PERIOD_WORDS)


def is_time_name(name: Hashable) -> bool:
    """Return whether `name` suggests dates, periods or timestamps."""
    return is_date_name(name) or bool(split_name(name) & TIME_WORDS)


def is_week_name(name: Hashable) -> bool:
    return is_date_name(name) and bool(split_name(name) & WEEK_WORDS)


def is_clock_name(name: Hashable) -> bool:
    """Return whether `name` suggests times of day."""
    return bool(split_name(name) & CLOCK_WORDS)


def is_id_name(name: Hashable) -> bool:
    return "id" in split_name(name)


def find_date_column(
    clock_name: Hashable, date_names: Sequence[Hashable], names: Sequence[Hashable]
) -> Hashable | None:
    """Return the one of `date_names` to which the times of day in the column `clock_name` belong.

    That is the column with the same stem ("order_date" for "order_time"), or else an adjacent one in `names`.
    """
    for date_name in date_names:
        if have_same_stem(date_name, clock_name):
            return date_name
    if split_name(clock_name) & DURATION_WORDS:
        return None
    index = names.index(clock_name)
    neighbours = names[max(index - 1, 0) : index + 2]
    return next((name for name in neighbours if name in date_names), None)


def have_same_stem(first_name: Hashable, second_name: Hashable) -> bool:
    """Return whether two names are equal apart from words such as "date" and "time"."""
    differing_words = split_name(first_name) ^ split_name(second_name)
    return differing_words <= DATE_WORDS | TIME_WORDS | CLOCK_WORDS | {"day"}
