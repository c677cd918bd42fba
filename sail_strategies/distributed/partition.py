"""One partition's model, and the operations on it. This code runs inside an actor."""

import io
import pickle
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..auto_pipeline import SAILAutoPipeline
from ..data.batch import Batch, Prediction
from ..data.revision import convert_batch
from ..data.schema import Schema
from ..engine import PredictionResult, Settings
from ..engine.served_predictions import ServedPrediction, restore_result
from ..features.entities import EntityKey
from .datasets import iterate_shard
from .layout import StreamLayout
from .notices import NoticeCollector, extract_served_fields


@dataclass(frozen=True)
class PartitionStatus:
    """What the driver knows of a partition without asking it. The fields are those of its model."""

    is_fitted: bool = False
    version: int = 0
    rows_seen: int = 0
    pending_count: int = 0
    missing_label_count: int = 0
    expired_count: int = 0
    has_overdue_rows: bool = False
    schema: Schema | None = None
    entity_keys: tuple[EntityKey, ...] = ()
    time_column: Hashable | None = None

    @property
    def classes(self) -> tuple[Any, ...]:
        """In the order of the partition's own class codes."""
        return self.schema.classes if self.schema else ()


@dataclass(frozen=True)
class PredictionQuery:
    """The arguments of `Predictor.predict`, or with `is_independent` of `predict_independently`."""

    X: Any
    options: dict[str, Any]
    is_independent: bool = False


@dataclass(frozen=True)
class PendingRows:
    """Rows that wait for their labels, and their ids."""

    ids: list[Hashable]
    rows: Batch


class Partition:
    """Holds an ordinary model. A request is a function that takes the partition, such as these methods.

    Attributes
    ----------
    model : SAILAutoPipeline
        The partition's model.
    collector : NoticeCollector
        Its only callback.
    evaluation : Evaluation or None
        The record of a test-then-train run that is between two chunks. It is part of a checkpoint.
    """

    def __init__(self) -> None:
        self.collector = NoticeCollector()
        self.model = SAILAutoPipeline()
        self.evaluation: Any = None
        self._last_preview: tuple[bytes, PredictionResult] | None = None

    def create_model(
        self, settings: Settings, layout: StreamLayout | None, pending: PendingRows | None = None
    ) -> None:
        """Replace the model, which has learned nothing, by one that starts from `layout` and `pending`."""
        previous_log = self.model.engine.state.row_log
        if layout is not None:
            settings = replace(settings, entities=layout.entities, time_column=layout.time_column)
        self.model = SAILAutoPipeline(**vars(settings), callbacks=[self.collector])
        engine = self.model.engine
        engine.state.row_log.count_missing_labels(previous_log.missing_label_count)
        engine.state.row_log.count_expired_rows(previous_log.expired_count)
        if layout is not None:
            engine.start_from_schema(layout.schema)
        if layout is not None and pending is not None:
            rows = convert_batch(pending.rows, layout.schema)
            with engine.lock_for_reading(requires_model=False) as predictor:
                predictor.record_result(PredictionResult(rows.schema, rows, None, pending.ids, False))

    def load_checkpoint(self, checkpoint: bytes) -> None:
        self.model = SAILAutoPipeline.load_model(io.BytesIO(checkpoint), [self.collector])
        self.evaluation = self.model.extras.pop("evaluation", None)

    def save_checkpoint(self) -> bytes:
        file = io.BytesIO()
        self.model.save_model(file, {"evaluation": self.evaluation} if self.evaluation else {})
        return file.getvalue()

    def set_evaluation(self, evaluation: Any) -> None:
        self.evaluation = evaluation

    def adopt_pending_rows(self, checkpoint: bytes) -> None:
        """Take over the pending rows of the model that is saved in `checkpoint`."""
        source = SAILAutoPipeline.load_model(io.BytesIO(checkpoint))
        self.model.engine.adopt_pending_rows(source.engine, self.model.engine.state.version)

    def call_model(
        self, model_method: str, *arguments: Any, payload: bytes | None = None, **keywords: Any
    ) -> Any:
        """Call the model's `model_method` on the arguments in `payload`, followed by the others."""
        leading_arguments = pickle.loads(payload) if payload else ()
        result = getattr(self.model, model_method)(*leading_arguments, *arguments, **keywords)
        return None if result is self.model else result

    def validate_call(self, validator_method: str, payload: bytes) -> None:
        """Call `validator_method` of the engine's `InputValidator` on the arguments in `payload`."""
        getattr(self.model.engine.validator, validator_method)(*pickle.loads(payload))

    def close_label_windows(self) -> None:
        self.model.engine.close_label_windows()

    def train_on_shard(self, target: str, shard: Any) -> None:
        for frame in iterate_shard(shard):
            self.model.train(frame.drop(columns=target), frame[target])

    def preview_prediction(self, payload: bytes) -> tuple[Prediction | None, np.ndarray | None]:
        """Return the prediction and the quantiles for a pickled `PredictionQuery`, and store no row."""
        result = self._predict_query(payload)
        self._last_preview = (payload, result)
        return result.prediction and extract_served_fields(result.prediction), result.quantiles

    def record_prediction(self, payload: bytes) -> None:
        """Store the rows of the query with their prediction."""
        self._record_result(self._pop_preview(payload))

    def record_served_prediction(self, served: ServedPrediction | None, payload: bytes) -> None:
        """Store the rows of the query with the prediction that was `served` before a restart."""
        self._record_result(restore_result(self._pop_preview(payload), served))

    def update_input_features(self, payload: bytes) -> None:
        rows = self._pop_preview(payload).rows
        if rows is not None:
            self.model.engine.update_input_features(rows)

    def get_status(self) -> PartitionStatus:
        engine = self.model.engine
        state = engine.state
        return PartitionStatus(
            is_fitted=state.strategy is not None,
            version=state.version,
            rows_seen=state.row_log.labelled_count,
            pending_count=len(state.row_log.pending),
            missing_label_count=state.row_log.missing_label_count,
            expired_count=state.row_log.expired_count,
            has_overdue_rows=bool(state.row_log.find_overdue_ids()),
            schema=state.schema and replace(state.schema, features=()),
            entity_keys=engine.entity_keys if state.strategy else (),
            time_column=engine.time_column,
        )

    def _predict_query(self, pickled_query: bytes) -> PredictionResult:
        query: PredictionQuery = pickle.loads(pickled_query)
        with self.model.engine.lock_for_reading(requires_model=False) as predictor:
            predict = predictor.predict_independently if query.is_independent else predictor.predict
            return predict(query.X, **query.options)

    def _pop_preview(self, query: bytes) -> PredictionResult:
        """Return the result of the preview of `query`. A replay has had no preview, and computes it."""
        preview = self._last_preview
        self._last_preview = None
        return preview[1] if preview and preview[0] == query else self._predict_query(query)

    def _record_result(self, result: PredictionResult) -> None:
        with self.model.engine.lock_for_reading(requires_model=False) as predictor:
            predictor.record_result(result)
