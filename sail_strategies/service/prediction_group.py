"""Answers several `/predict` requests with one call of the model."""

from http import HTTPStatus
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from ..engine import PredictionResult, Predictor
from ..engine.explanations import build_alert_frame
from ..engine.multi_target.predictor import MultiTargetPredictor, MultiTargetResult
from ..engine.served_predictions import export_prediction, restore_result
from ..tasks import get_task
from .errors import RequestError, make_invalid_request_error
from .frames import convert_to_records
from .messages import PredictRequest
from .served_model import ServedModel


class PredictionGroup:
    """Predicts each request's rows as if the request had come alone. Only `record_rows` changes the model.

    Parameters
    ----------
    predictor : Predictor
        From `Engine.lock_for_reading`, which must be held while the group is used.
    requests : list of PredictRequest
        They differ only in their rows and ids. A request for reasons must be the only one.
    served : ServedModel
        The model of `predictor`, with the run's column options.
    """

    def __init__(self, predictor: Predictor, requests: list[PredictRequest], served: ServedModel) -> None:
        self._predictor = predictor
        self._options = requests[0]
        self._boundaries = [0, *accumulate(len(request.rows) for request in requests)]
        rows = list(chain.from_iterable(request.rows for request in requests))
        self._validate_options()
        ids = None
        if self._options.ids is not None:
            ids = [row_id for request in requests for row_id in request.ids or ()]
        row_offsets = None
        if len(requests) > 1:
            row_offsets = -np.repeat(self._boundaries[:-1], np.diff(self._boundaries))
        X = served.converter.convert_rows(rows, predictor.state.schema)
        self._result = predictor.predict(
            X,
            ids=ids,
            probabilities=self._options.probabilities,
            coverage=self._options.interval,
            row_offsets=row_offsets,
        )
        self._reasons = None
        if self._options.explain and self._result.prediction:
            self._reasons = _split_reasons(
                served.model.explain_predictions(X, self._options.explain), len(rows)
            )

    @property
    def has_rows(self) -> bool:
        return self._result.rows is not None

    def build_responses(self) -> list[bytes]:
        """Return the body of each request's response."""
        result = self._result
        shared_fields: dict[str, Any] = {"version": self._predictor.state.version}
        row_fields: dict[str, list[Any]] = {"predictions": [None] * self._boundaries[-1]}
        if result.prediction:
            row_fields = self._build_fields(result)
            if "classes" in row_fields:
                shared_fields["classes"] = row_fields.pop("classes")
            if self._reasons is not None:
                row_fields["reasons"] = self._reasons
        responses = []
        for start, stop in pairwise(self._boundaries):
            own_fields = {name: values[start:stop] for name, values in row_fields.items()}
            responses.append(to_json(own_fields | shared_fields, inf_nan_mode="null"))
        return responses

    def export_prediction(self) -> bytes:
        """Return, as JSON, what the labels will be scored against."""
        result = self._result
        predictor = self._predictor
        if not (isinstance(result, MultiTargetResult) and isinstance(predictor, MultiTargetPredictor)):
            return to_json(export_prediction(result.prediction, predictor.state) or {})
        by_target = {
            str(name): export_prediction(own.prediction, predictor.by_target[name].state)
            for name, own in result.by_target.items()
        }
        return to_json({"targets": by_target})

    def restore_prediction(self, served: Any) -> None:
        """Replace the prediction by the one that `export_prediction` gave when the requests first arrived."""
        result = self._result
        if not isinstance(result, MultiTargetResult):
            self._result = restore_result(result, served)
            return
        by_target = (served or {}).get("targets", {})
        self._result = MultiTargetResult(
            {name: restore_result(own, by_target.get(str(name))) for name, own in result.by_target.items()}
        )

    def record_rows(self) -> None:
        """Store the rows and their prediction in the model, until their labels arrive."""
        self._predictor.record_result(self._result)

    def _build_fields(self, result: PredictionResult) -> dict[str, Any]:
        """Return the fields of the response for `result`. All but "classes" have an item for each row."""
        if isinstance(result, MultiTargetResult):
            return _merge_fields(
                {str(name): self._build_fields(own) for name, own in result.by_target.items()}
            )
        if not (result.schema and result.prediction):
            return {"predictions": [None] * self._boundaries[-1]}
        task = get_task(result.schema)
        fields = {"predictions": result.decode_values().tolist()}
        if task.supports_anomaly_scores:
            fields["anomaly_scores"] = result.get_anomaly_scores().tolist()
            if not self._options.explain:
                alert_frame = build_alert_frame(self._predictor.state, result)
                fields["reasons"] = _split_reasons(alert_frame, self._boundaries[-1])
        if self._options.probabilities and task.supports_probabilities:
            fields["classes"] = result.schema.labels[result.schema.sorted_codes].tolist()
            fields["probabilities"] = result.decode_probabilities().tolist()
        if result.quantiles is not None:
            fields["intervals"] = result.quantiles.tolist()
        return fields

    def _validate_options(self) -> None:
        state = self._predictor.state
        if not state.strategy:
            if self._options.ids is None:
                raise make_not_fitted_error()
            return
        predictor = self._predictor
        predictors = (
            predictor.by_target.values() if isinstance(predictor, MultiTargetPredictor) else [predictor]
        )
        tasks = [get_task(own.state.get_schema()) for own in predictors if own.state.strategy]
        task = tasks[0]
        if self._options.probabilities and not any(own.supports_probabilities for own in tasks):
            raise make_invalid_request_error(
                f"'probabilities' is for a classification, and this model's task is {task.name}."
            )
        if self._options.interval and not any(own.supports_intervals for own in tasks):
            raise make_invalid_request_error(
                f"'interval' is for a regression, and this model's task is {task.name}."
            )


def _merge_fields(fields_by_target: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the fields of several targets as one set, in which each row's item is a dict by target."""
    merged: dict[str, Any] = {}
    for name in dict.fromkeys(chain.from_iterable(fields_by_target.values())):
        columns = {target: fields[name] for target, fields in fields_by_target.items() if name in fields}
        if name == "classes":
            merged[name] = columns
        else:
            merged[name] = [
                dict(zip(columns, items, strict=True)) for items in zip(*columns.values(), strict=True)
            ]
    return merged


def _split_reasons(frame: pd.DataFrame, row_count: int) -> list[list[dict[str, Any]]]:
    """Return a list of reasons for each row, from the `frame` of `explain_predictions`."""
    reasons: list[list[dict[str, Any]]] = [[] for _ in range(row_count)]
    for record in convert_to_records(frame):
        row = record.pop("row")
        reasons[row].append(record | {"feature": str(record["feature"])})
    return reasons


def make_not_fitted_error() -> RequestError:
    return RequestError(HTTPStatus.CONFLICT, "The model has seen no labelled rows yet. Send some to /train.")
