"""Decides when an archived model or a challenger replaces the model in service, which is the champion."""

from contextlib import suppress
from functools import partial

from ..data.batch import Batch
from ..models.archive import ArchivedModel, ModelArchive
from ..models.model import Model
from ..storage.persistent import Persistent
from ..tasks import get_task
from .actions import collect_tags
from .training import try_fit
from .view import ScoredBatch, StrategyView

COMPARISON_SEARCH_SIZES = 4
"""The length of a comparison with the archive, in multiples of `search_data_size`."""
COMPARISON_BATCHES = 30
"""The minimum length of a comparison in batches, for streams with large batches."""
RECOVERY_DIVISOR = 10
"""A drift has passed when less than a tenth of the rise in the loss remains."""


class ChampionSelector(Persistent, tag="champion_selector"):
    """Archives replaced models and challengers, and finds the one that beats the champion on later rows.

    It archives nothing unless the strategy has an action that uses the archive.

    Attributes
    ----------
    archive : ModelArchive
        The models that are not in service.
    serving_since : int
        The row from which the champion's experience is counted.
    retry_at : int
        The row at which a challenger is to be fitted, or 0.
    labels_are_late : bool
        Whether predicted rows were still waiting for labels when the latest batch arrived.
    """

    def __init__(self) -> None:
        self.archive = ModelArchive()
        self.serving_since = 0
        self.retry_at = 0
        self.labels_are_late = False

    def record_label_delay(self, labels_are_late: bool) -> None:
        """Set `labels_are_late` for the latest batch."""
        self.labels_are_late = labels_are_late

    def copy_champion(self, strategy: StrategyView) -> Model | None:
        """Return a copy of the champion for `archive_model`, or None if none is needed or possible."""
        if _uses_archive(strategy):
            with suppress(Exception):  # A model that cannot be copied must still be refitted.
                return strategy.keep_model()
        return None

    def archive_model(self, strategy: StrategyView, model: Model | None, left_at: int) -> None:
        """Archive a former champion that served until row `left_at`, unless it was only provisional."""
        if model and _uses_archive(strategy) and (strategy.best_params is not None or model.is_incumbent):
            experience = max(left_at - self.serving_since, 1)
            self.archive.add_model(ArchivedModel(model, left_at, experience))
            self.serving_since = left_at
        self.restart_comparison(strategy)

    def archive_copy(self, strategy: StrategyView, left_at: int) -> None:
        """Archive a copy of the champion, which is about to be changed in place."""
        self.archive_model(strategy, self.copy_champion(strategy), left_at)

    def retire_champion(self, strategy: StrategyView, left_at: int) -> None:
        """Archive the champion, which is about to be replaced."""
        self.archive_model(strategy, strategy.learner, left_at)
        self.retry_at = 0

    def add_challenger(self, strategy: StrategyView, model: Model) -> None:
        """Start to compare `model`, which has never served, with the champion."""
        self.archive.add_model(ArchivedModel(model, strategy.rows_seen, experience=0))
        self.restart_comparison(strategy)

    def restart_comparison(self, strategy: StrategyView) -> None:
        """Compare the archived models from the next row on, because the champion or the concept changed."""
        comparison_rows = max(
            COMPARISON_SEARCH_SIZES * strategy.search_data_size,
            COMPARISON_BATCHES * strategy.window.last_batch_size,
        )
        self.archive.restart_comparison(strategy.rows_seen + comparison_rows)

    def clear_archive(self) -> None:
        """Drop the archived models, because their fits could not be loaded."""
        self.archive.clear_models()

    def offer_challenger(self, strategy: StrategyView, model: Model) -> bool:
        """Archive a search's winning `model` if it must first beat the champion. Returns whether it must.

        If the search responded to a drift, this first reassesses whether the champion is an incumbent.
        """
        if strategy.drift_state.active_drift:
            strategy.learner.set_incumbent(_has_drift_passed(strategy))
        must_challenge = strategy.learner.is_incumbent and _uses_archive(strategy)
        if must_challenge:
            self.add_challenger(strategy, model)
        return must_challenge

    def pop_winner(self, strategy: StrategyView, batch: ScoredBatch | None) -> ArchivedModel | None:
        """Continue the comparison with `batch`. Removes and returns a model that is significantly better."""
        if self.retry_at and strategy.rows_seen >= self.retry_at:
            self.retry_at = 0
            rows = strategy.window.last(strategy.search_data_size)
            try_fit(strategy, partial(self._fit_challenger, strategy), rows, report=False, follow_up=True)
            return None
        if not self.archive.is_comparing(strategy.window) or batch is None or batch.prediction is None:
            return None
        # With late labels, the served prediction may have come from an earlier champion.
        prediction = strategy.learner.predict(batch.rows) if self.labels_are_late else batch.prediction
        experience = strategy.rows_seen - self.serving_since
        return self.archive.pop_winner(batch.rows, prediction, strategy.window, experience)

    def install_winner(self, strategy: StrategyView, winner: ArchivedModel, loser: Model) -> None:
        """Bring `winner` up to date, now that it has replaced `loser`."""
        if winner.has_served:
            winner.model.resume_service((winner.left_at, winner.lead_from), strategy.rows_seen)
            self.serving_since -= winner.experience
            # A refit on few rows can lose although the drift is real, so it is tried again on more.
            if loser.is_incomplete:
                self.retry_at = winner.lead_from + strategy.search_data_size
        winner.model.mark_rows_learned(strategy.rows_seen)

    def _fit_challenger(self, strategy: StrategyView, rows: Batch) -> None:
        self.add_challenger(strategy, strategy.fit_challenger(rows))


def _uses_archive(strategy: StrategyView) -> bool:
    return not strategy.learner.keeps_own_history and any(
        tags.uses_archive for tags in collect_tags(*strategy.batch_actions, *strategy.pipeline_actions)
    )


def _has_drift_passed(strategy: StrategyView) -> bool:
    """Return whether the champion, untrained since the active drift, has its earlier loss again."""
    drift = strategy.drift_state.active_drift
    if drift is None or drift.loss_before is None or drift.loss_after is None:
        return False
    if strategy.learner.learned_row_count > drift.change_row:
        return False
    rows = strategy.window.last(strategy.search_data_size // 2)
    loss = get_task(rows.schema).compute_losses(rows, strategy.learner.predict(rows)).mean()
    return bool(loss < drift.loss_before + (drift.loss_after - drift.loss_before) / RECOVERY_DIVISOR)
