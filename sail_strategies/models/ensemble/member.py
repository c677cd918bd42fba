"""One learner in an ensemble, with its training schedule and its recent weight."""

from functools import cached_property
from typing import Any

import numpy as np

from ...data.batch import Batch, pad_columns
from ...storage.persistent import Persistent
from ...tasks import get_task
from ..learner import Learner, Params
from .config import MemberConfig

MAX_VARIANT_COUNT = 2
"""A learner gives its current outputs, and optionally those of its last full fit."""


class Member(Persistent, tag="member"):
    """A built-in model or a user's pipeline in an ensemble.

    A member that gets no weight is suspended for a while: it is not scored, updated or fitted.
    Row positions, such as `fitted_at`, count the labelled rows since the start of the stream.

    Parameters
    ----------
    learner : Learner
        The model.
    params : dict
        Its parameters, named as in the grid.
    window : int
        The maximum rows of one fit. With 0, the learner is never trained.
    config : MemberConfig
        The tuning constants.
    min_rows : int
        The member is not fitted on fewer rows, because it would duplicate one with a shorter window.
    is_permanent : bool
        If False, a search winner can replace it.
    restarts_on_drift : bool
        Whether it discards the rows before each drift.
    first_row : int
        The first row that it may be fitted on.
    fitted_at : int, optional
        If `learner` is already fitted, the row count at that time.
    """

    unsaved = ("learns_immediately",)

    def __init__(
        self,
        learner: Learner,
        params: Params,
        window: int,
        config: MemberConfig,
        *,
        min_rows: int = 0,
        is_permanent: bool = True,
        restarts_on_drift: bool = False,
        first_row: int = 0,
        fitted_at: int | None = None,
    ) -> None:
        self.learner = learner
        self.params = params
        self.window = window
        self.config = config
        self.min_rows = min_rows
        self.is_permanent = is_permanent
        self.restarts_on_drift = restarts_on_drift
        self.first_row = first_row
        self.is_fitted = fitted_at is not None
        self.needs_fit = not self.is_fitted
        """Whether a fit is due regardless of the schedule."""
        self.fitted_at = fitted_at or 0
        self.changed_at = fitted_at or 0
        """The row count at which its predictions last changed."""
        self.joined_at = 0
        """Outputs that were stored for its slot before this row count are not its own."""
        self.scored_samples: float = config.trial_samples
        """The effective samples on which it has been scored since it joined or resumed."""
        self.smoothed_weight = config.full_effort_weight
        self.fitted_effort = 1.0
        self.search_count = 0
        self.idle_samples = 0.0
        self.suspension_units = 0
        """The length of its last suspension, in multiples of `config.max_idle_samples`."""
        self.suspended_until = 0
        """The row count at which it resumes, or 0 if it is not suspended."""

    @cached_property
    def learns_immediately(self) -> bool:
        """The learner's tag of that name, which is constant, and is read for every batch."""
        return self.learner.get_tags().learns_immediately

    @property
    def is_active(self) -> bool:
        return self.is_fitted and not self.suspended_until

    @property
    def is_on_trial(self) -> bool:
        """Whether it has been scored on too few rows to have weight."""
        return self.scored_samples < self.config.trial_samples

    def compute_effort(self) -> float:
        """Return the share of its full training work that its recent weight justifies."""
        config = self.config
        effort = self.smoothed_weight / config.full_effort_weight
        if self._count_fitted_rows() > config.long_fit_rows:
            effort /= config.long_fit_weight_factor
        return min(max(effort, config.min_effort), 1.0)

    def describe_member(self) -> dict[str, Any]:
        return {"name": self.learner.name, "params": self.params, "window": self.window}

    def predict_outputs(self, rows: Batch) -> np.ndarray:
        """Return an array of shape (rows, outputs, variants), with zeros for classes new to the learner."""
        output_count = get_task(rows.schema).count_outputs(rows.schema)
        return pad_columns(self.learner.predict_outputs(rows), output_count)

    def count_rows_to_refit(self, row_count: int) -> int:
        """Return how many of the latest rows it should be fitted on now, or 0 if no fit is due."""
        available_rows = row_count - self.first_row
        if self.suspended_until or available_rows < self.min_rows:
            return 0
        if self.needs_fit or row_count - self.fitted_at >= self._compute_refit_interval():
            return min(max(available_rows, 1), self.window, self.learner.get_tags().max_rows)
        return 0

    def fit(self, rows: Batch, row_count: int) -> None:
        """Replace the learner by one fitted on `rows`. If that raises, the previous fit stays in use."""
        self.fitted_at = row_count
        self.needs_fit = False
        if not len(rows.drop_zero_weights()):
            return
        self.fitted_effort = self.compute_effort()
        self.learner.set_effort(self.fitted_effort)
        learner = self.learner.clone_and_fit(rows, self.learner.get_tags().incremental)
        # Some estimators accept a fit on too few rows, and fail only when they predict.
        shape = np.shape(learner.predict_outputs(rows[-1:]))
        if len(shape) != 3 or shape[2] > MAX_VARIANT_COUNT:
            raise ValueError(
                f"predict_outputs must return shape (rows, outputs, variants); got {shape} for one row."
            )
        self.learner = learner
        self.is_fitted = True
        self.changed_at = row_count

    def partial_fit(self, rows: Batch, row_count: int) -> None:
        """Update an incremental learner with `rows`, or request a fit if it cannot take them."""
        if not self.window:
            return
        if self.learner.can_partial_fit(rows):
            self.learner.set_effort(self.compute_effort())
            self.changed_at = row_count
            self.learner.partial_fit(rows, transformers=True)
        elif self.learner.get_tags().incremental:
            self.needs_fit = True

    def record_round(
        self, weight: float, long_horizon_weight: float, scored_rows: int, sample_rows: float, row_count: int
    ) -> None:
        """Update the smoothed weight after a scoring round, and suspend the member if it has long been idle.

        `long_horizon_weight` only prevents a suspension. `sample_rows` is the rows per effective sample.
        """
        config = self.config
        samples = scored_rows / sample_rows
        self.scored_samples += samples
        is_rising = weight > self.smoothed_weight
        time_constant = config.weight_rise_samples if is_rising else config.weight_decay_samples
        self.smoothed_weight += (weight - self.smoothed_weight) * min(samples / time_constant, 1.0)

        is_idle = max(weight, long_horizon_weight) < config.idle_weight
        self.idle_samples = self.idle_samples + samples if is_idle else 0.0
        if self.smoothed_weight >= config.suspension_weight:
            self.suspension_units = 0
        elif (
            self.idle_samples >= config.max_idle_samples
            and self.window
            and self.learner.get_tags().can_suspend
        ):
            self.idle_samples = 0.0
            self.suspension_units = min(2 * max(self.suspension_units, 1), config.max_suspension_units)
            self.suspended_until = row_count + int(
                self.suspension_units * config.max_idle_samples * sample_rows
            )

    def start_trial(self, row_count: int) -> None:
        """Withhold its weight until it has been scored on rows that are predicted from `row_count` on."""
        self.joined_at = row_count
        self.scored_samples = 0

    def discard_stored_outputs(self, row_count: int, has_changed: bool = False) -> None:
        """Ignore outputs stored before `row_count`. With `has_changed`, they are not recomputed either."""
        self.joined_at = row_count
        if has_changed:
            self.changed_at = row_count

    def end_suspension(self, row_count: int) -> None:
        """Resume with a new fit and a new trial."""
        self.suspended_until = 0
        self.needs_fit = True
        self.start_trial(row_count)

    def restart_from(self, first_row: int) -> None:
        """Request a fit on the rows from `first_row`. A member with `min_rows` waits for that many."""
        self.first_row = first_row
        self.needs_fit = True
        if self.min_rows:
            self.is_fitted = False

    def request_fit(self, learner: Learner | None = None) -> None:
        """Make a fit due. If given, the fitted `learner` replaces the current one until then."""
        self.needs_fit = True
        if learner is not None:
            self.learner = learner

    def discard_fit(self) -> None:
        self.is_fitted = False
        self.needs_fit = True
        self.suspended_until = 0

    def set_smoothed_weight(self, weight: float) -> None:
        self.smoothed_weight = weight

    def record_search(self) -> None:
        self.search_count += 1

    def _count_fitted_rows(self) -> int:
        return min(self.fitted_at - self.first_row, self.window)

    def _compute_refit_interval(self) -> float:
        """Return the rows from the last fit to the next. A failed fit is retried after 50% more rows."""
        config = self.config
        effort = self.compute_effort()
        fitted_rows = self._count_fitted_rows()
        interval = fitted_rows / 2
        if self.is_fitted:
            interval = self.learner.count_rows_until_refit(fitted_rows, effort)
        if effort > config.early_refit_effort_ratio * self.fitted_effort:
            interval /= config.early_refit_speedup
        min_interval = min(2 * fitted_rows, config.min_refit_interval)
        if interval < min_interval and self.is_fitted and self.learner.get_tags().has_fixed_fit_cost:
            return min_interval
        return interval
