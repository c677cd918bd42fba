"""The default strategy."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from ..data.schema import Schema
from ..events import EventLog
from ..models.adaptation import MemberDescription
from ..models.adapters.pipeline import as_learner
from ..models.ensemble import build_ensemble
from ..models.learner import Learner, Params
from ..models.model import Model
from .actions import PipelineAction, PipelineActions
from .actions import PipelineActionType as Do
from .base import PipelineStrategy
from .budget import BudgetedScheduler, TrialScheduler
from .training import try_fit
from .tuning import SearchOutcome, Tuner


class DetectAndBlend(PipelineStrategy, tag="detect_and_blend"):
    """Serve a weighted ensemble whose members learn from every batch.

    On drift, the best members get challengers that are fitted only on the rows since the change. If those
    win, every member forgets the earlier rows. Then a warm-started search tunes a member or adds a new one.

    The strategy knows its model only through `Model` and `Model.get_adaptation_policy`. To serve another
    type of model under the same actions, override `create_model`.

    Parameters
    ----------
    search_method, search_data_size, cumulative_scorer, drift_detector, incremental_training
        As for `PipelineStrategy`.
    extra_members : iterable, optional
        Additional members: scikit-learn or river estimators, or `Learner` classes or instances. A subclass
        may set the attribute of this name instead.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sail_strategies import SAILAutoPipeline, drifting_stream
    >>> model = SAILAutoPipeline(pipeline_strategy=DetectAndBlend(extra_members=[GaussianNB()]))
    >>> model.train(*drifting_stream(300, drifts=0).frame()).members[-1]["name"]
    'GaussianNB'
    """

    each_batch = (Do.REWEIGHT, Do.RESTORE_MODEL, Do.PARTIAL_FIT_MODEL, Do.REFIT_WHEN_DUE)
    pipeline_actions = PipelineActions(
        Do.DATA_COLLECTION,
        Do.FIND_BEST_PIPELINE,
        Do.DETECT_DRIFT,
        "refresh_blend",
        Do.DATA_COLLECTION,
        PipelineAction("judge_twins", waits=True),
        Do.WARM_START_FIND_BEST_PIPELINE,
        back_to=Do.DETECT_DRIFT,
    )
    extra_members: Iterable[Any] = ()
    search_scheduler: BudgetedScheduler

    def __init__(
        self,
        search_method: str | type | None = None,
        search_data_size: int | None = None,
        cumulative_scorer: Any = None,
        drift_detector: Any = None,
        incremental_training: bool | None = None,
        extra_members: Iterable[Any] | None = None,
    ) -> None:
        super().__init__(
            search_method, search_data_size, cumulative_scorer, drift_detector, incremental_training
        )
        if extra_members is not None:
            self.extra_members = list(extra_members)

    @property
    def needs_incremental_learner(self) -> bool:
        """Only `incremental_training` requires one, since members without `partial_fit` are refitted."""
        return bool(self.incremental_training)

    @property
    def tests_search_winners(self) -> bool:
        """False, since the ensemble continues to serve, and its own errors remain the measure of drift."""
        return False

    def start(self, tuner: Tuner, log: EventLog, seed: int, background: bool) -> None:
        super().start(tuner, log, seed, background)
        tuner.add_default_settings(self.learner.get_adaptation_policy().get_search_settings())
        self.search_scheduler = BudgetedScheduler()
        self.trial_scheduler = TrialScheduler()

    def default_pipeline(self, schema: Schema, effort: float) -> tuple[Learner, Any]:
        portfolio: Any = super().default_pipeline(schema, effort)[0]
        grid, _ = portfolio.build_grid_around({"model": "booster"}, schema)
        return portfolio, grid

    def create_model(self, params: Params) -> Model:
        extra_learners = [as_learner(member) for member in self.extra_members]
        metric = self.cumulative_scorer.metrics[0]
        return build_ensemble(self.tuner.template, params, extra_learners, metric, self.seed)

    # Actions.

    def data_collection(self) -> bool:
        """Wait for `search_data_size` rows from `concept_start`, or until the model asks for a search.

        Returns
        -------
        bool
            False while it waits.
        """
        return super().data_collection() or self.learner.get_adaptation_policy().is_search_due()

    def detect_drift(self) -> bool:
        """Wait for a drift, or until the history is much longer than the one that the model was tuned on.

        Returns
        -------
        bool
            False while it waits.
        """
        return super().detect_drift() or self.search_scheduler.is_retuning_due(self)

    def refit_when_due(self) -> bool:
        """Refit the members that are due. After a long first batch, the search that follows does so instead.

        Returns
        -------
        bool
            Whether a fit was run.
        """
        return not self.search_scheduler.is_long_search_next(self) and super().refit_when_due()

    def refresh_blend(self) -> None:
        """Restart the short-window members from the drift. Add challengers, unless some lost recently."""
        if self.drift_state.active_drift is None:
            return
        add_challengers = self.trial_scheduler.can_start_trial(self.rows_seen)
        if add_challengers:
            self.trial_scheduler.start_trial(self, self.champion_selector.copy_champion(self))
        policy = self.learner.get_adaptation_policy()
        self._fit_restarted_members(
            policy.respond_to_drift(self.concept_start, add_challengers, self.rows_seen)
        )

    def judge_twins(self) -> bool:
        """Wait for the challengers' trial to end. If they win, every member forgets the earlier rows.

        Returns
        -------
        bool
            False while it waits.
        """
        policy = self.learner.get_adaptation_policy()
        if not policy.is_trial_complete(self.window, self.search_data_size):
            return False
        restarted = policy.finish_trial(self.concept_start, self.rows_seen)
        previous_model = self.trial_scheduler.finish_trial(challengers_won=restarted is not None)
        if restarted is not None:
            self.champion_selector.archive_model(self, previous_model, self.concept_start)
            self.search_scheduler.record_new_concept(self.rows_seen - self.concept_start)
            self._fit_restarted_members(restarted)
        return True

    def warm_start_find_best_pipeline(self) -> bool:
        """Search, unless the search budget is spent or the model has nothing worth tuning.

        Returns
        -------
        bool
            False while a background search is running.
        """
        if self.running_search is None and not self.search_scheduler.request_search(self):
            self._restart_collection()
            return True
        return super().warm_start_find_best_pipeline()

    # Hooks and shared steps.

    def _handle_schema_change(self, schema: Schema) -> None:
        """Size the window for the model's history at the new row width."""
        limits = self.learner.get_adaptation_policy().get_history_limits()
        row_width = len(schema.names) + len(schema.features)
        history_rows = min(limits.max_rows, limits.max_cells // row_width)
        self.window.set_retention(max(history_rows, self.search_data_size), limits.retains_rare_classes)

    def _handle_search_failure(self, error: Exception) -> None:
        super()._handle_search_failure(error)
        self.refit_when_due()

    def _adopt_search_winner(self, outcome: SearchOutcome) -> bool:
        """Emit a "member" event for each member that joins, and run the fits that waited for the search."""
        members_before = self.learner.get_adaptation_policy().describe_members()
        is_serving = super()._adopt_search_winner(outcome)
        members_after = self.learner.get_adaptation_policy().describe_members()
        for joined, left in zip_longest(members_after, members_before):
            if repr(joined) != repr(left):
                self.emit("member", joined=joined, left=left)
        self.refit_when_due()
        return is_serving

    def _fit_restarted_members(self, restarted: list[MemberDescription]) -> None:
        """Run the fits that a restart has made due, and emit a "refresh" event."""
        row_count = self.learner.count_rows_to_refit(self.window)
        if row_count:
            try_fit(self, self._fit_model, self.window.last(row_count), report=False, follow_up=False)
        self.emit("refresh", change_row=self.concept_start, restarted=restarted)
