"""Builds a strategy from the user's settings, and starts it on the first labelled rows."""

import copy
import inspect
from dataclasses import dataclass, replace
from typing import Any

from ..data.batch import Batch
from ..data.schema import Schema
from ..events import EventLog
from ..forecasting.learner import DEFAULT_GRID, PairLearner
from ..forecasting.settings import ForecastSettings
from ..metrics.scorer import CumulativeScorer
from ..models.adapters.pipeline import as_learner
from ..models.learner import Learner
from ..models.portfolio import MODELS
from ..naming import look_up_name
from ..search.space import Space
from ..tasks import get_task
from ..unsupervised import registry
from ..unsupervised.base import UnsupervisedSettings
from .actions import PipelineActions
from .base import PipelineStrategy
from .blend import DetectAndBlend
from .tuning import Tuner, sample_candidates

RESERVED_ATTRIBUTES = (
    *("background", "learner", "monitor", "seed", "tuner", "window"),
    *("champion_selector", "drift_state", "incremental_trainer", "search_scheduler", "trial_scheduler"),
)
"""The attributes that `start` assigns, and that a subclass's constructor might also choose."""


@dataclass(frozen=True)
class StartOptions:
    """The settings of `SAILAutoPipeline` that a strategy needs in order to start."""

    pipeline: Any
    grid: Any
    search_params: Any
    effort: float
    seed: int
    background: bool
    forecast: ForecastSettings | None = None
    """If given, the model is a forecaster, and `pipeline` is its regressor."""
    unsupervised: UnsupervisedSettings | None = None
    """Given if the task needs no labels."""


def build_strategy(chosen: Any, shared: dict[str, Any]) -> PipelineStrategy:
    """Return a new strategy from a name, class or instance. An instance's settings override `shared`."""
    strategy = _instantiate_strategy(chosen, shared)
    class_name = type(strategy).__name__
    if "event_log" in vars(strategy):
        raise ValueError("pipeline_strategy is a strategy that has already run. Pass a new one.")
    for name in RESERVED_ATTRIBUTES:
        if name in vars(strategy):
            raise ValueError(f"{class_name} sets `self.{name}`, which PipelineStrategy uses. Rename it.")
    for name, value in shared.items():
        if getattr(strategy, name, None) is None:
            setattr(strategy, name, value)
    if not isinstance(strategy.pipeline_actions, PipelineActions):
        raise TypeError(
            f"The pipeline_actions of {class_name} must be a PipelineActions; "
            f"got {type(strategy.pipeline_actions).__name__}."
        )
    strategy.pipeline_actions = copy.deepcopy(strategy.pipeline_actions)
    return strategy


def start_strategy(strategy: PipelineStrategy, options: StartOptions, first: Batch, log: EventLog) -> None:
    """Start `strategy`, or raise if it can never work. `first.schema` gains the classes of fitted models."""
    strategy.cumulative_scorer = CumulativeScorer(strategy.cumulative_scorer, first.schema.task)
    template, grid = _select_pipeline(strategy, options, first.schema)
    candidates = [candidate for _, candidate in sample_candidates(template, grid)]
    extra_learners = _build_extra_learners(strategy, first.schema)
    _validate_capabilities(strategy, candidates)
    assert strategy.search_method is not None
    grid, search_params = copy.deepcopy((grid, options.search_params))
    has_default_grid = options.pipeline is None and options.grid is None
    tuner = Tuner(template, grid, strategy.search_method, search_params, has_default_grid)

    given_learners = [*extra_learners, template]
    copies = [learner.copy_pretrained(first.schema) for learner in given_learners]
    pretrained_learners = [learner for learner in copies if learner is not None]
    first.schema = _add_known_classes(first.schema, [*pretrained_learners, *given_learners])
    unweighted_rows = replace(first, weights=None)
    _validate_compatibility(candidates, unweighted_rows, strategy.needs_incremental_learner)
    for learner in extra_learners:
        _validate_compatibility([learner], unweighted_rows, strategy.needs_incremental_learner)

    strategy.start(tuner, log, options.seed, options.background)
    strategy.learner.fit_baseline(first)
    for learner in pretrained_learners:
        strategy.learner.adopt_pretrained(learner)


def _instantiate_strategy(chosen: Any, shared: dict[str, Any]) -> PipelineStrategy:
    if isinstance(chosen, str):
        chosen = look_up_name(chosen, PipelineStrategy.defined_strategies, "strategy")
    if isinstance(chosen, PipelineStrategy):
        return copy.deepcopy(chosen)
    if isinstance(chosen, type) and issubclass(chosen, PipelineStrategy):
        accepted_names = inspect.signature(chosen).parameters
        return chosen(**{name: value for name, value in shared.items() if name in accepted_names})
    raise TypeError(
        f"pipeline_strategy must be a name, a PipelineStrategy or a subclass of it; got {chosen!r}."
    )


def _select_pipeline(
    strategy: PipelineStrategy, options: StartOptions, schema: Schema
) -> tuple[Learner, Any]:
    """Return the template and the grid: the user's, or else the strategy's defaults."""
    if options.unsupervised is not None:
        return registry.select_pipeline(schema, options.unsupervised, options.pipeline, options.grid)
    if options.forecast is not None:
        is_default = options.pipeline is None and options.grid is None
        return PairLearner(options.forecast, options.pipeline), DEFAULT_GRID if is_default else options.grid
    if options.pipeline is not None:
        return as_learner(options.pipeline), options.grid
    template, default_grid = strategy.default_pipeline(schema, options.effort)
    grid = default_grid if options.grid is None else options.grid
    _validate_model_names(grid)
    return template, grid


def _validate_model_names(grid: Any) -> None:
    """Raise if the parameter "model" in `grid` names no built-in model."""
    model_axes = [axis for axes in Space(grid or {}).grids for axis in axes if axis.name == "model"]
    for axis in model_axes:
        for name in axis.values:
            look_up_name(str(name), MODELS, "model")


def _build_extra_learners(strategy: PipelineStrategy, schema: Schema) -> list[Learner]:
    """Return the `extra_members` of an ensemble strategy as learners. Raises if one is for another task."""
    if not isinstance(strategy, DetectAndBlend):
        return []
    learners = [as_learner(member) for member in strategy.extra_members]
    if learners and not get_task(schema).needs_labels:
        raise ValueError(f"task={schema.task!r} takes no extra_members. Pass the estimator as pipeline.")
    for learner in learners:
        task = learner.with_params({}, 0).get_tags().task
        if task not in (None, schema.task):
            raise ValueError(f"The task is {schema.task}, but the extra member {learner.name} is for {task}.")
    return learners


def _validate_capabilities(strategy: PipelineStrategy, candidates: list[Learner]) -> None:
    """Raise unless `candidates` have the partial fits and the probabilities that `strategy` needs."""
    batch_learners = [learner for learner in candidates if not learner.get_tags().incremental]
    if strategy.needs_incremental_learner and batch_learners:
        cause = "incremental_training=True" if strategy.incremental_training else type(strategy).__name__
        raise ValueError(
            f"{cause} needs an incremental learner, with `partial_fit` or `learn_one`, and "
            f"{batch_learners[0].name} is not one. (scikit-learn's are not with `early_stopping=True` or "
            "`class_weight='balanced'`.) Use such a model, or a strategy such as DetectAndRetrain."
        )
    # An ensemble derives probabilities from the votes of its members.
    has_probabilities = isinstance(strategy, DetectAndBlend) or any(
        learner.get_tags().supports_probabilities for learner in candidates
    )
    if strategy.cumulative_scorer.needs_probabilities and not has_probabilities:
        raise ValueError(f"The scoring needs probabilities, and {candidates[0].name} gives none.")


def _add_known_classes(schema: Schema, learners: list[Learner]) -> Schema:
    """Return `schema` with the classes of fitted `learners` that have the same type as its own."""
    if not get_task(schema).supports_probabilities:
        return schema
    has_text_labels = isinstance(schema.classes[0], str)
    labels = [label for learner in learners for label in learner.known_classes]
    matching_labels = [label for label in labels if isinstance(label, str) == has_text_labels]
    return replace(schema, classes=tuple(dict.fromkeys([*schema.classes, *matching_labels])))


def _validate_compatibility(candidates: list[Learner], rows: Batch, incremental: bool) -> None:
    """Raise the first candidate's error if none of `candidates` can ever work on rows like `rows`."""
    errors = []
    for candidate in candidates:
        try:
            candidate.check_compatibility(rows, incremental)
        except (ValueError, TypeError) as error:
            errors.append(error)
        else:
            return
    raise errors[0]
