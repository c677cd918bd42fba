"""What the unsupervised tasks share: their settings, and how they plug into a strategy."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ..data.batch import Batch
from ..data.durations import Duration
from ..data.schema import Schema, TaskName
from ..data.window import Window
from ..features.entities import EntityKey
from ..models.adaptation import AdaptationPolicy, MemberDescription
from ..models.fitted import FittedModel
from ..models.learner import Learner, LearnerTags, Params
from ..models.model import Model, ModelEvent
from ..storage.persistent import Persistent
from ..storage.pickles import deep_copy

GROWTH_DIVISOR = 5
"""At the start of a stream, the model is refitted each time the row count has grown by a fifth."""


@dataclass(frozen=True)
class UnsupervisedSettings(Persistent, tag="unsupervised_settings"):
    """The validated parameters of `SAILAutoPipeline` that the unsupervised models use.

    Attributes
    ----------
    entity_key : tuple or None
        The columns that identify an entity. None finds them.
    time_column : hashable or None
        None finds it.
    false_alarm_rate : float
        The share of the normal rows that raise an alert.
    regime_duration : Duration or None
        How long an anomalous state lasts before it becomes normal. None is the default.
    window_rows : int
        The minimum number of latest rows that are clustered: the strategy's `search_data_size`.
    """

    entity_key: EntityKey | None
    time_column: Hashable | None
    false_alarm_rate: float
    regime_duration: Duration | None
    window_rows: int


class UnsupervisedLearner(Learner, tag="unsupervised_learner"):
    """Wraps the built-in estimator or the user's pipeline, and adds `Prediction.scores` to its output.

    Parameters
    ----------
    estimator : Learner
        It predicts raw anomaly scores or cluster labels. The grid names its parameters.
    settings : UnsupervisedSettings
        The model's settings.
    """

    task: ClassVar[TaskName]

    def __init__(self, estimator: Learner, settings: UnsupervisedSettings) -> None:
        self.estimator = estimator
        self.settings = settings

    @property
    def name(self) -> str:
        return self.estimator.name

    @abstractmethod
    def create_model(self, params: Params, seed: int) -> "UnsupervisedModel":
        """Return the unfitted model that serves this learner with `params`."""

    def get_tags(self) -> LearnerTags:
        """It counts as incremental, since its model follows every row whatever the strategy's actions are."""
        return LearnerTags(self.task, incremental=True, supports_weights=False, supports_probabilities=False)

    def with_params(self, params: Params, seed: int) -> Self:
        learner = type(self)(self.estimator.with_params(params, seed), self.settings)
        learner.seed = seed
        return learner

    def check_compatibility(self, rows: Batch, incremental: bool) -> None:
        self.estimator.check_compatibility(rows, incremental=False)


class UnsupervisedModel(Model, tag="unsupervised_model"):
    """Serves one `UnsupervisedLearner`. It learns in `track_rows`, and schedules its own refits.

    Parameters
    ----------
    template : UnsupervisedLearner
        The unfitted learner.
    params : dict
        The parameters to set in it.
    seed : int
        Its seed.
    """

    has_routine_refits = True
    keeps_own_history = True

    def __init__(self, template: UnsupervisedLearner, params: Params, seed: int) -> None:
        self.template = template
        self.params: Params = params
        self.seed = seed
        self._next_fit_row = 0
        self._events: list[ModelEvent] = []

    @property
    def name(self) -> str:
        return self.template.name

    @property
    def members(self) -> list[dict[str, Any]]:
        return [{"name": self.name, "weight": 1.0, "params": self.params}]

    @property
    @abstractmethod
    def _max_rows_between_fits(self) -> int: ...

    @abstractmethod
    def is_search_due(self) -> bool:
        """Return whether the model asks for a search without waiting for a drift."""

    @abstractmethod
    def _fit_rows(self, rows: Batch) -> None:
        """Refit with `params`. `rows` are the latest of the stream."""

    def export(self, schema: Schema) -> Any:
        return FittedModel(self, schema)

    def fit_baseline(self, first: Batch) -> None:
        """A model without a fit predicts 0 for every row."""

    def partial_fit(self, rows: Batch, transformers: bool, window: Window) -> None:
        """The rows have been learned in `track_rows`."""

    def count_rows_to_refit(self, window: Window) -> int:
        return window.capacity + window.last_batch_size if window.row_count >= self._next_fit_row else 0

    def fit(self, rows: Batch, end: int) -> None:
        self._next_fit_row = end + min(1 + end // GROWTH_DIVISOR, self._max_rows_between_fits)
        self._fit_rows(rows)

    def forget_rows_before(self, first_row: int) -> None:
        """Only make a fit due. The model itself decides which rows are out of date."""
        self._request_fit()

    def pop_events(self) -> list[ModelEvent]:
        events = self._events
        self._events = []
        return events

    def fit_challenger(self, rows: Batch, params: Params | None, end: int) -> Model:
        challenger = deep_copy(self)
        challenger.params = self.params | (params or {})
        challenger.fit(rows, end)
        return challenger

    def adopt_pretrained(self, fitted: Learner) -> None:
        raise NotImplementedError("An unsupervised pipeline is always fitted on the stream.")

    def get_adaptation_policy(self) -> AdaptationPolicy:
        return UnsupervisedPolicy(self)

    def _request_fit(self) -> None:
        self._next_fit_row = 0


class UnsupervisedPolicy(AdaptationPolicy):
    """Passes on the model's requests for a search."""

    model: UnsupervisedModel

    def is_search_due(self) -> bool:
        return self.model.is_search_due()

    def describe_members(self) -> list[MemberDescription]:
        """No member joins or leaves. The "search" event shows the parameters that change."""
        return []
