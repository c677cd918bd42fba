"""The Ray actor of a partition, and the messages that it exchanges.

An actor's state has a version, which each change increments. A call states the version that it expects. An
actor that Ray has restarted, or that has applied a change which the driver gave up, has another version.
It then answers None, and the driver restores it. So no change is ever applied twice.
"""

import os
import pickle
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle

from ..search.ray.driver import replace_ray_error
from .notices import Notice
from .partition import Partition, PartitionStatus

INVALID_VERSION = -1


@dataclass(frozen=True)
class Request:
    """The serialized call `function(partition, ...)`. Later changes to its arguments do not affect a replay.

    Attributes
    ----------
    header : bytes
        The function and its arguments.
    payload : bytes or None
        The function's keyword argument `payload`: pickled rows. A query and the change that follows it have
        the same payload, which is sent once.
    """

    header: bytes
    payload: bytes | None = None

    @property
    def byte_count(self) -> int:
        return len(self.header) + len(self.payload or b"")


def encode_request(
    function: Callable[..., Any], *arguments: Any, payload: bytes | None = None, **keywords: Any
) -> Request:
    return Request(cloudpickle.dumps((function, arguments, keywords)), payload)


@dataclass(frozen=True)
class Call:
    """A request for one partition.

    Attributes
    ----------
    request : Request
        What to run.
    version : int
        The version that the partition must be at.
    is_change : bool
        Whether the request may change the partition.
    reports_all_hooks : bool
        Whether the reply is to have a notice for every callback hook, and not only for events.
    needs_checkpoint : bool
        Whether to return a checkpoint of the state after the request.
    reuses_payload : bool
        Whether the request's payload is left out, because it is the last one that the actor has received.
    """

    request: Request
    version: int
    is_change: bool = False
    reports_all_hooks: bool = False
    needs_checkpoint: bool = False
    reuses_payload: bool = False


@dataclass
class Reply:
    """The outcome of one request.

    Attributes
    ----------
    value : object
        What the function returned.
    error : Exception or None
        What it raised instead.
    error_traceback : str
        The actor's process id, and the traceback of `error`.
    status : PartitionStatus or None
        The partition after a change.
    notices : list of Notice
        What the model passed to its callbacks.
    warnings : list of Warning
        What it warned of.
    cpu_seconds : float
        The CPU time of the request, which is also what a replay would take.
    """

    value: Any = None
    error: Exception | None = None
    error_traceback: str = ""
    status: PartitionStatus | None = None
    notices: list[Notice] = field(default_factory=list)
    warnings: list[Warning | str] = field(default_factory=list)
    cpu_seconds: float = 0.0

    def raise_error(self) -> None:
        """Raise `error`, if there is one, with the actor's traceback as its cause."""
        if self.error:
            raise self.error from RuntimeError(self.error_traceback)


class PartitionActor:
    """Runs requests on one `Partition`."""

    def __init__(self) -> None:
        self.discard_state()

    def discard_state(self) -> None:
        """Free the partition's memory. The actor then refuses calls until it is restored."""
        self._partition = Partition()
        self._version = INVALID_VERSION
        self._last_payload: bytes | None = None

    def run_call(self, call: Call, shard: Any) -> tuple[bytes, bytes | None] | None:
        """Return the pickled `Reply` and any checkpoint, or None if the state is not at `call.version`."""
        if call.version != self._version:
            return None
        if call.is_change:
            self._version = INVALID_VERSION  # Stays so if the request fails halfway.
        request = replace(call.request, payload=self._last_payload) if call.reuses_payload else call.request
        self._last_payload = request.payload or self._last_payload
        partition = self._partition
        partition.collector.start_collecting(call.reports_all_hooks)
        reply = Reply()
        checkpoint = None
        cpu_start = time.process_time()
        with warnings.catch_warnings(record=True) as caught_warnings:
            try:
                reply.value = self._apply_request(request, shard)
                reply.status = partition.get_status() if call.is_change else None
                checkpoint = partition.save_checkpoint() if call.needs_checkpoint else None
                self._version = call.version + 1 if call.is_change else call.version
            except Exception as error:
                reply.error = _make_portable(replace_ray_error(error))
                reply.error_traceback = f"In the actor with pid {os.getpid()}:\n{traceback.format_exc()}"
        reply.cpu_seconds = time.process_time() - cpu_start
        reply.notices = partition.collector.get_notices()
        reply.warnings = [warning.message for warning in caught_warnings]
        return cloudpickle.dumps(reply), checkpoint

    def restore_state(
        self, checkpoint: bytes | None, journal: list[Request], version: int, import_paths: list[str]
    ) -> None:
        """Load `checkpoint`, replay the requests in `journal`, and call the result `version`.

        `import_paths` are the driver's, for the user's own modules.
        """
        sys.path.extend(path for path in import_paths if path not in sys.path)
        self.discard_state()
        if checkpoint is not None:
            self._partition.load_checkpoint(checkpoint)
        with warnings.catch_warnings(action="ignore"):
            for request in journal:
                self._apply_request(request, None)
        self._version = version

    def _apply_request(self, request: Request, shard: Any) -> Any:
        function, arguments, keywords = pickle.loads(request.header)
        if request.payload is not None:
            keywords["payload"] = request.payload
        if shard is not None:
            keywords["shard"] = shard
        return function(self._partition, *arguments, **keywords)


def _make_portable(error: Exception) -> Exception:
    """Return `error`, or a `RuntimeError` if it does not survive pickling."""
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
