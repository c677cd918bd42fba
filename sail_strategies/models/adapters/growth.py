"""Detects an incremental pipeline that grows without bound."""

from dataclasses import dataclass
from typing import Any

from ...storage.persistent import Persistent
from .river_stage import measure_memory

MIN_MEASUREMENT_INTERVAL = 1000
"""Rows. The first measurement, after this many, is the reference for growth."""
MAX_MEASUREMENT_INTERVAL = 100_000
"""Rows. Measuring takes time in proportion to the size, so the interval grows up to this."""


@dataclass(frozen=True)
class SizeLimit(Persistent, tag="size_limit"):
    """A pipeline is refitted on the window once it exceeds both of these.

    Attributes
    ----------
    min_bytes : int
        A smaller pipeline is harmless, however much it has grown.
    max_growth : float
        The ratio to its first measured size, so that a large model of constant size is kept.
    """

    min_bytes: int = 10_000_000
    max_growth: float = 4.0


class SizeMonitor(Persistent, tag="size_monitor"):
    """Measures an estimator periodically during its partial fits.

    Attributes
    ----------
    limit : SizeLimit
        The limit.
    row_count : int
        The rows learned since the fit.
    next_measurement_row : int
        The `row_count` at which the next measurement is due.
    first_bytes, latest_bytes : int
        The first and the latest measurement, or 0.
    """

    def __init__(self, limit: SizeLimit) -> None:
        self.limit = limit
        self.row_count = 0
        self.next_measurement_row = MIN_MEASUREMENT_INTERVAL
        self.first_bytes = 0
        self.latest_bytes = 0

    @property
    def exceeds_limit(self) -> bool:
        """Whether the latest measurement is above `limit`."""
        return self.latest_bytes > max(self.limit.min_bytes, self.limit.max_growth * self.first_bytes)

    def record_rows(self, estimator: Any, new_row_count: int) -> None:
        """Count the rows that `estimator` has just learned, and measure it if that is due."""
        self.row_count += new_row_count
        if self.row_count < self.next_measurement_row:
            return
        self.latest_bytes = measure_memory(estimator)
        self.first_bytes = self.first_bytes or self.latest_bytes
        interval = min(max(self.row_count // 8, MIN_MEASUREMENT_INTERVAL), MAX_MEASUREMENT_INTERVAL)
        self.next_measurement_row = self.row_count + interval
