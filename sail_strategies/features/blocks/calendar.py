"""The calendar fields of a timestamp."""

from collections.abc import Hashable

import numpy as np

from ...compiled import jit_compile
from ...data.batch import Batch
from ..seasons import DAY, EPOCH_WEEKDAY, WEEK, YEAR
from ..targets import TargetNames
from .base import SMOOTH, TREES, FeatureBlock, FeatureSpec

FIELDS = {
    "time of day": (TREES, 2 * DAY),
    "weekday": (TREES, 2 * WEEK),
    "day of year": (TREES, YEAR),
    "cosine of time of day": (SMOOTH, 2 * DAY),
    "sine of time of day": (SMOOTH, 2 * DAY),
    "cosine of weekday": (SMOOTH, 2 * WEEK),
    "sine of weekday": (SMOOTH, 2 * WEEK),
}
"""For each field, its views, and the span in seconds after which its values have recurred."""


class Calendar(FeatureBlock, tag="calendar"):
    """The `FIELDS` of the timestamps in `column`, in their local time."""

    def __init__(self, column: Hashable) -> None:
        self.column = column

    def describe_features(self, target_names: TargetNames) -> list[FeatureSpec]:
        return [
            FeatureSpec(f"{self.column}: {field}", (self.column,), views)
            for field, (views, _) in FIELDS.items()
        ]

    def compute_features(self, rows: Batch) -> list[np.ndarray]:
        features = np.empty((len(rows), len(FIELDS)))
        _fill_fields(np.ascontiguousarray(rows.local_time(self.column)), features)
        return [features]


def list_unrepeated_features(column: Hashable, span: float) -> list[str]:
    """Return the calendar features of `column` that identify the date, in rows that span `span` seconds."""
    return [f"{column}: {field}" for field, (_, min_span) in FIELDS.items() if not span > min_span]


@jit_compile
def _fill_fields(seconds: np.ndarray, features: np.ndarray) -> None:
    for row in range(len(seconds)):
        days = seconds[row] / DAY
        time_of_day = days % 1
        weekday = (days + EPOCH_WEEKDAY) % 7 // 1
        daily_angle = 2 * np.pi * time_of_day
        weekly_angle = 2 * np.pi * weekday / 7
        features[row, 0] = time_of_day
        features[row, 1] = weekday
        features[row, 2] = days % (YEAR / DAY)
        features[row, 3] = np.cos(daily_angle)
        features[row, 4] = np.sin(daily_angle)
        features[row, 5] = np.cos(weekly_angle)
        features[row, 6] = np.sin(weekly_angle)
