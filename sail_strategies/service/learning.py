"""Handles `/train` and `/label`, so that each request is learned exactly once."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from ..distributed.connection import ClusterUnavailableError
from .errors import RequestError, make_invalid_request_error
from .journal import Entry
from .journaled_model import JournaledModel
from .messages import Label, LabelRequest, Row, TrainRequest, parse_request
from .retries import RetryKey, make_retry_key
from .served_model import ServedModel

T = TypeVar("T")

MIN_DISTINCT_ROWS_OF_RETRY = 10
"""A body with fewer distinct rows may be sent twice by coincidence."""


class TrainResult(NamedTuple):
    """The outcome of a `/train`.

    Attributes
    ----------
    response : dict
        The body of the response.
    delivery_key : bytes, optional
        Set if the same body is a retry only until this response has been delivered. It is a key of the
        journal's responses.
    """

    response: dict[str, Any]
    delivery_key: bytes | None


class LearningHandler:
    """Journals each request, applies it, and commits it. Only the learning thread may use it.

    Parameters
    ----------
    state : JournaledModel
        The model and its journal.
    reload_model : callable
        Rebuilds the model from the checkpoint and the journal, after a request has failed halfway.
    match_targets : callable
        Takes a request's labels, and returns a context in which the model has the targets that they name.
    """

    def __init__(
        self,
        state: JournaledModel,
        reload_model: Callable[[], None],
        match_targets: Callable[[list[Label]], AbstractContextManager[None]],
    ) -> None:
        self._match_targets = match_targets
        self._state = state
        self._reload_model = reload_model

    def train(self, body: bytes, idempotency_key: str | None) -> TrainResult:
        """Learn the rows in `body`, unless the request is a retry."""
        request = parse_request(TrainRequest, body)
        if request.labels is None and self._state.served.engine.state.label_encoder.needs_labels:
            raise make_invalid_request_error("'labels' is required, with one for each row.")
        retry_key = make_retry_key(f"train {self._state.served.lineage.key_scope}", body, idempotency_key)
        is_retry = self._is_retry(retry_key)
        if request.rows and not is_retry:
            self.close_label_windows()
            with self._match_targets(request.labels or []):
                self._apply_entry(Entry("train", body), retry_key, lambda served: served.train(request))
        may_recur = not idempotency_key and not _has_many_distinct_rows(request.rows)
        response = {"version": self._state.served.version, "repeated": is_retry}
        return TrainResult(response, retry_key.key if may_recur else None)

    def label(self, body: bytes, idempotency_key: str | None) -> dict[str, Any]:
        """Deliver the labels in `body`, and return the body of the response."""
        request = parse_request(LabelRequest, body)
        retry_key = make_retry_key("label", body, idempotency_key) if idempotency_key else None
        if retry_key and self._is_retry(retry_key):
            outcomes = self._state.served.engine.get_outcomes(request.ids)
        else:
            self.close_label_windows()
            with self._match_targets(request.labels):
                outcomes = self._apply_entry(
                    Entry("label", body), retry_key, lambda served: served.label(request)
                )
        return {"outcomes": outcomes, "counts": Counter(outcomes), "version": self._state.served.version}

    def close_label_windows(self) -> None:
        """Resolve the rows whose `label_window` has closed. That learns, so it has an entry of its own."""
        engine = self._state.served.engine
        if engine.state.row_log.label_window is None:
            return
        with engine.lock:
            has_overdue_rows = engine.has_overdue_rows()
        if has_overdue_rows:
            self._apply_entry(Entry("close_label_windows", b""), None, ServedModel.close_label_windows)

    def _is_retry(self, retry_key: RetryKey) -> bool:
        """Return whether the model has learned this request. A rollback may have undone it."""
        stored = retry_key.find_response(self._state.journal)
        return stored is not None and not self._state.served.lineage.is_undone(stored.position)

    def _apply_entry(self, entry: Entry, retry_key: RetryKey | None, apply: Callable[[ServedModel], T]) -> T:
        """Journal `entry`, and return the result of `apply`. If that raises, the model is left as it was."""
        journal = self._state.journal
        served = self._state.served
        version = served.version
        with self._state.lock_for_writing(entry, [retry_key.make_record()] if retry_key else ()) as position:
            try:
                result = apply(served)
            except RequestError as error:
                journal.discard_entry(position)
                if served.version == version:
                    raise
                failure = error
            except ClusterUnavailableError:
                journal.discard_entry(position)
                if served.version == version:
                    raise
                failure = RequestError(
                    HTTPStatus.SERVICE_UNAVAILABLE, "A partition was lost, and the request was not learned."
                )
            except MemoryError:
                failure = RequestError(
                    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                    "The service ran out of memory, and has not learned this request. Send fewer rows.",
                )
            else:
                journal.commit_entry(position)
                return result
        # The failed call's arrays have been released by now.
        journal.quarantine_entry(position, "ran out of memory")
        self._reload_model()
        raise failure


def _has_many_distinct_rows(rows: list[Row]) -> bool:
    distinct_rows = set()
    for row in rows:
        distinct_rows.add(tuple(row.values()))
        if len(distinct_rows) >= MIN_DISTINCT_ROWS_OF_RETRY:
            return True
    return False
