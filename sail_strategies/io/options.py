"""The user's options for reading a file, and the reader's size limits."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ..data.schema import TaskName
from ..data.values import DateOrder, parse_time
from ..data.values.time_formats import is_valid_time_format, parse_with_format, translate_month_names
from ..tasks import TASKS

CHOICES = {"decimal": (".", ","), "dates": get_args(DateOrder), "task": get_args(TaskName)}
NAMED_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}


@dataclass(frozen=True)
class FileOptions:
    """The file options of `read_batches` and of the commands. docs/input-files.md describes each."""

    target: str | tuple[str, ...] | None = None
    time_column: str | None = None
    id_column: str | None = None
    ignore: Sequence[str] = ()
    text: Sequence[str] = ()
    missing: Sequence[str | float] = ()
    task: TaskName | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: DateOrder | None = None
    encoding: str | None = None
    sheet: str | None = None
    keep_order: bool | None = None
    position_column: str | None = None
    partition_column: str | None = None
    time_format: str | None = None
    month_names: str | None = None

    def __post_init__(self) -> None:
        for name in ("ignore", "text", "missing"):
            value = getattr(self, name)
            if isinstance(value, str | int | float):
                object.__setattr__(self, name, (value,))
        if isinstance(self.target, list):
            object.__setattr__(self, "target", tuple(self.target))
        if self.delimiter in NAMED_DELIMITERS:
            object.__setattr__(self, "delimiter", NAMED_DELIMITERS[self.delimiter])
        if self.month_names is not None and not isinstance(self.month_names, str):
            object.__setattr__(self, "month_names", ",".join(self.month_names))
        self._validate_values()

    @property
    def is_training_data(self) -> bool:
        """Whether a model can learn from the rows: they have a target, or the task needs none."""
        return self.target is not None or (self.task is not None and not TASKS[self.task].needs_labels)

    def list_targets(self, is_column: Callable[[str], bool]) -> list[tuple[str, TaskName | None]]:
        """Return the name and the task of each target, from a `target` such as "count:regression,late".

        A text for which `is_column` is true is a name as a whole. A tuple's items are never split at commas.
        """
        entries = self.target or ()
        if isinstance(entries, str):
            entries = (entries,) if is_column(entries) else tuple(map(str.strip, entries.split(",")))
        targets = []
        for entry in entries:
            name, _, suffix = entry.rpartition(":")
            task = TASKS.get(suffix) if name and not is_column(entry) else None
            targets.append((name, task.name) if task else (entry, self.task))
        return targets

    def parse_time(self, text: str) -> dt.datetime | None:
        """Parse `text` by `time_format`, `month_names` and `dates`. Return None if it does not match."""
        time_format = self.time_format
        if self.month_names:
            text = translate_month_names(text, [name.strip() for name in self.month_names.split(",")])
            time_format = time_format and time_format.replace("%b", "%B")
        return parse_with_format(text, time_format) if time_format else parse_time(text, self.dates)

    def _validate_values(self) -> None:
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"delimiter must be one character, 'tab' or 'space'; got {self.delimiter!r}.")
        if self.partition_column and not self.position_column:
            raise ValueError("A partition column needs a position column.")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise ValueError(f"{name} must be one of {choices}; got {getattr(self, name)!r}.")
        if self.time_format is not None and not is_valid_time_format(self.time_format):
            raise ValueError(
                f"time_format must be a strptime format such as '%d.%m.%Y %H:%M'; got {self.time_format!r}."
            )
        if self.month_names is not None and self.month_names.count(",") != 11:
            raise ValueError(f"month_names must be 12 names separated by commas; got {self.month_names!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"Unknown encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16.") from None


@dataclass(frozen=True)
class ReaderConfig:
    """Size limits that trade speed against memory.

    Attributes
    ----------
    max_block_rows : int
        Rows that are parsed at once. The columns' kinds are inferred from the first block.
    max_sample_cells : int
        Cells that are read ahead while a date order, a decimal mark or the task is ambiguous.
    min_arrow_lines : int
        Lines from which Arrow's CSV parser repays its start-up time.
    memory_spool_bytes : int
        Parsed rows that are kept in memory while the time order of a file is checked.
    disk_spool_bytes : int
        Parsed rows that are kept on disk during that check. A larger file is parsed twice.
    sort_partition_bytes : int
        Parsed rows that are sorted in memory at once.
    """

    max_block_rows: int = 10_000
    max_sample_cells: int = 2_000_000
    min_arrow_lines: int = 30
    memory_spool_bytes: int = 2**25
    disk_spool_bytes: int = 2**30
    sort_partition_bytes: int = 2**25
