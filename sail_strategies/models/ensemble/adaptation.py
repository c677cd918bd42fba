"""How an ensemble is tuned, and how it responds to drift."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from ...data.batch import Batch
from ...data.window import Window
from ...tasks import get_task
from ..adaptation import (
    LONG_HISTORY,
    SHORT_HISTORY,
    AdaptationPolicy,
    HistoryLimits,
    MemberDescription,
    RestartableModel,
    SearchSpace,
)
from ..learner import Params
from .combiner import Combiner
from .config import EnsembleConfig
from .member import Member
from .member_pool import MemberPool


class AdaptableEnsemble(RestartableModel, Protocol):
    """The part of `Ensemble` that its policies use."""

    template: Any
    pool: MemberPool
    combiner: Combiner
    config: EnsembleConfig

    def restart_after_drift(
        self, first_row: int, add_challengers: bool, row_count: int
    ) -> list[MemberDescription]: ...

    def remove_challengers(self, row_count: int) -> bool: ...


class EnsemblePolicy(AdaptationPolicy):
    """The policy of an ensemble of the user's pipelines. On drift, its best members get challengers."""

    model: AdaptableEnsemble

    @property
    def rows_per_effective_sample(self) -> float:
        return self.model.combiner.rows_per_effective_sample

    def count_concept_rows(self, window: Window) -> int:
        return min(window.row_count - self.model.pool.first_row, window.capacity)

    def describe_members(self) -> list[MemberDescription]:
        return [member.describe_member() for member in self.model.pool]

    def get_history_limits(self) -> HistoryLimits:
        member_tags = [member.learner.get_tags() for member in self.model.pool]
        if all(tags.incremental for tags in member_tags):
            return SHORT_HISTORY
        usable_rows = max(SHORT_HISTORY.max_rows, *(tags.max_rows for tags in member_tags))
        return replace(self._get_long_history_limits(), max_rows=min(LONG_HISTORY.max_rows, usable_rows))

    def select_search_rows(self, window: Window, min_rows: int, max_rows: int, seed: int) -> Batch:
        concept_row_count = window.row_count - self.model.pool.first_row
        return window.last(max(min(concept_row_count, max_rows), min_rows))

    def respond_to_drift(
        self, first_row: int, add_challengers: bool, row_count: int
    ) -> list[MemberDescription]:
        return self.model.restart_after_drift(first_row, add_challengers, row_count)

    def is_trial_complete(self, window: Window, search_data_size: int) -> bool:
        """The trial is longer if a win would discard a long history.

        It also needs informative labels. During a run of one class, a challenger that knows only that class
        does best, which is no reason to forget the others.
        """
        risks_long_history = self.count_concept_rows(window) >= 2 * self.model.config.long_history_rows
        trial_samples = search_data_size if risks_long_history else search_data_size // 4
        challengers = [member for member in self.model.pool.challengers if member.is_active]
        if not challengers:
            return True
        if any(member.scored_samples < trial_samples for member in challengers):
            return False
        trial_row_count = window.row_count - max(member.joined_at for member in challengers)
        rows = window.last(min(max(trial_row_count, 1), self.model.config.max_sample_rows))
        case_count = min(self.model.config.trial_cases, trial_samples)
        return get_task(rows.schema).count_rows_for_cases(case_count, rows) <= len(rows)

    def finish_trial(self, first_row: int, row_count: int) -> list[MemberDescription] | None:
        if not (self.model.pool.challengers and self.model.remove_challengers(row_count)):
            return None
        self.model.forget_rows_before(first_row)
        return [member.describe_member() for member in self.model.pool if not member.restarts_on_drift]

    def _get_long_history_limits(self) -> HistoryLimits:
        supports_weights = all(member.learner.get_tags().supports_weights for member in self.model.pool)
        return replace(LONG_HISTORY, retains_rare_classes=supports_weights)


class PortfolioPolicy(EnsemblePolicy):
    """The policy of an ensemble of the built-in models. Each search tunes one member on the whole concept."""

    searches_history = True

    def get_history_limits(self) -> HistoryLimits:
        return self._get_long_history_limits()

    def get_search_settings(self) -> Params:
        config = self.model.config.search
        budget_factor = self.model.template.compute_budget**config.candidate_exponent
        candidate_count = round(config.candidate_count * budget_factor)
        return {
            "n_iter": max(candidate_count, 2),
            "cv": 1,
            "promote_k": 1,
            "subsample": "random",
            "data_zones": config.data_zones,
            "min_resources": config.min_rows,
        }

    def is_worth_tuning(self, window: Window) -> bool:
        """Return whether the tunable members have recently had enough weight to justify a search."""
        members = self.model.pool.get_tunable_members(window.row_count)
        return sum(member.smoothed_weight for member in members) >= self.model.config.search.min_weight

    def select_search_space(self, window: Window) -> SearchSpace:
        """Return the grid around the member with the highest expected gain, and count a search for it."""
        member = max(self.model.pool.get_tunable_members(window.row_count), key=_estimate_tuning_gain)
        member.record_search()
        return SearchSpace(*self.model.template.build_grid_around(member.params, window.schema))

    def select_search_rows(self, window: Window, min_rows: int, max_rows: int, seed: int) -> Batch:
        """Return the current concept, or a random sample of it, which is larger if a class is rare."""
        rows = window.last(max(window.row_count - self.model.pool.first_row, min_rows))
        config = self.model.config.search
        usual_size = min(config.sample_rows, config.sample_cells / rows.shape[1])
        usual_size *= self.model.template.compute_budget**config.sample_exponent
        case_count = int(usual_size / config.rows_per_case)
        sample_size = max(usual_size, get_task(rows.schema).count_rows_for_cases(case_count, rows))
        sample_mask = np.random.default_rng(seed).random(len(rows)) < sample_size / len(rows)
        return rows if sample_mask.all() else rows[sample_mask]


def _estimate_tuning_gain(member: Member) -> float:
    """Return the relative gain expected of a search, which diminishes with each earlier search."""
    return member.smoothed_weight * member.learner.get_tags().tuning_gain / (2 + member.search_count)
