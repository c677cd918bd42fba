"""The one predict path."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.revision import convert_batch
from ..data.schema import Schema
from ..data.targets import check_length
from ..forecasting.model import NO_LEVELS, build_prediction
from ..forecasting.panel_forecaster import PanelForecaster
from ..insight.intervals import get_interval_levels, widen_interval
from ..models.fitted import sort_probabilities
from ..tasks import get_task
from .column_revision import has_revised_types
from .forecasts import select_forecaster
from .row_ids import read_ids
from .state import StreamState, make_not_fitted_error

HoldRows = Callable[[list[Hashable], Batch, Prediction | None], None]


@dataclass(slots=True)
class PredictionResult:
    """The answer to one call of `Predictor.predict`.

    Attributes
    ----------
    schema : Schema or None
        The schema of `rows`, or the model's if there are none.
    rows : Batch or None
        With their features. None if X was empty.
    prediction : Prediction or None
        None if X was empty, or if there is no model yet.
    ids : list or None
        The ids under which the rows are to wait for their labels.
    is_distribution : bool
        Whether probabilities or quantiles were requested.
    quantiles : ndarray of shape (rows, levels), optional
        If quantile levels or an interval were requested.
    """

    schema: Schema | None
    rows: Batch | None
    prediction: Prediction | None
    ids: list[Hashable] | None
    is_distribution: bool
    quantiles: np.ndarray | None = None

    def decode_values(self) -> np.ndarray:
        """Return the predictions in the user's own labels."""
        assert self.schema is not None
        if self.prediction is None:
            return self.schema.decode_labels(np.empty(0, get_task(self.schema).value_dtype))
        return self.schema.decode_labels(self.prediction.values)

    def get_anomaly_scores(self) -> np.ndarray:
        """Return the scores of a task that has anomaly scores."""
        if self.prediction is None or self.prediction.scores is None:
            return np.empty(0)
        return self.prediction.scores[:, 0].copy()

    def get_quantiles(self) -> np.ndarray:
        """Return the quantiles, which must have been requested."""
        assert self.quantiles is not None
        return self.quantiles

    def decode_probabilities(self) -> np.ndarray:
        """Return a column of probabilities for each class, in sorted order."""
        assert self.schema is not None
        return sort_probabilities(self.prediction, self.schema)


class Predictor:
    """Predicts from a state. `predict` changes nothing; `record_result` then stores what was served.

    Parameters
    ----------
    state : StreamState
        The model's state, or the read replica's copy of it.
    hold_rows : callable
        Stores rows that are observed under ids.
    """

    def __init__(self, state: StreamState, hold_rows: HoldRows) -> None:
        self.state = state
        self._hold_rows = hold_rows

    def predict(
        self,
        X: Any,
        *,
        ids: Any = None,
        probabilities: bool = False,
        quantile_levels: np.ndarray | None = None,
        coverage: float | None = None,
        row_offsets: int | np.ndarray | None = None,
    ) -> PredictionResult:
        """Validate a request, and compute its answer.

        Parameters
        ----------
        X : array, data frame, dict or list of dicts
            The rows.
        ids : sequence, optional
            Ids under which the rows are to wait. With ids, the model need not have seen a label yet.
        probabilities : bool
            Whether class probabilities are requested.
        quantile_levels : ndarray, optional
            The levels of the quantiles that are requested.
        coverage : float, optional
            Instead of `quantile_levels`, the coverage of an interval, which is scored when the labels come.
        row_offsets : int or ndarray, optional
            Added to each row's index in the call, which is its distance if there is no time column.
        """
        state = self.state
        if ids is None and state.strategy is None:
            raise make_not_fitted_error()
        rows = state.read_rows(X, will_be_stored=ids is not None)
        if ids is not None:
            ids = self._validate_ids(ids, rows)
        if coverage is not None:
            quantile_levels = get_interval_levels(coverage)
        is_distribution = probabilities or quantile_levels is not None
        schema = state.schema if rows is None else rows.schema
        result = PredictionResult(schema, rows, None, ids, is_distribution)
        if state.strategy is None:
            return result
        if rows is not None:
            forecaster = select_forecaster(state, rows, ids is not None)
            if forecaster and not probabilities:
                self._add_forecast(result, rows, forecaster, quantile_levels, coverage is not None)
                return result
            result.rows, result.prediction = self.predict_rows(rows, probabilities, row_offsets)
        if quantile_levels is not None:
            self._add_quantiles(result, quantile_levels, is_interval=coverage is not None)
        return result

    def predict_rows(
        self, rows: Batch, probabilities: bool = False, row_offsets: int | np.ndarray | None = None
    ) -> tuple[Batch, Prediction]:
        """Return `rows` with their features, and their prediction, which the last call may have made."""
        state = self.state
        strategy = state.get_strategy()
        if row_offsets is None:
            last_call = state.row_log.served.get_last_call(rows, strategy.window.row_count)
            if last_call and not (probabilities and last_call[1].probabilities is None):
                return last_call
        # Rows that revise a column's type are predicted with the type that the model has learned.
        model_rows = rows
        if rows.schema is not state.schema and has_revised_types(state, rows.schema):
            model_rows = convert_batch(rows, state.get_schema())
        if state.features:
            offsets = 0 if row_offsets is None else row_offsets
            rows.features = model_rows.features = state.features.compute_features(model_rows, offsets)
        cost_rule = state.cost_rule
        needs_probabilities = strategy.cumulative_scorer.needs_probabilities or cost_rule is not None
        prediction = strategy.learner.predict(model_rows, probabilities or needs_probabilities)
        return rows, cost_rule.apply_costs(prediction, rows.schema) if cost_rule else prediction

    def predict_independently(self, X: Any, probabilities: bool) -> PredictionResult:
        """Predict each row as if it alone came next."""
        rows = self.state.read_rows(X, will_be_stored=False)
        if rows is None:
            return PredictionResult(self.state.schema, None, None, None, probabilities)
        rows, prediction = self.predict_rows(rows, probabilities, -np.arange(len(rows)))
        return PredictionResult(rows.schema, rows, prediction, None, probabilities)

    def record_result(self, result: PredictionResult) -> None:
        """Store the rows of `result`, so that their labels are scored against what was served."""
        if result.rows is None:
            return
        if result.ids is not None:
            self._hold_rows(result.ids, result.rows, result.prediction)
        elif result.prediction is not None:
            row_log = self.state.row_log
            row_log.served.record_call(
                result.rows, result.prediction, row_log.labelled_count, result.is_distribution
            )

    def _validate_ids(self, ids: Any, rows: Batch | None) -> list[Hashable]:
        ids = read_ids(ids)
        check_length(ids, len(rows) if rows else 0, "ids")
        row_log = self.state.row_log
        row_log.check_new_ids(ids)
        if rows and row_log.label_window:
            row_log.label_window.check_schema(rows.schema)
        return ids

    def _add_forecast(
        self,
        result: PredictionResult,
        rows: Batch,
        forecaster: PanelForecaster,
        levels: np.ndarray | None,
        is_interval: bool,
    ) -> None:
        request = forecaster.read_request(rows)
        served_levels = NO_LEVELS if levels is None else levels
        if self.state.features:  # The one-step model will learn from these rows, with its own outputs.
            result.rows, prediction = self.predict_rows(rows)
            points, forecast = forecaster.serve(request, served_levels, prediction.values)
            result.prediction = replace(prediction, values=points)
        else:
            points, forecast = forecaster.serve(request, served_levels)
            result.prediction = build_prediction(points, forecast)
        result.quantiles = None if levels is None else forecast.quantiles
        if is_interval:
            self._set_interval(result, -np.inf)

    def _add_quantiles(self, result: PredictionResult, levels: np.ndarray, is_interval: bool) -> None:
        state = self.state
        task = get_task(state.get_schema())
        if not task.supports_intervals:
            raise AttributeError(f"Quantiles need a regression, and this model's task is {task.name}.")
        if result.rows is None or result.prediction is None:
            result.quantiles = np.empty((0, len(levels)))
            return
        result.quantiles, interval_state = state.uncertainty.predict_quantiles(
            state.get_model_context(), result.rows, result.prediction.values, levels
        )
        # The last call's own prediction must stay as it is.
        result.prediction = replace(result.prediction, interval_state=interval_state)
        if is_interval:
            self._set_interval(result, state.uncertainty.lower_bound)

    def _set_interval(self, result: PredictionResult, lower_bound: float) -> None:
        """Make the two quantiles of `result` an interval that contains the prediction, down to `lower_bound`.

        While a model is biased, as after a drift, both quantiles can lie on one side of its prediction.
        Under a pinball loss the prediction is itself a quantile, which may belong outside the interval.
        """
        assert result.prediction is not None
        bounds = result.get_quantiles()
        if not self.state.get_strategy().cumulative_scorer.metrics[0].quantile:
            bounds = widen_interval(bounds, np.maximum(result.prediction.values, lower_bound))
        result.quantiles = bounds
        result.prediction.interval = bounds.copy()
