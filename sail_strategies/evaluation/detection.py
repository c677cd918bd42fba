"""Compares drift alarms with the changes that a stream is known to have."""

from bisect import bisect_left
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from ..data.scenarios import Scenario
from ..storage.persistent import Persistent

ChangePoints = Iterable[int | tuple[int, int]]
"""The row index at which each change starts; for a gradual change, `(start, end)`."""


class Detection(Persistent, tag="detection"):
    """Counts detected changes and false alarms.

    The first alarm after a change, and before the next change, detects it. Every other alarm is false,
    unless it comes during a gradual change. `first_row` is the model's row count at the start of the stream.
    """

    def __init__(self, change_points: ChangePoints, first_row: int = 0) -> None:
        spans = [point if isinstance(point, tuple | list) else (point, point) for point in change_points]
        self.changes = sorted((first_row + int(start), first_row + int(end)) for start, end in spans)
        self.delays: dict[int, int] = {}
        """By index in `changes`, the rows from its start to its first alarm."""
        self.false_alarm_count = 0

    def add_alarm(self, row_count: int) -> None:
        """Classify an alarm that was raised after `row_count` labelled rows."""
        change_index = bisect_left(self.changes, row_count, key=lambda change: change[0]) - 1
        if change_index < 0:
            self.false_alarm_count += 1
            return
        start, end = self.changes[change_index]
        if change_index not in self.delays:
            self.delays[change_index] = row_count - start
        elif row_count > end:
            self.false_alarm_count += 1

    def summarize_alarms(self, row_count: int) -> dict[str, Any]:
        """Return the counts for the changes that start within the first `row_count` rows."""
        change_count = sum(start < row_count for start, _ in self.changes)
        return {
            "changes": change_count,
            "detected": len(self.delays),
            "missed": change_count - len(self.delays),
            "false_alarms": self.false_alarm_count,
            "detection_delay": fmean(self.delays.values()) if self.delays else None,
        }


def get_change_points(data: Any) -> ChangePoints | None:
    """Return the start and end row of each change if `data` is a scenario, and otherwise None."""
    if not isinstance(data, Scenario):
        return None
    changes = zip(data.change_points, data.concepts[1:], strict=True)
    return [(start, start + concept.transition) for start, concept in changes]
