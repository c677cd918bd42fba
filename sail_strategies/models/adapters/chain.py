"""Passes rows through the steps of a pipeline, which may mix scikit-learn and river."""

from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

from river import base as river
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer

from ...data.batch import Batch, Prediction
from ...data.schema import Schema, TaskName
from ..learner import BATCH_TAGS, INCREMENTAL_TAGS, LearnerTags
from . import river_inspection, sklearn_inspection
from .configure import flatten_steps, get_final_step
from .cost import estimate_max_rows
from .flow import Dicts, Flow, StageLayout, has_single_text_column
from .river_stage import RiverStage
from .sklearn_stage import SklearnStage
from .unsupervised import infer_unsupervised_task

Stage = RiverStage | SklearnStage


class StageChain:
    """The stages of `estimator`: one for each scikit-learn step, and one for each run of river steps.

    It is not saved. All fitted state is in `estimator` and `layouts`, which it changes in place.

    Parameters
    ----------
    template : estimator
        The unfitted pipeline, before any step was wrapped or substituted.
    estimator : estimator
        The pipeline to run.
    layouts : dict
        The `StageLayout` for each stage index. Missing entries are added.
    """

    def __init__(self, template: Any, estimator: Any, layouts: dict[int, StageLayout]) -> None:
        self._template = template
        self.stages: list[Stage] = []
        for is_river, steps in groupby(
            flatten_steps(estimator), lambda step: isinstance(step, river.Estimator)
        ):
            if is_river:
                self.stages.append(
                    RiverStage(list(steps), layouts.setdefault(len(self.stages), StageLayout()))
                )
                continue
            for step in steps:
                self.stages.append(SklearnStage(step, layouts.setdefault(len(self.stages), StageLayout())))
        self._converted: tuple[Batch, Dicts] | None = None

    @cached_property
    def tags(self) -> LearnerTags:
        """The pipeline's capabilities. A template whose final step comes from the grid has the defaults."""
        model = get_final_step(self._template)
        task = infer_task(model)
        if task is None:
            return BATCH_TAGS
        is_incremental = isinstance(model, river.Estimator) or sklearn_inspection.is_incremental(model)
        has_sampler = any(stage.is_sampler for stage in self.stages)
        return replace(
            INCREMENTAL_TAGS if is_incremental else BATCH_TAGS,
            task=task,
            supports_weights=self.stages[-1].supports_weights and not has_sampler,
            supports_probabilities=self.stages[-1].supports_probabilities,
            max_rows=estimate_max_rows(self._template),
        )

    def predict(self, rows: Batch, probabilities: bool) -> Prediction:
        flow = self._convert_rows(rows)
        for stage in self.stages[:-1]:
            flow = stage.transform(flow)
        return self.stages[-1].predict(flow, rows, probabilities)

    def fit_transformers(self, rows: Batch) -> tuple[Flow, Batch]:
        """Fit all stages but the last. Returns its input, and the batch that holds the matching labels."""
        flow = self._convert_rows(rows)
        for stage in self.stages[:-1]:
            flow = stage.fit_transform(flow, rows)
            if isinstance(stage, SklearnStage) and stage.is_sampler:
                flow, rows = stage.resample_rows(flow, rows, is_full_fit=True)
        return flow, rows

    def transform_for_training(
        self, rows: Batch, transformers: bool, is_full_fit: bool
    ) -> tuple[Flow, Batch]:
        """As `fit_transformers`, but through the fitted stages, which are trained if `transformers`."""
        flow = self._convert_rows(rows)
        for stage in self.stages[:-1]:
            flow = stage.partial_fit_transform(flow, rows) if transformers else stage.transform(flow)
            if isinstance(stage, SklearnStage) and stage.is_sampler:
                flow, rows = stage.resample_rows(flow, rows, is_full_fit)
        return flow, rows

    def learns_new_categories(self, transformers: bool) -> bool:
        """Return whether a partial fit trains a river step that sees the raw columns, as these accept any."""
        first_stage = self.stages[0]
        if not isinstance(first_stage, RiverStage):
            return False
        return transformers or (len(self.stages) == 1 and not first_stage.has_transformers)

    def _convert_rows(self, rows: Batch) -> Flow:
        """Return the input of the first stage.

        The conversion to dicts is memoized, since the rows to learn are usually those just predicted.
        """
        first_stage = self.stages[0]
        if not isinstance(first_stage, RiverStage):
            return rows
        converted = self._converted
        if (
            converted is None
            or converted[0].numbers is not rows.numbers
            or converted[0].texts is not rows.texts
        ):
            converted = rows, first_stage.convert_inputs(rows)
            self._converted = converted
        return converted[1]


def infer_task(model: Any) -> TaskName | None:
    """Return the task of a pipeline's final step, or None if it is not a model."""
    if isinstance(model, river.Classifier):
        return "classification"
    if isinstance(model, river.Regressor):
        return "regression"
    if not hasattr(model, "__sklearn_tags__") or isinstance(model, type | river.AnomalyFilter):
        return infer_unsupervised_task(model)
    if is_classifier(model):
        return "classification"
    return "regression" if is_regressor(model) else infer_unsupervised_task(model)


def list_document_options(template: Any, schema: Schema) -> tuple[bool, ...]:
    """Return the values of `StageLayout.reads_documents` to try for the first stage, the likelier first.

    A function or a meta-estimator has no tag that says whether it takes documents or a table. So a single
    column of text is tried in both forms.
    """
    if not has_single_text_column(schema):
        return (False,)
    steps = flatten_steps(template)
    nested_parts = [
        part for step in steps if hasattr(step, "get_params") for part in step.get_params().values()
    ]
    parts = [*steps, *nested_parts]
    if any(isinstance(part, ColumnTransformer) for part in parts):
        return (False,)
    has_vectorizer = any(
        sklearn_inspection.is_vectorizer(part) or river_inspection.is_vectorizer(part) for part in parts
    )
    return (True, False) if has_vectorizer or schema.flat else (False, True)
