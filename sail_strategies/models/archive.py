"""Keeps models that are not in service, and finds one that does better than the served predictions."""

import math
from dataclasses import dataclass

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.window import Window
from ..storage.persistent import Persistent
from ..tasks import get_task
from .model import Model


@dataclass(frozen=True)
class ArchiveConfig:
    """The tuning constants of `ModelArchive`.

    Attributes
    ----------
    max_models : int
        The number of archived models, which bounds their memory and prediction time.
    min_test_rows : int
        The rows between two tests. Small batches are pooled, since each prediction call has a fixed cost.
    max_test_rows : int
        The rows of one test. A larger batch is subsampled.
    z_threshold : float
        The lead, in standard errors, that a model needs. It is high because the test is repeated.
    experienced_z_threshold : float
        The same for a model with far more experience than the one in service.
    experience_ratio : int
        The ratio of experience above which that lower threshold applies.
    min_relative_gain : float
        The minimum lead as a fraction of the served loss, so that a negligible gain replaces no model.
    """

    max_models: int = 3
    min_test_rows: int = 50
    max_test_rows: int = 2000
    z_threshold: float = 3.5
    experienced_z_threshold: float = 2.0
    experience_ratio: int = 5
    min_relative_gain: float = 0.1


CONFIG = ArchiveConfig()


@dataclass(eq=False)
class ArchivedModel(Persistent, tag="kept"):
    """A model, and the statistics of its lead over the served predictions.

    A lead that falls to zero is restarted, as in a CUSUM test, so that an earlier concept cannot hide it.

    Attributes
    ----------
    model : Model
        The model.
    left_at : int
        The first row that it did not serve well.
    experience : int
        The number of rows that it learned or served. It is 0 for a challenger that has never served.
    lead_from : int
        The first row of the current lead.
    lead : float
        The served loss minus this model's loss, summed over the rows from `lead_from`.
    squared_gain_sum : float
        The sum of the squares of those differences.
    served_loss : float
        The sum of the served loss over those rows.
    """

    model: Model
    left_at: int
    experience: int
    lead_from: int = 0
    lead: float = 0.0
    squared_gain_sum: float = 0.0
    served_loss: float = 0.0

    @property
    def has_served(self) -> bool:
        """Whether it is a former champion, and not a challenger."""
        return self.experience > 0

    def reset_lead(self) -> None:
        """Start a new lead at the next update."""
        self.lead = 0.0

    def update_lead(self, rows: Batch, served_losses: np.ndarray, first_row: int) -> None:
        """Compare the model with `served_losses` on `rows`, which start at row `first_row`."""
        gains = served_losses - get_task(rows.schema).compute_losses(rows, self.model.predict(rows))
        if self.lead <= 0:
            self.lead_from = first_row
            self.lead = 0.0
            self.squared_gain_sum = 0.0
            self.served_loss = 0.0
        self.lead += float(gains.sum())
        self.squared_gain_sum += float(gains @ gains)
        self.served_loss += float(served_losses.sum())

    def is_significantly_better(self, champion_experience: int) -> bool:
        """Return whether the lead is both statistically significant and large enough to matter."""
        is_experienced = self.experience > CONFIG.experience_ratio * champion_experience
        z_threshold = CONFIG.experienced_z_threshold if is_experienced else CONFIG.z_threshold
        standard_error = self.squared_gain_sum**0.5
        return self.lead > max(z_threshold * standard_error, CONFIG.min_relative_gain * self.served_loss)


class ModelArchive(Persistent, tag="reserve"):
    """Compares the archived models with the served predictions, row by row.

    Attributes
    ----------
    models : list of ArchivedModel
        The archived models, oldest first.
    compare_until : int
        The row at which the current comparison ends.
    served_losses : list of float
        The losses of the latest served rows, which have not been compared yet.
    """

    def __init__(self) -> None:
        self.models: list[ArchivedModel] = []
        self.compare_until = 0
        self.served_losses: list[float] = []

    def add_model(self, archived: ArchivedModel) -> None:
        """Add a model. If the archive is full, the one with the least experience is dropped first."""
        if len(self.models) >= CONFIG.max_models:
            self.models.remove(min(self.models, key=lambda model: model.experience))
        self.models.append(archived)

    def clear_models(self) -> None:
        """Drop all models."""
        self.models = []

    def restart_comparison(self, compare_until: int) -> None:
        """Discard all leads, and compare the following rows up to row `compare_until`."""
        self.compare_until = compare_until
        self.served_losses = []
        for archived in self.models:
            archived.reset_lead()

    def is_comparing(self, window: Window) -> bool:
        """Return whether there are models to compare on the latest batch in `window`."""
        return bool(self.models) and window.row_count - window.last_batch_size <= self.compare_until

    def pop_winner(
        self, rows: Batch, served: Prediction, window: Window, champion_experience: int
    ) -> ArchivedModel | None:
        """Compare on the latest `rows`, for which `served` was predicted.

        Removes and returns the model with the largest significant lead, if there is one.
        """
        self.served_losses += get_task(rows.schema).compute_losses(rows, served).tolist()
        if len(self.served_losses) < CONFIG.min_test_rows:
            return None
        self._update_leads(window)
        winners = [model for model in self.models if model.is_significantly_better(champion_experience)]
        if not winners:
            return None
        winner = max(winners, key=lambda model: model.lead)
        self.models.remove(winner)
        return winner

    def _update_leads(self, window: Window) -> None:
        """Test each model on the rows of `served_losses`, and drop any that cannot predict them."""
        rows = window.last(min(len(self.served_losses), window.capacity + window.last_batch_size))
        first_row = window.row_count - len(rows)
        stride = math.ceil(len(rows) / CONFIG.max_test_rows)
        sample = rows[::stride]
        served_losses = np.array(self.served_losses[-len(rows) :: stride])
        self.served_losses = []
        for archived in list(self.models):
            try:
                archived.update_lead(sample, served_losses, first_row)
            except Exception:  # The stream's columns or classes have changed.
                self.models.remove(archived)
