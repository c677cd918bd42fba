"""The example requests of `/docs`, which fit the columns and the task of the model in service."""

import math
from typing import Any

import numpy as np

from ..data.batch import Batch
from ..data.views import convert_to_dicts
from ..engine import Engine
from ..engine.multi_target import list_engines
from ..events import to_plain_data
from ..tasks import TASKS
from .service import Service
from .status import describe_decision_rule

EXAMPLE_ID = "example-1"
EXAMPLE_HORIZON = 7
PLACEHOLDER_ROW = {"price": 2.5, "shop": "north"}
"""For a model that has no columns yet."""


def build_examples(service: Service) -> dict[str, dict[str, Any] | None]:
    """Return an example body for each POST path, or None if the path does not apply to the model.

    Only the learning thread may call it.
    """
    served = service.state.served
    are_quantities = [_has_quantities(engine) for engine in list_engines(served.engine)]
    with service.state.lock_for_writing():
        train_row = _build_example_row(served.engine, time_step_count=1)
        predict_row = _build_example_row(served.engine, time_step_count=2)
        labels = {
            str(name): _get_example_label(own.engine) for name, own in served.model.target_models.items()
        }
        label = labels or _get_example_label(served.engine)
    if served.model.rows_seen and not _list_trained_versions(service):
        service.checkpoints.try_save_changes()  # The example must not roll back to the empty model.
    forecast_example = {"horizon": served.model.horizon or EXAMPLE_HORIZON, "quantiles": [0.1, 0.9]}
    can_forecast = served.model.horizon or (any(are_quantities) and served.engine.time_column is not None)
    return {
        "/predict": {"rows": [predict_row], "ids": [EXAMPLE_ID]},
        "/train": {"rows": [train_row], "labels": [label]},
        "/label": {"ids": [EXAMPLE_ID], "labels": [label]},
        "/forecast": forecast_example if can_forecast else None,
        "/checkpoint": {},
        "/rollback": {"version": max(_list_trained_versions(service), default=1)},
        "/decision": None if all(are_quantities) else to_plain_data(describe_decision_rule(served)),
    }


def _has_quantities(engine: Engine) -> bool:
    task = TASKS.get(engine.task_name or "")
    return task is not None and task.supports_intervals


def _get_example_label(engine: Engine) -> Any:
    """Return the latest label of one target, or a placeholder if it has none."""
    last_row = _get_last_row(engine)
    if last_row is None:
        return 31.5 if _has_quantities(engine) else "yes"
    return last_row.schema.decode_labels(last_row.y).tolist()[0]


def _list_trained_versions(service: Service) -> list[int]:
    return [version.version for version in service.checkpoints.retained_versions if version.rows]


def _get_last_row(engine: Engine) -> Batch | None:
    window = engine.state.row_log.labelled
    return window.last(1) if window is not None and window.row_count else None


def _build_example_row(engine: Engine, time_step_count: int) -> dict[str, Any]:
    """Return the latest labelled row, `time_step_count` steps later, so that it repeats no series' time."""
    window = engine.state.row_log.labelled
    if window is None or not window.row_count:
        return dict.fromkeys(map(str, engine.schema.names)) if engine.schema else PLACEHOLDER_ROW
    last_row = window.last(1)
    cells = _read_cells(last_row)
    time_column = engine.time_column
    if cells.get(time_column) is not None and time_column not in last_row.schema.text_names:
        rows = window.get_retained_rows()
        earlier_indices = np.flatnonzero(rows.column(time_column) < last_row.column(time_column))
        if len(earlier_indices):
            earlier_time = _read_cells(rows[earlier_indices[-1:]])[time_column]
            cells[time_column] += time_step_count * (cells[time_column] - earlier_time)
    return {str(name): _convert_to_json_value(cells.get(name)) for name in last_row.schema.names}


def _read_cells(row: Batch) -> dict[Any, Any]:
    dicts, _ = convert_to_dicts(row)
    return dicts[0]


def _convert_to_json_value(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else value
