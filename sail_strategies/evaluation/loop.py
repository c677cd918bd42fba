"""Test-then-train evaluation: a generator, and a plain function on top of it."""

import io
import math
import time
from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from ..data.batch import Batch
from ..data.durations import DurationLike
from ..data.target_columns import find_target_names, list_row_labels
from ..data.values import is_missing
from ..errors import PendingLimitError
from ..insight.intervals import get_interval_levels
from ..io import Piece
from .detection import ChangePoints, get_change_points
from .label_messages import Messages, find_partial_labels, split_messages
from .layout import read_leniently
from .predictor import BatchPredictor, Outputs, concatenate_outputs, list_target_models
from .recorder import Recorder
from .result import Evaluation
from .streams import BatchStream, declare_targets, open_stream


@dataclass
class Step:
    """One batch, and what was predicted for it before its labels were known.

    With several targets, `y_pred` has a column for each, and `y_proba`, `classes` and `y_interval` are dicts.

    Attributes
    ----------
    start : int
        The number of its first row, counting from 0.
    X, y
        Its rows and labels.
    y_pred : ndarray or None
        The predictions; None until the first labels have arrived.
    y_proba, classes : ndarray or None
        The predicted probabilities, and the class of each of their columns.
    rows : ndarray or None
        Each row's number in its file or frame, if that had to be sorted by time.
    y_interval : ndarray or None
        Each row's lower and upper bound.
    positions : list or None
        Each row's partition and position, if the stream is a queue.
    reasons : DataFrame or None
        What `explain_predictions` gave for `X`, before these rows were learned. For anomaly detection
        without `explain`, what `explain_alerts` gave.
    anomaly_scores : ndarray or None
        What `score_anomalies` gave, if that is the task.
    """

    start: int
    X: Any
    y: Any
    y_pred: np.ndarray | None = None
    y_proba: Any = None
    classes: Any = None
    rows: np.ndarray | None = None
    y_interval: Any = None
    positions: list[tuple[str, float]] | None = None
    reasons: pd.DataFrame | None = None
    anomaly_scores: np.ndarray | None = None


def prequential(model: SAILAutoPipeline, data: Any, **options: Any) -> Evaluation:
    """Run the model over the whole stream: each batch is predicted, and then learned.

    Parameters
    ----------
    model : SAILAutoPipeline
        It is trained in place.
    data
        The stream, in any form that `iter_prequential` takes.
    **options
        The other parameters of `iter_prequential`.

    Returns
    -------
    Evaluation
        The record of the run.

    Examples
    --------
    >>> from sail_strategies import SAILAutoPipeline, drifting_stream
    >>> prequential(SAILAutoPipeline(random_state=0), drifting_stream(300, drifts=0), delay=50).rows
    300
    """
    evaluation = options.pop("evaluation", None) or Evaluation()
    for _ in iter_prequential(model, data, evaluation=evaluation, **options):
        pass
    return evaluation


def iter_prequential(
    model: SAILAutoPipeline,
    data: Any,
    *,
    target: Hashable | list[Hashable] | None = None,
    batch_size: int | None = None,
    delay: DurationLike = 0,
    time_column: Hashable | None = None,
    change_points: ChangePoints | None = None,
    probabilities: bool = False,
    interval: float | None = None,
    explain: int | None = None,
    insights: bool | None = None,
    evaluation: Evaluation | None = None,
    resumable: bool = True,
    join_labels: bool = False,
) -> Generator[Step, None, None]:
    """Predict each batch, train the model on the labels that are due, and yield the predictions.

    In a panel, the labels of a timestamp are due only once all rows of that timestamp are predicted.

    Parameters
    ----------
    model : SAILAutoPipeline
        It is trained in place.
    data
        A frame or a file (with `target`), an `(X, y)` tuple, a river dataset, a scenario, an iterable of
        frames or of `(X, y)` batches, or a function that returns any of these.
    target
        The column of a frame or a file that is to be predicted, or a list of several.
    batch_size
        Rows in a batch, 100 by default. A frame or a file that would fit in one batch is split into ten.
        Batches that come ready-made keep their size.
    delay
        How late each label is: a number of rows, or a time on `time_column`, such as "24h". Labels that
        are still queued when the stream ends are delivered then.
    time_column
        The column on which a delay in time is measured, and whose timestamps the rows of a panel share.
    change_points
        Rows at which the stream is known to change, to judge the alarms by. A scenario has its own.
    probabilities
        Whether steps carry a classifier's probabilities too.
    interval
        For a regression, the coverage of the intervals that steps carry too, such as 0.9.
    explain
        The number of features for each row that steps carry as `reasons`.
    insights
        Whether to record coverage, calibration, estimated scores and importances. By
        default they are recorded for the built-in models, and with `probabilities` or `interval`.
    evaluation
        The record to fill in. One that was saved with the model, between two steps, resumes the run
        exactly: the rows that it has read are skipped.
    resumable
        Whether the evaluation keeps a copy of the model from before the end delivered the last labels. If
        it is resumed on a longer stream, the model goes back to that, so that no label comes early.
    join_labels
        Whether the index of X holds ids. A row without a label then waits under its id, and a later row that
        has this id and a label, but no inputs, labels it. A step may then have no rows.

    Returns
    -------
    iterator of Step
        One for each batch, before the next is read.
    """
    evaluation = evaluation or Evaluation()
    if callable(data):
        data = data()
    if change_points is None:
        change_points = get_change_points(data)
    evaluation.begin(model.rows_seen, delay, change_points)
    if not evaluation.rows:
        evaluation.first_id = _find_unused_id(model)
    stream = open_stream(data, target, batch_size, time_column, model)
    if stream.task and model.task == "auto" and not model.is_fitted:
        model.set_params(task=stream.task)
    declare_targets(model, stream.target_tasks)
    if interval is not None:
        get_interval_levels(interval)
    if insights is None and (probabilities or interval):
        insights = True
    # A label corrects another only in a label message, or after the default label of a label window.
    recorder = Recorder(evaluation, insights, corrections=join_labels or model.label_window is not None)
    predictor = BatchPredictor(model, recorder, probabilities, interval, explain)

    def begin_targets(first_piece: Piece) -> None:
        declare_targets(model, dict.fromkeys(find_target_names(first_piece.y) or ()))
        evaluation.begin_targets(model.target_models, delay, change_points)

    loop = PrequentialLoop(
        model, stream.with_first_piece_hook(begin_targets), recorder, predictor, time_column
    )
    return loop.iter_steps(resumable, join_labels)


class CallRecording:
    """A reusable context within which `recorder` receives what `model` does, and the time that it takes."""

    def __init__(self, model: SAILAutoPipeline, recorder: Recorder) -> None:
        self._model = model
        self._recorder = recorder
        self._cpu_start = 0.0
        self._wall_start = 0.0

    def __enter__(self) -> None:
        self._cpu_start = time.process_time()
        self._wall_start = time.perf_counter()
        self._model.add_callback(self._recorder)

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._model.remove_callback(self._recorder)
        if error_type is None:
            cpu_seconds = time.process_time() - self._cpu_start
            self._recorder.add_cost(cpu_seconds, time.perf_counter() - self._wall_start)


class PrequentialLoop:
    """Feeds `stream` to `model`, and decides when each label is delivered.

    Only what the model does within a step is recorded. All state that outlives a step is in the evaluation.
    """

    def __init__(
        self,
        model: SAILAutoPipeline,
        stream: BatchStream,
        recorder: Recorder,
        predictor: BatchPredictor,
        time_column: Hashable | None,
    ) -> None:
        self._model = model
        self._stream = stream
        self._recording = CallRecording(model, recorder)
        self._predictor = predictor
        self._evaluation = recorder.evaluation
        self._time_column = time_column

    def iter_steps(self, resumable: bool, join_labels: bool) -> Generator[Step, None, None]:
        evaluation = self._evaluation
        for piece in self._stream.iter_from_row(evaluation.stream_position):
            if evaluation.snapshot is not None:
                self._restore_snapshot(evaluation.snapshot)
            if join_labels:
                for messages in split_messages(piece, self._model):
                    yield self._process_messages(messages, join_labels)
            else:
                yield self._process_messages(Messages(piece, [], []), join_labels)
        if len(evaluation.late_labels):
            evaluation.snapshot = self._take_snapshot() if resumable else b""
        self._check_row_count()
        with self._recording:
            self._deliver_labels(math.inf)

    def _process_messages(self, messages: Messages, join_labels: bool) -> Step:
        """Predict the rows of `messages`, and then deliver its labels."""
        evaluation = self._evaluation
        label_join = evaluation.label_join
        rows = messages.rows
        start = evaluation.stream_position - label_join.message_count
        self._check_row_count()
        with self._recording:
            waiting_ids = label_join.select_waiting_ids(rows, self._model) if join_labels else {}
            outputs = self._process_batch(rows, start, waiting_ids) if len(rows.y) else Outputs()
            if join_labels:
                label_join.deliver_labels(messages, self._model)
        evaluation.stream_position += len(rows.y) + len(messages.labels)
        return Step(start, rows.X, rows.y, rows=rows.rows, positions=rows.positions, **vars(outputs))

    def _process_batch(self, piece: Piece, start: int, waiting_ids: dict[int, Hashable]) -> Outputs:
        """Predict `piece`, whose first row has the index `start`, and learn from the labels that are due.

        `waiting_ids` has the id of each row whose label will come in a message, by its index in `piece`.
        """
        queue = self._evaluation.late_labels
        previous_timestamp = self._evaluation.panel_detector.last_timestamp
        timestamps = self._read_panel_timestamps(piece)
        is_prompt = timestamps is None and not queue.amount and self._model.label_window is None
        if is_prompt and not waiting_ids:
            self._deliver_labels(math.inf)
            outputs = self._predictor.predict_batch(piece.X, start, len(piece.y), None)
            self._model.train(piece.X, piece.y)
            return outputs

        labels = list_row_labels(piece.y, len(piece.y), list(self._model.target_models))
        partial_labels = find_partial_labels(labels, waiting_ids)
        for index, id_and_labels in partial_labels.items():
            labels[index] = id_and_labels
        arrivals = queue.compute_arrivals(piece, start, self._time_column)
        # A batch that begins inside a timestamp is split after it, so that the rest has its labels.
        # An unfitted model gets the whole batch, because a step has predictions for all rows or for none.
        boundaries = [0, len(labels)]
        if timestamps is not None and all(model.is_fitted for model in list_target_models(self._model)):
            continued_count = int(np.argmax(timestamps != previous_timestamp))
            if continued_count:
                boundaries.insert(1, continued_count)

        parts = []
        for first, end in pairwise(boundaries):
            part_timestamps = None if timestamps is None else timestamps[first:end]
            if end == len(labels):
                self._deliver_labels(arrivals[first], part_timestamps)
            self._check_capacity(end - first)
            X = piece.X if len(boundaries) == 2 else piece[first:end].X
            row_ids = self._make_ids(range(start + first, start + end))
            ids = [waiting_ids.get(index, row_id) for index, row_id in enumerate(row_ids, first)]
            parts.append(self._predictor.predict_batch(X, start + first, end - first, ids))
            waiting_rows = {start + index for index in waiting_ids.keys() - partial_labels.keys()}
            queue.add_labels(
                start + first, labels[first:end], arrivals[first:end], part_timestamps, waiting_rows
            )
        if is_prompt:
            self._deliver_labels(math.inf)
        return concatenate_outputs(parts)

    def _read_panel_timestamps(self, piece: Piece) -> np.ndarray | None:
        """Return a number for each row that is equal for equal times, or None if the stream is no panel."""
        engine = self._model.engine
        schema = engine.schema
        detector = self._evaluation.panel_detector
        lacks_timestamps = schema is not None and not schema.time_slots
        time_column = self._model.time_column if self._time_column is None else self._time_column
        if time_column is None and lacks_timestamps:
            time_column = engine.time_column  # The model may have found a column of period numbers.
        is_named = time_column is not None or piece.times is not None
        if lacks_timestamps and not is_named:
            return None
        rows = read_leniently(piece.X, schema, time_column)
        if rows is None:
            return None
        if not is_named:
            time_column = detector.find_time_column(rows)
        if time_column not in rows.schema.names and piece.times is None:
            return None

        def read_ahead(later_piece: Piece) -> np.ndarray:
            return _get_timestamps(later_piece, read_leniently(later_piece.X, rows.schema, None), time_column)

        timestamps = _get_timestamps(piece, rows, time_column)
        entity_columns = list(chain.from_iterable(engine.entity_keys))
        is_panel = detector.detect_panel(
            rows, timestamps, entity_columns, lambda: self._stream.has_several_timestamps(read_ahead)
        )
        return timestamps if is_panel else None

    def _deliver_labels(self, now: float, open_timestamps: np.ndarray | None = None) -> None:
        """Deliver the labels that are due at `now`, except at `open_timestamps`. Then close label windows."""
        excluded = () if open_timestamps is None else set(open_timestamps.tolist())
        entries = self._evaluation.late_labels.pop_due_labels(now, excluded)
        if self._model.label_window is not None:
            # A row without a label stays pending until its window closes.
            entries = [entry for entry in entries if not is_missing(entry[2])]
        if entries:
            _, row_indices, labels, _ = zip(*entries, strict=True)
            # `label` drops a row whose label is missing. `label_each` accepts one whose window has closed.
            deliver = self._model.label if self._model.label_window is None else self._model.label_each
            if self._model.target_models:
                self._deliver_target_labels(
                    deliver, dict(zip(self._make_ids(row_indices), labels, strict=True))
                )
            else:
                deliver(self._make_ids(row_indices), list(labels))
        if self._model.label_window is not None:
            self._model.engine.close_label_windows()

    def _deliver_target_labels(self, deliver: Callable[..., Any], labels_by_id: dict[int, Any]) -> None:
        """Deliver dicts of labels by target, and the tuples that `find_partial_labels` has returned."""
        final_labels = {row_id: labels for row_id, labels in labels_by_id.items() if isinstance(labels, dict)}
        partial_labels = {item[0]: item[1] for item in labels_by_id.values() if isinstance(item, tuple)}
        for name in self._model.target_models:  # One at a time, since a missing label will never come.
            deliver(list(final_labels), {name: [labels.get(name) for labels in final_labels.values()]})
        if partial_labels:
            self._model.label_each(list(partial_labels), list(partial_labels.values()))

    def _make_ids(self, row_indices: Iterable[int]) -> list[int]:
        return [self._evaluation.first_id + index for index in row_indices]

    def _check_capacity(self, new_row_count: int) -> None:
        queue = self._evaluation.late_labels
        pending_count = len(queue) + new_row_count
        if pending_count > self._model.max_pending and self._model.label_window is None:
            cause = f"a label delay of {queue}" if queue.amount else "the rows that share a timestamp"
            raise PendingLimitError(
                f"{pending_count:,} rows would wait for their labels, which exceeds "
                f"max_pending={self._model.max_pending:,}. Increase max_pending to allow for {cause}."
            )

    def _check_row_count(self) -> None:
        if self._model.rows_seen != self._evaluation.labelled_row_count:
            raise ValueError(
                f"This evaluation stopped after {self._evaluation.labelled_row_count:,} labelled rows, but "
                f"the model has seen {self._model.rows_seen:,}. Resume with the model that was saved with it."
            )

    def _take_snapshot(self) -> bytes:
        """Save the model and the evaluation. The result is empty for a model that cannot be saved."""
        with suppress(Exception), io.BytesIO() as file:
            self._model.save_model(file, {"evaluation": self._evaluation})
            return file.getvalue()
        return b""

    def _restore_snapshot(self, snapshot: bytes) -> None:
        """Undo the early delivery of labels at the end of a stream that has grown since."""
        self._check_row_count()
        if not snapshot:
            raise ValueError(
                "This evaluation's last labels were delivered early, at the end of its stream, and it kept "
                "no copy of the model from before that. Start a new evaluation."
            )
        earlier_model = self._model.load_model(io.BytesIO(snapshot))
        self._model.restore_from(earlier_model)
        self._evaluation.restore_from(earlier_model.extras["evaluation"])


def _get_timestamps(piece: Piece, rows: Batch | None, time_column: Hashable | None) -> np.ndarray:
    """Return a float for each row that is equal for equal times. `rows` are the parsed inputs of `piece`."""
    if rows is None:
        return np.empty(0)
    if time_column in rows.schema.names:
        return rows.column(time_column)
    # The source's time column is not an input, so the model has not parsed it.
    return pd.util.hash_array(np.asarray(piece.times, object)).astype(float)


def _find_unused_id(model: SAILAutoPipeline) -> int:
    """Return an integer above the ids that are pending in `model`, such as those of an abandoned run."""
    return 1 + max((row_id for row_id in model.pending_ids if isinstance(row_id, int)), default=-1)
