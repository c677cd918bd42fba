"""Estimates on how many rows a pipeline can be refitted regularly at an acceptable cost."""

from collections.abc import Iterator
from typing import Any

from ..learner import HISTORY_ROWS, ROWS_FOR_UNKNOWN_COST
from .configure import flatten_steps

CUBIC_COST_ROWS = 1500
"""The row limit of an estimator whose fit time grows with the cube of the row count."""
QUADRATIC_COST_ROWS = 4000
"""The row limit of an estimator that compares all pairs of rows."""
QUADRATIC_COST_CLASSES = (
    *("SVC", "SVR", "NuSVC", "NuSVR", "KernelRidge", "KernelPCA"),
    *("QuantileRegressor", "TheilSenRegressor", "KNNImputer"),
    *("NeighborhoodComponentsAnalysis", "Isomap", "LocallyLinearEmbedding"),
    *("LabelPropagation", "LabelSpreading", "AffinityPropagation"),
)
MAX_ROWS_BY_CLASS = {
    **dict.fromkeys(("GaussianProcessClassifier", "GaussianProcessRegressor"), CUBIC_COST_ROWS),
    **dict.fromkeys(QUADRATIC_COST_CLASSES, QUADRATIC_COST_ROWS),
    **dict.fromkeys(("KNeighborsMixin", "RadiusNeighborsMixin"), ROWS_FOR_UNKNOWN_COST),
}
"""By the name of a class or of one of its bases, so that none has to be imported."""
LINEAR_COST_LIBRARIES = {"sklearn", "imblearn", "lightgbm", "xgboost", "catboost", "river"}
"""Apart from the classes above, the fit time of their models is about linear in the row count."""


def estimate_max_rows(pipeline: Any) -> int:
    """Return the smallest row limit of any component. It is not timed, so that runs are reproducible."""
    return min(map(_get_row_limit, _iterate_components(pipeline)))


def _get_row_limit(component: Any) -> int:
    bases = type(component).__mro__
    limits = [MAX_ROWS_BY_CLASS[base.__name__] for base in bases if base.__name__ in MAX_ROWS_BY_CLASS]
    if limits:
        return min(limits)
    if hasattr(component, "predict") and not hasattr(component, "partial_fit"):
        fit_libraries = {base.__module__.partition(".")[0] for base in bases if "fit" in vars(base)}
        return HISTORY_ROWS if fit_libraries & LINEAR_COST_LIBRARIES else ROWS_FOR_UNKNOWN_COST
    return HISTORY_ROWS


def _iterate_components(pipeline: Any) -> Iterator[Any]:
    """Yield each step and its parameter values, which include nested estimators."""
    for step in flatten_steps(pipeline):
        yield step
        if hasattr(step, "get_params"):
            yield from step.get_params().values()
