"""The interface of one estimator, whichever library it comes from."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.schema import Schema, TaskName
from ..naming import format_suggestion
from ..storage.persistent import Persistent
from ..tasks import get_task
from .fitted import FittedModel

Params = dict[str, Any]

HISTORY_ROWS = 100_000_000
"""The `max_rows` of a learner that can be fitted on the whole retained history."""
ROWS_FOR_UNKNOWN_COST = 8000
"""The `max_rows` of a learner whose fit time may grow faster than its row count."""
MIN_ROWS_BETWEEN_REFITS = 100
"""Rows. Every fit has a fixed cost, however few rows it takes."""
LARGE_FIT_ROWS = 4000
"""Rows. A larger fit is repeated less often in proportion to its size, since new rows change it little."""


class UnknownParameterError(ValueError):
    """A grid names a parameter that the pipeline does not have."""


class NotAnEstimatorError(TypeError):
    """The final step of a pipeline is neither a classifier nor a regressor."""


@dataclass(frozen=True)
class LearnerTags:
    """The capabilities of a learner. Strategies and ensembles read these, and never test its class.

    Attributes
    ----------
    task : str or None
        The only task that the learner supports, or None if it supports any.
    incremental : bool
        Whether `partial_fit` works.
    supports_weights : bool
        Whether it can use `rows.weights`.
    supports_probabilities : bool
        Whether `predict` may be called with `probabilities=True`.
    max_rows : int
        The maximum number of rows for one fit in an ensemble.
    learns_immediately : bool
        Whether it gains from learning each batch on arrival, and not together with the next few.
    can_suspend : bool
        Whether a refit makes up for the rows that it missed while an ensemble had suspended it.
    supports_long_horizon : bool
        Whether its predictions remain valid for rows far beyond the last label.
    output_variant_count : int
        2 if `predict_outputs` also returns the outputs of the last `fit`, without later partial fits.
    is_time_invariant : bool
        Whether it is fitted on the whole history, and uses neither the date nor recent labels.
    is_local_average : bool
        Whether it predicts averages of recent labels, and so never extrapolates.
    scales_to_long_history : bool
        Whether it is worth tuning on a long history.
    has_fixed_fit_cost : bool
        Whether a fit on few rows takes about as long as one on a few hundred.
    tuning_gain : float
        The gain that a search is expected to bring, relative to other learners.
    """

    task: TaskName | None = None
    incremental: bool = False
    supports_weights: bool = True
    supports_probabilities: bool = True
    max_rows: int = ROWS_FOR_UNKNOWN_COST
    learns_immediately: bool = False
    can_suspend: bool = True
    supports_long_horizon: bool = False
    output_variant_count: int = 1
    is_time_invariant: bool = False
    is_local_average: bool = False
    scales_to_long_history: bool = False
    has_fixed_fit_cost: bool = False
    tuning_gain: float = 0.0


BATCH_TAGS = LearnerTags()
"""The default tags of a learner without `partial_fit`."""
INCREMENTAL_TAGS = LearnerTags(
    incremental=True, max_rows=HISTORY_ROWS, learns_immediately=True, can_suspend=False
)
"""The default tags of a learner with `partial_fit`."""


class Learner(Persistent, ABC, tag="learner"):
    """One estimator that works on batches: a user's pipeline, a built-in model, or a class of your own.

    A subclass must define `fit` and `predict`. If it also defines `partial_fit`, it learns every batch.
    Otherwise an ensemble refits it periodically. Override `get_tags` to declare other capabilities. All
    remaining methods have working defaults.

    Attributes
    ----------
    seed : int
        The seed for any randomness, set by `with_params`.
    effort : float
        The fraction of its usual work that the learner should spend on training, set by `set_effort`.

    Examples
    --------
    >>> class LastLabel(Learner):
    ...     def fit(self, rows):
    ...         self.last = rows.y[-1]
    ...
    ...     def partial_fit(self, rows, transformers):
    ...         self.fit(rows)
    ...
    ...     def predict(self, rows, probabilities=False):
    ...         return Prediction(np.full(len(rows), self.last))
    >>> LastLabel().get_tags().incremental
    True
    """

    seed = 0
    effort = 1.0

    @abstractmethod
    def fit(self, rows: Batch) -> None:
        """Fit on `rows` from scratch.

        Parameters
        ----------
        rows : Batch
            Labelled rows, oldest first.
        """

    @abstractmethod
    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        """Predict each row independently, without changing the learner.

        Parameters
        ----------
        rows : Batch
            Rows, with or without labels.
        probabilities : bool
            Whether class probabilities are requested. In an ensemble, a classifier that returns none counts
            as a probability of 1 for its predicted class.

        Returns
        -------
        Prediction
            Its `values` are encoded like `rows.y`.
        """

    def partial_fit(self, rows: Batch, transformers: bool) -> None:
        """Continue training in place.

        Parameters
        ----------
        rows : Batch
            Labelled rows that follow those learned so far.
        transformers : bool
            Whether a pipeline's transformers are trained as well as its final step.
        """
        raise NotImplementedError(f"{self.name} does not support partial_fit.")

    def get_tags(self) -> LearnerTags:
        """Return the learner's capabilities, which may depend on its parameters and its fit.

        Returns
        -------
        LearnerTags
            To change some, return `dataclasses.replace(super().get_tags(), ...)` from a subclass.
        """
        has_partial_fit = type(self).partial_fit is not Learner.partial_fit
        return INCREMENTAL_TAGS if has_partial_fit else BATCH_TAGS

    @property
    def name(self) -> str:
        """The name that events and reports show."""
        return type(self).__name__

    # Parameters.

    def with_params(self, params: Params, seed: int) -> "Learner":
        """Return a learner that is ready to be fitted. The default sets `params` as attributes of a copy.

        Parameters
        ----------
        params : dict
            The parameters to change.
        seed : int
            The new learner's `seed`.

        Returns
        -------
        Learner
            A new learner.
        """
        for name in params:
            if not hasattr(self, name):
                suggestion = format_suggestion(name, vars(self))
                raise UnknownParameterError(
                    f"The grid names {name!r}, which {self.name} does not have.{suggestion}"
                )
        learner = copy.deepcopy(self)
        vars(learner).update(params, seed=seed)
        return learner

    def resolve_params(self, params: Params) -> object:
        """Return a canonical form of `params`, by which an ensemble recognises duplicate members.

        Parameters
        ----------
        params : dict
            The parameters with which this learner was created.

        Returns
        -------
        object
            Two learners are the same model if the `repr` of this value is equal.
        """
        return params

    # Training.

    def clone_and_fit(self, rows: Batch, every_class: bool = False) -> "Learner":
        """Fit a new learner with the same parameters.

        Parameters
        ----------
        rows : Batch
            Labelled rows.
        every_class : bool
            Whether its `partial_fit` must accept the classes in `rows.schema` that `rows` lacks.

        Returns
        -------
        Learner
            The new learner.
        """
        learner = self.with_params({}, self.seed)
        learner.fit(rows)
        return learner

    def fit_final(self, rows: Batch) -> None:
        """Fit on `rows`, given that no `partial_fit` will follow.

        Parameters
        ----------
        rows : Batch
            Labelled rows.
        """
        self.fit(rows)

    def refit_final_step(self, rows: Batch) -> "Learner":
        """Fit a new final step behind this learner's fitted transformers.

        Parameters
        ----------
        rows : Batch
            Labelled rows.

        Returns
        -------
        Learner
            A new learner. By default it is fitted from scratch.
        """
        return self.clone_and_fit(rows)

    def can_partial_fit(self, rows: Batch) -> bool:
        """Return whether `partial_fit` accepts `rows`.

        Parameters
        ----------
        rows : Batch
            Labelled rows, which may contain a class that is new to this learner.

        Returns
        -------
        bool
            If False, the learner is refitted instead.
        """
        return self.get_tags().incremental

    def knows_categories(self, rows: Batch) -> bool:
        """Return whether the fitted transformers know the categories in `rows`.

        Parameters
        ----------
        rows : Batch
            Labelled rows.

        Returns
        -------
        bool
            If False, the next refit includes the transformers.
        """
        return True

    @property
    def exceeds_size_limit(self) -> bool:
        """Whether partial fits have made the learner so large that it should be refitted."""
        return False

    # Use in an ensemble.

    def set_effort(self, effort: float) -> None:
        """Set `effort`. An ensemble lowers it for a member that has little weight.

        Parameters
        ----------
        effort : float
            A fraction between 0 and 1.
        """
        self.effort = effort

    def count_rows_until_refit(self, rows: int, effort: float) -> float:
        """Return the interval between this learner's fits in an ensemble.

        Parameters
        ----------
        rows : int
            The number of rows in the last fit.
        effort : float
            A fraction between 0 and 1. The interval grows as it falls.

        Returns
        -------
        float
            The number of rows after the last fit at which the next is due. It may be infinite.
        """
        if self.get_tags().incremental:
            return 0 if self.exceeds_size_limit else np.inf
        interval = max(rows / (4 if rows > LARGE_FIT_ROWS else 8), MIN_ROWS_BETWEEN_REFITS)
        max_interval = rows / 2 if rows < LARGE_FIT_ROWS else rows
        return min(interval / effort, max_interval)

    def predict_outputs(self, rows: Batch) -> np.ndarray:
        """Predict in the form that an ensemble averages.

        Parameters
        ----------
        rows : Batch
            Rows, with or without labels.

        Returns
        -------
        ndarray of shape (rows, outputs, variants)
            A regression has one output, and a classification has one probability for each class. For the
            variants, see `LearnerTags.output_variant_count`.
        """
        task = get_task(rows.schema)
        prediction = self.predict(
            rows, task.supports_probabilities and self.get_tags().supports_probabilities
        )
        if prediction.probabilities is None:
            return task.to_outputs(prediction.values, rows.schema)[:, :, None]
        return prediction.probabilities[:, :, None]

    # Objects that the user passes in or takes out.

    def check_compatibility(self, rows: Batch, incremental: bool) -> None:
        """Raise a ValueError if the learner can never work on this stream.

        Parameters
        ----------
        rows : Batch
            The stream's first labelled rows.
        incremental : bool
            Whether `partial_fit` will be called.
        """

    def copy_pretrained(self, schema: Schema) -> "Learner | None":
        """Copy the estimator that the user passed, including its fit.

        Parameters
        ----------
        schema : Schema
            The stream's columns and classes.

        Returns
        -------
        Learner or None
            None if the estimator was not fitted, or its fit does not match `schema`.
        """
        return None

    @property
    def known_classes(self) -> tuple[Any, ...]:
        """The classes of an estimator that the user has fitted."""
        return ()

    def export(self, schema: Schema) -> Any:
        """Return the fitted model as an object that users can call on their own data.

        Parameters
        ----------
        schema : Schema
            The stream's columns and classes.

        Returns
        -------
        object
            It may share state with this learner.
        """
        return FittedModel(self, schema)
