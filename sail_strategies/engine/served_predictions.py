"""Carries served predictions from one version of a model to another, such as through a journal."""

from dataclasses import replace
from typing import Any, NotRequired, TypedDict

import numpy as np

from ..data.batch import Prediction, pad_columns
from ..data.revision import convert_batch
from ..data.schema import Schema
from ..tasks import get_task
from .predictor import PredictionResult
from .state import StreamState
from .trainer import Trainer


class ServedPrediction(TypedDict):
    """A prediction as plain data. It names its classes, so it means the same to every version of a model."""

    values: list[Any]
    classes: list[Any]
    probabilities: NotRequired[list[list[float]]]
    interval: NotRequired[list[list[float]]]


def export_prediction(prediction: Prediction | None, state: StreamState) -> ServedPrediction | None:
    """Return what the labels will be scored against, or None if no model has predicted the rows."""
    if prediction is None or state.strategy is None:
        return None
    classes = state.get_schema().classes
    served = ServedPrediction(values=prediction.values.tolist(), classes=list(classes))
    if state.strategy.cumulative_scorer.needs_probabilities and prediction.probabilities is not None:
        served["probabilities"] = pad_columns(prediction.probabilities, len(classes)).tolist()
    if prediction.interval is not None:
        served["interval"] = prediction.interval.tolist()
    return served


def restore_result(result: PredictionResult, served: ServedPrediction | None) -> PredictionResult:
    """Return a newly computed `result` with the prediction that was `served`, to be recorded again."""
    if served is None or result.rows is None or result.prediction is None:
        return replace(result, prediction=None)
    prediction = _import_prediction(served, result.prediction, result.rows.schema)
    if result.ids is not None:
        return replace(result, prediction=prediction)
    if np.isnan(prediction.values).any():
        return replace(result, prediction=None)
    return replace(result, prediction=get_task(result.rows.schema).cast_prediction(prediction))


def _import_prediction(served: ServedPrediction, own: Prediction, schema: Schema) -> Prediction:
    """Return the model's `own` prediction with the `served` values. An unknown class gives NaN: unscored."""
    prediction = replace(own, values=np.array(served["values"], float))
    if "interval" in served:
        prediction.interval = np.array(served["interval"], float)
    if not served["classes"]:
        return prediction
    class_codes = np.array([*(schema.class_codes.get(label, np.nan) for label in served["classes"]), np.nan])
    prediction.values = class_codes[np.nan_to_num(prediction.values, nan=-1).astype(int)]
    if "probabilities" in served:
        known = np.flatnonzero(~np.isnan(class_codes))
        probabilities = np.zeros((len(prediction.values), len(schema.classes)))
        probabilities[:, class_codes[known].astype(int)] = np.array(served["probabilities"])[:, known]
        prediction.probabilities = probabilities
    return prediction


def transfer_pending_rows(source: StreamState, target: Trainer) -> None:
    """Make the rows that are pending in `source` pending in `target`, in place of its own.

    They keep the predictions that were served. Ids that only `source` has labelled count as expired.
    """
    row_log = target.state.row_log
    row_log.discard_unlabelled_rows()
    resolved_ids = row_log.resolved_ids
    resolved_ids.add_expired([i for i in source.row_log.resolved_ids if not resolved_ids.is_labelled(i)])
    ids = list(source.row_log.pending)[-row_log.pending.max_size :]
    if not ids:
        return
    pending = source.row_log.pending.read_rows(ids, source.schema)
    schema = target.state.schema or replace(pending.rows.schema, task=None, classes=(), features=())
    rows = convert_batch(replace(pending.rows, features=None), schema)
    prediction = None
    if target.state.strategy:
        rows, own_prediction = target.predictor.predict_rows(rows, False, -np.arange(len(rows)))
        served = export_prediction(pending.prediction, source)
        prediction = _import_prediction(served, own_prediction, schema) if served else None
    target.hold_rows(ids, rows, prediction)
