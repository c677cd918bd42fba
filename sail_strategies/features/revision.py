"""Decides when the profile is rebuilt and when the history is replayed again."""

from ..data.schema import Schema
from ..storage.persistent import Persistent

PROFILE_GROWTH_FACTOR = 4
"""The profile is rebuilt whenever the number of rows has grown by this factor."""
MIN_REPROFILE_ROWS = 16
MIN_REPLAY_ROWS = 200
"""A change of the label delay triggers no replay before this many rows."""
LONG_HISTORY_ROWS = 2000
UNTHROTTLED_REPLAY_COUNT = 4
"""A long history is replayed this many times as soon as its delay changes. Further replays are throttled."""
REPLAY_GROWTH_FACTOR = 1.5
"""A throttled replay waits until the number of rows has grown by this factor."""


class RevisionSchedule(Persistent, tag="revision_schedule"):
    """Spaces revisions geometrically, so that their total cost is proportional to the number of rows."""

    def __init__(self, profiled_row_count: int, schema: Schema) -> None:
        self.profiled_row_count = profiled_row_count
        self.profiled_column_types = schema.kinds
        self.long_replay_count = 0
        self.next_replay_row = 0.0

    def is_profile_due(self, row_count: int, schema: Schema) -> bool:
        """Return whether the rows have grown enough, or the columns have changed, since the last profile."""
        next_profile_row = max(PROFILE_GROWTH_FACTOR * self.profiled_row_count, MIN_REPROFILE_ROWS)
        return row_count >= next_profile_row or schema.kinds != self.profiled_column_types

    def have_column_types_changed(self, schema: Schema) -> bool:
        """Return whether a column that had values at the last profile has another type in `schema`."""
        type_pairs = zip(self.profiled_column_types, schema.kinds, strict=False)
        return any(old_type not in (new_type, "empty") for old_type, new_type in type_pairs)

    def is_replay_allowed(self, row_count: int) -> bool:
        return row_count >= max(self.next_replay_row, MIN_REPLAY_ROWS)

    def record_profile(self, row_count: int, schema: Schema) -> None:
        self.profiled_row_count = row_count
        self.profiled_column_types = schema.kinds

    def record_replay(self, row_count: int, history_row_count: int) -> None:
        """Record that `history_row_count` of the stream's `row_count` rows have been replayed."""
        if history_row_count > LONG_HISTORY_ROWS:
            self.long_replay_count += 1
        is_throttled = self.long_replay_count >= UNTHROTTLED_REPLAY_COUNT or row_count <= LONG_HISTORY_ROWS
        self.next_replay_row = REPLAY_GROWTH_FACTOR * row_count if is_throttled else 0.0
