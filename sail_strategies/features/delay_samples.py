"""Measures the delay of one labelled batch."""

import math
from typing import NamedTuple

import numpy as np

from ..data.batch import Batch
from .timeline import Timeline


class PendingSummary(NamedTuple):
    """The pending rows that arrived after those being labelled: their number, and the last of them."""

    rows: int
    last: Batch


class DelaySample(NamedTuple):
    """The arguments of `LabelDelayEstimator.add_sample`."""

    lag: float
    horizon: float
    call_rows: int


def measure_delay(
    timeline: Timeline,
    previous_time: float,
    distances: np.ndarray,
    rows_labelled_since: np.ndarray | None,
    pending: PendingSummary | None,
) -> DelaySample | None:
    """Return the delay of a batch that has just been labelled, or None if its rows show none.

    Parameters
    ----------
    timeline : Timeline
        Already advanced to the batch.
    previous_time : float
        Its `last_time` before the batch.
    distances : ndarray
        Each row's `DISTANCE` feature, from when it was predicted.
    rows_labelled_since : ndarray or None
        For each row, the number of labels that arrived between its prediction and this batch. None for none.
    pending : PendingSummary or None
        The later rows that still have no label.
    """
    call_rows = len(distances)
    min_distance, max_distance = _find_extremes(distances)
    if timeline.time_column is None:
        lag = pending.rows if pending else 0.0
        elapsed_time: float = len(distances)
        if not math.isnan(max_distance):
            call_rows = max(call_rows, int(max_distance))
        min_distance, max_distance = 1, len(distances)
        if rows_labelled_since is not None:
            min_distance, max_distance = _find_extremes(
                np.arange(1, len(distances) + 1) + rows_labelled_since
            )
    else:
        lag = 0.0
        if pending:
            lag = np.fmax(pending.last.column(timeline.time_column)[0] - timeline.last_time, 0)
        elapsed_time = timeline.last_time - previous_time
    if math.isnan(max_distance):
        return None
    if rows_labelled_since is not None:
        lag = max(lag, min_distance - timeline.time_step)
    return DelaySample(float(lag), float(max(max_distance, lag + elapsed_time)), call_rows)


def _find_extremes(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum of `values`, ignoring NaN unless all are NaN."""
    numbers = [value for value in values.tolist() if not math.isnan(value)] or [np.nan]
    return min(numbers), max(numbers)
