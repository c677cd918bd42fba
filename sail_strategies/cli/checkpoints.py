"""Checkpoints of a run, from which it continues with every row exactly once.

A checkpoint is the saved model, which also records the sizes of the run's other files. Those reach the disk
before it does, and resuming truncates them to these sizes.

The end of the data is special: the last batch may be short or half written, and all pending labels are
delivered. A longer file must not be affected by that. So the checkpoint from before the end is kept beside
the finished model, and is the one that resumes.
"""

import csv
import io
import json
import os
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, Protocol

from ..auto_pipeline import SAILAutoPipeline
from ..evaluation import Evaluation
from ..io import InputError, Piece, Table
from ..reporting import EventFile
from ..storage.files import open_atomic, open_owner_only
from ..storage.versions import VersionStore, schedule_next_checkpoint
from .csv_writer import CsvWriter
from .fingerprint import Fingerprint
from .output import load_model, print_notes
from .output_directory import (
    EVENTS_FILE,
    MODEL_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    RESUME_FILE,
    SETTINGS_FILE,
    SUMMARY_FILE,
    TEMPORARY_PATTERNS,
    TENSORBOARD_PATTERN,
    OutputDirectory,
)
from .run_config import RunConfig

MAX_SHOWN_SETTING_LENGTH = 80
EMPTY_FILE_SIZES = {"predictions_bytes": 0, "events_bytes": 0, "tensorboard_bytes": {}}


class StepWriter(Protocol):
    """A destination for predictions. `flush` is called before each checkpoint."""

    def write(self, columns: Mapping[Any, Any]) -> None: ...

    def flush(self) -> None: ...


def load_checkpoint(directory: OutputDirectory, config: RunConfig) -> SAILAutoPipeline | None:
    """Return the model to resume from, or None if the run was stopped before its first checkpoint."""
    if not (directory / SETTINGS_FILE).exists():
        if any(not path.name.endswith(".part") for path in directory.path.iterdir()):
            raise ValueError(f"{directory.path} holds no run to resume.")
        return None
    _check_same_settings(directory, config)
    path = directory / (RESUME_FILE if (directory / RESUME_FILE).exists() else MODEL_FILE)
    if not path.exists():
        return None
    model = load_model(path, config.ray_address)
    checkpoint = model.extras.get("checkpoint")
    if checkpoint is None:
        raise ValueError(f"Cannot resume: {path} was not saved by a run.")
    if checkpoint["ended"]:
        raise ValueError(
            f"Cannot resume: {directory / RESUME_FILE}, the state before the data ended, is missing."
        )
    if (directory / PREDICTIONS_FILE).stat().st_size < checkpoint["predictions_bytes"]:
        raise ValueError(f"Cannot resume: {directory / PREDICTIONS_FILE} has lost rows since the checkpoint.")
    return model


def clear_for_new_run(directory: OutputDirectory, config: RunConfig) -> None:
    """Remove the files of an earlier run, and record the settings that a resumed run must share."""
    directory.remove_files()
    directory.write_json(SETTINGS_FILE, config.get_prediction_settings())


def write_checkpoint_files(
    directory: OutputDirectory, save_model: Callable[[Path], None], snapshot_before_end: IO[bytes] | None
) -> None:
    """Write the files in an order in which a kill at any moment leaves a directory that resumes."""
    if snapshot_before_end:
        snapshot_before_end.seek(0)
        with open_atomic(directory / RESUME_FILE, private=True) as file:
            shutil.copyfileobj(snapshot_before_end, file)
    save_model(directory / MODEL_FILE)
    if not snapshot_before_end:
        directory.remove_files((RESUME_FILE,))


def format_setting(value: Any) -> str:
    """Return the `value` of a setting for an error message."""
    return "not set" if value is None else repr(value)[:MAX_SHOWN_SETTING_LENGTH]


def _check_same_settings(directory: OutputDirectory, config: RunConfig) -> None:
    # An option that is newer than the saved run had its default then.
    saved = RunConfig().get_prediction_settings() | json.loads((directory / SETTINGS_FILE).read_bytes())
    current = config.get_prediction_settings()
    for name in saved | current:
        if saved.get(name) != current.get(name):
            saved_value = format_setting(saved.get(name))
            current_value = format_setting(current.get(name))
            raise ValueError(
                f"Cannot resume {directory.path}: the setting {name} was {saved_value}, "
                f"and is now {current_value}."
            )


class Checkpointer:
    """Tracks the batches on their way to the model, and saves the run between two of them.

    Attributes
    ----------
    event_file : EventFile
        The callback that writes events.jsonl. It exists after `open_outputs`.
    failure : str or None
        Why the last save failed, if it did.
    """

    event_file: EventFile

    def __init__(
        self,
        directory: OutputDirectory,
        config: RunConfig,
        model: SAILAutoPipeline,
        evaluation: Evaluation,
        table: Table | None,
    ) -> None:
        self.failure: str | None = None
        self._directory = directory
        self._config = config
        self._model = model
        self._evaluation = evaluation
        self._table = table
        self._versions = VersionStore(directory.path)
        self._resumed_version = model.engine.state.version
        self._resumed: dict[str, Any] | None = getattr(model, "extras", {}).get("checkpoint")
        """The checkpoint state that the run continues from."""
        self._predictions_file: IO[str] | None = None
        self._writers: list[StepWriter] = []
        self._fingerprint = Fingerprint()
        self._positions = dict((self._resumed or {}).get("positions", {}))
        self._unprocessed_positions: deque[tuple[int, Mapping[str, float]]] = deque()
        """For each queue batch that has been read: the run's row count after it, and its positions."""
        self._new_row_numbers: list[Any] = []
        """In a sorted file that has grown, the present numbers of the rows that were learned before."""
        self._snapshot_before_end: bytes | None = None
        self._next_save_time = time.monotonic() + config.checkpoint_seconds

    def track_batches(self, batches: Iterable[Piece]) -> Iterator[Piece]:
        """Yield `batches`, and record how far the data has been read."""
        if self._config.file.position_column:
            yield from self._track_queue(batches)
        else:
            yield from self._track_file(batches)
        if self._snapshot_before_end is None and len(self._evaluation.late_labels):
            rows_read = (
                self._evaluation.stream_position
                if self._config.file.position_column
                else self._fingerprint.row_count
            )
            self._snapshot_before_end = self._take_snapshot(rows_read)

    def open_outputs(self, stack: ExitStack, extra_writers: Sequence[StepWriter]) -> list[StepWriter]:
        """Restore the directory to the checkpoint, or clear it for a new run. Return all step writers."""
        directory = self._directory
        sizes = self._measure_files()
        if self._resumed:
            self._restore_files(sizes)
        else:
            clear_for_new_run(directory, self._config)
        self.event_file = EventFile(directory / EVENTS_FILE, sizes["events_bytes"])
        self._predictions_file = stack.enter_context(
            open(directory / PREDICTIONS_FILE, "a", encoding="utf-8", newline="", opener=open_owner_only)  # noqa: SIM115
        )
        csv_writer = CsvWriter(
            self._predictions_file,
            has_header=bool(sizes["predictions_bytes"]),
            flush_each_batch=self._table is not None and self._table.is_live,
        )
        self._writers = [csv_writer, *extra_writers]
        return self._writers

    def save_if_due(self) -> None:
        """Call it when the predictions of every processed row have been written."""
        started = time.monotonic()
        position = self._evaluation.stream_position
        if self._config.file.position_column:  # A queue can be idle, and a batch can take several steps.
            can_save = bool(self._unprocessed_positions) and position == self._unprocessed_positions[-1][0]
        else:
            can_save = position == self._fingerprint.row_count
        if started >= self._next_save_time and can_save:
            self.save_checkpoint(keep_version=True)
            self._next_save_time = schedule_next_checkpoint(started, self._config.checkpoint_seconds)

    def save_checkpoint(self, keep_version: bool = False) -> None:
        """Save the run, and keep a version for `rollback` if `keep_version` or the directory needs one."""
        directory = self._directory
        with self._record_failure():
            snapshot = io.BytesIO(self._snapshot_before_end) if self._snapshot_before_end else None
            has_ended = self._snapshot_before_end is not None
            save_model = partial(self._save_model, rows_read=self._fingerprint.row_count, has_ended=has_ended)
            write_checkpoint_files(directory, save_model, snapshot)
            if keep_version or self._positions or self._versions.list_versions():
                self._versions.add_version(
                    directory / MODEL_FILE, self._model.engine.state.version, self._model
                )
            self.failure = None

    def _track_file(self, batches: Iterable[Piece]) -> Iterator[Piece]:
        """Yield every batch. Raise if the data does not begin with the rows that the run has learned."""
        fingerprint = self._fingerprint
        learned_count = self._evaluation.stream_position
        previously_read_count = self._resumed["rows_read"] if self._resumed else 0
        for batch, is_last in self._mark_last_batch(batches):
            end_row = fingerprint.row_count + len(batch.y)
            if is_last and end_row < previously_read_count:
                break
            old_count = max(learned_count - fingerprint.row_count, 0)
            if old_count and self._resumed:
                fingerprint.add_batch(batch[:old_count])
                if batch.rows is not None:
                    self._new_row_numbers.append(batch.rows[:old_count])
                if end_row >= learned_count:
                    fingerprint.check_matches(self._resumed["fingerprint"])
            if end_row > learned_count:
                self._snapshot_before_end = self._take_snapshot(end_row) if is_last else None
                fingerprint.add_batch(batch[old_count:] if old_count else batch)
            yield batch
        if fingerprint.row_count < previously_read_count:
            raise ValueError(
                f"Cannot resume: the run has read {previously_read_count:,} rows, and the data has fewer. "
                "Give it in full."
            )

    def _track_queue(self, batches: Iterable[Piece]) -> Iterator[Piece]:
        """Yield the batches of a queue, which has left out the rows that the run has learned."""
        row_count = self._evaluation.stream_position
        yield Piece(range(row_count), range(row_count))  # A placeholder for the evaluation to skip.
        for batch in batches:
            row_count += len(batch.y)
            self._unprocessed_positions.append((row_count, batch.positions))
            yield batch

    def _mark_last_batch(self, batches: Iterable[Piece]) -> Iterator[tuple[Piece, bool]]:
        """Yield each batch, and whether it is the last. The batch before an invalid line is still yielded."""
        if self._table is None or self._table.is_live:  # Reading ahead would make a pipe's rows wait.
            yield from ((batch, len(batch.y) < self._config.batch_size) for batch in batches)
            return
        previous = None
        try:
            for batch in batches:
                if previous is not None:
                    yield previous, False
                previous = batch
        except InputError:
            if previous is not None:
                yield previous, False
            raise
        if previous is not None:
            yield previous, True

    def _restore_files(self, sizes: dict[str, Any]) -> None:
        directory = self._directory
        directory.remove_files((*TEMPORARY_PATTERNS, SUMMARY_FILE, REPORT_FILE))
        self._versions.delete_versions_except(range(self._resumed_version + 1))
        if self._new_row_numbers:
            _renumber_predictions(directory / PREDICTIONS_FILE, chain.from_iterable(self._new_row_numbers))
        else:
            os.truncate(directory / PREDICTIONS_FILE, sizes["predictions_bytes"])
        tensorboard_sizes = sizes["tensorboard_bytes"]
        if tensorboard_sizes is None:  # Format 1 did not record them.
            return
        for path in directory.find_files((TENSORBOARD_PATTERN,)):
            if tensorboard_sizes.get(path.name):
                os.truncate(path, min(tensorboard_sizes[path.name], path.stat().st_size))
            else:
                path.unlink()

    def _take_snapshot(self, rows_read: int) -> bytes:
        """Return a checkpoint in memory, as the directory may not be changed yet. Empty on failure."""
        with self._record_failure(), io.BytesIO() as snapshot:
            self._save_model(snapshot, rows_read, has_ended=False)
            return snapshot.getvalue()
        return b""

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        """Turn an exception into a note, since a model that cannot be saved can still finish its run."""
        try:
            yield
        except Exception as error:
            if self.failure is None:
                print_notes([f"A checkpoint could not be saved, and the run continues without it: {error}"])
            self.failure = f"{type(error).__name__}: {error}"

    def _save_model(self, target: Path | IO[bytes], rows_read: int, has_ended: bool) -> None:
        while (
            self._unprocessed_positions
            and self._unprocessed_positions[0][0] <= self._evaluation.stream_position
        ):
            self._positions.update(self._unprocessed_positions.popleft()[1])
        table = self._table
        checkpoint = {
            "rows_read": rows_read,
            "ended": has_ended,
            "fingerprint": self._fingerprint.build_summary(),
            "positions": self._positions,
            "initial_kinds": table and table.initial_kinds,
            **self._measure_files(),
        }
        extras = {
            "evaluation": self._evaluation,
            "checkpoint": checkpoint,
            **self._config.describe_input(table.inferred_options if table else {}),
        }
        self._model.save_model(target, extras)

    def _measure_files(self) -> dict[str, Any]:
        """Flush the output files, and return the size of each for the rows that have been processed."""
        if self._predictions_file is None:
            return {name: (self._resumed or EMPTY_FILE_SIZES)[name] for name in EMPTY_FILE_SIZES}
        for writer in self._writers:
            writer.flush()
        os.fsync(self._predictions_file.fileno())
        tensorboard_files = self._directory.find_files((TENSORBOARD_PATTERN,))
        return {
            "predictions_bytes": os.fstat(self._predictions_file.fileno()).st_size,
            "events_bytes": self.event_file.size,
            "tensorboard_bytes": {path.name: path.stat().st_size for path in tensorboard_files},
        }


def _renumber_predictions(path: Path, row_numbers: Iterable[int]) -> None:
    """Keep the header and one prediction for each of `row_numbers`, under that number."""
    with (
        open_atomic(path, text=True, private=True) as new_file,
        path.open(encoding="utf-8", newline="") as old_file,
    ):
        records = zip(chain(["row"], row_numbers), csv.reader(old_file), strict=False)
        csv.writer(new_file, lineterminator="\n").writerows([row, *cells[1:]] for row, cells in records)
