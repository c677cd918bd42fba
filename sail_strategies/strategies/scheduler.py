"""Decides when a strategy's searches run and on which rows, in this process or in a worker."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from ..data.batch import Batch
from ..drift import Drift
from ..models.learner import Params
from ..storage.persistent import Persistent
from .background import BackgroundSearch, SearchHook
from .shared_searches import SharedSearches
from .tuning import SearchOutcome
from .view import StrategyView


@dataclass(frozen=True)
class FinishedSearch:
    """A search whose winner is ready to serve.

    Attributes
    ----------
    outcome : SearchOutcome
        What the search hook returned.
    previous_params : dict or None
        The parameters that the winner's replace.
    missed_row_count : int
        The number of rows that arrived while a background search was running.
    missed_drifts : list of Drift
        The drifts in the winner's errors on those rows.
    """

    outcome: SearchOutcome
    previous_params: Params | None
    missed_row_count: int
    missed_drifts: list[Drift]

    def emit_event(self, strategy: StrategyView) -> None:
        """Emit the "search" event."""
        outcome = self.outcome
        strategy.emit(
            "search",
            outcome.seconds,
            best_params=outcome.params,
            previous_params=self.previous_params,
            best_score=outcome.score,
            evaluations=len(outcome.cv_results["params"]),
            warm_start=outcome.warm_start,
            rows=outcome.rows,
        )

    def iterate_drifts(self, strategy: StrategyView) -> Iterator[list[Drift]]:
        """Yield the drifts that the winner shows on the missed rows, and then on the search's own rows.

        The caller reports each list before it takes the next. Nothing is tested once a drift is pending.
        """
        drift_state = strategy.drift_state
        if drift_state.pending_drift is None:
            yield self.missed_drifts[-1:]
        if drift_state.pending_drift is None and self.outcome.held_out:
            held_out_end = strategy.rows_seen - self.missed_row_count
            yield drift_state.seed_monitor(self.outcome.held_out, held_out_end, strategy.rows_seen)


class SearchScheduler(Persistent, tag="search_scheduler"):
    """Runs a search whenever an action requests one, on the rows since the change.

    Attributes
    ----------
    running_search : BackgroundSearch or None
        The search that is running in a worker process, or whose winner is catching up with the stream.
    """

    def __init__(self) -> None:
        self.running_search: BackgroundSearch | None = None

    def advance_search(
        self, strategy: StrategyView, hook: SearchHook, warm_start: bool
    ) -> FinishedSearch | None:
        """Start a search with `hook`, or continue the running one. Returns None until it has finished."""
        if self.running_search is None:
            self.prepare_search(strategy, warm_start)
            rows = self.select_rows(strategy)
            _discard_covered_drift(strategy, rows)
            rows = strategy.learner.prepare_search_rows(rows)
            if not strategy.background:
                outcome = _validate_outcome(hook(rows, warm_start))
                self.record_outcome(strategy, outcome)
                return FinishedSearch(outcome, self.get_current_params(strategy, warm_start), 0, [])
            monitor = strategy.drift_state.monitor if strategy.tests_search_winners else None
            self.running_search = BackgroundSearch(rows, warm_start, monitor, strategy.rows_seen)
        search = self.running_search
        background_outcome = search.advance_search(hook, strategy.window.last_batch_size)
        if background_outcome is None:
            return None
        self.running_search = None
        self.record_outcome(strategy, background_outcome)
        previous_params = self.get_current_params(strategy, warm_start)
        return FinishedSearch(background_outcome, previous_params, search.missed_row_count, search.drifts)

    def cancel_search(self) -> None:
        """Forget the running search, if there is one."""
        self.running_search = None

    def append_rows(self, rows: Batch) -> None:
        """Pass newly labelled `rows` to the running search, whose winner has to learn them."""
        if self.running_search:
            self.running_search.append_rows(rows)

    def run_search(self, strategy: StrategyView, rows: Batch, warm_start: bool) -> SearchOutcome:
        """Search on `rows`. This may run in a worker process, so it changes no state."""
        seed_sequence = np.random.SeedSequence([strategy.seed, strategy.rows_seen])
        seed = int(seed_sequence.generate_state(1)[0] >> 1)
        start = self.get_current_params(strategy, warm_start) if warm_start else None
        metric = strategy.cumulative_scorer.metrics[0]
        is_final = not strategy.needs_incremental_learner
        sample = self.select_sample(strategy, rows)
        outcome = strategy.tuner.run_search(rows, sample, metric, seed, start, is_final)
        if strategy.tests_search_winners:
            concept_row_count = min(strategy.search_data_size, strategy.rows_seen - strategy.concept_start)
            outcome.held_out = strategy.tuner.predict_held_out(
                outcome.params, rows[-concept_row_count:], seed, is_final
            )
        return outcome

    # A subclass may override the following methods.

    def share_searches(self, shared_searches: SharedSearches, target: Hashable) -> None:
        """Exchange winners with the other targets, as `target`. By default, searches are independent."""

    def record_outcome(self, strategy: StrategyView, outcome: SearchOutcome) -> None:
        """Run after each search has finished."""

    def prepare_search(self, strategy: StrategyView, warm_start: bool) -> None:
        """Run before each search starts."""

    def select_rows(self, strategy: StrategyView) -> Batch:
        """Return the rows on which the winner is fitted: those since the change, or `search_data_size`."""
        return strategy.window.since(
            min(strategy.concept_start, strategy.rows_seen - strategy.search_data_size)
        )

    def select_sample(self, strategy: StrategyView, rows: Batch) -> Batch:
        """Return the part of `rows` on which the candidates are compared."""
        return rows[-strategy.search_data_size :]

    def get_current_params(self, strategy: StrategyView, warm_start: bool) -> Params | None:
        """Return the parameters that the search tries to improve on, or None before the first search."""
        return strategy.best_params

    def is_failure_fatal(self, strategy: StrategyView, error: Exception) -> bool:
        """Return whether a search's `error` is raised, because no tuned model can serve instead."""
        return strategy.best_params is None


def _discard_covered_drift(strategy: StrategyView, rows: Batch) -> None:
    """A pending drift needs no search of its own if all `rows` of this search come after it."""
    drift = strategy.drift_state.pending_drift
    if drift and drift.change_row <= strategy.rows_seen - len(rows):
        strategy.drift_state.discard_pending_drift()


def _validate_outcome(outcome: object) -> SearchOutcome:
    if not isinstance(outcome, SearchOutcome):
        raise TypeError(f"_find_best_pipeline must return what `super()` returns; got {outcome!r}.")
    return outcome
