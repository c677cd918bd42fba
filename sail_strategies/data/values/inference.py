"""Infer whether a column of strings holds numbers, times or text, and revise that as more values arrive."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from .dates import YEAR_REGEX, DateOrder, parse_time
from .missing import MISSING_MARKERS
from .numbers import DIGIT_CODE_PATTERN, NUMBER_BEFORE_UNIT_PATTERN, is_number, parse_number

Kind = Literal["number", "time", "text", "empty"]

MAX_INSPECTED_VALUES = 200
"""Distinct values that are parsed to infer a column's kind."""
MAX_CATEGORY_COUNT = 12
"""A column with at most so many distinct values may be categories, even if most of them are numbers."""
MAX_STRAY_WORDS = 2
"""Distinct words that a numeric column may have in any case, such as "unknown"."""
MAX_STRAY_SHARE = 0.1
"""The share of the distinct values that may be words in a larger column."""
MAX_MISSING_WORDS = 10
"""Distinct words that a numeric column can learn to read as missing values."""
MIN_CONFIRMING_VALUES = 30
"""A column of fractions that was inferred from so many values is certainly numeric."""
LETTER_CODE_PATTERN = re.compile(r"[^\W\d_].*\d.*")
"""A code such as "A-17". "12O" is more probably a mistyped number."""


def infer_kind(counts: Mapping[str, int], is_quoted: bool = False) -> Kind:
    """Infer the kind of a column from the `counts` of its distinct strings.

    The result is the kind of most strings: a few others are errors, and do not make the column text.
    `is_quoted` says that the source has a numeric type and did not use it here, so digits are codes.

    >>> infer_kind({"3.1": 1, "NA": 1}), infer_kind({"007": 1, "120": 1}), infer_kind({"2024-03": 1})
    ('number', 'text', 'time')
    """
    texts = [text for text in counts if text.lower() not in MISSING_MARKERS]
    if not texts:
        # "None" is the usual value of a column of holidays, whose first other value may be far ahead.
        return "text" if "None" in counts else "empty"
    if all(map(str.isdecimal, texts)):
        return "text" if is_quoted or any(map(DIGIT_CODE_PATTERN.fullmatch, texts)) else "number"

    sample = texts[:: math.ceil(len(texts) / MAX_INSPECTED_VALUES)]
    has_few_values = len(texts) <= MAX_CATEGORY_COUNT
    non_times = [text for text in sample if not any(parse_time(text, order) for order in get_args(DateOrder))]
    # "4B" is a seat or a flat, unless it stands among many amounts.
    non_numbers = [
        text
        for text in sample
        if not is_number(text) or (has_few_values and re.fullmatch(r"\d+[A-Za-z]", text))
    ]
    is_time = len(non_times) <= len(non_numbers) and len(non_times) < len(sample)
    kind: Kind = "time" if is_time else "number"
    misfits = non_times if is_time else non_numbers

    suffixes = {NUMBER_BEFORE_UNIT_PATTERN.sub("", text) for text in non_numbers}
    has_one_unit = len(suffixes) == 1 and not re.search(YEAR_REGEX, "".join(suffixes))
    if has_one_unit and not has_few_values and not is_quoted:
        return kind  # "12 kg" is then refused as a number, rather than silently taken for a category.
    if len(misfits) > min(len(sample) / 2, max(MAX_STRAY_WORDS, MAX_STRAY_SHARE * len(sample))):
        return "text"
    # 2, 3, 4 and a repeated "5 or more" are categories; 0, 1 and a single "x" are numbers with an error.
    if has_few_values and any(is_quoted or counts[text] > 1 for text in misfits):
        return "text"
    return kind


@dataclass(frozen=True)
class ValueSample:
    """A bounded set of a column's distinct values, which decides between numbers and text.

    Attributes
    ----------
    numbers : tuple of str
        Values that are numbers. The limit is one more than `MAX_CATEGORY_COUNT`, and one fraction.
    words : tuple of str
        The other values, apart from missing ones. The limit is one more than `MAX_MISSING_WORDS`.
    """

    numbers: tuple[str, ...] = ()
    words: tuple[str, ...] = ()

    def add_values(self, texts: Iterable[str]) -> "ValueSample":
        """Return a sample that also has `texts`, as far as the limits allow."""
        numbers = list(self.numbers)
        words = list(self.words)
        has_fractions = self.has_fractions
        for text in dict.fromkeys(map(str.strip, texts)):
            if text in numbers or text in words or text.lower() in MISSING_MARKERS:
                continue
            is_plain = text.isdecimal()
            if DIGIT_CODE_PATTERN.fullmatch(text) or not (is_plain or is_number(text)):
                words.append(text)
                if len(words) > MAX_MISSING_WORDS:
                    break
                continue
            is_first_fraction = not has_fractions and not is_plain and _is_fraction(text)
            if len(numbers) <= MAX_CATEGORY_COUNT or is_first_fraction:
                numbers.append(text)
                has_fractions = has_fractions or is_first_fraction
        return ValueSample(tuple(numbers), tuple(words))

    @property
    def has_fractions(self) -> bool:
        return any(not text.isdecimal() and _is_fraction(text) for text in self.numbers)

    @property
    def has_many_numbers(self) -> bool:
        return len(self.numbers) > MAX_CATEGORY_COUNT

    @property
    def has_codes(self) -> bool:
        """Whether a word is a code such as "A-17" or "007"."""
        return any(
            LETTER_CODE_PATTERN.fullmatch(word) or DIGIT_CODE_PATTERN.fullmatch(word) for word in self.words
        )

    @property
    def has_units(self) -> bool:
        """Whether a word is a number with a unit, such as "12 kg"."""
        return any(map(NUMBER_BEFORE_UNIT_PATTERN.match, self.words))

    @property
    def may_become_numeric(self) -> bool:
        """Whether the words of a text column may all turn out to be markers of a missing number."""
        return len(self.words) <= MAX_STRAY_WORDS and not re.search(r"\d", "".join(self.words))

    def resolve_words(self) -> Literal["text", "missing", "invalid"]:
        """Decide what the words of a numeric column mean.

        They make the column "text", they are "missing" values, or they are "invalid" numbers.
        """
        if self.has_units and not self.numbers:
            return "invalid"
        if not self.has_fractions:
            is_categorical = not self.has_many_numbers and bool(self.numbers)
            if is_categorical or self.has_codes or len(self.words) > MAX_MISSING_WORDS:
                return "text"
        has_digits = re.search(r"\d", "".join(self.words))
        return "invalid" if has_digits or len(self.words) > MAX_MISSING_WORDS else "missing"


def _is_fraction(text: str) -> bool:
    value = parse_number(text, ".")
    if value is None:
        value = parse_number(text, ",")
    return value is not None and not value.is_integer()
