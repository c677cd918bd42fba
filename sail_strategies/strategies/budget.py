"""Limits the searches and challenger trials of `DetectAndBlend`, so that frequent drift stays affordable."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..data.batch import Batch
from ..models.learner import Params
from ..models.model import Model
from ..search.study import AllCandidatesFailedError
from ..storage.persistent import Persistent
from ..tasks import get_task
from .scheduler import SearchScheduler
from .shared_searches import COMPARED_ROWS, SharedSearches
from .tuning import SearchOutcome
from .view import StrategyView

FULL_BUDGET_ROW = -(2**62)
"""The initial `paid_until`: so far in the past that the budget starts full."""


@dataclass(frozen=True)
class BudgetConfig:
    """The tuning constants of `DetectAndBlend`.

    Attributes
    ----------
    search_cost_sizes : int
        The minimum cost of a search, in multiples of `search_data_size` rows.
    search_cost_concepts : int
        The minimum cost of a search on the whole concept, in multiples of the concept's rows.
    max_saved_searches : int
        The number of searches on recent rows that the budget can accumulate while there is no drift.
    retune_growth : float
        A search on the whole concept is repeated when the concept has grown by this factor.
    trial_interval_sizes : int
        The wait after challengers have lost, in multiples of `search_data_size` effective samples.
    shared_sample_share : float
        The share of the rows on which a search compares its candidates if it starts from another target's
        winner. That winner has already been tested on a full sample.
    min_shared_sample_rows, min_shared_sample_cases : int
        The minimum rows and informative labels of that sample, below which candidates rank unreliably.
    """

    search_cost_sizes: int = 15
    search_cost_concepts: int = 2
    max_saved_searches: int = 2
    retune_growth: float = 3.5
    trial_interval_sizes: int = 4
    shared_sample_share: float = 0.25
    min_shared_sample_rows: int = 2500
    min_shared_sample_cases: int = 400


BUDGET = BudgetConfig()


class BudgetedScheduler(SearchScheduler, tag="budgeted_scheduler"):
    """Asks the model what to tune and on which rows, and limits the rate of searches with a token bucket.

    Each labelled row adds one token, and a search costs a number of them.

    Attributes
    ----------
    paid_until : int
        The row up to which the tokens have been spent.
    searched_row_count : int
        The number of rows that the concept had at its last search.
    start_params : dict or None
        The start of the latest search, if the model chose what to tune.
    """

    unsaved = ("_shared_searches", "_target")
    _shared_searches: SharedSearches | None = None
    _target: Hashable = None

    def __init__(self) -> None:
        super().__init__()
        self.paid_until = FULL_BUDGET_ROW
        self.searched_row_count = 0
        self.start_params: Params | None = None

    def is_retuning_due(self, strategy: StrategyView) -> bool:
        """Return whether the concept has far more rows than at its last search, or the model asks."""
        policy = strategy.learner.get_adaptation_policy()
        if not policy.searches_history:
            return policy.is_search_due()
        tuned_row_count = max(self.searched_row_count, strategy.search_data_size)
        return policy.count_concept_rows(strategy.window) >= BUDGET.retune_growth * tuned_row_count

    def is_long_search_next(self, strategy: StrategyView) -> bool:
        """Return whether the latest batch is a long history, on which a first search is about to run."""
        batch_size = strategy.window.last_batch_size
        if (
            batch_size < strategy.search_data_size
            or strategy.background
            or not strategy.tuner.has_default_grid
        ):
            return False
        policy = strategy.learner.get_adaptation_policy()
        actions = strategy.pipeline_actions
        is_search_next = actions.current_tags.collects_rows and actions.next_tags.starts_cold_search
        return is_search_next and policy.searches_history and batch_size >= policy.long_history_rows

    def request_search(self, strategy: StrategyView) -> bool:
        """Return whether a warm-started search should start now. One that is affordable is charged."""
        policy = strategy.learner.get_adaptation_policy()
        row_count = strategy.rows_seen
        concept_row_count = policy.count_concept_rows(strategy.window)
        cost = BUDGET.search_cost_sizes * strategy.search_data_size
        bucket_size = BUDGET.max_saved_searches * cost
        if policy.searches_history:
            cost = max(cost, BUDGET.search_cost_concepts * concept_row_count)
            bucket_size = cost
        self.paid_until = max(self.paid_until, row_count - bucket_size)
        if row_count - self.paid_until < cost and not self.is_retuning_due(strategy):
            return False
        self.paid_until = min(self.paid_until + cost, row_count)
        if strategy.tuner.has_default_grid and not policy.is_worth_tuning(strategy.window):
            self.searched_row_count = concept_row_count
            return False
        return True

    def record_new_concept(self, row_count: int) -> None:
        """Measure the growth until the next retuning from a new concept that has `row_count` rows."""
        self.searched_row_count = row_count

    def share_searches(self, shared_searches: SharedSearches, target: Hashable) -> None:
        self._shared_searches = shared_searches
        self._target = target

    def record_outcome(self, strategy: StrategyView, outcome: SearchOutcome) -> None:
        """Offer the winner of a full search of a built-in model to the other targets."""
        if self._shared_searches and self.start_params and strategy.tuner.shared_start is None:
            latest_rows = strategy.window.last(COMPARED_ROWS)
            self._shared_searches.add_winner(
                self._target, outcome.params, latest_rows, self.searched_row_count
            )

    def prepare_search(self, strategy: StrategyView, warm_start: bool) -> None:
        """Let the model choose the grid, and charge for a search on a long history."""
        policy = strategy.learner.get_adaptation_policy()
        space = policy.select_search_space(strategy.window) if strategy.tuner.has_default_grid else None
        self.searched_row_count = policy.count_concept_rows(strategy.window)
        if space is not None:
            shared_start = None
            if self._shared_searches:
                latest_rows = strategy.window.last(COMPARED_ROWS)
                shared_start = self._shared_searches.take_start(
                    self._target, space, latest_rows, self.searched_row_count
                )
            strategy.tuner.set_search_space(space, shared_start)
            self.start_params = space.start
        if policy.searches_history and self.searched_row_count >= policy.long_history_rows:
            self.paid_until = max(self.paid_until, strategy.rows_seen - self.searched_row_count // 2)

    def select_rows(self, strategy: StrategyView) -> Batch:
        return strategy.learner.get_adaptation_policy().select_search_rows(
            strategy.window, strategy.search_data_size, strategy.tuner.max_rows, strategy.seed
        )

    def select_sample(self, strategy: StrategyView, rows: Batch) -> Batch:
        if strategy.tuner.shared_start is not None:
            return _draw_shared_sample(rows, strategy.seed)
        if strategy.learner.get_adaptation_policy().searches_history:
            return rows
        return super().select_sample(strategy, rows)

    def get_current_params(self, strategy: StrategyView, warm_start: bool) -> Params | None:
        if warm_start and strategy.best_params is not None and self.start_params is not None:
            return self.start_params
        return strategy.best_params

    def is_failure_fatal(self, strategy: StrategyView, error: Exception) -> bool:
        """If all candidates for one built-in member fail, the other members can still serve."""
        if strategy.tuner.has_default_grid and isinstance(error, AllCandidatesFailedError):
            return False
        return super().is_failure_fatal(strategy, error)


def _draw_shared_sample(rows: Batch, seed: int) -> Batch:
    """Return a random sample of `rows`, in order, for a search that starts from another target's winner."""
    rows_for_cases = get_task(rows.schema).count_rows_for_cases(BUDGET.min_shared_sample_cases, rows)
    size = max(int(BUDGET.shared_sample_share * len(rows)), BUDGET.min_shared_sample_rows, rows_for_cases)
    return rows[np.sort(np.random.default_rng(seed).permutation(len(rows))[:size])]


class TrialScheduler(Persistent, tag="trial_scheduler"):
    """Limits how often a drift starts a trial of challenger members.

    Attributes
    ----------
    next_trial_row : int
        No trial starts before this row.
    model_before_trial : Model or None
        A copy of the model from the start of the current trial, to be archived if the challengers win.
    """

    def __init__(self) -> None:
        self.next_trial_row = 0
        self.model_before_trial: Model | None = None

    def can_start_trial(self, row_count: int) -> bool:
        """Return whether enough rows have passed since challengers last lost."""
        return row_count >= self.next_trial_row

    def start_trial(self, strategy: StrategyView, model_copy: Model | None) -> None:
        """Keep `model_copy`, and delay the next trial."""
        rows_per_sample = strategy.learner.get_adaptation_policy().rows_per_effective_sample
        interval = int(BUDGET.trial_interval_sizes * strategy.search_data_size * rows_per_sample)
        self.next_trial_row = strategy.rows_seen + interval
        self.model_before_trial = model_copy

    def finish_trial(self, challengers_won: bool) -> Model | None:
        """Return and drop `model_before_trial`. After a win, the next trial may start at once."""
        model = self.model_before_trial
        self.model_before_trial = None
        if challengers_won:
            self.next_trial_row = 0
        return model
