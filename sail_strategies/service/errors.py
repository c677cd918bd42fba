"""The errors with which the service rejects a request."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from ..errors import AmbiguousTaskError, InvalidDataError, PendingLimitError

ADVICE_BY_ERROR_TYPE: dict[type[Exception], str] = {
    AmbiguousTaskError: "To set it, start the service with --task.",
    PendingLimitError: "To increase it, start the service with --max-pending.",
}
"""The library's messages name its parameters, which a service takes as options."""


class RequestError(Exception):
    """A request was rejected, and has changed nothing.

    Parameters
    ----------
    status : HTTPStatus
        The status of the response.
    detail : str
        The cause.
    row : int, optional
        The index of the offending row within the request.
    column : hashable, optional
        The name of the offending column.
    """

    def __init__(
        self, status: HTTPStatus, detail: str, row: int | None = None, column: Hashable | None = None
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.row = row
        self.column = column

    def to_response_body(self) -> dict[str, Any]:
        column = None if self.column is None else str(self.column)
        return {"detail": str(self), "row": self.row, "column": column}


def make_invalid_request_error(
    detail: str, row: int | None = None, column: Hashable | None = None
) -> RequestError:
    """Return an error with status 422, whose message begins with `row` and `column` if they are known."""
    if row is not None:
        location = f"Row {row}" if column is None else f"Row {row}, column {column!r}"
        detail = f"{location}: {detail}"
    return RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, detail, row, column)


def convert_to_request_error(error: Exception) -> RequestError:
    """Return the response to an `error` with which the model has refused a call."""
    if isinstance(error, RequestError):
        return error
    if not isinstance(error, InvalidDataError):
        return make_invalid_request_error(describe_error(error))
    detail = f"{describe_error(error)} {ADVICE_BY_ERROR_TYPE.get(type(error), '')}".rstrip()
    return make_invalid_request_error(detail, None if error.row is None else int(error.row), error.column)


def describe_error(error: BaseException) -> str:
    """Return the message of `error` with its notes, or its type if it has neither."""
    return " ".join([str(error), *getattr(error, "__notes__", ())]) or type(error).__name__


@contextmanager
def reject_invalid_input() -> Iterator[None]:
    """Convert the library's errors about invalid input to `RequestError`."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise convert_to_request_error(error) from error
