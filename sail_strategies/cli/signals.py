"""Ctrl-C and SIGTERM stop a run between two batches, where a checkpoint is exact."""

import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

T = TypeVar("T")
SIGNAL_EXIT_CODE_BASE = 128


class StopRequested(BaseException):
    """The process has received SIGINT or SIGTERM."""

    def __init__(self, signal_number: int) -> None:
        self.exit_code = SIGNAL_EXIT_CODE_BASE + signal_number


class StopSignalHandler:
    """A context that turns a signal into `StopRequested`, deferred while a batch is being processed.

    A second signal raises `KeyboardInterrupt` at once.
    """

    def __init__(self) -> None:
        self._received_signal = 0
        self._is_between_batches = True
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def stop_between_batches(self, batches: Iterable[T]) -> Iterator[T]:
        """Yield `batches`. After a signal, raise in place of the next one, even if a pipe is silent."""
        for batch in batches:
            self._is_between_batches = False
            yield batch
            self._is_between_batches = True
            if self._received_signal:
                raise StopRequested(self._received_signal)
        self._is_between_batches = False

    def _handle_signal(self, number: int, frame: Any) -> None:
        if self._received_signal:
            raise KeyboardInterrupt
        self._received_signal = number
        if self._is_between_batches:
            raise StopRequested(number)
