"""Recognises a panel: a stream in which each timestamp has one row for each of several entities.

The rows of one timestamp are simultaneous, so none of them may be predicted from the label of another.
"""

import zlib
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

import numpy as np

from ..data.batch import Batch
from ..storage.persistent import Persistent
from .layout import StepCounts, count_steps, get_time_columns, select_time_column

RECENT_ROWS = 200
LATEST_ROWS = 10
MIN_TIED_SHARE = 0.2
"""The share of the recent or of the latest rows that must repeat the previous row's timestamp."""
MAX_DUPLICATE_SHARE = 0.25
"""Of those rows, the share that may also repeat the identifying columns of another. Events repeat more."""


class PanelDetector(Persistent, tag="panel_detector"):
    """Decides for each batch, from its inputs and those before it, whether the stream is a panel."""

    def __init__(self) -> None:
        self._step_counts: dict[Hashable, StepCounts] = {}
        self._last_times: dict[Hashable, float] = {}
        self._recent_rows: deque[tuple[float, int]] = deque(maxlen=RECENT_ROWS)
        """The timestamp of each, and a checksum of its identifying columns."""
        self._has_advanced = False
        self._will_advance: bool | None = None

    @property
    def last_timestamp(self) -> float:
        return self._recent_rows[-1][0] if self._recent_rows else np.nan

    def find_time_column(self, rows: Batch) -> Hashable | None:
        """Count how the time columns of `rows` move, and return the one that orders the stream so far."""
        for name in get_time_columns(rows.schema):
            times = rows.column(name)
            rise_count, fall_count = count_steps(np.append(self._last_times.get(name, np.nan), times))
            earlier_rise_count, earlier_fall_count = self._step_counts.get(name, (0, 0))
            self._step_counts[name] = earlier_rise_count + rise_count, earlier_fall_count + fall_count
            self._last_times[name] = float(times[-1])
        return select_time_column(self._step_counts)

    def detect_panel(
        self,
        rows: Batch,
        timestamps: np.ndarray,
        entity_columns: Sequence[Hashable],
        will_time_advance: Callable[[], bool],
    ) -> bool:
        """Take the next batch, and return whether the stream is a panel at its end.

        Parameters
        ----------
        rows, timestamps
            The batch, and a number for each row that is equal for equal times.
        entity_columns
            Columns that identify an entity, whatever their type.
        will_time_advance
            Reads ahead to tell whether the stream has a second timestamp. It is called at most once.
        """
        with_previous = np.append(self.last_timestamp, timestamps)
        self._has_advanced = self._has_advanced or any(count_steps(with_previous))
        kept = slice(-RECENT_ROWS, None)
        if (with_previous[1:] == with_previous[:-1]).any():
            checksums = _compute_checksums(rows[kept], entity_columns)
        else:
            checksums = [0] * len(timestamps[kept])
        self._recent_rows.extend(zip(timestamps[kept].tolist(), checksums, strict=True))

        if not _looks_like_panel(self._recent_rows):
            return False
        if not self._has_advanced and self._will_advance is None:
            self._will_advance = will_time_advance()
        return self._has_advanced or bool(self._will_advance)


def _looks_like_panel(recent_rows: deque[tuple[float, int]]) -> bool:
    if len(recent_rows) == 1:
        return True  # Only the next row can show that it is not.
    if len(dict(recent_rows)) == len(recent_rows):
        return False  # All timestamps are distinct.
    ties = [earlier[0] == later[0] for earlier, later in pairwise(recent_rows)]
    tie_count = sum(ties)
    latest_ties = ties[-LATEST_ROWS:]
    if tie_count < MIN_TIED_SHARE * len(ties) and sum(latest_ties) < MIN_TIED_SHARE * len(latest_ties):
        return False
    duplicate_count = len(recent_rows) - len(set(recent_rows))
    return duplicate_count <= MAX_DUPLICATE_SHARE * tie_count


def _compute_checksums(rows: Batch, entity_columns: Sequence[Hashable]) -> list[int]:
    """Return a checksum of each row's text, its whole numbers and its `entity_columns`."""
    whole_numbers = np.where(rows.numbers % 1 == 0, rows.numbers, 0.0)
    cells = np.column_stack([rows.texts, *(rows.column(name) for name in entity_columns)]).tolist()
    return [
        zlib.crc32(numbers.tobytes() + ascii(other_cells).encode())
        for numbers, other_cells in zip(whole_numbers, cells, strict=True)
    ]
