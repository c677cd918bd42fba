"""Interpret single values as numbers, times, text or missing values.

The file readers and the reader of frames and dicts share these rules, so a value means the same in both.
"""

from .dates import AMBIGUOUS_DATE_PATTERN, DateOrder, parse_time
from .inference import Kind
from .missing import MISSING_MARKERS, Declared, find_missing_labels, is_missing
from .numbers import BOOLEAN_VALUES, DIGIT_CODE_PATTERN, convert_to_number, parse_number
from .text import convert_to_text

__all__ = [
    "AMBIGUOUS_DATE_PATTERN",
    "BOOLEAN_VALUES",
    "DIGIT_CODE_PATTERN",
    "MISSING_MARKERS",
    "DateOrder",
    "Declared",
    "Kind",
    "convert_to_number",
    "convert_to_text",
    "find_missing_labels",
    "is_missing",
    "parse_number",
    "parse_time",
]
