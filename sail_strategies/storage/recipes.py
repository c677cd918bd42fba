"""Recipes: an estimator's class and parameters as JSON, from which it is rebuilt if its pickle fails.

A recipe is a JSON scalar, or an object with one key that gives its type: "list", "tuple", "dict", "class",
"call" or "pickle".
"""

import base64
import inspect
from functools import lru_cache
from typing import Any

import numpy as np
from river.base import Base as RiverObject
from sklearn.base import BaseEstimator

from . import pickles

SCALAR_TYPES = frozenset({type(None), bool, int, float, str})
CONTAINER_TYPES = {"list": list, "tuple": tuple, "dict": dict}


def create_recipe(value: Any) -> Any:
    """Return the recipe of a scikit-learn or river object, or None if `value` is neither or has none."""
    if not isinstance(value, BaseEstimator | RiverObject):
        return None
    try:
        return _encode_value(value)
    except (TypeError, AttributeError):
        return None


def build_from_recipe(recipe: Any, origin: pickles.Origin) -> Any:
    """Return the unfitted object that `recipe`, which was written at `origin`, describes."""
    if not isinstance(recipe, dict):
        return recipe
    ((recipe_type, content),) = recipe.items()
    if recipe_type == "class":
        return origin.resolve_path(content)
    if recipe_type == "pickle":
        return pickles.loads(base64.b64decode(content), origin)
    parts = [build_from_recipe(part, origin) for part in content]
    if recipe_type == "call":
        estimator_class, arguments, keywords = parts
        return estimator_class(*arguments, **keywords)
    return CONTAINER_TYPES[recipe_type](parts)


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.generic) and type(value.item()) in SCALAR_TYPES:
        return value.item()
    if type(value) in SCALAR_TYPES:
        return value
    if type(value) in (list, tuple):
        return {type(value).__name__: [_encode_value(item) for item in value]}
    if type(value) is dict:
        return {"dict": [_encode_value(pair) for pair in value.items()]}
    if isinstance(value, BaseEstimator | RiverObject):
        return _encode_estimator(value)
    path = pickles.find_public_path(value) if isinstance(value, type) else None
    if path:
        return {"class": path}
    return {"pickle": base64.b64encode(pickles.dumps(value)).decode()}


def _encode_estimator(estimator: Any) -> dict[str, Any]:
    """Omit parameters that have their default value, since another version may rename or remove them."""
    arguments = []
    if isinstance(estimator, BaseEstimator):
        keywords = estimator.get_params(deep=False)
    elif getattr(estimator, "steps", None) is not None:  # A river pipeline.
        arguments = list(estimator.steps.items())
        keywords = {}
    else:
        keywords = {name: getattr(estimator, name) for name in estimator._get_params()}
    defaults = _get_parameter_defaults(estimator.__class__)
    keywords = {
        name: value for name, value in keywords.items() if not _is_default(value, defaults.get(name, ...))
    }
    return {"call": [_encode_value(type(estimator)), _encode_value(arguments), _encode_value(keywords)]}


@lru_cache(maxsize=256)
def _get_parameter_defaults(estimator_class: type) -> dict[str, Any]:
    parameters = inspect.signature(estimator_class).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


def _is_default(value: Any, default: Any) -> bool:
    if value is default:
        return True
    return type(value) is type(default) and type(value) in SCALAR_TYPES and value == default
