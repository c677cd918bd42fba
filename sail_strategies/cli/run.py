"""The `run` command."""

from collections.abc import Generator, Hashable, Iterable
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from .. import reporting
from ..auto_pipeline import SAILAutoPipeline
from ..data.batch import Batch, Prediction
from ..data.scenarios import Scenario
from ..data.values import is_missing
from ..evaluation import Evaluation, Step, iter_prequential
from ..evaluation.detection import get_change_points
from ..evaluation.layout import find_identifying_columns
from ..evaluation.predictor import list_target_models
from ..evaluation.streams import BatchStream, split_short_stream
from ..events import Callback, Event
from ..io import InputError, Piece, Table
from ..io.errors import EmptyInputError
from ..reporting.monitor import import_optional_module
from ..reporting.terminal import build_summary_table
from .checkpoints import Checkpointer, StepWriter, load_checkpoint
from .csv_writer import CsvWriter
from .errors import CommandError
from .kafka_run import KafkaConnection, build_position_columns, configure_kafka_run, connect_to_kafka
from .labelled_input import prepare_model_and_input
from .output import get_csv_stdout, print_notes, print_output, print_result_location
from .output_directory import (
    PREDICTIONS_FILE,
    SUMMARY_FILE,
    TENSORBOARD_DIRECTORY,
    OutputDirectory,
    check_outside_inputs,
    is_input_file,
)
from .partitions import check_partition_options, get_actor_cpu_seconds, partition_model
from .prediction_columns import RESERVED_COLUMNS, PredictionLayout, TargetLayout
from .run_config import RunConfig
from .run_in_cluster import try_run_in_cluster
from .run_summary import check_model_was_fitted, collect_notes, write_results
from .signals import StopRequested, StopSignalHandler

BINARY_CLASS_PAIRS = ({0, 1}, {"no", "yes"})
"""If the labels so far are one of such a pair, the other is sure to come."""


def execute_run(config: RunConfig, *, overwrite: bool = False, resume: bool = False) -> None:
    """Validate the output options, run the stream, and print its summary."""
    if config.out is None and not config.reads_stdin:
        raise click.UsageError(
            "Missing option '--out': a directory, or - for predictions on standard output."
        )
    if overwrite and resume:
        raise click.UsageError("Pass --resume or --overwrite, not both.")
    check_partition_options(config)
    config = configure_kafka_run(config)
    prepare_bad_lines_file(config, overwrite, resume)
    if config.out is None or config.out == "-":
        if resume or config.tensorboard:
            raise click.UsageError("--resume and --tensorboard need a directory as --out.")
        writer = CsvWriter(get_csv_stdout(), flush_each_batch=True)
        with connect_to_kafka(config, None) as kafka:
            evaluation = StreamRun(config, kafka=kafka).run_without_directory(writer)
        print_output(build_summary_table(evaluation), stderr=True)
        return
    if config.tensorboard:
        import_optional_module("tensorboardX", "tensorboard")
    with OutputDirectory(config.out) as directory:
        resumed = load_checkpoint(directory, config) if resume else None
        directory.check_writable(overwrite or resume, config.paths)
        cluster_evaluation = try_run_in_cluster(config, directory, resumed)
        evaluation = cluster_evaluation or _stream_into_directory(config, directory, resumed)
        print_output(build_summary_table(evaluation))
        print_result_location(directory.path)


def _stream_into_directory(
    config: RunConfig, directory: OutputDirectory, resumed: SAILAutoPipeline | None
) -> Evaluation:
    """Read the data in this process. A resumed queue may have no new message."""
    with connect_to_kafka(config, resumed) as kafka:
        try:
            return StreamRun(config, resumed, kafka).run_into_directory(directory)
        except EmptyInputError:
            if resumed is None or not config.file.position_column:
                raise
            print_notes(["The queue has had no message since the checkpoint."])
            evaluation: Evaluation = resumed.extras["evaluation"]
            if not (directory / SUMMARY_FILE).exists():
                write_results(directory, config, resumed, None, evaluation)
            return evaluation


def prepare_bad_lines_file(config: RunConfig, overwrite: bool, resume: bool = False) -> None:
    """Refuse a `--bad-lines` file that is an input or has content; with `overwrite`, empty it."""
    if not config.bad_lines:
        return
    path = Path(config.bad_lines)
    check_outside_inputs(path, "--bad-lines", config.paths)
    if not path.is_file() or not path.stat().st_size:
        return
    if is_input_file(path, config.paths):
        raise click.UsageError(f"--bad-lines would write to {path}, which is the data.")
    if not (overwrite or resume):
        raise click.UsageError(f"{path} is not empty. Pass --overwrite, or another file as --bad-lines.")
    if overwrite:
        path.write_bytes(b"")
        path.chmod(0o600)


def _resume_targets(resumed: SAILAutoPipeline, targets: Any) -> None:
    """Raise unless `resumed` has these `targets`. One that had no label takes the task that it has now."""
    if resumed.targets == targets:
        return
    previous_tasks = {name: own.engine.task_name for name, own in resumed.target_models.items()}
    tasks = {name: own["task"] for name, own in (targets or {}).items()}
    if list(previous_tasks) != list(tasks) or any(
        task not in (None, tasks[name]) for name, task in previous_tasks.items()
    ):
        raise ValueError(f"Cannot resume: the targets were {resumed.targets}, and are now {targets}.")
    resumed.set_params(targets=targets)


def _select_labels(y: Any, target: Hashable) -> np.ndarray:
    """Return the column `target` of the labels `y`. A single target has the name None."""
    return np.asarray(y if target is None else y[target])


class CallbackBuffer(Callback):
    """Keeps the events and each target's last batch, for callbacks that are added after them."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._last_batches: dict[Hashable, tuple[Any, Batch, Prediction | None]] = {}

    def on_event(self, model: Any, event: Event) -> None:
        self._events.append(event)

    def on_batch(self, model: Any, rows: Batch, prediction: Prediction | None) -> None:
        self._last_batches[model.target_name] = model, rows, prediction

    def replay_to(self, model: Any, callback: Callback) -> None:
        for event in self._events:
            callback.on_event(model, event)
        for last_batch in self._last_batches.values():
            callback.on_batch(*last_batch)


class StreamRun:
    """One test-then-train pass over the data of `config`.

    Parameters
    ----------
    config : RunConfig
        The settings.
    resumed : SAILAutoPipeline, optional
        The model of the checkpoint to continue from.
    kafka : KafkaConnection, optional
        The topics, if the data is on Kafka.
    """

    def __init__(
        self, config: RunConfig, resumed: SAILAutoPipeline | None = None, kafka: KafkaConnection | None = None
    ) -> None:
        self.config = config
        self.model, self.source = prepare_model_and_input(config, resumed, kafka.source if kafka else None)
        self.table = self.source if isinstance(self.source, Table) else None
        self.model = partition_model(config, self.model, self.table.kinds if self.table else None)
        self.evaluation = Evaluation()
        self._kafka = kafka
        self._extra_writers: list[StepWriter] = [kafka.publisher] if kafka and kafka.publisher else []
        if resumed is not None:
            if resumed.task != self.model.task:
                raise ValueError(
                    f"Cannot resume: the run was a {resumed.task}, and is now a {self.model.task}."
                )
            _resume_targets(resumed, self.model.targets)
            self.model = resumed
            self.evaluation = resumed.extras["evaluation"]
        config.check_output_options(self.model)
        self._printed_note_count = 0
        self._recorded_actor_seconds = 0.0
        self._layout: PredictionLayout | None = None

    def run_without_directory(self, writer: CsvWriter | None) -> Evaluation:
        """Run without checkpoints, and pass the predictions to `writer` if there is one."""
        writers = [writer, *self._extra_writers] if writer else []
        with ExitStack() as stack:
            for extra_writer in self._extra_writers:
                stack.callback(extra_writer.flush)
            for step in stack.enter_context(closing(self._iterate_steps(self._read_batches()))):
                self._write_step(step, writers)
        self._finish_run()
        return self.evaluation

    def run_into_directory(self, directory: OutputDirectory) -> Evaluation:
        """Run with checkpoints, and write all results."""
        checkpointer = Checkpointer(directory, self.config, self.model, self.evaluation, self.table)
        try:
            with ExitStack() as stack:
                self._stream_with_checkpoints(directory, checkpointer, stack)
        except StopRequested as stop:
            row_count = self.evaluation.rows
            if row_count and self.config.file.position_column:  # That is how a run on a queue normally ends.
                self._write_results(directory)
            advice = " Add --resume to the same command to continue." if row_count else ""
            raise CommandError(f"Stopped after {row_count:,} rows.{advice}", stop.exit_code) from None
        self._finish_run()
        self._write_results(directory)
        if checkpointer.failure:
            raise CommandError(
                f"The results are in {directory.path}, but the model could not be saved: "
                f"{checkpointer.failure}"
            )
        return self.evaluation

    @property
    def _can_reread(self) -> bool:
        return self.table is not None and not self.table.is_live and not self.config.reads_stdin

    def _read_batches(self) -> Iterable[Piece]:
        return self.source if isinstance(self.source, Table) else starmap(Piece, self.source)

    def _stream_with_checkpoints(
        self, directory: OutputDirectory, checkpointer: Checkpointer, stack: ExitStack
    ) -> None:
        batches = stack.enter_context(StopSignalHandler()).stop_between_batches(self._read_batches())
        steps = stack.enter_context(closing(self._iterate_steps(checkpointer.track_batches(batches))))
        # Most mistakes show in the first batch, so the directory is not changed before that has worked.
        buffer = CallbackBuffer()
        self.model.add_callback(buffer)
        first_steps = list(islice(steps, 1))
        self.model.remove_callback(buffer)

        writers = checkpointer.open_outputs(stack, self._extra_writers)
        if self._kafka:
            self._kafka.set_idle_callback(checkpointer.save_if_due)
        callbacks: list[Callback] = [checkpointer.event_file]
        if self.config.tensorboard:
            callbacks.append(stack.enter_context(reporting.TensorBoard(directory / TENSORBOARD_DIRECTORY)))
        for callback in callbacks:
            buffer.replay_to(self.model, callback)
            self.model.add_callback(callback)
        try:
            for step in chain(first_steps, steps):
                self._write_step(step, writers)
                checkpointer.save_if_due()
        except (StopRequested, InputError):  # Both are raised between batches.
            checkpointer.save_checkpoint()
            raise
        checkpointer.save_checkpoint()

    def _iterate_steps(self, batches: Iterable[Piece]) -> Generator[Step]:
        config = self.config
        total_rows = self.source.rows if isinstance(self.source, Scenario) else None
        reopen = self.table.reopen if self.table and self._can_reread else None
        with reporting.Progress(total_rows, config.title) as progress:
            if progress.console.is_terminal:
                self.model.add_callback(progress)
            steps = iter_prequential(
                self.model,
                BatchStream(self._split_short_input(batches), reopen=reopen),
                delay=config.delay,
                change_points=get_change_points(self.source),
                probabilities=config.probabilities,
                interval=config.interval,
                explain=config.explain,
                insights=config.report and config.out not in (None, "-"),
                evaluation=self.evaluation,
                resumable=False,  # The checkpointer takes the snapshot before the end.
                join_labels=self.table is not None and self.table.has_label_messages,
            )
            with closing(steps):
                for step in steps:
                    self._record_actor_cost()
                    if self.table and len(self.table.notes) > self._printed_note_count:
                        self._print_new_notes(self.table.notes)
                    yield step
            self._record_actor_cost()

    def _record_actor_cost(self) -> None:
        """Add the CPU time of a partitioned model's actors, which the evaluation's own clock misses."""
        cpu_seconds = get_actor_cpu_seconds(self.model)
        if cpu_seconds > self._recorded_actor_seconds:
            self.evaluation.history.add_cost(cpu_seconds - self._recorded_actor_seconds, 0.0)
            self._recorded_actor_seconds = cpu_seconds

    def _split_short_input(self, batches: Iterable[Piece]) -> Iterable[Piece]:
        """Split a first batch that is the whole input, since a first batch gets no predictions."""
        remaining = iter(batches)
        if self.table and not self.config.file.position_column and not self.model.is_fitted:
            for first in islice(remaining, 1):
                is_short = len(first.y) < self.config.batch_size
                if is_short or sum(len(block.y) for block in self._first_blocks) == len(first.y):
                    yield from split_short_stream(first)
                else:
                    yield first
        yield from remaining

    def _write_step(self, step: Step, writers: list[StepWriter]) -> None:
        if not writers or not len(step.y):  # A step may have had only label messages.
            return
        columns = self._build_columns(step)
        if self._kafka:
            columns |= build_position_columns(step)
        for writer in writers:
            writer.write(columns)

    def _build_columns(self, step: Step) -> dict[Any, Any]:
        if self._layout is None:
            self._layout = self._create_layout(step)
        return self._layout.build_columns(step)

    def _create_layout(self, first_step: Step) -> PredictionLayout:
        """Return the layout of the file that a resumed run continues, or else of a new one."""
        models = list_target_models(self.model)
        if first_step.start:
            path = Path(str(self.config.out)) / PREDICTIONS_FILE
            return PredictionLayout.from_file(path, first_step.X, [model.target_name for model in models])
        target_layouts = {}
        for model in models:
            has_probabilities = self.config.probabilities and hasattr(model, "predict_proba")
            has_anomaly_scores = hasattr(model, "score_anomalies")
            target_layouts[model.target_name] = TargetLayout(
                classes=self._find_classes(first_step, model.target_name) if has_probabilities else None,
                has_interval=bool(self.config.interval) and hasattr(model, "predict_interval"),
                has_reasons=bool(self.config.explain) or has_anomaly_scores,
                has_anomaly_scores=has_anomaly_scores,
            )
        return PredictionLayout(self._find_input_columns(first_step, models[0]), target_layouts)

    def _read_ahead(self) -> Iterable[Piece]:
        """Yield the input again in large blocks, if possible. The run itself reports any error in it."""
        if self.table and self._can_reread:
            with suppress(InputError):
                yield from self.table.reopen().iterate_blocks()

    @cached_property
    def _first_blocks(self) -> list[Piece]:
        """The first two blocks of the input, or none if it cannot be read ahead."""
        return list(islice(self._read_ahead(), 2))

    def _find_input_columns(self, first_step: Step, model: SAILAutoPipeline) -> tuple[Any, ...]:
        """Return the time and entity columns. The header is written before the model has found them."""
        sample = self._first_blocks[0] if self._first_blocks else first_step
        X: pd.DataFrame = sample.X
        names = (
            find_identifying_columns(X, _select_labels(sample.y, model.target_name), model)
            if self.table
            else ()
        )
        return tuple(name for name in names if name in X.columns and name not in RESERVED_COLUMNS)

    def _find_classes(self, first_step: Step, target: Hashable) -> tuple[str, ...]:
        """Return the classes for the header, which is written before most labels have been read."""
        labels = set(_select_labels(first_step.y, target).tolist())
        for block in self._read_ahead():
            labels.update(_select_labels(block.y, target).tolist())
        labels = {label for label in labels if not is_missing(label)}
        for pair in BINARY_CLASS_PAIRS:
            if labels and labels < pair:
                labels |= {type(min(labels))(label) for label in pair}
        return tuple(map(str, sorted(labels, key=lambda label: (isinstance(label, str), label))))

    def _print_new_notes(self, notes: list[str]) -> None:
        print_notes(notes[self._printed_note_count :])
        self._printed_note_count = len(notes)

    def _finish_run(self) -> None:
        fitted_models = [model for model in list_target_models(self.model) if model.is_fitted]
        for model in fitted_models or [self.model]:
            check_model_was_fitted(self.config.title, model)
        self._print_new_notes(collect_notes(self.model, self.table))

    def _write_results(self, directory: OutputDirectory) -> None:
        write_results(directory, self.config, self.model, self.table, self.evaluation)
