"""Applies the journal's entries to a model that lacks them."""

from collections.abc import Container

from pydantic_core import from_json

from .errors import RequestError, describe_error, reject_invalid_input
from .journal import Entry, Journal
from .messages import LabelRequest, PredictRequest, TrainRequest, parse_request
from .prediction_group import PredictionGroup
from .served_model import ServedModel


def replay_journal(
    served: ServedModel, journal: Journal, after_position: int, uncommitted_positions: Container[int] = ()
) -> None:
    """Apply the entries after `after_position` to `served`. An entry that it refuses is quarantined.

    Each of `uncommitted_positions` is committed once it has been applied.
    """
    for position, entry in journal.iter_entries(after_position):
        try:
            with reject_invalid_input():
                _apply_entry(served, entry)
        except RequestError as error:
            journal.quarantine_entry(position, f"was refused on replay ({describe_error(error)})")
        if position in uncommitted_positions:
            journal.commit_entry(position)


def _apply_entry(served: ServedModel, entry: Entry) -> None:
    match entry.operation:
        case "train":
            served.train(parse_request(TrainRequest, entry.body))
        case "label":
            served.label(parse_request(LabelRequest, entry.body))
        case "close_label_windows":
            served.close_label_windows()
        case "predict":
            _record_served_rows(served, entry)


def _record_served_rows(served: ServedModel, entry: Entry) -> None:
    """Store the rows of `entry` again, with the prediction that was served for them."""
    requests = [PredictRequest.model_validate(body) for body in from_json(entry.body)]
    if requests[0].interval:
        served.recorder.set_requested_coverage(requests[0].interval)
    for request in requests:
        request.interval = None  # The served bounds are in the entry.
        request.explain = None
    with served.engine.lock_for_reading(requires_model=False) as predictor:
        schema = predictor.state.schema
        try:
            group = PredictionGroup(predictor, requests, served)
        except ValueError:
            if schema is None:
                raise
            # Another version of the model, which had other columns, served these rows.
            for request in requests:
                request.rows = [
                    {str(name): row.get(str(name)) for name in schema.names} for row in request.rows
                ]
            group = PredictionGroup(predictor, requests, served)
        group.restore_prediction(from_json(entry.served) or None)
        group.record_rows()
