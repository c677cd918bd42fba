"""Refits the models of a loaded strategy on its window, if the saved ones cannot be used."""

import copy

from .base import PipelineStrategy
from .training import describe_error
from .tuning import get_grid_center

TRIAL_FIT_ROWS = 100
"""The rows of the fit that tests a loaded pipeline: enough for most estimators, and still quick."""


def replace_models(strategy: PipelineStrategy, started: PipelineStrategy) -> None:
    """Give `strategy` the tuner and the unfitted model of the newly `started` one."""
    strategy.tuner = started.tuner
    strategy.learner = started.learner


def refit_replaced_models(strategy: PipelineStrategy, first_row: int, attributes: list[str]) -> None:
    """Fit and tune the model on the rows from `first_row`. The strategy's `attributes` get copies of it."""
    was_tuned = strategy.best_params is not None
    strategy.best_params = None
    strategy.learner.forget_rows_before(first_row)
    strategy.refit_when_due()
    if was_tuned:
        strategy.search_scheduler.prepare_search(strategy, warm_start=False)
        outcome = strategy._find_best_pipeline(strategy.search_scheduler.select_rows(strategy), False)
        strategy.learner = strategy.learner.adopt_search_winner(
            outcome.learner, outcome.params, strategy.rows_seen
        )
        strategy.best_params = outcome.params
        strategy.cv_results = outcome.cv_results
    for name in attributes:
        setattr(strategy, name, copy.deepcopy(strategy.learner))


def refit_lost_models(strategy: PipelineStrategy) -> str | None:
    """Discard all fits and refit the model in service. Returns the cause if that fails, and else None."""
    if not strategy.rows_seen:
        return "it has seen no labelled rows"
    previous_failure_count = strategy.event_log.counts["fit_failed"]
    strategy.search_scheduler.cancel_search()
    strategy.champion_selector.clear_archive()
    strategy.learner.discard_fits()
    strategy.learner.fit_baseline(strategy.window.get_retained_rows())
    strategy.refit_when_due()
    has_failed = strategy.event_log.counts["fit_failed"] > previous_failure_count
    if has_failed and strategy.learner.members[0]["name"] == "Baseline":
        return strategy.event_log.events[-1].details["error"]
    error = find_error_in_use(strategy, learning=False)
    return None if error is None else describe_error(error)


def find_error_in_use(strategy: PipelineStrategy | None, learning: bool) -> Exception | None:
    """Return the error of a trial prediction and, if `learning` is true, of a trial fit and partial fit.

    A pickle from another library version may load, and fail only when it is used.
    """
    if not strategy or not strategy.rows_seen:
        return None
    try:
        strategy.learner.predict(strategy.window.last(2), strategy.cumulative_scorer.needs_probabilities)
        if learning:
            _run_trial_fits(strategy)
    except Exception as error:
        return error
    return None


def _run_trial_fits(strategy: PipelineStrategy) -> None:
    """Fit a new learner and partially fit a copy of the model in service. Raises if either fails."""
    template = strategy.tuner.template
    params = strategy.best_params or get_grid_center(template, strategy.tuner.grid)
    template.with_params(params, strategy.seed).check_compatibility(
        strategy.window.last(TRIAL_FIT_ROWS), False
    )
    model = strategy.keep_model()
    model.partial_fit(strategy.window.last(2), True, strategy.window)
    failures = model.pop_failures()
    if failures:
        raise ValueError(failures[0]["error"])
