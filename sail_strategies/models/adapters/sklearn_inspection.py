"""Determines the capabilities of estimators that have scikit-learn's interface."""

import inspect
from typing import Any

from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import InputTags, get_tags
from sklearn.utils.validation import has_fit_parameter

UNWEIGHTED_META_ESTIMATORS = (
    Pipeline | OneVsRestClassifier | OneVsOneClassifier | OutputCodeClassifier | RFECV
)
"""Their `fit` takes any keyword, but raises on `sample_weight`."""


def get_input_tags(step: Any) -> InputTags:
    """Return the input tags of `step`, or the defaults if it has none."""
    try:
        return get_tags(step).input_tags
    except (AttributeError, TypeError):
        return InputTags()


def is_vectorizer(step: Any) -> bool:
    """Return whether the tags of `step` say that it takes a sequence of strings."""
    tags = get_input_tags(step)
    return tags.string and not (tags.two_d_array or tags.dict)


def is_incremental(step: Any) -> bool:
    """Return whether `step` has a usable `partial_fit`. scikit-learn's raises under two settings."""
    if isinstance(step, FrozenEstimator) or not hasattr(step, "partial_fit"):
        return False
    settings = vars(step)
    return not (settings.get("early_stopping") is True or settings.get("class_weight") == "balanced")


def supports_weights(model: Any) -> bool:
    """Return whether `fit` takes `sample_weight`, or forwards it to inner models that all take it."""
    if has_fit_parameter(model, "sample_weight"):
        return True
    parameters = inspect.signature(model.fit).parameters.values()
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    if isinstance(model, UNWEIGHTED_META_ESTIMATORS) or not has_var_keyword:
        return False
    inner_models = [
        value for path, value in model.get_params().items() if "__" not in path and hasattr(value, "predict")
    ]
    if inner_models:
        return all(map(supports_weights, inner_models))
    return type(model).__module__.startswith("sklearn.")
