"""`run --partitions` on a Parquet directory. The cluster reads the rows, and this process writes the results.

A checkpoint lies between two chunks. As in `checkpoints`, the one from before the last chunk is kept beside
the finished model, so that the run can be resumed on a directory that has grown.
"""

import io
import os
import tempfile
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import click
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from ..distributed import PartitionedPipeline
from ..distributed.chunks import UnknownOrderError
from ..distributed.datasets import TRAINING_BATCH_ROWS
from ..evaluation import Evaluation, Step
from ..evaluation.datasets import ChunkResult, DatasetOptions, DatasetRun, is_row_delay, open_dataset_run
from ..events import Event
from ..reporting import EventFile
from ..storage.files import open_owner_only
from .checkpoints import clear_for_new_run, write_checkpoint_files
from .csv_writer import CsvWriter
from .errors import CommandError
from .output import print_notes, show_spinner
from .output_directory import (
    EVENTS_FILE,
    PREDICTIONS_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    TEMPORARY_PATTERNS,
    OutputDirectory,
)
from .partitions import find_cluster_input, partition_model
from .prediction_columns import RESERVED_COLUMNS, PredictionLayout, TargetLayout
from .run_config import RunConfig
from .run_summary import check_model_was_fitted, collect_notes, write_results
from .signals import StopRequested, StopSignalHandler


@dataclass
class ClusterCheckpoint:
    """How far a run has come. It is saved as the model's `extras["checkpoint"]`.

    Attributes
    ----------
    partition_chunk_rows : int
        The rows of one chunk, divided by the number of partitions.
    chunk_count, rows_read : int
        The chunks that are done, and their rows.
    checksum : int
        The sum of their checksums.
    predictions_bytes, events_bytes : int
        The sizes of the output files.
    ended : bool
        Whether the last chunk is among them.
    """

    partition_chunk_rows: int
    chunk_count: int = 0
    rows_read: int = 0
    checksum: int = 0
    predictions_bytes: int = 0
    events_bytes: int = 0
    ended: bool = False


def try_run_in_cluster(
    config: RunConfig,
    directory: OutputDirectory,
    resumed: SAILAutoPipeline | None,
    partition_chunk_rows: int = TRAINING_BATCH_ROWS,
) -> Evaluation | None:
    """Run and write all results. Return None, with nothing written, if this process must read the data."""
    saved = resumed.extras["checkpoint"] if resumed else {}
    if saved and "chunk_count" not in saved:
        return None
    source = None if config.tensorboard or is_row_delay(config.delay) else find_cluster_input(config)
    if source is None and saved:
        raise click.UsageError(
            "Cannot resume: the cluster has read the data of this run. Give the same Parquet directory, "
            "without --tensorboard and --bad-lines."
        )
    if source is None:
        return None
    checkpoint = ClusterCheckpoint(**saved) if saved else ClusterCheckpoint(partition_chunk_rows)
    model = resumed if checkpoint.chunk_count else partition_model(config, config.build_model(), None)
    assert isinstance(model, PartitionedPipeline)
    try:
        return ClusterRun(config, directory, model, checkpoint).evaluate_source(source)
    except UnknownOrderError:
        model.close()
        print_notes(["This process reads the data, to find its order. With --time-column, the cluster does."])
        return None


class ClusterRun:
    """One pass of `model` over the data of `config`, from `checkpoint` on, with results in `directory`."""

    def __init__(
        self,
        config: RunConfig,
        directory: OutputDirectory,
        model: PartitionedPipeline,
        checkpoint: ClusterCheckpoint,
    ) -> None:
        self._config = config
        self._directory = directory
        self._model = model
        self._checkpoint = checkpoint
        self._first_chunk_index = checkpoint.chunk_count
        self._unwritten_events: list[Event] = []
        model.add_callback(self._unwritten_events.append)

    def evaluate_source(self, source: Path) -> Evaluation:
        """Evaluate the chunks that are not done, and write the summary and the report."""
        config = self._config
        ((target, _),) = config.file.list_targets(lambda name: True)
        options = DatasetOptions(
            target,
            config.batch_size,
            config.delay,
            config.probabilities,
            config.interval,
            config.explain,
            insights=config.report,
        )
        with ExitStack() as stack:
            stack.enter_context(show_spinner(f"Running on {config.title}"))
            run = stack.enter_context(
                open_dataset_run(self._model, source, options, self._checkpoint.partition_chunk_rows)
            )
            config.check_output_options(self._model)
            self._check_same_rows(run)
            try:
                evaluation = self._evaluate_chunks(run)
            except StopRequested as stop:
                row_count = self._checkpoint.rows_read
                advice = " Add --resume to the same command to continue." if row_count else ""
                raise CommandError(f"Stopped after {row_count:,} rows.{advice}", stop.exit_code) from None
        check_model_was_fitted(config.title, self._model)
        print_notes(collect_notes(self._model, None))
        write_results(self._directory, config, self._model, None, evaluation)
        return evaluation

    def _check_same_rows(self, run: DatasetRun) -> None:
        """Raise unless the data begins with the chunks that are done, and has more."""
        checkpoint = self._checkpoint
        checksums = map(run.chunks.compute_checksum, range(checkpoint.chunk_count))
        if run.chunks.chunk_count <= checkpoint.chunk_count or sum(checksums) != checkpoint.checksum:
            raise ValueError(
                f"Cannot resume: the data does not begin with the {checkpoint.rows_read:,} rows that the run "
                "has learned. Give it in full. New rows must have later times, and lie in files whose paths "
                "sort after the others."
            )

    def _evaluate_chunks(self, run: DatasetRun) -> Evaluation:
        layout = self._create_layout()
        format_step = partial(format_records, layout)
        last_index = run.chunks.chunk_count - 1
        with StopSignalHandler() as handler, tempfile.TemporaryFile() as snapshot_before_end:
            for chunk_index in handler.stop_between_batches(range(self._first_chunk_index, last_index + 1)):
                is_last = chunk_index == last_index
                if is_last:
                    self._save_model(snapshot_before_end)
                result = run.evaluate_chunk(chunk_index, format_step)
                # Most mistakes show in the first chunk, so the directory is not changed before it has worked.
                if chunk_index == self._first_chunk_index:
                    self._prepare_directory()
                self._append_outputs(result, layout)
                write_checkpoint_files(
                    self._directory, self._save_model, snapshot_before_end if is_last else None
                )
                if result.evaluation:
                    return result.evaluation
        raise AssertionError("The last chunk has an evaluation.")

    def _create_layout(self) -> PredictionLayout:
        """Return the columns of predictions.csv. They follow from the layout, which a resumed run keeps."""
        config = self._config
        state = self._model.engine.state
        assert state.layout is not None
        schema = state.layout.schema
        names: list[Hashable] = [state.layout.time_column, *state.layout.entity_columns, *state.partition_key]
        input_columns = [name for name in names if name is not None and name not in RESERVED_COLUMNS]
        target_layout = TargetLayout(
            classes=tuple(map(str, sorted(schema.classes))) if config.probabilities else None,
            has_interval=bool(config.interval),
            has_reasons=bool(config.explain),
        )
        return PredictionLayout(tuple(dict.fromkeys(input_columns)), {None: target_layout})

    def _prepare_directory(self) -> None:
        """Restore the directory to the checkpoint, or clear it for a new run."""
        directory = self._directory
        if self._first_chunk_index:
            directory.remove_files((*TEMPORARY_PATTERNS, SUMMARY_FILE, REPORT_FILE))
            os.truncate(directory / PREDICTIONS_FILE, self._checkpoint.predictions_bytes)
        else:
            clear_for_new_run(directory, self._config)

    def _append_outputs(self, result: ChunkResult, layout: PredictionLayout) -> None:
        """Write the predictions and the events of one chunk, and advance the checkpoint."""
        checkpoint = self._checkpoint
        path = self._directory / PREDICTIONS_FILE
        with open(path, "a", encoding="utf-8", newline="", opener=open_owner_only) as file:
            if not checkpoint.chunk_count:
                CsvWriter(file).write(layout.build_columns(Step(0, pd.DataFrame(), [])))
            file.writelines(result.records)
            file.flush()
            os.fsync(file.fileno())
        event_file = EventFile(self._directory / EVENTS_FILE, checkpoint.events_bytes)
        for event in self._unwritten_events:
            event_file.on_event(self._model, event)
        self._unwritten_events.clear()
        checkpoint.chunk_count += 1
        checkpoint.rows_read += len(result.records)
        checkpoint.checksum += result.checksum
        checkpoint.predictions_bytes = path.stat().st_size
        checkpoint.events_bytes = event_file.size
        checkpoint.ended = result.evaluation is not None

    def _save_model(self, target: Path | IO[bytes]) -> None:
        self._model.save_model(target, {"checkpoint": asdict(self._checkpoint), "data": self._config.title})


class RecordBuffer(io.StringIO):
    """Keeps the argument of each `write` in `records`. A CSV writer makes one call for each row."""

    def __init__(self) -> None:
        super().__init__()
        self.records: list[str] = []

    def write(self, text: Any) -> int:
        self.records.append(text)
        return len(text)


def format_records(layout: PredictionLayout, step: Step) -> list[str]:
    """Return the CSV record of each row of `step`. This runs in the actors."""
    buffer = RecordBuffer()
    CsvWriter(buffer, has_header=True).write(layout.build_columns(step))
    return buffer.records
