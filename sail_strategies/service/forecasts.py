"""Handles `/forecast`."""

from typing import Any

from ..engine.multi_target import list_engines
from ..tasks import get_task
from .errors import make_invalid_request_error, reject_invalid_input
from .frames import convert_to_records
from .journaled_model import JournaledModel
from .messages import ForecastRequest, check_table_size, parse_request
from .prediction_group import make_not_fitted_error


def compute_forecast_response(state: JournaledModel, body: bytes) -> dict[str, Any]:
    """Return the response to the `/forecast` in `body`. It may fit, so the learning thread calls it."""
    request = parse_request(ForecastRequest, body)
    served = state.served
    if served.engine.state.strategy is None:
        raise make_not_fitted_error()
    schema = served.engine.state.get_schema()
    tasks = [
        get_task(engine.state.get_schema()) for engine in list_engines(served.engine) if engine.state.strategy
    ]
    task = tasks[0]
    if not any(other.supports_intervals for other in tasks):
        raise make_invalid_request_error(
            f"/forecast is for a regression, and this model's task is {task.name}."
        )
    check_table_size(request.rows or [])
    with state.lock_for_writing(), reject_invalid_input():
        X = served.converter.convert_rows(request.rows, schema) if request.rows else None
        frame = served.model.forecast(request.horizon, X, request.quantiles, request.group_by)
    return {"forecasts": convert_to_records(frame), "version": served.version}
