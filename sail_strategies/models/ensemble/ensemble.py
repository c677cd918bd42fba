"""The model that serves a pool of members as one."""

from typing import Any

import numpy as np

from ...data.batch import Batch, Prediction, concatenate_predictions
from ...data.schema import Schema
from ...data.window import Window
from ...tasks import get_task
from ...threads import limit_threads
from ..baseline import Baseline
from ..fitted import FittedModel
from ..learner import Learner, Params
from ..model import Model
from .adaptation import EnsemblePolicy, PortfolioPolicy
from .combiner import Combiner
from .config import EnsembleConfig
from .contributions import Contributions, explain_ensemble
from .fit_scheduler import FitScheduler
from .member import Member
from .member_pool import MemberPool
from .scoring_round import ScoringRound


class Ensemble(Model, tag="ensemble"):
    """A weighted average of members, whose weights are updated after each round of labelled rows.

    This class implements `Model` by coordinating its parts. Create one with `build_ensemble`.

    Parameters
    ----------
    template : Learner
        Creates new members from grid parameters.
    is_built_in : bool
        Whether the members are the built-in models, and not copies of a user's pipeline.
    pool : MemberPool
        The members.
    combiner : Combiner
        Their weights.
    config : EnsembleConfig
        The tuning constants.
    data_signature : object, optional
        As for `FitScheduler`.
    """

    has_routine_refits = True

    def __init__(
        self,
        template: Learner,
        is_built_in: bool,
        pool: MemberPool,
        combiner: Combiner,
        config: EnsembleConfig,
        data_signature: object = None,
    ) -> None:
        self.template = template
        self.is_built_in = is_built_in
        self.pool = pool
        self.combiner = combiner
        self.config = config
        self.scheduler = FitScheduler(config, data_signature)
        self.round = ScoringRound(config)
        self.baseline = Baseline()
        """Serves until a member has been fitted."""

    @property
    def name(self) -> str:
        return "Ensemble"

    @property
    def members(self) -> list[dict[str, Any]]:
        if not self.combiner.serving_weights:
            return [{"name": self.baseline.name, "weight": 1.0, "params": {}}]
        trivial_weights = self.combiner.head.get_trivial_weights()
        share = 1 - sum(trivial_weights.values())
        trivial = [{"name": name, "weight": weight, "params": {}} for name, weight in trivial_weights.items()]
        return trivial + [
            member.describe_member() | {"weight": max(share, 0.0) * self.combiner.get_weight(slot)}
            for slot, member in enumerate(self.pool)
            if member.is_fitted
        ]

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        if not self.combiner.serving_weights:
            return self.baseline.predict(rows, probabilities)
        output_count = get_task(rows.schema).count_outputs(rows.schema)
        cell_count = len(rows.numbers) * output_count
        stores_outputs = self.round.labels_are_late and cell_count <= self.config.max_stored_cells
        if cell_count <= self.config.max_scored_cells:
            return self.combiner.predict(rows, self.pool, stores_outputs)
        chunk_rows = self.config.max_scored_cells // output_count
        parts = []
        for start in range(0, len(rows), chunk_rows):
            part = self.combiner.predict(rows[start : start + chunk_rows], self.pool, stores_outputs)
            parts.append(part if stores_outputs else Prediction(part.values, part.probabilities))
        return concatenate_predictions(parts)

    def compute_contributions(self, rows: Batch, prediction: Prediction, background: Batch) -> Contributions:
        """Return each column's and feature's contribution to `prediction`, which is for `rows`.

        `background` holds recent training rows, from which a user's pipeline gets its typical row.
        """
        return explain_ensemble(self.pool, self.combiner, rows, prediction, background)

    def reweight(self, rows: Batch, prediction: Prediction | None, end: int) -> None:
        if prediction is None or not self.combiner.serving_weights:
            return
        outlier_mask = self.combiner.head.flag_outliers(rows)
        if outlier_mask is not None:
            self.scheduler.record_outliers(outlier_mask, end)
        self.round.add_served_batch(rows, prediction, outlier_mask, self.pool, self.combiner, end)

    def partial_fit(self, rows: Batch, transformers: bool, window: Window) -> None:
        """Update each member as a whole pipeline, whatever the value of `transformers`."""
        self._update_members(self.scheduler.drop_outliers(rows, window.row_count), window.row_count)

    def forget_rows_before(self, first_row: int) -> None:
        self._restart_members([member for member in self.pool if member.window], first_row)

    def count_rows_to_refit(self, window: Window) -> int:
        return self.scheduler.count_rows_to_refit(self.pool, window, self.round.is_open)

    @limit_threads()
    def fit(self, rows: Batch, end: int) -> None:
        """Fit the due members. If few rows have been scored, the last `rows` first initialise the weights."""
        self._finish_round(end)
        self.learned_row_count = end
        due_members = self.scheduler.select_due_members(self.pool, end)
        if not self.combiner.serving_weights:
            self.baseline.fit(rows)
        holdout_count = self.scheduler.count_holdout_rows(rows, self.combiner.weights.scored_row_count)
        self.combiner.head.record_fit(rows)
        is_screening = holdout_count > 0 and self.is_built_in and len(rows) >= self.config.long_history_rows
        winners = self.scheduler.prioritise_search_winners(due_members) if is_screening else []
        self._fit_members(due_members, rows[: len(rows) - holdout_count], end - holdout_count, winners)
        if not (holdout_count and self.combiner.serving_weights):
            return
        holdout = rows[-holdout_count:]
        self.round.add_batch(holdout, self.combiner.create_table(holdout), np.full(holdout_count, end))
        self.round.close_round(self.pool, self.combiner, end)
        self._update_members(holdout, end)
        if is_screening:
            for slot, member in enumerate(self.pool):
                member.set_smoothed_weight(self.combiner.get_weight(slot))

    def fit_challenger(self, rows: Batch, params: Params | None, end: int) -> "Ensemble":
        added = self.template.with_params(params, self.pool[0].learner.seed) if params else None
        pool = self.pool.clone_unfitted(added, params or {})
        combiner = self.combiner.clone_empty()
        signature = self.scheduler.data_signature
        model = Ensemble(self.template, self.is_built_in, pool, combiner, self.config, signature)
        model.forget_rows_before(max(end - len(rows), 0))
        model.fit(rows, end)
        return model

    def adopt_search_winner(self, winner: Learner, params: Params, end: int) -> "Ensemble":
        """Add `winner` as a member, unless an equal one exists. Only later rows can give it weight."""
        self._finish_round(end)
        has_scores = self.combiner.weights.scored_row_count > 0
        self.combiner.reset_slots(self.pool.add_search_winner(winner, params, end, has_scores))
        self.combiner.update_weights(self.pool)
        return self

    def fit_baseline(self, first: Batch) -> None:
        self.baseline.fit(first)

    def adopt_pretrained(self, fitted: Learner) -> None:
        self.is_incumbent = True
        self.combiner.head.allow_any_target()
        self.pool.add_pretrained(fitted)
        self.combiner.update_weights(self.pool)

    def discard_fits(self) -> None:
        self.round.clear_batches()
        self.scheduler.clear_queue()
        self.combiner.stop_serving()
        for member in self.pool:
            member.discard_fit()

    def resume_service(self, missed: tuple[int, int], end: int) -> None:
        self.learned_row_count = end
        self.round.clear_batches()
        self.scheduler.clear_queue()
        self.scheduler.skip_rows(missed)
        for member in self.pool:
            member.discard_stored_outputs(end, has_changed=True)
        self.remove_challengers(end)

    def pop_failures(self) -> list[dict[str, str]]:
        return self.pool.pop_failures()

    def export(self, schema: Schema) -> Any:
        """Return the whole ensemble of built-in models, or the user's pipeline with the most weight."""
        weights = self.combiner.serving_weights
        if self.is_built_in or not weights:
            return FittedModel(self, schema)
        return self.pool[max(weights, key=weights.__getitem__)].learner.export(schema)

    def get_adaptation_policy(self) -> EnsemblePolicy:
        return PortfolioPolicy(self) if self.is_built_in else EnsemblePolicy(self)

    def restart_after_drift(
        self, first_row: int, add_challengers: bool, row_count: int
    ) -> list[dict[str, Any]]:
        """Restart the short-memory members from `first_row`, with new challengers if `add_challengers`.

        Returns the descriptions of the restarted members, which are now due for a fit.
        """
        self.round.close_round(self.pool, self.combiner, row_count)
        if add_challengers:
            self.combiner.reset_slots(self.pool.add_challengers(self.config.challenger_count, row_count))
        members = [member for member in self.pool if member.restarts_on_drift] + self.pool.challengers
        self._restart_members(members, first_row)
        return [member.describe_member() for member in members]

    def remove_challengers(self, row_count: int) -> bool:
        """Remove the challengers, and return whether they had won most of the weight."""
        self.round.close_round(self.pool, self.combiner, row_count)
        # A user's pipeline on the short window was fitted on the same rows as the challengers.
        challenger_weight = sum(
            self.combiner.get_weight(slot)
            for slot, member in enumerate(self.pool)
            if member in self.pool.challengers or (member.restarts_on_drift and not self.is_built_in)
        )
        self.combiner.reset_slots(self.pool.remove_challengers(row_count))
        have_won = challenger_weight > self.config.challenger_win_weight
        if have_won:  # The remaining members' errors describe the previous concept.
            self.combiner.reset_weights()
            for member in self.pool:
                member.discard_stored_outputs(row_count)
        self.combiner.update_weights(self.pool)
        return have_won

    def _finish_round(self, row_count: int) -> None:
        self.round.close_round(self.pool, self.combiner, row_count)
        self.scheduler.flush_queue(self.pool, row_count)

    def _update_members(self, rows: Batch, row_count: int) -> None:
        if not len(rows.y):
            return
        self.combiner.head.update_target_range(rows)
        self.scheduler.queue_batch(self.pool, rows, row_count)
        if not self.round.is_open:
            self.scheduler.flush_queue(self.pool, row_count)

    def _fit_members(
        self, members: list[Member], rows: Batch, row_count: int, concurrent_members: list[Member]
    ) -> None:
        """Fit `members`. Once the weights rest on scores, a member's first fit starts its trial."""
        unfitted_slots = [slot for slot, member in enumerate(self.pool) if not member.is_fitted]
        outlier_mask = self.combiner.head.find_training_outliers(rows)
        self.scheduler.fit_members(self.pool, members, rows, row_count, outlier_mask, concurrent_members)
        if self.combiner.weights.scored_row_count:
            new_slots = [slot for slot in unfitted_slots if self.pool[slot].is_fitted]
            for slot in new_slots:
                self.pool[slot].start_trial(row_count)
            self.combiner.reset_slots(new_slots)
        self.combiner.update_weights(self.pool)

    def _restart_members(self, members: list[Member], first_row: int) -> None:
        self.round.record_change(first_row)
        self.pool.restart_members(members, first_row)
