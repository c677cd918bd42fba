"""Runs consecutive river steps of a pipeline."""

import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from river import base, compose

from ...data.batch import Batch, Prediction
from ...data.views import Row
from . import river_inspection
from .flow import Dicts, Flow, StageLayout, to_dicts, to_documents
from .river_missing import build_missing_safe_pipeline, drop_missing

BINARY_LABELS = frozenset({0, 1})
"""The labels that river's binary classifiers accept. False and True are equal to them."""


class RiverStage:
    """Feeds rows to river `steps` one at a time. river's mini-batch methods learn far less from them.

    Parameters
    ----------
    steps : list
        Transformers, followed by the model if this is the pipeline's last stage.
    layout : StageLayout
        The saved record of the columns, which this stage maintains.
    """

    is_sampler = False

    def __init__(self, steps: list[Any], layout: StageLayout) -> None:
        self.layout = layout
        self.reads_documents = river_inspection.is_vectorizer(steps[0]) or layout.reads_documents
        # A row's dict is reused, so a step that may write to it gets a copy.
        needs_copies = not self.reads_documents and river_inspection.may_mutate_rows(steps)
        self.steps = [compose.FuncTransformer(dict), *steps] if needs_copies else steps
        self.step = steps[-1]
        self.has_transformers = len(steps) > 1
        self._weighted_model = WeightedModel(self.step)
        self._pipelines: dict[tuple[int, int, bool], Any] = {}
        # Such steps can each take the whole batch in turn, which avoids river's dispatch for every row.
        self._is_unsupervised = all(
            isinstance(step, base.Transformer) and not step._supervised for step in steps[:-1]
        )
        self._transformers = [  # An anomaly filter only takes part in training.
            step for step in self.steps[:-1] if self._is_unsupervised or isinstance(step, base.Transformer)
        ]
        self._predicts_randomly = bool(river_inspection.find_prediction_generators(self.step))
        self._is_binary = isinstance(self.step, base.Classifier) and not self.step._multiclass

    @property
    def supports_weights(self) -> bool:
        return river_inspection.supports_weights(self.step)

    @property
    def supports_probabilities(self) -> bool:
        return river_inspection.supports_probabilities(self.step)

    @property
    def benefits_from_shuffling(self) -> bool:
        """Whether the model is biased towards its last rows, and no anomaly filter precedes it."""
        has_filter = not all(isinstance(step, base.Transformer) for step in self.steps[:-1])
        return not has_filter and river_inspection.is_order_sensitive(self.step)

    def convert_inputs(self, flow: Flow) -> Dicts:
        """Return the rows of `flow` as the first step takes them."""
        if type(flow) is Dicts:
            return flow
        if self.reads_documents and isinstance(flow, Batch):
            return Dicts(to_documents(flow, self.steps[0]).tolist(), False)
        return to_dicts(flow)

    # As a stage of transformers.

    def fit_transform(self, flow: Flow, rows: Batch) -> Dicts:
        return self.partial_fit_transform(self._record_names(flow), rows)

    def partial_fit_transform(self, flow: Flow, rows: Batch) -> Dicts:
        """Train the transformers on `flow`, whose labels are in `rows`, and return their output."""
        dicts = self.convert_inputs(flow)
        pipeline = self._get_pipeline(self.steps, dicts)
        if not pipeline._supervised:
            for x in dicts.rows:
                pipeline.learn_one(x)
            return self.transform(dicts)
        outputs = []
        for x, y in zip(dicts.rows, rows.list_labels(), strict=True):
            outputs.append(pipeline.transform_one(x))  # Before learning, so that `y` does not leak.
            pipeline.learn_one(x, y)
        return Dicts(outputs, dicts.has_missing)

    def transform(self, flow: Flow) -> Dicts:
        dicts = self.convert_inputs(flow)
        pipeline = self._get_pipeline(self.steps, dicts)
        return Dicts(list(map(pipeline.transform_one, dicts.rows)), dicts.has_missing)

    # As the last stage.

    def fit(self, flow: Flow, rows: Batch, transformers: bool, every_class: bool = False) -> None:
        """Train the unfitted model. `every_class` has no effect, since river accepts new classes."""
        self.partial_fit(self._record_names(flow) if transformers else flow, rows, transformers)

    def fit_shuffled(self, flow: Flow, rows: Batch, seed: int) -> None:
        """Train the transformers on the rows in order, and then the model in a random order."""
        dicts = self._record_names(flow)
        if self.steps[:-1]:
            dicts = RiverStage(self.steps[:-1], self.layout).partial_fit_transform(dicts, rows)
        order = np.random.default_rng(seed).permutation(len(rows))
        shuffled_dicts = Dicts([dicts.rows[index] for index in order], dicts.has_missing)
        RiverStage([self.step], StageLayout()).partial_fit(shuffled_dicts, rows[order], transformers=False)

    def can_partial_fit(self, rows: Batch) -> bool:
        return not self._is_binary or BINARY_LABELS.issuperset(rows.schema.classes)

    def partial_fit(self, flow: Flow, rows: Batch, transformers: bool) -> None:
        """Train the model, and also this stage's transformers if `transformers` is true."""
        dicts = self.convert_inputs(flow)
        model = self.step if rows.weights is None else self._weighted_model
        learn_one = model.learn_one
        inputs: Iterable[Row] = dicts.rows
        if not transformers:
            inputs = self._transform_for_model(dicts)
        elif self._is_unsupervised and not dicts.has_missing:
            for step in self._transformers:
                inputs = _learn_and_transform(step, inputs)
        else:
            learn_one = self._get_pipeline([*self.steps[:-1], model], dicts).learn_one
        labels = rows.list_labels()
        if rows.weights is None:
            for x, y in zip(inputs, labels, strict=True):
                learn_one(x, y)
            return
        for x, y, weight in zip(inputs, labels, rows.weights.tolist(), strict=True):
            if weight:
                self._weighted_model.weight = weight
                learn_one(x, y)

    def predict(self, flow: Flow, rows: Batch, probabilities: bool) -> Prediction:
        """Predict each row. A barely trained model may return None or an unknown class, which becomes 0."""
        inputs = self._transform_for_model(self.convert_inputs(flow))
        if self._predicts_randomly:  # The generators are found anew, since an ensemble replaces members.
            inputs = _reset_between_rows(inputs, river_inspection.find_prediction_generators(self.step))
        class_codes = rows.schema.class_codes
        if not class_codes:
            return Prediction(np.array([y or 0.0 for y in map(self.step.predict_one, inputs)], float))
        if not probabilities:
            labels = map(self.step.predict_one, inputs)
            return Prediction(np.array([class_codes.get(label, 0) for label in labels], int))
        distributions = [self.step.predict_proba_one(x) or {} for x in inputs]
        return _convert_distributions(distributions, class_codes)

    def _transform_for_model(self, dicts: Dicts) -> Iterable[Row]:
        """Apply the steps before the model, without training them."""
        inputs: Iterable[Row] = dicts.rows
        if dicts.has_missing:
            if len(self.steps) > 1:
                inputs = map(self._get_pipeline(self.steps[:-1], dicts).transform_one, inputs)
            return map(drop_missing, inputs)
        for step in self._transformers:
            inputs = list(map(step.transform_one, inputs))
        return inputs

    def _record_names(self, flow: Flow) -> Dicts:
        """Convert `flow`, and record its keys in the layout."""
        dicts = self.convert_inputs(flow)
        self.layout.names = list(dicts.rows[0])
        return dicts

    def _get_pipeline(self, steps: list[Any], dicts: Dicts) -> Any:
        """Return a river pipeline of `steps` that accepts `dicts`. It is built once, and shares the steps."""
        key = len(steps), id(steps[-1]), dicts.has_missing
        if key not in self._pipelines:
            if dicts.has_missing:
                names = self.layout.names or list(dicts.rows[0])  # A fit by the user has recorded none.
                self._pipelines[key] = build_missing_safe_pipeline(steps, names)
            else:
                self._pipelines[key] = compose.Pipeline(*steps)
        return self._pipelines[key]


class WeightedModel(base.Estimator):
    """Passes `weight` to `model` only. river's pipeline would also pass it to anomaly filters, which fail."""

    weight = 1.0

    def __init__(self, model: Any) -> None:
        self.model = model

    def learn_one(self, x: Row, y: Any) -> None:
        self.model.learn_one(x, y, w=self.weight)


def measure_memory(estimator: Any) -> int:
    """Return the size in bytes of an estimator of any library, as river measures it."""
    return WeightedModel(estimator)._raw_memory_usage


def _learn_and_transform(step: Any, inputs: Iterable[Row]) -> list[Row]:
    """Train an unsupervised `step` on each row and then transform that row, as river's pipeline does."""
    transform_one = step.transform_one
    if not hasattr(step, "learn_one"):
        return list(map(transform_one, inputs))
    learn_one = step.learn_one
    outputs = []
    for x in inputs:
        learn_one(x)
        outputs.append(transform_one(x))
    return outputs


def _convert_distributions(distributions: list[Any], class_codes: dict[Any, int]) -> Prediction:
    """Convert one dict of probabilities for each row. An empty one becomes the uniform distribution."""
    table = np.array([[row.get(label, 0.0) for label in class_codes] for row in distributions], float)
    table[~table.any(axis=1)] = 1.0
    predicted_codes = [class_codes.get(max(row, key=row.get, default=None), 0) for row in distributions]
    return Prediction(np.array(predicted_codes), table / table.sum(axis=1, keepdims=True))


def _reset_between_rows(inputs: Iterable[Row], generators: list[random.Random]) -> Iterator[Row]:
    """Yield `inputs`, and restore `generators` after each, so that predictions change no state."""
    states = [generator.getstate() for generator in generators]
    for x in inputs:
        yield x
        for generator, state in zip(generators, states, strict=True):
            generator.setstate(state)
