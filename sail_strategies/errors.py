"""The exceptions that refuse a call. A refused call changes nothing."""

from collections.abc import Hashable


class InvalidDataError(ValueError):
    """The rows, labels, weights or ids of a call are invalid.

    Parameters
    ----------
    message : str
        The cause, with the offending value.
    row : int, optional
        The index of the offending row within the call.
    column : hashable, optional
        The name of the offending column.
    """

    def __init__(self, message: str, row: int | None = None, column: Hashable | None = None) -> None:
        super().__init__(message)
        self.row = row
        self.column = column


class ColumnMismatchError(InvalidDataError):
    """X lacks a column that the model requires, or has one that the model cannot use."""


class InvalidLabelError(InvalidDataError):
    """A label does not suit the task."""


class ContinuousLabelError(InvalidLabelError):
    """The task is classification, but the labels look like quantities."""


class AmbiguousTaskError(InvalidDataError):
    """The labels could be classes or quantities, so `task` must be set."""


class InvalidIdError(InvalidDataError):
    """A row id is missing, duplicated or unknown."""


class PendingLimitError(InvalidDataError):
    """More rows would wait for their labels than `max_pending` allows."""


class UnencodedColumnsError(InvalidDataError):
    """A user's pipeline has failed on rows with text or times, which it probably does not encode."""
