"""Builds and validates the models of a comparison, before any of them runs."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from sklearn.base import clone

from ..auto_pipeline import SAILAutoPipeline
from ..drift import make_detector
from ..metrics.scorer import CumulativeScorer
from ..models.adapters.pipeline import PipelineLearner
from ..storage.persistent import is_package_class
from ..strategies import PipelineStrategy
from ..strategies.tuning import sample_candidates

Models = dict[str, SAILAutoPipeline]


def build_variants(
    model: SAILAutoPipeline, strategies: Iterable[Any] | None, detectors: Iterable[Any] | None
) -> Models:
    """Return by name a clone of `model` for each combination of `strategies` and `detectors`.

    If both are None, there is a clone for each built-in strategy that can use the model's pipeline.
    """
    if strategies is None and detectors is None:
        built_in_classes = filter(is_package_class, PipelineStrategy.defined_strategies.values())
        strategies = [
            strategy_class
            for strategy_class in built_in_classes
            if _supports_pipeline(_clone_model(model, pipeline_strategy=strategy_class))
        ]
    choices = {}
    for parameter, values in ("pipeline_strategy", strategies), ("drift_detector", detectors):
        if values is not None:
            choices[parameter] = [values] if isinstance(values, str) else values

    variants: Models = {}
    for combination in product(*choices.values()):
        variant = _clone_model(model, **dict(zip(choices, combination, strict=True)))
        if detectors is not None and isinstance(variant.pipeline_strategy, PipelineStrategy):
            variant.pipeline_strategy.drift_detector = None  # The instance's own would override the model's.
        name = " + ".join(map(_get_display_name, combination))
        variants[_make_unique_name(name, variants)] = variant
    return variants


def validate_models(models: Mapping[str, SAILAutoPipeline]) -> Models:
    """Return unfitted clones of `models` that can be sent to other processes."""
    if not models:
        raise ValueError("There is nothing to compare: models, strategies or detectors is empty.")
    clones = {name: _clone_model(model) for name, model in models.items()}
    first_metrics = set()
    for model in clones.values():
        strategy = model.strategy
        make_detector(strategy.drift_detector)
        metric_names = CumulativeScorer(strategy.cumulative_scorer).names
        first_metrics.add(metric_names[0] if metric_names else "the default")
        if isinstance(model.pipeline_strategy, str):
            model.pipeline_strategy = type(strategy)  # A worker cannot look up a user's strategy by name.
    if len(first_metrics) > 1:
        names = ", ".join(sorted(first_metrics))
        raise ValueError(f"The models must have the same first metric; got {names}.")
    return clones


def _clone_model(model: SAILAutoPipeline, **changes: Any) -> SAILAutoPipeline:
    """Callbacks are left out, because their copies in several processes would write to the same files."""
    return clone(type(model)(**{**model.get_params(deep=False), **changes, "callbacks": ()}))


def _supports_pipeline(model: SAILAutoPipeline) -> bool:
    """Return whether the strategy of `model` can train every candidate of its pipeline."""
    if model.pipeline is None or model.incremental_training or not model.strategy.needs_incremental_learner:
        return True
    candidates = sample_candidates(PipelineLearner(model.pipeline), model.pipeline_params_grid)
    return all(learner.get_tags().incremental for _, learner in candidates)


def _get_display_name(choice: Any) -> str:
    if choice is None or isinstance(choice, str):
        return choice or "default"
    return choice.__name__ if isinstance(choice, type) else type(choice).__name__


def _make_unique_name(name: str, existing: Models) -> str:
    unique_name = name
    number = 1
    while unique_name in existing:
        number += 1
        unique_name = f"{name} ({number})"
    return unique_name
