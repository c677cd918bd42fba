"""Events, and the callbacks that receive them."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .data.batch import Batch, Prediction
from .storage.persistent import Persistent

MAX_EVENTS = 2000
UNUSED_PARAMETER = "(unused)"
"""The value shown for a parameter that a search's winner does not have. None would be a valid value."""

logger = logging.getLogger("sail_strategies")
logger.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Event(Persistent, tag="event"):
    """Something that happened to a model.

    Attributes
    ----------
    kind : str
        What happened, such as "drift" or "search".
    row : int
        The number of labelled rows before it.
    details : dict
        Plain data, fit for JSON.
    seconds : float
        How long it took.
    """

    kind: str
    row: int
    details: dict[str, Any] = field(default_factory=dict)
    seconds: float = field(default=0.0, compare=False)


@dataclass(frozen=True)
class Corrections:
    """Rows whose labels have been corrected. Each field has one entry for each row.

    Attributes
    ----------
    row_numbers : ndarray
        The rows' numbers among the labelled rows, as floats. NaN for a row that has not been learned yet.
    scored_row_numbers : ndarray
        Their numbers among the scored rows, likewise.
    sequence_numbers : ndarray
        Their numbers among the observed rows.
    call_ends : ndarray
        The sequence number that follows the last row of the call in which each was observed.
    prediction : Prediction
        What was served for them.
    previous_y, y : ndarray
        The old and the new labels, in the form of `Batch.y`.
    """

    row_numbers: np.ndarray
    scored_row_numbers: np.ndarray
    sequence_numbers: np.ndarray
    call_ends: np.ndarray
    prediction: Prediction
    previous_y: np.ndarray
    y: np.ndarray

    def __getitem__(self, index: Any) -> "Corrections":
        return Corrections(**{name: values[index] for name, values in vars(self).items()})


def get_changed_params(search_event: Event) -> dict[str, tuple[Any, Any]]:
    """Return the previous and the new value of each parameter that a "search" event has changed."""
    previous = search_event.details.get("previous_params") or {}
    best = search_event.details.get("best_params") or {}
    changes = {}
    for name in best | previous:
        values = (previous.get(name, UNUSED_PARAMETER), best.get(name, UNUSED_PARAMETER))
        if values[0] != values[1]:
            changes[name] = values
    return changes


def to_plain_data(value: Any) -> Any:
    """Convert `value` to types that JSON has. Any other object becomes its `repr`, on one line."""
    if isinstance(value, dict):
        return {str(name): to_plain_data(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(item) for item in value]
    if type(value).__module__ == "numpy":
        return value.tolist()
    if isinstance(value, bool | int | float | str | None):
        return value
    return " ".join(repr(value).split())


def replace_non_finite(value: Any) -> Any:
    """Return plain data with None in place of NaN and infinity, which JSON does not have."""
    if isinstance(value, dict):
        return {name: replace_non_finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Callback:
    """Override the hooks you need. They run inside `train` and `label`, and may read the model.

    An exception in a hook is recorded as a "callback_failed" event, and training continues.
    """

    def on_batch(self, model: Any, rows: Batch, prediction: Prediction | None) -> None:
        """Runs once a labelled batch is scored and learned.

        Parameters
        ----------
        model : SAILAutoPipeline
            The model that learned it.
        rows : Batch
            The rows and their labels.
        prediction : Prediction or None
            What was predicted for them; None for rows that were not scored.
        """

    def on_corrections(self, model: Any, corrections: Corrections) -> None:
        """Runs when labels of rows that have been scored are corrected.

        Parameters
        ----------
        model : SAILAutoPipeline
            The model, whose metrics already use the new labels.
        corrections : Corrections
            The rows, with their old and new labels.
        """

    def on_event(self, model: Any, event: Event) -> None:
        """Runs as each event happens.

        Parameters
        ----------
        model : SAILAutoPipeline
            The model that it happened to.
        event : Event
            What happened.
        """

    def on_action(self, model: Any, action: str, started_ns: int, ended_ns: int) -> None:
        """Runs after each completed action of the strategy.

        Parameters
        ----------
        model : SAILAutoPipeline
            The model whose strategy acted.
        action : str
            The action's name.
        started_ns, ended_ns : int
            When it began and ended, as `time.time_ns` gives them.
        """


class FunctionCallback(Callback):
    """Adapts a function that takes an `Event` to the `Callback` interface."""

    def __init__(self, function: Callable[[Event], object]) -> None:
        self.function = function

    def on_event(self, model: Any, event: Event) -> None:
        self.function(event)


class EventLog(Persistent, tag="event_log"):
    """Keeps the latest events, counts them all, and passes everything on to logging and the callbacks."""

    unsaved = ("model", "callbacks", "_target")
    _target: Hashable | None = None
    model: Any = None
    callbacks: tuple[Callback, ...] = ()

    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self.counts: Counter[str] = Counter()
        self.row_count = 0

    def connect(self, model: Any, constructor_callbacks: Any, added_callbacks: Iterable[Any]) -> None:
        """Set the callbacks, and the `model` that is passed to them."""
        if isinstance(constructor_callbacks, Iterator):
            raise TypeError("callbacks must be a list or a tuple: an iterator can be read only once.")
        if isinstance(constructor_callbacks, Callback) or callable(constructor_callbacks):
            constructor_callbacks = [constructor_callbacks]
        self.callbacks = tuple(map(_as_callback, [*(constructor_callbacks or ()), *added_callbacks]))
        self.model = model

    def set_target(self, name: Hashable) -> None:
        """Add the detail "target" to every later event, as a model with several targets does."""
        self._target = name

    def set_row_count(self, row_count: int) -> None:
        self.row_count = row_count

    def emit(self, event: Event) -> None:
        """Store `event`, log it, and pass it to the callbacks."""
        if self._target is not None:
            event = replace(event, details={"target": to_plain_data(self._target), **event.details})
        self.events.append(event)
        self.counts[event.kind] += 1
        level = logging.WARNING if event.kind.endswith("_failed") else logging.INFO
        logger.log(level, "%s at row %d: %s", event.kind, event.row, event.details)
        self.notify("on_event", event)

    def notify(self, hook: str, *args: Any) -> None:
        """Call the method named `hook` of each callback. An exception becomes a "callback_failed" event."""
        for callback in self.callbacks:
            try:
                getattr(callback, hook)(self.model, *args)
            except Exception as error:
                self._record_failure({"callback": type(callback).__name__, "error": repr(error)})

    def _record_failure(self, details: dict[str, Any]) -> None:
        # A callback that fails on every batch must not push the real events out of the log.
        failures = self.counts["callback_failed"] + 1
        if failures.bit_count() == 1:
            self.emit(Event("callback_failed", self.row_count, {**details, "failures": failures}))
        else:
            self.counts["callback_failed"] = failures


def _as_callback(callback: Any) -> Callback:
    if isinstance(callback, Callback):
        return callback
    if isinstance(callback, type) or not callable(callback):
        raise TypeError(f"callbacks takes Callback instances and functions; got {callback!r}.")
    return FunctionCallback(callback)
