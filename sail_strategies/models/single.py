"""A model that consists of one pipeline."""

from typing import Any

from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..data.window import Window
from .baseline import Baseline
from .ensemble.contributions import Contributions, explain_learner
from .learner import Learner, Params
from .model import Model

FOLLOW_UP_DIVISOR = 10
"""Follow-up fits after a drift are at most `search_data_size` / 10 rows apart."""


class SinglePipeline(Model, tag="single_pipeline"):
    """Serves one learner, and schedules its refits.

    Until the first search it is provisional: it uses the center of the grid, and is refitted each time the
    row count doubles. After a drift it is refitted as rows arrive, until a fit has `search_data_size` rows.

    Parameters
    ----------
    template : Learner
        The unfitted pipeline.
    params : dict
        The parameters to set in it.
    seed : int
        Its seed.
    search_data_size : int
        The number of rows of a complete fit.
    needs_probabilities : bool
        Whether a fit must be able to predict probabilities.

    Attributes
    ----------
    learner : Learner
        The fitted pipeline, or a `Baseline` until a fit succeeds.
    is_provisional : bool
        Whether neither a search nor the user has fitted it.
    first_row : int
        The first row of the current concept.
    next_fit_row : int or None
        The row count at which the next scheduled fit is due.
    refits_transformers : bool
        Whether the next fit includes the transformers.
    known_class_count : int
        The number of the stream's classes for which no further refit is needed.
    new_class_row : int
        The row count when a further class was first seen, or 0.
    window_revision : int
        The last `Window.revision` that was seen.
    """

    def __init__(
        self, template: Learner, params: Params, seed: int, search_data_size: int, needs_probabilities: bool
    ) -> None:
        self.template = template
        self.params: Params = params
        self.seed = seed
        self.search_data_size = search_data_size
        self.needs_probabilities = needs_probabilities
        self.learner: Learner = Baseline()
        self.is_provisional = True
        self.first_row = 0
        self.next_fit_row: int | None = 0
        self.refits_transformers = True
        self.known_class_count = 0
        self.new_class_row = 0
        self.window_revision = 0

    @property
    def name(self) -> str:
        return self.learner.name

    @property
    def members(self) -> list[dict[str, Any]]:
        return [{"name": self.name, "weight": 1.0, "params": {} if self.is_provisional else self.params}]

    @property
    def is_incomplete(self) -> bool:
        return self.next_fit_row is not None

    @property
    def is_proven(self) -> bool:
        return not (self.is_provisional or self.is_incomplete or self.learner.exceeds_size_limit)

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        return self.learner.predict(rows, probabilities)

    def export(self, schema: Schema) -> Any:
        return self.learner.export(schema)

    def compute_contributions(self, rows: Batch, prediction: Prediction, background: Batch) -> Contributions:
        """Return each column's contribution to `prediction`, against the typical row of `background`."""
        return explain_learner(self.learner, rows, prediction, background)

    def partial_fit(self, rows: Batch, transformers: bool, window: Window) -> None:
        if self.learner.can_partial_fit(rows):
            self.learner.partial_fit(rows, transformers)
        elif not self.is_provisional:
            self.learner = self.learner.clone_and_fit(window.since(0), every_class=True)

    def fit_baseline(self, first: Batch) -> None:
        self.learner.fit(first)

    def count_rows_to_refit(self, window: Window) -> int:
        lacks_class = self._track_new_classes(window)
        is_outdated = self._track_revision(window) or self._needs_periodic_refit(window) or lacks_class
        self.refits_transformers |= is_outdated
        if self.next_fit_row is not None and window.row_count >= self.next_fit_row:
            concept_row_count = window.row_count - self.first_row
            return min(concept_row_count, self.search_data_size) if self.is_provisional else concept_row_count
        return window.capacity + window.last_batch_size if is_outdated else 0

    def fit(self, rows: Batch, end: int) -> None:
        refits_transformers = self.refits_transformers
        self.refits_transformers = self.is_provisional
        self.next_fit_row = self._compute_next_fit_row(end)
        try:
            if refits_transformers or not self.learner.knows_categories(rows):
                learner = self.template.with_params(self.params, self.seed)
                learner.fit(rows)
            else:
                learner = self.learner.refit_final_step(rows)
            # After a fit on too few rows, some estimators fail only when they predict.
            learner.predict(rows[-1:], self.needs_probabilities)
        except Exception:
            if isinstance(self.learner, Baseline):
                self.learner.fit(rows)
            raise
        self.learner = learner
        self.learned_row_count = end

    def forget_rows_before(self, first_row: int) -> None:
        self.first_row = first_row
        self.next_fit_row = first_row
        self.refits_transformers = self.is_provisional
        self.is_incumbent = False

    def discard_fits(self) -> None:
        self.learner = Baseline()
        self.refits_transformers = True
        self.first_row = 0
        self.next_fit_row = 0

    def fit_challenger(self, rows: Batch, params: Params | None, end: int) -> "SinglePipeline":
        params = self.params | (params or {})
        learner = self.template.with_params(params, self.seed)
        learner.fit(rows)
        return self.adopt_search_winner(learner, params, end)

    def adopt_search_winner(self, winner: Learner, params: Params, end: int) -> "SinglePipeline":
        model = SinglePipeline(
            self.template, params, self.seed, self.search_data_size, self.needs_probabilities
        )
        model.adopt_pretrained(winner)
        model.is_incumbent = False
        model.learned_row_count = end
        model.window_revision = self.window_revision
        model.known_class_count = self.known_class_count
        model.new_class_row = self.new_class_row
        return model

    def adopt_pretrained(self, fitted: Learner) -> None:
        self.learner = fitted
        self.is_incumbent = True
        self.is_provisional = False
        self.refits_transformers = False
        self.next_fit_row = None
        self.known_class_count = len(fitted.known_classes)

    def resume_service(self, missed: tuple[int, int], end: int) -> None:
        super().resume_service(missed, end)
        self.next_fit_row = None
        self.refits_transformers = False

    def _compute_next_fit_row(self, row_count: int) -> int | None:
        """Return the row count for the scheduled fit that follows one at `row_count`, or None."""
        full_size = self.search_data_size
        if self.is_provisional:
            return 2 * row_count if 2 * row_count <= full_size else None
        fit_size = row_count - self.first_row
        if self.next_fit_row is None or fit_size >= full_size:
            return None
        return self.first_row + min(fit_size * 3 // 2, fit_size + full_size // FOLLOW_UP_DIVISOR, full_size)

    def _track_new_classes(self, window: Window) -> bool:
        """Return True once for a class that is still unlearned `search_data_size` / 2 rows after it came.

        Such a class is too rare to cause a drift. The wait gives it time to recur.
        """
        class_count = len(window.schema.classes)
        if class_count <= self.known_class_count:
            return False
        self.new_class_row = self.new_class_row or window.row_count
        is_unlearned = self.learned_row_count < self.new_class_row
        if is_unlearned and window.row_count - self.new_class_row < self.search_data_size // 2:
            return False
        self.known_class_count = class_count
        self.new_class_row = 0
        return is_unlearned

    def _track_revision(self, window: Window) -> bool:
        """Return True once after the features or many labels in `window` have been revised."""
        is_revised = window.revision != self.window_revision
        self.window_revision = window.revision
        return is_revised

    def _needs_periodic_refit(self, window: Window) -> bool:
        """Every `search_data_size` / 2 rows, check for excessive growth and for unknown categories."""
        interval = self.search_data_size // 2
        is_check_due = window.row_count % interval < window.last_batch_size
        if not is_check_due or self.is_provisional or self.is_incomplete:
            return False
        if self.learner.exceeds_size_limit:
            return True
        return bool(window.schema.text_columns) and not self.learner.knows_categories(window.last(interval))
