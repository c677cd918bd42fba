"""The names of the features that other layers read, and helpers that format feature names."""

from collections.abc import Hashable, Iterable

DISTANCE = "time since last label"
"""In the unit of the time column, or in rows if there is none."""
OVERSHOOT = "excess time since last label"
"""How far `DISTANCE` exceeds that of a typical call, in multiples of that call's length."""
CLOSENESS = "closeness to last label"
"""1 for the next row of a single series, decaying to 0 with `DISTANCE`. Always 0 if there are entities."""

CATEGORY_CODE = "category code"
LAST_LABEL = "last label"
RUN_LENGTH = "label run length"
"""The number of consecutive labels that equal `LAST_LABEL`."""

EFFECT_SUM = "sum of effects"
"""The score of the additive model, which is in log odds for classes, and may be a logarithm for numbers."""

LAST_VALUE = "series: last value"
LEVEL = "series: level"
SCALE = "series: scale"
"""The mean absolute deviation of a series' labels from its `LEVEL`."""

# The trivial predictors of a regression, in target units. They are NaN until the row's series has a label.
NAIVE_LAST_VALUE = "naive: last value"
RECENT_MEDIAN = "naive: recent median"
SEASONAL_NAIVE = "naive: value one season ago"
"""The latest label whole seasons earlier: days for sub-daily rows, weeks for daily rows, else years."""
LONG_SEASONAL_NAIVE = "naive: value one long season ago"
"""The same in weeks for sub-daily rows, and in periods of 52 weeks for daily rows."""
ERROR_SCALE = "naive: error scale"
"""The median absolute change between a series' recent labels. It is always positive."""


def format_key(key: Iterable[Hashable]) -> str:
    """Return the column names in `key` as the prefix of a feature name, such as "store + department"."""
    return " + ".join(map(str, key))


def format_memory(rate: float, unit: str = "row") -> str:
    """Describe the memory of an exponentially weighted mean with `rate`, such as "last 25 rows"."""
    count = round(1 / rate)
    return f"last {unit}" if count == 1 else f"last {count} {unit}s"
