"""Runs one step of a pipeline that has scikit-learn's interface: a transformer, a sampler or the model."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import CategoricalNB

from ...data.batch import Batch, Prediction
from ...threads import limit_threads
from . import sklearn_inspection
from .categories import find_unknown_codes
from .flow import (
    Flow,
    StageLayout,
    Table,
    get_column_names,
    infer_column_defaults,
    to_dicts,
    to_documents,
    to_table,
)
from .river_missing import drop_missing

MIN_CLASS_ROWS_FOR_SAMPLERS = 30
"""Rows in each class. Every sampler works on so many, so its error then has another cause."""


class SklearnStage:
    """Converts rows to the form that `step` takes, and calls it.

    Parameters
    ----------
    step : estimator
        A transformer, an imbalanced-learn sampler, or the model if this is the pipeline's last stage.
    layout : StageLayout
        The saved record of the columns, which this stage maintains.
    """

    def __init__(self, step: Any, layout: StageLayout) -> None:
        self.step = step
        self.layout = layout
        self.is_sampler = hasattr(step, "fit_resample")
        self.reads_documents = sklearn_inspection.is_vectorizer(step) or layout.reads_documents
        self._input_tags = sklearn_inspection.get_input_tags(step)

    @property
    def supports_weights(self) -> bool:
        return isinstance(self.step, FrozenEstimator) or sklearn_inspection.supports_weights(self.step)

    @property
    def supports_probabilities(self) -> bool:
        return hasattr(self.step, "predict_proba")

    # As a transformer or a sampler.

    def fit_transform(self, flow: Flow, rows: Batch) -> Flow:
        """Fit the transformer on `flow`, whose labels are in `rows`, and return its output."""
        self._record_columns(flow, rows)
        if self.is_sampler:
            return flow
        X = self._convert_inputs(flow)
        with limit_threads(rows.numbers.size):
            try:
                values = self._call_fit_transform(X, rows.labels)
            except ValueError:  # It may contain a classifier that takes only the labels 0, 1, 2 and so on.
                if not has_labels_to_encode(rows):
                    raise
                _, codes = np.unique(rows.labels, return_inverse=True)
                values = self._call_fit_transform(X, codes)
        self.layout.names = self._infer_output_names(flow, values)
        return Table(values, self.layout.names)

    def partial_fit_transform(self, flow: Flow, rows: Batch) -> Flow:
        """Train the transformer if it is incremental, and return its output."""
        if sklearn_inspection.is_incremental(self.step):
            self.step.partial_fit(self._convert_inputs(flow), rows.labels)
        return self.transform(flow)

    def transform(self, flow: Flow) -> Flow:
        if self.is_sampler:
            return flow
        values = self.step.transform(self._convert_inputs(flow))
        if self.layout.names is None:  # The user fitted it.
            self.layout.names = self._infer_output_names(flow, values)
        return Table(values, self.layout.names)

    def resample_rows(self, flow: Flow, rows: Batch, is_full_fit: bool) -> tuple[Flow, Batch]:
        """Return the sampler's output, and a batch that holds its labels.

        Rows that are too few to resample are returned unchanged.
        """
        try:
            values, labels = self.step.fit_resample(self._convert_inputs(flow), rows.labels)[:2]
        except (ValueError, RuntimeError):
            _, class_counts = np.unique(rows.y, return_counts=True)
            if is_full_fit and len(class_counts) > 1 and class_counts.min() >= MIN_CLASS_ROWS_FOR_SAMPLERS:
                raise
            return flow, rows
        y = rows.schema.encode_labels(np.ravel(labels).tolist()) if rows.schema.classes else np.ravel(labels)
        placeholder_rows = rows[np.zeros(len(y), int)]
        names = get_column_names(flow, self.layout.column_defaults or {})
        return Table(values, names), replace(placeholder_rows, y=y)

    # As the last stage.

    def fit(self, flow: Flow, rows: Batch, transformers: bool, every_class: bool = False) -> None:
        """Fit the model. With `every_class`, `partial_fit` is used, to declare classes that `rows` lack."""
        self._record_columns(flow, rows)
        X = self._convert_inputs(flow)
        if every_class:
            _call_fit_method(self.step.partial_fit, X, rows, classes=np.sort(rows.schema.labels))
        else:
            _call_fit_method(self.step.fit, X, rows)

    def can_partial_fit(self, rows: Batch) -> bool:
        """Return whether the model is incremental, and knows every class in `rows`."""
        if not sklearn_inspection.is_incremental(self.step):
            return False
        if not rows.schema.classes:
            return True
        known_classes = set(np.asarray(self.step.classes_).tolist())
        return known_classes.issuperset(rows.schema.classes) or known_classes.issuperset(rows.labels.tolist())

    def partial_fit(self, flow: Flow, rows: Batch, transformers: bool) -> None:
        """Train the model. One that rejects the code of an unknown category skips those rows."""
        X = self._convert_inputs(flow)
        if self._input_tags.positive_only and rows.schema.text_columns and isinstance(flow, Table):
            unknown_mask = find_unknown_codes(X)
            if unknown_mask.any():
                X = X[~unknown_mask]
                rows = rows[~unknown_mask]
        if len(rows) and (rows.weights is None or rows.weights.any()):
            _call_fit_method(self.step.partial_fit, X, rows)

    def predict(self, flow: Flow, rows: Batch, probabilities: bool) -> Prediction:
        model = self.step
        X = self._convert_inputs(flow)
        if isinstance(model, CategoricalNB):
            model, X = _add_unknown_category(model, X)
        class_codes = rows.schema.class_codes
        # A declared class without rows has a prior of zero, whose logarithm is harmless.
        with limit_threads(rows.numbers.size), np.errstate(divide="ignore"):
            values = np.ravel(model.predict(X))
            if not class_codes:
                return Prediction(values.astype(float))
            prediction = Prediction(rows.schema.encode_labels(values.tolist()))
            if probabilities:
                columns = [class_codes[label] for label in model.classes_]
                prediction.probabilities = np.zeros((len(rows), len(class_codes)))
                prediction.probabilities[:, columns] = model.predict_proba(X)
        return prediction

    def _call_fit_transform(self, X: Any, y: np.ndarray) -> Any:
        if hasattr(self.step, "fit_transform"):
            return self.step.fit_transform(X, y)
        return self.step.fit(X, y).transform(X)

    def _record_columns(self, flow: Flow, rows: Batch) -> None:
        self.layout.column_defaults = infer_column_defaults(flow, rows.schema.view_names)

    def _convert_inputs(self, flow: Flow) -> Any:
        """Return `flow` as the documents, dicts or table that the step takes."""
        if isinstance(flow, Batch) and self.reads_documents:
            return to_documents(flow, self.step)
        if self._input_tags.dict and not isinstance(flow, Table):
            return list(map(drop_missing, to_dicts(flow).rows))
        layout = self.layout
        if layout.column_defaults is None:  # The user fitted it.
            layout.column_defaults = infer_column_defaults(flow, getattr(self.step, "feature_names_in_", ()))
        return to_table(flow, layout.column_defaults, layout.pretrained_columns)

    def _infer_output_names(self, flow: Flow, values: Any) -> list[Hashable]:
        """Return names for the columns of the output `values`, which a later river step uses as keys."""
        column_count = values.shape[1] if len(getattr(values, "shape", ())) == 2 else 0
        if not column_count and isinstance(values, list) and isinstance(values[0], list | tuple):
            column_count = len(values[0])
        input_names = list(map(str, flow.names)) if isinstance(flow, Table) else None
        try:
            names = self.step.get_feature_names_out(input_names).tolist()
        except (AttributeError, TypeError, ValueError):
            names = []
        return names if len(set(names)) == column_count else list(range(column_count))


def has_labels_to_encode(rows: Batch) -> bool:
    """Return whether `rows` have class labels other than 0, 1, 2 and so on."""
    labels = set(rows.labels.tolist()) if rows.schema.classes else set()
    return labels != set(range(len(labels)))


def _call_fit_method(method: Any, X: Any, rows: Batch, **keywords: Any) -> None:
    """Call `method` on `X`, with the labels and any weights of `rows`."""
    if rows.weights is not None:
        keywords["sample_weight"] = rows.weights
    with limit_threads(rows.numbers.size):
        method(X, rows.labels, **keywords)


def _add_unknown_category(model: CategoricalNB, X: Any) -> tuple[CategoricalNB, Any]:
    """Return a copy of `model` and of `X` in which unknown codes are a category that favours no class."""
    codes = np.asarray(X)
    unknown_mask = (codes < 0) | (codes >= model.n_categories_)
    if not unknown_mask.any():
        return model, X
    extended_model = copy.copy(model)
    extended_model.feature_log_prob_ = [np.pad(table, ((0, 0), (0, 1))) for table in model.feature_log_prob_]
    vars(extended_model).pop("feature_names_in_", None)
    return extended_model, np.where(unknown_mask, model.n_categories_, codes)
