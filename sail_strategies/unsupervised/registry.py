"""Chooses the learner and the grid of an unsupervised task."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..data.schema import Schema
from ..models.adapters.pipeline import as_learner
from ..models.learner import Learner
from . import clusterer, detector_ensemble
from .anomaly_model import CalibratedDetector
from .base import UnsupervisedLearner, UnsupervisedSettings
from .cluster_model import ScoredClusterer


class TaskDefaults(NamedTuple):
    """The wrapper that a task puts around any estimator, and its built-in estimator and grid."""

    wrapper: Callable[[Learner, UnsupervisedSettings], UnsupervisedLearner]
    estimator: Callable[[], Learner]
    grid: dict[str, Any]


DEFAULTS: dict[str | None, TaskDefaults] = {
    "anomaly": TaskDefaults(
        CalibratedDetector, detector_ensemble.DetectorEnsemble, detector_ensemble.DEFAULT_GRID
    ),
    "clustering": TaskDefaults(ScoredClusterer, clusterer.MixtureClusterer, clusterer.DEFAULT_GRID),
}


def select_pipeline(
    schema: Schema, settings: UnsupervisedSettings, pipeline: Any, grid: Any
) -> tuple[UnsupervisedLearner, Any]:
    """Return the template and the grid for the user's `pipeline` and `grid`, which may each be None."""
    defaults = DEFAULTS[schema.task]
    if pipeline is not None:
        return defaults.wrapper(as_learner(pipeline), settings), grid
    return defaults.wrapper(defaults.estimator(), settings), defaults.grid if grid is None else grid
