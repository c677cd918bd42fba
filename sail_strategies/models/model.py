"""The interface through which a strategy trains the model in service."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..data.window import Window
from ..storage.persistent import Persistent
from .adaptation import AdaptationPolicy
from .learner import Learner, Params


class ModelEvent(NamedTuple):
    """An event that a model asks its strategy to emit."""

    kind: str
    details: dict[str, Any]


class Model(Persistent, ABC, tag="model"):
    """What a strategy serves: a single pipeline or an ensemble. The strategy decides when it is trained.

    Rows are numbered from the start of the stream. The attributes are read-only outside the model.

    Attributes
    ----------
    learned_row_count : int
        Partial fits skip the rows before this one, so that no row is learned twice.
    is_incumbent : bool
        Whether a search's winner must beat this model on later rows before it replaces it.
    params : dict or None
        The parameters of a single pipeline, named as in the grid. None for an ensemble.
    has_routine_refits : bool
        Whether scheduled refits are too frequent to be reported as events.
    keeps_own_history : bool
        Whether its state follows every row of the stream, so that an archived copy would be out of date.
    """

    learned_row_count = 0
    is_incumbent = False
    params: Params | None = None
    has_routine_refits = False
    keeps_own_history = False

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that events and reports show."""

    @property
    @abstractmethod
    def members(self) -> list[dict[str, Any]]:
        """The "name", "weight" and "params" of each learner in the model."""

    @property
    def is_incomplete(self) -> bool:
        """Whether it was fitted on few rows after a drift, and a fit on more rows is scheduled."""
        return False

    @property
    def is_proven(self) -> bool:
        """Whether a copy should be archived before a refit that the model itself requests."""
        return False

    @property
    def can_search(self) -> bool:
        """Whether the rows so far can tell a better candidate from a worse one. If not, no search runs."""
        return True

    @abstractmethod
    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        """Predict each row independently, without changing the model.

        Parameters
        ----------
        rows : Batch
            Rows, with or without labels.
        probabilities : bool
            Whether class probabilities are required.

        Returns
        -------
        Prediction
            Its `values` are encoded like `rows.y`.
        """

    @abstractmethod
    def export(self, schema: Schema) -> Any:
        """Return the fitted model as an object that users can call on their own data.

        Parameters
        ----------
        schema : Schema
            The stream's columns and classes.

        Returns
        -------
        object
            It may share state with this model.
        """

    def standardize_errors(self, rows: Batch, prediction: Prediction) -> tuple[Batch, Prediction]:
        """Return the targets and predictions whose errors the drift detector tests.

        Parameters
        ----------
        rows : Batch
            The latest labelled rows.
        prediction : Prediction
            What was served for them.

        Returns
        -------
        tuple
            By default, both as they are.
        """
        return rows, prediction

    def prepare_search_rows(self, rows: Batch) -> Batch:
        """Return the rows on which a search fits its candidates.

        Parameters
        ----------
        rows : Batch
            The rows of the stream that the strategy has selected.

        Returns
        -------
        Batch
            By default, `rows`.
        """
        return rows

    # Incremental training.

    def track_rows(self, rows: Batch, prediction: Prediction | None) -> None:
        """Take each batch before any action runs, whichever actions the strategy has.

        Parameters
        ----------
        rows : Batch
            The latest rows.
        prediction : Prediction or None
            What was served for `rows`, or None if they were not predicted.
        """

    def update_inputs(self, rows: Batch) -> None:
        """Take predicted rows that will not be learned, if later predictions depend on earlier inputs.

        Parameters
        ----------
        rows : Batch
            The rows that were predicted last.
        """

    def pop_events(self) -> Sequence[ModelEvent]:
        """Return and clear the events that the model has recorded since the last call.

        Returns
        -------
        sequence of ModelEvent
            Oldest first.
        """
        return ()

    def reweight(self, rows: Batch, prediction: Prediction | None, end: int) -> None:
        """Score the members on `rows` before they learn them, and update their weights.

        Parameters
        ----------
        rows : Batch
            The latest labelled rows.
        prediction : Prediction or None
            What was served for `rows`, or None if they were not predicted.
        end : int
            The number of labelled rows so far, including `rows`.
        """

    @abstractmethod
    def partial_fit(self, rows: Batch, transformers: bool, window: Window) -> None:
        """Continue training in place.

        Parameters
        ----------
        rows : Batch
            The latest labelled rows.
        transformers : bool
            Whether a pipeline's transformers are trained as well as its final step.
        window : Window
            The retained rows, for a learner that has to be refitted instead.
        """

    def mark_rows_learned(self, end: int) -> None:
        """Exclude the rows so far from later partial fits.

        Parameters
        ----------
        end : int
            The number of labelled rows so far.
        """
        self.learned_row_count = end

    # Fits from scratch.

    @abstractmethod
    def fit_baseline(self, first: Batch) -> None:
        """Serve the majority class or the mean until the first successful `fit`.

        Parameters
        ----------
        first : Batch
            The first labelled rows.
        """

    @abstractmethod
    def count_rows_to_refit(self, window: Window) -> int:
        """Return the number of rows for the fit that is due now.

        Parameters
        ----------
        window : Window
            The retained rows.

        Returns
        -------
        int
            How many of the latest rows to pass to `fit`, or 0 if no fit is due.
        """

    @abstractmethod
    def fit(self, rows: Batch, end: int) -> None:
        """Refit the learners that are due, or all if none is. A failure keeps the previous fit.

        Parameters
        ----------
        rows : Batch
            The latest labelled rows.
        end : int
            The number of labelled rows so far, including `rows`.
        """

    @abstractmethod
    def forget_rows_before(self, first_row: int) -> None:
        """Make a fit due, and exclude earlier rows from it and from all later fits.

        Parameters
        ----------
        first_row : int
            The first row of the new concept.
        """

    @abstractmethod
    def discard_fits(self) -> None:
        """Make every fit due, because the saved ones could not be loaded."""

    def pop_failures(self) -> list[dict[str, str]]:
        """Return and clear the errors of members that the model has caught since the last call.

        Returns
        -------
        list of dict
            Each has the keys "member" and "error".
        """
        return []

    # Replacement.

    @abstractmethod
    def fit_challenger(self, rows: Batch, params: Params | None, end: int) -> "Model":
        """Fit a new model of the same type on `rows` only.

        Parameters
        ----------
        rows : Batch
            The latest labelled rows.
        params : dict or None
            The parameters to change, named as in the grid.
        end : int
            The number of labelled rows so far.

        Returns
        -------
        Model
            The new model.
        """

    @abstractmethod
    def adopt_search_winner(self, winner: Learner, params: Params, end: int) -> "Model":
        """Return a model that contains the best learner of a search.

        Parameters
        ----------
        winner : Learner
            The best learner, fitted on the latest rows.
        params : dict
            Its parameters.
        end : int
            The number of labelled rows so far.

        Returns
        -------
        Model
            A new model, or this one with a new member.
        """

    @abstractmethod
    def adopt_pretrained(self, fitted: Learner) -> None:
        """Serve a learner that the user has fitted, until another does better.

        Parameters
        ----------
        fitted : Learner
            The result of `Learner.copy_pretrained`.
        """

    def set_incumbent(self, is_incumbent: bool) -> None:
        """Set `is_incumbent`.

        Parameters
        ----------
        is_incumbent : bool
            Whether a search's winner must beat this model on later rows before it replaces it.
        """
        self.is_incumbent = is_incumbent

    def resume_service(self, missed: tuple[int, int], end: int) -> None:
        """Prepare an archived model to serve again.

        Parameters
        ----------
        missed : tuple of int
            The start and stop of the rows that belonged to another concept.
        end : int
            The number of labelled rows so far.
        """
        self.learned_row_count = end
        self.is_incumbent = True

    def get_adaptation_policy(self) -> AdaptationPolicy:
        """Return the object that `DetectAndBlend` asks what to tune and how to respond to drift.

        Returns
        -------
        AdaptationPolicy
            The default restarts the model from each drift, and searches on the latest rows.
        """
        return AdaptationPolicy(self)
