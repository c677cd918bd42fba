"""Determines properties of river estimators that river does not declare."""

import gc
import inspect
import io
import pickle
import random
from contextlib import suppress
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
from river import base, compose, linear_model, neighbors
from river.multiclass import OneVsRestClassifier

from ...data.schema import Schema
from .configure import configure_pipeline, flatten_steps, get_named_steps

ERROR_DRIVEN_MODELS = linear_model.PAClassifier | linear_model.PARegressor | linear_model.ALMAClassifier
"""Linear models that take a step for each row, although they have no `optimizer`."""
MAX_CONTAINER_SIZE = 64
"""A longer list or dict holds data and is not searched for estimators, unless it starts with one."""
STATE_SIZE_TOLERANCE = 0.01
"""The relative difference in pickle size between two unfitted copies of a randomly initialised model."""
STATE_SIZE_SLACK_BYTES = 16
"""The same as an absolute difference, for very small models."""


def is_vectorizer(step: Any) -> bool:
    """Return whether `step` takes a string instead of a dict."""
    if isinstance(step, compose.TransformerUnion):
        return all(is_vectorizer(flatten_steps(part)[0]) for _, part in get_named_steps(step))
    return isinstance(step, base.Estimator) and base.tags.TEXT_INPUT in step._tags


def supports_weights(model: Any) -> bool:
    """Return whether `learn_one` takes a sample weight."""
    return "w" in inspect.signature(_unwrap_model(model).learn_one).parameters


def supports_probabilities(model: Any) -> bool:
    """Return whether `model` implements `predict_proba_one`."""
    method = getattr(type(_unwrap_model(model)), "predict_proba_one", None)
    return method not in (None, base.Classifier.predict_proba_one)


def is_order_sensitive(model: Any) -> bool:
    """Return whether `model` takes a step for each row, so that its last rows dominate its weights."""
    inner_model = getattr(model, "classifier", getattr(model, "regressor", model))
    return hasattr(inner_model, "optimizer") or isinstance(inner_model, ERROR_DRIVEN_MODELS)


def _unwrap_model(model: Any) -> Any:
    """Return the model inside any samplers and one-vs-rest wrappers."""
    while hasattr(model, "classifier"):
        model = flatten_steps(model.classifier)[-1]
    return model


def adapt_to_classes(model: Any, classes: tuple[Any, ...]) -> Any:
    """Return the unfitted classifier `model`, wrapped if necessary so that it can learn `classes`.

    river's binary classifiers accept any label without an error, but learn only 0 and 1 correctly.
    """
    if not classes or model._multiclass or set(classes) <= {0, 1}:
        return model
    # A sampler whose `desired_dist` names the labels must see them, so its classifier is wrapped instead.
    if not set(getattr(model, "desired_dist", None) or ()) <= {0, 1}:
        model.classifier = adapt_to_classes(model.classifier, classes)
        return model
    return OneVsRestClassifier(model)


def find_classes(model: Any, schema: Schema) -> list[Any]:
    """Return the labels that a fitted classifier knows. Most list them only in their probabilities."""
    labels = list(getattr(model, "classes", None) or getattr(model, "code_book", ()))
    zero_row = {schema.names[column]: 0.0 for _, column in schema.slots["number"]}
    for row in ({}, zero_row):
        with suppress(Exception):
            labels = labels or list(model.predict_proba_one(row))
    if not labels and isinstance(model, base.Ensemble):
        labels = list(dict.fromkeys(label for member in model for label in find_classes(member, schema)))
    # A binary classifier predicts False and True, even if it learned 0 and 1.
    are_integers = set(labels) <= {0, 1} and not any(type(label) is bool for label in schema.classes)
    return sorted(int(label) if are_integers else np.array(label).item() for label in labels)


def has_learned(model: Any) -> bool:
    """Return whether `model` is fitted. river has no such flag, so it is compared with unfitted copies."""
    try:
        state = _serialize_state(model)
    except (RecursionError, pickle.PicklingError):  # Only training makes a model that deep.
        return True
    unfitted_state = _serialize_state(configure_pipeline(model, {}, None))
    if state == unfitted_state:
        return False
    is_deterministic = unfitted_state == _serialize_state(configure_pipeline(model, {}, None))
    max_unfitted_size = (1 + STATE_SIZE_TOLERANCE) * len(unfitted_state) + STATE_SIZE_SLACK_BYTES
    return is_deterministic or len(state) > max_unfitted_size


class _LearnedStatePickler(cloudpickle.Pickler):
    """Omits what differs between two unfitted models: random generators and cached properties."""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
            return "generator"
        # Equal strings otherwise pickle identically only if they are the same object.
        return value if type(value) is str else None

    def reducer_override(self, value: Any) -> Any:
        state = value.__getstate__() if isinstance(value, base.Base) else None
        if not isinstance(state, dict):
            return super().reducer_override(value)
        names = [name for name in state if not isinstance(getattr(type(value), name, None), cached_property)]
        return dict, (), None, None, ((name, state[name]) for name in names)


def _serialize_state(model: Any) -> bytes:
    buffer = io.BytesIO()
    _LearnedStatePickler(buffer).dump(model)
    return buffer.getvalue()


def may_mutate_rows(steps: list[Any]) -> bool:
    """Return whether `steps` contain user code, which may write to its input dict. river's never does."""
    components = [*steps, *_find_components(steps)]
    if any(isinstance(component, compose.FuncTransformer) for component in components):
        return True
    definitions = (
        component if inspect.isfunction(component) else type(component) for component in components
    )
    return not all(definition.__module__.startswith("river.") for definition in definitions)


def find_prediction_generators(model: Any) -> list[random.Random]:
    """Return the generators that predictions advance. river's default neighbour search has one."""
    return [
        component._rng for component in _find_components([model]) if isinstance(component, neighbors.SWINN)
    ]


def _find_components(roots: list[Any]) -> list[Any]:
    """Return the river objects and the functions among `roots` and their attributes, at any depth."""
    visited: dict[int, Any] = {}
    stack = list(roots)
    while stack:
        value = stack.pop()
        if id(value) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, base.Base):
            stack += gc.get_referents(value)  # Calling `vars` would make each of its methods 10% slower.
        elif isinstance(value, dict | list | tuple):
            items = value.values() if isinstance(value, dict) else value
            if len(items) <= MAX_CONTAINER_SIZE or isinstance(next(iter(items)), base.Base):
                stack += items
    return [value for value in visited.values() if isinstance(value, base.Base) or inspect.isfunction(value)]
