"""Support for endless feeds: positions in a queue, and a file for bad lines."""

import json
import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.values.ambiguity import AmbiguousValueError
from ..data.values.column_names import normalize_name
from ..storage.files import open_owner_only
from .blocks import Block, ReadContext, map_cells


class Positions:
    """Tracks the highest position of each partition of a queue, and drops rows that do not exceed it.

    Parameters
    ----------
    column : str
        The column of positions.
    partition_column : str, optional
        The column of partitions.
    resumed_positions : dict
        The highest position of each partition in the run that is resumed.
    notes : list of str
        Receives messages about gaps and about positions that go backwards.

    Attributes
    ----------
    skipped : int
        The number of rows that were dropped.
    """

    def __init__(
        self, column: str, partition_column: str | None, resumed_positions: dict[str, float], notes: list[str]
    ) -> None:
        self.skipped_count = 0
        self._column = column
        self._partition_column = partition_column
        self._notes = notes
        self._resumed_positions = dict(resumed_positions)
        self._highest_positions = dict(resumed_positions)
        self._has_noted_decrease = False

    def read_positions(self, block: Block) -> list[tuple[str, float]]:
        """Return the partition and the position of each row of `block`."""
        positions = map_cells(block.get_cells(self._column), _parse_position).tolist()
        invalid_rows = [row for row, position in enumerate(positions) if position is None]
        if invalid_rows:
            raise block.make_error(
                dict.fromkeys(invalid_rows, f": {self._column!r} holds no number."), self._column
            )
        if self._partition_column is None:
            return [("", position) for position in positions]
        return list(zip(map_cells(block.get_cells(self._partition_column)), positions, strict=True))

    def drop_seen_rows(self, block: Block) -> Block:
        new_rows = []
        for row, (partition, position) in enumerate(self.read_positions(block)):
            highest = self._highest_positions.get(partition, -math.inf)
            is_replaying = highest == self._resumed_positions.get(partition)
            if position > highest:
                new_rows.append(row)
                self._highest_positions[partition] = position
                if is_replaying and type(position) is int and position > highest + 1:
                    self._notes.append(f"The run had reached position {highest}, and goes on at {position}.")
            elif not is_replaying and not self._has_noted_decrease:
                self._has_noted_decrease = True
                self._notes.append(
                    f"At {block.format_location(row)}, position {position} follows {highest}. Such rows are "
                    "skipped as seen. If they come from another partition, pass --partition-column."
                )
        self.skipped_count += block.row_count - len(new_rows)
        return block if len(new_rows) == block.row_count else block.take_rows(np.array(new_rows, int))


def _parse_position(text: str) -> float | None:
    with suppress(ValueError):
        return int(text)  # A float would round a large position.
    with suppress(ValueError):
        return float(text) if math.isfinite(float(text)) else None
    return None


def add_absent_keys(sample: Block, context: ReadContext, known_names: list[str]) -> Block:
    """Add null columns to the first messages of a queue, which may all be rows or all be labels.

    Rows lack the target. Labels lack the inputs, which are `known_names` in a resumed run.
    """
    options = context.options
    keys = set(map(normalize_name, sample.columns))
    targets = [name for name, _ in options.list_targets(lambda name: normalize_name(name) in keys)]
    label_names = (*targets, options.id_column, options.position_column, options.partition_column)
    input_keys = keys - {normalize_name(name) for name in (*label_names, options.time_column) if name}
    absent_names = []
    if not input_keys and known_names:
        absent_names = [*known_names, *filter(None, [options.time_column])]
    elif not input_keys and not options.time_column:
        raise AmbiguousValueError("no message has a column to predict from.")
    for target in (name for name in targets if normalize_name(name) not in keys):
        absent_names.append(target)
        note = f"The first messages have no key {target!r}. Their rows wait for label messages."
        if note not in context.notes:
            context.notes.append(note)
    nulls = {name: sample.get_cells(name) for name in absent_names if normalize_name(name) not in keys}
    return replace(sample, columns=sample.columns | nulls)


class BadLines:
    """Appends each bad line to the JSON Lines file at `path`, unless an earlier run has written it there.

    Attributes
    ----------
    count : int
        The number of lines in the file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._earlier_hashes: Counter[int] = Counter()
        for line in path.read_bytes().splitlines() if path.is_file() else ():
            with suppress(ValueError, KeyError, TypeError):
                self._earlier_hashes[hash(json.loads(line)["text"])] += 1
        self.count = self._earlier_hashes.total()

    def __call__(self, line_number: int, cause: str, content: str | dict[str, Any]) -> None:
        text = content.rstrip("\r\n") if isinstance(content, str) else json.dumps(content, default=str)
        if self._earlier_hashes[hash(text)]:
            self._earlier_hashes[hash(text)] -= 1
            return
        self.count += 1
        with open(self.path, "a", encoding="ascii", opener=open_owner_only) as file:
            file.write(json.dumps({"line": int(line_number), "cause": cause, "text": text}) + "\n")
