"""Convert the values of a text column to strings."""

from collections.abc import Collection
from decimal import Decimal
from functools import lru_cache
from typing import Any

from .missing import is_missing

MAX_INTERNED_LENGTH = 64
"""Characters. Longer strings seldom repeat."""

_intern_string = lru_cache(maxsize=2**15)(str)
"""Share one copy among equal strings. `sys.intern` would keep every id for ever on Python 3.12."""


def convert_to_text(value: Any) -> str | None:
    """Convert `value` to a string, or to None if it is missing."""
    if type(value) is not str:
        if is_missing(value):
            return None
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        elif isinstance(value, float | Decimal) and float(value).is_integer() and value == int(value):
            value = int(value)  # A frame with missing values stores the category 3 as 3.0.
        value = str(value)
    return _intern_string(value) if len(value) <= MAX_INTERNED_LENGTH else value


def infer_code_width(codes: Collection[str]) -> tuple[int, int] | None:
    """Return the minimum and maximum length to which `normalize_code` brings later values of a column.

    The result is None unless all `codes` are digits, and are either all zero-padded to one length or
    not padded at all.

    >>> infer_code_width(["00101", "10102"]), infer_code_width(["7", "101"]), infer_code_width(["007", "7"])
    ((5, 5), (1, 3), None)
    """
    if not codes or not all(map(str.isdecimal, codes)):
        return None
    lengths = set(map(len, codes))
    if not any(code[0] == "0" and code != "0" for code in codes):
        return 1, max(lengths)
    return (min(lengths), max(lengths)) if len(lengths) == 1 else None


def normalize_code(min_length: int, max_length: int, value: Any) -> str | None:
    """Convert `value` to a string, and add or remove leading zeros if its length is out of range.

    >>> normalize_code(5, 5, 101), normalize_code(1, 3, "00101"), normalize_code(5, 5, "A7")
    ('00101', '101', 'A7')
    """
    text = convert_to_text(value)
    if text is None or min_length <= len(text) <= max_length or not text.isdecimal():
        return text
    return convert_to_text(text.lstrip("0").zfill(min_length))
