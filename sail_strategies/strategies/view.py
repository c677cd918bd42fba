"""What a strategy's collaborators may read of it."""

from typing import Any, NamedTuple, Protocol

from ..data.batch import Batch, Prediction
from ..data.window import Window
from ..models.learner import Params
from ..models.model import Model
from .actions import PipelineActions
from .drift_state import DriftState
from .tuning import Tuner


class ScoredBatch(NamedTuple):
    """The latest labelled `rows`, and the `prediction` that was served for them, if there was one."""

    rows: Batch
    prediction: Prediction | None


class StrategyView(Protocol):
    """A started `PipelineStrategy`, which documents these names.

    A collaborator receives it as an argument, and never stores it or assigns to it. So a shallow copy of a
    strategy can be given another model or window.
    """

    pipeline_actions: PipelineActions
    search_data_size: Any
    cumulative_scorer: Any
    seed: int
    background: bool
    tuner: Tuner
    window: Window
    learner: Model
    drift_state: DriftState
    concept_start: int
    best_params: Params | None

    @property
    def rows_seen(self) -> int: ...

    @property
    def batch_actions(self) -> tuple[str, ...]: ...

    @property
    def needs_incremental_learner(self) -> bool: ...

    @property
    def tests_search_winners(self) -> bool: ...

    def emit(self, kind: str, seconds: float = 0.0, **details: Any) -> None: ...

    def fit_challenger(self, rows: Batch, params: Params | None = None) -> Model: ...

    def keep_model(self) -> Model: ...
