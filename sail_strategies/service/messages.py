"""The bodies of requests and responses. They validate a request's shape, and define the OpenAPI schema."""

from http import HTTPStatus
from itertools import chain
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ..engine import LabelOutcome
from .errors import RequestError, make_invalid_request_error

MAX_TABLE_CELLS = 10_000_000
"""The limit on the table that a request's rows make, and on the probabilities in a response."""
MIN_ROWS_TO_COUNT_CELLS = 200
"""Fewer rows cannot make a table that is much larger than their body."""
MAX_HORIZON = 10_000
"""Over a year of hours."""
MAX_QUANTILES = 99

Value = float | int | str | bool | None
RowId = int | str
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Row = dict[str, Value]
Label = Value | dict[str, Value]
"""With several targets, a row's labels are an object with a key for each."""
Bounds = tuple[float | None, float | None]
RequestT = TypeVar("RequestT", bound="RequestBody")


class RequestBody(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class RowsRequest(RequestBody):
    """A request in which each list has one item for each row."""

    @model_validator(mode="after")
    def _validate_sizes(self) -> Self:
        lengths = {name: len(value) for name, value in vars(self).items() if type(value) is list}
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{length} {name}" for name, length in lengths.items())
            raise make_invalid_request_error(f"The lengths differ: there are {counts}.")
        check_table_size(vars(self).get("rows", []))
        return self

    def split_rows(self, chunk_size: int) -> list[Self]:
        """Return requests of at most `chunk_size` consecutive rows, which together equal this one."""
        lists = {name: value for name, value in vars(self).items() if type(value) is list}
        row_count = len(next(iter(lists.values())))
        if row_count <= chunk_size:
            return [self]
        return [
            self.model_copy(update={name: items[start : start + chunk_size] for name, items in lists.items()})
            for start in range(0, row_count, chunk_size)
        ]


class TrainRequest(RowsRequest):
    rows: list[Row]
    labels: list[Label] | None = Field(
        None, description="One for each row; null if it has none. Optional for anomalies and clustering."
    )
    weights: list[Weight] | None = Field(None, description="One for each row.")


class PredictRequest(RowsRequest):
    rows: list[Row]
    ids: list[RowId] | None = Field(None, description="With ids, the rows wait for `/label`.")
    probabilities: bool = Field(False, description="For a classification: add each class's probability.")
    interval: float | None = Field(
        None, gt=0, lt=1, description="For a regression: add an interval with this coverage."
    )
    explain: int | None = Field(None, ge=1, description="Add up to this many reasons for each prediction.")


class LabelRequest(RowsRequest):
    ids: list[RowId]
    labels: list[Label] = Field(description="One for each id. With null, the row goes on waiting.")
    weights: list[Weight] | None = Field(None, description="One for each id.")
    force: bool = Field(False, description="Also accept a label that the id had before a correction.")


class ForecastRequest(RequestBody):
    horizon: int | None = Field(
        None,
        ge=1,
        le=MAX_HORIZON,
        description="The number of steps. By default the model's, or that of `rows`.",
    )
    rows: list[Row] | None = Field(
        None, description="The inputs that are known for the future, with the time."
    )
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = Field([], max_length=MAX_QUANTILES)
    group_by: list[str] | None = Field(None, description="Give the total of each group. `[]` is one group.")


class RollbackRequest(RequestBody):
    version: int = Field(description="One of those in `/versions`.")


class ErrorCost(RequestBody):
    actual: int | str | bool
    predicted: int | str | bool
    cost: float


class DecisionRequest(RequestBody):
    threshold: float | dict[str, float] | None = Field(
        None, description='The probability from which the positive class is predicted, or `{"fraud": 0.2}`.'
    )
    costs: dict[str, float] | list[ErrorCost] | None = Field(
        None, description='`{"false_positive": 1, "false_negative": 20}`, or the cost of each error.'
    )

    def to_parameters(self) -> dict[str, Any]:
        """Return `threshold` and `costs` as `SAILAutoPipeline` takes them."""
        costs: Any = self.costs
        if isinstance(self.costs, list):
            costs = {(error.actual, error.predicted): error.cost for error in self.costs}
        return {"threshold": self.threshold, "costs": costs}


class VersionResponse(BaseModel):
    version: int = Field(description="Rises whenever the model learns, and with each rollback.")


class TrainResponse(VersionResponse):
    repeated: bool = Field(description="Whether this was a retry, which changed nothing.")


class Reason(BaseModel):
    target: str | None = Field(None, description="Only with several targets.")
    feature: str
    value: Value
    contribution: float = Field(description="To the predicted value, or the predicted class's probability.")


class PredictResponse(VersionResponse):
    predictions: list[Label] = Field(
        description="Null until the first labelled row has arrived. With several targets, each item of the "
        "response's lists is an object with a key for each target, and so is `classes`."
    )
    classes: list[Value] | dict[str, list[Value]] | None = Field(
        None, description="The order of each row's probabilities."
    )
    probabilities: list[list[float] | dict[str, list[float]]] | None = None
    anomaly_scores: list[float] | None = Field(None, description="For anomalies: higher is more anomalous.")
    intervals: list[Bounds | dict[str, Bounds]] | None = None
    reasons: list[list[Reason]] | None = Field(
        None, description="For each row, the largest first. An anomaly alert has them even without `explain`."
    )


class ForecastResponse(VersionResponse):
    forecasts: list[Row] = Field(
        description='The entity columns, the time, "step", "prediction", "mean", and each quantile.'
    )


class LabelResponse(VersionResponse):
    outcomes: list[LabelOutcome]
    counts: dict[str, int]


class StatusResponse(VersionResponse):
    rows: int = Field(description="The labelled rows that have been learned.")
    pending: int = Field(description="The rows that wait for their labels.")
    expired: int = Field(description="The rows that were dropped while they waited.")
    task: str | None
    targets: dict[str, str | None] | None = Field(None, description="The task of each of several targets.")
    columns: dict[str, str]
    metrics: dict[str, float | None]
    metrics_coverage: float | None = Field(description="The share of the rows that `metrics` covers.")
    recent_metrics: dict[str, float | None]
    estimated_metrics: dict[str, float | None]
    events: dict[str, int]
    members: list[dict[str, Any]]
    threshold: float | dict[str, float] | None
    costs: dict[str, float] | list[ErrorCost] | None
    checkpoint: int = Field(description="The version of the latest checkpoint.")
    checkpoint_error: str | None = Field(description="Why the latest attempt to save one failed.")
    recovery: list[str] = Field(description="The damage that this process has found and repaired.")


class ErrorResponse(BaseModel):
    detail: str
    row: int | None = Field(None, description="The index of the offending row.")
    column: str | None = Field(None, description="The name of the offending column.")


def check_table_size(rows: list[Row]) -> None:
    """Reject `rows` that have so many different keys that their table would be far larger than the body."""
    if len(rows) > MIN_ROWS_TO_COUNT_CELLS:
        check_cell_count(len(rows) * len(set(chain.from_iterable(rows))))


def check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_TABLE_CELLS:
        raise RequestError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"The request makes a table of {cell_count:,} cells, and the limit is {MAX_TABLE_CELLS:,}. "
            "Send fewer rows at a time.",
        )


def parse_request(request_type: type[RequestT], body: bytes) -> RequestT:
    """Parse `body`, or raise a `RequestError` that locates its first invalid value."""
    try:
        return request_type.model_validate_json(body)
    except ValidationError as validation_error:
        error = validation_error.errors(include_url=False, include_input=False)[0]
    match error["loc"]:
        case ("rows", int(row), column, *_):
            raise make_invalid_request_error("A value is a number, text, true, false or null.", row, column)
        case ("labels", int(row), *_):
            detail = (
                "A label is a number, text, true, false or null. Several targets take an object of those."
            )
            name = "labels"
        case ("ids", int(row), *_):
            detail = "An id is text or a whole number."
            name = "ids"
        case (str(name), int(row), *_):
            detail = f"{error['msg']}."
        case (name_or_index, *_):
            fields = ", ".join(request_type.model_fields) or "none"
            raise make_invalid_request_error(f"{name_or_index!r}: {error['msg']}. The fields are: {fields}.")
        case _:
            raise make_invalid_request_error(f"The body must be one JSON object. {error['msg']}.")
    raise RequestError(HTTPStatus.UNPROCESSABLE_ENTITY, f"Row {row} of {name}: {detail}", row)
