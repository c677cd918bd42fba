"""Real processes that start in a tenth of a second, forked from one that has done the imports.

Their tests are in the xdist group "forks", so that the imports are done once. A fork runs no exit handlers.
"""

import multiprocessing
import os
import sys
from contextlib import suppress

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "sail_strategies.cli.commands",
        "sail_strategies.cli.serve",
        "sail_strategies.service.app",
        "sail_strategies.reporting.report",
        "lightgbm",
        "numba",
        "pydantic.v1",
        "uvicorn",
        "uvicorn.protocols.http.httptools_impl",
        "uvloop",
    ]
)


class Fork:
    """Calls a function in a new process, whose standard streams are pipes."""

    def __init__(self, function, *arguments):
        stdin, stdin_writer = FORKS.Pipe(duplex=False)
        stdout_reader, stdout = FORKS.Pipe(duplex=False)
        stderr_reader, stderr = FORKS.Pipe(duplex=False)
        self.process = FORKS.Process(
            target=_call_with_pipes, args=((stdin, stdout, stderr), function, arguments)
        )
        self.process.start()
        self.stdin = os.fdopen(os.dup(stdin_writer.fileno()), "w")
        self.stdout = os.fdopen(os.dup(stdout_reader.fileno()))
        self.stderr = os.fdopen(os.dup(stderr_reader.fileno()))
        for connection in stdin, stdin_writer, stdout_reader, stdout, stderr_reader, stderr:
            connection.close()

    def send_signal(self, signal_number):
        if self.process.is_alive():
            with suppress(ProcessLookupError):  # The fork server has reaped it, but not reported that yet.
                os.kill(self.process.pid, signal_number)

    def wait(self):
        self.process.join()
        return self.process.exitcode

    def close(self):
        self.process.kill()
        self.wait()
        for pipe in self.stdin, self.stdout, self.stderr:
            pipe.close()


def start_command(arguments):
    return Fork(_run_command, arguments)


def run_script(script, stdin=b""):
    """Return the standard output of `script`, run with the dependencies imported but not this package."""
    fork = Fork(_execute_script, script)
    try:
        with fork.stdin:
            fork.stdin.buffer.write(stdin)
        output = fork.stdout.read()
        errors = fork.stderr.read()
        assert fork.wait() == 0, errors
        return output
    finally:
        fork.close()


def _call_with_pipes(pipes, function, arguments):
    for descriptor, pipe in enumerate(pipes):
        os.dup2(pipe.fileno(), descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
    function(*arguments)


def _run_command(arguments):
    from sail_strategies.cli import main

    main(arguments)


def _execute_script(script):
    for name in [name for name in sys.modules if name.partition(".")[0] == "sail_strategies"]:
        del sys.modules[name]
    exec(script, {"__name__": "__main__"})
