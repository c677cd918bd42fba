"""Describes time-window features: which entities' rows are aggregated, over what window, and how."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..storage.persistent import Persistent
from .entities import EntityKey
from .names import format_key
from .seasons import DAY, HOUR, MINUTE

Aggregate = Literal["age", "is_first", "total", "count", "sum", "mean", "ratio", "distinct"]
Roles = tuple[EntityKey, ...]
"""The keys under which one set of entities appears: usually one, but two for the players of a match."""

NAME_TEMPLATES: dict[Aggregate, str] = {
    "age": "time since last row",
    "is_first": "is first row",
    "total": "count of earlier rows",
    "count": "count in {window}",
    "sum": "sum of {column} in {window}",
    "mean": "mean of {column} in {window}",
    "ratio": "{column} over its earlier mean in {window}",
    "distinct": "distinct {column} in {window}",
}
AMOUNT_AGGREGATES: tuple[Aggregate, ...] = ("sum", "mean", "ratio")

TIMESTAMP_WINDOWS = {
    MINUTE: "1 min",
    10 * MINUTE: "10 min",
    HOUR: "1 h",
    DAY: "1 day",
    7 * DAY: "7 days",
    30 * DAY: "30 days",
    365 * DAY: "365 days",
}
NUMERIC_WINDOW_STEPS = (1, 10, 100, 1000, 10_000, 100_000)
"""For a numeric time column, in multiples of the power of ten that is nearest to its time step."""


@dataclass(frozen=True)
class WindowFeature(Persistent, tag="window_feature"):
    """One aggregate of an entity's rows. It gives a feature for each of `roles`.

    Attributes
    ----------
    roles : tuple of tuple
        The entity keys that share their rows. The empty key stands for the whole stream.
    aggregate : str
        One of `NAME_TEMPLATES`. Those with a window include the row itself, except for "ratio".
    window : float
        The length of the window, or 0 for an aggregate that has none.
    column : hashable or None
        The aggregated column.
    """

    roles: Roles
    aggregate: Aggregate
    window: float = 0.0
    column: Hashable | None = None

    def format_name(self, key: EntityKey, are_timestamps: bool) -> str:
        """Return the name of the feature for the role `key`, such as "card: count in 10 min"."""
        window = TIMESTAMP_WINDOWS.get(int(self.window)) if are_timestamps else f"{self.window:g} time units"
        prefix = format_key(key) or "all rows"
        if len(self.roles) > 1:
            prefix += " in any role"
        return f"{prefix}: {NAME_TEMPLATES[self.aggregate].format(window=window, column=self.column)}"


def list_windows(time_step: float, are_timestamps: bool) -> list[float]:
    """Return the increasing window lengths that suit a stream whose times are `time_step` apart."""
    if not are_timestamps:
        unit = float(10 ** np.rint(np.log10(time_step)))
        return [unit * step_count for step_count in NUMERIC_WINDOW_STEPS]
    has_time_of_day = time_step < DAY / 2
    return [float(window) for window in TIMESTAMP_WINDOWS if has_time_of_day or window >= DAY]


def list_core_features(keys: Sequence[EntityKey], windows: Sequence[float]) -> tuple[WindowFeature, ...]:
    """Return the features that every entity key gets, whether or not the labels so far show a use for them.

    They let the model react to the first burst of activity, which no selection could have foreseen.
    """
    return tuple(
        feature
        for key in keys
        for feature in (WindowFeature((key,), "age"), WindowFeature((key,), "count", windows[1]))
    )
