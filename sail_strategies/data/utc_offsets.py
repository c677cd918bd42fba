"""Follow the daylight-saving changes of times that have a UTC offset but no named zone."""

import datetime as dt
import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from pandas.arrays import DatetimeArray

from .cells import Cells, split_into_columns, to_python_values
from .conversion import convert_timestamps, get_converter
from .schema import Schema
from .values.dates import SECONDS_PER_DAY, get_utc_offset
from .values.timestamps import TimeParser

MAX_OFFSET_CHANGE = 3600
"""Seconds. An offset that differs by more belongs to another zone."""
MIN_CHANGE_INTERVAL = 7 * SECONDS_PER_DAY
"""Offsets that alternate faster belong to several zones."""


def record_offset_changes(schema: Schema, cells: Cells, numbers: np.ndarray) -> Schema:
    """Return `schema` with any change of UTC offset that `cells`, converted to `numbers`, show."""
    converter = get_converter(schema)
    for slot, column, latest_offset in converter.offset_slots:
        parser = converter.time_parsers[column]
        if type(cells) is list and len(cells) == 1:
            # A single row is taken to be recent, so the latest offset means that nothing has changed.
            value = cells[0][column]
            if type(value) is str and value.endswith(_format_offset(latest_offset)):
                continue
            if get_utc_offset(parser.to_datetime(value)) == latest_offset:
                continue
        offsets = _read_offsets(split_into_columns(cells)[column], parser)
        schema = _merge_offsets(schema, slot, numbers[:, slot], np.array(offsets))
    return schema


@cache
def _format_offset(seconds: float) -> tuple[str, ...]:
    """Return the endings of an ISO 8601 time that has this UTC offset."""
    ending = dt.time(tzinfo=dt.timezone(dt.timedelta(seconds=seconds))).isoformat().removeprefix("00:00:00")
    return (ending,) if seconds else (ending, "Z")


def _read_offsets(values: Any, parser: TimeParser) -> list[float]:
    """Return the UTC offset of each of `values` in seconds, or NaN if it has none."""
    if isinstance(values, DatetimeArray) and values.tz:
        wall_clocks = convert_timestamps(values, as_instants=False)
        return np.round(wall_clocks - convert_timestamps(values, as_instants=True)).tolist()
    return [get_utc_offset(parser.to_datetime(value)) for value in to_python_values(values)]


def _merge_offsets(schema: Schema, slot: int, instants: np.ndarray, offsets: np.ndarray) -> Schema:
    """Add the observed `offsets` at `instants` to the changes of `slot`, unless they are of other zones."""
    column = schema.number_columns[slot]
    zones = dict(schema.zones)
    changes = {entry[0]: entry[1:] for entry in schema.offset_changes}
    known_starts, known_offsets = changes.get(column, ((-math.inf,), (float(zones[column]),)))
    expected_offsets = np.take(known_offsets, np.searchsorted(known_starts, instants, side="right") - 1)
    is_nearby = np.abs(offsets - known_offsets[-1]) <= MAX_OFFSET_CHANGE
    if not (is_nearby & (offsets != expected_offsets)).any():
        return schema

    all_instants = np.append(known_starts, instants[is_nearby])
    order = np.argsort(all_instants, kind="stable")
    sorted_offsets = np.append(known_offsets, offsets[is_nearby])[order]
    is_change = np.diff(sorted_offsets, prepend=np.nan) != 0
    starts = all_instants[order][is_change]
    # The first interval may be short, since a history that is newest first starts with its last offset.
    if (np.diff(starts)[2:] < MIN_CHANGE_INTERVAL).any() or (np.diff(starts) == 0).any():
        return schema
    changes[column] = tuple(starts.tolist()), tuple(sorted_offsets[is_change].tolist())
    zones[column] = changes[column][1][-1]
    offset_changes = tuple((key, *change) for key, change in changes.items())
    return replace(schema, zones=tuple(zones.items()), offset_changes=offset_changes)
