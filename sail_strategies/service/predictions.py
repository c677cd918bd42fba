"""Handles `/predict`: groups small requests, splits large ones, and journals what is served."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from ..distributed import PartitionedPipeline
from ..engine import Predictor
from ..engine.row_ids import check_unique_ids
from .errors import RequestError, reject_invalid_input
from .journal import Entry, JournalError
from .journaled_model import JournaledModel
from .messages import PredictRequest, check_cell_count, parse_request
from .prediction_group import PredictionGroup
from .retries import RetryKey, make_retry_key
from .served_model import MIN_CHUNK_ROWS, compute_chunk_size

ROW_FIELDS = ("predictions", "probabilities", "anomaly_scores", "intervals", "reasons")
"""The fields of a response that have one item for each row."""


@dataclass(eq=False, slots=True)
class PredictCall:
    """One request to `/predict`, and later its response or its error."""

    body: bytes
    idempotency_key: str | None
    request: PredictRequest = field(init=False)
    retry_key: RetryKey | None = None
    """Only a request with ids has one."""
    response: bytes = b""
    error: Exception | None = None

    def parse_body(self) -> None:
        self.request = parse_request(PredictRequest, self.body)
        if self.request.ids:
            self.retry_key = make_retry_key("predict", self.body, self.idempotency_key)

    def get_response(self) -> bytes:
        """Return the body of the response, or raise the error."""
        if self.error:
            raise self.error
        return self.response


class PredictionHandler:
    """Answers `/predict` from the model of `state`. Any thread may use it."""

    def __init__(self, state: JournaledModel) -> None:
        self._state = state

    @property
    def waits_for_learning(self) -> bool:
        """Whether a prediction waits for a training step, as in a model that has no read replica."""
        return isinstance(self._state.served.model, PartitionedPipeline)

    def answer_calls(self, calls: list[PredictCall]) -> None:
        """Set the response or the error of each of `calls`."""
        with self._state.prediction_lock:
            for call in calls:
                try:
                    call.parse_body()
                except RequestError as error:
                    call.error = error
            for group in self._group_calls([call for call in calls if not call.error]):
                if len(group) > 1:
                    with suppress(Exception):  # Each call is then tried alone, to find the invalid one.
                        self._answer_group(group)
                for call in group:
                    if not call.response:
                        self._answer_alone(call)

    def _group_calls(self, calls: list[PredictCall]) -> Iterable[list[PredictCall]]:
        """Group the `calls` that have the same options and keys, up to `MIN_CHUNK_ROWS` rows in a group."""
        served = self._state.served
        # A row's anomaly score depends on the earlier rows of its call, which must not be other clients'.
        if len(calls) == 1 or served.engine.schema is None or hasattr(served.model, "score_anomalies"):
            return [[call] for call in calls]
        groups: dict[object, list[PredictCall]] = {}
        row_count = 0
        for call in calls:
            request = call.request
            group_key: object = call
            row_count += len(request.rows)
            if 0 < len(request.rows) <= MIN_CHUNK_ROWS and not request.explain:
                names = request.rows[0].keys()
                if all(row.keys() == names for row in request.rows):
                    options = (request.ids is None, request.probabilities, request.interval)
                    group_key = (frozenset(names), options, row_count // MIN_CHUNK_ROWS)
            groups.setdefault(group_key, []).append(call)
        return groups.values()

    def _answer_alone(self, call: PredictCall) -> None:
        try:
            if len(call.request.rows) > compute_chunk_size(self._state.served.engine.schema):
                self._answer_in_chunks(call)
            else:
                self._answer_group([call])
        except Exception as error:
            call.error = error

    def _answer_group(self, calls: list[PredictCall]) -> None:
        with self._state.served.engine.lock_for_reading(requires_model=False) as predictor:
            self._predict_and_record(calls, predictor)

    def _answer_in_chunks(self, call: PredictCall) -> None:
        """Answer `call` as consecutive requests. If it is interrupted, its retry repeats none of them."""
        request = call.request
        engine = self._state.served.engine
        # The lock keeps one version, and so one list of classes, for all chunks.
        with engine.lock_for_reading(requires_model=False) as predictor:
            schema = predictor.state.schema
            chunk_calls = []
            for index, chunk in enumerate(request.split_rows(compute_chunk_size(schema))):
                chunk_key = call.idempotency_key and f"{call.idempotency_key}\n{index}"
                chunk_call = PredictCall(chunk.model_dump_json().encode(), chunk_key)
                chunk_call.parse_body()
                chunk_call.response = self._find_earlier_response(chunk_call, predictor)
                chunk_calls.append(chunk_call)
            new_calls = [chunk_call for chunk_call in chunk_calls if not chunk_call.response]
            self._validate_whole_request(request, new_calls, predictor)
            for chunk_call in new_calls:
                with engine.lock_for_reading(requires_model=False) as chunk_predictor:
                    self._predict_and_record([chunk_call], chunk_predictor)
        call.response = _concatenate_responses([chunk_call.response for chunk_call in chunk_calls])

    def _validate_whole_request(
        self, request: PredictRequest, new_calls: list[PredictCall], predictor: Predictor
    ) -> None:
        """Raise now for anything that would make one of `new_calls`, the chunks of `request`, fail."""
        state = predictor.state
        if request.probabilities and state.schema:
            check_cell_count(len(request.rows) * len(state.schema.classes))
        with reject_invalid_input():
            X = self._state.served.converter.convert_rows(request.rows, state.schema)
            state.read_rows(X, will_be_stored=request.ids is not None)
            check_unique_ids(list(request.ids or ()))
            state.row_log.check_new_ids([row_id for call in new_calls for row_id in call.request.ids or ()])

    def _predict_and_record(self, calls: list[PredictCall], predictor: Predictor) -> None:
        """Answer the retries among `calls` from the journal, and the others with one call of the model."""
        for call in calls:
            call.response = self._find_earlier_response(call, predictor)
        calls = [call for call in calls if not call.response]
        if not calls:
            return
        served = self._state.served
        with reject_invalid_input():
            group = PredictionGroup(predictor, [call.request for call in calls], served)
            responses = group.build_responses()
        if group.has_rows:
            self._record_group(group, calls, responses)
            if calls[0].request.interval:
                served.recorder.set_requested_coverage(calls[0].request.interval)
        for call, response in zip(calls, responses, strict=True):
            call.response = response

    def _record_group(self, group: PredictionGroup, calls: list[PredictCall], responses: list[bytes]) -> None:
        """Journal the rows of `group`, and store them in the model."""
        journal = self._state.journal
        entry = Entry("predict", b"[%b]" % b",".join(call.body for call in calls), group.export_prediction())
        records = [
            call.retry_key.make_record(response)
            for call, response in zip(calls, responses, strict=True)
            if call.retry_key
        ]
        # Storing a few rows cannot exhaust the memory, so their entry saves the second write.
        is_small = len(calls[0].request.rows) <= MIN_CHUNK_ROWS
        try:
            position = journal.append_entry(
                entry, records, committed=is_small, sync=is_small and bool(records)
            )
        except JournalError:
            if records:
                raise
            group.record_rows()  # No label can refer to these rows by id, so a full disk does not stop them.
            return
        try:
            group.record_rows()
        except Exception:
            journal.discard_entry(position)
            raise
        if not is_small:
            journal.commit_entry(position)

    def _find_earlier_response(self, call: PredictCall, predictor: Predictor) -> bytes:
        """Return the response that `call` has had before, or nothing if it is a new request.

        Without an idempotency key, the same body is a new request once none of its ids is pending.
        """
        stored = call.retry_key and call.retry_key.find_response(self._state.journal)
        if not stored:
            return b""
        if call.idempotency_key:
            return stored.content
        replica_ids = predictor.state.row_log.pending
        primary_ids = self._state.served.model.pending_ids
        is_pending = any(row_id in replica_ids or row_id in primary_ids for row_id in call.request.ids or ())
        return stored.content if is_pending else b""


def _concatenate_responses(responses: list[bytes]) -> bytes:
    joined: dict[str, Any] = {}
    for response in responses:
        for name, value in from_json(response).items():
            if name in ROW_FIELDS:
                joined.setdefault(name, []).extend(value)
            else:
                joined[name] = value
    return to_json(joined)
