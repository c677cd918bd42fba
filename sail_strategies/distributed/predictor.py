"""The predict path of a partitioned model."""

from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from ..data.batch import NO_LABELS, Batch, Prediction, concatenate_predictions
from ..data.targets import check_length
from ..engine import PredictionResult, Predictor
from ..engine.row_ids import read_ids
from ..engine.served_predictions import export_prediction
from ..engine.state import make_not_fitted_error
from .actor import encode_request
from .partition import Partition, PredictionQuery
from .router import CallRouter
from .routing import RowIndices, join_rows, read_frame, take_rows, to_object_array
from .schemas import convert_prediction
from .state import PartitionedState

Preview = tuple[Prediction | None, np.ndarray | None]
"""A partition's prediction and quantiles."""


@dataclass(eq=False)
class RoutedRows(Batch, tag="routed_rows"):
    """Stands for predicted rows, which only their partitions have parsed. It has no columns.

    Attributes
    ----------
    queries : dict
        Each partition's pickled `PredictionQuery`.
    row_indices : dict
        The indices of each partition's rows.
    prediction : Prediction or None
        What the partitions have predicted.
    """

    queries: dict[int, bytes] = field(default_factory=dict)
    row_indices: RowIndices = field(default_factory=dict)
    prediction: Prediction | None = None


class PartitionedPredictor(Predictor):
    """`predict` changes no partition, so a call that one refuses changes none. `record_result` stores it."""

    state: PartitionedState

    def __init__(self, state: PartitionedState) -> None:
        self.state = state
        self._router = CallRouter(state)

    def predict(self, X: Any, *, ids: Any = None, **options: Any) -> PredictionResult:
        return self._predict_frame(read_frame(X, self.state.schema), ids, options, is_independent=False)

    def predict_independently(self, X: Any, probabilities: bool) -> PredictionResult:
        frame = read_frame(X, self.state.schema)
        return self._predict_frame(frame, None, {"probabilities": probabilities}, is_independent=True)

    def record_result(self, result: PredictionResult) -> None:
        """Store the rows of `result`. A service may have replaced its prediction from the journal."""
        rows = result.rows
        if not isinstance(rows, RoutedRows):
            return
        requests = {}
        for partition, query in rows.queries.items():
            if result.prediction is rows.prediction:
                requests[partition] = encode_request(Partition.record_prediction, payload=query)
            else:
                own_prediction = result.prediction and result.prediction[rows.row_indices[partition]]
                served = export_prediction(own_prediction, self.state)
                requests[partition] = encode_request(
                    Partition.record_served_prediction, served, payload=query
                )
        self.state.apply_changes(requests)

    def _predict_frame(
        self, frame: pd.DataFrame, ids: Any, options: dict[str, Any], is_independent: bool
    ) -> PredictionResult:
        state = self.state
        if ids is None and state.strategy is None:
            raise make_not_fitted_error()
        if ids is not None:
            ids = read_ids(ids)
            check_length(ids, len(frame), "ids")
            state.row_log.check_new_ids(ids)
        asks_quantiles = options.get("coverage") is not None or options.get("quantile_levels") is not None
        result = PredictionResult(
            state.schema, None, None, ids, asks_quantiles or options.get("probabilities", False)
        )
        if not len(frame) and state.strategy is None:
            return result
        is_held = ids is not None and len(frame) > 0
        router = self._router
        row_indices = router.group_by_partition(frame) if is_held else router.group_by_fitted_partition(frame)
        id_array = None if ids is None else to_object_array(ids)
        queries = {}
        for partition, indices in row_indices.items():
            own_options = self._select_options(options, indices)
            if id_array is not None:
                own_options["ids"] = id_array[indices].tolist()
            query = PredictionQuery(take_rows(frame, indices), own_options, is_independent)
            queries[partition] = cloudpickle.dumps(query)

        previews = self._predict_for_unfitted_partitions(frame, row_indices, options)
        requests = {
            partition: encode_request(Partition.preview_prediction, payload=query)
            for partition, query in queries.items()
        }
        own_previews = router.read_row_values(requests, row_indices, ("validate_prediction", frame))
        for partition, preview in own_previews.items():
            previews.setdefault(partition, self._convert_preview(partition, preview))
        if state.strategy is not None:
            result.prediction, result.quantiles = self._join_previews(previews, row_indices)
        if len(frame):
            no_columns = np.empty((len(frame), 0))
            result.rows = RoutedRows(
                state.schema,  # type: ignore[arg-type]
                no_columns,
                no_columns,
                NO_LABELS,
                queries=queries,
                row_indices=row_indices,
                prediction=result.prediction,
            )
        return result

    def _predict_for_unfitted_partitions(
        self, frame: pd.DataFrame, row_indices: RowIndices, options: dict[str, Any]
    ) -> dict[int, Preview]:
        """Let the largest partition predict the rows that partitions without a model are to hold."""
        group = self.state.group
        previews = {}
        for partition, indices in row_indices.items():
            if self.state.strategy and not group.statuses[partition].is_fitted:
                largest = group.largest_partition
                query = PredictionQuery(take_rows(frame, indices), self._select_options(options, indices))
                requests = {
                    largest: encode_request(Partition.preview_prediction, payload=cloudpickle.dumps(query))
                }
                values = self._router.read_row_values(
                    requests, {largest: indices}, ("validate_prediction", frame)
                )
                previews[partition] = self._convert_preview(largest, values[largest])
        return previews

    def _select_options(self, options: dict[str, Any], indices: np.ndarray) -> dict[str, Any]:
        """Return `options` for a partition's rows at `indices`, whose offsets count only its own rows."""
        offsets = options.get("row_offsets")
        if offsets is None:
            return dict(options)
        if np.ndim(offsets) == 0:
            return options | {"row_offsets": offsets // len(self.state.group.partitions)}
        # Rows with equal offsets belong to one request, and its first row has the distance 0.
        _, first_indices, request_numbers = np.unique(
            offsets[indices], return_index=True, return_inverse=True
        )
        return options | {"row_offsets": -first_indices[request_numbers]}

    def _convert_preview(self, partition: int, preview: Preview) -> Preview:
        prediction, quantiles = preview
        if prediction is None:
            return preview
        classes = self.state.group.statuses[partition].classes
        return convert_prediction(prediction, classes, self.state.get_schema()), quantiles

    def _join_previews(self, previews: dict[int, Preview], row_indices: RowIndices) -> Preview:
        """Return the prediction and the quantiles of all rows, in the order of the call."""
        predictions = [previews[partition][0] for partition in row_indices]
        quantiles = {partition: table for partition, (_, table) in previews.items() if table is not None}
        joined_quantiles = join_rows(quantiles, row_indices) if quantiles else None
        if predictions[0] is None:
            return None, joined_quantiles
        order = np.argsort(np.concatenate(list(row_indices.values())), kind="stable")
        joined = concatenate_predictions([prediction for prediction in predictions if prediction])
        return joined[order], joined_quantiles
