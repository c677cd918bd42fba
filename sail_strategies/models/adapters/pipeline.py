"""Adapts the user's estimator or pipeline, from scikit-learn, river or both, to the `Learner` interface."""

import copy
import warnings
from functools import cached_property, partial
from typing import Any

import numpy as np
from river import base as river
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator

from ...data.batch import Batch, Prediction
from ...data.schema import Schema
from ...errors import UnencodedColumnsError
from ..fitted import FittedModel
from ..learner import Learner, LearnerTags, NotAnEstimatorError, Params
from .categories import KnownCategories
from .chain import StageChain, infer_task, list_document_options
from .compatibility import find_permanent_error
from .configure import (
    as_estimator,
    configure_pipeline,
    flatten_steps,
    get_final_step,
    get_named_steps,
    replace_final_step,
)
from .flow import Flow, StageLayout
from .growth import SizeLimit, SizeMonitor
from .pretrained import (
    copy_fitted_estimator,
    find_class_mismatch,
    find_column_mismatch,
    infer_first_layout,
    is_fitted,
)
from .river_inspection import adapt_to_classes
from .river_stage import RiverStage
from .sklearn_stage import SklearnStage, has_labels_to_encode
from .unsupervised import infer_unsupervised_task, wrap_unsupervised
from .wrappers import EncodedLabels, is_network, wrap_network


class PipelineLearner(Learner, tag="pipeline_learner"):
    """Runs the user's estimator or pipeline step by step. `Learner` documents the methods.

    Parameters
    ----------
    template : estimator or list
        An estimator or pipeline of scikit-learn, river or a library with their interface, or a list of
        named steps. It is copied, and never changed.
    params : dict, optional
        `step__parameter` values to set in the copy.
    seed : int
        The value for each seed that `template` leaves at None.
    size_limit : SizeLimit, optional
        The growth through partial fits after which the pipeline is refitted.

    Attributes
    ----------
    template : estimator
        The unfitted copy.
    estimator : estimator
        The fitted object, which takes and predicts the user's own labels.
    layouts : dict
        The `StageLayout` for each stage index.
    categories : KnownCategories or None
        The categories of the last fit, or None if the pipeline learns new ones by itself.
    original : estimator or None
        The user's own object, for `copy_pretrained`. It is not saved.
    """

    unsaved = ("chain", "original")
    original: Any = None

    def __init__(
        self, template: Any, params: Params | None = None, seed: int = 0, size_limit: SizeLimit | None = None
    ) -> None:
        self.original = as_estimator(template)
        self.seed = seed
        self.template = configure_pipeline(self.original, params or {}, None)
        self.estimator = self.template
        self.layouts: dict[int, StageLayout] = {}
        self.categories: KnownCategories | None = None
        self.size_monitor = SizeMonitor(size_limit or SizeLimit())

    @cached_property
    def chain(self) -> StageChain:
        """The stages of `estimator`. They are built on first use, and again by `_set_estimator`."""
        return StageChain(self.template, self.estimator, self.layouts)

    @property
    def name(self) -> str:
        return " | ".join(type(step).__name__ for step in flatten_steps(self.template))

    @property
    def known_classes(self) -> tuple[Any, ...]:
        if not self.chain.stages:  # All steps come from the grid.
            return ()
        classes = getattr(self.chain.stages[-1].step, "classes_", self.layouts[0].pretrained_classes or ())
        return tuple(np.asarray(classes, object).tolist())

    @property
    def exceeds_size_limit(self) -> bool:
        return self.size_monitor.exceeds_limit

    def get_tags(self) -> LearnerTags:
        return self.chain.tags

    def with_params(self, params: Params, seed: int) -> "PipelineLearner":
        learner = PipelineLearner(self.template, params, seed, self.size_monitor.limit)
        model = get_final_step(learner.template)
        if infer_task(model) is None:
            raise NotAnEstimatorError(
                "pipeline must be, or end in, an instance of a scikit-learn or river classifier or "
                f"regressor, anomaly detector or clusterer; got {model!r}."
            )
        return learner

    def check_compatibility(self, rows: Batch, incremental: bool) -> None:
        needs_two_classes = bool(rows.schema.classes) and isinstance(self.chain.stages[-1], SklearnStage)
        error = find_permanent_error(partial(_run_trial, self, incremental), rows, needs_two_classes)
        if error:
            cause = f"{type(error).__name__}: {error}"
            message = f"{self.name} cannot work on this stream. {cause} {rows.schema.encoding_advice}"
            error_class = UnencodedColumnsError if rows.schema.encoding_advice else ValueError
            raise error_class(message.strip()) from error

    def copy_pretrained(self, schema: Schema) -> "PipelineLearner | None":
        if not is_fitted(self.original):
            return None
        learner = self.with_params({}, self.seed)
        estimator = copy_fitted_estimator(self.original, self.seed)
        layout = infer_first_layout(self.template, estimator, schema)
        learner._set_estimator(estimator, {0: layout})
        mismatch = find_column_mismatch(estimator, layout, schema) or find_class_mismatch(
            self.template, learner.known_classes, schema
        )
        if mismatch:
            warnings.warn(f"The fit of {self.name} is not used, since {mismatch}.", stacklevel=2)
            return None
        return learner

    def fit(self, rows: Batch) -> None:
        self._fit_pipeline(rows, every_class=False, shuffle=False)

    def fit_final(self, rows: Batch) -> None:
        """Shuffle the rows for a gradient model. Consecutive rows are correlated, which would bias it."""
        self._fit_pipeline(rows, every_class=False, shuffle=True)

    def clone_and_fit(self, rows: Batch, every_class: bool = False) -> "PipelineLearner":
        learner = self.with_params({}, self.seed)
        lacks_class = every_class and len(rows.schema.classes) > len(set(rows.y.tolist()))
        learner._fit_pipeline(rows, every_class=lacks_class, shuffle=False)
        return learner

    def refit_final_step(self, rows: Batch) -> "PipelineLearner":
        if self.chain.stages[0].reads_documents:  # The vocabulary may be what has changed.
            return self.clone_and_fit(rows)
        learner = self.with_params({}, self.seed)
        learner.categories = self.categories
        model = _build_final_step(learner.template, self.seed, rows, every_class=False)
        learner._set_estimator(replace_final_step(self.estimator, model), copy.deepcopy(self.layouts))
        flow, rows = learner.chain.transform_for_training(rows, transformers=False, is_full_fit=True)
        learner._fit_last_stage(flow, rows, transformers=False, every_class=False)
        return learner

    def knows_categories(self, rows: Batch) -> bool:
        return self.categories is None or self.categories.covers_rows(rows)

    def can_partial_fit(self, rows: Batch) -> bool:
        return self.chain.stages[-1].can_partial_fit(rows)

    def partial_fit(self, rows: Batch, transformers: bool) -> None:
        chain = self.chain
        flow, training_rows = chain.transform_for_training(rows, transformers, is_full_fit=False)
        chain.stages[-1].partial_fit(flow, training_rows, transformers)
        if self.categories is not None and chain.learns_new_categories(transformers):
            self.categories = None
        self.size_monitor.record_rows(self.estimator, len(rows.y))

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        return self.chain.predict(rows, probabilities)

    def export(self, schema: Schema) -> Any:
        """Return the library's own object, or a `FittedMix` for a pipeline that mixes the libraries."""
        is_sklearn = all(isinstance(stage, SklearnStage) for stage in self.chain.stages)
        if is_sklearn or isinstance(self.estimator, river.Estimator):
            return self.estimator
        return FittedMix(self, schema)

    def _set_estimator(self, estimator: Any, layouts: dict[int, StageLayout]) -> None:
        self.estimator = estimator
        self.layouts = layouts
        self.chain = StageChain(self.template, estimator, layouts)

    def _fit_pipeline(self, rows: Batch, every_class: bool, shuffle: bool) -> None:
        """Fit all stages, with the first form of input that works. If none does, raise the first error."""
        self.categories = KnownCategories(rows)
        errors = []
        for reads_documents in list_document_options(self.template, rows.schema):
            try:
                estimator = configure_pipeline(self.template, {}, self.seed)
                model = _adapt_final_step(get_final_step(estimator), self.seed, rows, every_class)
                self._set_estimator(replace_final_step(estimator, model), {0: StageLayout(reads_documents)})
                flow, training_rows = self.chain.fit_transformers(rows)
                last_stage = self.chain.stages[-1]
                if shuffle and isinstance(last_stage, RiverStage) and last_stage.benefits_from_shuffling:
                    last_stage.fit_shuffled(flow, training_rows, self.seed)
                else:
                    self._fit_last_stage(flow, training_rows, transformers=True, every_class=every_class)
            except Exception as error:
                errors.append(error)
            else:
                return
        raise errors[0]

    def _fit_last_stage(self, flow: Flow, rows: Batch, transformers: bool, every_class: bool) -> None:
        """Fit on the user's labels, which `class_weight` may name. If they are rejected, encode them."""
        stage = self.chain.stages[-1]
        try:
            stage.fit(flow, rows, transformers, every_class)
        except (ValueError, TypeError, IndexError):
            accepts_any_label = isinstance(stage, RiverStage) or isinstance(stage.step, EncodedLabels)
            if accepts_any_label or not has_labels_to_encode(rows):
                raise
            model = EncodedLabels(_build_final_step(self.template, self.seed, rows, every_class))
            self._set_estimator(replace_final_step(self.estimator, model), self.layouts)
            self.chain.stages[-1].fit(flow, rows, transformers, every_class)


def as_learner(model: Any) -> Learner:
    """Return a learner for what the user gave as a pipeline or as an ensemble member."""
    if isinstance(model, type) and issubclass(model, Learner):
        return model()
    return model if isinstance(model, Learner) else PipelineLearner(model)


def _build_final_step(template: Any, seed: int, rows: Batch, every_class: bool) -> Any:
    """Return an unfitted copy of the final step of `template` that can be fitted on `rows`."""
    return _adapt_final_step(configure_pipeline(get_final_step(template), {}, seed), seed, rows, every_class)


def _adapt_final_step(model: Any, seed: int, rows: Batch, every_class: bool) -> Any:
    """Wrap or substitute the unfitted `model`, if it cannot be fitted on the labels of `rows` as it is."""
    if infer_unsupervised_task(model):
        return wrap_unsupervised(model)
    if isinstance(model, river.Classifier):
        return adapt_to_classes(model, rows.schema.classes)
    has_one_class = bool(rows.schema.classes) and not every_class and rows.y.min() == rows.y.max()
    if has_one_class and not isinstance(model, FrozenEstimator):
        return DummyClassifier()
    return wrap_network(model, seed) if is_network(model) else model


def _run_trial(template: PipelineLearner, incremental: bool, rows: Batch) -> None:
    """Fit a copy of `template` on `rows`, predict with it and, if `incremental`, train it further."""
    learner = template.clone_and_fit(rows)
    learner.predict(rows[:2])
    if incremental and learner.can_partial_fit(rows):
        learner.partial_fit(rows[:2], transformers=True)


class FittedMix(FittedModel):
    """A fitted scikit-learn pipeline that contains river steps. Index it by a step's name or position."""

    learner: PipelineLearner

    @property
    def steps(self) -> list[tuple[str, Any]]:
        """The name and the fitted estimator of each step."""
        return get_named_steps(self.learner.estimator)

    @property
    def named_steps(self) -> dict[str, Any]:
        """The fitted steps by name."""
        return dict(self.steps)

    def __getitem__(self, step: int | str) -> Any:
        return self.learner.estimator[step]
