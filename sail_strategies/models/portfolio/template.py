"""The template from which built-in models and their search grids are created."""

from dataclasses import replace

from ...data.schema import Schema
from ...naming import look_up_name
from ...tasks import Task
from ..baseline import Baseline
from ..learner import LearnerTags, Params
from .base import BuiltInModel
from .registry import INITIAL_MEMBERS, MODELS, MemberSpec


class Portfolio(Baseline, tag="portfolio"):
    """A template whose `with_params` returns the built-in model that the parameter "model" names.

    Parameters
    ----------
    loss : str or float
        The name of the loss to minimise, or the quantile of a pinball loss.
    compute_budget : float
        The user's `effort` setting.
    """

    def __init__(self, loss: str | float, compute_budget: float) -> None:
        self.loss = loss
        self.compute_budget = compute_budget

    def get_tags(self) -> LearnerTags:
        return replace(super().get_tags(), incremental=True)

    def with_params(self, params: Params, seed: int) -> BuiltInModel:
        model_params = dict(params)
        model_class = look_up_name(model_params.pop("model", "forest"), MODELS, "model")
        return model_class(seed, self.loss, self.compute_budget, **model_params)

    def get_initial_members(self, task: Task) -> list[MemberSpec]:
        """Return the members that an ensemble for `task` starts with."""
        return [spec for spec in INITIAL_MEMBERS if MODELS[spec.params["model"]].supports_task(task)]

    def build_grid_around(self, params: Params, schema: Schema) -> tuple[Params, Params]:
        """Return the grid for tuning the model with `params`, and the model's own point in that grid."""
        learner = self.with_params(params, 0)
        search_space = learner.get_search_space(schema)
        start = params | {name: learner.params[name] for name in search_space}
        grid = {name: [value] for name, value in start.items()}
        return grid | {name: values for name, values in search_space.items() if start[name] in values}, start

    def build_single_model_grid(self, incremental: bool) -> list[Params]:
        """Return the grid of a strategy that serves one model. `incremental` limits it to forests."""
        forests: Params = {"model": ["forest"], "leaf_rows": [1, 3, 10]}
        return [forests] if incremental else [forests, {"model": ["linear"], "penalty": [0.1, 10.0]}]
