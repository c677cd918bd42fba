"""Parse strings as numbers, with thousands separators, currency signs and scale suffixes."""

import datetime as dt
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from .ambiguity import AmbiguousValueError
from .dates import CLOCK_PATTERN, parse_time_of_day
from .missing import MISSING_MARKERS, is_missing

MAX_EXACT_INTEGER = 2**53
"""A float rounds integers beyond this one."""
DECIMAL_MARK_VOTES = 50
"""The number of unambiguous values that decide a table's decimal mark."""

DIGITS_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?"
        rf"|[1-9]\d{{0,2}}(?:(?:[{thousands_mark}\s'\u2019]\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:[{mark}]\d*)?)",
        re.IGNORECASE,
    )
    for mark, thousands_mark in (".,", ",.")
}
"""For each decimal mark, the pattern of a number with optional thousands separators."""
CURRENCY_SIGN_REGEX = r"[A-Z]{0,2}\$|[£¥\u20a0-\u20bf]"
CURRENCY_CODE_REGEX = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?|zł|Kč"
FORMATTED_NUMBER_PATTERN = re.compile(
    rf"(?:(?:{CURRENCY_SIGN_REGEX})\s*(?=\())?(?P<bracket>\()?(?P<sign>[-+]?)\s?"
    rf"(?P<currency>{CURRENCY_SIGN_REGEX}|(?:{CURRENCY_CODE_REGEX}) )?\s*"
    r"(?P<digits>[-+]?[\d.,](?:[\d.,\s'\u2019]*\d)?)\s?"
    r"(?P<scale>[kKMBT]|[bm]n|(?(currency)[mb]|(?!)))?"
    rf"\s?(?:%|°[CF]?|{CURRENCY_SIGN_REGEX}|(?<=\s)(?:{CURRENCY_CODE_REGEX}))?"
    r"(?(bracket)\)|(?P<trailing_minus>-)?)"
)
ACCOUNTING_ZERO_PATTERN = re.compile(rf"(?:{CURRENCY_SIGN_REGEX})\s*-|-\s+(?:{CURRENCY_SIGN_REGEX})")
NUMBER_BEFORE_UNIT_PATTERN = re.compile(r"^(?:[-+\d.,]+ |[-+]?\d+[.,]\d+(?=[^\W\d_]))")
"""The number in "12 kg" or "1.5m"."""
SCALE_EXPONENTS = {"": "", "k": "e3", "m": "e6", "b": "e9", "t": "e12"}
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
DIGIT_CODE_PATTERN = re.compile(r"0\d\d+|9\d{15}|\d{17,}")
"""Digits of which a float would lose a leading zero or the last few."""


def parse_number(text: str, decimal_mark: str) -> float | None:
    """Parse `text` as a number with `decimal_mark`. Return None if it is not a number.

    >>> [parse_number(text, ".") for text in ("1,234.5", "$12", "7.5%", "28.41K", "(3)", "01:30", "A7")]
    [1234.5, 12.0, 7.5, 28410.0, -3.0, 5400.0, None]
    """
    digits = text
    exponent = ""
    is_negated = False
    formatted = FORMATTED_NUMBER_PATTERN.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if formatted:
        digits = formatted["digits"]
        exponent = SCALE_EXPONENTS[(formatted["scale"] or "")[:1].lower()]
        is_negated = bool(formatted["bracket"] or formatted["trailing_minus"] or formatted["sign"] == "-")
    if DIGITS_PATTERNS[decimal_mark].fullmatch(digits):
        plain_digits = re.sub(rf"[^-+\w{decimal_mark}]", "", digits).replace(",", ".")
        value = float(plain_digits + exponent)
        return -value if is_negated else value

    clock = parse_time_of_day(text) if CLOCK_PATTERN.fullmatch(text) else None
    if clock:
        return clock[0]
    if ACCOUNTING_ZERO_PATTERN.fullmatch(text):
        return 0.0
    return BOOLEAN_VALUES.get(text.lower())


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    return any(parse_number(text, decimal_mark) is not None for decimal_mark in DIGITS_PATTERNS)


def infer_decimal_mark(cells: Iterable[tuple[Hashable, str]], expects_commas: bool = False) -> str | None:
    """Return the decimal mark of a table's (column name, text) `cells`, or None while it has no effect.

    "1,234" alone raises `AmbiguousValueError`. So does "1.234" if `expects_commas` says that the file is
    of a type that often has decimal commas.
    """
    votes: Counter[str] = Counter()
    ambiguous_cells: list[tuple[Hashable, str]] = []
    for name, text in cells:
        values = {decimal_mark: parse_number(text, decimal_mark) for decimal_mark in DIGITS_PATTERNS}
        valid_marks = [decimal_mark for decimal_mark, value in values.items() if value is not None]
        if len(valid_marks) == 1:
            votes.update(valid_marks)
        elif values["."] != values[","]:
            ambiguous_cells.append((name, text))
        if votes.total() >= DECIMAL_MARK_VOTES:
            break
    if votes:
        return votes.most_common(1)[0][0]
    for name, text in ambiguous_cells:
        if expects_commas or ("," in text and "$" not in text):
            raise AmbiguousValueError(
                f"{text!r} in column {name!r} may be a fraction or thousands.",
                "Name the decimal mark with --decimal . or --decimal ,",
            )
    return "." if ambiguous_cells else None


def convert_to_number(name: Hashable, decimal_mark: str | None, value: Any) -> float:
    """Convert a `value` of the numeric column `name` to a float, or to NaN if it is missing."""
    if isinstance(value, str):
        if decimal_mark != ",":
            try:
                return float(value)
            except ValueError:
                pass
        text = value.strip()
        if text.lower() in MISSING_MARKERS:
            return math.nan
        parsed = parse_number(text, decimal_mark or infer_decimal_mark([(name, text)]) or ".")
        if parsed is None:
            raise ValueError("could not convert it to float")
        return parsed
    try:
        return float(value)
    except TypeError:
        if is_missing(value):
            return math.nan
        if isinstance(value, dt.time):
            return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
        if isinstance(value, dt.timedelta | np.timedelta64):
            return pd.Timedelta(value).total_seconds()
        raise
