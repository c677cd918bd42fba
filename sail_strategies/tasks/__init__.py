"""Tasks: everything that depends on what is predicted. A new task is listed in `TASKS`."""

from ..data.schema import Schema
from .anomaly import AnomalyDetection
from .base import Task
from .classification import Classification
from .clustering import Clustering
from .regression import Regression

__all__ = ["TASKS", "Classification", "Regression", "Task", "get_task"]

TASKS: dict[str, Task] = {
    task.name: task for task in (Classification(), Regression(), AnomalyDetection(), Clustering())
}


def get_task(schema: Schema) -> Task:
    """Return the task of a stream that has started, and whose `schema.task` is therefore set."""
    return TASKS[schema.task]  # type: ignore[index]
