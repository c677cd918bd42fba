"""Prepares a pipeline that the user has fitted to serve a stream."""

import copy
from typing import Any

import numpy as np
from river import base as river
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ...data.schema import Schema
from . import river_inspection, sklearn_inspection
from .categories import tolerate_new_categories
from .chain import infer_task, list_document_options
from .configure import as_estimator, flatten_steps, get_final_step, replace_final_step
from .flow import StageLayout
from .unsupervised import infer_unsupervised_task
from .wrappers import is_network, wrap_network


def is_fitted(pipeline: Any) -> bool:
    """Return whether the user has fitted `pipeline`.

    Of its transformers, only scikit-learn's own are checked, since custom ones often have no fitted state.
    """
    steps = flatten_steps(as_estimator(pipeline))
    if not steps:
        return False
    *transformers, model = steps
    if infer_unsupervised_task(model):  # Its scores and ids are calibrated by a fit on the stream.
        return False
    is_river_model = isinstance(model, river.Estimator)
    checked_steps = [step for step in transformers if type(step).__module__.startswith("sklearn.")]
    try:
        for step in checked_steps if is_river_model else [*checked_steps, model]:
            check_is_fitted(step)
    except (NotFittedError, TypeError):
        return False
    return not is_river_model or river_inspection.has_learned(model)


def copy_fitted_estimator(original: Any, seed: int) -> Any:
    """Return a deep copy of `original` whose encoders accept new categories, and whose network is wrapped."""
    copied_objects: dict[int, Any] = {}
    estimator = copy.deepcopy(original, copied_objects)
    for copied_object in list(copied_objects.values()):
        tolerate_new_categories(copied_object)
    model = get_final_step(estimator)
    if not is_network(model):
        return estimator
    wrapped_model = wrap_network(model, seed)
    if is_classifier(model):  # Its outputs stand for 0, 1, 2 and so on, unless its `classes` name them.
        wrapped_model.classes_ = np.asarray(model.classes_)
    return replace_final_step(estimator, wrapped_model)


def infer_first_layout(template: Any, estimator: Any, schema: Schema) -> StageLayout:
    """Return the layout of the first stage of the fitted `estimator`."""
    steps = flatten_steps(estimator)
    first_step = steps[0]
    layout = StageLayout()
    reads_table = not (
        isinstance(first_step, river.Estimator) or sklearn_inspection.is_vectorizer(first_step)
    )
    if reads_table and getattr(first_step, "n_features_in_", None):
        layout.pretrained_columns = list(getattr(first_step, "feature_names_in_", ()))
    layout.reads_documents = not layout.pretrained_columns and list_document_options(template, schema)[0]
    if isinstance(steps[-1], river.Classifier):
        layout.pretrained_classes = river_inspection.find_classes(steps[-1], schema)
    return layout


def find_column_mismatch(estimator: Any, layout: StageLayout, schema: Schema) -> str | None:
    """Return why the fitted `estimator`, whose first stage has `layout`, cannot take the stream's columns."""
    if layout.pretrained_columns is None:
        return None
    input_names = schema.view_names
    if layout.pretrained_columns and schema.library != "numpy":
        absent_names = [name for name in layout.pretrained_columns if name not in input_names]
        return f"X lacks its column {absent_names[0]!r}" if absent_names else None
    column_count = flatten_steps(estimator)[0].n_features_in_
    if column_count != len(input_names):
        return f"it has {column_count} columns and X has {len(input_names)}"
    return None


def find_class_mismatch(template: Any, known_classes: tuple[Any, ...], schema: Schema) -> str | None:
    """Return why a fit of `template` that has `known_classes` cannot predict the stream's labels."""
    all_classes = (*known_classes, *schema.classes)
    if not all_classes and infer_task(get_final_step(template)) == "classification":
        return "it does not say which classes it knows"
    if len({isinstance(label, str) for label in all_classes}) > 1:
        return f"its classes are {list(known_classes)} and y holds {schema.classes[0]!r}"
    return None
