"""Runs a strategy's fit hooks on the right rows, and reports the results as events."""

import time
from collections.abc import Callable

from ..data.batch import Batch
from ..models.model import Model
from ..storage.persistent import Persistent
from .view import StrategyView

MIN_ROWS_TO_REPORT_FAILURE = 64
"""Rows. Many estimators fail on fewer, which is expected at the start of a stream."""

FitHook = Callable[[Batch], None]


def try_fit(strategy: StrategyView, hook: FitHook, rows: Batch, *, report: bool, follow_up: bool) -> bool:
    """Call `hook` on `rows`, and return whether it succeeded. An exception becomes a "fit_failed" event.

    If `report` is true, success emits a "refit" event. Its detail `follow_up` is false for the first fit
    after a drift.
    """
    start_time = time.perf_counter()
    try:
        hook(rows)
    except Exception as error:
        if report or len(rows) >= MIN_ROWS_TO_REPORT_FAILURE:
            strategy.emit("fit_failed", rows=len(rows), error=describe_error(error))
        return False
    if report:
        strategy.emit("refit", time.perf_counter() - start_time, rows=len(rows), follow_up=follow_up)
    return True


def report_member_failures(strategy: StrategyView, model: Model) -> None:
    """Emit a "fit_failed" event for each error that `model` has caught."""
    for failure in model.pop_failures():
        if strategy.rows_seen >= MIN_ROWS_TO_REPORT_FAILURE:
            strategy.emit("fit_failed", 0.0, **failure)


def describe_error(error: Exception) -> str:
    """Return the type and the message of `error`, as events show them."""
    return f"{type(error).__name__}: {error}"


class IncrementalTrainer(Persistent, tag="incremental_trainer"):
    """Passes each row to a partial-fit hook at most once.

    Attributes
    ----------
    follow_up_action : str or None
        The partial-fit action that responded to a drift, until it has had `search_data_size` rows.
    """

    def __init__(self) -> None:
        self.follow_up_action: str | None = None

    def learn_new_rows(self, strategy: StrategyView, action: str, first_row: int) -> bool:
        """Call the hook of `action` on the unlearned rows from `first_row`. Returns False if none is."""
        model = strategy.learner
        window = strategy.window
        first_row = max(first_row, model.learned_row_count)
        if first_row >= window.row_count:
            return False
        model.mark_rows_learned(window.row_count)
        hook = getattr(strategy, f"_{action}")
        hook(window.since(first_row))
        return True

    def start_response(self, strategy: StrategyView, action: str, has_enough_rows: bool) -> None:
        """Respond to a drift with `action`, which is to be continued unless it `has_enough_rows` already."""
        change_row = strategy.concept_start
        self.follow_up_action = None if has_enough_rows else action
        self.learn_new_rows(strategy, action, change_row)
        strategy.drift_state.finish_response(model_changed=True)
        strategy.emit("partial_fit", change_row=change_row, rows=strategy.rows_seen - change_row)

    def cancel_follow_up(self) -> None:
        """Stop continuing the last response."""
        self.follow_up_action = None
