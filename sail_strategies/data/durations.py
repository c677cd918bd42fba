"""Parses a length of the stream: a number of rows, or a time."""

import datetime as dt
import math
import re
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

DurationLike = int | str | dt.timedelta | np.timedelta64
DAYS_OR_WEEKS = re.compile(r"(?<=[\d ])[dw]$")
"""pandas spells these units "D" and "W"."""


class Duration(NamedTuple):
    amount: float
    unit: Literal["rows", "seconds"]


def parse_duration(value: DurationLike, description: str) -> Duration:
    """Parse `value`. `description` names it in the error message.

    >>> tuple(parse_duration("500", "delay")), tuple(parse_duration("2h", "delay"))
    ((500, 'rows'), (7200.0, 'seconds'))
    """
    if isinstance(value, dt.timedelta | np.timedelta64):
        duration = Duration(pd.Timedelta(value).total_seconds(), "seconds")
    elif isinstance(value, Integral) or (isinstance(value, str) and value.strip().isdecimal()):
        duration = Duration(int(value), "rows")
    else:
        duration = Duration(_parse_seconds(value), "seconds")
    if not duration.amount >= 0:
        raise ValueError(
            f"{description} is a number of rows, or a time such as '30min', '24h' or '7d'; got {value!r}."
        )
    return duration if duration.amount else Duration(0, "rows")


def _parse_seconds(value: object) -> float:
    """Return NaN for anything but a number with a unit. "1M" is refused: pandas would read a minute."""
    if not isinstance(value, str) or not any(map(str.isalpha, value)) or value.endswith("M"):
        return math.nan
    text = DAYS_OR_WEEKS.sub(lambda match: match[0].upper(), value.strip())
    return pd.to_timedelta(text, errors="coerce").total_seconds()
