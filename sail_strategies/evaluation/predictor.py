"""Requests from the model everything that a step of the prequential loop reports or records."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..auto_pipeline import SAILAutoPipeline
from .recorder import Recorder

DEFAULT_COVERAGE = 0.9
SAMPLE_STRIDE_ROWS = 23
"""Insights sample the batches that hold a multiple of this row index. A prime matches no daily cycle."""


@dataclass
class Outputs:
    """The fields of a `Step` that the model provides. They are None while it is not fitted."""

    y_pred: np.ndarray | None = None
    y_proba: Any = None
    classes: Any = None
    y_interval: Any = None
    reasons: pd.DataFrame | None = None
    anomaly_scores: np.ndarray | None = None


def concatenate_outputs(parts: list[Outputs]) -> Outputs:
    """Join the outputs of consecutive rows. A class that only later parts have gets probability 0 before."""
    last = parts[-1]
    if len(parts) == 1:
        return last
    joined = Outputs(np.concatenate([part.y_pred for part in parts]), classes=last.classes)
    if last.y_interval is not None:
        joined.y_interval = _apply_to_each_target(np.concatenate, [part.y_interval for part in parts])
    if last.anomaly_scores is not None:
        joined.anomaly_scores = np.concatenate([part.anomaly_scores for part in parts])
    if last.classes is not None:
        joined.y_proba = _apply_to_each_target(
            _concatenate_probabilities, [part.y_proba for part in parts], [part.classes for part in parts]
        )
    if last.reasons is not None:
        joined.reasons = _concatenate_reasons(parts)
    return joined


def _concatenate_reasons(parts: list[Outputs]) -> pd.DataFrame:
    """Join the `reasons` of `parts`, with `row` counted from the first row of the first part."""
    tables = []
    first_row = 0
    for part in parts:
        assert part.reasons is not None and part.y_pred is not None
        tables.append(part.reasons.assign(row=part.reasons["row"] + first_row))
        first_row += len(part.y_pred)
    return pd.concat(tables, ignore_index=True)


def _apply_to_each_target(join: Callable[..., np.ndarray], *value_lists: list[Any]) -> Any:
    """Return `join` of `value_lists`. If their items are dicts by target, return a dict of its results."""
    last_value = value_lists[0][-1]
    if not isinstance(last_value, dict):
        return join(*value_lists)
    return {name: join(*([value[name] for value in values] for values in value_lists)) for name in last_value}


def _has_own_classifier(model: SAILAutoPipeline) -> bool:
    """Whether `model` has a user's pipeline with probabilities, which it computes only on request."""
    if model.pipeline is None or not model.is_fitted or hasattr(model, "predict_interval"):
        return False
    return model.strategy.tuner.template.get_tags().supports_probabilities


def _concatenate_probabilities(tables: list[np.ndarray], class_lists: list[np.ndarray]) -> np.ndarray:
    """Stack `tables`, whose columns are the classes in `class_lists`, under the classes of the last."""
    all_classes = class_lists[-1]
    expanded_tables = [np.zeros((len(table), len(all_classes))) for table in tables]
    for expanded_table, table, classes in zip(expanded_tables, tables, class_lists, strict=True):
        expanded_table[:, all_classes.searchsorted(classes)] = table
    return np.concatenate(expanded_tables)


def list_target_models(model: SAILAutoPipeline) -> list[SAILAutoPipeline]:
    """Return the model of each target, which is `model` itself if it has one target."""
    return list(model.target_models.values()) or [model]


class BatchPredictor:
    """Predicts batches with `model`.

    Parameters
    ----------
    model : SAILAutoPipeline
        The model under evaluation.
    recorder : Recorder
        Receives the CPU time of the predictions.
    probabilities, interval, explain
        As for `iter_prequential`.
    """

    def __init__(
        self,
        model: SAILAutoPipeline,
        recorder: Recorder,
        probabilities: bool,
        interval: float | None,
        explain: int | None,
    ) -> None:
        self._model = model
        self._recorder = recorder
        self._probabilities = probabilities
        self._interval = interval
        self._explain = explain
        self._has_anomaly_scores = hasattr(model, "score_anomalies")

    def predict_batch(self, X: Any, start: int, row_count: int, ids: list[Any] | None) -> Outputs:
        """Predict `X`: `row_count` rows from stream index `start` on. With `ids`, they stay pending."""
        model = self._model
        outputs = Outputs()
        if not self._recorder.evaluation.labelled_row_count and not model.is_fitted:
            if ids is not None:
                self._observe_rows(X, ids)
            return outputs

        cpu_start = time.process_time()
        if self._explain is not None:
            outputs.reasons = model.explain_predictions(X, top_k=self._explain)
        if self._has_anomaly_scores:
            outputs.anomaly_scores = model.score_anomalies(X)
            if self._explain is None:
                outputs.reasons = model.explain_alerts(X)
        if self._probabilities and not self._has_anomaly_scores and hasattr(model, "classes_"):
            outputs.y_proba = model.predict_proba(X)
            outputs.classes = model.classes_
        if self._interval and hasattr(model, "predict_interval"):
            outputs.y_interval = model.predict_interval(X, self._interval)
            self._recorder.set_requested_coverage(self._interval)
        has_uncertainty = (
            self._has_anomaly_scores or outputs.y_proba is not None or outputs.y_interval is not None
        )
        if not has_uncertainty and -start % SAMPLE_STRIDE_ROWS < row_count and self._recorder.list_insights():
            self._serve_uncertainty(X)
        # In this order the rows are predicted once: the model reuses the result of the call above.
        outputs.y_pred = model.predict(X) if ids is None else self._observe_rows(X, ids)
        self._recorder.evaluation.history.add_prediction_cost(time.process_time() - cpu_start)
        return outputs

    def _observe_rows(self, X: Any, ids: list[Any]) -> np.ndarray | None:
        """Store `X` under `ids`, and return its predictions, or None if the model is not fitted.

        Unlike `observe`, this closes no label window. A batch can span more than a window, so the loop
        closes them after it has delivered the labels that became due within the batch.
        """
        engine = self._model.engine
        is_fitted = bool(self._recorder.evaluation.labelled_row_count) or self._model.is_fitted
        if is_fitted and not self._recorder.evaluation.labelled_row_count:
            engine.start_from_pretrained(X)
        with engine.lock_for_reading(requires_model=is_fitted) as predictor:
            result = predictor.predict(X, ids=ids)
            predictor.record_result(result)
        return result.decode_values() if is_fitted else None

    def _serve_uncertainty(self, X: Any) -> None:
        """Request intervals or probabilities, which reach the recorder together with the labels."""
        model = self._model
        if hasattr(model, "predict_interval"):
            model.predict_interval(X, DEFAULT_COVERAGE)
            self._recorder.set_requested_coverage(DEFAULT_COVERAGE)
        if any(map(_has_own_classifier, list_target_models(model))):
            with suppress(AttributeError):  # A search may have chosen a model without probabilities.
                model.predict_proba(X)
