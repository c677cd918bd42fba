"""Shows users the features of rows, and the reasons for their predictions."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from ..data.batch import Batch, Prediction
from ..models.ensemble.contributions import Contributions
from ..tasks import get_task
from .predictor import PredictionResult, Predictor
from .state import StreamState, make_not_fitted_error

REASON_COLUMNS = pd.Index(["row", "feature", "value", "contribution"])
DEFAULT_REASON_COUNT = 3
"""The maximum number of reasons for a row, unless the user gives one."""
BACKGROUND_ROWS = 500
"""The typical row, against which a user's pipeline is explained, comes from this many latest rows."""


@runtime_checkable
class ExplainableModel(Protocol):
    """A `Model` that attributes its predictions to columns and features."""

    def compute_contributions(
        self, rows: Batch, prediction: Prediction, background: Batch
    ) -> Contributions: ...


def build_feature_frame(state: StreamState, X: Any) -> pd.DataFrame:
    """Return the numeric input columns of X and the features that the built-in models get for it, by name."""
    schema = state.get_schema()
    if state.features is None:
        raise ValueError("Only the built-in models have features; your own pipeline gets the input columns.")
    input_names = [schema.names[column] for _, column in schema.slots["number"]]
    visible_features = [feature for feature in schema.features if feature.views]
    column_names = [*input_names, *(feature.name for feature in visible_features)]
    rows = state.read_rows(X, will_be_stored=False)
    if rows is None:
        return pd.DataFrame(columns=column_names, dtype=float)
    features = state.features.compute_features(rows)[:, [feature.index for feature in visible_features]]
    table = np.column_stack([*map(rows.column, input_names), features])
    return pd.DataFrame(table, index=X.index if isinstance(X, pd.DataFrame) else None, columns=column_names)


def build_reason_frame(predictor: Predictor, X: Any, top_k: int) -> pd.DataFrame:
    """Return, for each row of X, the `top_k` features with the largest absolute contributions."""
    strategy = predictor.state.get_strategy()
    model = strategy.learner
    if not isinstance(model, ExplainableModel):
        raise ValueError(
            f"The predictions of {model.name} cannot be explained by features. Reasons are available for "
            "classification, anomaly detection, and regression without horizon."
        )
    if not (strategy.rows_seen or predictor.state.row_log.immature):
        raise make_not_fitted_error()
    rows = predictor.state.read_rows(X, will_be_stored=False)
    if rows is None or not strategy.rows_seen:
        return pd.DataFrame(columns=REASON_COLUMNS.copy())
    rows, prediction = predictor.predict_rows(rows, get_task(rows.schema).supports_probabilities)
    return _explain_rows(predictor.state, rows, prediction, top_k)


def build_alert_frame(
    state: StreamState, result: PredictionResult, top_k: int = DEFAULT_REASON_COUNT
) -> pd.DataFrame:
    """Return what `build_reason_frame` does, but only for those rows of `result` that raise an alert."""
    if result.rows is None or result.prediction is None or not result.prediction.values.any():
        return pd.DataFrame(np.empty((0, len(REASON_COLUMNS)), int), columns=REASON_COLUMNS.copy())
    alert_indices = np.flatnonzero(result.prediction.values)
    frame = _explain_rows(state, result.rows[alert_indices], result.prediction[alert_indices], top_k)
    frame["row"] = alert_indices[frame["row"].to_numpy()]
    return frame


def _explain_rows(state: StreamState, rows: Batch, prediction: Prediction, top_k: int) -> pd.DataFrame:
    """Return the `top_k` largest contributions to the `prediction` of each of `rows`, except zeros."""
    strategy = state.get_strategy()
    model = strategy.learner
    assert isinstance(model, ExplainableModel)
    explanation = model.compute_contributions(rows, prediction, strategy.window.last(BACKGROUND_ROWS))
    order = np.argsort(-np.abs(explanation.contributions), axis=1, kind="stable")[:, :top_k]
    row_indices, ranks = np.nonzero(np.take_along_axis(explanation.contributions, order, axis=1))
    feature_indices = order[row_indices, ranks]
    names = [explanation.names[index] for index in feature_indices]
    values = explanation.values[row_indices, feature_indices]
    time_names = {rows.schema.names[column] for _, column in rows.schema.slots["time"]}
    for position, name in enumerate(names):
        if name in time_names:
            values[position] = pd.to_datetime(values[position], unit="s")
    columns = row_indices, names, values, explanation.contributions[row_indices, feature_indices]
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = REASON_COLUMNS.copy()  # Inferring an index from strings would double the cost.
    return frame
