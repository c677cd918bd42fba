"""The model in service, with everything that is saved beside it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..auto_pipeline import SAILAutoPipeline
from ..data.schema import Schema
from ..distributed.connection import ClusterUnavailableError
from ..engine import Engine, LabelOutcome
from ..evaluation.recorder import Recorder
from ..tasks import get_task
from .columns import RowConverter
from .errors import convert_to_request_error, describe_error
from .messages import Label, LabelRequest, TrainRequest
from .targets import split_labels

MAX_CHUNK_OUTPUTS = 1_000_000
"""The limit on rows times classes in one call of the model. Its working memory grows with that product."""
MIN_CHUNK_ROWS = 1000
"""A request of up to this many rows is never split."""
MAX_CHUNK_ROWS = 250_000
"""The limit on rows in one call of the model."""


@dataclass(frozen=True)
class Lineage:
    """What rollbacks have done to a model's history.

    Attributes
    ----------
    last_rollback : dict
        The version that it went back "to", the new "version", and the request's idempotency "key".
    undone_ranges : list of [int, int]
        The first and the last journal position of each span of requests that the model has not learned.
    key_scope : int, optional
        Part of the retry key of each `/train`. Format 2 changed it with each rollback; now it is constant.
    """

    last_rollback: dict[str, Any] = field(default_factory=dict)
    undone_ranges: list[list[int]] = field(default_factory=list)
    key_scope: int | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Read the lineage from a checkpoint's `extras["service"]`."""
        last_rollback = record.get("rollback", {})
        key_scope = record.get("key_scope", last_rollback.get("version"))
        return cls(last_rollback, record.get("undone", []), key_scope)

    def to_record(self) -> dict[str, Any]:
        return {"rollback": self.last_rollback, "undone": self.undone_ranges, "key_scope": self.key_scope}

    def is_undone(self, position: int) -> bool:
        return any(first <= position <= last for first, last in self.undone_ranges)


class ServedModel:
    """Applies parsed requests to a model. It knows nothing of the journal, so replay can use it too.

    Parameters
    ----------
    model : SAILAutoPipeline
        A new or a loaded model.
    settings : dict
        The command's settings, as plain data.
    lineage : Lineage
        The rollbacks so far.
    """

    def __init__(self, model: SAILAutoPipeline, settings: dict[str, Any], lineage: Lineage) -> None:
        self.model = model
        self.engine = model.engine
        self.settings = settings
        self.lineage = lineage
        self.converter = RowConverter(settings, model.is_fitted and not model.target_models)
        self.recorder = Recorder.attach_to(model, get_extras(model).get("evaluation"))
        self.recorder.insights = True  # As in the report of `run`, also for a user's own pipeline.
        self.engine.enable_read_replica()

    @property
    def version(self) -> int:
        return self.engine.state.version

    def train(self, request: TrainRequest) -> None:
        """Score and learn the rows of `request`, in chunks of bounded size.

        Raises `RequestError` if the request is invalid. The version tells whether a chunk was learned.
        """
        self._update_converter(request.labels or [])
        state = self.engine.state
        chunks = [request]
        if len(request.rows) > MIN_CHUNK_ROWS:
            with self._apply_step():  # Validate the whole request, since a later chunk cannot be refused.
                X = self.converter.convert_rows(request.rows, state.schema)
                chunk_size = MAX_CHUNK_ROWS
                for engine, labels in self._pair_labels(request.labels or []):
                    rows = engine.state.read_rows(X, will_be_stored=True)
                    assert rows is not None
                    chunk_size = min(chunk_size, _compute_learning_chunk_size(engine, labels, rows.schema))
                chunks = request.split_rows(chunk_size)
        for chunk in chunks:
            with self._apply_step():
                X = self.converter.convert_rows(chunk.rows, self.engine.schema)
                y = chunk.labels and self._convert_labels(chunk.labels)
                self.model.train(X, y, chunk.weights)

    def label(self, request: LabelRequest) -> list[LabelOutcome]:
        """Deliver the labels of `request` as `train` does rows, and return each id's outcome."""
        self._update_converter(request.labels)
        chunks = [request]
        if len(request.ids) > MIN_CHUNK_ROWS and self.engine.schema:
            with self._apply_step():
                chunk_size = MAX_CHUNK_ROWS
                for engine, labels in self._pair_labels(request.labels):
                    known_labels = [
                        label if outcome in ("pending", "repeated") else None
                        for outcome, label in zip(engine.get_outcomes(request.ids), labels, strict=True)
                    ]
                    if engine.schema:
                        chunk_size = min(
                            chunk_size, _compute_learning_chunk_size(engine, known_labels, engine.schema)
                        )
                chunks = request.split_rows(chunk_size)
        outcomes: list[LabelOutcome] = []
        for chunk in chunks:
            labels = self._convert_labels(chunk.labels)
            # These outcomes stand if a fit fails after the labels were accepted.
            chunk_outcomes = self.engine.get_outcomes(chunk.ids)
            for _, own_labels in self._pair_labels(chunk.labels):
                for index, label in enumerate(own_labels):
                    if chunk_outcomes[index] == "pending" and label is not None:
                        chunk_outcomes[index] = "accepted"
            with self._apply_step():
                chunk_outcomes = self.model.label_each(chunk.ids, labels, chunk.weights, chunk.force)
            outcomes += chunk_outcomes
        return outcomes

    def close_label_windows(self) -> None:
        with self._apply_step():
            self.engine.close_label_windows()

    def warm_up(self, with_intervals: bool) -> None:
        """Do the work of the first prediction now, and `with_intervals` that of the first interval."""
        if with_intervals:
            self.engine.keep_intervals_ready()
        self.engine.warm_up()

    def save_checkpoint(self, path: Path, position: int) -> None:
        """Save the model, which holds the journal's entries up to `position`."""
        record = {"position": position, "settings": self.settings, **self.lineage.to_record()}
        extras = get_extras(self.model) | {"evaluation": self.recorder.evaluation, "service": record}
        extras.pop("checkpoint", None)  # A run cannot resume from what a service has learned.
        self.model.save_model(path, extras)

    def _convert_labels(self, labels: list[Label]) -> Any:
        """Return the `labels` of a request as the model's y."""
        columns = split_labels(labels, list(self.model.target_models))
        converted = {name: self.converter.replace_missing(column) for name, column in columns.items()}
        return converted if self.model.target_models else converted[None]

    def _update_converter(self, labels: list[Label]) -> None:
        """Before the first `labels` are learned, note whether they have left the model with one target."""
        if not self.model.is_fitted and any(label is not None for label in labels):
            self.converter = RowConverter(self.settings, has_one_target=not self.model.target_models)

    def _pair_labels(self, labels: list[Label]) -> list[tuple[Engine, list[Any]]]:
        """Return the engine of each target that `labels` has, with its own labels."""
        y = self._convert_labels(labels)
        if not self.model.target_models:
            return [(self.engine, y)]
        return [(self.model.target_models[name].engine, column) for name, column in y.items()]

    @contextmanager
    def _apply_step(self) -> Iterator[None]:
        """Time one call of the model, and handle its error.

        An error before the version has changed is a `RequestError`. A later one is a failed fit: the rows
        have been accepted, and the next fit may succeed.
        """
        version = self.version
        cpu_start = time.thread_time()
        wall_start = time.perf_counter()
        try:
            yield
        except (MemoryError, ClusterUnavailableError):
            raise
        except Exception as error:
            if self.version == version:
                raise convert_to_request_error(error) from error
            self.engine.state.emit_event("fit_failed", error=describe_error(error))
        self.recorder.add_cost(time.thread_time() - cpu_start, time.perf_counter() - wall_start)


def _compute_learning_chunk_size(engine: Engine, labels: list[Any], schema: Schema) -> int:
    """Validate `labels`, and return the chunk size for the classes that `engine` will then have."""
    _, labelled_schema = engine.state.label_encoder.encode_labels(labels, schema)
    return compute_chunk_size(labelled_schema)


def compute_chunk_size(schema: Schema | None) -> int:
    """Return how many rows one call of a model with `schema` may have."""
    output_count = get_task(schema).count_outputs(schema) if schema and schema.task else 1
    return min(max(MAX_CHUNK_OUTPUTS // max(output_count, 1), MIN_CHUNK_ROWS), MAX_CHUNK_ROWS)


def get_extras(model: SAILAutoPipeline) -> dict[str, Any]:
    """Return what was saved with `model`. A new model has nothing."""
    return getattr(model, "extras", {})


def get_service_record(model: SAILAutoPipeline) -> dict[str, Any]:
    """Return what a service has saved with `model`, which is empty if no service has."""
    return get_extras(model).get("service", {})
