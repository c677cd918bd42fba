"""The program that runs background jobs; `jobs.py` starts it.

It is run by path and imports nothing from this package, so that it detects its parent's exit from the start.
Requests arrive on standard input and replies leave on standard output, each as one pickled `bytes`.
"""

import io
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from typing import IO, Any

import cloudpickle

STDIN = 0
STDOUT = 1
STDERR = 2


def terminate_process_group(leader_pid: int) -> None:
    """Terminate a worker and every process that it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader_pid)], capture_output=True, check=False)
    else:
        # Not SIGKILL: joblib's resource tracker must outlive the others to remove their shared memory.
        os.killpg(leader_pid, signal.SIGTERM)


class _ReplyPickler(cloudpickle.Pickler):
    """Pickles the request's classes and functions by their index in `definitions`, and not by value.

    Loading a copy would rebind the methods of the user's class to a snapshot of their script's globals.
    """

    def __init__(self, file: IO[bytes], definitions: list[Any]) -> None:
        super().__init__(file)
        self._index_by_id = {id(definition): index for index, definition in enumerate(definitions)}

    def persistent_id(self, obj: Any) -> int | None:
        return self._index_by_id.get(id(obj))


def _serialize_reply(payload: Any, traceback_text: str | None, definitions: list[Any]) -> bytes:
    """Pickle `traceback_text`, which is None on success, and then `payload`: the result or the exception."""
    reply = io.BytesIO()
    pickle.dump(traceback_text, reply)
    _ReplyPickler(reply, definitions).dump(payload)
    return reply.getvalue()


def _serialize_error(error: BaseException, definitions: list[Any]) -> bytes:
    return _serialize_reply(error, "".join(traceback.format_exception(error)), definitions)


def _handle_request(request: bytes) -> bytes:
    """Adopt the caller's process context, call the function in `request`, and return the reply."""
    definitions: list[Any] = []
    try:
        stream = io.BytesIO(request)
        working_directory, import_paths, arguments, environment = pickle.load(stream)
        sys.path[:] = import_paths
        sys.argv[:] = arguments
        os.environ.update(environment)
        os.chdir(working_directory)
        unpickler = pickle.Unpickler(stream)
        function = unpickler.load()
        definitions = unpickler.load()
        return _serialize_reply(function(), None, definitions)
    except BaseException as error:
        try:
            return _serialize_error(error, definitions)
        except Exception:  # The exception cannot be pickled.
            return _serialize_error(RuntimeError(f"{type(error).__name__}: {error}"), definitions)


def _read_requests(request_pipe: IO[bytes], requests: queue.SimpleQueue[bytes]) -> None:
    """Queue each request, and terminate this process group when `request_pipe` closes."""
    try:
        while True:
            requests.put(pickle.load(request_pipe))
    finally:  # The pipe closes when the parent exits, even if it was killed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR)  # Ray would log the signal.
        terminate_process_group(os.getpid())
        os._exit(1)


def _serve_requests() -> None:
    request_pipe = os.fdopen(os.dup(STDIN), "rb")
    reply_pipe = os.fdopen(os.dup(STDOUT), "wb")
    # Redirect the standard streams, so that a job cannot read from or write to the two pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)
    os.dup2(STDERR, STDOUT)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(request_pipe, requests), daemon=True).start()
    while True:
        pickle.dump(_handle_request(requests.get()), reply_pipe)
        reply_pipe.flush()


if __name__ == "__main__":
    _serve_requests()
