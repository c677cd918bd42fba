"""Collects the callback calls of a partition's model, so that the driver can repeat them."""

from dataclasses import dataclass
from typing import Any

from ..data.batch import Batch, Prediction
from ..events import Callback, Corrections, Event


@dataclass(frozen=True)
class Notice:
    """One call of a callback.

    Attributes
    ----------
    hook : str
        The name of the method of `Callback`.
    arguments : tuple
        Its arguments after the model.
    row_count : int
        The partition's labelled rows at the time.
    """

    hook: str
    arguments: tuple[Any, ...]
    row_count: int


class NoticeCollector(Callback):
    """Keeps every event. It keeps the other calls only on request, since they hold rows."""

    def __init__(self) -> None:
        self._notices: list[Notice] = []
        self._keeps_all_hooks = False

    def start_collecting(self, keeps_all_hooks: bool) -> None:
        """Discard the notices so far."""
        self._notices = []
        self._keeps_all_hooks = keeps_all_hooks

    def get_notices(self) -> list[Notice]:
        return self._notices

    def on_event(self, model: Any, event: Event) -> None:
        self._notices.append(Notice("on_event", (event,), model.rows_seen))

    def on_batch(self, model: Any, rows: Batch, prediction: Prediction | None) -> None:
        if self._keeps_all_hooks:
            rows = Batch(
                rows.schema, rows.numbers, rows.texts, rows.y, rows.weights, naive_errors=rows.naive_errors
            )
            prediction = prediction and extract_served_fields(prediction)
            self._notices.append(Notice("on_batch", (rows, prediction), model.rows_seen))

    def on_corrections(self, model: Any, corrections: Corrections) -> None:
        if self._keeps_all_hooks:
            self._notices.append(Notice("on_corrections", (corrections,), model.rows_seen))

    def on_action(self, model: Any, action: str, started_ns: int, ended_ns: int) -> None:
        if self._keeps_all_hooks:
            self._notices.append(Notice("on_action", (action, started_ns, ended_ns), model.rows_seen))


def extract_served_fields(prediction: Prediction) -> Prediction:
    """Return `prediction` without the fields that only its own model can interpret."""
    return Prediction(
        prediction.values,
        prediction.probabilities,
        interval=prediction.interval,
        labelled_row_count=prediction.labelled_row_count,
    )
