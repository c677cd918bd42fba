"""Creates the ensemble that a stream starts with."""

from typing import Any

from ...tasks import TASKS
from ..learner import Learner, Params
from ..portfolio import Portfolio
from .combiner import Combiner
from .config import EnsembleConfig
from .ensemble import Ensemble
from .heads import create_head
from .member import Member
from .member_pool import MemberPool
from .weights import Weights

DEFAULT_CONFIG = EnsembleConfig()


def build_ensemble(
    template: Learner,
    centre: Params,
    extras: list[Learner],
    metric: Any,
    seed: int,
    config: EnsembleConfig = DEFAULT_CONFIG,
) -> Ensemble:
    """Create an unfitted ensemble.

    Parameters
    ----------
    template : Learner
        A `Portfolio` gives the built-in members. Any other learner is used on several windows.
    centre : dict
        The parameters for a `template` that is not a `Portfolio`: the centre of the user's grid.
    extras : list of Learner
        Additional members.
    metric : Metric
        The user's first metric, which determines the task and the loss.
    seed : int
        The base of the members' seeds.
    config : EnsembleConfig
        The tuning constants.

    Returns
    -------
    Ensemble
    """
    if isinstance(template, Portfolio):
        members = _create_built_in_members(template, metric.task, seed, config)
    else:
        members = _create_pipeline_members(template.with_params(centre, seed), centre, config)
    for extra in extras:
        members.append(Member(extra.with_params({}, seed), {}, extra.get_tags().max_rows, config.member))

    capacity = len(members) + config.search_slot_count
    pretrained_count = 1 + len(extras)  # The template and each extra may come already fitted.
    slot_count = capacity + config.challenger_count + pretrained_count
    weights = Weights(slot_count, get_training_loss(metric), config.weights)
    head = create_head(TASKS[metric.task], metric, weights.loss)
    is_built_in = isinstance(template, Portfolio)
    combiner = Combiner(weights, head, is_built_in, config)
    return Ensemble(template, is_built_in, MemberPool(members, capacity, config), combiner, config)


def get_training_loss(metric: Any) -> str | float:
    """Return the loss to minimise for `metric`: its name, or the quantile of a pinball loss."""
    if TASKS[metric.task].supports_probabilities:
        return "log" if metric.needs_probabilities else "brier"
    if metric.quantile:
        return metric.quantile
    return "squared" if metric.name.endswith(("MSE", "R2")) else "absolute"


def _create_built_in_members(
    portfolio: Portfolio, task_name: str, seed: int, config: EnsembleConfig
) -> list[Member]:
    members = []
    for index, spec in enumerate(portfolio.get_initial_members(TASKS[task_name])):
        params = dict(spec.params)
        learner = portfolio.with_params(params, seed + index)
        member = Member(
            learner,
            params,
            learner.get_tags().max_rows,
            config.member,
            min_rows=spec.min_rows,
            restarts_on_drift=learner.get_tags().learns_immediately,
        )
        members.append(member)
    return members


def _create_pipeline_members(learner: Learner, params: Params, config: EnsembleConfig) -> list[Member]:
    """Return `learner` on a medium and a short window, and on its longest one if that is longer."""
    max_rows = learner.get_tags().max_rows
    main_window = max_rows if learner.get_tags().incremental else min(max_rows, config.medium_window_rows)
    members = [
        Member(learner, params, main_window, config.member, is_permanent=False),
        Member(learner, params, config.short_window_rows, config.member, restarts_on_drift=True),
    ]
    if max_rows > main_window:
        members.append(Member(learner, params, max_rows, config.member, min_rows=2 * main_window))
    return members
