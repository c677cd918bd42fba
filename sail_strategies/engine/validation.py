"""Checks a call's input without applying it, so that several models can accept a batch together."""

from typing import Any

from ..data.batch import Batch
from ..data.targets import as_column
from .forecasts import check_forecast_rows
from .row_ids import read_ids
from .trainer import Trainer


class InputValidator:
    """Each method raises the error that the call would raise for its input, and changes nothing."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._state = trainer.state

    def validate_training(self, X: Any, y: Any, weights: Any = None) -> Batch | None:
        """Check the arguments of `train`. Return the rows that have a label, or None if none has."""
        rows = self._state.read_rows(X, will_be_stored=True)
        labels = as_column(y, 0 if rows is None else len(rows), "y")
        if rows is None:
            return None
        labelled_rows, _ = self._trainer.attach_labels(rows, labels, weights)
        if labelled_rows is not None and self._state.strategy:
            check_forecast_rows(self._state, labelled_rows)
        return labelled_rows

    def validate_prediction(self, X: Any, ids: Any = None) -> None:
        """Check the arguments of `predict`, or with `ids` those of `observe`."""
        self._state.read_rows(X, will_be_stored=ids is not None)
        if ids is not None:
            self._state.row_log.check_new_ids(read_ids(ids))

    def validate_labels(self, ids: Any, y: Any, weights: Any = None) -> None:
        """Check the arguments of `label`."""
        ids = read_ids(ids)
        labels = as_column(y, len(ids), "y")
        if ids:
            pending = self._state.row_log.read_pending(ids, self._state.schema)
            self._trainer.attach_labels(pending.rows, labels, weights)
