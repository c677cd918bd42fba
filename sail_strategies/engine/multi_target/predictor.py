"""The predict path of several targets."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ...data.shared_inputs import SharedInputs
from ...tasks import Task, get_task
from ..predictor import PredictionResult, Predictor
from ..row_ids import read_ids
from ..state import StreamState, make_not_fitted_error


class MultiTargetResult(PredictionResult):
    """The answer to one call of `MultiTargetPredictor.predict`.

    The inherited fields are those of the first target that has a prediction.

    Attributes
    ----------
    by_target : dict
        Each target's own result. A target without a model has one without a prediction.
    """

    def __init__(self, by_target: dict[Hashable, PredictionResult]) -> None:
        results = list(by_target.values())
        first = next((result for result in results if result.prediction), results[0])
        super().__init__(first.schema, first.rows, first.prediction, first.ids, first.is_distribution)
        self.by_target = by_target

    def decode_values(self) -> np.ndarray:
        """Return a column for each target. The dtype is object unless all targets have the same type."""
        row_count = 0 if self.rows is None else len(self.rows)
        columns = [
            result.decode_values() if result.prediction else np.full(row_count, None)
            for result in self.by_target.values()
        ]
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return np.column_stack(columns)

    def decode_probabilities(self) -> Any:
        """Return a dict with the probabilities of each class target."""
        return {
            name: result.decode_probabilities()
            for name, result in self.by_target.items()
            if result.schema and result.schema.classes and (result.prediction or result.rows is None)
        }

    def get_quantiles(self) -> Any:
        """Return a dict with the quantiles of each numeric target."""
        return {
            name: result.quantiles for name, result in self.by_target.items() if result.quantiles is not None
        }


class MultiTargetPredictor(Predictor):
    """Predicts every target from rows that are parsed once. `state` is the first that has a model."""

    def __init__(self, by_target: dict[Hashable, Predictor]) -> None:
        self.by_target = by_target
        self.state = find_first_started([predictor.state for predictor in by_target.values()])

    def predict(
        self,
        X: Any,
        *,
        ids: Any = None,
        probabilities: bool = False,
        quantile_levels: np.ndarray | None = None,
        coverage: float | None = None,
        row_offsets: int | np.ndarray | None = None,
    ) -> MultiTargetResult:
        """Answer as `Predictor.predict` does. Each option applies to the targets whose task supports it."""
        if ids is None and self.state.strategy is None:
            raise make_not_fitted_error()
        inputs = SharedInputs(X)
        ids = None if ids is None else read_ids(ids)
        is_distribution = probabilities or quantile_levels is not None or coverage is not None
        results = {}
        for name, predictor in self.by_target.items():
            task = find_started_task(predictor.state)
            if task is None and ids is None:
                results[name] = PredictionResult(None, None, None, None, is_distribution)
                continue
            has_intervals = task is not None and task.supports_intervals
            results[name] = predictor.predict(
                inputs,
                ids=ids,
                probabilities=probabilities and task is not None and task.supports_probabilities,
                quantile_levels=quantile_levels if has_intervals else None,
                coverage=coverage if has_intervals else None,
                row_offsets=row_offsets,
            )
            # Otherwise `predict` after `predict_proba` would count as a second call of a numeric target.
            results[name].is_distribution = is_distribution
        return MultiTargetResult(results)

    def record_result(self, result: PredictionResult) -> None:
        assert isinstance(result, MultiTargetResult)
        for name, predictor in self.by_target.items():
            predictor.record_result(result.by_target[name])


def find_first_started(states: list[StreamState]) -> StreamState:
    """Return the first of `states` that has a model, or else the first."""
    for state in states:
        if state.strategy is not None:
            return state
    return states[0]


def find_started_task(state: StreamState) -> Task | None:
    """Return the task of `state`, or None if it has no model yet."""
    return None if state.strategy is None else get_task(state.get_schema())
