"""The model-specific decisions of `DetectAndBlend`: the history to keep, what to tune, the drift response."""

from dataclasses import dataclass
from typing import Any, Protocol

from ..data.batch import Batch
from ..data.window import Window
from .learner import Params

MemberDescription = dict[str, Any]
"""A member as events show it, with at least "name" and "params"."""


@dataclass(frozen=True)
class HistoryLimits:
    """The limits on the training window.

    Attributes
    ----------
    max_rows : int
        The maximum number of rows.
    max_cells : int
        The maximum of rows times columns and features, which bounds the memory of a wide table.
    retains_rare_classes : bool
        Whether older rows of a rare class are kept, with weights.
    """

    max_rows: int
    max_cells: int
    retains_rare_classes: bool = False


SHORT_HISTORY = HistoryLimits(max_rows=8000, max_cells=1_000_000)
"""For incremental models, which need past rows only to restart from a drift."""
LONG_HISTORY = HistoryLimits(max_rows=400_000, max_cells=24_000_000)
"""For models that are refitted on the history."""


@dataclass(frozen=True)
class SearchSpace:
    """The `grid` of one search, and the point `start` in it that is evaluated first.

    A search without a warm start also evaluates `other_starts`.
    """

    grid: Params
    start: Params
    other_starts: tuple[Params, ...] = ()


class RestartableModel(Protocol):
    """The part of `Model` that the default policy uses."""

    @property
    def members(self) -> list[dict[str, Any]]: ...

    def forget_rows_before(self, first_row: int) -> None: ...


class AdaptationPolicy:
    """Answers the questions that `DetectAndBlend` asks about a model. It holds no state, and is not saved.

    These defaults work for any model: keep a short history, search the given grid on the latest rows, and
    restart from the change on drift. A model returns a subclass from `Model.get_adaptation_policy`.

    Attributes
    ----------
    searches_history : bool
        Whether a search uses the whole current concept, and not only `search_data_size` rows. Such a search
        is repeated as the concept grows, and is charged in proportion to its length.
    long_history_rows : int
        The row count from which fits and searches are expensive enough to be scheduled sparingly.
    """

    searches_history = False
    long_history_rows = 20_000

    def __init__(self, model: RestartableModel) -> None:
        self.model = model

    @property
    def rows_per_effective_sample(self) -> float:
        """The number of rows that are as informative as one independent row of a balanced stream."""
        return 1.0

    def count_concept_rows(self, window: Window) -> int:
        """Return the number of rows in `window` that the model treats as one concept."""
        return min(window.row_count, window.capacity)

    def describe_members(self) -> list[MemberDescription]:
        """Return the members in a stable order, so that a replacement shows as a changed entry."""
        return [{"name": member["name"], "params": member["params"]} for member in self.model.members]

    def get_history_limits(self) -> HistoryLimits:
        """Return how much history the model can use."""
        return SHORT_HISTORY

    def get_search_settings(self) -> Params:
        """Return defaults for `search_method_params`. Those that the search method lacks are ignored."""
        return {}

    def is_search_due(self) -> bool:
        """Return whether the model asks for a search now, whatever the drifts and the search budget are."""
        return False

    def is_worth_tuning(self, window: Window) -> bool:
        """Return whether a search in `select_search_space` could improve the predictions."""
        return True

    def select_search_space(self, window: Window) -> SearchSpace | None:
        """Choose what the next search tunes, if the user gave no grid. None keeps the initial grid."""
        return None

    def select_search_rows(self, window: Window, min_rows: int, max_rows: int, seed: int) -> Batch:
        """Return the rows on which the next search's winner is fitted.

        `min_rows` is `search_data_size`, and `max_rows` is the limit of the slowest candidate in the grid.
        """
        return window.last(min_rows)

    def respond_to_drift(
        self, first_row: int, add_challengers: bool, row_count: int
    ) -> list[MemberDescription]:
        """Make fits due on the rows from `first_row`, and return the members that restart.

        If `add_challengers` is true, the model may start a trial of members that know only those rows.
        """
        self.model.forget_rows_before(first_row)
        return self.describe_members()

    def is_trial_complete(self, window: Window, search_data_size: int) -> bool:
        """Return whether the challengers, if there are any, have been scored on enough rows."""
        return True

    def finish_trial(self, first_row: int, row_count: int) -> list[MemberDescription] | None:
        """Remove the challengers. If they won, restart the other members from `first_row` and return them."""
        return None
