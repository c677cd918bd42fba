"""The base class of the built-in models."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ...data.batch import Batch, Prediction
from ...data.schema import Schema
from ...naming import format_suggestion
from ...tasks import Task, get_task
from ..learner import Learner, LearnerTags, Params, UnknownParameterError

EARLY_REFIT_ROWS = 1000
"""Up to this many rows, an expensive model may wait until its rows have tripled."""


@dataclass(frozen=True)
class RefitSchedule:
    """When a model that is cheap to fit is fitted again."""

    interval: int
    """The rows between two fits, at full effort."""
    growth: float = 0.5
    """Until its window is full, it is also refitted whenever its rows have grown by this fraction."""


class BuiltInModel(Learner, tag="built_in"):
    """A model of rows with features. It is updated with every batch, and periodically refitted.

    Parameters
    ----------
    seed : int
        The source of all randomness.
    loss : str or float
        The name of the loss to minimise, or the quantile of a pinball loss.
    compute_budget : float
        The user's `effort` setting.
    **params
        Overrides of `defaults`.
    """

    defaults: ClassVar[Params]
    """Every parameter with its default. "window" is the maximum rows of one fit."""
    refit_schedule: ClassVar[RefitSchedule]

    def __init__(
        self, seed: int = 0, loss: str | float = "absolute", compute_budget: float = 1.0, **params: Any
    ) -> None:
        for name in params.keys() - self.defaults.keys():
            hint = format_suggestion(name, self.defaults)
            raise UnknownParameterError(f"The grid names {name!r}, which {self.name} does not have.{hint}")
        self.seed = seed
        self.loss = loss
        self.compute_budget = compute_budget
        self.params = self.defaults | params

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        return task.needs_labels

    @property
    def max_fit_rows(self) -> int:
        return self.params["window"]

    def get_tags(self) -> LearnerTags:
        return LearnerTags(
            incremental=True, can_suspend=True, has_fixed_fit_cost=True, max_rows=self.max_fit_rows
        )

    def with_params(self, params: Params, seed: int) -> Self:
        return type(self)(seed, self.loss, self.compute_budget, **self.params | params)

    def resolve_params(self, params: Params) -> object:
        """Return the name and all parameters, since `params` may omit those at their default."""
        return self.name, sorted(self.params.items())

    def count_rows_until_refit(self, rows: int, effort: float) -> float:
        schedule = self.refit_schedule
        growth_interval = schedule.growth * rows if rows < self.max_fit_rows else math.inf
        return min(schedule.interval / effort / self.compute_budget, growth_interval)

    def get_search_space(self, schema: Schema) -> Params:
        """Return the values that a search may try for each parameter."""
        return {}

    def can_partial_fit(self, rows: Batch) -> bool:
        return True

    def partial_fit(self, rows: Batch, transformers: bool) -> None:
        """Do nothing, for a model that only learns in `fit`."""

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        return get_task(rows.schema).to_prediction(self.predict_outputs(rows)[:, :, 0])

    def compute_contributions(self, rows: Batch, output_indices: np.ndarray, variant: int) -> np.ndarray:
        """Return the contributions to one output of each row, relative to a typical row.

        Parameters
        ----------
        rows : Batch
            Rows with their features.
        output_indices : ndarray of shape (rows,)
            The output to explain in each row.
        variant : int
            The variant of `predict_outputs` to explain.

        Returns
        -------
        ndarray of shape (rows, columns)
            The columns are those of `rows.numbers` and then of `rows.features`. Final zeros may be omitted.
        """
        return np.zeros((len(rows), 0))

    @abstractmethod
    def predict_outputs(self, rows: Batch) -> np.ndarray:
        """As `Learner.predict_outputs`, except that probabilities may lie slightly outside [0, 1]."""


def spread_contributions(contributions: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `contributions` in the layout of `compute_contributions`, summed at the indices `columns`."""
    table = np.zeros((len(contributions), columns.max(initial=-1) + 1))
    np.add.at(table.T, columns, contributions.T)
    return table


def get_feature_column(rows: Batch, name: str) -> int:
    """Return the index of the feature `name` in the layout of `compute_contributions`."""
    return rows.numbers.shape[1] + rows.schema.feature_indices[name]


def get_loss_quantile(loss: str | float) -> float:
    """Return the quantile of a pinball `loss`, or 0.5 for a named one."""
    return 0.5 if isinstance(loss, str) else loss


def limit_refit_interval(interval: float, fitted_rows: int) -> float:
    """Limit `interval`, so that a model is refitted at the latest when `fitted_rows` have doubled."""
    return min(interval, max(fitted_rows, min(2 * fitted_rows, EARLY_REFIT_ROWS)))
