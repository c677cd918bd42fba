"""Convert any value of a time column to a datetime, or to seconds since 1970."""

import datetime as dt
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .dates import EPOCH, DateOrder, infer_date_order, parse_time
from .missing import MISSING_MARKERS, is_missing
from .numbers import parse_number
from .time_formats import parse_with_format
from .time_units import TICKS_PER_SECOND, TimeUnit, decode_times, infer_time_unit

UTC_EPOCH = EPOCH.replace(tzinfo=dt.UTC)


@dataclass(frozen=True)
class TimeParser:
    """Reads the values of one time column.

    Attributes
    ----------
    name : hashable
        The column's name, for error messages.
    date_order : DateOrder, optional
        The order of dates such as 01/02/2024.
    unit : TimeUnit, optional
        The unit of values that are numbers. By default, the size of each number decides.
    time_format : str, optional
        The format that is tried first on strings.
    zone : tzinfo, optional
        The zone of values that have none. A column without a zone holds wall-clock times.
    """

    name: Hashable
    date_order: DateOrder | None = None
    unit: TimeUnit | None = None
    time_format: str | None = None
    zone: dt.tzinfo | None = None

    def to_seconds(self, value: Any) -> float:
        """Convert `value` to seconds since 1970, or to NaN if it is missing."""
        if type(value) is str:
            time = self._parse_text(value.strip())
        else:
            time = value if type(value) is dt.datetime else self.to_datetime(value)
        if time is None:
            return math.nan
        if self.zone is None:
            wall_clock = time.replace(tzinfo=None) if time.tzinfo else time
            return (wall_clock - EPOCH).total_seconds()
        instant = time if time.tzinfo else time.replace(tzinfo=self.zone)
        return (instant - UTC_EPOCH).total_seconds()

    def to_datetime(self, value: Any) -> dt.datetime | None:
        """Convert `value` to a datetime, or to None if it is missing."""
        if isinstance(value, str):
            return self._parse_text(value.strip())
        if is_missing(value):
            return None
        if isinstance(value, dt.datetime):
            return value.to_pydatetime(warn=False) if isinstance(value, pd.Timestamp) else value
        if isinstance(value, dt.date):
            return dt.datetime.combine(value, dt.time())
        if isinstance(value, np.datetime64):
            return value.astype("datetime64[us]").item()
        if isinstance(value, pd.Period):
            return value.start_time.to_pydatetime()
        return self._decode_number(float(value))

    def _parse_text(self, text: str) -> dt.datetime | None:
        time = parse_with_format(text, self.time_format) if self.time_format else None
        time = time or parse_time(text, self.date_order)
        if time or text.lower() in MISSING_MARKERS:
            return time
        if self.date_order is None:
            time = parse_time(text, infer_date_order(self.name, [text]))
        if time:
            return time
        value = parse_number(text, "." if "." in text else ",")
        if value is None:
            raise ValueError("could not parse it as a time in the column's format")
        return self._decode_number(value)

    def _decode_number(self, value: float) -> dt.datetime:
        unit = self.unit or infer_time_unit(self.name, np.array([value]), is_declared=True)
        seconds = float(decode_times(value, unit)) if unit else math.nan
        if math.isnan(seconds):
            raise ValueError("could not convert this number to a time")
        origin = UTC_EPOCH if unit in TICKS_PER_SECOND else EPOCH
        return origin + dt.timedelta(seconds=seconds)
