"""The base class of strategies: the built-in actions, their hooks, and the tools for custom actions.

A new built-in action is a method of `PipelineStrategy`, with `declare_action` if it has any tags. State that
it needs between batches belongs to one of the collaborators that `start` creates.
"""

import copy
from functools import cached_property, partial
from typing import Any, ClassVar

from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..data.window import Window
from ..drift import Drift, DriftMonitor, make_detector
from ..drift.detectors import is_statistical_detector
from ..events import Event, EventLog, to_plain_data
from ..forecasting.learner import PairLearner
from ..forecasting.model import ForecastModel
from ..models.ensemble import get_training_loss
from ..models.learner import Learner, Params
from ..models.model import Model
from ..models.portfolio import Portfolio
from ..models.single import SinglePipeline
from ..search.study import AllCandidatesFailedError
from ..storage.persistent import Persistent
from ..storage.pickles import deep_copy
from ..tasks import TASKS
from ..unsupervised.base import UnsupervisedLearner
from .actions import Action, PipelineActions, collect_tags, declare_action, resolve_batch_actions
from .actions import PipelineActionType as Do
from .background import BackgroundSearch
from .champion import ChampionSelector
from .drift_state import DriftState
from .scheduler import SearchScheduler
from .training import IncrementalTrainer, describe_error, report_member_failures, try_fit
from .tuning import SearchOutcome, Tuner, compute_signed_score, get_grid_center
from .view import ScoredBatch


class PipelineStrategy(Persistent, tag="pipeline_strategy"):
    """Decides when a model is trained. A subclass sets `pipeline_actions`, and can be selected by its name.

    After each batch is scored, the actions in `each_batch` run. Then the actions in `pipeline_actions` run
    until one has to wait. An action is a public method that decides when to act and on which rows. It
    delegates the work to a hook, which a subclass can override: `_find_best_pipeline`, `_cumulative_scoring`,
    `_detect_drift`, `_fit_model`, `_partial_fit_model` or `_partial_fit_pipeline`.

    Parameters
    ----------
    search_method : str or type, optional
        The name or class of a search. Each parameter left at None is taken from `SAILAutoPipeline`.
    search_data_size : int, optional
        The number of rows collected for one search.
    cumulative_scorer : str, metric or list, optional
        The metrics, in any form that `scoring` accepts.
    drift_detector : str or detector, optional
        A river detector or its name.
    incremental_training : bool, optional
        Whether to add `PARTIAL_FIT_PIPELINE` to `each_batch`.

    Attributes
    ----------
    learner : Model
        The model in service: a single pipeline or an ensemble.
    window : Window
        The latest labelled rows.
    concept_start : int
        The first row of the latest drift, or the first row after the latest search, whichever came last.
    best_params : dict or None
        The parameters that the latest search or promotion chose.
    cv_results : dict or None
        The results of the latest search.
    current_batch : tuple or None
        The latest rows and the prediction that was served for them, while the actions run.

    Examples
    --------
    >>> class RefitEveryBatch(PipelineStrategy):
    ...     pipeline_actions = PipelineActions(
    ...         Do.CUMULATIVE_SCORING, Do.FIT_MODEL, back_to=Do.CUMULATIVE_SCORING
    ...     )
    >>> print(RefitEveryBatch())
    RefitEveryBatch
    ┌─> cumulative_scoring (waits)
    └── fit_model
    each batch: restore_model, refit_when_due, follow_up
    """

    pipeline_actions = PipelineActions()
    each_batch: tuple[Action, ...] = (Do.RESTORE_MODEL, Do.REFIT_WHEN_DUE, Do.FOLLOW_UP)
    defined_strategies: ClassVar[dict[str, type]] = {}

    unsaved = ("batch_actions", "current_batch")
    current_batch: ScoredBatch | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Unpickling a script's class first defines an empty class of that name, which must not replace it.
        has_body = "__init__" in vars(cls) or any(not name.startswith("__") for name in vars(cls))
        if has_body or cls.__name__ not in cls.defined_strategies:
            cls.defined_strategies[cls.__name__] = cls

    def __init__(
        self,
        search_method: str | type | None = None,
        search_data_size: int | None = None,
        cumulative_scorer: Any = None,
        drift_detector: Any = None,
        incremental_training: bool | None = None,
    ) -> None:
        self.search_method = search_method
        self.search_data_size: Any = search_data_size
        self.cumulative_scorer = cumulative_scorer
        self.drift_detector = drift_detector
        self.incremental_training = incremental_training
        self.pipeline_actions = copy.deepcopy(self.pipeline_actions)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __str__(self) -> str:
        names = resolve_batch_actions(self.each_batch, self.pipeline_actions, self.incremental_training)
        return f"{type(self).__name__}\n{self.pipeline_actions}\neach batch: {', '.join(names)}"

    @property
    def rows_seen(self) -> int:
        """The number of labelled rows so far."""
        return self.window.row_count

    @property
    def running_search(self) -> BackgroundSearch | None:
        """The search that is running in the background, if there is one."""
        return self.search_scheduler.running_search

    @cached_property
    def batch_actions(self) -> tuple[str, ...]:
        """The names of the actions that run after each batch."""
        return resolve_batch_actions(self.each_batch, self.pipeline_actions, self.incremental_training)

    @property
    def needs_incremental_learner(self) -> bool:
        """Whether any action is a partial fit."""
        action_tags = collect_tags(*self.each_batch, *self.pipeline_actions)
        return bool(self.incremental_training) or any(tags.needs_partial_fit for tags in action_tags)

    @property
    def tests_search_winners(self) -> bool:
        """Whether a search's winner is tested for drift on the rows that it has not yet predicted."""
        has_own_hook = type(self)._detect_drift is not PipelineStrategy._detect_drift
        reads_errors = self.drift_state.is_enabled and is_statistical_detector(self.monitor.detector)
        return reads_errors and not has_own_hook and not self.learner.keeps_own_history

    # Setup.

    def start(self, tuner: Tuner, log: EventLog, seed: int, background: bool) -> None:
        """Create the strategy's state. It runs once, before the first batch, and a subclass may extend it.

        Parameters
        ----------
        tuner : Tuner
            The pipeline, its grid and the search method.
        log : EventLog
            Receives the events.
        seed : int
            The source of all randomness.
        background : bool
            Whether searches run in a worker process.
        """
        self.pipeline_actions.check(self, self.batch_actions)
        self.tuner = tuner
        self.event_log = log
        self.seed = seed
        self.background = background
        self.window = Window(self.search_data_size)
        params = get_grid_center(tuner.template, tuner.grid)
        if isinstance(tuner.template, PairLearner):
            loss = get_training_loss(self.cumulative_scorer.metrics[0])
            self.learner: Model = ForecastModel(tuner.template, params, loss, seed)
        elif isinstance(tuner.template, UnsupervisedLearner):
            self.learner = tuner.template.create_model(params, seed)
        else:
            self.learner = self.create_model(params)
        self.concept_start = 0
        self.best_params: Params | None = None
        self.cv_results: dict[str, Any] | None = None
        # The monitor copies the detector, so this one is free for a subclass to update.
        self.drift_detector = make_detector(self.drift_detector, seed)
        is_regression = not TASKS[self.cumulative_scorer.task].supports_probabilities
        self.monitor = DriftMonitor(self.drift_detector, regression=is_regression, seed=seed)
        consumes_drift = any(action.tags.consumes_drift for action in self.pipeline_actions)
        self.drift_state = DriftState(self.monitor, is_enabled=consumes_drift)
        self.search_scheduler = SearchScheduler()
        self.champion_selector = ChampionSelector()
        self.incremental_trainer = IncrementalTrainer()

    def default_pipeline(self, schema: Schema, effort: float) -> tuple[Learner, Any]:
        """Choose the pipeline and the grid if the user gave no pipeline.

        Parameters
        ----------
        schema : Schema
            The stream's columns and task.
        effort : float
            The parameter of that name of `SAILAutoPipeline`.

        Returns
        -------
        tuple
            An unfitted learner, and its grid.
        """
        portfolio = Portfolio(get_training_loss(self.cumulative_scorer.metrics[0]), effort)
        return portfolio, portfolio.build_single_model_grid(self.needs_incremental_learner)

    def create_model(self, params: Params) -> Model:
        """Create the unfitted model that the strategy starts with, from `self.tuner.template`.

        Parameters
        ----------
        params : dict
            The center of the grid.

        Returns
        -------
        Model
            A single pipeline. Override this method to serve another type of model.
        """
        probabilities = self.cumulative_scorer.needs_probabilities
        return SinglePipeline(self.tuner.template, params, self.seed, self.search_data_size, probabilities)

    # Actions. One that returns False has not completed.

    @declare_action(waits=True, collects_rows=True)
    def data_collection(self) -> bool:
        """Wait for `search_data_size` rows, counted from `concept_start`.

        Returns
        -------
        bool
            False while it waits.
        """
        return self.rows_seen - self.concept_start >= self.search_data_size

    @declare_action(waits=True)
    def cumulative_scoring(self) -> bool:
        """Wait for the next batch to be scored.

        Returns
        -------
        bool
            False while it waits.
        """
        return self.window.row_count > self.pipeline_actions.advanced_at_row

    @declare_action(waits=True, consumes_drift=True)
    def detect_drift(self) -> bool:
        """Wait for a drift, and set `concept_start` to its first row.

        Returns
        -------
        bool
            False while it waits.
        """
        drift = self.drift_state.start_response()
        if drift is None:
            return False
        self.concept_start = drift.change_row
        return True

    @declare_action(waits=True, consumes_input_drift=True)
    def detect_input_drift(self) -> bool:
        """Wait for an "input_drift" event, and set `concept_start` to its first row.

        It does not wait for labels, so `concept_start` may be greater than `rows_seen`.

        Returns
        -------
        bool
            False while it waits.
        """
        first_row = self.drift_state.pop_input_drift()
        if first_row is None:
            return False
        self.concept_start = first_row
        return True

    @declare_action(starts_cold_search=True)
    def find_best_pipeline(self) -> bool:
        """Search on the collected rows, and put the winner into service.

        Returns
        -------
        bool
            False while a background search is running.
        """
        return self._run_search(warm_start=False)

    def warm_start_find_best_pipeline(self) -> bool:
        """Search as `find_best_pipeline` does, starting from `best_params`.

        Returns
        -------
        bool
            False while a background search is running.
        """
        return self._run_search(warm_start=True)

    def fit_model(self) -> bool:
        """Fit the final step from scratch on the rows from `concept_start`.

        Returns
        -------
        bool
            False while the labelled rows have not reached `concept_start`.
        """
        if self.concept_start < self.rows_seen:
            self.champion_selector.archive_copy(self, self.concept_start)
            self.learner.forget_rows_before(self.concept_start)
            rows = self.window.since(self.concept_start)
            is_follow_up = self.drift_state.active_drift is None
            if try_fit(self, self._fit_model, rows, report=True, follow_up=is_follow_up):
                self.drift_state.finish_response(model_changed=True)
        return self.concept_start <= self.rows_seen

    @declare_action(needs_partial_fit=True)
    def partial_fit_model(self) -> None:
        """Train the final step on the rows from `concept_start` that it has not learned."""
        self._run_partial_fit("partial_fit_model")

    @declare_action(needs_partial_fit=True)
    def partial_fit_pipeline(self) -> None:
        """Train as `partial_fit_model` does, including the transformers."""
        self._run_partial_fit("partial_fit_pipeline")

    def reweight(self) -> None:
        """Score an ensemble's members on the latest batch before they learn it, and update their weights."""
        if self.current_batch:
            self.learner.reweight(*self.current_batch, self.window.row_count)

    @declare_action(runs_due_fits=True)
    def refit_when_due(self) -> bool:
        """Run the fit that the model requests, because its last fit is small or old, or lacks a class.

        Returns
        -------
        bool
            Whether a fit was due.
        """
        model = self.learner
        row_count = model.count_rows_to_refit(self.window)
        if row_count:
            rows = self.window.last(row_count)
            if model.is_proven:
                self.champion_selector.archive_copy(self, self.rows_seen)
            # A single pipeline's fits before the first search bypass the hook, and are not reported.
            if self.best_params is None and not model.has_routine_refits:
                try_fit(self, partial(model.fit, end=self.rows_seen), rows, report=False, follow_up=True)
            else:
                try_fit(self, self._fit_model, rows, report=not model.has_routine_refits, follow_up=True)
        report_member_failures(self, model)
        return row_count > 0

    def follow_up(self) -> bool:
        """Continue a partial fit until it has had `search_data_size` rows.

        Before the first search, this trains an incremental pipeline on every batch.

        Returns
        -------
        bool
            Whether any row was learned.
        """
        trainer = self.incremental_trainer
        action = trainer.follow_up_action
        if action is None:
            is_provisional = self.best_params is None and self.tuner.template.get_tags().incremental
            return is_provisional and trainer.learn_new_rows(self, "partial_fit_pipeline", 0)
        if self.data_collection():
            trainer.cancel_follow_up()
        return trainer.learn_new_rows(self, action, 0)

    @declare_action(uses_archive=True)
    def restore_model(self) -> bool:
        """Put an archived model into service once it has done significantly better than the current one.

        Returns
        -------
        bool
            Whether the model in service was replaced.
        """
        winner = self.champion_selector.pop_winner(self, self.current_batch)
        if winner is None:
            return False
        loser = self.learner
        self._replace_model(winner.model, winner.lead_from)
        self.champion_selector.install_winner(self, winner, loser)
        self.drift_state.discard_pending_drift()
        event_kind = "restored" if winner.has_served else "promoted"
        self.emit(event_kind, left_at=winner.left_at, better_since=winner.lead_from)
        return True

    # Tools for custom actions.

    def emit(self, kind: str, seconds: float = 0.0, **details: Any) -> None:
        """Record an event, and pass it to the callbacks.

        Parameters
        ----------
        kind : str
            The event's name.
        seconds : float
            The duration of the work that it reports.
        **details
            Any other values. They are converted to plain data.
        """
        self.event_log.emit(Event(kind, self.rows_seen, to_plain_data(details), seconds))

    def fit_challenger(self, rows: Batch, params: Params | None = None) -> Model:
        """Fit a new model like the one in service, which continues to serve.

        Parameters
        ----------
        rows : Batch
            The rows to fit on, such as `self.window.last(500)`.
        params : dict, optional
            The parameters to change, named as in the grid.

        Returns
        -------
        Model
            A model of the same type as `self.learner`.
        """
        return self.learner.fit_challenger(rows, params, self.rows_seen)

    def score_model(self, model: Model, rows: Batch) -> float:
        """Score a model with the first metric, without changing it.

        Parameters
        ----------
        model : Model
            A challenger, a result of `keep_model`, or `self.learner`.
        rows : Batch
            Labelled rows. The score is unbiased only on rows that `model` has not learned.

        Returns
        -------
        float
            Greater is better, so an error metric is negated, as in scikit-learn.
        """
        return compute_signed_score(self.cumulative_scorer.metrics[0], model, rows)

    def promote(self, model: Model) -> None:
        """Put a model into service and emit a "promoted" event. The replaced model is archived.

        Parameters
        ----------
        model : Model
            A result of `fit_challenger`.
        """
        first_row = self.concept_start if self.drift_state.active_drift else self.rows_seen
        self._replace_model(model, first_row)
        self.emit("promoted", left_at=first_row, better_since=first_row)

    def keep_model(self) -> Model:
        """Copy the model in service. A copy that is stored in an attribute is saved with the strategy.

        Returns
        -------
        Model
            A copy that later training does not change.
        """
        return deep_copy(self.learner)

    def go_back_to(self, kept: Model) -> None:
        """Put a copy of an earlier model into service, and emit a "restored" event.

        Parameters
        ----------
        kept : Model
            A result of `keep_model`. It is not changed, so it can be used again.
        """
        model = deep_copy(kept)
        left_at = kept.learned_row_count
        self._replace_model(model, self.concept_start)
        model.resume_service((left_at, self.concept_start), self.rows_seen)
        self.emit("restored", left_at=left_at, better_since=self.concept_start)

    def note_drifts(self, drifts: list[Drift]) -> None:
        """Emit a "drift" event for each new drift, and keep the last for `detect_drift`.

        Parameters
        ----------
        drifts : list of Drift
            While a response to one drift is in progress, only a confirmed further drift is new.
        """
        for drift in drifts:
            if self.drift_state.offer_drift(drift, self.pipeline_actions.current_tags.collects_rows):
                self.champion_selector.restart_comparison(self)
                self.event_log.emit(self.drift_state.create_event(drift))

    # Hooks.

    def _cumulative_scoring(self, rows: Batch, prediction: Prediction) -> None:
        """Update the metrics. It runs for each scored batch, before anything learns from it."""
        self.cumulative_scorer.update(rows, prediction)

    def _detect_drift(self, rows: Batch, prediction: Prediction) -> list[Drift] | bool:
        """Return the drifts in the batch. It runs after `_cumulative_scoring`, if `DETECT_DRIFT` is listed.

        An override may return True, which stands for a drift that began at the batch's first row.
        """
        rows, prediction = self.learner.standardize_errors(rows, prediction)
        return self.drift_state.update_monitor(rows, prediction, self.window.row_count)

    def _find_best_pipeline(self, rows: Batch, warm_start: bool) -> SearchOutcome:
        """Search on `rows`. It may run in another process, so it must not change the strategy."""
        return self.search_scheduler.run_search(self, rows, warm_start)

    def _fit_model(self, rows: Batch) -> None:
        """Fit on `rows` from scratch: a pipeline's final step, or the members of an ensemble that are due."""
        self.learner.fit(rows, self.rows_seen)

    def _partial_fit_model(self, rows: Batch) -> None:
        """Train the final step on `rows`, which it has not learned, through the fitted transformers."""
        self.learner.partial_fit(rows, False, self.window)

    def _partial_fit_pipeline(self, rows: Batch) -> None:
        """Train the transformers and the final step on `rows`, which they have not learned."""
        self.learner.partial_fit(rows, True, self.window)

    def _handle_schema_change(self, schema: Schema) -> None:
        """Run whenever the columns, features or classes change."""

    # The steps that several actions share, and that assign the strategy's own attributes.

    def _run_partial_fit(self, action: str) -> None:
        """Run the partial-fit `action`. It responds to the active drift if the cycle has reached it."""
        current = self.pipeline_actions.current
        if self.drift_state.active_drift and current and current.name == action:
            self.champion_selector.archive_copy(self, self.concept_start)
            self.incremental_trainer.start_response(self, action, has_enough_rows=self.data_collection())
        else:
            first_row = 0 if action in self.batch_actions else self.concept_start
            self.incremental_trainer.learn_new_rows(self, action, first_row)

    def _run_search(self, warm_start: bool) -> bool:
        """Start or continue a search, and apply its result. Returns False while it is running."""
        if not self.learner.can_search:
            self._restart_collection()
            return True
        try:
            search = self.search_scheduler.advance_search(self, self._find_best_pipeline, warm_start)
        except Exception as error:
            self._handle_search_failure(error)
            return True
        if search is None:
            return False
        is_serving = self._adopt_search_winner(search.outcome)
        self.best_params = search.outcome.params
        self.cv_results = search.outcome.cv_results
        self._restart_collection()
        search.emit_event(self)
        if is_serving:
            for drifts in search.iterate_drifts(self):
                self.note_drifts(drifts)
        return True

    def _handle_search_failure(self, error: Exception) -> None:
        """Emit a "search_failed" event, or raise `error` if no tuned model can serve instead."""
        self.search_scheduler.cancel_search()
        if self.search_scheduler.is_failure_fatal(self, error):
            advice = self.window.schema.encoding_advice
            if advice and isinstance(error, AllCandidatesFailedError):
                error.add_note(advice)
            raise error
        self._restart_collection()
        self.emit("search_failed", error=describe_error(error))

    def _adopt_search_winner(self, outcome: SearchOutcome) -> bool:
        """Put the winner into service, or archive it as a challenger. Returns whether it serves."""
        model = self.learner.adopt_search_winner(outcome.learner, outcome.params, self.rows_seen)
        if model is self.learner:
            return True
        if self.champion_selector.offer_challenger(self, model):
            return False
        self._replace_model(model, self.concept_start)
        return True

    def _restart_collection(self) -> None:
        """End the response to any drift, and count the rows for the next search from here."""
        self.concept_start = self.rows_seen
        self.drift_state.finish_response(model_changed=False)

    def _replace_model(self, model: Model, first_row: int) -> None:
        """Serve `model`, and archive the current one as having served until `first_row`."""
        self.champion_selector.retire_champion(self, first_row)
        self.learner = model
        if model.params is not None:
            self.best_params = model.params
        self.incremental_trainer.cancel_follow_up()
        self.drift_state.record_model_replacement(self.rows_seen)
