"""Aligns periods of an hour or less with the wall clock, so that seasons survive a daylight-saving change."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.batch import Batch
from ..data.schema import Schema
from ..storage.persistent import Persistent
from .frequency import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, MICROSECONDS_PER_WEEK, Frequency
from .layout import PanelLayout, number_groups

MAX_UTC_ERROR_RATIO = 0.9
"""Series follow UTC if their weekly changes across a change of offset are at most this share of the local."""


@dataclass(frozen=True)
class WallClock(Persistent, tag="forecast_wall_clock"):
    """Converts between UTC periods and local periods, of which every day has the same number.

    A local period that the clock skips has no UTC period, and one that it repeats has two.

    Attributes
    ----------
    time_column : hashable
        The column of times, which has a time zone.
    frequency : Frequency
        The grid of UTC periods. Its stride divides an hour.
    reference_offset : float
        The UTC offset in seconds at which both kinds of period are equal.
    """

    time_column: Hashable
    frequency: Frequency
    reference_offset: float

    def convert_to_local(self, utc_periods: np.ndarray, schema: Schema) -> np.ndarray:
        """Return the local period of each of `utc_periods`, in the time zone that `schema` has."""
        return utc_periods + self._compute_shifts(utc_periods, schema)

    def convert_to_utc(self, local_periods: np.ndarray, schema: Schema) -> np.ndarray:
        """Return the first UTC period of each of `local_periods`."""
        day_length = MICROSECONDS_PER_DAY // int(self.frequency.stride)
        estimates = local_periods - self._compute_shifts(local_periods - day_length, schema)
        return local_periods - self._compute_shifts(estimates, schema)

    def _compute_shifts(self, utc_periods: np.ndarray, schema: Schema) -> np.ndarray:
        distinct, inverse = np.unique(utc_periods, return_inverse=True)
        seconds = (self.frequency.convert_to_times(distinct).view(np.int64) // 1_000_000).astype(float)
        offsets = schema.to_local_seconds(schema.column_indices[self.time_column], seconds) - seconds
        shifts = np.rint((offsets - self.reference_offset) * 1e6 / self.frequency.stride)
        return shifts.astype(np.int64)[inverse]


def infer_wall_clock(layout: PanelLayout, rows: Batch) -> WallClock | None:
    """Return the clock that the series in the labelled `rows` follow, or None if they follow `layout`'s grid.

    Series in a time zone follow its clock, unless `rows` span a change of offset and show that they do not,
    as solar power does not.
    """
    frequency = layout.frequency
    if (
        layout.is_local
        or layout.get_time_zone(rows.schema) is None
        or MICROSECONDS_PER_HOUR % frequency.stride
    ):
        return None
    rows = rows[~np.isnan(rows.column(layout.time_column))]
    offsets = np.rint(rows.local_time(layout.time_column) - rows.column(layout.time_column))
    clock = WallClock(layout.time_column, frequency, float(offsets[0]))
    if offsets.min() == offsets.max():
        return clock
    utc_periods = layout.read_periods(rows)
    series = number_groups(rows, layout.key_columns)
    week_length = MICROSECONDS_PER_WEEK // int(frequency.stride)

    def compute_mean_change(periods: np.ndarray) -> float:
        """Return the mean absolute change over one week, for the weeks in which the offset changes."""
        table = pd.DataFrame({"series": series, "period": periods, "offset": offsets, "y": rows.y})
        pairs = table.merge(table.assign(period=periods + week_length), on=["series", "period"])
        return (pairs["y_x"] - pairs["y_y"])[pairs["offset_x"] != pairs["offset_y"]].abs().mean()

    local_change = compute_mean_change(clock.convert_to_local(utc_periods, rows.schema))
    return None if compute_mean_change(utc_periods) < MAX_UTC_ERROR_RATIO * local_change else clock
